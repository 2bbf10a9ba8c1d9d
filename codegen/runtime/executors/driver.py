"""NVIDIA's driver, which loads and launches the binaries of both targets. It shares PyTorch's and CuPy's context."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from codegen.backends.source import KernelSource
from codegen.errors import UnavailableError
from codegen.runtime.executors import install
from codegen.runtime.executors.interface import Compiled, KernelCall, KernelFault, Launcher, OutOfResources
from codegen.runtime.executors.parameters import Parameters
from codegen.schedule.device import DEFAULT_CARD, Device

_DEFAULT_SHARED_BYTES = 48 * 1024  # a kernel must ask for more


@functools.cache
def api() -> Any:
    """`cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise UnavailableError(f"launching on a GPU needs cuda-bindings: {install.command('cuda-bindings')}") from error
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise UnavailableError("no NVIDIA driver was found: a GPU and its driver are needed") from error
    if status:
        raise UnavailableError(f"the NVIDIA driver finds no usable GPU ({status.name})")
    return driver


def checked(result: tuple[Any, ...]) -> Any:
    """The value, if any, that a driver function gives after its status."""
    if result[0]:
        raise KernelFault(f"the NVIDIA driver reports {result[0].name}")
    return result[-1]


def device_count() -> int:
    try:
        return int(checked(api().cuDeviceGetCount()))
    except UnavailableError:
        return 0


class Gpu:
    """One GPU as the driver sees it. Only `context` and `current` create a CUDA context."""

    def __init__(self, number: int) -> None:
        cuda = api()
        if not 0 <= number < device_count():
            raise UnavailableError(f"there is no GPU {number}: the driver finds {device_count()}")
        self._handle = checked(cuda.cuDeviceGet(number))
        self.name: str = checked(cuda.cuDeviceGetName(256, self._handle)).split(b"\0")[0].decode()
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.architecture = f"sm_{major}{minor}"

    @functools.cached_property
    def card(self) -> Device:
        shared_bytes = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        return Device(self.architecture, self.attribute("MULTIPROCESSOR_COUNT"), shared_bytes, name=self.name)

    def attribute(self, name: str) -> int:
        attribute = getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(api().cuDeviceGetAttribute(attribute, self._handle)))

    @functools.cached_property
    def context(self) -> Any:
        return checked(api().cuDevicePrimaryCtxRetain(self._handle))

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        checked(api().cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            api().cuCtxPopCurrent()


@functools.cache
def local_card(number: int = 0) -> Device:
    """The GPU with that number, or where there is none the card that is compiled for by default."""
    return Gpu(number).card if number < device_count() else DEFAULT_CARD


class GpuExecutor:
    """Compiles, loads and launches Triton or CUDA kernels on one GPU. `signature` tells their instances apart."""

    def __init__(
        self,
        number: int,
        target: str,
        signature: Callable[[KernelCall], object],
        compile_kernel: Callable[[KernelCall, str], Compiled],
    ) -> None:
        self._device, self._target = Gpu(number), target
        self._signature, self._compile = signature, compile_kernel
        self._loaded: WeakKeyDictionary[KernelSource, dict[object, tuple[Any, int]]] = WeakKeyDictionary()
        self._functions: dict[tuple[str, bytes], Any] = {}  # never unloaded: a captured graph may still launch them

    def prepare(self, calls: Sequence[KernelCall]) -> list[Launcher]:
        return [self._launcher(call) for call in calls]

    def _load(self, call: KernelCall) -> tuple[Any, int]:
        """The function, and the dynamic shared memory that it needs."""
        cuda, compiled = api(), self._compile(call, self._device.architecture)
        shared = compiled.shared_bytes if self._target == "triton" else call.source.given_bytes
        if shared > (most := self._device.card.shared_bytes):
            raise OutOfResources(f"{call.source.name} needs {shared} bytes of shared memory, but the card has {most}")
        key = compiled.symbol, compiled.binary
        if key not in self._functions:
            with self._device.current():
                module = checked(cuda.cuModuleLoadData(compiled.binary))
                function = checked(cuda.cuModuleGetFunction(module, compiled.symbol.encode()))
                if shared > _DEFAULT_SHARED_BYTES:
                    limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    checked(cuda.cuFuncSetAttribute(function, limit, shared))
            self._functions[key] = function
        return self._functions[key], shared

    def _launcher(self, call: KernelCall) -> Launcher:
        loaded, key = self._loaded.setdefault(call.source, {}), self._signature(call)
        if key not in loaded:
            loaded[key] = self._load(call)
        function, shared = loaded[key]
        cuda, device = api(), self._device
        get_context, launch_kernel, context = cuda.cuCtxGetCurrent, cuda.cuLaunchKernel, int(device.context)
        parameters = Parameters(call, self._target)
        programs, threads, name, table = call.programs, call.source.threads, call.source.name, parameters.table
        lock = threading.Lock()  # the driver reads the parameters while other Python threads run

        def launch(addresses: Sequence[int], stream: int) -> None:
            if int(get_context()[1]) != context:  # another device is current, or the thread has not used one yet
                with device.current():
                    return launch(addresses, stream)
            with lock:
                parameters.point_at(addresses)
                (status,) = launch_kernel(function, programs, 1, 1, threads, 1, 1, shared, _stream(stream), table, 0)
            if status:
                raise KernelFault(f"launching {name} failed with {status.name}")

        return launch


@functools.lru_cache(maxsize=256)
def _stream(handle: int) -> Any:
    return api().CUstream(handle)
