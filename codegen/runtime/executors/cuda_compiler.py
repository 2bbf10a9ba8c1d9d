"""CUDA text to a cubin, with NVRTC."""

import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import Any

from codegen.backends import cuda as backend
from codegen.backends.cuda.spellings import C_TYPES
from codegen.errors import UnavailableError
from codegen.runtime.executors import cache, install
from codegen.runtime.executors.interface import Compiled, KernelCall, KernelFault, reported
from codegen.tiles.kernel import FLOAT, INDEX, REAL, VECTOR

_PACKAGES = ("cuda-bindings", "cuda-toolkit")


def signature(call: KernelCall) -> str:
    """The kernel's name, with its template argument."""
    name, template, known = call.source.name, call.source.template, call.constants()
    if call.source.kernel.is_late:
        floats = "void" if known[FLOAT] == "any" or known[REAL] == "float64" else C_TYPES[known[FLOAT]]
        length = 4 if floats in ("void", "float") else 8
        vector = length if known[VECTOR] >= length and known[REAL] == "float32" else 1
        return f"{name}<{floats}, {vector}, {C_TYPES[known[INDEX]]}, {C_TYPES[known[REAL]]}>"
    return name if template is None else f"{name}<{C_TYPES[template]}>"


@functools.cache
def _toolchain() -> tuple[Any, tuple[int, int], Path]:
    """`cuda.bindings.nvrtc`, its version, and the folder with the 16-bit headers."""
    try:
        from cuda.bindings import nvrtc

        _, major, minor = nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise UnavailableError(f"the cuda target needs NVRTC: {install.command(*_PACKAGES)}") from error
    wheels = [Path(entry, "nvidia", wheel) for entry in sys.path for wheel in (f"cu{major}", "cuda_runtime")]
    homes = [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ]
    for root in (*wheels, *homes, Path("/usr/local/cuda"), Path(sys.prefix), Path("/usr")):
        if (root / "include/cuda_bf16.h").exists():
            return nvrtc, (major, minor), root / "include"
    raise UnavailableError(f"the cuda target needs CUDA's headers: set CUDA_HOME, or {install.command(*_PACKAGES)}")


def version() -> tuple[int, int]:
    return _toolchain()[1]


def compile_kernel(call: KernelCall, architecture: str, hasty: bool = False) -> Compiled:
    """A `hasty` compile goes through every stage but hardly optimises. It serves to learn that the text is accepted."""
    if not architecture.startswith("sm_"):
        raise UnavailableError(f"the cuda target compiles for NVIDIA's cards, not for {architecture}")
    job = backend.with_helpers(call.source.text), signature(call), architecture
    if hasty and version() >= (12, 9):
        with contextlib.suppress(KernelFault):  # the text may count on an optimisation, so the full compile decides
            return cache.value(("hasty nvrtc", version(), job), lambda: _compile(*job, "--Ofast-compile=max"))
    return cache.value(("nvrtc", version(), job), lambda: _compile(*job))


def _compile(text: str, name: str, architecture: str, *more: str) -> Compiled:
    nvrtc, _, headers = _toolchain()
    if architecture == "sm_90" and "wgmma" in text:
        architecture = "sm_90a"
    options = [f"--gpu-architecture={architecture}", "--std=c++17", f"--include-path={headers}", "--ptxas-options=-v"]
    options += more
    if version() >= (12, 9):
        options.append("--no-cache")  # a hit in the driver's cache would leave the report on registers out
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])

    def fetch(what: str) -> bytes:
        _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
        data = bytes(bytearray(size))  # a new object, which NVRTC fills
        getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return data

    try:
        nvrtc.nvrtcAddNameExpression(program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [os.fsencode(option) for option in options])
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise KernelFault(f"{name} does not compile for {architecture}:\n{log}")
        return Compiled(
            symbol=nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode(),
            binary=fetch("CUBIN"),
            assembly=fetch("PTX").rstrip(b"\0").decode(),
            registers=reported(r"Used (\d+) registers", log),
            spilled_bytes=reported(r"(\d+) bytes stack frame", log),
            shared_bytes=reported(r"(\d+) bytes smem", log),
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)
