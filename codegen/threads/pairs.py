"""Per-thread code for a kernel of pairs on tensor cores. All of its values lie as products leave their results."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import TRUE, Const, Expr, Index, eq
from codegen.ir.walk import all_of, find, sum_of
from codegen.threads.code import (
    Assign,
    Await,
    Commit,
    Define,
    For,
    If,
    Instruction,
    Move,
    Multiply,
    Ring,
    Settle,
    Table,
    element,
)
from codegen.threads.filling import filling, place_in
from codegen.threads.products import PlainThreads
from codegen.threads.staging import Fill, early_fills, fills_in, with_fills
from codegen.tiles.kernel import Barrier, Branch, Dot, Kernel, Loop, Read, Statement, Var, statements, variables_read

_ALIGNMENT = 1024  # of a tile, whose swizzle goes by its address


class PairThreads(PlainThreads):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(replace(kernel, body=with_fills(kernel), stages=1))
        self.stages = kernel.stages
        self.fills = {each.var: each for each in fills_in(statements(self.kernel.body))}
        self.has_stores = not all(each.source.is_copy for each in self.fills.values())
        self.used = 0  # bytes of shared memory
        self.may_be_read = False  # whether a product may still read what a new tile would overwrite
        self.is_arriving = False  # whether a tile has been filled since the last wait

    def _block(self, body: Sequence[Any]) -> tuple[Instruction, ...]:
        """A product runs on until something reads its sums."""
        code: list[Instruction] = []
        running: list[Var] = []
        start, used = 0, self.used
        for at, each in enumerate(body):
            # Beside running products, what is taken from a tile would only hold registers.
            user = next(one for one in body[at:] if not isinstance(one, Fill) or one.is_factor)
            reads = set(running if isinstance(user, Loop | Branch) else variables_read(user))
            if isinstance(user, Dot) and user.onto is user.var:  # it may queue behind one with the same sums
                reads.remove(user.var)
            if done := max((count for count, var in enumerate(running, 1) if var in reads), default=0):
                code += [*super()._block(body[start:at]), Settle(tuple(running[:done]), len(running) - done)]
                start, running = at, running[done:]
            running += [each.var] if isinstance(each, Dot) else []
        code += super()._block(body[start:])
        self.used = used
        return (*code, *[Settle(tuple(running))] * bool(running))

    def _statement(self, statement: Statement | Fill) -> list[Instruction]:
        match statement:
            case Fill():
                return self._fill_now(statement) if statement.is_factor else self._take(statement)
            case Dot():
                return self._multiply(statement)
            case Loop():
                self.may_be_read |= any(isinstance(each, Dot) for each in statements(statement.body))
                if early := early_fills(statement):
                    return self._pipelined(statement, early)
                is_arriving = self.is_arriving
                code = super()._statement(statement)
                self.is_arriving |= is_arriving
                return code
        return super()._statement(statement)

    def _bytes(self, fill: Fill) -> int:
        size = math.prod(self.kernel.blocks[axis] for axis in fill.source.axes) * ITEM_SIZES[fill.source.dtype]
        return int(-(-size // _ALIGNMENT) * _ALIGNMENT)

    def _ring_at(self, fill: Fill, stages: int, start: Expr) -> Ring:
        *rows, columns = (self.kernel.blocks[axis] for axis in fill.source.axes)
        return Ring(fill.var, fill.source.dtype, math.prod(rows), columns, stages, start)

    def _ring(self, fill: Fill, stages: int) -> Ring:
        ring = self._ring_at(fill, stages, Const(self.used))
        self.used += self._bytes(fill) * stages
        self.shared_bytes = max(self.shared_bytes, self.used)
        return ring

    def _pipelined(self, loop: Loop, early: Sequence[Fill]) -> list[Instruction]:
        """The loop starts some turns too soon, and in those only copies."""
        start, stop, step = map(self._value, (loop.start, loop.stop, loop.step))
        lead, later = step * (self.stages - 1), replace(loop.var, name=f"{loop.var.name}_ahead")
        used, is_arriving, self.is_arriving = self.used, self.is_arriving, False
        rings = [self._ring(fill, self.stages) for fill in early]
        copies: tuple[Instruction, ...] = (
            Define(later, (), loop.var + lead),
            *filling(self.kernel, early, self.layout.thread, {loop.var: later}, later < stop),
            Commit(tuple(fill.var for fill in early)),
        )
        work, wait = self._turn(loop), Await(self.stages - 2, self.has_stores)
        self.used, self.is_arriving = used, self.is_arriving or is_arriving
        match work:
            case (Multiply(left=left, is_fresh=False) as product, Settle() as end) if left in self.fills:
                # A lone product goes on into the next turn. The copies wait only for the one before it.
                turn = (wait, If(loop.var >= start, (product, Settle((), 1), Barrier())), *copies)
                lagging = [replace(each, lag=1) for each in rings]
                return [*lagging, For(loop.var, start - lead, stop, step, turn, 1), end]
        return [*rings, For(loop.var, start - lead, stop, step, (wait, *copies, If(loop.var >= start, work)), 1)]

    def _turn(self, loop: Loop) -> tuple[Instruction, ...]:
        """Once its tiles have arrived. Products that need no more start first, and reads stand where they are used."""
        arrived = self.fills.keys() - {fill.var for fill in fills_in(loop.body) if not fill.is_early}
        body: list[Any] = [each for each in loop.body if not (isinstance(each, Fill) and each.is_early)]
        body.sort(
            key=lambda each: not (isinstance(each, Dot) and each.onto is None and {each.left, each.right} <= arrived)
        )
        for fill in (each for each in fills_in(loop.body) if not each.is_factor):
            uses = [any(fill.source.value in variables_read(inner) for inner in statements([each])) for each in body]
            body.insert(uses.index(True), fill)
        return self._block(body)

    def _take(self, fill: Fill) -> list[Instruction]:
        """From a tile to registers, in pairs where those are neighbours in both."""
        read, column = fill.source.body[-1], fill.source.axes[-1]
        assert isinstance(read, Read)
        vector = (column, 2) if column in self.layout.columns else None
        dims = self._dims_for(read.var.axes, vector)
        array, place = self._array(read.var, dims), place_in(fill, self, "in_tile")
        move = Move("take", self.meaning[read.var], read.access.pointer, place, TRUE, Const(2 if vector else 1))
        return [array, *self._nest(dims, [move], vector)]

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
        return [*code, *filling(self.kernel, [fill], self.layout.thread, known, TRUE), Commit(())]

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
