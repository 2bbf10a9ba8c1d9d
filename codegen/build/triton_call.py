"""What the printed plans of a generated Triton file stand on. It is pasted into those files, and nothing imports it."""

import contextvars
import functools
import math
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from codegen.errors import CallError
from codegen.host.views import Step, View, axis_order, dense_strides, span_of

FLOATS = "float32", "float16", "bfloat16", "float64"

INTS = "int64", "int32"


ABSENT = View((), (0,) * 64, "")

Card = namedtuple("Card", "name multiprocessors shared_bytes most_warps")


def card_of(device: torch.device) -> Card:
    if triton.knobs.runtime.interpret:
        return Card("", 4, 2**16, 32)
    if device.type != "cuda":
        raise CallError(f"the tensors must be on a GPU, not on {device}")
    card = triton.runtime.driver.active.utils.get_device_properties(device.index)
    name = torch.cuda.get_device_name(device)
    return Card(name, card["multiprocessor_count"], card["max_shared_mem"], 1024 // card["warpSize"])


def itemsize(view: View) -> int:
    return int(getattr(torch, view.dtype or "float32").itemsize)


def as_passed(tensor: torch.Tensor) -> torch.Tensor:
    """Kernels take a float8 as its byte."""
    return tensor.view(torch.uint8) if tensor.is_floating_point() and tensor.itemsize == 1 else tensor


def known(stride: Any) -> Any:
    """Triton compiles in a stride of 1 by itself, and one of 0 if asked."""
    return tuple(map(known, stride)) if isinstance(stride, tuple) else stride or tl.constexpr(0)


def tuned(rows: Sequence[Any], key: tuple[Any, ...], sizes: tuple[int, ...]) -> Any:
    """The numbers of the row with that key and the nearest sizes, unless those are over four times off."""

    def distance(row: Any) -> float:
        return math.prod(max(a, b, 1) / max(min(a, b), 1) for a, b in zip(row[1], sizes, strict=True))

    near = [row for row in rows if row[0] == key and distance(row) <= 4]
    return min(near, key=distance)[2] if near else None


class Call:
    """One pass of a call: its sizes and tensors by name, what it has to allocate, and then its launches."""

    def __init__(self, stage: str, views: Mapping[str, View], params: Mapping[str, Any], wanted: Sequence[str]) -> None:
        self.stage, self.views, self.sizes, self.wanted = stage, dict(views), dict(params), wanted
        self.results: dict[str, View] = {}
        self.origins: dict[str, str] = {}

    def __getitem__(self, names: str) -> list[Any]:
        return [self.sizes[name] if name in self.sizes else self.views.get(name, ABSENT) for name in names.split()]

    def match(self, name: str, dtypes: Sequence[str], *axes: str, optional: bool = False) -> View:
        """An input, which gives the sizes that are still unknown. `*B` is the shape of any number of axes."""
        if (view := self.views.get(name, ABSENT)) is ABSENT and optional:
            return view
        if view.dtype not in dtypes:
            raise CallError(f"{name} is {view.dtype or 'missing'}, but must be {' or '.join(dtypes)}")
        shape: list[Any] = [*view.shape]
        for at, axis in enumerate(axes):
            if axis[0] == "*" and (stop := at + len(shape) - len(axes) + 1) >= at:
                shape[at:stop] = [view.shape[at:stop]]
        if len(shape) != len(axes):
            raise CallError(f"{name} must have shape [{', '.join(axes)}], but has {view.shape}")
        for axis, size in zip(axes, shape, strict=True):
            here = f" in {name} of shape {view.shape}"
            origin = self.origins.setdefault(axis, "" if axis.isdigit() or axis in self.sizes else here)
            if (expected := int(axis) if axis.isdigit() else self.sizes.setdefault(axis, size)) != size:
                raise CallError(f"{axis} is {expected}{origin}, but {size}{here}")
        return view

    def result(self, name: str, shape: Sequence[int], dtype: str, like: View = ABSENT, order: Any = None) -> None:
        """Unless it is given, or not wanted: a dense tensor, in that order of axes or in that of `like`."""
        if name not in self.views and (self.stage != "backward" or name in self.wanted):
            order = order or axis_order(shape, like.strides)
            self.results[name] = self.views[name] = View(tuple(shape), dense_strides(shape, order), dtype)

    def step(self, plan: Callable[[Any], object], device: torch.device, card: Card | None = None) -> Step:
        self.device, self.card = device, card or card_of(device)
        self.workspace: dict[str, View] = {}
        self.slots = {name: slot for slot, name in enumerate(self.views)}
        self.launches: list[Any] = []
        self.reach = max((max(math.prod(v.shape), *v.shape, span_of(v)) for v in self.views.values()), default=0)
        try:
            with torch.cuda.device(device if self.card.name else -1):
                plan(self)
        except triton.OutOfResources:
            if self.card.shared_bytes < 2**12:
                raise
            return self.step(plan, device, self.card._replace(name="?", shared_bytes=self.card.shared_bytes // 2))
        return Step(self.workspace, self.run, any(atomic for *_, atomic in self.launches))

    def allocate(self, name: str, count: int, dtype: str) -> None:
        self.workspace[name] = View((count,), (1,), dtype or "float32")  # a copy of an absent tensor has none
        self.slots[name] = len(self.views) + [*self.workspace].index(name)

    def launch(
        self, kernel: Any, programs: int, tensors: str, *args: Any, atomic: bool = False, **options: Any
    ) -> None:
        """Compiles the kernel for tensors like these, so that each later call only passes their addresses."""
        slots, views = (
            [self.slots.get(name, -1) for name in tensors.split()],
            [*self.views.values(), *self.workspace.values(), ABSENT],
        )
        args = tuple(getattr(tl, each or "float32") if isinstance(each, str) else each for each in args)
        options = {"num_warps": 4, "num_stages": 1, "enable_fp_fusion": True} | options
        if programs > 0 and self.card.name:
            samples = [self.sample(views[slot]) for slot in slots]
            compiled = kernel.warmup(*samples, *args, grid=(programs,), **options)
            self.launches.append((compiled[programs, 1, 1], slots, args, atomic))
        elif programs > 0:
            self.launches.append((functools.partial(kernel[programs,], **options), slots, args, atomic))

    def sample(self, view: View) -> torch.Tensor:
        few = torch.empty(16, dtype=getattr(torch, view.dtype or "float32"), device=self.device)
        return as_passed(few)[view.address // itemsize(view) :]

    def run(self, tensors: list[torch.Tensor]) -> None:
        if not self.card.name:
            pointers: list[Any] = [*map(as_passed, tensors), self.sample(ABSENT)[:0]]
            stream = None
        elif (index := self.device.index) != torch.cuda.current_device():
            with torch.cuda.device(index):
                return self.run(tensors)
        else:
            pointers = [*map(torch.Tensor.data_ptr, tensors), 0]
            stream = triton.runtime.driver.active.get_current_stream(index)
        for launch, slots, args, _ in self.launches:
            launch(*map(pointers.__getitem__, slots), *args, stream=stream)


def lend_scratch(call: Call, name: str) -> None:
    """Triton asks an allocator for its descriptors' memory. The last launch gets one that nobody else sees."""
    launch, slots, *others = call.launches.pop()
    at = slots.index(call.slots[name])

    def lent(*args: Any, stream: Any) -> None:
        context = contextvars.copy_context()
        context.run(triton.set_allocator, lambda *_: args[at])
        context.run(launch, *args, stream=stream)

    call.launches.append((lent, slots, *others))


class Planner(namedtuple("Planner", "settle bind")):
    def plan(self, stage: str, views: Mapping[str, View], params: Mapping[str, Any], wanted: Sequence[str]) -> Any:
        call = Call(stage, views, params, wanted)
        plans = self.bind(call)
        is_idle = bool(wanted) and not call.results  # this choice has none of the wanted gradients
        return call.results, functools.partial(call.step, id if is_idle else plans[stage == "backward"])
