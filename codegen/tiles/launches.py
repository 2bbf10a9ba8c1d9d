"""The host plan of a fused op: its kernels in order, with their grids, their workspace and their guards."""

import textwrap
from functools import reduce
from operator import or_

from codegen.ir import facts
from codegen.ir.nodes import FALSE, TRUE, Expr, Reduce, Symbol, maximum, minimum
from codegen.ir.op import Op, Size
from codegen.ir.printer import format_definitions, name_repeats
from codegen.ir.simplify import simplify
from codegen.ir.walk import fresh, product, tensors_read
from codegen.schedule.cluster import Cluster, Fused, is_part
from codegen.schedule.defaults import default_tiling
from codegen.schedule.memory import Memory
from codegen.schedule.profile import profile
from codegen.schedule.split import most_parts, split_reductions, tile_count
from codegen.schedule.targets import Target
from codegen.schedule.tiling import Schedule
from codegen.schedule.variant import Variant, guards
from codegen.tiles.kernel import Pointer
from codegen.tiles.lower import lower
from codegen.tiles.plan import Buffer, Launch, Plan

_COMMENT_LINES = 24


def plan_launches(op: Op, variant: Variant, fused: Fused, schedule: Schedule, target: Target, prefix: str) -> Plan:
    fused = split_reductions(fused, schedule)
    memory = Memory(op, variant, fused.buffers)
    conditions, sizes, launches = guards(op, variant), [], list[Launch]()
    needed = _when_needed(op, variant, fused)
    for cluster in fused.clusters:
        tiling = dict(schedule.tilings).get(cluster.name) or default_tiling(profile(cluster, memory), None, False)
        blocks = dict(tiling.blocks)
        conditions += [simplify(row.extent <= blocks[row.name]) for row in cluster.rows if row.name in tiling.whole]
        programs = tile_count(cluster.grid, tiling)
        if cluster.part is not None:
            # One part even for no elements, so that the result is the identity.
            share = minimum(tile_count(cluster.swept, tiling), most_parts(cluster, tiling))
            assert isinstance(cluster.part.extent, Symbol)
            sizes.append(Size(cluster.part.extent, simplify(maximum(share, 1))))
            programs = product([programs, cluster.part.extent])
        name = prefix if len(fused.clusters) == 1 else f"{prefix}_{cluster.name.replace('.', '_')}"
        name = fresh(name, [launch.kernel.name for launch in launches])
        kernel = lower(cluster, tiling, memory, target, fused.labels, name, _comment(cluster, fused, op))
        launches.append(Launch(kernel, programs, needed[cluster.name]))
    dtypes = {p.name: p.dtype for launch in launches for p in launch.kernel.parameters if isinstance(p, Pointer)}
    buffers = [
        Buffer(name, dtype, product(each.shape)) for name, each in fused.buffers.items() if (dtype := dtypes.get(name))
    ]
    return Plan(tuple(each for each in conditions if each is not TRUE), tuple(sizes), tuple(buffers), tuple(launches))


def _when_needed(op: Op, variant: Variant, fused: Fused) -> dict[str, Expr]:
    """A kernel is skipped if all that it leads to is gradients that nobody wants."""
    wanted: dict[str, Expr] = {
        t.name: facts.present(t.name) if t.name in variant.optional else TRUE for t in op.outputs
    }
    needed = {}
    for cluster in reversed(fused.clusters):
        needed[cluster.name] = simplify(reduce(or_, [wanted.get(s.target.tensor, FALSE) for s in cluster.stores]))
        for name in tensors_read(*cluster.expressions):
            wanted[name] = wanted.get(name, needed[cluster.name]) | needed[cluster.name]
    return needed


def _comment(cluster: Cluster, fused: Fused, op: Op) -> tuple[str, ...]:
    """The definitions that the kernel computes, inlined ones included."""
    finishes = any(is_part(row) for row in cluster.rows)
    shown = {name.removesuffix("_parts") for name in cluster.members}
    elsewhere = {name for each in fused.clusters for name in each.members} - shown
    for definition in reversed(list(fused.sources.values())):
        if definition.name in shown and not (finishes and isinstance(definition.value, Reduce)):
            shown |= tensors_read(*definition.expressions) - elsewhere
    definitions = name_repeats([each for name, each in fused.sources.items() if name in shown], fused.sources)
    text = format_definitions(definitions, op.groups, limit=600)
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 110, subsequent_indent="    ")]
    note = ["Each program leaves a partial result, which a later kernel combines."] * any(
        map(cluster.is_partial, cluster.stores)
    )
    note += ["Combines the partial results in a fixed order."] * finishes
    note += [f"{cluster.reason.capitalize()}."] * (not lines)
    return (*note, *lines[:_COMMENT_LINES], *["..."] * (len(lines) > _COMMENT_LINES))
