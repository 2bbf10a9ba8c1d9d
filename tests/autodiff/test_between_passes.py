"""What one pass or call leaves for the next: saved values, the order of a group's axes, and cached programs."""

import numpy as np
import pytest
from conftest import why_no_gpu
from running import Runner, assert_close, floats, on_all_targets, on_kernel_targets, spec_of
from spec_files import write_spec

from codegen.checker.cases import Case, made_up_cases
from codegen.checker.routes import run_built
from codegen.checker.trial import prepare
from codegen.host.views import View

DERIVED = "backward: [x]\n"


@on_all_targets
@pytest.mark.parametrize("output", ["float32", "float64"])
def test_the_gradient_finds_a_maximum_that_float32_rounds(output, target, tmp_path):
    spec = spec_of(tmp_path, "x: float[N]", f"y: {output}[]", "y = max(x[k] * 0.1 for k in N)", DERIVED)
    found = Runner(spec.path, target).backward(floats([1, 3, 2]), d_y=np.ones((), output))
    assert_close(found["x"], [0, 0.1, 0])


@on_all_targets
def test_a_saved_value_with_two_groups(target, tmp_path):
    formula = "y[*i] = min(sum((x[*i, d] - other[*j, d]) ** 2 for d in D) for j in C)"
    spec = spec_of(tmp_path, "x: float[*A, D]; other: float[*C, D]", "y: float[*A]", formula, DERIVED)
    x, other = np.random.default_rng(0).standard_normal((2, 3, 2, 6)).astype("float32")
    gaps = x[:, :, None] - other.reshape(6, 6)
    nearest = np.take_along_axis(gaps, (gaps**2).sum(-1).argmin(-1)[..., None, None], 2)[:, :, 0]
    found = Runner(spec.path, target).backward(x, np.asfortranarray(other), d_y=np.ones((3, 2), "float32"))
    assert_close(found["x"], 2 * nearest)


@on_all_targets
def test_the_first_of_a_group_is_the_first_in_row_major_order(target, tmp_path):
    spec = spec_of(tmp_path, "x: float[*B]", "y: float[]", 'y = max((x[*b] for b in B), ties="first")', DERIVED)
    x = np.asfortranarray(floats([[0, 1, 0], [1, 0, 0]]))
    assert Runner(spec.path, target).backward(x, d_y=floats(1))["x"].tolist() == [[0, 1, 0], [0, 0, 0]]


@on_kernel_targets
def test_built_files_save_a_value_that_has_one_group_twice(target, tmp_path):
    pytest.importorskip("torch")
    formula = "y[*i] = logsumexp(sum(x[*i, d] * x[*j, d] for d in D) for j in A)"
    spec = spec_of(tmp_path, "x: float[*A, D]", "y: float[*A]", formula, DERIVED)
    (case,) = [each for each in made_up_cases(spec, shrink=128)[0] if each.name == "scattered"]
    found = run_built(prepare(spec, case, 0), target, None if why_no_gpu() else 0)
    assert found.status == "passed", found.detail


@on_kernel_targets
def test_a_float_param_may_lengthen_a_range(target, tmp_path):
    formula = "width = int(share * N)\ny[b] = sum(pad(x, 0)[b, k] for k in range(width))"
    more = "params:\n  share: float\n"
    op = Runner(spec_of(tmp_path, "x: float[B, N]", "y: float[B]", formula, more).path, target)
    assert [op(np.ones((3, 1000), "float32"), share=share)[0] for share in (0.01, 0.75, 0.25)] == [10, 750, 250]


@on_all_targets
def test_a_wanted_gradient_may_read_one_that_is_not(target, tmp_path):
    backward = "backward: |\n  d_x[n, k] = sum(d_y[n, m] * w[k, m] for m in M)\n  d_s[k] = sum(d_x[n, k] for n in N)\n"
    inputs = "x: float[N, K]; s: float[K]; w: float[K, M]"
    spec = spec_of(tmp_path, inputs, "y: float[N, M]", "y[n, m] = sum((x[n, k] + s[k]) * w[k, m] for k in K)", backward)
    x, s, w, d_y = (np.ones(shape, "float32") for shape in ((20, 17), 17, (17, 18), (20, 18)))
    assert (Runner(spec.path, target).backward(x, s, w, d_y=d_y, wrt=["s"])["s"] == 360).all()


@on_all_targets
def test_a_missing_gradient_of_a_strided_output_in_place_is_zero(target, tmp_path):
    more = "inplace:\n  y: total\n" + DERIVED
    spec = spec_of(tmp_path, "total: float[N]; x: float[N]", "y: float[N]", "y[n] = total[n] + x[n]", more)
    op, total = Runner(spec.path, target), np.ones((8, 16), "float32")[:, 0]
    assert op.backward(total, floats(range(8)))["x"].tolist() == [0] * 8
    (prepared,) = op.op._prepared.values()
    assert prepared.bound.allocated["d_y"].strides == (1,)


def test_the_c_api_casts_to_the_dtype_of_the_input_that_is_named(tmp_path):
    spec = spec_of(tmp_path, "x: float[N]; w: float[N]", "y: float[N]", "y[n] = cast(x[n], dtype(w))")
    inputs = {"x": View((8,), (1,), "float32"), "w": View((8,), (1,), "bfloat16")}
    found = run_built(prepare(spec, Case("mixed", inputs, {}, {}), 0), "cuda", None if why_no_gpu() else 0)
    assert found.status == "passed", found.detail


@on_kernel_targets
def test_a_written_gradient_that_needs_no_upstream_is_still_written(target, tmp_path):
    forward, backward = (
        "s[i] = sum(w[i, k] for k in K)\ny[i] = x[i] * s[i]",
        "|; d_x[i] = sum(s[i] * w[i, k] for k in K)",
    )
    op = Runner(write_spec(tmp_path, forward, "x: float[N]; w: float[N, K]", backward=backward), target)
    assert op.backward(floats([1, 2]), np.ones((2, 5), "float32"), d_y=floats([1, 1]))["x"].tolist() == [25, 25]


@pytest.mark.parametrize("size", [9, 40])
def test_numpy_finds_a_maximum_of_sums_however_it_cuts_the_work(size, tmp_path):
    terms = "x[(i + j) % N, b] * w[k, a, b] for a in N for b in N"
    formula = f"y[i, j] = max((sum({terms}) for k in range(min(j + 1, 2))), default=0.0)"
    spec = spec_of(tmp_path, "x: float[N, N]; w: float[2, N, N]", "y: float[10, N]", formula, DERIVED)
    chance, op = np.random.default_rng(0), Runner(spec.path, "numpy")
    x, w = chance.normal(size=(size, size)), chance.normal(size=(2, size, size))
    # Each result is linear in x, so the gradient gives it back.
    np.testing.assert_allclose(np.sum(op.backward(x, w, d_y=np.ones((10, size)))["x"] * x), op(x, w).sum())
