"""Arithmetic on the numbers of a formula. An integer over a host integer stays exact until it meets a float."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import TypeAlias

from codegen.ir.nodes import ONE, ZERO, Const, Expr, Index, Load, Symbol, Type, args_of, convert, eq, ne, select
from codegen.ir.primitives import apply
from codegen.ir.walk import operands, per_node, product


@dataclass(frozen=True)
class Fraction:
    """An exact quotient of integers. It exists only in the frontend, which ends it as a float, integer or bool."""

    numerator: Expr
    denominator: Expr  # known on the host, and positive
    rough: Expr | None = None  # the same number by float arithmetic, where the two integers may pass 64 bits


Scalar: TypeAlias = Expr | Fraction

ROUNDINGS = ("floor", "ceil", "round", "trunc", "int")
# With every argument times a positive `c`, these give `c` times their result. So they can work on numerators.
_SCALING = ("add", "sub", "neg", "abs", "min", "max", "clamp", "relu", "mod", "detach")
# These give the same result, which so has no denominator.
_SCALE_FREE = ("lt", "le", "gt", "ge", "eq", "ne", "sign", "floordiv")
_DIVIDING_OR_COMPARING = {*_SCALE_FREE, "mod"} - {"sign"}
_LARGEST_LITERAL_DENOMINATOR = 2**31  # of a sum or a comparison; beyond it, numerators would soon pass 64 bits
_MOST_SAFE_FACTORS = 2  # sizes and params in a denominator


def is_float(value: Scalar) -> bool:
    return isinstance(value, Expr) and value.type == Type.FLOAT


def split(value: Scalar) -> tuple[Expr, Expr]:
    """The numerator and the denominator, which is 1 for anything but a fraction."""
    return (value.numerator, value.denominator) if isinstance(value, Fraction) else (value, ONE)


@per_node
def _degree(node: Expr) -> int:
    """As a polynomial in sizes and params."""
    degrees = [_degree(child) for child in node.children]
    return sum(degrees) if args_of(node, "mul") else max(degrees, default=int(isinstance(node, Symbol)))


@per_node
def _data_degree(node: Expr) -> int:
    """As a polynomial in elements of tensors."""
    if isinstance(node, Load):
        return 1
    degrees = [_data_degree(child) for child in node.children]
    return sum(degrees) if args_of(node, "mul") else max(degrees, default=0)


def may_overflow(denominator: Expr) -> bool:
    """Whether it can pass 64 bits at ordinary sizes, as that of a polynomial in `i / N` does."""
    return _degree(denominator) > _MOST_SAFE_FACTORS


def _literal_part(denominator: Expr) -> int:
    return math.prod(int(each.value) for each in operands(denominator, "mul") if isinstance(each, Const))


def over(numerator: Expr, denominator: Expr, rough: Callable[[], Expr] | None = None) -> Scalar:
    """`numerator / denominator`. `rough` computes it in floats, and is called only if the integers may overflow."""
    if denominator is ONE:
        return numerator
    is_too_large = not isinstance(denominator, Const) and _literal_part(denominator) > _LARGEST_LITERAL_DENOMINATOR
    needs_rough = is_too_large or may_overflow(denominator) or _data_degree(numerator) > 1
    fraction = Fraction(convert(numerator, Type.INT), denominator, rough() if rough and needs_rough else None)
    return inexact(fraction) if is_too_large else fraction


def mark_numerator(numerator: Expr, *others: Expr) -> Expr:
    """Writes a numerator as `1 * numerator` where it is divided or compared, so that `wrapping.py` can find it.

    There is no mark if neither it nor the `others` that it meets holds arithmetic that could overflow.
    """
    is_plain = all(isinstance(each, Const | Symbol | Index) for each in (numerator, *others))
    return numerator if is_plain else ONE * numerator


def marked_numerator(node: Expr) -> Expr | None:
    """The numerator, if `node` came from `mark_numerator`."""
    args = args_of(node, "mul")
    return args[1] if args and args[0] is ONE else None


def inexact(value: Scalar) -> Expr:
    """A fraction as a float, and anything else as it is."""
    if not isinstance(value, Fraction):
        return value
    return mark_numerator(value.numerator) / value.denominator if value.rough is None else value.rough


def truth(value: Scalar) -> Expr:
    return convert(split(value)[0], Type.BOOL)


def _factors(denominator: Expr) -> Counter[Expr]:
    return Counter(() if isinstance(denominator, Const) else operands(denominator, "mul"))


def align(values: Sequence[Scalar]) -> tuple[list[Expr], Expr]:
    """The values as numerators over their least common denominator. Where that cannot be exact, as floats over 1."""
    if any(map(is_float, values)):
        return [inexact(value) for value in values], ONE
    pairs = [split(value) for value in values]
    literal = math.lcm(*(int(each.value) for _, each in pairs if isinstance(each, Const)))
    if max(literal, *(_literal_part(each) for _, each in pairs)) > _LARGEST_LITERAL_DENOMINATOR:
        return [inexact(value) for value in values], ONE
    common = reduce(or_, (_factors(each) for _, each in pairs))

    def scale(own: Expr) -> list[Expr]:
        factor = literal // int(own.value) if isinstance(own, Const) else literal
        return [Const(factor), *(common - _factors(own)).elements()]

    return [top if top is ZERO else product([top, *scale(own)]) for top, own in pairs], product(scale(ONE))


def times(a: Expr, b: Expr) -> Expr:
    """The product of two denominators. That of two literals is one literal, if it fits."""
    if isinstance(a, Const) and isinstance(b, Const) and abs(a.value * b.value) < 2**63:
        return Const(int(a.value * b.value))
    return product([a, b])


def call(function: str, *args: Scalar) -> Scalar:
    """Applies a primitive, exactly where the arguments allow."""

    def in_floats() -> Expr:
        return apply(function, *map(inexact, args))

    if function in ROUNDINGS and not is_float(args[0]):
        return _rounded(function, *split(args[0]))
    if any(isinstance(arg, Fraction) for arg in args) and not any(map(is_float, args)):
        if function == "mul":
            (a, b), (c, d) = map(split, args)
            return over(product([a, c]), times(b, d), in_floats)
        if function in _SCALING + _SCALE_FREE:
            numerators, denominator = align(args)
            if function in _DIVIDING_OR_COMPARING and denominator is not ONE:
                numerators[0] = mark_numerator(*numerators)
            return over(apply(function, *numerators), denominator if function in _SCALING else ONE, in_floats)
    return in_floats()


def choose(condition: Expr, then: Scalar, otherwise: Scalar) -> Scalar:
    """A select that keeps fractions exact."""
    numerators, denominator = align([then, otherwise])
    numerator = select(condition, *numerators)
    return over(numerator, denominator, lambda: select(condition, inexact(then), inexact(otherwise)))


def _rounded(function: str, numerator: Expr, denominator: Expr) -> Expr:
    if denominator is ONE:
        return convert(numerator, Type.INT)
    below = mark_numerator(numerator) // denominator
    above = mark_numerator(numerator + denominator - 1) // denominator
    if function in ("floor", "ceil"):
        return below if function == "floor" else above
    if function in ("trunc", "int"):
        return select(mark_numerator(numerator) < 0, above, below)
    # As the floor plus 0 or 1, which the range proof can bound.
    twice_the_rest = 2 * (mark_numerator(numerator) % denominator)
    return below + ((twice_the_rest > denominator) | (eq(twice_the_rest, denominator) & ne(below % 2, 0)))
