"""The bit operators against Python's own."""

import itertools
import re

import numpy as np
import pytest
from running import KERNEL_TARGETS, LATE_TARGETS, SHADER_TARGETS, Runner, floats, spec_of

from codegen.errors import CallError
from codegen.host.workloads import bind_workload
from codegen.ir.printer import format_definitions
from codegen.ir.spec import Workload
from codegen.runtime.executors import compile_for, support
from codegen.runtime.passes import pass_of

everywhere = pytest.mark.parametrize("target", ["numpy", *KERNEL_TARGETS, *LATE_TARGETS, *SHADER_TARGETS])
HASH = 0x2545F4914F6CDD1D


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def left(number, count):
    return wrapped(number << (count if 0 <= count < 64 else 64))


def right(number, count):
    return wrapped(number) >> (count if 0 <= count < 64 else 64)


# `a` and `b` are int64, `w` is int32 and `u` is uint8.
FORMULAS = {
    "a & b ^ (a | ~b) >> 1": lambda a, b, w, u, i: a & b ^ (a | ~b) >> 1,
    "a << b": lambda a, b, w, u, i: left(a, b),
    "a >> b": lambda a, b, w, u, i: right(a, b),
    "w << u ^ w >> u": lambda a, b, w, u, i: left(w, u) ^ right(w, u),
    "(w >> 4 * (i % 8)) - 1": lambda a, b, w, u, i: (w >> 4 * (i % 8)) - 1,
    "(~w ^ u) - (w & -16) + (w & 0xFFFFFFFF)": lambda a, b, w, u, i: (~w ^ u) - (w & -16) + (w & 0xFFFFFFFF),
    "(1 << (b & 63)) - 1 ^ u << 24": lambda a, b, w, u, i: wrapped(left(1, b & 63) - 1) ^ u << 24,
    "(a & 255) << i % 8 | -8 >> (u & 3)": lambda a, b, w, u, i: (a & 255) << i % 8 | -8 >> (u & 3),
    "a << 64 | w >> 64 ^ w >> 40 ^ a << -1": lambda a, b, w, u, i: w >> 64 ^ w >> 40,
    f"i * {HASH} >> 33": lambda a, b, w, u, i: right(i * HASH, 33),
    f"(u * {HASH} ^ 1) < 0": lambda a, b, w, u, i: wrapped(u * HASH) < 0,
    f"i + (p * {HASH} >> p ^ 1 << p)": lambda a, b, w, u, i: i + (right(40 * HASH, 40) ^ 1 << 40),
    "a & 2 ** u": lambda a, b, w, u, i: a & min(2**u, 2**63 - 1),
    "~(a < b) & (w < 0) | (u > 9) ^ (a > 0)": lambda a, b, w, u, i: (a >= b and w < 0) or (u > 9) != (a > 0),
    "(a < b) << 3 | (w < 0)": lambda a, b, w, u, i: (a < b) << 3 | (w < 0),
}


def formula_spec(folder):
    lines = [f"y{at}[i] = " + re.sub(r"\b[abwu]\b", r"\g<0>[i]", text) for at, text in enumerate(FORMULAS)]
    outputs = "; ".join(f"y{at}: int[N]" for at in range(len(FORMULAS)))
    inputs = "a: int64[N]; b: int64[N]; w: int32[N]; u: uint8[N]"
    return spec_of(folder, inputs, outputs, "\n".join(lines), "params: {p: int = 40}\n")


def calls_of(spec, sizes, target, stage="forward"):
    found = pass_of(bind_workload(spec, Workload("bits", sizes, {}, "float32")), stage)
    return found.staged(found.program(target)).calls


def operands():
    edges = [0, 1, -1, 5, 31, 32, 33, 63, 64, -64, 2**32 + 3, -(3**39), 2**63 - 1, -(2**63)]
    a, b = np.array(list(itertools.product(edges, repeat=2))).T.copy()
    w = np.resize(np.int32([-(2**31), 2**31 - 1, -1, 0x12345678, -77]), a.size)
    return a, b, w, np.resize(np.uint8([0, 1, 7, 31, 32, 62, 63, 64, 255]), a.size)


def assert_as_in_python(op):
    rows = list(zip(*(each.tolist() for each in operands()), itertools.count()))
    for (text, function), found in zip(FORMULAS.items(), op(*operands()).values(), strict=True):
        assert found.tolist() == [function(*row) for row in rows], text


@everywhere
def test_operators_are_pythons_within_64_bits(target, tmp_path):
    assert_as_in_python(Runner(formula_spec(tmp_path).path, target))


def test_a_printed_formula_means_the_same(tmp_path):
    op = formula_spec(tmp_path).op({})
    inputs, outputs = ("; ".join(f"{t.name}: {t.dtype}[N]" for t in each) for each in (op.inputs, op.outputs))
    again = spec_of(tmp_path, inputs, outputs, format_definitions(op.definitions), "params: {p: int = 40}\n", "again")
    assert_as_in_python(Runner(again.path, "numpy"))


@pytest.mark.parametrize("target", ["numpy", "cuda"])
def test_a_byte_and_its_high_nibble_prove_reads(target, tmp_path):
    inputs, formula = "small: float[16]; large: float[L]; k: uint8[N]", "y[i] = small[k[i] >> 4] + large[k[i]]"
    op, k = Runner(spec_of(tmp_path, inputs, "y: float[N]", formula).path, target), np.array([0, 37, 255], np.uint8)
    assert op(floats(range(16)) * 1000, floats(range(256)), k).tolist() == [0, 2037, 15255]
    with pytest.raises(CallError, match="may read outside large"):
        op(floats(range(16)), floats(range(255)), k)


@pytest.mark.parametrize("target", ["numpy", "cuda"])
def test_masks_and_shifts_prove_reads(target, tmp_path):
    formula = "y[i] = table[k[i] & 15] + table[k[i] >> 4 * (i % 2) & 12] + x[k[i] & M - 1] + x[i >> 1] + x[i >> s]"
    more = "params: {s: int = 2}\n"
    op = Runner(
        spec_of(tmp_path, "table: float[16]; x: float[M]; k: int[N]", "y: float[N]", formula, more).path, target
    )
    table, x, k, i = floats(range(16)), floats(range(8)) * 64, np.array([-1, 2**40 + 37, 200, -90]), np.arange(4)
    expected = table[k & 15] + table[k >> 4 * (i % 2) & 12] + x[k & 7] + x[i >> 1] + x[i >> 2]
    assert op(table, x, k).tolist() == expected.tolist()
    with pytest.raises(CallError, match="may read outside x"):
        op(table, x[:1], k)


def test_the_gradient_of_a_shifted_read_needs_no_atomics(tmp_path):
    spec = spec_of(tmp_path, "x: float[N]", "y: float[N << 1]", "y[i] = x[i >> 1] * (1 + (i & 1))", "backward: [x]\n")
    assert Runner(spec.path, "cuda").backward(floats([0, 0]), d_y=floats([1, 10, 100, 1000]))["x"].tolist() == [
        21,
        2100,
    ]
    assert not any("atomic" in call.source.text for call in calls_of(spec, {"N": 64}, "triton", "backward"))


@pytest.mark.parametrize(("dtype", "per_word"), [("uint8", 2), ("int32", 8)])
def test_unpacking_stays_in_32_bits(dtype, per_word, tmp_path):
    formula = f"y[k] = (w[k // {per_word}] >> 4 * (k % {per_word}) & 15) - 8.0"
    spec = spec_of(tmp_path, f"w: {dtype}[N]", f"y: float[{per_word} * N]", formula)
    (call,) = calls_of(spec, {"N": 4096}, "triton")
    assert ">>" in call.source.text
    assert "int64" not in call.source.text


def test_a_field_of_a_wide_integer_is_narrow(tmp_path):
    spec = spec_of(tmp_path, "k: int64[N]", "y: float[N]", "y[i] = (k[i] & 15) * 3")
    (call,) = calls_of(spec, {"N": 4096}, "cuda")
    assert re.search(r"(?:const int \w+|\w+\[\w+\]) = k\S* & 15;", call.source.text)
    assert "static_cast<long long>" not in call.source.text


@pytest.mark.campaign
@pytest.mark.parametrize("target", KERNEL_TARGETS)
def test_the_operators_compile(target, tmp_path):
    if lack := support(target)["compile"]:
        pytest.skip(lack)
    kernels = compile_for(target, calls_of(formula_spec(tmp_path), {"N": 64}, target), "sm_90")
    assert any("shl.b64" in kernel.assembly for kernel in kernels)
