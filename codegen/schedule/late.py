"""Arithmetic on numbers that may be known only at the call. Plain numbers fold, and the rest become host expressions.

So one piece of code chooses a tile for `load`, which knows its sizes, and writes that choice into a generated file.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

from codegen.ir import whole_numbers
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import Apply, Const, Constant, Expr, Symbol, Type, args_of, eq, lift, maximum, minimum, select
from codegen.ir.ranges import interval
from codegen.ir.simplify import NEGATED, simplify
from codegen.ir.walk import find, per_node, rewrite

Late: TypeAlias = Any  # an int, a bool, or a host expression of either

_NOMINAL = 1024  # stands in for a size that is not known


def _guess(symbol: Symbol) -> int:
    return symbol.typical if isinstance(symbol, Constant) else min(_NOMINAL, symbol.most)


def estimate(expr: Expr, values: Mapping[str, Any] | None = None) -> int:
    """The value of a host expression, with a guess for each symbol that has no value."""
    return int(evaluate(expr, {each.name: (values or {}).get(each.name, _guess(each)) for each in find(Symbol, expr)}))


def when_compiled(expr: Expr) -> Late:
    """The value as far as a kernel's compiler knows it: constants stay open, and other symbols are guessed."""
    guessed = rewrite(expr, lambda node: Const(_guess(node)) if type(node) is Symbol else node)
    return settled(simplify(guessed))


@per_node
def typical(expr: Expr) -> Expr:
    """The expression with each constant at its typical value, for choices that shape a kernel's text."""
    if not find(Constant, expr):
        return expr
    return simplify(rewrite(expr, lambda node: Const(node.typical) if isinstance(node, Constant) else node))


def is_constant(expr: Expr) -> bool:
    """Whether the value is known when a kernel is compiled."""
    return expr.on_host and all(isinstance(symbol, Constant) for symbol in find(Symbol, expr))


def is_late(value: Late) -> bool:
    return isinstance(value, Expr)


def settled(value: Late) -> Late:
    """The value as a plain number, if its bounds allow only one."""
    if not isinstance(value, Expr):
        return value
    if value.type == Type.BOOL:
        match value:
            case Const():
                return value.value
            case Apply(function="lt" | "le" | "gt" | "ge", args=(a, b)):
                low, high = (interval(each) for each in ((a, b) if value.function[0] == "l" else (b, a)))
                slack = value.function[1] == "e"
                return True if low.hi < high.lo + slack else False if low.lo >= high.hi + slack else value
        return value
    return int(interval(value).lo) if interval(value).lo == interval(value).hi else value


def is_one(value: Late) -> bool:
    return not is_late(value) and value == 1


def pick(condition: Late, then: Late, otherwise: Late) -> Late:
    condition = settled(condition)
    if not is_late(condition):
        return then if condition else otherwise
    if lift(then) is lift(otherwise):
        return then
    if lift(then).type == Type.BOOL:
        return either(both(condition, then), both(negated(condition), otherwise))
    return select(condition, then, otherwise)


def negated(condition: Late) -> Late:
    if not is_late(condition := settled(condition)):
        return not condition
    if isinstance(condition, Apply) and condition.function in NEGATED:
        return Apply(NEGATED[condition.function], condition.args, Type.BOOL)
    return condition.args[0] if args_of(condition, "not") else ~condition


def _joined(conditions: Iterable[Late], decisive: bool, join: Callable[[Expr, Expr], Expr]) -> Late:
    parts = [settled(each) for each in conditions]
    if any(not is_late(each) and bool(each) == decisive for each in parts):
        return decisive
    return reduce(join, late) if (late := dict.fromkeys(filter(is_late, parts))) else not decisive


def both(*conditions: Late) -> Late:
    return _joined(conditions, False, Expr.__and__)


def either(*conditions: Late) -> Late:
    return _joined(conditions, True, Expr.__or__)


def equal(a: Late, b: Late) -> Late:
    return settled(simplify(eq(a, b))) if is_late(a) or is_late(b) else a == b


def _bounds(value: Late) -> tuple[float, float]:
    return interval(value) if is_late(value) else (value, value)


def least(a: Late, b: Late) -> Late:
    if a is b or _bounds(a)[1] <= _bounds(b)[0]:
        return a
    return b if _bounds(b)[1] <= _bounds(a)[0] else minimum(a, b)


def most(a: Late, b: Late) -> Late:
    if a is b or _bounds(a)[0] >= _bounds(b)[1]:
        return a
    return b if _bounds(b)[0] >= _bounds(a)[1] else maximum(a, b)


def times(*factors: Late) -> Late:
    late, number = list(filter(is_late, factors)), math.prod(each for each in factors if not is_late(each))
    return reduce(Expr.__mul__, [*late, *[lift(number)] * (number != 1)]) if late and number else number


def over(top: Late, by: Late) -> Late:
    """`top // by`."""
    if not is_late(top) and not is_late(by):
        return top // by
    return top if is_one(by) else 1 if top is by else settled(lift(top) // by)


def _applied(function: str, *args: Late) -> Late:
    if not any(map(is_late, args)):
        return (math.gcd if function == "gcd" else getattr(whole_numbers, function))(*args)
    return settled(Apply(function, tuple(map(lift, args)), Type.INT))


def cdiv(top: Late, by: Late) -> Late:
    return top if is_one(by) else _applied("cdiv", top, by)


def gcd(a: Late, b: Late) -> Late:
    return 1 if is_one(a) or is_one(b) else _applied("gcd", a, b)


def modular_inverse(number: Late, modulus: Late) -> Late:
    return _applied("modular_inverse", number, modulus)


def fit(size: Late, limit: Late, floor: Late) -> Late:
    return 1 if _bounds(limit)[1] <= 1 else _applied("fit", size, limit, floor)


def filled(elements: Late, sizes: Sequence[Late]) -> list[Expr]:
    blocks = Apply("fill", tuple(map(lift, (elements, *sizes))), Type.AXES)
    return [Apply("item", (blocks, Const(at)), Type.INT) for at in range(len(sizes))]


def power_above(number: Late) -> Late:
    return number if _is_power(number) else _applied("power_above", number)


def power_below(number: Late) -> Late:
    return number if _is_power(number) else _applied("power_below", number)


def _is_power(value: Late) -> bool:
    """Whether the value's form shows that it is a power of two."""
    match value:
        case Apply(function="power_above" | "power_below" | "fit" | "item"):
            return True
        case Apply(function="min" | "max" | "mul" | "select"):
            return all(_is_power(arg) for arg in value.args[-2:])
        case Const(value=int(number)):
            return number == whole_numbers.power_above(number)
    return False
