"""Runs kernel text: on a GPU, or emulated on the CPU. Toolchains are imported only when asked for."""

import functools
from collections.abc import Callable, Sequence

from codegen.errors import UnavailableError
from codegen.runtime.executors import cuda_compiler, cuda_emulator, driver, triton_compiler, triton_emulator, webgpu
from codegen.runtime.executors.interface import Argument, Compiled, Executor, KernelCall, KernelFault, Launcher, Memory
from codegen.runtime.executors.shaders import ShaderExecutor
from codegen.schedule.targets import TARGETS

__all__ = ["Argument", "KernelCall", "KernelFault", "Launcher", "Memory", "compile_for", "executor", "support"]

_COMPILERS = {"triton": triton_compiler, "cuda": cuda_compiler}
_EMULATORS: dict[str, Callable[[], Executor]] = {"triton": triton_emulator.Emulator, "cuda": cuda_emulator.Emulator}


@functools.cache
def executor(target: str, device: int | None) -> Executor:
    """On the GPU with that number, or emulated for None. May raise UnavailableError.

    Shaders take host memory either way. They run on WebGPU's best adapter, or on its software adapter for None.
    """
    if TARGETS[target].is_shader:
        return ShaderExecutor(target, software=device is None)
    if device is None:
        return _EMULATORS[target]()
    compiler = _COMPILERS[target]
    compiler.version()  # raises if the compiler is not installed
    return driver.GpuExecutor(device, target, compiler.signature, compiler.compile_kernel)


def compile_for(
    target: str, calls: Sequence[KernelCall], architecture: str = "sm_90", hasty: bool = False
) -> list[Compiled]:
    """Needs no GPU. It fills the disk cache, so that a later `prepare` on such a card, in any process, only loads."""
    return [_COMPILERS[target].compile_kernel(call, architecture, hasty) for call in calls]


def support(target: str) -> dict[str, str | None]:
    """For "compile", "emulate" and "run": None where this machine can, else what it lacks and what to install."""

    def lack(attempt: Callable[[], object]) -> str | None:
        try:
            attempt()
        except UnavailableError as error:
            return str(error)
        return None

    is_shader = TARGETS[target].is_shader
    return {
        "compile": lack(functools.partial(webgpu.compiler, target) if is_shader else _COMPILERS[target].version),
        "emulate": lack(lambda: executor(target, None)),
        "run": lack(lambda: executor(target, 0)) or (lack(webgpu.require_gpu) if is_shader else None),
    }
