"""YOLOv8's loss against the benchmark's twin, and against Ultralytics' where that is installed."""

from types import SimpleNamespace

import pytest

import codegen
from benchmarks.cpu_card import CpuCard
from benchmarks.formulas.rows import YOLO, row_of
from codegen.frontend import read_spec
from codegen.ir.spec import Workload

torch = pytest.importorskip("torch", reason="both references are PyTorch")

SIDE, ANCHORS, BINS, CLASSES, BOXES = 128, 336, 16, 5, 24
PARAMS = {"top": 10, "alpha": 0.5, "beta": 6, "least_size": 16, "box_gain": 7.5, "class_gain": 0.5, "side_gain": 1.5}


@pytest.fixture(scope="module")
def loss():
    return codegen.load(read_spec(YOLO), "numpy")


def batch(counts, seed=0):
    """Crowded, so that boxes contend for anchors, and with short distances, so that they overlap the small boxes."""
    from benchmarks.formulas.inputs import scene

    random, images = torch.Generator().manual_seed(seed), len(counts)
    placed = scene(images, ANCHORS, BOXES, random)
    sides = torch.randn(images, ANCHORS, 4, BINS, generator=random) - 0.6 * torch.arange(BINS)
    classes = 2 * torch.randn(images, ANCHORS, CLASSES, generator=random) - 2
    labels = torch.randint(CLASSES, (images, BOXES), generator=random)
    geometry = placed["points"], placed["strides"], placed["truth"]
    return sides.requires_grad_(), classes.requires_grad_(), *geometry, labels, torch.tensor(counts)


def results(function, inputs):
    terms = torch.stack(function(*inputs, **PARAMS))
    return terms, *torch.autograd.grad(terms, inputs[:2], torch.tensor([1.0, 2.0, 3.0]))


def assert_agree(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5 * theirs.abs().max().item())


@pytest.mark.parametrize("counts", [(BOXES, 7, 0), (0,)])
def test_agrees_with_the_twin(loss, counts):
    from benchmarks.formulas.twins.models import yolo_loss

    assert_agree(results(loss, inputs := batch(counts)), results(yolo_loss, inputs))


def test_padding_may_hold_anything(loss):
    *head, truth, labels, count = inputs = batch([7])
    is_padding = torch.arange(BOXES) >= 7
    spoilt = *head, truth.masked_fill(is_padding[:, None], torch.nan), labels.masked_fill(is_padding, 1000), count
    assert_agree(results(loss, spoilt), results(loss, inputs))


def test_the_row_of_the_benchmark_checks_its_peer():
    from benchmarks.formulas.cells import measure

    sizes = {"B": 2, "A": ANCHORS, "R": BINS, "C": CLASSES, "G": BOXES}
    row = row_of(YOLO, Workload("small", sizes, dtype="bfloat16", layout="anchors_last"))
    assert measure(CpuCard(), row, "eager")["correct"]


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_ultralytics(loss, seed, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    module = pytest.importorskip("ultralytics.utils.loss", reason="Ultralytics is no dependency of this project")
    model = torch.nn.Linear(1, 1)
    model.args = SimpleNamespace(box=PARAMS["box_gain"], cls=PARAMS["class_gain"], dfl=PARAMS["side_gain"])
    model.model = [SimpleNamespace(stride=torch.tensor([8.0, 16.0, 32.0]), nc=CLASSES, reg_max=BINS)]

    def published(sides, classes, points, strides, truth, labels, count, **_):
        is_real = torch.arange(BOXES) < count[:, None]
        maps = [torch.empty(1, 1, SIDE // stride, SIDE // stride) for stride in (8, 16, 32)]
        head = {"boxes": sides.flatten(2).mT, "scores": classes.mT, "feats": maps}
        wanted = {"batch_idx": is_real.nonzero()[:, 0], "cls": labels[is_real], "bboxes": truth[is_real] / SIDE}
        return (module.v8DetectionLoss(model)(head, wanted)[0] / len(count)).unbind()

    assert_agree(results(loss, inputs := batch((BOXES, 7, 0), seed)), results(published, inputs))
