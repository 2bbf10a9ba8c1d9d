"""Reductions under a filter `key[i] == g`, as a graph's nodes or a batch's segments have.

Over `g`, one term passes. Over `i`, the terms of each `g` are one range of the sorted keys, and keep their order.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from codegen.ir.nodes import POSITIONS, ZERO, Expr, Index, Load, Reduce, Type, args_of, is_literal, maximum, ne, select
from codegen.ir.op import Definition, Op, Scatter
from codegen.ir.polynomial import polynomial
from codegen.ir.reductions import is_tiny, multiplies_matrices, names_in
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import (
    Names,
    all_of,
    conjuncts,
    find,
    fresh,
    loads_in,
    reductions_in,
    rewrite,
    substitute,
    tensors_read,
)


class Keyed(NamedTuple):
    """A reduction that takes the elements along `member` whose `key` is `group`."""

    node: Reduce  # without that test
    member: Index
    key: Expr
    group: Index

    @property
    def rows(self) -> tuple[Index, ...]:
        """Each has keys of its own."""
        return tuple(sorted(self.key.free - {self.member}, key=lambda index: index.name))


def with_single_terms(op: Op) -> Op:
    """A sum over the groups, of which data picks one, becomes a read of that one."""

    def single(node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and node.kind == "sum" and len(node.indices) == 1):
            return node
        (group,) = node.indices
        for key, rest in () if is_tiny(group) or reductions_in(node.body) else _equations(node, group):
            body, where = (substitute(part, {group: key}) for part in (rest.body, rest.where))
            return select(in_range(key, group.extent) & where, body, 0)
        return node

    return replace(op, definitions=tuple(_changed(each, single, op) for each in op.definitions))


def keyed_reductions(op: Op) -> list[Keyed]:
    """Those that sorting would serve. A count alone is quick enough as it is."""
    roots = [root for each in op.definitions if _may_change(each, op) for root in each.expressions]
    found = [each for node in find(Reduce, *roots) if (each := _keyed(node, op))]
    return found if any(each.node.type == Type.FLOAT for each in found) else []


def with_sorted_keys(op: Op) -> Op:
    names, definitions = Names(names_in(op)), list[Definition]()
    sorted_keys: dict[tuple[Expr, Expr], list[Definition]] = {}

    def over_a_range(node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and (keyed := _keyed(node, op))):
            return node
        rest, member, key, group = keyed
        if (key, group.extent) not in sorted_keys:
            sorted_keys[key, group.extent] = _sorted(keyed, names)
            definitions.extend(sorted_keys[key, group.extent])
        order, _, *ends = sorted_keys[key, group.extent]
        start, stop = (Load(each.name, (*keyed.rows, group), Type.INT) for each in ends)
        place = Index(member.name, maximum(stop - start, 0))
        element = Load(order.name, (*keyed.rows, start + place), Type.INT)
        body, where = (substitute(part, {member: element}) for part in (rest.body, rest.where))
        indices = tuple(place if index is member else index for index in node.indices)
        return replace(node, indices=indices, body=body, where=where)

    for each in op.definitions:
        changed = _changed(each, over_a_range, op)
        definitions.append(changed)
    return replace(op, definitions=tuple(definitions))


def with_each_term_once(op: Op) -> Op:
    """Only for counting its work: each member is a term of one group."""

    def once(node: Expr) -> Expr:
        keyed = _keyed(node, op) if isinstance(node, Reduce) else None
        return substitute(keyed.node, {keyed.group: ZERO}) if keyed else node

    return replace(op, definitions=tuple(_changed(each, once, op) for each in with_single_terms(op).definitions))


def _may_change(definition: Definition, op: Op) -> bool:
    """A pass over pairs and the steps of a recurrence have their loops already."""
    return not definition.loops and op.pairwise.isdisjoint({definition.name, *tensors_read(*definition.expressions)})


def _changed(definition: Definition, rule: Callable[[Expr], Expr], op: Op) -> Definition:
    return definition.map(lambda expr: rewrite(expr, rule)) if _may_change(definition, op) else definition


def _equations(node: Reduce, index: Index) -> Iterator[tuple[Expr, Reduce]]:
    """For each test that gives the index from data: that value, and the reduction without the test."""
    if node.kind == "sum" and (args := args_of(node.body, "select")) and is_literal(args[2], 0):
        node = replace(node, body=args[1], where=node.where & args[0])
    for test in conjuncts(node.where):
        sides = args_of(test, "eq")
        if sides and sides[0].type == Type.INT and index.extent.on_host and not reductions_in(test):
            slope, rest = polynomial(sides[0] - sides[1]).around(index)
            key = simplify(-rest.expression() if slope.constant == 1 else rest.expression())
            if slope.constant in (1, -1) and index not in key.free and loads_in(key):
                yield key, replace(node, where=all_of(each for each in conjuncts(node.where) if each is not test))


def _keyed(node: Reduce, op: Op) -> Keyed | None:
    if node.kind in POSITIONS or node.in_order or multiplies_matrices(node) or reductions_in(node.body):
        return None
    for group in sorted(node.free, key=lambda index: index.name):
        for key, rest in _equations(node, group):
            members = [index for index in node.indices if index in key.free]
            axes = (group, *key.free, *node.indices)
            if len(members) == 1 and all(each.extent.on_host and not op.group_of(each.extent) for each in axes):
                return None if is_tiny(group) or is_tiny(members[0]) else Keyed(rest, members[0], key, group)
    return None


def _sorted(keyed: Keyed, names: Names) -> list[Definition]:
    """The members in the order of their keys, those keys, and where each group's range starts and stops."""
    (_, member, key, group), rows = keyed, keyed.rows
    place = Index(fresh("place", {each.name for each in (*key.free, group)}), member.extent)
    stem = f"by_{min(tensors_read(key))}"
    order = Definition(names.take(stem), (*rows, place), Reduce("argsort", (member,), key, default=place))
    keys = Definition(names.take(f"{stem}_key"), order.indices, substitute(key, {member: order.element}))

    def end(word: str, step: int, value: Expr) -> Definition:
        """Only the member at an end writes it, so this takes no atomics. An empty range is from 0 to 0."""
        beside = Load(keys.name, (*rows, place + step), Type.INT)
        is_last = select(in_range(place + step, place.extent), ne(beside, keys.element), True)
        where = is_last & in_range(keys.element, group.extent)
        scatter = Scatter(keys.indices, (*rows, keys.element), value, where, distinct=True)
        return Definition(names.take(f"{stem}_{word}"), (*rows, group), ZERO, (scatter,))

    return [order, keys, end("start", -1, place), end("stop", 1, place + 1)]
