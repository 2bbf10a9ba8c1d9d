"""`codegen.loads` takes a spec's text as `codegen.load` takes its file."""

import pickle

import numpy as np
import pytest

import codegen

TEXT = "inputs:\n  x: float[N]\noutputs:\n  y: float[N]\nforward: |\n  y[i] = 2 * x[i]\nbackward: [x]\n"


def test_text_gives_an_op_that_survives_pickling():
    op = pickle.loads(pickle.dumps(codegen.loads(TEXT.replace("\n", "\r\n"), name="twice", target="numpy")))
    assert (op.__name__, op(np.ones(2)).tolist()) == ("twice", [2, 2])


def test_text_may_use_the_specs_of_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.yaml").write_text(TEXT)
    op = codegen.loads("use: [twice, softmax]\n" + TEXT.replace("y[i] = 2 * x[i]", "t = softmax(x)\n  y = twice(t)"))
    assert op(np.zeros(4)).tolist() == [0.5] * 4


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (TEXT.replace("x[i]", "z[i]"), "mine", "mine.yaml:6:"),
        (TEXT, "../mine", "not a valid name"),
        (TEXT + "#" * 2**18, "mine", "larger than"),
    ],
    ids=["formula", "name", "size"],
)
def test_mistakes_are_spec_errors(text, name, message):
    with pytest.raises(codegen.SpecError, match=message):
        codegen.loads(text, name)
