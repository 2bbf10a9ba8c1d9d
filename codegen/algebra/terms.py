"""A sum's term as tests and factors. Nothing here simplifies a float, since that would drop `detach` and move kinks."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add, mul

from codegen.ir.nodes import FALSE, FLOAT_ONE, FLOAT_ZERO, TRUE, Apply, Const, Expr, Type, args_of, select
from codegen.ir.simplify import simplify
from codegen.ir.spans import margin_of
from codegen.ir.walk import conjuncts, rewrite


@dataclass(frozen=True)
class Term:
    """The product of `above` over that of `below` where the tests hold, and else 0."""

    above: tuple[Expr, ...] = ()
    below: tuple[Expr, ...] = ()
    tests: tuple[Expr, ...] = ()

    def __mul__(self, other: Term) -> Term:
        return Term(self.above + other.above, self.below + other.below, self.tests + other.tests)

    def __bool__(self) -> bool:
        return bool(self.above or self.below)

    def split(self, chosen: Callable[[Expr], bool]) -> tuple[Term, Term]:
        """The chosen factors, and the others. Neither has tests."""

        def those(wanted: bool) -> Term:
            return Term(*(tuple(each for each in side if chosen(each) == wanted) for side in (self.above, self.below)))

        return those(True), those(False)

    @property
    def value(self) -> Expr:
        """The product, without the tests. The host's numbers become one, and factors with few indices meet first."""
        numbers, rest = self.split(lambda factor: factor.on_host)
        number = numbers._quotient()
        if not rest:
            return number
        if number in (FLOAT_ONE, Const(-1.0)):
            return rest._quotient() if number is FLOAT_ONE else -rest._quotient()
        return Term((*rest.above, number), rest.below)._quotient()

    def _quotient(self) -> Expr:
        top, by = (sorted(side, key=lambda each: (len(each.free), each.digest)) for side in (self.above, self.below))
        widest = max((len(each.free) for each in by), default=-1)
        first, later = ([each for each in top if (len(each.free) <= widest) == early] for early in (True, False))
        quotient = [reduce(mul, first or [FLOAT_ONE]) / reduce(mul, by)] if by else []
        value = reduce(mul, [*quotient, *later] or [FLOAT_ONE])
        return simplify(value) if value.on_host else value


def _never(node: Expr) -> bool:
    return False


def term_of(value: Expr, opens: Callable[[Expr], bool] = _never, whole: Callable[[Expr], bool] = _never) -> Term:
    """The value's factors. `opens` says which selects of 0 become tests, and `whole` which products stay one factor."""
    if not isinstance(value, Apply) or value.type != Type.FLOAT or value.on_host or whole(value):
        return Term(() if value is FLOAT_ONE else (value,))
    first, last = value.args[0], value.args[-1]
    if value.function == "mul":
        return term_of(first, opens, whole) * term_of(last, opens, whole)
    if value.function == "div":
        return term_of(first, opens, whole) * Term((), (last,))
    if value.function == "neg":
        return term_of(first, opens, whole) * Term((Const(-1.0),))
    if value.function == "select" and FLOAT_ZERO in value.args[1:] and opens(value):
        test, kept = (first, value.args[1]) if last is FLOAT_ZERO else (~first, last)
        return Term(tests=tuple(conjuncts(simplify(test)))) * term_of(kept, opens, whole)
    return Term((value,))


def summands(value: Expr, apart: Callable[[Expr], bool] = _never) -> list[Term]:
    """The terms of a sum, from the left. Brackets are opened only to reach the terms that `apart` picks.

    Any others stay, since they decide the rounding: `1e9 * (mask - 1)` in two terms would erase what it is added to.
    """
    if parts := args_of(value, "add") or args_of(value, "sub"):
        last = parts[1] if args_of(value, "add") else -parts[1]
        return [*summands(parts[0], apart), *(summands(last, apart) if apart(last) else _as_one(summands(last)))]
    scale, rest = (term := term_of(value)).split(lambda factor: not factor.free)
    if len(rest.above) != 1 or rest.below or not (args_of(rest.above[0], "add") or args_of(rest.above[0], "sub")):
        return [term]
    inner = summands(rest.above[0], apart)
    picked = [each for each in inner if apart(each.value)]
    return [each * scale for each in (*_as_one([each for each in inner if each not in picked]), *picked)]


def _as_one(terms: list[Term]) -> list[Term]:
    return [Term((total(terms),))] if len(terms) > 1 else terms


def total(terms: Iterable[Term]) -> Expr:
    return reduce(add, [term.value for term in terms] or [FLOAT_ZERO])


def or_zero(test: Expr, value: Expr) -> Expr:
    return value if test is TRUE else select(test, value, FLOAT_ZERO)


def same_test(test: Expr) -> Expr:
    """One node for all spellings of a test."""
    margin = margin_of(test := simplify(test))
    return test if margin is None else margin >= 0


def given(value: Expr, tests: Iterable[Expr]) -> Expr:
    """The value where the tests hold: without the selects that they decide."""
    known = {same_test(~test): FALSE for test in tests} | {same_test(test): TRUE for test in tests}

    def decide(node: Expr) -> Expr:
        if node.type == Type.BOOL and isinstance(node, Apply):
            node = simplify(node)
        if node.type == Type.BOOL:
            return known.get(same_test(node), node)
        if (parts := args_of(node, "select")) and isinstance(parts[0], Const):
            return parts[1] if parts[0].value else parts[2]
        if (parts := args_of(node, "add")) and FLOAT_ZERO in parts:
            return parts[parts[0] is FLOAT_ZERO]
        return node

    return rewrite(value, decide)
