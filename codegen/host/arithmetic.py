"""Host arithmetic where Python's own would raise. Floats follow IEEE 754, and an integer division by zero gives 0."""

import math
from collections.abc import Callable


def floordiv(a: int, b: int) -> int:
    return a // b if b != 0 else 0


def remainder(a: int, b: int) -> int:
    return a % b if b != 0 else 0


def in_64_bits(a: int) -> int:
    return a if -(2**63) <= a <= 2**63 - 1 else (a + 2**63) % 2**64 - 2**63


def shift_left(a: int, count: int) -> int:
    return in_64_bits(a << count) if 0 <= count < 64 else 0


def shift_right(a: int, count: int) -> int:
    return in_64_bits(a) >> (count if 0 <= count < 64 else 63)


def quotient(a: float, b: float) -> float:
    return a / b if b != 0 else a * math.copysign(math.inf, b)


def float_floordiv(a: float, b: float) -> float:
    return a // b if b != 0 else quotient(a, b)


def float_remainder(a: float, b: float) -> float:
    return a % b if b != 0 else math.nan


def power(x: float, p: float) -> float:
    try:
        return math.pow(x, p)
    except (OverflowError, ValueError):
        return math.nan if x < 0 and p % 1 else math.copysign(math.inf, x if p % 2 == 1 else 1)


def ieee(function: Callable[[float], float], x: float) -> float:
    try:
        return function(x)
    except OverflowError:
        return math.inf
    except ValueError:
        poles: dict[object, int] = {math.log: 0, math.log2: 0, math.log10: 0, math.log1p: -1}
        return -math.inf if x == poles.get(function) else math.nan


def sinh(x: float) -> float:
    return math.copysign(ieee(math.sinh, x), x)


def erfinv(x: float) -> float:
    """By Newton's method on log(erfc(y))."""
    size, slope = abs(x), math.sqrt(math.pi) / 2
    if not size < 1:
        return x * math.inf if size == 1 else math.nan
    y = slope * math.sqrt(-math.log1p(-size * size))
    for _ in range(5):
        gap = size - math.erf(y) if size < 0.5 else math.erfc(y) - (1 - size)
        y += math.log1p(gap / (1 - size)) * math.erfc(y) * math.exp(y * y) * slope
    return math.copysign(y, x)


def whole(rounding: Callable[[float], int], x: float) -> float:
    return math.copysign(rounding(x), x) if math.isfinite(x) else x


def extreme(choose: Callable[[float, float], float], a: float, b: float) -> float:
    return math.nan if math.isnan(a) or math.isnan(b) else choose(a, b)


def to_int(x: float) -> int:
    return 0 if math.isnan(x) else int(min(max(x, -(2**63)), 2**63 - 1))
