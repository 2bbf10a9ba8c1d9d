"""Proving that an integer expression is never negative, by putting bounds in place of its atoms one at a time."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

from codegen.ir.nodes import FALSE, SORTS, TRUE, ZERO, Apply, Expr, Index, Reduce, args_of
from codegen.ir.polynomial import Polynomial, polynomial
from codegen.ir.ranges import interval, never_wraps
from codegen.ir.walk import per_node, substitute

Facts = tuple[Polynomial, ...]  # each is known not to be negative

_NO_BOUND = 2**62


@per_node
def never_negative(expr: Expr) -> bool:
    return _Search(budget=60, keep_host=False).prove(polynomial(expr), ()) is TRUE


def when_never_negative(expr: Expr, facts: Sequence[Expr] = ()) -> Expr:
    """A host condition that is enough for `expr >= 0`, at all indices where no fact is negative."""
    return _Search(budget=2000, keep_host=True).prove(polynomial(expr), tuple(polynomial(fact) for fact in facts))


def _combine(conditions: Iterable[Expr], decisive: Expr, neutral: Expr, join: Callable[[Expr, Expr], Expr]) -> Expr:
    kept = []
    for condition in conditions:
        if condition is decisive:
            return decisive
        if condition is not neutral and condition not in kept:
            kept.append(condition)
    return reduce(join, kept) if kept else neutral


def _any(conditions: Iterable[Expr]) -> Expr:
    return _combine(conditions, TRUE, FALSE, operator.or_)


def _all(conditions: Iterable[Expr]) -> Expr:
    return _combine(conditions, FALSE, TRUE, operator.and_)


@per_node
def _height(node: Expr) -> int:
    return 1 + max([_height(child) for child in node.children], default=0)


def last_of(index: Index) -> Expr:
    """The index's greatest value. Where an index exists its extent is positive, so a `max(extent, 0)` is dropped."""
    args = args_of(index.extent, "max")
    return (args[0] if args and args[1] is ZERO else index.extent) - 1


class _Search:
    """Proves `goal >= 0`. With `keep_host`, the answer may be a condition on sizes for the host to test."""

    def __init__(self, budget: int, keep_host: bool) -> None:
        self.budget, self.keep_host = budget, keep_host

    def prove(self, goal: Polynomial, facts: Facts) -> Expr:
        bounds = goal.bounds
        self.budget -= 1
        if bounds.lo >= 0 or any(((goal - fact).constant or 0) > 0 or goal.terms == fact.terms for fact in facts):
            return TRUE
        if self.budget < 0 or (bounds.hi < 0 and not facts):
            return FALSE
        if self.keep_host and (expr := goal.expression()).on_host:
            return TRUE if never_negative(expr) else expr >= 0
        # An atom goes before those that it is made of, so that they can still cancel.
        atoms = sorted(goal.atoms, key=lambda atom: (atom.on_host, -_height(atom)))
        return _any(self._eliminate(goal, atom, facts) for atom in atoms[: 2 if atoms[0].on_host else 1])

    def _has_positive_divisor(self, division: Apply, facts: Facts) -> Expr:
        """A quotient or a remainder is a digit of an index. Where that exists, none of its radices is 0."""
        is_a_digit = division.function in ("quotient", "remainder")
        return TRUE if is_a_digit else self.prove(polynomial(division.args[1]) - 1, facts)

    def _eliminate(self, goal: Polynomial, atom: Expr, facts: Facts) -> Expr:
        slope, rest = goal.around(atom)
        if atom in slope.atoms:
            return FALSE
        sign = slope.bounds
        sides = [True] if sign.lo >= 0 else [False] if sign.hi <= 0 else [True, False]
        return _all(_any(self._attempts(slope, atom, rest, below, facts)) for below in sides)

    def _attempts(self, slope: Polynomial, atom: Expr, rest: Polynomial, below: bool, facts: Facts) -> Iterator[Expr]:
        """Conditions for `slope * atom + rest >= 0`, each from one way to bound the atom from below or above."""

        def at(value: Expr | Polynomial | int) -> Expr:
            return self.prove(slope * (polynomial(value) if isinstance(value, Expr) else value) + rest, facts)

        for fact in facts:
            scale, others = fact.around(atom)
            if scale.constant and (scale.constant > 0) == below:
                unused = tuple(other for other in facts if other is not fact)
                yield self.prove(rest * abs(scale.constant) - slope * others * (1 if below else -1), unused)
        match atom:
            case Index():
                yield at(0 if below else last_of(atom))
                return
            case Apply(function="min" | "max"):
                yield (_all if (atom.function == "min") == below else _any)(at(arg) for arg in atom.args)
            case Apply(function="select"):
                yield _all(at(arg) for arg in atom.args[1:])
            case Apply(function="abs", args=(arg,)) if not below:
                yield _all([at(arg), at(-arg)])
            case Apply(function="mod" | "remainder", args=(_, by)) if not below and interval(by).lo >= 0:
                yield _all([self._has_positive_divisor(atom, facts), at(by - 1)])
            case Apply(function="floordiv" | "quotient", args=(top, by)) if interval(by).lo >= 0:
                positive = self._has_positive_divisor(atom, facts)
                if (extreme := _extreme(top, below)) is not None:
                    yield _all([positive, at(extreme // by)])
                # top // by lies between (top - by + 1) / by and top / by; the sum is whole, so above -1 is enough.
                scaled = slope * polynomial(top - by + 1 if below else top) + (rest + 1) * polynomial(by) - 1
                yield _all([positive, self.prove(scaled, facts)])
            case Apply(function="bit_and" | "shift_right"):
                # Either only takes bits away from a number that is not negative.
                for arg in filter(never_wraps, atom.args if atom.function == "bit_and" else atom.args[:1]):
                    yield _all([self.prove(polynomial(arg), facts), at(0 if below else arg)])
            case Reduce() if atom.kind in SORTS:
                yield at(0 if below else last_of(atom.indices[0]))
            case Reduce(kind="argmax" | "argmin" | "max" | "min"):
                own = {index: Index(f"{index.name}@{atom.digest}", index.extent) for index in atom.indices}
                value = substitute(atom.indices[0] if atom.kind.startswith("arg") else atom.body, own)
                yield _all(at(each) for each in (value, atom.default) if each is not None)
        end = interval(atom).lo if below else interval(atom).hi
        if abs(end) < _NO_BOUND:
            yield at(int(end))


def _extreme(expr: Expr, least: bool) -> Expr | None:
    """The least or greatest value of a sum of indices times factors that the host knows and that are not negative."""
    total = polynomial(expr)
    for atom in total.atoms:
        if not atom.on_host:
            slope, rest = total.around(atom)
            factor = slope.expression()
            if not (isinstance(atom, Index) and atom.extent.on_host and factor.on_host and interval(factor).lo >= 0):
                return None
            total = rest if least else rest + slope * polynomial(last_of(atom))
    return None if expr.on_host else total.expression()
