"""Recurrences and orders on the values that invite a wrong result, and the shipped ones against PyTorch's."""

import contextlib

import numpy as np
import pytest
from forms import as_if_large
from running import ROOT, SPECS, Runner, assert_close, floats, on_all_targets, spec_of

from codegen.frontend import read_spec
from codegen.reference import estimate_op

GATED = "for t in T:\n    y[t] = g[t] * pad(y, 0)[t - 1] + x[t]"
on_cuda_and_numpy = pytest.mark.parametrize(
    "target", ["numpy", "cuda", pytest.param("triton", marks=pytest.mark.campaign)]
)


def runner(folder, target, inputs, outputs, forward, more="", name="sample"):
    return Runner(spec_of(folder, inputs, outputs, forward, more, name).path, target)


@pytest.mark.parametrize(("target", "form"), [("triton", "scan"), ("triton", "segments"), ("cuda", "segments")])
def test_a_scan_invents_no_nan(tmp_path, target, form):
    """The product of 64 gates of 32 overflows, though no state does."""
    with as_if_large() if form == "segments" else contextlib.nullcontext():
        op = runner(tmp_path, target, "g: float[T]; x: float[T]", "y: float[T]", GATED, name=form)
        for gate in (32, 2**20):  # the second overflows within one segment
            assert op(floats([gate] * 64), floats([0] * 63 + [1])).tolist() == [0] * 63 + [1]


@on_all_targets
def test_a_reset_by_a_select_stops_a_nan_and_a_gate_of_0_does_not(tmp_path, target):
    forward = GATED + "\n    z[t] = (0 if g[t] == 0 else g[t] * pad(z, 0)[t - 1]) + x[t]"
    op = runner(tmp_path, target, "g: float[T]; x: float[T]", "y: float[T]; z: float[T]", forward)
    found = op(floats([1, 1, 1, 0, 2]), floats([1, np.nan, 1, 3, 1]))
    np.testing.assert_array_equal(found["y"], [1, *[np.nan] * 4])
    np.testing.assert_array_equal(found["z"], [1, np.nan, np.nan, 3, 7])


@on_all_targets
def test_garbage_in_an_unused_tail_reaches_no_gradient(tmp_path, target):
    forward = GATED + "\nlast = pad(y, 0)[n - 1]"
    op = runner(tmp_path, target, "g: float[T]; x: float[T]; n: int[]", "last: float[]", forward, "backward: [g, x]")
    tail = [np.nan, np.inf, -np.inf] * 6
    found = op.backward(floats([2, 3, *tail]), floats([5, 7, *tail]), np.array(2), d_last=floats(1))
    assert found["g"].tolist() == [0, 5, *[0] * 18]
    assert found["x"].tolist() == [3, 1, *[0] * 18]


def test_a_step_that_broadcast_data_picks_is_read_at_each_step():
    op = Runner(ROOT / "tests/specs/recurrences/tree_sums.yaml", "cuda")
    assert op(floats([[2], [3], [4]]), np.broadcast_to(1, 3)).tolist() == [[2], [3], [5.5]]


def orders(folder, target, dtype, name="sample"):
    forward = "up[k] = argsort(x[n] for n in N)[k]\n"
    forward += "down[k] = argsort((x[n] for n in N if m[n]), descending=True, default=-1)[k]"
    return runner(folder, target, f"x: {dtype}[N]; m: bool[N]", "up: int[N]; down: int[N]", forward, name=name)


def expected_orders(keys, passes):
    """Python's sort is stable in both directions."""
    down = sorted(np.flatnonzero(passes).tolist(), key=keys.__getitem__, reverse=True)
    return {"up": sorted(range(len(keys)), key=keys.__getitem__), "down": down + [-1] * (len(keys) - len(down))}


@pytest.mark.parametrize(
    ("target", "form"),
    [
        *[("numpy", "runs"), ("triton", "runs"), ("cuda", "merges")],
        *[pytest.param(*each, marks=pytest.mark.campaign) for each in [("cuda", "runs"), ("triton", "merges")]],
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_ties_keep_their_order_and_nan_is_greatest(tmp_path, dtype, target, form):
    ends = [2**63 - 1, -(2**63), 0, -1, 2**63 - 2, 2**32, 1 - 2**63]
    x = np.array(([np.nan, 0.0, -np.inf, -0.0, np.inf, -np.nan, -1] if dtype == "float32" else ends) * 2, dtype)
    keys = [(value != value, value if value == value else 0) for value in x.tolist()]
    with as_if_large() if form == "merges" else contextlib.nullcontext():
        op = orders(tmp_path, target, dtype, form)
        for passes in (np.arange(14) % 4 != 1, np.zeros(14, bool)):
            assert {name: each.tolist() for name, each in op(x, passes).items()} == expected_orders(keys, passes)


@on_cuda_and_numpy
def test_an_order_over_a_range_that_varies(tmp_path, target):
    forward = "y[i] = argsort(x[n] for n in range(0, i + 1))[i // 2]"
    op = runner(tmp_path, target, "x: float[N]", "y: int[N]", forward)
    assert op(floats([3, -1, 2, -5, np.nan, 2])).tolist() == [0, 1, 2, 1, 2, 2]


@on_cuda_and_numpy
def test_ctc_loss_is_pytorchs(target):
    """PyTorch's gradient is right only through `log_softmax`."""
    torch = pytest.importorskip("torch")
    logits = torch.randn(7, 4, 5, generator=torch.manual_seed(0), requires_grad=True)
    labels = torch.tensor([[1, 1, 2], [3, 4, 3], [2, 1, 1], [4, 4, 1]])
    integers = labels, torch.tensor([7, 5, 3, 3]), torch.tensor([3, 3, 0, 2])
    log_probs, upstream = logits.log_softmax(-1), torch.tensor([1.0, -2, 0.5, 3])
    expected = torch.nn.functional.ctc_loss(log_probs, *integers, reduction="none")
    op, arrays = Runner("ctc_loss", target), [each.detach().numpy() for each in (log_probs, *integers)]
    assert_close(op(*arrays), expected.detach())
    sent = torch.from_numpy(op.backward(*arrays, d_loss=upstream.numpy())["log_probs"])
    (found,) = torch.autograd.grad(log_probs, logits, sent, retain_graph=True)
    assert_close(found.numpy(), torch.autograd.grad(expected, logits, upstream)[0])
    arrays[2] = np.array([3, 2, 0, 2])  # too few steps for all but the empty target
    assert op(*arrays).tolist() == [np.inf, np.inf, 0, np.inf]


@on_cuda_and_numpy
def test_nms_is_torchvisions(target):
    torchvision = pytest.importorskip("torchvision", reason="needs torchvision")
    import torch

    chance = np.random.default_rng(0)
    corners = chance.uniform(0, 2, (2, 70, 2))
    boxes = floats(np.concatenate([corners, corners + chance.uniform(1, 2, corners.shape)], -1))
    scores = floats(chance.integers(0, 20, (2, 70)))  # with ties
    for threshold in (0.3, 0.6):
        found = Runner("nms", target)(boxes, scores, threshold=threshold)
        for row, (order, keep) in enumerate(zip(found["order"], found["keep"], strict=True)):
            expected = torchvision.ops.nms(torch.from_numpy(boxes[row]), torch.from_numpy(scores[row]), threshold)
            assert 1 < len(expected) < 60
            assert order[keep].tolist() == expected.tolist()


def test_the_tolerance_of_a_recurrence_in_log_space_stays_small():
    """The error of the maximum that each step subtracts and adds again cancels."""
    arrays = {"log_probs": np.full((100, 1, 2), -3, np.float32), "targets": np.ones((1, 3), int)}
    arrays |= {"input_lengths": np.array([100]), "target_lengths": np.array([3])}
    op, sizes = read_spec(SPECS / "ctc_loss.yaml").op({}), {"T": 100, "B": 1, "C": 2, "S": 3, "blank": 0}
    loss = estimate_op(op, arrays, sizes, {"loss": "float32"}, "float32")["loss"]
    assert 0 < loss.error < 1e-5 * loss.value
