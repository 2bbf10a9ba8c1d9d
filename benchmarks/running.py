"""Compiles every contender in parallel workers, and then times one at a time, each in the worker that compiled it."""

import functools
import json
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import cells
from benchmarks.rows import COMPILED, GENERATED, OURS, Row
from benchmarks.targets import judge
from codegen.runtime.workers import START_SECONDS, Worker, WorkerError
from codegen.tuner.worker_api import WorkerApi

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
    api: WorkerApi,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """The document in `out`, which is rewritten after each row."""
    start, batches = time.monotonic(), batches_of(rows, contenders)
    with ExitStack() as stack:
        count = max(min(workers, len(batches)), 1)
        threads = stack.enter_context(ThreadPoolExecutor(count))
        prepare = functools.partial(cells.prepare, api)
        pool = [stack.enter_context(closing(Worker(ENVIRONMENT, prepare, fragile=True))) for _ in range(count)]
        warming = Warming(api, batches, start, seconds)
        busy = threads.map(warming.work, pool)
        moved = {row.name: {stage: row.job.fewest_bytes(stage) for stage in row.stages} for row in rows}
        list(busy)
        ready = sum(batch.worker is not None for batch in batches)
        say(f"compiled {ready} of {len(batches)} batches in {time.monotonic() - start:.0f} s")

        limit = pool[0].call(START_SECONDS, api.limit, OURS)
        document: dict[str, Any] = {
            "card": pool[0].call(START_SECONDS, api.identify)[0],
            "versions": pool[0].call(START_SECONDS, cells.versions),
            "limit_bytes_per_second": limit,
            "rows": {},
        }
        for row in rows:
            mine = [batch for batch in batches if batch.row is row]
            document["rows"][row.name] = result = _describe(moved[row.name], limit)
            for batch in mine:
                result["contenders"] |= _time(api, batch, warming.failures(batch), start + seconds)
            document |= {"seconds": round(time.monotonic() - start, 1), "targets": judge(document["rows"])}
            draft = out.with_name(out.name + ".draft")
            draft.write_text(json.dumps(document) + "\n")
            draft.replace(out)
    say(f"finished after {time.monotonic() - start:.0f} s")
    return document


class Warming:
    """The compiling that the workers share: first the C libraries, from the longest, and then the batches."""

    def __init__(self, api: WorkerApi, batches: Sequence[Batch], start: float, seconds: float) -> None:
        self._api = api
        self._last_start, self._end = (start + seconds * (WARMING_SHARE + more) for more in (0, GRACE_SHARE))
        ops = {batch.row.op for batch in batches if "file-cuda" in batch.contenders}
        self._waiting = deque[str | Batch]([*sorted(ops, key=_source_bytes, reverse=True), *batches])
        self._built: dict[str, str | None] = {}  # by op, why it failed

    def work(self, worker: Worker) -> None:
        with suppress(IndexError):
            while time.monotonic() < self._last_start:
                if isinstance(item := self._waiting.popleft(), Batch):
                    self._warm(worker, item)
                else:
                    self._built[item] = self._attempt(worker, math.inf, cells.build, item)

    def failures(self, batch: Batch) -> dict[str, str]:
        found = batch.failures | {"file-cuda": self._built.get(batch.row.op) or batch.failures.get("file-cuda")}
        return {name: why for name, why in found.items() if why and name in batch.contenders}

    def _warm(self, worker: Worker, batch: Batch) -> None:
        """One request for each contender, so that a fault on the device is charged to that one alone."""
        by_inductor = batch.contenders[0] in COMPILED
        for name in batch.contenders if by_inductor else dict.fromkeys(["eager", *batch.contenders]):
            if name == "file-cuda" and self._built.get(batch.row.op, "unfinished"):
                continue  # this worker would run nvcc again
            patience = math.inf if by_inductor else CELL_SECONDS  # a kernel that hangs slows every worker
            if why := self._attempt(worker, patience, cells.warm, batch.row, name):
                batch.failures[name] = why
        batch.worker = worker

    def _attempt(
        self, worker: Worker, patience: float, function: Callable[..., str | None], *more: object
    ) -> str | None:
        if (left := self._end - time.monotonic()) <= 0:
            return None
        try:
            return worker.call(min(patience, left), function, self._api, *more)
        except WorkerError as error:
            return f"while compiling, {error}"


def _source_bytes(op: str) -> int:
    return sum(path.stat().st_size for path in (GENERATED / op).glob("*.cu"))


def _describe(moved: Mapping[str, int], limit: float) -> dict[str, Any]:
    limits = {stage: count / limit * 1e6 for stage, count in moved.items()}
    return {"bytes": moved, "limit": limits, "contenders": {}}


def _time(api: WorkerApi, batch: Batch, failures: Mapping[str, str], deadline: float) -> dict[str, dict[str, Any]]:
    results: dict[str, dict[str, Any]] = {name: {"failure": why} for name, why in failures.items()}
    names = [name for name in batch.contenders if name not in results]
    for name in names:
        if batch.worker is None or time.monotonic() > deadline:
            results[name] = {"skipped": "out of time"}
            continue
        try:
            results[name] = batch.worker.call(CELL_SECONDS, cells.measure, api, batch.row, name, name == names[-1])
        except WorkerError as error:
            results[name] = {"failure": str(error)}
    return results
