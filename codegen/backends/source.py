"""One kernel as a backend prints it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from codegen.schedule.late import Late
from codegen.tiles.kernel import Kernel


@dataclass(frozen=True, eq=False)
class KernelSource:
    """The kernel takes `kernel.parameters` in order. The backend's `with_helpers` makes its text a whole module.

    In CUDA, the arguments that pick a late kernel's instance are those of its template instead. A pointer with no dtype
    is there a `struct { void* data; int dtype; }`, and axes are a `struct Axes { int64_t rank; int64_t at[8]; }`.
    """

    kernel: Kernel
    name: str
    text: str  # the definition alone; kernels that differ only in their 16-bit type have the same text
    threads: Late  # per program
    options: Mapping[str, Late] = field(default_factory=dict)  # Triton: num_warps, num_stages, enable_fp_fusion
    template: str | None = None  # CUDA: the dtype that instantiates the template
    given_bytes: int = 0  # CUDA: the shared memory that its launch has to give it
