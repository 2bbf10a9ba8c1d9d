"""The tiles of a matrix product: the default, and which ones tensor cores and shared memory allow."""

import math

from codegen.ir.dtypes import ITEM_SIZES
from codegen.schedule.cluster import Cluster, Product
from codegen.schedule.contraction import SMALLEST_SIDE
from codegen.schedule.placement import WARP, is_power_of_two, next_power_of_two, warp_grid
from codegen.schedule.profile import estimate
from codegen.schedule.tiling import MULTIPROCESSORS, Tiling
from codegen.schedule.variant import Values

_SHARED_BYTES = {True: 48 * 1024, False: 200 * 1024}  # static in CUDA; Triton asks the card for more
_MOST_SUMS = 128  # accumulators in one thread


def default_product_tiling(cluster: Cluster, product: Product, values: Values | None, places_threads: bool) -> Tiling:
    """It fits the shared memory of any card with tensor cores."""
    sizes = [max(estimate(index.extent, values), 1) for index in (product.m, product.n, product.k)]
    is_single = product.dtype == "float32"
    if not product.in_vectors:
        most = (64, 64, 16 if is_single else 32)  # each element read takes an address and a mask in registers
    elif places_threads:
        most = (128, 64, 16) if is_single else (128, 128, 32)
    else:
        most = (128, 64, 32) if is_single else (128, 128, 64)
    static = [estimate(index.extent) for index in (product.m, product.n, product.k)]
    m, n, k = (
        max(min(limit, next_power_of_two(size)), SMALLEST_SIDE) for limit, size in zip(most, static, strict=True)
    )
    batch = {index.name: 1 for index in cluster.parallel[:-2]}
    matrices = math.prod(estimate(index.extent, values) for index in cluster.parallel[:-2])
    is_long = sizes[2] > 32 * k
    while True:
        tiles = -(-sizes[0] // m) * -(-sizes[1] // n) * matrices
        # A short product that leaves most of the card idle is sooner done in smaller tiles.
        if values is None or is_long or tiles >= MULTIPROCESSORS // 4 or max(m, n) <= 2 * SMALLEST_SIDE:
            break
        m, n = (m // 2, n) if m > n else (m, n // 2)
    # Two smaller programs on a multiprocessor hide each other's epilogue, if there are tiles enough.
    is_heavy = m * n > 128 * 32 if is_single else m * n > 128 * 64 and tiles < 4 * MULTIPROCESSORS
    warps = 8 if is_heavy and not places_threads else min(m * n // 256, 4)
    splits = values is not None and tiles < MULTIPROCESSORS * 0.7 and is_long
    blocks = {**batch, product.m.name: m, product.n.name: n, product.k.name: k}
    return Tiling(tuple(blocks.items()), warps, 3, 2 * MULTIPROCESSORS * splits)


def is_legal_product(product: Product, tiling: Tiling, places_threads: bool) -> bool:
    blocks = dict(tiling.blocks)
    m, n, k = sides = [blocks.pop(index.name) for index in (product.m, product.n, product.k)]
    if not all(is_power_of_two(side) and side >= SMALLEST_SIDE for side in sides) or set(blocks.values()) - {1}:
        return False
    down, across = warp_grid(m, n, tiling.warps)
    covered = m >= SMALLEST_SIDE * down and n >= SMALLEST_SIDE * across and min(m, n) * k >= tiling.warps * WARP
    return (
        (covered and tiling.stages >= 2 if places_threads else True)
        and is_power_of_two(tiling.warps)
        and tiling.warps <= 16
        and m * n <= _MOST_SUMS * min(tiling.warps, 8) * WARP
        and (m + n) * k * tiling.stages * ITEM_SIZES[product.dtype] <= _SHARED_BYTES[places_threads]
    )
