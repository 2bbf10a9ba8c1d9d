"""A planner behind the PyTorch glue."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch

from codegen.host import torch_glue
from codegen.host.call import settle
from codegen.host.declarations import torch_arguments
from codegen.host.torch_glue import Step, TorchOp
from codegen.host.views import View
from codegen.runtime.arrays import TORCH, gpu_number
from codegen.runtime.planner import Planner


class _TorchPlanner:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner

    def settle(self, params: Mapping[str, Any]) -> Mapping[str, Any]:
        return settle(self.planner.spec, params)

    def plan(
        self, stage: str, views: Mapping[str, View], params: Mapping[str, Any], wanted: tuple[str, ...]
    ) -> tuple[Mapping[str, View], Callable[[torch.device], Step]]:
        found, results = self.planner.find(stage, views, params, wanted)

        def step_on(device: torch.device) -> Step:
            number = gpu_number(device)
            workspace, run, atomic = self.planner.runnable(found, [*views, *results], TORCH, number)
            address = torch.Tensor.data_ptr
            stream = int if number is None else functools.partial(torch._C._cuda_getCurrentRawStream, number)
            return Step(workspace, lambda tensors: run([*map(address, tensors)], stream()), atomic)

        return results, step_on


def torch_op(planner: Planner) -> TorchOp:
    spec = planner.spec
    identity = repr((spec.fingerprint, spec.params, spec.blocks, planner.target, planner.emulate, planner.tuned))
    name = f"{spec.name}_{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    glue, arguments = torch_arguments(spec)
    op: TorchOp = getattr(torch_glue, glue)(name, _TorchPlanner(planner), **arguments)
    return op
