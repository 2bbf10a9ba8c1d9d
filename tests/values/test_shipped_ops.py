"""Every shipped op against its plain version, forward and backward."""

import numpy as np
import plain
import pytest
from running import SPECS, Runner, assert_close, derived_yolo_bce, floats, on_all_targets, on_kernel_targets

from benchmarks.formulas.rows import SHIPPED, YOLO
from benchmarks.rows import FUSED

random = np.random.default_rng(0)


def normal(*shape):
    return floats(random.standard_normal(shape))


def uniform(*shape):
    return floats(random.random(shape))


def signs(*shape):
    return floats(random.choice([-1, 1], shape))


CALLS = [
    ("adam", [normal(5, 41), normal(5, 41), normal(5, 41), uniform(5, 41), np.array(7)], {"lr": 0.1, "beta1": 0.8}),
    ("attention", [normal(1, 2, 19, 16), normal(1, 1, 21, 16), normal(1, 1, 21, 8)], {"window": 4, "scale": 0.4}),
    (
        "attention",
        [normal(3, 4, 7, 16), normal(3, 2, 18, 16), normal(3, 2, 18, 16), np.array([5, 0, 20])],
        {"causal": True},
    ),
    ("box_iou", [uniform(2, 19, 4), uniform(2, 5, 4)], {}),
    (
        "conv2d",
        [normal(2, 4, 9, 8), normal(6, 2, 3, 2), normal(6)],
        {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 3), "groups": 2},
    ),
    (
        "conv2d_scale_silu",
        [normal(2, 4, 7, 6), normal(6, 2, 3, 2) / 2, normal(6), normal(6)],
        {"stride": (2, 1), "padding": (1, 0), "groups": 2},
    ),
    ("cross_entropy", [3 * normal(2, 3, 77), np.array([[0, 76, -100], [5, 5, 40]])], {}),
    (
        "detection_loss",
        [uniform(3, 37, 4), uniform(3, 37), uniform(3, 6, 4), uniform(3, 6).round()],
        {"lambda_box": 2.5, "lambda_obj": 0.5},
    ),
    ("greedy_match", [uniform(3, 37, 4), uniform(3, 6, 4), uniform(3, 6).round()], {}),
    ("layer_norm", [normal(3, 5, 70) + 2, normal(70), normal(70)], {"eps": 0.01}),
    *(
        ("linear", [normal(2, 9, 19), normal(21, 19) / 4, normal(21)], {"activation": activation})
        for activation in ("none", "relu", "sigmoid")
    ),
    ("mse_loss", [normal(7, 131), normal(7, 131)], {}),
    *(
        ("resize_bilinear", [normal(2, 5, 11, 3)], {"out_h": 12, "out_w": 4, "mode": mode})
        for mode in ("half_pixel", "align_corners", "asymmetric")
    ),
    ("rms_norm", [normal(3, 5, 70), normal(70)], {"eps": 0.01}),
    *(("soft_margin_loss", [3 * normal(7, 131), signs(7, 131)], {"reduction": r}) for r in ("mean", "sum", "none")),
    ("softmax", [3 * normal(3, 5, 70)], {}),
    ("yolo_bce", [3 * normal(21, 67), uniform(21, 67)], {}),
]


def check_against_plain(op, name, inputs, params):
    outputs, backward = getattr(plain, name)(*(array.astype(np.float64) for array in inputs), **params)
    found = op(*(array.copy() for array in inputs), **params)
    for output, expected in outputs.items():
        assert_close(found[output] if len(outputs) > 1 else found, expected, output)
    if backward:
        draw = np.random.default_rng(1).standard_normal
        upstream = {f"d_{output}": floats(draw(np.shape(value))) for output, value in outputs.items()}
        gradients, expected = op.backward(*inputs, **upstream, **params), backward(**upstream)
        assert gradients.keys() == expected.keys()
        for each in expected:
            assert_close(gradients[each], expected[each], f"d_{each}")


def test_every_shipped_op_has_a_plain_version():
    """The benchmark's tests hold the fused ops, the products and the recurrences against PyTorch."""
    assert {*FUSED, *(path.stem for path in (*SHIPPED, YOLO)), *(name for name, _, _ in CALLS)} == {
        path.stem for path in SPECS.glob("*.yaml")
    }


@on_all_targets
@pytest.mark.parametrize(("name", "inputs", "params"), CALLS, ids=[call[0] for call in CALLS])
def test_agrees_with_the_plain_version(name, inputs, params, target):
    check_against_plain(Runner(name, target), name, inputs, params)


@on_all_targets
def test_yolo_bce_with_a_derived_backward(target, tmp_path):
    check_against_plain(Runner(derived_yolo_bce(tmp_path), target), *CALLS[-1])


UNIT, FAR = [0, 0, 2, 2], [5, 5, 7, 7]
MATCHES = {
    "a tie goes to the first": ([FAR, [0, 0, 2, 1], [0, 1, 2, 2]], [UNIT], [1], [0, 1, 0]),
    "equal predictions": ([FAR, UNIT, UNIT], [[0, 0, 3, 3]], [1], [0, 1, 0]),
    "the last claim wins": ([FAR, UNIT, FAR], [UNIT, [0, 0, 3, 3], [1, 1, 2, 2]], [1, 1, 0], [0, 1, 0]),
    "reversed corners": ([UNIT, [7, 5, 5, 7], [2, 2, 1, 1]], [[7, 7, 5, 5]], [1], [0, 1, 0]),
    "zero areas": ([[1, 1, 1, 1], [0, 0, 0, 2], UNIT], [[1, 1, 1, 1], [1, 0, 2, 2], FAR], [1, 1, 0], [1, 0, 1]),
    "all masked": ([UNIT, FAR, UNIT], [UNIT, FAR, FAR], [0, 0, 0], [0, 0, 0]),
    "no true boxes": ([UNIT, FAR, UNIT], [], [], [0, 0, 0]),
}


def check_matching(target, *inputs):
    found = Runner("greedy_match", target)(*inputs)
    for name, expected in plain.greedy_match(*(array.astype(np.float64) for array in inputs))[0].items():
        np.testing.assert_array_equal(found[name], expected, name)
    return found


@on_all_targets
@pytest.mark.parametrize("kind", MATCHES)
def test_matching_is_exact(kind, target):
    boxes, truth, mask, matched = MATCHES[kind]
    found = check_matching(target, floats([boxes]), floats(truth).reshape(1, -1, 4), floats([mask]))
    assert found["obj_targets"].tolist() == [matched]


@on_all_targets
def test_matching_is_exact_on_a_grid_full_of_ties(target):
    draw = np.random.default_rng(2).integers
    check_matching(target, floats(draw(0, 5, (2, 70, 4))), floats(draw(0, 5, (2, 19, 4))), floats(draw(0, 2, (2, 19))))


@on_all_targets
@pytest.mark.parametrize("kind", ["all masked", "no true boxes"])
def test_detection_loss_with_no_match(kind, target):
    boxes, truth, mask, _ = MATCHES[kind]
    inputs = [floats([boxes]), floats([[0.2, 0.5, 0.9]]), floats(truth).reshape(1, -1, 4), floats([mask])]
    check_against_plain(Runner("detection_loss", target), "detection_loss", inputs, {})


@pytest.mark.gpu
@on_kernel_targets
@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [
        ("resize_bilinear", [(4, 37, 53, 32)], {"out_h": 128, "out_w": 96}),
        ("resize_bilinear", [(4, 128, 96, 3)], {"out_h": 37, "out_w": 53, "mode": "align_corners"}),
        ("conv2d", [(16, 32, 28, 28), (32, 1, 3, 3), (32,)], {"padding": 1, "groups": 32}),
        ("conv2d", [(8, 16, 32, 32), (12, 8, 3, 3), (12,)], {"stride": (2, 3), "padding": 2, "groups": 2}),
    ],
)
def test_twenty_backward_runs_give_the_same_bits(name, shapes, params, target):
    op, inputs = Runner(name, target), [normal(*shape) for shape in shapes]
    d_y = normal(*op(*inputs, **params).shape)
    runs = [op.backward(*inputs, d_y=d_y, **params) for _ in range(20)]
    assert all(gradient.any() for gradient in runs[0].values())
    assert len({b"".join(gradient.tobytes() for gradient in run.values()) for run in runs}) == 1
