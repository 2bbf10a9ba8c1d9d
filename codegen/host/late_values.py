"""The values of the facts that only a generated file's plan reads, so that the runtime can run such a plan too."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from codegen.host.call import Call
from codegen.host.declarations import declare
from codegen.host.layouts import is_packed
from codegen.host.views import View, item_size, span_of
from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.op import Op
from codegen.schedule.device import ANY_CARD, Device
from codegen.schedule.late import is_late
from codegen.schedule.variant import VECTOR_BYTES
from codegen.tiles.instance import free_floats


def late_values(
    call: Call, op: Op, views: Mapping[str, View], known: Mapping[str, Any], card: Device
) -> dict[str, Any]:
    """`known` is what `call.values` gives for the views of that pass."""
    shared = {views[name].dtype for name in free_floats(op) if name in views} or {"float32"}
    reaches = (max(math.prod(view.shape), span_of(view), *view.shape) for view in views.values())
    values: dict[str, Any] = {
        facts.LAYOUT.name: call.binding.layout_number,
        facts.REACH.name: max(reaches, default=0),
        facts.SHARED.name: shared.pop() if len(shared) == 1 else "any",
        **{facts.present(name).name: False for name in call.params},
        **{symbol.name: getattr(card, field) for field, symbol in vars(ANY_CARD).items() if is_late(symbol)},
    }
    for name, tensor in op.tensors.items():
        values[facts.item_size(name).name] = ITEM_SIZES[known[facts.dtype(name).name]]
        strides = [
            known[facts.group_stride(name).name] if op.group_of(extent) else (known[facts.stride(name, axis).name],)
            for axis, extent in enumerate(tensor.shape)
        ]
        view = views.get(name)
        for axis in range(len(strides)):
            order = [*(at for at in range(len(strides)) if at != axis), axis]
            packed = view is not None and is_packed(view, declare(op, tensor).order(order, len(view.shape)))
            values[facts.packed(name, order).name] = packed
            values[facts.vector(name, axis).name] = _vector(view, strides, axis)
    return values


def _vector(view: View | None, strides: Sequence[tuple[int, ...]], axis: int) -> int:
    """The value of `facts.vector`. `strides` has those of each declared axis's parts. An absent tensor allows any."""
    if view is not None and (strides[axis] != (1,) or view.address % min(VECTOR_BYTES, 8 * item_size(view))):
        return 1
    return math.gcd(8, *(stride for at, each in enumerate(strides) if at != axis for stride in each))
