"""Each op as a PyTorch user would write it. The functions take the spec's inputs and params, by name."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import codegen


def yolo_bce(pred: Tensor, target: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(pred, target, reduction="none").sum(0)


def soft_margin_loss(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    return F.soft_margin_loss(x, target, reduction=reduction)


def mse_loss(x: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(x, target)


def softmax(x: Tensor) -> Tensor:
    return F.softmax(x, -1)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, eps)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, eps)


def cross_entropy(logits: Tensor, label: Tensor, ignore_index: int) -> Tensor:
    return F.cross_entropy(logits, label, ignore_index=ignore_index, reduction="none")


def adam(
    weight: Tensor, grad: Tensor, m: Tensor, v: Tensor, step: Tensor, lr: float, beta1: float, beta2: float, eps: float
) -> tuple[Tensor, ...]:
    m.mul_(beta1).add_(grad, alpha=1 - beta1)
    v.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    steps = step.to(m.dtype)
    weight.sub_(lr * (m / (1 - beta1**steps)) / ((v / (1 - beta2**steps)).sqrt() + eps))
    return weight, m, v


def fused_adam(weight: Tensor, grad: Tensor, m: Tensor, v: Tensor, step: Tensor, **params: Any) -> tuple[Tensor, ...]:
    """What `torch.optim.Adam(fused=True)` launches."""
    torch._fused_adam_(
        [weight], [grad], [m], [v], [], [step.float()], weight_decay=0.0, amsgrad=False, maximize=False, **params
    )
    return weight, m, v


def resize_bilinear(x: Tensor, out_h: int, out_w: int, mode: str) -> Tensor:
    corners = {"align_corners": True, "half_pixel": False}[mode]
    resized: Tensor = F.interpolate(x.permute(0, 3, 1, 2), (out_h, out_w), mode="bilinear", align_corners=corners)
    return resized.permute(0, 2, 3, 1)


def conv2d(x: Tensor, weight: Tensor, bias: Tensor, **params: Any) -> Tensor:
    return F.conv2d(x, weight, bias, **params)


def conv2d_scale_silu(x: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, **params: Any) -> Tensor:
    return F.silu(F.conv2d(x, weight, **params) * scale[:, None, None] + shift[:, None, None])


def linear(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    y = F.linear(x, weight, bias)
    return y.relu_() if activation == "relu" else y.sigmoid_() if activation == "sigmoid" else y


def box_iou(a: Tensor, b: Tensor) -> Tensor:
    def corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
        return torch.minimum(boxes[..., :2], boxes[..., 2:]), torch.maximum(boxes[..., :2], boxes[..., 2:])

    def area(sides: Tensor) -> Tensor:
        return sides[..., 0] * sides[..., 1]

    (a_low, a_high), (b_low, b_high) = corners(a.unsqueeze(-2)), corners(b.unsqueeze(-3))
    shared = area((torch.minimum(a_high, b_high) - torch.maximum(a_low, b_low)).relu())
    union = area(a_high - a_low) + area(b_high - b_low) - shared
    return torch.where(union <= 0, 0, shared / union)


def greedy_match(boxes: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    matched, target = _matches(boxes, truth, mask)
    weights = matched.unsqueeze(-1).expand_as(target)
    return matched, target * weights, weights


def _matches(boxes: Tensor, truth: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each box is matched, and with which true box. It is vectorised, and nothing waits for the host."""
    claim = box_iou(boxes.detach(), truth).nan_to_num(-1).argmax(1)
    claimant = torch.where(mask >= 0.5, torch.arange(mask.shape[1], device=mask.device), -1)
    owner = claim.new_full(boxes.shape[:2], -1).scatter_reduce(1, claim, claimant, "amax")
    return (owner >= 0).to(boxes.dtype), truth.gather(1, owner.clamp(min=0).unsqueeze(-1).expand(-1, -1, 4))


def detection_loss(
    boxes: Tensor, scores: Tensor, truth: Tensor, mask: Tensor, lambda_box: float, lambda_obj: float
) -> Tensor:
    matched, target = _matches(boxes, truth, mask)
    error = ((boxes - target).abs() * matched.unsqueeze(-1)).sum()
    objectness = F.binary_cross_entropy(scores.clamp(1e-6, 1 - 1e-6), matched)
    return lambda_box * error / matched.sum().clamp(min=1) + lambda_obj * objectness


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    stream = x + residual
    return F.rms_norm(stream, weight.shape, weight, eps), stream


def confusion_matrix(scores: Tensor, label: Tensor) -> Tensor:
    """Unlike `bincount`, this does not wait for the host."""
    classes = scores.shape[1]
    cells = (label.clamp(min=0) * classes + scores.argmax(1)).flatten()
    counts = label.new_zeros(classes * classes).index_add(0, cells, (label >= 0).flatten().to(label.dtype))
    return counts.view(classes, classes)


def dropout_add(x: Tensor, residual: Tensor, seed: Tensor, bias: Tensor, p: float) -> Tensor:
    return residual + F.dropout(x + bias, p)


def dropout_add_with_our_draws(x: Tensor, residual: Tensor, seed: Tensor, bias: Tensor, p: float) -> Tensor:
    """PyTorch draws other numbers, so the mask is read off our own op. The tests hold that against Philox."""
    ones = torch.ones_like(x, dtype=torch.float32)
    kept: Tensor = codegen.load("dropout_add")(ones, torch.zeros_like(ones), seed, p=p) != 0
    return residual + (x + bias) * kept / (1 - p)


def embedding_bag(table: Tensor, ids: Tensor, weight: Tensor) -> Tensor:
    return (F.embedding(ids.clamp(min=0), table) * (weight * (ids >= 0)).unsqueeze(-1)).sum(-2)


def group_norm_silu(x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
    return F.silu(F.group_norm(x, groups, weight, bias, eps))


def masked_softmax(scores: Tensor, visible: Tensor, scale: float, causal: bool) -> Tensor:
    queries, keys = scores.shape[-2:]
    sees = visible[:, None, None, :]
    if causal:
        sees = sees & torch.ones(queries, keys, dtype=torch.bool, device=scores.device).tril(keys - queries)
    return F.softmax((scores * scale).masked_fill(~sees, torch.finfo(scores.dtype).min), -1) * sees


def attention(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, causal: bool, window: int, scale: float) -> Tensor:
    queries, keys = (torch.arange(each.shape[2], device=q.device) for each in (q, k))
    count = lengths.clamp(0, len(keys))[:, None, None, None]
    ago = queries[:, None] + count - len(queries) - keys
    sees = (keys < count) & ((ago >= 0) | (not causal)) & ((ago.abs() < window) | (window == 0))
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    return F.scaled_dot_product_attention(q, k, v, sees, scale=scale or None)


def max_pool2d(x: Tensor, window: int, stride: int, padding: int) -> Tensor:
    return F.max_pool2d(x, window, stride, padding)


def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    return F.pixel_shuffle(x, factor)


def quantize_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1).float() / 127
    return (x * (1 / scale).unsqueeze(-1)).round().clamp(-128, 127).to(torch.int8), scale


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (first, second), cos, sin = x.chunk(2, -1), cos.unsqueeze(1), sin.unsqueeze(1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def formula(op: str) -> Callable[..., Any]:
    """What `torch.compile` is given."""
    function: Callable[..., Any] = globals()[op]
    return function


def reference(op: str) -> Callable[..., Any]:
    """In float64, what results are checked against."""
    return dropout_add_with_our_draws if op == "dropout_add" else formula(op)


def eager(op: str) -> Callable[..., Any]:
    return fused_adam if op == "adam" else formula(op)
