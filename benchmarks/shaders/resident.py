"""The passes of one call as dispatches over buffers that stay on the adapter, and their device time."""

import importlib
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from codegen.backends.shaders.interface import ShaderSource, stored_as
from codegen.host.views import View, span_of
from codegen.ir.dtypes import ITEM_SIZES
from codegen.reference import Array
from codegen.runtime.executors.interface import KernelCall, KernelFault
from codegen.runtime.executors.shaders import uniforms_and_grid
from codegen.runtime.executors.webgpu import Device
from codegen.runtime.passes import Pass
from codegen.schedule.device import DEFAULT_CARD
from codegen.schedule.targets import UnsupportedError

PIECE = 2**22  # elements that cross the bus at once, which keeps the staging buffers small
MOST_DISPATCHES = 64  # between two timestamps
SPAN = 2000.0  # microseconds between two timestamps, where that many dispatches last so long


class Dispatch(NamedTuple):
    name: str
    pipeline: Any
    group: Any
    grid: Sequence[int]


class Resident:
    """Has the kernels and tiles of `codegen.load`. Passes share their tensors by name."""

    def __init__(self, device: Device, target: str, passes: Mapping[str, Pass], fence: Any) -> None:
        """Every dispatch binds `fence` for writing, so each waits for the last, as launches on a CUDA stream do."""
        self._device, self._target, self._fence = device, target, fence
        self._buffers: dict[str, Any] = {}
        self.dispatches = {stage: list(self._plan(found)) for stage, found in passes.items()}

    def _plan(self, found: Pass) -> Iterator[Dispatch]:
        staged = found.staged(found.program(self._target, card=DEFAULT_CARD))
        views = {**found.views, **staged.workspace}
        own = {name: self._allocate(name, view) for name, view in views.items() if name not in self._buffers}
        self._buffers |= {name: buffer for name, buffer in own.items() if name not in staged.workspace}
        buffers = self._buffers | own
        for call, owners in zip(staged.calls, staged.pointers, strict=True):
            # WebGPU cannot bind one buffer for reading and for writing, so an output in place has its own.
            pairs = zip((pointer.name for pointer, _ in call.pointers()), owners, strict=True)
            bound = {name: buffers.get(name if name in found.op.inplace else owner) for name, owner in pairs}
            yield self._dispatch(call, bound)

    def _allocate(self, name: str, view: View) -> Any:
        size = max(span_of(view) + 1, 1) * ITEM_SIZES[stored_as(view.dtype)]
        self._device.require_room(name, size)
        return storage(self._device, size)

    def _dispatch(self, call: KernelCall, buffers: Mapping[str, Any]) -> Dispatch:
        source, raw = call.source, self._device.raw
        assert isinstance(source, ShaderSource)
        if any(len(binding.tensors) > 1 for binding in source.bindings):
            raise UnsupportedError(f"{source.name} has so many tensors that some share a buffer")
        names = [binding.tensors[0] for binding in source.bindings]
        uniforms, grid = uniforms_and_grid(call, dict.fromkeys(names, 0))
        block = raw.create_buffer_with_data(data=uniforms + bytes(-len(uniforms) % 16), usage="UNIFORM")
        bound = [block, *(buffers[name] or storage(self._device) for name in names), self._fence]
        written = (*(binding.written for binding in source.bindings), True)
        pipeline, layout = self._device.pipeline(self._target, source.text, written)
        entries = [{"binding": at, "resource": {"buffer": buffer}} for at, buffer in enumerate(bound)]
        return Dispatch(source.name, pipeline, raw.create_bind_group(layout=layout, entries=entries), grid)

    def write(self, name: str, flat: Array) -> None:
        """An array that is shorter than the tensor is repeated."""
        if name not in self._buffers:
            return  # no pass reads it
        raw, buffer = self._device.raw, self._buffers[name]
        flat = flat.astype(stored_as(flat.dtype.name), copy=False)
        pieces = [flat[at : at + PIECE] for at in range(0, len(flat), PIECE)]
        size, staged = pieces[0].nbytes, None
        for number, at in enumerate(range(0, buffer.size, size)):
            if number < len(pieces):
                staged = raw.create_buffer_with_data(data=pieces[number], usage="COPY_SRC")
            encoder = raw.create_command_encoder()
            encoder.copy_buffer_to_buffer(staged, 0, buffer, at, min(size, buffer.size - at))
            raw.queue.submit([encoder.finish()])
            if number < len(pieces):
                raw.queue.read_buffer(self._fence)  # waits, so that staging buffers do not pile up

    def read(self, name: str) -> Iterator[Array]:
        """A float32 tensor's memory, a `PIECE` at a time."""
        buffer, size = self._buffers[name], 4 * PIECE
        for at in range(0, buffer.size, size):
            yield np.frombuffer(self._device.raw.queue.read_buffer(buffer, at, min(size, buffer.size - at)), np.float32)


def storage(device: Device, size: int = 16) -> Any:
    return device.raw.create_buffer(size=size, usage="STORAGE|COPY_SRC|COPY_DST")


def run(device: Device, dispatches: Sequence[Dispatch], times: int = 1) -> list[float]:
    """Microseconds for each time through the dispatches, by the adapter's timestamps."""
    raw = device.raw
    marks = raw.create_query_set(type="timestamp", count=2 * times)
    resolved = raw.create_buffer(size=16 * times, usage="QUERY_RESOLVE|COPY_SRC")
    encoder = raw.create_command_encoder()
    for at in range(0, 2 * times, 2):
        writes = {"query_set": marks, "beginning_of_pass_write_index": at, "end_of_pass_write_index": at + 1}
        compute = encoder.begin_compute_pass(timestamp_writes=writes)
        for each in dispatches:
            compute.set_pipeline(each.pipeline)
            compute.set_bind_group(0, each.group)
            compute.dispatch_workgroups(*each.grid)
        compute.end()
    encoder.resolve_query_set(marks, 0, 2 * times, resolved, 0)
    raw.queue.submit([encoder.finish()])
    ticks = np.frombuffer(raw.queue.read_buffer(resolved), np.int64)
    return [float(each) * _tick_nanoseconds(raw) / 1e3 for each in ticks[1::2] - ticks[::2]]


def _tick_nanoseconds(raw: Any) -> float:
    """The Python API of `wgpu` leaves this out."""
    library = importlib.import_module("wgpu.backends.wgpu_native").lib
    return float(library.wgpuQueueGetTimestampPeriod(raw.queue._internal))


def microseconds(device: Device, sets: Sequence[Sequence[Dispatch]]) -> float:
    """The median time of one set. The sets do the same work on different buffers, so each finds the cache cold."""
    turn = [dispatch for each in sets for dispatch in each]
    (first,) = run(device, turn)
    if first <= 0:
        raise KernelFault(f"the timestamps of {device.name} do not advance")
    rounds = max(min(math.ceil(SPAN / first), MOST_DISPATCHES // len(turn)), 1)
    return statistics.median(run(device, turn * rounds, 5 if first < 10 * SPAN else 1)) / (rounds * len(sets))
