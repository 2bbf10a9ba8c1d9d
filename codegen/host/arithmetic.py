"""Host arithmetic where Python's own would raise. Floats follow IEEE 754, and an integer division by zero gives 0."""

import math
from collections.abc import Callable


def floordiv(a: int, b: int) -> int:
    return a // b if b != 0 else 0


def remainder(a: int, b: int) -> int:
    return a % b if b != 0 else 0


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
        return -math.inf if (function, x) in ((math.log, 0), (math.log2, 0), (math.log1p, -1)) else math.nan


def whole(rounding: Callable[[float], int], x: float) -> float:
    return math.copysign(rounding(x), x) if math.isfinite(x) else x


def extreme(choose: Callable[[float, float], float], a: float, b: float) -> float:
    return math.nan if math.isnan(a) or math.isnan(b) else choose(a, b)


def to_int(x: float) -> int:
    return 0 if math.isnan(x) else int(min(max(x, -(2**63)), 2**63 - 1))
