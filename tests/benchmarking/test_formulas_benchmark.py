"""The specs of the formulas benchmark against their twins, and its runner with the CPU in the GPU's place."""

import random

import pytest
from stand_ins import CpuCard, InlineWorker, cpu_card

import codegen
from benchmarks.formulas.__main__ import earlier_peers
from benchmarks.formulas.report import text
from benchmarks.formulas.rows import PATHS, row_of
from codegen.frontend import read_spec
from codegen.runtime.passes import pass_of
from codegen.tuner.lab import Lab

pytest.importorskip("torch", reason="the twins are PyTorch")

USUAL = random.Random(0).sample(PATHS, 6)
EVERY = [pytest.param(path, id=path.stem, marks=[] if path in USUAL else [pytest.mark.campaign]) for path in PATHS]


@pytest.mark.parametrize("path", EVERY)
def test_a_spec_agrees_with_its_twin(path):
    from benchmarks.formulas.cells import FormulaContest

    spec = read_spec(path)
    assert spec.tests
    for case in spec.tests.values():
        contest = FormulaContest(cpu_card(), row_of(path, case), most_sets=1)
        assert contest.error(codegen.load(spec, "numpy"), contest.reference) <= contest.tolerance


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
    rows = [row_of(path, read_spec(path).tests["tiny"]) for path in PATHS if path.stem in ("snake", "histogram")]
    out, lab = tmp_path / "out.json", Lab(CallingCard)
    suites.run(SUITE, rows, ["eager"], out, 600, 1, lab, print)
    results = suites.run(SUITE, rows, ["load"], out, 600, 1, lab, print, earlier=earlier_peers(out))["rows"]
    assert [*results["snake-tiny"]["load"]["errors"]] == ["y", "d_x", "d_alpha"]
    report = text(rows, results)
    assert report.count("M*") == 2
    assert report.endswith(
        "any, load, on 1 of 1 rows, 0 with both peers: geometric mean 1.00x, least 1.000x (snake-tiny)"
    )
