"""CUDA text on the CPU: g++ builds it against `emulation/cuda_emulation.h`, and `emulation/runtime.cpp` runs it."""

import contextlib
import ctypes
import functools
import shutil
import subprocess
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from codegen.backends import cuda as backend
from codegen.backends.source import KernelSource
from codegen.errors import UnavailableError
from codegen.runtime.executors import cache
from codegen.runtime.executors.cuda_compiler import signature
from codegen.runtime.executors.interface import KernelCall, KernelFault, Launcher, Memory
from codegen.runtime.executors.parameters import Parameters

_SOURCES = Path(__file__).with_name("emulation")
_COMMON = ("-std=c++17", "-fPIC", "-pipe", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-fno-stack-protector")
_RUNTIME = (*_COMMON, "-O2", "-fcf-protection=none", "-shared", "-Wl,-soname,codegen_emulation.so")
_KERNELS = (
    *_COMMON,
    *("-O0", "-w", "-fno-exceptions", "-fno-rtti", "-fno-asynchronous-unwind-tables", "-fno-threadsafe-statics"),
    *("-fvisibility=hidden", "-fsanitize=kernel-address,alignment,bounds-strict,integer-divide-by-zero"),
    *("--param=asan-instrumentation-with-call-threshold=0", "--param=asan-stack=0", "--param=asan-globals=0"),
)
_RUNNING = threading.Lock()  # the runtime has one set of fibers

_ENTRY = """
extern "C" __attribute__((visibility("default")))
const char* emulate_{number}(unsigned blocks, unsigned threads, const void* table) {{
  const auto body = [](const void* table) {{
    const emulation::Parameter* at = static_cast<const emulation::Parameter*>(table);
    ::{kernel}({arguments});
  }};
  return emulation::launch(blocks, threads, body, table, 0);
}}
"""


@functools.cache
def _compiler() -> tuple[str, str]:
    """The path of g++, and what it says of itself."""
    path = shutil.which("g++")
    about = subprocess.run([path, "-v"], capture_output=True, text=True).stderr if path else ""
    if not path or "gcc version" not in about:
        raise UnavailableError("emulating CUDA needs g++ 11 or later: apt install g++")
    return path, about


def _compile(*arguments: str | Path, text: str = "") -> None:
    done = subprocess.run([_compiler()[0], *arguments], input=text.encode(), capture_output=True)
    if done.returncode:
        raise KernelFault(f"g++ refuses the CUDA text:\n{done.stderr.decode(errors='replace')[:4000]}")


def _make_runtime(folder: Path) -> None:
    shutil.copytree(_SOURCES, folder)
    for header in ("cuda_runtime.h", "cuda_fp16.h", "cuda_bf16.h"):
        (folder / header).touch()
    _compile(*_RUNTIME, folder / "runtime.cpp", "-o", folder / "runtime.so")
    _compile(*_KERNELS, "-x", "c++-header", folder / "cuda_emulation.h")


def _runtime_folder() -> Path:
    """It holds the precompiled header and the runtime's library."""
    key = _compiler(), _KERNELS, _RUNTIME, [path.read_bytes() for path in sorted(_SOURCES.iterdir())]
    return cache.file(key, ".emulation", _make_runtime)


@functools.cache
def _runtime() -> ctypes.CDLL:
    """Kernels find it by its soname, so it is loaded before any of them."""
    library = ctypes.CDLL(str(_runtime_folder() / "runtime.so"))
    library.emulation_allow.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool)
    return library


def build(text: str) -> ctypes.CDLL:
    """Call its kernels inside `allowing`."""
    _runtime()
    folder = _runtime_folder()
    header = ("-I", folder, "-include", folder / "cuda_emulation.h")
    linking = ("-shared", "-nostdlib", "-fno-use-linker-plugin", "-x", "none", folder / "runtime.so")

    def make(path: Path) -> None:
        _compile(*_KERNELS, *header, "-x", "c++", "-", *linking, "-o", path, text=text)

    return ctypes.CDLL(str(cache.file((folder.name, text), ".so", make)))


@contextlib.contextmanager
def allowing(regions: Iterable[tuple[int, Memory, bool]]) -> Iterator[None]:
    """Lets kernels touch this memory and no other: each an address, what lies there, and whether it is writable."""
    runtime = _runtime()
    with _RUNNING:
        runtime.emulation_forget_regions()
        for address, memory, writable in regions:
            runtime.emulation_allow(address + memory.start, memory.stop - memory.start, writable)
        yield


class Emulator:
    def __init__(self) -> None:
        _compiler()
        self._entries: WeakKeyDictionary[KernelSource, dict[str, Any]] = WeakKeyDictionary()

    def prepare(self, calls: Sequence[KernelCall]) -> list[Launcher]:
        new = [call for call in calls if signature(call) not in self._entries.setdefault(call.source, {})]
        if new:
            texts = dict.fromkeys(call.source.text for call in new)
            library = build(backend.with_helpers("\n\n".join(texts)) + "".join(map(_entry, range(len(new)), new)))
            for number, call in enumerate(new):
                entry = self._entries[call.source][signature(call)] = library[f"emulate_{number}"]
                entry.argtypes, entry.restype = (ctypes.c_uint, ctypes.c_uint, ctypes.c_void_p), ctypes.c_char_p
        return [functools.partial(_launch, call, self._entries[call.source][signature(call)]) for call in calls]


def _entry(number: int, call: KernelCall) -> str:
    arguments = ", ".join(f"at[{position}]" for position in range(len(call.arguments) - len(call.constants())))
    return _ENTRY.format(number=number, kernel=signature(call), arguments=arguments)


def _launch(call: KernelCall, entry: Any, addresses: Sequence[int], stream: int) -> None:
    parameters = Parameters(call, "cuda")
    parameters.point_at(addresses)
    regions = [(at, memory, pointer.written) for at, (pointer, memory) in zip(addresses, call.pointers(), strict=True)]
    regions.append((ctypes.addressof(parameters.words), Memory("int64", 0, ctypes.sizeof(parameters.words)), False))
    with allowing(regions):
        if fault := entry(call.programs, call.source.threads, parameters.table):
            raise KernelFault(f"{call.source.name} failed in emulation: {fault.decode()}")
