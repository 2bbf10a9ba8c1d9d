"""Per-thread code for a kernel of pairs on tensor cores. All of its values lie as products leave their results."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import TRUE, Apply, Expr, Index, Type, eq
from codegen.ir.walk import all_of, find, sum_of
from codegen.threads.code import (
    Assign,
    Await,
    Commit,
    Define,
    For,
    If,
    Instruction,
    Multiply,
    Ring,
    Settle,
    Table,
    element,
)
from codegen.threads.lower import Threads
from codegen.threads.products import PlainThreads
from codegen.threads.staging import Fill, fills_in, with_fills
from codegen.tiles.kernel import Barrier, Branch, Dot, Kernel, Loop, Read, Statement, Var, statements, variables_read
from codegen.tiles.tidy import without_unused

_ALIGNMENT = 1024  # of a tile, whose swizzle goes by its address


class PairThreads(PlainThreads):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(replace(kernel, body=without_unused(with_fills(kernel), set()), stages=1))
        self.stages = kernel.stages
        self.fills = {each.var: each for each in fills_in(statements(self.kernel.body))}
        self.has_stores = not all(each.source.is_copy for each in self.fills.values())
        self.used = 0  # bytes of shared memory
        self.may_be_read = False  # whether a product may still read what a new tile would overwrite
        self.is_arriving = False  # whether a tile has been filled since the last wait

    def _block(self, body: Sequence[Statement]) -> tuple[Instruction, ...]:
        """A product runs on until something reads its sums."""
        code: list[Instruction] = []
        running: list[Var] = []
        start, used = 0, self.used
        for at, each in enumerate(body):
            reads = set(variables_read(each))
            if isinstance(each, Dot) and each.onto is each.var:  # it may queue behind one with the same sums
                reads.remove(each.var)
            if running and (isinstance(each, Loop | Branch) or not reads.isdisjoint(running)):
                code += [*super()._block(body[start:at]), Settle(tuple(running))]
                start, running = at, []
            running += [each.var] if isinstance(each, Dot) else []
        code += super()._block(body[start:])
        self.used = used
        return (*code, *[Settle(tuple(running))] * bool(running))

    def _statement(self, statement: Statement | Fill) -> list[Instruction]:
        match statement:
            case Fill():
                return self._fill_now(statement)
            case Dot():
                return self._multiply(statement)
            case Loop():
                self.may_be_read |= any(isinstance(each, Dot) for each in statements(statement.body))
                early = [each for each in fills_in(statement.body) if self._is_early(each)]
                is_arriving, self.is_arriving = self.is_arriving, self.is_arriving and not early
                code = self._with_early_fills(statement, early) if early else super()._statement(statement)
                self.is_arriving |= is_arriving
                return code
        return super()._statement(statement)

    def _is_early(self, fill: Fill) -> bool:
        return bool(fill.source.is_copy and fill.may_be_early and self.stages > 1)

    def _ring(self, fill: Fill, stages: int) -> Ring:
        assert self.kernel.factors
        rows, columns = (self.kernel.blocks[axis] for axis in fill.source.axes)
        ring = Ring(fill.var, rows, columns, stages, self.used)
        size = rows * columns * ITEM_SIZES[str(self.kernel.factors.dtype)] * stages
        self.used += -(-size // _ALIGNMENT) * _ALIGNMENT
        self.shared_bytes = max(self.shared_bytes, self.used)
        return ring

    def _with_early_fills(self, loop: Loop, early: Sequence[Fill]) -> list[Instruction]:
        """The loop starts some turns too soon, and in those only copies."""
        start, stop, step = map(self._value, (loop.start, loop.stop, loop.step))
        used, lead, later = self.used, step * (self.stages - 1), replace(loop.var, name=f"{loop.var.name}_ahead")
        rings = [self._ring(fill, self.stages) for fill in early]
        alike = groupby(early, lambda fill: (fill.source.axes, fill.source.run))
        copies = [_Filler(self.kernel, list(fills)).filling({loop.var: later}) for _, fills in alike]
        rest = [each for each in loop.body if not any(map(self._is_early, fills_in([each])))]
        turn: tuple[Instruction, ...] = (
            Await(self.stages - 2, self.has_stores),
            Define(later, (), loop.var + lead),
            *(If(later < stop, each) for each in copies),
            Commit(tuple(fill.var for fill in early)),
            If(loop.var >= start, self._block(rest)),
        )
        self.used = used
        return [*rings, For(loop.var, start - lead, stop, step, turn, 1)]

    def _fill_now(self, fill: Fill) -> list[Instruction]:
        code: list[Instruction] = [self._ring(fill, 1)]
        known: dict[Var, Var] = {}
        for var in (each for each in find(Var, fill.needs) if each.axes):
            (axis,), table = var.axes, replace(var, name=f"{var.name}_shared")
            store = Assign(element(table, [sum_of(*self.layout.offsets(axis))]), self._value(var))
            stores = If(self._is_first_to_hold(var.axes), tuple(self._nest(self._dims(var.axes), [store])))
            code += [Table(table, self.kernel.blocks[axis]), Barrier(), stores]
            known[var] = table
        code += [Await(0, self.has_stores)] * (self.may_be_read or bool(known))
        self.is_arriving = True
        return [*code, If(TRUE, _Filler(self.kernel, [fill]).filling(known)), Commit(())]

    def _multiply(self, dot: Dot) -> list[Instruction]:
        code: list[Instruction] = [Await(0, self.has_stores)] * self.is_arriving
        self.is_arriving, self.may_be_read = False, True
        inner, dims, left = dot.left_axes[1], self._dims(dot.var.axes), dot.left
        if dot.onto is None:
            code.append(self._array(dot.var, dims))
        elif dot.onto is not dot.var:
            code += self._nest(dims, [Assign(self._value(dot.var), self._value(dot.onto))])
        held = self._dims(frozenset(dot.left_axes))
        is_array = isinstance(left, Var) and self._value(left) is element(left, [self.slots[axis] for axis in held])
        if left not in self.fills and not is_array:
            left = replace(dot.var, name=f"{dot.var.name}_factor", step=len(self.meaning))
            code += [self._array(left, held), *self._nest(held, [Assign(self.meaning[left], self._value(dot.left))])]
        assert isinstance(left, Var) and isinstance(dot.right, Var)
        along_k = [each not in self.fills or self.fills[each].source.axes[1] is inner for each in (left, dot.right)]
        return [*code, Multiply(dot.var, left, dot.right, (along_k[0], along_k[1]), dot.onto is None)]

    def _is_first_to_hold(self, axes: frozenset[Index]) -> Expr:
        rows, *columns = self.lanes
        others = [rows] * (rows not in axes) + columns[:1] * axes.isdisjoint(columns)
        return all_of(eq(self.lanes[axis], 0) for axis in others)


class _Filler(Threads):
    """For factors that lie alike on the threads."""

    def __init__(self, kernel: Kernel, fills: Sequence[Fill]) -> None:
        source = fills[0].source
        self.axes, self.fills = source.axes, {fill.source.value: fill for fill in fills}
        body = tuple(dict.fromkeys(each for fill in fills for each in fill.source.body))
        blocks = {axis: kernel.blocks[axis] for axis in self.axes}
        super().__init__(replace(kernel, blocks=blocks, runs={self.axes[1]: source.run}, body=body, factors=None))
        self.uses.update(find(Var, *self.fills))

    def filling(self, known: dict[Var, Var]) -> tuple[Instruction, ...]:
        """`known` has what stands for other variables: for one with an axis, a table."""
        for var, other in known.items():
            self.meaning[var] = element(other, [sum_of(*self.layout.offsets(axis)) for axis in var.axes])
        code = self.code().body
        stores = [Assign(self._place(f), self._value(v)) for v, f in self.fills.items() if not f.source.is_copy]
        return (*code, *(self._nest(self._dims(frozenset(self.axes)), stores) if stores else ()))

    def _place(self, fill: Fill) -> Expr:
        return Apply("in_tile", (fill.var, *(sum_of(*self.layout.offsets(axis)) for axis in self.axes)), Type.FLOAT)

    def _statement(self, statement: Statement) -> list[Instruction]:
        if isinstance(statement, Read) and (fill := self.fills.get(statement.var)) and fill.source.is_copy:
            return self._copy(statement, self._place(fill))
        return super()._statement(statement)
