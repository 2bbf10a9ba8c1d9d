"""Every entry of PyTorch's `op_db` converts to a spec that agrees with it, or is refused with a reason."""

import random

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.campaign

LEAST_AGREEING = 400
EMULATED = 60


@pytest.fixture(scope="module")
def op_db():
    """Importing the samples takes seconds."""
    pytest.importorskip("expecttest")
    import op_db

    return op_db


def test_no_entry_disagrees_and_most_convert(op_db):
    outcomes = {name: op_db.outcomes(name) for name in op_db.entries()}
    assert [(name, each.detail) for name in outcomes for each in outcomes[name] if each.status == "differs"] == []
    assert sum({each.status for each in found} == {"agrees"} for found in outcomes.values()) >= LEAST_AGREEING


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_the_kernels_of_a_seeded_share_agree(op_db, target):
    names, agreeing = sorted(op_db.entries()), 0
    random.Random(target).shuffle(names)
    while agreeing < EMULATED:
        for example in op_db.examples(op_db.entries()[name := names.pop()], 1):
            outcome = op_db.outcome(example, target=target, emulate=True)
            assert outcome.status != "differs", f"{name}: {outcome.detail}"
            agreeing += outcome.status == "agrees"
