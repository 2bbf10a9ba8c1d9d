"""What gets tuned or timed. These travel between processes, so they name a spec and do not hold it."""

import functools
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from codegen.autodiff.adjoint import gradient
from codegen.frontend import read_spec
from codegen.host.call import Call
from codegen.host.repeats import spared_gradients
from codegen.host.views import View
from codegen.host.workloads import bind_workload
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.op import Op, expressions_of
from codegen.ir.spec import Workload
from codegen.ir.walk import tensors_read
from codegen.pipeline import passes

_spec_at = functools.cache(read_spec)
_gradient_of = functools.cache(gradient)


@dataclass(frozen=True)
class Job:
    """One workload of a spec."""

    path: Path
    workload: Workload = field(hash=False)
    gradients: bool = True  # whether the backward matters, if the op has one

    def __str__(self) -> str:
        return " ".join(self.description.values())

    @property
    def description(self) -> dict[str, Any]:
        return {"op": self.path.stem, "workload": self.workload.name, "dtype": self.workload.dtype or "float32"}

    @property
    def call(self) -> Call:
        return _bind(self)

    @property
    def stages(self) -> dict[str, Op]:
        """The passes by name. Where the forward saves nothing, there is no training pass besides it."""
        forward, training, backward = passes(self.call.op)
        stages = {"forward": forward, "training": None if training is forward else training, "backward": backward}
        return {name: op for name, op in stages.items() if op and (self.gradients or name == "forward")}

    def reads(self, stage: str) -> dict[str, View]:
        """The inputs that the pass's formula reads. For a backward, as if the forward had saved nothing."""
        op = self._formula(stage)
        read = tensors_read(*expressions_of(op.definitions))
        views = self.call.views(op)
        return {tensor.name: views[tensor.name] for tensor in op.inputs if tensor.name in read}

    def fewest_bytes(self, stage: str) -> int:
        """The least memory traffic of the pass: each tensor of `reads` read once, and each result written once."""
        op = self._formula(stage)
        written = [tensor.name for tensor in op.outputs if tensor.name not in spared_gradients(self.call.spec)]
        views = [*self.reads(stage).values(), *(self.call.views(op)[name] for name in written)]
        return sum(
            math.prod(n for n, stride in zip(view.shape, view.strides, strict=True) if stride) * ITEM_SIZES[view.dtype]
            for view in views
        )

    def _formula(self, stage: str) -> Op:
        return _gradient_of(self.call.op) if stage == "backward" else self.call.op


@functools.lru_cache(maxsize=256)
def _bind(job: Job) -> Call:
    return bind_workload(_spec_at(job.path), job.workload)


@dataclass(frozen=True)
class Task:
    """One pass of a job on one target."""

    job: Job
    target: str
    stage: str  # forward, training or backward

    def __str__(self) -> str:
        return f"{self.job} {self.target} {self.stage}"
