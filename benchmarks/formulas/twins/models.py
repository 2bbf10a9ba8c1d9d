"""Whole losses of models, with fixed shapes throughout, so that `torch.compile` makes one graph of each."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def _ciou(low: Tensor, high: Tensor, truth: Tensor) -> Tensor:
    """Of boxes given by their corners with boxes given by centre and size."""
    centre, size = truth.chunk(2, -1)
    true_low, true_high = centre - size / 2, centre + size / 2
    (width, height), (true_width, true_height) = (high - low).unbind(-1), size.unbind(-1)
    across, down = (high.minimum(true_high) - low.maximum(true_low)).relu().unbind(-1)
    iou = across * down / (width * (height + 1e-7) + true_width * true_height - across * down + 1e-7)
    diagonal = (high.maximum(true_high) - low.minimum(true_low)).square().sum(-1)
    apart = ((low + high) / 2 - centre).square().sum(-1) / (diagonal + 1e-7)
    shape = (2 / math.pi * ((true_width / (true_height + 1e-7)).atan() - (width / (height + 1e-7)).atan())).square()
    return iou - apart - shape * (shape / (1 - iou + shape + 1e-7)).detach()


def _assign(overlap: Tensor, alignment: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """From [B, G, A] arrays, each anchor's box and target. The target is 0 where it has no box."""
    best, picks = alignment.topk(top)
    claimed = torch.zeros_like(overlap, dtype=torch.int8).scatter(2, picks, (best > 0).to(torch.int8))
    claims = claimed.sum(1)
    owner = torch.where(claims > 1, overlap.argmax(1), claimed.argmax(1))
    owns = (owner[:, None] == torch.arange(overlap.shape[1], device=owner.device)[:, None]) & (claims > 0)[:, None]
    scale = (overlap * owns).amax(2, keepdim=True) / ((alignment * owns).amax(2, keepdim=True) + 1e-9)
    return owner, (alignment * owns * scale).amax(1)


def yolo_loss(
    sides: Tensor,
    classes: Tensor,
    points: Tensor,
    strides: Tensor,
    truth: Tensor,
    labels: Tensor,
    count: Tensor,
    top: int,
    alpha: float,
    beta: float,
    least_size: float,
    box_gain: float,
    class_gain: float,
    side_gain: float,
) -> tuple[Tensor, Tensor, Tensor]:
    log_shares, logits = sides.to(truth.dtype).log_softmax(3), classes.to(truth.dtype)
    bins, kinds, slots = (
        torch.arange(n, device=truth.device) for n in (sides.shape[3], logits.shape[2], labels.shape[1])
    )
    reach = (log_shares.exp() * bins).sum(3) * strides[:, None]
    low, high = points - reach[..., :2], points + reach[..., 2:]

    boxes = truth[:, :, None]
    inside = ((points - boxes[..., :2]).abs() < boxes[..., 2:].clamp(min=least_size) / 2).all(3)
    overlap = _ciou(low.detach()[:, None], high.detach()[:, None], boxes).relu()
    overlap = torch.where(inside & (slots < count[:, None])[..., None], overlap, 0)
    scores = logits.detach().mT.gather(1, labels[..., None].expand_as(overlap)).sigmoid()
    owner, target = _assign(overlap, scores**alpha * overlap**beta, top)

    own = truth.gather(1, owner[..., None].expand(-1, -1, 4))
    half, shift = own[..., 2:] / 2, points - own[..., :2]
    goal = (torch.cat([half + shift, half - shift], 2) / strides[:, None]).clamp(0, len(bins) - 1.01)
    focal = -((1 - (bins - goal[..., None]).abs()).relu() * log_shares).sum(3).mean(2)
    wanted = target[..., None] * (labels.gather(1, owner)[..., None] == kinds)
    total = target.sum().clamp(min=1)
    return (
        box_gain / total * (target * (1 - _ciou(low, high, own))).sum(),
        class_gain / total * functional.binary_cross_entropy_with_logits(logits, wanted, reduction="sum"),
        side_gain / total * (target * focal).sum(),
    )
