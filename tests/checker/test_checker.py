"""The checker passes what is right, fails what is broken, and never passes what it could not check."""

import os
import re
import time

import numpy as np
import pytest
from running import SPECS, built_files, derived_yolo_bce, on_kernel_targets, shipped, spec_of

from codegen.autodiff.adjoint import gradient
from codegen.checker import Options, Report, Result, check, draw_inputs, engine, expect, jobs, routes
from codegen.checker.batches import Lost, run_batches
from codegen.checker.cases import made_up_cases
from codegen.checker.gradients import finite_differences
from codegen.checker.inputs import round_to
from codegen.checker.memory import Guarded
from codegen.errors import CallError, UnavailableError
from codegen.frontend import read_spec
from codegen.host.views import View
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload

SHIPPED = sorted(path.stem for path in SPECS.glob("*.yaml"))
POINTWISE = ("x: float[N]", "y: float[N]")


def formulas_only(spec, **options):
    """The checks that need no kernel."""
    return check([spec], Options(targets=(), workers=0, **options))


def assert_all_passed(report):
    assert report.results
    assert not "\n".join(str(result) for result in report.results if result.status != "passed")
    assert report.passed


def assert_ran_everywhere(report, specs):
    assert_all_passed(report)
    ran = {(result.spec, result.check, result.target) for result in report.results if result.compared}
    assert ran >= {(spec.name, way, each) for spec in specs for way in ("load", "built") for each in Options.targets}
    assert sum(result.excluded for result in report.results) < 1e-3 * sum(result.compared for result in report.results)


@pytest.mark.gpu
def test_every_shipped_spec_passes_every_case(tmp_path):
    specs = [*map(shipped, SHIPPED), read_spec(derived_yolo_bce(tmp_path))]
    assert_ran_everywhere(check(specs), specs)


SLOW_TO_COMPILE = {"attention", "conv2d_scale_silu", "detection_loss", "group_norm_silu", "linear", "resize_bilinear"}
SLOW_TO_COMPILE |= {"conv3d", "conv_transpose2d", "ctc_loss", "expert_linear", "gated_linear", "linear_cross_entropy"}
SLOW_TO_COMPILE |= {"selective_scan", "yolo_loss"}
# An update in place, a gathered read, random draws, atomics and a filter. Other tests have windows and products.
ALWAYS_COMPILED = {"adam", "cross_entropy", "dropout_add", "embedding_bag", "expert_linear"}
COMPILERS = {("sm_90", "triton"), ("gfx942", "triton"), ("sm_90", "cuda")}


@pytest.fixture
def sharing(monkeypatch):
    """The checker takes the shipped specs and their files from the other tests, and does not make them again."""
    monkeypatch.setattr(jobs, "read_spec", lambda path: shipped(path.stem))
    monkeypatch.setattr(routes, "render", built_files)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.campaign] * (name in SLOW_TO_COMPILE)) for name in SHIPPED]
)
def test_shipped_spec_passes_its_most_irregular_case(name, sharing, monkeypatch):
    """Emulating every case takes longer than the whole suite may."""
    monkeypatch.setattr(engine, "ARCHITECTURES", {})  # the next test has them
    spec = shipped(name)
    assert_ran_everywhere(check([spec], Options(case="scattered", workers=0)), [spec])


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.campaign] * (name not in ALWAYS_COMPILED)) for name in SHIPPED]
)
def test_the_most_irregular_case_compiles_for_gpus(name, sharing, monkeypatch):
    every_check = engine._checks
    monkeypatch.setattr(engine, "_checks", lambda *given: (each for each in every_check(*given) if each in COMPILERS))
    report = check([shipped(name)], Options(device="cpu", case="scattered", workers=0))
    assert_all_passed(report)
    assert {(result.check, result.target) for result in report.results} == COMPILERS


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_gradients_agree_with_finite_differences(name, sharing):
    if shipped(name).op({}).differentiable:
        assert_all_passed(formulas_only(shipped(name)))


def test_cases_cover_choices_layouts_dtypes_and_edges():
    spec = shipped("resize_bilinear")
    cases, needs = made_up_cases(spec)
    views = [case.inputs["x"] for case in cases]
    assert not needs
    assert {case.params["mode"] for case in cases} == set(spec.choices["mode"])
    assert {view.dtype for view in views} == {"float32", "float16", "bfloat16", "float64"}
    assert {size for view in views for size in view.shape} >= {0, 1, 15, 16, 17}
    assert any(case.bind(spec).binding.layout for case in cases)
    assert any(view.address for view in views)
    assert any(min(view.strides) < 0 for view in views)
    assert any(not any(view.strides) for case in cases for view in case.upstream.values())


def test_cases_leave_out_inputs_and_gradients_and_vary_params():
    cases, _ = made_up_cases(shipped("conv2d"))
    assert any("bias" not in case.inputs for case in cases)
    assert {name for case in cases for name in case.absent} >= {"d_x", "d_weight"}
    assert any(len({view.dtype for view in case.inputs.values()}) == 3 for case in cases)
    assert any(case.params["groups"] > 1 for case in cases if case.name == "scattered")


def test_cases_meet_the_requirements(tmp_path):
    more = "params: {heads: int, p: float}\nrequire: [N % (7 * heads) == 0, M == N + 5, heads >= 3, 2 < p < 3]\n"
    spec = spec_of(tmp_path, "x: float[N]; z: float[M]", "y: float[N]", "y[i] = x[i] * z[i + heads // heads] * p", more)
    cases, needs = made_up_cases(spec)
    assert not needs
    assert {"whole", "over", "pairs", "scattered", "double"} <= {case.name for case in cases}


def test_a_case_has_several_groups_of_several_members(tmp_path):
    more = "require: [G >= 1, H % G == 0]\n"
    spec = spec_of(tmp_path, "x: float[H]; w: float[G]", "y: float[H]", "y[h] = x[h] * w[h * G // H]", more)
    sizes = [case.bind(spec).symbols for case in made_up_cases(spec)[0] if "against" in case.checks]
    assert any(2 <= each["G"] < each["H"] for each in sizes)


def test_says_what_it_needs_when_no_case_is_legal(tmp_path):
    more = "require: [N * N % 1000003 == 59313]\n"
    report = formulas_only(spec_of(tmp_path, *POINTWISE, "y[i] = x[i]", more))
    assert not report.passed
    assert "add an entry under `tests` that gives N" in report.failures[0].detail
    assert not made_up_cases(spec_of(tmp_path, *POINTWISE, "y[i] = x[i]", more + "tests: {a: {N: 9801}}\n"))[1]


def test_unknown_case():
    with pytest.raises(CallError, match=r"no case named wohle; there are whole"):
        formulas_only(shipped("softmax"), case="wohle")


def test_pairs_cancel_along_every_axis():
    x = draw_inputs(bind_workload(shipped("softmax"), Workload("w", {"B": (6,), "D": 8})), paired=True)["x"]
    assert x.all()
    assert not x.sum(0, dtype=np.float64).any()
    assert not x.sum(1, dtype=np.float64).any()


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
def test_comparison_names_the_first_wrong_element(dtype):
    call = bind_workload(shipped("softmax"), Workload("w", {"B": (2, 3), "D": 5}, dtype=dtype))
    expected = expect(call, draw_inputs(call), "forward")
    y = round_to(expected.values["y"].value, dtype).reshape(2, 3, 5).copy()
    assert expected.compare({"y": y}).status == "passed"
    y[1, 0, 4] *= {"float32": 1 + 2**-15, "float64": 1 + 2**-44, "bfloat16": 1 + 2**-6, "float16": 1 + 2**-9}[dtype]
    y[1, 2, 0] = np.nan
    verdict = expected.compare({"y": y})
    assert verdict.status == "failed"
    assert re.fullmatch(r"y\[1, 0, 4\] is .*, but should be .*; 2 of 30 elements are wrong", verdict.detail)
    assert expected.compare({"y": y.reshape(6, 5)}).status == expected.compare({}).status == "failed"


@pytest.mark.parametrize(("dtype", "step"), [("bfloat16", 2**-7), ("float16", 2**-10)])
def test_a_float64_next_to_a_tie_may_round_once_or_twice(tmp_path, dtype, step):
    spec = spec_of(tmp_path, "x: float64[N]", f"y: {dtype}[N]", "y[i] = x[i]")
    call, tie = bind_workload(spec, Workload("w", {"N": 1})), 1 + 1.5 * step

    def accepted(x):
        expected = expect(call, {"x": np.array([x])}, "forward")
        return [n for n in range(4) if expected.compare({"y": round_to([1 + n * step], dtype)}).status == "passed"]

    assert [accepted(tie - 2**-40), accepted(tie - 2**-20), accepted(tie + 2**-40)] == [[1, 2], [1], [2]]


def test_guard_zones_gaps_and_inputs():
    def trespass(offset, writable):
        tensor = Guarded("y", View((3,), (2,), "float32", 4), np.zeros(3), None)
        np.lib.stride_tricks.as_strided(tensor.read(), (2,), (4 * offset,))[1] = 1
        return tensor.trespass(writable)

    assert trespass(2, writable=True) is None
    assert trespass(2, writable=False) == "the input y was overwritten, 2 elements from its start"
    assert all("not part of y" in trespass(offset, writable=True) for offset in (-1, 1, 5))
    assert np.isnan(Guarded("y", View((3,), (1,), "bfloat16"), None, None).read()).all()


@on_kernel_targets
def test_near_ties_everywhere_are_no_pass(target, tmp_path):
    spec = spec_of(tmp_path, *POINTWISE, "y[i] = 1 if x[i] / 3 * 3 > x[i] else 0")
    report = check([spec], Options((target,), case="mirrored", workers=0))
    (result,) = (result for result in report.results if result.target)
    assert (result.status, result.compared, report.passed) == ("failed", 0, False)
    assert result.excluded > 100 and "near-ties" in result.detail


def test_a_long_axis_of_rounded_positions_is_shortened_until_the_case_can_tell(tmp_path):
    formula = "y[i] = pad(x, 0)[int(floor(i + shift[i]))]"
    spec = spec_of(tmp_path, "x: float[N]; shift: float[N]", "y: float[N]", formula, "backward: [x]\n")
    report = check([spec], Options(("cuda",), case="long-N", workers=0))
    assert report.passed and all(result.compared for result in report.results if result.target)


def test_empty_cases_alone_are_no_pass():
    empty = Result("sample", "empty-N", "load", "cuda", "passed", compared=1)
    skipped = [Result("sample", "whole", *each, "skipped") for each in (("load", "cuda"), ("against", None))]
    assert Report("", (empty,)).passed
    assert Report("", (empty, *skipped)).unchecked == [("sample", "against"), ("sample", "cuda")]


def test_target_that_cannot_run_is_no_pass(monkeypatch):
    def unavailable(*arguments):
        raise UnavailableError("install it")

    monkeypatch.setattr(routes, "run_loaded", unavailable)
    report = check([shipped("mse_loss")], Options(("cuda",), case="mirrored", workers=0))
    assert [(result.status, result.detail) for result in report.results if result.target] == [("skipped", "install it")]
    assert report.unchecked == [("mse_loss", "cuda")]
    assert not report.passed


@pytest.mark.parametrize(("slope", "status"), [("3 * x[i] ** 2", "passed"), ("3.001 * x[i] ** 2", "failed")])
def test_written_backward_is_held_against_the_derived(slope, status, tmp_path):
    spec = spec_of(tmp_path, *POINTWISE, "y[i] = x[i] ** 3", f"backward: d_x[i] = d_y[i] * {slope}\n")
    found = {result.check: result.status for result in formulas_only(spec).results}
    assert found == {"finite differences": "passed", "written backward": status}


@pytest.mark.parametrize(
    ("forward", "slope", "status"),
    [
        ("x[i] * x[i]", "2 * x[i]", "passed"),
        ("x[i] * x[i]", "2.0001 * x[i]", "failed"),
        ("x[i] * x[i]", "0", "failed"),
        ("x[i] * x[i]", "2 * x[i] if i > 0 else 0", "failed"),
        ("x[i] * x[i]", "2 * x[i] if i > 0 else nan", "failed"),
        ("x[i] * detach(x[i])", "x[i]", "passed"),
        ("x[i] * detach(x[i])", "2 * x[i]", "failed"),
        ("clamp(x[i] + detach(round(x[i]) - x[i]), -2, 2)", "abs(round(x[i])) <= 2", "passed"),
        ("clamp(x[i] + detach(round(x[i]) - x[i]), -2, 2)", "1.01 * (abs(round(x[i])) <= 2)", "failed"),
        ("relu(x[i] - detach(x[i]))", "0", "skipped"),
        ("sqrt(x[i])", "0.5 / sqrt(x[i])", "passed"),
        ("sqrt(-1 - x[i] ** 2)", "0", "skipped"),
    ],
)
def test_finite_differences(forward, slope, status, tmp_path):
    spec = spec_of(tmp_path, *POINTWISE, f"y[i] = {forward}", f"backward: d_x[i] = d_y[i] * ({slope})\n")
    call = bind_workload(spec, Workload("w", {"N": 200}))
    assert finite_differences(call, draw_inputs(call), gradient(call.op)).status == status


def test_a_kink_in_a_loss_is_no_pass_for_its_gradient(tmp_path):
    forward = "y = sum(clamp(x[i] + detach(round(x[i]) - x[i]), -2, 2) for i in N)\nz[i] = 3 * x[i]"
    wrong = "backward: d_x[i] = 100 * d_y + 3 * d_z[i]\n"
    spec = spec_of(tmp_path, "x: float[N]", "y: float[]; z: float[N]", forward, wrong)
    call = bind_workload(spec, Workload("w", {"N": 200}))
    assert all(finite_differences(call, draw_inputs(call), gradient(call.op), n).status != "passed" for n in range(5))


def test_differences_that_never_settle_decide_nothing(tmp_path):
    """The largest elements lie closer than any step that the rounding of so large a result allows."""
    more = "backward: [x]\ndraw: {x: choice(1)}\n"
    spec = spec_of(tmp_path, "x: float[N]", "y: float[]", "y = 1e6 + max(x[i] for i in N)", more)
    call = bind_workload(spec, Workload("w", {"N": 1000}))
    found = [finite_differences(call, draw_inputs(call), gradient(call.op), seed) for seed in range(12)]
    assert {each.status for each in found} == {"skipped"}
    assert any("cross kinks" in each.detail for each in found)


FUNCTIONS = """
def right(x, target):
    return ((x - target) ** 2).mean()

def wrong(x, target):
    return ((x - target) ** 2).mean() * 1.01

def wrong_gradient(x, target):
    return ((x - target.detach()) ** 2).mean()
"""


@pytest.mark.parametrize(
    ("library", "function", "fault"),
    [
        ("numpy", "right", ""),
        ("numpy", "wrong", "loss[]"),
        ("torch", "right", ""),
        ("torch", "wrong_gradient", "d_target"),
    ],
)
def test_against_a_function(library, function, fault, tmp_path):
    pytest.importorskip(library)
    (tmp_path / f"with_{library}.py").write_text(f"import {library}\n{FUNCTIONS}")
    report = formulas_only(shipped("mse_loss"), case="over", against=f"{tmp_path}/with_{library}.py:{function}")
    (result,) = (result for result in report.results if result.check == "against")
    assert result.status == ("failed" if fault else "passed")
    assert result.detail.startswith(fault)


def test_against_a_built_in_function(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "built_in.py").write_text("from torch import tanh")
    spec = spec_of(tmp_path, *POINTWISE, "y[i] = tanh(x[i])", "backward: [x]\n")
    report = formulas_only(spec, case="over", against=f"{tmp_path}/built_in.py:tanh")
    assert [result.status for result in report.results if result.check == "against"] == ["passed"]


@pytest.mark.parametrize("reference", ["mine.py", "missing.py:f", "mine.py:g"])
def test_against_what_is_not_there(reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("def f(): pass")
    with pytest.raises(CallError, match=r"mine\.py|missing\.py"):
        formulas_only(shipped("mse_loss"), against=reference)


def misbehave(job):
    if job == "crash":
        os._exit(3)
    if job == "hang":
        time.sleep(3600)
    return os.getpid()


def test_a_crash_costs_one_job():
    answers = dict(run_batches(misbehave, [["a", "b", "crash", "c"]], 1, 600, lambda answer: False))
    assert answers["crash"] == Lost("the worker process died")
    assert answers["a"] == answers["b"] != answers["c"] > 0


def test_a_hang_is_given_up_on():
    assert [*run_batches(misbehave, [["hang"]], 1, 1, lambda answer: False)] == [("hang", Lost("no answer in 1 s"))]


def test_fields_read_as_one_vector_keep_apart_from_single_reads():
    spec = shipped("box_iou")
    assert_all_passed(check([spec], Options(case="mirrored", targets=("cuda",), workers=0)))
