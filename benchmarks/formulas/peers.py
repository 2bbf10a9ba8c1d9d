"""A row's twin, and the library calls that take its place as a peer."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.rows import Row
from codegen.tuner.contest import Function, Tensors


class Peer(NamedTuple):
    function: Function
    repack: Callable[[Tensors], Tensors] | None = None  # gives inputs in the library's form, before any timing


def twin(row: Row) -> Function:
    field = "products" if row.family == "products" else row.job.path.parent.name
    function: Function = getattr(importlib.import_module(f"benchmarks.formulas.twins.{field}"), row.op)
    return function


def sorted_experts(tokens: int, experts: int, device: str) -> Tensor:
    """Uneven runs. Each is a multiple of 16 tokens, which keeps `torch._grouped_mm` aligned."""
    picks = torch.randint(experts, (-(-tokens // 16),), generator=torch.Generator().manual_seed(0))
    return picks.sort().values.repeat_interleave(16)[:tokens].to(device)


def _ends(tensors: Tensors) -> Tensors:
    return {"expert": tensors["expert"].bincount(minlength=len(tensors["weight"])).cumsum(0).int()}


def _grouped(x: Tensor, weight: Tensor, ends: Tensor) -> Tensor:
    return torch._grouped_mm(x, weight.mT, ends)


def _scaled(x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor) -> Tensor:
    return torch._scaled_mm(x, weight.T, x_scale[:, None], weight_scale[None], out_dtype=torch.bfloat16)


def _int4_tiles(tensors: Tensors) -> Tensors:
    """PyTorch has the high nibble first, and computes (code - 8) * scale + offset."""
    packed, scale = tensors["packed"], tensors["scale"]
    pairs = torch.stack([scale.T, ((8 - tensors["zero"]) * scale).T], -1).contiguous()
    return {"packed": torch._convert_weight_to_int4pack(packed << 4 | packed >> 4, 8), "scale": pairs}


def _int4(x: Tensor, tiles: Tensor, pairs: Tensor, zero: Tensor, group: int) -> Tensor:
    return torch._weight_int4pack_mm(x, tiles, group, pairs)


_LIBRARY = {
    ("expert_linear", "eager"): Peer(_grouped, _ends),
    ("expert_linear", "compile"): Peer(_grouped, _ends),
    ("fp8_linear", "eager"): Peer(_scaled),
    ("fp8_linear", "compile"): Peer(_scaled),
    ("int4_linear", "eager"): Peer(_int4, _int4_tiles),
}


def peer(row: Row, name: str) -> Peer:
    return _LIBRARY.get((row.op, name)) or Peer(twin(row))
