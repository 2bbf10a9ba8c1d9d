"""Tensors as metadata: their order in memory, their reach, and the merging of their axes."""

from collections import namedtuple
from collections.abc import Sequence
from typing import NamedTuple

from codegen.ir.dtypes import ITEM_SIZES


class View(NamedTuple):
    """A tensor without its data. Strides count elements, and the address counts bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    address: int = 0

    @property
    def present(self) -> bool:
        return self.dtype != ""


# What a planner gives for a pass on one device: the views to allocate, and the function that launches on all tensors.
Step = namedtuple("Step", "workspace launch atomic", defaults=[False])


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """`order` lists the axes from the outermost. Left out, it is row-major."""
    strides, reach = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = reach
        reach = reach * max(shape[axis], 1)
    return tuple(strides)


def axis_order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost. One that is broadcast, or has a single element, stays where it is."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis] != 0]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return [next(ranked) if axis in moving else axis for axis in range(len(shape))]


def span_of(view: View) -> int:
    """How many elements lie between the lowest address and the highest."""
    return 0 if 0 in view.shape else sum((n - 1) * abs(s) for n, s in zip(view.shape, view.strides, strict=True))


def item_size(view: View) -> int:
    return ITEM_SIZES[view.dtype]


def byte_range(view: View) -> tuple[int, int]:
    """Where the view's memory starts and stops, counted from its address."""
    below = sum((n - 1) * s for n, s in zip(view.shape, view.strides, strict=True) if s < 0)
    return (0, 0) if 0 in view.shape else (below * item_size(view), (below + span_of(view) + 1) * item_size(view))


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]], sort: bool = True) -> list[tuple[int, ...]]:
    """The sizes of a group's parts, outermost first, and then each tensor's strides over those parts."""
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if 0 in shape or not axes:
        return [(0 if axes else 1,), *[(0,)] * len(strides)]
    leader = next((each for each in strides if sort and all(each[axis] for axis in axes)), [0] * len(shape))
    parts: list[tuple[int, ...]] = []
    for axis in sorted(axes, key=lambda axis: -abs(leader[axis])):
        size, steps = shape[axis], tuple(each[axis] for each in strides)
        if parts and parts[-1][1:] == tuple(step * size for step in steps):
            size *= parts.pop()[0]
        parts.append((size, *steps))
    return list(zip(*parts, strict=True))
