"""`argsort`: a reduction whose `default` is the place that it asks for. What fails its filter comes last."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from codegen.ir.extremes import extremes
from codegen.ir.nodes import ONE, SORTS, ZERO, Expr, Index, Load, Reduce, Type, eq, maximum, minimum, ne, select
from codegen.ir.op import Definition, Scatter
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, fresh, substitute


def is_sort(node: Expr) -> bool:
    return isinstance(node, Reduce) and node.kind in SORTS


def has_own_places(sort: Reduce) -> bool:
    """Whether its place is an index that nothing else in it has, so that each row is sorted once."""
    place = sort.place
    return isinstance(place, Index) and place.extent.on_host and place not in replace(sort, default=None).free


def with_own_places(sort: Reduce) -> Reduce:
    """The sort with a new index as its place, which runs over all places that it may be asked for."""
    if has_own_places(sort):
        return sort
    count, ends = sort.indices[0].extent, extremes(simplify(sort.place))
    count = count if ends is None else simplify(maximum(minimum(ends[1] + 1, count), 0))
    return replace(sort, default=Index(fresh("place", {each.name for each in find(Index, sort)}), count))


def orders_in(definitions: Sequence[Definition]) -> set[str]:
    """The definitions whose last axis has no value twice: sorts, and copies of those."""
    found = set[str]()
    for each in definitions:
        root = each.value
        is_copy = isinstance(root, Load) and root.tensor in found and root.subscripts == each.indices
        found |= {each.name} if (is_copy or is_sort(root)) and not each.scatters else set()
    return found


def is_permuted(scatter: Scatter, orders: Collection[str]) -> bool:
    """Whether its targets differ, since plain subscripts and the place in an order give each of its indices."""
    plain = {at for at in scatter.subscripts if isinstance(at, Index)}
    reads = [at for at in scatter.subscripts if isinstance(at, Load) and at.tensor in orders]
    return any(
        all(at.free <= plain for at in read.subscripts[:-1]) and {*plain, read.subscripts[-1]} >= {*scatter.indices}
        for read in reads
    )


def by_counting(sort: Reduce) -> Expr:
    """The sort as plain reductions, which need no memory and take quadratic time.

    The result is the element that has as many others before it as the place says.
    """
    taken = {each.name for each in find(Index, sort)}
    own, other = (Index(fresh(wish, taken), sort.indices[0].extent) for wish in ("ranked", "rival"))
    (a, a_passes), (b, b_passes) = (
        [substitute(part, {sort.indices[0]: index}) for part in (sort.body, sort.where)] for index in (other, own)
    )
    low, high = (b, a) if sort.descending else (a, b)
    comes_first = select(other < own, ~_is_less(high, low), _is_less(low, high))
    is_before = select(b_passes, a_passes & comes_first, a_passes | (other < own))
    return Reduce("max", (own,), own, eq(Reduce("sum", (other,), ONE, is_before), sort.place), ZERO)


def _is_less(a: Expr, b: Expr) -> Expr:
    return (a < b) | (eq(a, a) & ne(b, b)) if a.type == Type.FLOAT else a < b
