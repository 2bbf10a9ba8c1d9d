"""One target on one row. Checking runs in all workers at once, and timing in one at a time."""

import functools
from collections.abc import Iterator
from dataclasses import asdict

import torch

import codegen
from benchmarks.rows import Row
from benchmarks.shaders import resident
from benchmarks.shaders.resident import PIECE, Resident
from benchmarks.shaders.rows import CONTENDERS, SHADERS
from benchmarks.suites import Cell, Suite
from codegen.checker.inputs import upstream_views
from codegen.host.views import View, span_of
from codegen.runtime.executors import webgpu
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.targets import UnsupportedError
from codegen.tuner.arrays import relative_error, shaped, storage
from codegen.tuner.benchmark import Benchmark, Function
from codegen.tuner.card import Card


class ShaderBenchmark(Benchmark):
    def __init__(self, card: Card, row: Row, most_sets: int | None = None) -> None:
        super().__init__(card, row.job, 1 if card.number is None else most_sets)

    def memories(self, most: int | None = None) -> Iterator[dict[str, torch.Tensor]]:
        """Of each set of inputs, on the host: the first `most` elements of each."""
        for tensors in self._sets:
            yield {name: _memory(tensor)[:most].cpu() for name, tensor in tensors.items()}


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_strided((span_of(View(tuple(tensor.shape), tensor.stride(), "float32")) + 1,), (1,))


def _laid_out(tensor: torch.Tensor, view: View) -> torch.Tensor:
    """Its memory on the host, as if it had the view's strides."""
    if tensor.stride() != view.strides:
        tensor = shaped(storage(view, str(tensor.device)), view).copy_(tensor)
    return _memory(tensor).cpu()


@functools.cache
def _cuda(path: str, emulate: bool) -> Function:
    return codegen.load(path, target="cuda", emulate=emulate)


def _passes(row: Row) -> dict[str, Pass]:
    call = row.job.call
    if not row.job.gradients:
        return {"forward": pass_of(call, "forward")}
    forward, frozen = pass_of(call, "training"), [f"d_{name}" for name in call.spec.frozen]
    backward = pass_of(call, "backward", forward.results | upstream_views(call), frozen)
    return {"forward": forward, "backward": backward}


def check(card: Card, row: Row, name: str) -> Cell:
    """Compiles, and holds a shader's results against CUDA's on the same inputs. The worst piece counts."""
    device, passes = webgpu.device(software=card.number is None, timed=True), _passes(row)
    if name in SHADERS:
        try:
            shaders = Resident(device, name, passes, resident.storage(device))
        except UnsupportedError as error:
            return {"failure": str(error), "refused": True}
    benchmark = ShaderBenchmark(card, row, most_sets=1)
    results = benchmark.results(_cuda(str(row.job.path), card.number is None))
    if name not in SHADERS:
        return {}
    views = {each: view for found in passes.values() for each, view in found.views.items()}
    expected = {each: _laid_out(results.pop(each), views[each]) for each in list(results)}
    (inputs,), tolerance = benchmark.memories(), benchmark.tolerance
    del benchmark
    card.release()  # the workers share the card's memory
    for each, flat in inputs.items():
        shaders.write(each, flat.numpy())
    for dispatches in shaders.dispatches.values():
        resident.run(device, dispatches)
    errors = {
        each: min(max(map(relative_error, map(torch.tensor, shaders.read(each)), torch.split(flat, PIECE))), 1e30)
        for each, flat in expected.items()
    }
    return {"errors": errors, "correct": max(errors.values()) <= tolerance}


def measure(card: Card, row: Row, name: str) -> Cell:
    """A shader's large inputs repeat their first piece, which spares the bus and keeps their distribution."""
    benchmark = ShaderBenchmark(card, row)
    if name not in SHADERS:
        return asdict(benchmark.time(_cuda(str(row.job.path), card.number is None)))
    device, passes = webgpu.device(software=card.number is None, timed=True), _passes(row)
    fence, sets = resident.storage(device), []
    for inputs in list(benchmark.memories(PIECE)):
        sets.append(Resident(device, name, passes, fence))
        for each, flat in inputs.items():
            sets[-1].write(each, flat.numpy())
    times = {stage: resident.microseconds(device, [each.dispatches[stage] for each in sets]) for stage in passes}
    kernels = {}
    for stage in passes:
        alike = list(zip(*(each.dispatches[stage] for each in sets), strict=True))
        for one in alike:
            alone = times[stage] if len(alike) == 1 else resident.microseconds(device, [[each] for each in one])
            kernels[one[0].name] = alone
    return {**times, "both": sum(times.values()), "kernels": kernels}


SUITE = Suite(
    contenders_of=lambda row: CONTENDERS,
    ours=(),  # `measure` times each kernel already
    first=("cuda",),  # the checks then find its kernels in the disk cache
    warm=check,
    measure=measure,
    profile=measure,
    compiling_share=0.6,
    compiling_seconds=60.0,
)
