"""From a PyTorch function to the text of a spec. Only this file can be imported without PyTorch."""

import importlib.util
from collections.abc import Callable
from typing import Any

from codegen.errors import UnavailableError
from codegen.ir.walk import allow_deep_recursion
from codegen.runtime.executors import install


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise UnavailableError(f"converting a function needs PyTorch: {install.command('torch')}")


@allow_deep_recursion
def from_torch(function: Callable[..., Any], /, *inputs: Any, **keywords: Any) -> str:
    """The spec, as YAML, of a PyTorch function or module that is called with these examples.

    The tensors among the arguments become its inputs, followed by a module's parameters and buffers. Keywords that are
    floats become params. Raises SpecError, with the operator and the line, for what cannot be a formula.
    """
    require_torch()
    from codegen.convert.converter import convert
    from codegen.convert.tracing import Example

    return convert(Example(function, inputs, keywords))
