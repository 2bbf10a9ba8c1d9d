"""The two models. All their arithmetic is in specs/, and all their weights are in one flat buffer."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from examples.detector.backend import Backend
from examples.detector.frames import Batch

BETAS, EPS = (0.9, 0.999), 1e-5


@dataclass(frozen=True)
class Settings:
    model: str = "tiny"
    max_boxes: int = 64
    lambda_box: float = 1.0
    lambda_obj: float = 1.0
    lr: float = 1e-3

    @property
    def layers(self) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of each, in the order that tiny.yaml and big.yaml find them in the buffer."""
        if self.model == "tiny":
            return {"hidden": (64, 4), "head": (1, 64)}
        hidden = {"hidden1": (128, 12), "hidden2": (128, 128), "hidden3": (128, 128)}
        return hidden | {"box_head": (4 * self.max_boxes, 128), "score_head": (self.max_boxes, 128)}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            f"{name}.{part}": shape
            for name, matrix in self.layers.items()
            for part, shape in (("weight", matrix), ("bias", matrix[:1]))
        }

    def first_weights(self, seed: int) -> Any:
        random = np.random.default_rng(seed)
        return np.concatenate([random.uniform(-1, 1, n * (k + 1)) / math.sqrt(k) for n, k in self.layers.values()])

    def split(self, flat: Any) -> dict[str, Any]:
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self.shapes.values()])[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)}

    def join(self, tensors: Mapping[str, Any]) -> Any:
        return np.concatenate([tensors[name].ravel() for name in self.shapes])


class Model(Protocol):
    def gradient(self, batch: Batch, weights: Any, one: Any) -> tuple[Any, dict[str, Any]]:
        """The loss, and its gradient under "weights"."""
        ...

    def counts(self, batch: Batch, weights: Any, obj_thresh: float, iou_thresh: float) -> Any:
        """Hits, detections, and what there was to detect."""
        ...


class Tiny:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        names = ("first_box", "tiny", "tiny_loss", "frame_hits")
        self.first_box, self.network, self.loss, self.hits = map(backend.load, names)

    def gradient(self, batch: Batch, weights: Any, one: Any) -> Any:
        box, count = self.first_box(batch.truth, batch.mask)
        return self.loss.value_and_grad(box, count, weights, d_loss=one)

    def counts(self, batch: Batch, weights: Any, obj_thresh: float, iou_thresh: float) -> Any:
        box, count = self.first_box(batch.truth, batch.mask)
        return self.hits(self.network(box, weights), count, obj_thresh=obj_thresh)


class Big:
    def __init__(self, backend: Backend, settings: Settings) -> None:
        self.features, self.network, self.loss, self.hits = map(
            backend.load, ("features", "big", "big_loss", "box_hits")
        )
        self.lambdas = {"lambda_box": settings.lambda_box, "lambda_obj": settings.lambda_obj}

    def gradient(self, batch: Batch, weights: Any, one: Any) -> Any:
        x = self.features(*batch)
        return self.loss.value_and_grad(x, batch.truth, batch.mask, weights, d_loss=one, **self.lambdas)

    def counts(self, batch: Batch, weights: Any, obj_thresh: float, iou_thresh: float) -> Any:
        boxes, scores = self.network(self.features(*batch), weights, P=batch.mask.shape[1])
        return self.hits(boxes, scores, batch.truth, batch.mask, obj_thresh=obj_thresh, iou_thresh=iou_thresh)


MODELS: dict[str, type[Tiny | Big]] = {"tiny": Tiny, "big": Big}
