"""Higher derivatives, forward mode and `torch.func`, for a loaded op.

A step is the forward or the backward of an op. Its derivatives and its batch are steps too, of the op's tangent or of
its batch, so transforms nest to any depth. With `J` for the op's Jacobian at `x`:

| Step | Its backward, given `u` | Its tangent, given `t` for `x` and `h` for `g` |
| forward | `J' u` | `J t` |
| backward, `J' g` | `J u` for `g`, and the gradient of `g . J u` for `x` | `J' h`, plus the gradient of `g . J t` |
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.autograd import forward_ad

from codegen.autodiff.adjoint import varying_with
from codegen.autodiff.batch import batched
from codegen.autodiff.tangent import tangent
from codegen.errors import CallError
from codegen.host.torch_glue import Names, Params, by_name, in_memory
from codegen.ir.op import Op
from codegen.ir.walk import allow_deep_recursion
from codegen.runtime.derived import DerivedOps, Wanted

Named = dict[str, torch.Tensor]

ONLY_GRADIENTS = "has only first gradients: no second derivative, forward mode or `torch.func` transform"

_varying_with = functools.lru_cache(maxsize=1024)(allow_deep_recursion(varying_with))


@dataclass(frozen=True, eq=False)
class Step:
    """The forward of `op`, or with `wanted` its backward.

    `given` holds the inputs, the params that are on the device, and for a backward each `d_<output>` that is used.
    """

    ops: DerivedOps
    op: Op
    settings: Params
    given: Named
    wanted: Wanted = None
    known: Named | None = None  # the results, if they are computed already

    @property
    def results(self) -> Names:
        return tuple(tensor.name for tensor in self.op.outputs) if self.wanted is None else self.wanted

    def run(self) -> Named:
        """The outputs, or the gradients by their inputs' names."""
        if not self.results:
            return {}
        found = _Node.apply(replace(self, given={}), _TensorNames(tuple(self.given)), *self.given.values())  # type: ignore[no-untyped-call]
        return dict(zip(self.results, found, strict=True))

    def pulled_back(self, upstream: Named, needed: Collection[str]) -> Named:
        """The vector-Jacobian product: from the gradients of the results, those of the `needed` tensors in `given`."""
        if not upstream:
            return {}
        if self.wanted is None:
            given = self.given | {f"d_{name}": each for name, each in upstream.items()}
            return replace(self, given=given, wanted=self._differentiable(needed, upstream)).run()
        forward, gradients = self._split()
        moved, names = forward._tangent(upstream)
        found = moved.pulled_back(
            {names[y]: g for y, g in gradients.items()}, [x for x in needed if x in forward.given]
        )
        if used := [y for y in gradients if f"d_{y}" in needed]:
            outputs = moved.run()
            found |= {f"d_{y}": outputs[names[y]] for y in used}
        return found

    def with_gradients(self, upstream: Named, known: Named) -> Named:
        """Records `known`, gradients that are computed already, in autograd's graph as this forward's backward."""
        given = self.given | {f"d_{name}": each for name, each in upstream.items()}
        return replace(self, given=given, wanted=tuple(known), known=known).run()

    def pushed_forward(self, tangents: Named) -> Named:
        """The Jacobian-vector product: from the tangents of some of the given tensors, those of the results."""
        if self.wanted is None:
            moved, names = self._tangent({x: tangents[x] for x in self._differentiable(tangents, self.results)})
            outputs = moved.run()
            return {y: outputs[names[y]] for y in self.results if y in names}
        forward, gradients = self._split()
        first = forward.pulled_back({y: tangents[f"d_{y}"] for y in gradients if f"d_{y}" in tangents}, self.wanted)
        moving = {x: each for x, each in tangents.items() if x in forward.given}
        second = forward._curvature(gradients, moving, self.wanted) if moving else {}
        with _outer_tangents():
            return {x: first[x] + second[x] for x in first} if first and second else first or second

    def _curvature(self, gradients: Named, moving: Named, wanted: Names) -> Named:
        """The Hessian-vector product: the tangents of this forward's `wanted` gradients.

        `gradients` are the upstream gradients, which stay fixed, and `moving` the tangents of the inputs.
        """
        if not (self.op.written_backward or self.op.written_calls):  # then the second derivatives are symmetric
            moved, names = self._tangent({x: moving[x] for x in self._differentiable(moving, gradients)})
            return moved.pulled_back({names[y]: g for y, g in gradients.items()}, wanted)
        once, inner = self._tangent({x: torch.zeros_like(self.given[x]) for x in wanted})
        twice, outer = once._tangent(
            {x: moving[x] for x in once._differentiable(moving, [inner[y] for y in gradients])}
        )
        found = twice.pulled_back({outer[inner[y]]: g for y, g in gradients.items()}, [inner[x] for x in wanted])
        return {x: found[inner[x]] for x in wanted}

    def mapped(self, axes: Mapping[str, int], size: int) -> Named:
        """The rule for `vmap`. `axes` gives each mapped tensor's batch axis, and the results have theirs first."""
        given = {name: each.movedim(axes[name], 0) if name in axes else each for name, each in self.given.items()}
        own = () if self.wanted is None else (*self.wanted, *(f"d_{y}" for y in self._split()[1]))
        given |= {name: given[name].expand(size, *given[name].shape) for name in own if name not in axes}
        inputs = tuple(tensor.name for tensor in self.op.inputs if tensor.name in (*axes, *own))
        return replace(self, op=batched(self.op, inputs), given=given).run()

    def _split(self) -> tuple[Step, Named]:
        """A backward's forward, and its upstream gradients by their outputs' names."""
        upstream = {f"d_{tensor.name}": tensor.name for tensor in self.op.outputs}
        inputs = {name: each for name, each in self.given.items() if name not in upstream}
        gradients = {y: self.given[name] for name, y in upstream.items() if name in self.given}
        return replace(self, given=inputs, wanted=None), gradients

    def _tangent(self, tangents: Named) -> tuple[Step, Mapping[str, str]]:
        """The forward of the tangent op, and its names for the tangents of this op's inputs and outputs."""
        refuse_in_place(self.op)
        op, names = tangent(self.op, tuple(tangents))
        with _outer_tangents():
            given = self.given | {names[x]: each.to(self.given[x].dtype) for x, each in tangents.items()}
        return replace(self, op=op, given=given), names

    def _differentiable(self, inputs: Collection[str], outputs: Collection[str]) -> Names:
        """Those of `inputs` that have a gradient. Raises if one of `outputs` varies smoothly with any other."""
        for name in inputs:
            if name not in self.op.differentiable and not _varying_with(self.op, name).isdisjoint(outputs):
                raise RuntimeError(
                    f"{name} requires a gradient or has a tangent, but the op has no derivative for it: "
                    f"list it under `backward:` in the spec, or pass {name}.detach()"
                )
        return tuple(name for name in inputs if name in self.op.differentiable)


def refuse_in_place(op: Op) -> None:
    if op.inplace:
        raise CallError(
            f"{op.name} overwrites {', '.join(op.inplace.values())}, so it has no second derivative, "
            "no forward mode and no `torch.func` transforms"
        )


def _outer_tangents() -> Any:
    """Turns forward mode back on. PyTorch turns it off inside a `jvp` rule, which loses an outer `jvp`'s tangents."""
    return forward_ad._set_fwd_grad_enabled(True)


@dataclass(frozen=True)
class _TensorNames:
    """The names of a node's tensors, wrapped because `torch.func` would flatten a bare tuple."""

    names: Names


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(step: Step, order: _TensorNames, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if step.known is not None:
            return tuple(step.known[name].detach() for name in step.results)
        if torch._C._len_torch_dispatch_stack():
            raise RuntimeError(f"under a tracer or a dispatch mode, {step.ops.planner.spec.name} {ONLY_GRADIENTS}")
        found = step.ops.run(step.op, by_name(order.names, [*map(in_memory, tensors)]), step.settings, step.wanted)
        return tuple(found[name if step.wanted is None else f"d_{name}"] for name in step.results)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        step, order, *tensors = inputs
        ctx.step, ctx.names = replace(step, known=None), order.names
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        step = replace(ctx.step, given=by_name(ctx.names, ctx.saved_tensors))
        needed = [name for name, needs in zip(ctx.names, ctx.needs_input_grad[2:], strict=True) if needs]
        return None, None, *map(step.pulled_back(by_name(step.results, upstream), needed).get, ctx.names)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        step = replace(ctx.step, given=by_name(ctx.names, ctx.saved_tensors))
        return tuple(map(step.pushed_forward(by_name(ctx.names, tangents[2:])).get, step.results))

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], step: Step, order: _TensorNames, *tensors: torch.Tensor) -> Any:
        axes = {name: axis for name, axis in zip(order.names, in_dims[2:], strict=True) if axis is not None}
        found = replace(step, given=by_name(order.names, tensors)).mapped(axes, info.batch_size)
        return tuple(found.values()), (0,) * len(found)
