"""A training step: four calls of generated ops, none of which waits for the device."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from examples.detector.backend import Backend
from examples.detector.frames import Batch
from examples.detector.models import BETAS, EPS, MODELS, Model, Settings


class State(NamedTuple):
    """All that a step changes, in the order that the `adam` spec has it."""

    weights: Any
    m: Any
    v: Any
    step: Any


def first_state(settings: Settings, seed: int = 0, dtype: str = "float32") -> State:
    weights = settings.first_weights(seed).astype(dtype)
    m, v = np.zeros((2, len(weights)), np.float32)
    return State(weights, m, v, np.zeros((), np.int32))


class Trainer:
    def __init__(self, backend: Backend, settings: Settings, state: State) -> None:
        self.backend, self._dtype = backend, state.weights.dtype
        self._model: Model = MODELS[settings.model](backend, settings)
        self._count, self._adam = backend.load("count_step"), backend.load("adam")
        self._params = {"lr": settings.lr, "beta1": BETAS[0], "beta2": BETAS[1], "eps": EPS}
        self._state = State(*map(backend.put, state))
        self._one = backend.put(np.ones((), self._dtype))

    def state(self) -> State:
        """On the host."""
        return State(*map(self.backend.get, self._state))

    def put(self, batch: Batch) -> Batch:
        return Batch(*[self.backend.put(np.asarray(part, self._dtype)) for part in batch])

    def step(self, batch: Batch) -> Any:
        """The batch is on the device, and the loss stays there."""
        weights, m, v, step = self._state
        loss, gradients = self._model.gradient(batch, weights, self._one)
        self._count(step)
        self._adam(weights, gradients["weights"], m, v, step, **self._params)
        return loss

    def epoch(self, batches: Iterable[Batch]) -> float:
        """The mean of the steps' losses, which are read only after the last step."""
        losses = [self.step(self.put(batch)) for batch in batches]
        return sum(float(self.backend.get(loss)) for loss in losses) / len(losses)

    def counts(self, batches: Iterable[Batch], obj_thresh: float, iou_thresh: float) -> list[int]:
        """Hits, detections, and what there was to detect."""
        found = [self._model.counts(self.put(batch), self._state.weights, obj_thresh, iou_thresh) for batch in batches]
        return [int(total) for total in np.sum([*map(self.backend.get, found)], axis=0)]
