"""The type in which a product multiplies follows what its factors are made from."""

from dataclasses import replace

import pytest
from conftest import why_no_gpu
from running import on_kernel_targets, spec_of
from trials import assert_right, by_default

from codegen.checker.cases import workload_case
from codegen.checker.routes import run_built
from codegen.checker.trial import prepare
from codegen.host.workloads import bind_workload
from codegen.runtime.passes import Pass, pass_of

MATRICES = "x: float[M, K]; w: float[K, N]"
SIZES = "backward: [x, w]\ntests: {a: {M: 40, K: 24, N: 32, dtype: bfloat16}}"
FACTORS = {
    "float32 table": ("x[m, k] * table[m, k]", "float32"),
    "cast": ("cast(x[m, k] * table[m, k], bfloat16)", "bfloat16"),
    "cast like a tensor": ("cast(x[m, k] * table[m, k], dtype(x))", "bfloat16"),
    "condition": ("(x[m, k] if table[m, k] > 0 else 0)", "bfloat16"),
}


def operand_types(spec, stage):
    one = pass_of(bind_workload(spec, replace(spec.tests["a"], sizes=dict.fromkeys("MKN", 1024))), stage)
    kernels = [call.source.kernel for call in one.staged(one.program("cuda")).calls]
    return {each.factors.dtype for each in kernels if each.matrices}


def product_with(name, folder):
    formula = f"y[m, n] = sum({FACTORS[name][0]} * w[k, n] for k in K)"
    return spec_of(folder, f"{MATRICES}; table: float32[M, K]", "y: float[M, N]", formula, SIZES)


@pytest.mark.parametrize("name", FACTORS)
def test_a_float32_tensor_widens_a_product_only_if_a_factor_keeps_its_bits(name, tmp_path):
    assert operand_types(product_with(name, tmp_path), "forward") == {FACTORS[name][1]}


@pytest.mark.parametrize("program", [by_default, Pass.late_program])
@pytest.mark.parametrize("name", ["cast like a tensor", "condition"])
def test_products_beside_a_float32_tensor_are_right(name, program, tmp_path):
    assert_right(product_with(name, tmp_path), "triton", program)


def test_the_gradient_of_a_float32_loss_is_multiplied_in_16_bits(tmp_path):
    formula = "s[m, n] = sum(x[m, k] * w[k, n] for k in K)\ny[m] = logsumexp(s[m, n] for n in N)"
    spec = spec_of(tmp_path, MATRICES, "y: float32[M]", formula, SIZES)
    assert operand_types(spec, "backward") == {"bfloat16"}
    assert_right(spec)


@on_kernel_targets
@pytest.mark.parametrize(("name", "dtype"), [("float32 table", "bfloat16"), ("cast", "float32")])
def test_a_file_stores_a_factor_that_is_wider_or_narrower_than_its_tensors(name, dtype, target, tmp_path):
    pytest.importorskip("torch")
    spec = product_with(name, tmp_path)
    case = workload_case(spec, replace(spec.tests["a"], dtype=dtype))
    found = run_built(prepare(spec, case, 0), target, None if why_no_gpu() else 0)
    assert found.status == "passed", found.detail


def test_both_gradients_in_a_file_read_one_masked_upstream_gradient(tmp_path):
    spec = spec_of(tmp_path, MATRICES, "y: float[M, N]", "y[m, n] = relu(sum(x[m, k] * w[k, n] for k in K))", SIZES)
    one = pass_of(bind_workload(spec, spec.tests["a"]), "backward")
    assert [name for name in one.staged(one.late_program("cuda")).workspace if "packed" in name] == ["factor_packed"]


def test_the_checker_allows_for_a_computed_factor_of_a_chosen_matrix(tmp_path):
    formula = "y[m, n] = sum(silu(x[m, k]) * pad(w, 0)[kind[m], k, n] for k in K)"
    more = "draw: {kind: 'integers(0, E)'}\n" + SIZES.replace("M: 40", "M: 40, E: 2")
    assert_right(spec_of(tmp_path, "x: float[M, K]; w: float[E, K, N]; kind: int[M]", "y: float[M, N]", formula, more))


@pytest.mark.parametrize("rows", [3, 33])
def test_a_template_reads_a_factor_in_the_type_that_an_epilogue_stored(tmp_path, rows):
    inputs = "x: float[M, K]; w: float32[K, N]; u: float[N, K]"
    formula = "h[m, n] = sum(x[m, k] * w[k, n] for k in K)\ny[m, k] = sum(tanh(h[m, n]) * u[n, k] for n in N)"
    more = f"tests: {{a: {{M: {rows}, K: 32, N: 24, dtype: bfloat16}}}}"
    assert_right(spec_of(tmp_path, inputs, "y: float[M, K]", formula, more), "cuda", Pass.late_program)
