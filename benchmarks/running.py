"""Compiles every contender in parallel workers, and then times one at a time, each in the worker that compiled it."""

import functools
import json
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import cells
from benchmarks.rows import COMPILED, OURS, Row
from benchmarks.targets import judge
from codegen.runtime.workers import START_SECONDS, Worker, WorkerError
from codegen.tuner.lab import Lab

WARMING_SHARE = 0.6  # of the time; nothing new starts compiling after that
GRACE_SHARE = 0.1  # for what is compiling then
CELL_SECONDS = 60.0
# There is a worker for each core already, so Inductor needs no pool of its own in each.
ENVIRONMENT = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}


@dataclass
class Batch:
    """Contenders that share a worker, and with it the row's inputs and its reference."""

    row: Row
    contenders: list[str]
    worker: Worker | None = None
    failures: dict[str, str] = field(default_factory=dict)


def batches_of(rows: Sequence[Row], contenders: Collection[str]) -> list[Batch]:
    """Ours come first, and the slowest compiler last, since the deadline cuts off the end."""
    picked = [(row, [name for name in row.contenders if name in contenders]) for row in rows]
    batches = [Batch(row, [name for name in names if name not in COMPILED]) for row, names in picked]
    batches += [Batch(row, [mode]) for mode in COMPILED for row, names in picked if mode in names]
    return [batch for batch in batches if batch.contenders]


def run(
    rows: Sequence[Row],
    contenders: Collection[str],
    out: Path,
    seconds: float,
    workers: int,
    lab: Lab,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """The document in `out`, which is rewritten after each row."""
    start, batches = time.monotonic(), batches_of(rows, contenders)
    with ExitStack() as stack:
        count = max(min(workers, len(batches)), 1)
        threads = stack.enter_context(ThreadPoolExecutor(count))
        prepare = functools.partial(cells.prepare, lab)
        pool = [stack.enter_context(closing(Worker(ENVIRONMENT, prepare, fragile=True))) for _ in range(count)]
        waiting = deque(batches)
        list(threads.map(functools.partial(_warm, lab, waiting, start, seconds), pool))
        say(f"compiled {len(batches) - len(waiting)} of {len(batches)} batches in {time.monotonic() - start:.0f} s")

        limit = pool[0].call(START_SECONDS, lab.limit, OURS)
        document: dict[str, Any] = {
            "card": pool[0].call(START_SECONDS, lab.identify)[0],
            "versions": pool[0].call(START_SECONDS, cells.versions),
            "limit_bytes_per_second": limit,
            "rows": {},
        }
        for row in rows:
            mine = [batch for batch in batches if batch.row is row]
            document["rows"][row.name] = result = _describe(row, limit)
            for batch in mine:
                result["contenders"] |= _time(lab, batch, start + seconds)
            document |= {"seconds": round(time.monotonic() - start, 1), "targets": judge(document["rows"])}
            draft = out.with_name(out.name + ".draft")
            draft.write_text(json.dumps(document) + "\n")
            draft.replace(out)
    return document


def _warm(lab: Lab, waiting: deque[Batch], start: float, seconds: float, worker: Worker) -> None:
    with suppress(IndexError):
        while (spent := time.monotonic() - start) < seconds * WARMING_SHARE:
            batch = waiting.popleft()
            try:
                patience = seconds * (WARMING_SHARE + GRACE_SHARE) - spent
                batch.failures = worker.call(patience, cells.warm, lab, batch.row, batch.contenders)
            except WorkerError as error:
                batch.failures = dict.fromkeys(batch.contenders, f"while compiling, {error}")
            batch.worker = worker


def _describe(row: Row, limit: float) -> dict[str, Any]:
    moved = {stage: row.job.fewest_bytes(stage) for stage in row.stages}
    limits = {stage: count / limit * 1e6 for stage, count in moved.items()}
    return {"bytes": moved, "limit": limits, "contenders": {}}


def _time(lab: Lab, batch: Batch, deadline: float) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {name: {"failure": why} for name, why in batch.failures.items()}
    names = [name for name in batch.contenders if name not in results]
    for name in names:
        if batch.worker is None or time.monotonic() > deadline:
            results[name] = {"skipped": "out of time"}
            continue
        try:
            results[name] = batch.worker.call(CELL_SECONDS, cells.measure, lab, batch.row, name, name == names[-1])
        except WorkerError as error:
            results[name] = {"failure": str(error)}
    return results
