"""`random` and `cast` give the same bits on every target."""

import ml_dtypes
import numpy as np
import pytest
from running import Runner, floats, on_all_targets, spec_of

from codegen import SpecError
from codegen.autodiff.adjoint import derived_formula
from codegen.ir import philox


@pytest.mark.parametrize(
    ("seed", "high", "low", "words"),
    [  # The known answers that Philox's authors published.
        (0, 0, 0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (-1, -1, -1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (0x299F31D0A4093822, 0x0370734413198A2E, 0x85A308D3243F6A88, [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]),
    ],
)
def test_the_generator_is_philox(seed, high, low, words):
    assert philox.block(seed, high, low) == words


def test_draws_are_uniform_and_every_index_matters():
    drawn = philox.uniform(7, *np.ogrid[:4, :4, :4, :4, :256])
    assert drawn.min() >= 0 and drawn.max() < 1
    assert np.abs(np.histogram(drawn, 16, (0, 1))[0] - 4096).max() < 4 * 64
    for axis in range(drawn.ndim):
        assert abs(np.corrcoef(drawn.ravel(), np.roll(drawn, 1, axis).ravel())[0, 1]) < 4 / 256


@on_all_targets
def test_a_draw_depends_on_positions_alone_and_comes_back_in_the_backward(target, tmp_path):
    formula = "y[*b, d] = x[*b, d] * random(seed, *b, d)\nz[k: 5] = random(seed, 3, -k, k * 2 ** 40, k - 2)"
    spec = spec_of(tmp_path, "x: float[*B, D]; seed: int[]", "y: float[*B, D]; z: float[5]", formula, "backward: [x]")
    op, seed, k = Runner(spec.path, target), np.array(-(2**40) - 5), np.arange(5)
    x = np.ones((3, 2, 9), np.float32).transpose(1, 0, 2)
    expected = philox.uniform(seed, *np.ogrid[:6, :9]).reshape(x.shape)
    found = op(x, seed)
    np.testing.assert_array_equal(found["y"], expected)
    np.testing.assert_array_equal(found["z"], philox.uniform(seed, 3, -k, k * 2**40, k - 2))
    np.testing.assert_array_equal(op.backward(x, seed, d_y=x)["x"], expected)


def test_a_used_spec_draws_what_it_would_alone(tmp_path):
    inner = spec_of(tmp_path, "x: float[*S]", "y: float[*S]", "y[*i] = cast(random(1, *i), dtype(x))", name="inner")
    outer = spec_of(tmp_path, "a: float[M, N]", "y: float32[M, N]", "y = inner(a)", "use: [inner]")
    x = np.zeros((3, 5), np.float16)
    np.testing.assert_array_equal(Runner(outer.path, "numpy")(x), Runner(inner.path, "numpy")(x))


@on_all_targets
def test_a_cast_rounds_and_has_slope_one(target, tmp_path):
    formula = """\
y[i] = 2 * cast(x[i], dtype(like))
coarse[i] = cast(x[i], bfloat16)
whole[i] = cast(x[i], dtype(byte))"""
    outputs = "y: float[N]; coarse: float[N]; whole: int[N]"
    spec = spec_of(tmp_path, "x: float[N]; like: float[]; byte: int8[]", outputs, formula, "backward: [x]")
    op, x = Runner(spec.path, target), floats([1 + 2**-11, 1 + 3 * 2**-11, 2.5, -3.5, 1e5, -200.7, 2**-25, np.nan])
    others = np.zeros((), np.float16), np.zeros((), np.int8)
    found = op(x, *others)
    np.testing.assert_array_equal(found["y"], [2, 2 + 2**-8, 5, -7, np.inf, -401.5, 0, np.nan])
    np.testing.assert_array_equal(found["coarse"], x.astype(ml_dtypes.bfloat16).astype(np.float32))
    np.testing.assert_array_equal(found["whole"], [1, 1, 2, -4, 127, -128, 0, 0])
    np.testing.assert_array_equal(op.backward(x, *others, d_y=np.ones_like(x))["x"], np.full(8, 2))


def test_both_are_printed_as_they_are_written(tmp_path):
    formula = "y[*b, d] = cast(x[*b, d], dtype(x)) ** 2 * cast(random(4, *b, d, 1), float16)"
    text = derived_formula(spec_of(tmp_path, "x: float[*B, D]", "y: float[*B, D]", formula, "backward: [x]").op({}))
    assert "cast(x[*b, d], dtype(x))" in text and "cast(random(4, *b, d, 1), float16)" in text


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("random()", "takes a seed"),
        ("random(0.5, i)", "expected an integer"),
        ("random(0, x[i])", "expected an integer"),
        ("cast(x[i], half)", "is not a dtype"),
        ("cast(x[i], dtype(N))", "takes an input"),
    ],
)
def test_mistakes(value, message, tmp_path):
    with pytest.raises(SpecError, match=message):
        spec_of(tmp_path, "x: float[N]", "y: float[N]", f"y[i] = {value}")


def test_a_new_seed_is_not_scheduled_anew(tmp_path):
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = x[i] + random(seed, i)", "params: {seed: int}")
    op = Runner(spec.path, "cuda")
    for seed in (100, 101, 2**40):
        np.testing.assert_array_equal(op(floats([0, 0]), seed=seed), philox.uniform(seed, np.arange(2)))
    assert len(op.op._planner._programs) == 2
