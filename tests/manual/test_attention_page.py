"""Each change that docs/attention.md makes to the shipped spec computes what its heading says."""

import re

import numpy as np
import plain
import pytest
from running import ROOT, SPECS, assert_close

import codegen

PAGE = (ROOT / "docs/attention.md").read_text()
CHANGES = dict(re.findall(r"### (.+)\n(?s:.*?)```diff\n((?s:.*?))```", PAGE))

random = np.random.default_rng(0)
Q, K, V = random.standard_normal((3, 1, 2, 6, 4)) * 2
BIAS, SINK, DOCUMENT = random.standard_normal((2, 6, 6)), np.array([0.5, 3]), np.array([[0, 0, 1, 1, 1, 2]])
SCORES = np.where(np.tri(6), Q @ K.swapaxes(2, 3) / 2, -np.inf)
AGO = np.arange(6)[:, None] - np.arange(6)


def weights(scores):
    return plain.softmax(scores)[0]["y"]


TOTALS = np.exp(SCORES).sum(-1, keepdims=True)
# The inputs that each adds, and its weights in a causal call.
VARIANTS = {
    "Capped scores": ([], weights(np.where(AGO >= 0, 50 * np.tanh(SCORES / 50), -np.inf))),
    "ALiBi": ([], weights(SCORES - np.array([2**-4, 2**-8])[:, None, None] * AGO)),
    "A learned bias": ([BIAS], weights(SCORES + BIAS)),
    "Packed documents": ([DOCUMENT], weights(np.where(DOCUMENT == DOCUMENT.T, SCORES, -np.inf))),
    "Sinks": ([SINK], np.exp(SCORES) / (TOTALS + np.exp(SINK)[:, None, None])),
    "A sigmoid in place of the softmax": ([], plain.sigmoid(SCORES - np.log(6))),
}
SECOND_OUTPUT = "The logsumexp as a second output"


def changed(heading, folder):
    lines, at = (SPECS / "attention.yaml").read_text().splitlines(), 0
    for line in CHANGES[heading].splitlines():
        sign, text = line[0], line[1:]
        if sign != "+":
            lines.pop(at := lines.index(text, at))
        if sign != "-":
            lines.insert(at, text)
            at += 1
    (path := folder / "variant.yaml").write_text("\n".join(lines))
    return codegen.load(path)


def test_every_variant_is_tested():
    assert {*CHANGES} == {*VARIANTS, "Dropout", SECOND_OUTPUT}


def test_the_calls_at_the_top():
    names = {"codegen": codegen, "q": Q, "k": K, "v": V, "lengths": np.array([6])}
    exec(re.findall(r"```python\n((?s:.*?))```", PAGE)[0], names)
    assert_close(names["y"], weights(SCORES) @ V, "y")


@pytest.mark.parametrize("heading", VARIANTS)
def test_a_variant(heading, tmp_path):
    inputs, expected = VARIANTS[heading]
    assert_close(changed(heading, tmp_path)(Q, K, V, *inputs, causal=True), expected @ V, "y")


def test_dropout_drops_some_weights_and_scales_the_rest(tmp_path):
    found = changed("Dropout", tmp_path)(Q, K, np.broadcast_to(np.eye(6), (1, 2, 6, 6)), np.array(1), causal=True)
    assert 0 < ((found == 0) & (AGO >= 0)).sum() < 12
    assert_close(found, weights(SCORES) / 0.9 * (found != 0), "y")


def test_the_second_output(tmp_path):
    y, z = changed(SECOND_OUTPUT, tmp_path)(Q, K, V, causal=True)
    assert_close(y, weights(SCORES) @ V, "y")
    assert_close(z, np.log(TOTALS[..., 0]), "z")
