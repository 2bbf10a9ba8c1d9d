"""Long-lived worker processes, which may crash or hang without taking the caller along."""

import contextlib
import math
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

from codegen.ir.walk import allow_deep_recursion

T = TypeVar("T")

START_SECONDS = 180.0  # for imports and a CUDA context, on a cold and busy machine


class WorkerError(Exception):
    """A call gave no result. `status` is "failed" if it raised, else "crashed" or "hung"."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}"


class ClosedError(Exception):
    """The worker was closed, so the call says nothing about its arguments."""


class Worker:
    """Runs picklable functions one at a time, and starts a new process when it has lost one.

    `prepare` runs first in each process. A `fragile` worker is replaced after any exception too, since a CUDA context
    does not recover from a fault.
    """

    def __init__(
        self, environment: Mapping[str, str], prepare: Callable[[], object] | None = None, fragile: bool = False
    ) -> None:
        self._environment, self._prepare, self._fragile = environment, prepare, fragile
        self._turn, self._starting = threading.Lock(), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def call(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """The time limit starts when it is this call's turn."""
        with self._turn:
            if self._process is None:
                self._start()
            result: T = self._exchange(seconds, function, arguments, self._fragile)
            return result

    def close(self) -> None:
        """Also ends a call that another thread is waiting for."""
        with self._starting:
            self._closed = True
        self._kill()

    def discard_process(self) -> None:
        """Between calls. The next one starts a new process."""
        self._kill()
        self._pipe.close()

    def _start(self) -> None:
        with self._starting:
            if self._closed:
                raise ClosedError
            self._pipe, theirs = Pipe()
            with theirs:
                code = f"from {__name__} import serve; serve({theirs.fileno()}, {os.getpid()})"
                # It imports from the caller's path alone: without -P, a `pickle.py` in the current folder would win.
                path = os.pathsep.join([*sys.path, str(Path(__file__).parents[2])])
                # Its own session keeps Ctrl-C away from it. Its output goes to stderr, which keeps `--json` clean.
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", code],
                    env={**os.environ, **self._environment, "PYTHONPATH": path},
                    stdin=subprocess.DEVNULL,
                    stdout=2,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        self._exchange(START_SECONDS, _for_effect, (self._prepare or int,), fragile=True)

    def _exchange(self, seconds: float, function: Callable[..., Any], arguments: object, fragile: bool) -> Any:
        try:
            self._pipe.send((function, arguments))
            is_ready = self._pipe.poll(seconds if math.isfinite(seconds) else None)
            status, value = self._pipe.recv() if is_ready else ("hung", f"no answer in {seconds:.3g} s")
        except (EOFError, OSError):
            status, value = "crashed", "the worker process died"
        except BaseException:  # such as Ctrl-C; the next call would get this one's answer
            self.discard_process()
            raise
        if status == "ok":
            return value
        if status != "failed" or fragile:
            self.discard_process()
        raise ClosedError if self._closed else WorkerError(status, value)

    def _kill(self) -> None:
        with self._starting:
            process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the compilers that it started
            process.wait()


def _for_effect(function: Callable[[], object]) -> None:
    """What it returns, such as an open card, stays in the worker."""
    function()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip()[:2000]


@allow_deep_recursion
def serve(descriptor: int, parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    pipe = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = pipe.recv_bytes()
            try:
                function, arguments = pickle.loads(request)
                reply = pickle.dumps(("ok", function(*arguments)))
            except Exception as error:
                reply = pickle.dumps(("failed", describe(error)))
            pipe.send_bytes(reply)


def _end_with(parent: int) -> None:
    """A worker that hangs in a kernel would otherwise hold the GPU after its parent was killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.killpg(0, signal.SIGKILL)


def end_with_parent() -> None:
    """For a process of a `multiprocessing` pool, which would wait for work for ever after its parent was killed."""
    parent = multiprocessing.parent_process()
    assert parent

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
