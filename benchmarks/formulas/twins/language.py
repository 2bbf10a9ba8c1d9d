"""The specs in specs/language, in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def geglu(h: Tensor) -> Any:
    gate, up = h.chunk(2, -1)
    return F.gelu(gate, approximate="tanh") * up


def squared_relu(x: Tensor, bias: Tensor) -> Any:
    return F.relu(x + bias).square()


def head_norm_rope(x: Tensor, gain: Tensor, angle: Tensor) -> Any:
    n = F.rms_norm(x, gain.shape, gain, 1e-6)
    low, high = n.chunk(2, -1)
    both = angle.repeat(1, 2)[:, None]
    return n * both.cos() + torch.cat([-high, low], -1) * both.sin()


def distillation(student: Tensor, teacher: Tensor) -> Any:
    return F.kl_div(
        (student / 2).log_softmax(-1), (teacher / 2).log_softmax(-1), reduction="batchmean", log_target=True
    )


def token_entropy(x: Tensor) -> Any:
    return -(x.softmax(-1) * x.log_softmax(-1)).sum(-1)


def sequence_log_prob(x: Tensor, token: Tensor, mask: Tensor) -> Any:
    return (x.log_softmax(-1).gather(-1, token[..., None])[..., 0] * mask).sum(-1)


def embed_tokens(token: Tensor, table: Tensor, position: Tensor) -> Any:
    return F.embedding(token, table) + position


def masked_mean(x: Tensor, mask: Tensor) -> Any:
    return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def value_head(x: Tensor, w: Tensor, bias: Tensor) -> Any:
    return F.linear(x, w, bias)


def lora(x: Tensor, w: Tensor, down: Tensor, up: Tensor) -> Any:
    return F.linear(x, w) + 2 * F.linear(F.linear(x, down), up)


def mlp(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor) -> Any:
    return F.linear(F.gelu(F.linear(x, w1, b1)), w2)


def linear_layer_norm(x: Tensor, w: Tensor, skip: Tensor, gain: Tensor) -> Any:
    return F.layer_norm(skip + F.linear(x, w), gain.shape, gain)


def router_softmax(x: Tensor, w: Tensor) -> Any:
    return F.linear(x, w).softmax(-1)


def combine_experts(rows: Tensor, place: Tensor, gate: Tensor) -> Any:
    return (F.embedding(place, rows) * gate[..., None]).sum(1)


def batched_product(a: Tensor, b: Tensor) -> Any:
    return a @ b


def transposed_product(a: Tensor, b: Tensor) -> Any:
    return a.T @ b.T


def linear_attention(q: Tensor, k: Tensor, v: Tensor) -> Any:
    q, k = F.elu(q) + 1, F.elu(k) + 1
    return q @ (k.mT @ v) / (q @ k.sum(2)[..., None])


def late_interaction(q: Tensor, p: Tensor) -> Any:
    return torch.einsum("atd,bsd->abts", q, p).amax(-1).sum(-1)


def cumulative_sum(x: Tensor) -> Any:
    return x.cumsum(-1)


def greedy_token(x: Tensor, seen: Tensor) -> Any:
    return torch.where(seen, torch.where(x > 0, x / 1.2, x * 1.2), x).argmax(-1)


def lstm_cell(x: Tensor, h: Tensor, c: Tensor, wx: Tensor, wh: Tensor, bias: Tensor) -> Any:
    write, keep, new, show = (F.linear(x, wx, bias) + F.linear(h, wh)).chunk(4, 1)
    c = keep.sigmoid() * c + write.sigmoid() * new.tanh()
    return show.sigmoid() * c.tanh(), c


def jensen_shannon(a: Tensor, b: Tensor) -> Any:
    p, q = (each.log_softmax(1, torch.promote_types(a.dtype, torch.float32)) for each in (a, b))
    m = ((p.exp() + q.exp()) / 2).log()
    return ((p.exp() * (p - m) + q.exp() * (q - m)).sum(1) / 2).to(a.dtype)


def dynamic_tanh(x: Tensor, alpha: Tensor, gain: Tensor, bias: Tensor) -> Any:
    return gain * (alpha * x).tanh() + bias


def cosine_matrix(a: Tensor, b: Tensor) -> Any:
    return F.normalize(a) @ F.normalize(b).T


def norm_projection(x: Tensor, gain: Tensor, w: Tensor) -> Any:
    return F.linear(F.rms_norm(x, gain.shape, gain, 1e-6), w)


def capped_cross_entropy(x: Tensor, label: Tensor) -> Any:
    capped = 30 * (x.to(torch.promote_types(x.dtype, torch.float32)) / 30).tanh()
    return (F.cross_entropy(capped, label, reduction="none") + 1e-4 * capped.logsumexp(1).square()).to(x.dtype)


def paged_decode(q: Tensor, k: Tensor, v: Tensor, table: Tensor, length: Tensor) -> Any:
    k, v = (each[table].flatten(1, 2).transpose(1, 2) for each in (k, v))
    seen = torch.arange(k.shape[2], device=q.device) < length[:, None]
    return F.scaled_dot_product_attention(q, k, v, seen[:, None, None])


def chunk_state(x: Tensor, b: Tensor, step: Tensor, rate: Tensor) -> Any:
    total = step.cumsum(1, dtype=torch.promote_types(x.dtype, torch.float32))
    weight = ((rate * (total - total[:, -1:])).exp() * step).to(x.dtype)
    return torch.einsum("clhp,cln->chpn", x * weight[..., None], b)


def token_shift(x: Tensor, mix: Tensor) -> Any:
    return torch.addcmul(x, mix[:, None, None], F.pad(x, (0, 0, 1, -1)) - x)


def hyper_connection(x: Tensor, branch: Tensor, mix: Tensor, gate: Tensor) -> Any:
    return mix.softmax(-1) @ x + 2 * gate.sigmoid()[..., None] * branch[:, None]


def group_policy_loss(new: Tensor, old: Tensor, reference: Tensor, reward: Tensor, mask: Tensor) -> Any:
    advantage = ((reward - reward.mean(1, keepdim=True)) / (reward.std(1, keepdim=True) + 1e-4))[..., None]
    ratio, gap = (new - old).exp(), reference - new
    each = 0.04 * (gap.exp() - gap - 1) - torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
    return ((each * mask).sum(-1) / mask.sum(-1).clamp(min=1)).mean()


def additive_attention(q: Tensor, k: Tensor, w: Tensor, v: Tensor) -> Any:
    return ((q[:, :, None] + k[:, None]).tanh() @ w).softmax(-1) @ v


def sink_attention(q: Tensor, k: Tensor, v: Tensor, sink: Tensor, window: int) -> Any:
    seen = torch.ones(k.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril().triu(1 - window)
    score = torch.einsum("bhgtd,bhsd->bhgts", q * q.shape[-1] ** -0.5, k).masked_fill(~seen, -torch.inf)
    weight = torch.cat([score, sink[..., None, None].expand(*q.shape[:-1], 1)], -1).softmax(-1)
    return torch.einsum("bhgts,bhsd->bhgtd", weight[..., :-1], v)


def lightning_indexer(q: Tensor, k: Tensor, w: Tensor) -> Any:
    return torch.einsum("th,ths->ts", w, F.linear(q, k).relu()) * (q.shape[1] * q.shape[2]) ** -0.5


def gated_delta_step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, gate: Tensor, beta: Tensor) -> Any:
    q, k = ((each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt())[:, :, None] for each in (q, k))
    kept = (-F.softplus(gate)).exp()[..., None, None] * state
    updated = torch.addcmul(kept, k.mT, beta.sigmoid()[..., None, None] * (v[:, :, None] - k @ kept))
    return (q @ updated)[:, :, 0] * q.shape[-1] ** -0.5, updated


def expert_choice(x: Tensor, token: Tensor, gate: Tensor, w1: Tensor, w2: Tensor) -> Any:
    results = F.gelu(x[token] @ w1) @ w2 * gate[..., None]
    return torch.zeros_like(x).index_add(0, token.flatten(), results.flatten(0, 1))


def int8_linear(x: Tensor, w: Tensor, ws: Tensor, bias: Tensor) -> Any:
    rows = x.float()
    scale = rows.abs().amax(1, keepdim=True).clamp(min=1e-5) / 127
    return (torch._int_mm((rows / scale).round().to(torch.int8), w.T) * scale * ws + bias).to(x.dtype)


def grouped_decode(q: Tensor, k: Tensor, v: Tensor, n: Tensor) -> Any:
    seen = torch.arange(k.shape[2], device=q.device) < n[:, None]
    groups = q.view(len(q), k.shape[1], -1, q.shape[2])
    return F.scaled_dot_product_attention(groups, k, v, seen[:, None, None]).flatten(1, 2)


def stick_breaking(q: Tensor, k: Tensor, v: Tensor) -> Any:
    scores = (q @ k.mT * q.shape[-1] ** -0.5).to(torch.promote_types(q.dtype, torch.float32))
    is_earlier = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril(-1)
    used = (F.softplus(scores) * is_earlier).flip(-1).cumsum(-1).flip(-1)
    return torch.where(is_earlier, (scores - used).exp(), 0).to(v.dtype) @ v
