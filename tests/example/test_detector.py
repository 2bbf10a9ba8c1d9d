"""The detector example: its numbers against plain PyTorch, and its command."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from click.testing import CliRunner

from benchmarks.detector_cases import Case, Sizes
from examples.detector import checkpoint, demo, plain_torch, train
from examples.detector.backend import Backend, open_backend
from examples.detector.frames import Batch, FileError
from examples.detector.models import Settings
from examples.detector.trainer import Trainer, first_state

SMALL = ["--demo", "--model", "big", "--max-boxes", "2", "--batch-size", "20"]


def tensors(batch):
    return Batch(*map(torch.from_numpy, batch))


def run(*flags):
    return CliRunner().invoke(train.main, list(map(str, flags)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_follows_pytorch(backend, model, dtype, steps, tolerance):
    settings = Settings(model, max_boxes=4, lambda_box=2, lambda_obj=0.5, lr=2e-3)
    state = first_state(settings, dtype=dtype)
    ours, theirs = Trainer(backend, settings, state), plain_torch.TorchTrainer(settings, state.weights)
    drawn = [Case(model, dtype, Sizes(3, 4, 8)).batch(seed) for seed in range(7)]
    batches = [drawn[at % 7]._replace(images=drawn[at % 7].images[:, :, 2:]) for at in range(steps)]
    expected = [float(theirs.step(tensors(batch))) for batch in batches]
    np.testing.assert_allclose([ours.epoch([batch]) for batch in batches], expected, rtol=tolerance)


@pytest.mark.parametrize("model", ["tiny", "big"])
@pytest.mark.parametrize("target", ["numpy", *[pytest.param(t, marks=pytest.mark.gpu) for t in ("triton", "cuda")]])
def test_the_losses_follow_pytorch_for_50_steps_in_float64(target, model):
    assert_follows_pytorch(open_backend(target), model, "float64", 50, 1e-6)


@pytest.mark.parametrize("name", ["cuda", pytest.param("wgpu", marks=pytest.mark.webgpu)])
def test_the_tiny_model_trains_on_generated_kernels(name):
    assert_follows_pytorch(open_backend(name, emulate=True), "tiny", "float32", 3, 1e-5)


def test_pytorchs_two_matchings_agree():
    _, truth, mask = tensors(demo.draw(16, slots=4))
    boxes = torch.rand(16, 5, 2, 2, generator=torch.manual_seed(0)).sort(2).values.flatten(2)
    owner = plain_torch.match_vectorised(boxes, truth, mask)
    assert owner.max() == 2 and owner.tolist() == plain_torch.match_on_host(boxes, truth, mask).tolist()


def test_a_hit_needs_the_score_and_the_overlap_and_counts_once():
    whole, half, far = [0, 0, 0.4, 0.4], [0, 0, 0.4, 0.2], [0.6, 0.6, 1, 1]
    boxes, scores = np.array([[whole, half, far]]), np.array([[0.2, 0.9, 0.5]])
    truth, mask = np.array([[whole, whole, far]]), np.array([[1.0, 1, 0]])
    hits, cases = Backend().load("box_hits"), {(0.3, 0.4): [1, 2, 2], (0.3, 0.6): [0, 2, 2], (0.1, 0.6): [1, 3, 2]}
    for (score, overlap), counts in cases.items():
        assert hits(boxes, scores, truth, mask, obj_thresh=score, iou_thresh=overlap).tolist() == counts
    assert Backend().load("frame_hits")(np.array([0.2, 0.5, 0.5, 1]), np.array([1.0, 0, 0, 2])).tolist() == [1, 3, 2]


def test_the_script_learns_the_demo_without_pytorch_or_triton():
    for name in ("torch", "triton"):
        Path(f"{name}.py").write_text("raise SystemExit('imported')")
    command = [sys.executable, train.__file__, "--demo", "--epochs", "2", "--batch-size", "8", "--backend", "ndarray"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": "."}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, second = map(float, re.findall(r"^epoch [12]: avg loss (\S+)$", done.stdout, re.MULTILINE))
    assert second < first and re.search(r"^precision \S+ \(\d+ of \d+\), recall \S+ \(\d+ of 20\)$", done.stdout, re.M)
    assert safetensors.numpy.load_file("checkpoints/tiny.safetensors")["hidden.weight"].shape == (64, 4)


def test_resuming_gives_the_same_bytes_from_either_source():
    whole = run(*SMALL, "--epochs", 2, "--checkpoint-out", "whole").output.splitlines()
    run(*SMALL, "--input-source", "capture-logs")
    resumed = run(*SMALL, "--epochs", 2, "--resume").output.splitlines()
    assert resumed == [whole[1], "saved checkpoints/big.safetensors", whole[3]]
    assert Path("whole").read_bytes() == Path("checkpoints/big.safetensors").read_bytes()


def test_a_failed_save_leaves_the_last_checkpoint(monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    checkpoint.save(Path("last"), Settings(), first_state(Settings()), 1)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(FileError, match="last: No space left"):
        checkpoint.save(Path("last"), Settings(), first_state(Settings()), 2)
    assert os.listdir() == ["last"] and checkpoint.load(Path("last"), Settings())[1] == 1


def test_diverging_saves_nothing():
    done = run("--demo", "--batch-size", 16, "--lr", 1e30)
    assert done.exit_code == 1 and "diverged" in done.output and not os.listdir("checkpoints")


def test_bad_flags_and_checkpoints_are_refused_by_name():
    checkpoint.save(Path("tiny"), Settings(), first_state(Settings()), 1)
    Path("cut").write_bytes(Path("tiny").read_bytes()[:-1])
    for message, flags in {
        "needs --warehouse-manifest": [],
        "needs --dataset-root": ["--input-source", "capture-logs"],
        "makes its own data": ["--demo", "--dataset-root", "."],
        "nan is not a finite number": ["--demo", "--lr", "nan"],
        "checkpoints/tiny.safetensors: No such file": ["--demo", "--resume"],
        "cut: it is not a whole checkpoint": ["--demo", "--resume", "cut"],
        "tiny: it is no checkpoint of --model big --max-boxes 2": [*SMALL, "--resume", "tiny"],
        "tiny/out: its folder cannot be made": ["--demo", "--checkpoint-out", "tiny/out"],
    }.items():
        done = run(*flags)
        assert done.exit_code == 2 and message in done.output


def test_the_manual_lists_every_flag():
    manual = (Path(__file__).parents[2] / "docs/detector.md").read_text()
    assert [each.opts[0] for each in train.main.params if f"`{each.opts[0]}" not in manual] == []
