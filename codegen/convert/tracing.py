"""From a function and its example to a list of steps."""

import contextlib
import inspect
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_map_only

from codegen.convert import source
from codegen.convert.recorder import Recorder, Result, Step
from codegen.convert.symbols import Symbols
from codegen.convert.tensors import Refused
from codegen.errors import SpecError
from codegen.frontend.limits import MAX_AXES


@dataclass(frozen=True)
class Example:
    """A function or a module, and the arguments of one call."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    @property
    def params(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.keywords.items() if isinstance(value, float)}

    @property
    def state(self) -> dict[str, torch.Tensor]:
        """A module's parameters, and then its buffers."""
        if not isinstance(self.function, torch.nn.Module):
            return {}
        return dict(self.function.named_parameters()) | dict(self.function.named_buffers())

    @property
    def inputs(self) -> list[tuple[str, torch.Tensor]]:
        """Every tensor, in the order of the spec's inputs."""
        named = [*zip(self._positional_names(), self.arguments, strict=False), *self.keywords.items()]
        return [leaf for name, value in (*named, *self.state.items()) for leaf in tensors_in(value, name)]

    def _positional_names(self) -> list[str]:
        function = self.function.forward if isinstance(self.function, torch.nn.Module) else self.function
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # PyTorch's built-in functions have no signature
            parameters = []
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        return names + ["x"] * len(self.arguments)

    def call(self, inputs: Sequence[torch.Tensor], params: Mapping[str, Any]) -> Any:
        """Calls the function with other tensors, in the order of `self.inputs`, and with `params` overridden."""
        given = iter(inputs)
        everything = (tuple(self.arguments), dict(self.keywords), self.state)
        arguments, keywords, state = tree_map_only(torch.Tensor, lambda _: next(given), everything)
        if not isinstance(self.function, torch.nn.Module):
            return source.call(self.function, arguments, keywords | params)
        after = dict(state)
        with contextlib.ExitStack() as stack:
            for module in self.function.modules():  # or a cache in an attribute would keep a fake tensor
                stack.enter_context(mock.patch.dict(vars(module)))
                stack.enter_context(mock.patch.dict(module._buffers))
            result = source.call(torch.func.functional_call, (self.function, after, arguments, keywords | params), {})
        for name, tensor in state.items():
            if after[name] is not tensor:  # the module has assigned to its buffer
                tensor.copy_(after[name].detach())
        return result


def tensors_in(value: Any, name: str = "") -> list[tuple[str, torch.Tensor]]:
    """The tensors in nested tuples, lists and dicts. Each one's name is `name` and its keys, joined by `_`."""
    leaves = tree_flatten_with_path(value)[0]
    named = (("_".join([name, *re.findall(r"\w+", keystr(path))]), leaf) for path, leaf in leaves)
    return [(path if name else path[1:], leaf) for path, leaf in named if isinstance(leaf, torch.Tensor)]


@dataclass(frozen=True)
class Fixed:
    """What is traced as plain numbers."""

    params: tuple[str, ...] = ()
    inputs: int = 0  # how many, from the last one, have fixed sizes


@dataclass(frozen=True)
class Trace:
    symbols: Symbols
    steps: list[Step]
    inputs: list[Result]
    outputs: list[tuple[str, Result]]
    changed: dict[int, Result]  # the last values of the inputs that were written to, by their positions


def trace(example: Example, fixed: Fixed, moved: str = "") -> Trace:
    """Runs the example's call on tensors without data. `moved` is for `Symbols`."""
    if not example.inputs:
        raise SpecError("the example has no tensor, and a spec needs an input")
    for name, tensor in example.inputs:
        if not tensor.numel():
            raise SpecError(f"the example of `{name}` has no elements, so it shows nothing of the function")
        if tensor.is_complex() or tensor.layout != torch.strided or tensor.is_nested or tensor.dim() > MAX_AXES:
            raise SpecError(f"`{name}` must be a dense tensor of real numbers, with at most {MAX_AXES} axes")
    symbols = Symbols(moved)
    recorder = Recorder(symbols.restored)
    params = {name: symbols.param(name, value) for name, value in example.params.items()}
    with _tracing(symbols):
        fakes = []
        first_fixed = len(example.inputs) - fixed.inputs
        for position, (_, x) in enumerate(example.inputs):
            shape = [size if position >= first_fixed else symbols.size(size) for size in x.shape]
            fakes.append(torch.empty(shape, dtype=x.dtype, device=x.device, requires_grad=x.requires_grad))
        inputs = [recorder.add_input(fake) for fake in fakes]
        try:
            with recorder:
                returned = example.call(fakes, {name: params[name] for name in params if name not in fixed.params})
            outputs = [(name, recorder.result_of(tensor)) for name, tensor in tensors_in(returned)]
        except (SpecError, Refused):
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            raise Untraceable(f"PyTorch cannot trace this: {reason}", source.line_of(error)) from error
        last = [recorder.result_of(fake) for fake in fakes]
    changed = {position: result for position, result in enumerate(last) if result != inputs[position]}
    if not outputs and not changed:
        raise SpecError("the function returns no tensor, and changes none")
    symbols.settle_equations()
    return Trace(symbols, recorder.steps, inputs, outputs, changed)


class Untraceable(SpecError):
    """PyTorch raised while tracing. Another try, with fixed sizes or params, may succeed."""


@contextlib.contextmanager
def _tracing(symbols: Symbols) -> Iterator[None]:
    """Makes new tensors fake, and dispatches below autograd, so that composite operators reach the recorder whole."""
    plain_root = math.sqrt

    def root(value: Any) -> Any:
        """`math.sqrt` would freeze a size."""
        return torch.sym_sqrt(value) if isinstance(value, torch.SymInt | torch.SymFloat) else plain_root(value)

    with (
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True),
        mock.patch.object(math, "sqrt", root),
        torch.backends.cudnn.flags(enabled=False),  # these four would swap in operators and limits of their own
        torch.backends.mkldnn.flags(enabled=False),
        torch.backends.nnpack.flags(enabled=False),
        mock.patch.object(torch.backends.mha, "_is_fastpath_enabled", False),
        torch.enable_grad(),
        torch._C._AutoDispatchBelowAutograd(),
        enable_python_dispatcher(),
        FakeTensorMode(shape_env=symbols, allow_non_fake_inputs=True, allow_fallback_kernels=False),
    ):
        yield
