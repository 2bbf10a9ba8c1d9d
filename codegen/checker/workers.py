"""Worker processes that outlive a kernel's crash: the job that killed one is reported, and its other jobs go on."""

import multiprocessing
import signal
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

Job = TypeVar("Job")
Answer = TypeVar("Answer")

_GRACE = 0.25  # seconds for a worker to stop by itself


@dataclass(frozen=True)
class Lost:
    """In place of an answer."""

    reason: str


def _serve(connection: Connection, work: Callable[[Any], Any]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that an emulator's own process is stopped too
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            connection.send(work(connection.recv()))


class _Worker(Generic[Job]):
    def __init__(self, work: Callable[[Job], Any]) -> None:
        # A forked process could not use the GPU.
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, work))
        self.process.start()
        theirs.close()
        self.jobs: deque[Job] = deque()
        self.since = 0.0

    def start_next(self) -> None:
        self.since = time.monotonic()
        with suppress(BrokenPipeError):  # `answer` reports it
            self.connection.send(self.jobs[0])

    def answer(self, patience: float) -> Any:
        if not self.connection.poll():
            return Lost(f"no answer within {patience:.0f} s")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            return Lost(f"the process died with status {self.process.exitcode}")

    def stop(self) -> None:
        self.process.terminate()
        self.process.join(_GRACE)
        self.process.kill()
        self.process.join()
        self.connection.close()


def run_batches(
    work: Callable[[Job], Answer],
    batches: Iterable[Sequence[Job]],
    workers: int,
    patience: float,
    spoils: Callable[[Answer], bool],
) -> Iterator[tuple[Job, Answer | Lost]]:
    """A batch stays in one process, to share what that has cached. A process is replaced if an answer `spoils` it."""
    waiting = deque(batch for batch in batches if batch)
    pool: list[_Worker[Job]] = []
    try:
        while waiting or any(worker.jobs for worker in pool):
            idle = [worker for worker in pool if not worker.jobs]
            if waiting and (idle or len(pool) < workers):
                if not idle:
                    pool.append(_Worker(work))
                worker = idle[0] if idle else pool[-1]
                worker.jobs.extend(waiting.popleft())
                worker.start_next()
                continue
            busy = [worker for worker in pool if worker.jobs]
            ready = wait([worker.connection for worker in busy], timeout=1)
            for worker in busy:
                if worker.connection in ready or time.monotonic() - worker.since > patience:
                    job, answer = worker.jobs.popleft(), worker.answer(patience)
                    if isinstance(answer, Lost) or spoils(answer):
                        worker.stop()
                        pool.remove(worker)
                        waiting.extendleft([list(worker.jobs)] if worker.jobs else [])
                    elif worker.jobs:
                        worker.start_next()
                    yield job, answer
    finally:
        for worker in pool:
            worker.stop()
