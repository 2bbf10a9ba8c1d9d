"""Holds an op's tangents, higher derivatives and batches against differences and loops."""

import numpy as np
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, jvp, vmap

from codegen.checker.inputs import draw_inputs


def tensor_of(array):
    """By its bits, since PyTorch does not take NumPy's float8."""
    bits = np.array(array).view(f"u{array.itemsize}")
    return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))


class Sample:
    """A call in float64, as a function from the inputs that have a gradient to the float outputs."""

    def __init__(self, op, call, device="cpu"):
        self.op, self.call, self.device = op, call, device
        self.inputs = self.drawn(0)
        self.names = [name for name in call.op.differentiable if name in self.inputs]
        self.leaves = tuple(self.inputs[name].clone().requires_grad_() for name in self.names)

    def drawn(self, seed):
        arrays = draw_inputs(self.call, seed, upstream={})
        return {name: tensor_of(each).to(self.device) for name, each in arrays.items()}

    def outputs(self, inputs):
        found = self.op(**inputs, **self.call.params)
        return tuple(found) if isinstance(found, tuple) else (found,)

    def __call__(self, *leaves):
        outputs = self.outputs(self.inputs | dict(zip(self.names, leaves, strict=True)))
        return tuple(each for each in outputs if each.is_floating_point())

    def loss(self, *leaves):
        return sum(each.sin().sum() for each in self(*leaves))


def check_derivatives(sample):
    """The second set of upstream gradients is 0, where a backward skips its work but still has a slope."""
    torch.manual_seed(0)
    how = {"fast_mode": True, "nondet_tol": 1e-12}
    assert gradcheck(sample, sample.leaves, check_forward_ad=True, **how)
    assert gradgradcheck(sample, sample.leaves, check_fwd_over_rev=True, **how)
    zeros = [torch.zeros_like(each, requires_grad=True) for each in sample(*sample.leaves)]
    assert gradgradcheck(sample, sample.leaves, zeros, check_fwd_over_rev=True, **how)


def check_both_modes(sample):
    """A tangent gives the slope that the gradient gives, of the loss and of its own gradient."""
    torch.manual_seed(0)
    moving, every = tuple(map(torch.randn_like, sample.leaves)), tuple(range(len(sample.leaves)))

    def slope(*leaves):
        return sum((a * b).sum() for a, b in zip(grad(sample.loss, every)(*leaves), moving, strict=True))

    assert slope(*sample.leaves) != 0
    torch.testing.assert_close(jvp(sample.loss, sample.leaves, moving)[1], slope(*sample.leaves))
    curvature = sum((a * b).sum() for a, b in zip(grad(slope, every)(*sample.leaves), moving, strict=True))
    torch.testing.assert_close(jvp(slope, sample.leaves, moving)[1], curvature)


def check_tangents(sample):
    """The derivatives of a tangent, at tangents of 0 too."""
    count = len(sample.leaves)

    def tangents(*both):
        return jvp(sample, both[:count], both[count:])[1]

    torch.manual_seed(0)
    for make in (torch.randn_like, torch.zeros_like):
        moving = [make(each).requires_grad_() for each in sample.leaves]
        assert gradcheck(tangents, (*sample.leaves, *moving), fast_mode=True, nondet_tol=1e-12)


def check_batches(sample, choices=None):
    """With all inputs mapped, and with each on its own."""
    draws = [sample.drawn(seed) for seed in (1, 2, 3)]

    def gradients(inputs):
        def loss(leaves):
            return sum(each.sin().sum() for each in sample.outputs(inputs | leaves) if each.is_floating_point())

        return grad(loss)({name: inputs[name] for name in sample.names})

    for mapped in choices or [list(sample.inputs), *([name] for name in sample.inputs)]:
        calls = [sample.inputs | {name: each[name] for name in mapped} for each in draws]
        batch = sample.inputs | {name: torch.stack([each[name] for each in draws], -1) for name in mapped}
        axes = {name: -1 if name in mapped else None for name in batch}
        for function in (sample.outputs, gradients) if sample.names else (sample.outputs,):
            expected = torch.utils._pytree.tree_map(lambda *each: torch.stack(each), *map(function, calls))
            torch.testing.assert_close(vmap(function, (axes,))(batch), expected, equal_nan=True)
