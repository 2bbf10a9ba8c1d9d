"""Solving a condition for the range of an index in which it holds."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from codegen.ir.nodes import ONE, TRUE, ZERO, Apply, Expr, Index, Reduce, Type, args_of, maximum, minimum, ne, select
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, conjuncts, operands, substitute

_MOST_ALTERNATIVES = 4


class Span(NamedTuple):
    """A test fails outside `[start, stop)`, and holds all over `[sure_start, sure_stop)`. Either may be empty."""

    start: Expr
    stop: Expr
    sure_start: Expr
    sure_stop: Expr

    @property
    def is_exact(self) -> bool:
        return self.start is self.sure_start and self.stop is self.sure_stop


def exactly(start: Expr, stop: Expr) -> Span:
    return Span(start, stop, start, stop)


def intersection(spans: Sequence[Span], index: Index) -> Span:
    ends = zip(exactly(ZERO, index.extent), *spans, strict=True)
    return Span(*(simplify(reduce(minimum if at % 2 else maximum, end)) for at, end in enumerate(ends)))


def margin_of(test: Expr) -> Expr | None:
    """For an inequality of integers, the expression `e` for which it says `e >= 0`."""
    if not isinstance(test, Apply) or test.function not in ("lt", "le", "gt", "ge") or test.args[0].type != Type.INT:
        return None
    small, large = test.args if test.function[0] == "l" else test.args[::-1]
    return simplify(large - small - int(test.function[1] == "t"))


def span_of(test: Expr, index: Index) -> Span | None:
    """The range of the index in which the test holds. None unless it is made of monotone integer comparisons."""
    if index not in test.free:
        return exactly(ZERO, simplify(select(test, index.extent, 0)))
    if (margin := margin_of(test)) is not None:
        return _not_negative(margin, index)
    if (sides := args_of(test, "eq")) and sides[0].type == Type.INT:
        return span_of((sides[0] <= sides[1]) & (sides[0] >= sides[1]), index)
    if (inner := args_of(test, "not")) and (parts := args_of(inner[0], "or") or args_of(inner[0], "and")):
        a, b = (simplify(~part) for part in parts)
        return span_of(a & b if args_of(inner[0], "or") else a | b, index)
    parts = args_of(test, "and") or args_of(test, "or")
    spans = [span for part in parts if (span := span_of(part, index)) is not None]
    if len(spans) != 2:
        return None
    if args_of(test, "and"):
        return intersection(spans, index)
    for part, other in zip(parts, reversed(spans), strict=True):
        if index not in part.free:
            ends = zip(exactly(ZERO, index.extent), other, strict=True)
            return Span(*(simplify(select(part, everywhere, end)) for everywhere, end in ends))
    return _union(*spans)


def _union(a: Span, b: Span) -> Span:
    start, stop = simplify(minimum(a.start, b.start)), simplify(maximum(a.stop, b.stop))
    if a.is_exact and b.is_exact and (a.start is b.start or a.stop is b.stop):
        return exactly(start, stop)
    touch = (a.sure_start <= b.sure_stop) & (b.sure_start <= a.sure_stop)
    sure_start = select(touch, minimum(a.sure_start, b.sure_start), a.sure_start)
    return Span(
        start, stop, simplify(sure_start), simplify(select(touch, maximum(a.sure_stop, b.sure_stop), a.sure_stop))
    )


def _not_negative(margin: Expr, index: Index) -> Span | None:
    total = polynomial(margin)
    moving = [atom for atom in total.atoms if index in atom.free]
    if not moving:
        return span_of(simplify(margin >= 0), index)
    atom = next((each for each in moving if each is not index), index)
    slope, rest = total.around(atom)[0].constant, total.around(atom)[1].expression()
    if not slope:
        return None
    if atom is index:
        start, stop = (-(rest // slope), index.extent) if slope > 0 else (ZERO, rest // -slope + 1)
        return exactly(simplify(start), simplify(stop))
    if isinstance(atom, Apply) and atom.function in ("min", "max", "abs"):
        a, b = (simplify(each * slope + rest >= 0) for each in (*atom.args, -atom.args[0])[:2])
        return span_of(a & b if (atom.function == "min") == (slope > 0) else a | b, index)
    top, by = args_of(atom, "floordiv") or (atom, ZERO)
    if len(moving) > 1 or abs(slope) != 1 or not by.on_host or interval(by).lo < 1:
        return None
    return _not_negative(simplify(top + rest * by if slope > 0 else (rest + 1) * by - 1 - top), index)


def solved(test: Expr, indices: Sequence[Index]) -> Expr | None:
    """Whether the test holds for some value of the indices, without a search. None if there is no such form."""
    for index in indices:
        found = []
        for option in _alternatives(test, index):
            moving = [part for part in conjuncts(option) if index in part.free]
            fixed = [part for part in conjuncts(option) if part not in moving]
            twins = (each for each in test.free if each.extent is index.extent and each not in indices)
            # The diagonal is a witness for many a test of data.
            if any(simplify(substitute(all_of(moving), {index: twin})) is TRUE for twin in twins):
                found.append(all_of(fixed))
            elif (span := span_of(all_of(moving), index)) and span.is_exact:
                start, stop, *_ = intersection([span], index)
                found.append(all_of([*fixed, start < stop]))
            else:
                return None
        test = simplify(reduce(or_, found))
    return test


def exists(test: Expr, indices: Sequence[Index]) -> Expr:
    """Whether the test holds for some value of the indices: `solved` if possible, and else a reduction."""
    if (found := solved(test, indices)) is not None:
        return found
    searched = tuple(index for index in indices if index in test.free)
    others = (index.extent > 0 for index in indices if index not in searched)
    return all_of([*others, ne(Reduce("max", searched, ONE, test, ZERO), 0)])


def _alternatives(test: Expr, index: Index) -> list[Expr]:
    """Conditions of which the test is the disjunction."""
    options = [test]
    for part in conjuncts(test):
        arms = operands(part, "or")
        is_split = len(arms) > 1 and not ((span := span_of(part, index)) and span.is_exact)
        if is_split and len(arms) * len(options) <= _MOST_ALTERNATIVES:
            rests = [[each for each in conjuncts(option) if each is not part] for option in options]
            options = [all_of([*rest, arm]) for rest in rests for arm in arms]
    return options
