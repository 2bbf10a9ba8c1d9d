"""The specs in specs/vision, in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def batch_norm_channels_last(x: Tensor, gain: Tensor, bias: Tensor) -> Any:
    return F.silu(F.batch_norm(x.permute(0, 3, 1, 2), None, None, gain, bias, True)).permute(0, 2, 3, 1)


def instance_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Any:
    return F.instance_norm(x) * gain[..., None, None] + bias[..., None, None]


def channel_norm(x: Tensor, gain: Tensor) -> Any:
    return F.layer_norm(x.permute(0, 2, 3, 1), gain.shape, gain, None, 1e-6).permute(0, 3, 1, 2)


def response_norm(x: Tensor, gain: Tensor) -> Any:
    g = x.norm(dim=1, keepdim=True)
    return gain * x * (g / (g.mean(-1, keepdim=True) + 1e-6)) + x


def modulated_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Any:
    return F.layer_norm(x, x.shape[-1:]) * (1 + scale[:, None]) + shift[:, None]


def squeeze_excite(x: Tensor, w1: Tensor, w2: Tensor) -> Any:
    return x * F.linear(F.silu(F.linear(x.mean((2, 3)), w1)), w2).sigmoid()[..., None, None]


def argmax_pool(x: Tensor) -> Any:
    return F.max_pool2d(x, 2)


def average_pool(x: Tensor) -> Any:
    return F.avg_pool2d(x, 3, 2, 1)


def conv_pool(x: Tensor, k: Tensor) -> Any:
    return F.avg_pool2d(F.silu(F.conv2d(x, k, padding=1)), 2)


def conv_instance_norm(x: Tensor, k: Tensor) -> Any:
    return F.instance_norm(F.conv2d(x, k, padding=1))


def depthwise_conv2d(x: Tensor, k: Tensor) -> Any:
    return F.conv2d(x, k[:, None], padding=k.shape[-1] // 2, groups=len(k))


def patch_embedding(x: Tensor, k: Tensor) -> Any:
    return F.conv2d(x, k, stride=k.shape[-1]).permute(0, 2, 3, 1)


def upsample_add(coarse: Tensor, fine: Tensor) -> Any:
    return F.interpolate(coarse, scale_factor=2.0) + fine


def shifted_windows(x: Tensor) -> Any:
    n, h, w, c = x.shape
    return x.roll((-3, -3), (1, 2)).view(n, h // 7, 7, w // 7, 7, c).transpose(2, 3).contiguous()


def bilinear_sample(x: Tensor, at: Tensor) -> Any:
    grid = torch.stack([at[..., 0] / (x.shape[3] - 1), at[..., 1] / (x.shape[2] - 1)], -1) * 2 - 1
    return F.grid_sample(x, grid[:, None], align_corners=True)[:, :, 0]


def cost_volume(left: Tensor, right: Tensor) -> Any:
    wide, width = F.pad(right, (47, 0)), left.shape[-1]
    return torch.stack([(left * wide[..., 47 - d : 47 - d + width]).mean(1) for d in range(48)], 1)


def focal_loss(x: Tensor, label: Tensor) -> Any:
    hit = label[:, None] == torch.arange(x.shape[1], device=x.device)
    z = torch.where(hit, x, -x)
    return ((0.75 - 0.5 * hit.to(x.dtype)) * (-z).sigmoid().square() * F.softplus(-z)).sum() / len(x)


def dice_score(x: Tensor, label: Tensor) -> Any:
    q, hit = x.softmax(1), label[:, None] == torch.arange(x.shape[1], device=x.device)[:, None]
    return 2 * (q * hit).sum((0, 2)) / (q + hit).sum((0, 2))


def total_variation(x: Tensor) -> Any:
    return x.diff(dim=2).abs().mean() + x.diff(dim=3).abs().mean()


def gram_matrix(x: Tensor) -> Any:
    return x @ x.mT / x.shape[-1]


def masked_histogram(x: Tensor, mask: Tensor) -> Any:
    return torch.histc(torch.where(mask, x.float(), -1), 256, 0, 256).long()


def pointwise_conv(x: Tensor, k: Tensor, bias: Tensor) -> Any:
    return F.hardswish(F.conv2d(x, k[..., None, None], bias))


def local_response(x: Tensor) -> Any:
    return F.local_response_norm(x, 5, 0.1)


def channel_softmax(x: Tensor) -> Any:
    return x.softmax(1)


def separable_blur(x: Tensor, k: Tensor) -> Any:
    taps = k.expand(x.shape[1], 1, 1, -1)
    return F.conv2d(F.conv2d(x, taps, groups=len(taps)), taps.mT, groups=len(taps))


def max_pool3d(x: Tensor) -> Any:
    return F.max_pool3d(x, 2)


def window_attention(q: Tensor, k: Tensor, v: Tensor, table: Tensor, offset: Tensor) -> Any:
    bias = F.embedding(offset, table).permute(2, 0, 1).contiguous()
    return F.scaled_dot_product_attention(F.normalize(q, dim=-1), F.normalize(k, dim=-1), v, bias[None], scale=10)


def modulated_conv(x: Tensor, k: Tensor, style: Tensor) -> Any:
    norm = (style.square() @ k.square().sum((2, 3)).T + 1e-8).rsqrt()
    return F.conv2d(x * style[..., None, None], k, padding=1) * norm[..., None, None]


def conv_batch_norm_mish(x: Tensor, k: Tensor, gain: Tensor, bias: Tensor) -> Any:
    return F.mish(F.batch_norm(F.conv2d(x, k, stride=2, padding=1), None, None, gain, bias, True))


def structural_similarity(a: Tensor, b: Tensor) -> Any:
    u, v, both, mixed = (F.avg_pool2d(each, 7, 1) for each in (a, b, a * a + b * b, a * b))
    light = (2 * u * v + 1e-4) / (u * u + v * v + 1e-4)
    return (light * (2 * (mixed - u * v) + 9e-4) / (both - u * u - v * v + 9e-4)).mean((1, 2, 3))


def convex_upsample(flow: Tensor, mask: Tensor) -> Any:
    (n, c, h, w), factor = flow.shape, mask.shape[2]
    near = F.unfold(factor * flow, 3, padding=1).view(n, c, 9, 1, 1, h, w)
    return F.pixel_shuffle((mask.softmax(1)[:, None] * near).sum(2).flatten(1, 3), factor)


def soft_argmax(x: Tensor) -> Any:
    p = x.flatten(2).softmax(-1).view_as(x)
    rows, columns = (torch.arange(size, device=x.device, dtype=x.dtype) for size in x.shape[2:])
    return (p.sum(3) * rows).sum(2), (p.sum(2) * columns).sum(2)


def angular_margin_loss(x: Tensor, w: Tensor, label: Tensor) -> Any:
    cosine = F.linear(F.normalize(x), F.normalize(w))
    own = (cosine.gather(1, label[:, None]).clamp(-0.999, 0.999).acos() + 0.5).cos()
    return F.cross_entropy(64 * cosine.scatter(1, label[:, None], own), label, reduction="none")


def pyramid_pool(x: Tensor, bins: int) -> Any:
    return F.adaptive_avg_pool2d(x, bins)


def local_attention(q: Tensor, k: Tensor, v: Tensor) -> Any:
    rows, columns = (
        (torch.arange(length, device=q.device) - 3).clamp(0, length - 7)[:, None] + torch.arange(7, device=q.device)
        for length in q.shape[1:3]
    )
    near = (rows[:, None, :, None] * q.shape[2] + columns[:, None]).flatten(2)
    near = near + q.shape[1] * q.shape[2] * torch.arange(len(q), device=q.device)[:, None, None, None]
    keys, values = (F.embedding(near, each.flatten(3).flatten(0, 2)).view(*near.shape, *q.shape[3:]) for each in (k, v))
    score = (q[:, :, :, None] * keys).sum(-1, keepdim=True).to(torch.promote_types(q.dtype, torch.float32))
    return ((score * q.shape[-1] ** -0.5).softmax(3).to(q.dtype) * values).sum(3)


def lift_splat(depth: Tensor, feature: Tensor, cell: Tensor, cells: int) -> Any:
    batch, _, channels = feature.shape
    lifted = (depth.softmax(2)[..., None] * feature[:, :, None]).flatten(0, 2)
    at = cell + cells * torch.arange(batch, device=cell.device)[:, None, None]
    return feature.new_zeros(batch * cells, channels).index_add(0, at.flatten(), lifted).view(batch, cells, channels)


def mask_matching_cost(x: Tensor, truth: Tensor) -> Any:
    entropy = (F.softplus(-x) @ truth.mT + F.softplus(x) @ (1 - truth).mT) / x.shape[2]
    p = x.sigmoid()
    area = p.sum(2)[:, :, None] + truth.sum(2)[:, None]
    return 5 * entropy + 5 * (1 - (2 * (p @ truth.mT) + 1) / (area + 1))


def reflect_conv(x: Tensor, w: Tensor) -> Any:
    return F.conv2d(F.pad(x, (1, 1, 1, 1), "reflect"), w)


def causal_upsample(x: Tensor, w: Tensor, bias: Tensor) -> Any:
    doubled = F.interpolate(x, scale_factor=(1.0, 2.0, 2.0))
    return F.conv3d(F.pad(doubled, (0, 0, 0, 0, 2, 0), "replicate"), w, bias, padding=(0, 1, 1))
