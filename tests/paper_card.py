"""A generated Triton file on a card that is not here: Triton specialises and compiles as at a launch, and no more."""

import contextlib
import functools
import itertools
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import pytest
from running import built_files

from codegen.runtime.executors import cache
from codegen.runtime.executors.triton_compiler import import_file

_NUMBERS = itertools.count(1000)  # Triton remembers a card's limits and its kernels by its number


class Planned(NamedTuple):
    kernel: object  # the `JITFunction`
    arguments: dict
    options: dict

    def compiled(self):
        return self.kernel.warmup(*self.arguments.values(), **self.options)


@functools.cache
def triton_text(spec):
    return built_files(spec, ["triton"])[f"{spec.name}/{spec.name}_triton.py"]


class PaperCard:
    """Triton refuses a kernel that needs more shared memory than `grants`, which is by default what the card says."""

    def __init__(self, spec, card, grants=None):
        self._torch, self._triton = pytest.importorskip("torch"), pytest.importorskip("triton")
        self.card, self.grants = card, grants or card.shared_bytes
        self.module = import_file(cache.text_file(triton_text(spec), ".py"))
        self.module.card_of = self._card_of
        self.launches = []  # the name, the grid and the arguments of each

    def _card_of(self, device):
        card = self.card
        return self.module.Card(card.name or "Paper card", card.multiprocessors, card.shared_bytes, card.most_warps)

    def __enter__(self):
        torch, triton = self._torch, self._triton
        architecture, number = self.card.architecture, next(_NUMBERS)
        target = ("cuda", int(architecture[3:]), 32) if architecture.startswith("sm_") else ("hip", architecture, 64)
        driver = SimpleNamespace(
            get_current_device=lambda: number,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: triton.backends.compiler.GPUTarget(*target),
            launcher_cls=lambda _, kernel: lambda *args: self.launches.append((kernel.name, args[:3], args[9:])),
            utils=SimpleNamespace(
                get_device_properties=lambda device: {"max_shared_mem": self.grants},
                load_binary=lambda *args: (None, None, 0, 0, 1024),
            ),
        )
        self._patches = contextlib.ExitStack()
        self._patches.enter_context(mock.patch.object(triton.runtime.driver, "_active", driver))
        self._patches.enter_context(
            mock.patch.multiple(torch.cuda, device=contextlib.nullcontext, current_device=lambda: None)
        )
        return self

    def __exit__(self, *error):
        self._patches.close()

    def step(self, one):
        """Compiles and loads the kernels of a `Pass`, which takes no data."""
        file = self.module
        views = {name: file.View(*view) for name, view in one.views.items() if name not in one.results}
        params = file.check_params(one.call.params)
        _, step_on = file.Planner(file.check_params, file.bind).plan(one.stage, views, params, tuple(one.results))
        return step_on(self._torch.device("cpu"))

    def plan(self, one):
        """The launches of a `Pass`. Nothing is compiled."""
        found = []

        def note(kernel, *args, **options):
            found.append(Planned(kernel, dict(zip(kernel.arg_names, args, strict=True)), options))
            return mock.MagicMock()

        with mock.patch.object(self._triton.JITFunction, "warmup", note):
            self.step(one)
        return found
