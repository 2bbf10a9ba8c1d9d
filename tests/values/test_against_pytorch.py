"""Convolution and resize with random sizes and params, against PyTorch in float64."""

import numpy as np
import pytest
from running import KERNEL_TARGETS, Runner, assert_close, floats

torch = pytest.importorskip("torch")

# Each seed compiles its own kernels, so the reference, which shares their gradient formulas, gets most of them.
SEEDS = [("numpy", seed) for seed in range(60)] + [(target, seed) for target in KERNEL_TARGETS for seed in range(4)]


def check(op, function, shapes, params, random):
    inputs = {name: floats(random.standard_normal(shape)) for name, shape in shapes.items()}
    leaves = {name: torch.tensor(array, dtype=torch.float64, requires_grad=True) for name, array in inputs.items()}
    y = function(*leaves.values())
    d_y = floats(random.standard_normal(y.shape))
    y.backward(torch.from_numpy(d_y).double())
    assert_close(op(**inputs, **params), y.detach().numpy(), f"y for {shapes} and {params}")
    gradients = op.backward(**inputs, d_y=d_y, **params)
    for name, leaf in leaves.items():
        assert_close(gradients[name], leaf.grad.numpy(), f"d_{name} for {shapes} and {params}")


@pytest.mark.parametrize(("target", "seed"), SEEDS)
def test_conv2d(target, seed):
    random = np.random.default_rng(seed)
    images, groups, inputs_each, outputs_each = random.integers(1, 4, 4).tolist()
    window, stride, padding, dilation = random.integers([[1], [1], [0], [1]], [[5], [4], [4], [4]], (4, 2))
    size = np.maximum(dilation * (window - 1) + 1 - 2 * padding, 1) + random.integers(0, 9, 2)
    shapes = {
        "x": (images, groups * inputs_each, *size.tolist()),
        "weight": (groups * outputs_each, inputs_each, *window.tolist()),
        **({"bias": (groups * outputs_each,)} if seed % 3 else {}),
    }
    params = {"stride": stride.tolist(), "padding": padding.tolist(), "dilation": dilation.tolist(), "groups": groups}
    check(Runner("conv2d", target), lambda *x: torch.nn.functional.conv2d(*x, **params), shapes, params, random)


@pytest.mark.parametrize(("target", "seed"), SEEDS)
def test_resize_bilinear(target, seed):
    random = np.random.default_rng(seed)
    height, width, out_h, out_w = random.integers(1, 2 ** random.integers(1, 6, 4), endpoint=True).tolist()
    aligned = seed % 2 == 1

    def resize(x):
        planes = x.permute(0, 3, 1, 2)
        y = torch.nn.functional.interpolate(planes, (out_h, out_w), mode="bilinear", align_corners=aligned)
        return y.permute(0, 2, 3, 1)

    params = {"out_h": out_h, "out_w": out_w, "mode": "align_corners" if aligned else "half_pixel"}
    shape = (int(random.integers(1, 4)), height, width, int(random.integers(1, 10)))
    check(Runner("resize_bilinear", target), resize, {"x": shape}, params, random)
