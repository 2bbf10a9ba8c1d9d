"""Functions and modules as people write them. The converter's tests use them too, at the default sizes."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LlamaMLP(nn.Module):
    def __init__(self, width: int = 8, hidden: int = 12) -> None:
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(width, hidden, bias=False), nn.Linear(width, hidden, bias=False)
        self.down_proj, self.act_fn = nn.Linear(hidden, width, bias=False), nn.SiLU()

    def forward(self, x: Tensor) -> Any:
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class RMSNorm(nn.Module):
    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.randn(width, dtype=torch.bfloat16)), 1e-6

    def forward(self, hidden: Tensor) -> Tensor:
        dtype = hidden.dtype
        hidden = hidden.to(torch.float32)
        variance = hidden.pow(2).mean(-1, keepdim=True)
        hidden = hidden * torch.rsqrt(variance + self.eps)
        return self.weight * hidden.to(dtype)


def swap_halves(x: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return torch.cat((-x[..., half:], x[..., :half]), dim=-1)


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    q_turned = q * cos + swap_halves(q) * sin
    k_turned = k * cos + swap_halves(k) * sin
    return q_turned, k_turned


def repeat_heads(x: Tensor, times: int) -> Tensor:
    batch, heads, length, width = x.shape
    return x[:, :, None, :, :].expand(batch, heads, times, length, width).reshape(batch, heads * times, length, width)


def eager_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scaling: float) -> Tensor:
    key, value = repeat_heads(key, 3), repeat_heads(value, 3)
    scores = torch.matmul(query, key.transpose(2, 3)) * scaling
    scores = scores + mask[:, :, :, : key.shape[-2]]
    weights = F.softmax(scores, dim=-1, dtype=torch.float32).to(query.dtype)
    weights = F.dropout(weights, p=0.1, training=False)
    return torch.matmul(weights, value).transpose(1, 2).contiguous()


def focal_loss(logits: Tensor, targets: Tensor, alpha: float, gamma: float) -> Tensor:
    p = torch.sigmoid(logits)
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    p_right = p * targets + (1 - p) * (1 - targets)
    loss = entropy * (1 - p_right) ** gamma
    if alpha >= 0:
        loss = (alpha * targets + (1 - alpha) * (1 - targets)) * loss
    return loss.mean()


def giou_loss(predicted: Tensor, truth: Tensor, eps: float) -> Tensor:
    x1, y1, x2, y2 = predicted.unbind(-1)
    u1, v1, u2, v2 = truth.unbind(-1)
    width = (torch.min(x2, u2) - torch.max(x1, u1)).clamp(min=0)
    height = (torch.min(y2, v2) - torch.max(y1, v1)).clamp(min=0)
    overlap = width * height
    union = (x2 - x1) * (y2 - y1) + (u2 - u1) * (v2 - v1) - overlap
    hull = (torch.max(x2, u2) - torch.min(x1, u1)) * (torch.max(y2, v2) - torch.min(y1, v1))
    return (1 - overlap / (union + eps) + (hull - union) / (hull + eps)).sum()


class ConvBlock(nn.Sequential):
    def __init__(self, channels: int = 3, filters: int = 4) -> None:
        convolution = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(filters), nn.ReLU(True), nn.MaxPool2d(2))
        self.eval()
