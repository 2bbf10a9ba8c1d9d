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
from codegen.frontend.reader import spec_from_text, spec_of
from codegen.host.cache import Cache
from codegen.host.call import python_signature, settle
from codegen.host.dependence import device_params
from codegen.ir.spec import Source, Spec
from codegen.ir.walk import allow_deep_recursion
from codegen.pipeline import BACKENDS
from codegen.runtime.arrays import TORCH, first_kind, forms_of, kind_of, metadata_of, place_of
from codegen.runtime.planner import Planner
from codegen.runtime.prepared import Bound, Prepared, bind_backward, bind_forward, copy_name
from codegen.schedule.search.tuned import Tuned, read_tuned

if TYPE_CHECKING:
    from codegen.host.torch_glue import TorchOp

TARGETS = (*BACKENDS, "numpy")

_Backward = tuple[tuple[str, ...] | None, bool]  # the inputs in `wrt`, and whether the outputs are wanted too


def load(
    spec: str | os.PathLike[str] | Spec, target: str | None = None, *, emulate: bool = False, tuned: bool = True
) -> Function:
    """The op of a spec file, or of the shipped spec with that name.

    `target` is "triton", "cuda", "wgsl", "glsl" or "numpy". Left out, GPU arrays get the faster of the first two, and
    host arrays get NumPy. With `emulate`, the target's own text runs on the CPU. With `tuned=False`,
    `<op>.tuned.json` is ignored.
    """
    if target is not None and target not in TARGETS:
        raise CallError(f"target must be one of {', '.join(TARGETS)}, not {target!r}")
    found = spec if isinstance(spec, Spec) else read_spec(find_spec(spec))
    return Function(Planner(found, target, emulate, read_tuned(found) if tuned else Tuned()))


def loads(
    text: str, name: str = "op", *, target: str | None = None, emulate: bool = False, tuned: bool = True
) -> Function:
    """The op of a spec's text, as if that were `<name>.yaml` in the current folder. The rest is as for `load`."""
    return load(spec_from_text(text, name), target, emulate=emulate, tuned=tuned)


class Function:
    """A loaded op. A call takes the inputs by position or by name, and the params by name."""

    def __init__(self, planner: Planner) -> None:
        self.spec, self._planner, op = planner.spec, planner, planner.spec.op({})
        self.__name__, self.__doc__, self.__signature__ = self.spec.name, self.spec.doc, python_signature(self.spec)
        self._inputs = tuple(tensor.name for tensor in op.inputs)
        self._outputs = tuple(tensor.name for tensor in op.outputs)
        self._inplace, self._on_device = dict(op.inplace), device_params(self.spec)
        self._pack: Any = namedtuple("Outputs", self._outputs, rename=True)  # type: ignore[misc]
        self._upstream = tuple(f"d_{name}" for name in self._outputs)
        self._prepared: Cache[Prepared] = Cache()
        self._bound: Cache[Bound] = Cache(256)
        self._torch: TorchOp | None = None
        if sys.modules.get("torch"):  # `torch.compile` cannot register an operator while it traces
            self._torch_op()

    def __repr__(self) -> str:
        return f"<codegen op {self.spec.name}{self.__signature__}>"

    def __deepcopy__(self, memo: object) -> Function:
        """An op never changes, so the copy of a model shares it."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.spec.source, self._planner.target, self._planner.emulate, self._planner.tuned)

    def _torch_op(self) -> TorchOp:
        if self._torch is None:
            from codegen.runtime.pytorch import torch_op

            self._torch = torch_op(self._planner, self._on_device)
        return self._torch

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        if len(arrays) != len(self._inputs):
            arrays = self._all_inputs(arrays, named)
        if self._torch is not None and arrays and isinstance(arrays[0], sys.modules["torch"].Tensor):
            return self._torch(arrays, named)
        given = _present(self._inputs, arrays)
        if first_kind(given) is TORCH:
            place_of(given)
            return self._torch_op()(arrays, named)
        return self._forward(given, named)

    def _all_inputs(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """Every input in order, with None for an absent one. Those that came by name are removed from `named`."""
        if len(arrays) > len(self._inputs):
            takes = f"{self.spec.name} takes only {', '.join(self._inputs) or 'params'} by position"
            raise CallError(f"{takes}, but got {len(arrays)} values; params go by name")
        return (*arrays, *[named.pop(name, None) for name in self._inputs[len(arrays) :]])

    def backward(self, /, *arrays: Any, wrt: Iterable[str] | None = None, **named: Any) -> dict[str, Any]:
        """The gradients of the inputs in `wrt`, or of all that have one, from `d_<output>`. A missing `d_` is zero."""
        return self._differentiate(arrays, named, wrt, with_outputs=False)[1]

    def value_and_grad(
        self, /, *arrays: Any, wrt: Iterable[str] | None = None, **named: Any
    ) -> tuple[Any, dict[str, Any]]:
        """The outputs and what `backward` gives, from one forward pass. No input changes, and no graph is recorded."""
        return self._differentiate(arrays, named, wrt, with_outputs=True)

    def _differentiate(
        self, arrays: tuple[Any, ...], named: dict[str, Any], wrt: Iterable[str] | None, with_outputs: bool
    ) -> tuple[Any, dict[str, Any]]:
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            # A break in the graph, so that the compiler itself is not traced.
            return torch.compiler.disable(self._differentiate)(arrays, named, wrt, with_outputs)  # type: ignore[no-any-return]
        arrays = (*self._all_inputs(arrays, named), *[named.pop(name, None) for name in self._upstream])
        given = _present(self._inputs + self._upstream, arrays)
        for name in self._inplace.values():
            if name in given:
                given[copy_name(name)] = kind_of(name, given[name]).copy(given[name])
        wanted = None if wrt is None else (wrt,) if isinstance(wrt, str) else tuple(wrt)
        prepared, addresses = self._prepare(given, named, (wanted, with_outputs))
        results = prepared(addresses)
        gradients = {name: results[f"d_{name}"] for name in prepared.bound.gradients}
        if not with_outputs:
            return None, gradients
        results.update((output, given[copy_name(name)]) for output, name in self._inplace.items())
        return self._packed(results), gradients

    def _forward(self, given: dict[str, Any], params: Mapping[str, Any]) -> Any:
        """The call on NumPy or CuPy arrays."""
        prepared, addresses = self._prepare(given, params, None)
        for name in self._inplace.values():
            if not getattr(given[name].flags, "writeable", True):
                raise CallError(f"{name} is overwritten, so it must not be read-only")
        results = prepared(addresses)
        results.update((output, given[name]) for output, name in self._inplace.items())
        return self._packed(results)

    def _packed(self, results: Mapping[str, Any]) -> Any:
        outputs = [results[name] for name in self._outputs]
        return outputs[0] if len(outputs) == 1 else self._pack(*outputs)

    def _prepare(
        self, given: dict[str, Any], params: Mapping[str, Any], backward: _Backward | None
    ) -> tuple[Prepared, list[int]]:
        """The prepared call, from the cache if there has been one like it, and the addresses to call it with."""
        for name in params:
            if hasattr(params[name], "shape"):
                given, params = self._with_array_params(given, params)
                break
        addresses, forms = forms_of(given)
        layout = (backward, *given, *forms)
        if (prepared := self._prepared.get(key := (layout, repr(params)))) is None:
            kind, device = place_of(given)
            bound = self._bind(given, params, backward, layout)
            prepared = self._prepared.keep(key, Prepared(self._planner, bound, kind, device))
        return prepared, addresses

    def _with_array_params(
        self, given: dict[str, Any], params: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Turns params that are CPU arrays into numbers. Those on a GPU move to `given`, and leave an unused 0."""
        settings: dict[str, Any] = settle(self.spec, params, self._on_device)
        settings |= {name: value.item() for name, value in settings.items() if getattr(value, "is_cpu", False)}
        held = {name: value for name, value in settings.items() if hasattr(value, "shape")}
        return given | held, settings | dict.fromkeys(held, 0.0)

    @allow_deep_recursion
    def _bind(
        self, given: dict[str, Any], params: Mapping[str, Any], backward: _Backward | None, layout: object
    ) -> Bound:
        """Reuses a binding that differs only in float params, since a learning rate may be new at every call."""
        settings = settle(self.spec, params)
        floats = {name: value for name, value in settings.items() if isinstance(value, float)}
        key = (layout, *[value for name, value in settings.items() if name not in floats])
        if (earlier := self._bound.get(key)) and (bound := earlier.with_floats(floats)):
            return bound
        views = metadata_of(given)
        if backward is None:
            bound = bind_forward(self._planner, views, settings)
        else:
            bound = bind_backward(self._planner, views, settings, *backward)
        self._bound.keep(key, bound)
        return bound


def _present(names: Sequence[str], arrays: Sequence[Any]) -> dict[str, Any]:
    """The arrays that are not None, by name. NumPy gives scalars for results without axes, so those count as arrays."""
    pairs = zip(names, arrays, strict=True)
    return {
        name: np.asarray(each) if isinstance(each, np.generic) else each for name, each in pairs if each is not None
    }


def _restore(source: Source, target: str | None, emulate: bool, tuned: Tuned) -> Function:
    return Function(Planner(spec_of(source), target, emulate, tuned))
