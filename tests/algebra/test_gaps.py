"""Rows of a product that nothing reads reach no gradient. The checker fills them with NaN."""

import pytest
from running import spec_of
from trials import assert_right

from codegen.autodiff.passes import passes

PRODUCT = "p[n, d] = sum(x[n, c] * w[c, d] for c in D)\n"
BETWEEN = {
    "pointwise": "h[n, d] = tanh(p[n, d])",
    "a norm": "r[n] = rsqrt(mean(p[n, d] ** 2 for d in D) + 1)\nh[n, d] = p[n, d] * r[n]",
    "an expert": "h[n, d] = sum(x[n, c] * pad(v, 0)[k[n % B] % 3, c, d] for c in D)",
    "a filtered fold": "s[i, j] = sum(p[i, d] * x[j, d] for d in D) / 16\n"
    "z[i] = logsumexp(s[i, j] for j in N if j <= i)\n"
    "h[i, d] = sum(exp(s[i, j] - z[i]) * x[j, d] for j in N if j <= i)",
    "a fold": "z[n] = logsumexp(p[n, d] for d in D)\nh[n, d] = p[n, d] - z[n]",
    "a window": "h[n: N, d] = sum(pad(p, 0)[n + j - 1, e] * u[e, d] * (j + 1) for e in D for j in 3) / 8",
}
READERS = {
    "a gather": "pad(h, 0)[k[b], d]",
    "one row": "h[0, d] * k[b]",
    "a prefix": "sum(h[n, d] for n in N if n < k[b])",
    "a strided window": "sum(pad(h, 0)[2 * b + j, e] * u[e, d] * (j + 1) for j in 3 for e in D)",
    "a fold of a prefix": "logsumexp(h[n, d] for n in N if n <= k[0] or n == 0) * k[b] + h[0, d]",
    "a gathered column": "pad(h, 0)[b, k[b]] * d",
}


def spec_with(tmp_path, between, reader):
    inputs = "x: float[N, D]; w: float[D, D]; u: float[D, D]; v: float[3, D, D]; k: int[B]"
    more = "backward: [x, w, v]\nrequire: [N >= 1, B >= 1]\ntests: {a: {N: 32, D: 16, B: 4, dtype: bfloat16}}"
    return spec_of(tmp_path, inputs, "y: float[B, D]", f"{PRODUCT}{between}\ny[b: B, d: D] = {reader}", more)


@pytest.mark.parametrize(
    ("between", "reader", "target"),
    [
        ("pointwise", "a gather", "triton"),
        ("pointwise", "a gather", "cuda"),
        ("pointwise", "a gathered column", "triton"),
        ("a norm", "a strided window", "triton"),
        ("a fold", "a prefix", "triton"),
        ("an expert", "a gather", "triton"),
        ("a filtered fold", "a fold of a prefix", "triton"),
        ("a fold", "one row", "triton"),
        ("a window", "a gather", "triton"),
        ("a window", "one row", "cuda"),
    ],
)
def test_rows_that_no_reader_takes_are_harmless(tmp_path, between, reader, target):
    assert_right(spec_with(tmp_path, BETWEEN[between], READERS[reader]), target)


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_the_keys_past_a_slice_of_the_queries_are_harmless(tmp_path, target):
    between = BETWEEN["a filtered fold"].replace("p[i, d] * x[j, d]", "x[i, d] * x[j, d]")
    assert_right(spec_with(tmp_path, between, "pad(h, 0)[b, d]"), target)


def test_slices_that_cover_a_product_cost_no_mask(tmp_path):
    forward = PRODUCT.replace("d]", "d: 2 * D]", 1) + "y[n, d: D] = tanh(p[n, d]) * p[n, D + d]"
    spec = spec_of(tmp_path, "x: float[N, D]; w: float[D, 2 * D]", "y: float[N, D]", forward, "backward: [x, w]")
    sums = {each.name: each.value for each in passes(spec.op({})).backward.definitions}
    assert [factor.tensor for factor in sums["d_x"].body.args] == ["d_p", "w"]
