"""A loaded op on PyTorch tensors: the glue that generated files carry too, with a fast path and with transforms."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad

from codegen.errors import CallError
from codegen.host import torch_glue
from codegen.host.cache import Cache
from codegen.host.call import settle
from codegen.host.declarations import torch_parts
from codegen.host.params import FLOAT_OUTPUTS
from codegen.host.torch_glue import (
    PLAIN_TYPES,
    Atomics,
    Autocast,
    InPlace,
    Names,
    Node,
    Params,
    Plan,
    Results,
    Run,
    Tensors,
    TorchOp,
    by_name,
    in_memory,
    mixed,
)
from codegen.host.views import Step, View
from codegen.ir.walk import allow_deep_recursion
from codegen.runtime import transforms
from codegen.runtime.arrays import TORCH, gpu_number
from codegen.runtime.derived import DerivedOps
from codegen.runtime.planner import Planner

_LOW_ADDRESS = 2**40  # a tensor without memory has only its offset for an address
_PLAIN_PARAMS = frozenset([bool, int, float, str, tuple, list, type(None)])
_is_compiling = torch.compiler.is_dynamo_compiling
_dispatch_modes, _is_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing
_any_autocast, _is_grad_enabled = torch._C._is_any_autocast_enabled, torch.is_grad_enabled
_in_transform = torch._C._are_functorch_transforms_active


class _TorchPlanner:
    """A `Planner` with the interface that `torch_glue` asks for."""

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


class _FastPath(TorchOp):
    """The eager calls of `TorchOp` with less host overhead, through private PyTorch APIs that a file must not use."""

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
                for each in params.items():
                    _refuse_transformed(*each)
                return super().__call__(tensors, params)
        apply = self.apply if self.casts and _any_autocast() else self.apply_as_given
        return self.collect(tensors, apply(self.run, tensors, params))

    def run(self, stage: str, names: Names, tensors: Tensors, params: Params, wanted: Names = ()) -> Results:
        """Unlike `TorchOp.run`, it need not look for fake tensors, since `is_eager` is false in any dispatch mode."""
        key: list[Any] = [stage, names, wanted, repr(params) if params else ""]
        present = []
        try:
            for t in tensors:
                if t is None:
                    key.append(None)
                    continue
                if (address := t.data_ptr()) < _LOW_ADDRESS or t.is_neg():
                    if isinstance(self, InPlace):
                        self.refuse_lazy(stage, names, tensors)
                    address = (t := in_memory(t)).data_ptr()
                key.append((t.shape, t.stride(), t.dtype, t.device, address & 15))
                present.append(t)
        except RuntimeError:
            key = []  # `view_of` will say which tensor is at fault
        if not (prepared := self.prepared.get(call := tuple(key))):
            given = by_name(names, [*map(in_memory, tensors)] if key else tensors)
            prepared = self.prepared.keep(call, self.prepare(stage, given, params, wanted))
        results, allocators, launch = prepared
        count = len(present)
        for allocate in allocators:
            present.append(allocate())
        launch(present)
        return results, present[count:]

    def is_eager(self, tensors: Tensors) -> bool:
        traced = _is_compiling() or _dispatch_modes() or _is_tracing()
        return not traced and PLAIN_TYPES.issuperset(map(type, tensors))


class _Transformable(TorchOp):
    """Sends forward mode, `torch.func` and higher derivatives to `transforms`. It has to be the last of the mixins."""

    def __init__(self, build: str, planner: _TorchPlanner, *arguments: Any, **named: Any) -> None:
        super().__init__(build, planner, *arguments, **named)
        self.ops = DerivedOps(planner.planner)

    def apply(self, run: Run, tensors: Tensors, params: Params) -> Sequence[Any]:
        if (_in_transform() or forward_ad._current_level >= 0) and _is_transformed(tensors):
            step = self.step(run, params, by_name(self.names, tensors))
            transforms.refuse_in_place(step.op)
            return [*step.run().values()]
        for at in self.gradients if _is_grad_enabled() else ():
            if (each := tensors[at]) is not None and each.requires_grad:
                return _Node.apply(functools.partial(self.forward, run, params), *tensors)  # type: ignore[no-any-return, no-untyped-call]
        return run("forward", self.names, tensors, params)[1]

    def step(self, run: Run, params: Params, given: dict[str, torch.Tensor]) -> transforms.Step:
        if _is_traced(run):
            raise RuntimeError(f"while it is traced, {self.ops.planner.spec.name} {transforms.ONLY_GRADIENTS}")
        settings = {**self.settle(params), **({FLOAT_OUTPUTS: "float32"} if _is_widened(run) else {})}
        return transforms.Step(self.ops, self.ops.root(given, settings), settings, given)

    def recorded_backward(self, ctx: Any, tensors: Tensors) -> Tensors:
        """Runs the backward as a `transforms.Step`, so that it can itself be differentiated and mapped."""
        if _is_compiling():  # a break in the graph, so that the compiler itself is not traced
            return torch.compiler.disable(self.recorded_backward)(ctx, tensors)  # type: ignore[no-any-return, no-untyped-call]
        run, params, names, needed = ctx.body.args
        given, upstream = by_name(names, tensors), by_name(self.outputs, tensors[-len(self.outputs) :])
        is_transformed = _is_transformed(tensors)
        if _is_traced(run) and not is_transformed:
            return Node.apply(ctx.body, *tensors)  # type: ignore[no-any-return, no-untyped-call]
        step = self.step(run, params, {name: given[name] for name in self.names if name in given})
        if is_transformed:
            transforms.refuse_in_place(step.op)
            return [*map(step.pulled_back(upstream, needed).get, self.names)]
        with torch.no_grad():  # from what the forward saved
            known = by_name(self.names, ctx.body(ctx, tensors))
        return [*map(step.with_gradients(upstream, known).get, self.names)]


class _Node(Node):
    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        tensors = *ctx.saved_tensors, *upstream
        if _is_grad_enabled() or _in_transform() or forward_ad._current_level >= 0:
            return None, *ctx.body.func.__self__.recorded_backward(ctx, tensors)
        return None, *ctx.body(ctx, tensors)


def _is_widened(run: Run) -> bool:
    """Whether autocast makes the outputs float32. `Autocast.apply` then wraps the run in a `partial`."""
    return isinstance(run, functools.partial)


def _is_traced(run: Any) -> bool:
    return (run.args[0] if _is_widened(run) else run).__func__ is TorchOp.trace


def _is_transformed(tensors: Tensors) -> bool:
    return _in_transform() or any(map(_has_tangent, tensors))


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None  # type: ignore[no-untyped-call]


def _refuse_transformed(name: str, param: object) -> None:
    """A param's tangent or batch would be lost when it is read."""
    if isinstance(param, torch.Tensor) and (
        torch._C._functorch.is_functorch_wrapped_tensor(param) or _has_tangent(param)
    ):
        raise CallError(f"{name} is a param, so no transform can reach it; make it an input, or pass a number")


@functools.cache
def _compiler_version() -> str:
    """A hash of this package's sources, since a checkout changes while its version number stays."""
    sources = sorted(Path(torch_glue.__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@allow_deep_recursion
def torch_op(planner: Planner, on_device: Names) -> TorchOp:
    spec = planner.spec
    names, arguments = torch_parts(spec)
    build = repr((_compiler_version(), spec.params, spec.blocks, planner.target, planner.emulate, planner.tuned))
    # `Atomics` is always mixed in. It costs a pass without atomics nothing, and ruling them out takes every gradient.
    glue = mixed(_FastPath, *[getattr(torch_glue, name) for name in names], Atomics, _Transformable)
    return glue(hashlib.sha256(build.encode()).hexdigest()[:12], _TorchPlanner(planner, on_device), **arguments)
