"""Makes an op at home in PyTorch: allocation, autograd and tracers.

A generated file carries the definitions that its op uses, so these use only PyTorch's public names, and what only some
ops need is a subclass of `TorchOp`. `declarations.torch_arguments` picks them.

`planner.settle(params)` checks the params. `planner.plan(stage, views, params, wanted)` gives the results that the
forward, training or backward stage has to allocate, and a function from a device to the `Step`, which launches on the
given tensors, then the results, then the workspace. A float param that came as a tensor is among the views, under its
own name, and its entry in `params` then means nothing. `params[FLOAT_OUTPUTS]`, if there, is the dtype of the `float`
outputs and of their gradients.
"""

import functools
import operator
import warnings
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from codegen.errors import CallError
from codegen.host.overlap import overlap_check
from codegen.host.params import FLOAT_OUTPUTS
from codegen.host.views import Step, View, dense_strides

Names = tuple[str, ...]
Params = Mapping[str, Any]
Tensors = Sequence[Any]  # None for one that is absent
Results = tuple[Names, list[torch.Tensor]]  # the names, and the tensors with any workspace after them
Run = Callable[..., Results]
Plan = tuple[Mapping[str, View], Callable[[torch.device], Step]]

PLAIN_TYPES = frozenset([torch.Tensor, torch.nn.Parameter, type(None)])


def view_of(name: str, tensor: torch.Tensor) -> View:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise CallError(f"{name} must be a plain strided tensor, not a sparse, nested or lazily negated one")
    return View(tuple(tensor.shape), tensor.stride(), str(tensor.dtype).removeprefix("torch."))


def in_memory(t: Any) -> Any:
    """A clone if its values are not in its memory. Autograd makes zeros that have none, and negates by a flag."""
    return t.clone() if t is not None and (t.is_neg() or t.data_ptr() == t.storage_offset() * t.itemsize) else t


def by_name(names: Sequence[str], tensors: Tensors) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in zip(names, tensors, strict=False) if tensor is not None}


class TorchOp:
    """Tracers see an operator whose `name` outlives tuning, and whose argument `build` keeps their caches apart."""

    def __init__(
        self, build: str, planner: Any, name: str, inputs: Names, outputs: Names, params: Params, gradients: Names = ()
    ) -> None:
        self.build, self.settle, self.plan, self.outputs = build, planner.settle, planner.plan, outputs
        self.params, self.names, self.gradients = params, (*inputs, *params), [*map(inputs.index, gradients)]
        self.count, self.remembered = len(outputs), functools.lru_cache(2048)(lambda *key: [])
        if not hasattr(torch.ops.codegen, name):
            self.register(f"codegen::{name}", [f"Tensor? t{at}" for at in range(len(self.names))])
        self.operator = getattr(torch.ops.codegen, name)
        vars(self.operator).setdefault("builds", {}).update({build: self, "newest": self})

    def register(self, name: str, tensors: list[str]) -> None:
        def serve(method: str, build: str, *args: Any) -> Any:
            params = {k: tuple(v) if isinstance(v, list) else v for k, v in zip(self.params, args, strict=False)}
            op = self.operator.builds.get(build, self.operator.builds["newest"])
            return getattr(op, method)(params, *args[len(params) :])

        head = ", ".join(["str build", *[f"{kind} p{at}" for at, kind in enumerate(self.params.values())]])
        torch.library.define(name, f"({', '.join([head, *tensors])}) -> Tensor[]")
        torch.library.define(f"{name}.launch", f"({head}, str stage, str names, Tensor[] read, Tensor(a!)[] out) -> ()")
        torch.library.impl(name, "CompositeImplicitAutograd", functools.partial(serve, "compose"))
        torch.library.impl(f"{name}.launch", "CompositeExplicitAutograd", functools.partial(serve, "launch"))
        torch.library.impl(f"{name}.launch", "Meta", lambda *args: None)

    def __call__(self, tensors: Tensors, params: Params) -> Any:
        if self.is_eager(tensors) and not (params and any(hasattr(v, "shape") for v in params.values())):
            return self.collect(tensors, self.apply(self.run, tensors, params))
        params = self.settle(params)
        held = {k: v for k, v in params.items() if not isinstance(v, (int, float, str, tuple))}
        for name, tensor in {**by_name(self.names, tensors), **held}.items():
            if not isinstance(tensor, torch.Tensor):
                raise CallError(f"{name} must be a PyTorch tensor, not {type(tensor).__name__}")
        eager = self.is_eager([*tensors, *held.values()])
        read = {k: held.pop(k).item() for k in [*held] if eager and held[k].is_cpu}
        tensors, params = (*tensors, *[held.get(k) for k in params]), {**params, **read, **dict.fromkeys(held, 0.0)}
        y = self.apply(self.run, tensors, params) if eager else self.operator(self.build, *params.values(), *tensors)
        return self.collect(tensors, y)

    def is_eager(self, tensors: Tensors) -> bool:
        traced = torch.compiler.is_dynamo_compiling() or torch.jit.is_tracing() or get_proxy_mode()  # type: ignore[attr-defined, no-untyped-call]
        return not traced and PLAIN_TYPES.issuperset(map(type, tensors))

    def collect(self, tensors: Tensors, fresh: Tensors) -> Any:
        return fresh[0]

    def compose(self, params: Params, *tensors: Any) -> Sequence[Any]:
        return self.apply(self.trace, tensors, params)[: self.count]

    def apply(self, run: Run, tensors: Tensors, params: Params) -> Sequence[Any]:
        tracks = torch.is_grad_enabled()
        for at in self.gradients:  # `Node` refuses a tangent, so it is not lost
            if (x := tensors[at]) is not None and ((tracks and x.requires_grad) or unpack_dual(x)[1] is not None):  # type: ignore[no-untyped-call]
                return Node.apply(functools.partial(self.forward, run, params), *tensors)  # type: ignore[no-any-return, no-untyped-call]
        return run("forward", self.names, tensors, params)[1]

    def forward(self, run: Run, params: Params, ctx: Any, tensors: Tensors, before: Tensors = ()) -> Tensors:
        names, fresh = run("training", self.names, tensors, params)
        names = *self.names[: len(tensors)], *names[self.count :]
        params = {k: tuple(v) if isinstance(v, list) else v for k, v in params.items()}
        needed = [names[at] for at in self.gradients if ctx.needs_input_grad[1 + at]]
        ctx.body = functools.partial(self.backward, run, params, (*names, *[f"d_{y}" for y in self.outputs]), needed)
        ctx.save_for_backward(*[*(before or tensors), *fresh[self.count :]][: len(names)])
        ctx.set_materialize_grads(False)
        return tuple(fresh[: self.count])

    def backward(self, run: Run, params: Params, names: Names, needed: list[str], ctx: Any, tensors: Tensors) -> Any:
        upstream, wanted = by_name(self.outputs, tensors[-len(self.outputs) :]), tuple(f"d_{name}" for name in needed)
        found = by_name(*run("backward", names, tensors, params, wanted)) if upstream and wanted else {}
        return tuple(found.get(f"d_{name}") for name in self.names)

    def run(self, stage: str, names: Names, tensors: Tensors, params: Params, wanted: Names = ()) -> Results:
        """Launches a stage. A call like an earlier one only allocates and launches."""
        try:
            tensors = [*map(in_memory, tensors)]
            key = [t is None or (t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % 16) for t in tensors]
        except RuntimeError:
            key = []  # `view_of` will say which tensor is at fault
        if not (prepared := self.remembered(stage, names, wanted, repr(params) if params else "", *key)):
            prepared[:] = self.prepare(stage, by_name(names, tensors), params, wanted)
        results, allocators, launch = prepared
        fresh = [*map(operator.call, allocators)]
        if not (fresh and hasattr(fresh[0], "fake_mode")):
            launch([t for t in tensors if t is not None] + fresh)
        return results, fresh

    def prepare(self, stage: str, given: Mapping[str, Any], params: Params, wanted: Names) -> tuple[Any, ...]:
        views = {name: View(*view_of(name, t)[:3], t.data_ptr() % 16) for name, t in given.items()}
        device = next((t.device for t in given.values()), torch.get_default_device())
        if strays := [f"{name} is on {t.device}" for name, t in given.items() if t.device != device]:
            raise CallError(f"{next(iter(given))} is on {device}, but {strays[0]}")
        results, step_on = self.plan(stage, views, self.settle(params), wanted)
        workspace, launch, _ = Step({}, lambda tensors: None) if device.type == "meta" else step_on(device)
        return tuple(results), [self.allocator(v, device) for v in (*results.values(), *workspace.values())], launch

    def allocator(self, v: View, device: torch.device) -> Callable[[], torch.Tensor]:
        return functools.partial(torch.empty_strided, v.shape, v.strides, dtype=getattr(torch, v.dtype), device=device)

    def trace(self, stage: str, names: Names, tensors: Tensors, params: Params, wanted: Names = ()) -> Results:
        """As `run`, for tensors that may have no data. A float that varies goes in a tensor, to compile only once."""
        read = by_name(names, tensors)
        views, _ = self.plan(stage, {name: view_of(name, t) for name, t in read.items()}, params, wanted)
        device = next((t.device for name, t in read.items() if name not in params), torch.get_default_device())
        out = {name: TorchOp.allocator(self, view, device)() for name, view in views.items()}
        floats: Params = {k: v for k, v in params.items() if isinstance(v, torch.SymFloat)}
        read |= {k: torch.ones((), dtype=torch.float64, device="cpu") * v for k, v in floats.items()}
        self.send(stage, [0.0 if k in floats else v for k, v in params.items()], read, out)
        return tuple(out), [*out.values()]

    def send(self, stage: str, values: list[Any], read: dict[str, Any], out: dict[str, Any]) -> None:
        if out:
            self.operator.launch(self.build, *values, stage, " ".join(read | out), [*read.values()], [*out.values()])

    def launch(self, params: dict[str, Any], stage: str, names: str, read: list[Any], out: list[Any]) -> None:
        given = by_name(names.split(), read + out)
        params |= {name: given.pop(name).item() for name in params if name in given and given[name].is_cpu}
        self.run(stage, tuple(given), [*given.values()], params)


class Node(torch.autograd.Function):
    """A pass in autograd's graph. A backward stands there too, so that a second derivative is never silently zero."""

    @staticmethod
    def forward(ctx: Any, body: Callable[[Any, Tensors], Any], *tensors: Any) -> Any:
        return body(ctx, tensors)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        if not hasattr(ctx, "body"):
            raise RuntimeError("a generated op has no second derivative")
        tensors = *ctx.saved_tensors, *upstream
        return None, *(Node.apply(ctx.body, *tensors) if torch.is_grad_enabled() else ctx.body(ctx, tensors))  # type: ignore[no-untyped-call]


def mixed(*parts: type[TorchOp]) -> type[TorchOp]:
    return type("MixedOp", parts, {})


class SeveralOutputs(TorchOp):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.pack: Any = namedtuple("Outputs", self.outputs, rename=True)  # type: ignore[misc]

    def collect(self, tensors: Tensors, fresh: Tensors) -> Any:
        return self.pack(*fresh[: len(self.outputs)])


def allow_atomics(what: str) -> None:
    if torch.are_deterministic_algorithms_enabled():
        message = f"{what} adds with atomics: not deterministic"
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=3)


class Atomics(TorchOp):
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.plan = functools.partial(self.plan_checked, self.plan, named["name"].rpartition("_")[0])

    def plan_checked(self, plan: Callable[..., Plan], name: str, stage: str, *call: Any) -> Plan:
        results, step_on = plan(stage, *call)

        def checked_on(device: torch.device) -> Step:
            def launch(tensors: Tensors) -> None:
                allow_atomics(f"the {stage} pass of {name}")
                step.launch(tensors)

            step = step_on(device)
            return Step(step.workspace, launch, True) if step.atomic else step

        return results, checked_on


class Repeats(TorchOp):
    """`repeats` gives, for an input, the output or the other input that has the same gradient."""

    def __init__(self, *arguments: Any, repeats: Mapping[str, str], **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.repeats = repeats

    def backward(self, run: Run, params: Params, names: Names, needed: list[str], ctx: Any, tensors: Tensors) -> Any:
        known, upstream = by_name(names, tensors), by_name(self.outputs, tensors[-len(self.outputs) :])
        forms = {name: (t.dtype, t.stride()) for name, t in ({k: known[k] for k in needed} | upstream).items()}
        shared = {name: source for name, source in self.repeats.items() if forms.get(name, 0) == forms.get(source)}
        own = super().backward(run, params, names, [name for name in needed if name not in shared], ctx, tensors)
        found = by_name(self.names, own) | upstream
        return tuple(found.get(shared.get(name, name)) for name in self.names)


class Unlisted(TorchOp):
    """`unlisted` gives the outputs that vary smoothly with each input that has no gradient.

    The launch is what raises, since `torch.compile` traces a backward that may never run.
    """

    def __init__(self, *arguments: Any, unlisted: Mapping[str, Names], **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.unlisted, self.plan = unlisted, functools.partial(self.plan_refusal, self.plan)
        self.gradients += map(self.names.index, unlisted)

    def backward(self, run: Run, params: Params, names: Names, needed: list[str], ctx: Any, tensors: Tensors) -> Any:
        used = by_name(self.outputs, tensors[-len(self.outputs) :]).keys()
        needed = [name for name in needed if used & self.unlisted.get(name, used)]
        return super().backward(run, params, names, needed, ctx, tensors)

    def plan_refusal(
        self, plan: Callable[..., Plan], stage: str, views: Mapping[str, View], params: Params, wanted: Names
    ) -> Plan:
        def refuse(device: torch.device) -> Step:
            raise RuntimeError(
                f"{asked[0]} requires a gradient, but the op has none for it: "
                f"list it under `backward:` in the spec, or pass {asked[0]}.detach()"
            )

        if not (asked := [name for name in self.unlisted if f"d_{name}" in (*wanted, *views)]):
            return plan(stage, views, params, wanted)
        inputs = {name: views[name.removeprefix("d_")] for name in wanted}
        return {name: View(v.shape, dense_strides(v.shape), v.dtype) for name, v in inputs.items()}, refuse


def under_autocast(tensor: Any) -> bool:
    """As in PyTorch's own ops, float64 stays as it is."""
    if tensor is None or tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return False
    return torch.amp.is_autocast_available(tensor.device.type) and torch.is_autocast_enabled(tensor.device.type)


class Autocast(TorchOp):
    """The `narrowed` inputs take autocast's type. If it applies to the first of `widening`, outputs are float32."""

    def __init__(self, *arguments: Any, narrowed: Names = (), widening: Names = (), **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.narrowed, self.widening = [*map(self.names.index, narrowed)], [*map(self.names.index, widening)]
        self.plan = functools.partial(self.plan_widened, self.plan)

    def apply(self, run: Run, tensors: Tensors, params: Params) -> Sequence[Any]:
        if torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu"):
            tensors = [*tensors]
            for at in self.narrowed:
                if under_autocast(tensors[at]):
                    tensors[at] = tensors[at].to(torch.get_autocast_dtype(tensors[at].device.type))
            if under_autocast(next((tensors[at] for at in self.widening if tensors[at] is not None), None)):
                run = functools.partial(self.run_widened, run)
        return super().apply(run, tensors, params)

    def run_widened(self, run: Run, stage: str, *call: Any) -> Results:
        """The stage's name carries this to the backward and through a compiled graph, where autocast is off."""
        return run(f"{stage} float32", *call)

    def plan_widened(
        self, plan: Callable[..., Plan], stage: str, views: Mapping[str, View], params: Params, wanted: Names
    ) -> Plan:
        stage, _, dtype = stage.partition(" ")
        return plan(stage, views, {**params, FLOAT_OUTPUTS: dtype} if dtype else params, wanted)


class InPlace(TorchOp):
    """`inplace` gives the input that an output overwrites. The other outputs are the operator's results.

    A `detached` output sends no gradient back, unless one of the inputs that are listed with it requires one.
    """

    def __init__(
        self, *arguments: Any, inplace: Mapping[str, str], detached: Mapping[str, Names] | None = None, **named: Any
    ) -> None:
        self.inplace, self.detached = inplace, detached or {}
        self.overwritten = {output: named["inputs"].index(source) for output, source in inplace.items()}
        super().__init__(*arguments, **named)
        self.plan = functools.partial(self.plan_guarded, self.plan)
        fresh = [name for name in self.outputs if name not in inplace]
        self.places = [self.overwritten[y] if y in inplace else fresh.index(y) - len(fresh) for y in self.outputs]
        self.outputs, self.count = (*fresh, *inplace), len(fresh)

    def register(self, name: str, tensors: list[str]) -> None:
        for at in self.overwritten.values():
            tensors[at] = f"Tensor(a{at}!)? t{at}"
        super().register(name, tensors)

    def is_eager(self, tensors: Tensors) -> bool:
        """With nothing to allocate, `run` would not notice a fake mode."""
        return super().is_eager(tensors) and type(torch.empty(0)) is torch.Tensor

    def collect(self, tensors: Tensors, fresh: Tensors) -> Any:
        known = [*tensors, *fresh[: self.count]]
        return super().collect(tensors, [known[at] for at in self.places])

    def apply(self, run: Run, tensors: Tensors, params: Params) -> Sequence[Any]:
        for at in self.overwritten.values() if torch.is_grad_enabled() else ():
            if getattr(tensors[at], "requires_grad", False):
                raise CallError(f"{self.names[at]} is overwritten, so it has no gradient; call under torch.no_grad()")
        return super().apply(run, tensors, params)

    def run(self, stage: str, names: Names, tensors: Tensors, params: Params, wanted: Names = ()) -> Results:
        self.refuse_lazy(stage, names, tensors)
        return super().run(stage, names, tensors, params, wanted)

    def refuse_lazy(self, stage: str, names: Names, tensors: Tensors) -> None:
        """Of such a tensor, only a clone would be overwritten."""
        for name in () if stage.startswith("backward") else self.inplace.values():
            t: Any = tensors[names.index(name)] if name in names else None
            is_strided = t is not None and t.layout == torch.strided and not t.is_nested
            if is_strided and in_memory(t) is not t and t.numel() and not t.is_meta:
                raise CallError(f"{name} is overwritten, but is a lazy zero or negation; pass a clone")

    def forward(self, run: Run, params: Params, ctx: Any, tensors: Tensors, before: Tensors = ()) -> Tensors:
        dirty, needs = self.overwritten.values(), dict(zip(self.names, ctx.needs_input_grad[1:], strict=False))
        before = [tensor.clone() if at in dirty else tensor for at, tensor in enumerate(tensors)]
        detached = [output for output, inputs in self.detached.items() if not any(map(needs.get, inputs))]
        ctx.mark_dirty(*[tensors[at] for at in dirty])
        ctx.mark_non_differentiable(*[tensors[self.overwritten[output]] for output in detached])
        return *super().forward(run, params, ctx, tensors, before), *[tensors[at] for at in dirty]

    def send(self, stage: str, values: list[Any], read: dict[str, Any], out: dict[str, Any]) -> None:
        overwritten = {name: read.pop(name) for name in self.inplace.values() if stage != "backward"}
        super().send(stage, values, read, overwritten | out)

    def plan_guarded(self, plan: Callable[..., Plan], stage: str, views: Mapping[str, View], *call: Any) -> Plan:
        results, step_on = plan(stage, views, *call)

        def guarded_on(device: torch.device) -> Step:
            def launch(tensors: Tensors) -> None:
                check([*map(torch.Tensor.data_ptr, tensors)])
                torch.autograd.graph.increment_version([*map(tensors.__getitem__, slots)])
                step.launch(tensors)

            step, check = step_on(device), overlap_check(views, self.inplace.values())
            slots = [*map([*views].index, self.inplace.values())]
            return Step(step.workspace, launch, step.atomic)

        return results, step_on if stage == "backward" else guarded_on
