"""Binding calls on metadata, and host expressions as Python."""

import itertools
import math
import re

import numpy as np
import pytest
from example_specs import example
from hypothesis import given, settings
from hypothesis import strategies as st

from codegen import CallError
from codegen.frontend import find_spec, read_spec
from codegen.host.cache import Cache
from codegen.host.call import bind
from codegen.host.overlap import overlap_check
from codegen.host.python import host_value
from codegen.host.views import View, dense_strides, merge_axes
from codegen.host.workloads import bind_workload
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import Rule, Symbol, Type
from codegen.ir.primitives import PRIMITIVES, apply
from codegen.ir.spec import Workload


def shipped(name):
    return read_spec(find_spec(name))


def dense(*shape, dtype="float32", order=None):
    return View(shape, dense_strides(shape, order), dtype)


IMAGE, FILTERS = dense(2, 4, 8, 8), dense(6, 4, 3, 3)


@pytest.mark.parametrize(
    ("name", "inputs", "params", "message"),
    [
        ("yolo_bce", {"pred": dense(3), "target": dense(3, 4)}, {}, "pred must have rank 2, as in [C, N]"),
        ("softmax", {"x": dense()}, {}, "x must have rank at least 1"),
        (
            "yolo_bce",
            {"pred": dense(3, 4), "target": dense(3, 5)},
            {},
            "N is 4 in pred of shape (3, 4), but 5 in target",
        ),
        (
            "mse_loss",
            {"x": dense(3, 4), "target": dense(12)},
            {},
            "*S is (3, 4) in x of shape (3, 4), but (12,) in target",
        ),
        ("box_iou", {"a": dense(3, 5), "b": dense(3, 4)}, {}, "a must have shape [*B, P, 4], but has (3, 5)"),
        ("softmax", {"x": dense(3, dtype="int32")}, {}, "x is int32, but must be float32 or float16"),
        ("yolo_bce", {"pred": dense(3, 4)}, {}, "the input target is missing"),
        ("rms_norm", {"x": dense(3)}, {"epz": 1}, "no param named epz; did you mean eps?"),
        ("rms_norm", {"x": dense(3)}, {"eps": "1"}, "eps must be a number"),
        ("resize_bilinear", {"x": IMAGE}, {"out_h": 2}, "the param out_w is missing"),
        ("resize_bilinear", {"x": IMAGE}, {"out_h": 2, "out_w": 2.0}, "out_w must be an integer"),
        ("resize_bilinear", {"x": IMAGE}, {"out_h": 2, "out_w": 2**63}, "out_w must fit in 64 bits"),
        ("resize_bilinear", {"x": IMAGE}, {"out_h": 2, "out_w": 2, "mode": "x"}, "mode must be one of half_pixel,"),
        ("conv2d", {"x": IMAGE, "weight": FILTERS}, {"stride": (1, 2, 3)}, "stride must be one integer or 2"),
        ("conv2d", {"x": IMAGE, "weight": FILTERS}, {"stride": (1, 0)}, "stride[1] = 0"),
        ("conv2d", {"x": IMAGE, "weight": FILTERS}, {"groups": 2}, "`C == CG * groups` (C = 4, CG = 4, groups = 2)"),
        ("conv2d", {"x": IMAGE, "weight": FILTERS}, {"dilation": 5}, "(OH = -2, OW = -2)"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(name, inputs, params, message):
    with pytest.raises(CallError, match=re.escape(message)):
        bind(shipped(name), inputs, params)


def test_a_size_comes_from_its_multiple_and_a_default_from_another_param(tmp_path):
    spec = example(tmp_path, "gated")
    call = bind(spec, {"x": dense(3, 10)}, {"gain": 2})
    assert call.outputs["y"].shape == (3, 5)
    assert call.params == {"gain": 2.0, "second_gain": 2.0, "flip": False}
    with pytest.raises(CallError, match=re.escape("with 2 * D = 10, but has (3, 11)")):
        bind(spec, {"x": dense(3, 11)}, {"gain": 2})


def test_a_size_that_only_an_absent_input_has_is_refused(tmp_path):
    text = """
        inputs:
          x: float[N]
          extra: float[K] = 1
        outputs:
          y: float[N]
        forward: |
          y[n] = x[n] + sum(extra[k] for k in K)
    """
    with pytest.raises(CallError, match="the size of K is unknown"):
        bind(example(tmp_path, "shifted", text), {"x": dense(3)})


def test_an_output_takes_the_dtype_and_axis_order_of_its_model():
    x = dense(2, 3, 4, dtype="bfloat16", order=[2, 0, 1])
    assert bind(shipped("rms_norm"), {"x": x, "weight": dense(4)}).outputs["y"] == x
    broadcast = View((2, 3, 4), (0, 1, 3), "float32")
    assert bind(shipped("softmax"), {"x": broadcast}).outputs["y"].strides == (12, 1, 3)


@pytest.mark.parametrize("channels", [1, 4])
def test_outputs_follow_a_named_layout_only_when_the_inputs_do(channels):
    last = [0, 2, 3, 1]
    for order in (last, None):
        inputs = {"x": dense(2, channels, 8, 8, order=order), "weight": dense(6, channels, 3, 3, order=order)}
        assert bind(shipped("conv2d"), inputs).outputs["y"] == dense(2, 6, 6, 6, order=order)


def test_a_workload_gives_the_values_of_its_strides():
    spec = shipped("soft_margin_loss")
    call = bind_workload(spec, spec.workloads["every_85th"])
    values = call.values(call.op)
    assert (values["S"], values["S.rank"], values["x.group_stride"]) == (64 * 3 * 80 * 80, 1, (85,))
    assert values["x.span"] == 85 * (values["S"] - 1)
    with pytest.raises(CallError, match="needs a size for S"):
        bind_workload(spec, Workload("bare"))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 3), max_size=4), st.data())
def test_merged_axes_pair_up_the_same_elements(shape, data):
    orders = st.permutations(range(len(shape))).map(lambda order: dense_strides(shape, order))
    strides = data.draw(st.lists(orders | st.tuples(*[st.integers(-6, 6)] * len(shape)), min_size=1, max_size=3))

    def offsets(sizes, steps):
        places = itertools.product(*map(range, sizes))
        return sorted([sum(map(int.__mul__, place, each)) for each in steps] for place in places)

    sizes, *merged = merge_axes(shape, strides)
    assert sizes
    assert offsets(sizes, merged) == offsets(shape, strides)


def test_tensors_with_one_order_merge_into_one_part():
    strides = dense_strides((2, 1, 3, 4), [3, 0, 1, 2])
    assert merge_axes((2, 1, 3, 4), [(0, 0, 0, 0), strides, strides]) == [(24,), (0,), (1,), (1,)]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-7, 7)), min_size=4, max_size=4), st.integers(-12, 12))
def test_no_overlap_is_missed(axes, gap):
    a, b = (View(*zip(*each, strict=True), "int16") for each in (axes[:2], axes[2:]))
    mine, theirs = ([i * v.strides[0] + j * v.strides[1] for i, j in np.ndindex(v.shape)] for v in (a, b))
    if len(set(mine)) < len(mine) or set(mine) & {gap + offset for offset in theirs}:
        with pytest.raises(CallError, match="share memory"):
            overlap_check({"a": a, "b": b}, ["a"])([100, 100 + 2 * gap])


def test_halves_of_one_matrix_do_not_overlap_until_they_touch():
    half = View((5, 4), (8, 1), "float32")
    check = overlap_check({"left": half, "right": half}, ["left"])
    check([0, 16])
    with pytest.raises(CallError, match="left is overwritten, so it must not share memory with right"):
        check([0, 12])


EDGES = {
    Type.FLOAT: [0.0, -0.0, 1.5, -1.0, -2.5, 0.3, 0.999, 3.0, 1e308, -1e308, math.inf, -math.inf, math.nan],
    Type.INT: [0, 1, -7, 3],
    Type.BOOL: [False, True],
}


def runs_on_host(function):
    primitive = PRIMITIVES[function]
    kind = Type.BOOL if primitive.rule == Rule.LOGIC else Type.INT
    return apply(function, *(Symbol(name, kind) for name in "abc"[: primitive.arity])).on_host


@pytest.mark.parametrize("function", [name for name in PRIMITIVES if runs_on_host(name)])
def test_python_gives_what_the_table_of_primitives_means(function):
    primitive = PRIMITIVES[function]
    for kind in [Type.BOOL] if primitive.rule == Rule.LOGIC else EDGES:
        names = "abc"[: primitive.arity]
        expr = apply(function, *(Symbol(name, kind) for name in names))
        for numbers in itertools.product(EDGES[kind], repeat=primitive.arity):
            values = dict(zip(names, numbers, strict=True))
            assert host_value(expr, values) == pytest.approx(evaluate(expr, values), rel=1e-14, nan_ok=True), values


def test_a_deep_shared_expression_stays_small():
    expr = Symbol("x", Type.FLOAT)
    for _ in range(500):
        expr = apply("cos", expr) * expr + 1
    assert host_value(expr, {"x": 0.5}) == pytest.approx(evaluate(expr, {"x": 0.5}))


def test_the_cache_forgets_its_oldest_entries():
    cache = Cache(limit=2)
    for key in "abc":
        cache.keep(key, key.upper())
    assert cache == {"b": "B", "c": "C"}
