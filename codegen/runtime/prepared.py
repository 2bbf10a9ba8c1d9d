"""A call with all that depends on metadata worked out, so that repeating it only allocates and launches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from codegen.errors import CallError
from codegen.host.call import bind_settled
from codegen.host.dependence import host_symbols
from codegen.host.overlap import overlap_check
from codegen.host.views import View, byte_range
from codegen.ir.spec import Setting
from codegen.pipeline import passes
from codegen.runtime.arrays import Kind
from codegen.runtime.passes import Pass, Run, pass_of
from codegen.runtime.planner import Planner
from codegen.runtime.tensor_params import PassWithParams

_ALIGNMENT = 256  # bytes, as of an allocation on a GPU


def copy_name(name: str) -> str:
    """The name for a copy of an input. An explicit backward lets its forward overwrite that, and not the input."""
    return f"copy of {name}"


class Stage(NamedTuple):
    found: Pass
    order: tuple[str, ...]  # its given tensors, then its results
    copied: Collection[str] = ()  # the inputs whose copy it takes


@dataclass(frozen=True)
class Bound:
    """A checked call and its passes. Each tensor is given by the caller, allocated as an array, or else scratch."""

    given: tuple[str, ...]
    stages: tuple[Stage, ...]
    allocated: Mapping[str, View]
    zeroed: tuple[str, ...] = ()  # the upstream gradients that are missing
    gradients: tuple[str, ...] = ()  # the inputs whose gradient is made
    check: Callable[[Sequence[int]], None] | None = None  # refuses addresses at which an overwritten input overlaps

    def with_floats(self, floats: Mapping[str, float]) -> Bound | None:
        """The same call with other float params, or None if a size or a requirement depends on one."""
        if any(not host_symbols(stage.found.op).isdisjoint(floats) for stage in self.stages):
            return None
        stages = [stage._replace(found=_with_floats(stage.found, floats)) for stage in self.stages]
        return replace(self, stages=tuple(stages))


def _with_floats(old: Pass, floats: Mapping[str, float]) -> Pass:
    new = replace(old, before=_with_floats(old.before, floats)) if isinstance(old, PassWithParams) else replace(old)
    vars(new)["values"] = {**old.values, **floats}  # fills the cached property
    return new


def bind_forward(planner: Planner, views: Mapping[str, View], settings: Mapping[str, Setting]) -> Bound:
    found, results = planner.find("forward", views, settings, ())
    check = overlap_check(views, found.op.inplace.values()) if found.op.inplace else None
    return Bound(tuple(views), (Stage(found, (*views, *results)),), results, check=check)


def bind_backward(
    planner: Planner,
    views: Mapping[str, View],
    settings: Mapping[str, Setting],
    wrt: Sequence[str] | None,
    with_outputs: bool,
) -> Bound:
    """An explicit backward: the training pass, if saved values or the outputs are needed, and then the backward pass.

    `views` are of the inputs, params on the device, upstream gradients, and a copy of each overwritten input.
    """
    declared = planner.spec.op({})
    inputs = {tensor.name: views[tensor.name] for tensor in declared.inputs if tensor.name in views}
    upstream_names = [f"d_{tensor.name}" for tensor in declared.outputs]
    upstream = {name: views[name] for name in upstream_names if name in views}
    call = bind_settled(planner.spec, inputs, settings)
    whole = pass_of(call, "backward", upstream)
    possible = [tensor.like for tensor in whole.op.outputs if tensor.like and tensor.like in inputs]
    wanted = tuple(possible if wrt is None else wrt)
    for name in wanted:
        if name not in possible:
            raise CallError(f"this call has no gradient for {name}, only for {', '.join(possible) or 'nothing'}")
    for name in upstream:
        if name not in whole.views:
            raise CallError(f"{name} has no meaning, since only a float output has a gradient")
    needed = [tensor.name for tensor in whole.op.inputs if tensor.name in upstream_names and tensor.default is None]
    zeros = {name: whole.views[name] for name in needed if name not in upstream}

    inputs |= {param.name: views[param.name] for param in planner.spec.params if param.name in views}
    stages, outputs, saved = [], {}, {}
    saved_names = [tensor.name for tensor in passes(call.op).training.outputs if tensor.saved]
    if saved_names or with_outputs:
        copies = {name: views[copy_name(name)] for name in call.op.inplace.values()}
        training, results = planner.find("training", inputs | copies, settings, ())
        stages.append(Stage(training, (*inputs, *results), copies))
        saved = {name: results[name] for name in saved_names}
        outputs = {name: view for name, view in results.items() if with_outputs and name not in saved}
    read = inputs | saved | upstream | zeros
    backward, gradients = planner.find("backward", read, settings, [f"d_{name}" for name in wanted])
    stages.append(Stage(backward, (*read, *gradients)))
    return Bound(tuple(views), tuple(stages), outputs | gradients | zeros, tuple(zeros), wanted)


class Prepared:
    """A bound call on one device. Saved values and workspaces share one allocation, since each costs the host time."""

    def __init__(self, planner: Planner, bound: Bound, kind: Kind, device: int | None) -> None:
        self.bound, self._kind, self._device = bound, kind, device
        self._allocators = [kind.allocator(view, device) for view in bound.allocated.values()]
        self._offsets: list[int] = []  # of each tensor in the scratch memory
        self._runs: list[tuple[Run, list[int]]] = []  # each pass, with the slots of its tensors
        self._atomic: list[str] = []  # descriptions of the passes that use atomics
        # A slot is a position in a call's list of addresses: the given arrays, the allocated ones, then the scratch.
        slots = {name: slot for slot, name in enumerate([*bound.given, *bound.allocated])}
        array_count, saved_end, scratch_bytes = len(slots), 0, 0

        def place(view: View, offset: int) -> tuple[int, int]:
            """Puts a tensor into the scratch memory at `offset`. Gives its slot, and the next free offset."""
            self._offsets.append(offset)
            padded = (byte_range(view)[1] + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
            return array_count + len(self._offsets) - 1, offset + padded

        for found, order, copied in bound.stages:
            workspace, run, atomic = planner.runnable(found, order, kind, device)
            for name in order:
                if name not in slots:
                    slots[name], saved_end = place(found.views[name], saved_end)
            taken = [slots[copy_name(name) if name in copied else name] for name in order]
            end = saved_end
            for view in workspace.values():  # the next stage uses this memory again
                slot, end = place(view, end)
                taken.append(slot)
            scratch_bytes = max(scratch_bytes, end)
            self._runs.append((run, taken))
            if atomic:
                self._atomic.append(f"the {found.stage} pass of {planner.spec.name}")
        scratch = View((max(scratch_bytes, 1),), (1,), "uint8")
        self._scratch = kind.allocator(scratch, device) if self._offsets else None

    def __call__(self, addresses: list[int]) -> dict[str, Any]:
        """Takes the addresses of the given arrays, and gives the allocated ones."""
        kind, bound = self._kind, self.bound
        if bound.check:
            bound.check(addresses)
        for what in self._atomic:
            kind.allow_atomics(what)
        results = dict(zip(bound.allocated, [allocate() for allocate in self._allocators], strict=True))
        for name in bound.zeroed:
            results[name][...] = 0
        addresses = [*addresses, *map(kind.address, results.values())]
        if self._scratch:
            scratch = self._scratch()  # held until the launches are queued
            start = kind.address(scratch)
            addresses += [start + offset for offset in self._offsets]
        stream = kind.stream(self._device)
        for run, slots in self._runs:
            run([addresses[slot] for slot in slots], stream)
        return results
