"""Tunes many jobs within one budget, keeping every pool's cores and GPU busy."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from codegen.errors import UnavailableError
from codegen.runtime.workers import START_SECONDS, ClosedError, WorkerError
from codegen.schedule.device import Device
from codegen.schedule.search.tuned import read_tuned, save_tuned
from codegen.tuner.jobs import Job, Task
from codegen.tuner.journal import Journal
from codegen.tuner.pools import WorkerPool
from codegen.tuner.trials import Outcome, TrialContext, Trials
from codegen.tuner.worker_api import WorkerApi

SECONDS_PER_JOB = 20.0
CORES_PER_LANE = 5  # a lane tunes one job at a time; several share a GPU, so that one's waits are another's turn
CLOSING_SHARE, CLOSING_SECONDS = 0.25, 3.0  # of a job's time, at most, kept for picking and checking the winners


@dataclass(frozen=True)
class Settings:
    targets: tuple[str, ...] = ("triton", "cuda")
    budget: float | None = None  # seconds for all jobs together
    log: Path | None = None  # gets a line of JSON for every trial


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`."""

    outcomes: list[Outcome]
    limits: dict[str, float]  # each card's memory bandwidth, in bytes per second


def tasks_of(job: Job, targets: Sequence[str]) -> list[Task]:
    return [Task(job, target, stage) for stage in job.stages for target in targets]


def tune(
    jobs: Sequence[Job],
    pools: Sequence[WorkerPool],
    api: WorkerApi,
    settings: Settings,
    on_trial: Callable[[Task, float], None] = lambda task, best: None,
    on_outcome: Callable[[Outcome], None] = lambda outcome: None,
) -> Tuning:
    """Each winner is saved as soon as it is known. The pools are closed at the end."""
    run = _Run(jobs, pools, settings, on_outcome)
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(run.lanes + len(pools)))
        queues = [stack.enter_context(ThreadPoolExecutor(pool.cores)) for pool in pools]
        for pool, queue in zip(pools, queues, strict=True):
            stack.callback(pool.close)  # first, since that ends the calls that the threads wait for
            for _ in range(pool.cores):
                queue.submit(pool.compute, START_SECONDS, api.warm_up, settings.targets)
        opening = [threads.submit(_open, pool, api) for pool in pools]
        lanes: list[Future[None]] = []
        limits: dict[str, Future[float]] = {}
        for pool, queue, opened in zip(pools, queues, opening, strict=True):
            card, device = opened.result()
            if card not in limits:
                limits[card] = threads.submit(pool.measure, START_SECONDS, api.limit, settings.targets[-1:])
            context = TrialContext(pool, api, card, device, queue, settings.log, on_trial)
            lanes += [threads.submit(run.lane, context) for _ in range(_lanes(pool))]
        try:
            for lane in lanes:
                lane.result()
        except ClosedError as error:
            raise UnavailableError(f"{error}; run the command again to go on") from error
        measured = {card: limit.result() for card, limit in limits.items() if not limit.exception()}
    for journal in run.finished:
        journal.remove()
    order = [task for job in jobs for task in tasks_of(job, settings.targets)]
    return Tuning([run.outcomes[task] for task in order], measured)


def _lanes(pool: WorkerPool) -> int:
    return math.ceil(pool.cores / CORES_PER_LANE)


def _open(pool: WorkerPool, api: WorkerApi) -> tuple[str, Device]:
    try:
        return pool.measure(START_SECONDS, api.identify)
    except WorkerError as error:
        raise UnavailableError(f"cannot open the GPU: {error.detail}") from error
    except ClosedError as error:
        raise UnavailableError(f"cannot open the GPU: {error}") from error


class _Run:
    """The queue of jobs that all lanes take from, and the outcomes so far."""

    def __init__(
        self, jobs: Sequence[Job], pools: Sequence[WorkerPool], settings: Settings, report: Callable[[Outcome], None]
    ) -> None:
        budget = settings.budget or SECONDS_PER_JOB * math.ceil(len(jobs) / len(pools))
        self._end = time.monotonic() + budget
        self._targets, self._report = settings.targets, report
        self._waiting, self._lock = deque(jobs), threading.Lock()
        specs = {job.path: job.call.spec for job in jobs}
        self._known = {path: read_tuned(spec) for path, spec in specs.items()}
        self.lanes = sum(map(_lanes, pools))
        self.outcomes: dict[Task, Outcome] = {}
        self.finished: list[Journal] = []  # kept until the whole run ends, so that a second run skips their trials

    def lane(self, context: TrialContext) -> None:
        """Tunes one job after another until none is left. A job's tasks run side by side."""
        for job, deadline in self._turns():
            tasks = tasks_of(job, self._targets)
            with ThreadPoolExecutor(len(tasks)) as threads:
                for outcome in threads.map(self._tune, [context] * len(tasks), tasks, [deadline] * len(tasks)):
                    self.outcomes[outcome.task] = outcome
                    self._report(outcome)

    def _turns(self) -> Iterator[tuple[Job, float]]:
        """The next job and its deadline. Each gets an even share of the time that is still left."""
        while True:
            with self._lock:
                if not self._waiting:
                    return
                now = time.monotonic()
                share = (self._end - now) / math.ceil(len(self._waiting) / self.lanes)
                job = self._waiting.popleft()
            yield job, now + share - min(share * CLOSING_SHARE, CLOSING_SECONDS)

    def _tune(self, context: TrialContext, task: Task, deadline: float) -> Outcome:
        if time.monotonic() >= self._end:
            return Outcome(task, note="the budget ran out before its turn")
        try:
            trials = Trials(context, task)
            outcome = trials.tune(self._known[task.job.path], deadline)
        except WorkerError as error:
            return Outcome(task, note=str(error))
        if outcome.entry:
            save_tuned(task.job.call.spec, [outcome.entry])
        if outcome.finished:
            self.finished.append(trials.journal)
        return outcome
