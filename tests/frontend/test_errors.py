"""Each mistake in a spec gets an error that names it, and nothing but a SpecError ever escapes."""

import contextlib
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from running import spec_of
from spec_files import ALL_SPECS, make_op, run, spec_text, write_spec

from codegen.errors import SpecError
from codegen.frontend import read_spec

GROUPED = {"inputs": "x: float[*B, N]; z: float[*C]", "outputs": "y: float[*B, N]"}
TWO = {"inputs": "x: float[N]; z: float[N]"}
INPLACE = {"inplace": "y: x"}


def error_of(path):
    with pytest.raises(SpecError) as caught:
        read_spec(path)
    return caught.value


def test_an_error_shows_file_line_caret_and_hint(tmp_path):
    path = write_spec(tmp_path, "s = sum(\n    sqtr(x[i]) for i in N\n)\ny[i] = s")
    assert str(error_of(path)).splitlines() == [
        f"{path}:3:7: there is no function `sqtr`",
        "          sqtr(x[i]) for i in N",
        "          ^",
        "hint: did you mean `sqrt`?",
    ]


@pytest.mark.parametrize(
    ("keys", "points_at", "words"),
    [
        ({"forward": "y[i] = x[i] +* 2"}, "* 2", "invalid syntax"),
        ({"forward": "y[i] = x[i] \u2212 2"}, "\u2212", "U+2212"),
        ({"forward": "y[i] = x[j]"}, "j]", "`j` is not defined"),
        ({"forward": "y[i] = x"}, "x", "is a tensor"),
        ({"forward": "y[i] = x[i, i]"}, "x[i, i]", "shape [N]"),
        ({"forward": "y[i] = x[x[i]]"}, "x[i]]", "`int(...)`"),
        ({"forward": "y[i] = x[i / 2]"}, "i / 2", "is a fraction"),
        ({"forward": "y[i] = x[int(x[i])]"}, "y[i]", "pad("),
        ({"forward": "y[i] = x[-1]"}, "-1", "write `N - 1`"),
        ({"forward": "y[i] = 0\nfor i in N: y[-2] += x[i]"}, "-2", "write `N - 2`"),
        ({"forward": "y[i] = asinh(x[i])"}, "asinh", "define it with `def`"),
        ({"forward": "y[i] = float('-inf')"}, "'-inf'", "without quotes"),
        ({"forward": "def f(v): return 0\ny[*b, i] = f(*b)", **GROUPED}, "*b)", "without its star"),
        ({"inputs": "x: float[..., N]"}, "...", "`*B`"),
        ({"forward": "y[i] = x[1:]"}, "1:", "no slices"),
        ({"forward": "y[i] = x[i] ^ 2"}, "x[i] ^", "`**`"),
        ({"forward": "y[i] = np.exp(x[i])"}, "np.", "bare names"),
        ({"forward": "y[i] = __import__('os')"}, "__import__", "no function"),
        ({"forward": "y[i] = exp(1, 2)"}, "exp", "takes 1 argument"),
        ({"forward": "y[i] = sum(x)"}, "sum", "takes a generator"),
        ({"forward": "y[i] = i // 0"}, "0", "is zero"),
        ({"forward": "y[i] = i > 0 & x[i] > 1"}, "x[i] >", "write `and`"),
        ({"forward": "y[i] = ~x[i]"}, "x[i]", "takes integers and bools"),
        ({"forward": "y[i] = 1 << i / 2"}, "i / 2", "is a fraction"),
        ({"forward": "y[i] = i & 2**i - 1"}, "2**i", "`int(...)`"),
        ({"forward": "y[i] = gelu(x[i], approximate='fast')"}, "'fast'", '"none" or "tanh"'),
        ({"forward": "y[i] = 10 ** 30"}, "10", "64 bits"),
        ({"forward": "y[i] = i ** 1000000"}, "i **", "64 bits"),
        ({"forward": "y[i] = max(j for j in N if x[j] > 0)"}, "max", "needs `default=`"),
        ({"forward": "y[i] = argmax(x[j] for j in range(i))"}, "argmax", "may be empty"),
        ({"forward": "y[i] = argmax(x[j] for j in N for k in N)"}, "argmax", "exactly one index"),
        ({"forward": 'y[i] = sum((x[j] for j in N), ties="first")'}, "sum", "take `ties`"),
        ({"forward": "y[i] = 0\ny[i] = 1"}, "y[i] = 1", "already defined"),
        ({"forward": "y[i] = y[i - 1]"}, "y[i - 1]", "not defined"),
        ({"forward": "y[i] == x[i]"}, "y[i]", "assigns nothing"),
        ({"forward": "import os"}, "import", "cannot hold"),
        ({"forward": "y[0] = 1"}, "0]", "plain indices"),
        ({"forward": "y = 1"}, "y = 1", "shape [N]"),
        ({"forward": "t[i] = x[i]"}, "y: float", "does not define the output `y`"),
        ({"forward": "t[k] = pad(x, 0)[k - 1]"}, "k] =", "extent is unknown"),
        ({"forward": "t[k] = x[k] + z[k]", "inputs": "x: float[N]; z: float[M]"}, "z[k]", "`N` in `x[k]` but `M`"),
        ({"forward": "def f(v): return f(v)\ny[i] = f(1)"}, "f(v)", "calls itself"),
        ({"forward": "def f(v):\n  if v > 0: return 1\ny[i] = f(x[i])"}, "def", "without a `return`"),
        ({"forward": "def f(v): return x[i]\ny[i] = f(1)"}, "i]", "`i` is not defined"),
        ({"forward": "def f(v): return v\ny[i] = f()"}, "f()", "needs the argument `v`"),
        ({"forward": "if N > 1:\n  y[i] = 0"}, "N > 1", "compile time"),
        ({"forward": 'y[i] = m == "summ"', "params": "m: sum | none"}, '"summ"', "did you mean `sum`?"),
        ({"forward": "y[i] = m == none", "params": "m: sum | none"}, "none", "in quotes"),
        ({"forward": "y[i] = q if f else 0", "params": "f: bool"}, "q if", "(when f is True)"),
        ({"forward": "y[i] = k[2]", "params": "k: int[2]"}, "k[2]", "list of 2"),
        ({"forward": "y[i] = 0\nfor i in N: y[i] += y[0]"}, "y[i] +=", "is read by this scatter"),
        ({"forward": "y[i] = 0\ns = y[0]\nfor i in N: y[i] += 1"}, "y[i] +=", "before it"),
        ({"forward": "for i in N: x[i] += 1"}, "x[i]", "starting value"),
        ({"forward": "y[i] = 0\nfor i in N: y[i] *= 2"}, "y[i] *=", "only adds"),
        ({"forward": "y[*b, i] = b", **GROUPED}, "b", "can only subscript"),
        ({"forward": "y[*b, i] = z[*b]", **GROUPED}, "*b]", "the group `*C`"),
        ({"forward": "y[*b, i] = 1 / B", **GROUPED}, "B", "`size(...)`"),
        ({"outputs": "y: int[N]"}, "y[i]", "`int(...)`"),
        ({"outputs": "y: any[N]"}, "any", "not a dtype of an output"),
        ({"outputs": "y: float[M]"}, "M]", "`M` is not defined"),
        ({"outputs": "y: dtype(q)[N]"}, "dtype", "`q` is not an input"),
        ({"outputs": "x: float[N]"}, "x: float", "declared twice"),
        ({"inputs": "x: flaot[N]"}, "flaot", "did you mean `float`?"),
        ({"inputs": "x: float"}, "float", "float[] for a scalar"),
        ({"inputs": "x: float[N + M]"}, "N + M", "no input gives the size `N`"),
        ({"inputs": "x: float[*A, *B]"}, "*B", "at most one group"),
        ({"inputs": "x: float[*N]"}, "N]", "needs its star"),
        ({"inputs": "x: uint8[N] = 300"}, "x:", "not a value of the dtype uint8"),
        ({"inputs": "x: dtype(x)[N]"}, "dtype", "dtype of its own"),
        ({"inputs": "gr\u00f6\u00dfe: float[N]"}, "gr", "ASCII"),
        ({"params": "lambda: float"}, "lambda", "keyword"),
        ({"params": "k: int = 1.5"}, "1.5", "not a 64-bit integer"),
        ({"params": "eps: float = 0,5"}, "0,5", "decimal point"),
        ({"params": "k: 3"}, "3", "not a kind of param"),
        ({"sizes": "M: N / 2"}, "N / 2", "`//`"),
        ({"sizes": "A: B; B: A"}, "A", "A -> B -> A"),
        ({"require": "- x[0] > 0"}, "x[0]", "`x` is a tensor"),
        ({"backward": "[q]"}, "q]", "not an input"),
        ({"backward": "[x]", "inputs": "x: int[N]"}, "x]", "no gradient"),
        ({"backward": "[x]", "inputs": "x: float[N]; d_y: float[N]"}, "d_y", "belongs to the gradient of `y`"),
        ({"backward": "|; t[i] = d_y[i]"}, "t[i]", "defines no input's gradient"),
        ({"backward": "[x]", **INPLACE}, "x", "overwritten"),
        ({"outputs": "y: float32[N]", **INPLACE}, "x", "dtypes can differ"),
        ({"forward": "y[i] = x[N - 1 - i]", **INPLACE}, "y[i]", "own position"),
        ({"forward": "t[i] = x[i]\ny[i] = t[0]", **INPLACE}, "y[i]", "through `t`"),
        ({"static": "[M]"}, "M]", "not a size"),
        ({"precision": "fast"}, "fast", "exact, tf32"),
        ({"layouts": "a: {x: [N, N]}"}, "x:", "each axis"),
        ({"blocks": "forward: {Q: 4}"}, "Q:", "not a size or an index"),
        ({"blocks": "forward: {warps: 3}"}, "3", "power of two"),
        ({"draw": "x: poisson(1)"}, "poisson", "not a distribution"),
        ({"tests": "a: {N: -1}"}, "-1", "at least 0"),
        ({"tests": "a: {N: 4, strides: {x: [1, 2]}}"}, "{N", "2 strides"),
        ({"workloads": "a: {n: 4}"}, "n:", "did you mean `N`?"),
        ({"use": "[sofmax]"}, "sofmax", "did you mean `softmax`?"),
        ({"use": "[op]"}, "op]", "op -> op"),
        ({"use": "[softmax]", "forward": "y[i] = 2 * softmax(x)"}, "softmax", "statement of its own"),
        ({"use": "[softmax]", "forward": "y, z = softmax(x)"}, "y, z", "one name for each"),
        ({"use": "[box_iou]", "forward": "y = box_iou(x, x)"}, "x, x", "takes `float[*B, P, 4]`"),
        ({"use": "[cross_entropy]", "forward": "s = 1.5\nt = cross_entropy(x, s)"}, "s)", "takes int values"),
        ({"forward": "def f(i):\n  if i > 0: x = z\n  return x[i]\ny[i] = f(i)", **TWO}, "x[i]", "only one branch"),
        ({"forward": "def f(i):\n  if i > 0: pi = 3\n  return pi * 2\ny[i] = f(i)"}, "pi *", "only one branch"),
        ({"forward": "y[i] = 0\nfor i in N:\n  u = y\n  u[i] += 1"}, "u[i]", "`u` is not one"),
        ({"forward": "y[i] = 0\nfor i in N:\n  for j in int(x[int(z[i])]): y[j] += 1", **TWO}, "y[i]", "pad("),
        ({"forward": "s = 1\nfor i in N: s += s\ny[i] = s"}, "s +=", "read by this scatter"),
        ({"foward": "x"}, "foward", "did you mean `forward`?"),
        ({"params": "k: int; k: int"}, "k: int", "repeated"),
        ({"params": "{k: int[2]}"}, "[2]", "one line per entry"),
        ({"draw": "{x: uniform(0, 1)}"}, "uniform", "one line per entry"),
        ({"params": "- k: int"}, "- k", "leave out the dashes"),
        ({"doc": "!!python/object/apply:os.getcwd []"}, "!!", "no YAML tags"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_and_pointed_at(tmp_path, keys, points_at, words):
    error = error_of(write_spec(tmp_path, **keys))
    assert words in f"{error.message} {error.hint}"
    assert error.where.text[error.where.column - 1 :].startswith(points_at)


DOUBLING = "def f0(v): return v + v\n" + "".join(f"def f{n + 1}(v): return f{n}(v) + f{n}(v + 1)\n" for n in range(40))
ALIASES = "a0: &a0 [x, x]; " + "; ".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"doc": "x" * 300_000}, "256 KiB"),
        ({"tests": ALIASES}, "256 KiB"),
        ({"doc": "[" * 5000}, "100 deep"),
        ({"forward": "y[i] = " + "(" * 101 + "1" + ")" * 101}, "100 deep"),
        ({"forward": "y[i] = " + "-" * 101 + "x[i]"}, "100 deep"),
        ({"forward": "y[i] = " + "-" * 100_000 + "x[i]"}, "100 deep"),
        ({"forward": "y[i] = " + "2 ** " * 5000 + "2"}, "100 deep"),
        ({"forward": "y[i] = " + "1+" * 100_000 + "1"}, "20,000 nodes"),
        ({"forward": "y[i] = " + "1+" * 19_000 + "1"}, "20,000 nodes"),
        ({"forward": DOUBLING + "y[i] = f40(x[i])"}, "20,000 nodes"),
        ({"inputs": "x: float[A, B, C, D, E, F, G, H, I]"}, "8 axes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(tmp_path, keys, words):
    assert words in error_of(write_spec(tmp_path, **keys)).message


def test_a_long_flat_formula_is_not_nested(tmp_path):
    assert run(make_op(tmp_path, "y[i] = " + " + ".join(["x[i]"] * 1000)), x=[1.0], N=1)["y"] == [1000]


def test_use_has_a_depth_limit(tmp_path):
    write_spec(tmp_path, name="s0")
    paths = [write_spec(tmp_path, f"y = s{n}(x)", use=f"[s{n}]", name=f"s{n + 1}") for n in range(17)]
    assert len(read_spec(paths[15]).op({}).definitions) == 1
    assert "16 specs deep" in error_of(paths[16]).message


def test_use_counts_towards_the_node_limit(tmp_path):
    write_spec(tmp_path, name="s0")
    paths = [write_spec(tmp_path, f"t = s{n}(x)\ny = s{n}(t)", use=f"[s{n}]", name=f"s{n + 1}") for n in range(16)]
    assert "20,000 nodes" in error_of(paths[-1]).message


def fuzz(*strategies):
    checks = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
    configured = settings(
        max_examples=200, deadline=None, derandomize=True, database=None, suppress_health_check=checks
    )
    return lambda test: configured(given(*strategies)(test))


def read_or_refuse(path, content):
    path.write_bytes(content)
    with contextlib.suppress(SpecError):
        assert read_spec(path).op({}).outputs


PIECES = [re.findall(r"\w+|\s+|.", path.read_text()) for path in ALL_SPECS]
WORDS = sorted({piece for pieces in PIECES for piece in pieces} | {"", "\t", "&a ", "*a", "~", "\\", "'", "\u00e9"})
ATOMS = ["x[*b, i]", "n[i]", "s", "x", "b", "B", "i", "N", "k", "k[0]", "m", "f", "0", "-1", "0.5", '"a"', "()", "inf"]
FORMS = [
    *(f"({{}} {operator} {{}})" for operator in ("+", "-", "*", "/", "//", "%", "**", "<", "==", "and", "or", "in")),
    *(f"{name}({{}})" for name in ("floor", "round", "int", "exp", "size", "sign", "not ", "-", "h")),
    *(f"{kind}({{}} for j in {{}})" for kind in ("sum", "max", "argmax", "any", "mean")),
    *("({} if {} else {})", "({}, {})", "{}[{}]", "n[{}]", "pad(n, {})[{}]", "clamp({}, {}, {})"),
    *("random({}, {})", "cast({}, dtype({}))", "cast({}, int8)"),
    "min(({} for i in range({}, {}) if {}), default={})",
]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.sampled_from(FORMS).flatmap(
        lambda f: st.tuples(*[inner] * f.count("{}")).map(lambda a: f.format(*a))
    ),
    max_leaves=8,
)


@fuzz(
    st.sampled_from(PIECES), st.lists(st.tuples(st.integers(0, 10**4), st.sampled_from(WORDS)), min_size=1, max_size=3)
)
def test_damaged_specs_give_a_spec_or_a_spec_error(tmp_path, pieces, edits):
    pieces = list(pieces)
    for position, word in edits:
        pieces[position % len(pieces)] = word
    read_or_refuse(tmp_path / "op.yaml", "".join(pieces).encode())


@fuzz(EXPRESSIONS)
def test_random_formulas_give_a_spec_or_a_spec_error(tmp_path, expression):
    formula = f"def h(v): return v\nt[*b, i] = x[*b, i] + {expression}\ny[*b, i] = {expression}"
    inputs, params = "x: float[*B, N]; n: int[N]; s: bool[]", "k: int[2]; m: a | b; f: bool"
    read_or_refuse(tmp_path / "op.yaml", spec_text(formula, inputs, "y: float[*B, N]", params=params).encode())


@fuzz(st.binary(max_size=40))
def test_random_bytes_give_a_spec_error(tmp_path, content):
    (tmp_path / "op.yaml").write_bytes(content)
    assert error_of(tmp_path / "op.yaml").where.line >= 1


def test_a_call_of_a_shipped_spec_is_told_to_use_it(tmp_path):
    with pytest.raises(SpecError, match=r"add `use: \[softmax\]`"):
        spec_of(tmp_path, "x: float[N]", "y: float[N]", "y[i] = softmax(x)[i]").op({})
