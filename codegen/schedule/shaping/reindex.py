"""Changes of variable that rid a kernel of divisions: groups become an axis, and a strided window wastes no tap."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.ir.nodes import (
    ONE,
    ZERO,
    Apply,
    Const,
    Constant,
    Expr,
    Index,
    Load,
    Reduce,
    Type,
    args_of,
    ceildiv,
    eq,
    lift,
    maximum,
    select,
)
from codegen.ir.polynomial import Polynomial, polynomial
from codegen.ir.ranges import divisor, interval
from codegen.ir.reductions import identity, is_product
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import all_of, conjuncts, find, rewrite, row_major, substitute
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.analysis.contraction import is_filtered_along
from codegen.schedule.analysis.digits import as_digits, count_of_runs, is_radix
from codegen.schedule.cluster import Cluster, Store
from codegen.schedule.late import (
    Late,
    equal,
    gcd,
    is_constant,
    is_late,
    is_one,
    modular_inverse,
    most,
    over,
    settled,
)

_TESTS = ("lt", "le", "gt", "ge", "floordiv", "mod")
_MOST_SECTIONS, _SHORTEST_SECTION, _MOST_RESIDUES = 4, 8, 2


def reindex(cluster: Cluster) -> Cluster:
    """The cluster after each change of variable that applies to it."""
    if cluster.keeps_its_indices:
        return cluster
    stores = tuple(store.map(lambda expr: rewrite(expr, _with_positive_divisor)) for store in cluster.stores)
    cluster = _keep_live_taps(_in_step_with_taps(_drop_single_rows(replace(cluster, stores=stores))))
    for index in cluster.parallel:
        if index.extent is ONE:
            cluster = split_axis(cluster, index, (), [ZERO])
        elif sections := _sections(cluster, index):
            cluster = split_axis(cluster, index, *sections)
        elif digits := as_digits(index, [*cluster.axes, *cluster.expressions]):
            cluster = _by_residues(cluster, index, digits) or split_axis(cluster, index, digits, [row_major(digits)])
    return cluster


def _with_positive_divisor(node: Expr) -> Expr:
    """A rewrite that keeps a constant divisor from 0. No result depends on such a division."""
    top, by = args_of(node, "floordiv") or args_of(node, "mod") or (node, ONE)
    may_be_zero = node.type == Type.INT and isinstance(by, Constant) and by.least == 0
    return node.with_children([top, maximum(by, 1)]) if may_be_zero and top.free else node


def _by_residues(cluster: Cluster, index: Index, digits: tuple[Index, ...]) -> Cluster | None:
    """If the formula asks which of a few remainders it has, one thread computes all of them, and tests nothing."""
    outer, inner = digits
    if cluster.reductions or not isinstance(inner.extent, Const) or inner.extent.value > _MOST_RESIDUES:
        return None
    is_last = any(index in store.target.subscripts[-1:] for store in cluster.stores)
    if is_last and divisor(index.extent) % inner.extent.value == 0:
        return None  # its stores can be vectors
    split = split_axis(cluster, index, digits, [row_major(digits)])
    if not any(node.type == Type.BOOL and node.free == {inner} for node in find(Apply, *split.expressions)):
        return None
    return split_axis(
        cluster, index, (outer,), [simplify(outer * inner.extent + at) for at in range(int(inner.extent.value))]
    )


def _sections(cluster: Cluster, index: Index) -> tuple[tuple[Index], list[Expr]] | None:
    """If the formula only asks which half, third or quarter of the axis it is in: an index within one, and its places.

    One thread then computes its element of every section, from reads that they share, and tests nothing.
    """

    def tests(roots: Sequence[Expr], of: Index) -> list[Apply]:
        found = [node for node in find(Apply, *roots) if node.function in _TESTS and node.free == {of}]
        return [node for node in found if node.args[0].type == Type.INT and not find(Load, node)]

    asked = [] if cluster.reductions else tests(cluster.expressions, index)
    for count in range(2, _MOST_SECTIONS + 1) if asked else ():
        length, rest = polynomial(index.extent).divide(polynomial(Const(count)))
        inner = Index(index.name, length.expression())
        if not rest.terms and interval(inner.extent).hi >= _SHORTEST_SECTION:
            places = [simplify(section * inner.extent + inner) for section in range(count)]
            if not tests([simplify(substitute(test, {index: place})) for test in asked for place in places], inner):
                return (inner,), places
    return None


def _change_reductions(cluster: Cluster, row: Index, new: tuple[Index, ...], changed: Mapping[Expr, Expr]) -> Cluster:
    stores = tuple(store.map(lambda e: simplify(rewrite(e, lambda n: changed.get(n, n)))) for store in cluster.stores)
    return replace(cluster, stores=stores, reduced=_swap(cluster.reduced, row, new))


def _swap(indices: tuple[Index, ...], old: Index, new: tuple[Index, ...]) -> tuple[Index, ...]:
    return tuple(each for index in indices for each in (new if index is old else (index,)))


def _drop_single_rows(cluster: Cluster) -> Cluster:
    single = {row: ZERO for row in cluster.reduced if row.extent is ONE}
    stored = {index for store in cluster.stores for index in store.indices}

    def drop(node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.kind == "argmax" or single.keys().isdisjoint(node.indices):
            return node
        rest = tuple(index for index in node.indices if index not in single)
        body, where = substitute(node.body, single), substitute(node.where, single)
        return replace(node, indices=rest, body=body, where=where) if rest else select(where, body, identity(node))

    if not single or not stored.isdisjoint(single) or any(node.kind == "argmax" for node in cluster.reductions):
        return cluster
    stores = tuple(store.map(lambda e: simplify(substitute(rewrite(e, drop), single))) for store in cluster.stores)
    return replace(cluster, stores=stores, reduced=tuple(row for row in cluster.reduced if row not in single))


class _Strided(NamedTuple):
    """A filter `(rest + slope * tap) % stride == 0`, under which only every so many taps can pass."""

    test: Expr
    tap: Index
    slope: Late
    rest: Polynomial
    stride: Late


def _strided_filters(cluster: Cluster) -> Iterator[_Strided]:
    if len(cluster.reductions) != 1 or cluster.stores_along_rows:
        return
    node = cluster.reductions[0]
    for test in conjuncts(node.where) if node.kind == "sum" else ():
        remainder, zero = args_of(test, "eq") or (ONE, ONE)
        top, by = args_of(remainder, "mod") or (ONE, ONE)
        taps = [row for row in node.indices if row in top.free]
        if zero is not ZERO or not is_radix(by) or len(taps) != 1 or taps[0] not in cluster.reduced:
            continue
        step, rest = polynomial(top).around(taps[0])
        slope, stride = settled(step.expression()), settled(by)
        is_regular = is_constant(lift(slope)) and taps[0] not in rest.expression().free
        if is_regular and equal(gcd(slope, stride), stride) is not True:
            yield _Strided(test, taps[0], slope, rest, stride)


def _on_host(terms: Polynomial) -> Expr:
    return Polynomial(term for term in terms.terms.items() if all(each.on_host for each in term[0])).expression()


def _in_step_with_taps(cluster: Cluster) -> Cluster:
    """Starts a product's strided axis a little early, if each run of its positions then needs a tap less.

    Four taps at a stride of 2 reach a position twice. With a padding of 1, an even one and the next take three.
    """
    for _, tap, slope, rest, stride in [*_strided_filters(cluster)]:
        shift = _on_host(rest)
        index = (rest - polynomial(shift)).expression()
        is_backward = interval(lift(slope)).hi < 0 if is_late(slope) or is_late(stride) else slope == -1
        is_known = is_backward and is_constant(shift) and is_constant(tap.extent)
        if is_known and isinstance(index, Index) and index in cluster.parallel and is_product(cluster.reductions[0]):
            to_spare = -((tap.extent - 1) * -slope + 1) % stride
            lead = simplify(select(-shift % stride > to_spare, shift % stride, 0))
            early = Index(index.name, simplify(index.extent + lead))
            cluster = cluster if lead is ZERO else split_axis(cluster, index, (early,), [early - lead])
    return cluster


def _keep_live_taps(cluster: Cluster) -> Cluster:
    """The cluster with a loop over the taps that can pass each strided filter."""
    if (found := next(_strided_filters(cluster), None)) is None:
        return cluster
    (test, tap, slope, rest, stride), node = found, cluster.reductions[0]
    body, others = node.body, all_of(part for part in conjuncts(node.where) if part is not test)
    if (is_late(slope) or is_late(stride)) and interval(lift(slope)).hi < 0:
        turn, value, passes, quotient = _by_quotient(tap, simplify(-lift(slope)), rest, lift(stride))
        top, by = test.children[0].children
        body, others = (replace_nodes(part, {simplify(top // by): quotient}) for part in (body, others))
    else:
        turn, value = _live_taps(tap, slope, rest, stride)
        passes = eq(rest.expression() % stride % gcd(slope, stride), 0)
    body, where = (substitute(part, {tap: value}) for part in (body, others))
    where = all_of([where, passes, in_range(simplify(value), tap.extent)])
    live = Reduce("sum", _swap(node.indices, tap, (turn,)), body, where)
    return _keep_live_taps(_change_reductions(cluster, tap, (turn,), {node: live}))


def _live_taps(tap: Index, slope: Late, rest: Polynomial, stride: Late) -> tuple[Index, Expr]:
    """A counter, and the tap at each count, that cover the solutions of `(rest + slope * tap) % stride == 0`."""
    if not is_late(slope) and slope == -1 and not is_late(stride):
        # Here count 0 can mean the same quotient for every remainder, so that neighbours share their reads.
        shift = rest.terms.get((), 0)
        first = shift - (shift + stride - 1) // stride * stride
        turn = Index(tap.name, simplify(ceildiv(tap.extent - first, stride)))
        return turn, (rest - shift).expression() % stride + first + turn * stride
    common = gcd(slope, stride)
    period = most(over(stride, common), 1)
    turn = Index(tap.name, count_of_runs(tap.extent, lift(period)))
    inverse, offset = modular_inverse(over(-slope, common), period), rest.expression() % stride // common
    return turn, (offset if is_one(inverse) else offset * inverse % period) + turn * period


def _by_quotient(tap: Index, dilation: Expr, rest: Polynomial, stride: Expr) -> tuple[Index, Expr, Expr, Expr]:
    """As `_live_taps`, for numbers that the call gives. Each count stands for one quotient, whatever the remainder.

    Also gives when a count has a tap, and the quotient `(rest - dilation * tap) // stride`.
    """
    shift = _on_host(rest)
    position, ahead = (rest - polynomial(shift)).expression(), (shift + stride - 1) // stride
    skip = simplify(select(eq(dilation % stride, 0), maximum(dilation // stride, 1), 1))
    first = shift - ahead * stride
    span = simplify(maximum((tap.extent - 1) * dilation + 1 - first, 0))
    turn = Index(tap.name, count_of_runs(span, simplify(stride * skip)))
    reach = position % stride + first + turn * skip * stride
    tapped = reach // dilation
    return turn, tapped, eq(tapped * dilation, reach), position // stride + ahead - turn * skip


def split_axis(cluster: Cluster, index: Index, new: tuple[Index, ...], values: Sequence[Expr]) -> Cluster:
    """Puts `new` indices in place of one, with a store for each of `values`. Points outside its extent are masked."""

    def moved(store: Store, value: Expr) -> Store:
        inside = in_range(value, index.extent)

        def guarded(node: Expr) -> Expr:
            # The filter says which elements the product reads, and a point outside must not add to those.
            if isinstance(node, Reduce) and not cluster.widths and is_filtered_along(node, index):
                return replace(node, where=node.where & inside)
            return node

        changed = store.map(lambda expr: simplify(substitute(rewrite(expr, guarded), {index: value})))
        has_no_test = index in store.indices and index not in store.target.subscripts
        where = simplify(changed.where & inside) if has_no_test else changed.where
        return replace(changed, indices=_swap(store.indices, index, new), where=where)

    stores = dict.fromkeys(moved(store, value) for store in cluster.stores for value in values)
    return replace(cluster, parallel=_swap(cluster.parallel, index, new), stores=tuple(stores))
