"""Compiles every cell in parallel workers, and then times one at a time, each in the worker that compiled it."""

import functools
import json
import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.cells import prepare, versions
from benchmarks.rows import Row
from benchmarks.running import ENVIRONMENT
from codegen.runtime.workers import Worker, WorkerError, describe
from codegen.tuner.card import Card, Thunk
from codegen.tuner.worker_api import WorkerApi

Cell = dict[str, Any]
Step = Callable[[Card, Row, str], Cell]  # takes the contender's name

CELL_SECONDS = 30.0
GRACE = 0.12  # of the time, for the compilations that have begun when their share is over


class Suite(NamedTuple):
    contenders_of: Callable[[Row], Sequence[str]]
    ours: Collection[str]
    first: Collection[str]  # the contenders that compile before the others
    warm: Step
    measure: Step
    profile: Step
    compiling_share: float  # of the time
    compiling_seconds: float  # for one cell


def attempt(step: Step, api: WorkerApi, row: Row, name: str) -> Cell:
    card = api.open_card()
    try:
        cell = step(card, row, name)
    except Exception as error:
        cell = {"failure": describe(error)}
    card.release()  # after a fault on the device this raises, and the worker is replaced
    return cell


def kernel_times(card: Card, call: Thunk, calls: int) -> Cell:
    """Microseconds in each kernel during a call, in the order of their launches."""
    kernels = defaultdict[str, float](float)
    card.release()
    with torch.profiler.profile() as trace:
        for _ in range(calls):
            call()
        card.release()
    for event in sorted(trace.events() or [], key=lambda event: event.time_range.start):
        if event.device_type.name == "CUDA":
            name = re.sub(r"^void |[<(].*", "", event.name)  # without a C++ signature
            kernels[name] += event.time_range.elapsed_us() / calls
    return {"kernels": dict(kernels)}


def run(
    suite: Suite,
    rows: Sequence[Row],
    contenders: Collection[str],
    out: Path,
    seconds: float,
    workers: int,
    api: WorkerApi,
    say: Callable[[str], None],
    kernels: bool = False,
    earlier: Mapping[tuple[str, str], Cell] | None = None,
) -> dict[str, Any]:
    """The document in `out`, which is rewritten after each row. The `earlier` cells are kept and not run again."""
    start, kept = time.monotonic(), earlier or {}
    cells = [(row, name) for row in rows for name in suite.contenders_of(row)]
    pairs = [(row, name) for row, name in cells if name in contenders and (row.case, name) not in kept]
    results: dict[str, dict[str, Cell]] = {row.case: {} for row in rows}
    for row, name in cells:
        if name in contenders or (row.case, name) in kept:
            results[row.case][name] = kept.get((row.case, name), {})
    document: dict[str, Any] = {"versions": versions(), "rows": results}
    waiting = deque(sorted(pairs, key=lambda pair: pair[1] not in suite.first))
    owners: dict[tuple[Row, str], Worker] = {}

    def ask(step: Step, row: Row, name: str, share: float, patience: float, grace: float = 0) -> Cell:
        if (left := start + share * seconds - time.monotonic()) <= 0:
            return {"failure": f"no time left to {step.__name__}"}
        try:
            return owners[row, name].call(min(left + grace, patience), attempt, step, api, row, name)
        except WorkerError as error:
            return {"failure": f"{step.__name__}: {error}"}

    def compile_in(worker: Worker) -> None:
        limits = (suite.compiling_share, suite.compiling_seconds, GRACE * seconds)
        with suppress(IndexError):
            while pair := waiting.popleft():
                (row, name), owners[pair] = pair, worker
                results[row.case][name] = ask(suite.warm, row, name, *limits)
        with suppress(WorkerError):
            worker.call(CELL_SECONDS, int)  # a lost process starts again now, beside the others

    def save(done: str) -> None:
        out.write_text(json.dumps(document, indent=1) + "\n")
        say(f"{time.monotonic() - start:.0f} s: {done}")

    with ExitStack() as stack:
        count, setup = max(min(workers, len(pairs)), 1), functools.partial(prepare, api)
        threads = stack.enter_context(ThreadPoolExecutor(count))
        pool = [stack.enter_context(closing(Worker(ENVIRONMENT, setup, fragile=True))) for _ in range(count)]
        list(threads.map(compile_in, pool))
        document["card"] = pool[0].call(CELL_SECONDS, api.identify)[0]
        save(f"compiled for {document['card']}")
        for row in rows:
            for name, cell in results[row.case].items():
                cell |= {} if "failure" in cell or "both" in cell else ask(suite.measure, row, name, 1, CELL_SECONDS)
            save(f"timed {row.case}")
        if kernels:  # last, since a process that has been profiled launches more slowly
            for row, name in pairs:
                if name in suite.ours and "both" in (cell := results[row.case][name]):
                    cell |= ask(suite.profile, row, name, 1, CELL_SECONDS)
            save("profiled")
    return document
