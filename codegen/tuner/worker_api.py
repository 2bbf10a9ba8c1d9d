"""The requests to the worker processes. A `WorkerApi` is pickled with each one, so a test can override any of them."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from codegen.reference import Array
from codegen.runtime.executors.driver import local_card
from codegen.schedule.device import DEFAULT_CARD, Device
from codegen.schedule.tiling import Schedule
from codegen.tuner import building
from codegen.tuner.building import Built, Setup
from codegen.tuner.card import Card, gpu
from codegen.tuner.jobs import Task
from codegen.tuner.search import Trial


@dataclass(frozen=True)
class WorkerApi:
    """The methods that use the card import PyTorch only when called, so that the other processes never load it."""

    open_card: Callable[[], Card] = gpu
    compile_seconds: float = 20.0  # a candidate that takes longer counts as hung
    run_seconds: float = 20.0

    def warm_up(self, targets: Sequence[str]) -> None:
        """Imports the compiler in a compile worker, while the timing worker is still starting."""
        if "triton" in targets:
            importlib.import_module("triton.compiler")

    def build(self, task: Task, device: Device, schedule: Schedule) -> Built:
        return building.build(task, device, schedule)

    def identify(self) -> tuple[str, Device]:
        """The card's name and its limits. Compile workers see no GPU, so they have to be told."""
        card = self.open_card()
        return card.name, DEFAULT_CARD if card.number is None else local_card(card.number)

    def limit(self, targets: Sequence[str]) -> float:
        """The card's memory bandwidth, in bytes per second."""
        from codegen.tuner.benchmark import measure_limit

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
