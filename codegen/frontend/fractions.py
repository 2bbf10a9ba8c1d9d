"""Arithmetic on the numbers of a formula. An integer over a host integer stays exact until it meets a float."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import TypeAlias

from codegen.frontend.powers import truncated_power
from codegen.ir.nodes import ONE, ZERO, Const, Expr, Load, Symbol, Type, args_of, ceildiv, convert, eq, ne, select
from codegen.ir.primitives import apply
from codegen.ir.walk import operands, per_node, product


@dataclass(frozen=True)
class Fraction:
    numerator: Expr
    denominator: Expr  # known on the host, and positive
    rough: Expr | None = None  # the same number by float arithmetic, where the two integers may pass 64 bits


Scalar: TypeAlias = Expr | Fraction

ROUNDINGS = ("floor", "ceil", "round", "int")
# Scaling every argument of these by a positive number scales the result with it, or leaves it as it is.
_SCALING = ("add", "sub", "neg", "abs", "min", "max", "clamp", "relu", "mod", "detach")
_SCALE_FREE = ("lt", "le", "gt", "ge", "eq", "ne", "sign", "floordiv")
_LARGEST_LITERAL_DENOMINATOR = 2**31  # beyond it, numerators would soon pass 64 bits
_MOST_SAFE_FACTORS = 2  # sizes and params in a denominator


def is_float(value: Scalar) -> bool:
    return isinstance(value, Expr) and value.type == Type.FLOAT


def split(value: Scalar) -> tuple[Expr, Expr]:
    return (value.numerator, value.denominator) if isinstance(value, Fraction) else (value, ONE)


@per_node
def _degree(node: Expr) -> int:
    degrees = [_degree(child) for child in node.children]
    return sum(degrees) if args_of(node, "mul") else max(degrees, default=int(isinstance(node, Symbol)))


@per_node
def _data_degree(node: Expr) -> int:
    if isinstance(node, Load):
        return 1
    degrees = [_data_degree(child) for child in node.children]
    return sum(degrees) if args_of(node, "mul") else max(degrees, default=0)


def is_fine(denominator: Expr) -> bool:
    """Whether it can pass 64 bits at ordinary sizes, as that of a polynomial in `i / N` does."""
    return _degree(denominator) > _MOST_SAFE_FACTORS


def over(numerator: Expr, denominator: Expr, rough: Callable[[], Expr] | None = None) -> Scalar:
    if denominator is ONE:
        return numerator
    may_overflow = is_fine(denominator) or _data_degree(numerator) > 1
    fraction = Fraction(convert(numerator, Type.INT), denominator, rough() if rough and may_overflow else None)
    too_fine = isinstance(denominator, Const) and denominator.value > _LARGEST_LITERAL_DENOMINATOR
    return inexact(fraction) if too_fine else fraction


def inexact(value: Scalar) -> Expr:
    """A fraction as a float, and anything else as it is."""
    if not isinstance(value, Fraction):
        return value
    return value.numerator / value.denominator if value.rough is None else value.rough


def truth(value: Scalar) -> Expr:
    return convert(split(value)[0], Type.BOOL)


def _factors(denominator: Expr) -> Counter[Expr]:
    return Counter(() if isinstance(denominator, Const) else operands(denominator, "mul"))


def align(values: Sequence[Scalar]) -> tuple[list[Expr], Expr]:
    """The values as numerators over one denominator, which has no factor more often than one of theirs does."""
    if any(map(is_float, values)):
        return [inexact(value) for value in values], ONE
    pairs = [split(value) for value in values]
    literal = math.lcm(*(int(each.value) for _, each in pairs if isinstance(each, Const)))
    if literal > _LARGEST_LITERAL_DENOMINATOR:
        return [inexact(value) for value in values], ONE
    common = reduce(or_, (_factors(each) for _, each in pairs))

    def scale(own: Expr) -> list[Expr]:
        factor = literal // int(own.value) if isinstance(own, Const) else literal
        return [Const(factor), *(common - _factors(own)).elements()]

    return [top if top is ZERO else product([top, *scale(own)]) for top, own in pairs], product(scale(ONE))


def times(a: Expr, b: Expr) -> Expr:
    """For denominators, which stay literal where they can."""
    if isinstance(a, Const) and isinstance(b, Const) and abs(a.value * b.value) < 2**63:
        return Const(int(a.value * b.value))
    return product([a, b])


def call(function: str, *args: Scalar) -> Scalar:
    """Applies a primitive, exactly where the arguments allow."""

    def in_floats() -> Expr:
        return apply(function, *map(inexact, args))

    if function in ROUNDINGS and not is_float(args[0]):
        return _rounded(function, *split(args[0]))
    if function == "int" and (whole := truncated_power(inexact(args[0]))) is not None:
        return whole
    if any(isinstance(arg, Fraction) for arg in args) and not any(map(is_float, args)):
        if function == "mul":
            (a, b), (c, d) = map(split, args)
            return over(product([a, c]), times(b, d), in_floats)
        if function in _SCALING + _SCALE_FREE:
            numerators, denominator = align(args)
            return over(apply(function, *numerators), denominator if function in _SCALING else ONE, in_floats)
    return in_floats()


def choose(condition: Expr, then: Scalar, otherwise: Scalar) -> Scalar:
    numerators, denominator = align([then, otherwise])
    return over(
        select(condition, *numerators), denominator, lambda: select(condition, inexact(then), inexact(otherwise))
    )


def _rounded(function: str, numerator: Expr, denominator: Expr) -> Expr:
    if denominator is ONE:
        return convert(numerator, Type.INT)
    if function == "floor":
        return numerator // denominator
    if function == "ceil":
        return ceildiv(numerator, denominator)
    if function == "int":
        return select(numerator < 0, ceildiv(numerator, denominator), numerator // denominator)
    # As the floor plus 0 or 1, which the range proof can bound.
    below, twice_the_rest = numerator // denominator, 2 * (numerator % denominator)
    return below + ((twice_the_rest > denominator) | (eq(twice_the_rest, denominator) & ne(below % 2, 0)))
