"""Giving a kernel a fixed number of programs, which sweep its tiles: to share a reduction, or to keep a small read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.algebra.online import rescaled_by
from codegen.ir.nodes import Expr, Index, Load, Reduce, Symbol, ceildiv, eq, lift
from codegen.ir.op import Size
from codegen.ir.primitives import apply
from codegen.ir.reductions import as_shift
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, find, product
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.cluster import Cluster, Fused, Store, takes_one_pass
from codegen.schedule.fusion.widths import with_one_width
from codegen.schedule.indices import is_part, part_index
from codegen.schedule.labels import structure_hash
from codegen.schedule.late import cdiv, estimate, is_late, most, over, settled
from codegen.schedule.memory import Temporary
from codegen.schedule.tiling import Schedule, Tiling
from codegen.schedule.variant import Values

FINISH = ".finish"  # ends the name of a kernel that combines parts


def can_split(cluster: Cluster) -> bool:
    """Whether programs can share the rows: the kernel is one pass over them, whose parts can be combined."""
    if cluster.part is not None or not cluster.reduced or cluster.has_fixed_axes or any(map(is_part, cluster.reduced)):
        return False
    if cluster.pairs:
        axis = shared_axis(cluster)
        has_its_loop = axis is cluster.pairs.n or all(node.indices == cluster.reduced for node in cluster.totals)
        return has_its_loop and axis.extent.on_host and all(node.kind != "argmax" for node in cluster.totals)
    one_pass = all(takes_one_pass(node, cluster.reduced) for node in cluster.reductions)
    return one_pass and bool(cluster.reductions) and not cluster.passes_again


def shared_axis(cluster: Cluster) -> Index:
    """The axis along which programs may share a kernel of pairs: n, or where they keep both sides, the first row."""
    assert cluster.pairs
    return cluster.reduced[0] if cluster.reduced and cluster.pairs.n not in cluster.reduced else cluster.pairs.n


def reuse_axes(cluster: Cluster) -> tuple[Index, ...]:
    """The parallel axes along which a read stays put. A program that sweeps them makes that read once."""
    if cluster.part is None and any(store.tallied for store in cluster.stores):
        return cluster.parallel  # and so it empties its tally once
    if cluster.keeps_its_indices:
        return ()
    missed = [
        tuple(index for index in cluster.parallel if index not in load.free) for load in cluster.loads if load.free
    ]
    # Of equals, the outer axes: threads differ along the inner ones, so those reads cost most.
    return max(missed, key=lambda axes: (len(axes), [index in axes for index in cluster.parallel]), default=())


def sweeps_for_reuse(cluster: Cluster, tiling: Tiling) -> bool:
    return len(tiling.whole) == len(cluster.reduced) and bool(reuse_axes(cluster))


def tile_count(indices: Sequence[Index], tiling: Tiling) -> Expr:
    blocks = dict(tiling.blocks)
    pairs = [(index.extent, blocks[index.name]) for index in indices]
    return product(lift(cdiv(size, by)) if is_late(by) else simplify(ceildiv(size, by)) for size, by in pairs)


def most_parts(cluster: Cluster, tiling: Tiling) -> Expr:
    """How many programs may share each tile of the grid."""
    return lift(most(over(tiling.programs, most(settled(tile_count(cluster.grid, tiling)), 1)), 1))


def part_counts(cluster: Cluster, tiling: Tiling) -> Iterator[Size]:
    """The numbers of a recurrence's partial results: one for each tile, and so none if an axis is empty."""
    for part, axes in cluster.recurrence.parts if cluster.recurrence else ():
        assert isinstance(part.extent, Symbol)
        yield Size(part.extent, tile_count(axes, tiling))


def planned_sizes(cluster: Cluster, tiling: Tiling | None, values: Values) -> dict[str, int]:
    """What the host plan works out, by symbol: the length of its chunks, and the most parts that it has."""
    host_loop, known = cluster.host_loop, dict[str, int]()
    if host_loop:
        first_turn = {**values, host_loop.start.name: 0}
        known |= {
            size.symbol.name: estimate(size.value, first_turn) for size in (*host_loop.before, *host_loop.each_turn)
        }
    if tiling:
        known |= {size.symbol.name: estimate(size.value, values) for size in part_counts(cluster, tiling)}
    if tiling and cluster.part is not None:
        known[find(Symbol, cluster.part)[0].name] = estimate(most_parts(cluster, tiling), {**values, **known})
    return known


def split_reductions(fused: Fused, schedule: Schedule) -> Fused:
    """Splits each cluster whose tiling has `programs`."""
    tilings, clusters = dict(schedule.tilings), []
    for cluster in fused.clusters:
        tiling = tilings.get(cluster.name)
        if tiling and tiling.programs != 0 and sweeps_for_reuse(cluster, tiling):
            cluster = replace(cluster, swept=reuse_axes(cluster), part=part_index(cluster.name))
        if tiling and tiling.programs != 0 and can_split(cluster):
            fused, shared, finish = split(fused, cluster)
            clusters += [shared, finish]
        else:
            clusters.append(cluster)
    return replace(fused, clusters=tuple(clusters))


def split(fused: Fused, cluster: Cluster, optional: bool = False) -> tuple[Fused, Cluster, Cluster]:
    """`fused` with buffers for the partial results, the cluster that leaves those, and the one that combines them.

    If `optional`, the first cluster stores the results itself where there is only one part.
    """
    part, buffers, taken = part_index(cluster.name), dict(fused.buffers), fused.names()
    partials: list[Store] = []
    totals: dict[Reduce, Reduce] = {}
    for node in cluster.totals:
        indices = tuple(index for index in (*cluster.parallel, *cluster.widths) if index in node.free)
        if cluster.product and cluster.product.stored_along_m:
            indices = (*indices[:-2], cluster.product.n, cluster.product.m)
        wish = f"{cluster.members[min(len(totals), len(cluster.members) - 1)]}_parts"
        name = taken.take(wish)
        buffers[name] = Temporary(tuple(index.extent for index in (part, *indices)))
        partials.append(Store(Load(name, (part, *indices), node.type), indices, node))
        term: Expr = partials[-1].target
        if rescaling := rescaled_by(node):
            top = totals[rescaling[0]]
            term *= apply(rescaling[1], top.body - as_shift(top))
        totals[node] = Reduce(node.kind, (part,), term, default=node.default)
    names = {
        structure_hash(total): each.target.tensor.removesuffix("_parts")
        for total, each in zip(totals.values(), partials, strict=True)
    }
    passing = [store for store in cluster.stores if cluster.is_along_rows(store)]
    finals = [store for store in cluster.stores if store not in passing]
    stores = tuple(replace(store, value=replace_nodes(store.value, totals)) for store in finals)
    if optional:
        partials = [replace(s, where=part.extent > 1) for s in partials]
        partials += [replace(s, where=all_of([s.where, eq(part.extent, 1)]), final=True) for s in finals]
    reason = f"it combines the parts of {cluster.name}, in a fixed order"
    shared = replace(cluster, stores=(*passing, *partials), part=part)
    finish = Cluster(cluster.name + FINISH, cluster.parallel, (part,), stores, (), reason)
    finish = replace(finish, widths=cluster.widths, host_loop=cluster.host_loop)
    if cluster.pairs:
        shared, finish = replace(shared, swept=(shared_axis(cluster),)), with_one_width(finish)
        stored = tuple(width for width in finish.widths if any(width in store.indices for store in finish.stores))
        finish = replace(finish, parallel=(*finish.parallel, *stored), widths=())
    else:
        shared = replace(shared, parallel=cluster.axes, reduced=(), swept=cluster.reduced)
    return replace(fused, buffers=buffers, labels={**names, **fused.labels}), shared, finish
