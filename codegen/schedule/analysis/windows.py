"""Finding windows: the few neighbours that a convolution or a pool reads for each of its results."""

import math
from itertools import permutations

from codegen.ir.nodes import ONE, Const, Index, Load, lift
from codegen.schedule.analysis.access import AccessPattern, slope_of
from codegen.schedule.cluster import Cluster
from codegen.schedule.late import Late, both, either, equal, estimate, is_constant, settled, times
from codegen.schedule.memory import Memory

LONGEST_TAP, _LONGEST_CONSTANT_TAP = 8, 16
_FEW_TAPS, _MOST_TAPS, _LONGEST_FILTER = 4, 256, 2048


def is_short(index: Index) -> bool:
    """Whether the index may be a window's tap."""
    longest = LONGEST_TAP if isinstance(index.extent, Const) else _LONGEST_CONSTANT_TAP
    return is_constant(index.extent) and 0 < estimate(index.extent) <= longest


def _area(taps: list[Index]) -> int:
    """The number of taps. An open constant counts as 2, since the calls in which it is large get a product."""
    return math.prod(estimate(tap.extent) if isinstance(tap.extent, Const) else 2 for tap in taps)


def sliding_axes(pattern: AccessPattern) -> set[Index]:
    """The axes of the subscripts `position * stride + tap` in which neighbouring windows overlap."""
    found: set[Index] = set()
    for subscript in (each for load in pattern.cluster.loads for each in load.subscripts):
        slopes = {i: abs(estimate(lift(slope_of(subscript, i)))) for i in subscript.free if i in pattern.axes}
        for position, tap in permutations(slopes, 2):
            if (
                is_short(tap)
                and 0 < slopes[position] < slopes[tap] * estimate(tap.extent)
                and slopes[tap] < slopes[position] * estimate(position.extent)
            ):
                found |= {position, tap}
    return found


def window_taps(pattern: AccessPattern) -> list[Index]:
    """If a read slides, as in a convolution, or pools: the small axes, all of which one thread should own."""
    cluster, sliding = pattern.cluster, sliding_axes(pattern)
    taps = [i for i in pattern.axes if is_short(i) and i in (*sliding, *pattern.reused, *cluster.reduced)]
    fits = len(taps) < len(pattern.axes) and _area(taps) <= _MOST_TAPS
    is_pooled = pattern.gathers and set(cluster.reduced) <= set(taps) and _area(taps) <= 16
    return taps if cluster.reduced and not cluster.needs_whole_rows and (sliding or is_pooled) and fits else []


def sliding_sums(pattern: AccessPattern) -> list[Index]:
    """The taps that each have a long sum, as in the gradient of a filter."""
    cluster = pattern.cluster
    is_plain = not (cluster.factors or cluster.pairs or cluster.has_fixed_axes) and (cluster.reduced or cluster.swept)
    return [i for i in pattern.axes if is_short(i) and i in sliding_axes(pattern) and i in cluster.grid and is_plain]


def written_out_taps(cluster: Cluster) -> tuple[Index, ...]:
    """The rows of a window that is the kernel's only reduction. Triton unrolls their loops."""
    # An index with an axis of its own is no tap, as `b` in `boxes[b, owner[b, p]]`.
    slides = any(
        at.free & ({*cluster.reduced} - {*load.subscripts}) and at.free & {*cluster.parallel}
        for load in cluster.loads
        for at in load.subscripts
    )
    is_plain = not (cluster.factors or cluster.pairs or cluster.has_fixed_axes) and cluster.part is None
    is_fixed = all(is_constant(row.extent) and 0 < estimate(row.extent) <= _LONGEST_FILTER for row in cluster.reduced)
    return cluster.reduced if slides and is_plain and is_fixed else ()


def tiles_for_each_tap(cluster: Cluster, axis: Index) -> list[Load]:
    """The reads of a window that vary along the axis."""
    return [load for load in cluster.loads if axis in load.free and not load.free.isdisjoint(cluster.reduced)]


def when_taps_are_many(cluster: Cluster) -> Late:
    return times(*(settled(tap.extent) for tap in written_out_taps(cluster))) > _FEW_TAPS


def when_read_singly(element: Load, cluster: Cluster, memory: Memory) -> Late:
    """When a thread should have one element of a sum's only tile, which slides along the unit stride.

    Most taps are no aligned vectors. If a thread had four neighbours, each read of a warp would touch four cache lines.
    """
    units = [at for at, stride in memory.terms(element) if stride is ONE]
    is_a_sum = all(each.kind == "sum" for each in cluster.reductions)
    slides = (
        equal(slope_of(at, tap) % 2, 1)
        for at in units
        if any(tiles_for_each_tap(cluster, index) == [element] for index in cluster.parallel if index in at.free)
        for tap in written_out_taps(cluster)
    )
    return is_a_sum and both(either(*slides), when_taps_are_many(cluster))
