"""The specs in specs/audio, in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def conv1d(x: Tensor, w: Tensor, bias: Tensor, stride: int, padding: int) -> Any:
    return F.gelu(F.conv1d(x, w, bias, stride, padding))


def dilated_gate(x: Tensor, f: Tensor, g: Tensor, dilation: int) -> Any:
    x = F.pad(x, ((f.shape[-1] - 1) * dilation, 0))
    return F.conv1d(x, f, dilation=dilation).tanh() * F.conv1d(x, g, dilation=dilation).sigmoid()


def causal_conv1d(x: Tensor, w: Tensor, bias: Tensor) -> Any:
    return F.silu(F.conv1d(x, w[:, None], bias, padding=w.shape[1] - 1, groups=len(w))[..., : x.shape[-1]])


def conformer_conv(x: Tensor, w: Tensor) -> Any:
    return F.conv1d(x.mT, w[:, None], padding=w.shape[1] // 2, groups=len(w)).mT


def snake(x: Tensor, alpha: Tensor) -> Any:
    return x + (alpha[:, None] * x).sin().square() / alpha[:, None]


def log_mel(z: Tensor, bank: Tensor) -> Any:
    return (bank @ z.square().sum(-1).mT).clamp(min=1e-10).log10()


def overlap_add(frames: Tensor, window: Tensor, hop: int) -> Any:
    length = (frames.shape[1] - 1) * hop + len(window)
    return F.fold((frames * window).mT, (1, length), (1, len(window)), stride=(1, hop))[:, 0, 0]


def signal_to_noise(x: Tensor, clean: Tensor) -> Any:
    target = (x * clean).sum(1, keepdim=True) / clean.square().sum(1, keepdim=True) * clean
    return 10 * (target.square().sum(1) / (x - target).square().sum(1)).log10()


def codebook_distance(x: Tensor, codes: Tensor) -> Any:
    return torch.cdist(x, codes).amin(1).square()


def transducer_joint(audio: Tensor, text: Tensor) -> Any:
    return (audio[:, :, None] + text[:, None]).tanh()


def attentive_statistics(x: Tensor, score: Tensor) -> Any:
    w = score.softmax(-1)
    middle = (w * x).sum(-1)
    return middle, ((w * (x - middle[..., None]).square()).sum(-1) + 1e-5).sqrt()


def fir_filter(x: Tensor, taps: Tensor) -> Any:
    return F.conv1d(F.pad(x, (len(taps) - 1, 0))[:, None], taps.flip(0)[None, None])[:, 0]
