"""Jobs in worker processes that outlive a kernel's crash: the job that killed one is reported, and the others go on."""

import gc
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Generic, TypeVar

from codegen.runtime.workers import Worker, WorkerError

Job = TypeVar("Job")
Answer = TypeVar("Answer")

# Each core has a worker, so the threads of NumPy and PyTorch would only spin.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Lost:
    """In place of an answer."""

    reason: str


def _collect_seldom() -> None:
    gc.set_threshold(200_000)  # compiling makes many small objects and little garbage


class Waiting(Generic[Job]):
    """Hands out batches. Those of a family share work, so a worker keeps to the families that it has met."""

    def __init__(self, families: Iterable[Iterable[Sequence[Job]]], workers: int) -> None:
        self._new, self._workers = deque(map(deque, families)), workers
        self._begun: list[deque[Sequence[Job]]] = []
        self._lock = threading.Lock()

    def for_one_worker(self) -> Iterator[Sequence[Job]]:
        met: list[deque[Sequence[Job]]] = []
        while batch := self._take(met):
            yield batch

    def _take(self, met: list[deque[Sequence[Job]]]) -> Sequence[Job] | None:
        with self._lock:
            met[:] = filter(None, met)
            # The last families begin early, or the long batches at their heads would end the run alone.
            if self._new and (not met or len(self._new) < self._workers):
                self._begun.append(self._new.popleft())
                met.append(self._begun[-1])
            elif not met:
                self._begun[:] = filter(None, self._begun)
                met += sorted(self._begun, key=len)[-1:]
            return met[-1].popleft() if met else None


def run_batches(
    work: Callable[[Job], Answer],
    batches: Iterable[Sequence[Job]],
    workers: int,
    patience: float,
    spoils: Callable[[Answer], bool],
    small: bool = False,
    family: Callable[[Sequence[Job]], object] = id,
) -> Iterator[tuple[Job, Answer | Lost]]:
    """A batch stays in one process, to share what that has cached. A process is replaced if an answer `spoils` it.

    Jobs are `small` if they compile much and hold little data. The batches of a `family` come in a row, longest first.
    """
    environment, prepare = (_ONE_THREAD, _collect_seldom) if small else ({}, None)
    waiting = Waiting((group for _, group in itertools.groupby(batches, family)), workers)
    answers: SimpleQueue[tuple[Job, Answer | Lost] | None] = SimpleQueue()

    def serve(worker: Worker) -> None:
        for job in itertools.chain.from_iterable(waiting.for_one_worker()):
            try:
                answer = worker.call(patience, work, job)
            except WorkerError as error:
                answers.put((job, Lost(error.detail)))
                continue
            if spoils(answer):
                worker.discard_process()
            answers.put((job, answer))

    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(workers))
        pool = [stack.enter_context(closing(Worker(environment, prepare, fragile=True))) for _ in range(workers)]
        serving = [threads.submit(serve, worker) for worker in pool]
        for each in serving:
            each.add_done_callback(lambda _: answers.put(None))
        for _ in serving:
            yield from iter(answers.get, None)
        for each in serving:
            each.result()
