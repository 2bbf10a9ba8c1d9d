"""Holds a converted spec against the function that it came from."""

from collections.abc import Sequence

import torch

from codegen.convert.tracing import Example, tensors_in
from codegen.runtime.function import Function

# Of an element's own size plus a typical one's. The function rounds after every operator, and the spec does not.
TOLERANCE = {torch.float64: 2.0**-20, torch.float32: 2.0**-13, torch.float16: 2.0**-7, torch.bfloat16: 2.0**-4}


def differences(op: Function, example: Example) -> list[str]:
    """A line for each output or gradient in which the op and the function differ. The example is left unchanged."""
    definition = op.spec.op({})
    names, updated = [tensor.name for tensor in definition.inputs], dict(definition.inplace)
    tensors = dict(zip(names, (tensor for _, tensor in example.inputs), strict=True))
    tolerance = max((TOLERANCE.get(tensor.dtype, 0) for tensor in tensors.values()), default=0)

    def copies() -> dict[str, torch.Tensor]:
        return {name: x.detach().clone().requires_grad_(name in op.spec.differentiable) for name, x in tensors.items()}

    theirs, ours = copies(), copies()
    with torch.enable_grad():
        returned = [tensor for _, tensor in tensors_in(example.call(list(theirs.values()), example.params))]
        changed = [theirs[name] for name in updated.values()]
        expected = [tensor for tensor in returned if not any(tensor is each for each in changed)] + changed
        params = dict(zip((param.name for param in op.spec.params), example.params.values(), strict=True))
        found = [tensor for _, tensor in tensors_in(op(*ours.values(), **params))]
    labels = [tensor.name for tensor in definition.outputs]
    lines = [line for each in zip(labels, found, expected, strict=True) if (line := _difference(*each, tolerance))]
    if lines or not op.spec.differentiable:
        return lines
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(each.shape, generator=generator).to(each) if each.requires_grad else None for each in expected]
    gradients = [
        _gradients(outputs, weights, [inputs[name] for name in op.spec.differentiable])
        for outputs, inputs in ((found, ours), (expected, theirs))
    ]
    labels = [f"d_{name}" for name in op.spec.differentiable]
    return [line for each in zip(labels, *gradients, strict=True) if (line := _difference(*each, tolerance))]


def _gradients(
    outputs: Sequence[torch.Tensor], weights: Sequence[torch.Tensor | None], inputs: Sequence[torch.Tensor]
) -> Sequence[torch.Tensor]:
    pairs = [(y, weight) for y, weight in zip(outputs, weights, strict=True) if weight is not None and y.requires_grad]
    if not pairs:
        return [torch.zeros_like(each) for each in inputs]
    return torch.autograd.grad([y for y, _ in pairs], inputs, [weight for _, weight in pairs], materialize_grads=True)


def _difference(name: str, found: torch.Tensor, expected: torch.Tensor, tolerance: float) -> str:
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return f"{name} is {found.dtype}{list(found.shape)}, and PyTorch's is {expected.dtype}{list(expected.shape)}"
    found, expected = found.detach().cpu(), expected.detach().cpu()
    if expected.is_floating_point():
        tolerance = max(tolerance, TOLERANCE.get(expected.dtype, 0))
        found, expected = found.double(), expected.double()
        typical = expected.abs().nan_to_num(posinf=0).mean().nan_to_num().item()
        wrong = ~torch.isclose(found, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True)
    else:
        wrong = found != expected
    if not wrong.any():
        return ""
    at = wrong.nonzero()[0].tolist()
    values = f"{name}{at} is {found[*at].item()}, and PyTorch's is {expected[*at].item()}"
    return f"{values}; {wrong.sum()} of {wrong.numel()} elements differ"
