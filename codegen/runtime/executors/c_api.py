"""A built `<op>.cu` as a shared library, called through its C API: from nvcc for a GPU, or from g++ to emulate."""

import contextlib
import ctypes
import functools
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from codegen.build.cuda.api import MOST_AXES, STATUSES, Api
from codegen.errors import CallError, UnavailableError
from codegen.host.call import Call
from codegen.host.views import View
from codegen.ir.dtypes import DTYPES
from codegen.ir.spec import Spec
from codegen.runtime.executors import cache, cuda_emulator
from codegen.runtime.executors.interface import KernelFault, Memory

_HOST_FUNCTION = re.compile(r"^ *(?=void \w+\()|\(auto \w+\) (?=\{)", re.MULTILINE)  # where an attribute of one goes


class Span(NamedTuple):
    address: int
    size: int  # in bytes


class CTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * MOST_AXES),
        ("strides", ctypes.c_int64 * MOST_AXES),
    )


@functools.cache
def nvcc() -> tuple[str, str]:
    """Its path, and what it says of its version."""
    path = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if not path:
        raise UnavailableError("building a .cu file for a GPU needs nvcc: install the CUDA toolkit")
    return path, subprocess.run([path, "--version"], capture_output=True, text=True).stdout


def _build(name: str, files: Mapping[str, str], architecture: str | None) -> ctypes.CDLL:
    exported = f"#pragma GCC visibility push(default)\n{files[f'{name}.h']}\n#pragma GCC visibility pop"
    text = files[f"{name}.cu"].replace(f'#include "{name}.h"', exported)
    if architecture is None:
        # The emulator ignores what host code accesses, so g++ need not put checks in.
        kernels, start, host = text.partition("\nnamespace host {\n")
        return cuda_emulator.build(kernels + start + _HOST_FUNCTION.sub(r"\g<0>EMULATION_HOST ", host))

    def make(path: Path) -> None:
        path.with_suffix(".cu").write_text(text, encoding="utf-8")
        own = "sm_90a" if architecture == "sm_90" else architecture  # `wgmma` needs the suffix
        options = f"-gencode=arch=compute_{own[3:]},code={own}", "-shared", "-Xcompiler=-fPIC,-fvisibility=hidden"
        done = subprocess.run(
            [nvcc()[0], *options, path.with_suffix(".cu"), "-o", path], capture_output=True, text=True
        )
        if done.returncode:
            raise KernelFault(f"nvcc refuses {name}.cu:\n{done.stderr[:4000]}")

    return ctypes.CDLL(str(cache.file((nvcc(), architecture, text), ".so", make)))


def _structure(fields: Iterable[tuple[str, Any]]) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields)})


class CLibrary:
    """`files` holds the two texts by name. `architecture` is like "sm_90", or None to emulate.

    `views` holds the tensors by name, with their addresses; one that is left out is NULL. `allocate` gives the address
    of that many bytes, which the caller keeps alive.
    """

    def __init__(self, spec: Spec, files: Mapping[str, str], architecture: str | None) -> None:
        self._api, self._emulated = Api(spec), architecture is None
        self._library = _build(spec.name, files, architecture)
        api, pointer, size = self._api, ctypes.c_void_p, ctypes.c_size_t
        numbers: dict[str, Any] = {
            p.name: ctypes.c_double if p.kind == "float" else ctypes.c_int64 for p in spec.params
        }
        arrays = {param.name: numbers[param.name] * param.length for param in spec.params if param.length is not None}
        self._params = _structure((numbers | arrays).items())
        fields: list[tuple[str, Any]] = [(field.name, ctypes.POINTER(CTensor)) for field in api.fields.values()]
        fields += [("params", ctypes.POINTER(self._params))] * bool(spec.params)
        fields += [("saved", pointer), ("saved_bytes", size)] * api.has_backward
        self._call = _structure([*fields, ("workspace", pointer), ("workspace_bytes", size)])

    def arguments(self, params: Mapping[str, Any], views: Mapping[str, View]) -> Any:
        """The call's struct. Without any params, it takes the defaults."""
        arguments = self._call()
        for name, field in self._api.fields.items():
            if view := views.get(name):
                if len(view.shape) > MOST_AXES:
                    raise CallError(f"{name} has rank {len(view.shape)}, and the C API takes up to {MOST_AXES}")
                tensor = CTensor(view.address, DTYPES.index(view.dtype), len(view.shape), view.shape, view.strides)
                setattr(arguments, field.name, ctypes.pointer(tensor))
        if params:
            options, values = list(self._api.options), (params[name] for name in self._api.params)
            numbers = (options.index(value) if isinstance(value, str) else value for value in values)
            arguments.params = ctypes.pointer(self._params(*numbers))
        return arguments

    def invoke(self, function: str, arguments: Any, *more: object) -> None:
        if status := self._library[f"{self._api.prefix}_{function}"](ctypes.byref(arguments), *more):
            last_error = self._library[f"{self._api.prefix}_last_error"]
            last_error.restype = ctypes.c_char_p
            kind = CallError if STATUSES[status] == "CODEGEN_BAD_CALL" else KernelFault
            raise kind(last_error().decode(errors="replace"))

    def describe(self, call: Call) -> dict[str, View]:
        """The outputs and the gradients, as the library would have them allocated."""
        names = [name for name in call.outputs if name not in call.op.inplace]
        names += [f"d_{name}" for name in call.op.differentiable if name in call.inputs]
        arguments = self.arguments(call.params, {**call.inputs, **dict.fromkeys(names, View((), (), DTYPES[0]))})
        self.invoke("describe", arguments)
        found = {name: getattr(arguments, self._api.fields[name].name).contents for name in names}
        return {
            name: View(tuple(each.shape[: each.rank]), tuple(each.strides[: each.rank]), DTYPES[each.dtype])
            for name, each in found.items()
        }

    def forward(self, call: Call, views: Mapping[str, View], allocate: Callable[[int], int], stream: int = 0) -> Span:
        """Runs the forward, and gives the memory of the values that it saved for `backward`."""
        arguments = self.arguments(call.params, call.inputs)
        self.invoke("describe", arguments)
        size = arguments.saved_bytes if self._api.has_backward else 0
        saved = Span(allocate(size) if size else 0, size)
        written = [call.op.inplace.get(name, name) for name in call.outputs]
        self._run("forward", call, views, written, saved, allocate, stream)
        return saved

    def backward(
        self, call: Call, views: Mapping[str, View], saved: Span, allocate: Callable[[int], int], stream: int = 0
    ) -> None:
        self._run("backward", call, views, [f"d_{name}" for name in call.op.differentiable], saved, allocate, stream)

    def _run(
        self,
        stage: str,
        call: Call,
        views: Mapping[str, View],
        written: list[str],
        saved: Span,
        allocate: Callable[[int], int],
        stream: int,
    ) -> None:
        arguments, size = self.arguments(call.params, views), ctypes.c_size_t()
        if self._api.has_backward:
            arguments.saved, arguments.saved_bytes = saved
        self.invoke(f"{stage}_workspace", arguments, ctypes.byref(size))
        workspace = Span(allocate(size.value) if size.value else 0, size.value)
        arguments.workspace, arguments.workspace_bytes = workspace
        regions = [(v.address, Memory.of(v.dtype, v.shape, v.strides), name in written) for name, v in views.items()]
        for span, writable in ((saved, stage == "forward"), (workspace, True)):
            regions.append((span.address, Memory("uint8", 0, span.size), writable))
        with cuda_emulator.allowing(regions) if self._emulated else contextlib.nullcontext():
            self.invoke(stage, arguments, ctypes.c_void_p(stream))
