"""The CPU in a GPU's place: kernels really run, under emulation, and a clock tells the time that a test wants."""

import functools
import math
import os
import pickle
import threading
from dataclasses import dataclass, replace

from codegen.runtime.workers import WorkerError, describe
from codegen.tuner.worker_api import WorkerApi


class CpuCard:
    name, architecture, device, number, stream, memory = "Stand-in", "sm_90", "cpu", None, 0, 2**18
    microseconds = 10.0

    def once(self, call):
        call()
        return self.microseconds

    def time(self, calls, seconds):
        calls[-1]()
        return self.once(calls[-1])

    def peak_bytes(self, call):
        return 1000

    def release(self):
        pass


@functools.cache
def cpu_card():
    return CpuCard()


def tile_of(schedule):
    return math.prod(block for _, block in schedule.tilings[0][1].blocks)


@dataclass(frozen=True)
class ScriptedApi(WorkerApi):
    """By the size of its tile, a candidate takes so many microseconds, or does what the word says."""

    open_card: object = cpu_card
    script: tuple = ()

    def build(self, task, architecture, schedule):
        action, built = dict(self.script).get(tile_of(schedule)), super().build(task, architecture, schedule)
        if action == "does not compile":
            raise RuntimeError("the compiler refuses it")
        if action == "spills":
            return replace(built, kernels=tuple(replace(kernel, spilled_bytes=512) for kernel in built.kernels))
        return without_last_tile(built) if action == "wrong" else built

    def measure(self, setup, built, seconds, best):
        action = dict(self.script).get(tile_of(built.schedule), 100.0)
        if action == "crashes":
            os._exit(1)
        if action == "hangs":
            threading.Event().wait()
        if action == "interrupted":
            raise KeyboardInterrupt
        if action == "lucky":
            action = 100.0 if best == math.inf else 1.0
        cpu_card().microseconds = 1.0 if action == "wrong" else action
        return super().measure(setup, built, seconds, best)


def without_last_tile(built):
    staged = built.staged
    calls = tuple(replace(call, programs=call.programs - 1) for call in staged.calls)
    return replace(built, pickled=pickle.dumps(replace(staged, calls=calls)))


class InlineWorker:
    def __init__(self, *_, **__):
        pass

    def call(self, seconds, function, *arguments):
        return function(*arguments)

    def close(self):
        pass


class InlinePool:
    """In this process, which saves starting workers where none is going to crash."""

    cores = 1

    def __init__(self):
        self._turn = threading.Lock()

    def compute(self, seconds, function, *arguments):
        with self._turn:
            try:
                return function(*arguments)
            except Exception as error:
                raise WorkerError("failed", describe(error)) from error

    measure = compute

    def close(self):
        pass
