"""Per-thread code for a matrix product, whose factors pass through shared memory on their way to tensor cores."""

import math
from collections.abc import Sequence
from dataclasses import replace

from codegen.ir.dtypes import HALVES, ITEM_SIZES
from codegen.ir.nodes import FLOAT_ZERO, TRUE, Apply, Const, Expr, Index, Type
from codegen.ir.walk import sum_of
from codegen.schedule.device import DEFAULT_CARD
from codegen.threads.code import SHORTEST_COPY, Define, For, Instruction, Pipelined, Share, ThreadCode, in_shared_memory
from codegen.threads.lower import Threads
from codegen.threads.patterns import Window
from codegen.tiles.kernel import Access, Declare, Dot, Kernel, Loop, Matrices, Read, Statement, Write, statements
from codegen.tiles.products import plain_factors

_REGISTERS = 2**16  # of a multiprocessor, on every card


class PlainThreads(Threads):
    """In the layouts of tensor cores, a thread's elements are too far apart to share their reads."""

    def _records(self, body: Sequence[Statement]) -> list[list[Read]]:
        return []

    def _windows(self, access: Access, axes: list[Index]) -> list[Window]:
        return []

    def _is_first_to_hold(self, axes: frozenset[Index]) -> Expr:
        """Each tile of a product has a layout of its own, in which no two threads hold the same element."""
        return TRUE


class ProductThreads(PlainThreads):
    def __init__(self, kernel: Kernel, matrices: Matrices) -> None:
        super().__init__(kernel)
        self.sides = {"left": matrices.left, "right": matrices.right}
        self.totals = {each.var for each in statements(kernel.body) if isinstance(each, Dot)}
        self.copied = {var for var, read in plain_factors(kernel).items() if self._can_copy(read)}

    def code(self) -> ThreadCode:
        return replace(super().code(), resident=self._resident())

    def _resident(self) -> int:
        """Programs hide each other's waits. An epilogue with more than one simple store would spill for that."""
        kernel, matrices = self.kernel, self.kernel.matrices
        assert matrices and kernel.factors
        moves = [each for each in statements(kernel.body) if isinstance(each, Read | Write)]
        tiles = [each.access for each in moves if each.access.offset.free >= {*matrices.result}]
        is_simple = len(tiles) == 1 and (tiles[0].pointer.dtype == "float32" or self.patterns.vector(tiles[0]))
        if kernel.is_late or kernel.factors.dtype not in HALVES or not is_simple:
            return 1
        m, n, k = (kernel.blocks[axis] for axis in (*matrices.result, matrices.left[1]))
        registers = max(m * n, 64 * self.layout.threads) + 64 * self.layout.threads
        by_memory = DEFAULT_CARD.shared_bytes // (2 * (m + n) * k * kernel.stages)  # no card has more
        return int(max(min(_REGISTERS // registers, by_memory), 1))

    def _can_copy(self, read: Read) -> bool:
        """Only a vector that lies as the shared tile does can go there in one piece."""
        assert self.kernel.matrices
        vector = self.patterns.vector(read.access)
        return (
            vector is not None
            and vector[0] in self.kernel.matrices.unit_axes
            and (self.kernel.is_late or vector[1] * ITEM_SIZES[str(read.access.pointer.dtype)] >= SHORTEST_COPY)
        )

    def _statement(self, statement: Statement) -> list[Instruction]:
        match statement:
            case Read(var) if var in self.copied:
                return self._copy(statement, self._place_in("left" if var.axes == set(self.sides["left"]) else "right"))
            case Dot(left=left, right=right):
                return [*self._stage(left, "left"), *self._stage(right, "right")]
            case Loop(var, start, stop, step, (*_, Dot() as dot)):
                turns = For(var, self._value(start), self._value(stop), self._value(step), self._block(statement.body))
                has_stores = self.kernel.is_late or not self.copied >= {dot.left, dot.right}
                if self.layout.stored_along is not None:
                    return self._through_shared_memory(Pipelined(turns, dot.var, has_stores), self.layout.stored_along)
                return [Pipelined(turns, dot.var, has_stores)]
            case Declare(var) if self.layout.stored_along is not None and var in self.totals:
                return []
        return super()._statement(statement)

    def _through_shared_memory(self, loop: Pipelined, along: Index) -> list[Instruction]:
        """The loop with sums of its own, which then move to the threads that store them."""
        assert self.kernel.matrices
        total, (m, n), (down, across) = loop.sums, self.kernel.matrices.result, self.layout.grid
        sums = replace(total, name="sums", step=len(self.meaning))
        shape = self.kernel.blocks[m] // (8 * down), self.kernel.blocks[n] // (4 * across)
        width = math.gcd(self.placed[along].run, 4)
        vector = (along, width) if width > 1 else None
        dims = self._dims_for(total.axes, vector)
        array, place = self._array(total, dims), (sum_of(*self.layout.offsets(axis)) for axis in (m, n))
        shared = Apply("total", (*place, Const(along is n)), Type.FLOAT)
        take = self._move("take", self.meaning[total], in_shared_memory(shared, "float32"), TRUE, vector)
        own = Define(sums, shape, FLOAT_ZERO, constant=False)
        return [own, replace(loop, sums=sums), Share(sums, along is n), array, *self._nest(dims, [take], vector)]

    def _place_in(self, side: str) -> Expr:
        """The slot's element in the factor's shared tile."""
        return Apply(side, tuple(sum_of(*self.layout.offsets(axis)) for axis in self.sides[side]), Type.FLOAT)

    def _stage(self, factor: Expr, side: str) -> list[Instruction]:
        assert self.kernel.factors and self.kernel.matrices
        axes = sorted(self.sides[side], key=self.kernel.matrices.unit_axes.__contains__)
        dtype = self.kernel.factors.dtype
        return [] if factor in self.copied else self._to_shared(factor, axes, self._place_in(side), dtype)
