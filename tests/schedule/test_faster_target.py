"""The target that `load` takes for an untuned pass."""

from functools import partial

import pytest
from running import shipped

from codegen.host.workloads import bind_workload
from codegen.runtime.passes import pass_of
from codegen.schedule.device import CARDS
from codegen.schedule.search.faster import faster_target


@pytest.mark.parametrize(
    ("name", "card", "expected"),
    [
        ("rms_norm", "sm_90", "cuda"),
        ("linear", "sm_90", "triton"),
        ("linear", "sm_75", "cuda"),  # Triton has no tensor cores there
        ("linear_cross_entropy", "sm_90", "triton"),
        ("top_k_router", "sm_90", "triton"),
    ],
)
def test_each_kind_of_kernel_goes_to_the_target_that_suits_it(name, card, expected):
    spec = shipped(name)
    one = pass_of(bind_workload(spec, next(iter(spec.workloads.values()))), "training")
    assert (
        faster_target(one.op, one.variant, one.values, partial(one.schedule, card=CARDS[card]), CARDS[card]) == expected
    )
