"""The Triton backend: it prints tiles as they are."""

import keyword
from pathlib import Path

from codegen.backends.library import Library
from codegen.backends.source import KernelSource
from codegen.backends.triton.printer import TritonPrinter
from codegen.tiles.kernel import Kernel

_HELPERS = Library((Path(__file__).parent / "helpers.txt").read_text(), separator="\n\n\n", comment="#")

# With the names that a launch takes for itself.
_TAKEN = "tl triton libdevice each range float len self grid warmup stream debug num_warps num_stages num_ctas maxnreg"
RESERVED = frozenset([*keyword.kwlist, *_HELPERS.names, *_TAKEN.split(), "enable_fp_fusion", "l", "I", "O"])


def print_kernel(kernel: Kernel) -> KernelSource:
    return TritonPrinter(kernel, RESERVED).source()


def with_helpers(kernels: str) -> str:
    code = "\n\n\n".join(part for part in (_HELPERS.needed_by(kernels), kernels) if part)
    imports = ["import triton", "import triton.language as tl"]
    if "libdevice." in code:
        imports.append("from triton.language.extra import libdevice")
    return "\n".join(imports) + f"\n\n\n{code}\n"
