"""Recurrences and order. Loops unbind and stack, since a subscript's gradient would fill a whole tensor each step."""

import torch
from torch import Tensor
from torch.nn import functional

CHUNK = 256  # steps whose temporaries exist at once


def linear_recurrence(gate: Tensor, x: Tensor, first: Tensor) -> Tensor:
    states = [first]
    for kept, added in zip(gate.unbind(1), x.unbind(1), strict=True):
        states.append(torch.addcmul(added, kept, states[-1]))
    return torch.stack(states[1:], 1)


def selective_scan(x: Tensor, step: Tensor, decay: Tensor, write: Tensor, read: Tensor, skip: Tensor) -> Tensor:
    dt, state, parts = functional.softplus(step), x.new_zeros(len(x), *decay.shape), []
    chunks = (torch.split(each, CHUNK, 1) for each in (dt[..., None], (dt * x)[..., None], write, read))
    for length, amount, written, wanted in zip(*chunks, strict=True):
        states = linear_recurrence((length * decay).exp(), amount * written[:, :, None], state)
        parts.append((states * wanted[:, :, None]).sum(3))
        state = states[:, -1]
    return torch.cat(parts, 1) + skip * x


def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(-1)


def top_k_router(logits: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """`topk` leaves the order of ties open."""
    chosen, expert = logits.sort(dim=1, descending=True, stable=True)
    return chosen[:, :top].softmax(1), expert[:, :top]


def heard_probabilities(log_probs: Tensor, input_lengths: Tensor) -> Tensor:
    """PyTorch's CTC adds these to its gradient, which a `log_softmax` before it would take out again."""
    times = torch.arange(len(log_probs), device=log_probs.device)
    return log_probs.exp() * (times[:, None] < input_lengths.to(times.device))[..., None]


def ctc_loss(log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    surplus = heard_probabilities(log_probs, input_lengths).sum((0, 2))
    loss = functional.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, "none")
    return loss - (surplus - surplus.detach())


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> tuple[Tensor, Tensor]:
    order = scores.argsort(dim=-1, descending=True, stable=True)
    low, high = boxes.take_along_dim(order[..., None], -2).chunk(2, -1)
    sides = high.unsqueeze(-2).minimum(high.unsqueeze(-3)) - low.unsqueeze(-2).maximum(low.unsqueeze(-3))
    shared, area = sides.relu().prod(-1), (high - low).prod(-1)
    spares = ~(shared / (area.unsqueeze(-1) + area.unsqueeze(-2) - shared) > threshold).triu(1)
    keep = torch.ones_like(order, dtype=torch.bool)
    for place, spared in enumerate(spares.unbind(-2)):
        keep = keep & (spared | ~keep[..., place, None])
    return order, keep


def sort(x: Tensor) -> tuple[Tensor, Tensor]:
    values, positions = x.sort(dim=1, stable=True)
    return values, positions
