"""The tiles of a kernel of pairwise values. Each width is whole, and the two other sides take what room is left."""

import math
from collections import Counter
from dataclasses import replace
from functools import reduce

from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import Index
from codegen.ir.walk import loads_in
from codegen.schedule.analysis.contraction import SMALLEST_SIDE
from codegen.schedule.analysis.recomputing import always_moves
from codegen.schedule.cluster import Cluster, Pairs
from codegen.schedule.late import (
    Late,
    both,
    cdiv,
    either,
    equal,
    is_late,
    least,
    most,
    over,
    pick,
    power_above,
    power_below,
    times,
    when_compiled,
)
from codegen.schedule.shaping.split import can_split, shared_axis
from codegen.schedule.tiling import Tiling
from codegen.schedule.tilings.builder import TilingContext
from codegen.schedule.tilings.placement import LOADING_WARPS, WARP, WORKING_WARPS, is_power_of_two, place, thread_count

MOST_STAGED_BYTES = 2**14  # in each turn, of tiles that are copied ahead and are no factors
_RUN = 8  # elements of a width in one thread
_UNKNOWN_WIDTH = 64
_RESERVED = 1024  # bytes of shared memory that each program needs beside its tiles
_WITH_ROLES = WORKING_WARPS + LOADING_WARPS
_SHORTEST_SHARE = 4  # turns of the loop for each program that shares it

_Tile = tuple[Late, Late, Late, Late]  # the blocks of m and n, the warps and the stages


def default_pair_tiling(cluster: Cluster, context: TilingContext) -> Tiling:
    assert cluster.pairs
    m, n = cluster.pairs.m, cluster.pairs.n
    blocks: dict[Index, Late] = dict.fromkeys(cluster.axes, 1)
    for width in cluster.widths:
        floor = SMALLEST_SIDE if cluster.pairs.dtype is not None else _RUN if context.places_threads else 1
        blocks[width] = most(power_above(context.size(width.extent)), floor) if context.has_sizes else _UNKNOWN_WIDTH
    runs: dict[Index, int] = {}
    is_by_threads = context.places_threads and cluster.pairs.dtype is None
    if cluster.pairs.is_wide and not is_by_threads:
        side, inner = (n, cluster.widths) if cluster.pairs.column is None else (cluster.pairs.column, (n,))
        blocks[m], blocks[side], depth, warps, stages = _for_long_widths(cluster, side, context)
        blocks |= {
            index: most(least(depth, power_above(when_compiled(index.extent))), SMALLEST_SIDE) for index in inner
        }
    elif is_by_threads:
        if cluster.pairs.is_wide:
            blocks[cluster.widths[0]] = _UNKNOWN_WIDTH
        # The threads along the width meet for each pair. Each has a few of m and of n, for which it reads once.
        width = blocks[cluster.widths[0]]
        is_roomy = not is_late(width) and width >= 64 and all(cluster.widths[0] not in e.free for e in cluster.totals)
        runs, warps, stages = {m: 2 << is_roomy, n: 4, cluster.widths[0]: _RUN << is_roomy}, 4, 1
        blocks[m], blocks[n] = times(over(warps * WARP * runs[cluster.widths[0]], width), runs[m]), runs[n]
    else:
        blocks[m], blocks[n], warps, stages = _for_whole_widths(cluster, context, blocks)
    if context.places_threads and not is_by_threads and warps != _WITH_ROLES:
        warps = min(warps, blocks[m] // SMALLEST_SIDE)
    tiles = context.named("tiles", times(*(cdiv(context.size(i.extent), blocks[i]) for i in cluster.parallel)))
    each = 8 if cluster.pairs.is_wide and cluster.widths else 3 if context.places_threads and warps == 1 else 2
    shared = shared_axis(cluster)
    turns, wanted = cdiv(context.size(shared.extent), blocks[shared]), times(each, context.device.multiprocessors)
    is_shared = both(context.has_sizes, can_split(cluster), turns >= 2 * _SHORTEST_SHARE)
    programs = pick(is_shared, least(wanted, times(tiles, over(context.named("turns", turns), _SHORTEST_SHARE))), 0)
    programs = pick(times(2, tiles) <= wanted, programs, 0)
    # Threads go to the last axis first. Without products, Triton's should lie along the one that nothing reduces.
    if is_by_threads:
        inner = (n, m, *cluster.widths)
    elif cluster.pairs.dtype is None:
        inner = (n, *cluster.widths, m)
    else:
        inner = (m, n, *cluster.columns)
    order = [*(index for index in cluster.axes if index not in inner), *inner]
    return Tiling(
        tuple((index.name, blocks[index]) for index in order),
        warps,
        stages,
        programs,
        tuple(width.name for width in cluster.widths if not cluster.pairs.is_wide),
        tuple(sorted((index.name, run) for index, run in runs.items())),
    )


def _may_have_roles(cluster: Cluster, context: TilingContext) -> bool:
    """Whether a group of warps may only load. It pays where that group can give its registers to the others."""
    return bool(cluster.factors and context.places_threads and context.device.has_warp_groups)


def _item_size(pairs: Pairs, context: TilingContext) -> Late:
    if isinstance(pairs.dtype, str):
        return ITEM_SIZES[pairs.dtype]
    context.given("factors", pairs.dtype)
    single, double = (equal(pairs.dtype, facts.named_dtype(name)) for name in ("float32", "float64"))
    return context.named("item_size", pick(double, 8, pick(single, 4, 2)))


def _for_long_widths(cluster: Cluster, across: Index, context: TilingContext) -> tuple[Late, Late, Late, Late, Late]:
    """As for a matrix product: the blocks of m, of `across` and of the inner axis, the warps and the stages."""
    assert cluster.pairs
    item, room = _item_size(cluster.pairs, context), context.device.shared_bytes
    side = context.named("side", most(least(over(256, item), power_below(over(room, 512))), 32))
    # A tile that is only reduced leaves the registers for one twice as wide, and so does the small one of float32.
    is_reduced = across in cluster.reduced and len(cluster.reductions) - len(cluster.totals) == 1
    is_twice = both(pick(equal(item, 2), is_reduced, equal(item, 4)), room > 2**17)
    sides = {cluster.pairs.m: side, across: times(side, pick(is_twice, 2, 1))}
    m, n = (most(least(limit, power_above(context.size(i.extent))), SMALLEST_SIDE) for i, limit in sides.items())
    # With few columns, the time goes to reading the other factor, which takes many programs and many turns in flight.
    is_thin = context.named("is_thin", both(not cluster.widths, n <= 32))
    m, n = pick(is_thin, least(m, 64), m), pick(len(cluster.totals) > 1 and not cluster.widths, least(n, 64), n)
    warps = pick(times(m, n) > (128 * 64 if cluster.reduced else 128 * 128), 8, 4)
    deep = pick(is_thin, 5, pick(both(bool(cluster.pairs.afterwards), room > 2**17), 4, 3))
    return m, n, over(128, item), warps, pick(room >= times(m + n, 3 * 128), deep, 2)


def _for_whole_widths(cluster: Cluster, context: TilingContext, blocks: dict[Index, Late]) -> _Tile:
    """For widths that a program holds whole."""
    pairs, named = cluster.pairs, context.named
    assert pairs
    rows = most(power_above(context.size(pairs.m.extent)), SMALLEST_SIDE)
    wide = [node for node in cluster.reductions if not node.body.free.isdisjoint(cluster.widths)]
    if pairs.dtype is None:
        return _with_three_axes(cluster, context, blocks, rows)

    def length(*axes: Index) -> Late:
        """Of all the rows that the kernel reads for one element of each of these."""
        reads = [load for load in cluster.loads if load.free >= set(axes)]
        counts = Counter(width for load in reads for width in cluster.widths if width in load.free)
        first, *others = [times(blocks[width], count) for width, count in counts.items()] or [0]
        return sum(others, first)

    item = _item_size(pairs, context)
    columns = [blocks[width] for node in cluster.totals for width in cluster.widths if width in node.free]
    sums = named("sums", sum(columns[1:], columns[0]) if columns else 0)
    is_looped = pairs.n in cluster.reduced
    held, moving = (length(pairs.m), length(pairs.n)) if is_looped else (0, length(pairs.m) + length(pairs.n))
    held, moving = named("held", times(held, item)), named("moving", times(moving, item))
    # On the smallest cards Triton may multiply without tensor cores, from float32 copies of the factors.
    room = named("room", over(context.device.shared_bytes, pick(context.device.shared_bytes <= 2**16, 2, 1)))
    # Two programs of four warps on a multiprocessor hide each other's exponentials, if their registers allow.
    tiles, is_half = len(wide) - len(columns), equal(item, 2)
    has_tiles = any(load.free >= {pairs.m, pairs.n} for load in cluster.loads)
    plain = [node for node in cluster.totals if node.free.isdisjoint(cluster.widths)]
    # Beside a maximum and its sum, each total along n keeps a tile in registers.
    is_busy = len(plain) > 2 * any(node.kind == "max" for node in plain) and bool(columns or len(plain) > 2)
    is_light = tiles == 1 and not (has_tiles or is_busy or any(map(loads_in, pairs.span)))
    if len(columns) > 1:
        m, n, is_large = pick(both(is_half, sums <= 128, not (has_tiles or is_busy)), 128, 64), 32, sums > 256
    else:
        m = pick(both(is_half, either(both(is_light, sums <= 64), sums > 128)), 128, 64)
        n, is_large = pick(both(is_half, not is_busy), 64, 32), sums > 128
    n = over(n, 2) if is_busy and len(columns) > 1 else n
    # Over a long range, twice the tile reads half as much.
    is_banded = all(always_moves(end, pairs.m) for end in pairs.span[:2])
    is_long = both(
        is_looped and tiles > 1 and not (is_banded or is_busy),
        is_half,
        equal(sums, 128 * len(columns)),
        context.size(pairs.n.extent) >= 2048,
    )
    is_long = named("is_long", both(is_long, room > 2**17))
    m, n, warps = least(pick(is_long, 128, m), rows), pick(is_long, 64, n), pick(either(is_long, is_large), 8, 4)
    if not context.places_threads:
        return _within_shared_memory(m, n, warps, held, moving, room, context)
    if is_long and m == 128 and _may_have_roles(cluster, context):
        return m, n, _WITH_ROLES, 4 if m * held + 4 * (n * moving + MOST_STAGED_BYTES // 4) < room else 3
    # Where products wait for nothing but their sums, one group in each program does best.
    m, n, warps = min(128 if is_light and sums == 128 else 64, rows), 64 if sums <= 256 and not is_busy else 32, 4
    return _within_shared_memory(m, n, warps, held, moving, room, context)


def _with_three_axes(cluster: Cluster, context: TilingContext, blocks: dict[Index, Late], rows: Late) -> _Tile:
    """Where some sum is no matrix product, a tile has m, n and a width at once, and so has to be small."""
    widest = reduce(most, (blocks[width] for width in cluster.widths), 1)
    m, n = least(least(over(2**12, widest), 128), rows), most(over(64, widest), 2)
    # One warp sums over a long width without shared memory.
    is_summed = all(node.free.isdisjoint(cluster.widths) for node in cluster.totals)
    is_long = context.named("is_long", both(is_summed, widest >= 64, widest <= 256))
    return pick(is_long, over(2**11, widest), m), pick(is_long, 4, n), pick(is_long, 1, 4), 1


def _within_shared_memory(
    m: Late, n: Late, warps: Late, held: Late, moving: Late, room: Late, context: TilingContext
) -> _Tile:
    """Shrinks the tile to fit, and chooses its stages. Each m keeps `held` bytes there, and each n brings `moving`."""
    named = context.named
    m = named("m_fitting", most(least(m, power_below(over(room, most(times(2, held), 1)))), SMALLEST_SIDE))
    spare = named("spare", room - times(m, held) - _RESERVED)
    n = named("n_fitting", most(least(n, power_below(most(over(spare, times(2, moving)), 1))), SMALLEST_SIDE))
    turn = named("turn_bytes", times(n, moving))
    beside_another = named("beside_another", over(spare - over(room, 2), turn))
    stages = pick(
        both(equal(warps, 4), m > SMALLEST_SIDE, beside_another >= 2),
        least(beside_another, 3),
        least(over(spare, turn), pick(m > SMALLEST_SIDE, 3, 2 if context.places_threads else 4)),
    )
    # Triton 3.6 fails to pipeline some of these loops for AMD's cards, which have so little shared memory.
    is_plain = both(not context.places_threads, context.device.shared_bytes <= 2**16)
    return m, n, warps, pick(is_plain, 1, most(stages, 1))


def is_legal_for_pairs(cluster: Cluster, tiling: Tiling, default: Tiling, context: TilingContext) -> bool:
    """Whether the kernel can have this tiling, in which only m and n may differ from the default.

    Whether shared memory suffices is for the kernel's compiler to say.
    """
    assert cluster.pairs
    if tiling.warps == _WITH_ROLES and _may_have_roles(cluster, context):
        tiling = replace(tiling, warps=WORKING_WARPS)
    blocks, usual = dict(tiling.blocks), dict(default.blocks)
    across = cluster.pairs.n if cluster.pairs.column is None else cluster.pairs.column
    sides = [blocks.pop(cluster.pairs.m.name), blocks.pop(across.name)]
    if not blocks.items() <= usual.items() or not all(map(is_power_of_two, (*sides, tiling.warps))):
        return False
    elements = math.prod(sides) * max(blocks.values())
    if context.places_threads and cluster.pairs.dtype is not None:
        if sides[0] < SMALLEST_SIDE * tiling.warps or math.prod(sides) > 128 * WARP * tiling.warps or tiling.warps > 8:
            return False
    elif context.places_threads:
        placed = place(dict(tiling.blocks), dict(tiling.runs), tiling.warps)
        return bool(elements <= 256 * thread_count(placed) and tiling.warps <= 8)
    if cluster.pairs.dtype is None:
        return bool(elements <= 2**15 and tiling.warps <= 16)
    return bool(min(sides) >= SMALLEST_SIDE and max(sides) <= 256 and math.prod(sides) <= 2**15 and tiling.warps <= 16)
