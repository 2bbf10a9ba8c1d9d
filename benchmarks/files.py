"""The files in generated/, each as a function of PyTorch tensors with autograd."""

import functools
import importlib.util
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchmarks.rows import GENERATED, SPECS, Row
from codegen.build.files import render
from codegen.frontend import read_spec
from codegen.host.call import Call
from codegen.host.repeats import repeated_gradients
from codegen.host.views import View
from codegen.runtime.executors import cache
from codegen.runtime.executors.c_api import CLibrary, Span
from codegen.tuner.benchmark import Function, Tensors
from codegen.tuner.card import Card


@functools.cache
def triton_function(op: str, emulate: bool) -> Function:
    return function_in(GENERATED / op / f"{op}_triton.py", op, emulate)


@functools.cache
def built_afresh(spec: Path, emulate: bool) -> Function:
    (text,) = render(read_spec(spec), ["triton"]).values()
    return function_in(cache.text_file(text, ".py"), spec.stem, emulate)


def function_in(path: Path, op: str, emulate: bool) -> Function:
    if emulate:
        from codegen.runtime.executors.triton_emulator import load_file

        module = load_file(path)
    else:
        found = importlib.util.spec_from_file_location(path.stem, path)
        assert found and found.loader
        module = sys.modules[path.stem] = importlib.util.module_from_spec(found)
        found.loader.exec_module(module)
    function: Function = getattr(module, op)
    return function


def architecture_of(card: Card) -> str | None:
    return None if card.number is None else card.architecture


def c_library(op: str, card: Card) -> CLibrary:
    return _c_library(op, architecture_of(card))


@functools.cache
def c_library_for(row: Row, architecture: str | None) -> CLibrary:
    """Built afresh, with the row as the spec's one workload."""
    spec = replace(read_spec(row.job.path), workloads={"row": replace(row.job.workload, name="row")})
    return CLibrary(spec, {Path(name).name: text for name, text in render(spec, ["cuda"]).items()}, architecture)


@functools.cache
def _c_library(op: str, architecture: str | None) -> CLibrary:
    texts = {name: (GENERATED / op / name).read_text(encoding="utf-8") for name in (f"{op}.cu", f"{op}.h")}
    return CLibrary(read_spec(SPECS / f"{op}.yaml"), texts, architecture)


def c_function_for(row: Row, card: Card) -> Function:
    return CFunction(c_library_for(row, architecture_of(card)), row.job.call, card)


def _views(tensors: Tensors) -> dict[str, View]:
    return {
        name: View(tuple(each.shape), each.stride(), str(each.dtype).removeprefix("torch."), each.data_ptr())
        for name, each in tensors.items()
    }


class CFunction:
    """The C API on one call's sizes and params. Results lie as `describe` proposes."""

    def __init__(self, library: CLibrary, call: Call, card: Card) -> None:
        self.call, self._card, self._library = call, card, library
        self._results, self._repeats = self._library.describe(call), repeated_gradients(call.spec)

    def __call__(self, *inputs: torch.Tensor, **params: object) -> Any:
        return _Autograd.apply(self, *inputs)  # type: ignore[no-untyped-call]

    def _new(self, name: str) -> torch.Tensor:
        view = self._results[name]
        return torch.empty_strided(view.shape, view.strides, dtype=getattr(torch, view.dtype), device=self._card.device)

    def _allocate(self, held: dict[int, torch.Tensor], size: int) -> int:
        memory = torch.empty(size, dtype=torch.uint8, device=self._card.device)
        held[memory.data_ptr()] = memory
        return memory.data_ptr()

    def forward(self, inputs: Tensors) -> tuple[list[torch.Tensor], torch.Tensor | None]:
        """The outputs, and the memory of the saved values."""
        inplace, held = self.call.op.inplace, dict[int, torch.Tensor]()
        tensors = {**inputs, **{name: self._new(name) for name in self.call.outputs if name not in inplace}}
        allocate = functools.partial(self._allocate, held)
        saved = self._library.forward(self.call, _views(tensors), allocate, self._card.stream)
        return [tensors[inplace.get(name, name)] for name in self.call.outputs], held.get(saved.address)

    def backward(
        self, inputs: Tensors, upstream: Tensors, saved: torch.Tensor | None, wanted: list[str]
    ) -> Mapping[str, torch.Tensor]:
        """As under `codegen.load`, a gradient that repeats another tensor is that tensor, and is not written again."""
        forms = {name: (each.dtype, each.stride()) for name, each in {**inputs, **upstream}.items()}
        shared = {name: source for name, source in self._repeats.items() if forms[name] == forms[source]}
        found = {**upstream, **{name: self._new(f"d_{name}") for name in wanted if name not in shared}}
        views = _views({**inputs, **{f"d_{name}": each for name, each in found.items()}})
        span = Span(0, 0) if saved is None else Span(saved.data_ptr(), len(saved))
        self._library.backward(self.call, views, span, functools.partial(self._allocate, {}), self._card.stream)
        return {name: found[shared.get(name, name)] for name in wanted}


class _Autograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: CFunction, *inputs: torch.Tensor) -> Any:
        outputs, saved = function.forward(dict(zip(function.call.inputs, inputs, strict=True)))
        ctx.function = function
        ctx.save_for_backward(saved, *inputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: torch.Tensor) -> Any:
        call, (saved, *inputs) = ctx.function.call, ctx.saved_tensors
        wanted = [name for name, needed in zip(call.inputs, ctx.needs_input_grad[1:], strict=True) if needed]
        found = ctx.function.backward(
            dict(zip(call.inputs, inputs, strict=True)), dict(zip(call.outputs, upstream, strict=True)), saved, wanted
        )
        return None, *(found.get(name) for name in call.inputs)
