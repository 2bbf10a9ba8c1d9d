"""Formulas whose matrix products do not stand out still reach the tensor cores, and their kernels are right."""

from dataclasses import replace

import pytest
from running import ROOT, spec_at, spec_of
from trials import ROUTES, assert_right, kernels, verdict

from codegen.checker.cases import made_up_cases, workload_case
from codegen.host.workloads import bind_workload
from codegen.runtime.passes import Pass, pass_of


def formula(name):
    (path,) = (ROOT / "benchmarks/formulas/specs").glob(f"*/{name}.yaml")
    return spec_at(path)


def sized(spec, **sizes):
    model = spec.workloads["model"]
    return replace(model, sizes=model.sizes | sizes)


@ROUTES
def test_a_row_for_each_distance_is_a_product_of_its_own(target, program):
    spec = formula("relative_attention")
    assert [bool(each.factors) for each in kernels(spec, sized(spec))] == [True, True]
    assert_right(spec, target, program, sized(spec, B=1, H=1, T=19, D=16))


@pytest.mark.parametrize("distance", ["i + j", "j - i + N", "2 * j - i", "i - j"])
def test_distances_that_leave_the_table_read_its_padding(tmp_path, distance):
    forward = f"y[i, j] = sum(a[i, k] * pad(table, 1)[{distance}, k] for k in K) * b[j]"
    more = "backward: [a, table]\ntests: {a: {N: 11, M: 7, R: 13, K: 9}}"
    spec = spec_of(tmp_path, "a: float[N, K]; table: float[R, K]; b: float[M]", "y: float[N, M]", forward, more)
    assert_right(spec)


@ROUTES
def test_a_sum_of_products_is_a_product_for_each_term(tmp_path, target, program):
    inputs = "a: float[M, K]; b: float[K, N]; c: float[M, K]; d: float[K, N]"
    forward = "y[m, n] = sum(a[m, k] * b[k, n] - c[m, k] * d[k, n] for k in K)"
    more = "backward: [a, d]\ntests: {a: {M: 20, K: 24, N: 17, dtype: bfloat16}}"
    spec = spec_of(tmp_path, inputs, "y: float[M, N]", forward, more)
    assert all(each.factors for each in kernels(spec, spec.tests["a"]) if each.reduced)
    assert_right(spec, target, program)


@ROUTES
def test_pages_and_their_slots_are_one_loop_that_stops_at_the_length(target, program):
    spec = formula("paged_decode")
    (rows,) = [each for each in kernels(spec, sized(spec)) if each.pairs]
    assert rows.factors and len(rows.reduced) == 1
    assert_right(spec, target, program, sized(spec, B=2, H=1, G=3, D=16, P=7, S=6, M=5))


@pytest.mark.parametrize("target", ["triton", "cuda"])
@pytest.mark.parametrize(
    "factor", ["pad(h, 0)[{}]", "pad(h, 0.5)[{}]", "exp(pad(x, 0)[{}])", "exp(pad(x, 0)[{}]) * pad(h, 0)[{}]"]
)
def test_a_computed_factor_under_a_window_keeps_its_padding(tmp_path, factor, target):
    forward = "h[n, c, t] = silu(x[n, c, t]) + 1\n"
    forward += f"y[n, o, t] = sum({factor.replace('{}', 'n, c, t + k - 1')} * w[o, c, k] for c in C for k in 3)"
    more = "tests: {a: {N: 2, C: 16, T: 12, O: 16, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "x: float[N, C, T]; w: float[O, C, 3]", "y: float[N, O, T]", forward, more)
    assert kernels(spec, spec.tests["a"], "forward")[-1].product
    assert_right(spec, target)


@ROUTES
def test_scales_of_a_result_stay_out_of_its_factors(target, program):
    spec = formula("modulated_conv")
    assert_right(spec, target, program, sized(spec, N=2, C=16, H=3, W=4, O=16))


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_programs_share_the_batch_of_a_bias_gradient(target):
    spec = formula("window_attention")
    workload = sized(spec, B=17, H=1, N=9, D=16, R=5)
    one = pass_of(bind_workload(spec, workload), "backward")
    assert any(kernel.name.endswith("_finish") for kernel in one.program(target).sources)
    assert_right(spec, target, workload=workload)


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_scatters_to_one_place_take_one_atomic(tmp_path, target):
    forward = "row[n, d] = pad(table, 0)[at[n], d]\n"
    forward += "y[n] = sum(row[n, d] * x[n, d] for d in D) + sum(sin(pad(table, 0)[at[n], d]) for d in D if d > 2)"
    more = "backward: [table]\ndraw: {at: 'integers(-1, R + 1)'}\ntests: {a: {N: 40, R: 5, D: 8}}"
    spec = spec_of(tmp_path, "table: float[R, D]; at: int[N]; x: float[N, D]", "y: float[N]", forward, more)
    assert sum(store.atomic for each in kernels(spec, spec.tests["a"], "backward") for store in each.stores) == 1
    assert_right(spec, target)


def test_a_select_of_minus_infinity_bounds_the_loop_of_a_logsumexp(tmp_path):
    forward = "y[i] = logsumexp(sum(a[i, k] * a[j, k] for k in K) if j <= i else -inf for j in N)"
    more = "backward: [a]\ntests: {a: {N: 70, K: 16, dtype: bfloat16}}"
    spec = spec_of(tmp_path, "a: float[N, K]", "y: float[N]", forward, more)
    (kernel,) = kernels(spec, spec.tests["a"])
    assert kernel.pairs.m in kernel.pairs.span.stop.free
    assert_right(spec)


@ROUTES
def test_scatters_over_the_same_edges_share_their_reads(target, program):
    spec = formula("gated_edges")
    for stage in ("training", "backward"):
        assert sum(any(store.atomic for store in each.stores) for each in kernels(spec, sized(spec), stage)) == 1
    assert_right(spec, target, program, sized(spec, N=5, E=23, D=12))


@pytest.mark.parametrize("target", ["triton", "cuda"])
@pytest.mark.parametrize("unwanted", [{"d_key"}, {"d_query", "d_key", "d_value"}])
def test_a_file_may_be_asked_for_only_some_of_the_scatters_in_a_kernel(unwanted, target):
    spec = formula("gated_edges")
    case = replace(workload_case(spec, sized(spec, N=5, E=23, D=12)), absent=frozenset(unwanted))
    found = verdict(spec, case, target, Pass.late_program)
    assert found.status == "passed", found.detail


def test_a_scatter_that_reads_another_waits_for_it(tmp_path):
    forward = "a[n: N] = 0\nfor e in E:\n    a[at[e]] += x[e]\n"
    forward += "y[n: N] = 0\nfor e in E:\n    y[at[e]] += x[e] * pad(a, 0)[at[e]]"
    more = "backward: [x]\ndraw: {at: 'integers(0, N)'}\ntests: {a: {N: 4, E: 300}}"
    assert_right(spec_of(tmp_path, "x: float[E]; at: int[E]; like: float[N]", "y: float[N]", forward, more), "cuda")


@ROUTES
def test_a_sum_over_heads_of_rectified_scores_stores_none_of_them(target, program):
    spec = formula("lightning_indexer")
    assert all(each.pairs for stage in ("training", "backward") for each in kernels(spec, sized(spec), stage))
    assert_right(spec, target, program, sized(spec, T=3, S=20, H=18, D=16))


@pytest.mark.parametrize(
    ("name", "case"),
    [("window_attention", "whole-tiny"), ("lightning_indexer", "under"), ("mask_matching_cost", "under")],
)
def test_tiny_norms_and_float16_factors_pass_the_checker(name, case):
    spec = formula(name)
    (chosen,) = (each for each in made_up_cases(spec, None, 16, True)[0] if each.name == case)
    found = verdict(spec, chosen, "triton")
    assert found.status == "passed", found.detail


@ROUTES
@pytest.mark.parametrize("total", ["{}", "whole[m, n]"])
def test_a_product_of_bytes_that_becomes_a_float_takes_tensor_cores(tmp_path, total, target, program):
    product = "sum(q[m, k] * w[n, k] for k in K)"
    forward = f"q[m, k] = cast(40 * x[m, k], int8)\nwhole[m, n] = {product}\ny[m, n] = {total.format(product)} * s[n]"
    more = "backward: [s]\ndraw: {w: 'integers(-128, 128)'}\ntests: {a: {M: 17, N: 16, K: 40}}"
    spec = spec_of(tmp_path, "x: float[M, K]; w: int8[N, K]; s: float[N]", "y: float[M, N]", forward, more)
    assert [each.product.dtype for each in kernels(spec, spec.tests["a"]) if each.reduced] == ["float16"]
    assert_right(spec, target, program)


def test_a_product_of_wider_integers_stays_exact(tmp_path):
    forward = "y[m, n] = 0.5 * sum(a[m, k] * b[n, k] for k in K)"
    more = "tests: {a: {M: 17, N: 16, K: 40}}"
    spec = spec_of(tmp_path, "a: int16[M, K]; b: int8[N, K]", "y: float32[M, N]", forward, more)
    assert not any(each.product for each in kernels(spec, spec.tests["a"], "forward"))


@ROUTES
@pytest.mark.parametrize("heads", [6, 5])
def test_heads_that_share_their_keys_are_the_rows_of_a_tile(tmp_path, heads, target, program):
    forward = "s[b, h, j] = sum(q[b, h, d] * pad(k, 0)[b, h // size, j, d] for d in D) / 4\n"
    forward += "z[b, h] = logsumexp(s[b, h, j] for j in S if j < n[b])\n"
    forward += "y[b, h, d] = sum(exp(s[b, h, j] - z[b, h]) * pad(v, 0)[b, h // size, j, d] for j in S if j < n[b])"
    more = "params: {size: int = 3}\nrequire: [size >= 1]\nbackward: [q, k, v]\ndraw: {n: 'integers(1, S + 1)'}\n"
    more += f"tests: {{a: {{B: 2, H: {heads}, KH: 2, S: 37, D: 16, dtype: bfloat16}}}}"
    inputs = "q: float[B, H, D]; k: float[B, KH, S, D]; v: float[B, KH, S, D]; n: int[B]"
    spec = spec_of(tmp_path, inputs, "y: float[B, H, D]", forward, more)
    assert [
        bool(each.pairs and each.factors) for each in kernels(spec, spec.tests["a"], "forward") if each.reduced
    ] == [True]
    assert_right(spec, target, program)


@ROUTES
@pytest.mark.parametrize(("taps", "stride", "padding"), [(4, 2, 1), (6, 3, 2), (3, 2, 1), (4, 2, 3), (2, 3, 1)])
def test_a_transposed_convolution_visits_only_the_taps_that_reach(tmp_path, taps, stride, padding, target, program):
    forward = "y[n, o, t] = sum(pad(x, 0)[n, c, (t + padding - k) // stride] * w[c, o, k]"
    forward += " for c in C for k in K if (t + padding - k) % stride == 0)"
    more = (
        "params: {stride: int, padding: int}\nrequire: [stride >= 1, padding >= 0]\nstatic: [stride, padding, C, K]\n"
    )
    more += f"tests: {{a: {{N: 3, C: 16, O: 16, T: 6, K: {taps}, stride: {stride}, padding: {padding}}}}}"
    spec = spec_of(tmp_path, "x: float[N, C, T]; w: float[C, O, K]", "y: float[N, O, stride * T]", forward, more)
    (product,) = [each.product for each in kernels(spec, spec.tests["a"], "forward") if each.product]
    assert product.k.extent.value == 16 * -(-taps // stride)
    assert_right(spec, target, program)


@ROUTES
def test_a_sum_of_scores_between_two_positions_is_a_scan_both_ways(target, program):
    spec = formula("stick_breaking")
    for stage in ("training", "backward"):
        assert any(each.recurrence for each in kernels(spec, sized(spec), stage))
    assert_right(spec, target, program, sized(spec, B=1, H=2, T=19, D=16))


@ROUTES
def test_a_query_that_sees_only_padding_reaches_no_gradient(tmp_path, target, program):
    seen = "for j in T if i // 4 == j // 4 and j < length[n]"
    forward = "s[n, i, j] = sum(q[n, i, d] * softplus(k[n, j, d]) for d in D) / 4\n"
    forward += (
        f"z[n, i] = logsumexp(s[n, i, j] {seen})\ny[n, i, d] = sum(exp(s[n, i, j] - z[n, i]) * v[n, j, d] {seen})"
    )
    more = "backward: [q, k]\ndraw: {length: 'integers(1, T - 4)'}\ntests: {a: {N: 3, T: 16, D: 16, dtype: bfloat16}}"
    inputs = "q: float[N, T, D]; k: float[N, T, D]; v: float[N, T, D]; length: int[N]"
    assert_right(spec_of(tmp_path, inputs, "y: float[N, T, D]", forward, more), target, program)


@ROUTES
@pytest.mark.parametrize(("length", "dtype"), [(40, "float32"), (2, "float32"), (40, "bfloat16")])
def test_a_row_whose_weights_are_all_dropped_is_zero_whatever_its_query(length, dtype, target, program):
    spec = spec_at(ROOT / "tests/specs/attention/dropout.yaml")
    sizes = {"B": 80 // length, "H": 1, "T": length, "S": 2, "D": 3 if dtype == "float32" else 16}
    workload = replace(spec.tests["small"], sizes=sizes, params={"rate": 0.5}, dtype=dtype)
    assert_right(spec, target, program, workload)
