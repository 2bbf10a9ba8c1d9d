"""What the host needs of a spec, as plain data: each op's `Signature`, and the arguments of its PyTorch class."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

from codegen.host.autocast import autocast_inputs, widening_inputs
from codegen.host.dependence import may_scatter, unlisted_inputs
from codegen.host.params import require
from codegen.host.python import host_value
from codegen.host.repeats import detached_outputs, repeated_gradients
from codegen.host.signature import Declared, Signature, Sizes
from codegen.ir.nodes import Const, Expr, Symbol, args_of
from codegen.ir.op import Op, Requirement, Size, Tensor
from codegen.ir.printer import format_expr
from codegen.ir.spec import Spec
from codegen.ir.walk import find


def axis_label(op: Op, extent: Expr) -> str:
    if isinstance(extent, Symbol):
        return "*" * (extent.name in op.groups) + extent.name
    return format_expr(extent)


@functools.lru_cache(maxsize=4096)
def declare(op: Op, tensor: Tensor) -> Declared:
    """A tensor of `op`, or of one of its passes."""
    axes = tuple(axis_label(op, extent) for extent in tensor.shape)
    if tensor.like:
        return Declared(tensor.name, tensor.dtype, axes, like=(tensor.like,))
    if tensor.saved:
        like = tuple(axis_label(op, extent) for extent in tensor.order_of or tensor.shape)
        for output in op.outputs:
            if like and not output.saved and (twin := declare(op, output)).axes == like:
                return twin._replace(name=tensor.name, dtype=tensor.dtype, axes=axes, twin=twin.name)
        return Declared(tensor.name, tensor.dtype, axes)
    is_ordered = axes and any(output.name == tensor.name for output in op.outputs)
    like = tuple(each.name for each in op.inputs if is_ordered and declare(op, each).axes == axes)
    return Declared(tensor.name, tensor.dtype, axes, tensor.default is not None, like)


def computed_axes(op: Op, tensors: tuple[Tensor, ...]) -> dict[str, Expr]:
    """The extents that are neither a number nor a plain name, by label."""
    extents = {axis_label(op, extent): extent for tensor in tensors for extent in tensor.shape}
    return {label: e for label, e in extents.items() if not label.isdigit() and not label.lstrip("*").isidentifier()}


def multiples(op: Op) -> list[tuple[str, str, int]]:
    """The input axes that are a size times a number: the size, the axis's label, and the number."""
    found = []
    for label, extent in computed_axes(op, op.inputs).items():
        match args_of(extent, "mul"):
            case (Symbol() as size, Const() as factor) | (Const() as factor, Symbol() as size) if factor.value > 0:
                found.append((size.name, label, int(factor.value)))
    known = {check.symbol.name for check in op.derived_sizes}
    known |= {axis for tensor in op.inputs if tensor.default is None for axis in declare(op, tensor).axes}
    return [each for each in found if each[0] not in known]


def symbol_values(sizes: Mapping[str, Any]) -> Sizes:
    """A binding's numbers by symbol name, so `stride[0]` and `stride[1]` for `stride`."""
    values = Sizes()
    for name, value in sizes.items():
        if name.isidentifier() and isinstance(value, tuple):
            values.update({f"{name}[{at}]": item for at, item in enumerate(value)})
        elif name.isidentifier() and not isinstance(value, str):
            values[name] = value
    return values


def run_checks(op: Op, values: dict[str, Any]) -> dict[str, Any]:
    """Adds the derived sizes to `values`, and gives them. Raises CallError where a requirement is broken."""
    derived = {}
    for check in op.checks:
        if isinstance(check, Size):
            derived[check.symbol.name] = values[check.symbol.name] = host_value(check.value, values)
        elif not host_value(check.condition, values):
            require(False, check.message, {name: values[name] for name in shown_symbols(check)})
    return derived


def shown_symbols(requirement: Requirement) -> list[str]:
    return list(dict.fromkeys(symbol.name for symbol in find(Symbol, requirement.condition)))


@functools.lru_cache(maxsize=1024)
def signature_of(op: Op) -> Signature:
    """Without the saved values and the gradients, which take autodiff to find."""
    axes, factors = computed_axes(op, op.inputs + op.outputs), multiples(op)

    def derive(sizes: Mapping[str, Any]) -> dict[str, Any]:
        values, found = symbol_values(sizes), {}
        for size, label, factor in factors:
            if size not in values and label in sizes:
                found[size] = values[size] = sizes[label] // factor
        found |= run_checks(op, values)
        return found | {label: host_value(extent, values) for label, extent in axes.items()}

    inputs, outputs = (tuple(declare(op, tensor) for tensor in tensors) for tensors in (op.inputs, op.outputs))
    layouts, inplace = tuple(op.layouts.values()), tuple(op.inplace.items())
    return Signature(inputs, outputs, derive, layouts, inplace, tuple(sorted(op.ordered)))


def torch_parts(spec: Spec) -> tuple[list[str], dict[str, Any]]:
    """The subclasses of `TorchOp` that the spec needs, `Atomics` aside, and the keyword arguments that they take."""
    op, types = spec.op({}), {"int": "SymInt", "float": "Scalar", "bool": "bool", "choice": "str"}
    identity = hashlib.sha256(repr((spec.fingerprint, spec.autocast)).encode()).hexdigest()
    arguments: dict[str, Any] = {
        "name": f"{spec.name}_{identity[:12]}",
        "inputs": tuple(tensor.name for tensor in op.inputs),
        "outputs": tuple(tensor.name for tensor in op.outputs),
        "params": {param.name: types[param.kind] + "[]" * (param.length is not None) for param in spec.params},
        "gradients": spec.differentiable,
    }
    unlisted = unlisted_inputs(spec)
    detached = {y: tuple(name for name in unlisted if y in unlisted[name]) for y in detached_outputs(spec)}
    parts: dict[str, dict[str, Any]] = {
        "Autocast": {"narrowed": autocast_inputs(spec), "widening": widening_inputs(spec)},
        "InPlace": {"inplace": dict(op.inplace), "detached": detached},
        "Unlisted": {"unlisted": unlisted},
        "Repeats": {"repeats": repeated_gradients(spec)},
    }
    names = [name for name, own in parts.items() if any(own.values())]
    if len(op.outputs) > 1:
        names.append("SeveralOutputs")
    return names, arguments | {key: value for own in parts.values() for key, value in own.items() if value}


def torch_arguments(spec: Spec) -> tuple[str, dict[str, Any]]:
    """The spec's class, as an expression over the names in `torch_glue`, and its keyword arguments.

    The class also takes two positional arguments: a hash of the file's code, and the planner.
    """
    names, arguments = torch_parts(spec)
    if may_scatter(spec):
        names.append("Atomics")
    return f"mixed({', '.join(names)})" if len(names) > 1 else next(iter(names), "TorchOp"), arguments
