"""The floats of one byte: every value, every tie, and products on tensor cores."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from conftest import why_no_gpu
from running import Runner, floats, on_all_routes, on_kernel_targets, on_shader_targets, spec_of
from trials import by_default, verdict

import codegen
from codegen.checker.cases import Case
from codegen.checker.routes import run_built
from codegen.checker.trial import prepare
from codegen.errors import CallError, SpecError
from codegen.host.workloads import bind_workload
from codegen.ir.dtypes import FLOAT8S
from codegen.ir.spec import Workload
from codegen.runtime.executors import compile_for, support
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.targets import UnsupportedError

E4, E5 = FLOAT8S


def every(dtype):
    return np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, dtype))


def numbers(real):
    """Each float8, each tie between two, the neighbours of those, and what is out of range."""
    exact = [np.unique(np.abs(each[np.isfinite(each)])) for each in (every(name).astype(real) for name in FLOAT8S)]
    points = np.concatenate([*exact, *((each[1:] + each[:-1]) / 2 for each in exact), [464, 61440, 1e-30, 3e38]])
    points = points.astype(real)
    sizes = np.concatenate([points, np.nextafter(points, math.inf), np.nextafter(points[1:], 0), [math.inf, math.nan]])
    return np.concatenate([sizes, -sizes]).astype(real)


def nearest(x, dtype):
    """By search. Of two that are equally near, the even byte wins."""
    values = every(dtype)[:128].astype(np.float64)
    values = values[np.isfinite(values)]
    values = np.concatenate([values[::2], values[1::2]])
    found = values[np.abs(np.minimum(np.abs(x), 1e5)[:, None] - values).argmin(1)]
    return np.where(np.isnan(x) | (np.isinf(x) & (dtype == E5)), x, np.copysign(found, x))


def conversions(folder):
    formula = """\
e4[i] = x[i]
e5[i] = x[i]
rounded[k, i] = cast(x[i], dtype(a)) if k == 0 else cast(x[i], float8_e5m2)
read[k, j] = a[j] if k == 0 else b[j]"""
    outputs = f"e4: dtype(a)[N]; e5: {E5}[N]; rounded: float[2, N]; read: float[2, M]"
    return spec_of(folder, f"x: float[N]; a: {E4}[M]; b: {E5}[M]", outputs, formula)


@on_all_routes
@pytest.mark.parametrize("real", [np.float32, pytest.param(np.float64, marks=pytest.mark.campaign)])
def test_every_byte_is_read_and_every_tie_goes_to_even(real, target, tmp_path):
    x = numbers(real)
    found = Runner(conversions(tmp_path).path, target)(x, every(E4), every(E5))
    for at, (dtype, stored) in enumerate({E4: found["e4"], E5: found["e5"]}.items()):
        assert stored.dtype.name == dtype
        np.testing.assert_array_equal(stored.astype(real), nearest(x, dtype))
        np.testing.assert_array_equal(found["rounded"][at], nearest(x, dtype))
        np.testing.assert_array_equal(found["read"][at], every(dtype).astype(real))


@on_shader_targets
def test_shaders_round_to_a_float8_but_hold_none(target, tmp_path):
    formula = f"y[k, i] = cast(x[i], {E4}) if k == 0 else cast(x[i], {E5})"
    found = Runner(spec_of(tmp_path, "x: float[N]", "y: float[2, N]", formula).path, target)(x := numbers(np.float32))
    np.testing.assert_array_equal(found, [nearest(x, dtype) for dtype in FLOAT8S])
    with pytest.raises(UnsupportedError, match=f"a is {E4}, but the floats of the {target} target must be float32"):
        Runner(conversions(tmp_path).path, target)(x, every(E4), every(E5))


@pytest.mark.parametrize("declared", ["float", "any"])
def test_only_a_spec_that_names_a_float8_takes_one(declared, tmp_path):
    op = Runner(spec_of(tmp_path, f"x: {declared}[N]", "y: float[N]", "y[i] = x[i]").path, "numpy")
    with pytest.raises(CallError, match=f"x is {E4}, but must be"):
        op(every(E4))


def test_a_float8_input_has_no_gradient(tmp_path):
    with pytest.raises(SpecError, match=f"`b` is {E5}, so it has no gradient"):
        spec_of(tmp_path, f"a: {E5}[N]; b: dtype(a)[N]", "y: float[N]", "y[i] = a[i] * b[i]", "backward: [b]\n").op({})


def test_a_called_spec_casts_to_the_float8_that_it_is_given(tmp_path):
    spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = cast(x[i] * 1.1, dtype(x))", name="inner")
    outer = spec_of(tmp_path, f"a: {E4}[N]", "y: float[N]", "y = inner(a)", "use: [inner]\n")
    assert Runner(outer.path, "cuda late")(floats([1, 448]).astype(every(E4).dtype)).tolist() == [1.125, 448]


@on_kernel_targets
def test_generated_files_overwrite_and_differentiate(target, tmp_path):
    pytest.importorskip("torch")
    inputs, outputs = f"x: float[N]; cache: {E4}[N]; gain: {E5}[N]", f"y: {E5}[N]; new: dtype(cache)[N]"
    formula, more = (
        "y[i] = silu(x[i]) * gain[i]\nnew[i] = cache[i] + detach(x[i])",
        "backward: [x]\ninplace: {new: cache}\n",
    )
    call = bind_workload(spec := spec_of(tmp_path, inputs, outputs, formula, more), Workload("some", {"N": 136}))
    found = run_built(prepare(spec, Case("some", call.inputs, call.params), 0), target, None if why_no_gpu() else 0)
    assert found.status == "passed", found.detail


def test_a_float8_tensor_as_a_param_is_read_as_a_number(tmp_path):
    torch = pytest.importorskip("torch")
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = x[i] * gain", "params: {gain: float}\n")
    gain = torch.tensor(1.5).to(torch.float8_e4m3fn)
    assert codegen.load(spec, "numpy")(torch.ones(1), gain=gain).tolist() == [1.5]


@pytest.mark.gpu
@on_kernel_targets
def test_cupy_arrays(target, tmp_path):
    cupy = pytest.importorskip("cupy")
    try:
        cupy.empty(1, every(E4).dtype)
    except (TypeError, ValueError):
        pytest.skip("this CuPy has no float8 arrays")
    a, b = (cupy.asarray(every(dtype).view(np.uint8)).view(every(dtype).dtype) for dtype in FLOAT8S)
    found = codegen.load(conversions(tmp_path), target)(cupy.asarray(x := numbers(np.float32)), a, b)
    np.testing.assert_array_equal(floats(found.e4.view(np.uint8).get().view(a.dtype)), nearest(x, E4))
    np.testing.assert_array_equal(found.read.get(), [floats(every(dtype)) for dtype in FLOAT8S])


# The two inputs, the term, and the type in which it is multiplied.
PRODUCTS = {
    "float8": (E4, E5, "a[m, k] * b[n, k]", "f16"),
    "int8": ("int8", "uint8", "float(a[m, k]) * b[n, k]", "f16"),
    "weights": ("float", E4, "a[m, k] * b[n, k]", "bf16"),
    "rounded": ("float32", E4, f"cast(a[m, k] * 3, {E4}) * b[n, k]", "f16"),
    "computed": (E4, E4, "exp(a[m, k]) * b[n, k]", None),
}


def product(folder, name, sizes):
    a, b, term, _ = PRODUCTS[name]
    inputs, formula = f"a: {a}[M, K]; b: {b}[N, K]; scale: float32[N]", f"y[m, n] = sum({term} for k in K) * scale[n]"
    return bind_workload(spec_of(folder, inputs, "y: float32[M, N]", formula), Workload(name, sizes, {}, "bfloat16"))


def assemblies(call, target, architecture, program=by_default):
    if lack := support(target)["compile"]:
        pytest.skip(lack)
    found = pass_of(call, "forward")
    return "".join(
        each.assembly for each in compile_for(target, found.staged(program(found, target)).calls, architecture)
    )


def quick_or_campaign(every_case, quick):
    return [pytest.param(*case, marks=[] if case in quick else pytest.mark.campaign) for case in every_case]


ROUTES = [(name, target, late) for name in PRODUCTS for target in ("triton", "cuda") for late in (False, True)]
QUICK = [("float8", "cuda", True), ("int8", "triton", True)]


@pytest.mark.parametrize(("name", "target", "late"), quick_or_campaign(ROUTES, QUICK))
def test_products_of_bytes_run_on_tensor_cores(name, target, late, tmp_path):
    call, program = product(tmp_path, name, {"M": 40, "K": 48, "N": 24}), Pass.late_program if late else by_default
    found = verdict(call.spec, Case(name, call.inputs, call.params), target, program)
    assert found.status == "passed", found.detail
    if kind := PRODUCTS[name][-1]:
        assert re.search(rf"mma\S*\.f32\.{kind}\.{kind}", assemblies(call, target, "sm_80", program))


CARDS = [(target, card) for target in ("triton", "cuda") for card in ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90")]


@pytest.mark.parametrize(
    ("target", "card"), quick_or_campaign([*CARDS, ("triton", "gfx942")], [("triton", "sm_75"), ("cuda", "sm_90")])
)
def test_every_card_converts(target, card, tmp_path):
    call = bind_workload(conversions(tmp_path), Workload("some", {"N": 64, "M": 64}))
    has_instructions = target == "cuda" and card in ("sm_89", "sm_90")
    assert ("e4m3x2" in assemblies(call, target, card)) == has_instructions
