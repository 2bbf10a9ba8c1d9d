"""Tunes one task: runs its search, times the fastest candidates again, and checks the winner against NumPy."""

import contextlib
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from codegen.runtime.workers import WorkerError
from codegen.schedule.device import Device
from codegen.schedule.search.tuned import Entry, Tuned
from codegen.schedule.tiling import Schedule
from codegen.tuner import building
from codegen.tuner.building import Built
from codegen.tuner.jobs import Task
from codegen.tuner.journal import Journal, append_trial
from codegen.tuner.pools import WorkerPool
from codegen.tuner.search import NOISE, PLATEAU, Resources, Trial, search
from codegen.tuner.worker_api import WorkerApi

T = TypeVar("T")

SEARCH_SECONDS, FINAL_SECONDS = 0.001, 0.002  # of running, for one timing
STEP_SECONDS = 120.0  # for work that the search cannot do without, such as compiling the default
FINALISTS, FINAL_ROUNDS = 3, 2
HARMLESS_SPILL = 32  # bytes per thread; the slow paths of sine and cosine take about as much
REGISTERS_PER_PROGRAM = 65536


@dataclass(frozen=True)
class TrialContext:
    """Where trials run and whom they report to: a pool whose card has been identified."""

    pool: WorkerPool
    api: WorkerApi
    card: str  # its name, as in the tuned file
    device: Device
    compiling: ThreadPoolExecutor  # candidates queue here, so that a search's other steps need not wait behind them
    log: Path | None
    on_trial: Callable[[Task, float], None]  # gets the best time so far


@dataclass(frozen=True)
class Outcome:
    """The result of tuning one task."""

    task: Task
    entry: Entry | None = None
    fewest_bytes: int = 0
    trials: tuple[tuple[str, int], ...] = ()  # how many had each status
    finished: bool = False  # the search ended before its time did
    note: str = ""  # why there is no entry, or what could not be checked


class Trials:
    """Compiles, times and records the candidates of one task. It is the `Space` that `search` walks."""

    def __init__(self, context: TrialContext, task: Task) -> None:
        self._context, self._task, self._best = context, task, math.inf
        self._setup = self._compute(building.set_up, task, context.device)
        default = self._setup.default
        self.default = default.schedule
        self._built = {default.schedule: default}
        self._neighbours: dict[tuple[Schedule, str], list[Schedule]] = {}
        self.journal = Journal((context.card, task.target, self._setup.problem, default.text_digest))

    def tune(self, known: Tuned, deadline: float) -> Outcome:
        """The search starts from the default, or from the nearest known schedule if that is faster."""
        context, task, setup = self._context, self._task, self._setup
        first = self.run([self.default], math.inf)
        if first[0].status != "ok":
            self.journal.remove()
            return Outcome(task, note=f"the default schedule {first[0].status}: {first[0].detail}")
        if earlier := known.schedule(setup.problem, task.target, context.card):
            # Timed even after the deadline, or the default would replace it in the tuned file.
            first += self.run([self._compute(building.adapt, task, earlier, context.device)], math.inf)
        ranked, finished = search(self, first, self._on_gpu(context.api.shares, setup), deadline)
        outcome = Outcome(task, None, setup.fewest_bytes, tuple(Counter(t.status for t in ranked).items()), finished)
        finalists = self._time_again(ranked)
        self._on_gpu(context.api.forget, task)
        for trial in finalists:
            status, detail = self._check_against_reference(trial.schedule)
            if status != "failed":
                times = trial.microseconds, finalists[-1].microseconds
                entry = Entry(context.card, task.target, setup.problem, trial.schedule, *times)
                return replace(outcome, entry=entry, note=detail and f"not held against the reference: {detail}")
            self._record(replace(trial, status="wrong", microseconds=math.inf, detail=detail))
        self.journal.remove()
        return replace(outcome, note=f"the default schedule is wrong: {detail}")

    def neighbours(self, schedule: Schedule, kernel: str) -> list[Schedule]:
        if (schedule, kernel) not in self._neighbours:
            near = self._compute(building.neighbours, self._task, schedule, kernel, self._context.device)
            self._neighbours[schedule, kernel] = near
        return self._neighbours[schedule, kernel]

    def run(self, schedules: Sequence[Schedule], deadline: float) -> list[Trial]:
        """Candidates compile side by side, and each is timed as soon as it is ready."""
        done = self.journal.trials
        self._best = min([self._best, *(done[each].microseconds for each in schedules if each in done)])
        pending = [
            self._context.compiling.submit(self._build, each, deadline) for each in schedules if each not in done
        ]
        patience = deadline - time.monotonic() if math.isfinite(deadline) else None
        with contextlib.suppress(TimeoutError):  # a slow compiler is not waited for
            for future in as_completed(pending, patience):
                built = future.result()
                if isinstance(built, Trial):
                    self._record(built)
                elif built and time.monotonic() < deadline:
                    self._record(self._measure(built, SEARCH_SECONDS, self._best))
        return [done[each] for each in schedules if each in done]

    def in_turns(self, schedules: Sequence[Schedule], rounds: int) -> list[Trial]:
        """Times the schedules in turns, `rounds` times each, and checks every result.

        Gives a trial with the mean time for each distinct schedule that compiles, in the order given.
        """
        with ThreadPoolExecutor(len(schedules)) as threads:
            built = list(threads.map(lambda each: self._build(each, math.inf), dict.fromkeys(schedules)))
        compiled = [each for each in built if isinstance(each, Built)]
        timings = [[self._measure(each, FINAL_SECONDS, math.inf) for each in compiled] for _ in range(rounds)]
        return [
            replace(trials[0], microseconds=statistics.fmean(trial.microseconds for trial in trials))
            for trials in zip(*timings, strict=True)
        ]

    def _build(self, schedule: Schedule, deadline: float) -> Built | Trial | None:
        """Gives a trial instead if the schedule fails to compile or is pruned, and None if the deadline has passed."""
        if schedule not in self._built:
            if time.monotonic() >= deadline:
                return None
            context = self._context
            try:
                built = context.pool.compute(
                    context.api.compile_seconds, context.api.build, self._task, context.device, schedule
                )
            except WorkerError as error:
                return Trial(schedule, error.status, detail=error.detail)
            if reason := _reason_to_prune(built.kernels, self._setup.default.kernels):
                return Trial(schedule, "pruned", kernels=built.kernels, detail=reason)
            self._built[schedule] = built
        return self._built[schedule]

    def _measure(self, built: Built, seconds: float, best: float) -> Trial:
        try:
            return self._on_gpu(self._context.api.measure, self._setup, built, seconds, best)
        except WorkerError as error:
            return Trial(built.schedule, error.status, kernels=built.kernels, detail=error.detail)

    def _record(self, trial: Trial) -> None:
        self.journal.add(trial)
        self._best = min(self._best, trial.microseconds)
        task, setup = self._task, self._setup
        if self._context.log:
            about = {
                **task.job.description,
                "target": task.target,
                "stage": task.stage,
                "card": self._context.card,
                "variant": setup.problem.variant,
                "sizes": dict(setup.problem.sizes),
                "fewest_bytes": setup.fewest_bytes,
                "default": trial.schedule == self.default,
            }
            append_trial(self._context.log, trial, about)
        self._context.on_trial(task, self._best)

    def _time_again(self, ranked: Sequence[Trial]) -> list[Trial]:
        """The leaders that clearly beat the default when timed in turns with it, fastest first; then the default."""
        default = self.journal.trials[self.default]
        bar = min(ranked[0].microseconds * (1 + PLATEAU), default.microseconds * (1 - NOISE))
        leaders = [trial.schedule for trial in ranked[:FINALISTS] if trial.microseconds < bar]
        again = self.in_turns([default.schedule, *leaders], FINAL_ROUNDS if leaders else 1)
        default = again[0] if math.isfinite(again[0].microseconds) else default
        ahead = [trial for trial in again[1:] if trial.microseconds < default.microseconds * (1 - NOISE)]
        return [*sorted(ahead, key=lambda trial: trial.microseconds), default]

    def _check_against_reference(self, schedule: Schedule) -> tuple[str, str]:
        """The status and detail of a comparison with NumPy, on a shrunken workload.

        The comparison with the default at full size misses a fault that both have, and a term lost from a long sum.
        """
        try:
            small, arrays = self._compute(building.set_up_small, self._task, self._context.device, schedule)
            results = self._on_gpu(self._context.api.run_once, small, arrays)
            verdict = self._compute(building.compare_with_reference, small.task, arrays, results)
        except WorkerError as error:
            return "failed", f"its check against the reference {error}"
        return verdict.status, verdict.detail

    def _compute(self, function: Callable[..., T], *arguments: object) -> T:
        return self._context.pool.compute(STEP_SECONDS, function, *arguments)

    def _on_gpu(self, function: Callable[..., T], *arguments: object) -> T:
        return self._context.pool.measure(self._context.api.run_seconds, function, *arguments)


def _reason_to_prune(kernels: Sequence[Resources], default: Sequence[Resources]) -> str:
    """Why a candidate is not worth timing, or the empty string."""
    allowed = {kernel.kernel: kernel.spilled_bytes for kernel in default}
    for kernel in kernels:
        if kernel.spilled_bytes > max(allowed.get(kernel.kernel, 0), HARMLESS_SPILL):
            return f"{kernel.kernel} spills {kernel.spilled_bytes} bytes per thread"
        if kernel.registers * kernel.threads > REGISTERS_PER_PROGRAM:
            return f"{kernel.kernel} needs {kernel.registers} registers in each of {kernel.threads} threads"
    return ""
