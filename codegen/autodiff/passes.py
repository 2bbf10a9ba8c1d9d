"""The three ops that get compiled, and the choice of what the forward saves for the backward."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from codegen.autodiff.adjoint import gradient, needed_for
from codegen.ir.nodes import Type
from codegen.ir.op import Op, Tensor
from codegen.ir.reductions import is_real_reduction, lift_reductions
from codegen.ir.walk import allow_deep_recursion, tensors_read

_SAVED_DTYPES = {Type.FLOAT: "wide", Type.INT: "int64", Type.BOOL: "bool"}


class Passes(NamedTuple):
    forward: Op
    training: Op  # the forward, with the saved values as further outputs
    backward: Op | None


@lru_cache(maxsize=256)
def passes(op: Op, derived: bool = False) -> Passes:
    """Pointwise values are recomputed. What took a reduction or a scatter to make is saved."""
    allow_deep_recursion()
    forward = lift_reductions(op)
    if not op.differentiable:
        return Passes(forward, forward, None)
    backward = gradient(op, derived)
    costly = {
        each.name: each
        for each in forward.definitions
        if each.name not in op.tensors and (is_real_reduction(each.value) or each.scatters)
    }
    cheap = [definition for definition in backward.definitions if definition.name not in costly]
    definitions = needed_for([tensor.name for tensor in backward.outputs], cheap)
    read = tensors_read(*(expr for definition in definitions for expr in definition.expressions))
    saved = tuple(
        Tensor(name, _SAVED_DTYPES[each.value.type], each.shape, each.value.type, saved=True)
        for name, each in costly.items()
        if name in read
    )
    training = replace(forward, outputs=(*op.outputs, *saved)) if saved else forward
    return Passes(forward, training, replace(backward, inputs=(*backward.inputs, *saved), definitions=definitions))
