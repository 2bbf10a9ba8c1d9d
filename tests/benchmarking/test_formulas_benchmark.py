"""The specs of the formulas benchmark against their twins, and its runner with the CPU in the GPU's place."""

import random
import sys
from dataclasses import replace

import pytest
from stand_ins import CpuCard, InlineWorker, cpu_card

import codegen
from benchmarks.formulas.__main__ import earlier_peers
from benchmarks.formulas.report import text
from benchmarks.formulas.rows import PATHS, PEERS, SHIPPED, SHORT, STEPS, contenders_of, row_of, rows_of
from codegen.frontend import read_spec
from codegen.runtime.passes import pass_of
from codegen.tuner.worker_api import WorkerApi

pytest.importorskip("torch", reason="the twins are PyTorch")

USUAL = random.Random(0).sample(PATHS, 6)
EVERY = [pytest.param(path, id=path.stem, marks=[] if path in USUAL else [pytest.mark.campaign]) for path in PATHS]
EVERY += [pytest.param(path, id=path.stem) for path in SHIPPED if path.stem not in STEPS]


@pytest.mark.parametrize("path", EVERY)
def test_a_spec_agrees_with_its_twin(path):
    from benchmarks.formulas.cells import FormulaBenchmark

    spec = read_spec(path)
    assert spec.tests
    for case in spec.tests.values():
        benchmark = FormulaBenchmark(cpu_card(), row_of(path, case), most_sets=1)
        assert benchmark.error(codegen.load(spec, "numpy"), benchmark.reference) <= benchmark.tolerance


@pytest.mark.campaign
@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_row_plans_at_full_size(path):
    for workload in read_spec(path).workloads.values():
        job = row_of(path, workload).job
        assert all(pass_of(job.call, stage).program("triton") for stage in job.stages)


class CallingCard(CpuCard):
    def peak_bytes(self, call):
        call()
        return 1000


def test_a_run_checks_its_cells_and_reuses_earlier_peers(tmp_path, monkeypatch):
    from benchmarks import suites
    from benchmarks.formulas.cells import SUITE

    monkeypatch.setattr(suites, "Worker", InlineWorker)
    chosen = [row_of(path, read_spec(path).tests["tiny"]) for path in PATHS if path.stem in ("snake", "histogram")]
    out, api = tmp_path / "out.json", WorkerApi(CallingCard)
    suites.run(SUITE, chosen, ["eager"], out, 600, 1, api, print)
    results = suites.run(SUITE, chosen, ["load"], out, 600, 1, api, print, earlier=earlier_peers(out))["rows"]
    assert [*results["snake-tiny"]["load"]["errors"]] == ["y", "d_x", "d_alpha"]
    report = text(chosen, results)
    assert report.count("M*") == 2
    assert report.endswith(
        "any, load, on 1 of 1 rows, 0 with both peers: geometric mean 1.00x, least 1.000x (snake-tiny)"
    )


SMALL = {"B": 2, "T": 12, "D": 3, "N": 20, "E": 11, "C": 5, "S": 3, "V": 9}


def small(case, **sizes):
    (path,) = (path for path in (*SHIPPED, *PATHS) if path.stem == case.partition("-")[0])
    job = next(row.job for row in rows_of(path) if row.case.startswith(case))
    shrunk = {name: (SMALL[name],) if type(size) is tuple else SMALL[name] for name, size in job.workload.sizes.items()}
    return row_of(path, replace(job.workload, sizes=shrunk | sizes), job.gradients)


@pytest.mark.parametrize("case", [*STEPS, "linear_recurrence-time_last"])
def test_a_row_of_steps_agrees_with_its_twin_and_its_peer(case, monkeypatch):
    from benchmarks.formulas import cells, peers
    from benchmarks.formulas.twins import steps

    monkeypatch.setattr(steps, "CHUNK", 5)
    benchmark = cells.FormulaBenchmark(cpu_card(), row := small(case), most_sets=1)
    ours = peers.Peer(codegen.load(row.job.path, "numpy"))
    assert max(benchmark.errors(ours, benchmark.results(ours.function)).values()) <= benchmark.tolerance
    if "eager" in contenders_of(row) and row.op not in ("linear_recurrence", "nms"):
        assert cells.measure(CallingCard(), row, "eager")["correct"]


def test_one_wrong_place_in_an_order_is_an_error():
    from benchmarks.formulas import cells, peers

    benchmark = cells.FormulaBenchmark(cpu_card(), small("sort", V=50000), most_sets=1)
    positions = benchmark.reference["positions"].clone()
    positions[0, 0] += 1
    assert benchmark.errors(peers.Peer(print), {"positions": positions}) == {"positions": 1}


def test_the_report_has_the_limit_the_growth_and_why_a_peer_was_skipped(tmp_path, monkeypatch):
    from benchmarks import suites
    from benchmarks.formulas.cells import SUITE

    monkeypatch.setattr(suites, "Worker", InlineWorker)
    monkeypatch.setitem(sys.modules, "fla.ops.hgrn", None)
    case = "linear_recurrence-time_middle"
    pair = [small(case, T=20), small(case + SHORT, T=2)]
    results = suites.run(SUITE, pair, ["load", *PEERS], tmp_path / "out.json", 600, 1, WorkerApi(CallingCard), print)[
        "rows"
    ]
    assert [*results[case]] == ["load", "eager"]
    report = text(pair, results)
    assert f"{case}, eager was skipped: its library cannot be imported" in report
    assert f"{case}, times the memory limit's" in report
    assert f"{case}, growth of the time for 10.0 times the length: load 1.0" in report
