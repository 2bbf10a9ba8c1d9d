"""Operators that work on each element alone."""

import functools
import math
from typing import Any

import sympy
import torch

from codegen.convert.operators.table import SHAPES, Rule, Test, add, rule
from codegen.convert.tensors import (
    Like,
    Refused,
    Tensor,
    by_channel,
    cast,
    define,
    elementwise,
    indices_of,
    wrapped,
)
from codegen.convert.terms import Apply, Definition, Fold, Read, names_in, walk
from codegen.ir.dtypes import DTYPES

# The functions that have the same name in PyTorch and in a spec.
_SAME = "abs sign relu floor ceil round trunc sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sigmoid silu tanh erf erfc"
_SAME += " erfinv sin cos tan asin acos atan sinh cosh"

# Their operands take the type of the result. Each formula has the slope that PyTorch gives at its corners.
ARITHMETIC = {
    **{name: f"{name}(x)" for name in _SAME.split()},
    "add": "x + alpha * other",
    "sub": "x - alpha * other",
    "rsub": "other - alpha * x",
    "mul": "x * other",
    "div true_divide": "x / other",
    "floor_divide": "x // other",
    "remainder": "x % other",
    "fmod": "x % abs(other) if x >= 0 else -(-x % abs(other))",
    "neg": "-x",
    "sgn": "sign(x)",
    "reciprocal": "1 / x",
    "square": "x ** 2",
    "frac": "x - trunc(x)",
    "atan2": "atan2(x, other)",
    "maximum max": "max(x, other)",
    "minimum min": "min(x, other)",
    "fmax": "x if x >= other or isnan(other) else other",
    "fmin": "x if x <= other or isnan(other) else other",
    "hardtanh": "min_val if x <= min_val else max_val if x >= max_val else x",
    "where": "x if condition else other",
    "masked_fill": "value if mask else x",
    "lerp": "x + weight * (end - x)",
    "addcmul": "x + value * tensor1 * tensor2",
    "addcdiv": "x + value * tensor1 / tensor2",
    "hypot": "sqrt(x ** 2 + other ** 2)",
    "copysign": "-abs(x) if other < 0 else abs(x)",
    "asinh": "log1p(x + x ** 2 / (1 + sqrt(x ** 2 + 1))) if x >= 0 else -log1p(x ** 2 / (1 + sqrt(x ** 2 + 1)) - x)",
    "acosh": "log(x + sqrt(x - 1) * sqrt(x + 1))",
    "atanh": "(log1p(x) - log1p(-x)) / 2",
    "log_sigmoid": "-softplus(-x)",
    "mish": "x * tanh(softplus(x))",
    "leaky_relu": "x if x > 0 else negative_slope * x",
    "elu": "scale * (x if x > 0 else alpha * expm1(input_scale * x))",
    "celu": "x if x > 0 else alpha * expm1(x / alpha)",
    "hardsigmoid": "0.0 if x <= -3 else 1.0 if x >= 3 else x / 6 + 0.5",
    "hardswish": "0.0 if x <= -3 else x if x >= 3 else x * (x / 6 + 0.5)",
    "_prelu_kernel": "x if x > 0 else weight * x",
    "logaddexp": "x + log(2.0) if isinf(x) and x == other else max(x, other) + softplus(-abs(x - other))",
    "xlogy": "0.0 if x == 0 and not isnan(other) else x * log(other)",
    "bitwise_and __and__": "x & other",
    "bitwise_or __or__": "x | other",
    "bitwise_xor __xor__": "x ^ other",
    "bitwise_not": "~x",
    "bitwise_left_shift __lshift__": "x << other",
    "bitwise_right_shift __rshift__": "x >> other",
}
# Their operands become bools.
LOGIC = {"logical_and": "x and other", "logical_or": "x or other", "logical_xor": "x != other", "logical_not": "not x"}
# These rows come before ARITHMETIC's, in calls whose operands are all bools.
ON_BOOLS = {
    "bitwise_and __and__ mul minimum": "x and other",
    "bitwise_or __or__ add maximum": "x or other",
    "bitwise_xor __xor__": "x != other",
    "bitwise_not": "not x",
}
# Their operands take the dtype that PyTorch promotes them to.
COMPARISONS = {
    "eq": "x == other",
    "ne": "x != other",
    "lt": "x < other",
    "le": "x <= other",
    "gt": "x > other",
    "ge": "x >= other",
}
TESTS = {name: f"{name}(x)" for name in ("isnan", "isinf", "isfinite")}
_MAY_OVERFLOW = ("+", "-", "*", "<<", "~", "abs")


def _operand(name: str, value: Any, dtype: torch.dtype) -> Any:
    """The operand as the type that the formula needs. An integer literal or a size may stay one beside a float."""
    if name in ("condition", "mask"):
        return cast(value, torch.bool)
    is_whole = type(value) is int or getattr(value, "is_integer", None) is True
    return value if is_whole and dtype.is_floating_point else cast(value, dtype)


def arithmetic(text: str, out: Like, /, **operands: Any) -> Tensor:
    if not any(isinstance(operand, Tensor) for operand in operands.values()):
        raise Refused("takes no tensor")
    operands = {"alpha": 1} | operands
    result = elementwise(text, **{name: _operand(name, value, out.dtype) for name, value in operands.items()})
    return wrapped(result, out.dtype) if any(sign in text for sign in _MAY_OVERFLOW) else result


def _test(text: str, out: Like, /, **operands: Any) -> Tensor:
    return elementwise(text, **operands)


def _comparison(text: str, out: Like, /, x: Any, other: Any) -> Tensor:
    """In a dtype of 8 or 16 bits PyTorch rounds both sides first, so that `x == 0.1` can hold."""
    dtype = torch.result_type(_promotes_like(x), _promotes_like(other))
    if dtype.itemsize <= 2 and dtype != torch.bool:
        x, other = _rounded(x, dtype), _rounded(other, dtype)
    return elementwise(text, x=x, other=other)


def _promotes_like(value: Any) -> Any:
    """A tensor or a Python number that PyTorch's type promotion treats like the operand."""
    if isinstance(value, Tensor):
        return torch.empty([1] * value.rank, dtype=value.dtype, device="meta")
    return (0 if value.is_integer else 0.0) if isinstance(value, sympy.Basic) else value


def _rounded(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor):
        return convert(Like(value.shape, dtype), value)
    if not dtype.is_floating_point:
        return cast(value, dtype)
    is_exact = isinstance(value, int | float) and torch.tensor(value, dtype=dtype).item() == value
    return value if is_exact else Apply("cast", (value, dtype))


def _logic(text: str, out: Like, /, **operands: Any) -> Tensor:
    return elementwise(text, **{name: cast(value, torch.bool) for name, value in operands.items()})


def _are_bools(arguments: Any) -> bool:
    operands = [arguments[name] for name in ("x", "other") if name in arguments]
    return all(isinstance(each, bool) or getattr(each, "dtype", None) == torch.bool for each in operands)


def _register(rows: dict[str, str], function: Rule, when: Test | None = None) -> None:
    """The names in each formula are the operator's arguments. Some overloads have no `alpha`."""
    for names, text in rows.items():
        operands = sorted(names_in(text))
        add(names, functools.partial(function, text), set(operands) - {"alpha"}, operands, when)


@rule("floor ceil round trunc", when=lambda arguments: not arguments["x"].is_floating_point())
def _whole(out: Like, x: Tensor) -> Tensor:
    return x


_register(LOGIC, _logic)
_register(ON_BOOLS, _logic, when=_are_bools)
_register(ARITHMETIC, arithmetic)
_register(COMPARISONS, _comparison)
_register(TESTS, _test)


@rule("div")
def _rounded_division(out: Like, x: Tensor, other: Any, rounding_mode: str) -> Tensor:
    cut = "trunc(x / other)" if out.dtype.is_floating_point else "sign(x) * sign(other) * (abs(x) // abs(other))"
    return arithmetic("x // other" if rounding_mode == "floor" else cut, out, x=x, other=other)


@rule("pow")
def _power(out: Like, x: Any, exponent: Any) -> Tensor:
    if isinstance(exponent, float) and exponent.is_integer():
        exponent = int(exponent)
    is_exact = out.dtype.is_floating_point or isinstance(exponent, int)
    return arithmetic("x ** y" if is_exact else "int(x ** y)", out, x=x, y=exponent)


@rule("clamp clamp_min clamp_max")
def _clamp(out: Like, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if not out.dtype.is_floating_point and None in (min, max):
        return arithmetic("max(x, min)" if max is None else "min(x, max)", out, x=x, min=min, max=max)
    lo, hi = -math.inf if min is None else min, math.inf if max is None else max
    are_literals = isinstance(lo, int | float) and isinstance(hi, int | float)
    is_ordered = min is None or max is None or (are_literals and lo <= hi)
    text = "clamp(x, lo, hi)" if is_ordered or not out.dtype.is_floating_point else "clamp(clamp(x, lo, inf), -inf, hi)"
    return arithmetic(text, out, x=x, lo=lo, hi=hi)


@rule("gelu")
def _gelu(out: Like, x: Tensor, approximate: str) -> Tensor:
    options = ['approximate="tanh"'] if approximate == "tanh" else []
    return define(out, lambda at: Apply("gelu", (x[at], *options)))


@rule("softplus")
def _softplus(out: Like, x: Tensor, beta: Any, threshold: Any) -> Tensor:
    """From the usual threshold of 20 on, the two branches are equal in float32."""
    smooth = "softplus(beta * x) / beta"
    text = smooth if threshold == 20 else f"x if beta * x > threshold else {smooth}"
    return elementwise(text, x=x, beta=beta, threshold=threshold)


def _fake_quantize_shape(x: Any, scale: Any, zero_point: Any, *options: int) -> Any:
    """PyTorch has none. The options are the two ends of the range, after an axis if each channel has its own scale."""
    for each in (scale, zero_point):
        if isinstance(each, torch.Tensor):
            count = x.size(options[0]) if len(options) == 3 else 1
            torch._check(each.numel() == count, lambda: "the tensor, or each channel, needs one scale and zero point")
    return torch.empty_like(x)


SHAPES[torch.ops.aten.fake_quantize_per_tensor_affine.default] = _fake_quantize_shape
SHAPES[torch.ops.aten.fake_quantize_per_tensor_affine.tensor_qparams] = _fake_quantize_shape
SHAPES[torch.ops.aten.fake_quantize_per_channel_affine.default] = _fake_quantize_shape


@rule("fake_quantize_per_tensor_affine fake_quantize_per_channel_affine")
def _fake_quantize(
    out: Like, x: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int, axis: int | None = None
) -> Tensor:
    """The gradient passes straight through to `x` where its level is in range. The scale gets none."""
    scale, zero_point = (cast(each, torch.float32) for each in (scale, zero_point))
    if axis is not None:
        scale, zero_point = (by_channel(x, each, x.axis(axis)) for each in (scale, zero_point))
    operands = {"x": x, "scale": scale, "zero": zero_point, "lo": quant_min, "hi": quant_max}
    level = elementwise("detach(round(x * (1 / scale)) + zero)", "level", **operands)
    text = "detach((clamp(level, lo, hi) - zero) * scale) + (x - detach(x) if lo <= level <= hi else 0.0)"
    return elementwise(text, level=level, **operands)


@rule("_to_copy convert_element_type")
def convert(out: Like, x: Tensor) -> Tensor:
    """A spec computes in float32 or better, so only a cast to another float dtype shows."""
    if str(out.dtype).removeprefix("torch.") not in DTYPES:
        raise Refused(f"converts to {out.dtype}, which a spec cannot hold")
    result: Tensor = cast(x, out.dtype)
    is_widening = out.dtype == torch.float32 and x.dtype != torch.float64
    if not out.dtype.is_floating_point or x.dtype == out.dtype or is_widening:
        return result
    # A kernel can divide by that sum after the product that reads the quotients, and so take one pass. If they were
    # rounded, it would have to finish the sum first.
    if out.dtype.itemsize == 2 and _is_over_a_sum_of_exponentials(x):
        return result
    return define(out, lambda at: Apply("cast", (result.broadcast(at), out.dtype)))


def _is_over_a_sum_of_exponentials(x: Tensor) -> bool:
    """Whether the last operator that computed `x` divided by such a sum, as a softmax does however it is spelled."""
    element = x[indices_of(x.shape)]
    for term in walk(element.source.body) if isinstance(element, Read) else ():
        match term:
            case Apply("/", (_, Read(Definition(body=Fold("sum", Read(Definition(body=Apply("exp")))))))):
                return True
    return False


@rule("copy")
def _copy(out: Like, x: Tensor, src: Tensor) -> Tensor:
    return convert(Like(src.shape, out.dtype), src)
