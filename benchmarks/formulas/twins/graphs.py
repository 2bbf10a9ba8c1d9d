"""The specs in specs/graphs, in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def message_passing(x: Tensor, source: Tensor, target: Tensor, w: Tensor) -> Any:
    return torch.zeros_like(x).index_add(0, target, w[:, None] * x.index_select(0, source))


def edge_softmax(score: Tensor, target: Tensor, nodes: int) -> Any:
    total = score.new_zeros(nodes, score.shape[1]).index_add(0, target, score.exp())
    return score.exp() / total.index_select(0, target)


def edge_scores(x: Tensor, source: Tensor, target: Tensor) -> Any:
    return (x.index_select(0, source) * x.index_select(0, target)).sum(1)


def graph_mean(x: Tensor, graph: Tensor, graphs: int) -> Any:
    count = x.new_zeros(graphs).index_add(0, graph, x.new_ones(len(x)))
    return x.new_zeros(graphs, x.shape[1]).index_add(0, graph, x) / count.clamp(min=1)[:, None]


def node_max(message: Tensor, target: Tensor, nodes: int) -> Any:
    start = message.new_zeros(nodes, message.shape[1])
    return start.scatter_reduce(0, target[:, None].expand_as(message), message, "amax", include_self=False)


def cluster_centres(x: Tensor, cluster: Tensor, clusters: int) -> Any:
    return graph_mean(x, cluster, clusters)


def neighbour_max(x: Tensor, near: Tensor) -> Any:
    return (F.embedding(near, x) - x[:, None]).amax(1)


def point_pool(x: Tensor, w: Tensor) -> Any:
    return F.linear(x, w).amax(1)


def feature_pairs(x: Tensor) -> Any:
    return x @ x.mT


def bilinear_relation(head: Tensor, tail: Tensor, w: Tensor) -> Any:
    return torch.einsum("bi,rij,bj->br", head, w, tail)


def cross_layer(first: Tensor, x: Tensor, down: Tensor, up: Tensor, bias: Tensor) -> Any:
    return torch.addcmul(x, first, F.linear(F.linear(x, down), up, bias))


def factorization_machine(table: Tensor, field: Tensor) -> Any:
    e = F.embedding(field, table)
    return 0.5 * (e.sum(1).square() - e.square().sum(1)).sum(1)


def neighbour_attention(source: Tensor, target: Tensor, a: Tensor, near: Tensor) -> Any:
    e = F.embedding(near, source.flatten(1)).view(*near.shape, *a.shape)
    weight = (F.leaky_relu(e + target[:, None], 0.2) * a).sum(-1).softmax(1)
    return (weight[..., None] * e).sum(1)


def rotation_distance(head: Tensor, angle: Tensor, table: Tensor, tail: Tensor) -> Any:
    (re, im), cos, sin = head.unbind(1), angle.cos(), angle.sin()
    turned = torch.stack([re * cos - im * sin, re * sin + im * cos], 1)
    step = turned[:, None] - F.embedding(tail, table.flatten(1)).view(*tail.shape, 2, -1)
    return (step.square().sum(2) + 1e-4).sqrt().sum(-1)


def history_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, length: Tensor) -> Any:
    at = torch.arange(len(bias), device=q.device)
    score = torch.einsum("bthd,bshd->bhts", q * q.shape[-1] ** -0.5, k) + bias[(at[:, None] - at).abs()]
    y = torch.einsum("bhts,bshd->bthd", F.silu(score).tril(), v) / len(bias)
    return y * (at < length[:, None])[..., None, None]


def compressed_interaction(hidden: Tensor, x: Tensor, w: Tensor) -> Any:
    pairs = hidden.mT.contiguous()[..., None] * x.mT.contiguous()[:, :, None]
    y = F.linear(pairs.flatten(2), w.flatten(1)).mT
    return y, y.sum(2)


def gated_edges(query: Tensor, key: Tensor, value: Tensor, edge: Tensor, source: Tensor, target: Tensor) -> Any:
    updated = edge + query.index_select(0, target) + key.index_select(0, source)
    gate = updated.sigmoid()
    total = torch.zeros_like(value).index_add(0, target, gate * value.index_select(0, source))
    return total / (torch.zeros_like(value).index_add(0, target, gate) + 1e-6), updated


def edge_conv(x: Tensor, near: Tensor, w1: Tensor, w2: Tensor) -> Any:
    others = x[torch.arange(len(x), device=x.device)[:, None, None], near]
    return (F.linear(others - x[:, :, None], w1) + F.linear(x, w2)[:, :, None]).relu().amax(2)
