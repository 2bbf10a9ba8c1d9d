"""What one pass or call leaves for the next: saved values, the order of a group's axes, and cached programs."""

import numpy as np
import pytest
from conftest import why_no_gpu
from running import Runner, assert_close, floats, on_all_targets, on_kernel_targets, spec_of

from codegen.checker.cases import made_up_cases
from codegen.checker.routes import run_built
from codegen.checker.trial import prepare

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
    formula, more = "y[b] = sum(pad(x, 0)[b, k] for k in range(int(share * N)))", "params:\n  share: float\n"
    op = Runner(spec_of(tmp_path, "x: float[B, N]", "y: float[B]", formula, more).path, target)
    assert [op(np.ones((3, 1000), "float32"), share=share)[0] for share in (0.01, 0.75, 0.25)] == [10, 750, 250]
