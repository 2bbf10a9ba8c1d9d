"""What autograd can be spared: gradients that repeat another tensor, as a residual's does, or that go nowhere."""

import math

from codegen.autodiff.passes import passes
from codegen.ir.nodes import Expr, Index, Load, Type
from codegen.ir.op import Op, expressions_of
from codegen.ir.simplify import simplify
from codegen.ir.spec import Spec
from codegen.ir.walk import substitute, tensors_read

_MOST_CHOICES = 16


def _has_many_choices(spec: Spec) -> bool:
    """Whether they are too many to differentiate the op of each. Then nothing is spared."""
    return math.prod(map(len, spec.choices.values())) > _MOST_CHOICES


def repeated_gradients(spec: Spec) -> dict[str, str]:
    """For an input, the output or the earlier input that has the same gradient under every choice."""
    if _has_many_choices(spec):
        return {}
    found = _repeats(spec.op({}))
    for choices in spec.combinations():
        if not found:
            break
        others = _repeats(spec.op(choices))
        found = {name: source for name, source in found.items() if others.get(name) == source}
    return found


def spared_gradients(spec: Spec) -> tuple[str, ...]:
    """What the backward leaves out under autograd, as a rule. It is tuned and timed without them."""
    return tuple(f"d_{name}" for name in (*repeated_gradients(spec), *spec.frozen))


def detached_outputs(spec: Spec) -> tuple[str, ...]:
    """The outputs in place whose gradient is read under no choice. The tensor can then be overwritten again."""
    found = list(spec.op({}).inplace)
    if not found or not spec.differentiable or _has_many_choices(spec):
        return ()
    for choices in spec.combinations():
        backward = passes(spec.op(choices)).backward
        if backward is None:
            return ()
        read = tensors_read(*expressions_of(backward.definitions))
        found = [name for name in found if f"d_{name}" not in read]
    return tuple(found)


def _repeats(op: Op) -> dict[str, str]:
    """As `repeated_gradients`, for one op. Gradients are compared as formulas over indices named by their axis."""
    backward = passes(op).backward
    if backward is None:
        return {}

    def places(shape: tuple[Expr, ...]) -> tuple[Index, ...]:
        return tuple(Index(str(axis), simplify(extent)) for axis, extent in enumerate(shape))

    owners: dict[object, str] = {
        (at := places(tensor.shape), Load(f"d_{tensor.name}", at, Type.FLOAT)): tensor.name for tensor in op.outputs
    }
    inputs, found = {tensor.name: str(tensor.like) for tensor in backward.outputs}, {}
    for each in backward.definitions:
        if each.name in inputs and not each.scatters:
            at, name = places(each.shape), inputs[each.name]
            value = substitute(each.value, dict(zip(each.indices, at, strict=True)))
            found[name] = owners.setdefault((at, value), name)
    return {name: source for name, source in found.items() if source != name}
