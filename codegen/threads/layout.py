"""Which thread and which register hold each element of a kernel's tiles."""

import math
from collections.abc import Sequence

from codegen.ir.dtypes import HALVES, ITEM_SIZES
from codegen.ir.nodes import ZERO, Apply, Const, Expr, Index, Type, lift, minimum
from codegen.ir.ranges import Interval
from codegen.ir.walk import sum_of
from codegen.schedule.late import Late, is_late, is_one, settled, times
from codegen.schedule.memory import digits, quotient, remainder
from codegen.schedule.tilings.placement import WARP, Placement, is_power_of_two, place, thread_count, warp_grid
from codegen.schedule.variant import VECTOR_BYTES
from codegen.threads.patterns import Patterns
from codegen.tiles.kernel import VECTOR, Dot, Kernel, Matrices, Pointer, Read, Var, Write, statements

LATE_RUN = 8  # elements along a late kernel's vector axis, which `VECTOR` at a time are neighbours
_LONG_RUN = 16


def scaled(value: Expr, factor: Late) -> Expr:
    return value if is_one(factor) else value * factor


class Counter(Var):
    """Of a class of its own, so that it is never the same variable as an index of that name in the spec."""


def _counter(name: str, count: int) -> Var:
    return Counter(name, Type.INT, Interval(0, count - 1))


def thread_number(count: int) -> Var:
    return _counter("thread", count)


def _dealt_in_vectors(placed: dict[Index, Placement], kernel: Kernel) -> dict[Index, Placement]:
    """Threads that each read a long run would be in each other's way in the cache's banks, so they take turns."""
    unit = next(reversed(placed), None)
    if unit is None or placed[unit].run < _LONG_RUN or placed[unit].threads == 1:
        return placed
    sizes = [ITEM_SIZES.get(each.dtype or "", 4) for each in kernel.parameters if isinstance(each, Pointer)]
    run = math.gcd(placed[unit].run, VECTOR_BYTES // min(sizes))
    return {**placed, unit: Placement(placed[unit].threads, run, placed[unit].registers // run)}


def _stored_along(kernel: Kernel) -> Index | None:
    """If a product's sums change threads before they are stored: the axis along which its results lie.

    As tensor cores leave them, results of 16 bits would fill only half of each sector that a warp writes.
    """
    matrices = kernel.matrices
    if not (matrices and kernel.factors and kernel.factors.dtype in HALVES) or kernel.is_late or kernel.has_boxes:
        return None
    m, n, k = (kernel.blocks[axis] for axis in (*matrices.result, matrices.left[1]))
    fits = 4 * (m + 4) * (n + 8) <= 2 * (m + n) * k * kernel.stages and m * n >= kernel.warps * WARP
    is_narrow = any(
        each.written and ITEM_SIZES[str(each.dtype)] < 4 for each in kernel.parameters if isinstance(each, Pointer)
    )
    return matrices.stored_along if fits and is_narrow else None


class Layout:
    def __init__(self, kernel: Kernel) -> None:
        self.placed: dict[Index, Placement] = {}
        self.numbers: dict[Index, Expr] = {}  # a thread's place along each axis that has several
        self.counts: dict[Index, Late] = {}  # of the threads along each axis
        self.vector_axes: set[Index] = set()  # whose runs are as long as a late kernel's `VECTOR`
        self.paired: Index | None = None  # the axis along which a thread's elements come in twos, 8 apart
        self.grid = 1, 1  # how many warps lie down and across a product's sums
        self.columns: list[Index] = []  # of a kernel of pairs: axes that lie on the same threads, and never meet
        self.stored_along = _stored_along(kernel)
        if kernel.factors:
            self.threads = kernel.warps * WARP
            self.thread = thread_number(self.threads)
            if kernel.matrices:
                self._place_product(kernel, kernel.matrices)
            else:
                self._place_pairs(kernel)
        elif kernel.is_late:
            self.threads = kernel.warps * WARP if kernel.blocks else 1
            self.thread = thread_number(self.threads)
            self._place_late(kernel)
        else:
            placed = _dealt_in_vectors(place(kernel.blocks, kernel.runs, kernel.warps), kernel)
            self.threads = thread_count(placed)
            self.thread = thread_number(self.threads)
            self._add(placed)
        self.lanes = {
            axis: self.thread if number is self.thread else _counter(f"{axis.name}_lane", self._most(axis))
            for axis, number in self.numbers.items()
        }
        self.slots = {a: _counter(f"{a.name}_slot", p.registers) for a, p in self.placed.items() if p.registers > 1}

    def dims(self, axes: frozenset[Index]) -> list[Index]:
        """The axes along which a thread holds several elements."""
        return [axis for axis in self.slots if axis in axes]

    def _most(self, axis: Index) -> int:
        count = self.count(axis) * (2 if axis is self.paired else 1)
        return count if isinstance(count, int) else self.threads

    def count(self, axis: Index) -> Late:
        return self.counts.get(axis, self.placed[axis].threads)

    def length(self, axis: Index, elements: int) -> Expr:
        """Of a run or a vector of that many elements, as it is printed."""
        if axis not in self.vector_axes or elements == 1:
            return Const(elements)
        return VECTOR if elements == self.placed[axis].run else minimum(VECTOR, elements)

    def within(self, axis: Index, elements: int) -> Expr:
        """The slot's place in a vector of that many elements."""
        slot, placement = self.slots[axis], self.placed[axis]
        is_whole = elements == placement.registers and axis not in self.vector_axes
        return slot if is_whole else remainder(slot, self.length(axis, elements))

    def offsets(self, axis: Index) -> tuple[Expr, Expr]:
        """From the tile's start to the thread's first element, and from there to the one in the slot."""
        placement, run = self.placed[axis], settled(self.length(axis, self.placed[axis].run))
        slot: Expr = self.slots.get(axis, ZERO)
        if axis is self.paired:
            slot = quotient(slot, Const(2)) * (2 * placement.threads) + remainder(slot, Const(2)) * 8
        elif (placement.repeats > 1 or axis in self.vector_axes) and placement.threads > 1:
            slot = sum_of(quotient(slot, lift(run)) * times(self.count(axis), run), remainder(slot, lift(run)))
        return scaled(self.lanes[axis], run) if axis in self.lanes else ZERO, slot

    def thread_bits(self, axes: frozenset[Index]) -> Late:
        """The bits of a thread's number that say where it is along these axes."""
        if self.columns:
            return (self.threads - 4) * (self.paired in axes) + 3 * (not axes.isdisjoint(self.columns))
        masks, stride = [], 1
        for axis in reversed(self.placed):
            masks += [times(self.count(axis) - 1, stride)] * (axis in axes and self.placed[axis].threads > 1)
            stride = times(stride, self.count(axis))
        assert not masks or is_late(stride) or is_power_of_two(stride), "threads that meet have to count a power of two"
        return sum(masks[1:], masks[0]) if masks else 0

    def _place_late(self, kernel: Kernel) -> None:
        """A thread's share is fixed, and the blocks say how many threads lie along each axis: a power of two."""
        inside: Late = 1
        for axis, block in reversed(list(kernel.blocks.items())):
            share = kernel.runs.get(axis, 1)
            self.counts[axis] = count = quotient(block, Const(share)) if is_late(block) else block // share
            run = share if share == LATE_RUN else 1
            self.placed = {axis: Placement(1 if is_one(count) else 2, run, share // run), **self.placed}
            self.vector_axes |= {axis} if share == LATE_RUN else set()
            if not is_one(count):
                self.numbers = {axis: Apply("lane", (self.thread, lift(inside), lift(count)), Type.INT), **self.numbers}
            inside = times(inside, count)

    def _add(self, placed: dict[Index, Placement]) -> None:
        self.placed |= placed
        shared = [axis for axis in placed if placed[axis].threads > 1]
        self.numbers.update(
            zip(shared, digits(self.thread, [Const(placed[axis].threads) for axis in shared]), strict=True)
        )

    def _place_sums(self, kernel: Kernel, m: Index, columns: Sequence[Index], down: int, across: int) -> None:
        """As tensor cores leave them: a warp is 16 rows by 4 pairs of columns, and warps interleave."""
        warp_row, warp_column, row, column = digits(self.thread, [Const(size) for size in (down, across, 8, 4)])
        self.placed[m] = Placement(8 * down, 1, kernel.blocks[m] // (8 * down))
        self.numbers[m], self.paired = row if warp_row is ZERO else warp_row * 16 + row, m
        for n in columns:
            self.placed[n] = Placement(4 * across, 2, kernel.blocks[n] // (8 * across))
            self.numbers[n] = column if warp_column is ZERO else warp_column * 4 + column

    def _place_pairs(self, kernel: Kernel) -> None:
        """A warp has whole rows, so that one product's sums are the next one's left factor as they lie."""
        m = next(each.left_axes[0] for each in statements(kernel.body) if isinstance(each, Dot))
        self.columns = [axis for axis in kernel.blocks if axis is not m]
        self._place_sums(kernel, m, self.columns, kernel.warps, 1)

    def _place_product(self, kernel: Kernel, matrices: Matrices) -> None:
        m, n = matrices.result
        assert kernel.factors
        self.grid = warp_grid(kernel.blocks[m], kernel.blocks[n], kernel.warps, kernel.factors.dtype)
        if self.stored_along is not None:
            self._add(self._in_runs(kernel, sorted(matrices.result, key=lambda axis: axis is self.stored_along)))
        else:
            self._place_sums(kernel, m, [n], *self.grid)
        for axes in () if kernel.has_boxes else (matrices.left, matrices.right):
            self._add(self._in_runs(kernel, sorted(axes, key=lambda axis: axis in matrices.unit_axes)))

    def _in_runs(self, kernel: Kernel, axes: Sequence[Index]) -> dict[Index, Placement]:
        """For one tile of a product: runs along its last axis, unless no access gains by them."""
        assert kernel.factors
        blocks = {axis: kernel.blocks[axis] for axis in axes}
        longest = LATE_RUN if kernel.is_late else VECTOR_BYTES // ITEM_SIZES[str(kernel.factors.dtype)]
        in_vectors = place(blocks, {axes[-1]: min(longest, math.prod(blocks.values()) // self.threads)}, kernel.warps)
        accesses = [each.access for each in statements(kernel.body) if isinstance(each, Read | Write)]
        accesses = [each for each in accesses if each.offset.free >= set(axes)]
        patterns = Patterns(kernel, in_vectors)
        if not any(patterns.vector(each) or patterns.repeated(each) for each in accesses):
            return place(blocks, {}, kernel.warps)
        self.vector_axes |= {axes[-1]} if kernel.is_late else set()
        return in_vectors
