"""Which elements of a tensor its reads use."""

from collections.abc import Collection, Sequence
from functools import reduce
from operator import or_

from codegen.ir.inequalities import last_of
from codegen.ir.nodes import TRUE, ZERO, Expr, Index, Type, args_of, maximum
from codegen.ir.op import Definition, Scatter
from codegen.ir.polynomial import polynomial
from codegen.ir.reductions import not_empty
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, common_and_rest, conjuncts, loads_in, postorder, reductions_in, substitute

_LARGEST_TEST = 64  # nodes


def when_all_used(reads: Sequence[Scatter], definition: Definition) -> Expr | None:
    """If a read takes in every element: the condition on sizes under which any read happens. Else None."""
    if not any(all(map(_is_size_test, conjuncts(read.where))) and _covers(read, definition) for read in reads):
        return None
    tests = [
        all_of([*filter(_is_size_test, conjuncts(read.where)), not_empty(i for i in read.indices if i.extent.on_host)])
        for read in reads
    ]
    return simplify(reduce(or_, [within(definition.indices, test) for test in tests]))


def where_used(reads: Sequence[Scatter], definition: Definition, is_pairwise: bool) -> Expr | None:
    """The very condition under which an element is read, if each read takes in all and tests only which it is.

    A read that picks one pair in each row counts as reading the row.
    """
    options = []
    for read in reads:
        own = _own_indices(read, definition)
        is_pick = is_pairwise and own.keys() >= set(read.indices)
        if not (is_pick or _covers(read, definition)) or not read.where.free <= own.keys() or reductions_in(read.where):
            return None
        others = not_empty(index for index in read.indices if index not in own)
        options.append(conjuncts(simplify(all_of([substitute(read.where, own), others]))))
    shared, either = common_and_rest(options)
    return simplify(all_of([*shared, either]))


def tests_at(read: Scatter, condition: Expr, definition: Definition) -> list[Expr]:
    """The parts of a condition on an element, in the read's own indices."""
    own = substitute(condition, dict(zip(definition.indices, read.subscripts, strict=True)))
    return [test for test in conjuncts(read.where) if test in conjuncts(own) or simplify(test) in conjuncts(own)]


def where_inside(read: Scatter) -> Expr:
    """The condition of a read at fixed distances, without the tests that pass wherever it lands inside its tensor."""
    inside: dict[Index, Expr] = {}
    for at in read.subscripts:
        (index,) = at.free
        shift = polynomial(at - index).constant or 0
        inside[index] = Index(index.name, maximum(index.extent - abs(shift), 0)) + max(-shift, 0)
    return all_of(test for test in conjuncts(read.where) if simplify(substitute(test, inside)) is not TRUE)


def without(condition: Expr, tests: Collection[Expr]) -> Expr:
    parts = conjuncts(condition)
    return all_of(part for part in parts if part not in tests) if any(part in tests for part in parts) else condition


def within(domain: Sequence[Index], condition: Expr) -> Expr:
    """The condition without its tests for an empty axis, which each point of the domain passes."""
    return without(condition, conjuncts(not_empty(index for index in domain if index.extent.on_host)))


def tests_of_use(reads: Sequence[Scatter], definition: Definition) -> list[Expr]:
    """Tests that every used element passes, and that whole rows share or that need no data of the element's own."""
    every = set(definition.indices)

    def is_coarse(test: Expr) -> bool:
        nodes = list(postorder(test))
        is_positional = all(node.type != Type.FLOAT for node in nodes) and all(e.free < every for e in loads_in(test))
        return len(nodes) <= _LARGEST_TEST and (test.free < every or is_positional)

    asked = [list(filter(is_coarse, _tests_on(read, definition))) for read in reads]
    shared = [test for test in asked[0] if all(test in each for each in asked)]
    rests = [[test for test in each if test not in shared and test.free < every] for each in asked]
    either = [reduce(or_, dict.fromkeys(map(all_of, rests)))] if all(rests) else []
    return [*shared, *filter(is_coarse, either)]


def _tests_on(read: Scatter, definition: Definition) -> list[Expr]:
    """The read's tests that depend on nothing but which element it is, in terms of the definition's indices."""
    own = _own_indices(read, definition)
    tests = [test for test in conjuncts(read.where) if (test.free or _is_size_test(test)) and test.free <= own.keys()]
    # A read at a computed position may have been guarded by a test that is left behind.
    plain = [test for test in tests if all(isinstance(at, Index) for load in loads_in(test) for at in load.subscripts)]
    return [substitute(test, own) for test in plain if not reductions_in(test)] + _ends_of_ranges(read, definition)


def _ends_of_ranges(read: Scatter, definition: Definition) -> list[Expr]:
    """Where it reads along a range that ends at another of its subscripts: that the element comes before that end."""
    own, tests = _own_indices(read, definition), []
    for at, index in zip(read.subscripts, definition.indices, strict=True):
        for count in (each for each in read.indices if each in at.free and each.extent.free):
            last = polynomial(at - count + last_of(count)).expression()
            if last.free and last.free <= own.keys() - {count} and not loads_in(last):
                tests.append(simplify(index < polynomial(substitute(last, own) + 1).expression()))
    return tests


def _own_indices(read: Scatter, definition: Definition) -> dict[Index, Expr]:
    return {at: index for at, index in zip(read.subscripts, definition.indices, strict=True) if isinstance(at, Index)}


def _is_size_test(test: Expr) -> bool:
    return test.on_host and args_of(test, "gt")[1:] == (ZERO,)


def _covers(read: Scatter, definition: Definition) -> bool:
    """Whether the read has a plain index of its own over each whole axis."""
    whole = [
        s
        for s, extent in zip(read.subscripts, definition.shape, strict=True)
        if isinstance(s, Index) and s.extent is extent
    ]
    return len(set(whole)) == len(definition.indices) and all(index.extent.on_host for index in read.indices)
