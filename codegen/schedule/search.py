"""Choosing a schedule for a call, and the steps that a tuner can take from it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from codegen.ir.nodes import Const, Index, Symbol
from codegen.ir.op import Op, expressions_of
from codegen.ir.spec import Blocks
from codegen.ir.walk import allow_deep_recursion, find
from codegen.schedule.cluster import Cluster, is_part
from codegen.schedule.defaults import LONGEST_COLUMN_SUM, LONGEST_WHOLE_ROW, default_tiling, is_small
from codegen.schedule.fusion import fuse
from codegen.schedule.memory import Memory
from codegen.schedule.merging import parts_of
from codegen.schedule.placement import WARP, is_power_of_two, next_power_of_two, place, thread_count
from codegen.schedule.product_tiles import is_legal_product
from codegen.schedule.profile import Profile, estimate, profile
from codegen.schedule.split import can_split, most_parts, split_reductions, sweeps_for_reuse
from codegen.schedule.targets import TARGETS, Target
from codegen.schedule.tiling import MULTIPROCESSORS, Fusion, Schedule, Tiling
from codegen.schedule.variant import Values, Variant

_MOST_PER_THREAD = {True: 4096, False: 256}  # elements; a window shares most of its registers
_LARGEST_TRITON_TILE = 2**16  # elements; the lanes of a larger one may need more shared memory than a card has
_MOST_STAGES = 5
_MOST_AXES = 8
_ENOUGH_PROGRAMS = 96  # to keep most of the card busy
_LONGEST_UNSHARED = 2**17  # elements for one of fewer programs; beyond it, sharing them makes up for more launches
_NARROWEST_TILE = 32


@allow_deep_recursion
def choose_schedule(
    op: Op,
    variant: Variant,
    values: Values | None,
    target: str,
    blocks: Blocks | None = None,
    tuned: Schedule | None = None,
) -> Schedule:
    """Tuned tilings where they are legal for these values, else the defaults with the spec's `blocks`."""
    variant = TARGETS[target].restrict(variant)
    is_roomy = TARGETS[target].has_registers_to_spare
    schedule = Schedule((), _best_fusion(op, variant, values) if is_roomy and values is not None else Fusion())
    known = dict(tuned.tilings) if tuned and tuned.fusion == schedule.fusion else {}
    # Splitting a reduction adds a kernel, which then needs a tiling too.
    while space := next(
        (s for s in _spaces(op, variant, values, target, blocks, schedule) if s.name not in dict(schedule.tilings)),
        None,
    ):
        schedule = schedule.with_tiling(space.name, space.first(known.get(space.name)))
    return schedule


def neighbours(
    op: Op, variant: Variant, values: Values, target: str, blocks: Blocks | None, schedule: Schedule
) -> dict[str, list[Tiling]]:
    tilings = dict(schedule.tilings)
    spaces = _spaces(op, TARGETS[target].restrict(variant), values, target, blocks, schedule)
    return {space.name: space.around(tilings.get(space.name) or space.first(None)) for space in spaces}


def _best_fusion(op: Op, variant: Variant, values: Values) -> Fusion:
    """Of all the joins that could be, the kinds that pay at these sizes wherever they occur."""

    def count(indices: Sequence[Index]) -> int:
        return math.prod(estimate(index.extent, values) for index in indices)

    def is_starved(cluster: Cluster) -> bool:
        # Along an axis of unit stride, one program has to take many neighbours.
        side = 1 if profile(cluster, memory).axes[-1] in cluster.rows else _NARROWEST_TILE
        return count(cluster.parallel) < _ENOUGH_PROGRAMS * side and count(cluster.rows) * side > _LONGEST_UNSHARED

    def row_axes(cluster: Cluster) -> int:
        return sum(len(parts_of(row)) for row in cluster.rows)

    fused = fuse(op, variant, Fusion(True, _MOST_AXES))
    memory = Memory(op, variant, fused.buffers)
    unshared = [c for c in fused.clusters if c.rows and not can_split(c) and not any(map(is_part, c.rows))]
    starved = [row_axes(cluster) for cluster in unshared if is_starved(cluster)]
    axes = min(starved) - 1 if starved else max(map(row_axes, unshared), default=1)
    clusters = fuse(op, variant, Fusion(True, axes)).clusters if starved else fused.clusters
    columns = [count(cluster.rows) for cluster in clusters if cluster.needs_whole_rows]
    return Fusion(bool(columns) and max(columns) <= LONGEST_COLUMN_SUM, axes)


def _spaces(
    op: Op, variant: Variant, values: Values | None, target: str, blocks: Blocks | None, schedule: Schedule
) -> Iterator["_Space"]:
    fused = fuse(op, variant, schedule.fusion)
    split = split_reductions(fused, schedule)
    memory = Memory(op, variant, split.buffers)
    indices = find(Index, *expressions_of(op.definitions)) if blocks else []
    by_size = {
        i.name: blocks[i.extent.name]
        for i in indices
        if blocks and isinstance(i.extent, Symbol) and i.extent.name in blocks
    }
    unsplit = {cluster.name: cluster for cluster in fused.clusters}
    tilings, known = dict(schedule.tilings), None if values is None else dict(values)
    for cluster in split.clusters:
        if known is not None and cluster.part is not None and cluster.name in tilings:
            known[find(Symbol, cluster.part)[0].name] = estimate(most_parts(cluster, tilings[cluster.name]), known)
        listed = {**by_size, **(blocks or {})} if cluster.name in unsplit else {}
        for index in cluster.axes:
            if len(options := [listed[part] for part in parts_of(index) if part in listed]) > (index.name in listed):
                listed[index.name] = tuple(dict.fromkeys(map(math.prod, itertools.product(*options))))
        yield _Space(profile(unsplit.get(cluster.name, cluster), memory), known, TARGETS[target], listed)


@dataclass(frozen=True)
class _Space:
    """The tilings of one kernel."""

    profile: Profile
    values: Values | None
    target: Target
    listed: Blocks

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
        tiling = default_tiling(self.profile, self.values, self.places_threads)
        if not self.cluster.product and not self._is_regular(tiling):
            tiling = replace(tiling, blocks=tuple((name, next_power_of_two(block)) for name, block in tiling.blocks))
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
        pinned = {name: options[0] for name, options in self.listed.items()}
        if self.profile.axes and not pinned.keys().isdisjoint([*dict(default.blocks), "warps", "stages"]):
            blocks = {name: self._rounded(pinned[name]) if name in pinned else block for name, block in default.blocks}
            unit, share, stages = self.profile.axes[-1].name, self.profile.vector, default.stages
            # A small call waits for latency: it spreads the tile over more threads, or has all its turns in flight.
            if is_small(self.profile, self.values):
                turns = math.prod(-(-self._size(row) // blocks[row.name]) for row in self.cluster.rows)
                share, stages = (2, stages) if self.places_threads or turns <= 1 else (4, min(turns, _MOST_STAGES))
            warps = pinned.get("warps", min(next_power_of_two(math.prod(blocks.values()) // (WARP * share)), 8))
            runs = tuple((name, min(run, share) if name == unit else run) for name, run in default.runs)
            stages = pinned.get("stages", stages)
            wishes.append(self._settle(Tiling(tuple(blocks.items()), warps, stages, default.programs, (), runs)))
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
                min(tiling.stages + 1, _MOST_STAGES),
            ):
                yield replace(tiling, stages=stages)
        for programs in (
            (tiling.programs * 2, tiling.programs // 2, 0)
            if tiling.programs
            else (4 * MULTIPROCESSORS, 16 * MULTIPROCESSORS)
        ):
            yield replace(tiling, programs=programs)

    def _size(self, index: Index) -> int:
        return estimate(index.extent, self.values)

    def _rounded(self, block: int) -> int:
        return block if self.places_threads else next_power_of_two(block)

    def _settle(self, tiling: Tiling) -> Tiling:
        """With `whole` as these values allow, and without warps that would own nothing."""
        if self.cluster.product:
            return replace(tiling, whole=(), runs=())
        blocks = dict(tiling.blocks)
        known = [
            row
            for row in self.profile.axes
            if row in self.cluster.rows and (self.values or isinstance(row.extent, Const))
        ]
        whole = tuple(row.name for row in known if self._size(row) <= blocks[row.name] and not is_part(row))
        threads = thread_count(place(blocks, dict(tiling.runs), tiling.warps))
        warps = next_power_of_two(min(tiling.warps, -(-threads // WARP)))
        stages = tiling.stages if self.target.has_registers_to_spare else 1
        return replace(tiling, whole=whole, warps=warps, stages=stages)

    def _is_regular(self, tiling: Tiling) -> bool:
        """Threads meet by the bits of their numbers, so where they do, they have to count a power of two."""
        if not self.places_threads:
            return all(is_power_of_two(block) for _, block in tiling.blocks)
        placed = place(dict(tiling.blocks), dict(tiling.runs), tiling.warps)
        meet = any(placed[index.name].threads > 1 for index in (*self.cluster.rows, *self.cluster.swept))
        return not meet or is_power_of_two(thread_count(placed))

    def _is_legal(self, tiling: Tiling) -> bool:
        cluster, blocks = self.cluster, dict(tiling.blocks)
        if cluster.product:
            return tiling.programs <= 2**16 and is_legal_product(cluster.product, tiling, self.places_threads)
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

    def _is_sensible(self, tiling: Tiling) -> bool:
        blocks = dict(tiling.blocks)
        fits = all(
            blocks[i.name] <= min(next_power_of_two(self._size(i)), LONGEST_WHOLE_ROW) or i.name in self.listed
            for i in self.profile.axes
        )
        return fits or tiling.blocks == self._default.blocks
