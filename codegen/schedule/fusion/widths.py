"""The widths of a kernel of pairwise values: the short axes that it reduces for each pair, or that its sums have."""

from dataclasses import replace
from functools import reduce
from operator import mul

from codegen.algebra.pairs import sides_of
from codegen.algebra.terms import Term, term_of
from codegen.ir.nodes import Expr, Index, Reduce, Type, args_of, maximum
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, fresh, rewrite, substitute
from codegen.schedule.analysis.recomputing import pair_sums
from codegen.schedule.cluster import Cluster, Store


def with_widths(cluster: Cluster) -> Cluster:
    """The cluster with its widths. There is one for each extent, so that a tile that two products read is one value."""
    columns = [index for store in cluster.stores for index in store.indices if index not in cluster.parallel]
    widths = {index.extent: index for index in columns}
    taken = {index.name for index in (*cluster.axes, *columns)}
    for node in (node for store in cluster.stores for node in pair_sums(store.value)):
        if (extent := node.indices[0].extent) not in widths:
            widths[extent] = Index(fresh(node.indices[0].name.rstrip("'0123456789") or "c", taken), extent)
            taken.add(widths[extent].name)
    return _along(cluster, widths)


def with_one_width(cluster: Cluster) -> Cluster:
    """The cluster with one width for all, for a kernel whose threads lie the same way in every value."""
    if len(cluster.widths) < 2:
        return cluster
    longest = Index(cluster.widths[0].name, simplify(reduce(maximum, (width.extent for width in cluster.widths))))
    return _along(cluster, {width.extent: longest for width in cluster.widths})


def _along(cluster: Cluster, widths: dict[Expr, Index]) -> Cluster:
    """The cluster over these widths. A sum over one that is longer than its own gets a test."""

    def renamed(node: Expr) -> Expr:
        node = _with_cheap_scales(node)
        if not (isinstance(node, Reduce) and sides_of(node) and node.indices[0] not in cluster.reduced):
            return node
        old, new = node.indices[0], widths[node.indices[0].extent]
        body, where = (substitute(part, {old: new}) for part in (node.body, node.where))
        return replace(node, indices=(new,), body=body, where=all_of([simplify(new < old.extent), where]))

    def moved(store: Store) -> Store:
        own: dict[Index, Expr] = {i: widths[i.extent] for i in store.indices if i not in cluster.parallel}
        changed = store.map(lambda expr: simplify(rewrite(substitute(expr, own), renamed)))
        return replace(changed, indices=tuple(widths[i.extent] if i in own else i for i in store.indices))

    return replace(cluster, stores=tuple(map(moved, cluster.stores)), widths=tuple(dict.fromkeys(widths.values())))


def _with_cheap_scales(node: Expr) -> Expr:
    """A rewrite that gathers a pairwise value's scales, so that each pair costs one product for all of them."""
    if not (args_of(node, "mul") or args_of(node, "div")) or node.type != Type.FLOAT or not pair_sums(node):
        return node
    term = term_of(node, whole=lambda factor: not pair_sums(factor))
    divisors = reduce(mul, (term_of(each, whole=lambda factor: factor.free < node.free) for each in term.below), Term())
    few, others = divisors.split(lambda factor: factor.free < node.free)
    if not few and sum(each.on_host for each in term.above) < 2:
        return node
    return Term((*term.above, *(1.0 / each for each in few.above), *divisors.below), others.above).value
