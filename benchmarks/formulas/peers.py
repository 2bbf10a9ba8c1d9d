"""A row's twin, and the library calls that take its place as a peer."""

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.formulas.twins.steps import heard_probabilities
from benchmarks.rows import Row
from codegen.tuner.benchmark import Function, Tensors


class Peer(NamedTuple):
    function: Function
    repack: Callable[[Tensors], Tensors] | None = None  # gives inputs in the library's form, before any timing
    restore: Callable[[Tensors, Tensors], Tensors] | None = None  # from results and those inputs, the spec's results
    library: str = ""  # for the report, where the peer is not PyTorch's own
    waits: bool = False  # for the device, so that a graph cannot hold it


def twin(row: Row) -> Function:
    field = row.job.path.parent.name if row.family == "any" else row.family
    function: Function = getattr(importlib.import_module(f"benchmarks.formulas.twins.{field}"), row.op)
    return function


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


def _log_gate(tensors: Tensors) -> Tensors:
    """A gate of 0 would leave no gradient to restore."""
    return {"gate": tensors["gate"].detach().clamp(min=1e-20).log().requires_grad_()}


def _gate_gradient(found: Tensors, tensors: Tensors) -> Tensors:
    return {**found, "d_gate": (found["d_gate"] / tensors["gate"].detach().float().exp()).to(found["d_gate"].dtype)}


def _hgrn() -> Peer:
    scan = importlib.import_module("fla.ops.hgrn").fused_recurrent_hgrn
    return Peer(lambda gate, x, first: scan(x, gate, first)[0], _log_gate, _gate_gradient, "FLA's fused_recurrent_hgrn")


def _accelerated_scan() -> Peer:
    scan = importlib.import_module("accelerated_scan.scalar").scan
    return Peer(
        lambda gate, x, first: scan(gate.mT, x.mT).mT,
        restore=lambda found, _: {name: each for name, each in found.items() if name != "d_first"},
        library="accelerated-scan's Triton scan",
    )


def _liger() -> Peer:
    layer = importlib.import_module("liger_kernel.transformers").LigerFusedLinearCrossEntropyLoss

    def function(x: Tensor, weight: Tensor, label: Tensor, cap: float, z_loss: float, **options: object) -> Tensor:
        loss: Tensor = layer(lse_square_scale=z_loss, softcap=cap or None, **options)(weight, x, label)
        return loss.to(x.dtype)

    return Peer(function, library="Liger's fused linear cross-entropy", waits=True)


def _top_k(logits: Tensor, top: int) -> tuple[Tensor, Tensor]:
    chosen, expert = logits.topk(top)
    return chosen.softmax(1), expert


def _lengths_on_host(tensors: Tensors) -> Tensors:
    return {name: tensors[name].cpu() for name in ("input_lengths", "target_lengths")}


def _ctc_gradient(found: Tensors, tensors: Tensors) -> Tensors:
    surplus = heard_probabilities(tensors["log_probs"].detach(), tensors["input_lengths"]) * tensors["d_loss"][:, None]
    return {**found, "d_log_probs": found["d_log_probs"] - surplus}


def _kept_flags(found: Tensors, tensors: Tensors) -> Tensors:
    """torchvision gives the numbers of the kept boxes, counted through all images."""
    scores = tensors["scores"]
    flags = torch.zeros(scores.numel(), dtype=torch.bool, device=scores.device).index_fill(0, found["keep"], True)
    return {"keep": flags.view_as(scores).gather(1, scores.argsort(dim=1, descending=True, stable=True))}


def _batched_nms() -> Peer:
    suppress = importlib.import_module("torchvision.ops").batched_nms

    def function(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
        image = torch.arange(len(scores), device=scores.device).repeat_interleave(scores.shape[1])
        kept = suppress(boxes.flatten(0, 1), scores.flatten(), image, threshold)
        return kept, kept

    return Peer(function, restore=_kept_flags, library="torchvision's batched_nms", waits=True)


_LIBRARY = {
    ("expert_linear", "eager"): Peer(_grouped, _ends),
    ("expert_linear", "compile"): Peer(_grouped, _ends),
    ("fp8_linear", "eager"): Peer(_scaled),
    ("fp8_linear", "compile"): Peer(_scaled),
    ("int4_linear", "eager"): Peer(_int4, _int4_tiles),
    ("top_k_router", "eager"): Peer(_top_k),
    ("top_k_router", "compile"): Peer(_top_k),
    ("ctc_loss", "eager"): Peer(
        functools.partial(functional.ctc_loss, reduction="none"), _lengths_on_host, _ctc_gradient, waits=True
    ),
}


def peer(row: Row, name: str) -> Peer:
    """Raises ImportError if its library is missing."""
    if row.op == "linear_recurrence":
        return _accelerated_scan() if row.job.workload.layout == "time_last" else _hgrn()
    if (row.op, name) == ("linear_cross_entropy", "eager"):
        return _liger()
    if row.op == "nms":
        return _batched_nms()
    return _LIBRARY.get((row.op, name)) or Peer(twin(row))
