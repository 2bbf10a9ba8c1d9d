"""Triton text to a binary. Triton itself is imported only for a kernel that the disk cache lacks."""

import functools
import importlib.metadata
import importlib.util
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from codegen.backends import triton as backend
from codegen.errors import UnavailableError
from codegen.ir.dtypes import DTYPES
from codegen.runtime.executors import cache
from codegen.runtime.executors.interface import Compiled, KernelCall, KernelFault, reported
from codegen.tiles.kernel import SCRATCH_BYTES, Pointer

_SPELLED = ("fp32", "fp16", "bf16", "fp64", "i32", "i64", "i16", "i8", "u8", "u1", "u8", "u8")  # a float8 as its byte
TYPES = dict(zip(DTYPES, _SPELLED, strict=True))
# As `tl.dtype` takes them.
NAMES = {dtype: dtype.replace("bfloat", "bf").replace("float", "fp") for dtype in DTYPES} | {"bool": "int1"}
_COMPILING = threading.Lock()  # Triton's compiler changes process-wide settings as it goes


@dataclass(frozen=True)
class Signature:
    """What a kernel's text leaves open, in Triton's spelling."""

    types: tuple[str | tuple[str, ...], ...]
    constants: tuple[tuple[int, Any], ...]  # by position; a string is a dtype
    multiples: tuple[int, ...]  # the positions of the pointers that are aligned to 16 bytes


def signature(call: KernelCall) -> Signature:
    """Unlike Triton's own launcher, this specialises a generated file's kernel for its constants alone.

    It assumes nothing of arguments that happen to be 1 or multiples of 16.
    """
    types: list[str | tuple[str, ...]] = []
    constants, multiples = [], []
    for at, (parameter, argument) in enumerate(call.bound()):
        if isinstance(parameter, Pointer):
            types.append("*" + TYPES[argument.dtype])
            multiples += [at] * (parameter.aligned and not call.source.kernel.is_late)
        elif parameter.constant:
            types.append("constexpr")
            constants.append((at, NAMES.get(argument, argument)))
        elif parameter.dtype in ("axes", "index"):
            types.append(tuple(map(integer_type, argument)) if parameter.dtype == "axes" else integer_type(argument))
        else:
            types.append(TYPES[parameter.dtype])
    return Signature(tuple(types), tuple(constants), tuple(multiples))


def integer_type(value: int) -> str:
    return "i32" if -(2**31) <= value < 2**31 else "i64"


@functools.cache
def version() -> str:
    if importlib.util.find_spec("triton") is None:
        raise UnavailableError("the triton target needs Triton, which runs on Linux: pip install 'triton>=3.6'")
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:  # PyTorch's own builds of it have other names
        return str(importlib.import_module("triton").__version__)


def import_file(path: Path) -> ModuleType:
    """Triton reads a kernel's text back from its file, so there has to be one. No bytecode is left beside it."""
    module = ModuleType(path.stem)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def compile_kernel(call: KernelCall, architecture: str, hasty: bool = False) -> Compiled:
    """A `hasty` compile leaves out the line numbers for profilers. It serves to learn that the text is accepted."""
    source = call.source
    job = backend.with_helpers(source.text), source.name, signature(call), dict(source.options), architecture, hasty
    return cache.value(("triton", version(), job), lambda: _compile(*job))


def _compile(
    text: str, name: str, signature: Signature, options: dict[str, int | bool], architecture: str, hasty: bool
) -> Compiled:
    import triton
    from triton.backends.compiler import GPUTarget

    if triton.knobs.runtime.interpret:
        raise UnavailableError("Triton cannot compile while TRITON_INTERPRET is set")
    nvidia = architecture.startswith("sm_")
    target = GPUTarget("cuda", int(architecture[3:]), 32) if nvidia else GPUTarget("hip", architecture, 64)
    try:
        function = getattr(import_file(cache.text_file(text, ".py")), name)
        constants = {
            function.arg_names[at]: triton.language.dtype(value) if isinstance(value, str) else value
            for at, value in signature.constants
        }
        types = dict(zip(function.arg_names, signature.types, strict=True))
        attributes = {(position,): [["tt.divisibility", 16]] for position in signature.multiples}
        with _COMPILING, triton.knobs.compilation.scope():
            if hasty:
                triton.knobs.compilation.disable_line_info = True
            kernel = triton.compile(triton.compiler.ASTSource(function, types, constants, attributes), target, options)
    except Exception as error:
        cause = f"\n{error.__cause__}" if error.__cause__ else ""
        raise KernelFault(f"{name} does not compile for {architecture}:\n{error}{cause}") from error
    room = SCRATCH_BYTES * ("tl.make_tensor_descriptor(" in text)
    if getattr(kernel.metadata, "global_scratch_size", 0) > room or getattr(kernel.metadata, "profile_scratch_size", 0):
        raise KernelFault(f"{name} needs scratch memory, which no launch provides")
    assembly = kernel.asm["ptx" if nvidia else "amdgcn"]
    report = _resource_usage(triton, kernel) if nvidia else assembly
    registers = reported(r"(?:REG:|\.vgpr_count:\s*)(\d+)", report)
    spilled = reported(r"(?:STACK:|\.private_segment_fixed_size:\s*)(\d+)", report)
    return Compiled(kernel.metadata.name, kernel.kernel, assembly, registers, spilled, kernel.metadata.shared)


def _resource_usage(triton: Any, kernel: Any) -> str:
    cubin = next(path for name, path in kernel.metadata_group.items() if name.endswith(".cubin"))
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
