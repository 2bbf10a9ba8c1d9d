"""Reductions over the elements that have one key: of a graph's node, a batch's segment or a class."""

import numpy as np
import pytest
from running import Runner, floats, spec_of
from trials import ROUTES, assert_right, kernels

from codegen.ir.spec import Workload
from codegen.schedule.search import cost

INPUTS = "x: float[N, D]; key: int[N]; keys: int[D, N]"
FORMULAS = {
    "sum": "y[g, d] = sum(x[i, d] for i in N if key[i] == g)",
    "mean": "y[g, d] = mean((x[i, d] for i in N if key[i] == g), default=0)",
    "max": "y[g, d] = max((x[i, d] for i in N if g == key[i]), default=-1)",
    "first_max": "y[g, d] = max((x[i, d] for i in N if key[i] == g), default=0, ties='first')",
    "select": "y[g, d] = sum(x[i, d] if key[i] == g else 0 for i in N)",
    "from_one": "y[g, d] = sum(x[i, d] for i in N if key[i] == g + 1 and x[i, 0] > 0)",
    "keys_for_each_row": "y[g, d] = sum(x[i, d] * i for i in N if keys[d, i] == g)",
    "whole_rows": "y[g, d] = sum(x[i, e] ** 2 for i in N for e in D if key[i] == g) * x[0, d]",
    "position": "y[g, d] = x[0, d] * argmin((x[i, d] for i in N if key[i] == g), default=-1)",
    "count": "y[g, d] = x[0, d] * sum(1 for i in N if key[i] == g)",
    "two_axes": "y[g, d] = x[0, d] * sum(x[i, e] for e in D for i in N if keys[e, i] == g)",
    "neighbours": "y[g, d] = sum(pad(x, 0)[keys[0, i], d] * x[i, 0] for i in N if key[i] == g)",
    "weights_of_the_group": (
        "z[g: G] = logsumexp((x[i, 0] for i in N if key[i] == g), default=0)\n"
        "y[g, d] = sum(exp(x[i, 0] - z[g]) * pad(x, 0)[keys[0, i], d] for i in N if key[i] == g)"
    ),
    "softmax": (
        "z[g: G, d] = logsumexp((x[i, d] for i in N if key[i] == g), default=0)\n"
        "y[g, d] = sum(exp(x[j, d] - z[g, d]) * x[j, d] for j in N if key[j] == g)"
    ),
}
SMALL = Workload("", {"N": 70, "D": 3}, {"G": 9}, "float32")
LARGE = Workload("", {"N": 200_000, "D": 64}, {"G": 16384}, "float32")


@pytest.fixture
def sorting(monkeypatch):
    """Small calls sort their keys too."""
    for limit in ("_FEW_GROUPS", "_SORTING", "_MOST_TESTS"):
        monkeypatch.setattr(cost, limit, 0)


def keyed(tmp_path, name):
    more = "params: {G: int}\nbackward: [x]\nrequire: ['min(N, D) >= 1']\n"
    more += "draw: {key: 'integers(-2, 12)', keys: 'integers(-2, 12)'}"
    return spec_of(tmp_path, INPUTS, "y: float[G, D]", FORMULAS[name], more)


@pytest.mark.parametrize("name", FORMULAS)
def test_no_kernel_tests_each_element_for_each_group(tmp_path, name):
    spec = keyed(tmp_path, name)
    for kernel in (each for stage in ("training", "backward") for each in kernels(spec, LARGE, stage)):
        axes = {*kernel.axes, *(index for node in kernel.reductions for index in node.indices)}
        assert not {getattr(index.extent, "name", "") for index in axes} >= {"N", "G"}, kernel.name
        assert "pad(x" in FORMULAS[name] or not any(store.atomic for store in kernel.stores), kernel.name


def test_a_few_groups_are_not_sorted(tmp_path):
    (only,) = kernels(keyed(tmp_path, "sum"), Workload("", {"N": 10**7, "D": 64}, {"G": 10}, "float32"))
    assert [index.name for index in only.reduced] == ["i"]


def test_keys_past_32_bits_belong_to_no_group(tmp_path, sorting):
    op = Runner(keyed(tmp_path, "sum").path, "cuda")
    key = np.array([2**32 + 1, 1, 2**31 - 1, 1 - 2**32, 0, 1, 2**40])
    y = op(floats([[1], [2], [4], [8], [16], [32], [64]]), key, key[None], G=5)
    assert y.tolist() == [[16], [34], [0], [0], [0]]


@ROUTES
@pytest.mark.parametrize("name", FORMULAS)
def test_sorted_keys_give_the_same_values(tmp_path, sorting, name, target, program):
    spec = keyed(tmp_path, name)
    assert any(each.sort is not None for each in kernels(spec, SMALL))
    assert_right(spec, target, program, SMALL)
