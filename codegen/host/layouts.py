"""Which of a spec's named layouts a call is in."""

from collections.abc import Callable, Sequence

from codegen.host.signature import Binding, Layout
from codegen.host.views import View, dense_strides


def first_followed(*layouts: Layout) -> Callable[[Binding], Layout]:
    return lambda binding: next((layout for layout in layouts if _follows(binding, layout)), {})


def _follows(binding: Binding, layout: Layout) -> bool:
    named = [(binding.inputs[each.name], each) for each in binding.passed if each.name in layout]
    orders = [(view, each.order(layout[each.name], len(view.shape))) for view, each in named]
    row_major = [_is_row_major(view, order) for view, order in orders if order != sorted(order)]
    return all(_has_order(view, order) for view, order in orders) and not (row_major and all(row_major))


def _is_row_major(view: View, other: Sequence[int]) -> bool:
    """Axes of one element let a tensor have both orders. Then their strides say which was meant."""
    is_meant = view.strides != dense_strides(view.shape, other) or view.strides == dense_strides(view.shape)
    return is_meant and _has_order(view, sorted(other))


def _has_order(view: View, order: Sequence[int]) -> bool:
    steps = [abs(view.strides[axis]) for axis in order if view.shape[axis] > 1 and view.strides[axis] != 0]
    return steps == sorted(steps, reverse=True)
