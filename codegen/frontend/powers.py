"""Powers of integers as products, which are exact where a float's power is not."""

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.ir.extremes import extremes
from codegen.ir.nodes import ONE, ZERO, Const, Expr, Type, args_of, convert, eq, maximum, minimum, ne, select
from codegen.ir.primitives import apply
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, loads_in, product

_LARGEST = 2**63 - 1
_ROUNDINGS = ("floor", "ceil", "round", "trunc", "int")
_CLOSED = (*_ROUNDINGS, "add", "sub", "mul", "neg", "abs", "min", "max", "clamp", "relu", "floordiv", "mod", "select")


@dataclass(frozen=True)
class Power:
    """A power of integers, or a number made of such powers and integers. Its use decides which value it has."""

    usual: Expr
    exact: Expr  # the integer, in which a negative exponent gives 0 and a power past 64 bits saturates
    holds: Expr  # neither has happened, so the two values are the same number
    alone: bool = False  # it is the power itself


def literal_power(base: Expr, exponent: int) -> Expr:
    """By repeated squaring."""
    if exponent < 2:
        return convert(base, Type.INT) if exponent else ONE
    half = literal_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def whole_power(base: int, exponent: Expr) -> Expr | None:
    """If the exponent's bounds show that the power is an integer, and fits. Each of its bits gives one factor."""
    if exponent.type == Type.FLOAT:
        return None
    exponent = convert(exponent, Type.INT)
    if not (bounds := interval(simplify(exponent))).within(0, _most(base)):
        return None
    bits = range(int(bounds.hi).bit_length())
    digits = [(exponent // 2**bit if bit else exponent) % 2 for bit in bits]
    return product([select(eq(digit, 1), base**2**bit, 1) for bit, digit in enumerate(digits)])


def integer_power(base: Expr, exponent: Expr) -> Power:
    """Of any two integers."""
    usual, base, exponent = apply("pow", base, exponent), convert(base, Type.INT), convert(exponent, Type.INT)
    if isinstance(base, Const) and base.value >= 2:
        fits = exponent <= (most := _most(int(base.value)))
        exact = _of_literal(int(base.value), exponent, most)
        # The range proof cannot see that the power rises with its exponent, so it is told.
        if exponent.free and not loads_in(exponent) and (ends := extremes(simplify(exponent))):
            exact = minimum(exact, _of_literal(int(base.value), maximum(ends[1], 0), most))
        return Power(usual, exact, (exponent >= 0) & fits, alone=True)
    size, estimate = apply("abs", maximum(base, -_LARGEST)), apply("abs", usual)
    before = _by_squaring(size, minimum(maximum(exponent - 1, 0), 63))
    # The estimate shows that the power before this one fits, and that one shows exactly whether this one does.
    fits = (size <= 1) | ((estimate < 1.5 * 2.0**63) & (before <= Const(_LARGEST) // maximum(size, 1)))
    fits &= base >= -_LARGEST
    is_negative = (base < 0) & eq(exponent % 2, 1)
    exact = select(fits, select(is_negative, -(before * size), before * size), _saturated(is_negative))
    return Power(usual, select(exponent <= 0, convert(eq(exponent, 0), Type.INT), exact), (exponent >= 0) & fits, True)


def counted_power(base: Expr, exponent: int) -> Expr | Power:
    """With a literal exponent it is a plain product, which saturates where it is used as an integer power."""
    usual, base = literal_power(base, exponent), convert(base, Type.INT)
    is_position = exponent <= 3 and not loads_in(base)  # an area or a volume, which the range proof has to follow
    if exponent < 2 or is_position or interval(base).within(-(root := _root(exponent)), root):
        return usual
    fits = (base >= -root) & (base <= root)
    return Power(usual, select(fits, usual, _saturated((base < 0) & bool(exponent % 2))), fits, alone=True)


def combined(function: str, usual: Expr, args: Sequence[Expr | Power]) -> Expr | Power:
    """The function of integers and powers, one at least. `usual` is what it gives of their usual values."""
    powers = [arg for arg in args if isinstance(arg, Power)]
    values = [arg.exact if isinstance(arg, Power) else arg for arg in args]
    holds = all_of(power.holds for power in powers)
    if function in ("floordiv", "mod") and all(power.alone for power in powers):
        return apply(function, *values)
    if function not in _CLOSED or all(power.usual.type != Type.FLOAT for power in powers):
        return usual
    exact = values[0] if function in _ROUNDINGS else apply(function, *values)
    if function == "int":
        return (
            exact if powers[0].alone and _is_zero_below(powers[0]) else select(holds, exact, convert(usual, Type.INT))
        )
    if function in ("floordiv", "mod"):
        holds &= ne(values[1], 0)
        return Power(select(holds, exact, usual), exact, holds)
    return Power(usual, exact, holds & (apply("abs", usual) < 2.0**63) if function in ("add", "sub", "mul") else holds)


def _is_zero_below(power: Power) -> bool:
    """Whether a negative exponent gives less than 1, so that `int` cuts it to 0."""
    base = (args_of(power.usual, "pow") or (ZERO,))[0]
    return isinstance(base, Const) and base.value >= 2


def _of_literal(base: int, exponent: Expr, most: int) -> Expr:
    whole = whole_power(base, minimum(maximum(exponent, 0), most))
    assert whole is not None
    return select(exponent < 0, 0, select(exponent > most, _LARGEST, whole))


def _by_squaring(size: Expr, exponent: Expr) -> Expr:
    """For an exponent from 0 to 63. A square is only needed if it fits, and so is kept from growing further."""
    squares = [literal_power(minimum(size, _root(2**bit)), 2**bit) for bit in range(6)]
    return product([select(eq(exponent // 2**bit % 2, 1), square, 1) for bit, square in enumerate(squares)])


def _saturated(is_negative: Expr) -> Expr:
    return select(is_negative, -_LARGEST - 1, _LARGEST)


def _root(exponent: int) -> int:
    """The highest base whose power fits."""
    near = round(_LARGEST ** (1 / exponent))
    return _LARGEST if exponent == 1 else near - (near**exponent > _LARGEST)


def _most(base: int) -> int:
    """The highest power of it that fits, up to 63."""
    return max(exponent for exponent in range(64) if abs(base) ** exponent <= _LARGEST)
