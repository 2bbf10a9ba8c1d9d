"""Powers of integers as products, which are exact where a float's power is not."""

from codegen.ir.nodes import ONE, Const, Expr, Type, args_of, convert, eq, maximum, minimum, select
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import product

_LARGEST = 2**63 - 1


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


def truncated_power(value: Expr) -> Expr | None:
    """`int(value)`, if that is a whole literal above 1 to the power of any integer."""
    base, power = args_of(value, "pow") or (None, value)
    if not (isinstance(base, Const) and 2 <= base.value <= _LARGEST and base.value % 1 == 0):
        return None
    if not (inner := args_of(power, "float")):
        return None
    exponent, most = convert(inner[0], Type.INT), _most(int(base.value))
    whole = whole_power(int(base.value), minimum(maximum(exponent, 0), most))
    assert whole is not None
    return select(exponent < 0, 0, select(exponent > most, _LARGEST, whole))


def _most(base: int) -> int:
    """The highest power of it that fits, up to 63."""
    return max(exponent for exponent in range(64) if abs(base) ** exponent <= _LARGEST)
