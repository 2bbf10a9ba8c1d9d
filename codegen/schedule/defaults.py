"""The tiling that a kernel gets without tuning, by the shape of its traffic."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from codegen.ir.nodes import Const, Index
from codegen.schedule.placement import WARP, next_power_of_two
from codegen.schedule.profile import Profile, estimate
from codegen.schedule.split import can_split
from codegen.schedule.tiling import Tiling

MULTIPROCESSORS = 132  # of an H100; the order of magnitude is what matters
LONGEST_WHOLE_ROW = 32768
LONGEST_COLUMN_SUM = 8192  # each of its elements costs an accumulator
_LARGEST_WINDOW = 64


def default_tiling(profile: Profile, values: Mapping[str, Any] | None, places_threads: bool) -> Tiling:
    """With no values, the tiling is legal for any size. A backend that `places_threads` takes runs and odd blocks."""
    chooser = _Chooser(profile, values, places_threads)
    if taps := window_taps(profile):
        chooser.window(taps)
    elif not chooser.rows:
        chooser.pointwise()
    elif profile.axes[-1] in chooser.rows:
        chooser.along_rows()
    else:
        chooser.across_rows()
    return chooser.tiling()


def window_taps(profile: Profile) -> list[Index]:
    """Small static axes that share a read with a large one, as the taps of a convolution do."""
    cluster = profile.cluster
    small = [index for index in profile.axes if isinstance(index.extent, Const) and index.extent.value <= 8]
    mixed = [s.free for load in cluster.loads for s in load.subscripts if len(s.free) > 1]
    taps = [index for index in small if any(index in indices for indices in mixed) or index in profile.reused]
    fits = math.prod(estimate(tap.extent) for tap in taps) <= 4 * _LARGEST_WINDOW
    return taps if cluster.rows and fits and len(taps) < len(profile.axes) else []


class _Chooser:
    def __init__(self, profile: Profile, values: Mapping[str, Any] | None, places_threads: bool) -> None:
        self.profile, self.values, self.places_threads = profile, values, places_threads
        self.cluster, self.vector = profile.cluster, profile.vector
        self.rows = [index for index in profile.axes if index in self.cluster.rows]
        self.parallel = [index for index in profile.axes if index not in self.rows]
        self.blocks = dict.fromkeys(profile.axes, 1)
        self.runs = {profile.axes[-1]: self.vector} if profile.axes else {}
        self.warps = 4

    def size(self, index: Index) -> int:
        return estimate(index.extent, self.values)

    def is_known(self, index: Index) -> bool:
        """The outermost axis is taken for the batch, whose size must not change the kernel."""
        batch = index is self.profile.axes[0] and (index not in self.rows or not self.parallel)
        return isinstance(index.extent, Const) or (self.values is not None and not batch)

    def block_for(self, index: Index, most: int, odd: bool = False) -> int:
        """The largest block up to `most` that leaves few lanes idle."""
        block = 1 << (max(most, 1).bit_length() - 1)
        if not self.is_known(index):
            return block
        size, run = max(self.size(index), 1), self.runs.get(index, 1)
        if odd and self.places_threads and isinstance(index.extent, Const) and size <= most and size % run == 0:
            return size
        block = min(block, next_power_of_two(size))
        while block > 16 * run // min(run, 4) and -size % block > size / 6:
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
            grown = max(min(factor, 1 << (max(room, 1).bit_length() - 1)), 1)
            self.blocks[index] *= grown
            factor //= grown

    def pointwise(self) -> None:
        axes, collapses = self.profile.axes, self.cluster.part is not None
        self.fill(axes, self.warps * WARP * self.vector, odd=not collapses)
        if self.cluster.reductions and not collapses:
            return
        # Index arithmetic and broadcast reads are shared by the elements of a thread.
        shares = len(axes) > 1 and (self.profile.gathers or bool(self.profile.reused))
        outer = [index for index in axes if self.blocks[index] == 1 and index is not axes[0]]
        self.stretch(outer if shares and outer and self.vector == 1 else axes, 4 if shares or self.vector == 1 else 2)

    def along_rows(self) -> None:
        row = self.rows[-1]
        width = next_power_of_two(self.size(row))
        rereads = any(not set(store.indices).isdisjoint(self.rows) for store in self.cluster.stores)
        longest = LONGEST_WHOLE_ROW if rereads else 4096
        if self.cluster.needs_whole_rows or (self.is_known(row) and len(self.rows) == 1 and 512 <= width <= longest):
            self.blocks[row] = width
            self.warps = max(min(width // (16 * WARP), 16), 4)
            self.fill(self.parallel, 4 * WARP * 8 // width)
        elif self.profile.reused:
            self.fill(self.rows, self.warps * WARP * self.vector)
            self.fill(self.profile.reused, max(4, self.warps * WARP * 4 // math.prod(self.blocks.values())))
        else:
            self.warps = 8 if self.size(row) > 1024 or not self.is_known(row) else 4
            elements = self.warps * WARP * max(2 * self.vector, 4)
            if self.is_known(row) and width < 512:
                self.blocks[row] = width
                self.fill([*self.parallel, *self.rows[:-1]], elements // width)
            else:
                self.fill([*self.parallel, *self.rows], elements)

    def across_rows(self) -> None:
        few = self.is_known(self.parallel[-1]) and math.prod(map(self.size, self.parallel)) < 32 * 1024
        self.fill(self.parallel, (8 if few else WARP) * max(self.vector, 2))
        if self.cluster.needs_whole_rows:
            self.blocks.update({row: next_power_of_two(self.size(row)) for row in self.rows})
            self.fill(self.parallel, 4096 // math.prod(self.blocks[row] for row in self.rows))
        else:
            self.fill(self.rows, self.warps * WARP * 4 * max(self.vector, 2) // math.prod(self.blocks.values()) // 2)

    def window(self, taps: list[Index]) -> None:
        """A thread owns all the taps of a patch of positions, so it reads each element of the window once."""
        others = [index for index in self.profile.axes if index not in taps]
        reduces = any(index in self.rows for index in others)
        area = math.prod(map(self.size, taps))
        self.runs = {others[-1]: min(self.vector, 4 if area <= 16 else 2) if others[-1] is self.profile.axes[-1] else 1}
        if not self.places_threads:
            self.fill(others, self.warps * WARP * 8)
            return
        self.fill(others, self.warps * WARP * self.runs[others[-1]], odd=not reduces)
        mixed = [s.free for load in self.cluster.loads for s in load.subscripts if not s.free.isdisjoint(taps)]
        patch = [index for index in others if any(index in indices for indices in mixed) and index is not others[-1]]
        for index in patch[-2:]:
            self.runs[index] = 4 if self.size(index) >= 4 * self.blocks[index] else 1
            self.blocks[index] *= self.runs[index]
        for tap in taps:
            self.blocks[tap] = self.runs[tap] = max(self.size(tap), 1)

    def tiling(self) -> Tiling:
        tiles = {index: -(-self.size(index) // block) for index, block in self.blocks.items()}
        programs = MULTIPROCESSORS * max(32 // self.warps, 2)
        if self.cluster.needs_whole_rows:
            programs //= 2
        elif self.cluster.part is None:
            few = math.prod(tiles[index] for index in self.parallel) < 2 * MULTIPROCESSORS
            long = self.values is None or math.prod(tiles[row] for row in self.rows) > 4
            programs *= can_split(self.cluster) and few and long and (self.values is not None or not self.parallel)
        whole = [row.name for row in self.rows if self.is_known(row) and tiles[row] <= 1]
        runs = [(index.name, run) for index, run in self.runs.items() if run > 1 and self.places_threads]
        blocks = tuple((index.name, block) for index, block in self.blocks.items())
        return Tiling(blocks, self.warps, 1, programs, tuple(whole), tuple(runs))
