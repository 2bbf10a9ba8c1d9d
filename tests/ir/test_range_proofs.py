"""Subscripts that people write are accepted for just those calls in which they stay inside."""

import itertools
import math

import pytest
from running import spec_of
from spec_files import write_spec

from codegen.errors import CallError
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload


@pytest.mark.parametrize(
    ("length", "subscript"),
    [
        ("N + 2 * p", "abs(i - p) if i - p < N else 2 * N - 2 - (i - p)"),
        ("N + 2 * p", "N - 1 - abs(N - 1 - abs(i - p))"),
        ("N + 2 * p", "p - i - 1 if i < p else i - p if i - p < N else 2 * N - 1 - (i - p)"),
        ("N * p", "i // p"),
        ("N // p", "i * p + p - 1"),
        ("N", "i % p * (N // p) + i // p"),
        ("N", "i + 1 if i % 2 == 0 else i - 1"),
        ("N", "i + 1 - 2 * (i % 2)"),
        ("N", "i // 2 + i % 2 * ((N + 1) // 2)"),
        ("N", "2 * i if 2 * i < N else 2 * (N - 1 - i) + 1"),
        ("N", "i // p * p + (i + 1) % p"),
        ("p * p", "i // p + i % p"),
        ("p", "ceil((i + 1) * N / p) - 1"),
    ],
)
def test_the_proof_is_exact_though_nothing_requires_a_positive_param(length, subscript, tmp_path):
    spec = read_spec(write_spec(tmp_path, f"y[i] = x[{subscript}]", outputs=f"y: float[{length}]", params="p: int"))
    for size, p in itertools.product(range(1, 10), range(1, 6)):
        names = {"N": size, "p": p, "ceil": math.ceil}
        inside = all(0 <= eval(subscript, names | {"i": i}) < size for i in range(eval(length, names)))
        try:
            accepted = bool(bind_workload(spec, Workload("call", {"N": size}, {"p": p})))
        except CallError:
            accepted = False
        assert accepted == inside, (size, p)


def test_a_remainder_of_a_reductions_own_index_is_not_split_into_cases(tmp_path):
    formula = "at = argmax((k[n % 2] for n in range(clamp(k[0], 0, N))), default=-1)\ny = x[1] if at + 1 < N else 0"
    assert spec_of(tmp_path, "x: float[N]; k: int[2]", "y: float[]", formula).op({}).definitions


@pytest.mark.parametrize(
    ("formula", "largest"),
    [
        ("y[k] = 0\nfor i in N:\n  for j in range(int(x[i]), int(x[i + 1])): y[j] += 1", 0),
        ("y[k] = 0\nfor i in N:\n  if i + 1 < N:\n    for j in range(int(x[i]), int(x[i + 1])): y[j] += 1", 9),
        ("p = max((5 if k < 3 else 0) for k in N)\ny[k] = z[k + p]", 3),
    ],
    ids=["range of a scatter", "filter around a range", "select in a reduction"],
)
def test_the_largest_call_that_stays_inside(formula, largest, tmp_path):
    spec = read_spec(write_spec(tmp_path, formula, "x: float[N]; z: float[8]"))
    if largest:
        assert bind_workload(spec, Workload("call", {"N": largest}))
    if largest < 9:
        with pytest.raises(CallError, match="may read outside"):
            bind_workload(spec, Workload("call", {"N": largest + 1}))
