"""What the frontend makes of recurrences and of `argsort`: their types, their proofs, and an error for each mistake."""

import pytest
from spec_files import make_op, run

from codegen.errors import CallError, SpecError
from codegen.ir.nodes import Type

KEYS = {"inputs": "x: float[T]; k: int[T]", "outputs": "y: float[T]", "params": "p: int = 0"}
CALL = {"x": [3.0, -1, 2, 5], "k": [0, 0, 1, 9], "T": 4, "p": 0}
ORDER = "argsort(x[n] for n in T)"


def steps(*lines, over="T"):
    return "\n    ".join([f"for t in {over}:", *lines])


@pytest.mark.parametrize(
    ("forward", "line", "words"),
    [
        (steps("y[t] = y[t] + x[t]"), 2, ": y[t] may be read before it is defined"),
        (steps("y[t] = pad(y, 0)[t + 1]"), 2, "such as `t - 1`"),
        (steps("y[t] = pad(y, 0)[t - 1]", over="reversed(T)"), 2, "such as `t + 1`"),
        (steps("a[t] = y[t]", "y[t] = a[t]"), 2, "before it is defined"),
        (steps("y[t] = sum(y[s] for s in range(0, t + 1))"), 2, "before it is defined"),
        (steps("y[t] = pad(y, 0)[k[t]]"), 2, "before it is defined"),
        (steps("y[t] = y[0]"), 2, "before it is defined"),
        (steps("for j in T:", "    h[t, j] = pad(h, 0)[t, j + 1]"), 3, "before it is defined"),
        (steps("y[i] = x[t]"), 2, "`t`, which is not on its left"),
        (steps("y[t] = x[t]", "y[t] += 1"), 3, "never both"),
        (steps("y[t] = x[t]", "y[t] = 1"), 3, "already defined"),
        (steps("y[t + 1] = x[t]"), 2, "plain indices"),
        (steps("y[t] = y[t - 1]", over="range(1, T)"), 1, "run from 0 to a size"),
        (steps("y[t] = x[t]", over="k[0]"), 1, "run from 0 to a size"),
        (steps("y[t] = x[t]", over="T - 1"), 2, "the loop has `T - 1` steps"),
        (steps("for t in T:", "    y[t] = 1"), 2, "already the index"),
        (steps("if t > 0:", "    y[t] = 1"), 2, "`a if condition else b`"),
        (steps("y[t] = x[t]", "break"), 3, "cannot hold this statement"),
        (steps("h[t, d] = pad(h, 0)[t - 1, d]"), 2, "its extent is unknown"),
        ("s = 0\n" + steps("s = s + x[t]", "y[t] = s"), 3, "a value that steps hand on is a tensor"),
        (steps("h[t] = pad(h, 0)[t - 1] + 1") + "\ny[t] = x[h[t]]", 3, "may fall outside"),
        (steps("h[t] = pad(h, 0)[t - 1] + 1") + "\nfor i in T: h[i] += 1", 3, "scatter"),
        ("y[t] = 0\nfor t in T: continue", 2, "a scatter only adds"),
        (f"y[i] = {ORDER}", 1, "and then a place"),
        (f"y[i] = {ORDER}[k[i]]", 1, "may fall outside"),
        (f"y[i] = {ORDER}[0.5]", 1, "expected an integer"),
        ("y[i] = argsort(x[n] for n in T if k[n] > 0)[i]", 1, "needs `default=`"),
        ("y[i] = x[argsort((x[n] for n in T if k[n] > 0), default=-1)[i]]", 1, "may fall outside"),
        ("y[i] = argsort(x[n] + x[m] for n in T for m in T)[i]", 1, "exactly one index"),
        ("y[i] = argsort((x[n] for n in T), descending=p > 0)[i]", 1, "at compile time"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, forward, line, words):
    with pytest.raises(SpecError) as caught:
        make_op(tmp_path, forward, **KEYS)
    assert f"op.yaml:{line + 1}:" in str(caught.value)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (steps("y[t] = y[t - 1]"), r"op.yaml:3: y\[t - 1\] may read outside y; use pad\(y, 0\)"),
        (steps("y[t] = pad(y, 0)[t - p]"), r"op.yaml:3: y\[t - p\] may be read before"),
        (f"y[i] = {ORDER}[i + 1]", "op.yaml:2: .* may read outside its elements"),
        (f"y[i] = {ORDER}[p - 1]", "op.yaml:2: .* may read outside its elements"),
    ],
)
def test_what_depends_on_the_call_is_refused_there(tmp_path, forward, words):
    with pytest.raises(CallError, match=words):
        run(make_op(tmp_path, forward, **KEYS), **CALL)


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (steps("y[t] = x[t] + sum(y[s] for s in T if s < t)"), [3, 2, 7, 17]),
        (steps("y[t] = x[t] + (y[t // 2] if t > 0 else 0)"), [3, 2, 4, 7]),
        (steps("y[t] = x[t] + (y[k[t]] if 0 <= k[t] < t else 0)"), [3, 2, 4, 5]),
        (steps("y[t] = 1 if t == 0 else 2 if t == 1 else y[t - 1] + y[t - 2]"), [1, 2, 3, 5]),
        (steps("old = pad(y, 0)[t + 1]", "y[t] = old + x[t]", over="reversed(range(T))"), [9, 6, 7, 5]),
        (steps("h[t] = argmax(x[n] * (x[h[t - 1]] - 4 if t > 0 else 1) for n in T)", "y[t] = x[h[t]]"), [5] * 4),
    ],
)
def test_reads_that_are_proved_earlier_and_inside(tmp_path, forward, expected):
    assert run(make_op(tmp_path, forward, **KEYS), **CALL) == {"y": expected}


@pytest.mark.parametrize(
    ("lines", "kind", "expected"),
    [
        (["h[t] = not pad(h, False)[t - 1]"], Type.BOOL, [1, 0, 1, 0]),
        (["h[t] = pad(h, False)[t - 1] + (x[t] > 0)"], Type.INT, [1, 1, 2, 3]),
        (["h[t] = pad(h, 0)[t - 1] // 2 + k[t]"], Type.INT, [0, 0, 1, 9]),
        (["h[t] = pad(h, 8)[t - 1] / 4"], Type.FLOAT, [2, 0.5, 0.125, 0.03125]),
        (["h[t] = pad(g, 0)[t - 1]", "g[t] = h[t] + x[t] / 2"], Type.FLOAT, [0, 1.5, 1, 2]),
    ],
)
def test_a_tensor_that_reads_itself_has_the_narrowest_type(tmp_path, lines, kind, expected):
    op = make_op(tmp_path, steps(*lines) + "\ny[t] = h[t]", **KEYS)
    assert {each.name: each.value.type for each in op.definitions}["h"] == kind
    assert run(op, **CALL) == {"y": expected}


def test_an_output_that_is_declared_a_float_counts_as_one(tmp_path):
    with pytest.raises(SpecError, match="is a float"):
        make_op(tmp_path, steps("y[t] = pad(y, 1)[t - 1] << 1"), **KEYS)
