"""What every executor offers: kernel text in, a cheap launch out."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from codegen.backends.source import KernelSource
from codegen.host.views import View, byte_range
from codegen.tiles.kernel import Pointer, Scalar, Var


@dataclass(frozen=True)
class Memory:
    """What a pointer argument points at. An emulator refuses any access outside `[start, stop)`.

    Both count bytes from the pointer, so `start` is negative only under a negative stride. For a tensor that is absent
    or empty they are both 0, and any dtype and address serve.
    """

    dtype: str  # one of dtypes.DTYPES, never "wide"
    start: int = 0
    stop: int = 0

    @staticmethod
    def of(dtype: str, shape: Sequence[int], strides: Sequence[int]) -> "Memory":
        """The memory of a tensor. Its strides count elements."""
        return Memory(dtype, *byte_range(View(tuple(shape), tuple(strides), dtype)))


Argument: TypeAlias = Memory | bool | int | float | str | tuple[int, ...]  # a string names a dtype

# Takes the address of each pointer parameter, in order, and a stream handle, which emulators ignore.
Launcher: TypeAlias = Callable[[Sequence[int], int], None]


@dataclass(frozen=True)
class KernelCall:
    """One launch of a kernel, with everything but the addresses."""

    source: KernelSource
    programs: int  # positive
    arguments: tuple[Argument, ...]  # one for each of `source.kernel.parameters`

    def bound(self) -> Iterator[tuple[Pointer | Scalar, Any]]:
        return zip(self.source.kernel.parameters, self.arguments, strict=True)

    def constants(self) -> dict[Var, Any]:
        """The arguments that are compiled in."""
        return {each.variable: value for each, value in self.bound() if isinstance(each, Scalar) and each.constant}

    def pointers(self) -> list[tuple[Pointer, Memory]]:
        return [(parameter, argument) for parameter, argument in self.bound() if isinstance(parameter, Pointer)]


class Executor(Protocol):
    def prepare(self, calls: Sequence[KernelCall]) -> list[Launcher]:
        """One launcher for each call. Kernels are compiled once, so preparing again with other numbers is cheap."""
        ...


@dataclass(frozen=True)
class Compiled:
    """A kernel compiled for a card that need not be here."""

    symbol: str  # the kernel's name in the binary
    binary: bytes
    assembly: str  # PTX, or AMDGCN
    registers: int  # per thread
    spilled_bytes: int  # per thread: all that is in local memory
    shared_bytes: int  # per program


class KernelFault(RuntimeError):
    """A kernel did not compile, or did what it must not: a fault in the compiler, not in the call."""


class OutOfResources(KernelFault):
    """A kernel needs more of the card than one program can have."""


def reported(pattern: str, report: str) -> int:
    """A figure in a compiler's report, which leaves zeros out."""
    return max(map(int, re.findall(pattern, report)), default=0)
