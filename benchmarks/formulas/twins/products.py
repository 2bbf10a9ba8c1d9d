"""The products, in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def linear_tf32(x: Tensor, weight: Tensor) -> Any:
    return F.linear(x, weight)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    label: Tensor,
    ignore_index: int,
    label_smoothing: float,
    cap: float,
    z_loss: float,
    reduction: str,
) -> Any:
    logit = F.linear(x, weight).to(torch.promote_types(x.dtype, torch.float32))
    logit, kept = cap * (logit / cap).tanh() if cap else logit, label != ignore_index
    loss = F.cross_entropy(logit, label, ignore_index=ignore_index, reduction="sum", label_smoothing=label_smoothing)
    loss = loss + z_loss * (logit.logsumexp(1).square() * kept).sum() if z_loss else loss
    return (loss / kept.sum() if reduction == "mean" else loss).to(x.dtype)


def contrastive_loss(a: Tensor, b: Tensor, scale: float) -> Any:
    z, label = scale * a @ b.T, torch.arange(len(a), device=a.device)
    return (F.cross_entropy(z, label) + F.cross_entropy(z.T, label)) / 2


def gated_linear(x: Tensor, gate: Tensor, up: Tensor) -> Any:
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def expert_linear(x: Tensor, weight: Tensor, expert: Tensor) -> Any:
    return sum(F.linear(x * (expert == e)[:, None], each) for e, each in enumerate(weight))


def int4_linear(x: Tensor, packed: Tensor, scale: Tensor, zero: Tensor, group: int) -> Any:
    code = torch.stack([packed & 15, packed >> 4], -1).view(len(packed), -1, group)
    return F.linear(x, ((code - zero[..., None]) * scale[..., None]).flatten(1))


def fp8_linear(x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor) -> Any:
    return F.linear(x.to(x_scale.dtype), weight.to(x_scale.dtype)) * x_scale[:, None] * weight_scale


def conv_transpose2d(x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, ...], padding: tuple[int, ...]) -> Any:
    return F.conv_transpose2d(x, weight, bias, stride, padding)


def conv_transpose2d_scatter(
    x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, ...], padding: tuple[int, ...]
) -> Any:
    return F.conv_transpose2d(x, weight, bias, stride, padding)


def conv3d(x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, ...], padding: tuple[int, ...]) -> Any:
    return F.conv3d(x, weight, bias, stride, padding)


def histogram(x: Tensor, bins: int) -> Any:
    return torch.histc(x, bins, 0, 1).long()


def linear(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Any:
    assert activation == "none"
    return F.linear(x, weight, bias)
