"""A product in its final form: each of its three sides is one index, so a convolution is a matrix product too."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import mul

from codegen.ir.nodes import Expr, Index, Load, Reduce, Type
from codegen.ir.simplify import simplify
from codegen.ir.walk import Names, find, product, substitute
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.analysis.access import stride_ranks
from codegen.schedule.analysis.contraction import LONG_SIDE, Factors, is_narrow
from codegen.schedule.cluster import Cluster, Product
from codegen.schedule.late import Late, estimate
from codegen.schedule.memory import Memory, Operands, digits


def as_matrices(
    cluster: Cluster, found: Sequence[Factors], types: Operands, in_vectors: Late, memory: Memory
) -> Cluster:
    """The cluster with one index for each of m, n and k, which counts in the order of memory."""
    own_left, own_right = found[0].own(cluster.parallel)
    stored = stride_ranks([cluster.stores[-1].target], memory)
    unit = min(stored, key=stored.__getitem__, default=None)
    sizes = [math.prod(estimate(index.extent) for index in side) for side in (own_left, own_right)]
    # The longer side is m. Of two long ones, n is that along which the results lie.
    are_long = min(sizes) >= 4 * LONG_SIDE and len(own_left) == len(own_right) == 1
    are_long &= memory.variant.free_layouts or not memory.variant.is_late
    # Only the left factor can stay in registers.
    narrow = [is_narrow(side, cluster.reduced, memory) for side in found[0]]
    is_left_shorter = unit in own_left if are_long else sizes[0] < sizes[1]
    if narrow[1] if narrow[0] != narrow[1] else is_left_shorter:
        found, own_left, own_right = [each.turned for each in found], own_right, own_left
    left, right = (stride_ranks(_tables_last(find(Load, *side)), memory) for side in zip(*found, strict=True))
    taken = Names(index.name for index in find(Index, *cluster.expressions))
    parts: dict[Index, Expr] = {}
    last: dict[Index, Index] = {}  # the index in which neighbours along a side differ

    def flat(name: str, group: Sequence[Index], ranks: Mapping[Index, float]) -> Index:
        ordered = sorted(group, key=lambda index: -ranks.get(index, math.inf))
        extents = [index.extent for index in ordered]
        index = ordered[0] if len(ordered) == 1 else Index(taken.take(name), simplify(product(extents)))
        parts.update(zip(ordered, digits(index, extents), strict=True))
        last[index] = ordered[-1]
        return index

    m, n, olds = flat("m", own_left, left), flat("n", own_right, right), cluster.reductions
    ks = {rows: flat("k", rows, right | left) for rows in dict.fromkeys(old.indices for old in olds)}
    parallel = (*(index for index in cluster.parallel if index not in parts), m, n)
    markers = {old: Load(f"#{at}", (), Type.FLOAT) for at, old in enumerate(olds)}
    new = {
        markers[old]: Reduce("sum", (ks[old.indices],), mul(*(simplify(substitute(side, parts)) for side in factors)))
        for old, factors in zip(olds, found, strict=True)
    }

    def flatten(expr: Expr) -> Expr:
        return replace_nodes(simplify(substitute(replace_nodes(expr, markers), parts)), new)

    stores = tuple(replace(store.map(flatten), indices=parallel) for store in cluster.stores)
    left_along_k, right_along_k = (
        min(ranks, key=ranks.__getitem__, default=m) in cluster.reduced for ranks in (left, right)
    )
    rows = tuple(ks.values())
    along_m = stored.get(last[m], math.inf) < stored.get(last[n], math.inf)
    shape = Product(m, n, rows, (left_along_k, right_along_k), along_m, in_vectors, types.dtype, types.tf32)
    return replace(cluster, parallel=parallel, reduced=rows, stores=stores, product=shape)


def _tables_last(loads: Sequence[Load]) -> list[Load]:
    """A table that picks rows says nothing of how the factor lies."""
    tables = find(Load, *(at for load in loads for at in load.subscripts))
    return sorted(loads, key=tables.__contains__)
