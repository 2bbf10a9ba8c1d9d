"""Softmax and the normalising layers."""

from typing import Any

import torch

from codegen.convert.integers import Quotient, Size
from codegen.convert.operators.reductions import moments
from codegen.convert.operators.table import rule
from codegen.convert.tensors import Like, Tensor, by_channel, cast, elementwise, reduce

# They return statistics after their result. Those have no gradient, but the decompositions would give them one.
WITH_STATISTICS = (
    *("native_layer_norm", "native_batch_norm", "_native_batch_norm_legit"),
    *("_native_batch_norm_legit_no_training", "_batch_norm_with_update", "_batch_norm_no_update"),
)


def _top_and_total(x: Tensor, dim: int) -> dict[str, Tensor]:
    top = elementwise("detach(x)", "top", x=reduce("max", x, x.axes(dim)))
    total = reduce("sum", elementwise("exp(x - top)", x=x, top=top), x.axes(dim), "total")
    return {"x": x, "top": top, "total": total}


@rule("softmax _softmax")
def softmax(out: Like, x: Tensor, dim: int) -> Tensor:
    return elementwise("exp(x - top) / total", "share", **_top_and_total(cast(x, out.dtype), dim))


@rule("_safe_softmax")
def safe_softmax(out: Like, x: Tensor, dim: int) -> Tensor:
    """A row that is all -inf gives zeros."""
    text = "0.0 if top == -inf else exp(x - top) / total"
    return elementwise(text, "share", **_top_and_total(cast(x, out.dtype), dim))


@rule("log_softmax _log_softmax")
def _log_softmax(out: Like, x: Tensor, dim: int) -> Tensor:
    return elementwise("x - top - log(total)", "log_share", **_top_and_total(cast(x, out.dtype), dim))


def _scaled(text: str, weight: Tensor | None, bias: Tensor | None, **operands: Any) -> Tensor:
    affine = {"weight": 1 if weight is None else weight, "bias": 0 if bias is None else bias}
    return elementwise(f"{text} * weight + bias", "normed", **operands, **affine)


def _standardised(x: Tensor, variance: Tensor, middle: Tensor, eps: Any, weight: Any, bias: Any) -> Tensor:
    return _scaled("(x - middle) * rsqrt(variance + eps)", weight, bias, x=x, middle=middle, variance=variance, eps=eps)


def _last(x: Tensor, shape: list[Size]) -> list[int]:
    return list(range(x.rank - len(shape), x.rank))


@rule("layer_norm")
def _layer_norm(out: Like, x: Tensor, normalized_shape: list[Size], weight: Any, bias: Any, eps: Any) -> Tensor:
    return _standardised(x, *moments(x, _last(x, normalized_shape)), eps, weight, bias)


@rule("rms_norm")
def _rms_norm(out: Like, x: Tensor, normalized_shape: list[Size], weight: Any, eps: Any) -> Tensor:
    power = reduce("mean", elementwise("x ** 2", x=x), _last(x, normalized_shape), "power")
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    return _scaled("x * rsqrt(power + eps)", weight, None, x=x, power=power, eps=eps)


@rule("group_norm")
def _group_norm(out: Like, x: Tensor, num_groups: Size, weight: Any, bias: Any, eps: Any) -> Tensor:
    width = Quotient(x.shape[1], num_groups)
    groups = x.view([x.shape[0], num_groups, width, *x.shape[2:]], lambda at: [at[0], at[1] * width + at[2], *at[3:]])
    variance, middle = (
        each.view([*x.shape[:2], *[1] * (x.rank - 2)], lambda at: [at[0], Quotient(at[1], width), 0, *at[2:]])
        for each in moments(groups, list(range(2, groups.rank)))
    )
    return _standardised(x, variance, middle, eps, by_channel(x, weight), by_channel(x, bias))


@rule("instance_norm", when=lambda arguments: arguments["use_input_stats"] and arguments["running_mean"] is None)
def _instance_norm(
    out: Like, x: Tensor, weight: Any, bias: Any, use_input_stats: bool, momentum: Any, eps: Any
) -> Tensor:
    return _standardised(x, *moments(x, list(range(2, x.rank))), eps, by_channel(x, weight), by_channel(x, bias))


@rule("batch_norm", when=lambda arguments: not arguments["training"] or arguments["running_mean"] is None)
def _batch_norm(
    out: Like,
    x: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: Any,
    eps: Any,
) -> Tensor:
    """A call that updates the running statistics is left to PyTorch's decomposition."""
    if training:
        variance, middle = moments(x, [0, *range(2, x.rank)])
    else:
        variance, middle = (by_channel(x, elementwise("detach(x)", x=kept)) for kept in (running_var, running_mean))
    return _standardised(x, variance, middle, eps, by_channel(x, weight), by_channel(x, bias))
