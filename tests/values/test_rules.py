"""The language's rules on every target, against values worked out from the rules themselves, not by the reference."""

from math import inf, nan

import numpy as np
import pytest
from running import Runner, floats, on_all_targets
from spec_files import write_spec

from codegen.errors import CallError, SpecError

LEAST, MOST = -(2**63), 2**63 - 1


def run_rules(rules, target, folder, given="float", **keys):
    """Each rule is `name: (dtype, formula in x and i, x, ...)`. They share a spec, since compiling is what costs."""
    forward = "\n".join(f"{name}[i] = {rule[1].replace('x[', f'x_{name}[')}" for name, rule in rules.items())
    inputs = "; ".join(f"x_{name}: {given}[N]" for name in rules)
    outputs = "; ".join(f"{name}: {rule[0]}[N]" for name, rule in rules.items())
    arrays = {f"x_{name}": np.array(rule[2], "int64" if given == "int" else "float32") for name, rule in rules.items()}
    return Runner(write_spec(folder, forward, inputs, outputs, **keys), target), arrays


def assert_equal(found, expected):
    assert set(found) == set(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name)


FLOAT_RULES = {
    "halves": ("float", "round(x[i])", [0.5, 1.5, -2.5, 2.6], [0, 2, -2, 3]),
    "stays_float": ("float", "floor(x[i]) + ceil(x[i])", [-0.5, 2.0**80, inf, nan], [-1, 2.0**81, inf, nan]),
    "truncated": ("int", "int(x[i])", [-1.9, 1.9, nan, 2.0**40], [-1, 1, 0, 2**40]),
    "saturated": ("int", "int(x[i])", [inf, -inf, 2.0**63, -1e30], [MOST, LEAST, MOST, LEAST]),
    "floored": ("float", "x[i] // 2 * 10 + x[i] % -2", [3, -3, 0.5, 4], [9, -21, -1.5, 20]),
    "least": ("float", "min(x[i], x[N - 1 - i])", [nan, 1, 2, 3], [nan, 1, 1, nan]),
    "most": ("float", "max(0, x[i], 1)", [nan, -1, 2, -inf], [nan, 1, 2, 1]),
    "clamped": ("float", "clamp(x[i], 0, 1)", [nan, -1, 2, 0.5], [nan, 0, 1, 0.5]),
    "rectified": ("float", "relu(x[i])", [nan, -1, 2, -inf], [nan, 0, 2, 0]),
    "chained": ("bool", "-inf < x[i] <= pi and not isnan(x[i])", [-inf, 3.14, 3.15, nan], [False, True, False, False]),
    "padded": ("float", "pad(x_padded, 9)[2 * i - 1]", [1, 2, 3, 4], [9, 2, 4, 9]),
    "guarded": ("float", "x[i - 1] if i > 0 else 0", [1, 2, 3, 4], [0, 1, 2, 3]),
    "on_the_host": ("float", "x[i] * (1 - beta)", [1, 2, 4, 8], [np.float32(1 - 0.999999) * 2**n for n in range(4)]),
    "rounded": ("float16", "x[i] + 2048", [1, 3, 0.5, 1e5], [2048, 2052, 2048, inf]),
    "unrounded": ("float", "rounded[i] - 2048 + x[i]", [0, 0, 0, 0], [1, 3, 0.5, 1e5]),
}
INTEGER_RULES = {
    "floored": ("int", "x[i] // 3 * 10 + x[i] % -3", [7, -7, 0, -1], [18, -31, 0, -11]),
    "by_zero": ("int", "7 // x[i] * 10 + 7 % x[i]", [0, 2, -2, 0], [0, 31, -41, 0]),
    "by_index": ("int", "x[i] // i + x[i] % i", [5, 5, 5, 5], [0, 5, 3, 3]),
    "wide": ("int", "x[i] * x[i] + i * 2 ** 31", [2**31, -3, 0, 1], [2**62, 9 + 2**31, 2**32, 1 + 3 * 2**31]),
    "bools": ("int", "(x[i] > 0) + (x[i] > 1) - (not x[i])", [0, 1, 2, -1], [-1, 1, 2, 0]),
    "signed": ("int8", "x[i]", [-129, 128, 2**32, -5], [-128, 127, 127, -5]),
    "unsigned": ("uint8", "x[i]", [-1, 256, 255, LEAST], [0, 255, 255, 0]),
    "halved": ("int32", "x[i]", [2**31, -(2**31) - 1, 2**32 + 1, 7], [2**31 - 1, -(2**31), 2**31 - 1, 7]),
    "unsaturated": ("int", "signed[i] + x[i]", [0, 0, 0, 0], [-129, 128, 2**32, -5]),
    "exact": ("int", "floor(x[i] / 49 * 49)", [1, -1, 2**40 + 1, 27], [1, -1, 2**40 + 1, 27]),
    "halves": ("int", "round(x[i] / N)", [2, 6, -10, 2**42 + 6], [0, 2, -2, 2**40 + 2]),
    "fractions": ("int", "ceil(max(abs(x[i] / 3), 1 / 2) - 1 / 3)", [-4, 0, 5, 2**40], [1, 1, 2, (2**40 - 1) // 3]),
    "tens": ("int", "int(10 ** x[i])", [11, 18, 19, -1], [10**11, 10**18, MOST, 0]),
    "masks": ("int", "2 ** clamp(x[i], 0, 62) - 1", [25, 62, 0, 99], [2**25 - 1, 2**62 - 1, 0, 2**62 - 1]),
    "nibbles": ("int", "x[i] // 16 ** (7 - i % 4) % 16", [-0x1234567F] * 4, [14, 13, 12, 11]),
    "shifted": ("int", "x[i] // (2 ** 40 if i > 1 else 4)", [-5, 2**62, -1, LEAST], [-2, 2**60, -1, -(2**23)]),
    "compared": ("bool", "x[i] / 10 + 2 / 10 == 3 / 10", [1, 2, 0, 1], [True, False, False, True]),
}
REDUCTIONS = {
    "total": ("float", "sum(x[j] for j in range(i))", [1, 2, 4, 8], [0, 1, 3, 7]),
    "average": ("float", "mean(x[j] for j in N if j < i)", [1, 2, 3, 8], [nan, 1, 1.5, 2]),
    "product": ("float", "prod(x[j] for j in range(i))", [2, 3, 4, 8], [1, 2, 6, 24]),
    "most": ("float", "max(x[j] for j in range(i))", [1, nan, 4, 8], [-inf, 1, nan, nan]),
    "least": ("float", "min(x[j] for j in N if j < i)", [1, 0, nan, 8], [inf, 1, 0, nan]),
    "soft": ("float", "logsumexp(x[j] for j in range(i))", [-inf, 1e30, inf, 8], [-inf, -inf, np.float32(1e30), inf]),
    "fallback": ("float", "sum((x[j] for j in range(i)), default=7)", [0, 2, 4, 8], [7, 0, 2, 6]),
    "some": ("bool", "any(x[j] > 1 for j in range(i))", [1, 2, 0, 8], [False, False, True, True]),
    "every": ("bool", "all(x[j] > 1 for j in range(i))", [2, 1, 4, 8], [True, True, False, False]),
    "first_best": ("int", "argmax((x[j] for j in range(i, N) if j != 3), default=-1)", [1, 5, 5, 9], [1, 1, 2, -1]),
    "nan_is_best": ("int", "argmin((x[j] for j in range(i, N)), default=-1)", [0, nan, -inf, nan], [1, 1, 3, 3]),
}


@on_all_targets
@pytest.mark.parametrize(
    ("rules", "given"),
    [(FLOAT_RULES, "float"), (INTEGER_RULES, "int"), (REDUCTIONS, "float")],
    ids=["floats", "integers", "reductions"],
)
def test_numbers(rules, given, target, tmp_path):
    op, inputs = run_rules(rules, target, tmp_path, given, params="beta: float = 0.999999")
    assert_equal(op(**inputs), {name: rule[-1] for name, rule in rules.items()})


@on_all_targets
def test_positions_up_to_32_bits_divide_exactly_by_any_size(target, tmp_path):
    formula = """
        size = max(N, 1)
        near[i] = (2 ** 31 - 1 - i) // size
        rest[i] = (2 ** 31 - 1 - i) % size
        floored[i] = (i - 32) * 33554393 // size
        wrapped[i] = (i - 32) * 33554393 % size
    """
    outputs = "near: int[64]; rest: int[64]; floored: int[64]; wrapped: int[64]"
    op = Runner(write_spec(tmp_path, formula, "x: bool[N]", outputs), target)
    near, spread = 2**31 - 1 - np.arange(64), (np.arange(64) - 32) * 33554393
    for size in (0, 1, 2, 3, 7, 641, 2**16, 33554393, 2**29 + 1, 2**30 - 1):
        expected = [*np.divmod(near, max(size, 1)), *np.divmod(spread, max(size, 1))]
        found = op(np.broadcast_to(np.array(True), size))
        assert_equal(found, dict(zip(("near", "rest", "floored", "wrapped"), expected, strict=True)))


# The last list is the gradient of the sum of the four outputs.
SLOPES = {
    "absolute": ("float", "abs(x[i])", [0, -2, 3, -0.0], [0, -1, 1, 0]),
    "rectified": ("float", "relu(x[i])", [0, -2, 3, -0.0], [0, 0, 1, 0]),
    "clamped": ("float", "clamp(x[i], -1, 2)", [-1, 2, 3, -4], [1, 1, 0, 0]),
    "power": ("float", "x[i] ** 0", [0, inf, 3, nan], [0, 0, 0, 0]),
    "pair": ("float", "max(x[i], 1) + 4 * min(x[i], 2)", [0, 1, 2, 3], [4, 4.5, 3, 1]),
    "shared": ("float", "max(x[j] for j in N)", [3, 1, 3, 2], [2, 0, 2, 0]),
    "first": ("float", 'min((x[j] for j in N), ties="first")', [3, 1, 1, 2], [0, 4, 0, 0]),
    "one_zero": ("float", "prod(x[j] for j in N)", [2, 0, 3, 5], [0, 120, 0, 0]),
    "two_zeros": ("float", "prod(x[j] for j in N)", [2, 0, 3, 0], [0, 0, 0, 0]),
    "detached": ("float", "x[i] * detach(x[i]) + floor(x[i]) + cast(x[i], float16)", [1, 2, 3, 4097], [2, 3, 4, 4098]),
    "selected": ("float", "sqrt(x[i]) if x[i] > 0 else 0", [-1, 0, 4, nan], [0, 0, 0.25, 0]),
}


@on_all_targets
def test_slopes(target, tmp_path):
    op, inputs = run_rules(SLOPES, target, tmp_path, backward=f"[{', '.join(f'x_{name}' for name in SLOPES)}]")
    found = op.backward(**inputs, **{f"d_{name}": np.ones(4, np.float32) for name in SLOPES})
    assert_equal(found, {f"x_{name}": rule[-1] for name, rule in SLOPES.items()})


@on_all_targets
def test_scatters_drop_what_falls_outside_and_unused_temporaries_have_no_slope(target, tmp_path):
    formula = """
        root[i] = sqrt(x[i])
        total[k: 2] = 1
        count[k] = 2 ** 53
        for i in N:
            if x[i] > 0:
                total[at[i]] += root[i]
            count[at[i]] += 1
        y[k] = total[k] ** 2
    """
    spec = write_spec(tmp_path, formula, "x: float[N]; at: int[N]", "y: float[2]; count: int[2]", backward="[x]")
    op, inputs = Runner(spec, target), (floats([4, 16, -1, 0, 1, 1]), np.array([0, 0, 0, 1, -1, 2**32]))
    assert_equal(op(*inputs), {"y": [49, 1], "count": [2**53 + 3, 2**53 + 1]})
    assert_equal(op.backward(*inputs, d_y=floats([1, 1])), {"x": [3.5, 1.75, 0, 0, 0, 0]})


@on_all_targets
def test_dtypes_and_axis_orders(target, tmp_path):
    inputs = "skipped: float[N] = 0; x: float[*B, N]; fine: float[2 * D]; n: int[]; a: any[N]; twin: dtype(a)[N]"
    outputs = "y: float[*B, N]; arithmetic: wide[N, D]; whole: int[]; like: dtype(a)[N]"
    formula = """
        y[*b, i] = x[*b, i] * fine[0] + skipped[i]
        arithmetic[i, d] = sum(x[*b, i] for b in B) + fine[2 * d + 1]
        whole = n * size(B)
        like[i] = a[i] + twin[i]
    """
    op = Runner(write_spec(tmp_path, formula, inputs, outputs, backward="[x, fine]"), target)
    x, small = np.asfortranarray(np.float16([[1, 2, 3], [4, 5, 6]])), np.int8([100, -100, 3])
    given = {"x": x, "fine": np.array([2, 2.0**-40]), "n": np.array(2**30, np.int32), "a": small, "twin": small}
    found = op(**given)
    assert_equal(found, {"y": 2 * x, "arithmetic": np.c_[[5, 7, 9]] + 2.0**-40, "whole": 2**31, "like": [127, -128, 6]})
    assert [each.dtype.name for each in found.values()] == ["float16", "float64", "int64", "int8"]
    gradients = op.backward(**given, d_y=np.ones((2, 3), np.float16))
    assert_equal(gradients, {"x": np.full((2, 3), 2), "fine": [21, 0]})
    assert (gradients["x"].dtype, gradients["fine"].dtype) == (np.float16, np.float64)
    assert found["y"].strides == gradients["x"].strides == x.strides


@on_all_targets
def test_a_used_spec_brings_its_checks_and_its_backward(target, tmp_path):
    keys = {"params": "window: int[2] = 1; step: int[2] = window", "sizes": "M: N // step[1]", "static": "[step]"}
    keys |= {"require": "- step[1] >= 1", "backward": "|; d_x[i] = i * pad(d_y, 0)[i // step[1]]"}
    write_spec(
        tmp_path, "y[i] = x[i * step[1]] ** 2\nrest = N", outputs="y: float[M]; rest: int[]", name="thin", **keys
    )
    formula = """
        squares, count = thin(x, window=k)
        if mode == "each":
            y[i] = pad(squares, 0)[i]
        elif negate:
            y = -sum(squares[i] for i in N // k) * count
        else:
            y = 0
    """
    keys = {"params": "k: int; mode: each | total; negate: bool = true", "use": "[thin]", "backward": "[x]"}
    spec = write_spec(tmp_path, formula, outputs='y: float[N] if mode == "each" else float[]', **keys)
    op, x = Runner(spec, target), floats([1, 2, 3, 4, 5])
    assert op(x, k=2, mode="total") == -50
    assert op.backward(x, k=2, mode="total", d_y=floats(1))["x"].tolist() == [0, -5, -10, -15, 0]
    with pytest.raises(CallError, match=r"thin\.yaml:\d+: .*step\[1\] >= 1"):
        op(x, k=0)


@on_all_targets
def test_a_divisor_from_a_param_may_be_zero_where_a_select_avoids_it(target, tmp_path):
    spec = write_spec(tmp_path, "y[i] = i // k + x[i] if k > 0 else 5", params="k: int", require="- k >= 0")
    assert Runner(spec, target)(floats([1, 2]), k=0).tolist() == [5, 5]


@on_all_targets
@pytest.mark.parametrize(
    ("formula", "words"),
    [("i // (N - 2)", "the divisor `N - 2` is zero"), ("x[i + 1]", "outside x"), ("argmax(j for j in N - 2)", "empty")],
)
def test_a_call_is_refused_with_the_formulas_line(formula, words, target, tmp_path):
    with pytest.raises(CallError, match=rf"op\.yaml:2: .*{words}"):
        Runner(write_spec(tmp_path, f"y[i] = {formula}"), target)(floats([1, 2]))


@on_all_targets
def test_a_bound_that_float32_rounds_up_still_saturates(target, tmp_path):
    rules = {
        "word": ("int32", "int(clamp(x[i], -2147483647, 2147483647))", [3e9], [2**31 - 1]),
        "level": ("uint8", "int(clamp(x[i] * 256, 0, 256 - 1e-6))", [1], [255]),
    }
    op, arrays = run_rules(rules, target, tmp_path)
    assert_equal(op(**arrays), {name: rule[3] for name, rule in rules.items()})


@on_all_targets
def test_a_product_of_fractions_of_data_does_not_overflow(target, tmp_path):
    op, arrays = run_rules({"y": ("float32", " * ".join(["(x[i] / 1000)"] * 3), [3_600_000])}, target, tmp_path, "int")
    np.testing.assert_allclose(op(**arrays), [3600.0**3], rtol=1e-6)


@on_all_targets
def test_a_wide_integer_is_not_rounded_to_16_bits_in_a_product(target, tmp_path):
    formula = "y[m, n] = sum(q[m, k] * w[k, n] for k in K)"
    op = Runner(write_spec(tmp_path, formula, "q: int32[M, K]; w: float[K, N]", "y: float32[M, N]"), target)
    assert (op(np.full((32, 32), 70001, "int32"), np.full((32, 32), 0.5, "float16")) == 70001 * 16).all()


@on_all_targets
def test_a_helper_keeps_what_both_branches_assign(target, tmp_path):
    helper = (
        "def f(v):\n    gain = 1\n    if v > 0:\n        gain = 2\n    else:\n        gain = 2\n    return gain * v\n"
    )
    assert Runner(write_spec(tmp_path, helper + "y[i] = f(x[i])"), target)(floats([3, -3])).tolist() == [6, -6]


@on_all_targets
def test_a_ratio_of_products_is_one_division(target, tmp_path):
    rules = {"y": ("bool", "(x[i] * (x[i] + 7)) / ((x[i] + 7) * x[i]) == 1.0", range(1, 64))}
    op, arrays = run_rules(rules, target, tmp_path, "int")
    assert op(**arrays).all()


@on_all_targets
def test_three_arguments_share_a_tie_evenly(target, tmp_path):
    path = write_spec(tmp_path, "y[i] = max(x[i, 0], x[i, 1], x[i, 2])", "x: float[N, 3]", backward="[x]")
    op, x = Runner(path, target), floats([[5, 5, 5], [5, 1, 5], [1, 2, 3], [inf, inf, inf]])
    assert op(x).tolist() == [5, 5, 3, inf]
    np.testing.assert_allclose(op.backward(x, d_y=floats([6] * 4))["x"][:3], [[2, 2, 2], [3, 0, 3], [0, 0, 6]], 1e-6)


@on_all_targets
def test_the_gradient_of_a_subscript_with_two_remainders(target, tmp_path):
    formula = "y[i] = x[i // 4 * 4 + i % 2 * 2 + i // 2 % 2]"
    op = Runner(write_spec(tmp_path, formula, "x: float[4 * N]", "y: float[4 * N]", backward="[x]"), target)
    assert op.backward(floats(range(8)), d_y=floats(range(8)))["x"].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]


@on_all_targets
def test_a_filter_on_part_of_a_factor_shields_the_rest(target, tmp_path):
    formula = "y[m, n] = sum(w[k] * a[m, k] * b[k, n] for k in K if w[k] != 0)"
    op = Runner(write_spec(tmp_path, formula, "w: float[K]; a: float[M, K]; b: float[K, N]", "y: float[M, N]"), target)
    w, a, b = floats([0] + [1] * 31), np.ones((32, 32), "float32"), np.ones((32, 32), "float32")
    a[:, 0] = nan
    assert (op(w, a, b) == 31).all()


@on_all_targets
def test_what_a_factor_is_computed_from_is_not_rounded(target, tmp_path):
    formula = """energy[n, c] = sum(x[n, c, l] ** 2 for l in L)
y[n, o, l] = sum(x[n, c, l + k] * rsqrt(energy[n, c]) * w[o, c, k] for c in C for k in K)"""
    inputs, output = "x: float[N, C, L]; w: float[O, C, K]", "y: float[N, O, L - K + 1]"
    op = Runner(write_spec(tmp_path, formula, inputs, output, static="[N, K]"), target)
    assert (op(np.full((16, 6, 16), 80, "float16"), np.ones((16, 6, 3), "float16")) == 18 / 4).all()


@on_all_targets
def test_a_filter_around_a_range_guards_its_ends(target, tmp_path):
    formula = "y[k] = 0\nfor i in N:\n  if i + 1 < N:\n    for j in range(ends[i], ends[i + 1]): y[j] += x[i]"
    op = Runner(write_spec(tmp_path, formula, "x: float[N]; ends: int[N]", "y: float[4]"), target)
    assert op(floats([1, 2, 4]), np.array([-1, 1, 3])).tolist() == [1, 2, 2, 0]


@on_all_targets
def test_a_condition_keeps_the_index_of_its_own_sum(target, tmp_path):
    formula = "t[k] = 2 * x[k]\ny[c] = relu(sum(t[2 - c] * w[k] for k in 3))"
    op = Runner(write_spec(tmp_path, formula, "x: float[3]; w: float[3]", "y: float[3]", backward="[x]"), target)
    assert op.backward(floats([1, -9, 2]), floats([1, 2, 4]), d_y=floats([1, 2, 3]))["x"].tolist() == [42, 0, 14]


@on_all_targets
def test_powers_of_a_fraction_share_their_denominator(target, tmp_path):
    formula = "t[i: N] = i / N\ny[i] = floor(255 * (3 * t[i] * t[i] - 2 * t[i] * t[i] * t[i]))"
    op, size = Runner(write_spec(tmp_path, formula, outputs="y: int[N]"), target), 4096
    assert op(floats(range(size))).tolist() == [255 * i * i * (3 * size - 2 * i) // size**3 for i in range(size)]


@on_all_targets
def test_a_sum_of_products_of_fractions_does_not_wrap(target, tmp_path):
    formula = "y = sum((x[i] / full) * (x[i] / full) for i in N)"
    op = Runner(write_spec(tmp_path, formula, "x: int32[N]", "y: float[]", params="full: int"), target)
    np.testing.assert_allclose(op(np.full(8, 2**31 - 1, "int32"), full=2**31 - 1), 8, 1e-6)


@on_all_targets
def test_a_called_spec_saturates_its_narrow_outputs(target, tmp_path):
    formula, outputs = "q[i] = int(x[i])\nr[i] = q[i]\ns[i] = 2 * k[i]", "q: int8[N]; r: int[N]; s: dtype(k)[N]"
    write_spec(tmp_path, formula, "x: float[N]; k: uint8[N]", outputs, name="narrow")
    formula = "q, r, s = narrow(x, k)\ny[i] = 1000 * r[i] + q[i] + s[i] / 2"
    op = Runner(write_spec(tmp_path, formula, "x: float[N]; k: uint8[N]", use="[narrow]"), target)
    assert op(floats([1, 300, -300]), np.array([1, 200, 0], "uint8")).tolist() == [1002, 300254.5, -300128]


def test_a_called_spec_takes_no_float_for_an_integer(tmp_path):
    write_spec(tmp_path, "y[i] = x[i] + n", "x: float[N]; n: int[]", name="shift")
    with pytest.raises(SpecError, match="takes int values as `n`"):
        Runner(write_spec(tmp_path, "y = shift(x, 2.7)", use="[shift]"), "numpy")


@on_all_targets
def test_a_named_integer_of_sizes_and_params_is_still_one(target, tmp_path):
    path = write_spec(tmp_path, "d = k + N - 2\ny[i] = floor(x[i] / d * 49)", "x: int[N]", "y: int[N]", params="k: int")
    assert Runner(path, target)(np.array([1, 27]), k=49).tolist() == [1, 27]
    with pytest.raises(CallError, match="divisor"):
        Runner(path, target)(np.array([1, 27]), k=0)


@on_all_targets
@pytest.mark.parametrize("exponent", [2, 1, 0.5, -0.5, 3])
def test_a_power_is_the_same_by_a_param_and_by_a_literal(exponent, target, tmp_path):
    values = [-inf, -2, 0, 0.25, 4, inf, nan]
    rules = {"literal": ("float", f"x[i] ** {exponent}", values), "param": ("float", "x[i] ** p", values)}
    op, arrays = run_rules(rules, target, tmp_path, params="p: float")
    with np.errstate(all="ignore"):
        expected = np.sqrt(values) if exponent == 0.5 else np.power(values, exponent)
    for found in op(**arrays, p=exponent).values():
        np.testing.assert_allclose(found, expected, 1e-6)


@on_all_targets
def test_denominators_may_share_a_negative_factor(target, tmp_path):
    formula = "y[i] = i / ((-1 - N) * (-2 - N)) < 1 / ((-1 - N) * (-3 - N))"
    op = Runner(write_spec(tmp_path, formula, outputs="y: bool[N]"), target)
    assert op(floats([0, 0, 0])).tolist() == [True, False, False]


@on_all_targets
def test_a_gradient_survives_a_zero_divisor_that_a_select_avoids(target, tmp_path):
    formula, keys = "y[i] = pad(x, 0)[(i % q if q > 0 else 1) + i]", {"params": "q: int", "require": "- q >= 0"}
    op = Runner(write_spec(tmp_path, formula, backward="[x]", **keys), target)
    assert op.backward(floats([0, 0, 0]), d_y=floats([1, 2, 4]), q=0)["x"].tolist() == [0, 1, 2]


@on_all_targets
def test_a_sum_of_integers_is_not_rounded_to_16_bits(target, tmp_path):
    formula = "t[m, k] = sum(c[m, k, j] for j in J)\ny[m, n] = sum(t[m, k] * w[k, n] for k in K)"
    op = Runner(write_spec(tmp_path, formula, "w: float[K, N]; c: uint8[M, K, J]", "y: float32[M, N]"), target)
    assert (op(np.ones((16, 16), "float16"), np.full((16, 16, 9), 255, "uint8")) == 16 * 9 * 255).all()


@on_all_targets
def test_a_term_counts_once_for_each_value_of_an_index_that_it_lacks(target, tmp_path):
    formula = "y[i] = sum(x[j] for k in 64 for j in range(i))"
    op = Runner(write_spec(tmp_path, formula, blocks="forward: {i: 32, k: 64, warps: 1}"), target)
    assert op(floats([1, 2, 4, 8])).tolist() == [0, 64, 192, 448]
