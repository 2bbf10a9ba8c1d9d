"""The call that a workload describes, with no data."""

import math
from collections.abc import Collection, Mapping

from codegen.errors import CallError
from codegen.host.call import Call, bind, check_names, choices_of, settle
from codegen.host.declarations import declare, run_checks, symbol_values
from codegen.host.python import host_value
from codegen.host.signature import FAMILIES
from codegen.host.views import View, dense_strides
from codegen.ir.dtypes import DTYPES, model_of
from codegen.ir.nodes import Symbol
from codegen.ir.op import Op, Tensor
from codegen.ir.spec import Spec, Workload
from codegen.ir.walk import find


def free_sizes(spec: Spec, op: Op) -> list[str]:
    """The sizes and groups that the inputs give, in order of appearance: what a workload has to name."""
    taken = {param.name for param in spec.params} | {c.symbol.name for c in op.derived_sizes}
    symbols = find(Symbol, *(extent for tensor in op.inputs for extent in tensor.shape))
    return list(dict.fromkeys(symbol.name for symbol in symbols if symbol.name.partition("[")[0] not in taken))


def bind_workload(
    spec: Spec, workload: Workload, absent: Collection[str] = (), dtypes: Mapping[str, str] | None = None
) -> Call:
    """Every input is aligned, and passed unless it is `absent`.

    An input has its entry in `dtypes`, else the workload's dtype if it takes that, else float32 or int64.
    """
    settings, dtype = settle(spec, workload.params), workload.dtype or "float32"
    if dtype not in DTYPES:
        raise CallError(f"{dtype} is not one of the dtypes {', '.join(DTYPES)}")
    op = spec.op(choices_of(spec, settings, {**dict.fromkeys(spec.choices, dtype), **(dtypes or {})}))
    needed = free_sizes(spec, op)
    check_names(spec, "size", workload.sizes, needed)
    check_names(spec, "input", workload.strides, [tensor.name for tensor in op.inputs])
    check_names(spec, "layout", [workload.layout] if workload.layout else [], op.layouts)
    if missing := [name for name in needed if name not in workload.sizes]:
        raise CallError(f"{spec.name} needs a size for {', '.join(missing)}")

    values, shapes = symbol_values(settings), {}
    for name, size in workload.sizes.items():
        shapes[name] = size if isinstance(size, tuple) else (size,)
        if min(shapes[name], default=0) < 0 or (name not in op.groups and len(shapes[name]) != 1):
            raise CallError(f"the size {name} cannot be {size}")
        values[name] = math.prod(shapes[name])
    run_checks(op, values)

    def view(tensor: Tensor) -> View:
        shape: tuple[int, ...] = ()
        for extent in tensor.shape:
            group = op.group_of(extent)
            shape += shapes[group] if group else (host_value(extent, values),)
        if min(shape, default=0) < 0:
            raise CallError(f"{tensor.name} cannot have shape {shape}")
        layout = op.layouts[workload.layout].get(tensor.name) if workload.layout else None
        order = None if layout is None else declare(op, tensor).order(layout, len(shape))
        strides = tuple(workload.strides.get(tensor.name, dense_strides(shape, order)))
        if len(strides) != len(shape):
            raise CallError(f"{tensor.name} has shape {shape}, so it cannot have strides {strides}")
        return View(shape, strides, _input_dtype(op, tensor, dtype, dtypes or {}))

    return bind(spec, {tensor.name: view(tensor) for tensor in op.inputs if tensor.name not in absent}, settings)


def _input_dtype(op: Op, tensor: Tensor, dtype: str, chosen: Mapping[str, str]) -> str:
    if model_of(tensor.dtype):
        return _input_dtype(op, op.tensors[model_of(tensor.dtype)], dtype, chosen)
    allowed = FAMILIES.get(tensor.dtype, (tensor.dtype,))
    return chosen.get(tensor.name, dtype if dtype in allowed else allowed[0])
