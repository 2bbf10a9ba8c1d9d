"""The host plan: what to check, allocate and launch for one variant. Every expression in it is a host expression."""

from dataclasses import dataclass

from codegen.ir.nodes import Expr
from codegen.ir.op import Size
from codegen.tiles.kernel import Kernel


@dataclass(frozen=True)
class Buffer:
    """Workspace: dense, 16-byte aligned, and never read before it is written."""

    name: str
    dtype: str  # one of dtypes.DTYPES, or "wide" in a variant that leaves the arithmetic to the call
    count: Expr


@dataclass(frozen=True)
class Launch:
    """The grid has one dimension. The launch is skipped unless `needed` holds and `programs` is positive."""

    kernel: Kernel
    programs: Expr
    needed: Expr


@dataclass(frozen=True)
class Plan:
    guards: tuple[Expr, ...]  # with the variant's dtypes, when a call may use this plan; test them in order
    sizes: tuple[Size, ...]  # computed in order, after the op's own
    buffers: tuple[Buffer, ...]
    launches: tuple[Launch, ...]
