"""The attention benchmark on tiny rows, with the CPU in the GPU's place."""

import json
from dataclasses import replace

import pytest
from stand_ins import InlineWorker, cpu_card

from benchmarks.attention.report import markdown
from benchmarks.attention.rows import ROWS
from codegen.tuner.worker_api import WorkerApi

pytest.importorskip("torch", reason="the peers are PyTorch")

MOST = {"B": 2, "H": 4, "KH": 2, "T": 20, "S": 20, "D": 4, "E": 4, "N": 20, "M": 9}


def tiny(case):
    (row,) = (row for row in ROWS if row.case == case)
    workload = row.job.workload
    sizes = {name: min(size, MOST[name]) for name, size in workload.sizes.items()}
    params = workload.params | ({"window": 5, "cap": 1.0} if row.op == "capped" else {})
    return replace(row, job=replace(row.job, workload=replace(workload, sizes=sizes, params=params, dtype="float32")))


def test_a_run_checks_every_result_and_goes_on_past_a_failure(tmp_path, monkeypatch):
    from benchmarks import suites
    from benchmarks.attention import cells, peers

    monkeypatch.setattr(suites, "Worker", InlineWorker)
    monkeypatch.setattr(peers, "SLICE", 1000)
    monkeypatch.setattr(peers, "cudnn", lambda q, k, v, **_: (q + k.sum() + v.sum()) if q.requires_grad else 1 / 0)
    cases = ["decoding", "causal-4k", "window-cap", "documents", "bias", "density", "neighbours"]
    suites.run(
        cells.SUITE, [*map(tiny, cases)], ["load", "cudnn"], tmp_path / "out.json", 600, 1, WorkerApi(cpu_card), print
    )
    results = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [case for case, cells in results.items() if cells["load"].get("correct")] == cases
    assert [*results["bias"]["load"]["errors"]] == ["y", "d_q", "d_k", "d_v", "d_bias"]
    text = markdown(results)
    assert "- decoding, cudnn: ZeroDivisionError" in text and "- causal-4k, cudnn is off by: y" in text


def test_the_ratios_count_the_training_rows_on_which_ours_are_right():
    def cells(ours, flex, correct=True):
        cell = {"forward": 1, "backward": 1, "extra_bytes": 3e6, "correct": True, "errors": {"y": 1.0}}
        return {"load": cell | {"both": ours, "correct": correct}, "flex": cell | {"both": flex}}

    text = markdown(
        {"no-mask": cells(10, 80), "bias": cells(20, 10), "documents": cells(1, 99, False), "decoding": cells(99, 1)}
    )
    assert "| bias | 20 (1), 3 MB | 10 (1), 3 MB |" in text
    assert text.endswith("load against flex, on 2 of 3 training rows: geometric mean 2.00x, least 0.50x (bias)")
