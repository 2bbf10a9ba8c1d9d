"""A .cu keeps attention and its like on tensor cores in calls that no workload stands for."""

import pytest
from conftest import why_no_gpu
from running import shipped

from codegen.build.routes import route_spec
from codegen.checker.cases import workload_case
from codegen.checker.routes import run_built
from codegen.checker.trial import prepare
from codegen.host.python import host_value
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.runtime.passes import pass_of
from codegen.schedule.device import ANY_CARD, CARDS

CARD = CARDS["sm_86"]
SIZES = {"B": 2, "H": 4, "KH": 2, "T": 37, "S": 75, "D": 40, "E": 72}


def taken(spec, workload, stage):
    """The first route whose dtypes and guards the call meets."""
    one = pass_of(bind_workload(spec, workload), stage)
    (choice,) = (each for each in route_spec(spec, "cuda").choices if each.choices == one.call.choices)
    values = one.values | {
        getattr(ANY_CARD, fact).name: getattr(CARD, fact) for fact in ("shared_bytes", "multiprocessors")
    }
    for route in choice.backward if stage == "backward" else choice.forward:
        fits = all(route.variant.dtypes[name] in (None, view.dtype) for name, view in one.views.items())
        if fits and all(host_value(guard, values) for guard in route.guards):
            return route


@pytest.mark.parametrize(
    ("changes", "dtype", "layout", "name"),
    [
        ({}, "bfloat16", None, "any width"),
        ({"D": 128, "E": 128}, "float16", "heads_last", "any width"),
        ({"D": 136}, "bfloat16", None, "any call"),
        ({"E": 20}, "bfloat16", None, "any call"),
        ({"T": 1}, "bfloat16", None, "any call"),
        ({}, "float32", None, "any call"),
    ],
)
def test_a_call_takes_tensor_cores_if_it_has_rows_enough_and_its_widths_are_whole_vectors_that_fit(
    changes, dtype, layout, name
):
    workload = Workload("call", SIZES | changes, {}, dtype, layout)
    assert [taken(shipped("attention"), workload, stage).name for stage in ("training", "backward")] == [name] * 2


def test_pairs_that_meet_in_no_second_product_get_no_such_route():
    (choice, *_) = route_spec(shipped("linear_cross_entropy"), "cuda", ()).choices
    assert [route.name for route in choice.forward] == ["any call"]


@pytest.mark.parametrize(("dtype", "layout"), [("bfloat16", None), ("float16", "heads_last")])
def test_the_c_api_is_right_on_ragged_lengths_and_widths(dtype, layout):
    spec, workload = shipped("attention"), Workload("call", SIZES, {"causal": True, "window": 50}, dtype, layout)
    assert taken(spec, workload, "backward").name == "any width"
    verdict = run_built(prepare(spec, workload_case(spec, workload), 0), "cuda", None if why_no_gpu() else 0)
    assert verdict.status == "passed", verdict.detail
