"""Benchmarks functions of PyTorch tensors: a loaded op, a user's function or another library's, all in one way."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch

import codegen
from codegen.checker.inputs import upstream_views
from codegen.ir.dtypes import SHORT_FLOATS
from codegen.ir.spec import Workload
from codegen.tuner.arrays import drawn, relative_error, set_count, shaped
from codegen.tuner.card import Card
from codegen.tuner.jobs import Job

Function: TypeAlias = Callable[..., Any]  # takes the inputs by position and the params by name
Tensors: TypeAlias = Mapping[str, torch.Tensor]

SECONDS = 0.01  # of running, for each figure


@dataclass(frozen=True)
class Times:
    """In microseconds. Where there is a backward, the forward is the one that prepares for it."""

    forward: float
    backward: float | None
    both: float
    peak_bytes: int  # beyond the inputs and the upstream gradients


def tolerance_for(dtypes: Iterable[str]) -> float:
    """The largest relative error that passes. 16-bit tensors allow 16-bit operands; float32 does not allow TF32."""
    return 1e-2 if any(dtype in SHORT_FLOATS for dtype in dtypes) else 1e-4


class Benchmark:
    """A benchmark on one workload. It holds the random inputs on which each function is checked and timed."""

    def __init__(self, card: Card, job: Job, most_sets: int | None = None) -> None:
        call = job.call
        self._card, self._call = card, call
        self._wanted = [name for name in call.op.differentiable if job.gradients and name not in call.spec.frozen]
        random = torch.Generator(card.device).manual_seed(0)
        views = {**call.inputs, **(upstream_views(call) if job.gradients else {})}
        # The pass that reads less needs more sets for a cold cache. A backward may read only the upstream gradients.
        stages = ("forward", "backward") if self._wanted else ("forward",)
        count = max(set_count(job.reads(stage).values()) for stage in stages)
        self._sets = [
            {name: shaped(drawn(call, name, view, random), view).detach() for name, view in views.items()}
            for _ in range(min(count, most_sets or count))
        ]
        for tensors in self._sets:
            for name in self._wanted:
                tensors[name].requires_grad_()
        self.tolerance = tolerance_for(view.dtype for view in views.values())

    def _forward(self, function: Function, tensors: Tensors) -> dict[str, torch.Tensor]:
        results = function(*(tensors[name] for name in self._call.inputs), **self._call.params)
        return dict(zip(self._call.outputs, results if isinstance(results, tuple | list) else [results], strict=True))

    def _backward(self, outputs: Tensors, tensors: Tensors, retain: bool) -> dict[str, torch.Tensor]:
        if not self._wanted:
            return {}
        names = [name for name, output in outputs.items() if output.requires_grad]
        gradients = torch.autograd.grad(
            [outputs[name] for name in names],
            [tensors[name] for name in self._wanted],
            [tensors[f"d_{name}"] for name in names],
            retain_graph=retain,
            materialize_grads=True,
        )
        return {f"d_{name}": gradient for name, gradient in zip(self._wanted, gradients, strict=True)}

    def _both(self, function: Function, tensors: Tensors) -> dict[str, torch.Tensor]:
        outputs = self._forward(function, tensors)
        return outputs | self._backward(outputs, tensors, retain=False)

    def results(self, function: Function, in_float64: bool = False) -> dict[str, torch.Tensor]:
        """The outputs and gradients for the first set of inputs, which stays as it is."""
        tensors = dict(self._sets[0])
        for name, tensor in tensors.items():
            if in_float64 and tensor.is_floating_point():
                tensors[name] = tensor.detach().to(torch.float64, copy=True).requires_grad_(tensor.requires_grad)
            elif name in self._call.op.inplace.values():
                tensors[name] = tensor.clone()
        return {name: result.detach() for name, result in self._both(function, tensors).items()}

    def error(self, function: Function, expected: Tensors) -> float:
        """The largest relative error among the results."""
        return max(relative_error(result, expected[name]) for name, result in self.results(function).items())

    def time(self, function: Function) -> Times:
        card, sets = self._card, self._sets
        if overwritten := self._call.op.inplace.values():  # the first set has to stay as it was drawn
            sets = [{**sets[0], **{name: sets[0][name].clone() for name in overwritten}}, *sets[1:]]
        forward = card.time([functools.partial(self._forward, function, tensors) for tensors in sets], SECONDS)
        both = [functools.partial(self._both, function, tensors) for tensors in sets]
        if not self._wanted:
            return Times(forward, None, forward, card.peak_bytes(both[0]))
        together, peak = card.time(both, SECONDS), card.peak_bytes(both[0])
        backward = [functools.partial(self._backward, self._forward(function, t), t, retain=True) for t in sets]
        return Times(forward, card.time(backward, SECONDS), together, peak)


def measure_limit(card: Card, targets: Sequence[str]) -> float:
    """Bytes per second of the best streaming kernel: one that this compiler makes, or PyTorch's `add`."""
    path = Path(__file__).with_name("stream.yaml")
    job = Job(path, Workload("limit", {"N": min(2**27, card.memory // 64)}))
    benchmark = Benchmark(card, job)
    add: Function = torch.add
    expected = benchmark.results(add)
    ours = [codegen.load(path, target=target, emulate=card.number is None) for target in targets]
    correct: list[Function] = [function for function in ours if benchmark.error(function, expected) == 0]
    fastest = min(benchmark.time(function).forward for function in [*correct, add])
    del benchmark, expected
    card.release()
    return job.fewest_bytes("forward") / fastest * 1e6
