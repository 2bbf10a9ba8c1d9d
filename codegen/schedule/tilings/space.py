"""The tilings that one kernel can have: its default, which ones are legal, and the steps that a tuner can take."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from codegen.ir.nodes import Const, Expr, Index
from codegen.ir.recurrences import STRETCH
from codegen.ir.spec import Blocks
from codegen.ir.walk import find
from codegen.schedule.analysis.access import AccessPattern
from codegen.schedule.analysis.affine import can_scan
from codegen.schedule.analysis.descriptors import LONGEST_SIDE, Boxes
from codegen.schedule.analysis.windows import written_out_taps
from codegen.schedule.cluster import Cluster, Product, Recurrence
from codegen.schedule.indices import is_part
from codegen.schedule.late import power_above
from codegen.schedule.shaping.split import can_split, sweeps_for_reuse
from codegen.schedule.targets import Target
from codegen.schedule.tiling import Tiling
from codegen.schedule.tilings.builder import TilingContext
from codegen.schedule.tilings.defaults import LONGEST_WHOLE_ROW, default_tiling
from codegen.schedule.tilings.pairs import default_pair_tiling, is_legal_for_pairs
from codegen.schedule.tilings.pinned import MOST_STAGES, pinned_tiling
from codegen.schedule.tilings.placement import WARP, is_power_of_two, place, thread_count
from codegen.schedule.tilings.products import default_product_tiling, is_legal_channel, is_legal_product, may_take_boxes

_MOST_PER_THREAD, _MOST_IN_A_WINDOW = 256, 4096  # elements; a window shares most of its registers
_MOST_PROGRAMS = 2**16  # that sweep the tiles
_MOST_TAPS = 256  # that are written out
_LARGEST_TRITON_TILE = 2**16  # elements; the lanes of a larger one may need more shared memory than a card has


@dataclass(frozen=True)
class TilingSpace:
    """The tilings of one kernel."""

    pattern: AccessPattern
    context: TilingContext
    target: Target
    listed: Blocks
    boxes: Boxes | None

    @property
    def places_threads(self) -> bool:
        return self.target.places_threads

    @property
    def cluster(self) -> Cluster:
        return self.pattern.cluster

    @property
    def name(self) -> str:
        return self.cluster.name

    @cached_property
    def _default(self) -> Tiling:
        if self.cluster.product:
            return default_product_tiling(self.cluster, self.cluster.product, self.context, self.boxes)
        if self.cluster.pairs:
            return self._settle(default_pair_tiling(self.cluster, self.context))
        tiling = default_tiling(self.pattern, self.context)
        if not self._is_regular(tiling):
            tiling = replace(tiling, blocks=tuple((name, power_above(block)) for name, block in tiling.blocks))
        if (surplus := tiling.warps // self.target.most_warps) > 1:
            longest = max(tiling.blocks, key=lambda block: block[1])[0]
            blocks = tuple((name, block // surplus if name == longest else block) for name, block in tiling.blocks)
            tiling = replace(tiling, blocks=blocks, warps=self.target.most_warps)
        return self._settle(tiling)

    def first(self, tuned: Tiling | None) -> Tiling:
        """The tuned tiling if it is legal, else that of the spec's `blocks`, else the default."""
        default = self._default
        wishes = []
        if tuned and (blocks := dict(tuned.blocks)).keys() == dict(default.blocks).keys():
            wishes.append(
                self._settle(replace(tuned, blocks=tuple((name, blocks[name]) for name, _ in default.blocks)))
            )
        if pinned := pinned_tiling(self.pattern, self.context, default, self.listed):
            wishes.append(self._settle(pinned))
        return next((tiling for tiling in wishes if self._is_legal(tiling)), default)

    def around(self, tiling: Tiling) -> list[Tiling]:
        """The legal tilings that are one step away."""
        found = dict.fromkeys(self._settle(step) for step in self._steps(tiling))
        return [step for step in found if step != tiling and self._is_legal(step) and self._is_sensible(step)]

    def _steps(self, tiling: Tiling) -> Iterator[Tiling]:
        blocks, runs = dict(tiling.blocks), dict(tiling.runs)

        def changed(new_blocks: dict[str, int], new_runs: dict[str, int] | None = None, warps: int = 0) -> Tiling:
            merged = tuple((name, run) for name, run in sorted({**runs, **(new_runs or {})}.items()) if run > 1)
            return replace(
                tiling, blocks=tuple({**blocks, **new_blocks}.items()), runs=merged, warps=warps or tiling.warps
            )

        for index in self.pattern.axes:
            name, block, run, size = index.name, blocks[index.name], runs.get(index.name, 1), max(self._size(index), 1)
            for other in self.listed.get(name) or (block * 2, max(block // 2, 1), *([size, 1] if size <= 256 else [])):
                other = self._rounded(other)
                yield changed({name: other}, {name: other} if run == block > 1 else {})
                yield changed({name: other}, warps=max(tiling.warps * other // block, 1))
            if self.places_threads and name not in self.listed:
                for factor in (2, 0.5):
                    yield changed({name: max(int(block * factor), 1)}, {name: int(run * factor)})
        for warps in self.listed.get("warps") or (tiling.warps * 2, max(tiling.warps // 2, 1)):
            yield changed({}, warps=warps)
        if tiling.programs or len(tiling.whole) < len(self.cluster.reduced):
            nearby = max(tiling.stages - 1, 1), min(tiling.stages + 1, MOST_STAGES)
            yield from (replace(tiling, stages=stages) for stages in self.listed.get("stages") or nearby)
        count, now = self.context.device.multiprocessors, tiling.programs
        if self.boxes:
            yield replace(tiling, programs=0, resident=0 if tiling.resident else count)
        for programs in (now * 2, now // 2, 0) if now else (4 * count, 16 * count):
            yield replace(tiling, programs=programs)

    def _size(self, index: Index) -> int:
        return int(self.context.size(index.extent))

    def _rounded(self, block: int) -> int:
        return block if self.places_threads else power_above(block)

    def _settle(self, tiling: Tiling) -> Tiling:
        """The tiling with `whole` as these sizes allow, and without warps that would own nothing."""
        if self.cluster.product:
            return replace(tiling, whole=(), runs=())
        blocks = dict(tiling.blocks)
        if self.cluster.pairs:
            covered = [
                each
                for each in self.cluster.widths
                if self.context.has_sizes and self._size(each) <= blocks[each.name] and not self.cluster.pairs.is_wide
            ]
            return replace(tiling, whole=tuple(each.name for each in covered))
        known = [
            row
            for row in self.pattern.axes
            if row in self.cluster.reduced and (self.context.has_sizes or isinstance(row.extent, Const))
        ]
        if (loop := self.cluster.host_loop) and loop.carried:  # a row that grows with the steps has no one size
            known = [row for row in known if loop.start not in find(Expr, row.extent)]
        whole = tuple(
            row.name
            for row in known
            if self._size(row) <= blocks[row.name] and not (is_part(row) or self.cluster.recurrence)
        )
        threads = thread_count(place(self._lanes(tiling), dict(tiling.runs), tiling.warps))
        warps = power_above(min(tiling.warps, -(-threads // WARP), self.context.device.most_warps))
        stages = tiling.stages if self.target.has_registers_to_spare else 1
        return replace(tiling, whole=whole, warps=warps, stages=stages)

    def _lanes(self, tiling: Tiling) -> dict[str, int]:
        """The blocks, without those that count the turns of an unrolled loop."""
        taps = () if self.places_threads or tiling.programs else written_out_taps(self.cluster)
        return {name: block for name, block in tiling.blocks if all(name != tap.name for tap in taps)}

    def _is_regular(self, tiling: Tiling) -> bool:
        """Whether the threads count a power of two where they meet, which they do by the bits of their numbers."""
        if not self.places_threads:
            return all(map(is_power_of_two, self._lanes(tiling).values()))
        placed = place(dict(tiling.blocks), dict(tiling.runs), tiling.warps)
        meet = any(placed[index.name].threads > 1 for index in (*self.cluster.reduced, *self.cluster.swept))
        meet |= self.cluster.has_fixed_axes
        return not meet or is_power_of_two(thread_count(placed))

    def _is_legal(self, tiling: Tiling) -> bool:
        cluster = self.cluster
        if tiling.resident and not self._may_be_resident(tiling):
            return False
        if cluster.product:
            return self._is_legal_product(cluster.product, tiling)
        if cluster.pairs:
            may_share = not tiling.programs or can_split(cluster)
            return is_legal_for_pairs(cluster, tiling, self._default, self.context) and may_share
        blocks = dict(tiling.blocks)
        if (steps := cluster.recurrence) and not self._takes_steps_legally(steps, blocks):
            return False
        if (sort := cluster.sort) is not None and blocks[sort.axis.name] != dict(self._default.blocks)[sort.axis.name]:
            return False
        has_its_rows = not cluster.needs_whole_rows or len(tiling.whole) == len(cluster.reduced)
        return self._fits_a_program(tiling) and self._has_legal_programs(tiling) and has_its_rows

    def _is_legal_product(self, product: Product, tiling: Tiling) -> bool:
        blocks, device = dict(tiling.blocks), self.context.device
        if self.boxes and tiling.resident and self.places_threads:
            is_one_matrix = math.prod(blocks.values()) == math.prod(blocks[i.name] for i in self.cluster.axes[-3:])
            return is_one_matrix and is_legal_channel(product, tiling, self.boxes, device)
        return tiling.programs <= _MOST_PROGRAMS and is_legal_product(product, tiling, self.places_threads, device)

    def _fits_a_program(self, tiling: Tiling) -> bool:
        lanes = self._lanes(tiling)
        elements = math.prod(lanes.values())
        if math.prod(block for _, block in tiling.blocks) > _MOST_TAPS * elements:
            return False
        per_thread = elements // thread_count(place(lanes, dict(tiling.runs), tiling.warps))
        is_a_window = self.places_threads and self.pattern.gathers and bool(self.cluster.reduced)
        return (
            self._is_regular(tiling)
            and tiling.warps <= self.target.most_warps
            and (self.places_threads or elements <= _LARGEST_TRITON_TILE)
            and per_thread <= (_MOST_IN_A_WINDOW if is_a_window else _MOST_PER_THREAD)
        )

    def _has_legal_programs(self, tiling: Tiling) -> bool:
        cluster = self.cluster
        if not tiling.programs:
            return cluster.part is None
        may_sweep = cluster.part is not None or can_split(cluster) or sweeps_for_reuse(cluster, tiling)
        return may_sweep and tiling.programs <= _MOST_PROGRAMS

    def _may_be_resident(self, tiling: Tiling) -> bool:
        fits = max(block for _, block in tiling.blocks) <= LONGEST_SIDE and tiling.resident <= 2**12
        is_float8 = self.boxes is not None and self.boxes.are_float8
        is_deep = tiling.blocks[-1][1] >= (32 if is_float8 else 16)
        return bool(
            self.boxes and may_take_boxes(self.boxes, self.context) and fits and is_deep and not tiling.programs
        )

    def _takes_steps_legally(self, steps: Recurrence, blocks: dict[str, int]) -> bool:
        length = blocks[steps.axis.name]
        if steps.segment is not None and blocks[steps.segment.name] > 1:
            return False
        is_scanned = (
            not self.places_threads and STRETCH <= length <= (steps.length or length) and can_scan(self.cluster)
        )
        return length == 1 or is_scanned

    def _is_sensible(self, tiling: Tiling) -> bool:
        blocks = dict(tiling.blocks)
        fits = all(
            blocks[i.name] <= min(power_above(self._size(i)), LONGEST_WHOLE_ROW) or i.name in self.listed
            for i in self.pattern.axes
        )
        return fits or tiling.blocks == self._default.blocks
