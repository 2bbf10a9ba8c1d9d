"""From a call's metadata to something that runs it: the choice of target and of schedule."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from codegen.autodiff.adjoint import gradient
from codegen.autodiff.passes import seeks_saved_values
from codegen.build.routes import uses_atomics
from codegen.errors import CallError
from codegen.host.cache import Cache
from codegen.host.call import bind_settled
from codegen.host.views import View, byte_range, item_size
from codegen.ir.casts import saturated
from codegen.ir.dtypes import FLOAT8S, integer_range
from codegen.ir.nodes import Index, Load, Symbol
from codegen.ir.op import Op, expressions_of
from codegen.ir.spec import Setting, Spec
from codegen.ir.walk import allow_deep_recursion, find
from codegen.pipeline import Program, passes
from codegen.reference import run_op
from codegen.runtime.arrays import CUPY, Kind, numpy_dtype
from codegen.runtime.executors import driver, support
from codegen.runtime.executors.interface import OutOfResources
from codegen.runtime.passes import Pass, Run, pass_of
from codegen.runtime.tensor_params import PassWithParams, with_device_params
from codegen.schedule.device import DEFAULT_CARD, Device
from codegen.schedule.search.faster import faster_target
from codegen.schedule.search.tuned import Tuned, problem_of
from codegen.schedule.targets import TARGETS

_LEAST_SHARED_BYTES = 2**12


class Runnable(NamedTuple):
    """`run` takes the addresses of the given arrays, then of the results, then of the workspace."""

    workspace: Mapping[str, View]
    run: Run
    atomic: bool


@dataclass(frozen=True, eq=False)
class Planner:
    """A spec, with the options that it was loaded with."""

    spec: Spec
    target: str | None
    emulate: bool
    tuned: Tuned

    @functools.cached_property
    def _programs(self) -> Cache[tuple[str, Program]]:
        return Cache()

    @allow_deep_recursion
    def find(
        self, stage: str, given: Mapping[str, View], settings: Mapping[str, Setting], wanted: Collection[str]
    ) -> tuple[Pass, dict[str, View]]:
        """Checks a call, and gives its pass and the results that have yet to be allocated.

        A backward makes only the gradients, named `d_<input>`, that are in `given` or in `wanted`.
        """
        names = [tensor.name for tensor in self.spec.op({}).inputs]
        call = bind_settled(self.spec, {name: given[name] for name in names if name in given}, settings)
        backward = passes(call.op).backward if stage == "backward" else None
        absent = [name for name in backward.tensors if name not in given and name not in wanted] if backward else []
        found = pass_of(call, stage, given, absent)
        if held := {param.name: given[param.name] for param in self.spec.params if param.name in given}:
            found = with_device_params(found, held)
        return found, {name: view for name, view in found.results.items() if name not in given}

    @allow_deep_recursion
    def runnable(self, found: Pass, order: Sequence[str], kind: Kind, device: int | None) -> Runnable:
        """Compiles and loads the pass. `order` names the given arrays and the results, as their addresses will come."""
        if not isinstance(found, PassWithParams):
            return self._runnable(found, order, kind, device)
        parts = found.before.results
        first = self._runnable(found.before, [*order, *parts], kind, device).run
        workspace, then, atomic = self._runnable(found, [*order, *parts], kind, device)
        count = len(order) + len(parts)

        def run(addresses: Sequence[int], stream: int) -> None:
            first(addresses[:count], stream)
            then(addresses, stream)

        return Runnable({**parts, **workspace}, run, atomic)

    def _runnable(self, found: Pass, order: Sequence[str], kind: Kind, device: int | None) -> Runnable:
        if device is None and (self.target == "numpy" or not (self.target or self.emulate)):
            return Runnable({}, functools.partial(_run_with_numpy, found, order), False)
        is_shader = self.target in TARGETS and TARGETS[self.target].is_shader
        if device is None and not (self.emulate or is_shader):
            raise CallError(
                f"the {self.target} target needs arrays on a GPU; load with emulate=True to run it on the CPU"
            )
        if device is not None and (self.emulate or is_shader or self.target == "numpy"):
            how = "emulate=True" if self.emulate else f"the {self.target} target"
            raise CallError(f"{how} needs arrays on the CPU, but these are on GPU {device}")
        key = (found.op, kind, device, *_program_key(found).items())
        card = driver.local_card(device or 0) if device is not None or self.emulate else DEFAULT_CARD
        chosen = self._programs.get(key)
        # The key leaves out the values of some params, which a program's guards may test.
        if not chosen or not found.meets_guards(chosen[1]):
            chosen = self._choose(found, kind, device, card)
        target, program = chosen
        while True:
            staged = found.staged(program)
            try:
                run = staged.load(target, 0 if is_shader and not self.emulate else device, [*order, *staged.workspace])
            except OutOfResources:
                if card.shared_bytes < _LEAST_SHARED_BYTES:
                    raise
                # Only its compiler knows what a kernel takes, so tiles shrink until it fits.
                card = replace(card, shared_bytes=card.shared_bytes // 2)
                program = found.program(target, card=card)
            else:
                self._programs.keep(key, (target, program))
                return Runnable(staged.workspace, run, uses_atomics([call.source for call in staged.calls]))

    @allow_deep_recursion
    def _choose(self, found: Pass, kind: Kind, device: int | None, card: Device) -> tuple[str, Program]:
        """The target and the program for a pass, by the tuned results where there are any."""
        fixed = self.target
        if not fixed and device is not None and seeks_saved_values(found.call.op):
            # The backward must compute the same bits as the forward, and the two targets' math libraries differ.
            fixed = "cuda" if kind is CUPY or _can_run("cuda") else "triton"
        target, tuned = fixed or _likely_faster(found, kind, device, card), None
        if self.tuned.entries and device is not None:
            plain = found.plain if isinstance(found, PassWithParams) else found
            problem = problem_of(self.spec, found.call.choices, plain.op, plain.values)
            faster = self.tuned.faster_target(problem, card.name)
            if faster and not fixed and _can_run(faster):
                target = faster
            tuned = self.tuned.schedule(problem, target, card.name)
        return target, found.program(target, found.schedule(target, tuned, card), card)


def _program_key(found: Pass) -> dict[str, Any]:
    """The values that the choice of a program depends on.

    A float param or a seed may change at every step of a training run. So floats are left out, and an integer param
    that shapes nothing counts only by its sign and its number of bits.
    """
    values = {name: value for name, value in found.values.items() if not isinstance(value, float)}
    free = _outside_shapes(found.op).intersection(found.call.params, values)
    return values | {name: (values[name] < 0, (abs(values[name]) - 1).bit_length()) for name in free}


@functools.lru_cache(maxsize=256)
def _outside_shapes(op: Op) -> frozenset[str]:
    """The symbols of the formula that are not static, and in no extent and no subscript."""
    roots = expressions_of(op.definitions)
    shapes = [extent for tensor in op.tensors.values() for extent in tensor.shape]
    placing = find(Symbol, *shapes, *find(Index, *roots), *find(Load, *roots))
    return frozenset(each.name for each in find(Symbol, *roots)) - {each.name for each in placing} - op.static


def _likely_faster(found: Pass, kind: Kind, device: int | None, card: Device) -> str:
    if kind is CUPY:
        return "cuda"
    if device is None or not _can_run("cuda"):
        return "triton"
    if not _can_run("triton"):
        return "cuda"
    return faster_target(found.op, found.variant, found.values, functools.partial(found.schedule, card=card), card)


@functools.cache
def _can_run(target: str) -> bool:
    return support(target)["run"] is None


_whole_gradient = functools.lru_cache(maxsize=256)(gradient)


@allow_deep_recursion
def _run_with_numpy(found: Pass, order: Sequence[str], addresses: Sequence[int], stream: int) -> None:
    arrays = {n: _array_at(at, found.views[n]) for n, at in zip(order, addresses, strict=True) if n in found.views}
    # The backward computes all again, since rounded saved values would not equal the float64 ones that it compares.
    op = _whole_gradient(found.call.op) if found.stage == "backward" else found.op
    inputs = {tensor.name: arrays[tensor.name] for tensor in op.inputs if tensor.name in arrays}
    for name, value in run_op(op, inputs, found.values, found.views, str(found.variant.real)).items():
        array = arrays[found.op.inplace.get(name, name)]
        with np.errstate(over="ignore"):
            stored = np.clip(value, *integer_range(array.dtype.name)) if array.dtype.kind in "iu" else value
            stored = saturated(array.dtype.name, value) if array.dtype.name in FLOAT8S else stored
            array[...] = np.reshape(stored, array.shape)


def _array_at(address: int, view: View) -> Any:
    """A NumPy array over host memory that another array owns."""
    start, stop = byte_range(view)
    if start == stop:
        return np.empty(view.shape, numpy_dtype(view.dtype))
    memory = memoryview((ctypes.c_ubyte * (stop - start)).from_address(address + start))
    return np.ndarray(view.shape, numpy_dtype(view.dtype), memory, -start, [s * item_size(view) for s in view.strides])
