"""Runs a spec on NumPy arrays with any target: on the GPU where there is one, else emulated."""

import re
from pathlib import Path

import numpy as np
import pytest
from conftest import why_no_gpu

import codegen
from codegen.frontend import read_spec

ROOT = Path(__file__).parent.parent
SPECS = ROOT / "specs"
KERNEL_TARGETS = ["triton", "cuda"]
SHADER_TARGETS = [pytest.param(target, marks=pytest.mark.webgpu) for target in ("wgsl", "glsl")]
on_shader_targets = pytest.mark.parametrize("target", SHADER_TARGETS)
on_kernel_targets = pytest.mark.parametrize("target", KERNEL_TARGETS)
on_all_targets = pytest.mark.parametrize("target", ["numpy", *KERNEL_TARGETS])


def floats(values):
    return np.asarray(values, np.float32)


class Runner:
    def __init__(self, spec, target):
        self.on_gpu = target in KERNEL_TARGETS and not why_no_gpu()
        path = spec if isinstance(spec, Path) else SPECS / f"{spec}.yaml"
        self.op = codegen.load(path, target=target, emulate=target != "numpy" and not self.on_gpu)

    def _there(self, value):
        if not (self.on_gpu and isinstance(value, np.ndarray)):
            return value
        import torch

        strides = [stride // value.itemsize for stride in value.strides]
        reach = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, strides, strict=True))
        memory = np.lib.stride_tricks.as_strided(value, [reach if value.size else 0], [value.itemsize])
        return torch.from_numpy(memory.copy()).cuda().as_strided(value.shape, strides)

    def _here(self, value):
        return value.cpu().numpy() if self.on_gpu else np.asarray(value)

    def _call(self, function, args, keywords):
        return function(*map(self._there, args), **{name: self._there(value) for name, value in keywords.items()})

    def __call__(self, *args, **keywords):
        """One array, or a dict of them."""
        found = self._call(self.op, args, keywords)
        if isinstance(found, tuple):
            return {name: self._here(value) for name, value in found._asdict().items()}
        return self._here(found)

    def backward(self, *args, **keywords):
        return {name: self._here(value) for name, value in self._call(self.op.backward, args, keywords).items()}


def assert_close(found, expected, name=""):
    """To float32 accuracy, measured against the tensor's largest element, since sums cancel."""
    expected = np.asarray(expected)
    assert found.shape == expected.shape, name
    np.testing.assert_allclose(found, expected, rtol=0, atol=4e-6 * np.abs(expected).max(initial=0), err_msg=name)


def derived_yolo_bce(folder):
    """The shipped spec with `backward: [pred]` in place of its written backward."""
    text, replaced = re.subn(r"backward: \|\n(  .*\n)+", "backward: [pred]\n", (SPECS / "yolo_bce.yaml").read_text())
    assert replaced == 1
    path = folder / "yolo_bce.yaml"
    path.write_text(text)
    return path


def spec_of(folder, inputs, outputs, forward, more="", name="sample"):
    """Writes a spec and reads it. `inputs` and `outputs` are entries with `;` between them."""
    blocks = {"inputs:": inputs.split("; "), "outputs:": outputs.split("; "), "forward: |": forward.splitlines()}
    text = "".join(key + "\n" + "".join(f"  {line}\n" for line in lines) for key, lines in blocks.items())
    (folder / f"{name}.yaml").write_text(text + more)
    return read_spec(folder / f"{name}.yaml")
