"""The CUDA backend: it prints tiles once they are placed on threads."""

from pathlib import Path

from codegen.backends.cuda.printer import CudaPrinter
from codegen.backends.cuda.spellings import KEYWORDS, MATH
from codegen.backends.library import Library
from codegen.backends.source import KernelSource
from codegen.tiles.kernel import Kernel

_FILES = ("helpers.cuh", "products.cuh", "rings.cuh", "relay.cuh", "boxes.cuh")
_HELPERS = Library("\n".join((Path(__file__).parent / name).read_text() for name in _FILES))

RESERVED = frozenset(
    [
        "relay",
        "shared",
        "tally",
        *KEYWORDS,
        *_HELPERS.names,
        *(name + suffix for name, _ in MATH.values() for suffix in ("", "f")),
    ]
)


def print_kernel(kernel: Kernel) -> KernelSource:
    return CudaPrinter(kernel, RESERVED).source()


def with_helpers(kernels: str) -> str:
    code = "\n\n".join(part for part in (_HELPERS.needed_by(kernels), kernels) if part)
    if any(word in code for word in ("Half", "Float", "__half", "__nv_bfloat16")):
        code = f"#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n\n{code}"
    return f"{code}\n"
