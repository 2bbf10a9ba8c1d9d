"""Gives each contender a process. They compile side by side, and then have the card in turn."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.llama.contenders import TRAINED, Shape
from codegen.runtime.workers import Worker, WorkerError, describe
from codegen.tuner.worker_api import WorkerApi

COMPILING_SHARE = 0.7  # of the time


@dataclass
class Entrant:
    name: str
    shape: Shape
    worker: Worker
    cell: dict[str, Any] = field(default_factory=dict)


def serve(api: WorkerApi, what: str, *arguments: Any) -> dict[str, Any]:
    """Runs in a worker. The function goes by its name, so that the parent need not wait for PyTorch to load."""
    from benchmarks.llama import steps

    card = api.open_card()
    try:
        cell: dict[str, Any] = getattr(steps, what)(card, *arguments)
    except Exception as error:
        cell = {"failure": f"{what}: {describe(error)}"}
    steps.release(card)  # after a fault on the device this raises, and the worker is replaced
    return cell


def gradient_error(found: Sequence[Any], expected: Sequence[Any]) -> float:
    """The largest relative error of a gradient, in its norm or in a sample of its elements."""
    parts = [pair for one, other in zip(found, expected, strict=True) for pair in zip(one, other, strict=True)]
    return float(np.max([np.linalg.norm(ours - theirs) / np.linalg.norm(theirs) for ours, theirs in parts]))


def run(
    names: Sequence[str],
    shape: Shape,
    out: Path,
    seconds: float,
    workers: int,
    api: WorkerApi,
    say: Callable[[str], None],
    train: int = 0,
    train_batch: int = 1,
    kernels: bool = False,
) -> dict[str, Any]:
    """The document in `out`, which is rewritten after each result."""
    start = time.monotonic()

    def ask(entrant: Entrant, what: str, *more: object, share: float = 1) -> dict[str, Any]:
        if "failure" in entrant.cell:
            return {}
        if (left := start + share * seconds - time.monotonic()) <= 0:
            return {"failure": f"no time left to {what}"}
        try:
            return entrant.worker.call(left, serve, api, what, entrant.name, entrant.shape, *more)
        except WorkerError as error:
            return {"failure": f"{what}: {error}"}

    def warm(entrant: Entrant) -> None:
        entrant.cell |= ask(entrant, "warm", share=COMPILING_SHARE)
        say(f"{time.monotonic() - start:.0f} s: compiled {entrant.name} {entrant.cell.get('failure', '')}")

    def save(done: str) -> None:
        out.write_text(json.dumps(document, indent=1) + "\n")
        say(f"{time.monotonic() - start:.0f} s: {done}")

    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(workers))

        def enter(name: str, shape: Shape) -> Entrant:
            return Entrant(name, shape, stack.enter_context(closing(Worker({"OMP_NUM_THREADS": "1"}, fragile=True))))

        timed = [enter(name, shape) for name in names]
        trained = [enter(name, shape._replace(batch=train_batch)) for name in TRAINED if train]
        document: dict[str, Any] = {"shape": shape._asdict(), "train_batch": train_batch}
        document |= {"steps": {e.name: e.cell for e in timed}, "training": {e.name: e.cell for e in trained}}
        list(threads.map(warm, timed + trained))
        for entrant in timed + trained:
            if "card" in (about := ask(entrant, "about")):
                document |= about
                break
        save("compiled")
        samples = {}
        for entrant in timed:
            entrant.cell |= ask(entrant, "measure")
            if "samples" in entrant.cell:
                samples[entrant.name] = entrant.cell.pop("samples")
                if "eager" in samples:
                    entrant.cell["gradient_error"] = gradient_error(samples[entrant.name], samples["eager"])
            save(f"timed {entrant.name}: {entrant.cell.get('failure') or format(entrant.cell['ms'], '.1f') + ' ms'}")
        for entrant in trained:
            entrant.cell |= ask(entrant, "train", train)
            save(f"trained {entrant.name}")
        for entrant in timed:  # last, since a process that has been profiled launches more slowly
            if kernels and entrant.name in ("ours", "liger"):
                entrant.cell |= ask(entrant, "profile")
                save(f"profiled {entrant.name}")
    return document
