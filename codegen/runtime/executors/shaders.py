"""Launches WGSL or GLSL on host memory, which each launch copies to the device and back."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codegen.backends.shaders.interface import PROGRAMS, ShaderSource, offset_of, stored_as, workgroups
from codegen.host.python import host_value
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import ZERO, Expr
from codegen.reference import Array
from codegen.runtime.executors import webgpu
from codegen.runtime.executors.interface import KernelCall, Launcher, Memory
from codegen.tiles.kernel import Scalar

_GRID = workgroups(PROGRAMS)


def as_bytes(value: Any, dtype: str) -> bytes:
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype).tobytes()


def uniforms_and_grid(call: KernelCall, starts: Mapping[str, int]) -> tuple[bytes, list[int]]:
    """`starts` says where each tensor's memory begins in its buffer, in elements."""
    assert isinstance(call.source, ShaderSource)
    values: dict[Expr, Any] = {each.value: value for each, value in call.bound() if isinstance(each, Scalar)}
    values |= {PROGRAMS: call.programs, ZERO: 0}
    for pointer, memory in call.pointers():
        if pointer.name in starts:
            values[offset_of(pointer.name)] = starts[pointer.name] - memory.start // ITEM_SIZES[memory.dtype]
    uniforms = b"".join(as_bytes(values[each.value], each.dtype) for each in call.source.uniforms)
    return uniforms, [host_value(each, {PROGRAMS.name: call.programs}) for each in _GRID]


def _flat(address: int, memory: Memory) -> Array:
    dtype = "uint8" if memory.dtype == "bool" else memory.dtype  # fresh memory holds other bytes than 0 and 1
    if memory.start == memory.stop:
        return np.empty(0, dtype)
    span = (ctypes.c_ubyte * (memory.stop - memory.start)).from_address(address + memory.start)
    return np.frombuffer(memoryview(span), dtype)


class ShaderExecutor:
    def __init__(self, target: str, software: bool) -> None:
        self._target, self._device = target, webgpu.device(software=software)
        webgpu.compiler(target)

    def prepare(self, calls: Sequence[KernelCall]) -> list[Launcher]:
        return [functools.partial(self._launch, call) for call in calls]

    def _launch(self, call: KernelCall, addresses: Sequence[int], stream: int) -> None:
        source, memories = call.source, {pointer.name: memory for pointer, memory in call.pointers()}
        assert isinstance(source, ShaderSource)
        host = {name: _flat(at, memory) for (name, memory), at in zip(memories.items(), addresses, strict=True)}
        tensors = {name: array.astype(stored_as(array.dtype.name), copy=False) for name, array in host.items()}
        uniforms, grid = uniforms_and_grid(call, webgpu.starts(source.bindings, tensors))
        results = self._device.dispatch(self._target, source.text, source.bindings, tensors, uniforms, grid)
        # Only what changed goes back, since the gaps between a tensor's elements may hold another tensor.
        changed = {name: _bits(new) != _bits(tensors[name]) for name, new in results.items()}
        for name, new in results.items():
            np.copyto(host[name], new, casting="unsafe", where=changed[name])


def _bits(array: Array) -> Array:
    return array.view(f"i{array.itemsize}")
