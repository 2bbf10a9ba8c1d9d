"""Which kernels recurrences, prefix reductions and orders get, and that each form of them is right."""

import contextlib
import math

import pytest
from conftest import why_no_gpu
from forms import as_if_large
from running import ROOT, SPECS, on_kernel_targets, spec_of
from trials import assert_right, at_random, by_default, verdict

from codegen.checker.cases import made_up_cases, workload_case
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.ir.nodes import Reduce
from codegen.ir.spec import Workload
from codegen.ir.walk import find
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.shaping.passes import fuse

PATHS = {path.stem: path for folder in ("recurrences", "order") for path in ROOT.glob(f"tests/specs/{folder}/*.yaml")}
STAGES = ("training", "backward")


def read(name):
    return read_spec(PATHS.get(name, SPECS / f"{name}.yaml"))


def kernels(spec, workload, stage, target="triton"):
    one = pass_of(bind_workload(spec, workload), stage)
    return fuse(one.op, one.variant, one.schedule(target).fusion).clusters


def forms_of(spec, workload, target):
    one, found = pass_of(bind_workload(spec, workload), "forward"), set()
    schedule = one.schedule(target)
    for each in fuse(one.op, one.variant, schedule.fusion).clusters:
        if each.host_loop:
            found.add("merges" if each.recurrence else "launches")
        elif each.phases:
            found.add("wavefront" if each.phases[0].loops[0][0].name == "diagonal" else "memory")
        elif steps := each.recurrence:
            is_scanned = dict(dict(schedule.tilings)[each.name].blocks)[steps.axis.name] > 1
            found.add("segments" if steps.segment is not None else "scan" if is_scanned else "steps")
    return found


@on_kernel_targets
@pytest.mark.parametrize(
    ("form", "name", "sizes"),
    [
        ("steps", "leaky_tanh", {"B": 1, "T": 18, "D": 3}),
        ("scan", "advantages", {"B": 2, "T": 35}),
        ("segments", "cumsum", {"B": (2,), "T": 35}),
        ("memory", "triangular_solve", {"B": 2, "N": 4}),
        ("wavefront", "edit_distance", {"B": 2, "N": 3, "M": 5}),
        ("launches", "elman", {"B": 2, "T": 3, "H": 5}),
        ("merges", "sort", {"B": (2,), "N": 19}),
    ],
)
def test_each_form_agrees_with_the_reference(form, name, sizes, target):
    with as_if_large() if form in ("segments", "launches", "merges") else contextlib.nullcontext():
        spec, workload = read(name), Workload("small", sizes)
        assert ("steps" if (form, target) == ("scan", "cuda") else form) in forms_of(spec, workload, target)
        found = verdict(spec, workload_case(spec, workload), target)
    assert found.status == "passed", found.detail


@pytest.mark.parametrize(
    ("name", "sizes"), [("cholesky", {"B": 1, "N": 4}), ("beam_search", {"B": 2, "T": 3, "V": 3})], ids=["sum", "sort"]
)
def test_a_reduction_that_reads_the_steps_before_it(name, sizes):
    """Cholesky's sum reads earlier steps only under the condition around it."""
    spec = read(name)
    found = verdict(spec, workload_case(spec, Workload("small", sizes)), "cuda")
    assert found.status == "passed", found.detail


def test_a_selective_scan_stores_no_state_for_all_steps():
    spec = read("selective_scan")
    workload = spec.workloads["mamba"]
    for stage in STAGES:
        one = pass_of(bind_workload(spec, workload), stage)
        sizes = {name: math.prod(view.shape) for name, view in one.staged(one.program("cuda")).views.items()}
        assert max(sizes.values()) <= math.prod(workload.sizes[name] for name in "BTDN") // 8, sizes


@pytest.mark.parametrize("terms", ["range(0, t + 1)", "T if s > t"])
@pytest.mark.parametrize("kind", ["sum", "prod", "max", "min", "logsumexp"])
def test_a_prefix_reduction_and_its_gradient_take_linear_time(tmp_path, kind, terms):
    forward = f"y[b, t] = {kind}(x[b, s] for s in {terms})"
    spec = spec_of(tmp_path, "x: float[B, T]", "y: float[B, T]", forward, "backward: [x]")
    for stage in STAGES:
        found = kernels(spec, Workload("long", {"B": 1024, "T": 4096}), stage)
        assert any(each.recurrence for each in found)
        assert not any(each.phases or find(Reduce, *each.expressions) for each in found)


@pytest.mark.parametrize("name", ["top_k_router", "sort", "median", "nucleus"])
def test_a_gradient_through_an_order_needs_no_atomics(name):
    spec = read(name)
    sizes = {"B": (8,) if name == "sort" else 8} | dict.fromkeys("NEDV", 64)
    declared = {extent.name for tensor in spec.op({}).inputs for extent in tensor.shape}
    found = kernels(spec, Workload("small", {key: sizes[key] for key in declared}), "backward")
    assert not any(store.atomic for each in found for store in each.stores)


@pytest.mark.campaign
@on_kernel_targets
@pytest.mark.parametrize("way", ["tuned", "large", "late"])
@pytest.mark.parametrize("name", sorted(PATHS))
def test_every_spec_in_the_forms_that_the_checker_does_not_reach(name, way, target):
    with as_if_large() if way == "large" else contextlib.nullcontext():
        spec = read(name)
        cases, _ = made_up_cases(spec, shrink=64 if why_no_gpu() else 1)
        (case,) = [each for each in cases if each.name == "scattered"]
        found = verdict(spec, case, target, {"tuned": at_random(0), "late": Pass.late_program}.get(way, by_default))
    assert found.status == "passed", found.detail


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_the_backward_finds_the_largest_state_though_its_functions_are_finer(tmp_path, target):
    forward = "for t in T:\n    h[b, t] = tanh(0.5 * pad(h, 1)[b, t - 1] + x[b, t] * gain[b])\n"
    forward += "y[b] = max(h[b, t] for t in T)"
    more = "backward: [x, gain]\ntests: {a: {B: 3, T: 40, dtype: float16}}"
    assert_right(spec_of(tmp_path, "x: float[B, T]; gain: float32[B]", "y: float[B]", forward, more), target)


def test_a_file_has_the_gradient_of_a_running_sum_that_data_picks_from(tmp_path):
    forward = "for t in T:\n    h[b, t] = (h[b, t - 1] if t > 0 else 0.0) + x[b, t]\ny[b] = pad(h, 0)[b, last[b]]"
    more = "backward: [x]\ndraw: {last: 'integers(0, T)'}\ntests: {a: {B: 3, T: 40}}"
    spec = spec_of(tmp_path, "x: float[B, T]; last: int[B]", "y: float[B]", forward, more)
    assert_right(spec, "triton", Pass.late_program)


def test_steps_that_are_launched_may_sum_over_all_before(tmp_path):
    forward = (
        "for t in T:\n    h[b, t] = x[b, t] + mean((tanh(h[b, s]) for s in range(t)), default=0)\ny[b, t] = h[b, t]"
    )
    spec = spec_of(tmp_path, "x: float[B, T]", "y: float[B, T]", forward, "static: [B, T]\ntests: {a: {B: 3, T: 17}}")
    with as_if_large():
        assert_right(spec, "cuda")


def test_a_filter_may_leave_a_sort_only_one_key(tmp_path):
    forward = "y[b, p: T] = argsort(((nan if m[b, s] else x[b, s]) for s in T if m[b, s]), default=-1)[p]"
    assert_right(
        spec_of(tmp_path, "x: float[B, T]; m: bool[B, T]", "y: int[B, T]", forward, "tests: {a: {B: 2, T: 9}}")
    )
