"""The tiling that a kernel gets without tuning, by the shape of its traffic."""

import math

from codegen.algebra.online import peak_of
from codegen.ir.nodes import Apply, Index, Type
from codegen.ir.recurrences import STRETCH
from codegen.ir.walk import find
from codegen.schedule.analysis import instructions
from codegen.schedule.analysis.access import AccessPattern
from codegen.schedule.analysis.affine import Affine, can_scan, scan_of
from codegen.schedule.analysis.windows import (
    LONGEST_TAP,
    is_short,
    sliding_axes,
    sliding_sums,
    tiles_for_each_tap,
    when_taps_are_many,
    window_taps,
    written_out_taps,
)
from codegen.schedule.cluster import Recurrence
from codegen.schedule.late import (
    Late,
    both,
    cdiv,
    either,
    equal,
    is_constant,
    is_late,
    is_one,
    least,
    most,
    negated,
    over,
    pick,
    power_above,
    power_below,
    settled,
    times,
)  # fmt: skip
from codegen.schedule.shaping.split import can_split, reuse_axes
from codegen.schedule.tiling import Tiling
from codegen.schedule.tilings.builder import TilingBuilder, TilingContext
from codegen.schedule.tilings.placement import WARP

LONGEST_WHOLE_ROW = 32768
_MOST_SUMS = 100  # accumulators in one thread
_MOST_WRITTEN_OUT, _LONGEST_WRITTEN_OUT = 64, 512  # taps, and their instructions for each element
_SHORT_ROW = 16  # elements
_BUSY = 60  # instructions for each element


def default_tiling(pattern: AccessPattern, context: TilingContext) -> Tiling:
    """The tiling of a kernel that is no matrix product. It marks no row as whole."""
    chooser = _Chooser(pattern, context)
    if pattern.cluster.recurrence:
        chooser.steps(pattern.cluster.recurrence)
    elif pattern.cluster.phases:
        chooser.phases()
    elif (sort := pattern.cluster.sort) is not None:
        chooser.sort(sort.axis, sort.run)
    elif not context.places_threads and written_out_taps(pattern.cluster):
        chooser.window_written_out()
    elif taps := window_taps(pattern):
        chooser.window(taps)
    elif not chooser.reduced and pattern.crossing is not None:
        chooser.transposing(pattern.crossing)
    elif not chooser.reduced:
        chooser.pointwise()
    elif pattern.is_search and not pattern.cluster.needs_whole_rows:
        chooser.search()
    elif pattern.cluster.needs_whole_rows or pattern.axes[-1] in chooser.reduced:
        chooser.along_rows()
    else:
        chooser.across_rows()
    return chooser.tiling()


class _Chooser(TilingBuilder):
    """A method for each kind of kernel. The numbers in them were found by sweeps on H100 and H200 cards."""

    def pointwise(self) -> None:
        """A kernel with no row: vectors along the last axis, and more work for each thread in a large call."""
        axes, sharing, vector = self.pattern.axes, self.pattern.sharing, self.vector

        def over_planes() -> None:
            self.runs = {}
            self.fill(axes, self.warps * WARP)
            self.share_planes(self.pattern.planes, 8)

        def interleaved() -> None:
            # Triton moves such a tile from one layout to another, which is quick only for a small one.
            self.warps = 2
            self.fill(axes, self.warps * WARP * 8)

        def in_vectors() -> None:
            # An element that takes a loop of its own is worth sharing in a smaller call.
            has_loops = bool(self.cluster.reductions) and self.cluster.part is None
            is_busy = has_loops and not self.places_threads and times(*map(self.size, axes)) >= 2**19
            is_enough = either(both(self.is_small, negated(is_busy)), self.pattern.sparse and sharing is None)
            shares = sharing is not None and either(bool(self.pattern.reused), negated(equal(vector, 4)))
            stays = either(is_enough, shares, has_loops)
            only_spreads = bool(axes) and axes[-1] in self.pattern.reused
            factor = self.named("factor", pick(stays, 1, pick(vector > 1, 2, 16 if only_spreads else 4)))
            # A program with less to do takes longer to start than to run, unless each element is a sector of its own.
            if not self.places_threads and (self.pattern.gathers or not self.pattern.sparse):
                least_tile = 512 if self.pattern.gathers else 256
                factor = most(factor, pick(self.is_small, 1, over(least_tile, times(self.warps * WARP, vector))))
            # Filling a larger tile comes to nearly the same as stretching it, in far fewer lines of a file.
            first, then = (factor, 1) if is_late(factor) else (1, factor)
            self.fill(axes, times(self.warps * WARP, vector, first), odd=self.cluster.part is None)
            if sharing is not None:
                self.share(sharing, pick(either(is_enough, negated(shares)), 1, pick(vector < 8, 4, 2)))
            self.stretch(axes, then)
            if self.pattern.is_heavy and len(axes) > 2 and is_short(axes[-1]):
                # A thread that has all of a window's places does the window's work once.
                self.warps = most(over(4, times(*(self.blocks[i] for i in axes[:-1] if is_short(i)))), 1)

        self.first_of(
            (both(bool(self.pattern.planes), negated(self.is_small)), over_planes),
            (both(not self.places_threads, self.pattern.interleaved), interleaved),
            (True, in_vectors),
        )

    def transposing(self, crossing: Index) -> None:
        """A tile that is long in both unit-stride axes, of which a thread turns a small square."""
        unit, side = self.pattern.axes[-1], most(self.vector, 4)
        self.runs = {unit: self.vector, crossing: side}
        # Short runs of memory cost a write more than a read, and only Triton makes both long, through shared memory.
        length = 32 if self.places_threads and self.vector > 1 else 8
        self.blocks[crossing] = self.block_for(crossing, times(length, side), odd=False)
        others = [index for index in self.pattern.axes if index is not crossing]
        self.fill(others, over(times(self.warps * WARP, self.vector, side), self.blocks[crossing]))

    def along_rows(self) -> None:
        """A reduction along the axis of unit stride: a row stays in registers if it fits, and else is looped over."""
        row, sharing, cluster, vector = self.reduced[-1], self.pattern.sharing, self.cluster, self.vector
        width = self.named("width", power_above(self.size(row)))
        streams = max(sum(load.free >= {row, *self.parallel} for load in cluster.loads), 1)
        if len(self.reduced) > 1 and cluster.rereads:
            self.along_planes(LONGEST_WHOLE_ROW // streams)
            return

        def very_short() -> None:
            # Meeting across threads would cost more than reading so short a row.
            self.warps, self.blocks[row] = 2, 16
            self.fill(self.parallel, 32)

        def whole() -> None:
            # One warp meets without a barrier. Beside a mask's tests, that pays up to twice the width.
            is_masked = streams == 1 and any(load.type == Type.BOOL and row in load.free for load in cluster.loads)
            is_narrow = either(equal(width, 512), is_masked and not self.places_threads and equal(width, 1024))
            is_alone = both(not cluster.needs_whole_rows, len(self.reduced) == 1, is_narrow, negated(self.is_small))
            # Each thread repeats the row's own work.
            divisions = sum(
                each.function == "div" and row not in each.free for each in find(Apply, *cluster.expressions)
            )
            each = 32 if divisions > 2 and streams == 1 and not cluster.needs_whole_rows else 16
            warps = pick(is_alone, 1, most(least(over(width, each * WARP), 32), 4))
            self.blocks[row], self.warps = width, self.named("row_warps", warps)
            share = pick(self.is_small, most(vector, 2), pick(width <= 2048, times(2, most(vector, 4)), 8))
            self.named("per_thread", share)
            if cluster.needs_whole_rows and self.places_threads and width <= 256:
                share, self.is_light = min(share, 8), True
            elif cluster.needs_whole_rows and self.places_threads:
                self.stages = 2
            elif cluster.needs_whole_rows:
                room = self.context.device.shared_bytes >= times(3 * 4096 * (streams + 1), self.context.item_size)
                self.stages = pick(is_staged := both(equal(width, 4096), room), 4, 1)
                # Warps meet for each sum along the row, so with several it pays to have fewer.
                meets_often = sum(row in node.indices for node in cluster.reductions) > 1
                warps = pick(equal(width, 4096), pick(both(meets_often, is_staged), 8, 16), self.warps)
                self.warps, self.fills_a_multiprocessor = self.named("row_warps", warps), both(meets_often, is_staged)
            rows = self.named("rows", over(times(self.warps, WARP, share), width))
            if not self.places_threads:  # where rows are neighbours in memory, a tile has several
                is_turned, several = self.context.is_turned, least(over(times(self.warps, WARP, 32), width), 8)
                rows = pick(either(self.pattern.axes[-1] is not row, is_turned), most(rows, several), rows)
                self.warps = pick(is_turned, most(self.warps, 8), self.warps)
            self.fill([*self.parallel, *self.reduced[:-1]], rows)
            if self.pattern.reused and cluster.part is None:
                self.share(self.pattern.reused[-1] if sharing is None else sharing, pick(self.is_small, 1, 4))

        def from_the_cache() -> None:
            # Few large programs, so that the rows in flight are still in the cache for the second pass.
            # Each online sum keeps two numbers for each element, and so many threads have few registers each.
            is_light = sum(peak_of(node) is not None for node in cluster.reductions) <= 1
            self.warps, self.stages = 32 if is_light else 16, 1 + self.places_threads
            self.blocks[row] = times(self.warps * WARP * (self.stages if is_light else 1), vector)

        def shared() -> None:
            assert sharing is not None
            self.warps = 8
            self.fill(self.reduced, times(self.warps * WARP, vector))
            self.share(sharing, 4)

        def once() -> None:
            # A reduction that cannot be split has more to keep for each element.
            is_busy = cluster.stores_along_rows and instructions.of_floats(*cluster.expressions) > _BUSY
            vectors = pick(both(can_split(cluster) and not is_busy, negated(self.is_small)), 2, 1)
            is_alone = both(not can_split(cluster), self.context.has_sizes, width >= 16384, self.has_few_rows())
            self.warps = pick(is_alone, 32, 4 if is_busy else 8)
            self.fill([*self.parallel, *self.reduced], times(self.warps * WARP, most(times(vector, vectors), 4)))

        fits = both(self.is_known(row), width <= (LONGEST_WHOLE_ROW // streams if cluster.rereads else 2048))
        is_short = both(self.is_known(row), can_split(cluster), vector <= 2, width > 16, width <= 128)
        may_be_short = not self.context.is_large or len(self.reduced) > 1
        self.first_of(
            (self.named("is_short", both(may_be_short, is_short, self.has_tiles_to_spare(32))), very_short),
            (either(cluster.needs_whole_rows, self.named("fits", both(may_be_short, fits))), whole),
            (cluster.rereads and self.is_known(row), from_the_cache),
            (sharing is not None and bool(self.pattern.reused), shared),
            (True, once),
        )

    def along_planes(self, limit: int) -> None:
        """Rows of several axes that are read again: from registers if they fit them well, else from the cache."""
        sides = {row: power_above(self.size(row)) for row in self.reduced}
        area = times(*sides.values())

        def whole() -> None:
            self.blocks |= sides
            self.warps = most(least(over(area, 16 * WARP), 32), 4)
            self.fill(self.parallel, over(times(self.warps, WARP * 8), area))

        def from_the_cache() -> None:
            self.warps, self.stages = pick(fits, 4, 32), 1 + self.places_threads
            self.fill(self.reduced, times(self.warps, WARP, pick(fits, 8, self.vector)))

        fits = both(all(map(self.is_known, self.reduced)), area <= limit)
        is_snug = either(area <= 2048, times(area, 2) <= times(3, *map(self.size, self.reduced)))
        self.first_of((both(fits, is_snug), whole), (True, from_the_cache))

    def across_rows(self) -> None:
        """A reduction along an outer axis, such as a column sum. Neighbouring threads take neighbouring results."""
        threads, run = self.warps * WARP, self.named("run", most(self.vector, 2))
        count, length = (times(*map(self.size, axes)) for axes in (self.parallel, self.reduced))
        is_roomy = self.named("is_roomy", self.has_tiles_to_spare(times(threads, run)))
        # With tiles to spare, each thread has the rows of its own elements, and need not meet the others.
        elements = self.named("wide", times(pick(is_roomy, threads, WARP), run))
        if self.context.has_sizes:
            # Narrower tiles leave fewer partial results for each element.
            is_narrow = both(can_split(self.cluster), count <= times(15, elements))
            # And with long rows they make more programs, each of which keeps less in the cache.
            is_deep = both(length >= 128, self.cluster.rereads or both(length <= 1024, elements <= times(WARP, run)))
            elements = pick(either(is_narrow, is_deep), times(8, run), elements)
            self.named("across", elements)
            # With too few tiles to fill the card, threads move from the parallel axes to the rows.
            fewer = most(over(count, times(2, self.multiprocessors)), most(over(4 * threads, most(length, 1)), 4))
            elements = pick(
                both(can_split(self.cluster), length > 1024),
                elements,
                least(elements, power_below(self.named("fewer", fewer))),
            )
        tile = times(2 * threads, most(self.vector, 4))
        # Triton may spread even a short row over warps, which then meet through shared memory for every element.
        is_short = both(not self.places_threads, length <= _SHORT_ROW, is_roomy)
        self.fill(self.parallel, pick(self.named("is_short", is_short), times(threads, most(self.vector, 4)), elements))
        self.fill(self.reduced, pick(is_short, 1, over(tile, times(*self.blocks.values()))))

    def steps(self, recurrence: Recurrence) -> None:
        """Each thread takes the steps of its own elements. Where steps are neighbours in memory, Triton scans them."""
        axis, count = recurrence.axis, times(*map(self.size, self.parallel))
        lanes = [index for index in self.parallel if index is not recurrence.segment]
        reduced = [index for index in lanes if any(index in axes for _, axes in recurrence.parts)]
        is_plenty = count >= times(self.multiprocessors, 512)
        self.blocks[axis], self.runs, self.warps = self.blocks.pop(axis), {}, 1  # lanes then meet without a barrier

        def with_reductions() -> None:
            # A tile that is long both ways shares most of its reads, and leaves few partial results.
            self.fill(reduced[-1:], 16)
            elements = pick(is_plenty, 256 if self.places_threads else 128, 64)
            self.fill([index for index in lanes if index is not reduced[-1]], over(elements, self.blocks[reduced[-1]]))
            tiled = [index for index in lanes if not is_one(self.blocks[index])] if self.places_threads else []
            self.runs = dict(zip(reversed(tiled), (4, 2) if tiled and is_plenty else (2,), strict=False))

        def one_by_one() -> None:
            run = pick(both(is_plenty, self.context.item_size < 4), least(self.vector, 2), 1)
            self.warps, self.runs = pick(is_plenty, 2, 1), dict.fromkeys(lanes[-1:], run)
            self.fill(lanes, times(self.warps, WARP, run))

        def scanned() -> None:
            if any(isinstance(scan_of(state, self.cluster), Affine) for state in recurrence.states):
                length, elements = times(WARP, most(self.vector, 4)), pick(self.has_tiles_to_spare(16), 256, 1)
            else:
                self.warps = pick(self.has_tiles_to_spare(1), 4, 8)
                length = elements = times(self.warps, WARP * 8)
            length = least(length, recurrence.length or length)
            self.blocks[axis] = most(least(length, power_above(self.size(axis))), STRETCH)
            self.fill(lanes, most(over(most(elements, length), self.blocks[axis]), 1))

        may_scan = not self.places_threads and can_scan(self.cluster)
        is_narrow = either(self.pattern.axes[-1] is axis, times(*map(self.size, lanes)) < WARP)
        self.first_of(
            (both(may_scan, is_narrow), scanned), (bool(reduced and lanes[1:]), with_reductions), (True, one_by_one)
        )

    def phases(self) -> None:
        """A recurrence with its state in memory. Steps wait for each other, so all threads that have work share one."""
        self.runs, has_terms, unit = {}, len(self.reduced) > 1, self.pattern.axes[-1]
        self.fill([unit] * (unit in self.parallel), WARP)
        work = times(self.blocks[unit], *(power_above(self.size(row)) for row in self.reduced))
        work = least(work, 16384 if has_terms and not self.places_threads else 4096 if has_terms else 2048)
        self.warps = most(least(over(work, WARP * (8 if has_terms else 1)), 16), 1)
        self.fill(self.reduced, over(work, self.blocks[unit]))
        if unit not in self.parallel:
            self.fill(self.parallel, most(over(WARP, work), 1))

    def sort(self, axis: Index, run: int) -> None:
        """A tile is one whole run. Short runs get one warp, in which lanes meet without a barrier."""
        self.blocks[axis], self.runs = self.blocks.pop(axis), {}
        self.blocks[axis] = width = least(power_above(self.size(axis)), run)
        self.warps = most(over(width, (4 if self.pattern.is_heavy else 16) * WARP), 1)
        self.fill([index for index in self.parallel if index is not axis], most(over(8 * WARP, width), 1))

    def search(self) -> None:
        """Each thread tests a few elements of its own against one of the row at a time, which all threads read."""
        self.runs = {}
        self.fill(self.parallel, self.warps * WARP * 4)

    def window_written_out(self) -> None:
        """A window in Triton. The block of a tap is how many turns of its loop are written out."""
        unit = self.parallel[-1]
        subscripts = [at for load in self.cluster.loads for at in load.subscripts if unit in at.free]
        # Where vectors run across the window, a thread takes several positions for each read of the filter.
        may_be = all(at.free.isdisjoint(self.reduced) for at in subscripts) and self.pattern.vector > 1
        are_few = self.named("are_few", self.ends_short(self.parallel))
        is_single = is_constant(unit.extent) and equal(self.size(unit), 1)  # as a file's digit may be
        has_runs = pick(is_single, bool(subscripts), either(self.vector > 1, are_few))
        is_across = self.named("is_across", both(may_be, has_runs))
        # Triton's time to compile grows with the square of the reads, which a tiny call would not earn back.
        is_tiny = both(self.is_small, times(*(self.context.size(index.extent) for index in self.pattern.axes)) < 2**19)
        # The reads of all taps are in flight at once, so with three tiles for each they would spill.
        tiles = len(tiles_for_each_tap(self.cluster, unit))
        room = pick(is_tiny, 9, pick(is_across, _MOST_WRITTEN_OUT // 5, _MOST_WRITTEN_OUT // (4 if tiles > 2 else 1)))
        term = instructions.of_floats(*self.cluster.reductions)
        room = least(room, max(_LONGEST_WRITTEN_OUT // max(term, 1), 1))
        for tap in reversed(self.reduced):
            size = most(self.context.size(tap.extent), 1)
            self.blocks[tap] = pick(size <= room, size, cdiv(size, cdiv(size, room)))
            room = most(over(room, self.blocks[tap]), 1)

        def across() -> None:
            self.fill([unit], times(16, self.vector))
            # What a group's members share goes through shared memory, which is quick only for a small tile.
            elements = pick(self.is_small, 4, pick(are_few, 32, 64)) * WARP
            self.fill(self.parallel[:-1], over(elements, self.blocks[unit]))

        def over_planes() -> None:
            self.fill(self.parallel, 4 * WARP)
            self.share_planes(planes[::-1], 4)

        def along() -> None:
            self.warps = pick(both(tiles > 2, len(moving) > 1, negated(self.is_small)), 8, 4)
            self.fill(self.parallel, pick(self.is_small, 4, 16) * WARP)

        # Planes share their masks and positions, but a long row of an image gains more from the rows beside it.
        windows = [at.free for load in self.cluster.loads for at in load.subscripts if at.free & {*self.reduced}]
        moving = [index for index in self.parallel if any(index in each for each in windows)]
        moving = [index for index in moving if not is_short(index)] or moving
        is_along = all(map(is_short, self.parallel[self.parallel.index(moving[-1]) + 1 :]))
        planes = self.parallel[: self.parallel.index(moving[0])] if is_along else []
        is_narrow = either(len(moving) == 1, self.size(moving[-1]) <= WARP)
        pays = both(bool(planes), tiles <= 2, is_narrow, when_taps_are_many(self.cluster), negated(self.is_small))
        self.first_of((is_across, across), (pays, over_planes), (True, along))

    def window(self, taps: list[Index]) -> None:
        others = [index for index in self.pattern.axes if index not in taps]
        if self.places_threads:
            self.window_in_registers(taps, others)
            return
        sums = sliding_sums(self.pattern)

        def in_one_warp() -> None:
            # Triton would spread further warps over the taps. One warp keeps a sum for each in every thread.
            self.warps = 1
            self.fill(sums, 64)
            self.fill(others, times(WARP, most(over(32, times(*(self.blocks[tap] for tap in sums))), 1)))

        def plain() -> None:
            self.fill([*taps, *others], pick(self.is_small, 4, 32) * WARP)

        self.first_of((both(bool(sums), negated(self.ends_short(others))), in_one_warp), (True, plain))

    def ends_short(self, axes: list[Index]) -> Late:
        """Whether the last of the axes that has several elements is as short as a tap."""
        if not axes or not is_constant(axes[-1].extent):
            return False
        size = settled(axes[-1].extent)
        return pick(equal(size, 1), self.ends_short(axes[:-1]), both(size > 0, size <= LONGEST_TAP))

    def window_in_registers(self, taps: list[Index], others: list[Index]) -> None:
        """A thread owns all the taps of a patch of positions, so it reads each element of the window once."""
        area, unit = math.prod(map(self.size, taps)), others[-1]
        self.runs = {unit: min(self.vector, 2) if unit is self.pattern.axes[-1] and area <= 16 else 1}
        sliding = sliding_axes(self.pattern)
        if not sliding:
            self.runs[unit] = self.vector if unit is self.pattern.axes[-1] and not self.pattern.planes else 1
        patch = [index for index in others if index is not unit and index in sliding][-2:]
        side = 8 if len(patch) == 1 else 4 if area <= (16 if self.context.writes_out else 64) else 2
        self.runs.update({index: min(side, power_below(self.size(index))) for index in patch})
        self.warps = 4 if set(others) & set(self.reduced) else 8
        threads = self.warps * WARP
        for index in reversed(others):
            run = self.runs.get(index, 1)
            block = max(self.block_for(index, threads * run, odd=set(others).isdisjoint(self.reduced)), run)
            self.blocks[index] = block
            threads //= block // math.gcd(block, run)
        if not sliding and self.pattern.planes and not self.is_small:
            self.share_planes(self.pattern.planes, 4)
        elif not sliding and self.runs[unit] == 1 and not self.is_small:
            self.stretch(others, 4)
        for tap in taps:
            self.blocks[tap] = self.runs[tap] = self.size(tap)
        # Along the threads' own axis no read is shared, so in a large window that tap is better off as a loop.
        last = [tap for tap in taps if tap in sliding and tap in self.reduced][-1:]
        for tap in last if area > 16 and unit in sliding else ():
            self.blocks[tap] = self.runs[tap] = 1
        sums = [tap for tap in taps if tap not in self.reduced]
        if math.prod(map(self.size, sums)) > _MOST_SUMS and self.size(sums[0]) % 2 == 0:
            self.blocks[sums[0]] = self.runs[sums[0]] = self.size(sums[0]) // 2
        # Where threads differ in the weights that they read, those reads cost as much as the window's.
        reuse = reuse_axes(self.cluster)
        self.sweeps = bool(reuse) and set(taps) >= set(self.reduced) and unit not in (*sliding, *reuse)

    def tiling(self) -> Tiling:
        """The finished tiling. Here it is decided whether programs share the rows."""
        streams = any(load.free >= set(self.pattern.axes) for load in self.cluster.loads)
        is_plain = self.reduced and not (self.pattern.gathers or self.pattern.is_search or self.cluster.has_fixed_axes)
        is_plain = is_plain and all(node.kind != "argmax" for node in self.cluster.reductions)
        self.named("usual_warps", self.warps)
        if is_plain and not (streams or self.places_threads) and instructions.of_floats(*self.cluster.expressions) < 64:
            # Little is read for each element, and a thread with more of them shares more of that.
            self.warps = pick(self.is_small, self.warps, most(over(self.warps, 2), 1))
        resident = most(over(32, self.named("chosen_warps", self.warps)), 2)
        programs = times(
            self.multiprocessors, over(resident, 2) if self.cluster.needs_whole_rows and not self.is_light else resident
        )
        programs = pick(self.fills_a_multiprocessor, self.multiprocessors, programs)
        if self.cluster.part is None and not self.sweeps:
            may_split = can_split(self.cluster) and (self.places_threads or not written_out_taps(self.cluster))
            # A second launch costs as much as several turns of a loop.
            turns, has_sizes = self.named("turns", self.tiles(self.reduced)), self.context.has_sizes
            tiles, count = self.named("tiles", self.tiles(self.parallel)), self.multiprocessors
            is_idle = streams and both(times(tiles, least(self.warps, 8)) < times(16, count), turns > 64)
            is_few = times(tiles, least(self.warps, 4)) < times(8, count)
            has_long_turns = self.places_threads and bool(window_taps(self.pattern))
            few = both(either(is_few, is_idle), turns > (16 if self.parallel and not has_long_turns else 4))
            # Left whole, a kernel would read its rows once to reduce them and again to store along them.
            twice = both(self.cluster.stores_along_rows, negated(self.is_small), turns > 1)
            splits = either(self.context.is_large, twice, few if has_sizes else not self.parallel)
            programs = pick(self.named("is_shared", both(may_split, splits)), programs, 0)
        runs = sorted((index.name, run) for index, run in self.runs.items() if self.places_threads and run > 1)
        blocks = tuple((index.name, block) for index, block in self.blocks.items())
        return Tiling(blocks, self.warps, self.stages, programs, runs=tuple(runs))
