"""A factor that data chooses, as `weight[kind[row]]`, becomes a filtered sum over the choices, and so a product."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from codegen.algebra.terms import term_of
from codegen.ir.nodes import Expr, Index, Load, Reduce, Type, eq
from codegen.ir.op import Definition, Op, Scatter
from codegen.ir.reductions import is_tiny, multiplies_matrices
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, find, fresh, loads_in, rewrite, substitute, tensors_read
from codegen.ir.walk import replace as replace_nodes

MOST_CHOICES = 256  # each tile tries them all


def counts_of_choices(op: Op) -> list[Expr]:
    """For each factor that data chooses, the number of matrices that it chooses among."""
    return list(dict.fromkeys(_with_choices(op)[1]))


def with_sums_over_choices(op: Op) -> Op:
    return _with_choices(op)[0]


def _with_choices(op: Op) -> tuple[Op, list[Expr]]:
    counts: list[Expr] = []

    def summed(node: Expr, states: set[str]) -> Expr:
        if not (isinstance(node, Reduce) and node.kind == "sum" and node.type == Type.FLOAT and loads_in(node)):
            return node
        if tensors_read(node) & states:
            return node
        term = term_of(node.body, opens=lambda select: bool(loads_in(select.children[0])))
        for load in (each for each in term.above if isinstance(each, Load) and each.tensor in op.tensors):
            for at, count in zip(load.subscripts, op.tensors[load.tensor].shape, strict=True):
                if _chooses_a_matrix(at, load, term.above, node):
                    choice = Index(fresh("choice", {index.name for index in find(Index, node)}), count)
                    body, where = (
                        replace_nodes(part, {at: choice}) for part in (term.value, all_of([node.where, *term.tests]))
                    )
                    counts.append(count)
                    total = replace(
                        node, indices=(choice, *node.indices), body=body, where=all_of([eq(at, choice), where])
                    )
                    return _one_for_each(at.free, total)
        return node

    def gathered(each: Definition) -> Definition:
        terms = [_gathered(scatter, each.indices) for scatter in each.scatters]
        if not terms or any(term is None for term in terms):
            return each
        counts.extend(count for term in terms if term for count in term[1:])
        return replace(each, value=sum((term[0] for term in terms if term), each.value), scatters=())

    def changed(each: Definition) -> Definition:
        """A pass over pairs and the steps of a recurrence have their loops already."""
        if not op.pairwise.isdisjoint({each.name, *tensors_read(*each.expressions)}):
            return each
        states = {other.name for loop in each.loops for other in op.definitions if loop in other.loops}
        return gathered(each.map(lambda expr: rewrite(expr, partial(summed, states=states))))

    definitions = [*map(changed, op.definitions)]
    return replace(op, definitions=tuple(definitions)), counts


def _chooses_a_matrix(at: Expr, load: Load, factors: Collection[Expr], node: Reduce) -> bool:
    """Whether data gives that subscript for each row of the sum, or for each of a row's slots."""
    others, summed = frozenset().union(*(each.free for each in load.subscripts if each is not at)), {*node.indices}
    rows, slots = at.free - summed, at.free & summed
    # Without a column of its own the sum is no product, and would only grow by the number of choices.
    columns = others.difference(summed, *(each.free for each in factors if each is not load and each.free & summed))
    if not (loads_in(at) and rows and at.free.isdisjoint(others) and others & summed and columns):
        return False
    is_of_rows = all(each.free >= rows for each in factors if each.free & slots)
    return not slots or (is_of_rows and node.default is None and all(index.extent.on_host for index in summed))


def _gathered(scatter: Scatter, target: tuple[Index, ...]) -> tuple[Expr, Expr] | None:
    """A scatter of outer products into chosen matrices as a filtered sum, and the number of choices. Else None."""
    chosen = [(at, index) for at, index in zip(scatter.subscripts, target, strict=True) if not isinstance(at, Index)]
    plain = {at: index for at, index in zip(scatter.subscripts, target, strict=True) if isinstance(at, Index)}
    factors = term_of(scatter.value).above
    is_outer = len(plain) > 1 and all(not factor.free >= plain.keys() for factor in factors)
    if len(chosen) != 1 or len(plain) != len(target) - 1 or not is_outer or scatter.value.type != Type.FLOAT:
        return None
    (at, choice), taken = chosen[0], {index.name for index in target}
    rows = {index: Index(fresh(index.name, taken), index.extent) for index in scatter.indices if index not in plain}
    is_whole = all(simplify(old.extent) is simplify(new.extent) for old, new in plain.items())
    if not (is_whole and loads_in(at) and at.free and at.free <= rows.keys() and all(i.extent.on_host for i in rows)):
        return None
    places: dict[Index, Expr] = {**plain, **rows}
    at, value, where = (substitute(part, places) for part in (at, scatter.value, scatter.where))
    where = all_of([eq(at, choice), replace_nodes(where, {at: choice})])
    total = Reduce("sum", tuple(rows.values()), value, where)
    # Written out, a tiny index would leave a sum of products in the place of one.
    slots = () if multiplies_matrices(total) else tuple(filter(is_tiny, total.indices))
    return _one_for_each(slots, total), choice.extent


def _one_for_each(slots: Collection[Index], total: Reduce) -> Reduce:
    """Where a row makes several choices, each of these slots has a product of its own, and those are added."""
    outer = tuple(index for index in total.indices if index in slots)
    inner = tuple(index for index in total.indices if index not in slots)
    return Reduce("sum", outer, replace(total, indices=inner)) if outer and inner else total
