"""Running the kernels that write and read stored weights once for each chunk, so that only a chunk is in memory."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from codegen.ir import facts
from codegen.ir.nodes import Expr, Index, Load, Reduce, Symbol, Type, ceildiv, maximum, select
from codegen.ir.op import Size
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import (
    Names,
    all_of,
    product,
    rewrite,
    substitute,
    sum_of,
    tensors_read,
)
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.cluster import Cluster, Fused, HostLoop, Store
from codegen.schedule.memory import Memory, Temporary

_STEP = 256  # divides a chunk's length, so that no tile lies in two
_FEWEST = 2**25  # elements; a smaller chunk would leave the card idle


def in_chunks(fused: Fused, weights: Collection[str], memory: Memory) -> Fused:
    """The kernels that write or read the weights run once for each chunk of their last axis, if their order allows."""
    weights = [name for name in weights if name in fused.buffers]
    axes = {cluster.name: _axis(cluster, weights) for cluster in fused.clusters if _elements(cluster, weights)}
    extents = {fused.buffers[name].shape[-1] for name in weights}
    if len(extents) != 1 or any(axis is None for axis in axes.values()):
        return fused
    before, inside, after = list[Cluster](), list[Cluster](), list[Cluster]()
    for cluster in fused.clusters:
        waits = not tensors_read(*cluster.expressions).isdisjoint(_written([*inside, *after]) - set(weights))
        if waits and cluster.name in axes:
            return fused
        (inside if cluster.name in axes else after if waits else before).append(cluster)

    (stop,) = extents
    elements = sum_of(*(product(memory.shape(each.name)) for each in memory.op.forward_tensors))
    room = maximum(elements // 2, _FEWEST)
    others = maximum(product(fused.buffers[weights[0]].shape[:-1]), 1)
    count = maximum(ceildiv(stop, maximum(room // others, _STEP)), 1)
    length = Size(
        Symbol(facts.plan_name("chunk"), least=_STEP, most=2**30, step=_STEP),
        maximum(ceildiv(stop, count * _STEP), 1) * _STEP,
    )
    start = Symbol(facts.plan_name("chunk_start"), least=0, most=int(interval(stop).hi), step=_STEP)
    host_loop = HostLoop(start, length.symbol, maximum(stop, 1), before=(length,))  # a sum of no terms is stored too
    buffers = dict(fused.buffers)
    buffers |= {name: replace(buffers[name], shape=(*buffers[name].shape[:-1], length.symbol)) for name in weights}
    names = fused.names()
    looped = [
        _of_a_chunk(each, axis, host_loop, weights, buffers, names)
        for each in inside
        if (axis := axes[each.name]) is not None
    ]
    return replace(fused, clusters=(*before, *looped, *after), buffers=buffers)


def _elements(cluster: Cluster, weights: Collection[str]) -> list[Load]:
    return [each for each in (*cluster.loads, *(store.target for store in cluster.stores)) if each.tensor in weights]


def _written(clusters: Sequence[Cluster]) -> set[str]:
    return {store.target.tensor for cluster in clusters for store in cluster.stores}


def _axis(cluster: Cluster, weights: Collection[str]) -> Index | None:
    """The kernel's own axis along the weights' last, if it can be cut."""
    axis, *others = {each.subscripts[-1] for each in _elements(cluster, weights)}
    if others or not isinstance(axis, Index) or axis not in cluster.axes or cluster.part is not None:
        return None
    if axis in cluster.reduced:
        is_one_sum = len(cluster.reductions) == 1 and cluster.reductions[0].kind == "sum"
        return axis if is_one_sum and not cluster.stores_along_rows else None
    return axis if all(axis in store.indices for store in cluster.stores) else None


def _of_a_chunk(
    cluster: Cluster,
    axis: Index,
    host_loop: HostLoop,
    weights: Collection[str],
    buffers: dict[str, Temporary],
    names: Names,
) -> Cluster:
    """The cluster for one chunk of the axis. A sum along it keeps its total in a buffer until the last chunk."""
    inner = Index(axis.name, host_loop.length)
    position = simplify(host_loop.start + inner)

    def within(node: Expr) -> Expr:
        is_weight = isinstance(node, Load) and node.tensor in weights
        return node.with_children([*node.children[:-1], inner]) if is_weight else node

    def moved(expr: Expr) -> Expr:
        return simplify(rewrite(substitute(expr, {axis: position}), within))

    def swapped(indices: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(inner if index is axis else index for index in indices)

    stores = []
    if axis in cluster.reduced:
        (old,) = cluster.reductions
        kept = Load(names.take(f"{cluster.name}_so_far"), cluster.parallel, Type.FLOAT)
        buffers[kept.tensor] = Temporary(tuple(index.extent for index in cluster.parallel))
        own = Reduce("sum", swapped(old.indices), moved(old.body), moved(old.where))
        total = own + select(host_loop.start > 0, kept, 0.0)
        is_last = simplify(host_loop.start + host_loop.length >= host_loop.stop)
        stores = [
            replace(s, value=replace_nodes(s.value, {old: total}), where=all_of([s.where, is_last]))
            for s in cluster.stores
        ]
        stores.insert(0, Store(kept, cluster.parallel, total, simplify(~is_last)))
    for store in cluster.stores if axis not in cluster.reduced else ():
        changed = replace(store.map(moved), indices=swapped(store.indices))
        if store.target.tensor in weights:  # past the end they are 0, so that sums need no test
            target = Load(store.target.tensor, (*changed.target.subscripts[:-1], inner), Type.FLOAT)
            changed = replace(
                changed, target=target, value=simplify(select(position < axis.extent, changed.value, 0.0))
            )
        stores.append(changed)
    return replace(
        cluster,
        parallel=swapped(cluster.parallel),
        reduced=swapped(cluster.reduced),
        stores=tuple(stores),
        host_loop=host_loop,
    )
