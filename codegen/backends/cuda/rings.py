"""How CUDA writes what a kernel of pairs does with shared memory. rings.cuh has `Ring`, and relay.cuh `Relay`."""

from collections.abc import Callable

from codegen.backends.c_like import CLikePrinter
from codegen.backends.cuda.spellings import COMBINERS, boolean
from codegen.backends.spelling import indent
from codegen.schedule.tilings.placement import LOADING_WARPS, WARP, WORKING_WARPS
from codegen.threads.code import (
    STAGE,
    Await,
    Commit,
    Define,
    Exchange,
    Handover,
    Instruction,
    Multiply,
    Ring,
    Roles,
    Settle,
    Table,
    ThreadCode,
)
from codegen.tiles.kernel import Barrier


class RingPrinter:
    def __init__(self, printer: CLikePrinter, code: ThreadCode, element_type: Callable[[str | None], str]) -> None:
        self.printer, self.has_relay, self.element_type = printer, code.has_relay, element_type
        self.warps = min(printer.kernel.warps, WORKING_WARPS)
        printer.names[STAGE] = "relay.stage"

    def lines(self, instruction: Instruction) -> list[str]:
        """Empty for an instruction that any kernel writes in the same way."""
        if not isinstance(instruction, Roles):
            line = (self.has_relay and self._among_workers(instruction)) or self._line(instruction)
            return [line] if line else []
        loading = ["relay.start_loading();", *self.printer.block(instruction.loading), "relay.stop_loading();"]
        working = ["relay.start_working();", *self.printer.block(instruction.working)]
        relay = f"Relay<{self.printer.kernel.stages}, {LOADING_WARPS * WARP}> relay;"
        head = f"if (threadIdx.x >= {instruction.workers}) {{"
        return [relay, head, *indent(loading, 2), "} else {", *indent(working, 2), "}"]

    def _among_workers(self, instruction: Instruction) -> str | None:
        text = self.printer.text
        match instruction:
            case Handover(step):
                return f"relay.{step}();"
            case Barrier():
                return "relay.meet();"
            case Await(_, after_stores):
                return f"await_copies_of<{boolean(after_stores)}>(relay);"
            case Exchange(target, function, value, bits) if bits >= WARP:
                return f"{text(target)} = across_workers<{COMBINERS[function]}, {bits}>(relay, {text(value)});"
        return None

    def _line(self, instruction: Instruction) -> str | None:
        name, warps = self.printer.name, self.warps
        match instruction:
            case Ring(var, dtype, rows, columns, stages, start, lag):
                kind = f"Ring<{self.element_type(dtype)}, {rows}, {columns}, {stages}{f', {lag}' * lag}>"
                return f"{kind} {name(var)}{{shared + {self.printer.text(start)}}};"
            case Table(var, length):
                return f"__shared__ {self.printer.declaration(Define(var, (length,), constant=False))};"
            case Commit(rings):
                return f"commit_copies({', '.join(map(name, rings))});"
            case Await(groups, after_stores):
                return f"await_copies<{groups}, {boolean(after_stores)}>();"
            case Multiply(sums, left, right, along_k, is_fresh):
                flags = ", ".join(map(boolean, (not is_fresh, *along_k)))
                return f"multiply<{warps}, {flags}>({', '.join(map(name, (sums, left, right)))});"
            case Settle((), later):
                return f"await_products<{later}>();"
            case Settle(sums, later):
                return f"settle<{warps}{f', {later}' * bool(later)}>({', '.join(map(name, sums))});"
        return None
