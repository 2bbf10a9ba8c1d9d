"""The Llama benchmark, at its tiny size on the CPU."""

import json

import pytest
from click.testing import CliRunner
from stand_ins import InlineWorker

from benchmarks.llama.__main__ import main

pytest.importorskip("torch")
pytest.importorskip("transformers", "5.17", reason="needs transformers, which `make campaign` installs")
pytestmark = pytest.mark.campaign


def run(tmp_path, monkeypatch, *options):
    monkeypatch.setattr("benchmarks.llama.running.Worker", InlineWorker)
    out = tmp_path / "out.json"
    result = CliRunner().invoke(main, ["--tiny", "--workers=1", f"--out={out}", *options], catch_exceptions=False)
    return result, json.loads(out.read_text())


def test_a_run_compares_gradients_and_loss_curves(tmp_path, monkeypatch):
    result, document = run(tmp_path, monkeypatch, "--contenders=eager,ours", "--train=3")
    assert result.exit_code == 0
    assert 0 < document["steps"]["ours"]["gradient_error"] < 0.05
    assert [len(cell["losses"]) for cell in document["training"].values()] == [3, 3, 3]
    assert result.output.count("gap to eager") == 2


def test_a_failure_is_reported_and_the_run_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("examples.llama.ops.silu_gate", None)
    result, document = run(tmp_path, monkeypatch, "--contenders=ours,ours-gate")
    assert result.exit_code == 1 and "- ours: warm: TypeError" in result.output
    assert "ms" in document["steps"]["ours-gate"]
