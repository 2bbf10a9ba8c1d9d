"""What the timing worker does: time a candidate on the GPU, and compare its results with the default schedule's."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import torch

from codegen.checker import to_numpy
from codegen.host.views import View
from codegen.reference import Array
from codegen.runtime.executors import KernelFault
from codegen.runtime.passes import Staged
from codegen.tuner.arrays import agree, drawn, poison, set_count, shaped, storage
from codegen.tuner.building import Built, Setup
from codegen.tuner.card import Card, Thunk
from codegen.tuner.jobs import Task
from codegen.tuner.search import Trial

Arrays: TypeAlias = dict[str, torch.Tensor]  # the flat memory of each tensor of a pass

ROUGH_SECONDS = 0.0005
HOST_MICROSECONDS = 200  # more than the host adds to a single launch
SLOW_MICROSECONDS = 2000  # from here on a warm cache makes no difference, and one set of inputs is enough


def _launches(card: Card, target: str, staged: Staged, sets: Sequence[Arrays]) -> list[Thunk]:
    """For each set of arrays, a function that launches the pass on it. They share one workspace, and keep it alive."""
    run = staged.load(target, card.number)
    workspace = {name: storage(view, card.device) for name, view in staged.workspace.items()}
    for flat in workspace.values():
        poison(flat)

    def on(arrays: Arrays) -> Thunk:
        addresses = [arrays[name].data_ptr() for name in staged.views]
        return lambda: (run(addresses, card.stream), arrays)[0]

    return [on(arrays | workspace) for arrays in sets]


def _allocate(card: Card, setup: Setup, count: int, make_input: Callable[[str, View], torch.Tensor]) -> list[Arrays]:
    """`count` sets of the pass's tensors. For a backward, the training pass runs on each to fill the saved values."""
    call, passes = setup.task.job.call, [built.staged for built in (setup.training, setup.default) if built]
    views = {name: view for staged in passes for name, view in staged.views.items() if name not in staged.workspace}
    inputs = {*call.inputs, *(f"d_{name}" for name in call.outputs)}
    sets = [
        {name: make_input(name, view) if name in inputs else storage(view, card.device) for name, view in views.items()}
        for _ in range(count)
    ]
    if setup.training:
        for launch in _launches(card, setup.task.target, passes[0], sets):
            launch()
    return sets


class _Bench:
    """A task's arrays, and the default schedule's result on the first set of them."""

    def __init__(self, card: Card, setup: Setup) -> None:
        self._card, self._target, job = card, setup.task.target, setup.task.job
        random = torch.Generator(card.device).manual_seed(0)
        count = set_count(job.reads(setup.task.stage).values())
        self.sets = _allocate(card, setup, count, lambda name, view: drawn(job.call, name, view, random))
        self._results = {name: self.sets[0][name] for name in setup.results}
        self._before = {name: flat.clone() for name, flat in self._results.items() if name in job.call.inputs}
        self._run_afresh(setup.default.staged)
        self._expected = {name: flat.clone() for name, flat in self._results.items()}
        self.bytes = sum(flat.nbytes for each in (*self.sets, self._before, self._expected) for flat in each.values())

    def _run_afresh(self, staged: Staged) -> None:
        """Runs on the first set, after restoring the inputs that get overwritten and poisoning the other results."""
        for name, flat in self._results.items():
            if name in self._before:
                flat.copy_(self._before[name])
            else:
                poison(flat)
        _launches(self._card, self._target, staged, self.sets[:1])[0]()

    def wrong_results(self, staged: Staged) -> list[str]:
        self._run_afresh(staged)
        return [name for name, flat in self._results.items() if not agree(flat, self._expected[name])]


_benches: dict[Task, _Bench] = {}  # the least recently used first


def _bench(card: Card, setup: Setup) -> _Bench:
    """The task's arrays. Before new ones are made, old ones go until the rest take a third of the card at most."""
    bench = _benches.pop(setup.task, None)
    while not bench and sum(each.bytes for each in _benches.values()) > card.memory // 3:
        del _benches[next(iter(_benches))]
    _benches[setup.task] = bench or _Bench(card, setup)
    return _benches[setup.task]


def forget(task: Task) -> None:
    """Frees the task's arrays."""
    _benches.pop(task, None)


def measure(card: Card, setup: Setup, built: Built, seconds: float, best: float) -> Trial:
    """Times a candidate for about `seconds`, or only roughly if it is far slower than `best`, the best time so far.

    If it is faster than that, its results are checked too.
    """
    bench, staged = _bench(card, setup), built.staged
    try:
        launches = _launches(card, setup.task.target, staged, bench.sets)
        time = card.once(launches[0])
    except KernelFault as fault:
        card.release()
        return Trial(built.schedule, "failed", kernels=built.kernels, detail=str(fault))
    if time < 10 * SLOW_MICROSECONDS:
        time = min(time, card.once(launches[0]))
    if time < 1.5 * best + HOST_MICROSECONDS:
        time = card.time(launches if time < SLOW_MICROSECONDS else launches[:1], seconds)
    if time < best and (wrong := bench.wrong_results(staged)):
        forget(setup.task)  # it may have spoilt the inputs too
        detail = f"{', '.join(wrong)} differs from the default schedule's"
        return Trial(built.schedule, "wrong", kernels=built.kernels, detail=detail)
    return Trial(built.schedule, "ok", time, built.kernels)


def shares(card: Card, setup: Setup) -> dict[str, float]:
    """Each kernel's fraction of the default schedule's time, by its name in the schedule.

    A kernel may need what earlier ones wrote, so its time is what it adds to the launches before it. One that the host
    launches in a loop is timed at its first launch, which then counts for each.
    """
    staged, sets = setup.default.staged, _bench(card, setup).sets
    if len(staged.calls) == 1:
        return {staged.calls[0].source.kernel.cluster: 1.0}

    @functools.cache
    def time_of_first(count: int) -> float:
        head = replace(staged, calls=staged.calls[:count], pointers=staged.pointers[:count])
        return card.time(_launches(card, setup.task.target, head, sets), ROUGH_SECONDS) if count else 0.0

    names = [call.source.name for call in staged.calls]
    times: dict[str, float] = defaultdict(float)
    for name, launches in Counter(names).items():
        at = names.index(name)
        times[staged.calls[at].source.kernel.cluster] += launches * (time_of_first(at + 1) - time_of_first(at))
    return {cluster: time / time_of_first(len(names)) for cluster, time in times.items()}


def run_once(card: Card, setup: Setup, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Runs `setup.default` on these NumPy inputs, and gives its results as NumPy arrays."""

    def upload(name: str, view: View) -> torch.Tensor:
        flat = storage(view, card.device)
        values = torch.from_numpy(np.frombuffer(arrays[name].tobytes(), np.uint8).copy()).view(flat.dtype)
        places = shaped(torch.arange(len(flat), device=card.device), view)  # elements may share a place
        flat[places.flatten()] = values.to(card.device)
        return flat

    (tensors,), staged = _allocate(card, setup, 1, upload), setup.default.staged
    for name in set(setup.results) - set(arrays):
        poison(tensors[name])
    _launches(card, setup.task.target, staged, [tensors])[0]()
    return {name: to_numpy(shaped(tensors[name], staged.views[name])) for name in setup.results}
