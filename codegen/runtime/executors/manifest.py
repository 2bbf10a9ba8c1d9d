"""Runs built shaders from their files alone, as a host in any language would. It is how the checker tries them."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from codegen.backends.shaders.interface import PROGRAMS, Binding, offset_of, stored_as
from codegen.ir.evaluate import compute
from codegen.reference import Array
from codegen.runtime.executors import webgpu
from codegen.runtime.executors.shaders import as_bytes
from codegen.schedule.targets import UnsupportedError

_POISON = -1  # as the bits of a float, NaN


def _evaluate(expr: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(expr, list):
        return compute(expr[0], [_evaluate(arg, values) for arg in expr[1:]])
    return values[expr] if isinstance(expr, str) else expr


class BuiltShaders:
    def __init__(self, target: str, files: Mapping[str, str], device: webgpu.Device) -> None:
        """`files` holds each one's text by its name."""
        self._target, self._files, self._device = target, files, device
        (self._manifest,) = (json.loads(text) for name, text in files.items() if name.endswith(".json"))

    def run(
        self, choices: Mapping[str, Any], direction: str, numbers: Mapping[str, Any], arrays: Mapping[str, Array]
    ) -> dict[str, Array]:
        """`numbers` are the sizes, the params and any `x.present`. Gives the outputs, with each group as one axis."""
        (plan,) = (each[direction] for each in self._manifest["variants"] if each["choices"] == choices)
        values = {name: numbers[name] for name in plan["needs"]}
        for entry in plan["values"]:
            name, expr = entry["name"], entry.get("value", entry.get("default"))
            values[name] = numbers[name] if "default" in entry and name in numbers else _evaluate(expr, values)
        for requirement in plan["require"]:
            if not _evaluate(requirement["condition"], values):
                raise UnsupportedError(requirement["message"])
        memory, views = {}, {}
        for tensor in plan["tensors"]:
            name, dtype = tensor["name"], stored_as(tensor["dtype"])
            if "present" in tensor and not values[tensor["present"]]:
                memory[name] = np.zeros(0, dtype)
                continue
            shape = [_evaluate(extent, values) for extent in tensor["shape"]]
            views[name] = shape, [values[stride] for stride in tensor.get("strides", ())]
            reach = 1 + sum((size - 1) * step for size, step in zip(*views[name], strict=False))
            count = math.prod(shape) if "strides" not in tensor or 0 in shape else reach
            memory[name] = np.full(count, _POISON, dtype.replace("float", "int")).view(dtype)
            if tensor["role"] == "input":
                _strided(memory[name], *views[name])[...] = arrays[name].reshape(shape)
        for dispatch in plan["dispatches"]:
            memory |= self._dispatch(dispatch, values, memory)
        outputs = {each["name"]: each["dtype"] for each in plan["tensors"] if each["role"] == "output"}
        return {name: _strided(memory[name], *views[name]).astype(outputs[name]) for name in outputs if name in views}

    def _dispatch(self, dispatch: Any, given: Mapping[str, Any], memory: Mapping[str, Array]) -> dict[str, Array]:
        bindings = [Binding(tuple(b["tensors"]), b["element"], b["written"], False) for b in dispatch["bindings"]]
        values = {**given, PROGRAMS.name: _evaluate(dispatch["programs"], given)}
        if values[PROGRAMS.name] <= 0:
            return {}
        values |= {offset_of(name).name: start for name, start in webgpu.starts(bindings, memory).items()}
        block = bytearray(8 * len(dispatch["uniforms"]))
        for uniform in dispatch["uniforms"]:
            content = as_bytes(_evaluate(uniform["value"], values), uniform["type"])
            block[uniform["offset"] : uniform["offset"] + len(content)] = content
        grid = [_evaluate(each, values) for each in dispatch["workgroups"]]
        return self._device.dispatch(
            self._target, self._files[dispatch["shader"]], bindings, memory, bytes(block), grid
        )


def _strided(flat: Array, shape: list[int], strides: list[int]) -> Array:
    return np.lib.stride_tricks.as_strided(flat, shape, [stride * flat.itemsize for stride in strides])
