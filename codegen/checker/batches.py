"""Jobs in worker processes that outlive a kernel's crash: the job that killed one is reported, and the others go on."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import TypeVar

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


def run_batches(
    work: Callable[[Job], Answer],
    batches: Iterable[Sequence[Job]],
    workers: int,
    patience: float,
    spoils: Callable[[Answer], bool],
    small: bool = False,
) -> Iterator[tuple[Job, Answer | Lost]]:
    """A batch stays in one process, to share what that has cached. A process is replaced if an answer `spoils` it.

    Jobs are `small` if they compile much and hold little data.
    """
    environment, prepare = (_ONE_THREAD, _collect_seldom) if small else ({}, None)
    waiting = deque(batches)
    answers: SimpleQueue[tuple[Job, Answer | Lost] | None] = SimpleQueue()

    def serve(worker: Worker) -> None:
        with suppress(IndexError):
            while True:
                for job in waiting.popleft():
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
