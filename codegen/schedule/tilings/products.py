"""The tiles of a matrix product: the default, and which ones tensor cores and shared memory allow."""

from functools import reduce

from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import Index, Load, Type, convert
from codegen.ir.walk import find
from codegen.schedule.analysis.contraction import SMALLEST_SIDE, runs_along
from codegen.schedule.analysis.descriptors import Boxes, channel_bytes
from codegen.schedule.cluster import Cluster, Product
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
from codegen.schedule.tiling import Tiling
from codegen.schedule.tilings.builder import TilingContext
from codegen.schedule.tilings.placement import WARP, is_power_of_two, warp_grid

STATIC_SHARED_BYTES = 48 * 1024  # what a CUDA kernel has without asking, on every card
_MUCH_SHARED = 192 * 1024
_MOST_SUMS = 128  # accumulators in one thread


def default_product_tiling(cluster: Cluster, product: Product, context: TilingContext, boxes: Boxes | None) -> Tiling:
    """Through tensor descriptors if the product is large and the card and tensors allow it, and else by pointers."""
    plain = _ByPointers(cluster, product, context).tiling()
    if boxes is None or (may := may_take_boxes(boxes, context)) is False:
        return plain
    multiprocessors, (rows, columns, length, matrices) = context.device.multiprocessors, _sizes(cluster, context)

    def turns(n: int) -> Late:
        """The tiles of the busiest program, if they are so wide."""
        return cdiv(times(cdiv(rows, 128), cdiv(columns, n), matrices), multiprocessors)

    fills_the_card = times(rows, columns, matrices) >= times(multiprocessors, 96 * 128)
    is_boxed = context.named("is_boxed", both(may, both(least(rows, columns) >= 128, length >= 256, fills_the_card)))
    # A tile twice as wide is a tenth quicker, but its sums and its epilogue have to fit.
    is_light = _epilogue_tiles(cluster, product) == 1 and boxes.has_result
    # In CUDA a thread holds all of a row's columns at once, and so 64 of each read that varies with them.
    is_light &= (
        not context.places_threads or sum(product.n in each.free for each in _epilogue_reads(cluster, product)) < 2
    )
    is_light &= not boxes.are_float8 and (len(cluster.reductions) == 1 or cluster.chain is not None)
    is_wide = context.named("is_wide_box", both(is_light, times(turns(256), 18) <= times(turns(128), 10)))
    depth = 64 if not boxes.are_float8 else 128 if context.places_threads else 256
    sides = {product.m.name: 128, product.n.name: pick(is_wide, 256, 128), **{k.name: depth for k in product.ks}}
    is_full = either(is_wide, depth == 256, len(boxes.factors) == 3)  # a stage has 48 KB or more
    return Tiling(
        tuple((name, pick(is_boxed, sides.get(name, 1), block)) for name, block in plain.blocks),
        warps=pick(is_boxed, 8, plain.warps),
        stages=pick(is_boxed, pick(is_full, 3, 4 + context.places_threads), plain.stages),
        programs=pick(is_boxed, 0, plain.programs),
        resident=pick(is_boxed, multiprocessors, 0),
    )


def may_take_boxes(boxes: Boxes, context: TilingContext) -> Late:
    """Whether the call may use descriptors. The cards that have a copy engine are those with much shared memory."""
    holds = (
        context.size(convert(boxes.holds, Type.INT)) > 0 if not is_late(context.device.shared_bytes) else boxes.holds
    )
    has_products = not context.places_threads or context.device.has_warp_groups
    has_room = context.device.shared_bytes > _MUCH_SHARED
    return both(context.has_sizes, has_products, has_room, context.given("suits_boxes", holds))


def is_legal_channel(product: Product, tiling: Tiling, boxes: Boxes, device: Device) -> bool:
    """Whether our CUDA kernel has this tiling: two groups of warps with 64 rows each, and a turn one box deep."""
    m, n, k = (dict(tiling.blocks)[index.name] for index in (product.m, product.n, product.k))
    widths, depth = ((128,), 128) if boxes.are_float8 else ((64, 128, 256), 64)
    fits = channel_bytes(m, n, 128, tiling.stages, boxes.has_result) <= device.shared_bytes
    return (m, k, tiling.warps) == (128, depth, 8) and n in widths and tiling.stages >= 2 and fits


def _sizes(cluster: Cluster, context: TilingContext) -> tuple[Late, Late, Late, Late]:
    """Of a product: its rows, its columns, the length of its longest sum, and its number of matrices."""
    *batch, rows, columns = (context.size(index.extent) for index in cluster.parallel)
    length, given = reduce(most, (context.size(k.extent) for k in cluster.reduced)), context.given
    return given("rows", rows), given("columns", columns), given("length", length), given("matrices", times(*batch))


def _epilogue_reads(cluster: Cluster, product: Product) -> list[Load]:
    return [each for each in cluster.loads if each.free.isdisjoint(product.ks)]


def _epilogue_tiles(cluster: Cluster, product: Product) -> int:
    """How many whole tiles its epilogue reads and writes."""
    return sum(each.free >= {product.m, product.n} for each in cluster.loads) + len(cluster.stores)


class _ByPointers:
    """The tiling of a product that reads by pointers: the largest tile that pays, then cut down to fill the card."""

    def __init__(self, cluster: Cluster, product: Product, context: TilingContext) -> None:
        self.cluster, self.product, self.context, self.named = cluster, product, context, context.named
        self.rows, self.columns, self.length, self.matrices = _sizes(cluster, context)
        single = "float32" if isinstance(product.dtype, str) else facts.named_dtype("float32")
        self.is_single = self.named("is_single", equal(context.given("factors", product.dtype), single))
        # Without vectors, each element that is read takes an address and a mask in registers.
        self.in_vectors = context.given("in_vectors", both(product.in_vectors, context.vector > 1))
        has_room = not context.places_threads or (context.device.has_warp_groups and not self.is_single)
        self.is_deep = both(self.in_vectors, has_room)  # shared memory holds twice the usual k
        # Exact float32 takes several products for each term.
        is_tf32 = context.given("is_tf32", both(product.tf32, not context.places_threads or context.has_sizes))
        self.is_quick = self.named("is_quick", either(negated(self.is_single), is_tf32))
        self.is_light = _is_plain(cluster) and _epilogue_tiles(cluster, product) <= 2 and not product.stored_along_m
        # Plain matrices share their addresses, and a larger tile spreads the cost of each single read.
        is_ragged = both(
            self.is_light and not context.places_threads, negated(self.in_vectors), negated(self.is_single)
        )
        self.is_ragged = self.named("is_ragged", is_ragged)
        self.unpacks = bool(runs_along(cluster.reductions[0].body, product.k))

    def tiling(self) -> Tiling:
        context, product, multiprocessors = self.context, self.product, self.context.device.multiprocessors
        m, n, k, is_thin = self._largest_tile()
        is_long = self.named("is_long", either(is_thin, self.length > times(32, k)))
        m, n = self._filling_the_card(m, n, is_long)
        is_lopsided = self._is_lopsided(m, n)
        m, n, k = (pick(is_lopsided, side, block) for side, block in ((64, m), (256, n), (64, k)))
        tiles = self.named("tiles", times(cdiv(self.rows, m), cdiv(self.columns, n), self.matrices))
        is_wide = self._is_wide(m, n, tiles)
        is_heavy = self._is_heavy(m, n, tiles, is_wide)
        n = self.named("n_final", times(n, pick(is_wide, 2, 1)))
        # Unpacking takes many warps to hide, and so do the reads of small tiles.
        is_small = times(m, n) <= pick(self.is_single, 128 * 64, 64 * 64)
        is_slight = self.named("is_slight", both(negated(is_thin), is_small))
        programs = self.named("wanted", times(multiprocessors, 8 if self.unpacks else pick(is_slight, 4, 2)))
        splits = self.named("splits", both(context.has_sizes, is_long, times(tiles, 20) < times(programs, 7)))
        if context.places_threads:
            has_eight = both(is_heavy, self.is_deep)
        else:  # programs that share a sum leave no epilogue, and two of them fit on a multiprocessor
            has_eight = both(is_heavy, negated(both(splits, self.is_quick, len(self.cluster.reductions) == 1)))
        is_one_turn = self.named("is_one_turn", both(context.has_sizes, k <= SMALLEST_SIDE, self.length <= k))
        warps = least(most(over(times(m, n), pick(is_one_turn, 1024, 256)), 1), 4)
        warps = pick(self.named("is_heavy", has_eight), 8, warps)
        stages = pick(is_one_turn, 2, self._stages(m, n, k, is_thin))
        if context.places_threads and self.is_deep:
            # Alone on a multiprocessor it has room for four, with which a product goes on into the next turn.
            stages = 4 if is_wide or (is_heavy and tiles <= multiprocessors and not splits) else stages
        blocks = dict.fromkeys(self.cluster.parallel, 1) | {product.m: m, product.n: n} | dict.fromkeys(product.ks, k)
        named = tuple((index.name, block) for index, block in blocks.items())
        return Tiling(named, warps, stages, pick(splits, programs, 0))

    def _largest_tile(self) -> tuple[Late, Late, Late, Late]:
        """Its m, n and k, and whether the product has few rows or columns."""
        context, product = self.context, self.product

        def side(axis: Index, limit: Late) -> Late:
            return most(least(limit, power_above(when_compiled(axis.extent))), SMALLEST_SIDE)

        may_be_large = self.named("may_be_large", either(self.in_vectors, self.is_ragged))
        m = side(product.m, pick(may_be_large, 128, 64))
        n = side(product.n, pick(both(may_be_large, self.is_quick), 128, 64))
        k = side(product.k, times(pick(self.is_single, 16, 32), pick(self.is_deep, 2, 1)))
        if context.has_sizes and self.cluster.parallel[:-2]:
            # Each of many small matrices is one tile.
            m, n, k = (
                least(block, most(power_above(size), SMALLEST_SIDE))
                for block, size in ((m, self.rows), (n, self.columns), (k, self.length))
            )
        elif context.has_sizes and not context.places_threads:
            m, n = least(m, most(power_above(self.rows), 64)), least(n, most(power_above(self.columns), 64))
        # With few rows or columns, the time goes to reading the other factor: in many programs, and in long runs.
        may_be = context.has_sizes and (self.unpacks or _is_plain(self.cluster))
        is_thin = self.named(
            "is_thin", both(may_be, self.is_deep, least(self.rows, self.columns) <= 32, self.length >= 1024)
        )
        m, n = (
            pick(is_thin, least(block, most(least(power_above(size), 64), SMALLEST_SIDE)), block)
            for block, size in ((m, self.rows), (n, self.columns))
        )
        return m, n, self.named("depth", times(k, pick(is_thin, 2, 1))), is_thin

    def _filling_the_card(self, m: Late, n: Late, is_long: Late) -> tuple[Late, Late]:
        """A short product that leaves most of the card idle is sooner done in smaller tiles."""
        device, m, n = self.context.device, self.named("m_most", m), self.named("n_most", n)
        area = self.named("area", times(self.rows, self.columns, self.matrices))
        enough = over(device.multiprocessors, 4)
        is_full = either(not self.context.has_sizes, is_long, area >= times(enough, m, n))
        side = self.named("largest", pick(is_full, 128, pick(area >= times(enough, 64 * 64), 64, 32)))
        side = least(side, most(power_below(over(device.shared_bytes, 512)), 32))  # binds after a refused launch
        return self.named("m", least(m, self.named("side", side))), self.named("n", least(n, side))

    def _is_lopsided(self, m: Late, n: Late) -> Late:
        """Whether the left factor alone is read singly. A tile then has few rows, and uses each for many columns."""
        left_along_k, right_along_k = self.product.along_k
        is_odd = equal((self.length if left_along_k else self.rows) % 2, 1)
        is_alone = both(is_odd, not right_along_k, equal(self.columns % 16, 0), self.columns >= 512)
        fits = both(times(m, n) >= 128 * 128, self.context.device.shared_bytes > _MUCH_SHARED)
        return self.named("is_lopsided", both(self.context.has_sizes, self.is_ragged, is_alone, fits))

    def _is_wide(self, m: Late, n: Late, tiles: Late) -> Late:
        """With a long sum and a light epilogue, one program with a tile twice as wide is quicker than two."""
        device = self.context.device
        pays = both(self.is_deep, self.is_quick, self.is_light, times(m, n) >= 128 * 128, self.length >= 2048)
        has_work = self.columns >= 1024, tiles >= times(7, device.multiprocessors)
        return self.named("is_wide", both(pays, *has_work, device.shared_bytes > _MUCH_SHARED))

    def _is_heavy(self, m: Late, n: Late, tiles: Late, is_wide: Late) -> Late:
        """Whether it needs eight warps. Two programs of four hide each other's epilogue, if there are tiles enough."""
        is_large, are_few = times(m, n) > 128 * 64, tiles < times(4, self.context.device.multiprocessors)
        # Results that are stored one by one take an address each.
        results = _epilogue_tiles(self.cluster, self.product)
        is_spread = results > (1 if self.product.stored_along_m else 2) or len(self.cluster.reductions) > 1
        is_alone = pick(self.is_quick, both(is_large, are_few, negated(self.is_ragged)), times(m, n) > 128 * 32)
        return either(is_alone, is_wide, both(is_spread, is_large))

    def _stages(self, m: Late, n: Late, k: Late, is_thin: Late) -> Late:
        room, needed = self.context.device.shared_bytes, _shared_bytes(m, n, k, 3, pick(self.is_single, 4, 2))
        for axis, block in ((self.product.m, m), (self.product.n, n)):
            # A factor that is computed from several tiles stages each of them.
            tiles = sum(load.free >= {axis, self.product.k} for load in self.cluster.loads)
            if tiles > 1 and not self.unpacks:
                needed += times(tiles - 1, block, k, 2 * 4)
        return pick(both(is_thin, room > 2**17), 2 if self.unpacks else 4, pick(needed <= room, 3, 2))


def _is_plain(cluster: Cluster) -> bool:
    """Whether each factor is one read with no window."""
    factors = find(Load, *cluster.reductions)
    is_direct = all(len(at.free) <= 1 and not find(Load, at) for load in factors for at in load.subscripts)
    return len(factors) == 2 and (cluster.host_loop is not None or is_direct)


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
    # Triton 3.6 leaves its shared memory if two groups of warps share the columns of a float32 product.
    if not places_threads and product.dtype == "float32" and tiling.warps > 4 and 64 <= m < 16 * tiling.warps:
        return False
    return bool(
        (covered and tiling.stages >= 2 if places_threads else True)
        and is_power_of_two(tiling.warps)
        and tiling.warps <= 16
        and m * n <= _MOST_SUMS * min(tiling.warps, 8) * WARP
        and _shared_bytes(m, n, k, tiling.stages, ITEM_SIZES[str(product.dtype)]) <= room
    )
