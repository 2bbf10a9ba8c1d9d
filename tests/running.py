"""Runs a spec on NumPy arrays with any target: on the GPU where there is one, else emulated."""

import functools
import os
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from conftest import why_no_gpu

import codegen
from codegen.build.files import render
from codegen.checker.memory import to_numpy
from codegen.frontend import read_spec
from codegen.host.call import bind
from codegen.ir.dtypes import FLOAT8S
from codegen.runtime.arrays import views_of
from codegen.runtime.executors import webgpu
from codegen.runtime.executors.manifest import BuiltShaders
from codegen.runtime.passes import Pass

ROOT = Path(__file__).parent.parent
SPECS = ROOT / "specs"
KERNEL_TARGETS = ["triton", "cuda"]
SHADER_MARKS = {"wgsl": [pytest.mark.webgpu], "glsl": [pytest.mark.webgpu, pytest.mark.glslang]}
SHADER_TARGETS = [pytest.param(target, marks=marks) for target, marks in SHADER_MARKS.items()]
on_shader_targets = pytest.mark.parametrize("target", SHADER_TARGETS)
on_kernel_targets = pytest.mark.parametrize("target", KERNEL_TARGETS)
on_all_targets = pytest.mark.parametrize("target", ["numpy", *KERNEL_TARGETS])
LATE_TARGETS = [f"{target} late" for target in KERNEL_TARGETS]  # with the kernels and the plan of a generated file
on_all_routes = pytest.mark.parametrize("target", ["numpy", *KERNEL_TARGETS, *LATE_TARGETS])


@functools.cache
def spec_at(path):
    """Of a file that never changes. All tests get one object, by which the compiler remembers gradients and kernels."""
    return read_spec(path)


_BY_TEXT = {}


def _spec_like(path):
    """A test that runs on several targets writes the same file for each. They share its ops, and so its gradients."""
    text = path.read_bytes()
    if re.search(rb"\buse\b", text):  # the files that it uses may differ
        return read_spec(path)
    if (path.name, text) not in _BY_TEXT:
        _BY_TEXT[path.name, text] = read_spec(path)
    return replace(_BY_TEXT[path.name, text], path=path)


def shipped(name):
    return spec_at(SPECS / f"{name}.yaml")


def built_files(spec, targets):
    """As `render`. `make test` has just found `generated/` fresh, and says so, which saves building it again."""
    is_there = spec.path.parent == SPECS and set(targets) <= set(KERNEL_TARGETS)
    if not (is_there and os.environ.get("GENERATED_IS_FRESH")):
        return render(spec, targets)
    endings = {"triton": ["_triton.py"], "cuda": [".cu", ".h"]}
    names = [f"{spec.name}/{spec.name}{ending}" for target in targets for ending in endings[target]]
    return {name: (ROOT / "generated" / name).read_text(encoding="utf-8") for name in names}


def floats(values):
    return np.asarray(values, np.float32)


class Runner:
    def __init__(self, spec, target):
        self.is_late, target = target in LATE_TARGETS, target.split()[0]
        self.on_gpu = target in KERNEL_TARGETS and not why_no_gpu()
        spec = _spec_like(spec) if isinstance(spec, Path) else shipped(spec)
        self.op = codegen.load(spec, target=target, emulate=target != "numpy" and not self.on_gpu)

    def _there(self, value):
        if not (self.on_gpu and isinstance(value, np.ndarray)):
            return value
        import torch

        strides = [stride // value.itemsize for stride in value.strides]
        reach = 1 + sum((size - 1) * stride for size, stride in zip(value.shape, strides, strict=True))
        plain = value.view(np.uint8) if value.dtype.name in FLOAT8S else value
        memory = np.lib.stride_tricks.as_strided(plain, [reach if value.size else 0], [value.itemsize])
        there = torch.from_numpy(memory.copy()).cuda().view(getattr(torch, value.dtype.name))
        return there.as_strided(value.shape, strides)

    def _here(self, value):
        return to_numpy(value)

    def _call(self, function, args, keywords):
        program = (lambda one, target, *_, **__: one.late_program(target)) if self.is_late else Pass.program
        with mock.patch.object(Pass, "program", program):
            return function(*map(self._there, args), **{name: self._there(value) for name, value in keywords.items()})

    def __call__(self, *args, **keywords):
        """One array, or a dict of them."""
        found = self._call(self.op, args, keywords)
        if isinstance(found, tuple):
            return {name: self._here(value) for name, value in found._asdict().items()}
        return self._here(found)

    def backward(self, *args, **keywords):
        return {name: self._here(value) for name, value in self._call(self.op.backward, args, keywords).items()}


@functools.cache
def _built_shaders(path, target, workloads):
    spec = read_spec(path)
    chosen = None if workloads is None else [spec.workloads[name] for name in workloads]
    files = {name.rpartition("/")[2]: text for name, text in render(spec, [target], chosen).items()}
    return spec, BuiltShaders(target, files, webgpu.device(software=True))


class BuiltRunner:
    """As `Runner`, with every argument by name, on the shaders that `build` writes, which serve all sizes."""

    def __init__(self, spec, target, workloads=None):
        path = spec if isinstance(spec, Path) else SPECS / f"{spec}.yaml"
        self.spec, self.shaders = _built_shaders(path, target, workloads)

    def _run(self, directions, keywords):
        arrays = {name: value for name, value in keywords.items() if isinstance(value, np.ndarray)}
        inputs = {tensor.name: arrays.get(tensor.name) for tensor in self.spec.op({}).inputs}
        given = {name: array for name, array in inputs.items() if array is not None}
        call = bind(self.spec, views_of(given), {name: keywords[name] for name in keywords.keys() - arrays.keys()})
        absent = {f"{prefix}{name}.present": False for name in inputs.keys() - given.keys() for prefix in ("", "d_")}
        for direction in directions:
            arrays |= self.shaders.run(call.choices, direction, call.symbols | absent, arrays)
        return call, arrays

    def __call__(self, **keywords):
        call, arrays = self._run(["forward"], keywords)
        found = {name: arrays[name].reshape(view.shape) for name, view in call.outputs.items()}
        return found if len(found) > 1 else found.popitem()[1]

    def backward(self, **keywords):
        call, arrays = self._run(["forward", "backward"], keywords)
        return {n: arrays[f"d_{n}"].reshape(view.shape) for n, view in call.inputs.items() if f"d_{n}" in arrays}


def assert_close(found, expected, name=""):
    """To float32 accuracy, measured against the tensor's largest element, since sums cancel."""
    expected = np.asarray(expected)
    assert found.shape == expected.shape, name
    np.testing.assert_allclose(found, expected, rtol=0, atol=4e-6 * np.abs(expected).max(initial=0), err_msg=name)


def derived_yolo_bce(folder):
    """The shipped spec with `backward: [pred, target]` in place of its written backward."""
    text, replaced = re.subn(
        r"backward: \|\n(  .*\n)+", "backward: [pred, target]\n", (SPECS / "yolo_bce.yaml").read_text()
    )
    assert replaced == 1
    path = folder / "yolo_bce.yaml"
    path.write_text(text)
    return path


def spec_of(folder, inputs, outputs, forward, more="", name="sample"):
    """Writes a spec and reads it. `inputs` and `outputs` are entries with `;` between them."""
    blocks = {"inputs:": inputs.split("; "), "outputs:": outputs.split("; "), "forward: |": forward.splitlines()}
    text = "".join(key + "\n" + "".join(f"  {line}\n" for line in lines) for key, lines in blocks.items())
    (folder / f"{name}.yaml").write_text(text + more)
    return _spec_like(folder / f"{name}.yaml")
