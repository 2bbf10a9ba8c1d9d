"""`codegen.load`, and the function that it gives."""

from __future__ import annotations

import os
import sys
from collections import namedtuple
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from codegen.errors import CallError
from codegen.frontend import find_spec, read_spec
from codegen.host.cache import Cache
from codegen.host.call import bind, python_signature, settle
from codegen.host.overlap import overlap_check
from codegen.ir.spec import Spec
from codegen.pipeline import BACKENDS, passes
from codegen.runtime.arrays import TORCH, Kind, place_of, views_of
from codegen.runtime.passes import pass_of
from codegen.runtime.planner import Planner
from codegen.schedule.tuned import Tuned, read_tuned

if TYPE_CHECKING:
    from codegen.host.torch_glue import TorchOp

TARGETS = (*BACKENDS, "numpy")


def load(
    spec: str | os.PathLike[str] | Spec, target: str | None = None, *, emulate: bool = False, tuned: bool = True
) -> Function:
    """The op of a spec file, or of the shipped spec with that name.

    `target` is "triton", "cuda" or "numpy". Left out, GPU arrays get the faster GPU target and host arrays get NumPy.
    With `emulate`, the target's own text runs on the CPU. With `tuned=False`, `<op>.tuned.json` is ignored.
    """
    if target is not None and target not in TARGETS:
        raise CallError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
    found = spec if isinstance(spec, Spec) else read_spec(find_spec(spec))
    return Function(Planner(found, target, emulate, read_tuned(found) if tuned else Tuned()))


class Function:
    """Takes the inputs by position or by name, and the params by name."""

    def __init__(self, planner: Planner) -> None:
        self.spec, self._planner, op = planner.spec, planner, planner.spec.op({})
        self.__name__, self.__doc__, self.__signature__ = self.spec.name, self.spec.doc, python_signature(self.spec)
        self._inputs = tuple(tensor.name for tensor in op.inputs)
        self._outputs = tuple(tensor.name for tensor in op.outputs)
        self._inplace, self._path = dict(op.inplace), self.spec.path.absolute()
        self._pack: Any = namedtuple("Outputs", self._outputs, rename=True)  # type: ignore[misc]
        self._prepared: Cache[Any] = Cache()
        self._torch: TorchOp | None = None
        if sys.modules.get("torch"):  # `torch.compile` cannot register an operator while it traces
            self._torch_op()

    def __repr__(self) -> str:
        return f"<codegen op {self.spec.name}{self.__signature__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """So that a model that holds the op can be copied and pickled."""
        return _reload, (self._path, self._planner.target, self._planner.emulate, self._planner.tuned)

    def _torch_op(self) -> TorchOp:
        if self._torch is None:
            from codegen.runtime.pytorch import torch_op

            self._torch = torch_op(self._planner)
        return self._torch

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        if len(arrays) != len(self._inputs):
            arrays = self._all_inputs(arrays, named)
        if self._torch is not None and arrays and isinstance(arrays[0], sys.modules["torch"].Tensor):
            return self._torch(arrays, named)
        given = _present(self._inputs, arrays)
        if place_of(given)[0] is TORCH:
            return self._torch_op()(arrays, named)
        results = given | self._run("forward", given, named)
        outputs = [results[self._inplace.get(name, name)] for name in self._outputs]
        return outputs[0] if len(outputs) == 1 else self._pack(*outputs)

    def _all_inputs(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """Takes the other inputs out of `named`."""
        if len(arrays) > len(self._inputs):
            takes = f"{self.spec.name} takes only {', '.join(self._inputs) or 'params'} by position"
            raise CallError(f"{takes}, but got {len(arrays)} values; params go by name")
        return (*arrays, *[named.pop(name, None) for name in self._inputs[len(arrays) :]])

    def backward(self, /, *arrays: Any, wrt: Iterable[str] | None = None, **named: Any) -> dict[str, Any]:
        """The gradients of the inputs in `wrt`, or of all that have one, from `d_<output>`. A missing `d_` is zero."""
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            # A break in the graph, so that the compiler itself is not traced.
            return dict(torch.compiler.disable(self.backward)(*arrays, wrt=wrt, **named))
        given = _present(self._inputs, self._all_inputs(arrays, named))
        upstream_names = [f"d_{name}" for name in self._outputs]
        upstream = _present(upstream_names, [named.pop(name, None) for name in upstream_names])
        kind, device = place_of(given | upstream)
        call = bind(self.spec, views_of(given), named)
        backward = pass_of(call, "backward", views_of(upstream))
        possible = [tensor.like for tensor in backward.op.outputs if tensor.like and tensor.like in given]
        wanted = possible if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
        for name in wanted:
            if name not in possible:
                raise CallError(f"this call has no gradient for {name}, only for {', '.join(possible) or 'nothing'}")
        for name in upstream:
            if name not in backward.views:
                raise CallError(f"{name} has no meaning, since only a float output has a gradient")
        for tensor in backward.op.inputs:
            if tensor.name in upstream_names and tensor.name not in upstream and tensor.default is None:
                upstream[tensor.name] = kind.empty(backward.views[tensor.name], device)
                upstream[tensor.name][...] = 0
        saved = {}
        if names := [tensor.name for tensor in passes(call.op).training.outputs if tensor.saved]:
            copies = {name: kind.copy(given[name]) for name in self._inplace.values()}
            results = self._run_any(kind, "training", given | copies, named)
            saved = {name: results[name] for name in names}
        gradients = self._run_any(kind, "backward", given | saved | upstream, named, tuple(f"d_{n}" for n in wanted))
        return {name: gradients[f"d_{name}"] for name in wanted}

    def _run_any(
        self, kind: Kind, stage: str, given: dict[str, Any], params: Mapping[str, Any], wanted: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        if kind is TORCH:
            results = self._torch_op().run(stage, tuple(given), list(given.values()), params, wanted)
            return dict(zip(*results, strict=False))
        return self._run(stage, given, params, wanted)

    def _run(
        self, stage: str, given: dict[str, Any], params: Mapping[str, Any], wanted: tuple[str, ...] = ()
    ) -> dict[str, Any]:
        """For NumPy and CuPy arrays."""
        kind, device = place_of(given)
        addresses = [kind.address(array) for array in given.values()]
        forms = [(a.shape, a.strides, a.dtype, at % 16) for a, at in zip(given.values(), addresses, strict=True)]
        key = (stage, wanted, repr(params), kind, device, *given, *forms)
        overwritten = [] if stage == "backward" else self._inplace.values()
        if (prepared := self._prepared.get(key)) is None:
            views = {name: view._replace(address=view.address % 16) for name, view in views_of(given).items()}
            found, results = self._planner.find(stage, views, settle(self.spec, params), wanted)
            workspace, run, _ = self._planner.runnable(found, [*views, *results], kind, device)
            fresh = [*results.values(), *workspace.values()]
            prepared = self._prepared.keep(key, (results, fresh, run, overlap_check(views, overwritten)))
        results, fresh, run, check = prepared
        check(addresses)
        for name in overwritten:
            if not getattr(given[name].flags, "writeable", True):
                raise CallError(f"{name} is overwritten, so it must not be read-only")
        arrays = [kind.empty(view, device) for view in fresh]
        run([*addresses, *map(kind.address, arrays)], kind.stream(device))
        return dict(zip(results, arrays, strict=False))


def _present(names: Sequence[str], arrays: Sequence[Any]) -> dict[str, Any]:
    """NumPy makes scalars of its arrays without axes, so those count as arrays."""
    pairs = zip(names, arrays, strict=True)
    return {
        name: np.asarray(each) if isinstance(each, np.generic) else each for name, each in pairs if each is not None
    }


def _reload(path: os.PathLike[str], target: str | None, emulate: bool, tuned: Tuned) -> Function:
    return Function(Planner(read_spec(path), target, emulate, tuned))
