"""The generated ops, as a Llama calls them."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import codegen

SPECS = Path(__file__).parent / "specs"

rms_norm = codegen.load("rms_norm")
add_rms_norm = codegen.load("add_rms_norm")
attention = codegen.load("attention")
rotary = codegen.load(SPECS / "rotary.yaml")
silu_gate = codegen.load(SPECS / "silu_gate.yaml")
gated_projections = codegen.load(SPECS / "gated_projections.yaml")
linear_cross_entropy = codegen.load("linear_cross_entropy")


class _Rotation(torch.autograd.Function):
    """An op keeps all its inputs for the backward. This one is linear, so its transpose serves, without `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, transposed: bool) -> Any:
        ctx.save_for_backward(cos, sin)
        ctx.transposed = transposed
        return rotary.backward(x, cos, sin, d_y=x)["x"] if transposed else rotary(x, cos, sin)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Any:
        cos, sin = ctx.saved_tensors
        return rotate(d_y, cos, sin, not ctx.transposed), None, None, None


def rotate(x: Tensor, cos: Tensor, sin: Tensor, transposed: bool = False) -> Any:
    """The tables may have one row for the whole batch."""
    tables = (table.expand(len(x), -1, -1) for table in (cos, sin))
    return _Rotation.apply(x, *tables, transposed)  # type: ignore[no-untyped-call]


def token_loss(hidden: Tensor, weight: Tensor, labels: Tensor, ignore_index: int, reduction: str) -> Any:
    """Only under autocast is the loss of 16-bit inputs float32, as the library's is."""
    device = hidden.device.type
    arguments = hidden.flatten(0, -2), weight, labels.to(hidden.device).flatten()
    if hidden.itemsize > 2 or torch.is_autocast_enabled(device):
        return linear_cross_entropy(*arguments, ignore_index=ignore_index, reduction=reduction)
    with torch.autocast(device, hidden.dtype):
        return linear_cross_entropy(*arguments, ignore_index=ignore_index, reduction=reduction)
