"""The CPU behind the `Card` protocol, so that a benchmark can be tried at a tiny size without a GPU."""

import time
from collections.abc import Sequence

from codegen.tuner.card import Thunk


class CpuCard:
    """Its times say nothing about a GPU, and it does not count memory."""

    name, architecture, device, stream, memory = "CPU", "none", "cpu", 0, 0
    number: int | None = None

    def once(self, call: Thunk) -> float:
        start = time.perf_counter()
        call()
        return 1e6 * (time.perf_counter() - start)

    def time(self, calls: Sequence[Thunk], seconds: float) -> float:
        return self.once(calls[0])

    def peak_bytes(self, call: Thunk) -> int:
        call()
        return 0

    def release(self) -> None:
        pass
