"""An op's own written backward as that of a call, so that what transforms an op meets only one kind."""

from dataclasses import replace

from codegen.ir.nodes import FLOAT_ZERO, Index, Load, Type
from codegen.ir.op import Definition, Op, Tensor, WrittenCall, renamed
from codegen.ir.reductions import names_in
from codegen.ir.walk import Names


def as_call(op: Op) -> Op:
    """The same outputs and gradients, with no `written_backward`."""
    if not op.written_backward:
        return op
    names, floats = Names(names_in(op)), [tensor for tensor in op.outputs if tensor.type == Type.FLOAT]
    own = [*op.differentiable, *(tensor.name for tensor in op.outputs), *(f"d_{tensor.name}" for tensor in floats)]
    new = {name: names.take(f"{name}_inner") for name in (*own, *(each.name for each in op.written_backward))}

    def defined(name: str, like: Tensor, source: str | None) -> Definition:
        indices = tuple(Index(names.take("i"), extent) for extent in like.shape)
        return Definition(name, indices, Load(source, indices, like.type) if source else FLOAT_ZERO)

    def moved(call: WrittenCall) -> WrittenCall:
        upstream = {new.get(result, result): name for result, name in call.upstream.items()}
        return WrittenCall(upstream, call.gradients, renamed(call.definitions, new))

    stand_ins = [defined(new[name], op.tensors[name], name) for name in op.differentiable]
    results = [defined(tensor.name, tensor, new[tensor.name]) for tensor in op.outputs]
    call = WrittenCall(
        {tensor.name: new[f"d_{tensor.name}"] for tensor in floats},
        {new[name]: new[f"d_{name}"] for name in op.differentiable},
        (*(defined(new[f"d_{tensor.name}"], tensor, None) for tensor in floats), *renamed(op.written_backward, new)),
    )
    return replace(
        op,
        definitions=(*stand_ins, *renamed(op.definitions, new), *results),
        written_backward=(),
        written_calls=(*map(moved, op.written_calls), call),
    )
