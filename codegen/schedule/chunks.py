"""Pairwise values with widths too long to hold. Their weights are stored, a chunk at a time, for plain products."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from codegen.algebra.demand import without_unused_rows
from codegen.algebra.pairs import is_pick
from codegen.algebra.terms import term_of
from codegen.ir.nodes import TRUE, Expr, Index, Load, Reduce, Symbol, Type, ceildiv, maximum, select
from codegen.ir.op import Definition, Op, Size
from codegen.ir.ranges import interval
from codegen.ir.reductions import names_in
from codegen.ir.simplify import simplify
from codegen.ir.spans import exists
from codegen.ir.walk import Names, all_of, conjuncts, loads_in, numbered, product, rewrite, substitute, tensors_read
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.cluster import Chunks, Cluster, Fused, Store
from codegen.schedule.memory import Memory, Temporary

_STEP = 256  # divides a chunk's length, so that no tile lies in two
_FEWEST = 2**25  # elements; a smaller chunk would leave the card idle


def _weights_and_rows(value: Expr, op: Op) -> tuple[tuple[Index, ...], Expr, Expr] | None:
    """For a sum of pairwise weights times rows: the weights' axes in the order that the formula has, and the two."""
    whole = [load for load in loads_in(value) if load.tensor in op.pairwise and not is_pick(load)]
    axes = tuple(
        dict.fromkeys(i for load in whole for at in load.subscripts for i in sorted(at.free, key=lambda i: i.name))
    )
    if not (isinstance(value, Reduce) and value.kind == "sum" and axes and value.where.free <= set(axes)):
        return None
    weights, rows = term_of(value.body).split(lambda factor: factor.free <= set(axes))
    return (axes, weights.value, rows.value) if weights and rows else None


def with_stored_weights(op: Op) -> tuple[Op, list[str]]:
    """Each sum of pairwise weights times rows reads those weights from a definition. Also gives their names."""
    # With the tests of its rows inside each sum, the sums along the two sides have the same weights.
    op = without_unused_rows(op, lambda value: _weights_and_rows(value, op) is not None)
    found, weights, names = list[Definition](), dict[Expr, str](), Names(names_in(op))
    given = {tensor.name for tensor in op.inputs if not (tensor.saved or tensor.upstream)}
    for each in op.definitions:
        if not isinstance(root := each.value, Reduce) or (parts := _weights_and_rows(root, op)) is None:
            found.append(each)
            continue
        axes, left, right = parts
        numbers = numbered(axes)
        own = {simplify(substitute(test, numbers)) for test in conjuncts(root.where)}
        key = select(all_of(sorted(own, key=lambda test: test.digest)), substitute(left, numbers), 0.0)
        if key not in weights:
            weights[key] = names.take("weights")
            found.append(Definition(weights[key], axes, select(root.where, left, 0.0)))
        # 0 times NaN is NaN, so rows are zeroed where no term reads them, but not for a gradient's own tests.
        tests = [test for test in conjuncts(root.where) if tensors_read(test).isdisjoint(op.pairwise)]
        outside = all_of(test for test in tests if test.free.isdisjoint(root.indices))
        moving = [test for test in tests if test not in conjuncts(outside)]
        moving = [
            t
            for t in moving
            if t.free <= right.free or all(e.type != Type.FLOAT or e.tensor in given for e in loads_in(t))
        ]
        lacked = [index for index in axes if index not in right.free and index in all_of(moving).free]
        rows = select(exists(all_of(moving), lacked), right, 0.0) if moving else right
        total = Reduce("sum", root.indices, Load(weights[key], axes, Type.FLOAT) * rows)
        found.append(replace(each, value=total if outside is TRUE else select(outside, total, 0.0)))
    return replace(op, definitions=tuple(found)), list(weights.values())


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
    tensors = [
        product(memory.shape(name))
        for name, each in memory.op.tensors.items()
        if not (each.saved or each.like or each.upstream)
    ]
    room = maximum(sum(tensors[1:], tensors[0]) // 2, _FEWEST)
    others = maximum(product(fused.buffers[weights[0]].shape[:-1]), 1)
    count = maximum(ceildiv(stop, maximum(room // others, _STEP)), 1)
    length = Size(
        Symbol("chunk ", least=_STEP, most=2**30, step=_STEP), maximum(ceildiv(stop, count * _STEP), 1) * _STEP
    )
    start = Symbol("chunk_start ", least=0, most=int(interval(stop).hi), step=_STEP)
    chunks = Chunks(start, length.symbol, maximum(stop, 1), before=(length,))  # a sum of no terms is stored too
    buffers = dict(fused.buffers)
    buffers |= {name: replace(buffers[name], shape=(*buffers[name].shape[:-1], length.symbol)) for name in weights}
    names = Names({*fused.sources, *fused.buffers, *fused.tensors})
    looped = [
        _of_a_chunk(each, axis, chunks, weights, buffers, names)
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
    if axis in cluster.rows:
        is_one_sum = len(cluster.reductions) == 1 and cluster.reductions[0].kind == "sum"
        return axis if is_one_sum and not cluster.stores_along_rows else None
    return axis if all(axis in store.indices for store in cluster.stores) else None


def _of_a_chunk(
    cluster: Cluster, axis: Index, chunks: Chunks, weights: Collection[str], buffers: dict[str, Temporary], names: Names
) -> Cluster:
    """A sum along the axis keeps its total so far in a buffer, and stores its results after the last chunk."""
    inner = Index(axis.name, chunks.length)
    position = simplify(chunks.start + inner)

    def within(node: Expr) -> Expr:
        is_weight = isinstance(node, Load) and node.tensor in weights
        return node.with_children([*node.children[:-1], inner]) if is_weight else node

    def moved(expr: Expr) -> Expr:
        return simplify(rewrite(substitute(expr, {axis: position}), within))

    def swapped(indices: tuple[Index, ...]) -> tuple[Index, ...]:
        return tuple(inner if index is axis else index for index in indices)

    stores = []
    if axis in cluster.rows:
        (old,) = cluster.reductions
        kept = Load(names.take(f"{cluster.name}_so_far"), cluster.parallel, Type.FLOAT)
        buffers[kept.tensor] = Temporary(tuple(index.extent for index in cluster.parallel))
        total = Reduce("sum", swapped(old.indices), moved(old.body), moved(old.where)) + select(
            chunks.start > 0, kept, 0.0
        )
        is_last = simplify(chunks.start + chunks.length >= chunks.stop)
        stores = [
            replace(s, value=replace_nodes(s.value, {old: total}), where=all_of([s.where, is_last]))
            for s in cluster.stores
        ]
        stores.insert(0, Store(kept, cluster.parallel, total, simplify(~is_last)))
    for store in cluster.stores if axis not in cluster.rows else ():
        changed = replace(store.map(moved), indices=swapped(store.indices))
        if store.target.tensor in weights:  # past the end they are 0, so that sums need no test
            target = Load(store.target.tensor, (*changed.target.subscripts[:-1], inner), Type.FLOAT)
            changed = replace(
                changed, target=target, value=simplify(select(position < axis.extent, changed.value, 0.0))
            )
        stores.append(changed)
    return replace(
        cluster, parallel=swapped(cluster.parallel), rows=swapped(cluster.rows), stores=tuple(stores), chunks=chunks
    )
