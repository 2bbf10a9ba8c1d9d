"""Which of a spec's named layouts a call is in."""

from collections.abc import Sequence

from codegen.host.views import View, dense_strides

Arranged = Sequence[tuple[View, Sequence[int]]]  # inputs, each with its axes from the outermost


def layout_number(*layouts: Arranged) -> int:
    """Of the first that the inputs are in, from 1. If they are in none, 0."""
    passed = ([(view, order) for view, order in layout if view.present] for layout in layouts)
    return next((number for number, layout in enumerate(passed, 1) if follows(layout)), 0)


def spread(order: Sequence[int], group: int, rank: int) -> list[int]:
    """From an order of the declared axes, one of which is a group."""
    extra = rank - len(order)
    return [at for axis in order for at in range(axis + extra * (axis > group), axis + 1 + extra * (axis >= group))]


def is_packed(view: View, order: Sequence[int]) -> bool:
    """Whether it starts on 16 bytes, and is dense in that order of axes."""
    strides = zip(view.shape, view.strides, dense_strides(view.shape, order) if view.present else (), strict=False)
    return view.present and view.address % 16 == 0 and all(size == 1 or mine == dense for size, mine, dense in strides)


def follows(layout: Arranged) -> bool:
    row_major = [is_row_major(view, order) for view, order in layout if list(order) != sorted(order)]
    return all(has_order(view, order) for view, order in layout) and not (row_major and all(row_major))


def is_row_major(view: View, other: Sequence[int]) -> bool:
    """Axes of one element let a tensor have both orders. Then their strides say which was meant."""
    is_meant = view.strides != dense_strides(view.shape, other) or view.strides == dense_strides(view.shape)
    return is_meant and has_order(view, sorted(other))


def has_order(view: View, order: Sequence[int]) -> bool:
    steps = [abs(view.strides[axis]) for axis in order if view.shape[axis] > 1 and view.strides[axis] != 0]
    return steps == sorted(steps, reverse=True)
