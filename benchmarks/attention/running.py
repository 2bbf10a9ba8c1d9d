"""Compiles every cell in parallel workers, and then times one at a time, each in the worker that compiled it."""

import functools
import json
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from benchmarks.attention import cells
from benchmarks.attention.cells import Cell
from benchmarks.attention.rows import BY_INDUCTOR, OURS, contenders_of
from benchmarks.cells import prepare, versions
from benchmarks.rows import Row
from benchmarks.running import ENVIRONMENT
from codegen.runtime.workers import Worker, WorkerError
from codegen.tuner.lab import Lab

COMPILING_SHARE = 0.65  # of the time
CELL_SECONDS = 30.0


def run(
    rows: Sequence[Row],
    contenders: Collection[str],
    out: Path,
    seconds: float,
    workers: int,
    lab: Lab,
    say: Callable[[str], None],
    kernels: bool = False,
) -> dict[str, Any]:
    """The document in `out`, which is rewritten after each row."""
    start = time.monotonic()
    names = {row: [name for name in contenders_of(row) if name in contenders] for row in rows}
    results: dict[str, dict[str, Cell]] = {row.case: {name: {} for name in names[row]} for row in rows}
    document: dict[str, Any] = {"versions": versions(), "rows": results}
    pairs = [(row, name) for row in rows for name in names[row]]
    waiting = deque(sorted(pairs, key=lambda pair: pair[1] not in BY_INDUCTOR))  # the slowest to compile start first
    owners: dict[tuple[Row, str], Worker] = {}

    def ask(step: Callable[..., Cell], row: Row, name: str, share: float, patience: float) -> Cell:
        if (left := start + share * seconds - time.monotonic()) <= 0:
            return {"failure": f"no time left to {step.__name__}"}
        try:
            return owners[row, name].call(min(left, patience), cells.attempt, step, lab, row, name)
        except WorkerError as error:
            return {"failure": f"{step.__name__}: {error}"}

    def compile_in(worker: Worker) -> None:
        with suppress(IndexError):
            while pair := waiting.popleft():
                (row, name), owners[pair] = pair, worker
                results[row.case][name] = ask(cells.warm, row, name, COMPILING_SHARE, seconds)

    def save(done: str) -> None:
        out.write_text(json.dumps(document, indent=1) + "\n")
        say(f"{time.monotonic() - start:.0f} s: {done}")

    with ExitStack() as stack:
        count, setup = max(min(workers, len(pairs)), 1), functools.partial(prepare, lab)
        threads = stack.enter_context(ThreadPoolExecutor(count))
        pool = [stack.enter_context(closing(Worker(ENVIRONMENT, setup, fragile=True))) for _ in range(count)]
        list(threads.map(compile_in, pool))
        document["card"] = pool[0].call(CELL_SECONDS, lab.identify)[0]
        save(f"compiled for {document['card']}")
        for row in rows:
            for name, cell in results[row.case].items():
                cell |= {} if "failure" in cell else ask(cells.measure, row, name, 1, CELL_SECONDS)
            save(f"timed {row.case}")
        if kernels:  # last, since a process that has been profiled launches more slowly
            for row, name in pairs:
                if name in OURS and "both" in (cell := results[row.case][name]):
                    cell |= ask(cells.profile, row, name, 1, CELL_SECONDS)
            save("profiled")
    return document
