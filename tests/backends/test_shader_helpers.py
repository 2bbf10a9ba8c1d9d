"""The functions that shaders get from helpers, at the arguments where built-ins are loose or undefined."""

import itertools
import math

import ml_dtypes
import numpy as np
from running import floats, on_shader_targets, spec_of

import codegen
from codegen.ir.primitives import PRIMITIVES

EDGES = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5, 1e-20, -1e-20, 1e30, -1e30, math.inf, -math.inf, math.nan]
SIZES = np.exp(np.random.default_rng(0).uniform(-25, 25, 2000))
SWEEP = floats([*EDGES, *np.linspace(-12, 12, 4001), *np.linspace(-1, 1, 1001), *SIZES, *-SIZES, 3e38, 88.7, 88.8])
# In units of 2^-24 of the result. Where the slope is steep, a rounding of the argument is added.
UNITS = 8
STEEP = {"exp": 1, "exp2": 1, "expm1": 1, "erfc": 2, "sinh": 1, "cosh": 1}
UNARY = "exp exp2 expm1 log log2 log1p tanh erf erfc sin cos tan asin acos atan sqrt rsqrt round".split()  # noqa: SIM905
UNARY += ["log10", "sinh", "cosh", "erfinv", "trunc"]


def pointwise(folder, target, dtype, formulas, result=None):
    """The function of two arrays that gives a dict of the formulas' values."""
    outputs = "; ".join(f"y{at}: {result or dtype}[N]" for at in range(len(formulas)))
    lines = "".join(f"y{at}[i] = {text.format(a='a[i]', b='b[i]')}\n" for at, text in enumerate(formulas))
    op = codegen.load(spec_of(folder, f"a: {dtype}[N]; b: {dtype}[N]", outputs, lines), target, emulate=True)
    return lambda a, b: dict(zip(formulas, op(a, b), strict=True))


def pairs(values, dtype):
    return map(np.ascontiguousarray, np.array(list(itertools.product(values, repeat=2)), dtype).T)


def assert_near(found, name, args, units):
    with np.errstate(all="ignore"):
        exact = PRIMITIVES[name].numpy(*(each.astype(np.float64) for each in args))
        rounded = floats(exact)
        near = np.abs(found - exact) <= units * 2.0**-24 * np.abs(exact) + 2.0**-126
    right = np.where(np.isfinite(rounded), near, (found == rounded) | (np.isnan(found) & np.isnan(rounded)))
    assert right.all(), (name, *(each[~right][:5] for each in (*args, found, exact)))


@on_shader_targets
def test_functions_of_one_float(target, tmp_path):
    found = pointwise(tmp_path, target, "float", [f"{name}({{a}})" for name in UNARY])(SWEEP, SWEEP)
    for name, values in zip(UNARY, found.values(), strict=True):
        steepness = 2 * np.minimum(np.abs(SWEEP), 128) ** STEEP[name] if name in STEEP else 0
        assert_near(values, name, [SWEEP], UNITS + steepness)


@on_shader_targets
def test_functions_of_two_floats_keep_nan_and_infinity(target, tmp_path):
    formulas = {"pow": "{a} ** {b}", "mod": "{a} % {b}", "floordiv": "{a} // {b}"}
    formulas |= {name: f"{name}({{a}}, {{b}})" for name in ("atan2", "min", "max")}
    formulas |= {name: f"float({{a}} {sign} {{b}})" for name, sign in {"ne": "!=", "eq": "==", "le": "<="}.items()}
    a, b = pairs([*EDGES, 7.3, -0.7, 12345.678], np.float32)
    found = pointwise(tmp_path, target, "float", list(formulas.values()))(a, b)
    for name, values in zip(formulas, found.values(), strict=True):
        with np.errstate(all="ignore"):
            steepness = 3 * np.minimum(np.nan_to_num(np.abs(b * np.log(np.abs(a)))), 128) if name == "pow" else 0
        assert_near(values, name, [a, b], UNITS + steepness)


@on_shader_targets
def test_integers_have_64_bits(target, tmp_path):
    a, b = pairs([0, 1, -1, 7, -7, 2**31 - 1, 2**31, -(2**31), 2**32, -(2**32) - 5, 3**39, -(3**39), 2**63 - 1], int)
    with np.errstate(all="ignore"):
        expected = {
            "{a} * {b} + {a} - {b}": a * b + a - b,
            "{a} // {b}": a // b,
            "{a} % {b}": a % b,
            "{a} // 16 + {b} // 2 ** 40 + {a} % 2 ** 35": a // 16 + b // 2**40 + a % 2**35,
            "max(abs({a}), {b}) - min({a}, -{b})": np.maximum(abs(a), b) - np.minimum(a, -b),
            "({a} < {b}) + 2 * ({a} >= 2 ** 32) + 4 * ({a} != {b})": (a < b) + 2 * (a >= 2**32) + 4 * (a != b),
            "cast({a}, int32)": np.clip(a, -(2**31), 2**31 - 1),
        }
    for formula, values in pointwise(tmp_path, target, "int", list(expected))(a, b).items():
        np.testing.assert_array_equal(values, expected[formula], formula)


@on_shader_targets
def test_conversions_round_and_saturate(target, tmp_path):
    x = floats([*SWEEP, 65504, 65519.9, 65520, 2**-24, 2**-25, 3 * 2**-25, 1 + 2**-11, 1 + 2**-8, 2**63, -(2**63)])
    found = pointwise(tmp_path, target, "float", ["cast({a}, float16)", "cast({a}, bfloat16)"])(x, x)
    with np.errstate(all="ignore"):
        for values, dtype in zip(found.values(), (np.float16, ml_dtypes.bfloat16), strict=True):
            np.testing.assert_array_equal(values, floats(x.astype(dtype)))
    whole = PRIMITIVES["int"].numpy(x)
    for dtype in ("int64", "int8"):
        found = pointwise(tmp_path, target, "float", ["int({a})", "int({a}) // 1"], dtype)(x, x)
        np.testing.assert_array_equal(found["int({a})"], np.clip(whole, np.iinfo(dtype).min, np.iinfo(dtype).max))


@on_shader_targets
def test_random_draws_the_same_bits_as_numpy(target, tmp_path):
    spec = spec_of(
        tmp_path,
        "x: float[A, B, C]; seed: int[]",
        "y: float[A, B, C]",
        "y[a, b, c] = x[a, b, c] + random(seed, a, b, c)",
    )
    inputs = np.zeros((2, 3, 9), np.float32), np.array(-(3**39))
    drawn = codegen.load(spec, target, emulate=True)(*inputs)
    np.testing.assert_array_equal(drawn, codegen.load(spec, "numpy")(*inputs))
    assert len(np.unique(drawn)) == drawn.size
