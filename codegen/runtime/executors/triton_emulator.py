"""Triton text on the CPU. A process that interprets cannot compile, so a worker does it, on copies of the memory."""

from __future__ import annotations

import atexit
import ctypes
import functools
import gc
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, TypeAlias

from codegen.backends import triton as backend
from codegen.runtime.executors import cache
from codegen.runtime.executors.interface import KernelCall, KernelFault, Launcher, Memory
from codegen.runtime.executors.triton_compiler import NAMES, TYPES, import_file, integer_type, signature, version
from codegen.runtime.workers import Worker, WorkerError
from codegen.tiles.kernel import Pointer


@dataclass(frozen=True)
class Place:
    """A pointer: `offset` bytes into one of a job's blocks. Until the blocks are cut, `offset` is its address."""

    type_name: str
    block: int
    offset: int
    memory: Memory
    written: bool


@dataclass(frozen=True)
class Number:
    type_name: str
    value: float


@dataclass(frozen=True)
class Constant:
    value: object
    is_dtype: bool = False  # then `value` is its name


Value: TypeAlias = "Place | Number | Constant | tuple[Value, ...]"


@dataclass(frozen=True)
class Job:
    file: Path
    name: str
    programs: int
    arguments: list[Value]
    blocks: list[bytearray]


@functools.cache
def _worker(owner: int) -> Worker:
    """One for each process, so that a forked child does not share its parent's pipe."""
    # The collector would spend its time on the imports, which leave no garbage.
    worker = Worker({}, functools.partial(gc.set_threshold, 200_000))
    atexit.register(lambda: worker.close() if os.getpid() == owner else None)
    return worker


def _in_worker(job: Job) -> dict[int, bytearray] | str:
    from codegen.runtime.executors.triton_worker import answer  # only there, since the import ends compiling

    return answer(job)


def _written_blocks(job: Job) -> dict[int, bytearray]:
    try:
        answer = _worker(os.getpid()).call(math.inf, _in_worker, job)
    except WorkerError as error:
        answer = error.detail
    if isinstance(answer, str):
        raise KernelFault(f"{job.name} failed in Triton's interpreter: {answer}")
    return answer


def _interpret(file: Path, name: str, programs: int, arguments: Sequence[Value]) -> None:
    """Pointers whose memory overlaps share a block, so that they alias in the worker too."""
    spans: list[list[int]] = []
    placed = list(arguments)
    pointers = [(i, each) for i, each in enumerate(arguments) if isinstance(each, Place)]
    for i, place in sorted(pointers, key=lambda pair: pair[1].offset + pair[1].memory.start):
        start, stop = place.offset + place.memory.start, place.offset + place.memory.stop
        if not spans or start >= spans[-1][1]:
            spans.append([start, stop])
        spans[-1][1] = max(spans[-1][1], stop)
        placed[i] = replace(place, block=len(spans) - 1, offset=place.offset - spans[-1][0])
    views = [memoryview((ctypes.c_ubyte * (stop - start)).from_address(start)).cast("B") for start, stop in spans]
    job = Job(file, name, programs, placed, [bytearray(view) for view in views])
    for block, data in _written_blocks(job).items():
        if data != job.blocks[block]:  # a file's kernels do not say what they write, and an input may be read-only
            views[block][:] = data


class Emulator:
    def __init__(self) -> None:
        version()

    def prepare(self, calls: Sequence[KernelCall]) -> list[Launcher]:
        return [functools.partial(_launch, call, _file(call.source.text)) for call in calls]


def _file(text: str) -> Path:
    return cache.text_file(backend.with_helpers(text), ".py")


def _launch(call: KernelCall, file: Path, addresses: Sequence[int], stream: int) -> None:
    types, pending = signature(call), iter(addresses)
    arguments: list[Value] = []
    for (parameter, argument), type_name in zip(call.bound(), types.types, strict=True):
        if type_name == "constexpr":
            arguments.append(Constant(NAMES.get(argument, argument), is_dtype=isinstance(argument, str)))
        elif isinstance(type_name, tuple):
            arguments.append(tuple(map(Number, type_name, argument)))
        elif isinstance(parameter, Pointer):
            address = next(pending)
            if parameter.aligned and not call.source.kernel.is_late and argument.stop and address % 16:
                raise KernelFault(f"{call.source.name} counts on {parameter.name} starting on 16 bytes")
            arguments.append(Place(type_name, 0, address, argument, parameter.written))
        else:
            arguments.append(Number(type_name, argument))
    _interpret(file, call.source.name, call.programs, arguments)


def load_file(path: Path) -> ModuleType:
    """Imports a file of Triton kernels so that they are interpreted, on CPU tensors. The rest of it runs here."""
    version()
    import triton

    file = cache.text_file(path.read_text(encoding="utf-8"), ".py")  # the worker remembers a module by its path
    module = import_file(file)
    for kernel in vars(module).values():
        if isinstance(kernel, triton.JITFunction):
            kernel.run = functools.partial(_run_from_file, file, kernel)
    # The file takes CPU tensors only if Triton says that it interprets, which must stay untrue for everyone else.
    knobs = SimpleNamespace(runtime=SimpleNamespace(interpret=True))
    vars(module)["triton"] = SimpleNamespace(**vars(triton) | {"knobs": knobs})
    return module


def _run_from_file(file: Path, kernel: Any, *args: Any, grid: tuple[int, ...], **keywords: Any) -> None:
    named = {name: value for name, value in keywords.items() if name in kernel.arg_names}
    bound = kernel.signature.bind(*args, **named)
    bound.apply_defaults()
    values = [
        _constant(value) if parameter.is_constexpr else _value(value, parameter.annotation_type)
        for parameter, value in zip(kernel.params, bound.arguments.values(), strict=True)
    ]
    _interpret(file, kernel.__name__, grid[0], values)


def _constant(value: Any) -> Constant:
    return Constant(value.name, is_dtype=True) if hasattr(value, "primitive_bitwidth") else Constant(value)


def _value(value: Any, annotation: str = "") -> Value:
    """Typed as Triton's own launch would."""
    if isinstance(value, tuple):
        return tuple(map(_value, value))
    if hasattr(value, "value"):  # a `tl.constexpr`
        return Constant(value.value)
    if type(value) is int and value == 1 and not annotation:
        return Constant(1)
    if isinstance(value, int | float):
        plain = "fp32" if isinstance(value, float) else "u1" if isinstance(value, bool) else integer_type(value)
        return Number(annotation or plain, value)
    if value is None:
        return Constant(None)
    dtype = str(value.dtype).removeprefix("torch.")
    memory = Memory.of(dtype, value.shape, value.stride())
    return Place("*" + TYPES[dtype], 0, value.data_ptr(), memory, written=True)
