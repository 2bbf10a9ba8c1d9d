"""Numeric bounds and divisibility of expressions. A float's bounds hold unless it is NaN."""

import ctypes
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from codegen.ir.nodes import SORTS, Apply, Const, Expr, Index, Load, Reduce, Symbol, Type
from codegen.ir.walk import find, per_node, rewrite
from codegen.ir.whole_numbers import power_above, power_below

INF = math.inf


class Interval(NamedTuple):
    lo: float
    hi: float

    def within(self, lo: float, hi: float) -> bool:
        return lo <= self.lo and self.hi <= hi


@dataclass(frozen=True, eq=False)
class Named(Expr):
    """A leaf that stands for a value computed elsewhere, with what is known about it."""

    name: str
    type: Type
    bounds: Interval
    step: int = 1


ANYTHING = {Type.BOOL: Interval(0, 1), Type.INT: Interval(-(2**63), 2**63 - 1)}
_UNBOUNDED = Interval(-INF, INF)


def _hull(*ends: float) -> Interval:
    return Interval(min(ends), max(ends))


def interval_product(a: Interval, b: Interval) -> Interval:
    ends = [x * y if x and y else 0 for x in a for y in b]
    return Interval(min(ends), max(ends))


def _floordiv(a: Interval, b: Interval) -> Interval:
    if b.lo < 0:
        return _hull(a.lo, a.hi, -a.lo, -a.hi)
    ends = [x // max(y, 1) for x in a for y in b]
    return _hull(*ends, *([0] if b.lo == 0 else []))


def _mod(a: Interval, b: Interval) -> Interval:
    top = max(b.hi - 1, 0)
    return Interval(min(b.lo + 1, 0), min(top, a.hi) if a.lo >= 0 else top)


def _wrapped(a: Interval) -> Interval:
    """The bounds of the 64 bits that are held. A hash may well overflow them."""
    return a if a.within(*ANYTHING[Type.INT]) else ANYTHING[Type.INT]


def _bitwise(*args: Interval) -> Interval:
    """The result has no more bits than its arguments."""
    ends = [int(end) for arg in args for end in _wrapped(arg)]
    size = 2 ** max(max(end, ~end).bit_length() for end in ends)
    return Interval(0 if min(ends) >= 0 else -size, size - 1)


def _bit_and(*args: Interval) -> Interval:
    masks = [arg.hi for arg in map(_wrapped, args) if arg.lo >= 0]
    return Interval(0, min(masks)) if masks else _bitwise(*args)


def _shifted(shift: Callable[[int, int], int], a: Interval, count: Interval) -> Interval:
    counts = [int(min(max(end, 0), 63)) for end in _wrapped(count)]
    ends = [shift(int(end), each) for end in _wrapped(a) for each in counts]
    return _wrapped(_hull(*ends, *(() if count.within(0, 63) else (shift(int(end), 64) for end in _wrapped(a)))))


_Rule = Callable[..., Interval]
_ANY_TYPE: dict[str, _Rule] = {
    "neg": lambda a: Interval(-a.hi, -a.lo),
    "abs": lambda a: Interval(max(a.lo, -a.hi, 0), max(-a.lo, a.hi)),
    "min": lambda a, b: Interval(min(a.lo, b.lo), min(a.hi, b.hi)),
    "max": lambda a, b: Interval(max(a.lo, b.lo), max(a.hi, b.hi)),
    "select": lambda c, a, b: _hull(*a, *b),
}
_INTEGER: dict[str, _Rule] = {
    "add": lambda a, b: Interval(a.lo + b.lo, a.hi + b.hi),
    "sub": lambda a, b: Interval(a.lo - b.hi, a.hi - b.lo),
    "mul": interval_product,
    "floordiv": _floordiv,
    "mod": _mod,
    "bit_and": _bit_and,
    "bit_or": _bitwise,
    "bit_xor": _bitwise,
    "shift_left": partial(_shifted, operator.lshift),
    "shift_right": partial(_shifted, operator.rshift),
    # The spellings that kernels use, which hold the same bounds.
    "quotient": _floordiv,
    "remainder": _mod,
    "shift": lambda a, bits: _floordiv(a, Interval(2**bits.lo, 2**bits.hi)),
    "low_bits": lambda a, mask: Interval(0, mask.hi),
    "widen": lambda a: a,
    "after": lambda step, a: a,
    # The host's, for tiles.
    "cdiv": lambda a, b: Interval(-(-a.lo // max(b.hi, 1)), -(-a.hi // max(b.lo, 1))),
    "gcd": lambda a, b: Interval(*((1, min(x.hi for x in (a, b) if x.lo > 0)) if max(a.lo, b.lo) > 0 else (0, 2**63))),
    "modular_inverse": lambda a, b: Interval(0, b.hi),
    "bit_length": lambda a: Interval(*(max(int(end), 0).bit_length() for end in a)),
    "power_above": lambda a: Interval(power_above(int(a.lo)), power_above(int(a.hi))),
    "power_below": lambda a: Interval(power_below(int(a.lo)), power_below(int(a.hi))),
    "fit": lambda size, most, least: Interval(1, min(power_above(int(size.hi)), power_below(int(most.hi)))),
}
# Only rules that rounding cannot break.
_FLOAT: dict[str, _Rule] = {
    **dict.fromkeys(("floor", "ceil", "round"), lambda a: Interval(a.lo - 1, a.hi + 1)),
    "exp": lambda a: Interval(0, 1 if a.hi <= 0 else INF),
    "random": lambda seed, *indices: Interval(0, 1),
}
_RULES = {Type.INT: _ANY_TYPE | _INTEGER, Type.FLOAT: _ANY_TYPE | _FLOAT}


@per_node
def interval(node: Expr) -> Interval:
    """Bounds of the node's value, wherever its indices exist."""
    unknown = ANYTHING.get(node.type, _UNBOUNDED)
    match node:
        case Const(value=float(value)) if value == value:
            return _hull(value, ctypes.c_float(value).value)  # a kernel may round it
        case Const(value=value) if value == value:
            return Interval(value, value)
        case Named():
            return node.bounds
        case Symbol(type=Type.INT):
            return Interval(node.least, node.most)
        case Index():
            return Interval(0, max(interval(node.extent).hi - 1, 0))
        case Reduce() if node.kind in SORTS:
            return interval(node.indices[0])
        case Reduce(kind="argmax" | "argmin" | "max" | "min", type=Type.INT):
            found = node.indices[0] if node.kind.startswith("arg") else node.body
            return _hull(*interval(found), *(() if node.default is None else interval(node.default)))
        case Apply(function="item", args=(Apply(args=(elements, *_)), _)):  # a block that `fill` gives
            return Interval(1, max(interval(elements).hi, 1))
        case Apply(function="short_ordinal"):
            return Interval(1 - 2**31, 2**31 - 2)
        case Apply(function="item"):
            return Interval(1, 2**16)
        case Apply(function="int", args=(arg,)) if arg.type == Type.BOOL:
            return Interval(0, 1)
        case Apply(function="int" | "small_int", args=(arg,)) if interval(arg).within(-(2**62), 2**62):
            return _hull(*map(math.trunc, interval(arg)), 0)  # NaN becomes 0
        case Apply() if rule := _RULES.get(node.type, {}).get(node.function):
            return rule(*[interval(arg) for arg in node.args])
    return unknown


@per_node
def never_wraps(node: Expr) -> bool:
    """Whether it takes no data, and fits 64 bits while no size passes 2^31."""

    def bounded(each: Expr) -> Expr:
        is_size = isinstance(each, Symbol) and each.type == Type.INT and each.least >= 0
        return Named("size", Type.INT, Interval(0, min(interval(each).hi, 2**31))) if is_size else each

    return not find(Load, node) and interval(rewrite(node, bounded)).within(*ANYTHING[Type.INT])


@per_node
def divisor(node: Expr) -> int:
    """A number that divides the integer expression. 0, which everything divides, gives 0."""
    match node:
        case Const():
            return abs(int(node.value))
        case Symbol() | Named():
            return node.step
        case Apply(function="find", args=(*_, step)) if len(node.args) == 4:
            return divisor(step)
        case Apply(function="mul"):
            return divisor(node.args[0]) * divisor(node.args[1])
        case Apply(function="add" | "sub" | "neg" | "min" | "max" | "mod" | "remainder" | "widen"):
            return math.gcd(*[divisor(arg) for arg in node.args])
    return 1
