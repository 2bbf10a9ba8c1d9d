"""The operators whose meaning takes more than a primitive: division, powers, bits, comparisons and logic."""

import ast
from collections.abc import Sequence

from codegen.frontend import fractions
from codegen.frontend.checks import Checks, constant, negation
from codegen.frontend.fractions import Scalar, inexact, is_float, over, split, times
from codegen.frontend.powers import Power, combined, counted_power, integer_power, whole_power
from codegen.frontend.scope import Choice, describe
from codegen.frontend.syntax import error_at, location, source
from codegen.frontend.text import suggest
from codegen.ir.bits import BITWISE
from codegen.ir.nodes import Const, Expr, Type, convert, maximum, ne, select
from codegen.ir.primitives import apply
from codegen.ir.walk import all_of, operands, product

_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "mod"}
COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_BITS = {
    ast.BitAnd: "bit_and",
    ast.BitOr: "bit_or",
    ast.BitXor: "bit_xor",
    ast.LShift: "shift_left",
    ast.RShift: "shift_right",
}
_FOR_FLOATS = {
    "bit_and": "`&` binds more tightly than a comparison, so write `and` between conditions",
    "bit_or": "`|` binds more tightly than a comparison, so write `or` between conditions",
    "bit_xor": "a power is `**`",
}


def usual(value: Scalar | Power) -> Scalar:
    return value.usual if isinstance(value, Power) else value


def _integers(values: Sequence[Scalar | Power]) -> list[Expr | Power]:
    """The values, if each is an integer or a `Power` and at least one is a `Power`. Otherwise an empty list."""
    found = [each for each in values if isinstance(each, Power) or (isinstance(each, Expr) and not is_float(each))]
    return found if len(found) == len(values) and any(isinstance(each, Power) for each in found) else []


def call(function: str, *args: Scalar | Power) -> Scalar | Power:
    """Applies a primitive, exactly where the arguments allow."""
    values = [usual(arg) for arg in args]
    if function == "select":
        result = fractions.choose(inexact(values[0]), *values[1:])
    else:
        result = fractions.call(function, *values)
    return combined(function, inexact(result), integers) if (integers := _integers(args)) else result


def binary(node: ast.BinOp, left: Scalar | Power, right: Scalar | Power, checks: Checks) -> Scalar | Power:
    kind, a, b = type(node.op), usual(left), usual(right)
    if kind is ast.MatMult:
        hint = "write the product out: sum(a[i, k] * b[k, j] for k in K)"
        raise error_at(node, f"the operator in {source(node)} is not part of the language", hint)
    if function := _BITS.get(kind):
        hint = _FOR_FLOATS.get(function, "")
        return _on_bits(function, _bits_of(node.left, left, hint), _bits_of(node.right, right, hint))
    if kind is ast.Pow:
        return _power(node, left, right)
    by_sizes = not is_float(a) and not is_float(b) and split(b)[0].on_host
    if kind is ast.Div:
        return _fraction(node, a, b, checks) if by_sizes else inexact(a) / inexact(b)
    if by_sizes and kind in (ast.FloorDiv, ast.Mod):
        _refuse_zero(node, convert(split(b)[0], Type.INT), checks)
    result = call(_ARITHMETIC[kind], left, right)
    if not by_sizes and kind in (ast.FloorDiv, ast.Mod) and isinstance(result, Expr) and not is_float(result):
        divisor = result.children[1]
        if divisor.on_host and _integers([left, right]):
            _refuse_zero(node, divisor, checks)
    return result


def inverted(node: ast.expr, operand: Scalar | Power) -> Expr:
    value = _bits_of(node, operand)
    return negation(value) if value.type == Type.BOOL else _on_bits("bit_xor", value, Const(-1))


def _bits_of(node: ast.expr, operand: Scalar | Power, hint: str = "") -> Expr:
    value = operand.exact if isinstance(operand, Power) and operand.alone else usual(operand)
    if not isinstance(value, Expr) or is_float(value):
        message = f"a bit operator takes integers and bools, but {source(node)} is {describe(value)}"
        is_rounded = isinstance(operand, Power) or not hint
        raise error_at(node, message, "convert it with `int(...)`" if is_rounded else hint)
    return value


def _on_bits(function: str, a: Expr, b: Expr) -> Expr:
    if a.type == b.type == Type.BOOL and function in BITWISE:
        return compare("ne", a, b) if function == "bit_xor" else join(function.removeprefix("bit_"), [a, b])
    result = apply(function, a, b)
    return result if (known := constant(result)) is None else known


def _refuse_zero(node: ast.BinOp, divisor: Expr, checks: Checks) -> None:
    if not checks.proves(divisor, 1):
        condition = divisor >= 1 if checks.proves(divisor, 0) else ne(divisor, 0)
        checks.require(condition, f"the divisor {source(node.right)} is zero", location(node.right))


def _fraction(node: ast.BinOp, a: Scalar, b: Scalar, checks: Checks) -> Scalar:
    """`a / b` as an exact fraction. The divisor's sign moves to the numerator, since a denominator is positive."""
    (a_top, a_bottom), (b_top, b_bottom) = split(a), split(b)
    numerator, divisor = product([convert(a_top, Type.INT), b_bottom]), convert(b_top, Type.INT)
    _refuse_zero(node, divisor, checks)
    if (known := constant(divisor)) is not None:
        numerator, divisor = -numerator if known.value < 0 else numerator, Const(abs(known.value))
    elif not checks.proves(divisor, 0):
        numerator, divisor = select(divisor < 0, -numerator, numerator), apply("abs", divisor)
    elif not all(checks.proves(factor, 0) for factor in operands(divisor, "mul")):
        divisor = apply("abs", divisor)  # two denominators may share a factor, which so has to be positive too
    if checks.is_guarded and not checks.proves(divisor, 1):
        divisor = maximum(divisor, 1)  # the branch not taken shares this denominator
    return over(numerator, times(a_bottom, divisor), lambda: inexact(a) / inexact(b))


def _power(node: ast.BinOp, left: Scalar | Power, right: Scalar | Power) -> Expr | Power:
    base, exponent = inexact(usual(left)), inexact(usual(right))
    if (parts := _integers([left, right])) and Type.FLOAT in (base.type, exponent.type):
        inner = integer_power(*(each.exact if isinstance(each, Power) else each for each in parts))
        holds = all_of(each.holds for each in (*parts, inner) if isinstance(each, Power))
        return Power(apply("pow", base, exponent), inner.exact, holds)
    count = constant(exponent) if exponent.type != Type.FLOAT else None
    known = constant(base) if base.type != Type.FLOAT else None
    if known is not None and count is None and (whole := whole_power(int(known.value), exponent)) is not None:
        return whole
    if Type.FLOAT in (base.type, exponent.type):
        return apply("pow", base, exponent)
    if count is None or count.value < 0:
        return integer_power(base if known is None else known, exponent)
    if count.value > 63 or (known is not None and abs(int(known.value)) ** int(count.value) >= 2**63):
        raise error_at(node, f"{source(node)} does not fit in 64 bits", "make the base a float")
    if isinstance(base, Const):
        return Const(int(base.value) ** int(count.value))
    return counted_power(base, int(count.value))


def compare(function: str, a: Scalar, b: Scalar) -> Expr:
    """Literals are compared at once, since a helper may branch on an argument that is one."""
    result = fractions.truth(fractions.call(function, a, b))
    known = constant(result) if isinstance(a, Const) and isinstance(b, Const) else None
    return result if known is None else known


def same_choice(node: ast.expr, a: Choice, b: Choice) -> bool:
    for param, literal in ((a, b), (b, a)):
        if param.options and not literal.options and literal.value not in param.options:
            message = f"{literal.value!r} is not one of the options {' | '.join(param.options)}"
            raise error_at(node, message, suggest(literal.value, param.options))
    return a.value == b.value


def join(function: str, conditions: list[Expr]) -> Expr:
    """`and` or `or`, without the conditions that are settled at compile time."""
    deciding = Const(function == "or")
    if any(condition is deciding for condition in conditions):
        return deciding
    unsettled = [condition for condition in conditions if not isinstance(condition, Const)]
    result = unsettled[0] if unsettled else Const(not deciding.value)
    for condition in unsettled[1:]:
        result = apply(function, result, condition)
    return result
