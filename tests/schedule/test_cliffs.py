"""Formulas that are slow if taken literally get kernels whose work is near the bound, and those are right."""

from dataclasses import replace

import numpy as np
import pytest
from running import ROOT, SPECS, Runner, floats, shipped, spec_at, spec_of
from trials import ROUTES, assert_right, by_default, kernels

from codegen.autodiff.passes import passes
from codegen.checker.cases import workload_case
from codegen.checker.routes import run_loaded
from codegen.checker.trial import prepare
from codegen.cli.build import cliffs
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.runtime.passes import Pass, pass_of

ROWS = "x: float[B, T]", "y: float[B, T]"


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


@pytest.mark.parametrize(("target", "program"), [("cuda", by_default), ("triton", Pass.late_program)])
def test_the_gradient_of_blocks_that_a_table_picks_is_a_product_before_its_atomics(target, program):
    spec = spec_at(ROOT / "tests/specs/found/block_sparse_attention.yaml")
    found = kernels(spec, spec.tests["blocks"], "backward")
    scatters = [store for each in found for store in each.stores if store.atomic]
    assert sum(bool(each.product) for each in found) == 4
    assert {index.name for store in scatters for index in store.indices} == {"b", "h", "i_outer", "n", "j", "d"}
    assert_right(spec, target, program, spec.tests["blocks"])


def test_a_factor_that_a_table_gathers_is_copied_along_its_rows():
    spec = spec_at(ROOT / "tests/specs/found/block_sparse_attention.yaml")
    case = replace(workload_case(spec, spec.tests["narrow"]), checks=("inference",))
    assert kernels(spec, spec.tests["narrow"], "forward")[0].product.along_k == (True, True)
    assert run_loaded(prepare(spec, case, 0), "cuda", None).status == "passed"


@ROUTES
def test_a_ragged_last_tile_adds_only_its_own_elements(tmp_path, target, program):
    formula = "y[t, c] = x[t] * pad(colour, 0)[ids[t // 8], c]"
    more = "backward: [colour]\ntests: {a: {T: 29, G: 5, C: 3}}"
    spec = spec_of(
        tmp_path, "x: float[T]; colour: float[G, C]; ids: int[(T + 7) // 8]", "y: float[T, C]", formula, more
    )
    (store,) = (store for each in kernels(spec, spec.tests["a"], "backward") for store in each.stores if store.atomic)
    assert [index.name for index in store.indices] == ["t_outer", "c"]
    assert_right(spec, target, program)


@ROUTES
def test_the_gradient_of_an_upsampled_window_needs_no_atomics(tmp_path, target, program):
    formula = "y[c, i] = sum(w[a, i] * pad(x, 0)[c, i // up + a - k // 2] for a in k)"
    more = "params: {k: int = 5, up: int = 2}\nbackward: [x, w]\ntests: {a: {C: 3, H: 11}}"
    spec = spec_of(tmp_path, "x: float[C, H]; w: float[k, H * up]", "y: float[C, H * up]", formula, more)
    assert not any(store.atomic for each in kernels(spec, spec.tests["a"], "backward") for store in each.stores)
    assert_right(spec, target, program)


def test_a_count_of_the_thresholds_passed_is_not_stored(tmp_path):
    formula = "code[i] = sum(x[i] > edges[t] for t in 15)\ny[j] = code[2 * j] | code[2 * j + 1] << 4"
    spec = spec_of(tmp_path, "x: float[2 * N]; edges: float[15]", "y: uint8[N]", formula, "tests: {a: {N: 37}}")
    assert len(kernels(spec, spec.tests["a"], "forward")) == 1
    assert_right(spec)


@pytest.mark.parametrize(
    ("factor", "dtype"),
    [
        ("x[m, k] - int(floor(x[m, k]))", "bfloat16"),
        ("cast(x[m, k] * count[k], dtype(x))", "bfloat16"),
        ("x[m, k] * count[k]", "float32"),
    ],
)
def test_only_an_integer_that_is_read_keeps_a_product_in_float32(tmp_path, factor, dtype):
    formula, more = (
        f"y[m, n] = sum(({factor}) * w[n, k] for k in K)",
        "tests: {a: {M: 20, N: 24, K: 32, dtype: bfloat16}}",
    )
    spec = spec_of(tmp_path, "x: float[M, K]; w: float[N, K]; count: int[K]", "y: float[M, N]", formula, more)
    assert kernels(spec, spec.tests["a"], "forward")[-1].product.dtype == dtype
    assert_right(spec)


def test_the_warning_says_when_a_product_is_in_float32(tmp_path):
    formula = "y[m, n] = sum(x[m, k] * (w[n, k] * scale[n, k // 64]) for k in K)"
    inputs = "x: float[M, K]; w: float[N, K]; scale: float32[N, (K + 63) // 64]"
    spec = spec_of(
        tmp_path, inputs, "y: float[M, N]", formula, "workloads: {a: {M: 4096, N: 4096, K: 4096, dtype: bfloat16}}"
    )
    (warning,) = cliffs(spec, spec.workloads["a"], "triton")
    assert "`cast`" in warning


@pytest.mark.parametrize("weight", ["exp(s[i, j] - z[i])", "sigmoid(s[i, j])"])
@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_a_mean_of_the_rows_of_a_fold_stores_no_pairs(tmp_path, weight, target):
    forward = "s[i, j] = sum(q[i, e] * k[j, e] for e in D) / 6\nz[i] = logsumexp(s[i, j] for j in N)\n"
    forward += f"p[i, d] = sum({weight} * k[j, d] for j in N)\ny[d] = mean(p[i, d] for i in N)"
    more = "backward: [q, k]\ntests: {a: {N: 40, D: 16, dtype: bfloat16}}\n"
    more += "workloads: {a: {N: 8192, D: 64, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "q: float[N, D]; k: float[N, D]", "y: float[D]", forward, more)
    assert not list(cliffs(spec, spec.workloads["a"], target))
    assert_right(spec, target)
