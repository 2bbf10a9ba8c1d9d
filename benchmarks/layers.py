"""A network's layers as plain data, so that processes without PyTorch can compile their kernels ahead."""

import functools
from dataclasses import dataclass

import codegen
from codegen.host.call import bind
from codegen.host.views import View
from codegen.ir.spec import Setting
from codegen.runtime.executors import compile_for
from codegen.runtime.function import Function
from codegen.runtime.passes import Staged, pass_of
from codegen.schedule.search.tuned import Tuned, problem_of, read_tuned

STAGES = ("backward", "training")  # the slower to compile comes first


@dataclass(frozen=True)
class Layer:
    op: str
    inputs: tuple[tuple[str, View], ...]
    params: tuple[tuple[str, Setting], ...]
    is_first: bool  # its input needs no gradient


@dataclass(frozen=True)
class Kernels:
    """Which ones the layers get."""

    target: str
    tuned: bool


@functools.cache
def load(op: str, kernels: Kernels, emulate: bool) -> Function:
    return codegen.load(op, target=kernels.target, emulate=emulate, tuned=kernels.tuned)


def plan(layer: Layer, stage: str, kernels: Kernels, card: str) -> Staged:
    """What a call of the layer will launch. This process then remembers the kernels' text."""
    spec, target = load(layer.op, kernels, False).spec, kernels.target
    call = bind(spec, dict(layer.inputs), dict(layer.params))
    found = pass_of(call, stage, absent=["d_x"] * layer.is_first)
    known = read_tuned(spec) if kernels.tuned else Tuned()
    tuned = known.schedule(problem_of(spec, call.choices, found.op, found.values), target, card)
    return found.staged(found.program(target, found.schedule(target, tuned)))


def compile_ahead(layer: Layer, stage: str, kernels: Kernels, card: str, architecture: str) -> int:
    """Fills the disk cache, and says how many kernels the pass has."""
    return len(compile_for(kernels.target, plan(layer, stage, kernels, card).calls, architecture))
