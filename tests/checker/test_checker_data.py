"""The checker's data is of the kinds that break kernels: garbage, special values, and the ends of each range."""

import numpy as np
import pytest
from running import ROOT, SPECS, floats, spec_of

from codegen.checker import Options, check
from codegen.checker.cases import EMULATED_TILES, made_up_cases, workload_case
from codegen.checker.sizes import tiles
from codegen.checker.trial import prepare
from codegen.checker.usage import unused_elements
from codegen.frontend import read_spec
from codegen.ir.spec import Workload
from codegen.pipeline import BACKENDS
from codegen.runtime import planner

POINTWISE = ("x: float[N]", "y: float[N]")


def trial_of(spec, name):
    (case,) = [each for each in made_up_cases(spec, shrink=16)[0] if each.name == name]
    return prepare(spec, case, 0)


@pytest.mark.parametrize(
    ("forward", "unused"),
    [
        ("y = sum(x[i] for i in N)", []),
        ("y = sum(x[i] for i in N if i < k[0])", [2, 3]),
        ("y = max((x[i] for i in range(1, min(k[0], N))), default=0)", [0, 2, 3]),
        ("y = sum(x[i] if k[i] > 0 else 1 for i in N)", [1, 2]),
        ("y = sum(1 for i in N if x[i] > 0)", []),
        ("y = sum(pad(x, 0)[k[i]] for i in N)", [1, 3]),
        ("t[i] = sqrt(x[i])\ny = sum(t[i] for i in N if k[i] != 0)", [1]),
        ("t[i: N] = sum(x[j] for j in N if j == i)\ny = sum(t[j] for j in N if j > 1)", [0, 1]),
        ("t[i: N] = 0.0\nfor i in N:\n    t[k[i]] += x[i]\ny = sum(t[i] for i in N if i > 0)", [1, 2, 3]),
        ("w[i] = 2 if k[i] > 0 else 0.0\ny = sum(w[i] * x[i] for i in N)", [1, 2]),
        ("z[i] = 1 if k[i] > 0 else -inf\ny = sum(exp(z[i] - 1) / 3 * x[i] for i in N)", [1, 2]),
        ("y = sum(relu(k[i]) * x[i] for i in N)", []),
        ("y = max((1 if k[i] > 0 else 0.0) * x[i] for i in N)", []),
    ],
)
def test_which_elements_are_unused(forward, unused, tmp_path):
    op = spec_of(tmp_path, "x: float[N]; k: int[N]", "y: float[]", forward).op({})
    arrays = {"x": floats([1, 2, 3, 4]), "k": np.array([2, 0, -1, 9])}
    assert np.flatnonzero(unused_elements(op, arrays, {"N": 4})["x"]).tolist() == unused


def test_ignored_rows_are_drawn_and_hold_garbage():
    trial = trial_of(read_spec(SPECS / "cross_entropy.yaml"), "whole")
    ignored, logits = trial.arrays["label"] == -100, trial.arrays["logits"]
    assert ignored.any() and np.isfinite(logits[~ignored]).all() and np.isfinite(trial.drawn["logits"]).all()
    assert {*map(str, logits[ignored].flat)} == {"nan", "inf", "-inf"}


@pytest.mark.parametrize("name", ["whole", "under", "pairs", "double"])
def test_floats_reach_both_ends_of_their_range(name, tmp_path):
    spec = spec_of(tmp_path, *POINTWISE, "y[i] = x[i]")
    huge, tiny = (np.abs(trial_of(spec, f"{name}-{end}").arrays["x"]) for end in ("huge", "tiny"))
    with np.errstate(over="ignore"):
        assert np.isfinite(huge).all() and np.isinf(huge + huge).any()
    assert 0 < float(tiny.min()) < {"under": 2**-23, "double": 2**-1021}.get(name, 2**-125)


def test_values_go_only_as_far_as_the_formula_can_take(tmp_path):
    def largest(formula):
        return np.abs(trial_of(spec_of(tmp_path, *POINTWISE, f"y[i] = {formula}"), "whole-huge").arrays["x"]).max()

    assert 2**50 < largest("sqrt(x[i] * x[i])") < 2**64
    assert largest("sin(3 * x[i])") < 2**14
    assert largest("log(1 + exp(x[i]))") < 89 < largest("sigmoid(x[i])")


def test_integers_pass_what_floats_hold_unless_they_would_wrap_or_set_a_length(tmp_path):
    def sizes(formula):
        spec = spec_of(tmp_path, "k: int64[N]", "y: int[N]", f"y[i] = {formula}")
        cases = [case for case in made_up_cases(spec, shrink=16)[0] if case.name in ("whole", "whole-huge")]
        return {abs(int(each)).bit_length() for each in prepare(spec, cases[-1], 0).arrays["k"]}

    assert sizes("k[i] // 3") >= {1, 25, 32, 54, 63}
    assert 25 <= max(sizes("k[i] * k[i]")) <= 31
    assert max(sizes("sum(j for j in range(k[i]))")) <= 4


def test_a_kernel_that_is_wrong_only_on_huge_values_fails(monkeypatch):
    with_helpers = BACKENDS["cuda"].with_helpers

    def statuses(case):
        report = check([read_spec(SPECS / "softmax.yaml")], Options(("cuda",), "cpu", case=case, workers=0))
        return {result.status for result in report.results if result.check == "load"}

    monkeypatch.setattr(
        BACKENDS["cuda"], "with_helpers", lambda text: with_helpers(text.replace(" - top", " - 0 * top"))
    )
    assert (statuses("whole"), statuses("whole-huge")) == ({"passed"}, {"failed"})


def test_the_numpy_target_is_held_to_the_same_results(monkeypatch):
    run_op = planner.run_op
    monkeypatch.setattr(planner, "run_op", lambda *given: {name: 1.01 * v for name, v in run_op(*given).items()})
    report = check([read_spec(SPECS / "mse_loss.yaml")], Options(("cuda",), case="mirrored", workers=0))
    assert [result.check for result in report.failures] == ["numpy"]


def test_data_that_equals_a_param_is_drawn_and_compared_exactly(tmp_path):
    more = "params: {missing: float = -999.9}\n"
    trial = trial_of(
        spec_of(tmp_path, "x: float[N]", "y: float[]", "y = mean(x[i] for i in N if x[i] != missing)", more), "whole"
    )
    x, expected = trial.arrays["x"], trial.expected["forward"].values["y"]
    assert x.min() == np.float32(-999.9) and not np.any(expected.doubt)
    assert expected.value == pytest.approx(x[x > -999].mean(dtype=np.float64))


def test_emulated_attention_has_few_tiles_in_its_long_cases():
    spec = read_spec(ROOT / "tests/specs/masked_attention.yaml")
    calls = [case.bind(spec) for case in made_up_cases(spec, emulated=True)[0] if case.name.startswith("long-")]
    assert max(tiles(call.op, call.symbols) for call in calls) <= EMULATED_TILES + 1
    assert max(call.symbols["E"] for call in calls) > 256


def test_a_range_that_grows_with_the_position_counts_towards_the_work():
    cases, _ = made_up_cases(read_spec(ROOT / "tests/specs/running_totals.yaml"))
    assert max(case.inputs["x"].shape[1] for case in cases) < 300


def test_pairs_that_tie_everything_are_drawn_again_without():
    assert trial_of(read_spec(ROOT / "tests/specs/grouped_peak.yaml"), "pairs").expected["backward"].conclusive


def test_near_ties_for_a_maximum_that_cancels_leave_nothing_out(tmp_path):
    forward = """z[t, s] = sum(q[t, d] * tanh(k[s, d]) for d in D) / 8
top[t] = max(z[t, s] for s in S)
y[t, s] = exp(z[t, s] - top[t]) / sum(exp(z[t, r] - top[t]) for r in S)"""
    spec = spec_of(tmp_path, "q: float[T, D]; k: float[S, D]", "y: float[T, S]", forward, "backward: [q, k]\n")
    trial = prepare(spec, workload_case(spec, Workload("w", {"T": 256, "S": 16, "D": 32}, dtype="bfloat16")), 0)
    assert not any(np.any(each.doubt) for each in trial.expected["backward"].values.values())
