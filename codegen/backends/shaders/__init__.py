"""The WGSL and GLSL backends: one printer, one set of helpers, and a small table for each language."""

from codegen.backends.shaders.dialects import DIALECTS
from codegen.backends.shaders.printer import ShaderPrinter
from codegen.backends.source import KernelSource
from codegen.tiles.kernel import Kernel


class ShaderBackend:
    def __init__(self, target: str) -> None:
        self.dialect = DIALECTS[target]

    def print_kernel(self, kernel: Kernel) -> KernelSource:
        return ShaderPrinter(kernel, self.dialect).source()

    def with_helpers(self, kernels: str) -> str:
        """Each kernel has bindings of its own, so its text is a whole module already."""
        return kernels
