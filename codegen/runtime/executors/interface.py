"""What every executor offers: kernel text in, a cheap launch out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from codegen.backends.source import KernelSource


@dataclass(frozen=True)
class Memory:
    """What a pointer argument points at. An emulator refuses any access outside `[start, stop)`.

    Both count bytes from the pointer, so `start` is negative only under a negative stride. For a tensor that is absent
    or empty they are both 0, and any dtype and address serve.
    """

    dtype: str  # one of dtypes.DTYPES, never "wide"
    start: int = 0
    stop: int = 0


Argument: TypeAlias = Memory | bool | int | float | tuple[int, ...]

# Takes the address of each pointer parameter, in order, and a stream handle, which emulators ignore.
Launcher: TypeAlias = Callable[[Sequence[int], int], None]


@dataclass(frozen=True)
class KernelCall:
    """One launch, but for its addresses."""

    source: KernelSource
    programs: int  # positive
    arguments: tuple[Argument, ...]  # one for each of `source.kernel.parameters`
    real: str  # the type of the arithmetic: float32 or float64


class Executor(Protocol):
    def prepare(self, calls: Sequence[KernelCall]) -> list[Launcher]:
        """One launcher for each call. Kernels are compiled once, so preparing again with other numbers is cheap."""
        ...


@dataclass(frozen=True)
class Compiled:
    """A kernel compiled for a card that need not be here."""

    binary: bytes
    assembly: str  # PTX, or AMDGCN
    registers: int  # per thread
    spilled_bytes: int  # per thread
    shared_bytes: int  # per program


class KernelFault(RuntimeError):
    """A kernel did not compile, or did what it must not: a fault in the compiler, not in the call."""
