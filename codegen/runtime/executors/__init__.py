"""Runs kernel text: Triton or CUDA, on a GPU or emulated on the CPU. Toolchains are imported only when asked for."""

import functools
import importlib
from collections.abc import Sequence

from codegen.runtime.executors.interface import (
    Argument,
    Compiled,
    Executor,
    KernelCall,
    KernelFault,
    Launcher,
    Memory,
)

__all__ = [
    "Argument",
    "Compiled",
    "Executor",
    "KernelCall",
    "KernelFault",
    "Launcher",
    "Memory",
    "compile_for",
    "executor",
]


@functools.cache
def executor(target: str, device: int | None) -> Executor:
    """For "triton" or "cuda", on the GPU with that number, or emulated for None. May raise UnavailableError."""
    module = importlib.import_module(f"{__name__}.{target}_{'emulator' if device is None else 'gpu'}")
    found: Executor = module.Emulator() if device is None else module.Gpu(device)
    return found


def compile_for(target: str, calls: Sequence[KernelCall], architecture: str = "sm_90") -> list[Compiled]:
    """Needs no GPU. It fills the disk cache, so that a later `prepare` on such a card, in any process, only loads."""
    module = importlib.import_module(f"{__name__}.{target}_compiler")
    return [module.inspect(call, architecture) for call in calls]
