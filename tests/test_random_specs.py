"""Random specs, cases and schedules against the reference. For a long run, set RANDOM_SPECS to how many."""

import os
import random

import pytest
from random_specs import random_spec
from trials import at_random, verdict

from codegen.checker.cases import made_up_cases
from codegen.frontend import read_spec


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_SPECS", "8"))))
def test_a_random_spec_agrees_with_the_reference(seed, tmp_path):
    (tmp_path / "sample.yaml").write_text(text := random_spec(seed))
    spec = read_spec(tmp_path / "sample.yaml")
    target, shrink = ("triton", 128) if seed % 4 == 0 else ("cuda", 8)
    case = random.Random(seed).choice(made_up_cases(spec, shrink=shrink)[0])
    found = verdict(spec, case, target, at_random(seed))
    assert found.status != "failed", f"{found.detail}\n{text}{case}"
    if found.status == "skipped":
        pytest.skip(found.detail)
