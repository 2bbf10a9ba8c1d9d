"""The host plan of a fused op whose schedule is known: its kernels in order, with their workspace and their guards."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby
from operator import or_

from codegen.ir import facts
from codegen.ir.nodes import FALSE, TRUE, Expr, Load, Reduce, Symbol, Type, lift, maximum, minimum
from codegen.ir.op import Op, Size, in_rounds
from codegen.ir.printer import format_definitions, name_repeats
from codegen.ir.simplify import simplify
from codegen.ir.walk import bind_symbols, conjuncts, fresh, product, tensors_read
from codegen.schedule.analysis.descriptors import boxes_of
from codegen.schedule.cluster import Cluster, Fused, HostLoop
from codegen.schedule.indices import is_part
from codegen.schedule.labels import structure_hash
from codegen.schedule.late import is_late
from codegen.schedule.memory import Memory
from codegen.schedule.shaping.split import most_parts, part_counts, split_reductions, tile_count
from codegen.schedule.targets import Target
from codegen.schedule.tiling import Schedule, Tiling
from codegen.schedule.variant import NARROW_SIZE, Variant, guards
from codegen.tiles.kernel import SCRATCH, SCRATCH_BYTES
from codegen.tiles.lower import Lowering, for_memory
from codegen.tiles.lower_boxes import BoxLowering
from codegen.tiles.lower_nests import NestLowering
from codegen.tiles.lower_pairs import PairLowering
from codegen.tiles.lower_products import ProductLowering
from codegen.tiles.lower_steps import StepLowering
from codegen.tiles.plan import Buffer, Launch, Plan, Repeat, Step, nested
from codegen.tiles.positions import largest

_COMMENT_LINES = 24


def plan_launches(op: Op, variant: Variant, fused: Fused, schedule: Schedule, target: Target, prefix: str) -> Plan:
    fused = split_reductions(fused, schedule)
    memory, needed = Memory(op, variant, fused.buffers), when_needed(op, variant, fused)
    conditions, steps, names = guards(op, variant), list[tuple[list[Expr | Repeat], Step]](), list[str]()
    positions: list[Expr] = []
    parts: dict[str, Expr] = {}
    for cluster in fused.clusters:
        tiling = dict(schedule.tilings)[cluster.name]
        blocks = dict(tiling.blocks)
        names.append(fresh(prefix if len(fused.clusters) == 1 else f"{prefix}_{cluster.name.replace('.', '_')}", names))
        *preparing, launch = steps_of(cluster, tiling, fused, memory, target, names[-1])
        assert isinstance(launch, Launch)
        loop: list[Expr | Repeat] = [*loop_of(cluster)]
        if cluster.host_loop and cluster.host_loop.start.name not in parts:
            steps += [([*within], step) for within, step in steps_of_a_loop(cluster.host_loop, memory)]
            parts |= loop_bounds(cluster.host_loop)
        whole = [row for row in cluster.axes if row.name in tiling.whole]
        conditions += [simplify(bind_symbols(row.extent, parts) <= blocks[row.name]) for row in whole]
        if _lowering(cluster, tiling) is BoxLowering and (boxes := boxes_of(cluster, memory)):
            conditions += conjuncts(simplify(bind_symbols(lift(boxes.holds), parts)))
        if (sort := cluster.sort) is not None and blocks[sort.axis.name] < sort.run:
            conditions.append(simplify(sort.axis.extent <= blocks[sort.axis.name]))
        steps += [*(([*loop], each) for each in preparing), ([*loop, *conjuncts(needed[cluster.name])], launch)]
        parts |= {each.symbol.name: bind_symbols(each.value, parts) for each in preparing if isinstance(each, Size)}
        positions += [bind_symbols(bound, parts) for bound in launch.kernel.positions]
    conditions += [bound <= NARROW_SIZE for bound in largest(positions)]
    return Plan(tuple(each for each in conditions if each is not TRUE), nested(steps))


def loop_of(cluster: Cluster) -> list[Repeat]:
    host_loop = cluster.host_loop
    return [Repeat(host_loop.start, host_loop.stop, host_loop.length)] if host_loop else []


def loop_bounds(host_loop: HostLoop) -> dict[str, Expr]:
    """The most that each of the loop's numbers can be."""
    last = {host_loop.start.name: host_loop.stop}
    return last | {
        size.symbol.name: bind_symbols(size.value, last) for size in (*host_loop.before, *host_loop.each_turn)
    }


def steps_of_a_loop(host_loop: HostLoop, memory: Memory) -> Iterator[tuple[list[Repeat], Step]]:
    """The steps that come before the first kernel of a host loop, each with the loops that it is in."""
    before: list[Step] = [*host_loop.before, *_buffers(host_loop.carried, memory)]
    yield from (([], step) for step in before)
    yield from (([Repeat(host_loop.start, host_loop.stop, host_loop.length)], size) for size in host_loop.each_turn)


def _buffers(elements: Sequence[Load], memory: Memory) -> Iterator[Buffer]:
    for element in {each.tensor: each for each in elements}.values():
        if buffer := memory.buffers.get(element.tensor):
            dtype = memory.dtype(element) or buffer.dtype
            dtype = facts.REAL if dtype == "wide" and element.type == Type.FLOAT else dtype
            assert dtype is not None
            named = facts.named_dtype(dtype) if isinstance(dtype, str) else dtype
            yield Buffer(element.tensor, named, product(buffer.shape))


def steps_of(
    cluster: Cluster, tiling: Tiling, fused: Fused, memory: Memory, target: Target, name: str
) -> Iterator[Step]:
    """How many programs share a reduction, the buffers that the kernel is the first to write, and last its launch."""
    programs = tile_count(cluster.grid, tiling)
    if cluster.part is not None:
        # One part even for no elements, so that the result is the identity.
        share = minimum(tile_count(cluster.swept, tiling), most_parts(cluster, tiling))
        assert isinstance(cluster.part.extent, Symbol)
        yield Size(cluster.part.extent, maximum(share, 1))
        programs = product([programs, cluster.part.extent])
    yield from part_counts(cluster, tiling)
    carried = {each.tensor for each in cluster.host_loop.carried} if cluster.host_loop else set()
    yield from _buffers([s.target for s in cluster.stores if not (s.adds or s.target.tensor in carried)], memory)
    # Sums of one value over different axes have one outline, so a kernel's own results come first.
    results = {s.target.tensor.removesuffix("_parts"): s.value for s in cluster.stores if isinstance(s.value, Reduce)}
    own = {structure_hash(value): result for result, value in results.items() if result in fused.sources}
    kind = _lowering(cluster, tiling)
    lowering = kind(for_memory(cluster, memory), tiling, memory, target, {**fused.labels, **own})
    kernel = lowering.kernel(name, _comment(cluster, fused, memory.op))
    if kind is BoxLowering:
        programs = minimum(programs, tiling.resident)
        yield Buffer(SCRATCH, facts.named_dtype("uint8"), lift(tiling.resident) * SCRATCH_BYTES)
    yield Launch(kernel, programs)


def _lowering(cluster: Cluster, tiling: Tiling) -> type[Lowering]:
    forms: list[tuple[object, type[Lowering]]] = [
        (cluster.pairs, PairLowering),
        (cluster.recurrence, StepLowering),
        (cluster.phases, NestLowering),
        (is_late(tiling.resident) or tiling.resident, BoxLowering),
        (cluster.product, ProductLowering),
    ]
    return next((kind for applies, kind in forms if applies), Lowering)


def when_needed(op: Op, variant: Variant, fused: Fused) -> dict[str, Expr]:
    """For each cluster, when it runs. It is skipped if all that it leads to is gradients that nobody wants."""
    wanted: dict[str, Expr] = {
        t.name: facts.present(t.name) if t.name in variant.optional else TRUE for t in op.outputs
    }
    needed = {}
    loops = [list(run) for _, run in groupby(fused.clusters, lambda cluster: cluster.host_loop)]
    for cluster in reversed([each for run in loops for each in run * (len(run) if run[0].host_loop else 1)]):
        needed[cluster.name] = simplify(reduce(or_, [wanted.get(s.target.tensor, FALSE) for s in cluster.stores]))
        # A kernel that runs for one of its scatters needs the memory of the others too.
        for name in {*tensors_read(*cluster.expressions), *(s.target.tensor for s in cluster.stores if s.adds)}:
            wanted[name] = wanted.get(name, needed[cluster.name]) | needed[cluster.name]
    return needed


def _comment(cluster: Cluster, fused: Fused, op: Op) -> tuple[str, ...]:
    """The definitions that the kernel computes, inlined ones included."""
    finishes = any(is_part(row) for row in cluster.reduced)
    shown = {name.removesuffix("_parts") for name in cluster.members}
    elsewhere = {name for each in fused.clusters for name in each.members} - shown
    for definition in reversed(in_rounds(fused.sources.values())):
        if definition.name in shown and not (finishes and isinstance(definition.value, Reduce)):
            shown |= tensors_read(*definition.expressions) - elsewhere
    definitions = [each for name, each in fused.sources.items() if name in shown]
    definitions = name_repeats(definitions, fused.sources, lambda node: fused.labels.get(structure_hash(node)))
    text = format_definitions(definitions, op.groups, limit=600)
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 110, subsequent_indent="    ")]
    note = ["Each of the `parts` leaves a partial result, which a later kernel combines."] * any(
        map(cluster.is_partial, cluster.stores)
    )
    note += ["Combines the partial results in a fixed order."] * finishes
    note += [f"{cluster.reason.capitalize()}."] * (not lines and not finishes)
    return (*note, *lines[:_COMMENT_LINES], *["..."] * (len(lines) > _COMMENT_LINES))
