"""How near a short search comes to a full sweep, of every tiling within some steps of each kernel's default."""

import contextlib
import functools
import math
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.rows import Row
from codegen.cli.reporting import table
from codegen.runtime.workers import START_SECONDS
from codegen.schedule.shaping.split import FINISH
from codegen.schedule.tiling import Schedule
from codegen.tuner import building
from codegen.tuner.pools import WorkerPool
from codegen.tuner.search import Trial
from codegen.tuner.trials import FINALISTS, STEP_SECONDS, Outcome, TrialContext, Trials
from codegen.tuner.tuning import Settings, tune
from codegen.tuner.worker_api import WorkerApi

NEAR = 0.03
ROUNDS = 5
CACHES = ("CODEGEN_CACHE_DIR", "TRITON_CACHE_DIR")


@dataclass(frozen=True)
class Limits:
    budget: float  # seconds for the search
    seconds: float  # for the sweep
    most: int  # tilings in one pass's sweep, unless one step from the default already has more


@dataclass(frozen=True)
class Grid:
    """All that lie within `steps` of the default, for one kernel. The other kernels keep their defaults."""

    steps: int
    schedules: tuple[Schedule, ...]
    rim: tuple[Schedule, ...]  # those that the last step added


def grids(default: Schedule, around: Callable[[Sequence[Schedule], str], list[Schedule]], most: int) -> dict[str, Grid]:
    """The kernels take turns to grow by a whole step, as long as it fits. One that only finishes a sum takes one."""
    found = {kernel: Grid(0, (), (default,)) for kernel, _ in default.tilings}
    growing = list(found)
    while growing:
        kernel = growing.pop(0)
        grid, room = found[kernel], most - sum(len(each.schedules) for each in found.values())
        if grid.steps and (room < len(grid.rim) or kernel.endswith(FINISH)):
            continue
        seen = {dict(each.tilings)[kernel] for each in (default, *grid.schedules)}
        rim = {tiling: each for each in around(grid.rim, kernel) if (tiling := dict(each.tilings)[kernel]) not in seen}
        if rim and (not grid.steps or len(rim) <= room):
            found[kernel] = Grid(grid.steps + 1, (*grid.schedules, *rim.values()), tuple(rim.values()))
            growing.append(kernel)
    return found


@contextlib.contextmanager
def _cold_caches() -> Iterator[Path]:
    before = {name: os.environ[name] for name in CACHES if name in os.environ}
    with tempfile.TemporaryDirectory(prefix="codegen-sweep-", ignore_cleanup_errors=True) as folder:
        os.environ.update({name: str(Path(folder, name)) for name in CACHES})
        try:
            yield Path(folder)
        finally:
            for name in CACHES:
                del os.environ[name]
            os.environ.update(before)


def run(
    row: Row, target: str, limits: Limits, api: WorkerApi, pools: Callable[[], AbstractContextManager[list[WorkerPool]]]
) -> dict[str, Any]:
    """The search works on a copy of the spec, so it neither reads nor writes the tuned file."""
    with _cold_caches() as folder:
        job, start = replace(row.job, path=Path(shutil.copy(row.job.path, folder))), time.monotonic()
        with pools() as opened:
            outcomes = tune([job], opened, api, Settings((target,), limits.budget)).outcomes
        searched = time.monotonic()
        with ThreadPoolExecutor(len(outcomes)) as threads, contextlib.ExitStack() as stack:
            pool = stack.enter_context(pools())[0]
            compiling = ThreadPoolExecutor(pool.cores)
            stack.callback(compiling.shutdown, wait=False, cancel_futures=True)
            opening = threads.submit(pool.measure, START_SECONDS, api.identify)
            for _ in range(pool.cores):
                compiling.submit(pool.compute, START_SECONDS, api.warm_up, [target])
            context = TrialContext(pool, api, *opening.result(), compiling, None, lambda task, best: None)
            passes = list(
                threads.map(functools.partial(_sweep, context, limits.most, searched + limits.seconds), outcomes)
            )
    seconds = {"search_seconds": round(searched - start, 1), "sweep_seconds": round(time.monotonic() - searched, 1)}
    return {"row": row.name, "target": target, "card": context.card, **seconds, "passes": passes}


def _sweep(context: TrialContext, most: int, deadline: float, outcome: Outcome) -> dict[str, Any]:
    task = outcome.task
    if not outcome.entry:
        return {"stage": task.stage, "status": "failed", "note": outcome.note}
    trials, winner = Trials(context, task), outcome.entry.schedule

    def around(schedules: Sequence[Schedule], kernel: str) -> list[Schedule]:
        with ThreadPoolExecutor(context.pool.cores) as threads:
            return [each for near in threads.map(lambda s: trials.neighbours(s, kernel), schedules) for each in near]

    def joined(base: Schedule, leaders: Mapping[str, Trial]) -> Schedule:
        for kernel, leader in leaders.items():
            base = base.with_tiling(kernel, dict(leader.schedule.tilings)[kernel])
        return context.pool.compute(STEP_SECONDS, building.adapt, task, base, context.device)

    swept = grids(trials.default, around, most)
    (default,) = trials.run([trials.default], math.inf)
    wanted = list(dict.fromkeys(each for grid in swept.values() for each in grid.schedules))
    done = {trial.schedule: trial for trial in trials.run(wanted, deadline)}
    leaders = {kernel: _fastest([default, *map(done.get, grid.schedules)])[0] for kernel, grid in swept.items()}
    # A pass's time is the sum of its kernels' times. Each leader also joins the winner, which may be ahead elsewhere.
    field = [joined(trials.default, leaders), *(joined(winner, {kernel: each}) for kernel, each in leaders.items())]
    field += [trial.schedule for trial in _fastest([default, *done.values()])[:FINALISTS]]
    times = {t.schedule: t.microseconds for t in trials.in_turns([trials.default, winner, *field], ROUNDS)}
    found, best = times.get(winner, math.inf), min(times.get(each, math.inf) for each in field)
    behind = found / best - 1
    return {
        "stage": task.stage,
        "status": "missed" if not behind <= NEAR else "met" if len(done) == len(wanted) else "incomplete",
        "microseconds": {"default": times[trials.default], "search": found, "sweep": best},
        "behind": behind,
        "searched": sum(count for _, count in outcome.trials),
        "swept": dict(Counter(trial.status for trial in done.values())),
        "grids": {kernel: {"steps": grid.steps, "tilings": len(grid.schedules)} for kernel, grid in swept.items()},
    }


def _fastest(trials: Sequence[Trial | None]) -> list[Trial]:
    return sorted(filter(None, trials), key=lambda trial: trial.microseconds)


def text(result: Mapping[str, Any]) -> str:
    lines, notes = [["µs", "default", "search", "sweep", "behind", "searched", "swept", f"within {NEAR:.0%}"]], []
    for each in result["passes"]:
        if "note" in each:
            notes.append(f"{each['stage']}: {each['note']}")
            continue
        swept = f"{sum(each['swept'].values())} of {sum(grid['tilings'] for grid in each['grids'].values())}"
        times = [f"{time:.1f}" for time in each["microseconds"].values()]
        lines.append([each["stage"], *times, f"{each['behind']:+.1%}", str(each["searched"]), swept, each["status"]])
        sizes = [f"{kernel} {grid['tilings']} within {grid['steps']}" for kernel, grid in each["grids"].items()]
        notes.append(f"{each['stage']}, tilings and steps from the default: {', '.join(sizes)}")
    heading = "{row}, {target}, {card}: searched for {search_seconds} s, swept for {sweep_seconds} s".format(**result)
    return "\n".join([heading, table(lines), *notes])
