"""Per-thread code that fills tiles in shared memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.ir.nodes import ZERO, Apply, Expr
from codegen.ir.ranges import interval
from codegen.ir.walk import all_of, find, sum_of
from codegen.threads.code import Define, If, Instruction, element
from codegen.threads.lower import Threads
from codegen.threads.staging import Fill
from codegen.tiles.kernel import Kernel, Read, Statement, Var


def filling(kernel: Kernel, fills: Sequence[Fill], thread: Var, known: Mapping[Var, Var], test: Expr) -> list[If]:
    """Fills the tiles if the test passes. `known` stands for other variables: for one with an axis, a table."""
    alike: dict[object, list[Fill]] = {}
    # A copy passes through no register, so one that another fill computes with stands apart.
    needed = {each.var for fill in fills for each in fill.source.body[:-1] if isinstance(each, Read)}
    for fill in fills:
        is_apart = fill.source.is_copy and fill.source.value in needed
        alike.setdefault(fill.var if is_apart else (fill.source.axes, fill.source.run), []).append(fill)
    return [_Filler(kernel, each).filling(thread, known, test) for each in alike.values()]


def place_in(fill: Fill, threads: Threads, function: str) -> Expr:
    """The element of the fill's tile that belongs to the slot."""
    *row, column = (sum_of(*threads.layout.offsets(axis)) for axis in fill.source.axes)
    return Apply(function, (fill.var, *(row or [ZERO]), column), fill.source.value.type)


class _Filler(Threads):
    """For tiles that lie alike on the threads."""

    def __init__(self, kernel: Kernel, fills: Sequence[Fill]) -> None:
        source = fills[0].source
        self.axes, self.fills = source.axes, {fill.source.value: fill for fill in fills}
        body = tuple(dict.fromkeys(each for fill in fills for each in fill.source.body))
        blocks = {axis: kernel.blocks[axis] for axis in self.axes}
        super().__init__(replace(kernel, blocks=blocks, runs={self.axes[-1]: source.run}, body=body, factors=None))
        self.uses.update(find(Var, *self.fills))

    def filling(self, thread: Var, known: Mapping[Var, Var], test: Expr) -> If:
        for var, other in known.items():
            self.meaning[var] = element(other, [sum_of(*self.layout.offsets(axis)) for axis in var.axes])
        code = self.code().body
        for value, fill in self.fills.items():
            if not fill.source.is_copy:
                code += tuple(self._to_shared(value, self.axes, self._place(fill), fill.source.dtype))
        if interval(thread).hi >= self.layout.threads:  # a short tile leaves some threads idle
            test = all_of([test, thread < self.layout.threads])
        return If(test, (*[Define(self.layout.thread, (), thread)] * (thread is not self.layout.thread), *code))

    def _place(self, fill: Fill) -> Expr:
        return place_in(fill, self, "to_fill")

    def _statement(self, statement: Statement) -> list[Instruction]:
        if isinstance(statement, Read) and (fill := self.fills.get(statement.var)) and fill.source.is_copy:
            return self._copy(statement, self._place(fill))
        return super()._statement(statement)
