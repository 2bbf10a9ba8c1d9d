"""The written backward of a called spec, as a part of the caller's."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from codegen.ir.nodes import Expr, Reduce, Type, args_of, ne, select
from codegen.ir.op import Definition, WrittenCall, in_rounds
from codegen.ir.walk import all_of, rewrite, substitute, tensors_read


class Upstream(NamedTuple):
    gradient: Definition
    all_used: bool


def with_upstream(call: WrittenCall, given: Mapping[str, Upstream]) -> list[Definition]:
    """A call's written backward, reading the given gradients of its results.

    Where the caller may leave elements of a result unused, a gradient of 0 times anything is made 0.
    """
    sparse = {name for name in call.upstream.values() if name not in given or not given[name].all_used}
    guarded: dict[Expr, tuple[Expr, Expr]] = {}

    def guard(node: Expr) -> Expr:
        if isinstance(node, Reduce) and node.kind == "sum" and node.body in guarded:
            test, term = guarded[node.body]
            return replace(node, body=term, where=all_of([node.where, test]))
        factors = args_of(node, "mul") or args_of(node, "div")[:1]
        carriers = [factor for factor in factors if not sparse.isdisjoint(tensors_read(factor))]
        if node.type != Type.FLOAT or len(carriers) != 1:
            return node
        test, plain = guarded.get(carriers[0], (ne(carriers[0], 0), carriers[0]))
        term = node.with_children([plain if child is carriers[0] else child for child in node.children])
        guarded[result := select(test, term, 0)] = test, term
        return result

    for each in in_rounds(each for each in call.definitions if each.name not in given):
        sparse |= set() if sparse.isdisjoint(tensors_read(*each.expressions)) else {each.name}
    found = []
    for each in call.definitions:
        if each.name in given:
            source = given[each.name].gradient
            each = replace(each, value=substitute(source.value, dict(zip(source.indices, each.indices, strict=True))))
        elif not sparse.isdisjoint(tensors_read(*each.expressions)):
            each = each.map(lambda expr: rewrite(expr, guard))
        found.append(each)
    return found
