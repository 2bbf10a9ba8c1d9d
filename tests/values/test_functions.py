"""Activations and the rarer functions, with their slopes, from the middle of the range to its ends."""

import math
import statistics

import numpy as np
import pytest
from running import KERNEL_TARGETS, SHADER_TARGETS, Runner, floats, on_kernel_targets, spec_of

from codegen.ir.printer import format_definitions

INF, NAN = math.inf, math.nan
ENDS = [INF, -INF, NAN, 3e38, -3e38, 1e20, -1e20, 2000, -2000]
MIDDLE = floats([*np.linspace(-9, 9, 145), 1e-20, -1e-20, 30, -30, 80, -80]).astype(np.float64)


def normal_share(x):
    return math.erfc(-x / math.sqrt(2)) / 2


def logistic(x):
    return math.exp(min(x, 0)) / (1 + math.exp(-abs(x)))


STEPS = {
    "silu({})": logistic,
    "gelu({})": normal_share,
    'gelu({}, approximate="tanh")': lambda x: logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
}


def each_on_a_row(folder, target, formulas, dtype="float"):
    formula = "".join(f"{text.format('x[r, i]')} if r == {at} else " for at, text in enumerate(formulas)) + "0"
    spec = spec_of(folder, "x: float[R, N]", f"y: {dtype}[R, N]", f"y[r, i] = {formula}", "backward: [x]\n")
    return Runner(spec.path, target)


def slope(function, x):
    step = 1e-6 * max(abs(x), 1e-3)
    return (function(x + step) - function(x - step)) / (2 * step)


@pytest.mark.parametrize("target", ["numpy", *KERNEL_TARGETS, SHADER_TARGETS[0]])
def test_activations(target, tmp_path):
    op, x = each_on_a_row(tmp_path, target, STEPS), np.tile(floats([*ENDS, *MIDDLE]), (3, 1))
    rows = zip(STEPS.values(), op(x), op.backward(x, d_y=np.ones_like(x))["x"], strict=True)
    for step, values, slopes in rows:
        np.testing.assert_array_equal(values[: len(ENDS)], np.maximum(floats(ENDS), 0))
        np.testing.assert_array_equal(slopes[: len(ENDS)], np.heaviside(ENDS, 0))
        exact = np.array([each * step(each) for each in MIDDLE])
        assert np.all(np.abs(values[len(ENDS) :] - exact) <= 2**-22 * (2 + MIDDLE**2) * np.abs(exact) + 1e-38)
        exact = [step(each) + each * slope(step, each) for each in MIDDLE]
        np.testing.assert_allclose(slopes[len(ENDS) :], exact, rtol=0, atol=3e-6)


@on_kernel_targets
def test_the_fast_activations_are_right_to_the_last_of_16_bits(target, tmp_path):
    x = np.arange(2**16, dtype=np.uint16)[::16].view(np.float16)
    x = x[np.isfinite(x)]
    found = each_on_a_row(tmp_path, target, STEPS)(np.tile([*x, *np.float16(ENDS[:3])], (3, 1)))
    for step, values in zip(STEPS.values(), found, strict=True):
        exact = np.array([each * step(each) for each in x.tolist()])
        assert np.all(np.abs(values[:-3] - exact) <= 0.53 * np.spacing(np.abs(values[:-3])).astype(np.float64))
        np.testing.assert_array_equal(values[-3:], [INF, 0, NAN])


@pytest.mark.parametrize("target", ["numpy", *KERNEL_TARGETS, SHADER_TARGETS[0]])
def test_the_other_functions(target, tmp_path):
    near_one, normal = 1 - 2**-24, statistics.NormalDist()
    roots = [normal.inv_cdf((1 + each) / 2) / math.sqrt(2) for each in (0.25, -0.75, near_one)]
    rises = [math.sqrt(math.pi) / 2 * math.exp(each**2) for each in (*roots, 0)]
    far, ten = [1e-20, -2, 89, -100, INF, NAN], 1 / math.log(10)
    sinh, cosh = [1e-20, math.sinh(-2), math.sinh(89), -INF, INF, NAN], [1, math.cosh(2), math.cosh(89), INF, INF, NAN]
    table = {  # arguments, values and slopes
        "log10({})": ([1000, 1e-30, 0, INF, -1, NAN], [3, -30, -INF, INF, NAN, NAN], [ten / 1e3, ten * 1e30, INF, 0]),
        "sinh({})": (far, sinh, cosh),
        "cosh({})": (far, cosh, sinh),
        "erfinv({})": ([0.25, -0.75, near_one, 1e-30, -1, 2], [*roots, 1e-30 * rises[3], -INF, NAN], [*rises, INF]),
        "trunc({})": ([2.9, -2.9, -0.5, 1e30, -INF, NAN], [2, -2, 0, 1e30, -INF, NAN], [0] * 6),
        "isfinite({})": ([0, 3.4e38, -1, INF, -INF, NAN], [1, 1, 1, 0, 0, 0], [0] * 6),
    }
    op, x = each_on_a_row(tmp_path, target, table), floats([row[0] for row in table.values()])
    rows = zip(table.items(), op(x), op.backward(x, d_y=np.ones_like(x))["x"], strict=True)
    for (name, (_, values, slopes)), found, found_slopes in rows:
        np.testing.assert_allclose(found, values, rtol=1e-5, err_msg=name)
        np.testing.assert_allclose(found_slopes[: len(slopes)], slopes, rtol=1e-5, err_msg=name)


def test_trunc_of_a_fraction_is_an_exact_integer(tmp_path):
    op = Runner(spec_of(tmp_path, "k: int[N]", "y: int[N]", "y[i] = trunc(k[i] / 2)").path, "numpy")
    assert op(np.array([-7, 7, 2**60 + 3])).tolist() == [-3, 3, 2**59 + 1]


def test_a_specs_own_names_hide_the_built_in_ones(tmp_path):
    formula = "def silu(v): return v + 1\ndef gelu(v, approximate): return v * approximate\ny[i] = gelu(silu(x[i]), 3)"
    assert Runner(spec_of(tmp_path, "x: float[N]", "y: float[N]", formula).path, "numpy")(floats([1])).tolist() == [6]


def test_a_choice_picks_the_form_of_gelu(tmp_path):
    more = "params:\n  form: none | tanh\n"
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = gelu(x[i], approximate=form)", more)
    printed = [format_definitions(spec.op({"form": form}).definitions) for form in ("none", "tanh")]
    assert printed == ["y[i] = gelu(x[i])", 'y[i] = gelu(x[i], approximate="tanh")']
