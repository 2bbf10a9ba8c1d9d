"""The choices of a schedule as host expressions, for a generated file to make at each call."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import ONE, Load, lift
from codegen.ir.op import Op
from codegen.ir.spec import Blocks
from codegen.schedule.analysis.access import AccessPattern, access_pattern
from codegen.schedule.analysis.contraction import SMALLEST_SIDE
from codegen.schedule.analysis.descriptors import boxes_of
from codegen.schedule.analysis.windows import is_short, written_out_taps
from codegen.schedule.cluster import Cluster
from codegen.schedule.device import ANY_CARD, DEFAULT_CARD
from codegen.schedule.indices import is_part
from codegen.schedule.late import Late, both, equal, least, negated, over, pick, settled
from codegen.schedule.memory import Memory
from codegen.schedule.search.cost import ways_to_compute
from codegen.schedule.search.joins import has_short_columns, is_starved, is_unshared
from codegen.schedule.shaping.passes import fuse
from codegen.schedule.shaping.split import FINISH, can_split
from codegen.schedule.targets import Target
from codegen.schedule.tiling import EVERY_JOIN, NO_JOIN, Fusion, Schedule, Tiling, with_joins
from codegen.schedule.tilings.builder import TilingContext
from codegen.schedule.tilings.defaults import default_tiling
from codegen.schedule.tilings.pairs import default_pair_tiling
from codegen.schedule.tilings.pinned import listed_blocks, pinned_tiling
from codegen.schedule.tilings.placement import is_power_of_two
from codegen.schedule.tilings.products import default_product_tiling
from codegen.schedule.tilings.templates import template_tiling
from codegen.schedule.variant import VECTOR_BYTES, Variant

_MOST_PROGRAMS = 2**13  # so that partial results stay within 32-bit offsets


def fusions(op: Op, variants: Sequence[Variant], target: Target) -> Iterator[tuple[Fusion, list[Late]]]:
    """Each way of fusing that some call takes, with its conditions. The variants are those of the layouts, in order."""
    usual, *others = (dict(ways_to_compute(op, variant, settled, DEFAULT_CARD)) for variant in variants)
    for pairs in dict.fromkeys(fusion for ways in (usual, *others) for fusion in ways):
        when = usual.get(pairs, False)
        for number, ways in enumerate(others, 1):
            when = pick(equal(facts.LAYOUT, number), ways.get(pairs, False), when)
        if when is not False:
            yield from ((fusion, [when, more]) for fusion, more in _joins(op, variants, target, pairs))


def _joins(op: Op, variants: Sequence[Variant], target: Target, pairs: Fusion) -> Iterator[tuple[Fusion, Late]]:
    """Every join for the calls in which all of them pay, and for the rest none that leaves a row to one program."""
    every = with_joins(pairs, replace(EVERY_JOIN, column_sums=target.compiles_at_the_call))
    none = with_joins(pairs, NO_JOIN)
    pays: Late = None
    for number, variant in enumerate(variants):
        joined = fuse(op, variant, every)
        memory, unshared = Memory(op, variant, joined.buffers), filter(is_unshared, joined.clusters)
        busy = [negated(is_starved(access_pattern(each, memory), settled, ANY_CARD)) for each in unshared]
        short = [has_short_columns(each, settled) for each in joined.clusters if each.needs_whole_rows]
        own = joined.clusters == fuse(op, variant, none).clusters or both(*busy, *short)
        pays = own if pays is None else pick(equal(facts.LAYOUT, number), own, pays)
    if pays is not False:
        yield every, pays
    if pays is not True:
        yield none, negated(pays)


def late_tiling(
    cluster: Cluster, memory: Memory, target: Target, blocks: Blocks, vector: Late, is_large: bool
) -> tuple[Tiling, TilingContext]:
    """The default tiling as host expressions, and the context, which has names for their parts.

    `vector` is the longest that the sizes and strides allow.
    """
    pattern, size = access_pattern(cluster, memory), _item_size(access_pattern(cluster, memory).largest, memory)
    step = _expected_unit_stride(pattern, memory)
    if not cluster.product:
        vector = pick(equal(step, 1), least(vector, over(VECTOR_BYTES, size)), 1)
    vector = vector if cluster.product or pattern.vector > 1 else 1
    context = TilingContext(settled, True, vector, size, ANY_CARD, False, is_large, is_turned=step > 1)
    if cluster.pairs:
        tiling = default_pair_tiling(cluster, replace(context, places_threads=target.places_threads))
    elif not target.compiles_at_the_call:
        tiling = template_tiling(pattern, context)
    elif cluster.product:
        tiling = default_product_tiling(cluster, cluster.product, context, boxes_of(cluster, memory))
    else:
        tiling = _with_pins(
            pattern, context, {} if cluster.name.endswith(FINISH) else listed_blocks(memory.op, cluster, blocks)
        )
    for index in pattern.axes:
        context.given("parts" if is_part(index) else f"{index.name}_count", settled(index.extent))
    context.given("vector", vector)
    context.given("is_turned", context.is_turned)
    context.given("item_size", size)
    may_be_shared = cluster.part is not None or may_share(cluster, target)
    return tiling if may_be_shared else replace(tiling, programs=0), context


def _with_pins(pattern: AccessPattern, context: TilingContext, listed: Blocks) -> Tiling:
    tiling = default_tiling(pattern, context)
    is_free = not (pattern.cluster.needs_whole_rows or pattern.cluster.has_fixed_axes)
    if is_free and (pinned := pinned_tiling(pattern, context, tiling, listed)):
        tiling = pinned if _may_be_pinned(pinned) else tiling
    return replace(tiling, warps=least(tiling.warps, ANY_CARD.most_warps))


def structures(cluster: Cluster, tiling: Tiling, target: Target) -> Iterator[tuple[Late, str, Tiling]]:
    """The kernels of a cluster whose rows no programs share: when each is taken, a word for its name, its tiling."""
    blocks = dict(tiling.blocks)
    if cluster.pairs:
        yield True, "", tiling
        return
    if cluster.recurrence:
        axis = cluster.recurrence.axis.name
        if (is_scanned := settled(lift(blocks[axis]) > 1)) is not False:
            yield is_scanned, "", tiling
        if is_scanned is not True:
            yield (
                negated(is_scanned),
                "stepwise" * (is_scanned is not False),
                replace(tiling, blocks=(*{**blocks, axis: 1}.items(),)),
            )
        return
    is_whole: Late = cluster.needs_whole_rows
    if (
        cluster.rereads
        and not cluster.phases
        and target.compiles_at_the_call
        and not is_whole
        and not any(map(is_part, cluster.reduced))
    ):
        is_whole = both(*(settled(row.extent) <= blocks[row.name] for row in cluster.reduced))
    if is_whole is not False:
        yield is_whole, "", replace(tiling, whole=tuple(row.name for row in cluster.reduced))
    if is_whole is not True:
        yield negated(is_whole), "looped" * (is_whole is not False), tiling


def may_share(cluster: Cluster, target: Target) -> bool:
    """Whether some call may be worth sharing the rows among programs. A window's never are."""
    is_a_window = all(map(is_short, cluster.reduced)) or (not target.places_threads and written_out_taps(cluster))
    return can_split(cluster) and (bool(cluster.product or cluster.pairs) or not is_a_window)


def tuned_numbers(cluster: Cluster, default: Tiling, tuned: Schedule, target: Target) -> list[int] | None:
    """A tuned tiling in the order of `default.numbers`. None if the tuned call had no kernel that matches this one."""
    found = dict(tuned.tilings).get(cluster.name)
    if found is None or found.programs > _MOST_PROGRAMS or (cluster.part is not None and not found.programs):
        return None
    if cluster.sort is not None:
        return None
    names, blocks = [name for name, _ in default.blocks], dict(found.blocks)
    if cluster.product:
        own = names[-2 - len(cluster.product.ks) :]
        sides = [block for _, block in found.blocks[-len(own) :]]
        is_product = (
            len(sides) == len(own) and min(sides) >= SMALLEST_SIDE and math.prod(blocks.values()) == math.prod(sides)
        )
        by_place = blocks if blocks.keys() >= set(own) else dict(zip(own, sides, strict=False))
        blocks = by_place if is_product else {"": 1}
    lanes = [block for name, block in blocks.items() if all(name != tap.name for tap in written_out_taps(cluster))]
    if not blocks.keys() <= set(names) or not all(map(is_power_of_two, (*lanes, found.warps))):
        return None
    if found.warps > 32 or math.prod(blocks.values()) > (
        2**31 if cluster.pairs else 2**22 if cluster.product else 2**16
    ):
        return None
    programs = found.programs if cluster.part is not None or may_share(cluster, target) else 0
    return [*(blocks.get(name, 1) for name in names), found.warps, found.stages, programs]


def _may_be_pinned(tiling: Tiling) -> bool:
    """Whether the spec's `blocks` are legal, as far as that can be told without the call."""
    elements = math.prod(block for _, block in tiling.blocks if isinstance(block, int))
    return elements <= 2**14 and (not isinstance(tiling.warps, int) or tiling.warps in (1, 2, 4, 8, 16, 32))


def _item_size(element: Load | None, memory: Memory) -> Late:
    if element is None or element.tensor in memory.buffers:
        dtype = element is not None and memory.dtype(element)
        return 2 if dtype is None else ITEM_SIZES.get(dtype or "", 4)
    return ITEM_SIZES.get(memory.dtype(element) or "") or facts.item_size(element.tensor)


def _expected_unit_stride(pattern: AccessPattern, memory: Memory) -> Late:
    """The call's stride for the largest access, along the axis where it is expected to be 1."""
    element = pattern.largest
    if element is None:
        return 1
    units = [axis for axis in range(len(element.subscripts)) if memory.stride(element, axis) is ONE]
    return settled(memory.actual.step(element.tensor, units[-1])[0]) if units else 1
