"""Products in company: computed factors, products that meet, chains of them, and what their factors compare."""

import re
from dataclasses import replace

import numpy as np
import pytest
from conftest import why_no_gpu
from running import Runner, floats, on_kernel_targets, spec_of
from trials import assert_right, by_default

from codegen.checker.cases import workload_case
from codegen.checker.routes import run_built
from codegen.checker.trial import prepare
from codegen.host.workloads import bind_workload
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.shaping.passes import fuse

SIZES = "tests: {a: {M: 40, K: 24, N: 32, dtype: bfloat16}}"
TWO_WEIGHTS = "x: float[M, K]; u: float[K, N]; v: float[K, N]"
GATED = "y[m, n] = sigmoid(sum(x[m, k] * u[k, n] for k in K)) * sum(x[m, k] * v[k, n] for k in K)"
BANDED_MAXIMUM = (
    "s[i, j] = sum(x[i, c] * w[j, c] for c in C) / 3 + t[i, j]\n"
    "y[i] = max((s[i, j] for j in range(max(i - 4, 0), min(i + 1, B))), default=0)"
)


def one_pass(spec, stage):
    return pass_of(bind_workload(spec, spec.tests["a"]), stage)


def kernels(spec, stage):
    one = one_pass(spec, stage)
    return fuse(one.op, one.variant, one.schedule("triton").fusion).clusters


def products(spec, stage):
    """How many each kernel of products has."""
    return [len(each.reductions) for each in kernels(spec, stage) if each.product]


@pytest.mark.parametrize("program", [by_default, Pass.late_program])
def test_products_that_meet_share_a_kernel_unless_both_are_saved(tmp_path, program):
    spec = spec_of(tmp_path, TWO_WEIGHTS, "y: float[M, N]", GATED, f"backward: [x]\n{SIZES}")
    assert [products(spec, stage) for stage in ("forward", "training", "backward")] == [[2], [1, 1], [2]]
    assert_right(spec, "triton", program)


def test_a_product_writes_the_next_ones_factor(tmp_path):
    formula = "h[m, n] = tanh(sum(x[m, k] * u[k, n] for k in K))\ny[m, k] = sum(h[m, n] * v[k, n] for n in N)"
    spec = spec_of(tmp_path, TWO_WEIGHTS, "y: float[M, K]", formula, SIZES.replace("K: 24", "K: 520"))
    assert all(each.product or each.pairs for each in kernels(spec, "forward"))
    assert_right(spec)


def test_a_sum_over_three_matrices_is_two_products(tmp_path):
    formula = "y[m, j] = sum(x[m, k] * u[k, n] * v[j, n] for k in K for n in N)"
    spec = spec_of(tmp_path, TWO_WEIGHTS, "y: float[M, K]", formula, f"backward: [u]\n{SIZES}")
    sums = [node for each in kernels(spec, "forward") for node in each.reductions]
    assert [len(node.indices) for node in sums] == [1, 1]
    assert_right(spec)


def banded_maximum(folder):
    more = "backward: [x]\ntests: {a: {A: 16, B: 17, C: 32}}"
    return spec_of(folder, "x: float[A, C]; w: float[B, C]; t: float[A, B]", "y: float[A]", BANDED_MAXIMUM, more)


def test_a_row_outside_a_band_reaches_no_gradient(tmp_path):
    spec, generator = banded_maximum(tmp_path), np.random.default_rng(0)
    x, w, t = (floats(generator.normal(size=shape)) for shape in ((16, 32), (17, 32), (16, 17)))
    w[16] = np.nan
    scores = np.where(np.tri(16, 16) - np.tri(16, 16, -5), x @ w[:16].T / 3 + t[:, :16], -np.inf)
    found = Runner(spec.path, "cuda").backward(x, w, t, d_y=floats(np.ones(16)))
    np.testing.assert_allclose(found["x"], w[scores.argmax(1)] / 3, rtol=1e-5)


def test_a_factor_finds_a_maximum_with_the_forwards_own_rounding(tmp_path):
    one = one_pass(banded_maximum(tmp_path), "backward")
    text = "\n".join(call.source.text for call in one.staged(one.program("triton")).calls)
    lines = [line for line in text.splitlines() if "#" not in line and re.search(r"\bs_sum\b.*3\.0", line)]
    assert lines and not any("s_sum / 3.0" in line for line in lines)


@on_kernel_targets
def test_a_column_whose_filter_leaves_no_term_is_zero_beside_nans(target, tmp_path):
    formula = "y[m, n] = sum(x[m, k] * u[k, n] for k in K if n > 3)"
    spec, nans = (
        spec_of(tmp_path, "x: float[M, K]; u: float[K, N]", "y: float[M, N]", formula),
        np.full((32, 32), np.nan),
    )
    found = Runner(spec.path, target)(floats(nans), floats(nans))
    assert not found[:, :4].any() and np.isnan(found[:, 4:]).all()


def test_a_file_reorders_an_upstream_gradient_that_is_left_out(tmp_path):
    pytest.importorskip("torch")
    formula = (
        "y[b, n, t] = sum(pad(x, 0)[b, k, t + r] * u[n, k, r] for k in K for r in 3)\ntwice[b, k, t] = 2 * x[b, k, t]"
    )
    more = "backward: [x]\ntests: {a: {B: 1, K: 16, N: 16, T: 16, dtype: bfloat16}}"
    outputs = "y: float[B, N, T]; twice: float[B, K, T]"
    spec = spec_of(tmp_path, "x: float[B, K, T]; u: float[N, K, 3]", outputs, formula, more)
    case = replace(workload_case(spec, spec.tests["a"]), absent=frozenset({"d_y"}))
    found = run_built(prepare(spec, case, 0), "triton", None if why_no_gpu() else 0)
    assert found.status == "passed", found.detail
