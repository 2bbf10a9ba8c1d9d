"""Work that a kernel leaves out: the dear side of a select that no lane takes, and repeats of a long division."""

import pytest
from running import spec_of
from trials import ROUTES, assert_right, kernels

from codegen.host.workloads import bind_workload
from codegen.runtime.passes import pass_of
from codegen.tiles.kernel import Branch, statements

DEAR = "(abs(x[i]) + 1) ** y[j] + (abs(y[j]) + 1) ** x[i] + atan2(x[i], y[j]) + (abs(x[i] * y[j]) + 1) ** 0.3"


def guards(spec):
    program = pass_of(bind_workload(spec, spec.tests["a"]), "forward").program("triton")
    branches = [each for kernel in program.sources for each in statements(kernel.body) if isinstance(each, Branch)]
    return [each for each in branches if each.condition.free]


@pytest.mark.parametrize("target", ["triton", "cuda", "wgsl"])
@pytest.mark.parametrize("least", [-9, 1.5, 9])
def test_a_dear_side_is_right_whether_all_lanes_take_it_or_some_or_none(tmp_path, least, target):
    forward = f"z[i, j] = {DEAR} if x[i] + y[j] > {least} else y[j]"
    more = "backward: [x, y]\ntests: {a: {N: 37, M: 72}}"
    spec = spec_of(tmp_path, "x: float[N]; y: float[M]", "z: float[N, M]", forward, more)
    assert guards(spec)
    assert_right(spec, target)


@ROUTES
def test_a_guard_inside_a_reduction(tmp_path, target, program):
    forward = f"z[i] = sum({DEAR} if x[i] * y[j] > 2 else 0 for j in M)"
    spec = spec_of(tmp_path, "x: float[N]; y: float[M]", "z: float[N]", forward, "tests: {a: {N: 5, M: 3000}}")
    assert guards(spec)
    assert_right(spec, target, program)


def test_a_side_that_is_needed_elsewhere_or_is_cheap_gets_no_guard(tmp_path):
    forward = f"t[i, j] = {DEAR}\n"
    forward += "z[i, j] = (t[i, j] if x[i] > y[j] else 0) + t[i, j] + (exp(x[i] * y[j]) if y[j] > x[i] else 0)"
    assert not guards(
        spec_of(tmp_path, "x: float[N]; y: float[M]", "z: float[N, M]", forward, "tests: {a: {N: 5, M: 8}}")
    )


def test_a_division_by_data_is_not_repeated_along_a_row(tmp_path):
    forward = "q[n] = a[n] // b[n]\ny[n, d] = x[n, d] * q[n]"
    more = "tests: {a: {N: 5, D: 512}}"
    spec = spec_of(tmp_path, "x: float[N, D]; a: int[N]; b: int[N]", "y: float[N, D]", forward, more)
    assert [each.name for each in kernels(spec, spec.tests["a"], "forward")] == ["q", "y"]
    assert_right(spec)
