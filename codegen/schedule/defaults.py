"""The tiling that a kernel gets without tuning, by the shape of its traffic."""

import math
from collections.abc import Sequence

from codegen.ir.nodes import Const, Index
from codegen.schedule.cluster import peak_of
from codegen.schedule.placement import WARP, next_power_of_two
from codegen.schedule.product_tiles import default_product_tiling
from codegen.schedule.profile import Profile, estimate
from codegen.schedule.split import can_split, reuse_axes
from codegen.schedule.tiling import MULTIPROCESSORS, Tiling
from codegen.schedule.variant import Values
from codegen.schedule.windows import sliding_axes, window_taps

LONGEST_WHOLE_ROW = 32768
LONGEST_COLUMN_SUM = 8192  # each of its elements costs an accumulator
_MOST_SUMS = 100  # accumulators in one thread
_SMALL = 2**20  # elements; below that a kernel waits for latency, so each thread should do little


def default_tiling(profile: Profile, values: Values | None, places_threads: bool) -> Tiling:
    """With no values, the tiling is legal for any size. A backend that `places_threads` takes runs and odd blocks.

    It marks no row as whole: `search.py` does that, for default, pinned and tuned tilings alike.
    """
    if product := profile.cluster.product:
        return default_product_tiling(profile.cluster, product, values, places_threads)
    chooser = _Chooser(profile, values, places_threads)
    if taps := window_taps(profile):
        chooser.window(taps)
    elif not chooser.rows and profile.crossing is not None:
        chooser.transposing(profile.crossing)
    elif not chooser.rows:
        chooser.pointwise()
    elif profile.cluster.needs_whole_rows or profile.axes[-1] in chooser.rows:
        chooser.along_rows()
    else:
        chooser.across_rows()
    return chooser.tiling()


def is_small(profile: Profile, values: Values | None) -> bool:
    return values is not None and math.prod(estimate(index.extent, values) for index in profile.axes) < _SMALL


def _round_down(number: int) -> int:
    return 1 << (max(number, 1).bit_length() - 1)


class _Chooser:
    def __init__(self, profile: Profile, values: Values | None, places_threads: bool) -> None:
        self.profile, self.values, self.places_threads = profile, values, places_threads
        self.cluster, self.vector = profile.cluster, profile.vector
        self.rows = [index for index in profile.axes if index in self.cluster.rows]
        self.parallel = [index for index in profile.axes if index not in self.rows]
        self.blocks = dict.fromkeys(profile.axes, 1)
        # Atomics go one element at a time, so neighbouring threads should take neighbouring ones.
        is_scatter = any(store.atomic for store in self.cluster.stores)
        self.runs = {profile.axes[-1]: self.vector} if profile.axes and not is_scatter else {}
        self.warps, self.stages, self.keeps_reads = 4, 1, False
        self.is_small = is_small(profile, values)

    def is_batch(self, index: Index) -> bool:
        """The outermost axis is taken for the batch, whose exact size must not change the kernel."""
        is_first = index is (self.parallel or self.rows)[0] and not isinstance(index.extent, Const)
        return is_first and (index is self.profile.axes[0] or len(self.parallel) > 1)

    def size(self, index: Index) -> int:
        size = estimate(index.extent, self.values)
        return next_power_of_two(size) if self.is_batch(index) else size

    def is_known(self, index: Index) -> bool:
        return isinstance(index.extent, Const) or (self.values is not None and not self.is_batch(index))

    def tiles(self, axes: Sequence[Index]) -> int:
        return math.prod(-(-self.size(index) // self.blocks[index]) for index in axes)

    def has_tiles_to_spare(self, elements: int) -> bool:
        """If each tile had so many of the parallel elements."""
        return self.values is not None and math.prod(map(self.size, self.parallel)) >= 4 * MULTIPROCESSORS * elements

    def block_for(self, index: Index, most: int, odd: bool) -> int:
        """The largest block up to `most` that leaves few lanes idle."""
        if not self.is_known(index):
            return _round_down(most)
        size, run = max(self.size(index), 1), self.runs.get(index, 1)
        if odd and self.places_threads and isinstance(index.extent, Const) and size <= most and size % run == 0:
            return size
        block = min(_round_down(most), next_power_of_two(size))
        least = max(16, 2 * run)
        while block > least and -size % block > size / 6:
            block //= 2
        return block

    def fill(self, axes: Sequence[Index], elements: int, odd: bool = False) -> None:
        for index in reversed(axes):
            self.blocks[index] = self.block_for(index, elements, odd)
            elements //= self.blocks[index]

    def stretch(self, axes: Sequence[Index], factor: int) -> None:
        """Gives each thread `factor` times the work, along the innermost of the axes that have room."""
        for index in reversed(axes):
            room = next_power_of_two(self.size(index)) // self.blocks[index] if self.is_known(index) else factor
            grown = min(factor, _round_down(room))
            self.blocks[index] *= grown
            factor //= grown

    def share(self, index: Index, factor: int) -> None:
        """Gives each thread neighbours along the axis, for which it does the rest of the work once."""
        before = self.blocks[index]
        self.stretch([index], factor)
        self.runs[index] = self.runs.get(index, 1) * self.blocks[index] // before

    def share_planes(self, factor: int) -> None:
        for index in reversed(self.profile.planes):
            before = self.blocks[index]
            self.share(index, factor if self.is_known(index) else min(factor, max(self.size(index) // before, 1)))
            factor //= self.blocks[index] // before

    def pointwise(self) -> None:
        axes, sharing = self.profile.axes, self.profile.sharing
        if self.profile.planes and not self.is_small:
            self.runs = {}
            self.fill(axes, self.warps * WARP)
            self.share_planes(8)
            return
        if self.profile.interleaved and not self.places_threads:
            # Triton moves such a tile from one layout to another, which is quick only for a small one.
            self.warps = 2
            self.fill(axes, self.warps * WARP * 8)
            return
        self.fill(axes, self.warps * WARP * self.vector, odd=self.cluster.part is None)
        if self.is_small or (self.profile.sparse and sharing is None):
            return
        if sharing is not None and (self.profile.reused or self.vector != 4):
            self.share(sharing, 4 if self.vector < 8 else 2)
        elif not self.cluster.reductions or self.cluster.part is not None:
            only_spreads = bool(axes) and axes[-1] in self.profile.reused
            self.stretch(axes, 2 if self.vector > 1 else 16 if only_spreads else 4)

    def transposing(self, crossing: Index) -> None:
        """A tile that is long in both unit-stride axes, of which a thread turns a small square."""
        unit, side = self.profile.axes[-1], min(max(self.vector, 4), 8)
        self.runs = {unit: self.vector, crossing: side}
        # Short runs of memory cost a write more than a read, and only Triton makes both long, through shared memory.
        self.blocks[crossing] = self.block_for(
            crossing, (32 if self.places_threads and self.vector > 1 else 8) * side, odd=False
        )
        self.fill(
            [index for index in self.profile.axes if index is not crossing],
            self.warps * WARP * self.vector * side // self.blocks[crossing],
        )

    def along_rows(self) -> None:
        row, sharing = self.rows[-1], self.profile.sharing
        width = next_power_of_two(self.size(row))
        rereads = self.cluster.rereads
        streams = max(sum(load.free >= {row, *self.parallel} for load in self.cluster.loads), 1)
        fits = self.is_known(row) and width <= (LONGEST_WHOLE_ROW // streams if rereads else 2048)
        if len(self.rows) > 1 and rereads:
            self.along_planes(LONGEST_WHOLE_ROW // streams)
        elif (
            fits and self.vector == 1 and 16 < width <= 128 and can_split(self.cluster) and self.has_tiles_to_spare(32)
        ):
            # Meeting across threads would cost more than reading so short a row.
            self.warps, self.blocks[row] = 2, 16
            self.fill(self.parallel, 32)
        elif self.cluster.needs_whole_rows or fits:
            self.blocks[row] = width
            self.warps = max(min(width // (16 * WARP), 32), 4)
            if self.cluster.needs_whole_rows and self.places_threads:
                self.stages = 2
            elif self.cluster.needs_whole_rows and width == 4096:
                self.warps, self.stages = 16, 4
            others = [*self.parallel, *self.rows[:-1]]
            share = max(self.vector, 2) if self.is_small else 2 * max(self.vector, 4) if self.warps == 4 else 8
            self.fill(others, self.warps * WARP * share // width)
            if self.profile.reused and not self.is_small and self.cluster.part is None:
                self.share(self.profile.reused[-1] if sharing is None else sharing, 4)
        elif rereads and self.is_known(row):
            # Few large programs, so that the rows in flight are still in the cache for the second pass.
            # Each online sum keeps two numbers for each element, and so many threads have few registers each.
            is_light = sum(peak_of(node) is not None for node in self.cluster.reductions) <= 1
            self.warps, self.stages = 32 if is_light else 16, 1 + self.places_threads
            self.blocks[row] = self.warps * WARP * (self.stages if is_light else 1) * self.vector
        elif sharing is not None and self.profile.reused:
            self.warps = 8
            self.fill(self.rows, self.warps * WARP * self.vector)
            self.share(sharing, 4)
        else:
            # A reduction that cannot be split has more to keep for each element.
            self.warps, vectors = 8, 2 if can_split(self.cluster) and not self.is_small else 1
            self.fill([*self.parallel, *self.rows], self.warps * WARP * max(self.vector * vectors, 4))

    def along_planes(self, most: int) -> None:
        """Rows of several axes that are read again: from registers if they fit, else from the cache."""
        sides = {row: next_power_of_two(self.size(row)) for row in self.rows}
        if all(map(self.is_known, self.rows)) and (area := math.prod(sides.values())) <= most:
            self.blocks |= sides
            self.warps = max(min(area // (16 * WARP), 32), 4)
            self.fill(self.parallel, self.warps * WARP * 8 // area)
        else:
            self.warps, self.stages = 32, 1 + self.places_threads
            self.fill(self.rows, self.warps * WARP * self.vector)

    def across_rows(self) -> None:
        threads = self.warps * WARP
        # With tiles to spare, each thread has the rows of its own elements, and need not meet the others.
        run = max(self.vector, 2)
        self.fill(self.parallel, (threads if self.has_tiles_to_spare(threads * run) else WARP) * run)
        if self.values is not None and can_split(self.cluster) and self.tiles(self.parallel) < 16:
            self.fill(self.parallel, 8 * run)  # narrower tiles leave fewer partial results for each element
        if self.values is not None and not (can_split(self.cluster) and self.tiles(self.rows) > 1024):
            # With too few tiles to fill the card, threads move from the parallel axes to the rows.
            least = max(4, 4 * threads // max(self.tiles(self.rows), 1))
            while self.tiles(self.parallel) < 2 * MULTIPROCESSORS and math.prod(self.blocks.values()) > least:
                self.fill(self.parallel, math.prod(self.blocks.values()) // 2)
        self.fill(self.rows, 2 * threads * max(self.vector, 4) // math.prod(self.blocks.values()))

    def window(self, taps: list[Index]) -> None:
        """A thread owns all the taps of a patch of positions, so it reads each element of the window once."""
        others = [index for index in self.profile.axes if index not in taps]
        area, unit = math.prod(map(self.size, taps)), others[-1]
        self.runs = {unit: min(self.vector, 2) if unit is self.profile.axes[-1] and area <= 16 else 1}
        if not self.places_threads:
            # A short axis that is stored with unit stride has to be in the tile, or each store would be one element.
            is_strided = self.profile.interleaved and set(self.rows) <= set(taps) and self.parallel[-1] not in taps
            self.warps, share = (2, 2) if is_strided else (4, 8)
            first = [index for index in self.parallel[-1:] if index in taps and self.cluster.part is None]
            self.fill([*(tap for tap in taps if tap not in first), *others, *first], self.warps * WARP * share)
            return
        sliding = sliding_axes(self.profile)
        if not sliding:
            self.runs[unit] = self.vector if unit is self.profile.axes[-1] and not self.profile.planes else 1
        patch = [index for index in others if index is not unit and index in sliding][-2:]
        side = 8 if len(patch) == 1 else 4 if area <= 64 else 2
        self.runs.update({index: min(side, _round_down(self.size(index))) for index in patch})
        self.warps = 4 if set(others) & set(self.rows) else 8
        threads = self.warps * WARP
        for index in reversed(others):
            run = self.runs.get(index, 1)
            block = max(self.block_for(index, threads * run, odd=set(others).isdisjoint(self.rows)), run)
            self.blocks[index] = block
            threads //= block // math.gcd(block, run)
        if not sliding and self.profile.planes and not self.is_small:
            self.share_planes(4)
        elif not sliding and self.runs[unit] == 1 and not self.is_small:
            self.stretch(others, 4)
        for tap in taps:
            self.blocks[tap] = self.runs[tap] = self.size(tap)
        # Along the threads' own axis no read is shared, so in a large window that tap is better off as a loop.
        last = [tap for tap in taps if tap in sliding and tap in self.rows][-1:]
        for tap in last if area > 16 and unit in sliding else ():
            self.blocks[tap] = self.runs[tap] = 1
        sums = [tap for tap in taps if tap not in self.rows]
        if math.prod(map(self.size, sums)) > _MOST_SUMS and self.size(sums[0]) % 2 == 0:
            self.blocks[sums[0]] = self.runs[sums[0]] = self.size(sums[0]) // 2
        # Where threads differ in the weights that they read, those reads cost as much as the window's.
        reuse = reuse_axes(self.cluster)
        self.keeps_reads = bool(reuse) and set(taps) >= set(self.rows) and unit not in (*sliding, *reuse)

    def tiling(self) -> Tiling:
        programs = MULTIPROCESSORS * max(32 // self.warps, 2)
        if self.cluster.needs_whole_rows:
            programs //= 2
        elif self.cluster.part is None and not self.keeps_reads:
            # A second launch costs as much as several turns of a loop.
            few = self.tiles(self.parallel) < 2 * MULTIPROCESSORS and self.tiles(self.rows) > (
                16 if self.parallel else 4
            )
            # Left whole, a kernel would read its rows once to reduce them and again to store along them.
            twice = (
                self.cluster.stores_along_rows
                and (self.values is None or not self.is_small)
                and self.tiles(self.rows) > 1
            )
            programs *= can_split(self.cluster) and (twice or (few if self.values is not None else not self.parallel))
        runs = sorted((index.name, run) for index, run in self.runs.items() if run > 1 and self.places_threads)
        blocks = tuple((index.name, block) for index, block in self.blocks.items())
        return Tiling(blocks, self.warps, self.stages, programs, runs=tuple(runs))
