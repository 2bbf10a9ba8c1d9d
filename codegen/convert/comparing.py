"""Holds a converted spec against the function that it came from."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from codegen.convert.operators.table import arguments_of
from codegen.convert.tracing import Example, tensors_in
from codegen.runtime.function import Function

# Relative to an element's magnitude plus the mean magnitude. PyTorch rounds after every operator, and a spec does not.
TOLERANCE = {torch.float64: 2.0**-20, torch.float32: 2.0**-13, torch.float16: 2.0**-7, torch.bfloat16: 2.0**-4}
_DUST = 2.0**-48  # what float64 leaves where terms of about 1 cancel

Tensors = Mapping[str, torch.Tensor]


class _StableOrder(TorchDispatchMode):
    """PyTorch leaves open the order of equal elements, and that of an unsorted `topk`. This makes it take a spec's."""

    def __torch_dispatch__(self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = operator(*args, **kwargs or {})
        if operator.name() not in ("aten::sort", "aten::sort.stable", "aten::topk", "aten::kthvalue"):
            return results
        given = arguments_of(operator, args, kwargs or {})
        x, dim = given["x"], given["dim"]
        if not x.dim():
            return results
        ordered = x.sort(stable=True, dim=dim, descending=given.get("descending", given.get("largest", False)))
        stop = given.get("k", x.size(dim))
        start = stop - 1 if operator.name() == "aten::kthvalue" else 0
        return tuple(
            result.copy_(each.narrow(dim, start, stop - start).reshape(result.shape))
            for result, each in zip(results, ordered, strict=True)
        )


def differences(op: Function, example: Example) -> list[str]:
    """A line for each output or gradient in which the op and the function differ. The example is left unchanged.

    A gradient is not compared where PyTorch has none, or gives NaN, as it does behind a branch that is not taken. Nor
    is a NaN among the op's gradients held against it if the function's own outputs have one.
    """
    definition = op.spec.op({})
    inputs = {declared.name: tensor for declared, (_, tensor) in zip(definition.inputs, example.inputs, strict=True)}
    params = dict(zip((param.name for param in op.spec.params), example.params.values(), strict=True))
    outputs = [declared.name for declared in definition.outputs]

    def function(given: Tensors) -> list[torch.Tensor]:
        with _StableOrder():
            returned = [tensor for _, tensor in tensors_in(example.call(list(given.values()), example.params))]
        changed = [given[name] for name in definition.inplace.values()]
        return [tensor for tensor in returned if not any(tensor is each for each in changed)] + changed

    def converted(given: Tensors) -> list[torch.Tensor]:
        return [tensor for _, tensor in tensors_in(op(*given.values(), **params))]

    def pytorchs(inputs: Tensors) -> Tensors:
        """The function's outputs, and as many of its gradients as PyTorch can take."""
        with contextlib.suppress(RuntimeError):
            return _results(function, inputs, outputs, op.spec.differentiable)
        results = _results(function, inputs, outputs, ())
        for name in op.spec.differentiable:
            with contextlib.suppress(RuntimeError):
                results |= _results(function, inputs, outputs, [name])
        return results

    found, expected = _results(converted, inputs, outputs, op.spec.differentiable), pytorchs(inputs)
    tolerance = max(TOLERANCE.get(each.dtype, 0) for each in (*inputs.values(), *expected.values()))

    has_nan = any(expected[name].isnan().any() for name in outputs)
    for name in expected.keys() - outputs:
        found[name] = torch.where(expected[name].isnan() | (found[name].isnan() & has_nan), expected[name], found[name])

    def compared(precise: Tensors) -> list[str]:
        triples = ((name, found[name], expected[name], precise.get(name, expected[name])) for name in expected)
        return [line for each in triples if (line := _difference(*each, tolerance))]

    if lines := compared({}):  # the error may be PyTorch's, which its result in float64 shows
        with contextlib.suppress(RuntimeError):  # the function may hold tensors of its own dtype
            return compared(pytorchs({name: x.double() if x.is_floating_point() else x for name, x in inputs.items()}))
    return lines


def _results(
    run: Callable[[Tensors], Sequence[torch.Tensor]], inputs: Tensors, outputs: Sequence[str], wrt: Collection[str]
) -> dict[str, torch.Tensor]:
    """The outputs, and the gradients of a seeded sum of their elements."""
    given = {name: tensor.detach().clone().requires_grad_(name in wrt) for name, tensor in inputs.items()}
    generator = torch.Generator().manual_seed(0)
    with torch.enable_grad():
        results = dict(zip(outputs, run(given), strict=True))
    weights = {name: torch.randn(y.shape, generator=generator).to(y) for name, y in results.items()}
    if tracked := [name for name, y in results.items() if y.requires_grad and wrt]:
        ys, xs = [results[name] for name in tracked], [given[name] for name in wrt]
        gradients = torch.autograd.grad(ys, xs, [weights[name] for name in tracked], materialize_grads=True)
    else:
        gradients = tuple(torch.zeros_like(given[name]) for name in wrt)
    results |= {f"d_{name}": gradient for name, gradient in zip(wrt, gradients, strict=True)}
    return {name: tensor.detach().to_dense().cpu() for name, tensor in results.items()}


def _difference(name: str, found: torch.Tensor, expected: torch.Tensor, precise: torch.Tensor, tolerance: float) -> str:
    """A line about the first wrong element, or "" if there is none.

    An element is right if it is near PyTorch's, or nearer to `precise` than PyTorch's is, as after a cancellation.
    """
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return f"{name} is {found.dtype}{list(found.shape)}, and PyTorch's is {expected.dtype}{list(expected.shape)}"
    if expected.is_floating_point():
        found, expected, precise = found.double(), expected.double(), precise.double()
        typical = expected.abs().nan_to_num(posinf=0).mean().nan_to_num().item()
        right = torch.isclose(found, expected, rtol=tolerance, atol=tolerance * typical + _DUST, equal_nan=True)
        right |= ((found - precise).abs() < (expected - precise).abs()) & expected.isfinite()
    else:
        right = found == expected
    if right.all():
        return ""
    at = (~right).nonzero()[0].tolist()
    values = f"{name}{at} is {found[*at].item()}, and PyTorch's is {expected[*at].item()}"
    return f"{values}; {(~right).sum()} of {right.numel()} elements differ"
