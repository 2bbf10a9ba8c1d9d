"""How CUDA writes a product in which some warps load tiles and hand them to the others. boxes.cuh has `Channel`."""

from collections.abc import Callable, Sequence

from codegen.backends.c_like import CLikePrinter
from codegen.backends.cuda.spellings import boolean
from codegen.backends.spelling import indent
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import Expr
from codegen.schedule.analysis.descriptors import MOST_PLACED_AXES, channel_bytes
from codegen.threads.code import Channelled, Consume, Drain, Produce, Roles
from codegen.tiles.integers import is_wide
from codegen.tiles.kernel import DESCRIPTOR_BYTES, SCRATCH, SCRATCH_BYTES, Describe, Fetch, Put, statements


class ChannelPrinter:
    def __init__(self, printer: CLikePrinter, element_type: Callable[[str | None], str]) -> None:
        self.printer, self.element_type = printer, element_type
        self.kernel = kernel = printer.kernel
        self.described: dict[Expr, Describe] = {e.var: e for e in statements(kernel.body) if isinstance(e, Describe)}
        self.fetches = [each for each in statements(kernel.body) if isinstance(each, Fetch)]
        self.puts = [each for each in statements(kernel.body) if isinstance(each, Put)]
        assert kernel.matrices
        self.result = kernel.matrices.result
        self.inner = kernel.matrices.left[1], kernel.matrices.right[0]  # the summed axis, as each factor has it
        self.m, self.n, self.k = (kernel.blocks[axis] for axis in (*self.result, self.inner[0]))

    @property
    def shared_bytes(self) -> int:
        item_size = ITEM_SIZES[str(self.described[self.fetches[0].descriptor].tensor.pointer.dtype)]
        return channel_bytes(self.m, self.n, self.k * item_size, self.kernel.stages, bool(self.puts))

    def lines(self, instruction: Channelled) -> list[str]:
        name, block = self.printer.text, self.printer.block
        match instruction:
            case Roles(loading, working, workers):
                loading_lines = ["if (!tiles.start_loading()) return;", *block(loading)]
                working_lines = ["tiles.start_working();", *block(working), "tiles.stop_working();"]
                head = f"if (threadIdx.x >= {workers}) {{"
                return [self._channel(), head, *indent(loading_lines, 2), "} else {", *indent(working_lines, 2), "}"]
            case Describe():
                return self._describe(instruction)
            case Produce(left, right):
                boxes = (f"{name(each.descriptor)}, {self._sides(each.corner.children, '0')}" for each in (left, right))
                return [f"tiles.produce({', '.join(boxes)});"]
            case Consume(sums):
                return [f"tiles.consume({name(sums)});"]
            case Drain(sums):
                return [f"tiles.drain({name(sums)});"]
            case Put(descriptor, corner, axes, value):
                along_n, place = boolean(axes[-1] is self.result[1]), self._sides(corner.children, "0")
                return [f"tiles.template put<{along_n}>({name(descriptor)}, {place}, {name(value)});"]

    def _channel(self) -> str:
        factors = [
            f"Factor<{self._type(fetch.descriptor)}, {side}, {self.k}, {boolean(fetch.axes[-1] in self.inner)}>"
            for fetch, side in zip(self.fetches, (self.m, self.n), strict=True)
        ]
        result_bytes = 2 * self.m * self.n if self.puts else 0
        return f"Channel<{', '.join(factors)}, {self.kernel.stages}, {result_bytes}> tiles;"

    def _type(self, descriptor: Expr) -> str:
        return self.element_type(self.described[descriptor].tensor.pointer.dtype)

    def _describe(self, describe: Describe) -> list[str]:
        pointer, name = describe.tensor.pointer, self.printer.text(describe.var)
        moves: list[Fetch | Put] = [*self.fetches, *self.puts]
        axes = next(each.axes for each in moves if each.descriptor is describe.var)
        row = next(index for index in axes[:-1] if index in self.kernel.blocks)
        sizes, strides = zip(*describe.tensor.terms, strict=True)
        kind = f"Boxes<{'const ' * (not pointer.written)}{self._type(describe.var)}, {axes[::-1].index(row)}>"
        number, program = [*self.described].index(describe.var), self.printer.text(self.kernel.program)
        room = f"{self.printer.names[SCRATCH]} + {program} * {SCRATCH_BYTES} + {number * DESCRIPTOR_BYTES}"
        fields = self.printer.names[pointer.name], self._sides(sizes, "1"), self._sides(strides, "16")
        return [f"{kind} {name}{{{', '.join(fields)}}};", f"tiles.describe({name}, {room}, {self.kernel.blocks[row]});"]

    def _sides(self, values: Sequence[Expr], unused: str) -> str:
        """An initializer with an int for each axis, the innermost first, padded with `unused`."""
        texts = [
            f"int({self.printer.text(each)})" if is_wide(each) else self.printer.text(each) for each in values[::-1]
        ]
        return f"{{{', '.join([*texts, *[unused] * (MOST_PLACED_AXES - len(texts))])}}}"
