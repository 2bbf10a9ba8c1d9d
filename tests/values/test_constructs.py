"""The specs in `tests/specs`, which between them use every construct, on both targets against the reference."""

import numpy as np
import pytest
from conftest import why_no_gpu
from running import Runner, floats, on_kernel_targets, spec_at, spec_of
from spec_files import ROOT
from trials import at_random, by_default, verdict

from codegen.checker.cases import made_up_cases, workload_case
from codegen.checker.routes import run_built, run_loaded
from codegen.checker.trial import prepare
from codegen.ir.nodes import Apply, Reduce
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.walk import find
from codegen.runtime.passes import Pass
from codegen.schedule.tiling import Tiling

PATHS = sorted(ROOT.glob("tests/specs/*.yaml"))
USUAL = [("cuda", "over", at_random(0)), ("triton", "under", by_default)]
# Compiling is what costs, so without a GPU the specs take turns at these.
OTHERS = [
    ("triton", "empty", by_default),
    ("cuda", "scattered", Pass.late_program),
    ("triton", "scattered", Pass.late_program),
    ("cuda", "empty", by_default),
]
SHRINK = {"cuda": 8, "triton": 128}


@pytest.mark.parametrize(
    ("path", "target", "case", "program"),
    [
        pytest.param(path, *way, id=f"{path.stem}-{way[0]}-{way[1]}")
        for turn, path in enumerate(PATHS)
        for way in (*USUAL, *([OTHERS[turn % len(OTHERS)]] if why_no_gpu() else OTHERS))
    ],
)
def test_kernels_agree_with_the_reference(path, target, case, program):
    cases, _ = made_up_cases(spec_at(path), shrink=SHRINK[target] if why_no_gpu() else 1)
    ordinary = [each for each in cases if not each.end]
    chosen = ([each for each in ordinary if each.name.startswith(case)] or ordinary)[-1]
    for each in (each for each in cases if each.name in (chosen.name, f"{chosen.name}-huge")):
        found = verdict(spec_at(path), each, target, program)
        assert found.status == "passed", f"{each.name}: {found.detail}"


@on_kernel_targets
@pytest.mark.parametrize("name", ["block_sums", "grouped_peak", "history"])
def test_the_sizes_that_a_spec_asks_for(name, target):
    spec = spec_at(ROOT / f"tests/specs/{name}.yaml")
    (test,) = spec.tests.values()
    for program in (by_default, at_random(1)):
        found = verdict(spec, workload_case(spec, test), target, program)
        assert found.status == "passed", found.detail


@on_kernel_targets
def test_an_input_of_any_dtype_as_bools(target):
    spec = spec_at(ROOT / "tests/specs/settings.yaml")
    (case,) = [each for each in made_up_cases(spec, shrink=128)[0] if each.name == "tag-bool"]
    found = verdict(spec, case, target)
    assert found.status == "passed", found.detail


@pytest.mark.parametrize("name", ["always_outside", "needless_kernel"])
def test_code_that_can_never_run_is_left_out(name):
    spec = spec_at(ROOT / f"tests/specs/found/{name}.yaml")
    (case,) = [each for each in made_up_cases(spec, shrink=8)[0] if each.name == "empty-B"]
    found = verdict(spec, case, "cuda")
    assert found.status == "passed", found.detail


@on_kernel_targets
@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("odd_threads", run_loaded),
        ("product_of_results", run_loaded),
        ("subscript_in_range", run_loaded),
        ("saved_scatter", run_built),
        ("ragged_peak", run_loaded),
        ("static_one", run_loaded),
        ("scores_of_states", run_loaded),
        ("nothing_to_sort", run_loaded),
        ("two_scatters", run_loaded),
        ("torch", run_built),
    ],
)
def test_specs_that_once_broke_the_compiler(name, run, target):
    pytest.importorskip("torch")
    spec = spec_at(ROOT / f"tests/specs/found/{name}.yaml")
    (test,) = spec.tests.values()
    found = run(prepare(spec, workload_case(spec, test), 0), target, None if why_no_gpu() else 0)
    assert found.status == "passed", found.detail


@pytest.mark.parametrize(
    "name", ["turned_in_place", "ragged_digits", "wide_offset", "taken_names", "unused_rows_under_a_sink"]
)
def test_specs_that_once_broke_a_schedule(name):
    spec = spec_at(ROOT / f"tests/specs/found/{name}.yaml")
    (test,) = spec.tests.values()
    found = verdict(spec, workload_case(spec, test), "cuda")
    assert found.status == "passed", found.detail


@on_kernel_targets
@pytest.mark.parametrize("name", ["wide_literals", "single_lane"])
def test_integer_literals_get_a_type_that_holds_them(name, target):
    spec = spec_at(ROOT / f"tests/specs/found/{name}.yaml")
    (test,) = spec.tests.values()
    found = verdict(spec, workload_case(spec, test), target)
    assert found.status == "passed", found.detail


def test_the_specs_use_every_function_and_every_reduction():
    roots = [expr for path in PATHS for each in spec_at(path).op({}).definitions for expr in each.expressions]
    assert {node.function for node in find(Apply, *roots)} == set(PRIMITIVES)
    kinds = {"sum", "mean", "prod", "max", "min", "logsumexp", "any", "all", "argmax", "argmin"}
    assert {node.kind for node in find(Reduce, *roots)} == kinds


def test_a_broadcast_input_may_bound_the_range_of_a_scatter(tmp_path):
    formula = "y[j: N] = 0\nfor i in N:\n    for j in range(k[i]):\n        y[j] += x[i] + j"
    op = Runner(spec_of(tmp_path, "x: float[N]; k: int[N]", "y: float[N]", formula).path, "cuda")
    assert op(floats([1, 2, 4]), np.broadcast_to(2, 3)).tolist() == [7, 10, 0]


@on_kernel_targets
def test_a_backward_on_the_general_route_finds_the_maxima_of_a_fast_forward(target):
    def program(one_pass, target):
        return (Pass.late_program if one_pass.stage == "backward" else by_default)(one_pass, target)

    spec = spec_at(ROOT / "tests/specs/found/computed_peaks.yaml")
    for way in (by_default, program):
        found = verdict(spec, workload_case(spec, spec.tests["rows"]), target, way)
        assert found.status == "passed", found.detail


def test_a_maximum_of_a_formula_too_long_for_one_kernel(tmp_path):
    sums = [f"s{n}[i] = sum(x[i, j] + {n} for j in K)" for n in range(18)]
    quotients = " + ".join(f"s{n}[i] / (w[i] + {n})" for n in range(18))
    formula = "\n".join([*sums, f"t[i] = {quotients}", "y[g: N // 2] = max(t[2 * g + h] for h in 2)"])
    more = "backward: [w]\ndraw:\n  w: uniform(1, 2)\ntests:\n  pairs: {N: 64, K: 5}\n"
    spec = spec_of(tmp_path, "x: float[N, K]; w: float[N]", "y: float[N // 2]", formula, more)
    found = verdict(spec, workload_case(spec, spec.tests["pairs"]), "cuda")
    assert found.status == "passed", found.detail


def test_an_output_along_one_row_is_written_when_another_is_empty(tmp_path):
    formula, more = (
        "s = sum(x[i, j] * w[i] for i in I for j in J)\ny[i] = 2 * w[i]",
        "tests:\n  empty: {I: 300, J: 0}\n",
    )
    more += "workloads:\n  large: {I: 4096, J: 4096}\n"
    spec = spec_of(tmp_path, "x: float[I, J]; w: float[I]", "s: float[]; y: float[I]", formula, more)
    found = run_built(prepare(spec, workload_case(spec, spec.tests["empty"]), 0), "cuda", None if why_no_gpu() else 0)
    assert found.status == "passed", found.detail


def test_a_thread_shares_no_read_between_elements_whose_ranges_differ(tmp_path):
    formula = "y[i, t] = sum(x[j, i + t] for j in range(min(i, 3)))"
    spec = spec_of(tmp_path, "x: float[3, N + 3]; like: float[N]", "y: float[N, 4]", formula, "tests:\n  w: {N: 64}")

    def program(one_pass, target):
        ((name, _),) = (schedule := one_pass.schedule(target)).tilings
        tiling = Tiling((("i", 256), ("t", 4)), warps=1, stages=1, programs=0, runs=(("i", 8), ("t", 4)))
        return by_schedule(one_pass, target, schedule.with_tiling(name, tiling))

    by_schedule = Pass.program
    found = verdict(spec, workload_case(spec, spec.tests["w"]), "cuda", program)
    assert found.status == "passed", found.detail


def test_a_subscript_that_looks_like_a_window_until_it_is_simplified(tmp_path):
    formula = "y[i] = sum(x[i] * pad(x, 0)[j // 2 + k] for j in 2 for k in K)"
    op = Runner(spec_of(tmp_path, "x: float[N]; w: float[K]", "y: float[N]", formula).path, "cuda")
    assert op(floats([1, 2, 3]), floats([0, 0])).tolist() == [6, 12, 18]
