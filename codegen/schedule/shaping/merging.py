"""Two axes that every access walks as one run of memory become one, so that a 7 x 7 image is a row of 49."""

from dataclasses import replace
from itertools import permutations

from codegen.ir.nodes import ZERO, Expr, Index, Load, Reduce, lift
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, is_plain, rewrite
from codegen.schedule.analysis.access import access_pattern
from codegen.schedule.cluster import Cluster, Store
from codegen.schedule.indices import MERGED, is_merged, range_tests
from codegen.schedule.late import both, negated
from codegen.schedule.memory import Memory


def merge_axes(cluster: Cluster, memory: Memory) -> list[Cluster]:
    """The cluster, merged. Where the strides are only expected, it comes twice: for those, and for any others."""
    merged, runs = _with_merged_axes(cluster, memory)
    if not memory.variant.is_late:
        return [merged]
    # Only along the axis of unit stride is a longer run worth a second kernel.
    is_copy = any(
        store.target.tensor in memory.buffers and memory.buffers[store.target.tensor].original
        for store in cluster.stores
    )
    if (
        merged is cluster
        or is_copy
        or not memory.variant.alternatives
        or not is_merged(access_pattern(merged, memory).axes[-1])
    ):
        return [cluster]
    holds = both(*(memory.actual.continues(*run) for run in runs))
    return [
        replace(merged, when=lift(both(cluster.when, holds))),
        replace(cluster, when=lift(both(cluster.when, negated(holds)))),
    ]


def _with_merged_axes(cluster: Cluster, memory: Memory) -> tuple[Cluster, list[tuple[str, int, int, Expr]]]:
    """The cluster with all merges made, and for each merge and tensor: the two axes, and the inner one's extent."""
    # A merged index may need 64 bits, so a kernel that computes many subscripts is better off without.
    if cluster.product or cluster.pairs or cluster.has_fixed_axes or not all(map(is_plain, cluster.loads)):
        return cluster, []
    accesses = [*cluster.loads, *(store.target for store in cluster.stores)]
    for outer, inner in (*permutations(cluster.parallel, 2), *permutations(cluster.reduced, 2)):
        involved = [each for each in accesses if outer in each.free or inner in each.free]
        is_one_run = involved and all(_is_one_run(each, outer, inner, memory) for each in involved)
        if is_one_run and (merged := _merged(cluster, outer, inner)):
            runs = [(e.tensor, e.subscripts.index(outer), e.subscripts.index(inner), inner.extent) for e in involved]
            merged, later = _with_merged_axes(merged, memory)
            return merged, [*runs, *later]
    return cluster, []


def _is_one_run(element: Load, outer: Index, inner: Index, memory: Memory) -> bool:
    if outer not in element.subscripts or inner not in element.subscripts:
        return False
    terms, shape = memory.terms(element), memory.shape(element.tensor)
    strides = [[stride for subscript, stride in terms if subscript is index] for index in (outer, inner)]
    is_whole = not any(test.free & {outer, inner} for test in range_tests(element, shape))
    return (
        is_whole and all(len(each) == 1 for each in strides) and strides[0][0] is simplify(strides[1][0] * inner.extent)
    )


def _merged(cluster: Cluster, outer: Index, inner: Index) -> Cluster | None:
    """The cluster with the two axes as one. None if something other than a subscript uses either."""
    both = Index(outer.name + MERGED + inner.name, simplify(outer.extent * inner.extent))
    places: dict[Expr, Expr] = {outer: ZERO, inner: both}

    def swapped(indices: tuple[Index, ...]) -> tuple[Index, ...]:
        has_both = outer in indices and inner in indices
        return tuple(both if each is inner else each for each in indices if each is not outer) if has_both else indices

    def moved(element: Load) -> Load:
        return replace(element, subscripts=tuple(places.get(each, each) for each in element.subscripts))

    def change(node: Expr) -> Expr:
        if isinstance(node, Reduce):
            return replace(node, indices=swapped(node.indices))
        return moved(node) if isinstance(node, Load) else node

    def changed(store: Store) -> Store:
        store = store.map(lambda expr: simplify(rewrite(expr, change)))
        return replace(store, target=moved(store.target), indices=swapped(store.indices))

    parallel, rows, swept = map(swapped, (cluster.parallel, cluster.reduced, cluster.swept))
    merged = replace(cluster, stores=tuple(map(changed, cluster.stores)), parallel=parallel, reduced=rows, swept=swept)
    left = find(Index, *merged.expressions, *(index for store in merged.stores for index in store.indices))
    return None if outer in left or inner in left else merged
