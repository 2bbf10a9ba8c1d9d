"""The rules of each kind of reduction: the types that it takes, and what it gives for no elements."""

import ast
from dataclasses import dataclass, replace

from codegen.frontend import fractions
from codegen.frontend.fractions import Scalar
from codegen.frontend.scope import Choice, Context, Sighting, Value, describe
from codegen.frontend.syntax import error_at, location
from codegen.ir.nodes import SORTS, TRUE, ZERO, Expr, Index, Reduce, Type, convert, eq, select
from codegen.ir.primitives import apply
from codegen.ir.printer import format_expr
from codegen.ir.reductions import count_of

REDUCTIONS = ("sum", "mean", "prod", "max", "min", "logsumexp", "any", "all", "argmax", "argmin")


@dataclass(frozen=True)
class Loops:
    """The `for` and `if` clauses of a reduction or a scatter."""

    indices: tuple[Index, ...] = ()
    where: Expr = TRUE
    start: Expr = ZERO  # where the last `range` starts; the index itself counts from 0


def reduce(
    node: ast.Call, kind: str, loops: Loops, body: Scalar, default: Scalar | None, ties: Value | None, context: Context
) -> Scalar:
    if ties is not None and not (kind in ("max", "min") and ties == Choice("first")):
        raise error_at(node, 'only `max` and `min` take `ties`, and its one value is "first"')
    if kind in ("argmax", "argmin"):
        return _position_of_best(node, kind, loops, body, default, context)
    values = [body] if default is None else [body, default]
    if kind in ("any", "all"):
        parts, denominator = fractions.align([fractions.truth(value) for value in values])
        common = Type.BOOL
    else:
        exact = kind in ("sum", "max", "min") and not fractions.may_overflow(fractions.align(values)[1])
        parts, denominator = fractions.align(values if exact else [fractions.inexact(value) for value in values])
        common = Type.FLOAT if kind in ("mean", "logsumexp") else max(Type.INT, *(part.type for part in parts))
    element, *fallback = (convert(part, common) for part in parts)
    if kind in ("max", "min") and common == Type.INT and default is None:
        _refuse_empty(node, f"an integer `{kind}`", loops, context)
    result = Reduce(kind, loops.indices, element, loops.where, fallback[0] if fallback else None, ties is not None)

    def in_floats() -> Expr:
        element, *fallback = (convert(fractions.inexact(value), Type.FLOAT) for value in values)
        return replace(result, body=element, default=fallback[0] if fallback else None)

    return fractions.over(result, denominator, in_floats)


def _position_of_best(
    node: ast.Call, kind: str, loops: Loops, body: Scalar, default: Scalar | None, context: Context
) -> Expr:
    _only_index(node, kind, loops, context)
    shifted = loops.start is not ZERO
    if default is None:
        _refuse_empty(node, f"`{kind}`", loops, context)
    elif isinstance(default, Expr) and default.type != Type.FLOAT:
        default = default - loops.start if shifted else convert(default, Type.INT)
    else:
        raise error_at(node, f"the default of `{kind}` must be an integer, but it is {describe(default)}")
    best = Reduce(kind, loops.indices, _sort_key(body), loops.where, default)
    return loops.start + best if shifted else best


def sort(
    node: ast.Call, loops: Loops, body: Scalar, place: Expr, descending: bool, default: Expr | None, context: Context
) -> Expr:
    """The value of `argsort(body for ...)[place]`."""
    extent = _only_index(node, "argsort", loops, context).extent
    if extent.on_host:
        context.sight(place, Sighting(extent, node, is_weak=True))
    found = Reduce(SORTS[descending], loops.indices, _sort_key(body), loops.where, place)
    position = found if loops.start is ZERO else loops.start + found
    if loops.where is TRUE:
        return position
    if default is None:
        hint = "say what fills the places left over, as in argsort((... for i in N if ...), default=-1)"
        raise error_at(node, "`argsort` with a filter needs `default=`", hint)
    return select(place < count_of(found), position, default)


def _only_index(node: ast.Call, kind: str, loops: Loops, context: Context) -> Index:
    if len(loops.indices) != 1 or context.is_group(loops.indices[0].extent):
        raise error_at(node, f"`{kind}` runs over exactly one index, which is not a group's")
    return loops.indices[0]


def _sort_key(body: Scalar) -> Expr:
    """Fractions over one positive denominator have the order of their numerators. A bool counts as an integer."""
    element = fractions.split(body)[0]
    return convert(element, max(Type.INT, element.type))


def _refuse_empty(node: ast.Call, what: str, loops: Loops, context: Context) -> None:
    hint = "say what no elements give, as in max((... for i in N), default=-1)"
    if loops.where is not TRUE:
        raise error_at(node, f"{what} with a filter needs `default=`", hint)
    for index in loops.indices:
        if index.extent.on_host:
            message = f"{what} has no value over the empty axis `{format_expr(index.extent)}`"
            context.checks.at_least(index.extent, 1, message, location(node))
        elif not context.sightings and not context.checks.proves(index.extent, 1):
            raise error_at(node, f"{what} over a range that may be empty needs `default=`", hint)


def with_even_ties(chain: Expr, args: list[Expr]) -> Expr:
    """The value of `chain`, such as `max(max(a, b), c)`, with a gradient that is split evenly among tied `args`.

    The chain's own gradient is halved at each pair, so in a tie of three `c` would get half.
    """
    best = apply("detach", chain)
    count, *counts = (convert(eq(arg, best), Type.INT) for arg in args)
    zero, *zeros = (select(eq(arg, best), arg - best, 0) for arg in args)
    count, zero = sum(counts, count), sum(zeros, zero)
    return select((count > 2) & ~apply("isinf", best), best + zero / count, chain)
