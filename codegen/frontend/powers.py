"""Powers of integers as products, which are exact where a float's power is not."""

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.frontend.fractions import ROUNDINGS
from codegen.ir.extremes import extremes
from codegen.ir.nodes import ONE, ZERO, Const, Expr, Type, args_of, convert, eq, maximum, minimum, ne, select
from codegen.ir.primitives import apply
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, loads_in, product

LARGEST_INT = 2**63 - 1
# These give an integer for integers.
_CLOSED = (*ROUNDINGS, "add", "sub", "mul", "neg", "abs", "min", "max", "clamp", "relu", "floordiv", "mod", "select")


@dataclass(frozen=True)
class Power:
    """A power of integers, or arithmetic on such powers and integers, whose value depends on its use.

    `2 ** k` is a float in `x * 2 ** k`, and an integer in `x[2 ** k]`. So it carries both until the use is known.
    """

    usual: Expr  # the value in ordinary arithmetic: a float, unless the exponent is a literal
    exact: Expr  # the integer, in which a negative exponent gives 0 and a power past 64 bits saturates
    holds: Expr  # true where neither happens, so that the two values are the same number
    alone: bool = False  # it is a bare `a ** b`, with no arithmetic around it


def literal_power(base: Expr, exponent: int) -> Expr:
    """By repeated squaring."""
    if exponent < 2:
        return convert(base, Type.INT) if exponent else ONE
    half = literal_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def whole_power(base: int, exponent: Expr) -> Expr | None:
    """The integer `base ** exponent`, as one factor for each bit of the exponent.

    None unless the exponent's bounds show that it is not negative, and that the power fits in 64 bits.
    """
    if exponent.type == Type.FLOAT:
        return None
    exponent = convert(exponent, Type.INT)
    if not (bounds := interval(simplify(exponent))).within(0, _largest_exponent(base)):
        return None
    bits = range(int(bounds.hi).bit_length())
    digits = [(exponent // 2**bit if bit else exponent) % 2 for bit in bits]
    return product([select(eq(digit, 1), base**2**bit, 1) for bit, digit in enumerate(digits)])


def integer_power(base: Expr, exponent: Expr) -> Power:
    """`base ** exponent` for any two integers."""
    usual, base, exponent = apply("pow", base, exponent), convert(base, Type.INT), convert(exponent, Type.INT)
    if isinstance(base, Const) and base.value >= 2:
        fits = exponent <= (most := _largest_exponent(int(base.value)))
        exact = _of_literal(int(base.value), exponent, most)
        # The range proof cannot see that the power rises with its exponent, so it is told.
        if exponent.free and not loads_in(exponent) and (ends := extremes(simplify(exponent))):
            exact = minimum(exact, _of_literal(int(base.value), maximum(ends[1], 0), most))
        return Power(usual, exact, (exponent >= 0) & fits, alone=True)
    size, estimate = apply("abs", maximum(base, -LARGEST_INT)), apply("abs", usual)
    before = _by_squaring(size, minimum(maximum(exponent - 1, 0), 63))
    # The estimate shows that the power before this one fits, and that one shows exactly whether this one does.
    fits = (size <= 1) | ((estimate < 1.5 * 2.0**63) & (before <= Const(LARGEST_INT) // maximum(size, 1)))
    fits &= base >= -LARGEST_INT
    is_negative = (base < 0) & eq(exponent % 2, 1)
    exact = select(fits, select(is_negative, -(before * size), before * size), _saturated(is_negative))
    exact = select(exponent <= 0, convert(eq(exponent, 0), Type.INT), exact)
    return Power(usual, exact, (exponent >= 0) & fits, alone=True)


def counted_power(base: Expr, exponent: int) -> Expr | Power:
    """`base ** exponent` for a literal exponent. It is a plain product, or a `Power` if that may overflow."""
    usual, base = literal_power(base, exponent), convert(base, Type.INT)
    is_position = exponent <= 3 and not loads_in(base)  # an area or a volume, which the range proof has to follow
    if exponent < 2 or is_position or interval(base).within(-(root := _largest_base(exponent)), root):
        return usual
    fits = (base >= -root) & (base <= root)
    return Power(usual, select(fits, usual, _saturated((base < 0) & bool(exponent % 2))), fits, alone=True)


def combined(function: str, usual: Expr, args: Sequence[Expr | Power]) -> Expr | Power:
    """Applies `function` to integers and at least one `Power`. `usual` is its result for their usual values."""
    powers = [arg for arg in args if isinstance(arg, Power)]
    values = [arg.exact if isinstance(arg, Power) else arg for arg in args]
    holds = all_of(power.holds for power in powers)
    if function in ("floordiv", "mod") and all(power.alone for power in powers):
        return apply(function, *values)
    if function not in _CLOSED or all(power.usual.type != Type.FLOAT for power in powers):
        return usual
    exact = values[0] if function in ROUNDINGS else apply(function, *values)
    if function == "int":
        is_always_exact = powers[0].alone and _is_zero_below(powers[0])
        return exact if is_always_exact else select(holds, exact, convert(usual, Type.INT))
    if function in ("floordiv", "mod"):
        holds &= ne(values[1], 0)
        return Power(select(holds, exact, usual), exact, holds)
    return Power(usual, exact, holds & (apply("abs", usual) < 2.0**63) if function in ("add", "sub", "mul") else holds)


def _is_zero_below(power: Power) -> bool:
    """Whether a negative exponent gives less than 1, so that `int` cuts it to 0."""
    base = (args_of(power.usual, "pow") or (ZERO,))[0]
    return isinstance(base, Const) and base.value >= 2


def _of_literal(base: int, exponent: Expr, most: int) -> Expr:
    """`base ** exponent`, which is 0 for a negative exponent and saturates for one above `most`."""
    whole = whole_power(base, minimum(maximum(exponent, 0), most))
    assert whole is not None
    return select(exponent < 0, 0, select(exponent > most, LARGEST_INT, whole))


def _by_squaring(size: Expr, exponent: Expr) -> Expr:
    """`size ** exponent` for an exponent from 0 to 63, if that fits. Clamping keeps each square within 64 bits."""
    squares = [literal_power(minimum(size, _largest_base(2**bit)), 2**bit) for bit in range(6)]
    return product([select(eq(exponent // 2**bit % 2, 1), square, 1) for bit, square in enumerate(squares)])


def _saturated(is_negative: Expr) -> Expr:
    return select(is_negative, -LARGEST_INT - 1, LARGEST_INT)


def _largest_base(exponent: int) -> int:
    """The largest base whose power fits in 64 bits."""
    near = round(LARGEST_INT ** (1 / exponent))
    return LARGEST_INT if exponent == 1 else near - (near**exponent > LARGEST_INT)


def _largest_exponent(base: int) -> int:
    """The largest exponent, up to 63, whose power fits in 64 bits."""
    return max(exponent for exponent in range(64) if abs(base) ** exponent <= LARGEST_INT)
