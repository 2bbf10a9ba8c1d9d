"""A few random specs, calls and schedules against the reference. `random_runs.py` makes the long run."""

import pytest
from random_runs import BUILT, FORMULA, NUMPY, Run, judge
from random_specs import random_spec

RUNS = [
    *(Run(seed, "cuda", 2**11) for seed in range(5)),
    *(Run(seed, "triton", 2**7) for seed in range(5, 7)),
    *(Run(seed, FORMULA, 2**7) for seed in range(7, 10)),
    *(Run(seed, NUMPY, 2**9) for seed in range(12, 24)),
    Run(10, "cuda" + BUILT, 2**7),
    pytest.param(Run(11, "wgsl", 2**11), marks=pytest.mark.webgpu),
]


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.seed}-{run.target}")
def test_a_random_spec_agrees_with_the_reference(run):
    found, call = judge(text := random_spec(run.seed), run)
    assert found.status != "failed", f"{found.detail}\n{text}{call}"
    if found.status == "skipped":
        pytest.skip(found.detail)
