"""The NumPy reference against loops, and its error estimate against real float32 arithmetic."""

import math
import tracemalloc

import numpy as np
import pytest
from running import floats, spec_of

from codegen.reference import MARGIN, estimate_op, interpreter, run_op

random = np.random.default_rng(0)


@pytest.fixture(params=["whole", "in boxes"])
def boxes(request, monkeypatch):
    if request.param == "in boxes":
        monkeypatch.setattr(interpreter, "BOX", 3)
        monkeypatch.setattr(interpreter, "STORED", 0)


@pytest.fixture
def op_of(tmp_path):
    return lambda *parts: spec_of(tmp_path, *parts).op({})


def estimate(op, arrays, values, dtype="float32"):
    return estimate_op(op, arrays, values, {"y": dtype}, "float32")["y"]


FOLDS = {
    "sum": sum,
    "mean": lambda terms: sum(terms) / len(terms),
    "prod": math.prod,
    "max": max,
    "min": min,
    "logsumexp": lambda terms: math.log(sum(map(math.exp, terms))),
}


@pytest.mark.parametrize("kind", FOLDS)
def test_ragged_filtered_reduction_with_a_default(kind, op_of, boxes):
    formula = f"y[i] = {kind}((x[j, k] for j in range(0, i) for k in range(j, N) if x[k, j] > 0), default=7)"
    x = random.standard_normal((6, 6))
    terms = [[x[j, k] for j in range(i) for k in range(j, 6) if x[k, j] > 0] for i in range(6)]
    op = op_of("x: float[N, N]", "y: float[N]", formula)
    for found in (run_op(op, {"x": x}, {"N": 6})["y"], estimate(op, {"x": x}, {"N": 6}).value):
        np.testing.assert_allclose(found, [FOLDS[kind](each) if each else 7 for each in terms], rtol=1e-13)


@pytest.mark.parametrize(
    ("kind", "identity"),
    [("sum", 0), ("prod", 1), ("mean", math.nan), ("max", -math.inf), ("min", math.inf), ("logsumexp", -math.inf)],
)
def test_empty_reduction(kind, identity, op_of):
    op = op_of("x: float[M, N]", "y: float[M]", f"y[m] = {kind}(x[m, n] for n in N)")
    np.testing.assert_array_equal(run_op(op, {"x": np.zeros((2, 0))}, {"M": 2, "N": 0})["y"], [identity] * 2)


def test_positions_and_truths(op_of, boxes):
    op = op_of(
        "x: float[M, N]",
        "high: int[M]; low: int[M]; some: bool[M]; every: bool[M]",
        "high[m] = argmax(x[m, n] for n in N)\nlow[m] = argmin((x[m, n] for n in N if x[m, n] > 2), default=-1)\n"
        "some[m] = any(x[m, n] > 4 for n in N)\nevery[m] = all(x[m, n] > 0 for n in N)",
    )
    x = np.array([[1, 5, 3, 5, 3], [1, 2, 0, math.nan, math.nan], [-math.inf] * 5])
    found = {name: each.tolist() for name, each in run_op(op, {"x": x}, {"M": 3, "N": 5}).items()}
    assert found == {"high": [1, 3, 0], "low": [2, -1, -1], "some": [1, 0, 0], "every": [1, 0, 0]}


def test_scatter_drops_what_falls_outside(op_of, boxes):
    op = op_of("x: float[N]; at: int[N]", "y: float[3]", "y[k] = 10\nfor i in N: y[at[i]] += x[i]")
    arrays = {"x": np.array([1, 2, 4, math.inf, 16, 32]), "at": np.array([2, 0, 2, 3, -1, 0])}
    assert run_op(op, arrays, {"N": 6})["y"].tolist() == [44, 10, 15]
    assert estimate(op, arrays, {"N": 6}).value.tolist() == [44, 10, 15]


def test_absent_input_and_group(op_of):
    op = op_of("x: float[*B, D]; scale: float[D] = 3", "y: float[*B, D]", "y[*b, d] = x[*b, d] * scale[d]")
    x = random.standard_normal((2, 3, 4))
    np.testing.assert_array_equal(run_op(op, {"x": x}, {"B": 6, "D": 4})["y"], 3 * x.reshape(6, 4))


PRODUCT = (
    "a: float[M, K]; b: float[N, K]",
    "y: float[M, N]",
    "y[m, n] = sum(a[m, k] * b[n, k] for k in K if a[m, k] < 1)",
)


@pytest.mark.parametrize("masked", [1.5, math.inf])
def test_contraction_equals_the_plain_sum(masked, op_of, monkeypatch):
    a, b = random.standard_normal((2, 20, 30))
    a[3, 4] = masked
    arguments = op_of(*PRODUCT), {"a": a, "b": b}, {"M": 20, "N": 20, "K": 30}
    plain = estimate(*arguments)
    monkeypatch.setattr(interpreter, "BOX", 100)
    contracted = estimate(*arguments)
    np.testing.assert_allclose(contracted.value, np.where(a < 1, a, 0) @ b.T, atol=1e-13)
    np.testing.assert_allclose(contracted.error, plain.error, rtol=1e-6)


@pytest.mark.parametrize(
    "formula",
    [
        "y[i] = max(abs(x[i] - x[j]) for j in N)",
        "t[i, j] = abs(x[i] - x[j])\ny[i] = max(t[i, j] for j in N)",
    ],
)
def test_memory_does_not_grow_with_the_index_space(formula, op_of):
    op, x = op_of("x: float[N]", "y: float[N]", formula), random.standard_normal(6000)
    tracemalloc.start()
    y = run_op(op, {"x": x}, {"N": x.size})["y"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size**2 * 8 / 10
    np.testing.assert_array_equal(y, np.maximum(x - x.min(), x.max() - x))


def in_runs(x, length, dtype=np.float32):
    """Runs of this length added one term after another, then their sums pairwise."""
    return x.astype(dtype).reshape(len(x), -1, length).cumsum(-1, dtype=dtype)[..., -1].sum(-1, dtype=np.float32)


@pytest.mark.parametrize("mean", [0, 1])
def test_any_order_of_a_float32_sum_passes_and_a_fault_does_not(mean, op_of):
    x = floats(mean + random.standard_normal((50, 4096)))
    op = op_of("x: float[M, N]", "y: float[M]", "y[m] = sum(x[m, n] for n in N)")
    value, error, _ = estimate(op, {"x": x}, {"M": 50, "N": 4096})

    def passing(found):
        return np.mean(np.abs(found - value) <= MARGIN * error)

    assert [passing(in_runs(x, length)) for length in (1, 8, 128, 4096)] == [1] * 4
    assert passing(in_runs(x[:, 1:], 4095)) < 0.2
    assert passing(in_runs(x, 128, np.float16)) < 0.5


def test_error_follows_cancellation(op_of):
    x = floats(random.uniform(-1e-3, 1e-3, 1000))
    naive, careful = (
        estimate(op_of("x: float[N]", "y: float[N]", f"y[i] = {formula}"), {"x": x}, {"N": x.size})
        for formula in ("exp(x[i]) - 1", "expm1(x[i])")
    )
    assert np.all(np.abs(np.exp(x) - 1 - naive.value) <= MARGIN * naive.error)
    assert np.all(np.abs(np.expm1(x) - careful.value) <= MARGIN * careful.error)
    assert np.mean(np.abs(np.exp(x) - 1 - careful.value) <= MARGIN * careful.error) < 0.1


def test_only_16_bit_outputs_allow_fast_functions(op_of):
    arguments = op_of("x: float[N]", "y: float[N]", "y[i] = exp(x[i])"), {"x": floats([0.5])}, {"N": 1}
    assert estimate(*arguments, "float16").error > 32 * estimate(*arguments, "float32").error


@pytest.mark.parametrize(
    ("term", "dtype", "more", "rounded"),
    [
        ("a[m, k] * b[n, k]", "float16", "", False),
        ("pad(a, 0)[m, k - 1] * b[n, k]", "float16", "", False),
        ("tanh(a[m, k]) * b[n, k]", "float16", "", True),
        ("tanh(a[m // 2, k]) * b[n, k]", "float16", "", True),
        ("tanh(a[m, k]) * b[n, k]", "float32", "", False),
        ("tanh(a[m, k] + b[n, k]) * b[n, k]", "float16", "", False),
        ("a[m, k] * b[n, k]", "float32", "precision: tf32", True),
    ],
)
def test_only_matrix_products_may_round_their_operands(term, dtype, more, rounded, op_of):
    a, b = random.standard_normal((2, 20, 30)).astype(dtype)
    op = op_of(*PRODUCT[:2], f"y[m, n] = sum({term} for k in K)", more)
    assert (np.median(estimate(op, {"a": a, "b": b}, {"M": 20, "N": 20, "K": 30}).error) > 1e-4) == rounded


JUST_OVER = 1 + 2**-23


@pytest.mark.parametrize(
    ("formula", "doubts"),
    [
        ("1 if x[i] > 1 else 0", [0, 0, 0]),  # inputs are exact
        ("1 if x[i] / 3 * 3 > 1 else 0", [1, 1, 0]),
        ("floor(x[i] / 3 * 3)", [1, 1, 0]),
        ("detach(x[i] / 3)", [0, 0, 0]),
        ("x[i] / 3 * 3 if x[i] / 3 * 3 > 1 else 1", [0, 0, 0]),  # the branches meet
        ("1 if x[i] / 3 * 3 > 1 and i > 0 else 0", [0, 1, 0]),
        ("1 / (x[i] / 3 * 3 - 1)", [1, 1, 0]),
        ("sum(t for t in N if x[i] / 3 * 3 > 1)", [1, 1, 0]),
        ("sum(x[i] / 3 * 3 - 1 for t in N if x[i] / 3 * 3 - 1 != 0)", [0, 0, 0]),  # as gradients skip what is unused
        ("argmax(x[j] / 3 for j in range(0, i + 1))", [0, 1, 0]),
        ("argmax(x[i] / 3 for j in N)", [0, 0, 0]),  # equal, by the same computation
        ("1 if x[i] / 3 == max(x[j] / 3 for j in N) else 0", [0, 0, 0]),
    ],
)
def test_near_ties(formula, doubts, op_of, boxes):
    op = op_of("x: float[N]", "y: float[N]", f"y[i] = {formula}")
    found = estimate(op, {"x": floats([1, JUST_OVER, 2.5])}, {"N": 3})
    assert np.broadcast_to(found.doubt, 3).tolist() == doubts


@pytest.mark.parametrize(
    ("x", "doubts"),
    [
        ([0, -120, -900, -900, -900], [0, 1, 1, 1, 1]),  # float32 flushes the second, which then moves among the zeros
        ([0, -20, -900, -900, -900], [0, 0, 0, 0, 0]),
        ([3, 1, 1, 0, 2], [0, 0, 0, 0, 0]),
        ([np.nan, 1, JUST_OVER, 0, 2], [0, 0, 1, 1, 0]),
    ],
)
def test_a_near_tie_puts_a_whole_run_of_an_order_in_doubt(x, doubts, op_of):
    op = op_of("x: float[N]", "y: int[N]", "y[i] = argsort((exp(x[j]) for j in N), descending=True)[i]")
    assert np.broadcast_to(estimate(op, {"x": floats(x)}, {"N": 5}).doubt, 5).tolist() == doubts
