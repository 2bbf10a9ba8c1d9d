"""The gradient that a reduction sends to each element of its body."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

from codegen.ir.nodes import ONE, TRUE, Expr, Index, Reduce, eq, ne, select
from codegen.ir.primitives import Only, apply
from codegen.ir.reductions import is_real_reduction
from codegen.ir.walk import all_of, find, fresh, row_major, substitute


def body_gradient(node: Reduce, upstream: Expr, result: Expr) -> Only:
    if node.kind == "sum":
        return Only(TRUE, upstream)
    if node.kind == "prod":
        return Only(TRUE, upstream * _product_of_others(node))
    wins = eq(node.body, result) | apply("isnan", node.body)
    if not node.first_tie:
        return Only(wins, upstream / Reduce("sum", node.indices, ONE, all_of([node.where, wins])))
    if all(index.extent.on_host for index in node.indices):
        position = row_major(node.indices)
        return Only(eq(position, Reduce("min", node.indices, position, all_of([node.where, wins]))), upstream)
    for index in node.indices:
        wins = wins & eq(index, Reduce("min", node.indices, index, all_of([node.where, wins])))
    return Only(wins, upstream)


def _product_of_others(node: Reduce) -> Expr:
    """The gradient of a product for each factor, found without dividing by a zero."""
    if is_real_reduction(node):
        is_zero = eq(node.body, 0)
        zeros = Reduce("sum", node.indices, ONE, all_of([node.where, is_zero]))
        rest = replace(node, where=all_of([node.where, ~is_zero]))
        return select(is_zero, select(eq(zeros, 1), rest, 0), select(eq(zeros, 0), rest / node.body, 0))
    taken = {index.name for index in find(Index, node)}
    return product_skipping(node, lambda wish: fresh(wish, taken))


def product_skipping(node: Reduce, name: Callable[[str], str]) -> Expr:
    """The product again, over new indices, without the factor at the node's own."""
    others: dict[Index, Expr] = {}
    for index in node.indices:
        others[index] = Index(name(index.name), substitute(index.extent, others))
    differs = reduce(or_, [ne(other, index) for index, other in others.items()])
    body, where = (substitute(part, others) for part in (node.body, node.where))
    return node.with_children([*others.values(), body, all_of([where, differs])])
