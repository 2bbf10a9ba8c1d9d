"""Per-thread code for a product whose tiles the copy engine moves. One group of warps loads, and the others work."""

from collections.abc import Sequence
from dataclasses import replace

from codegen.ir.ranges import Interval
from codegen.schedule.tilings.placement import LOADING_WARPS, WARP
from codegen.threads.code import Assign, Consume, Drain, Instruction, Produce, Roles, ThreadCode, element
from codegen.threads.products import PlainThreads
from codegen.tiles.kernel import Arange, Describe, Dot, Fetch, Kernel, Let, Loop, Put, Statement, Var, statements
from codegen.tiles.tidy import without_unused


class BoxThreads(PlainThreads):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(replace(kernel, stages=1))
        self.fetches = [each for each in statements(kernel.body) if isinstance(each, Fetch)]

    def code(self) -> ThreadCode:
        loading, working = (without_unused(self._sliced(self.kernel.body, role), set()) for role in (True, False))
        used = {self.lanes.get(each.index) for each in statements(working) if isinstance(each, Arange)}
        lanes = [each for each in self._lanes() if each.var in used]
        roles = Roles(self._block(loading), (*lanes, *self._block(working)), self.layout.threads)
        return ThreadCode(self.layout.threads + LOADING_WARPS * WARP, self.layout.thread, (roles,))

    def _sliced(self, body: Sequence[Statement], loads: bool) -> tuple[Statement, ...]:
        """Both roles keep the loops, and whatever plain values they need."""
        kept: list[Statement] = []
        for each in body:
            is_for_loading = each in self.fetches or any(
                f.descriptor is getattr(each, "var", None) for f in self.fetches
            )
            if isinstance(each, Loop):
                inner = self._sliced(each.body, loads)
                kept += [replace(each, body=inner)] * (not loads or any(f in self.fetches for f in statements(inner)))
            elif is_for_loading == loads or (loads and isinstance(each, Let | Arange)):
                kept.append(each)
        return tuple(kept)

    def _statement(self, statement: Statement) -> list[Instruction]:
        match statement:
            case Describe():
                return [statement]
            case Fetch():
                return [Produce(*self.fetches)] * (statement is self.fetches[-1])
            case Dot(var):
                return [Consume(var)]
            case Loop(body=(*_, Dot() as dot)):
                return [*super()._statement(statement), Drain(dot.var)]
            case Put(value=value):
                assert self.kernel.matrices
                dims = self._dims(frozenset(self.kernel.matrices.result))
                if isinstance(value, Var) and self._value(value) is element(value, [self.slots[axis] for axis in dims]):
                    return [statement]
                out = Var("out", value.type, Interval(0, 0), len(self.meaning))
                code = [self._array(out, dims), *self._nest(dims, [Assign(self.meaning[out], self._value(value))])]
                return [*code, replace(statement, value=out)]
        return super()._statement(statement)
