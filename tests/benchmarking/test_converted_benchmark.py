"""The benchmark of converted specs, at its tiny sizes on the CPU."""

import json

import pytest
from click.testing import CliRunner
from stand_ins import InlineWorker

from benchmarks.converted.__main__ import main
from benchmarks.converted.report import text

pytest.importorskip("torch", reason="the models are PyTorch")


@pytest.mark.parametrize("rows", ["norm|penalty-8", pytest.param("", marks=pytest.mark.campaign)])
def test_a_run_checks_each_pair_and_the_penalty(rows, tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.suites.Worker", InlineWorker)
    out = tmp_path / "out.json"
    result = CliRunner().invoke(main, ["--tiny", "--workers=1", f"--rows={rows}", f"--out={out}"])
    assert result.exit_code == 0, result.output
    found = json.loads(out.read_text())["rows"]
    assert [*found["llama_norm"]["converted"]["errors"]] == ["y", "d_x", "d_weight"]
    assert [*found["penalty-8"]["penalty"]["errors"]] == ["penalty", "d_q", "d_k", "d_v"]


@pytest.mark.parametrize(("both", "correct", "verdict"), [(10.9, True, "met"), (11.1, True, "missed"), (9, False, "-")])
def test_only_a_right_result_meets_the_target(both, correct, verdict):
    cell = {"both": 10, "forward": 4, "errors": {"y": 0}, "correct": True}
    report = text({"op": {"written": cell, "converted": cell | {"both": both, "correct": correct}}})
    assert report.split()[-4] == verdict
