"""What a spec says about its tensors' memory: which share it, and in what orders their axes may lie."""

import ast
from collections.abc import Mapping

from codegen.errors import SpecError
from codegen.frontend.declarations import Alternatives, Module, TensorType
from codegen.frontend.text import Text, quote
from codegen.ir.dtypes import model_of
from codegen.ir.nodes import Load
from codegen.ir.op import Op, Tensor
from codegen.ir.walk import find


def read_inplace(module: Module, op: Op) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for key, node in module.keys["inplace"].entries("`output: input` pairs"):
        text = node.scalar("the name of an input")
        output = op.tensors[key.one_of(module.outputs, "an output")]
        overwritten = op.tensors[text.one_of(module.inputs, "an input")]
        if overwritten.name in pairs.values():
            raise text.error(f"two outputs overwrite `{overwritten.name}`")
        if overwritten.default is not None:
            raise text.error(f"`{overwritten.name}` is optional, so there may be no memory to overwrite")
        if overwritten.name in op.differentiable:
            raise text.error(f"`{overwritten.name}` is overwritten, so it has no gradient", "take it out of `backward`")
        if output.shape != overwritten.shape:
            raise text.error(f"`{output.name}` and `{overwritten.name}` share memory, so they need the same axes")
        if _stored_as(output, op) != _stored_as(overwritten, op):
            message = f"`{output.name}` and `{overwritten.name}` share memory, but their dtypes can differ"
            raise text.error(message, f"declare the output as dtype({overwritten.name})[...]")
        _check_reads(op, overwritten, output.name)
        pairs[output.name] = overwritten.name
    return pairs


def _stored_as(tensor: Tensor, op: Op) -> str:
    """The tensor's dtype, or `dtype(x)` if it is whichever the caller passes for the input `x`."""
    if model_of(tensor.dtype):
        return _stored_as(op.tensors[model_of(tensor.dtype)], op)
    if tensor in op.inputs:
        return f"dtype({tensor.name})" if tensor.dtype in ("float", "int", "any") else tensor.dtype
    if tensor.dtype == "float":
        return next((f"dtype({each.name})" for each in op.inputs if each.dtype == "float"), "float32")
    return "int64" if tensor.dtype == "int" else tensor.dtype


def _check_reads(op: Op, overwritten: Tensor, output: str) -> None:
    """Refuses a read of the overwritten input at any position but the one being defined.

    A temporary may be recomputed wherever it is read, so the same goes for every tensor computed from the input.
    """
    affected = {overwritten.name}
    for definition in op.definitions:
        scattered = find(Load, *definition.expressions[len(definition.indices) + 1 :])
        for load in find(Load, *definition.expressions):
            if load.tensor in affected:
                affected.add(definition.name)
                if load.subscripts != definition.indices or definition.shape != overwritten.shape or load in scattered:
                    through = "" if load.tensor == overwritten.name else f", through `{load.tensor}`"
                    message = f"`{output}` overwrites `{overwritten.name}`, but this reads it elsewhere{through}"
                    hint = "in place, an element and what is computed from it are read only at their own position"
                    raise SpecError(message, definition.where, f"{hint}; or take `{output}` out of `inplace`")


def read_layouts(module: Module, types: Mapping[str, TensorType]) -> dict[str, dict[str, tuple[int, ...]]]:
    layouts: dict[str, dict[str, tuple[int, ...]]] = {}
    for name, layout in module.keys["layouts"].entries("named layouts"):
        orders = layouts[name.identifier()] = {}
        for key, node in layout.entries("each tensor's order of axes"):
            tensor = key.one_of(types, "an input or output")
            listed = node.scalars("a size name or an axis number")
            try:
                orders[tensor] = _order(key, listed, types[tensor])
            except SpecError:
                # The order may be meant for the shape that this output has under another choice.
                if not any(_fits(key, listed, other) for other in _alternatives(module.outputs.get(tensor))):
                    raise
    return layouts


def _order(tensor: Text, listed: list[Text], declared: TensorType) -> tuple[int, ...]:
    names = [ast.unparse(axis).lstrip("*").replace(" ", "") for axis in declared.axes]
    numbers = [str(axis) for axis in range(len(names))]
    order = []
    for text in listed:
        word = text.value.lstrip("*").replace(" ", "")
        if word not in numbers and names.count(word) != 1:
            problem = "names several axes" if word in names else "is not an axis"
            hint = f"its axes are {', '.join(names)}, or by number {', '.join(numbers)}"
            raise text.error(f"{quote(text.value)} {problem} of `{tensor.value}`", hint)
        order.append(int(word) if word in numbers else names.index(word))
    if sorted(order) != list(range(len(names))):
        raise tensor.error(f"the layout must list each axis of `{tensor.value}` once: {', '.join(names)}")
    return tuple(order)


def _fits(tensor: Text, listed: list[Text], declared: TensorType) -> bool:
    try:
        _order(tensor, listed, declared)
    except SpecError:
        return False
    return True


def _alternatives(declared: TensorType | Alternatives | None) -> list[TensorType]:
    if isinstance(declared, Alternatives):
        return _alternatives(declared.then) + _alternatives(declared.otherwise)
    return [declared] if declared else []
