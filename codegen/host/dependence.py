"""What depends on a spec's inputs and params, under any of its choices."""

import functools
import math

from codegen.autodiff.adjoint import varying_with
from codegen.autodiff.passes import passes
from codegen.ir.nodes import Expr, Index, Load, Symbol, Type
from codegen.ir.op import Op, Size, expressions_of, in_rounds
from codegen.ir.spec import Spec
from codegen.ir.walk import allow_deep_recursion, find, tensors_read

_MOST_CHOICES = 32  # as many as reading a spec has elaborated already


def _ops(spec: Spec) -> tuple[list[Op], bool]:
    """The op of every combination of choices, and True. Where those are too many: one for each option, and False."""
    if math.prod(map(len, spec.choices.values())) <= _MOST_CHOICES:
        return [spec.op(choices) for choices in spec.combinations()], True
    return [spec.op({name: option}) for name, options in spec.choices.items() for option in options], False


def unlisted_inputs(spec: Spec) -> dict[str, tuple[str, ...]]:
    """For each input that has no gradient and is not overwritten, the outputs that vary smoothly with it, if any do."""
    ops, are_all = _ops(spec)
    found: dict[str, set[str]] = {}
    for op in ops:
        for tensor in op.inputs:
            if tensor.type == Type.FLOAT and tensor.name not in (*spec.differentiable, *op.inplace.values()):
                found.setdefault(tensor.name, set()).update(varying_with(op, tensor.name) if are_all else op.tensors)
    floats = [*dict.fromkeys(tensor.name for op in ops for tensor in op.outputs if tensor.type == Type.FLOAT)]
    return {name: outputs for name, reached in found.items() if (outputs := tuple(y for y in floats if y in reached))}


def may_scatter(spec: Spec) -> bool:
    """Whether some pass may have a scatter that needs atomics."""
    ops, are_all = _ops(spec)
    stages = (stage for op in ops for stage in passes(op) if stage)
    return not are_all or any(not s.distinct for stage in stages for d in stage.definitions for s in d.scatters)


@functools.lru_cache(maxsize=1024)
def host_symbols(op: Op) -> frozenset[str]:
    """The names of the symbols that a requirement or a size reads."""
    checks = [check.value if isinstance(check, Size) else check.condition for check in op.checks]
    extents = [extent for tensor in op.tensors.values() for extent in tensor.shape]
    return frozenset(symbol.name for symbol in find(Symbol, *checks, *extents))


def placing_symbols(op: Op) -> frozenset[str]:
    """As `host_symbols`, with those that a subscript or an index's range reads, directly or through temporaries."""
    definitions = (*op.definitions, *op.written_backward)
    roots = expressions_of(definitions)
    places: list[Expr] = [*find(Index, *roots), *(at for load in find(Load, *roots) for at in load.subscripts)]
    places += [at for each in definitions for scatter in each.scatters for at in scatter.subscripts]
    read = tensors_read(*places)
    for each in reversed(in_rounds(definitions)):
        if each.name in read:
            places += each.expressions
            read |= tensors_read(*each.expressions)
    return host_symbols(op) | {symbol.name for symbol in find(Symbol, *places)}


@allow_deep_recursion
def device_params(spec: Spec) -> tuple[str, ...]:
    """The float params that only kernels read, and which may so be tensors on a GPU."""
    floats = [param.name for param in spec.params if param.kind == "float"]
    placing = {name for op in _ops(spec)[0] for name in placing_symbols(op)} if floats else set()
    return tuple(name for name in floats if name not in placing)
