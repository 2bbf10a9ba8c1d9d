"""Pairs, recurrences, sorts and chosen factors keep their kernels where one op has several of them."""

import pytest
from running import spec_of
from trials import ROUTES, assert_right, kernels

from codegen.ir.nodes import Type
from codegen.ir.walk import tensors_read

INPUTS = "x: float[N, D]; v: float[N, D]; w: float[3, D, D]; kind: int[N, 2]"
SCAN = "for n in N:\n    {0}[n, d: D] = 0.5 * pad({0}, 0)[n - 1, d] + {1}[n, d]\n"
ATTENTION = (
    "s[i, j] = sum({1}[i, e] * x[j, e] for e in D) / 8\nz[i] = logsumexp(s[i, j] for j in N if j <= i)\n"
    "{0}[i, d] = sum(exp(s[i, j] - z[i]) * v[j, d] for j in N if j <= i)\n"
)
SORT = "order[r: N] = argsort(v[n, 0] for n in N)[r]\n{0}[n, d] = {1}[order[n], d]\n"
MEMORY = (
    "for n in N:\n    key[n, j: N] = tanh(sum(pad({0}, 0)[n - 1, e] * v[j, e] for e in D) / 8)\n"
    "    {0}[n, d: D] = mean(key[n, j] * v[j, d] for j in N) + {1}[n, d]\n"
)
EXPERT = "{0}[n, d] = sum({1}[n, e] * pad(w, 0)[kind[n, 0], e, d] for e in D) / 4\n"
TWO_EXPERTS = (
    "h[n, k, d] = silu(sum({1}[n, e] * pad(w, 0)[kind[n, k], e, d] for e in D) / 4)\n"
    "{0}[n, d] = sum(h[n, k, e] * pad(w, 0)[kind[n, k], d, e] for k in 2 for e in D)\n"
)


def chained(tmp_path, first, second):
    dtype = "float32" if first is MEMORY else "bfloat16"  # its rounding would build up over the steps
    more = "backward: [x, v, w]\nrequire: [D >= 1]\ndraw: {kind: 'integers(-1, 4)'}\n"
    more += f"tests: {{a: {{N: 24, D: 16, dtype: {dtype}}}}}\n"
    more += "workloads: {a: {N: 8192, D: 128, dtype: bfloat16}}"
    return spec_of(tmp_path, INPUTS, "y: float[N, D]", first.format("p", "x") + second.format("y", "p"), more)


def large_kernels(spec):
    return [each for stage in ("training", "backward") for each in kernels(spec, spec.workloads["a"], stage)]


@pytest.mark.parametrize(
    "layers", [(SCAN, ATTENTION), (ATTENTION, SCAN), (SORT, ATTENTION), (EXPERT, ATTENTION)], ids=range(4)
)
def test_pairs_are_not_stored(tmp_path, layers):
    stores = [store for each in large_kernels(chained(tmp_path, *layers)) for store in each.stores]
    assert stores
    for store in stores:
        assert sum(getattr(index.extent, "name", "") == "N" for index in store.indices) < 2, store.target.tensor


@pytest.mark.parametrize("layers", [(EXPERT, SCAN), (EXPERT, ATTENTION), (SCAN, TWO_EXPERTS)], ids=range(3))
def test_chosen_weights_stay_on_tensor_cores(tmp_path, layers):
    found = large_kernels(chained(tmp_path, *layers))
    assert not any(store.atomic for each in found for store in each.stores)
    sums = [
        each for each in found if each.reductions and len(each.parallel) > 1 and "kind" in tensors_read(*each.loads)
    ]
    assert len([each for each in sums if each.factors]) >= 3
    assert all(each.factors for each in sums if any(load.type == Type.FLOAT for load in each.loads))


def test_rows_that_data_picks_for_a_dot_product_are_only_gathered(tmp_path):
    formula = "y[b, t, k] = sum(q[b, t, c] * pad(x, 0)[b, near[t, k], c] for c in D)"
    inputs = "q: float[B, N, D]; x: float[B, N, D]; near: int[N, K]"
    more = "workloads: {a: {B: 512, N: 256, D: 128, K: 16, dtype: bfloat16}}"
    spec = spec_of(tmp_path, inputs, "y: float[B, N, K]", formula, more)
    (only,) = kernels(spec, spec.workloads["a"], "forward")
    assert [index.name for index in only.reduced] == ["c"]


@ROUTES
@pytest.mark.parametrize(
    "layers", [(SCAN, ATTENTION), (ATTENTION, SORT), (MEMORY, ATTENTION), (TWO_EXPERTS, ATTENTION)], ids=range(4)
)
def test_they_are_right(tmp_path, layers, target, program):
    assert_right(chained(tmp_path, *layers), target, program)
