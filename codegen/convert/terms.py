"""The formulas of a spec that is being written: terms, and the definitions that they read."""

import ast
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import sympy

from codegen.convert.integers import Index, Quotient, Remainder, Size, is_nonnegative, replaced

Term = Any  # an Apply, a Read, a Fold, a number, or a SymPy expression of sizes, params and indices

_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>", ast.Invert: "~"},
    **{ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "negative"},
}
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": sympy.pi}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_WITHOUT_SLOPE = (*COMPARISONS, "detach", "int", "isnan", "isinf", "isfinite", "argmax", "argmin", "argsort")


@dataclass(frozen=True)
class Apply:
    """An operator or a function of the language.

    `if` takes a condition and two values, `item` a position and a list's items, and `place` an `argsort` and a place.
    """

    function: str
    operands: tuple[Term, ...]


@dataclass(frozen=True)
class Read:
    """An element of a definition. With a `fill`, it is read through `pad`, and the subscripts may be any terms."""

    source: "Definition"
    subscripts: tuple[Term, ...]
    fill: Term = None


@dataclass(frozen=True)
class Fold:
    """A reduction. Each clause is an index, where it starts and where it stops."""

    kind: str
    body: Term
    clauses: tuple[tuple[Index, Size, Size], ...]
    condition: Term = True
    option: str = ""


@dataclass(frozen=True)
class Scatter:
    """Adds `value` to the element at `subscripts`, for every value of the indices."""

    indices: tuple[Index, ...]
    subscripts: tuple[Term, ...]
    value: Term


@dataclass(eq=False)
class Definition:
    """An input, which has no body, or a statement of the formula."""

    indices: tuple[Index, ...]
    body: Term = None
    name: str = ""  # what it is, as a rule calls it
    scatter: Scatter | None = None
    is_kept: bool = False  # it must stay a statement of its own
    variable: str = ""  # what the user calls it
    order: int = field(default_factory=itertools.count().__next__)

    @property
    def terms(self) -> tuple[Term, ...]:
        added = (*self.scatter.subscripts, self.scatter.value) if self.scatter else ()
        return () if self.body is None else (self.body, *added)


def is_number(term: Term, value: float) -> bool:
    return isinstance(term, int | float | sympy.Integer) and not isinstance(term, bool) and bool(term == value)


def _is_integer(term: Term) -> bool:
    return type(term) is int or (isinstance(term, sympy.Expr) and bool(term.is_integer))


def _decided(comparison: str, gap: Size) -> bool | None:
    """The value of `gap <comparison> 0` if that is the same for all sizes and indices, and else None."""
    if comparison in ("==", "!="):
        if gap == 0:
            return comparison == "=="
        return comparison == "!=" if is_nonnegative(gap - 1) or is_nonnegative(-gap - 1) else None
    slack = {">=": gap, ">": gap - 1, "<=": -gap, "<": -gap - 1}[comparison]
    return True if is_nonnegative(slack) else False if is_nonnegative(-slack - 1) else None


def _is_negative(term: Term) -> bool:
    return term.could_extract_minus_sign() if isinstance(term, sympy.Expr) else type(term) in (int, float) and term < 0


def _is_test(term: Term) -> bool:
    return isinstance(term, Apply) and term.function in COMPARISONS


def _without_detach(term: Term) -> Term:
    is_detach = isinstance(term, Apply) and term.function == "detach"
    return term.operands[0] if is_detach else rebuilt(term, _without_detach)


def apply(function: str, *operands: Term) -> Term:
    """An Apply, less what a person would not write, such as a factor of 1 or a test that always holds."""
    first, last = operands[0], operands[-1]
    if function == "if" and isinstance(first, bool):
        return operands[1] if first else last
    if function in ("and", "or"):
        deciding = function == "or"
        if any(each is deciding for each in operands):
            return deciding
        operands = tuple(each for each in operands if not isinstance(each, bool))
        if len(operands) < 2:
            return operands[0] if operands else not deciding
    if function == "not" and isinstance(first, bool):
        return not first
    if function == "not" and isinstance(first, Apply) and first.function == "not":
        return first.operands[0]
    if function == "not" and isinstance(first, Apply) and first.function == "==":
        return Apply("!=", first.operands)
    if function in COMPARISONS and _is_integer(first) and _is_integer(last):
        decided = _decided(function, sympy.S(first - last))
        if decided is not None:
            return decided
    if function == "detach":
        return Apply(function, (_without_detach(first),))
    if function == "+" and _is_negative(last):
        return apply("-", first, -last)
    if function == "float" and isinstance(first, Apply) and first.function == "int" and _is_test(first.operands[0]):
        return Apply(function, first.operands)
    if function == "negative" and type(first) in (int, float):
        return -first
    if function in ("+", "-", "*") and type(first) in (int, float) and type(last) in (int, float):
        return first * last if function == "*" else first + last if function == "+" else first - last
    if (function in ("*", "/", "**") and is_number(last, 1)) or (function in ("+", "-") and is_number(last, 0)):
        return first
    if (function == "*" and is_number(first, 1)) or (function == "+" and is_number(first, 0)):
        return last
    return Apply(function, operands)


@functools.cache
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def names_in(text: str) -> set[str]:
    """The names that `formula` needs values for."""
    nodes = list(ast.walk(_parsed(text)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called} - set(_CONSTANTS)


def formula(text: str, /, **values: Term) -> Term:
    """The term of an expression in the spec language, with those values for its names."""

    def build(node: ast.expr) -> Term:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return values[name] if name in values else _CONSTANTS[name]
            case ast.BinOp(left, operator, right):
                return apply(_OPERATORS[type(operator)], build(left), build(right))
            case ast.UnaryOp(operator, operand):
                return apply(_OPERATORS[type(operator)], build(operand))
            case ast.BoolOp(operator, operands):
                return apply(_OPERATORS[type(operator)], *map(build, operands))
            case ast.Compare(left, operators, rest):
                pairs = zip(operators, itertools.pairwise(map(build, [left, *rest])), strict=True)
                return apply("and", *(apply(_OPERATORS[type(operator)], *pair) for operator, pair in pairs))
            case ast.IfExp(test, body, otherwise):
                return apply("if", build(test), build(body), build(otherwise))
            case ast.Call(ast.Name(name), arguments):
                return apply(name, *map(build, arguments))
        raise AssertionError(ast.unparse(node))

    return build(_parsed(text))


def fold(kind: str, body: Term, *indices: Index, condition: Term = True, option: str = "") -> Term:
    """A reduction over the whole extent of each index."""
    if condition is True and not kind.startswith("arg"):
        body, digits = unflattened(body, indices)
        indices = tuple(digits)
    return Fold(kind, body, tuple((index, 0, index.extent) for index in indices), condition, option)


def unflattened(term: Term, indices: Iterable[Index]) -> tuple[Term, dict[Index, Size]]:
    """Replaces an index that the term takes apart, as after `view(-1, D)`, with an index for each digit.

    Also gives the new indices in order, each with its value in the old ones.
    """
    values: dict[Index, Size] = {}
    waiting = [(index, index) for index in indices]
    while waiting:
        index, value = waiting.pop(0)
        divisions = {
            part for each in walk(term) if isinstance(each, sympy.Basic) for part in each.atoms(Quotient, Remainder)
        }
        divisions = {each for each in divisions if each.args[0] == index}
        bases = [each.args[1] for each in divisions if isinstance(each, Remainder)]
        if len(bases) == 1 and len(divisions) > 1 and sympy.denom(index.extent / bases[0]) == 1:
            high, low = Index(index.extent / bases[0]), Index(bases[0])
            term = substituted(term, {index: high * low.extent + low})
            waiting[:0] = [(high, Quotient(value, low.extent)), (low, Remainder(value, low.extent))]
        else:
            values[index] = value
    return term, values


def parts(term: Term) -> tuple[Term, ...]:
    match term:
        case Apply(_, operands):
            return operands
        case Read(_, subscripts, fill):
            return subscripts if fill is None else (*subscripts, fill)
        case Fold(_, body, clauses, condition):
            return (body, condition, *(end for _, *ends in clauses for end in ends))
    return ()


def walk(term: Term) -> Iterator[Term]:
    yield term
    for part in parts(term):
        yield from walk(part)


def symbols_in(term: Term) -> set[sympy.Symbol]:
    return {symbol for each in walk(term) if isinstance(each, sympy.Basic) for symbol in each.free_symbols}


def differentiable_inputs(terms: Iterable[Term]) -> set["Definition"]:
    """The inputs that a gradient can reach from the terms."""
    seen, waiting = set(), list(terms)
    while waiting:
        match waiting.pop():
            case Read(source) if source not in seen:
                seen.add(source)
                waiting += source.terms
            case Apply(kind) | Fold(kind) as term if kind not in _WITHOUT_SLOPE:
                waiting += parts(term)
    return {source for source in seen if source.body is None}


def rebuilt(term: Term, change: Callable[[Term], Term]) -> Term:
    """With each of its parts changed."""
    match term:
        case Apply(function, operands):
            return apply(function, *map(change, operands))
        case Read(source, subscripts, fill):
            return Read(source, tuple(map(change, subscripts)), fill if fill is None else change(fill))
        case Fold(_, body, clauses, condition):
            ranges = tuple((index, change(start), change(stop)) for index, start, stop in clauses)
            return replace(term, body=change(body), clauses=ranges, condition=change(condition))
    return term


def substituted(term: Term, values: Mapping[Index, Size]) -> Term:
    if isinstance(term, sympy.Basic):
        return replaced(term, values)
    return rebuilt(term, lambda part: substituted(part, values))
