"""The shaders benchmark on the software adapter, with the CPU in the GPU's place."""

from dataclasses import replace

import pytest
from click.testing import CliRunner
from stand_ins import InlineWorker, cpu_card

from benchmarks.shaders import report, resident
from benchmarks.shaders.__main__ import main
from benchmarks.shaders.rows import CONTENDERS, SHADERS, rows
from codegen.runtime.executors import support
from codegen.tuner.worker_api import WorkerApi

pytest.importorskip("torch", reason="inputs are drawn by PyTorch")


@pytest.fixture(autouse=True)
def software_adapter():
    if lack := support("glsl")["emulate"]:
        pytest.skip(lack)


def resized(case, **sizes):
    (row,) = (each for each in rows() if each.case == case)
    workload = replace(row.job.workload, sizes={**row.job.workload.sizes, **sizes})
    return replace(row, job=replace(row.job, workload=workload))


def run(chosen, tmp_path, monkeypatch):
    from benchmarks import suites
    from benchmarks.shaders.cells import SUITE

    monkeypatch.setattr(suites, "Worker", InlineWorker)
    return {"adapter": "Here"} | suites.run(
        SUITE, chosen, CONTENDERS, tmp_path / "out.json", 600, 1, WorkerApi(cpu_card), str
    )


def test_a_run_checks_and_times_each_pass(tmp_path, monkeypatch):
    chosen = [resized("rms_norm:16384x4096", B=(5,), D=40), resized("adam:67108864", S=(70,))]
    document = run(chosen, tmp_path, monkeypatch)
    assert not report.faults(document["rows"])
    for name in SHADERS:
        norm, adam = (cells[name] for cells in document["rows"].values())
        assert [*norm["errors"]] == ["y", "d_x", "d_weight"]
        assert norm["correct"] and adam["correct"]
        assert min(norm["forward"], norm["backward"], adam["forward"], *norm["kernels"].values()) > 0
    assert "geometric mean of 2 of 2 rows" in report.text(document)


def test_a_shader_that_gets_no_inputs_is_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(resident.Resident, "write", lambda *_: None)
    document = run([resized("rms_norm:16384x4096", B=(5,), D=40)], tmp_path, monkeypatch)
    assert len(report.faults(document["rows"])) == 2
    assert "WRONG" in report.text(document)


def test_a_row_that_cannot_be_bound_is_left_out_with_the_reason():
    from benchmarks.shaders.cells import check

    cell = check(cpu_card(), resized("softmax:4096x32768", B=(2**16,)), "wgsl")
    assert cell["refused"] and "can bind only" in cell["failure"]


def test_a_software_adapter_is_not_taken_for_a_card(tmp_path):
    if support("wgsl")["run"] is None:
        pytest.skip("there is a GPU")
    result = CliRunner().invoke(main, ["--out", str(tmp_path / "out.json")])
    assert result.exit_code == 1 and "only the software adapter" in result.output
    assert not (tmp_path / "out.json").exists()
