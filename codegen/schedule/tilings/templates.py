"""Tiles for a template, which is compiled before any call: a thread's share is fixed, and the call places threads."""

from codegen.ir.nodes import Const, Index
from codegen.schedule.analysis.access import AccessPattern
from codegen.schedule.analysis.windows import sliding_sums, window_taps
from codegen.schedule.cluster import Cluster, Product
from codegen.schedule.indices import is_part
from codegen.schedule.late import (
    Late,
    both,
    cdiv,
    either,
    estimate,
    fit,
    is_constant,
    least,
    most,
    over,
    pick,
    power_above,
    power_below,
    times,
)  # fmt: skip
from codegen.schedule.shaping.split import FINISH, can_split
from codegen.schedule.tiling import Tiling
from codegen.schedule.tilings.builder import TilingContext
from codegen.schedule.tilings.placement import WARP

_WARPS = 8
_TURNS = 4  # of a loop along a row, before more threads share it


def template_tiling(pattern: AccessPattern, context: TilingContext) -> Tiling:
    """A block is its axis's run times a power of two, and those powers multiply to the number of threads."""
    cluster, multiprocessors = pattern.cluster, context.device.multiprocessors
    if cluster.product:
        return _product_tiling(pattern, cluster.product, context)
    taps, runs = _taps(pattern), _runs(pattern)
    counts = {index: cdiv(context.size(index.extent), runs.get(index, 1)) for index in pattern.axes}
    parallel = [index for index in pattern.axes if index not in cluster.reduced]
    parallel = [index for index in parallel if not cluster.recurrence or index is not cluster.recurrence.segment]
    rows = [index for index in pattern.axes if index in cluster.reduced and index not in taps]
    threads: dict[Index, Late] = dict.fromkeys(pattern.axes, 1)
    # So many threads would have to share each element of the parallel axes to fill the card.
    helpers = over(times(multiprocessors, 4 * _WARPS * WARP), most(times(*(counts[index] for index in parallel)), 1))

    def spread(axes: list[Index], spare: Late) -> Late:
        """From the innermost. Gives how many threads it has placed."""
        for index in reversed(axes):
            threads[index] = fit(counts[index], spare, 16)
            spare = over(spare, threads[index])
        return times(*(threads[index] for index in axes))

    total, outermost = _WARPS * WARP, next(iter(parallel or rows), None)
    if cluster.phases:
        spread(rows, total)
    elif rows and [index for index in pattern.axes if index not in sliding_sums(pattern)][-1] is rows[-1]:
        length = times(*(counts[index] for index in rows))
        wanted = power_below(most(over(length, _TURNS), helpers))
        spread(parallel[1:], over(total, spread(rows, least(most(wanted, 4), total))))
    elif not rows and pattern.crossing is not None and pattern.crossing in parallel[1:]:
        # A sector of memory along each of the two axes that have unit stride.
        placed = spread([pattern.crossing], over(total, spread(parallel[-1:], 2)))
        spread([index for index in parallel[:-1] if index is not pattern.crossing], over(total, times(placed, 2)))
    else:
        is_finish = any(map(is_part, rows))
        placed = spread(
            parallel, pick(either(not rows, helpers <= 1), total, pick(both(is_finish, helpers > 64), 4, WARP))
        )
        spread(rows, over(total, placed))
    if outermost is not None:
        others = times(*(count for index, count in threads.items() if index is not outermost))
        threads[outermost] = over(total, others)
    blocks = {index: times(count, runs.get(index, 1)) for index, count in threads.items()}
    tiles, turns = (times(*(cdiv(context.size(i.extent), blocks[i]) for i in axes)) for axes in (parallel, rows))
    is_few = both(tiles < times(4, multiprocessors), turns > _TURNS)
    is_shared = can_split(cluster) and either(context.is_large or not parallel or cluster.stores_along_rows, is_few)
    programs = pick(cluster.part is not None or is_shared, times(8, multiprocessors), 0)
    named = tuple((index.name, run) for index, run in runs.items())
    return Tiling(tuple((index.name, block) for index, block in blocks.items()), _WARPS, 1, programs, runs=named)


def _taps(pattern: AccessPattern) -> list[Index]:
    """The rows that each thread loops over on its own."""
    cluster = pattern.cluster
    if cluster.recurrence:
        return [*cluster.reduced]
    return [] if cluster.phases else [tap for tap in window_taps(pattern) if tap in cluster.reduced]


def _is_long(index: Index) -> bool:
    return not is_constant(index.extent) or estimate(index.extent) > 16


def _may_have_runs(cluster: Cluster) -> bool:
    is_scatter = any(store.atomic for store in cluster.stores)
    return bool(cluster.axes) and not (cluster.has_fixed_axes or is_scatter or cluster.name.endswith(FINISH))


def moves_vectors(pattern: AccessPattern) -> bool:
    """Whether the template does. If not, it suits a call of any sizes and strides equally well."""
    if pattern.cluster.product or pattern.cluster.pairs:
        return True
    return _may_have_runs(pattern.cluster) and pattern.vector > 1 and _is_long(pattern.axes[-1]) and not _taps(pattern)


def _runs(pattern: AccessPattern) -> dict[Index, int]:
    """A vector along the last axis. Without one, a few elements along the axis that the least work depends on."""
    if moves_vectors(pattern):
        return {pattern.axes[-1]: 8}
    long = [*filter(_is_long, pattern.axes)] if _may_have_runs(pattern.cluster) else []
    shared = [index for index in (pattern.sharing, *long) if index is not None and index in long]
    # In a filter's gradient, neighbouring taps share the other factor.
    return dict.fromkeys(shared[:1], 4) | dict.fromkeys(sliding_sums(pattern)[-1:] if long else (), 3)


def _product_tiling(pattern: AccessPattern, product: Product, context: TilingContext) -> Tiling:
    """One tile for every dtype: in float32 it has two stages of shared memory, and in 16 bits four."""
    sides = {product.m: 128, product.n: 64, product.k: 32}
    sides = {
        i: max(min(side, power_above(estimate(i.extent))), 32) if isinstance(i.extent, Const) else side
        for i, side in sides.items()
    }
    blocks = {index: sides.get(index, 1) for index in pattern.axes}
    tiles = times(*(cdiv(context.size(index.extent), blocks[index]) for index in pattern.cluster.parallel))
    is_shared = both(tiles < context.device.multiprocessors, context.size(product.k.extent) > 1024)
    programs = pick(is_shared, times(4, context.device.multiprocessors), 0)
    return Tiling(tuple((index.name, block) for index, block in blocks.items()), 4, 2, programs)
