"""A kernel compiler: one short spec becomes Triton and CUDA, forward and backward."""

from typing import TYPE_CHECKING

from codegen.errors import CallError, SpecError, UnavailableError

__all__ = ["CallError", "SpecError", "UnavailableError", "load"]


def __dir__() -> list[str]:
    """The modules below are the compiler's own, and may change."""
    return __all__


if TYPE_CHECKING:
    from codegen.runtime.function import load
else:

    def __getattr__(name: str) -> object:
        """The compiler is imported when it is first asked for, so that the command line starts quickly."""
        if name != "load":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from codegen.runtime.function import load

        return load
