"""What each construct of the spec language means."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
from spec_files import ALL_SPECS, make_op, run, write_spec

from codegen.errors import CallError
from codegen.frontend import read_spec
from codegen.ir.nodes import Const, Index, Load, Reduce, Symbol, Type
from codegen.ir.op import Size
from codegen.ir.printer import format_definitions
from codegen.ir.spec import Param, Workload
from codegen.ir.walk import find

X = [3.0, -1.0, 4.0, 0.0]


def text_of(op):
    return format_definitions(op.definitions, op.groups)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y[i] = -2 * x[i] ** 2", [-18, -2, -32, 0]),
        ("y[i] = 1 if -1 < x[i] <= 3 else 0", [1, 0, 0, 1]),
        ("y[i] = not x[i] or i in (0, 1)", [1, 1, 0, 1]),
        ("y[i] = (i - 2) // 2 * 10 + (i - 2) % 3", [-9, -8, 0, 1]),
        ("y[i] = 6 // int(x[i])", [2, -6, 1, 0]),
        ("y[i] = max(x[i], 1, i)", [3, 1, 4, 3]),
        ("y[i] = 2 ** -i + i ** 3", [1, 1.5, 8.25, 27.125]),
        ("y[i] = pad(x, 9)[i - 1] + pad(x, 0)[i + 2]", [13, 3, -1, 4]),
        ("y[i] = x[i - 1] if i > 0 else 7", [7, 3, -1, 4]),
        ("y[i] = sum(x[j] for j in range(1, i + 1))", [0, -1, 3, 3]),
        ("y[i] = sum(x[j] for j in N if j != i if x[j] > 0)", [4, 7, 3, 7]),
        ("y[i] = argmax(x[j] for j in range(i, N))", [2, 2, 2, 3]),
        ("y[i] = argmin((x[j] for j in range(i + 1, N)), default=-5)", [1, 3, 3, -5]),
        ("y[i] = max((j for j in range(i)), default=-inf)", [-math.inf, 0, 1, 2]),
        ("y[i] = all(x[j] for j in range(i + 1)) + 2 * any(x[j] < 0 for j in range(i))", [1, 1, 3, 2]),
        ("y[i] = mean(j for j in range(i + 1))", [0, 0.5, 1, 1.5]),
        ("t[i, k: 2] = x[i] + k\ny[i] = t[i, 1]", [4, 0, 5, 1]),
        ("mean = mean(x[i] for i in N)\ny[i] = mean + mean(1 for j in 2)", [2.5] * 4),
        ("pi = 2\ndef exp(v): return v\ny[i] = exp(pi)", [2] * 4),
        ("t[i: N] = i / N\ny[i] = floor(t[i] * 2) + t[i]", [0, 0.25, 1.5, 1.75]),
        ("y[i] = sum(j / 3 for j in range(i + 1)) == 1", [0, 0, 1, 0]),
        ("y[i] = (10, 20, 30)[1] + sum((1, 2)[k] for k in 2)", [23] * 4),
    ],
)
def test_formula(tmp_path, formula, expected):
    assert run(make_op(tmp_path, formula), x=X, N=4)["y"] == expected


@pytest.mark.parametrize("divisor", [-7, -2, 1, 4, 49])
@pytest.mark.parametrize(
    "expression",
    [
        "floor((i - 50) / d)",
        "ceil((i - 50) / d)",
        "round((i - 50) / d)",
        "int((i - 50) / d)",
        "floor(i * (1 / d) * d)",
        "floor(abs(i / d - i / 6) * 5)",
        "floor(max(i / d, 1 / 3) / (2 / 3))",
        "(i / d) // (3 / 2) + floor(4 * ((i / d) % (3 / 2)))",
        "round(i / 4 if i / d < 5 / 2 else -i / d)",
    ],
)
def test_fractions_are_exact(tmp_path, expression, divisor):
    op = make_op(tmp_path, f"y[i] = {expression}", outputs="y: int[N]", params="d: int")
    exact = re.sub(r"\b\d+\b", r"F(\g<0>)", expression)
    names = {"F": Fraction, "floor": math.floor, "ceil": math.ceil, "d": Fraction(divisor)}
    assert run(op, x=np.zeros(100), N=100, d=divisor)["y"] == [eval(exact, names | {"i": i}) for i in range(100)]


@pytest.mark.parametrize(
    "expression",
    [
        "i / d + i / (d + 1) + i / (d + 2) + i / (d + 3)",
        "(i / d) * (i / d) * (i / d) * (i / d * (6 * i / d - 15) + 10)",
        "max(1 - i / d / d / d / d, 1 / 2) if i else 3 / d",
    ],
)
@pytest.mark.parametrize(
    "use", ["y[i] = t[i]", "y[i] = sum(pad(t, 0)[i] for j in 1)", "for i in N: t[i] += 0\ny[i] = t[i]"]
)
def test_a_fraction_too_fine_for_64_bits_is_right_as_a_float(tmp_path, expression, use):
    op = make_op(tmp_path, f"t[i: N] = {expression}\n{use}", params="d: int")
    expected = [eval(expression, {"i": i, "d": 10**6}) for i in range(4)]
    assert run(op, x=X, N=4, d=10**6)["y"] == pytest.approx(expected, rel=1e-12, abs=0)


def test_equal_denominators_are_not_multiplied(tmp_path):
    op = make_op(tmp_path, "y[i] = i / N - floor(i / N)")
    assert text_of(op) == "y[i: N] = float(i - i // N * N) / float(N)"


def test_a_power_of_literals_is_one_literal(tmp_path):
    assert text_of(make_op(tmp_path, "y[i] = x[i] * 2 ** 10")).strip() == "y[i] = x[i] * 1024.0"


def test_nothing_is_simplified(tmp_path):
    assert text_of(make_op(tmp_path, "y[i] = x[i + 0] * 1 - 0")) == "y[i: N] = x[i + 0] * 1.0 - 0.0"


@pytest.mark.parametrize(("option", "first"), [("", False), (', ties="first"', True)])
def test_ties(tmp_path, option, first):
    op = make_op(tmp_path, f"y[i] = max((x[j] for j in N){option})")
    assert op.definitions[0].value.first_tie is first


def test_helpers(tmp_path):
    formula = """
        def shape(v, gain=2):
            low, high = 0, 3
            if v > high:
                v = high
            elif v < low:
                return -gain
            return v * gain

        def at(tensor, position):
            return tensor[position]

        t[i] = shape(at(x, i))
        y[i] = t[i] + shape(1, gain=10)
    """
    assert run(make_op(tmp_path, formula), x=X, N=4)["y"] == [16, 8, 16, 10]


def test_a_branch_of_a_helper_can_override_a_param(tmp_path):
    formula = "def f(v):\n  'Doubles positive values.'\n  if v > 0:\n    gain = 2\n  return v * gain\ny[i] = f(x[i])"
    assert run(make_op(tmp_path, formula, params="gain: float"), x=X, N=4, gain=10.0)["y"] == [6, -10, 8, 0]


def test_a_helper_captures_no_index(tmp_path):
    op = make_op(tmp_path, "def f(v): return sum(v * i for i in N)\ny[i] = f(i + sum(x[i] for i in N))")
    assert run(op, x=X, N=4)["y"] == [36, 42, 48, 54]
    assert len({index.name for index in find(Index, op.definitions[0].value)}) == 3


def test_scatters(tmp_path):
    formula = """
        count[k: 3] = 0
        y[k] = 1
        bin[i] = int(x[i])
        for i in N:
            count[bin[i]] += 1
        for i in N:
            if x[i] > 0:
                y[i // 2] += x[i]
            else:
                y[2] -= 0.5
    """
    op = make_op(tmp_path, formula, outputs="y: float[3]; count: int[3]")
    assert [definition.name for definition in op.definitions] == ["bin", "count", "y"]
    assert run(op, x=X, N=4) == {"y": [4, 5, 0], "count": [1, 0, 0]}


def test_a_scatter_of_floats_makes_its_target_a_float(tmp_path):
    op = make_op(tmp_path, "t[k: 1] = 0\nfor i in N: t[0] += 1\nfor i in N: t[0] += x[i] / 4\ny[i] = t[0]")
    assert run(op, x=X, N=4)["y"] == [5.5] * 4


def test_choices_leave_no_trace(tmp_path):
    formula = """
        if mode in ("b", "c") and not flip:
            y[i] = x[i] + 1
        else:
            y[i] = -x[i] if flip else x[i]
    """
    spec = read_spec(write_spec(tmp_path, formula, params="mode: a | b | c = b; flip: bool = False"))
    assert spec.choices == {"mode": ("b", "a", "c"), "flip": (False, True)}
    assert text_of(spec.op({})) == "y[i] = x[i] + 1.0"
    assert text_of(spec.op({"mode": "a"})) == "y[i] = x[i]"
    assert text_of(spec.op({"flip": True})) == "y[i] = -x[i]"
    assert spec.op({}) is spec.op({"mode": "b", "flip": False})


def test_many_choices_are_elaborated_lazily(tmp_path):
    flags = [f"f{n}" for n in range(40)]
    spec = read_spec(write_spec(tmp_path, "y[i] = f39 + f0", params="; ".join(f"{f}: bool = false" for f in flags)))
    assert run(spec.op(dict.fromkeys(flags, True)), x=[0.0], N=1)["y"] == [2]


@pytest.mark.parametrize("kind", ["float", "int", "bool"])
def test_an_any_input_decides_the_types(tmp_path, kind):
    op = make_op(tmp_path, inputs="x: any[N]", outputs="y: dtype(x)[N]", backward="[x]", choices={"x": kind})
    assert op.outputs[0].type == op.definitions[0].value.type == Type[kind.upper()]
    assert op.differentiable == (("x",) if kind == "float" else ())


def test_params(tmp_path):
    params = "k: int[2] = (3, 4); s: int[2] = k; p: int[3] = 1; scale: float = 1 / 4; no: bool = True; m: on | off"
    assert read_spec(write_spec(tmp_path, params=params)).params == (
        Param("k", "int", 2, default=(3, 4)),
        Param("s", "int", 2, default_from="k"),
        Param("p", "int", 3, default=(1, 1, 1)),
        Param("scale", "float", default=0.25),
        Param("no", "bool", default=True),
        Param("m", "choice", options=("on", "off"), default="on"),
    )


def test_checks_run_in_order_with_sizes_as_needed(tmp_path):
    keys = {"params": "k: int", "sizes": "L: M - 1; M: N // k", "require": "- k >= 1; - M > 1"}
    op = make_op(tmp_path, outputs="y: float[L]", **keys)
    assert [check.symbol.name if isinstance(check, Size) else "?" for check in op.checks][:4] == ["?", "M", "?", "L"]
    assert run(op, x=X, N=4, k=1)["y"] == X[:3]
    for k, broken in ((0, "k >= 1"), (4, "M > 1")):
        with pytest.raises(CallError, match=rf"^op\.yaml:\d+: .*`{broken}`"):
            run(op, x=X, N=4, k=k)


def test_required_bounds_reach_the_formula_but_not_the_check(tmp_path):
    op = make_op(tmp_path, require="- N > 2")
    assert op.definitions[0].shape == op.outputs[0].shape == (Symbol("N", least=3),)
    assert find(Symbol, op.checks[0].condition) == list(op.inputs[0].shape) == [Symbol("N", least=0)]


@pytest.mark.parametrize(
    ("formula", "k", "message"),
    [
        ("y[i] = i // k", 0, "the divisor `k` is zero"),
        ("y[i] = i % (N - k)", 4, "the divisor `N - k` is zero"),
        ("y[i] = i / k", 0, "the divisor `k` is zero"),
        ("t[j: k] = 0\ny[i] = 0", -1, "the extent `k` is negative"),
        ("y[i] = argmax(j for j in k)", 0, "empty axis `k`"),
        ("y[i] = min(j for j in k)", 0, "empty axis `k`"),
        ("y[i] = x[i + k]", 1, "outside x"),
    ],
)
def test_calls_that_are_refused(tmp_path, formula, k, message):
    op = make_op(tmp_path, formula, params="k: int")
    with pytest.raises(CallError, match=r"^op\.yaml:2: .*" + re.escape(message)):
        run(op, x=X, N=4, k=k)


@pytest.mark.parametrize(
    "formula",
    ["y[i] = i / k if k > 0 else 5", "y[i] = 5 if k == 0 or x[i] > 9 else i // k", "y[i] = 5 + (k and i % k)"],
)
def test_a_guarded_divisor_may_be_zero(tmp_path, formula):
    assert run(make_op(tmp_path, formula, params="k: int"), x=X, N=4, k=0)["y"] == [5] * 4


def test_pad_tests_only_what_can_fall_outside(tmp_path):
    op = make_op(tmp_path, "y[*b, d] = pad(x, 0)[*b, d, d]", "x: float[*B, D, E]", "y: float[*B, D]")
    assert text_of(op) == "y[*b, d] = x[*b, d, d] if 0 <= d and d < E else 0.0"


def test_a_group_extent_can_be_stated(tmp_path):
    op = make_op(tmp_path, "t[*j: B] = size(A)\ny[*j] = t[*j]", "x: float[*A]; z: float[*B]", "y: float[*B]")
    assert run(op, x=X, z=[0.0], A=4, B=1)["y"] == [4]


def test_a_written_backward_names_the_differentiable_inputs(tmp_path):
    backward = "|; h[i] = d_y[i] * t[i]; d_w[i] = h[i] + y[i]"
    op = make_op(tmp_path, "t[i] = x[i]\ny[i] = t[i] * w[i]", "x: float[N]; w: float[N]", backward=backward)
    assert op.differentiable == ("w",)
    assert [definition.name for definition in op.written_backward] == ["h", "d_w"]


def test_layouts_skip_an_output_of_another_shape(tmp_path):
    formula = "if total:\n  y = 0\nelse:\n  y[i, j] = x[i, j]"
    keys = {"params": "total: bool = false", "layouts": "columns: {x: [1, 0], y: [M, N]}"}
    spec = read_spec(write_spec(tmp_path, formula, "x: float[N, M]", "y: float[] if total else float[N, M]", **keys))
    assert spec.op({}).layouts == {"columns": {"x": (1, 0), "y": (1, 0)}}
    assert spec.op({"total": True}).layouts == {"columns": {"x": (1, 0)}}


def test_keys_that_say_how_to_run(tmp_path):
    keys = {
        "params": "k: int[2] = 1",
        "static": "[k, N]",
        "precision": "tf32",
        "blocks": "backward: {i: 64, warps: [4, 8]}",
        "draw": "x: normal(N)",
        "tests": "odd: {B: [2, 3], N: 1e3, k: 5, dtype: float16, strides: {x: [0, 1, 3]}}",
    }
    spec = read_spec(write_spec(tmp_path, "y[*b, i] = x[*b, i]", "x: float[*B, N]", "y: float[*B, N]", **keys))
    assert (spec.op({}).static, spec.op({}).precision) == ({"k[0]", "k[1]", "N"}, "tf32")
    assert spec.blocks == {"backward": {"i": (64,), "warps": (4, 8)}}
    assert spec.draw["x"].args == (Symbol("N", least=0), Const(1))
    assert spec.tests["odd"] == Workload(
        "odd", {"B": (2, 3), "N": 1000}, {"k": (5, 5)}, "float16", None, {"x": (0, 1, 3)}
    )


class TestUse:
    @pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
    def test_a_group_binds_to_any_number_of_axes(self, tmp_path, shape):
        axes, x = ", ".join("NM"[: len(shape)]), np.arange(math.prod(shape), dtype=float).reshape(shape)
        op = make_op(
            tmp_path, "y = mse_loss(x, z)", f"x: float[{axes}]; z: float[{axes}]", "y: float[]", use="mse_loss"
        )
        assert run(op, x=x, z=x * 0 + 2, **dict(zip("NM", shape, strict=False)))["y"] == np.mean((x - 2) ** 2)

    def test_a_group_binds_to_a_group_and_an_axis(self, tmp_path):
        op = make_op(tmp_path, "y = softmax(x)", "x: float[*S, H, D]", "y: float[*S, H, D]", use="softmax")
        assert "y[*b, b2, d] = exp(x[*b, b2, d] - top[*b, b2]) / total[*b, b2]" in text_of(op)

    def test_names_stay_apart(self, tmp_path):
        formula = "a = softmax(x)\nb = softmax(a)\ntop[i] = b[i]\ny[i] = top[i]"
        names = [definition.name for definition in make_op(tmp_path, formula, use="softmax").definitions]
        assert names == ["top2", "total", "a", "top3", "total2", "b", "top", "y"]

    def test_a_named_scalar_can_be_an_item_of_a_list_param(self, tmp_path):
        write_spec(tmp_path, "y[i] = x[i] * step[0] + step[1]", params="step: int[2]", name="inner")
        op = make_op(tmp_path, "m = N - 1\ny = inner(x, step=(m, 2))", use="inner")
        assert run(op, x=X, N=4)["y"] == [11, -1, 14, 2]

    def test_params_defaults_and_sizes(self, tmp_path):
        keys = {"sizes": "M: N // step[1]", "static": "[step]"}
        keys["params"] = "step: int[2] = 1; k: int = 2; gain: float = k; mode: plus | minus"
        formula = 'y[i] = x[i * step[1]] * (gain if mode == "plus" else -gain) + bias[0]'
        write_spec(tmp_path, formula, "x: float[N]; bias: float[N] = 0.5", "y: float[M]", name="inner", **keys)
        op = make_op(
            tmp_path, 'y = inner(x, step=(1, s), mode="minus")', outputs="y: float[2]", params="s: int", use="inner"
        )
        assert run(op, x=X, N=4, s=2)["y"] == [-5.5, -7.5]
        assert op.static == {"s"}
        with pytest.raises(CallError, match=r"inner\.yaml:\d+: the divisor"):
            run(op, x=X, N=4, s=0)
        with pytest.raises(CallError, match=r"`y` has the shape \[2\], but `inner` gives \[M\]"):
            run(op, x=X, N=4, s=1)

    def test_sizes_that_must_agree_are_checked_at_the_call(self, tmp_path):
        op = make_op(tmp_path, "y = mse_loss(x, z)", "x: float[N]; z: int[M]", "y: float[]", use="mse_loss")
        assert run(op, x=[1.0], z=[3], N=1, M=1)["y"] == 4
        with pytest.raises(CallError, match="`z` has the shape"):
            run(op, x=[1.0], z=[3, 4], N=1, M=2)

    def test_a_spec_beside_the_file_wins_over_a_shipped_one(self, tmp_path):
        write_spec(tmp_path, "y[i] = x[i] + 1", name="softmax")
        assert text_of(make_op(tmp_path, "y = softmax(x)", use="softmax")) == "y[i] = x[i] + 1.0"

    def test_outputs_can_be_dropped(self, tmp_path):
        write_spec(
            tmp_path, "a[i] = 1\nb[i] = a[i] + 1\nc[i] = 3", outputs="a: int[N]; b: int[N]; c: int[N]", name="three"
        )
        assert run(make_op(tmp_path, "_, y, _ = three(x)", use="three"), x=[0.0], N=1)["y"] == [2]


@pytest.mark.parametrize("path", ALL_SPECS, ids=lambda path: path.stem)
def test_ops_keep_the_rules_of_the_representation(path):
    op = read_spec(path).op({})
    shapes = {tensor.name: tensor.shape for tensor in op.inputs}
    shapes |= {each.name: each.shape for each in op.definitions if each.loops}  # a step may read earlier ones
    for definition in op.definitions:
        assert definition.value.free <= set(definition.indices)
        assert all(len(load.subscripts) == len(shapes[load.tensor]) for load in find(Load, definition.value))
        for reduction in find(Reduce, definition.value):
            assert not {index.name for index in reduction.indices} & {index.name for index in definition.indices}
        shapes[definition.name] = definition.shape
    assert all(shapes[output.name] == output.shape for output in op.outputs)
    symbols = find(Symbol, *(expr for definition in op.definitions for expr in definition.expressions))
    assert len(symbols) == len({symbol.name for symbol in symbols})
