"""Inputs that broke other people's kernels."""

import math

import numpy as np
import plain
import pytest
from running import SPECS, Runner, assert_close, derived_yolo_bce, floats, on_all_targets, on_kernel_targets

import codegen


def ones(*shape):
    return np.ones(shape, np.float32)


@on_all_targets
def test_exp_does_not_overflow_before_log(target):
    op, inputs = Runner("soft_margin_loss", target), (floats([100]), floats([-1]))
    assert op(*inputs) == 100
    assert op.backward(*inputs, d_loss=floats(1))["x"].tolist() == [1]


@on_all_targets
def test_far_negative_logit(target):
    op, inputs = Runner("yolo_bce", target), (floats([[-100]]), floats([[0]]))
    assert 0 <= op(*inputs).item() < 1e-37
    assert 0 <= op.backward(*inputs, d_loss=ones(1))["pred"].item() < 1e-37


@on_all_targets
def test_derivative_at_a_kink(target, tmp_path):
    op = Runner(derived_yolo_bce(tmp_path), target)
    assert op.backward(floats([[0]]), floats([[0]]), d_loss=ones(1))["pred"].item() == 0.5


@on_all_targets
def test_upstream_gradient_with_stride_0(target):
    op, d_loss = Runner("soft_margin_loss", target), np.broadcast_to(floats(1), (64, 2))
    found = op.backward(0 * ones(64, 2), ones(64, 2), d_loss=d_loss, reduction="none")
    np.testing.assert_array_equal(found["x"], -0.5 * ones(64, 2))


@on_all_targets
@pytest.mark.parametrize(("images", "side"), [(1, 256), pytest.param(70_000, 3, marks=pytest.mark.gpu)])
def test_grid_axis_over_65535(images, side, target):
    taps = np.array([2, *[3] * (side - 2), 2])
    y = Runner("conv2d", target)(ones(images, 1, side, side), ones(1, 1, 3, 3), padding=1)
    np.testing.assert_array_equal(y, ones(images, 1, 1, 1) * np.outer(taps, taps))


@on_all_targets
def test_depthwise_with_24_channels(target):
    op = Runner("conv2d", target)
    found = op.backward(ones(1, 24, 6, 6), ones(24, 1, 3, 3), d_y=ones(1, 24, 3, 3), stride=2, padding=1, groups=24)
    assert found["weight"].tolist() == [[[[4, 6, 6], [6, 9, 9], [6, 9, 9]]]] * 24


@on_all_targets
def test_aligned_corners_of_a_single_pixel(target):
    op, x = Runner("resize_bilinear", target), floats([1, 2, 3, 4]).reshape(1, 2, 2, 1)
    params = {"out_h": 1, "out_w": 1, "mode": "align_corners"}
    assert op(x, **params).item() == 1
    assert op.backward(x, d_y=ones(1, 1, 1, 1), **params)["x"].ravel().tolist() == [1, 0, 0, 0]


@on_all_targets
@pytest.mark.parametrize("rows", [8, 15])
def test_last_row_does_not_round_past_the_end(rows, target):
    x = floats(np.random.default_rng(0).standard_normal((1, rows, 3, 2)))
    y = Runner("resize_bilinear", target)(x, out_h=14, out_w=3, mode="align_corners")
    np.testing.assert_array_equal(y[:, -1], x[:, -1])


@pytest.mark.gpu
@on_kernel_targets
def test_offsets_past_32_bits(target):
    import torch

    x = torch.ones(33, 512, 512, 64, dtype=torch.float16, device="cuda")
    x[-1, -1, -1] = 2  # ones alone would not show a read whose offset wrapped
    y = codegen.load(SPECS / "resize_bilinear.yaml", target=target)(x, out_h=1024, out_w=1024)
    assert y.numel() > 2**31
    assert y[-1, -1, -1].eq(2).all()
    y[-1, -3:, -3:] = 1
    assert all(image.eq(1).all() for image in y)


@on_all_targets
def test_index_products_past_32_bits(target):
    row = floats(np.random.default_rng(0).standard_normal(44_100))
    left, right, share = map(np.array, zip(*plain.resize_taps(44_100, 48_000, "half_pixel"), strict=True))
    op, x, d_y = Runner("resize_bilinear", target), row.reshape(1, 1, -1, 1), floats(np.cos(np.arange(48_000)))
    assert_close(op(x, out_h=1, out_w=48_000).ravel(), row[left] * (1 - share) + row[right] * share)
    d_x = op.backward(x, d_y=d_y.reshape(1, 1, -1, 1), out_h=1, out_w=48_000)["x"]
    assert_close(d_x.ravel(), np.bincount(left, d_y * (1 - share), 44_100) + np.bincount(right, d_y * share, 44_100))


@on_all_targets
def test_box_with_no_area(target):
    op, box = Runner("box_iou", target), floats([[5, 5, 5, 5]])
    assert op(box, box).tolist() == [[0]]
    gradients = op.backward(box, box, d_iou=ones(1, 1))
    assert np.isfinite(gradients["a"]).all()
    assert np.isfinite(gradients["b"]).all()


@on_all_targets
def test_box_that_overlaps_nothing_claims_one(target):
    found = Runner("greedy_match", target)(floats([[[0, 0, 1, 1], [2, 2, 3, 3]]]), floats([[[8, 8, 9, 9]]]), ones(1, 1))
    assert found["obj_targets"].tolist() == [[1, 0]]


BEST = """
inputs:
  x: float[N]
outputs:
  top: float[]
  at: int[]
forward: |
  top = max(x[i] for i in N)
  at = argmax(x[i] for i in N)
"""


@on_all_targets
@pytest.mark.parametrize(("x", "at"), [([math.nan, 6, 8], 0), ([6, math.nan, 8, math.nan], 1)])
def test_max_keeps_nan(x, at, target, tmp_path):
    (tmp_path / "best.yaml").write_text(BEST)
    found = Runner(tmp_path / "best.yaml", target)(floats(x))
    assert np.isnan(found["top"])
    assert found["at"] == at


@on_all_targets
def test_empty_axis(target):
    op, inputs = Runner("box_iou", target), (ones(0, 4), ones(3, 4))
    assert op(*inputs).shape == (0, 3)
    assert op.backward(*inputs, d_iou=ones(0, 3))["b"].tolist() == [[0] * 4] * 3


@on_all_targets
def test_large_equal_logits(target):
    assert_close(Runner("cross_entropy", target)(floats([1e8, 1e8]), np.array(0)), math.log(2))


@on_all_targets
def test_infinities_in_a_row_that_takes_one_pass(target):
    logits, lowest = np.zeros((5, 5000), np.float32), np.finfo(np.float32).min
    logits[0], logits[1, :4000], logits[2, 7], logits[3, 9], logits[4] = -np.inf, -np.inf, np.inf, np.nan, lowest
    loss = Runner("cross_entropy", target)(logits, np.full(5, 4500))
    assert np.isnan(loss[[0, 2, 3]]).all()
    assert_close(loss[[1, 4]], [math.log(1000), math.log(5000)])


@on_all_targets
def test_an_infinite_weight_reaches_only_the_gradients_that_use_it(target):
    weight = ones(1, 1, 3, 3)
    weight[0, 0, 0, 0] = np.inf
    d_x = Runner("conv2d", target).backward(ones(1, 1, 12, 12), weight, d_y=ones(1, 1, 10, 10))["x"][0, 0]
    assert np.isposinf(d_x[:10, :10]).all()
    assert d_x[11].tolist() == [1, 2, *[3] * 8, 2, 1]
