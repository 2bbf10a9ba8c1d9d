"""The one variant that built shaders have: any sizes and strides, in float32 and int32."""

from collections.abc import Mapping, Sequence

from codegen.errors import CallError
from codegen.ir import facts
from codegen.ir.dtypes import DTYPES, model_of
from codegen.ir.nodes import Type
from codegen.ir.op import Op
from codegen.schedule.variant import Values, Variant, variant_of, with_any_presence


def shader_variant(declared: Op, op: Op, workloads: Sequence[Values]) -> Variant:
    """`op` is one of the passes of `declared`. Workloads, if there are any, fix its `static` sizes and params."""
    fixed = [variant_of(op, values).static for values in workloads]
    codes = {code.name: DTYPES.index(_dtype(declared, op, str(facts.tensor_of_code(code)))) for code in op.dtype_codes}
    if any({**each, **codes} != {**fixed[0], **codes} for each in fixed):
        raise CallError(f"the workloads differ in {op.name}'s static sizes, and shaders hold only one set; pick one")
    static: Mapping[str, int] = {**(fixed[0] if fixed else {}), **codes}
    dtypes = {name: _dtype(declared, op, name) for name in op.tensors}
    ranks = dict.fromkeys(sorted(op.groups), 1)
    return with_any_presence(op, Variant(dtypes, "float32", static=static, ranks=ranks, narrow=True))


def _dtype(declared: Op, op: Op, name: str) -> str:
    tensor = op.tensors.get(name) or declared.tensors[name]
    if model_of(tensor.dtype):
        return _dtype(declared, op, model_of(tensor.dtype))
    if tensor.dtype in DTYPES:
        return tensor.dtype
    is_given = any(each.name == name for each in declared.inputs)
    return {Type.FLOAT: "float32", Type.BOOL: "bool"}.get(tensor.type, "int32" if is_given else "int64")
