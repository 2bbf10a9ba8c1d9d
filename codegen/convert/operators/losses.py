"""The losses that PyTorch's decompositions would spell at length."""

import math
from typing import Any

import torch

from codegen.convert.integers import Size
from codegen.convert.operators.table import SHAPES, rule
from codegen.convert.tensors import At, Like, Tensor, define, elementwise, lookup, reduce
from codegen.convert.terms import Term, formula

_NONE, _MEAN = 0, 1


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == _NONE else reduce("mean" if reduction == _MEAN else "sum", losses, losses.axes(None))


def _likelihood_shape(x: Any, target: Any, weight: Any = None, reduction: int = _MEAN, *_: Any) -> Any:
    """With symbolic sizes, PyTorch's own gives a scalar whatever the reduction."""
    labelled = [*x.shape[:1], *x.shape[2:]] if x.dim() > 1 else [1] * target.dim()
    torch._check(list(target.shape) == labelled, lambda: "the labels must have the shape of the scores of one class")
    torch._check(weight is None or weight.numel() == x.size(min(x.dim() - 1, 1)), lambda: "each class needs a weight")
    return x.new_empty(target.shape if reduction == _NONE and x.dim() > 1 else ())


SHAPES[torch.ops.aten.nll_loss_nd.default] = _likelihood_shape


@rule("nll_loss_nd")
def _likelihood(out: Like, x: Tensor, target: Tensor, weight: Any, reduction: int, ignore_index: Size) -> Tensor:
    """A label that is no class gives NaN, where PyTorch raises."""
    element, like = lookup(x, math.nan), Like(target.shape, x.dtype)
    weight_of = lookup(weight, 0) if weight else lambda at: 1.0

    def unless_ignored(text: str, at: At) -> Term:
        label = target[at]
        chosen = element([label] if x.rank == 1 else [at[0], label, *at[1:]])
        values = {"x": chosen, "weight": weight_of([label]), "label": label, "ignored": ignore_index}
        return formula(f"0.0 if label == ignored else {text}", **values)

    losses = define(like, lambda at: unless_ignored("-x * weight", at), "loss")
    if reduction != _MEAN:
        return _reduced(losses, reduction)
    count = reduce("sum", define(like, lambda at: unless_ignored("weight", at)), target.axes(None), "count")
    return elementwise("total / count", total=reduce("sum", losses, target.axes(None)), count=count)


@rule("binary_cross_entropy_with_logits")
def _from_logits(out: Like, x: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: int) -> Tensor:
    text = "(1 - t) * softplus(x) + p * t * softplus(-x)" if pos_weight else "(1 - t) * x + softplus(-x)"
    return _reduced(elementwise(f"({text}) * w", "loss", x=x, t=target, p=pos_weight, w=weight or 1), reduction)


@rule("binary_cross_entropy")
def _from_probabilities(out: Like, x: Tensor, target: Tensor, weight: Any, reduction: int) -> Tensor:
    text = "((t - 1) * max(log1p(-x), -100) - t * max(log(x), -100)) * w"
    return _reduced(elementwise(text, "loss", x=x, t=target, w=weight or 1), reduction)
