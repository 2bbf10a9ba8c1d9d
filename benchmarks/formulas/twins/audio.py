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


def cumulative_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Any:
    count = torch.arange(1, x.shape[2] + 1, device=x.device)
    m, second = (each.mean(1, keepdim=True).cumsum(2) / count for each in (x, x.square()))
    return (x - m) * (second - m.square() + 1e-8).rsqrt() * gain[:, None] + bias[:, None]


def spectral_loss(x: Tensor, clean: Tensor) -> Any:
    u, v = ((each.square().sum(-1) + 1e-3).sqrt() for each in (x, clean))
    return (u - v).norm() / v.norm(), F.l1_loss(u.log(), v.log())


def relative_attention(q: Tensor, k: Tensor, v: Tensor, position: Tensor) -> Any:
    frames, width = q.shape[2:]
    every = (q * width**-0.5 @ position.mT).flatten(2)
    bias = every[..., frames - 1 :].unfold(2, frames, 2 * frames - 2)
    return F.scaled_dot_product_attention(q, k, v, bias.contiguous())


def weight_norm_residual(x: Tensor, w: Tensor, gain: Tensor, bias: Tensor, dilation: int) -> Any:
    weight = w * (gain / w.flatten(1).norm(dim=1))[:, None, None]
    return x + F.conv1d(F.leaky_relu(x, 0.1), weight, bias, padding=w.shape[2] // 2 * dilation, dilation=dilation)


def harmonic_synthesis(phase: Tensor, pitch: Tensor, amplitude: Tensor) -> Any:
    order = torch.arange(1, amplitude.shape[2] + 1, device=phase.device)
    return (amplitude * (order * phase[..., None]).sin() * (order * pitch[..., None] < 0.5)).sum(-1)


def energy_norm(x: Tensor, rate: Tensor, alpha: Tensor, delta: Tensor, root: Tensor) -> Any:
    """The moving average is a product with a triangular matrix, since a loop would launch kernels for each frame."""
    frame, rate = torch.arange(x.shape[2], device=x.device), rate[:, None]
    decay = ((-rate[..., None]).log1p() * (frame[:, None] - frame).clamp(min=0)).exp().tril()
    smooth = torch.einsum("cts,bcs->bct", decay, torch.where(frame > 0, rate, 1) * x)
    return (x / (smooth + 1e-6) ** alpha[:, None] + delta[:, None]) ** root[:, None] - (delta**root)[:, None]


def deep_filter(x: Tensor, taps: Tensor, ahead: int) -> Any:
    near = F.pad(x, (0, 0, 0, 0, taps.shape[1] - 1 - ahead, ahead)).unfold(1, taps.shape[1], 1).movedim(-1, 1)
    (a, b), (c, d) = near.unbind(-1), taps.unbind(-1)
    return torch.stack([(a * c - b * d).sum(1), (a * d + b * c).sum(1)], -1)


def alias_free_activation(x: Tensor, alpha: Tensor, beta: Tensor, taps: Tensor) -> Any:
    taps = taps.expand(len(alpha), 1, -1)
    up = 2 * F.conv_transpose1d(F.pad(x, (5, 5), "replicate"), taps, stride=2, groups=len(alpha))[..., 15:-15]
    bent = up + (alpha.exp()[:, None] * up).sin().square() / (beta.exp()[:, None] + 1e-9)
    return F.conv1d(F.pad(bent, (5, 6), "replicate"), taps, stride=2, groups=len(alpha))
