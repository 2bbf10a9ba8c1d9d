"""What a tiling is chosen for, and the steps from which one is built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from codegen.ir.nodes import Const, Expr, Index
from codegen.schedule.analysis.access import AccessPattern
from codegen.schedule.device import Device
from codegen.schedule.late import (
    Late,
    both,
    cdiv,
    filled,
    fit,
    is_constant,
    is_late,
    is_one,
    least,
    most,
    over,
    pick,
    power_above,
    power_below,
    settled,
    times,
)  # fmt: skip

_SMALL = 2**20  # elements; below that a kernel waits for latency


@dataclass(frozen=True)
class TilingContext:
    """What a tiling is chosen for: sizes, vectors and card. Where we place the threads, its numbers are plain ones."""

    size: Callable[[Expr], Late]  # of an extent
    has_sizes: bool  # else those are guesses, and the tiling has to be legal for any
    vector: Late  # how many neighbours along the last axis one access can move
    item_size: Late  # of the largest access
    device: Device
    places_threads: bool  # then it takes runs and odd blocks
    is_large: bool = False  # it is known that programs have to share the rows
    names: dict[Expr, str] = field(default_factory=dict)  # for the parts of a late tiling, when it is printed
    writes_out: bool = False  # each turn of a loop over registers is a line of source
    inputs: dict[Expr, str] = field(default_factory=dict)  # likewise, for what it is worked out from
    is_turned: Late = False  # the call's largest tensor is strided along the axis where a unit stride was expected

    def named(self, name: str, value: Late) -> Late:
        """Gives back the value, and notes a name under which a generated file may print it."""
        self.names.update({value: name} if is_late(value) else {})
        return value

    def given(self, name: str, value: Late) -> Late:
        """As `named`, for a number that the tiling starts from."""
        self.inputs.update({value: name} if is_late(value) and value not in self.inputs else {})
        return value

    def is_small(self, pattern: AccessPattern) -> Late:
        count = self.named("total", times(*(self.size(index.extent) for index in pattern.axes)))
        return self.named("is_small", both(self.has_sizes, not self.is_large, count < _SMALL))


class TilingBuilder:
    """A tiling in the making. Its numbers may be late ones."""

    def __init__(self, pattern: AccessPattern, context: TilingContext) -> None:
        self.pattern, self.context, self.places_threads = pattern, context, context.places_threads
        self.cluster, self.vector = pattern.cluster, context.vector
        self.multiprocessors = context.device.multiprocessors
        self.reduced = [index for index in pattern.axes if index in self.cluster.reduced]
        self.parallel = [index for index in pattern.axes if index not in self.reduced]
        self.blocks: dict[Index, Late] = dict.fromkeys(pattern.axes, 1)
        # Atomics go one element at a time, so neighbouring threads should take neighbouring ones.
        is_scatter = any(store.atomic and not store.tallied for store in self.cluster.stores)
        self.runs: dict[Index, Late] = {pattern.axes[-1]: self.vector} if pattern.axes and not is_scatter else {}
        self.warps: Late = 4
        self.stages: Late = 1
        self.named, self.is_light = context.named, False
        self.fills_a_multiprocessor: Late = False  # with its stages in shared memory
        self.sweeps = any(store.tallied for store in self.cluster.stores) and bool(self.parallel)
        self.is_small = pattern.is_heavy or context.is_small(pattern)  # then each thread should do little

    def first_of(self, *cases: tuple[Late, Callable[[], Any]]) -> None:
        """Does the first case whose condition holds. If only the call can tell, each number becomes a choice."""
        (condition, action), *rest = cases
        if not is_late(condition := settled(condition)):
            if condition:
                action()
            else:
                self.first_of(*rest)
            return
        before = dict(self.blocks), dict(self.runs), self.warps, self.stages
        action()
        blocks, warps, stages = self.blocks, self.warps, self.stages
        self.blocks, self.runs, self.warps, self.stages = before
        self.first_of(*rest)
        self.blocks = {index: pick(condition, blocks[index], other) for index, other in self.blocks.items()}
        self.warps, self.stages = pick(condition, warps, self.warps), pick(condition, stages, self.stages)

    def is_batch(self, index: Index) -> bool:
        """Whether it is the outermost axis, which is taken for the batch. Its exact size must not change the kernel."""
        is_first = index is (self.parallel or self.reduced)[0] and not is_constant(index.extent)
        return is_first and (index is self.pattern.axes[0] or len(self.parallel) > 1)

    def size(self, index: Index) -> Late:
        size = self.context.size(index.extent)
        return power_above(size) if self.is_batch(index) and not is_late(size) else size

    def is_known(self, index: Index) -> bool:
        return isinstance(index.extent, Const) or (self.context.has_sizes and not self.is_batch(index))

    def tiles(self, axes: Sequence[Index]) -> Late:
        return times(*(cdiv(self.size(index), self.blocks[index]) for index in axes))

    def has_tiles_to_spare(self, elements: Late) -> Late:
        """Whether the card would be full several times over, if each tile had so many parallel elements."""
        count = times(*map(self.size, self.parallel))
        return both(self.context.has_sizes, count >= times(4, self.multiprocessors, elements))

    def has_few_rows(self) -> Late:
        return times(*map(self.size, self.parallel)) <= self.multiprocessors

    def block_for(self, index: Index, limit: Late, odd: bool) -> Late:
        """A block of at most `limit` that wastes few lanes. With `odd` it may be the whole of a short axis."""
        if not self.is_known(index):
            return power_below(limit)
        size, run = self.size(index), self.runs.get(index, 1)
        if odd and self.places_threads and isinstance(index.extent, Const) and 0 < size <= limit and size % run == 0:
            return size
        return fit(size, limit, max(16, 2 * run) if self.places_threads else 16)

    def fill(self, axes: Sequence[Index], elements: Late, odd: bool = False) -> None:
        """Gives the axes blocks that come to at most so many elements, serving the innermost first."""
        self.named("elements", elements)
        if len(axes) > 1 and any(map(is_late, sizes := [*map(self.size, axes)])):
            self.blocks |= dict(zip(axes, filled(elements, sizes), strict=True))
            return
        for index in reversed(axes):
            self.blocks[index] = self.named(f"{index.name}_block", self.block_for(index, elements, odd))
            elements = over(elements, self.blocks[index])

    def stretch(self, axes: Sequence[Index], factor: Late) -> None:
        """Gives each thread `factor` times the work, along the innermost of the axes that have room."""
        for index in () if is_one(self.named("factor", factor)) else reversed(axes):
            room = power_below(over(power_above(self.size(index)), self.blocks[index]))
            grown = self.named(f"{index.name}_factor", least(factor, room)) if self.is_known(index) else factor
            self.blocks[index], factor = times(self.blocks[index], grown), most(over(factor, grown), 1)

    def share(self, index: Index, factor: Late) -> None:
        """Gives each thread neighbours along the axis, for which it does the rest of the work once."""
        before = self.blocks[index]
        self.stretch([index], factor)
        self.runs[index] = times(self.runs.get(index, 1), over(self.blocks[index], before))

    def share_planes(self, planes: Sequence[Index], factor: Late) -> None:
        """As `share`, along the innermost of these axes that have room."""
        for index in reversed(planes):
            before = self.blocks[index]
            room = power_above(over(self.size(index), before))
            self.share(index, factor if self.is_known(index) else least(factor, room))
            factor = most(over(factor, over(self.blocks[index], before)), 1)
