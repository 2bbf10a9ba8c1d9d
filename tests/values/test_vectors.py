"""Expected values from other projects' tests, which are not part of this repository."""

import json

import numpy as np
import pytest
from running import KERNEL_TARGETS, ROOT, SHADER_TARGETS, BuiltRunner, Runner, floats

FOLDER = ROOT.parent / "shared" / "vectors"
CASES = [
    pytest.param(case, id=f"{path.stem}-{case['name']}")
    for path in sorted(FOLDER.glob("*.json"))
    for case in json.loads(path.read_text())["cases"]
] or [pytest.param(None, marks=pytest.mark.skip(reason=f"there are no vectors in {FOLDER}"))]


def arrays(tensors, prefix=""):
    return {prefix + name: floats(each["data"]).reshape(each["shape"]) for name, each in tensors.items()}


@pytest.mark.parametrize("target", ["numpy", *KERNEL_TARGETS, *SHADER_TARGETS])
@pytest.mark.parametrize("case", CASES)
def test_vector(case, target):
    runner = Runner if target in ("numpy", *KERNEL_TARGETS) else BuiltRunner
    op, inputs = runner(case["op"], target), arrays(case["inputs"])
    found = {name: op(**inputs, **case["params"]) for name in case.get("outputs", ())}
    if "grads" in case:
        gradients = op.backward(**inputs, **arrays(case["grad_outputs"], "d_"), **case["params"])
        found |= {f"d_{name}": gradient for name, gradient in gradients.items()}
    expected = arrays(case.get("outputs", {})) | arrays(case.get("grads", {}), "d_")
    assert expected
    for name, value in expected.items():
        assert found[name].shape == value.shape
        np.testing.assert_allclose(found[name], value, rtol=2**-22, atol=case["atol"], err_msg=name)
