"""All that workers are asked to do. A `Lab` is pickled along with each request, so tests can swap parts of it."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from codegen.reference import Array
from codegen.schedule.tiling import Schedule
from codegen.tuner import building
from codegen.tuner.building import Built, Setup
from codegen.tuner.card import Card, gpu
from codegen.tuner.jobs import Task
from codegen.tuner.search import Trial


@dataclass(frozen=True)
class Lab:
    """The methods that use the card import PyTorch when they are called, which spares the other processes."""

    open_card: Callable[[], Card] = gpu
    compile_seconds: float = 20.0  # a candidate that takes longer counts as hung
    run_seconds: float = 20.0

    def warm_up(self, targets: Sequence[str]) -> None:
        """A compiling worker does its imports while the GPU's worker does its own."""
        if "triton" in targets:
            importlib.import_module("triton.compiler")

    def build(self, task: Task, architecture: str, schedule: Schedule) -> Built:
        return building.build(task, architecture, schedule)

    def identify(self) -> tuple[str, str]:
        """The card's name and architecture."""
        card = self.open_card()
        return card.name, card.architecture

    def limit(self, targets: Sequence[str]) -> float:
        from codegen.tuner.contest import measure_limit

        return measure_limit(self.open_card(), targets)

    def measure(self, setup: Setup, built: Built, seconds: float, best: float) -> Trial:
        from codegen.tuner.measuring import measure

        return measure(self.open_card(), setup, built, seconds, best)

    def shares(self, setup: Setup) -> dict[str, float]:
        from codegen.tuner.measuring import shares

        return shares(self.open_card(), setup)

    def run_once(self, setup: Setup, arrays: Mapping[str, Array]) -> dict[str, Array]:
        from codegen.tuner.measuring import run_once

        return run_once(self.open_card(), setup, arrays)

    def forget(self, task: Task) -> None:
        from codegen.tuner.measuring import forget

        forget(task)
