"""Inputs that a spec's `draw` cannot describe."""

import math

import torch
from torch import Tensor

from benchmarks.rows import Row
from codegen.tuner.benchmark import Tensors

IMAGE = 640  # pixels along a side
STRIDES = (8, 16, 32)


def sorted_experts(tokens: int, experts: int, device: torch.device) -> Tensor:
    """Uneven runs. Each is a multiple of 16 tokens, which keeps `torch._grouped_mm` aligned."""
    picks = torch.randint(experts, (-(-tokens // 16),), generator=torch.Generator().manual_seed(0))
    return picks.sort().values.repeat_interleave(16)[:tokens].to(device)


def _boxes(images: int, count: int, side: int, random: torch.Generator) -> Tensor:
    """Inside the image, from a fortieth of its side to over half of it, with more small ones than large ones."""
    scale = side / 32 * 14 ** torch.rand(images, count, 1, generator=random)
    size = scale * (0.8 + 0.6 * torch.rand(images, count, 2, generator=random))
    low = (side - size) * torch.rand(images, count, 2, generator=random)
    return torch.cat([low, low + size], 2)


def _candidates(images: int, count: int, random: torch.Generator) -> Tensor:
    """About ten around each object. Whole pixels make an overlap pass the threshold or not in every dtype alike."""
    objects = _boxes(images, -(-count // 10), IMAGE, random).repeat(1, 10, 1)[:, :count]
    size = (objects[..., 2:] - objects[..., :2]).repeat(1, 1, 2)
    return (objects + size * 0.4 * (torch.rand(objects.shape, generator=random) - 0.5)).round().clamp(0, IMAGE)


def scene(images: int, anchors: int, boxes: int, random: torch.Generator) -> Tensors:
    """YOLOv8's three grids on a square image, and no padding among the true boxes, so that no work can be skipped."""
    side = STRIDES[-1] * math.isqrt(anchors // 21)
    lines = {stride: torch.arange(stride / 2, side, stride) for stride in STRIDES}
    low, high = _boxes(images, boxes, side, random).chunk(2, 2)
    return {
        "points": torch.cat([torch.cartesian_prod(line, line).flip(1) for line in lines.values()]),
        "strides": torch.cat([torch.full([len(line) ** 2], float(stride)) for stride, line in lines.items()]),
        "truth": torch.cat([(low + high) / 2, high - low], 2),
        "count": torch.full([images], boxes),
    }


def arranged(row: Row, drawn: Tensors, seed: int) -> Tensors:
    """The values that take the place of drawn ones."""
    random, workload = torch.Generator().manual_seed(seed), row.job.workload
    if row.op == "expert_linear" and workload.name == "model":
        return {"expert": sorted_experts(len(drawn["x"]), len(drawn["weight"]), drawn["x"].device)}
    if row.op == "linear_recurrence" and workload.layout == "time_last":  # its peer takes no first state
        return {"first": torch.zeros_like(drawn["first"])}
    if row.op == "nms":
        images, count = drawn["scores"].shape
        return {"boxes": _candidates(images, count, random)}
    if row.op == "yolo_loss":
        images, boxes = drawn["labels"].shape
        return scene(images, len(drawn["points"]), boxes, random)
    return {}
