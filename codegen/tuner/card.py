"""Measures time on a GPU: calls are captured in a CUDA graph, and the median time of its replays counts."""

import functools
import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from codegen.errors import UnavailableError

Thunk: TypeAlias = Callable[[], object]

MOST_CALLS = 64  # in one graph
# After memory is freed, an H100 loses a sixth of its bandwidth for about 2 ms a gigabyte. `release` waits twice that.
_SETTLING_BYTES_PER_SECOND = 250e9


class Card(Protocol):
    """A GPU and its clock. Tests put the CPU and a stand-in clock behind it."""

    name: str
    architecture: str
    device: str  # as PyTorch names it
    number: int | None  # as executors take it
    stream: int
    memory: int  # bytes

    def once(self, call: Thunk) -> float:
        """Microseconds for one call, the host's share included."""
        ...

    def time(self, calls: Sequence[Thunk], seconds: float) -> float:
        """Microseconds per call, from about `seconds` of running. The calls do the same work on different arrays."""
        ...

    def peak_bytes(self, call: Thunk) -> int:
        """The most memory that the call holds at once, with its results."""
        ...

    def release(self) -> None:
        """Gives back unused memory. Raises if a fault has left the device unusable."""
        ...


class Gpu:
    """The first visible GPU. It makes a side stream the current one for good.

    A capture needs a side stream, and autograd runs a backward on the stream of its forward. With all work on the one
    stream, a backward can be captured whose forward ran earlier.
    """

    def __init__(self) -> None:
        import torch

        if not torch.cuda.is_available():
            raise UnavailableError(f"timing needs a build of PyTorch with CUDA, and {torch.__version__} finds no GPU")
        self._cuda: Any = torch.cuda
        properties = self._cuda.get_device_properties(0)
        self.name: str = properties.name
        self.architecture = f"sm_{properties.major}{properties.minor}"
        self.device = "cuda:0"
        self.number: int | None = 0
        self.memory: int = properties.total_memory
        self._stream = self._cuda.Stream()
        self._cuda.set_stream(self._stream)
        self.stream: int = self._stream.cuda_stream

    def once(self, call: Thunk) -> float:
        return self._intervals(call, 1)[0]

    def time(self, calls: Sequence[Thunk], seconds: float) -> float:
        calls[0]()  # compiling and cuDNN's search must not happen inside the capture
        rounds, graph = 1, self._capture(calls, 1)
        replay = self._replay(graph, 1)
        # Starting a graph costs a few microseconds, so a short one repeats its calls, up to a tenth of `seconds`.
        longer = min(int(seconds * 1e5 / replay) + 1, MOST_CALLS // len(calls))
        if longer > 1:
            rounds, graph, replay = longer, self._capture(calls, longer), replay * longer
        count = min(max(math.ceil(seconds * 1e6 / replay), 3), 15)
        return self._replay(graph, count) / (rounds * len(calls))

    def _capture(self, calls: Sequence[Thunk], rounds: int) -> Any:
        # Results are held for a round. Otherwise each call would write to the same block, which stays in L2.
        held: list[object] = [None] * len(calls)
        graph = self._cuda.CUDAGraph()
        self._cuda.synchronize()
        graph.capture_begin()  # `torch.cuda.graph` would also empty the allocator's cache, which takes milliseconds
        try:
            for _, (slot, call) in itertools.product(range(rounds), enumerate(calls)):
                held[slot] = None
                held[slot] = call()
        finally:
            graph.capture_end()
        return graph

    def _replay(self, graph: Any, count: int) -> float:
        """The median of `count` replays, in microseconds."""
        graph.replay()  # uploads the graph, and keeps the GPU busy while the host queues the rest
        return max(statistics.median(self._intervals(graph.replay, count)), 0.1)

    def _intervals(self, call: Thunk, count: int) -> list[float]:
        marks = [self._cuda.Event(enable_timing=True) for _ in range(count + 1)]
        marks[0].record()
        for mark in marks[1:]:
            call()
            mark.record()
        marks[-1].synchronize()
        return [1e3 * start.elapsed_time(stop) for start, stop in itertools.pairwise(marks)]

    def peak_bytes(self, call: Thunk) -> int:
        self._cuda.reset_peak_memory_stats()
        before = self._cuda.memory_allocated()
        call()
        return int(self._cuda.max_memory_allocated() - before)

    def release(self) -> None:
        self._cuda.synchronize()
        held = self._cuda.memory_reserved()
        self._cuda.empty_cache()
        time.sleep((held - self._cuda.memory_reserved()) / _SETTLING_BYTES_PER_SECOND)


@functools.cache
def gpu() -> Card:
    return Gpu()
