"""The facts that only the plan of a generated file reads, for running such a plan here."""

import math
from collections.abc import Mapping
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
        for inner in range(len(strides)):
            order = [*(axis for axis in range(len(strides)) if axis != inner), inner]
            spread = name in views and declare(op, tensor).order(order, len(views[name].shape))
            values[facts.packed(name, order).name] = name in views and is_packed(views[name], spread or [])
        for axis in range(len(strides)):
            others = [stride for at, each in enumerate(strides) if at != axis for stride in each]
            is_run = (
                name in views
                and strides[axis] == (1,)
                and views[name].address % min(VECTOR_BYTES, 8 * item_size(views[name])) == 0
            )
            values[facts.vector(name, axis).name] = math.gcd(8, *others) if is_run or name not in views else 1
    return values
