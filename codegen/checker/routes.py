"""The two ways to a kernel: the call's own variant, as `load` compiles it, and the files that `build` writes."""

import functools
import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any
from unittest import mock

from codegen.build.files import render
from codegen.checker.expected import Verdict, combine
from codegen.checker.inputs import round_to
from codegen.checker.memory import Guarded, to_numpy
from codegen.checker.trial import Trial
from codegen.errors import UnavailableError
from codegen.host.views import View
from codegen.ir import facts
from codegen.ir.spec import Spec
from codegen.pipeline import passes
from codegen.runtime.executors import cache, compile_for, driver, install, webgpu
from codegen.runtime.executors.c_api import CLibrary
from codegen.runtime.executors.manifest import BuiltShaders
from codegen.runtime.passes import Pass, pass_of
from codegen.schedule.device import CARDS
from codegen.schedule.targets import TARGETS, require_dtypes

_STREAM = 0  # the default stream, on which the copies to and from the GPU run as well


def _passes(trial: Trial) -> Iterator[Pass]:
    """The forward that saves nothing differs from the other by a few stores, so a few cases suffice for it."""
    ops = passes(trial.call.op)
    if "inference" in trial.case.checks and ops.forward is not ops.training:
        yield pass_of(trial.call, "forward")
    yield pass_of(trial.call, "training")
    if "backward" in trial.expected:
        yield pass_of(trial.call, "backward", trial.upstream, trial.case.absent)


def _need_torch(purpose: str) -> None:
    if not importlib.util.find_spec("torch"):
        raise UnavailableError(f"{purpose} needs PyTorch: {install.command('torch')}")


def run_loaded(trial: Trial, target: str, device: int | None) -> Verdict:
    holder = None if TARGETS[target].is_shader else device
    if holder is not None:
        _need_torch("checking on a GPU")
    verdicts: list[Verdict] = []
    saved: dict[str, Any] = {}
    for each in _passes(trial):
        staged = each.staged(each.program(target))
        with_saved = replace(trial, arrays={**trial.arrays, **saved})
        memory = with_saved.place(staged.views, holder)
        staged.load(target, device)([tensor.view.address for tensor in memory.values()], _STREAM)
        verdicts.append(with_saved.judge("backward" if each.stage == "backward" else "forward", memory))
        saved = {tensor.name: memory[tensor.name].read() for tensor in each.op.outputs if tensor.saved}
    return combine(verdicts)


def compile_only(trial: Trial, target: str, architecture: str) -> Verdict:
    """Compiles the kernels that such a card would get, since emulation accepts code that a GPU's compiler refuses."""
    card = CARDS[architecture]
    for each in _passes(trial):
        program = each.late_program(target) if "general" in trial.case.checks else each.program(target, card=card)
        compile_for(target, each.staged(program, card).calls, architecture, hasty=True)
    return Verdict()


def run_built(trial: Trial, target: str, device: int | None) -> Verdict:
    if TARGETS[target].is_shader:
        return _run_manifest(trial, target, device)
    if device is not None or target == "triton":
        _need_torch("a built Triton file" if device is None else "checking on a GPU")
    return _run_triton_file(trial, device) if target == "triton" else _run_c_api(trial, device)


@functools.lru_cache(maxsize=16)
def _triton_file(spec: Spec, emulated: bool) -> ModuleType:
    from codegen.runtime.executors.triton_compiler import import_file
    from codegen.runtime.executors.triton_emulator import load_file

    (text,) = render(spec, ["triton"]).values()
    return (load_file if emulated else import_file)(cache.text_file(text, ".py"))


def _run_triton_file(trial: Trial, device: int | None) -> Verdict:
    import torch
    import triton

    call = trial.call
    file = _triton_file(call.spec, device is None)
    function = getattr(file, *file.__all__)  # an op called `max` or `torch` is exported under another name
    memory = trial.place({**call.inputs, **trial.upstream}, device)
    given = {name: each.tensor() for name, each in memory.items()}
    wanted = trial.expected["backward"].views if "backward" in trial.expected else {}
    inputs = {name: given[name].requires_grad_(f"d_{name}" in wanted) for name in call.inputs}

    def allocate(shape: Any, strides: Any, *, dtype: Any, **placement: Any) -> Any:
        name = f"allocation {len(memory)}"
        view = View(tuple(shape), tuple(strides), str(dtype).removeprefix("torch."))
        memory[name] = Guarded(f"a new {view.dtype}{list(shape)}", view, None, device)
        return memory[name].tensor()

    with mock.patch.object(torch, "empty_strided", allocate), triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = device is None  # or the file refuses host tensors
        returned = function(*(inputs.get(tensor.name) for tensor in call.op.inputs), **call.params)
        outputs = dict(zip(call.outputs, returned if len(call.outputs) > 1 else [returned], strict=True))
        results = {"forward": outputs, "backward": autograd(outputs, inputs, given) if wanted else {}}
    return combine(
        trial.judge(direction, memory, {name: to_numpy(tensor) for name, tensor in results[direction].items()})
        for direction in trial.expected
    )


def autograd(outputs: Mapping[str, Any], inputs: Mapping[str, Any], upstream: Mapping[str, Any]) -> dict[str, Any]:
    """The gradient of each input that asks for one."""
    import torch

    roots = {name: each for name, each in outputs.items() if f"d_{name}" in upstream and each.requires_grad}
    leaves = {f"d_{name}": each for name, each in inputs.items() if each.requires_grad}
    arriving = [upstream[f"d_{name}"] for name in roots]
    found = torch.autograd.grad([*roots.values()], [*leaves.values()], arriving, materialize_grads=True)
    return dict(zip(leaves, found, strict=True))


@functools.lru_cache(maxsize=16)
def _c_library(spec: Spec, device: int | None) -> CLibrary:
    files = {path.rpartition("/")[2]: text for path, text in render(spec, ["cuda"]).items()}
    return CLibrary(spec, files, None if device is None else driver.Gpu(device).architecture)


def _run_c_api(trial: Trial, device: int | None) -> Verdict:
    call, library = trial.call, _c_library(trial.call.spec, device)
    scratch: dict[str, Guarded] = {}

    def allocate(size: int) -> int:
        name = f"scratch {len(scratch)}"
        scratch[name] = Guarded(
            "the saved values or the workspace", View((-(-size // 4),), (1,), "float32"), None, device
        )
        return scratch[name].view.address

    outputs = {name: view for name, view in call.outputs.items() if name not in call.op.inplace}
    memory = trial.place({**call.inputs, **outputs}, device)
    views = {name: each.view for name, each in memory.items()}
    saved = library.forward(call, views | {new: views[old] for new, old in call.op.inplace.items()}, allocate, _STREAM)
    verdicts = [trial.judge("forward", memory | scratch)]
    if "backward" in trial.expected:
        backward = pass_of(call, "backward", trial.upstream, trial.case.absent)
        memory = trial.place({**call.inputs, **trial.upstream, **backward.results}, device)
        library.backward(call, {name: each.view for name, each in memory.items()}, saved, allocate, _STREAM)
        verdicts.append(trial.judge("backward", memory | scratch))
    return combine(verdicts)


@functools.lru_cache(maxsize=16)
def _built_shaders(spec: Spec, target: str, device: int | None) -> BuiltShaders:
    files = {path.rpartition("/")[2]: text for path, text in render(spec, [target]).items()}
    return BuiltShaders(target, files, webgpu.device(software=device is None))


def _run_manifest(trial: Trial, target: str, device: int | None) -> Verdict:
    """A tensor keeps the case's strides unless one is negative or it has a group, which is one axis here."""
    shaders, arrays, verdicts = _built_shaders(trial.call.spec, target, device), dict(trial.arrays), []
    for each in (each for each in _passes(trial) if each.stage != "forward"):
        require_dtypes(target, each.variant)
        direction, numbers = "backward" if each.stage == "backward" else "forward", dict(trial.call.symbols)
        for name, tensor in each.op.tensors.items():
            numbers[facts.present(name).name] = name in each.views
            strides = each.views[name].strides if name in each.views else ()
            if min(strides, default=0) >= 0 and not any(map(each.op.group_of, tensor.shape)):
                numbers |= {facts.stride(name, axis).name: step for axis, step in enumerate(strides)}
        results = shaders.run(trial.call.choices, direction, numbers, arrays)
        arrays |= {tensor.name: results[tensor.name] for tensor in each.op.outputs if tensor.saved}
        expected = trial.expected[direction]
        shaped = {name: round_to(results[name], v.dtype).reshape(v.shape) for name, v in expected.views.items()}
        verdicts.append(expected.compare(shaped))
    return combine(verdicts)
