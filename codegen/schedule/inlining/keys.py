"""Reductions under a filter `key[i] == g`, as a graph's nodes or a batch's segments have.

Over `g`, one term passes. Over `i`, the terms of each `g` are one range of the sorted keys, and keep their order.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.ir.nodes import (
    POSITIONS,
    ZERO,
    Const,
    Expr,
    Index,
    Load,
    Reduce,
    Type,
    args_of,
    is_literal,
    maximum,
    minimum,
    ne,
    select,
)
from codegen.ir.op import Definition, Op, Scatter
from codegen.ir.polynomial import polynomial
from codegen.ir.reductions import is_tiny, multiplies_matrices, names_in
from codegen.ir.simplify import in_range, simplify
from codegen.ir.sorting import is_sort
from codegen.ir.walk import (
    Names,
    all_of,
    conjuncts,
    find,
    fresh,
    loads_in,
    product,
    reductions_in,
    rewrite,
    substitute,
    tensors_read,
)

MOST_GROUPS = 2**31 - 1  # so that keys are sorted in 32 bits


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
    """A sum or a scatter loses each index whose value data picks."""

    def single(node: Expr) -> Expr:
        if not (isinstance(node, Reduce) and node.kind == "sum") or multiplies_matrices(node):
            return node
        filtered = _with_a_filter(node)
        if reductions_in(node.body) or not (found := _picked(node.indices, filtered.where)):
            return node
        rest, place, where = found
        body = substitute(filtered.body, place)
        return single(replace(node, indices=rest, body=body, where=where)) if rest else select(where, body, 0)

    def scattered(scatter: Scatter) -> Scatter:
        if not (found := _picked(scatter.indices, scatter.where)):
            return scatter
        rest, place, where = found
        return scattered(replace(scatter, indices=rest, where=where).map(lambda expr: substitute(expr, place)))

    def changed(each: Definition) -> Definition:
        each = replace(each, scatters=tuple(map(scattered, each.scatters))) if _may_change(each, op) else each
        return _changed(each, single, op)

    return replace(op, definitions=tuple(map(changed, op.definitions)))


def _picked(indices: tuple[Index, ...], where: Expr) -> tuple[tuple[Index, ...], dict[Index, Expr], Expr] | None:
    """If the filter gives one of the indices from data: the others, its value, and the filter for that value."""
    for group in indices if all(each.extent.on_host for each in indices) else ():
        for key, rest in () if is_tiny(group) else _equations(where, group):
            others = tuple(each for each in indices if each is not group)
            return others, {group: key}, in_range(key, group.extent) & substitute(rest, {group: key})
    return None


def keyed_reductions(op: Op) -> list[Keyed]:
    """Those that sorting would serve. Searches alone have few members, as a rule, and are not worth the kernels."""
    definitions = with_single_terms(op).definitions
    roots = [root for each in definitions if _may_change(each, op) for root in each.expressions]
    found = [each for node in find(Reduce, *roots) if (each := _keyed(node, op))]
    return found if any(each.node.kind == "sum" or each.node.body.type == Type.FLOAT for each in found) else []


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
        indices = tuple(place if index is member else index for index in rest.indices)
        ranged = replace(rest, indices=indices, body=body, where=where)
        if node.kind not in POSITIONS:
            return ranged
        found = replace(ranged, default=Const(-1))
        return select(found >= 0, substitute(element, {place: found}), ZERO if node.default is None else node.default)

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


def _with_a_filter(node: Reduce) -> Reduce:
    """A term of a sum that is 0 where a test fails is one that the filter leaves out."""
    args = args_of(node.body, "select") if node.kind == "sum" else ()
    return replace(node, body=args[1], where=node.where & args[0]) if args and is_literal(args[2], 0) else node


def _equations(where: Expr, index: Index) -> Iterator[tuple[Expr, Expr]]:
    """For each test that gives the index from data: that value, and the other tests."""
    for test in conjuncts(where):
        sides = args_of(test, "eq")
        if sides and sides[0].type == Type.INT and not reductions_in(test):
            slope, rest = polynomial(sides[0] - sides[1]).around(index)
            key = simplify(-rest.expression() if slope.constant == 1 else rest.expression())
            if slope.constant in (1, -1) and index not in key.free and loads_in(key):
                yield key, all_of(each for each in conjuncts(where) if each is not test)


def _keyed(node: Reduce, op: Op) -> Keyed | None:
    if is_sort(node) or node.in_order or multiplies_matrices(node) or reductions_in(node.body):
        return None
    node = _with_a_filter(node)
    for group in sorted(node.free, key=lambda index: index.name):
        for key, where in _equations(node.where, group):
            members = [index for index in node.indices if index in key.free]
            is_plain = all(each.extent.on_host for each in (group, *key.free, *node.indices))
            if members and is_plain and not any(op.group_of(each.extent) for each in (group, *members)):
                keyed = _with_one_member(replace(node, where=where), members, key, group)
                return None if is_tiny(group) or is_tiny(keyed.member) else keyed
    return None


def _with_one_member(node: Reduce, members: Sequence[Index], key: Expr, group: Index) -> Keyed:
    """Several indices, as an image's rows and columns, count as one."""
    if len(members) == 1:
        return Keyed(node, members[0], key, group)
    extents = [each.extent for each in members]
    member = Index(fresh("member", {each.name for each in find(Index, node, key, group)}), simplify(product(extents)))
    places = {
        each: simplify(member // maximum(product(extents[at + 1 :]), 1) % maximum(each.extent, 1))
        for at, each in enumerate(members)
    }
    body, where, key = (substitute(part, places) for part in (node.body, node.where, key))
    indices = (member, *(each for each in node.indices if each not in members))
    return Keyed(replace(node, indices=indices, body=body, where=where), member, key, group)


def _sorted(keyed: Keyed, names: Names) -> list[Definition]:
    """The members in the order of their keys, those keys, and where each group's range starts and stops."""
    (_, member, key, group), rows = keyed, keyed.rows
    place = Index(fresh("place", {each.name for each in (*key.free, group)}), member.extent)
    stem = f"by_{min(tensors_read(key))}"
    narrow = minimum(maximum(key, -1), MOST_GROUPS)
    order = Definition(names.take(stem), (*rows, place), Reduce("argsort", (member,), narrow, default=place))
    keys = Definition(names.take(f"{stem}_key"), order.indices, substitute(key, {member: order.element}))

    def end(word: str, step: int, value: Expr) -> Definition:
        """Only the member at an end writes it, so this takes no atomics. An empty range is from 0 to 0."""
        beside = Load(keys.name, (*rows, place + step), Type.INT)
        is_last = select(in_range(place + step, place.extent), ne(beside, keys.element), True)
        where = is_last & in_range(keys.element, group.extent)
        scatter = Scatter(keys.indices, (*rows, keys.element), value, where, distinct=True)
        return Definition(names.take(f"{stem}_{word}"), (*rows, group), ZERO, (scatter,))

    return [order, keys, end("start", -1, place), end("stop", 1, place + 1)]
