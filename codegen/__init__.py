"""A kernel compiler: one short spec becomes Triton and CUDA, forward and backward."""

import importlib
from typing import TYPE_CHECKING

from codegen.errors import CallError, SpecError, UnavailableError

__all__ = ["CallError", "SpecError", "UnavailableError", "from_torch", "load", "loads"]


def __dir__() -> list[str]:
    """The modules below are the compiler's own, and may change."""
    return __all__


if TYPE_CHECKING:
    from codegen.convert import from_torch
    from codegen.runtime.function import load, loads
else:

    def __getattr__(name: str) -> object:
        """The compiler is imported when it is first asked for, so that the command line starts quickly."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "codegen.convert" if name == "from_torch" else "codegen.runtime.function"
        return getattr(importlib.import_module(module), name)
