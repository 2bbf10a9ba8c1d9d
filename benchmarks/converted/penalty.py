"""A gradient penalty through the shipped attention: the squares of its first gradients, and their gradients."""

import functools
from typing import Any

import torch
from torch import Tensor

import codegen
from benchmarks.converted.models import repeat_heads
from benchmarks.converted.rows import CHECKED
from benchmarks.rows import Row
from benchmarks.suites import Cell, kernel_times
from codegen.tuner.arrays import relative_error
from codegen.tuner.benchmark import Function, tolerance_for
from codegen.tuner.card import Card

ROUNDINGS = 2  # the first gradients are rounded before the second are made


@functools.cache
def ours(row: Row) -> Function:
    return functools.partial(codegen.load(row.job.path, tuned=False), causal=True)


def plain(q: Tensor, k: Tensor, v: Tensor) -> Any:
    k, v = (repeat_heads(each, q.shape[1] // k.shape[1]) for each in (k, v))
    later = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).triu(1)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(later, -torch.inf).softmax(-1) @ v


def drawn(card: Card, row: Row) -> list[Tensor]:
    """q, k, v and the gradient of the output."""
    random, views = torch.Generator(card.device).manual_seed(0), row.job.call.inputs
    dtype = getattr(torch, row.dtype)
    return [torch.randn(views[name].shape, generator=random, device=card.device, dtype=dtype) for name in "qkvq"]


def penalised(attention: Function, tensors: list[Tensor]) -> dict[str, Tensor]:
    inputs = [each.detach().requires_grad_() for each in tensors[:3]]
    first = torch.autograd.grad(attention(*inputs), inputs, tensors[3], create_graph=True)
    penalty = torch.stack([each.float().square().sum() for each in first]).sum()
    second = torch.autograd.grad(penalty, inputs)
    return {"penalty": penalty.detach(), **dict(zip(("d_q", "d_k", "d_v"), second, strict=True))}


def warm(card: Card, row: Row, name: str) -> Cell:
    penalised(ours(row), drawn(card, row))
    return {}


def measure(card: Card, row: Row, name: str) -> Cell:
    tensors, found = drawn(card, row), dict[str, Tensor]()
    call = functools.partial(penalised, ours(row), tensors)
    cell: dict[str, Any] = {"peak_bytes": card.peak_bytes(lambda: found.update(call()))}
    cell |= {"both": min(card.once(call) for _ in range(2)), "value": float(found["penalty"])}
    cell["correct"] = all(bool(each.isfinite().all()) for each in found.values())
    if row.job.workload.sizes["T"] in CHECKED:
        expected, wide = dict[str, Tensor](), [each.float() for each in tensors]
        cell["plain_peak_bytes"] = card.peak_bytes(lambda: expected.update(penalised(plain, wide)))
        cell["errors"] = {key: min(relative_error(each, expected[key]), 1e30) for key, each in found.items()}
        cell["correct"] = max(cell["errors"].values()) <= ROUNDINGS * tolerance_for([row.dtype])
    return cell


def profile(card: Card, row: Row, name: str) -> Cell:
    return kernel_times(card, functools.partial(penalised, ours(row), drawn(card, row)), calls=1)
