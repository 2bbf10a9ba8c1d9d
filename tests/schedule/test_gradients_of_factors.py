"""A product's gradients are products too, however its factors are read or computed."""

import pytest
from running import spec_of
from trials import ROUTES, assert_right, kernels

from codegen.host.workloads import bind_workload
from codegen.runtime.executors import compile_for
from codegen.runtime.passes import pass_of

IMAGE = "x: float[B, C, H, W]; w: float[O, C, 3, 3]"
REFLECT = "def reflect(i, n):\n    return n - 1 - abs(n - 1 - abs(i))\n"
BY_CASES = "def reflect(i, n):\n    return clamp(-i if i < 0 else 2 * n - 2 - i if i >= n else i, 0, n - 1)\n"


def work_outside_products(spec, stage="backward"):
    """The most axes that a kernel has which is no product."""
    return max(len(each.axes) for each in kernels(spec, spec.tests["a"], stage) if not each.factors)


@ROUTES
@pytest.mark.parametrize(
    ("helper", "read"),
    [
        ("", "x[b, c, (i + r - 1) % H, (j + s - 1) % W]"),
        (REFLECT, "x[b, c, reflect(i + r - 1, H), reflect(j + s - 1, W)]"),
        (BY_CASES, "x[b, c, reflect(i + r - 1, H), reflect(j - s + 1, W)]"),
        ("", "pad(x, 0.5)[b, c, max(2 * i + r - 2, 0), j + 2 * s - 2]"),
        ("", "silu(x[b, c, clamp(i + r - 1, 0, H - 1), clamp(j + s - 1, 0, W - 1)])"),
    ],
    ids=["wrapped", "reflected", "reflected by cases", "causal and strided", "computed"],
)
def test_a_window_that_bends_reads_a_padded_tensor(tmp_path, helper, read, target, program):
    forward = f"{helper}y[b, o, i, j] = sum({read} * w[o, c, r, s] for c in C for r in 3 for s in 3)"
    more = "require: [H >= 2, W >= 2]\nbackward: [x, w]\ntests: {a: {B: 2, C: 16, O: 16, H: 3, W: 5, dtype: bfloat16}}"
    spec = spec_of(tmp_path, IMAGE, "y: float[B, O, H, W]", forward, more)
    assert sum(bool(each.product) for each in kernels(spec, spec.tests["a"], "backward")) == 2
    assert_right(spec, target, program)


def test_a_bent_window_may_run_along_an_axis_of_a_computed_length(tmp_path):
    forward = "up[b, c, t: 2 * T] = x[b, c, t // 2]\n"
    forward += "y[b, o, t] = sum(up[b, c, max(t + k - 2, 0)] * w[o, c, k] for c in C for k in 3)"
    more = "backward: [x, w]\ntests: {a: {B: 2, C: 16, O: 16, T: 5}}"
    assert_right(spec_of(tmp_path, "x: float[B, C, T]; w: float[O, C, 3]", "y: float[B, O, 2 * T]", forward, more))


@ROUTES
def test_a_gathered_factor_takes_one_atomic_for_each_of_its_elements(tmp_path, target, program):
    forward = "y[n, f] = sum(pad(x, 0)[row[n], d] * w[d, f] for d in D)"
    more = (
        "backward: [x, w]\ndraw: {row: 'integers(-1, T + 1)'}\ntests: {a: {T: 9, N: 20, D: 16, F: 24, dtype: bfloat16}}"
    )
    spec = spec_of(tmp_path, "x: float[T, D]; row: int[N]; w: float[D, F]", "y: float[N, F]", forward, more)
    assert work_outside_products(spec) == 2
    assert_right(spec, target, program)


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_a_scatter_adds_up_along_an_axis_that_its_target_lacks(tmp_path, target):
    forward = "y[r: R] = 0\nfor n in N:\n    for k in K:\n        if x[n, k] > 0 and at[n] != 2:\n"
    forward += "            y[at[n]] += x[n, k] * like[0]"
    more = "require: [R >= 1]\nbackward: [x]\ndraw: {at: 'integers(-1, R + 1)'}\ntests: {a: {N: 30, K: 9, R: 5}}"
    assert_right(spec_of(tmp_path, "x: float[N, K]; at: int[N]; like: float[R]", "y: float[R]", forward, more), target)


@ROUTES
def test_a_factor_that_spreads_a_read_over_a_summed_axis(tmp_path, target, program):
    forward = "y[b, o] = sum(w[o, i, g] * cos(g * x[b, i]) for i in I for g in G)"
    more = "backward: [x, w]\ntests: {a: {B: 17, I: 6, G: 8, O: 16, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "x: float[B, I]; w: float[O, I, G]", "y: float[B, O]", forward, more)
    assert sum(bool(each.product) for each in kernels(spec, spec.tests["a"], "backward")) == 2
    assert_right(spec, target, program)


@ROUTES
def test_a_difference_of_a_neighbour_and_its_centre(tmp_path, target, program):
    forward = "y[n, k, o] = sum(w[o, c] * (pad(x, 0)[near[n, k], c] - x[n, c]) for c in C)"
    more = "backward: [x, w]\ndraw: {near: 'integers(0, N)'}\ntests: {a: {N: 7, K: 5, C: 16, O: 16, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "x: float[N, C]; near: int[N, K]; w: float[O, C]", "y: float[N, K, O]", forward, more)
    assert work_outside_products(spec) == 3
    assert_right(spec, target, program)


def test_a_reflected_window_is_read_in_vectors_by_triton(tmp_path):
    forward = REFLECT + "y[b, o, i, j] = sum(x[b, c, reflect(i + r - 1, H), (j + s) % W] * w[o, c, r, s]"
    forward += " for c in C for r in 3 for s in 3)"
    more = "require: [H >= 2]\nstatic: [C]\ntests: {a: {B: 8, C: 64, O: 64, H: 32, W: 32, dtype: bfloat16}}"
    spec = spec_of(tmp_path, IMAGE, "y: float[B, O, H, W]", forward, more)
    one = pass_of(bind_workload(spec, spec.tests["a"]), "forward")
    (compiled,) = compile_for("triton", one.staged(one.program("triton")).calls[-1:], "sm_90")
    assert "cp.async" in compiled.assembly and "ld.global.b16" not in compiled.assembly


def test_a_dear_factor_is_computed_once_and_not_for_each_tile(tmp_path):
    forward = "y[b, o] = sum(w[o, i, g] * cos(g * acos(tanh(x[b, i]))) for i in I for g in G)"
    more = "tests: {a: {B: 17, I: 6, G: 8, O: 16, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "x: float[B, I]; w: float[O, I, G]", "y: float[B, O]", forward, more)
    assert "x" not in {load.tensor for load in kernels(spec, spec.tests["a"], "forward")[-1].loads}
    assert_right(spec)


def test_a_stored_value_whose_maximum_the_backward_looks_for_is_exact(tmp_path):
    forward = "h[n, d] = silu(sum(x[n, c] * w[c, d] for c in C)) * sum(x[n, c] * v[c, d] for c in C)\n"
    forward += "y[b: N // 4, d] = max(pad(h, 0)[4 * b + j, d] for j in 5)"
    more = "backward: [x]\ntests: {a: {N: 64, C: 32, D: 32, dtype: bfloat16}}"
    inputs = "x: float[N, C]; w: float[C, D]; v: float[C, D]"
    assert_right(spec_of(tmp_path, inputs, "y: float[N // 4, D]", forward, more), "cuda")


def test_a_factor_that_is_one_number_wherever_it_is_not_zero(tmp_path):
    forward = "y[i: N, o] = sum((tanh(s[0]) if j <= i + 2 else 0) * w[j, o] for j in N)"
    more = "tests: {a: {N: 32, O: 32, dtype: bfloat16}}"
    assert_right(spec_of(tmp_path, "s: float[1]; w: float[N, O]", "y: float[N, O]", forward, more))


@pytest.mark.parametrize("name", ["j", "i2"])
def test_a_copy_of_a_factor_mistakes_no_index_for_its_own(tmp_path, name):
    term = f"x[m, min({name}, m), c] * w[n, {name}, c] for {name} in C for c in C if {name} < k[n]"
    more = "require: [M <= C]\ndraw: {k: 'integers(0, C // 2)'}\ntests: {a: {M: 16, N: 16, C: 16}}"
    inputs = "x: float[M, C, C]; w: float[N, C, C]; k: int[N]"
    assert_right(spec_of(tmp_path, inputs, "y: float[N, M]", f"y[n, m] = sum({term})", more))
