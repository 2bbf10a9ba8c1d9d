"""The backends' own approximations have the accuracy that their comments state."""

import ctypes
import types

import numpy as np
import pytest
from running import Runner, on_kernel_targets
from spec_files import write_spec

from codegen.pipeline import BACKENDS
from codegen.runtime.executors import cuda_emulator

UNIT = np.concatenate([np.linspace(0, 1, 50001), np.geomspace(1e-30, 1, 5000)]).astype(np.float32)


def with_triton(name, x):
    """A polynomial's text is plain arithmetic, which NumPy does in float32 as well."""
    text = BACKENDS["triton"].with_helpers(f"{name}\n")
    scope = {"triton": types.SimpleNamespace(jit=lambda function: function), "tl": np}
    exec(text[text.index("@triton.jit") :], scope)
    return scope[name](x)


def with_cuda(name, x):
    entry = f'extern "C" __attribute__((visibility("default"))) float entry(float x) {{ return {name}(x); }}'
    function = cuda_emulator.build(BACKENDS["cuda"].with_helpers(entry)).entry
    function.argtypes, function.restype = [ctypes.c_float], ctypes.c_float
    return np.array([function(each) for each in x.tolist()], np.float32)


@pytest.mark.parametrize("compute", [with_triton, with_cuda])
def test_log1p_on_the_unit_interval(compute):
    exact = np.log1p(UNIT.astype(np.float64))
    assert np.max(np.abs(compute("log1p_unit", UNIT) - exact) / np.spacing(exact.astype(np.float32))) <= 2
    assert np.all(np.abs(compute("rough_log1p_unit", UNIT) - exact) <= 2**-19 * exact)


@on_kernel_targets
def test_a_whole_number_over_a_literal_is_correctly_rounded(target, tmp_path):
    divisors = [3, 7, 127, 255, 1000, 65535]
    formula = "\n".join(f"by{n}[i] = k[i] / {n}" for n in divisors)
    op = Runner(write_spec(tmp_path, formula, "k: int[N]", "; ".join(f"by{n}: float[N]" for n in divisors)), target)
    k = np.concatenate([np.arange(-2000, 2000), np.random.default_rng(0).integers(-(2**24), 2**24, 4000)])
    for n, found in zip(divisors, op(k).values(), strict=True):
        np.testing.assert_array_equal(found, k.astype(np.float32) / np.float32(n))


@on_kernel_targets
def test_division_over_the_whole_range(target, tmp_path):
    formula = "y[i, j] = a[i, j] / b[i, j]\nrounded[i, j] = floor(a[i, j] / row[i])"
    op = Runner(
        write_spec(
            tmp_path, formula, "a: float[M, N]; b: float[M, N]; row: float[M]", "y: float[M, N]; rounded: float[M, N]"
        ),
        target,
    )
    ends = np.array([0, 1e-42, 3e-38, 5e-38, 1e-20, 1, 3, 1e20, 1e38, 3e38, np.inf, np.nan], np.float32)
    tops = np.delete(ends, [1, 2])  # a numerator under 2^-124 may lose two bits
    a, b = (each.copy() for each in np.meshgrid(np.r_[tops, -tops], ends))
    row = np.array([0, 7, 3e-38, 0.1, 1e-20, 1, 3, 1e20, 49, 1e30, np.inf, np.nan], np.float32)
    with np.errstate(all="ignore"):
        found = op(a, b, row)
        np.testing.assert_allclose(found["y"], a / b, rtol=2**-21, atol=2**-126)
        exact = a / row[:, None]
        is_denormal = (exact != 0) & (np.abs(exact) < 2**-126)  # which Triton's `floor` flushes to 0
        np.testing.assert_array_equal(found["rounded"][~is_denormal], np.floor(exact)[~is_denormal])
