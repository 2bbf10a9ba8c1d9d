"""The table of pointwise functions: each one's type rule, NumPy meaning and derivative."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from codegen.ir import bits, casts, philox, whole_numbers
from codegen.ir.nodes import (
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Operand,
    Rule,
    Type,
    convert,
    eq,
    maximum,
    minimum,
    ne,
    select,
    typed,
)


class Only(NamedTuple):
    """A gradient that reaches its argument only where the condition holds. Elsewhere the argument counts as unused."""

    where: Expr
    gradient: Expr


@dataclass(frozen=True)
class Primitive:
    arity: int
    rule: Rule
    numpy: Callable[..., Any]  # on bool, int64 or float64 arrays; call it under np.errstate(all="ignore")
    # (upstream gradient, result, *arguments) to each argument's gradient. None: the function is flat.
    derivative: Callable[..., Sequence[Expr | Only | None]] | None = None


def apply(function: str, *args: Operand) -> Expr:
    if function in ("float", "int"):
        return convert(args[0], Type.FLOAT if function == "float" else Type.INT)
    return typed(function, PRIMITIVES[function].rule, *args)


def _to_int(x: Any) -> Any:
    x = np.asarray(x)
    if x.dtype.kind != "f":
        return x.astype(np.int64)
    inside = np.where(np.abs(x) < 2.0**63, x, 0).astype(np.int64)
    return np.where(x >= 2.0**63, 2**63 - 1, np.where(x <= -(2.0**63), -(2**63), inside))


def _elementwise(function: Callable[[float], float]) -> Callable[[Any], Any]:
    return np.vectorize(function, otypes=[np.float64])


def _shared_on_ties(g: Expr, a_loses: Expr, b_loses: Expr, tie: Expr) -> list[Only]:
    share = select(tie, 0.5 * g, g)
    return [Only(~a_loses, share), Only(~b_loses, share)]


def _clamp_derivative(g: Expr, y: Expr, x: Expr, lo: Expr, hi: Expr) -> list[Only]:
    return [Only(~(x < lo) & ~(x > hi), g), Only((x < lo) & (lo <= hi), g), Only((x > hi) | (lo > hi), g)]


def _pow_derivative(g: Expr, y: Expr, x: Expr, p: Expr) -> list[Only]:
    return [Only(ne(p, 0), g * (p * apply("pow", x, p - 1))), Only(ne(x, 0) | (p < 0), g * (y * apply("log", x)))]


def _bell(x: Expr) -> Expr:
    return 2 / math.sqrt(math.pi) * apply("exp", -(x * x))


def _erfinv(x: Any) -> Any:
    """Newton's method on log(erfc(y)), which is concave."""
    size = np.abs(x)
    y = np.sqrt(-np.log1p(-size * size) * math.pi / 4)
    for _ in range(5):
        tail = _erfc(y)
        gap = np.where(size < 0.5, size - _erf(y), tail - (1 - size))
        y = y + np.log1p(gap / (1 - size)) * tail * np.exp(y * y) * (math.sqrt(math.pi) / 2)
    return np.copysign(np.where(size == 1, math.inf, y), x)


def _gelu_derivative(g: Expr, y: Expr, x: Expr) -> list[Expr]:
    density = apply("exp", -0.5 * (x * x)) * (1 / math.sqrt(2 * math.pi))
    return [g * (0.5 * apply("erfc", x * -_ROOT_HALF) + apply("clamp", x, -_FAR, _FAR) * density)]


def _silu_derivative(g: Expr, y: Expr, x: Expr) -> list[Expr]:
    gate = apply("sigmoid", x)
    return [g * (gate * (1 + apply("clamp", x, -_FAR, _FAR) * (1 - gate)))]


def _gelu_tanh_derivative(g: Expr, y: Expr, x: Expr) -> list[Expr]:
    gate, near = apply("sigmoid", _cubic(x)), apply("clamp", x, -_FAR, _FAR)
    return [g * (gate * (1 + near * (1 - gate) * (_LINEAR + 3 * _CUBIC * (near * near))))]


def _cubic(x: Any) -> Any:
    """Twice the argument of the tanh: (1 + tanh(u)) / 2 is sigmoid(2 * u), in which nothing cancels."""
    return x * (_LINEAR + _CUBIC * (x * x))


_erf, _erfc = _elementwise(math.erf), _elementwise(math.erfc)
_ROOT_HALF = math.sqrt(0.5)
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR
# From here on a gate is exactly 0 or 1, also in float64. Stopping its factor here keeps an infinity from meeting the 0.
_FAR = 1000.0
GATED = ("silu", "gelu", "gelu_tanh")  # x times a smooth step

_N, _R = Rule.NUMERIC, Rule.REAL

PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive(2, _N, np.add, lambda g, y, a, b: [g, g]),
    "sub": Primitive(2, _N, np.subtract, lambda g, y, a, b: [g, -g]),
    "mul": Primitive(2, _N, np.multiply, lambda g, y, a, b: [g * b, g * a]),
    "div": Primitive(2, _R, np.divide, lambda g, y, a, b: [g / b, -(g * y) / b]),
    "floordiv": Primitive(2, _N, np.floor_divide),
    "mod": Primitive(2, _N, np.mod, lambda g, y, a, b: [g, -(g * (a // b))]),
    "pow": Primitive(2, _R, np.power, _pow_derivative),
    "neg": Primitive(1, _N, np.negative, lambda g, y, x: [-g]),
    "lt": Primitive(2, Rule.COMPARE, np.less),
    "le": Primitive(2, Rule.COMPARE, np.less_equal),
    "gt": Primitive(2, Rule.COMPARE, np.greater),
    "ge": Primitive(2, Rule.COMPARE, np.greater_equal),
    "eq": Primitive(2, Rule.COMPARE, np.equal),
    "ne": Primitive(2, Rule.COMPARE, np.not_equal),
    "and": Primitive(2, Rule.LOGIC, np.logical_and),
    "or": Primitive(2, Rule.LOGIC, np.logical_or),
    "not": Primitive(1, Rule.LOGIC, np.logical_not),
    "bit_and": Primitive(2, Rule.WHOLE, np.bitwise_and),
    "bit_or": Primitive(2, Rule.WHOLE, np.bitwise_or),
    "bit_xor": Primitive(2, Rule.WHOLE, np.bitwise_xor),
    "shift_left": Primitive(2, Rule.WHOLE, bits.shift_left),
    "shift_right": Primitive(2, Rule.WHOLE, bits.shift_right),
    "select": Primitive(3, Rule.SELECT, np.where, lambda g, y, c, a, b: [None, Only(c, g), Only(~c, g)]),
    "float": Primitive(1, _R, lambda x: np.asarray(x, np.float64)),
    "int": Primitive(1, Rule.WHOLE, _to_int),
    "detach": Primitive(1, _N, lambda x: x),
    "abs": Primitive(1, _N, np.abs, lambda g, y, x: [g * apply("sign", x)]),
    "sign": Primitive(1, _N, np.sign),
    "min": Primitive(2, _N, np.minimum, lambda g, y, a, b: _shared_on_ties(g, a > b, b > a, eq(a, b))),
    "max": Primitive(2, _N, np.maximum, lambda g, y, a, b: _shared_on_ties(g, a < b, b < a, eq(a, b))),
    "clamp": Primitive(3, _N, lambda x, lo, hi: np.minimum(np.maximum(x, lo), hi), _clamp_derivative),
    "relu": Primitive(1, _N, lambda x: np.maximum(x, 0), lambda g, y, x: [Only(~(x <= 0), g)]),
    "floor": Primitive(1, _R, np.floor),
    "ceil": Primitive(1, _R, np.ceil),
    "round": Primitive(1, _R, np.rint),
    "trunc": Primitive(1, _R, np.trunc),
    "sqrt": Primitive(1, _R, np.sqrt, lambda g, y, x: [0.5 * g / y]),
    "rsqrt": Primitive(1, _R, lambda x: 1 / np.sqrt(x), lambda g, y, x: [-0.5 * g * y * y * y]),
    "exp": Primitive(1, _R, np.exp, lambda g, y, x: [g * y]),
    "exp2": Primitive(1, _R, np.exp2, lambda g, y, x: [g * y * math.log(2)]),
    "expm1": Primitive(1, _R, np.expm1, lambda g, y, x: [g * apply("exp", x)]),
    "log": Primitive(1, _R, np.log, lambda g, y, x: [g / x]),
    "log2": Primitive(1, _R, np.log2, lambda g, y, x: [g / (x * math.log(2))]),
    "log10": Primitive(1, _R, np.log10, lambda g, y, x: [g / x * (1 / math.log(10))]),
    "log1p": Primitive(1, _R, np.log1p, lambda g, y, x: [g / (1 + x)]),
    "sigmoid": Primitive(1, _R, lambda x: 1 / (1 + np.exp(-x)), lambda g, y, x: [g * (y * (1 - y))]),
    "softplus": Primitive(1, _R, lambda x: np.logaddexp(x, 0), lambda g, y, x: [g * apply("sigmoid", x)]),
    "silu": Primitive(1, _R, lambda x: np.maximum(x, -_FAR) / (1 + np.exp(-x)), _silu_derivative),
    "gelu": Primitive(1, _R, lambda x: 0.5 * np.maximum(x, -_FAR) * _erfc(x * -_ROOT_HALF), _gelu_derivative),
    "gelu_tanh": Primitive(1, _R, lambda x: np.maximum(x, -_FAR) / (1 + np.exp(-_cubic(x))), _gelu_tanh_derivative),
    "sinh": Primitive(1, _R, np.sinh, lambda g, y, x: [g * apply("cosh", x)]),
    "cosh": Primitive(1, _R, np.cosh, lambda g, y, x: [g * apply("sinh", x)]),
    "tanh": Primitive(1, _R, np.tanh, lambda g, y, x: [g * (1 - y * y)]),
    "erf": Primitive(1, _R, _erf, lambda g, y, x: [g * _bell(x)]),
    "erfc": Primitive(1, _R, _erfc, lambda g, y, x: [-(g * _bell(x))]),
    "erfinv": Primitive(1, _R, _erfinv, lambda g, y, x: [g * (math.sqrt(math.pi) / 2 * apply("exp", y * y))]),
    "sin": Primitive(1, _R, np.sin, lambda g, y, x: [g * apply("cos", x)]),
    "cos": Primitive(1, _R, np.cos, lambda g, y, x: [-(g * apply("sin", x))]),
    "tan": Primitive(1, _R, np.tan, lambda g, y, x: [g * (1 + y * y)]),
    "asin": Primitive(1, _R, np.arcsin, lambda g, y, x: [g * apply("rsqrt", (1 - x) * (1 + x))]),
    "acos": Primitive(1, _R, np.arccos, lambda g, y, x: [-(g * apply("rsqrt", (1 - x) * (1 + x)))]),
    "atan": Primitive(1, _R, np.arctan, lambda g, y, x: [g / (1 + x * x)]),
    "atan2": Primitive(2, _R, np.arctan2, lambda g, y, a, b: [g * b / (a * a + b * b), -(g * a) / (a * a + b * b)]),
    "isnan": Primitive(1, Rule.TEST, np.isnan),
    "isinf": Primitive(1, Rule.TEST, np.isinf),
    "isfinite": Primitive(1, Rule.TEST, np.isfinite),
    "cast": Primitive(2, Rule.CAST, casts.cast, lambda g, y, code, x: [None, g]),
    "random": Primitive(3, Rule.DRAW, philox.uniform),  # a formula may give it any number of indices
}

# What `for_kernels` writes in place of the last two. No formula can name these.
INTERNAL: dict[str, Primitive] = {
    **{name: Primitive(1, _R, partial(casts.rounded, dtype)) for name, dtype in casts.ROUNDINGS.items()},
    "reseed": Primitive(3, Rule.WHOLE, philox.reseed),
    # What the host sizes tiles with.
    "gcd": Primitive(2, Rule.WHOLE, math.gcd),
    **{name: Primitive(1, Rule.WHOLE, getattr(whole_numbers, name)) for name in ("power_above", "power_below")},
    **{name: Primitive(2, Rule.WHOLE, getattr(whole_numbers, name)) for name in ("cdiv", "modular_inverse")},
    "bit_length": Primitive(1, Rule.WHOLE, whole_numbers.bit_length),
    "fit": Primitive(3, Rule.WHOLE, whole_numbers.fit),
}

# Functions that the backends never see, since others spell them as well.
COMPOSITES: dict[str, Callable[..., Expr]] = {
    "detach": lambda x: x,
    "clamp": lambda x, lo, hi: minimum(maximum(x, lo), hi),
    "relu": lambda x: maximum(x, 0),
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    "softplus": lambda x: maximum(x, 0) + apply("log1p", apply("exp", -apply("abs", x))),
    "sigmoid": lambda x: 1 / (1 + apply("exp", -x)),
    "silu": lambda x: maximum(x, -_FAR) / (1 + apply("exp", -x)),
    "gelu": lambda x: 0.5 * maximum(x, -_FAR) * apply("erfc", x * -_ROOT_HALF),
    "gelu_tanh": lambda x: maximum(x, -_FAR) / (1 + apply("exp", -_cubic(x))),
    "trunc": lambda x: select(x < 0, apply("ceil", x), apply("floor", x)),
    "isfinite": lambda x: apply("abs", x) < math.inf,
    "isnan": lambda x: ne(x, x),
    "isinf": lambda x: eq(apply("abs", x), math.inf),
}


def for_kernels(node: Expr) -> Expr:
    """A cast as roundings to named types, a draw with exactly two indices, and the usual powers of a root."""
    match node:
        case Apply(function="pow", args=(base, Const(value=-1.5 | 1.5 as exponent))):
            root = apply("abs", apply("rsqrt" if exponent < 0 else "sqrt", base))
            power = root * root * root if exponent < 0 else root * apply("abs", base)
            return select(eq(base, -math.inf), 0.0 if exponent < 0 else math.inf, power)
        case Apply(function="cast", args=(code, value)):
            return casts.by_dtype(code, value)
        case Apply(function="random", args=(seed, *indices)):
            return apply("random", *philox.in_pairs(seed, indices, ZERO, partial(typed, "reseed", Rule.WHOLE)))
    return node


def argument_gradients(function: str, upstream: Expr, result: Expr, args: Sequence[Expr]) -> list[Only | None]:
    derivative = PRIMITIVES[function].derivative
    found = derivative(upstream, result, *args) if derivative else [None] * len(args)
    return [Only(TRUE, each) if isinstance(each, Expr) else each for each in found]
