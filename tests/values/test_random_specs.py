"""A few random specs, calls and schedules against the reference. `random_runs.py` makes the long run."""

import math
from fractions import Fraction

import numpy as np
import pytest
from random_runs import BUILT, FORMULA, NUMPY, Run, judge
from random_specs import FRACTIONS, POWERS, ROUNDED, random_spec
from running import spec_of

import codegen

RUNS = [
    *(Run(seed, "cuda", 2**11) for seed in range(5)),
    *(Run(seed, "triton", 2**7) for seed in range(5, 7)),
    *(Run(seed, FORMULA, 2**7) for seed in range(7, 10)),
    *(Run(seed, NUMPY, 2**9) for seed in range(12, 24)),
    Run(10, "cuda" + BUILT, 2**7),
    pytest.param(Run(26, "wgsl", 2**11), marks=pytest.mark.webgpu),
]


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.seed}-{run.target}")
def test_a_random_spec_agrees_with_the_reference(run):
    found, call = judge(text := random_spec(run.seed), run)
    assert found.status != "failed", f"{found.detail}\n{text}{call}"
    if found.status == "skipped":
        pytest.skip(found.detail)


@pytest.mark.parametrize("form", [*FRACTIONS, *POWERS, *ROUNDED[:-1]])
def test_the_integer_forms_mean_what_they_do_in_python(form, tmp_path):
    """The reference starts from the frontend's formula, so it cannot see a fault that the two share."""
    formula = form.format("k[i]", "j[i]", n="p")
    spec = spec_of(tmp_path, "k: int[N]; j: int[N]", "y: int[N]", f"y[i] = {formula}", "params: {p: int = 3}\n")
    chance = np.random.default_rng(0)
    k, j = chance.integers(-(2**63), 2**63, 256) >> chance.integers(1, 63, 256), chance.integers(-9, 9, 256)
    names = {"floor": math.floor, "ceil": math.ceil, "k": [*map(Fraction, k.tolist())], "j": j.tolist(), "p": 3}
    assert codegen.load(spec)(k, j).tolist() == [eval(formula, names | {"i": i}) for i in range(256)]
