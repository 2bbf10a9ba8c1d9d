"""However the reference orders and hoists the steps of a recurrence, it gets what plain loops get."""

import numpy as np
import pytest
from running import spec_of

from codegen.autodiff.adjoint import gradient
from codegen.ir.evaluate import evaluate
from codegen.reference import Value, estimate_op, interpreter, run_op, steps
from codegen.reference.reading import read

random = np.random.default_rng(0)
SIZES = {"B": 2, "N": 5, "M": 7}


def grid(folder, loops, reads):
    terms = " + ".join(f"pad(y, 1)[b, {at}]" for at in reads)
    forward = f"for i in {loops[0]}:\n    for j in {loops[1]}:\n        y[b, i, j] = exp(x[b, i, j]) + sin({terms})"
    return spec_of(folder, "x: float[B, N, M]", "y: float[B, N, M]", forward).op({})


@pytest.mark.parametrize("box", [interpreter.BOX, 3])
@pytest.mark.parametrize(
    ("loops", "reads", "turns"),
    [
        (("N", "M"), ["i - 1, j", "i, j - 1", "i - 1, j - 1"], 11),
        (("N", "M"), ["i - 1, j + 2", "i, j - 1"], 19),
        (("N", "M"), ["i - 1, j + 9", "i, j - 1"], 35),
        (("reversed(N)", "M"), ["i + 2, j + 3", "i, j - 2"], 15),
        (("N", "reversed(M)"), ["i - 1, j - 1", "i, j + 1"], 15),
        (("N", "M"), ["i - 1, M - 1 - j", "i, j - 1"], 35),
    ],
)
def test_two_loops(loops, reads, turns, box, tmp_path, monkeypatch):
    monkeypatch.setattr(interpreter, "BOX", box)
    op, x = grid(tmp_path, loops, reads), random.standard_normal((2, 5, 7))
    rows, columns = (range(n)[:: -1 if "reversed" in loop else 1] for n, loop in zip((5, 7), loops, strict=True))
    y = {}
    for i in rows:
        for j in columns:
            earlier = [y.get(eval(at, {"i": i, "j": j, **SIZES}), 1) for at in reads]
            y[i, j] = np.exp(x[:, i, j]) + np.sin(sum(earlier))
    found = run_op(op, {"x": x}, SIZES)["y"]
    np.testing.assert_allclose([found[:, i, j] for i, j in y], [*y.values()], rtol=1e-12)
    block = [each for each in op.definitions if each.loops]
    taken = steps.turns(block, lambda extents: tuple(evaluate(extent, SIZES) for extent in extents))
    assert len([*taken]) == turns * len(block)


def test_errors_are_those_of_single_steps(tmp_path, monkeypatch):
    op, x = grid(tmp_path, ("N", "M"), ["i - 1, j + 1", "i, j - 1"]), random.standard_normal((2, 5, 7))
    quick = estimate_op(op, {"x": x}, SIZES, {"y": "float32"}, "float32")["y"]
    monkeypatch.setattr(steps, "_skew", lambda block, depth: 0)
    monkeypatch.setattr(interpreter.Interpreter, "_same_at_any_time", lambda self, block: [])
    plain = estimate_op(op, {"x": x}, SIZES, {"y": "float32"}, "float32")["y"]
    assert plain.error.all()
    np.testing.assert_allclose(quick.error, plain.error, rtol=1e-6)


ROWS, COLUMNS = np.arange(3, 43)[:, None], np.arange(40)


@pytest.mark.parametrize(
    "at",
    [
        (ROWS, np.int64(1), COLUMNS),
        (COLUMNS, np.array([[2]]), ROWS),
        (ROWS, ROWS % 3, COLUMNS),
        (ROWS, ROWS // 50, ROWS),
    ],
)
def test_a_box_reads_as_its_subscripts_do(at):
    tensor = Value(*random.standard_normal((2, 50, 3, 50)))
    found = read(tensor, at)
    np.testing.assert_array_equal(found[:2], [tensor.value[at], tensor.error[at]])


def test_the_error_of_a_logsumexp_does_not_multiply_at_each_step(tmp_path):
    forward = "for t in T:\n    y[t, j] = logsumexp(pad(y, 0)[t - 1, i] + x[i, j] for i in K)"
    op = spec_of(tmp_path, "x: float[K, K]; z: float[T]", "y: float[T, K]", forward, "backward: [x]\n").op({})
    arrays = {"x": random.standard_normal((3, 3)), "z": np.zeros(60), "d_y": np.ones((60, 3))}
    found = estimate_op(gradient(op), arrays, {"K": 3, "T": 60}, {"d_x": "float32"}, "float32")["d_x"]
    assert not np.any(found.doubt)
    assert (found.error < 0.01 * found.value).all()
