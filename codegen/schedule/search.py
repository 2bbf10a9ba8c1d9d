"""Choosing a schedule for a call, and the steps that a tuner can take from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import Const, Index
from codegen.ir.op import Op
from codegen.ir.recurrences import STRETCH
from codegen.ir.spec import Blocks
from codegen.ir.walk import allow_deep_recursion
from codegen.ir.whole_numbers import power_above
from codegen.schedule.affine import can_scan
from codegen.schedule.blocks import Setting
from codegen.schedule.cluster import Cluster, Recurrence, is_part
from codegen.schedule.cost import ways_to_compute
from codegen.schedule.defaults import LONGEST_WHOLE_ROW, default_tiling
from codegen.schedule.descriptors import LONGEST_SIDE, Boxes, boxes_of
from codegen.schedule.device import DEFAULT_CARD, Device
from codegen.schedule.fusion import fuse
from codegen.schedule.joins import EVERY_JOIN, has_short_columns, is_starved, is_unshared, with_joins
from codegen.schedule.late import estimate
from codegen.schedule.memory import Memory
from codegen.schedule.merging import parts_of
from codegen.schedule.pair_tiles import default_pair_tiling, is_legal_for_pairs
from codegen.schedule.pinned import MOST_STAGES, listed_blocks, pinned_tiling
from codegen.schedule.placement import WARP, is_power_of_two, place, thread_count
from codegen.schedule.product_tiles import default_product_tiling, is_legal_channel, is_legal_product, may_take_boxes
from codegen.schedule.profile import Profile, profile
from codegen.schedule.split import can_split, planned_sizes, split_reductions, sweeps_for_reuse
from codegen.schedule.targets import TARGETS, Target
from codegen.schedule.tiling import Fusion, Schedule, Tiling
from codegen.schedule.variant import Values, Variant
from codegen.schedule.windows import written_out_taps

_MOST_PER_THREAD = {True: 4096, False: 256}  # elements; a window shares most of its registers
_MOST_TAPS = 256  # that are written out
_LARGEST_TRITON_TILE = 2**16  # elements; the lanes of a larger one may need more shared memory than a card has


@allow_deep_recursion
def choose_schedule(
    op: Op,
    variant: Variant,
    values: Values | None,
    target: str,
    blocks: Blocks | None = None,
    tuned: Schedule | None = None,
    device: Device = DEFAULT_CARD,
) -> Schedule:
    """Tuned tilings where they are legal for these values, else the defaults with the spec's `blocks`."""
    variant = TARGETS[target].restrict(variant)
    is_roomy = TARGETS[target].has_registers_to_spare
    size = None if values is None else partial(estimate, values=values)
    fusion = next(fusion for fusion, pays in ways_to_compute(op, variant, size, device) if pays)
    fusion = _best_fusion(op, variant, values, device, fusion) if is_roomy and values is not None else fusion
    schedule, known = Schedule((), fusion), dict(tuned.tilings) if tuned and tuned.fusion == fusion else {}
    # Splitting a reduction adds a kernel, which then needs a tiling too.
    while space := next(
        (
            each
            for each in _spaces(op, variant, values, target, blocks, schedule, device)
            if each.name not in dict(schedule.tilings)
        ),
        None,
    ):
        schedule = schedule.with_tiling(space.name, space.first(known.get(space.name)))
    return schedule


def neighbours(
    op: Op,
    variant: Variant,
    values: Values,
    target: str,
    blocks: Blocks | None,
    schedule: Schedule,
    device: Device = DEFAULT_CARD,
) -> dict[str, list[Tiling]]:
    tilings = dict(schedule.tilings)
    spaces = _spaces(op, TARGETS[target].restrict(variant), values, target, blocks, schedule, device)
    return {space.name: space.around(tilings.get(space.name) or space.first(None)) for space in spaces}


def _best_fusion(op: Op, variant: Variant, values: Values, device: Device, pairs: Fusion) -> Fusion:
    """Of all the joins that could be, the kinds that pay at these sizes wherever they occur."""

    def row_axes(cluster: Cluster) -> int:
        return sum(len(parts_of(row)) for row in cluster.rows)

    size, fused = partial(estimate, values=values), fuse(op, variant, with_joins(pairs, EVERY_JOIN))
    memory = Memory(op, variant, fused.buffers)
    unshared = list(filter(is_unshared, fused.clusters))
    starved = [row_axes(cluster) for cluster in unshared if is_starved(profile(cluster, memory), size, device)]
    axes = min(starved) - 1 if starved else max(map(row_axes, unshared), default=1)
    clusters = fuse(op, variant, with_joins(pairs, Fusion(True, axes))).clusters if starved else fused.clusters
    columns = [has_short_columns(cluster, size) for cluster in clusters if cluster.needs_whole_rows]
    return with_joins(pairs, Fusion(bool(columns) and all(columns), axes))


def _spaces(
    op: Op,
    variant: Variant,
    values: Values | None,
    target: str,
    blocks: Blocks | None,
    schedule: Schedule,
    device: Device,
) -> Iterator["_Space"]:
    fused = fuse(op, variant, schedule.fusion)
    split = split_reductions(fused, schedule)
    memory = Memory(op, variant, split.buffers)
    unsplit = {cluster.name: cluster for cluster in fused.clusters}
    tilings, known = dict(schedule.tilings), None if values is None else dict(values)
    for cluster in split.clusters:
        if known is not None:
            known |= planned_sizes(cluster, tilings.get(cluster.name), known)
        listed = listed_blocks(op, cluster, blocks) if cluster.name in unsplit else {}
        traffic = profile(unsplit.get(cluster.name, cluster), memory)
        item_size = ITEM_SIZES.get((traffic.largest is not None and memory.dtype(traffic.largest)) or "", 4)
        size, places_threads = partial(estimate, values=known), TARGETS[target].places_threads
        vector = 2 if cluster.product else traffic.vector
        setting = Setting(
            size, known is not None, vector, item_size, device, places_threads, writes_out=TARGETS[target].is_shader
        )
        yield _Space(traffic, setting, TARGETS[target], listed, boxes_of(traffic.cluster, memory))


@dataclass(frozen=True)
class _Space:
    """The tilings of one kernel."""

    profile: Profile
    setting: Setting
    target: Target
    listed: Blocks
    boxes: Boxes | None

    @property
    def places_threads(self) -> bool:
        return self.target.places_threads

    @property
    def cluster(self) -> Cluster:
        return self.profile.cluster

    @property
    def name(self) -> str:
        return self.cluster.name

    @cached_property
    def _default(self) -> Tiling:
        if self.cluster.product:
            return default_product_tiling(self.cluster, self.cluster.product, self.setting, self.boxes)
        if self.cluster.pairs:
            return self._settle(default_pair_tiling(self.cluster, self.setting))
        tiling = default_tiling(self.profile, self.setting)
        if not self._is_regular(tiling):
            tiling = replace(tiling, blocks=tuple((name, power_above(block)) for name, block in tiling.blocks))
        if (surplus := tiling.warps // self.target.most_warps) > 1:
            longest = max(tiling.blocks, key=lambda block: block[1])[0]
            blocks = tuple((name, block // surplus if name == longest else block) for name, block in tiling.blocks)
            tiling = replace(tiling, blocks=blocks, warps=self.target.most_warps)
        return self._settle(tiling)

    def first(self, tuned: Tiling | None) -> Tiling:
        default = self._default
        wishes = []
        if tuned and (blocks := dict(tuned.blocks)).keys() == dict(default.blocks).keys():
            wishes.append(
                self._settle(replace(tuned, blocks=tuple((name, blocks[name]) for name, _ in default.blocks)))
            )
        if pinned := pinned_tiling(self.profile, self.setting, default, self.listed):
            wishes.append(self._settle(pinned))
        return next((tiling for tiling in wishes if self._is_legal(tiling)), default)

    def around(self, tiling: Tiling) -> list[Tiling]:
        found = dict.fromkeys(self._settle(step) for step in self._steps(tiling))
        return [step for step in found if step != tiling and self._is_legal(step) and self._is_sensible(step)]

    def _steps(self, tiling: Tiling) -> Iterator[Tiling]:
        blocks, runs = dict(tiling.blocks), dict(tiling.runs)

        def changed(new_blocks: dict[str, int], new_runs: dict[str, int] | None = None, warps: int = 0) -> Tiling:
            merged = tuple((name, run) for name, run in sorted({**runs, **(new_runs or {})}.items()) if run > 1)
            return replace(
                tiling, blocks=tuple({**blocks, **new_blocks}.items()), runs=merged, warps=warps or tiling.warps
            )

        for index in self.profile.axes:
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
        if tiling.programs or len(tiling.whole) < len(self.cluster.rows):
            for stages in self.listed.get("stages") or (
                max(tiling.stages - 1, 1),
                min(tiling.stages + 1, MOST_STAGES),
            ):
                yield replace(tiling, stages=stages)
        if self.boxes:
            yield replace(tiling, programs=0, resident=0 if tiling.resident else self.setting.device.multiprocessors)
        for programs in (
            (tiling.programs * 2, tiling.programs // 2, 0)
            if tiling.programs
            else (4 * self.setting.device.multiprocessors, 16 * self.setting.device.multiprocessors)
        ):
            yield replace(tiling, programs=programs)

    def _size(self, index: Index) -> int:
        return int(self.setting.size(index.extent))

    def _rounded(self, block: int) -> int:
        return block if self.places_threads else power_above(block)

    def _settle(self, tiling: Tiling) -> Tiling:
        """With `whole` as these values allow, and without warps that would own nothing."""
        if self.cluster.product:
            return replace(tiling, whole=(), runs=())
        blocks = dict(tiling.blocks)
        if self.cluster.pairs:
            covered = [
                each
                for each in self.cluster.widths
                if self.setting.has_sizes and self._size(each) <= blocks[each.name] and not self.cluster.pairs.is_wide
            ]
            return replace(tiling, whole=tuple(each.name for each in covered))
        known = [
            row
            for row in self.profile.axes
            if row in self.cluster.rows and (self.setting.has_sizes or isinstance(row.extent, Const))
        ]
        whole = tuple(
            row.name
            for row in known
            if self._size(row) <= blocks[row.name] and not (is_part(row) or self.cluster.recurrence)
        )
        threads = thread_count(place(self._lanes(tiling), dict(tiling.runs), tiling.warps))
        warps = power_above(min(tiling.warps, -(-threads // WARP), self.setting.device.most_warps))
        stages = tiling.stages if self.target.has_registers_to_spare else 1
        return replace(tiling, whole=whole, warps=warps, stages=stages)

    def _lanes(self, tiling: Tiling) -> dict[str, int]:
        """Without the blocks that count turns of a loop."""
        taps = () if self.places_threads or tiling.programs else written_out_taps(self.cluster)
        return {name: block for name, block in tiling.blocks if all(name != tap.name for tap in taps)}

    def _is_regular(self, tiling: Tiling) -> bool:
        """Threads meet by the bits of their numbers, so where they do, they have to count a power of two."""
        if not self.places_threads:
            return all(map(is_power_of_two, self._lanes(tiling).values()))
        placed = place(dict(tiling.blocks), dict(tiling.runs), tiling.warps)
        meet = any(placed[index.name].threads > 1 for index in (*self.cluster.rows, *self.cluster.swept))
        meet |= self.cluster.has_fixed_axes
        return not meet or is_power_of_two(thread_count(placed))

    def _is_legal(self, tiling: Tiling) -> bool:
        cluster, blocks = self.cluster, dict(tiling.blocks)
        if tiling.resident and not self._may_be_resident(tiling):
            return False
        if cluster.product and self.boxes and tiling.resident and self.places_threads:
            is_plain = math.prod(blocks.values()) == math.prod(blocks[i.name] for i in cluster.axes[-3:])
            return is_plain and is_legal_channel(cluster.product, tiling, self.boxes, self.setting.device)
        if cluster.product:
            return tiling.programs <= 2**16 and is_legal_product(
                cluster.product, tiling, self.places_threads, self.setting.device
            )
        if cluster.pairs:
            return is_legal_for_pairs(cluster, tiling, self._default, self.setting) and (
                not tiling.programs or can_split(cluster)
            )
        if (steps := cluster.recurrence) and not self._takes_steps_legally(steps, blocks):
            return False
        if (sort := cluster.sort) is not None and blocks[sort.axis.name] != dict(self._default.blocks)[sort.axis.name]:
            return False
        if math.prod(blocks.values()) > _MOST_TAPS * math.prod((blocks := self._lanes(tiling)).values()):
            return False
        placed = place(blocks, dict(tiling.runs), tiling.warps)
        per_thread = math.prod(blocks.values()) // thread_count(placed)
        shared = cluster.part is not None
        return (
            self._is_regular(tiling)
            and tiling.warps <= self.target.most_warps
            and (self.places_threads or math.prod(blocks.values()) <= _LARGEST_TRITON_TILE)
            and per_thread <= _MOST_PER_THREAD[self.places_threads and self.profile.gathers and bool(cluster.rows)]
            and (
                tiling.programs > 0
                if shared
                else tiling.programs == 0 or can_split(cluster) or sweeps_for_reuse(cluster, tiling)
            )
            and tiling.programs <= 2**16
            and (not cluster.needs_whole_rows or len(tiling.whole) == len(cluster.rows))
        )

    def _may_be_resident(self, tiling: Tiling) -> bool:
        fits = max(block for _, block in tiling.blocks) <= LONGEST_SIDE and tiling.resident <= 2**12
        is_float8 = self.boxes is not None and self.boxes.are_float8
        is_deep = tiling.blocks[-1][1] >= (32 if is_float8 else 16)
        return bool(
            self.boxes and may_take_boxes(self.boxes, self.setting) and fits and is_deep and not tiling.programs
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
            for i in self.profile.axes
        )
        return fits or tiling.blocks == self._default.blocks
