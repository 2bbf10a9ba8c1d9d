"""A planner behind the PyTorch glue."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad

from codegen.host import torch_glue
from codegen.host.cache import Cache
from codegen.host.call import settle
from codegen.host.declarations import torch_parts
from codegen.host.torch_glue import (
    PLAIN_TYPES,
    Atomics,
    Autocast,
    Names,
    Node,
    Params,
    Plan,
    Results,
    Run,
    Step,
    Tensors,
    TorchOp,
    by_name,
    mixed,
)
from codegen.host.views import View
from codegen.ir.walk import allow_deep_recursion
from codegen.runtime.arrays import TORCH, gpu_number
from codegen.runtime.planner import Planner

_PLAIN_PARAMS = frozenset([bool, int, float, str, tuple, list, type(None)])
_is_compiling = torch.compiler.is_dynamo_compiling
_dispatch_modes, _is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
_any_autocast = torch._C._is_any_autocast_enabled


class _TorchPlanner:
    def __init__(self, planner: Planner, on_device: Names) -> None:
        self.planner, self.on_device = planner, on_device

    def settle(self, params: Params) -> Params:
        return settle(self.planner.spec, params, self.on_device)

    def plan(self, stage: str, views: Mapping[str, View], params: Params, wanted: tuple[str, ...]) -> Plan:
        found, results = self.planner.find(stage, views, params, wanted)

        def step_on(device: torch.device) -> Step:
            number = gpu_number(device)
            workspace, run, atomic = self.planner.runnable(found, [*views, *results], TORCH, number)
            address = torch.Tensor.data_ptr
            stream = int if number is None else functools.partial(torch._C._cuda_getCurrentRawStream, number)
            return Step(workspace, lambda tensors: run([*map(address, tensors)], stream()), atomic)

        return results, step_on


def allocator(view: View, device: torch.device) -> Callable[[], torch.Tensor]:
    dtype = getattr(torch, view.dtype)
    if device.type == "cuda" and torch.cuda.device_count() == 1:
        # Inductor's own allocation skips the dispatcher, and can only use the current device.
        empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        return functools.partial(empty, view.shape, view.strides, dtype)
    return functools.partial(torch.empty_strided, view.shape, view.strides, dtype=dtype, device=device)


class _Quick(TorchOp):
    """The same calls at less cost to the host. A generated file has to be short, and keep to public names."""

    allocator = staticmethod(allocator)  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.prepared: Cache[Any] = Cache()
        self.casts = isinstance(self, Autocast)
        self.apply_as_given = super(Autocast, self).apply if isinstance(self, Autocast) else self.apply

    def __call__(self, tensors: Tensors, params: Params) -> Any:
        if _is_compiling() or _dispatch_modes() or _is_tracing():
            return super().__call__(tensors, params)
        for tensor in tensors:
            if type(tensor) not in PLAIN_TYPES:
                return super().__call__(tensors, params)
        for name in params:
            if type(params[name]) not in _PLAIN_PARAMS:
                return super().__call__(tensors, params)
        apply = self.apply if self.casts and _any_autocast() else self.apply_as_given
        return self.collect(tensors, apply(self.run, tensors, params))

    def run(self, stage: str, names: Names, tensors: Tensors, params: Params, wanted: Names = ()) -> Results:
        """No fake mode is on when this is called, since `is_eager` sees every mode."""
        key: list[Any] = [stage, names, wanted, repr(params) if params else ""]
        present = []
        try:
            for t in tensors:
                if t is None:
                    key.append(None)
                else:
                    key += t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % 16, t.is_neg()
                    present.append(t)
        except RuntimeError:
            key = []  # `view_of` will say which tensor is at fault
        if not (prepared := self.prepared.get(call := tuple(key))):
            prepared = self.prepared.keep(call, self.prepare(stage, by_name(names, tensors), params, wanted))
        results, allocators, launch = prepared
        given = len(present)
        for allocate in allocators:
            present.append(allocate())
        launch(present)
        return results, present[given:]

    def is_eager(self, tensors: Tensors) -> bool:
        traced = _is_compiling() or _dispatch_modes() or _is_tracing()
        return not traced and PLAIN_TYPES.issuperset(map(type, tensors))


class _QuickTangents(TorchOp):
    """As `_Quick`, for what the other parts call through `super`."""

    def apply(self, run: Run, tensors: Tensors, params: Params) -> Sequence[Any]:
        for at in self.gradients if torch.is_grad_enabled() else ():
            if (each := tensors[at]) is not None and (each.requires_grad or forward_ad._current_level >= 0):
                return Node.apply(functools.partial(self.forward, run, params), *tensors)  # type: ignore[no-any-return, no-untyped-call]
        return run("forward", self.names, tensors, params)[1]


@functools.cache
def _compiler_version() -> str:
    """Of the sources, since a checkout changes while its version number stays."""
    sources = sorted(Path(torch_glue.__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@allow_deep_recursion
def torch_op(planner: Planner, on_device: Names) -> TorchOp:
    spec = planner.spec
    names, arguments = torch_parts(spec)
    build = repr((_compiler_version(), spec.params, spec.blocks, planner.target, planner.emulate, planner.tuned))
    # It takes every choice's gradient to know that no pass has atomics, and the check is free for one that has none.
    glue = mixed(_Quick, *[getattr(torch_glue, name) for name in names], Atomics, _QuickTangents)
    return glue(hashlib.sha256(build.encode()).hexdigest()[:12], _TorchPlanner(planner, on_device), **arguments)
