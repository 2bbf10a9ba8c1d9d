"""Which thread and which register hold each element of a kernel's tiles."""

import math
from collections.abc import Sequence

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import ZERO, Const, Expr, Index, Type
from codegen.ir.ranges import Interval
from codegen.schedule.memory import digits, quotient, remainder
from codegen.schedule.placement import WARP, Placement, is_power_of_two, place, thread_count, warp_grid
from codegen.schedule.variant import VECTOR_BYTES
from codegen.threads.patterns import Patterns
from codegen.tiles.kernel import Kernel, Matrices, Read, Var, statements


def scaled(value: Expr, factor: int) -> Expr:
    return value if factor == 1 else value * factor


def total(*terms: Expr) -> Expr:
    parts = [term for term in terms if term is not ZERO]
    return sum(parts[1:], parts[0]) if parts else ZERO


class _Counter(Var):
    """Of a class of its own, so that it is never the same variable as an index of that name in the spec."""


def _counter(name: str, count: int) -> Var:
    return _Counter(name, Type.INT, Interval(0, count - 1))


class Layout:
    def __init__(self, kernel: Kernel) -> None:
        self.placed: dict[Index, Placement] = {}
        self.numbers: dict[Index, Expr] = {}  # a thread's place along each axis that has several
        if kernel.matrices:
            self.threads = kernel.warps * WARP
            self.thread = _counter("thread", self.threads)
            self._place_product(kernel, kernel.matrices)
        else:
            placed = place(kernel.blocks, kernel.runs, kernel.warps)
            self.threads = thread_count(placed)
            self.thread = _counter("thread", self.threads)
            self._add(placed)
        self.lanes = {
            axis: self.thread if number is self.thread else _counter(f"{axis.name}_lane", self.placed[axis].threads)
            for axis, number in self.numbers.items()
        }
        self.slots = {a: _counter(f"{a.name}_slot", p.registers) for a, p in self.placed.items() if p.registers > 1}

    def dims(self, axes: frozenset[Index]) -> list[Index]:
        """The axes along which a thread holds several elements."""
        return [axis for axis in self.slots if axis in axes]

    def offsets(self, axis: Index) -> tuple[Expr, Expr]:
        """From the tile's start to the thread's first element, and from there to the one in the slot."""
        placement, run = self.placed[axis], Const(self.placed[axis].run)
        slot: Expr = self.slots.get(axis, ZERO)
        if placement.repeats > 1 and placement.threads > 1:
            slot = total(quotient(slot, run) * (placement.threads * placement.run), remainder(slot, run))
        return scaled(self.lanes[axis], placement.run) if axis in self.lanes else ZERO, slot

    def thread_bits(self, axes: frozenset[Index]) -> int:
        """The bits of a thread's number that say where it is along these axes."""
        bits, stride = 0, 1
        for axis, placement in reversed(self.placed.items()):
            bits |= (placement.threads - 1) * stride if axis in axes else 0
            stride *= placement.threads
        assert not bits or is_power_of_two(stride), "threads that meet have to count a power of two"
        return bits

    def _add(self, placed: dict[Index, Placement]) -> None:
        self.placed |= placed
        shared = [axis for axis in placed if placed[axis].threads > 1]
        self.numbers.update(
            zip(shared, digits(self.thread, [Const(placed[axis].threads) for axis in shared]), strict=True)
        )

    def _place_product(self, kernel: Kernel, matrices: Matrices) -> None:
        """The result lies as tensor cores leave it: a warp is 8 rows by 4 pairs of columns, and warps interleave."""
        m, n = matrices.result
        down, across = warp_grid(kernel.blocks[m], kernel.blocks[n], kernel.warps)
        self.placed[m] = Placement(8 * down, 1, kernel.blocks[m] // (8 * down))
        self.placed[n] = Placement(4 * across, 2, kernel.blocks[n] // (8 * across))
        warp_row, warp_column, row, column = digits(self.thread, [Const(size) for size in (down, across, 8, 4)])
        self.numbers[m] = row if warp_row is ZERO else warp_row * 8 + row
        self.numbers[n] = column if warp_column is ZERO else warp_column * 4 + column
        for axes in (matrices.left, matrices.right):
            self._add(self._place_factor(kernel, sorted(axes, key=lambda axis: axis in matrices.unit_axes)))

    def _place_factor(self, kernel: Kernel, axes: Sequence[Index]) -> dict[Index, Placement]:
        assert kernel.matrices
        blocks = {axis: kernel.blocks[axis] for axis in axes}
        run = min(VECTOR_BYTES // ITEM_SIZES[kernel.matrices.dtype], math.prod(blocks.values()) // self.threads)
        in_vectors = place(blocks, {axes[-1]: run}, kernel.warps)
        reads = [each for each in statements(kernel.body) if isinstance(each, Read) and axes[-1] in each.var.axes]
        patterns = Patterns(kernel, in_vectors)
        return in_vectors if any(patterns.vector(read.access) for read in reads) else place(blocks, {}, kernel.warps)
