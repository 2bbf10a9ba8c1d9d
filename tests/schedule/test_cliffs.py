"""Formulas that are slow if taken literally get kernels whose work is near the bound, and those are right."""

from dataclasses import replace

import numpy as np
import pytest
from running import SPECS, Runner, floats, shipped, spec_of
from trials import assert_right, by_default

from codegen.autodiff.passes import passes
from codegen.cli.build import cliffs
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.shaping.passes import fuse

ROWS = "x: float[B, T]", "y: float[B, T]"


def kernels(spec, workload, stage="training"):
    one = pass_of(bind_workload(spec, workload), stage)
    return fuse(one.op, one.variant, one.schedule("triton").fusion).clusters


@pytest.mark.parametrize(
    ("terms", "target", "program"),
    [
        ("range(t + 1)", "triton", by_default),
        ("T if s > t", "triton", Pass.late_program),
        ("range(t, T)", "cuda", by_default),
    ],
)
def test_a_sum_of_all_before_or_after_is_a_scan_and_so_is_its_gradient(tmp_path, terms, target, program):
    more = "backward: [x]\ntests: {a: {B: 2, T: 300}}"
    spec = spec_of(tmp_path, *ROWS, f"y[b, t] = sum(x[b, s] * x[b, s] for s in {terms})", more)
    for stage in ("training", "backward"):
        assert any(each.recurrence for each in kernels(spec, spec.tests["a"], stage))
    assert_right(spec, target, program)


def test_weights_that_data_chooses_are_multiplied_on_tensor_cores_and_need_no_atomics(tmp_path):
    inputs = "x: float[T, K]; w: float[E, N, K]; kind: int[T]"
    more = "backward: [x, w]\ndraw: {kind: 'integers(-1, E + 1)'}\n"
    more += "tests: {a: {T: 40, K: 24, N: 16, E: 3, dtype: bfloat16}}"
    spec = spec_of(
        tmp_path, inputs, "y: float[T, N]", "y[t, n] = sum(x[t, k] * pad(w, 0)[kind[t], n, k] for k in K)", more
    )
    found = [*kernels(spec, spec.tests["a"]), *kernels(spec, spec.tests["a"], "backward")]
    assert sum(bool(each.pairs and each.pairs.dtype) for each in found) == 3
    assert not any(store.atomic for each in found for store in each.stores)
    assert_right(spec)


def test_a_histogram_spreads_its_atomics_over_copies(tmp_path):
    formula = "y[k] = 0\nfor i in N:\n    y[int(floor(abs(x[i]) * 3))] += 1"
    spec = spec_of(tmp_path, "x: float[N]", "y: int[8]", formula, "tests: {a: {N: 2000}}")
    (target,) = {
        store.target for each in kernels(spec, spec.tests["a"], "forward") for store in each.stores if store.atomic
    }
    assert len(target.subscripts) == 2
    assert_right(spec, "cuda")


def test_packed_weights_are_unpacked_in_the_product(tmp_path):
    text = (SPECS / "int4_linear.yaml").read_text()
    (tmp_path / "packed.yaml").write_text(
        text.replace("tests:", "tests:\n  a: {B: [17], K: 128, N: 24, group: 64, dtype: bfloat16}")
    )
    spec = read_spec(tmp_path / "packed.yaml")
    (kernel,) = kernels(spec, spec.tests["a"], "forward")
    assert kernel.product
    assert_right(spec)


def test_a_window_is_compiled_in_without_static(tmp_path):
    formula = "y[n, o, t] = sum(pad(x, 0)[n, c, t * step + k] * w[o, c, k] for c in C for k in K)"
    more = "params: {step: int = 2}\nrequire: [step >= 1]"
    spec = spec_of(tmp_path, "x: float[N, C, T]; w: float[O, C, K]", "y: float[N, O, T // step]", formula, more)
    compiled_in = passes(spec.op({})).training.structural
    assert {"K", "step"} <= compiled_in and not {"N", "T"} & compiled_in


@pytest.mark.parametrize("exponent", ["-1.5", "1.5"])
def test_a_power_of_a_root_is_right_at_the_ends(tmp_path, exponent):
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", f"y[i] = x[i] ** {exponent}")
    x = floats([-np.inf, -2, -0.0, 0, 1e-20, 0.3, 7, 1e20, np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(Runner(spec.path, "cuda")(x), x ** float(exponent), rtol=1e-6)


def test_a_cliff_is_named_with_its_line(tmp_path):
    formula = "w[i, j] = sum(a[i, k] * b[j, k] for k in K)\ny[i] = sum(w[i, j] for j in N if w[i, j] > 0)"
    more = "workloads: {big: {N: 16384, K: 64, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "a: float[N, K]; b: float[N, K]", "y: float[N]", formula, more)
    (warning,) = cliffs(spec, spec.workloads["big"], "wgsl")
    assert "sample.yaml:8: warning" in warning and "times the lower bound" in warning and "`y`" in warning


@pytest.mark.parametrize("name", ["linear", "resize_bilinear", "embedding_bag"])
def test_a_kernel_near_its_bound_gets_no_warning(name):
    spec = shipped(name)
    assert not cliffs(spec, next(iter(spec.workloads.values())), "triton")


def test_sparse_rows_get_no_warning(tmp_path):
    formula = "y[n, d] = sum(x[e, d] for e in range(clamp(start[n], 0, E), clamp(stop[n], 0, E)))"
    more = "backward: [x]\nworkloads: {big: {N: 100000, E: 1000000, D: 256}}"
    spec = spec_of(tmp_path, "x: float[E, D]; start: int[N]; stop: int[N]", "y: float[N, D]", formula, more)
    assert not cliffs(spec, spec.workloads["big"], "triton")


def test_a_factor_made_of_pairs_of_rows_is_not_copied(tmp_path):
    formula = "y[i, c] = sum(exp(-abs(a[i] - a[j])) * v[j, c] for j in N)"
    more = "tests: {a: {N: 40, C: 24, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "a: float[N]; v: float[N, C]", "y: float[N, C]", formula, more)
    (kernel,) = kernels(spec, spec.tests["a"], "forward")
    assert kernel.product
    assert_right(spec)


def test_a_dear_value_that_a_long_axis_shares_is_stored(tmp_path):
    formula = "w[b] = a[b] ** p * abs(a[b] - 1) ** (p + 0.1) * atan(a[b])\ny[b, t] = w[b] * x[b, t]"
    more = "params: {p: float = 0.3}\ntests: {a: {B: 3, T: 40}}\ndraw: {a: 'uniform(0.1, 2)'}"
    spec = spec_of(tmp_path, "x: float[B, T]; a: float[B]", "y: float[B, T]", formula, more)
    assert [each.name for each in kernels(spec, spec.tests["a"], "forward")] == ["w", "y"]
    assert_right(spec)


def test_a_few_places_of_long_rows_take_little_memory():
    spec = shipped("top_k_router")
    one = pass_of(bind_workload(spec, replace(spec.workloads["moe"], sizes={"N": 4, "E": 2**17})), "forward")
    views = one.staged(one.program("triton")).views
    assert max(np.prod(view.shape) for name, view in views.items() if name != "logits") <= 2**17 // 8
