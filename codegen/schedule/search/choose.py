"""Choosing the schedule of a call: how it is fused, and a tiling for each kernel."""

from collections.abc import Iterator
from functools import partial

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.op import Op
from codegen.ir.spec import Blocks
from codegen.ir.walk import allow_deep_recursion
from codegen.schedule.analysis.access import access_pattern
from codegen.schedule.analysis.descriptors import boxes_of
from codegen.schedule.cluster import Cluster
from codegen.schedule.device import DEFAULT_CARD, Device
from codegen.schedule.indices import parts_of
from codegen.schedule.late import estimate
from codegen.schedule.memory import Memory
from codegen.schedule.search.cost import ways_to_compute
from codegen.schedule.search.joins import has_short_columns, is_starved, is_unshared
from codegen.schedule.shaping.passes import fuse
from codegen.schedule.shaping.split import planned_sizes, split_reductions
from codegen.schedule.targets import TARGETS
from codegen.schedule.tiling import EVERY_JOIN, Fusion, Schedule, Tiling, with_joins
from codegen.schedule.tilings.builder import TilingContext
from codegen.schedule.tilings.pinned import listed_blocks
from codegen.schedule.tilings.space import TilingSpace
from codegen.schedule.variant import Values, Variant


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
    while True:
        spaces = _spaces(op, variant, values, target, blocks, schedule, device)
        space = next((each for each in spaces if each.name not in dict(schedule.tilings)), None)
        if space is None:
            return schedule
        schedule = schedule.with_tiling(space.name, space.first(known.get(space.name)))


def neighbours(
    op: Op,
    variant: Variant,
    values: Values,
    target: str,
    blocks: Blocks | None,
    schedule: Schedule,
    device: Device = DEFAULT_CARD,
) -> dict[str, list[Tiling]]:
    """For each kernel, the legal tilings that are one step away from its own."""
    tilings = dict(schedule.tilings)
    spaces = _spaces(op, TARGETS[target].restrict(variant), values, target, blocks, schedule, device)
    return {space.name: space.around(tilings.get(space.name) or space.first(None)) for space in spaces}


def _best_fusion(op: Op, variant: Variant, values: Values, device: Device, pairs: Fusion) -> Fusion:
    """The form with those kinds of join that pay at these sizes wherever they occur."""

    def row_axes(cluster: Cluster) -> int:
        return sum(len(parts_of(row)) for row in cluster.reduced)

    size, fused = partial(estimate, values=values), fuse(op, variant, with_joins(pairs, EVERY_JOIN))
    memory = Memory(op, variant, fused.buffers)
    unshared = list(filter(is_unshared, fused.clusters))
    starved = [row_axes(cluster) for cluster in unshared if is_starved(access_pattern(cluster, memory), size, device)]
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
) -> Iterator[TilingSpace]:
    fused = fuse(op, variant, schedule.fusion)
    split = split_reductions(fused, schedule)
    memory = Memory(op, variant, split.buffers)
    unsplit = {cluster.name: cluster for cluster in fused.clusters}
    tilings, known = dict(schedule.tilings), None if values is None else dict(values)
    for cluster in split.clusters:
        if known is not None:
            known |= planned_sizes(cluster, tilings.get(cluster.name), known)
        listed = listed_blocks(op, cluster, blocks) if cluster.name in unsplit else {}
        pattern = access_pattern(unsplit.get(cluster.name, cluster), memory)
        item_size = ITEM_SIZES.get((pattern.largest is not None and memory.dtype(pattern.largest)) or "", 4)
        size, places_threads = partial(estimate, values=known), TARGETS[target].places_threads
        vector = 2 if cluster.product else pattern.vector
        context = TilingContext(
            size, known is not None, vector, item_size, device, places_threads, writes_out=TARGETS[target].is_shader
        )
        yield TilingSpace(pattern, context, TARGETS[target], listed, boxes_of(pattern.cluster, memory))
