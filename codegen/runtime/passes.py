"""One pass of one call, from metadata to launches. Nothing here needs data, and only `Staged.load` needs a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from codegen.backends.source import KernelSource
from codegen.errors import CallError
from codegen.host.call import Call
from codegen.host.late_values import late_values
from codegen.host.python import host_value
from codegen.host.views import View, byte_range
from codegen.ir import facts
from codegen.ir.dtypes import DTYPES
from codegen.ir.nodes import lift
from codegen.ir.op import Op, Size
from codegen.ir.spec import Blocks
from codegen.pipeline import Program, choose_schedule, compile_late, compile_op, passes
from codegen.runtime.executors import Argument, KernelCall, Memory, executor
from codegen.runtime.executors.driver import local_card
from codegen.schedule.device import Device
from codegen.schedule.tiling import Schedule
from codegen.schedule.variant import Variant, variant_of
from codegen.tiles.kernel import Pointer, Scalar
from codegen.tiles.plan import Alias, Buffer, Launch, Repeat, Step, Tiles, When

# Takes an address for each of the views that it was made for, in their order, and a stream handle.
Run: TypeAlias = Callable[[Sequence[int], int], None]

_compile = functools.lru_cache(maxsize=512)(compile_op)
_DTYPES = {facts.named_dtype(name).name: name for name in (*DTYPES, "any")}


@dataclass(frozen=True, eq=False)
class Pass:
    """The forward, training or backward pass of a call, with the layout of each of its tensors."""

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

    def schedule(self, target: str, tuned: Schedule | None = None, card: Device | None = None) -> Schedule:
        """The default schedule, or `tuned` made legal for this call. `card` is by default this machine's first GPU."""
        return choose_schedule(self.op, self.variant, self.values, target, self.blocks, tuned, card or local_card())

    def program(self, target: str, schedule: Schedule | None = None, card: Device | None = None) -> Program:
        """The kernels and host plan, specialised for this call. The same variant and schedule give the same object."""
        schedule, prefix = schedule or self.schedule(target, card=card), f"{self.op.name}_{self.stage}"
        program = _compile(self.op, self.variant, schedule, target, prefix)
        if self.variant.narrow and not self.meets_guards(program):  # some position outgrows 32 bits
            wide = replace(self.variant, narrow=False)
            schedule = choose_schedule(self.op, wide, self.values, target, self.blocks, schedule, card or local_card())
            program = _compile(self.op, wide, schedule, target, prefix)
        return program

    def late_program(self, target: str) -> Program:
        """The kernels and host plan as a generated file has them, which serve any call."""
        return _compile_late(self.call.op, self.op, target, tuple(self.blocks.items()), f"{self.op.name}_{self.stage}")

    def meets_guards(self, program: Program) -> bool:
        return all(host_value(guard, self.values) for guard in program.plan.guards)

    def staged(self, program: Program, card: Device | None = None) -> Staged:
        """Evaluates the host plan for this call. Any program of this pass will do, if its guards hold."""
        assert self.meets_guards(program), f"the call does not meet the guards {program.plan.guards}"
        values = self.values | _DTYPES | {facts.REAL.name: self.variant.real}
        if any(kernel.is_late for kernel in program.sources):
            values |= late_values(self.call, self.op, self.views, values, card or local_card())
        views = {name: view for name, view in self.views.items() if name not in self.op.inplace}
        workspace: dict[str, View] = {}
        owners = dict(self.op.inplace)  # for a name without memory of its own, the tensor whose memory it uses
        calls, pointers = [], []

        def argument(parameter: Pointer | Scalar) -> Argument:
            if isinstance(parameter, Scalar):
                value: Argument = host_value(parameter.value, values)
                return value
            if view := (views | workspace).get(owners.get(parameter.name, parameter.name)):
                return Memory(view.dtype, *byte_range(view))
            return Memory(parameter.dtype if parameter.dtype in DTYPES else "float32")

        def take(step: Step) -> None:
            match step:
                case Size(symbol, value):
                    values[symbol.name] = host_value(value, values)
                case Tiles(sizes=sizes):
                    for size in sizes:
                        take(size)
                case Buffer(name, dtype, count):
                    workspace[name] = View((host_value(count, values),), (1,), host_value(dtype, values))
                case Alias(name, tensor):
                    owners[name] = tensor
                case When(condition, then, otherwise):
                    for each in then if host_value(condition, values) else otherwise:
                        take(each)
                case Repeat(start, stop, length, body):
                    for at in range(0, host_value(stop, values), host_value(length, values)):
                        values[start.name] = at
                        for each in body:
                            take(each)
                case Launch(kernel, count) if (programs := host_value(count, values)) > 0:
                    source = program.sources[kernel]
                    if kernel.is_late:
                        source = _with_launch_options(source, values)
                    calls.append(KernelCall(source, programs, tuple(map(argument, kernel.parameters))))
                    pointers.append(
                        tuple(owners.get(p.name, p.name) for p in kernel.parameters if isinstance(p, Pointer))
                    )

        for step in program.plan.steps:
            take(step)
        return Staged(views | workspace, workspace, tuple(calls), tuple(pointers))


def _with_launch_options(source: KernelSource, values: Mapping[str, Any]) -> KernelSource:
    """A generated file's kernel has expressions for its threads, warps and stages. This evaluates them."""
    options = {name: host_value(lift(value), values) for name, value in source.options.items()}
    return replace(source, threads=host_value(lift(source.threads), values), options=options)


@functools.lru_cache(maxsize=64)
def _compile_late(
    forward: Op, op: Op, target: str, blocks: tuple[tuple[str, tuple[int, ...]], ...], prefix: str
) -> Program:
    return compile_late(forward, op, target, dict(blocks), prefix)


@dataclass(frozen=True, eq=False)
class Staged:
    """A pass as a list of launches that lack only addresses. `compile_for(target, staged.calls)` compiles it ahead."""

    views: Mapping[str, View]  # inputs, results and workspace; an output that overwrites an input is that input
    workspace: Mapping[str, View]
    calls: tuple[KernelCall, ...]
    pointers: tuple[tuple[str, ...], ...]  # for each call, the views behind its pointer parameters

    def load(self, target: str, device: int | None, order: Sequence[str] | None = None) -> Run:
        """A function that runs the pass on that GPU, or emulated for None.

        It takes the tensors' addresses in `order`, which is by default that of `views`.
        """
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


def pass_of(call: Call, stage: str, given: Mapping[str, View] | None = None, absent: Collection[str] = ()) -> Pass:
    """`stage` is forward, training or backward; `given` and `absent` are as for `Call.views`."""
    op: Op | None = getattr(passes(call.op), stage)
    if op is None:
        raise CallError(f"{call.spec.name} has no gradients, since its spec has no `backward` for this call")
    given, expected = given or {}, call.views(op, absent=absent)
    for name, view in given.items():
        if name in expected and (view.shape, view.dtype) != (expected[name].shape, expected[name].dtype):
            wanted = f"{expected[name].dtype} of shape {expected[name].shape}"
            raise CallError(f"{name} is {view.dtype} of shape {view.shape}, but must be {wanted}")
    return Pass(call, stage, op, {name: given.get(name, view) for name, view in expected.items()})
