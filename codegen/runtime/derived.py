"""Runs a loaded op, and the ops that are derived from it: its tangents, its batches, and theirs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from codegen.host.cache import Cache
from codegen.host.call import choices_of
from codegen.ir.op import Op
from codegen.ir.spec import Setting
from codegen.ir.walk import allow_deep_recursion
from codegen.runtime.arrays import forms_of, metadata_of, place_of
from codegen.runtime.planner import Planner
from codegen.runtime.prepared import Prepared, bind_backward, bind_forward
from codegen.schedule.search.tuned import Tuned

Wanted = tuple[str, ...] | None  # the inputs whose gradients are made, or None for the forward


class DerivedOps:
    """Caches a planner for each op that is derived from one loaded op, and the prepared calls of them all."""

    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self._planners: Cache[Planner] = Cache(256)
        self._prepared: Cache[Prepared] = Cache()

    def root(self, given: Mapping[str, Any], settings: Mapping[str, Setting]) -> Op:
        """The loaded op, for the choices of this call."""
        dtypes = {name: str(array.dtype).removeprefix("torch.") for name, array in given.items()}
        return self.planner.spec.op(choices_of(self.planner.spec, settings, dtypes))

    def run(self, op: Op, given: Mapping[str, Any], settings: Mapping[str, Setting], wanted: Wanted) -> dict[str, Any]:
        """Runs the forward of `op` for its outputs, or with `wanted` its backward for each `d_<input>`."""
        addresses, forms = forms_of(given)
        if (prepared := self._prepared.get(key := (op, wanted, repr(settings), *given, *forms))) is None:
            prepared = self._prepared.keep(key, self._prepare(op, given, settings, wanted))
        return prepared(addresses)

    @allow_deep_recursion
    def _prepare(self, op: Op, given: Mapping[str, Any], settings: Mapping[str, Setting], wanted: Wanted) -> Prepared:
        kind, device = place_of(given)
        planner = self.planner if op is self.root(given, settings) else self._planner_of(op, wanted)
        views = metadata_of(given)
        if wanted is None:
            return Prepared(planner, bind_forward(planner, views, settings), kind, device)
        return Prepared(planner, bind_backward(planner, views, settings, wanted, with_outputs=False), kind, device)

    def _planner_of(self, op: Op, wanted: Wanted) -> Planner:
        """A derived op gets default tiles, since tuned results and the spec's `blocks` are for other kernels."""
        if (planner := self._planners.get((op, wanted))) is None:
            only = replace(op, differentiable=wanted or ())
            spec = replace(self.planner.spec, choices={}, op=lambda choices: only, blocks={})
            planner = self._planners.keep((op, wanted), replace(self.planner, spec=spec, tuned=Tuned()))
        return planner
