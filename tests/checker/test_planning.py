"""Which checks a run has, how large its cases are, and which worker gets them."""

from types import SimpleNamespace

import pytest
from running import ROOT, shipped, spec_at, spec_of

from codegen.checker import Options, check, engine
from codegen.checker.batches import Waiting
from codegen.checker.cases import made_up_cases
from codegen.checker.expected import Verdict
from codegen.checker.jobs import Outcome
from codegen.checker.trial import prepare


def planned(spec, monkeypatch, **options):
    monkeypatch.setattr(engine, "_run", lambda jobs, options: ((job, Outcome(Verdict())) for job in jobs))
    return {(each.case, each.check, each.target) for each in check([spec], Options(**options)).results}


@pytest.mark.parametrize(
    ("name", "case", "size", "least", "most"),
    [
        ("advantages", "long-T", "T", 2**14, 2**14 + 1),
        ("rwkv", "long-T", "T", 2**10, 2**10 + 1),
        ("soft_dtw", "long-M", "M", 2**7, 2**9),
        ("soft_dtw", "long-B", "B", 2**13, 2**16),
    ],
)
def test_a_recurrence_is_long_enough_for_segments_and_no_longer(name, case, size, least, most):
    spec = spec_at(ROOT / f"tests/specs/recurrences/{name}.yaml")
    (found,) = (each for each in made_up_cases(spec)[0] if each.name == case)
    assert least <= found.bind(spec).symbols[size] <= most


def test_a_long_case_is_shortened_if_its_error_bound_runs_away(tmp_path):
    forward = "for t in T:\n    m[t] = pad(m, 0)[t - 1] + 0.6 * (x[t] - pad(m, 0)[t - 1])\ny[t] = m[t] > 0"
    spec = spec_of(tmp_path, "x: float[T]; z: float[B, T]", "y: bool[T]; m: float[T]", forward)
    (case,) = (each for each in made_up_cases(spec, shrink=32)[0] if each.name == "long-T")
    trial = prepare(spec, case, 0)
    assert trial.call.symbols["T"] == 129 < case.bind(spec).symbols["T"]
    assert trial.expected["forward"].conclusive


@pytest.mark.parametrize(
    ("path", "more"), [("tests/specs/attention/causal", set()), ("specs/linear", {"whole", "matrix"})]
)
def test_only_kernels_of_pairs_are_compiled_in_fewer_cases(path, more, monkeypatch):
    checks = planned(spec_at(ROOT / f"{path}.yaml"), monkeypatch, device="cpu")
    compiled = {case for case, *rest in checks if rest == ["sm_90", "triton"]}
    assert compiled & {"whole", "matrix"} == more
    assert compiled >= {"pairs", "scattered", "double", "matrix-odd"}


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_what_runs_on_a_card_is_not_also_compiled_for_it(architecture, monkeypatch):
    monkeypatch.setattr(engine.driver, "Gpu", lambda number: SimpleNamespace(name="card", architecture=architecture))
    emulated, on_card = (planned(shipped("softmax"), monkeypatch, device=device) for device in ("cpu", "gpu"))
    repeats = {each for each in emulated if each[1] == architecture} - {("scattered", "sm_90", "cuda")}
    assert on_card == emulated - repeats
    assert all((case, "load", target) in on_card for case, _, target in repeats)


def test_workers_keep_to_their_families_start_the_last_early_and_then_help_out():
    waiting = Waiting([["a1", "a2", "a3"], ["b1", "b2"], ["c1"], ["d1", "d2", "d3"]], 2)
    one, two = waiting.for_one_worker(), waiting.for_one_worker()
    taken = [next(worker) for worker in (one, two, one, two, two, one, two, one, two)]
    assert taken == ["a1", "b1", "a2", "b2", "c1", "d1", "d2", "d3", "a3"]
    assert not [*one, *two]
