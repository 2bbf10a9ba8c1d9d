"""Formulas and inputs that invite a wrong value, each with the right one."""

import itertools
import json
import math
import shutil
import warnings
from fractions import Fraction

import numpy as np
import pytest
from running import SPECS, Runner, assert_close, floats, on_all_routes, spec_of

from codegen.autodiff.adjoint import derived_formula
from codegen.build.files import render
from codegen.errors import CallError, SpecError
from codegen.frontend import read_spec
from codegen.host.repeats import spared_gradients
from codegen.ir.op import expressions_of
from codegen.ir.walk import postorder
from codegen.schedule.inlining.stages import stages_of
from codegen.schedule.search.tuned import read_tuned
from codegen.schedule.targets import UnsupportedError
from codegen.schedule.variant import general_variant

NAN, INF, LARGEST = math.nan, math.inf, 2**63 - 1


@pytest.fixture
def make(tmp_path, target):
    return lambda *args, **keys: Runner(spec_of(tmp_path, *args, **keys).path, target)


def ints(values):
    return np.asarray(values, np.int64)


def normal(*shape):
    return floats(np.random.default_rng(shape).standard_normal(shape))


def saturated_power(base, exponent):
    return 0 if exponent < 0 else max(min(base**exponent, LARGEST), -LARGEST - 1)


@on_all_routes
def test_bits_unpack_with_a_param_for_their_number(make):
    formula = "y[i] = w[i // 8] // 2 ** (bits * (i % 8)) % 2 ** bits"
    op = make("w: int32[N]", "y: int[8 * N]", formula, "params: {bits: int}\n")
    assert op(np.int32([0x12345678]), bits=4).tolist() == [8, 7, 6, 5, 4, 3, 2, 1]
    with pytest.raises(CallError, match="is zero"):
        op(np.int32([1]), bits=-1)


@on_all_routes
def test_a_power_of_any_integers_is_exact_beside_an_integer(make):
    edges = [(2, 62), (2, 63), (-2, 63), (-2, 64), (3, 39), (3, 40), (-3, 39), (-3, 41), (7, -1), (1, -1), (0, 0)]
    edges += [(3037000499, 2), (3037000500, 2), (-1, 1001), (-1, 1000), (0, 99), (5, 999), (LARGEST, 1), (-(2**63), 1)]
    op = make("a: int[N]; b: int[N]", "y: int[N]; cube: int[N]", "y[i] = a[i] ** b[i] // 1\ncube[i] = a[i] ** 3 // 1")
    found = op(*ints(edges).T.copy())
    assert found["y"].tolist() == [saturated_power(a, b) for a, b in edges]
    assert found["cube"].tolist() == [saturated_power(a, 3) for a, _ in edges]


@on_all_routes
def test_int_of_arithmetic_on_powers_is_exact(make):
    formula = """\
mask[i] = int(2 ** n[i] - 1)
levels[i] = 3 ** n[i]
named[i] = int(levels[i] + 1)
share[i] = int(1000 * 2 ** -n[i])
whole[i] = 1000 * 2 ** -n[i] // 1"""
    outputs = "mask: int[N]; named: int[N]; share: int[N]; whole: float[N]"
    n = [-1, 0, 1, 3, 25, 39, 62, 63, 64]
    found = make("n: int[N]", outputs, formula)(ints(n))
    assert found["mask"].tolist() == [min(int(2**k - 1), LARGEST) for k in n]
    assert found["named"].tolist() == [min(int(3**k + 1), LARGEST) for k in n]
    assert found["share"].tolist() == found["whole"].tolist() == [2000, 1000, 500, 125, 0, 0, 0, 0, 0]


@on_all_routes
def test_a_power_is_a_subscript(make):
    formula = "y[k] = x[2 ** k] + pad(x, 0)[k + base ** level]"
    op = make("x: float[N]", "y: float[K]", formula, "params: {K: int, base: int, level: int}\n")
    x = floats(range(9))
    assert op(x, K=4, base=7, level=1).tolist() == [1 + 7, 2 + 8, 4, 8]
    with pytest.raises(CallError, match="may read outside"):
        op(x, K=5, base=7, level=1)


@on_all_routes
def test_a_cast_to_float64_is_float64(make):
    formula = "d[i] = cast(x[i], float64)\ny = mean(d[i] * d[i] for i in N) - mean(d[i] for i in N) ** 2"
    op, x = make("x: float[N]", "y: wide[]", formula, "backward: [x]\n"), floats([1000.125, 999.875])
    assert (op(x), op(x).dtype) == (0.015625, np.float32)
    assert op.backward(x, d_y=floats(1))["x"].tolist() == [0.125, -0.125]


@on_all_routes
def test_a_saved_float64_is_not_rounded(make):
    formula = "centre = mean(cast(x[i], float64) for i in N)\ny = sum((x[i] - centre) ** 3 for i in N)"
    x = floats([2**24, 2**24 + 2, 2**24 + 2])
    off = x.astype(float) - x.astype(float).mean()
    found = make("x: float[N]", "y: float[]", formula, "backward: [x]\n").backward(x, d_y=floats(1))
    assert_close(found["x"], 3 * (off**2 - (off**2).mean()))


@on_all_routes
def test_what_feeds_a_float64_output_is_float64(make):
    op = make("ms: int[N]", "seconds: float64[N]", "seconds[i] = ms[i] * 0.001", name="seconds")
    assert op(ints([1700000030123])).tolist() == [1700000030123 * 0.001]
    caller = make("ms: int[N]", "y: float32[N]", "s = seconds(ms)\ny[i] = s[i] - 1.7e9", "use: [seconds]\n")
    assert_close(caller(ints([1700000030123])), [30.123])


def test_shaders_refuse_a_declared_float64(tmp_path):
    with pytest.raises(UnsupportedError, match="asks for float64"):
        render(spec_of(tmp_path, "x: float[]", "y: float[]", "y = cast(x, float64)"), ["wgsl"])


def test_a_cast_to_the_dtype_of_a_temporary_asks_for_no_float64(tmp_path):
    formula = "t[d] = 2 * x[d]\ny, _ = add_rms_norm(t, t)"
    assert not spec_of(tmp_path, "x: float[D]", "y: float[D]", formula, "use: [add_rms_norm]\n").op({}).always_double


@on_all_routes
@pytest.mark.parametrize("dtype", ["float", "float64"])
def test_a_param_is_rounded_to_meet_float32_data(make, dtype):
    formula = "y = mean(x[i] for i in N if x[i] != missing)"
    op = make("x: float[N]", f"y: {dtype}[]", formula, "params: {missing: float}\n")
    assert op(floats([1, -999.9, 3]), missing=-999.9) == 2
    assert op(np.float64([1, -999.9, 3]), missing=-999.9) == 2


@on_all_routes
def test_roundings_and_comparisons_give_one_answer(make):
    formula = """\
steps[i] = x[i] / 0.1
bin[i] = int(floor(steps[i]))
z[i] = x[i] * 0.7 + 0.3
top = max(z[i] for i in N)
is_top[i] = z[i] == top
y[i] = clamp(x[i], 0, 0.3)"""
    op = make("x: float[N]", "bin: int[N]; is_top: bool[N]; y: float[N]", formula, "backward: [x]\n")
    x = floats(np.arange(38) / 10)
    found = op(x)
    assert found["bin"].tolist() == np.floor(x / np.float32(0.1)).tolist()
    assert found["is_top"].tolist() == [False] * 37 + [True]
    assert op.backward(x, d_y=np.ones_like(x))["x"].tolist() == [1] * 4 + [0] * 34


@on_all_routes
@pytest.mark.parametrize("fraction", ["ns[i] / 1000000000 * fps", "fps * ns[i] / unit", "frames[i]"])
def test_a_fraction_does_not_wrap(make, fraction):
    functions = {"floor": math.floor, "ceil": math.ceil, "round": round, "int": int}
    formula = "seconds[i] = ns[i] / unit\nframes[i] = seconds[i] * fps\n"
    formula += "".join(f"by_{name}[i] = {name}({fraction})\n" for name in functions)
    formula += f"near[i] = {fraction}\nlate[i] = {fraction} > 5\npast[i] = {fraction} % 1"
    outputs = "".join(f"by_{name}: int[N]; " for name in functions) + "near: float[N]; late: bool[N]; past: float[N]"
    op = make("ns: int[N]", outputs, formula, "params: {fps: int, unit: int = 1000000000}\n")
    ns = [1700000000500000000, -1700000000450000000, 1700000000550000001, LARGEST, -LARGEST - 1, 0, -1, 50000000]
    for fps in (30, -30, 9 * 10**8):
        found, exact = op(ints(ns), fps=fps), [Fraction(t * fps, 10**9) for t in ns]
        for name, function in functions.items():
            assert found[f"by_{name}"].tolist() == [function(each) for each in exact], name
        np.testing.assert_allclose(found["near"], [float(each) for each in exact], rtol=1e-6)
        np.testing.assert_allclose(found["past"], [float(each % 1) for each in exact], rtol=1e-6)
        assert found["late"].tolist() == [each > 5 for each in exact]


@on_all_routes
def test_fractions_of_params_and_of_large_literals_do_not_wrap(make):
    formula = "hour[i] = floor(ns[i] / 86400000000000 * 24)\nframe[i] = floor((start + i) / 1000000000 * 30)"
    op = make("ns: int[N]", "hour: int[N]; frame: int[N]", formula, "params: {start: int}\n")
    found = op(ints([472222 * 3600 * 10**9 - 1, 472222 * 3600 * 10**9]), start=1700000000499999999)
    assert found["hour"].tolist() == [472221, 472222]
    assert found["frame"].tolist() == [51000000014, 51000000015]


@on_all_routes
@pytest.mark.parametrize(
    "distance",
    [
        "sqrt(sum((a[r, d] - b[r, d]) ** 2 for d in D))",
        "sqrt(mean(gap[r, d] * gap[r, d] for d in D))",
        "sum(abs(gap[r, d]) ** p for d in D) ** (1 / p)",
        "sum(relu(gap[r, d]) ** 0.25 for d in D)",
    ],
)
def test_a_root_of_a_zero_that_cannot_be_negative_has_slope_zero(make, distance):
    formula = f"gap[r, d] = a[r, d] - b[r, d]\ny[r] = {distance}"
    op = make("a: float[R, D]; b: float[R, D]", "y: float[R]", formula, "params: {p: float = 3}\nbackward: [a, b]\n")
    found = op.backward(floats([[1, 2], [4, 5]]), floats([[1, 2], [1, 1]]), d_y=floats([1, 1]))
    assert found["a"][0].tolist() == found["b"][0].tolist() == [0, 0]
    assert (found["a"][1] > 0).all()


@on_all_routes
def test_a_focal_loss_has_a_slope_where_it_is_sure(make):
    formula = "p[i] = sigmoid(x[i])\ny[i] = (1 - p[i]) ** gamma * softplus(-x[i])"
    op = make("x: float[N]", "y: float[N]", formula, "params: {gamma: float}\nbackward: [x]\n")
    found = op.backward(floats([30, 200, 0]), d_y=floats([1, 1, 1]), gamma=0.5)["x"]
    assert_close(found, [0, 0, -math.sqrt(0.5) * (0.5 + 0.25 * math.log(2))])


@on_all_routes
def test_a_root_of_what_can_be_negative_keeps_its_infinite_slope(make):
    op = make("x: float[N]", "y: float[N]", "y[i] = sqrt(x[i])", "backward: [x]\n")
    assert op.backward(floats([0]), d_y=floats([1]))["x"].tolist() == [INF]


@on_all_routes
def test_a_written_backward_counts_through_use(make):
    make("x: float[*B]", "y: float[*B]", "y[*b] = round(x[*b])", "backward: |\n  d_x[*b] = d_y[*b]\n", name="through")
    more = "use: [through]\nbackward: [x]\n"
    op = make("x: float[M, N]", "y: float[M, N]", "t = through(x)\ny[m, n] = 3 * t[m, n]", more, name="thrice")
    x, ones = floats([[0.4, 1.6]]), floats([[1, 1]])
    assert op.backward(x, d_y=ones)["x"].tolist() == [[3, 3]]
    formula = "s[m, n] = x[m, n] ** 2\nt = thrice(s)\ny = thrice(t)"
    nested = make("x: float[M, N]", "y: float[M, N]", formula, "use: [thrice]\nbackward: [x]\n")
    assert_close(nested.backward(x, d_y=ones)["x"], 18 * x)


@on_all_routes
def test_inputs_that_a_written_backward_omits_keep_their_derived_gradient(make, tmp_path):
    written = "backward: |\n  d_x[i] = 10 * d_y[i] + 100 * d_z * y[i]\n"
    formula = "y[i] = x[i] * w[i]\nz = sum(y[i] for i in N)"
    make("x: float[N]; w: float[N]", "y: float[N]; z: float[]", formula, written, name="pair")
    more = "use: [pair]\nbackward: [a, b]\n"
    formula = "u, total = pair(a, b)\nv, _ = pair(a, a)\ny[i] = u[i] + v[i] + total"
    op = make("a: float[N]; b: float[N]", "y: float[N]", formula, more)
    a, b, d_y = floats([1, 2]), floats([3, 5]), floats([1, 2])
    expected = {"a": 10 * d_y + 300 * a * b + 10 * d_y + d_y * a, "b": (d_y + 3) * a}
    printed = derived_formula(read_spec(tmp_path / "sample.yaml").op({})).replace("\n", "\n  ")
    pasted = make("a: float[N]; b: float[N]", "y: float[N]", formula, f"use: [pair]\nbackward: |\n  {printed}\n")
    for each in (op, pasted):
        for name, found in each.backward(a, b, d_y=d_y).items():
            assert_close(found, expected[name], name)


@on_all_routes
def test_a_written_backward_leaves_out_what_its_caller_does_not_use(make):
    formula = "each = yolo_bce(x, t)\ny = sum(each[n] for n in N if keep[n])"
    op = make(
        "x: float[C, N]; t: float[C, N]; keep: bool[N]", "y: float[]", formula, "use: [yolo_bce]\nbackward: [x]\n"
    )
    found = op.backward(floats([[0, NAN]]), floats([[1, NAN]]), np.array([True, False]), d_y=floats(1))
    assert found["x"].tolist() == [[-0.5, 0]]


@on_all_routes
@pytest.mark.parametrize(
    "term",
    [
        "(w[s] if s < n else 0) * v[s]",
        "(w[s] if 0 <= s < S - 2 else 0) * v[s]",
        "v[s] * weight[s] / 1",
        "exp(log(w[s]) if s < n else -inf) * v[s]",
        "exp((log(w[s]) + (0 if s < n else -inf)) * scale) * v[s]",
        "w[s] * (1 if s < n else 0) * v[s]",
    ],
)
def test_a_select_skips_a_term(make, term):
    formula = f"weight[s] = 0 if s >= n else w[s]\ny = sum({term} for s in S) + mean({term} for s in S)"
    more = "params: {scale: float = 1}\nbackward: [w, v]\n"
    op = make("w: float[S]; v: float[S]; n: int[]", "y: float[]", formula, more)
    args = floats([1, 2, NAN, 1]), floats([3, 4, INF, NAN]), ints(2)
    assert_close(op(*args), 11 * 1.25)
    found = op.backward(*args, d_y=floats(4))
    assert_close(found["w"], [15, 20, 0, 0])
    assert_close(found["v"], [5, 10, 0, 0])


@on_all_routes
def test_attention_ignores_the_keys_that_a_called_softmax_masks(make):
    formula = """\
s[n, h, i, j] = sum(q[n, h, i, d] * k[n, h, j, d] for d in D)
p = masked_softmax(s, visible)
y[n, h, i, d] = sum(p[n, h, i, j] * v[n, h, j, d] for j in J)"""
    inputs = "q: float[N, H, I, D]; k: float[N, H, J, D]; v: float[N, H, J, D]; visible: bool[N, J]"
    op = make(inputs, "y: float[N, H, I, D]", formula, "use: [masked_softmax]\nbackward: [q, k, v]\n")
    q, k, visible = normal(1, 1, 3, 4), normal(1, 1, 5, 4), np.array([[True, True, False, True, False]])
    dirty = np.where(visible[..., None], k, floats(NAN))
    assert_close(op(q, dirty, dirty, visible), op(q, k, k, visible))
    clean = op.backward(q, k, k, visible, d_y=q)
    for name, found in op.backward(q, dirty, dirty, visible, d_y=q).items():
        assert_close(found, clean[name], name)


@on_all_routes
def test_an_id_outside_the_table_adds_nothing_whatever_its_weight(target):
    assert Runner("embedding_bag", target)(floats([[1, 2]]), ints([[0, -1]]), floats([[3, NAN]])).tolist() == [[3, 6]]


@on_all_routes
@pytest.mark.parametrize("feature", ["x[b, k]", "hidden[b, k]"])
def test_an_ignored_row_reaches_no_gradient(make, feature):
    formula = f"""\
hidden[b, k] = tanh(sum(x[b, j] * weight[k, j] for j in K) / 8)
logits[b, v] = sum({feature} * weight[v, k] for k in K)
each = cross_entropy(logits, label)
loss = sum(each[b] for b in B)"""
    more = "use: [cross_entropy]\nbackward: [x, weight]\n"
    op = make("x: float[B, K]; weight: float[K, K]; label: int[B]", "loss: float[]", formula, more)
    x, label = normal(32, 32), np.arange(32)
    weight, label[5] = x.T.copy(), -100
    clean = op.backward(x, weight, label, d_loss=floats(1))
    x[5] = NAN
    for name, found in op.backward(x, weight, label, d_loss=floats(1)).items():
        assert_close(found, clean[name], name)


@on_all_routes
def test_what_only_an_empty_sum_reads_reaches_no_gradient(make):
    formula = "t[i] = sqrt(x[i])\nu[i] = t[i] * t[i]\ny[i] = sum(u[i] * w[j] for j in M)"
    op = make("x: float[N]; w: float[M]", "y: float[N]", formula, "backward: [x]\n")
    assert op.backward(floats([NAN, 0]), floats([]), d_y=floats([1, 1]))["x"].tolist() == [0, 0]


@on_all_routes
def test_extents_come_through_pad(make):
    formula = "t[i, j] = pad(x, 0)[i, j - 1] + pad(x, 0)[i - 1, j]\nu[j] = w[j] + pad(x, 0)[0, j]\n"
    formula += "y = sum(t[i, j] for i in M for j in N) + sum(u[j] for j in K)"
    op = make("x: float[M, N]; w: float[K]", "y: float[]", formula)
    assert op(floats([[1, 2], [3, 4]]), floats([10, 20, 30])) == 7 + 63


def test_two_padded_axes_must_agree(tmp_path):
    with pytest.raises(SpecError, match="runs over `M`"):
        spec_of(tmp_path, "x: float[M]; w: float[N]", "y: float[]", "t[i] = pad(x, 0)[i] + pad(w, 0)[i]\ny = 0")


@on_all_routes
def test_masked_softmax_gives_zeros_for_a_row_of_minus_infinity(target):
    op, scores = Runner("masked_softmax", target), floats([[[[-INF, -INF], [0, -INF], [NAN, 0]]]])
    np.testing.assert_array_equal(op(scores)[0, 0], [[0, 0], [1, 0], [NAN, NAN]])
    found = op.backward(scores, d_weights=normal(1, 1, 3, 2))["scores"]
    np.testing.assert_allclose(found[0, 0, :2], 0, atol=1e-7)


@on_all_routes
def test_quantize_rows_on_tiny_values(target):
    found = Runner("quantize_rows", target)(floats([[1e-37, 2.5e-38, 0], [1, 0.25, 0], [0, 0, 0]]))
    assert found["q"].tolist() == [[127, 32, 0], [127, 32, 0], [0, 0, 0]]
    np.testing.assert_allclose(found["scale"], [1e-37 / 127, 1 / 127, 0], rtol=1e-5)


@pytest.mark.parametrize("name", ["rope", "yolo_bce", "detection_loss", "quantize_rows"])
def test_shipped_specs_have_the_gradients_of_their_pytorch_twins(name):
    torch = pytest.importorskip("torch")
    from benchmarks import peers

    shapes = {
        "rope": {"x": (2, 3, 2, 8), "cos": (3, 4), "sin": (3, 4)},
        "yolo_bce": {"pred": (3, 4), "target": (3, 4)},
        "detection_loss": {"boxes": (2, 5, 4), "scores": (2, 5), "truth": (2, 3, 4), "mask": (2, 3)},
        "quantize_rows": {"x": (3, 5)},
    }[name]
    random = np.random.default_rng(0)
    arrays = {key: floats(random.random(shape)) for key, shape in shapes.items()}
    leaves = {key: torch.tensor(array, requires_grad=True) for key, array in arrays.items()}
    params = {"lambda_box": 1.0, "lambda_obj": 1.0} if name == "detection_loss" else {}
    result = peers.formula(name)(**leaves, **params)
    result = result[-1] if isinstance(result, tuple) else result
    result.sum().backward()
    output = read_spec(SPECS / f"{name}.yaml").op({}).outputs[-1].name
    found = Runner(name, "numpy").backward(**arrays, **{f"d_{output}": np.ones(result.shape, np.float32)})
    expected = {key: leaf.grad.numpy() for key, leaf in leaves.items() if leaf.grad is not None}
    assert found.keys() == expected.keys()
    for key, gradient in expected.items():
        assert_close(found[key], gradient, key)


FIRST_EDITIONS = {
    "detection_loss": "ff2c699b6b67b19e",
    "greedy_match": "6a602813b9c37487",
    "masked_softmax": "6ee4b2c7898a6043",
    "quantize_rows": "f8cb310a8f521dec",
    "rope": "1c8a168d86653db2",
    "yolo_bce": "f54f4193beb46e40",
}


@pytest.mark.parametrize("name", FIRST_EDITIONS)
def test_an_edited_shipped_spec_takes_what_was_tuned_for_its_first_edition(tmp_path, name):
    tuned = json.loads((SPECS / f"{name}.tuned.json").read_text()) | {"formula": FIRST_EDITIONS[name]}
    (tmp_path / f"{name}.tuned.json").write_text(json.dumps(tuned))
    with warnings.catch_warnings(action="error"):
        assert read_tuned(read_spec(shutil.copy(SPECS / f"{name}.yaml", tmp_path))).entries


def test_a_spec_keeps_its_fingerprint_when_a_shipped_one_that_it_uses_is_edited(tmp_path):
    spec = spec_of(tmp_path, "x: float[C, N]", "y: float[N]", "y = yolo_bce(x, x)", "use: [yolo_bce]\n")
    assert spec.fingerprint == "671f84d5a823daf0"


def test_autocast_takes_float32_alone_and_is_no_part_of_the_fingerprint(tmp_path):
    plain, loss = (spec_of(tmp_path, "x: float[]", "y: float[]", "y = x", more) for more in ("", "autocast: float32\n"))
    assert (plain.autocast, loss.autocast, loss.fingerprint) == (None, "float32", plain.fingerprint)
    with pytest.raises(SpecError, match="autocast"):
        spec_of(tmp_path, "x: float[]", "y: float[]", "y = x", "autocast: float16\n")


def test_frozen_inputs_are_tuned_without_their_gradients(tmp_path):
    assert spared_gradients(read_spec(SPECS / "rope.yaml")) == ("d_cos", "d_sin")
    with pytest.raises(SpecError, match="an input with a gradient"):
        spec_of(tmp_path, "x: float[]", "y: float[]", "y = x", "frozen: [x]\n")


def test_a_build_of_ten_bool_params_is_refused(tmp_path):
    params = "params:\n" + "".join(f"  flag{n}: bool = false\n" for n in range(10))
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = x[i] + flag0 + flag9", params)
    with pytest.raises(SpecError, match=r"1,024 combinations.* at most 128"):
        render(spec)


def stencils(count, indices="h, w"):
    names = ["x", *(f"t{n}" for n in range(count - 1)), "y"]
    taps = ["h, w", "h - 1, w", "h + 1, w", "h, w - 1", "h, w + 1"]
    steps = itertools.pairwise(names)
    formula = "\n".join(f"{b}[{indices}] = " + " + ".join(f"pad({a}, 0)[{at}]" for at in taps) for a, b in steps)
    return "x: float[H, W]", "y: float[H, W]", formula


def test_the_work_on_a_chain_of_stencils_is_linear_in_its_length(tmp_path):
    def nodes(count):
        op = spec_of(tmp_path, *stencils(count, "h: H, w: W")).op({})
        return len(list(postorder(*expressions_of(stages_of(op, general_variant(op)).definitions))))

    assert nodes(8) <= 2.5 * nodes(4)


@on_all_routes
def test_a_chain_of_stencils(make):
    x = expected = floats(np.arange(20).reshape(4, 5) % 3)
    for _ in range(8):
        wide = np.pad(expected, 1)
        expected = expected + wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]
    assert_close(make(*stencils(8))(x), expected)


def halves(value, *shape):
    return np.full(shape, value, np.float16)


@pytest.mark.parametrize("garbage", [NAN, INF])
@on_all_routes
def test_the_tail_of_a_cache_reaches_no_product(make, garbage):
    formula = "y[b, t, d] = sum(p[b, t, s] * v[b, s, d] for s in S if s < length[b] - (T - 1 - t))"
    op = make(
        "p: float[B, T, S]; v: float[B, S, D]; length: int[B]", "y: float[B, T, D]", formula, "backward: [p, v]\n"
    )
    p, v = halves(1, 1, 32, 64), halves(1, 1, 64, 32)
    p[:, :, 40:] = v[:, 40:] = garbage
    assert op(p, v, ints([40]))[0].tolist() == [[t] * 32 for t in range(9, 41)]
    found = op.backward(p, v, ints([40]), d_y=halves(1, 1, 32, 32))
    assert found["p"][0].tolist() == [[32 * (s < 9 + t) for s in range(64)] for t in range(32)]
    assert found["v"][0, :, 0].tolist() == [min(max(40 - s, 0), 32) for s in range(64)]


@pytest.mark.parametrize("test", ["keep[t, s]", "s <= t and s > t - 4", "group[t] == s // 8"])
@on_all_routes
def test_an_element_that_no_row_of_a_product_keeps_is_harmless(make, test):
    inputs = "p: float[T, S]; v: float[S, D]; keep: bool[T, S]; group: int[T]"
    op = make(inputs, "y: float[T, D]", f"y[t, d] = sum(p[t, s] * v[s, d] for s in S if {test})")
    p, v, keep, group = normal(24, 48), normal(48, 16), np.tri(24, 48, dtype=bool), np.arange(24) % 3
    clean = op(p, v, keep, group)
    v[24:] = NAN
    assert_close(op(p, v, keep, group), clean)


@pytest.mark.parametrize(("k", "v"), [(15, 20), (2**-14, 2**-14)])
@on_all_routes
def test_a_computed_factor_keeps_its_range_in_float16(make, k, v):
    formula = """\
kv[d, e] = sum(k[s, d] * v[s, e] for s in S)
total[d] = sum(k[s, d] for s in S)
y[t, e] = sum(q[t, d] * kv[d, e] for d in D) / sum(q[t, d] * total[d] for d in D)"""
    op = make("q: float[T, D]; k: float[S, D]; v: float[S, E]", "y: float[T, E]", formula)
    keys = 256 if k > 1 else 32
    assert op(halves(1, 32, 32), halves(k, keys, 32), halves(v / 4, keys, 32) * 4).tolist() == [[v] * 32] * 32


@on_all_routes
def test_a_long_masked_row_is_summed_with_its_maximum(make):
    formula = """\
z[b, k] = x[b, k] if keep[b, k] else -inf
top[b] = max(z[b, k] for k in K)
total[b] = sum(exp(z[b, k] - top[b]) for k in K)"""
    op = make("x: float[B, K]; keep: bool[B, K]", "total: float[B]", formula, "blocks: {forward: {K: 16}}\n")
    x, keep = floats([[0] * 40, [NAN] * 40, [-INF] * 40]), np.arange(40) < np.array([[7], [0], [3]])
    np.testing.assert_array_equal(op(x, keep), [7, 0, NAN])
