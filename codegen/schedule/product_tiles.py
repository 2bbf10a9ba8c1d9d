"""The tiles of a matrix product: the default, and which ones tensor cores and shared memory allow."""

from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import Load
from codegen.ir.walk import find
from codegen.schedule.cluster import Cluster, Product
from codegen.schedule.contraction import SMALLEST_SIDE
from codegen.schedule.defaults import Setting
from codegen.schedule.device import Device
from codegen.schedule.late import (
    Late,
    both,
    cdiv,
    either,
    equal,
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
from codegen.schedule.profile import is_plain
from codegen.schedule.tiling import Tiling

STATIC_SHARED_BYTES = 48 * 1024  # what a CUDA kernel has without asking, on every card
_MOST_SUMS = 128  # accumulators in one thread


def default_product_tiling(cluster: Cluster, product: Product, setting: Setting) -> Tiling:
    axes, multiprocessors = (product.m, product.n, product.k), setting.device.multiprocessors
    rows, columns, length = (setting.size(index.extent) for index in axes)
    single = "float32" if isinstance(product.dtype, str) else facts.named_dtype("float32")
    is_single, in_vectors = equal(product.dtype, single), both(product.in_vectors, setting.vector > 1)
    named = setting.named
    is_single, in_vectors = named("is_single", is_single), named("in_vectors", in_vectors)
    # Without vectors, each element that is read takes an address and a mask in registers.
    deep = both(in_vectors, not setting.places_threads)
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
    is_thin = named(
        "is_thin", both(setting.has_sizes, deep, _is_plain(cluster), least(rows, columns) <= 32, length >= 1024)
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
    results = [*(each for each in cluster.loads if each.free >= {product.m, product.n}), *cluster.stores]
    is_light = not product.stored_along_m and _is_plain(cluster) and len(results) <= 2
    is_wide = both(deep, is_quick, is_light, equal(times(m, n), 128 * 128), length >= 2048)
    is_wide = named(
        "is_wide",
        both(is_wide, columns >= 1024, tiles >= times(7, multiprocessors), setting.device.shared_bytes > 2**17 + 2**16),
    )
    is_heavy = either(is_heavy, is_wide, both(len(results) > 2, times(m, n) > 128 * 64))
    n = times(n, pick(is_wide, 2, 1))
    warps = pick(named("is_heavy", both(is_heavy, not setting.places_threads)), 8, least(over(times(m, n), 256), 4))
    splits = both(setting.has_sizes, is_long, times(tiles, 10) < times(multiprocessors, 7))
    # A factor that is computed from several tiles stages each of them.
    tiled = [[each for each in cluster.loads if each.free >= {side, product.k}] for side in (product.m, product.n)]
    extra = [times(len(loads) - 1, side, k, 2 * 4) for loads, side in zip(tiled, (m, n), strict=True) if loads[1:]]
    stages = pick(sum(extra, _shared_bytes(m, n, k, 3, pick(is_single, 4, 2))) <= setting.device.shared_bytes, 3, 2)
    stages = pick(both(is_thin, setting.device.shared_bytes > 2**17), 4, stages)
    blocks = {index.name: 1 for index in cluster.parallel[:-2]} | {
        i.name: b for i, b in zip(axes, (m, n, k), strict=True)
    }
    return Tiling(tuple(blocks.items()), warps, stages, pick(splits, times(2, multiprocessors), 0))


def _is_plain(cluster: Cluster) -> bool:
    """Whether each factor is one read with no window."""
    factors = find(Load, *cluster.reductions)
    return len(factors) == 2 and (cluster.chunks is not None or all(map(is_plain, factors)))


def _shared_bytes(m: Late, n: Late, k: Late, stages: int, item_size: Late) -> Late:
    return times(m + n, k, stages, item_size)


def is_legal_product(product: Product, tiling: Tiling, places_threads: bool, device: Device) -> bool:
    blocks = dict(tiling.blocks)
    m, n, k = sides = [blocks.pop(index.name) for index in (product.m, product.n, product.k)]
    if not all(is_power_of_two(side) and side >= SMALLEST_SIDE for side in sides) or set(blocks.values()) - {1}:
        return False
    down, across = warp_grid(m, n, tiling.warps)
    covered = m >= SMALLEST_SIDE * down and n >= SMALLEST_SIDE * across and min(m, n) * k >= tiling.warps * WARP
    room = STATIC_SHARED_BYTES if places_threads else device.shared_bytes
    return bool(
        (covered and tiling.stages >= 2 if places_threads else True)
        and is_power_of_two(tiling.warps)
        and tiling.warps <= 16
        and m * n <= _MOST_SUMS * min(tiling.warps, 8) * WARP
        and _shared_bytes(m, n, k, tiling.stages, ITEM_SIZES[str(product.dtype)]) <= room
    )
