"""What a shader takes from its host: storage buffers from binding 1 on, and a block of uniforms at binding 0."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from codegen.backends.source import KernelSource
from codegen.ir.nodes import Expr, Symbol, ceildiv, maximum
from codegen.tiles.kernel import Pointer

MOST_STORAGE_BUFFERS = 8
MOST_WORKGROUPS = 65535  # along one axis
PROGRAMS = Symbol("dispatch.programs", least=0)


class Binding(NamedTuple):
    """A storage buffer, which holds one tensor unless the kernel has too many."""

    tensors: tuple[str, ...]
    element: str  # as `stored_as` gives it
    written: bool
    atomic: bool


class Uniform(NamedTuple):
    name: str
    dtype: str  # as `stored_as` gives it
    value: Expr  # a scalar parameter's, an `offset_of`, or PROGRAMS


@dataclass(frozen=True, eq=False)
class ShaderSource(KernelSource):
    bindings: tuple[Binding, ...] = ()
    uniforms: tuple[Uniform, ...] = ()  # the widest first, so that there are no gaps between them


def stored_as(dtype: str | None) -> str:
    """Shaders have nothing narrower than a word, so a bool or a small integer takes a whole one."""
    return dtype if dtype in ("float32", "int64") else "int32"


def offset_of(tensor: str) -> Symbol:
    """The symbol for where the tensor starts in its buffer, in elements."""
    return Symbol(f"{tensor}.offset", least=0)


def workgroups(programs: Expr) -> tuple[Expr, Expr]:
    """A grid along x and y that has few workgroups to spare. Those return at once."""
    rows = maximum(ceildiv(programs, MOST_WORKGROUPS), 1)
    return ceildiv(programs, rows), rows


def bindings_of(pointers: Sequence[Pointer], atomic: Collection[str]) -> tuple[Binding, ...]:
    """Past the limit, tensors of one kind share a buffer. Those that are only read go first: none is copied back."""
    found = [Binding((p.name,), stored_as(p.dtype), p.written, p.name in atomic) for p in pointers]
    while len(found) > MOST_STORAGE_BUFFERS:
        alike = [(a, b) for at, a in enumerate(found) for b in found[at + 1 :] if a[1:] == b[1:]]
        first, second = min(reversed(alike), key=lambda pair: pair[0].written)
        found[found.index(first)] = first._replace(tensors=first.tensors + second.tensors)
        found.remove(second)
    return tuple(found)
