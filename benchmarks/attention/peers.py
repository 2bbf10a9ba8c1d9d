"""The rows in PyTorch. A row's mask and its change to the scores serve both FlexAttention and the reference."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.rows import Row
from codegen.tuner.benchmark import Function, Tensors

DOCUMENT_SHARES = (0.17, 0.3, 0.06, 0.22, 0.03, 0.12, 0.1)  # of the length
SLICE = 2**27  # scores that the reference holds at a time


def documents(length: int, device: str) -> Tensor:
    """Each token's document."""
    starts = [round(share * length) for share in itertools.accumulate(DOCUMENT_SHARES[:-1])]
    return torch.bucketize(torch.arange(length), torch.tensor(starts), right=True).to(device, torch.int32)


def _mask(row: Row, device: str) -> Callable[[Any, Any, Tensor, Tensor], Tensor] | None:
    """Of the batch, the head, the query and the key. A row with a mask has as many queries as keys."""
    call = row.job.call
    if row.op == "documents":
        document = documents(call.symbols["T"], device)
        return lambda b, h, i, j: (j <= i) & (document[i] == document[j])
    if row.op == "capped":
        window = call.symbols["window"]
        return lambda b, h, i, j: (j <= i) & (i - j < window)
    return (lambda b, h, i, j: j <= i) if call.params.get("causal") else None


def _score_change(op: str, last_input: Tensor, cap: float) -> Callable[..., Tensor] | None:
    """Of the score and its four indices."""
    if op == "capped":
        return lambda score, b, h, i, j: cap * torch.tanh(score / cap)
    if op == "learned_bias":
        return lambda score, b, h, i, j: score + last_input[h, i, j]
    return None


def flex(row: Row, device: str) -> Function:
    """To be compiled. The block mask is made here, and so is not timed."""
    op, sizes, mask = row.op, row.job.call.symbols, _mask(row, device)
    blocks = create_block_mask(mask, None, None, sizes["T"], sizes["T"], device=device) if mask else None

    def attend(*inputs: Tensor, cap: float = 0, **_: object) -> Any:
        q, k, v = inputs[:3]
        change = _score_change(op, inputs[-1], cap)
        return flex_attention(q, k, v, score_mod=change, block_mask=blocks, enable_gqa=q.shape[1] != k.shape[1])

    return attend


def cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool, **_: object) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def kernel_density(x: Tensor, samples: Tensor, bandwidth: float) -> Tensor:
    distance = x.square().sum(1, keepdim=True) + samples.square().sum(1) - 2 * x @ samples.T
    volume = math.log(len(samples)) + x.shape[1] / 2 * math.log(2 * math.pi * bandwidth**2)
    return torch.logsumexp(distance * (-0.5 / bandwidth**2), 1) - volume


def soft_nearest_neighbour(x: Tensor, label: Tensor, temperature: float) -> Tensor:
    unit, position = F.normalize(x, dim=1), torch.arange(len(x), device=x.device)
    scores, others = (unit @ unit.T).float() / temperature, position[:, None] != position
    alike = others & (label[:, None] == label)
    every, own = (scores.masked_fill(~counted, -1e30).logsumexp(1) for counted in (others, alike))
    return ((every - own) * alike.any(1)).mean()


OVER_PAIRS: dict[str, Function] = {"kernel_density": kernel_density, "soft_nearest_neighbour": soft_nearest_neighbour}


def _attention_slices(row: Row, inputs: list[Tensor]) -> Iterator[tuple[Any, Tensor]]:
    """The output for a few queries at a time, and where in the whole it lies."""
    q, k, v = inputs[:3]
    mask, change = _mask(row, str(q.device)), _score_change(row.op, inputs[-1], row.job.call.symbols.get("cap", 0))
    batch, heads, length, width = q.shape
    h, queries, j = (torch.arange(count, device=q.device) for count in (heads, length, k.shape[2]))
    step, group = max(SLICE // (batch * heads * len(j)), 1), heads // k.shape[1]
    for start in range(0, length, step):
        part = slice(start, start + step)
        indices = None, h[:, None, None], queries[part, None], j
        scores = q[:, :, part] / math.sqrt(width) @ k.repeat_interleave(group, 1).mT
        scores = change(scores, *indices) if change else scores
        scores = scores.masked_fill(~mask(*indices), -math.inf) if mask else scores
        yield (..., part, slice(None)), scores.softmax(-1) @ v.repeat_interleave(group, 1)


def reference(row: Row, tensors: Tensors) -> Tensors:
    """The whole output and every gradient, in float32."""
    call = row.job.call
    inputs = {name: tensors[name] for name in call.inputs}
    leaves = {name: x.detach().float().requires_grad_() for name, x in inputs.items() if x.requires_grad}
    wide = [leaves.get(name, x.float() if x.is_floating_point() else x) for name, x in inputs.items()]
    ((output, view),) = call.outputs.items()
    whole = wide[0].new_empty(view.shape)
    parts = [(..., OVER_PAIRS[row.op](*wide, **call.params))] if row.op in OVER_PAIRS else _attention_slices(row, wide)
    for where, part in parts:
        whole[where] = part.detach()
        if leaves:
            torch.autograd.backward(part, tensors[f"d_{output}"][where].float())
    return {output: whole} | {f"d_{name}": leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}
