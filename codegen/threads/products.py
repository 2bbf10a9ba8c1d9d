"""Per-thread code for a matrix product, whose factors pass through shared memory on their way to tensor cores."""

from collections.abc import Sequence

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import TRUE, Apply, Expr, Index, Type
from codegen.ir.walk import sum_of
from codegen.threads.code import SHORTEST_COPY, Assign, For, Instruction, Pipelined
from codegen.threads.lower import Threads
from codegen.threads.patterns import Window
from codegen.tiles.kernel import Access, Dot, Kernel, Loop, Matrices, Read, Statement
from codegen.tiles.products import plain_factors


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
        self.copied = {var for var, read in plain_factors(kernel).items() if self._can_copy(read)}

    def _can_copy(self, read: Read) -> bool:
        vector = self.patterns.vector(read.access)
        return vector is not None and (
            self.kernel.is_late or vector[1] * ITEM_SIZES[str(read.access.pointer.dtype)] >= SHORTEST_COPY
        )

    def _statement(self, statement: Statement) -> list[Instruction]:
        match statement:
            case Read(var) if var in self.copied:
                return self._copy(statement, self._place_in("left" if var.axes == set(self.sides["left"]) else "right"))
            case Dot(left=left, right=right):
                return [*self._stage(left, "left"), *self._stage(right, "right")]
            case Loop(var, start, stop, step, (*_, Dot() as dot)):
                turns = For(var, self._value(start), self._value(stop), self._value(step), self._block(statement.body))
                return [Pipelined(turns, dot.var, self.kernel.is_late or not self.copied >= {dot.left, dot.right})]
        return super()._statement(statement)

    def _place_in(self, side: str) -> Expr:
        """The slot's element in the factor's shared tile."""
        return Apply(side, tuple(sum_of(*self.layout.offsets(axis)) for axis in self.sides[side]), Type.FLOAT)

    def _stage(self, factor: Expr, side: str) -> list[Instruction]:
        dims = self._dims(frozenset(self.sides[side]))
        return [] if factor in self.copied else self._nest(dims, [Assign(self._place_in(side), self._value(factor))])
