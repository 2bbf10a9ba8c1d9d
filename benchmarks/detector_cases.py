"""What the detector's benchmark trains: the same weights and batches for every contender."""

import functools
from typing import NamedTuple

from examples.detector import demo
from examples.detector.backend import Backend
from examples.detector.frames import Batch
from examples.detector.models import Settings
from examples.detector.trainer import State, Trainer, first_state

TARGETS = ("triton", "cuda")
BATCHES = 4

_draw = functools.cache(demo.draw)


class Sizes(NamedTuple):
    batch: int
    max_boxes: int
    side: int


class Case(NamedTuple):
    model: str
    dtype: str
    sizes: Sizes

    @property
    def settings(self) -> Settings:
        return Settings(self.model, self.sizes.max_boxes)

    @property
    def state(self) -> State:
        return first_state(self.settings, dtype=self.dtype)

    def trainer(self, backend: Backend) -> Trainer:
        return Trainer(backend, self.settings, self.state)

    def batch(self, seed: int) -> Batch:
        drawn = _draw(self.sizes.batch, self.sizes.side, self.sizes.max_boxes, seed)
        return Batch(*[part.astype(self.dtype) for part in drawn])
