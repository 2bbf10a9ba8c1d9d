"""The simplifier. Integers get a normal form; floats only get rewrites that keep NaN and the infinities."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from operator import or_

from codegen.ir.bits import BITWISE, SHIFTS
from codegen.ir.evaluate import compute
from codegen.ir.inequalities import never_negative
from codegen.ir.nodes import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Type,
    args_of,
    convert,
    eq,
    is_literal,
    select,
)
from codegen.ir.polynomial import Polynomial, polynomial
from codegen.ir.primitives import COMPOSITES, apply
from codegen.ir.ranges import divisor, interval, never_wraps
from codegen.ir.walk import all_of, conjuncts, operands, per_node, product

_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_UNROLLED_POWER = 8
_INVERSION = ("bit_xor", -1)


@per_node
def simplify(node: Expr) -> Expr:
    """The node in its simplest form.

    It also simplifies the extents of indices, which makes them other indices. So simplify a whole definition, never a
    part.
    """
    if (children := tuple([simplify(child) for child in node.children])) != node.children:
        node = node.with_children(children)
    if not isinstance(node, Apply):
        return node
    if all(isinstance(arg, Const) for arg in node.args):
        value = compute(node.function, [arg.value for arg in node.args if isinstance(arg, Const)])
        return convert(value, node.type)
    rule = (_INTEGER_RULES if node.args[-1].type == Type.INT else _OTHER_RULES).get(node.function)
    result = rule(node, *node.args) if rule else None
    return node if result is None else result


def _normal_form(node: Apply, *args: Expr) -> Expr:
    return polynomial(node).expression()


def _in_period(value: Polynomial, period: Expr) -> bool:
    rest = value.expression()
    return never_negative(rest) and never_negative(period - 1 - rest)


def _floordiv(node: Apply, top: Expr, by: Expr) -> Expr | None:
    quotient, rest = polynomial(top).divide(polynomial(by))
    if _in_period(rest, by):
        return quotient.expression()
    if interval(by).lo < 1:
        return None
    bounds = interval(rest.expression() // by)
    if bounds.lo == bounds.hi:
        return (quotient + int(bounds.lo)).expression()
    common = math.gcd(*rest.terms.values(), *polynomial(by).terms.values())
    top, by = (part.divide(Polynomial([((), common)]))[0].expression() for part in (rest, polynomial(by)))
    return (quotient + polynomial(top if by is ONE else top // by)).expression()


def _mod(node: Apply, top: Expr, by: Expr) -> Expr:
    rest = polynomial(top).divide(polynomial(by))[1]
    if not rest.terms or (isinstance(by, Const) and by.value and divisor(top) % int(by.value) == 0):
        return ZERO
    if rest.constant is not None and isinstance(by, Const):
        return simplify(rest.expression() % by)
    return rest.expression() if _in_period(rest, by) else rest.expression() % by


def _bitwise(node: Apply, a: Expr, b: Expr) -> Expr | None:
    """Rewrites a bit operator as arithmetic where that is the same, since proofs and gradients can follow that."""
    if isinstance(a, Const):
        return simplify(apply(node.function, b, a))
    if not isinstance(b, Const):
        return None
    mask = int(b.value)
    if node.function != "bit_and":
        return a if mask == 0 else simplify(-1 - a) if (node.function, mask) == _INVERSION and never_wraps(a) else None
    if 0 <= mask < 2**62 and mask & (mask + 1) == 0:
        return simplify(a % (mask + 1))
    is_rounding = -(2**62) < mask < 0 and -mask & ~mask == 0
    return simplify(a // -mask * -mask) if is_rounding and never_wraps(a) else None


def _shift(node: Apply, a: Expr, count: Expr) -> Expr | None:
    if isinstance(count, Const) and not 0 <= count.value < 64:
        return ZERO if node.function == "shift_left" else apply("shift_right", a, 63)
    if not isinstance(count, Const) or count.value == 63:
        return None
    if node.function == "shift_left":
        return simplify(a * 2**count.value) if count is ZERO or never_wraps(a * 2**count.value) else None
    return simplify(a // 2**count.value) if count is ZERO or never_wraps(a) else None


def _extremum(node: Apply, a: Expr, b: Expr) -> Expr | None:
    for low, high in ((a, b), (b, a)):
        if never_negative(high - low):
            return low if node.function == "min" else high
    return apply(node.function, b, a) if isinstance(a, Const) else _clamped_as_float(node, a, b)


def _clamped_as_float(node: Apply, inner: Expr, bound: Expr) -> Expr | None:
    """`clamp(int(x), -128, 127)` clamps the float instead, and so never needs a wide integer."""
    other = "max" if node.function == "min" else "min"
    converted, other_bound = args_of(inner, other) or (inner, inner)
    ends = {node.function: interval(bound), other: interval(other_bound)}
    is_literal = isinstance(bound, Const) and isinstance(other_bound, Const)
    if not (is_literal and ends["max"].within(-(2**24), 0) and ends["min"].within(0, 2**24)):
        return None
    value = (args_of(converted, "int") or (converted,))[0]
    clamped = apply(node.function, apply(other, value, other_bound), bound)
    return convert(clamped, Type.INT) if value.type == Type.FLOAT else None


def _compare(node: Apply, a: Expr, b: Expr) -> Expr | None:
    if (a.on_host and not b.on_host) or isinstance(a, Const):
        return simplify(apply(_MIRRORED[node.function], b, a))
    if node.function in ("eq", "ne"):
        if a is b or never_negative(a - b - 1) or never_negative(b - a - 1):
            return Const((a is b) == (node.function == "eq"))
        return None
    margin = {"lt": b - a - 1, "le": b - a, "gt": a - b - 1, "ge": a - b}[node.function]
    return TRUE if never_negative(margin) else FALSE if never_negative(-1 - margin) else None


def _not(node: Apply, a: Expr) -> Expr | None:
    if inner := args_of(a, "not"):
        return inner[0]
    # With NaN, `not a < b` is not `a >= b`.
    if isinstance(a, Apply) and a.function in NEGATED and (a.args[0].type == Type.INT or a.function in ("eq", "ne")):
        return apply(NEGATED[a.function], *a.args)
    return None


def _and(node: Apply, *args: Expr) -> Expr:
    parts = conjuncts(node)
    return FALSE if any(part is FALSE or simplify(~part) in parts for part in parts) else all_of(parts)


def _or(node: Apply, *args: Expr) -> Expr:
    parts = [part for part in dict.fromkeys(operands(node, "or")) if part is not FALSE]
    return TRUE if any(part is TRUE or simplify(~part) in parts for part in parts) else reduce(or_, parts)


def _select(node: Apply, condition: Expr, a: Expr, b: Expr) -> Expr | None:
    if isinstance(condition, Const) or a is b:
        return b if condition is FALSE else a
    if args_of(condition, "ne") == (a, b) and is_literal(b, 0):
        return a
    if inner := args_of(condition, "not"):
        return simplify(select(inner[0], b, a))
    if (inner := args_of(a, "select")) and (inner[0] is condition or inner[2] is b):
        return simplify(select(condition & inner[0], inner[1], b))
    if (inner := args_of(b, "select")) and inner[0] is condition:
        return simplify(select(condition, a, inner[2]))
    truths = frozenset(tests := conjuncts(condition))
    if (known := _given(a, truths)) is not a:
        # The gradient that a test compares with 0 is often the value's own.
        tests = [
            test.with_children([_given(each, truths) for each in test.children]) if args_of(test, "ne") else test
            for test in tests
        ]
        return simplify(select(all_of(tests), known, b))
    if a.type == Type.BOOL:
        return simplify(
            ~condition | a if b is TRUE else condition | b if a is TRUE else (condition & a) | (~condition & b)
        )
    return None


@lru_cache(maxsize=4096)
def _given(value: Expr, truths: frozenset[Expr]) -> Expr:
    """The sum of filtered terms, perhaps scaled, without the tests that are among `truths`."""
    if not isinstance(value, Apply) or value.type != Type.FLOAT:
        return value
    if (
        value.function == "select"
        and is_literal(value.args[2], 0)
        and not truths.isdisjoint(tests := conjuncts(value.args[0]))
    ):
        return simplify(select(all_of(test for test in tests if test not in truths), *value.args[1:]))
    is_scaled = value.function == "mul" and any(each.on_host for each in value.args)
    if value.function in ("add", "sub", "neg") or is_scaled:
        return value.with_children([_given(each, truths) for each in value.args])
    return value


def _add(node: Apply, a: Expr, b: Expr) -> Expr | None:
    if is_literal(a, 0) or is_literal(b, 0):
        return a if is_literal(b, 0) else b
    if a is b:
        return simplify(2 * a)
    if inner := args_of(b, "neg"):
        return a - inner[0]
    return b - inner[0] if (inner := args_of(a, "neg")) else None


def _sub(node: Apply, a: Expr, b: Expr) -> Expr | None:
    if is_literal(a, 0) or is_literal(b, 0):
        return a if is_literal(b, 0) else simplify(-b)
    return simplify(a + inner[0]) if (inner := args_of(b, "neg")) else None


def _scale(node: Apply, a: Expr, b: Expr) -> Expr | None:
    """Products and quotients lose factors of 1, and their signs move outside, where they can cancel."""
    if is_literal(b, 1) or (is_literal(a, 1) and node.function == "mul"):
        return a if is_literal(b, 1) else b
    if (
        node.function == "div"
        and not args_of(a, "float")
        and isinstance(b, Const)
        and math.frexp(b.value)[0] == 0.5
        and 2**-64 < b.value < 2**64
    ):
        return simplify(a * (1 / b.value))  # a power of two, so no bit changes
    if inner := args_of(a, "neg"):
        return simplify(-apply(node.function, inner[0], b))
    return simplify(-apply(node.function, a, inner[0])) if (inner := args_of(b, "neg")) else None


def _power(node: Apply, base: Expr, exponent: Expr) -> Expr | None:
    if is_literal(exponent, 0.5):  # as in NumPy and PyTorch, which so give NaN at minus infinity
        return simplify(apply("sqrt", base))
    if is_literal(exponent, -0.5):
        return simplify(select(eq(base, -math.inf), 0.0, apply("rsqrt", base)))
    if not (isinstance(exponent, Const) and exponent.value in range(-1, _UNROLLED_POWER + 1)):
        return None
    return 1 / base if exponent.value == -1 else convert(product([base] * int(exponent.value)), Type.FLOAT)


def _to_float(node: Apply, a: Expr) -> Expr | None:
    inner = args_of(a, "select")
    if inner and isinstance(inner[1], Const) and isinstance(inner[2], Const):
        return select(inner[0], convert(inner[1], Type.FLOAT), convert(inner[2], Type.FLOAT))
    return None


def _expand(node: Apply, *args: Expr) -> Expr:
    return simplify(COMPOSITES[node.function](*args))


_Rule = Callable[..., Expr | None]
_INTEGER_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("add", "sub", "mul", "neg"), _normal_form),
    **dict.fromkeys(_MIRRORED, _compare),
    **dict.fromkeys(("min", "max"), _extremum),
    **dict.fromkeys(COMPOSITES, _expand),
    **dict.fromkeys(BITWISE, _bitwise),
    **dict.fromkeys(SHIFTS, _shift),
    "floordiv": _floordiv,
    "cdiv": lambda node, top, by: top if by is ONE else None,
    "mod": _mod,
    "abs": lambda node, a: a if never_negative(a) else None,
    "select": _select,
    "float": _to_float,
}
_OTHER_RULES: dict[str, _Rule] = {
    **dict.fromkeys(COMPOSITES, _expand),
    "add": _add,
    "sub": _sub,
    "mul": _scale,
    "div": _scale,
    "neg": lambda node, a: inner[0] if (inner := args_of(a, "neg")) else None,
    "abs": lambda node, a: apply("abs", inner[0]) if (inner := args_of(a, "neg")) else None,
    "pow": _power,
    "and": _and,
    "or": _or,
    "not": _not,
    "select": _select,
}


def in_range(subscript: Expr, extent: Expr) -> Expr:
    """What is left to test of `0 <= subscript < extent`."""
    if isinstance(subscript, Index) and subscript.extent is extent:
        return TRUE
    return simplify((subscript >= 0) & (subscript < extent))
