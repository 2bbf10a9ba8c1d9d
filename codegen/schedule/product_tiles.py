"""The tiles of a matrix product: the default, and which ones tensor cores and shared memory allow."""

from functools import reduce

from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import Load, Type, convert
from codegen.ir.walk import find
from codegen.schedule.blocks import Setting
from codegen.schedule.cluster import Cluster, Product
from codegen.schedule.contraction import SMALLEST_SIDE, runs_along
from codegen.schedule.descriptors import Boxes, channel_bytes
from codegen.schedule.device import Device
from codegen.schedule.late import (
    Late,
    both,
    cdiv,
    either,
    equal,
    is_late,
    least,
    most,
    negated,
    over,
    pick,
    power_above,
    power_below,
    times,
    when_compiled,
)  # fmt: skip
from codegen.schedule.placement import WARP, is_power_of_two, warp_grid
from codegen.schedule.tiling import Tiling

STATIC_SHARED_BYTES = 48 * 1024  # what a CUDA kernel has without asking, on every card
_MUCH_SHARED = 192 * 1024
_MOST_SUMS = 128  # accumulators in one thread


def default_product_tiling(cluster: Cluster, product: Product, setting: Setting, boxes: Boxes | None) -> Tiling:
    plain = _by_pointers(cluster, product, setting)
    if boxes is None or (may := may_take_boxes(boxes, setting)) is False:
        return plain
    device, (rows, columns, length) = (
        setting.device,
        (*(setting.size(i.extent) for i in (product.m, product.n)), _length(product, setting)),
    )
    matrices = times(*(setting.size(index.extent) for index in cluster.parallel[:-2]))

    def turns(n: int) -> Late:
        """Of the busiest program."""
        return cdiv(times(cdiv(rows, 128), cdiv(columns, n), matrices), device.multiprocessors)

    is_large = both(
        least(rows, columns) >= 128,
        length >= 256,
        times(rows, columns, matrices) >= times(device.multiprocessors, 96 * 128),
    )
    is_boxed = setting.named("is_boxed", both(may, is_large))
    # A tile twice as wide is a tenth quicker, but its sums and its epilogue have to fit.
    is_light = len(_results(cluster, product)) == 1 and boxes.has_result
    is_light &= not boxes.are_float8 and (len(cluster.reductions) == 1 or cluster.chain is not None)
    is_wide = setting.named("is_wide_box", both(is_light, times(turns(256), 18) <= times(turns(128), 10)))
    sides = {product.m.name: 128, product.n.name: pick(is_wide, 256, 128)}
    depth = 64 if not boxes.are_float8 else 128 if setting.places_threads else 256
    sides |= {k.name: depth for k in product.ks}
    is_full = either(is_wide, depth == 256, len(boxes.factors) == 3)  # a stage has 48 KB or more
    blocks = tuple((name, pick(is_boxed, sides.get(name, 1), block)) for name, block in plain.blocks)
    warps, stages = (
        pick(is_boxed, 8, plain.warps),
        pick(is_boxed, pick(is_full, 3, 4 + setting.places_threads), plain.stages),
    )
    return Tiling(
        blocks, warps, stages, pick(is_boxed, 0, plain.programs), resident=pick(is_boxed, device.multiprocessors, 0)
    )


def may_take_boxes(boxes: Boxes, setting: Setting) -> Late:
    """The cards that have a copy engine are those with this much shared memory."""
    holds = (
        setting.size(convert(boxes.holds, Type.INT)) > 0 if not is_late(setting.device.shared_bytes) else boxes.holds
    )
    has_products = not setting.places_threads or setting.device.has_warp_groups
    return both(setting.has_sizes, has_products, setting.device.shared_bytes > _MUCH_SHARED, holds)


def is_legal_channel(product: Product, tiling: Tiling, boxes: Boxes, device: Device) -> bool:
    """Two groups of warps have 64 rows each, and a turn is one box deep."""
    m, n, k = (dict(tiling.blocks)[index.name] for index in (product.m, product.n, product.k))
    widths, depth = ((128,), 128) if boxes.are_float8 else ((64, 128, 256), 64)
    fits = channel_bytes(m, n, 128, tiling.stages, boxes.has_result) <= device.shared_bytes
    return (m, k, tiling.warps) == (128, depth, 8) and n in widths and tiling.stages >= 2 and fits


def _length(product: Product, setting: Setting) -> Late:
    return reduce(most, (setting.size(k.extent) for k in product.ks))


def _results(cluster: Cluster, product: Product) -> list[object]:
    """What its epilogue moves, of the size of a tile."""
    return [*(each for each in cluster.loads if each.free >= {product.m, product.n}), *cluster.stores]


def _by_pointers(cluster: Cluster, product: Product, setting: Setting) -> Tiling:
    axes, multiprocessors = (product.m, product.n, product.k), setting.device.multiprocessors
    rows, columns, length = setting.size(product.m.extent), setting.size(product.n.extent), _length(product, setting)
    single = "float32" if isinstance(product.dtype, str) else facts.named_dtype("float32")
    is_single, in_vectors = equal(product.dtype, single), both(product.in_vectors, setting.vector > 1)
    named = setting.named
    is_single, in_vectors = named("is_single", is_single), named("in_vectors", in_vectors)
    # Without vectors, each element that is read takes an address and a mask in registers.
    is_staged = not setting.places_threads or (setting.device.has_warp_groups and not is_single)  # in much memory
    deep = both(in_vectors, is_staged)
    is_quick = either(negated(is_single), both(product.tf32, not setting.places_threads))  # one product for each term
    limits = (
        pick(in_vectors, 128, 64),
        pick(both(in_vectors, is_quick), 128, 64),
        times(pick(is_single, 16, 32), pick(deep, 2, 1)),
    )
    m, n, k = (
        most(least(limit, power_above(when_compiled(index.extent))), SMALLEST_SIDE)
        for limit, index in zip(limits, axes, strict=True)
    )
    if setting.has_sizes and not setting.places_threads:
        m, n = (least(side, most(power_above(size), 64)) for side, size in ((m, rows), (n, columns)))
    # With few rows or columns, the time goes to reading the other factor: in many programs, and in long runs.
    is_narrow = not setting.places_threads and bool(runs_along(cluster.reductions[0].body, product.k))
    is_thin = named(
        "is_thin",
        both(setting.has_sizes, deep, is_narrow or _is_plain(cluster), least(rows, columns) <= 32, length >= 1024),
    )
    m, n = (
        pick(is_thin, least(side, most(least(power_above(size), 64), SMALLEST_SIDE)), side)
        for side, size in ((m, rows), (n, columns))
    )
    k = times(k, pick(is_thin, 2, 1))
    matrices = times(*(setting.size(index.extent) for index in cluster.parallel[:-2]))
    is_long = named("is_long", either(is_thin, length > times(32, k)))
    # A short product that leaves most of the card idle is sooner done in smaller tiles.
    area, enough = times(rows, columns, matrices), over(multiprocessors, 4)
    is_full = either(not setting.has_sizes, is_long, area >= times(enough, m, n))
    named("m_most", m), named("n_most", n), named("area", area)
    side = named("side", pick(is_full, 128, pick(area >= times(enough, 64 * 64), 64, 32)))
    side = least(side, most(power_below(over(setting.device.shared_bytes, 512)), 32))  # binds after a refused launch
    m, n = least(m, side), least(n, side)
    tiles = named("tiles", times(cdiv(rows, m), cdiv(columns, n), matrices))
    # Two smaller programs on a multiprocessor hide each other's epilogue, if there are tiles enough.
    is_heavy = pick(is_quick, both(times(m, n) > 128 * 64, tiles < times(4, multiprocessors)), times(m, n) > 128 * 32)
    # With a long sum and a light epilogue, one program with twice the tile is quicker still.
    results = _results(cluster, product)
    is_light = not product.stored_along_m and _is_plain(cluster) and len(results) <= 2
    is_wide = both(deep, is_quick, is_light, equal(times(m, n), 128 * 128), length >= 2048)
    is_wide = named(
        "is_wide",
        both(is_wide, columns >= 1024, tiles >= times(7, multiprocessors), setting.device.shared_bytes > _MUCH_SHARED),
    )
    # Results that are stored one by one take an address each.
    is_spread = len(results) > 2 or len(cluster.reductions) > 1 or (product.stored_along_m and len(results) > 1)
    is_heavy = either(is_heavy, is_wide, both(is_spread, times(m, n) > 128 * 64))
    n = times(n, pick(is_wide, 2, 1))
    warps = pick(
        named("is_heavy", both(is_heavy, deep if setting.places_threads else True)), 8, least(over(times(m, n), 256), 4)
    )
    programs = times(multiprocessors, 8 if is_narrow else 2)  # unpacking takes many warps to hide
    splits = both(setting.has_sizes, is_long, times(tiles, 20) < times(programs, 7))
    # A factor that is computed from several tiles stages each of them.
    tiled = [[each for each in cluster.loads if each.free >= {side, product.k}] for side in (product.m, product.n)]
    extra = [times(len(loads) - 1, side, k, 2 * 4) for loads, side in zip(tiled, (m, n), strict=True) if loads[1:]]
    extra = [] if is_narrow else extra
    stages = pick(sum(extra, _shared_bytes(m, n, k, 3, pick(is_single, 4, 2))) <= setting.device.shared_bytes, 3, 2)
    stages = pick(both(is_thin, setting.device.shared_bytes > 2**17), 2 if is_narrow else 4, stages)
    if setting.places_threads and deep and (is_wide or (is_heavy and tiles <= multiprocessors and not splits)):
        stages = 4  # alone on a multiprocessor; with so many, a product goes on into the next turn
    blocks = {index.name: 1 for index in cluster.parallel[:-2]} | {
        i.name: b for i, b in zip(axes, (m, n, k), strict=True)
    }
    blocks |= {other.name: k for other in product.ks[1:]}
    return Tiling(tuple(blocks.items()), warps, stages, pick(splits, programs, 0))


def _is_plain(cluster: Cluster) -> bool:
    """Whether each factor is one read with no window."""
    factors = find(Load, *cluster.reductions)
    is_direct = all(len(at.free) <= 1 and not find(Load, at) for load in factors for at in load.subscripts)
    return len(factors) == 2 and (cluster.chunks is not None or is_direct)


def _shared_bytes(m: Late, n: Late, k: Late, stages: int, item_size: Late) -> Late:
    return times(m + n, k, stages, item_size)


def is_legal_product(product: Product, tiling: Tiling, places_threads: bool, device: Device) -> bool:
    blocks = dict(tiling.blocks)
    m, n, *depths = sides = [blocks.pop(index.name) for index in (product.m, product.n, *product.ks)]
    k = max(depths)
    if not all(is_power_of_two(side) and side >= SMALLEST_SIDE for side in sides) or set(blocks.values()) - {1}:
        return False
    down, across = warp_grid(m, n, tiling.warps, str(product.dtype))
    covered = m >= SMALLEST_SIDE * down and n >= SMALLEST_SIDE * across and min(m, n) * k >= tiling.warps * WARP
    room = device.shared_bytes
    return bool(
        (covered and tiling.stages >= 2 if places_threads else True)
        and is_power_of_two(tiling.warps)
        and tiling.warps <= 16
        and m * n <= _MOST_SUMS * min(tiling.warps, 8) * WARP
        and _shared_bytes(m, n, k, tiling.stages, ITEM_SIZES[str(product.dtype)]) <= room
    )
