"""Makes an op at home in PyTorch: allocation, autograd, `torch.compile`, and the rules for working in place."""

import functools
import warnings
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from codegen.errors import CallError
from codegen.host.cache import Cache
from codegen.host.overlap import overlap_check
from codegen.host.views import View

Tensors = Sequence[torch.Tensor | None]

Results = tuple[tuple[str, ...], list[torch.Tensor]]  # the names, and the tensors with any workspace after them

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


class Step(NamedTuple):
    """A pass that is ready to launch on its given tensors, then its results, then its workspace."""

    workspace: Mapping[str, View]
    launch: Callable[[list[torch.Tensor]], None]
    atomic: bool = False


def view_of(name: str, tensor: torch.Tensor) -> View:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise CallError(f"{name} must be a plain strided tensor, not a sparse, nested or lazily negated one")
    return View(tuple(tensor.shape), tensor.stride(), str(tensor.dtype).removeprefix("torch."))


def allocator(view: View, device: torch.device) -> Callable[[], torch.Tensor]:
    dtype = getattr(torch, view.dtype)
    if device.type == "cuda" and torch.cuda.device_count() == 1:
        # Inductor's own allocation skips the dispatcher, and can only use the current device.
        empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        return functools.partial(empty, view.shape, view.strides, dtype)
    return functools.partial(torch.empty_strided, view.shape, view.strides, dtype=dtype, device=device)


def device_of(tensors: Mapping[str, torch.Tensor]) -> torch.device:
    first = next(iter(tensors), None)
    for name, tensor in tensors.items():
        if first and tensor.device != tensors[first].device:
            raise CallError(f"{first} is on {tensors[first].device}, but {name} is on {tensor.device}")
    return tensors[first].device if first else torch.get_default_device()


def allow_atomics(what: str) -> None:
    if torch.are_deterministic_algorithms_enabled():
        message = f"{what} adds with atomics: not deterministic"
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=3)


def by_name(names: Sequence[str], tensors: Tensors) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in zip(names, tensors, strict=True) if tensor is not None}


class TorchOp:
    """`planner.settle(params)` checks the params. `planner.plan(stage, views, params, wanted)` gives the results that
    the forward, training or backward stage has to allocate, and a function from a device to the `Step`.
    """

    def __init__(
        self,
        name: str,  # to PyTorch, so it must change whenever the op does
        planner: Any,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        params: Mapping[str, str],  # their types in an operator's schema
        differentiable: tuple[str, ...] = (),
        inplace: Mapping[str, str] | None = None,
        repeats: Mapping[str, str] | None = None,  # for an input, the tensor that has the same gradient
        detached: tuple[str, ...] = (),  # the outputs in place that send no gradient back
    ) -> None:
        self.name, self.planner, self.inputs, self.outputs, self.params = name, planner, inputs, outputs, params
        self.differentiable = [inputs.index(each) for each in differentiable]
        self.overwritten = {output: inputs.index(source) for output, source in (inplace or {}).items()}
        self.repeats, self.detached = repeats or {}, [self.overwritten[name] for name in detached]
        self.pack: Any = namedtuple("Outputs", outputs, rename=True)  # type: ignore[misc]
        self.prepared: Cache[Any] = Cache()
        if not hasattr(torch.ops.codegen, name):
            self._register()
        self.operator = getattr(torch.ops.codegen, name).default
        self.launch_operator = getattr(torch.ops.codegen, f"{name}_launch").default

    def _register(self) -> None:
        """A tracer looks into the first operator, where it finds allocations, autograd and the opaque second one."""
        tensors = [f"Tensor{f'(a{at}!)' * (at in self.overwritten.values())}? t{at}" for at in range(len(self.inputs))]
        params = [f"{kind} p{at}" for at, kind in enumerate(self.params.values())]

        def named(values: Sequence[Any]) -> dict[str, Any]:
            return {name: tuple(v) if isinstance(v, list) else v for name, v in zip(self.params, values, strict=True)}

        def call(*args: Any) -> list[torch.Tensor]:
            results = self.apply(self.trace, args[: len(tensors)], named(args[len(tensors) :]))
            return [result for name, result in zip(self.outputs, results, strict=True) if name not in self.overwritten]

        def launch(stage: str, names: str, read: list[Any], written: list[Any], *values: Any) -> None:
            self.run(stage, tuple(names.split()), read + written, named(values))

        name, launched = f"codegen::{self.name}", ["str stage, str names, Tensor[] read, Tensor(a!)[] written", *params]
        torch.library.define(name, f"({', '.join(tensors + params)}) -> Tensor[]")
        torch.library.impl(name, "CompositeImplicitAutograd", call)
        torch.library.define(f"{name}_launch", f"({', '.join(launched)}) -> ()")
        torch.library.impl(f"{name}_launch", "CompositeExplicitAutograd", launch)
        torch.library.impl(f"{name}_launch", "Meta", lambda *args: None)

    def __call__(self, tensors: Tensors, params: Mapping[str, Any]) -> Any:
        results = self.apply(self.run, tensors, params) if is_eager(tensors) else self._dispatch(tensors, params)
        return results[0] if len(results) == 1 else self.pack(*results)

    def _dispatch(self, tensors: Tensors, params: Mapping[str, Any]) -> Sequence[Any]:
        for name, tensor in by_name(self.inputs, tensors).items():
            if not isinstance(tensor, torch.Tensor):
                raise CallError(f"{name} must be a PyTorch tensor, not {type(tensor).__name__}")
        return self.collect(tensors, self.operator(*tensors, *self.planner.settle(params).values()))

    def apply(self, run: Callable[..., Any], tensors: Tensors, params: Mapping[str, Any]) -> Sequence[Any]:
        # Under forward-mode differentiation the Function refuses, where a tangent would otherwise be lost.
        for at in self.differentiable if torch.is_grad_enabled() else ():
            if (each := tensors[at]) is not None and (each.requires_grad or forward_ad._current_level >= 0):
                return Forward.apply(self, run, params, *tensors)  # type: ignore[no-any-return, no-untyped-call]
        return self.collect(tensors, run("forward", self.inputs, tensors, params)[1])

    def collect(self, tensors: Tensors, fresh: list[torch.Tensor]) -> list[Any]:
        """The outputs, which come first among a forward's results."""
        return fresh[: len(self.outputs)]

    def run(
        self,
        stage: str,
        names: tuple[str, ...],
        tensors: Tensors,
        params: Mapping[str, Any],
        wanted: tuple[str, ...] = (),
    ) -> Results:
        """Launches a stage. A call like an earlier one only allocates and launches."""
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
            for name, tensor in by_name(names, tensors).items():
                view_of(name, tensor)
            raise
        if not (prepared := self.prepared.get(signature := tuple(key))):
            prepared = self.prepared.keep(signature, self._prepare(stage, by_name(names, tensors), params, wanted))
        results, allocators, launch, atomic = prepared
        if atomic:
            allow_atomics(f"the {stage} pass of {self.name.rpartition('_')[0]}")
        given = len(present)
        for allocate in allocators:
            present.append(allocate())
        launch(present)
        return results, present[given:]

    def _prepare(
        self, stage: str, given: dict[str, torch.Tensor], params: Mapping[str, Any], wanted: tuple[str, ...]
    ) -> Any:
        views = {name: view_of(name, t)._replace(address=t.data_ptr() % 16) for name, t in given.items()}
        device = device_of(given)
        results, step_on = self.planner.plan(stage, views, self.planner.settle(params), wanted)
        step = Step({}, lambda tensors: None) if device.type == "meta" else self.guard(stage, views, step_on(device))
        allocators = [allocator(view, device) for view in (*results.values(), *step.workspace.values())]
        return tuple(results), allocators, step.launch, step.atomic

    def guard(self, stage: str, views: Mapping[str, View], step: Step) -> Step:
        return step

    def trace(
        self,
        stage: str,
        names: tuple[str, ...],
        tensors: Tensors,
        params: Mapping[str, Any],
        wanted: tuple[str, ...] = (),
    ) -> Results:
        """As `run`, for tensors that may have no data and symbolic sizes. The params are checked already."""
        read = by_name(names, tensors)
        views, _ = self.planner.plan(stage, {name: view_of(name, t) for name, t in read.items()}, params, wanted)
        device = device_of(read)
        results = {
            name: torch.empty_strided(v.shape, v.strides, dtype=getattr(torch, v.dtype), device=device)
            for name, v in views.items()
        }
        sources = [self.inputs[at] for at in self.overwritten.values() if stage != "backward"]
        written = {name: read.pop(name) for name in sources} | results
        order = " ".join([*read, *written])
        self.launch_operator(stage, order, [*read.values()], [*written.values()], *params.values())
        return tuple(results), list(results.values())


def is_eager(tensors: Tensors) -> bool:
    """Whether the tensors hold data, and no tracer is watching."""
    if torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack():
        return False
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES and tensor is not None:
            return False
    return not torch._C._is_tracing()


class AutocastOp(TorchOp):
    """An op with a matrix product. As in PyTorch's own, float64 stays as it is."""

    def __init__(self, *arguments: Any, autocast: tuple[str, ...], **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.autocast = [self.inputs.index(each) for each in autocast]

    def apply(self, run: Callable[..., Any], tensors: Tensors, params: Mapping[str, Any]) -> Sequence[Any]:
        if torch._C._is_any_autocast_enabled():
            tensors = [as_autocast(t) if at in self.autocast and t is not None else t for at, t in enumerate(tensors)]
        return super().apply(run, tensors, params)


def as_autocast(tensor: torch.Tensor) -> torch.Tensor:
    kind = tensor.device.type
    is_cast = tensor.dtype in (torch.float32, torch.float16, torch.bfloat16) and torch.amp.is_autocast_available(kind)
    return tensor.to(torch.get_autocast_dtype(kind)) if is_cast and torch.is_autocast_enabled(kind) else tensor


class InplaceOp(TorchOp):
    def apply(self, run: Callable[..., Any], tensors: Tensors, params: Mapping[str, Any]) -> Sequence[Any]:
        for at in self.overwritten.values() if torch.is_grad_enabled() else ():
            if getattr(tensors[at], "requires_grad", False):
                raise CallError(f"{self.inputs[at]} is overwritten, so it has no gradient; call under torch.no_grad()")
        return super().apply(run, tensors, params)

    def collect(self, tensors: Tensors, fresh: list[torch.Tensor]) -> list[Any]:
        rest = list(fresh)
        return [tensors[self.overwritten[name]] if name in self.overwritten else rest.pop(0) for name in self.outputs]

    def guard(self, stage: str, views: Mapping[str, View], step: Step) -> Step:
        if stage == "backward":
            return step
        sources = [self.inputs[at] for at in self.overwritten.values()]
        check, slots = overlap_check(views, sources), [list(views).index(name) for name in sources]

        def launch(tensors: list[torch.Tensor]) -> None:
            check([tensor.data_ptr() for tensor in tensors])
            torch.autograd.graph.increment_version([tensors[slot] for slot in slots])
            step.launch(tensors)

        return step._replace(launch=launch)


class Forward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: TorchOp, run: Callable[..., Any], params: Mapping[str, Any], *tensors: Any) -> Any:
        dirty = op.overwritten.values()
        before = [tensor.clone() if at in dirty else tensor for at, tensor in enumerate(tensors)]
        names, fresh = run("training", op.inputs, tensors, params)
        saved = {name: tensor for name, tensor in zip(names, fresh, strict=False) if name not in op.outputs}
        ctx.op, ctx.run, ctx.params = op, run, {k: tuple(v) if isinstance(v, list) else v for k, v in params.items()}
        ctx.names = (*op.inputs, *saved, *[f"d_{name}" for name in op.outputs])
        ctx.mark_dirty(*[tensors[at] for at in dirty])
        ctx.mark_non_differentiable(*[tensors[at] for at in op.detached])
        ctx.save_for_backward(*before, *saved.values())
        ctx.set_materialize_grads(False)
        return tuple(op.collect(tensors, fresh))

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        op, tensors = ctx.op, (*ctx.saved_tensors, *upstream)
        needed = {op.inputs[at]: tensors[at] for at in op.differentiable if ctx.needs_input_grad[3 + at]}
        given = by_name(op.outputs, upstream)
        forms = {name: (t.dtype, t.stride()) for name, t in (needed | given).items()} if op.repeats else {}
        shared = {name: source for name, source in op.repeats.items() if forms.get(name, 0) == forms.get(source)}
        wanted = tuple(f"d_{name}" for name in needed if name not in shared)

        def gradients() -> tuple[Any, ...]:
            found = {f"d_{name}": tensor for name, tensor in given.items()}
            if given and wanted:
                found.update(zip(*ctx.run("backward", ctx.names, tensors, ctx.params, wanted), strict=False))
            return tuple(found.get(f"d_{shared.get(name, name)}") for name in op.inputs)

        found = Backward.apply(gradients, *tensors) if torch.is_grad_enabled() else gradients()  # type: ignore[no-untyped-call]
        return None, None, None, *found


class Backward(torch.autograd.Function):
    """Stands in the graph of a gradient, so that a second derivative is never silently zero."""

    @staticmethod
    def forward(ctx: Any, gradients: Callable[[], Any], *tensors: Any) -> Any:
        return gradients()

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        raise RuntimeError("a generated op has no second derivative")
