"""Worker pools, here or on a Ray cluster. Each has one GPU's timing worker, and the workers that compile for it."""

import functools
import os
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Protocol, TypeVar

from codegen.errors import UnavailableError
from codegen.host.cores import usable_cores
from codegen.runtime.workers import ClosedError, Worker, WorkerError

T = TypeVar("T")

RESERVE_SECONDS = 5  # Ray grants a free GPU at once, so one that takes longer is in use


class WorkerPool(Protocol):
    """Runs `function(*arguments)` in a worker, for `seconds` at most. All its workers share one compile cache.

    Calls block, may come from many threads, and raise WorkerError.
    """

    cores: int

    def compute(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """On any free core, with no GPU."""
        ...

    def measure(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """On the GPU, while nothing else runs there."""
        ...

    def close(self) -> None: ...


class LocalPool:
    def __init__(self, gpu: str, cores: int, open_card: Callable[[], object]) -> None:
        """`gpu` is as in CUDA_VISIBLE_DEVICES. `open_card` runs whenever the GPU's worker starts."""
        self.cores = cores
        self._timer = Worker({"CUDA_VISIBLE_DEVICES": gpu}, open_card, fragile=True)
        # Compilers get no GPU, one thread each, and a lower priority than the process that feeds the GPU.
        environment = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._compilers = [Worker(environment, functools.partial(os.nice, 5)) for _ in range(cores)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._compilers:
            self._idle.put(worker)
        self._first_come = ThreadPoolExecutor(cores)  # its queue serves the callers in the order that they came

    def compute(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        def run() -> T:
            worker = self._idle.get()
            try:
                return worker.call(seconds, function, *arguments)
            finally:
                self._idle.put(worker)

        return self._first_come.submit(run).result()

    def measure(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        return self._timer.call(seconds, function, *arguments)

    def close(self) -> None:
        for worker in (self._timer, *self._compilers):
            worker.close()


def _compiler_count(cores: int) -> int:
    """One core feeds the GPU, which cannot keep up with more than a few dozen compilers."""
    return min(max(cores - 1, 1), 31)


def visible_gpus(count: int) -> list[str]:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(number) for number in range(count)]


@contextmanager
def local_pools(gpus: Sequence[str], open_card: Callable[[], object]) -> Iterator[list[WorkerPool]]:
    cores = _compiler_count(usable_cores() // len(gpus))
    with ExitStack() as stack:
        yield [stack.enter_context(closing(LocalPool(gpu, cores, open_card))) for gpu in gpus]


class _RayActor:
    """A local pool inside a Ray actor, which holds one of the cluster's GPUs."""

    def __init__(self, cores: int, open_card: Callable[[], object]) -> None:
        self.pool = LocalPool(os.environ.get("CUDA_VISIBLE_DEVICES", "0"), cores, open_card)

    def run(self, method: str, *arguments: object) -> object:
        try:
            return getattr(self.pool, method)(*arguments)
        except (WorkerError, ClosedError) as error:
            return error  # Ray would wrap it if it were raised


class RayPool:
    def __init__(self, ray: Any, reservation: Any, cores: int, open_card: Callable[[], object]) -> None:
        self.cores, self._ray = cores, ray
        strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(reservation)
        actor = ray.remote(num_gpus=1, num_cpus=0, max_concurrency=256, scheduling_strategy=strategy)(_RayActor)
        self._actor = actor.remote(cores, open_card)

    def compute(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        return self._run("compute", seconds, function, *arguments)

    def measure(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        return self._run("measure", seconds, function, *arguments)

    def _run(self, method: str, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        try:
            result: T | Exception = self._ray.get(self._actor.run.remote(method, seconds, function, *arguments))
        except self._ray.exceptions.RayError as error:
            raise ClosedError(f"a Ray node was lost: {error}") from error
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        if self._ray.is_initialized():
            self._ray.kill(self._actor)  # its workers end with it


@contextmanager
def ray_pools(address: str, open_card: Callable[[], object]) -> Iterator[list[WorkerPool]]:
    """One for each free GPU of the cluster. Every node needs this package, and the specs under the same paths."""
    try:
        import ray
    except ImportError:
        raise UnavailableError("--ray needs Ray: pip install ray") from None
    with ExitStack() as stack:
        try:
            ray.init(address=address, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, ValueError) as error:
            raise UnavailableError(f"cannot reach a Ray cluster at {address}: {error}") from error
        stack.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
        if not nodes:
            raise UnavailableError(f"the Ray cluster at {address} has no GPU")
        cores = _compiler_count(min(int(node.get("CPU", 1) // node["GPU"]) for node in nodes))
        pools: list[WorkerPool] = []
        for _ in range(int(sum(node["GPU"] for node in nodes))):
            reservation = ray.util.placement_group([{"GPU": 1}])
            if not reservation.wait(RESERVE_SECONDS):
                ray.util.remove_placement_group(reservation)
                break
            stack.callback(ray.util.remove_placement_group, reservation)
            pools.append(stack.enter_context(closing(RayPool(ray, reservation, cores, open_card))))
        if not pools:
            raise UnavailableError(f"every GPU of the Ray cluster at {address} is taken")
        yield pools
