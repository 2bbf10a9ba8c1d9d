"""How a generated Triton file launches its plans. It is pasted into those files, and nothing imports it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import triton

from codegen.errors import CallError
from codegen.host.signature import Binding, Facts, Group, Signature
from codegen.host.torch_glue import Step
from codegen.host.views import View


class Buffer(NamedTuple):
    """Workspace that the launches of one pass share."""

    name: str
    dtype: str
    length: int


class Launch:
    def __init__(
        self, kernel: Any, programs: int, *arguments: Any, needed: bool = True, atomic: bool = False, **options: Any
    ) -> None:
        self.kernel, self.programs, self.atomic = kernel, int(programs) if needed else 0, atomic
        self.options = {"num_stages": 1, "enable_fp_fusion": True} | options
        self.arguments = [int(each) if isinstance(each, Group) else each for each in arguments]
        self.pointers = {at: each for at, each in enumerate(arguments) if isinstance(each, Facts | Buffer)}
        self.again: Any = None

    def __call__(self, tensors: Mapping[str, torch.Tensor], stream: int) -> None:
        """Later tensors have the first ones' dtypes and alignment, so Triton needs only their addresses."""
        arguments, again = self.arguments.copy(), self.again
        for at, pointer in self.pointers.items():
            arguments[at] = tensors[pointer.name].data_ptr() if again else tensors[pointer.name]
        if again:
            again(*arguments, stream=stream)
        elif (compiled := self.kernel[self.programs, 1, 1](*arguments, **self.options)) is not None:
            self.again = compiled[self.programs, 1, 1]


class Choice(NamedTuple):
    """The op for one choice of its params. A plan takes a call's facts and arithmetic type, and gives the launches."""

    signature: Signature
    forward: Callable[[Mapping[str, Any], str], list[Launch]]
    backward: Callable[[Mapping[str, Any], str], list[Launch]] | None = None


def pick(values: Mapping[str, Any], names: str) -> list[Any]:
    return [values[name] for name in names.split()]


def all_are(dtypes: str, *tensors: Facts) -> bool:
    return any(all(each.dtype == dtype for each in tensors if each.present) for dtype in dtypes.split(" or "))


class TritonPlanner(NamedTuple):
    settle: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    choose: Callable[[Mapping[str, Any], Mapping[str, View]], Choice]

    def plan(
        self, stage: str, given: Mapping[str, View], params: Mapping[str, Any], wanted: tuple[str, ...]
    ) -> tuple[dict[str, View], Callable[[torch.device], Step]]:
        signature, forward, backward = self.choose(params, given)
        binding = Binding(signature, {t.name: given[t.name] for t in signature.inputs if t.name in given}, params)
        if stage == "backward":
            if backward is None:
                raise CallError("the op has no gradients, since its spec has no `backward` for this call")
            upstream = [tensor._replace(name=f"d_{tensor.name}") for tensor in signature.outputs]
            tensors, plan = [*signature.inputs, *upstream, *signature.saved, *signature.gradients], backward
            made, aliases = [tensor for tensor in signature.gradients if tensor.name in wanted], {}
        else:
            made, aliases = [*signature.outputs, *signature.saved], dict(signature.inplace)
            tensors, plan = [*signature.inputs, *made], forward
        results = {t.name: binding.result(t) for t in made if t.name not in given and t.name not in aliases}

        def step_on(device: torch.device) -> Step:
            if device.type != "cuda" and not triton.knobs.runtime.interpret:
                raise CallError(f"the tensors must be on a GPU, not on {device}")
            if stage == "backward" and not any(t.name in results or t.name in given for t in signature.gradients):
                return Step({}, lambda tensors: None)  # only another choice has the gradients that are wanted
            # The fast routes expect a gradient to lie like its output, so the broadcast one of a sum is written out.
            expected = {f"d_{name}": view for name, view in binding.outputs.items() if stage == "backward"}
            spread = {name: view for name, view in expected.items() if name in given and 0 in given[name].strides}
            views = {**given, **results, **spread}
            facts = binding.facts(tensors, views | {output: views[source] for output, source in aliases.items()})
            facts |= {output: facts[output]._replace(name=source) for output, source in aliases.items()}
            launches = [each for each in plan(facts, binding.dtype_of("wide")) if each.programs > 0]
            return step_of(launches, list(views), spread, device)

        return results, step_on


def step_of(launches: list[Launch], names: list[str], spread: dict[str, View], device: torch.device) -> Step:
    pointers = [each for launch in launches for each in launch.pointers.values()]
    buffers = [each for each in pointers if isinstance(each, Buffer)]
    workspace = spread | {each.name: View((int(each.length),), (1,), each.dtype) for each in buffers}
    absent = [each for each in pointers if isinstance(each, Facts) and not each.present]
    stand_ins = {each.name: torch.empty(0, dtype=getattr(torch, each.dtype), device=device) for each in absent}
    order, number = [*names, *workspace], device.index if device.type == "cuda" else None

    def launch_all(tensors: list[torch.Tensor]) -> None:
        if number is not None and number != torch._C._cuda_getDevice():
            with torch.cuda.device(number):
                return launch_all(tensors)
        known = dict(zip(order, tensors, strict=True), **stand_ins)
        for name in spread:
            known[name].copy_(tensors[names.index(name)])
        stream = 0 if number is None else torch._C._cuda_getCurrentRawStream(number)
        for launch in launches:
            launch(known, stream)

    return Step(workspace, launch_all, any(launch.atomic for launch in launches))
