"""The same training in plain PyTorch, to hold the generated kernels against. The trainer itself never imports it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from examples.detector.frames import Batch
from examples.detector.models import BETAS, EPS, Settings

# From boxes, truth and mask: for each box, the number of the true box that it must learn, or -1.
Matching = Callable[[Tensor, Tensor, Tensor], Tensor]


def overlaps(boxes: Tensor, truth: Tensor) -> Tensor:
    """Intersection over union, as [B, P, G]. The corners are in order."""
    a, b = boxes[:, :, None], truth[:, None]
    shared = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).relu().prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    return torch.where(union > 0, shared / union, 0)


def match_vectorised(boxes: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    numbers = torch.where(mask >= 0.5, torch.arange(mask.shape[1], device=mask.device), -1)
    owner = torch.full(boxes.shape[:2], -1, device=boxes.device)
    return owner.scatter_reduce_(1, overlaps(boxes, truth).argmax(1), numbers, "amax")


def match_on_host(boxes: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    """One true box at a time, after waiting for the device."""
    predicted, true, present = (each.cpu().numpy() for each in (boxes, truth, mask))
    owner, areas = np.full(predicted.shape[:2], -1), (predicted[..., 2:] - predicted[..., :2]).prod(-1)
    for frame, number in zip(*np.nonzero(present >= 0.5), strict=True):
        a, b = predicted[frame], true[frame, number]
        shared = (np.minimum(a[:, 2:], b[2:]) - np.maximum(a[:, :2], b[:2])).clip(0).prod(-1)
        union = areas[frame] + (b[2:] - b[:2]).prod() - shared
        owner[frame, np.divide(shared, union, out=np.zeros_like(union), where=union > 0).argmax()] = number
    return torch.from_numpy(owner).to(boxes.device)


def features(batch: Batch) -> Tensor:
    deviation, level = torch.std_mean(batch.images, (2, 3), correction=0)
    count = batch.mask.sum(1, keepdim=True)
    aspect = torch.full_like(count, batch.images.shape[3] / batch.images.shape[2])
    return torch.cat([batch.truth[:, 0], level, deviation, aspect, count], 1)


class TorchTrainer:
    """`adam` goes to `torch.optim.Adam`."""

    def __init__(
        self, settings: Settings, weights: Any, device: str = "cpu", match: Matching = match_vectorised, **adam: Any
    ) -> None:
        self.settings, self.match = settings, match
        tensors = {name: torch.tensor(part, device=device) for name, part in settings.split(weights).items()}
        layers = {name: torch.nn.Linear(k, n, device="meta") for name, (n, k) in settings.layers.items()}
        self.layers = torch.nn.ModuleDict(layers)
        self.layers.load_state_dict(tensors, assign=True)
        self.optimizer = torch.optim.Adam(self.layers.parameters(), settings.lr, BETAS, EPS, **adam)

    def step(self, batch: Batch) -> Tensor:
        self.optimizer.zero_grad()
        loss = self._tiny_loss(batch) if self.settings.model == "tiny" else self._big_loss(batch)
        torch.autograd.backward(loss)
        self.optimizer.step()
        return loss.detach()

    def _tiny_loss(self, batch: Batch) -> Tensor:
        guess = self.layers["head"](self.layers["hidden"](batch.truth[:, 0]).relu())
        return F.mse_loss(guess[:, 0], batch.mask.sum(1))

    def _big_loss(self, batch: Batch) -> Tensor:
        x = features(batch)
        for name in ("hidden1", "hidden2", "hidden3"):
            x = self.layers[name](x).relu()
        a, b = self.layers["box_head"](x).sigmoid().unflatten(1, (-1, 4)).chunk(2, -1)
        boxes = torch.cat([torch.minimum(a, b), torch.maximum(a, b)], -1)
        scores = self.layers["score_head"](x).sigmoid()

        owner = self.match(boxes.detach(), batch.truth, batch.mask)
        matched = (owner >= 0).to(scores.dtype)
        target = batch.truth.gather(1, owner.clamp(min=0)[..., None].expand(-1, -1, 4))
        error: Tensor = ((boxes - target).abs() * matched[..., None]).sum() / matched.sum().clamp(min=1)
        objectness = F.binary_cross_entropy(scores.clamp(1e-6, 1 - 1e-6), matched)
        return self.settings.lambda_box * error + self.settings.lambda_obj * objectness
