"""One pass of one call, from metadata to launches. Nothing here needs data, and only `Staged.load` needs a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from codegen.errors import CallError
from codegen.host.call import Call
from codegen.host.python import host_value
from codegen.host.views import View, byte_range
from codegen.ir.op import Op
from codegen.ir.spec import Blocks
from codegen.pipeline import Program, choose_schedule, compile_op, passes
from codegen.runtime.executors import Argument, KernelCall, Memory, executor
from codegen.schedule.tiling import Schedule
from codegen.schedule.variant import Variant, general_variant, variant_of
from codegen.tiles.kernel import Pointer, Scalar

# Takes an address for each of the views that it was made for, in their order, and a stream handle.
Run: TypeAlias = Callable[[Sequence[int], int], None]

_compile = functools.lru_cache(maxsize=512)(compile_op)


@dataclass(frozen=True, eq=False)
class Pass:
    call: Call
    stage: str  # forward, training or backward
    op: Op
    views: Mapping[str, View]  # of the tensors that are present, the inputs first

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        return self.call.values(self.op, self.views)

    @functools.cached_property
    def variant(self) -> Variant:
        return variant_of(self.op, self.values)

    @property
    def blocks(self) -> Blocks:
        return self.call.spec.blocks.get("backward" if self.stage == "backward" else "forward", {})

    @property
    def results(self) -> dict[str, View]:
        """What the pass writes, but for the outputs that overwrite an input."""
        names = [tensor.name for tensor in self.op.outputs if tensor.name not in self.op.inplace]
        return {name: self.views[name] for name in names if name in self.views}

    def schedule(self, target: str, tuned: Schedule | None = None) -> Schedule:
        """The default schedule, or the tuned one made legal for this call."""
        return choose_schedule(self.op, self.variant, self.values, target, self.blocks, tuned)

    def program(self, target: str, schedule: Schedule | None = None) -> Program:
        """For the call's own variant. The same variant and schedule give the same object."""
        return _compile(
            self.op, self.variant, schedule or self.schedule(target), target, f"{self.op.name}_{self.stage}"
        )

    def general_program(self, target: str) -> Program:
        """The last route of a generated file, which takes any call."""
        variant = general_variant(self.op)
        schedule = choose_schedule(self.op, variant, None, target, self.blocks)
        return _compile(self.op, variant, schedule, target, f"{self.op.name}_{self.stage}_general")

    def meets_guards(self, program: Program) -> bool:
        return all(host_value(guard, self.values) for guard in program.plan.guards)

    def staged(self, program: Program) -> Staged:
        """Any program of this pass whose guards hold: one of the above, a route's, or one with its text changed."""
        plan, values = program.plan, dict(self.values)
        assert self.meets_guards(program), f"the call does not meet the guards {plan.guards}"
        for size in plan.sizes:
            values[size.symbol.name] = host_value(size.value, values)
        real = self.op.real({name: view.dtype for name, view in self.views.items()})
        workspace = {
            buffer.name: View(
                (host_value(buffer.count, values),), (1,), real if buffer.dtype == "wide" else buffer.dtype
            )
            for buffer in plan.buffers
        }
        views = {name: view for name, view in self.views.items() if name not in self.op.inplace} | workspace

        def argument(parameter: Pointer | Scalar) -> Argument:
            if isinstance(parameter, Scalar):
                value: Argument = host_value(parameter.value, values)
                return value
            if view := views.get(self.op.inplace.get(parameter.name, parameter.name)):
                return Memory(view.dtype, *byte_range(view))
            return Memory(real if parameter.dtype in (None, "wide") else str(parameter.dtype))

        calls, pointers = [], []
        for launch, source in zip(plan.launches, program.sources, strict=True):
            if host_value(launch.needed, values) and (programs := host_value(launch.programs, values)) > 0:
                parameters = launch.kernel.parameters
                calls.append(KernelCall(source, programs, tuple(map(argument, parameters)), launch.kernel.real or real))
                pointers.append(
                    tuple(self.op.inplace.get(p.name, p.name) for p in parameters if isinstance(p, Pointer))
                )
        return Staged(views, workspace, tuple(calls), tuple(pointers))


@dataclass(frozen=True, eq=False)
class Staged:
    """A pass with every number worked out. `executors.compile_for(target, staged.calls)` compiles it ahead."""

    views: Mapping[str, View]  # inputs, results and workspace; an output that overwrites an input is that input
    workspace: Mapping[str, View]
    calls: tuple[KernelCall, ...]
    pointers: tuple[tuple[str, ...], ...]  # for each call, the views behind its pointer parameters

    def load(self, target: str, device: int | None, order: Sequence[str] | None = None) -> Run:
        """On that GPU, or emulated for None. The addresses come in the order of these names, or of `views`."""
        slots = {name: slot for slot, name in enumerate(order or self.views)}
        launchers = executor(target, device).prepare(self.calls) if self.calls else []
        # A tensor that is absent is never touched, so any address serves.
        places = [[slots.get(name) for name in names] for names in self.pointers]
        if places == [list(slots.values())]:
            return launchers[0]
        launches = list(zip(launchers, places, strict=True))

        def run(addresses: Sequence[int], stream: int) -> None:
            for launcher, place in launches:
                launcher([0 if slot is None else addresses[slot] for slot in place], stream)

        return run


def pass_of(
    call: Call, stage: str, given: Mapping[str, View] | None = None, absent: Collection[str] = (), derived: bool = False
) -> Pass:
    """`stage` is forward, training or backward; `given` and `absent` are as for `Call.views`."""
    op: Op | None = getattr(passes(call.op, derived), stage)
    if op is None:
        raise CallError(f"{call.spec.name} has no gradients, since its spec has no `backward` for this call")
    expected = call.views(op, absent=absent)
    for name, view in (given or {}).items():
        if name in expected and (view.shape, view.dtype) != (expected[name].shape, expected[name].dtype):
            wanted = f"{expected[name].dtype} of shape {expected[name].shape}"
            raise CallError(f"{name} is {view.dtype} of shape {view.shape}, but must be {wanted}")
    return Pass(call, stage, op, {name: (given or {}).get(name, view) for name, view in expected.items()})
