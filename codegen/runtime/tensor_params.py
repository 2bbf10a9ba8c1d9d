"""Float params that are passed as tensors on a GPU.

A part is a subexpression of params alone, such as `1 - beta ** step`. For numbers the host evaluates it, in float64.
For tensors a kernel of one thread does that first, and the pass reads each part as an input without axes.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from codegen.errors import CallError
from codegen.host.dependence import placing_symbols
from codegen.host.signature import FAMILIES
from codegen.host.views import View
from codegen.ir.nodes import Expr, Load, Symbol, Type
from codegen.ir.op import Definition, Op, Tensor, written_out
from codegen.ir.reductions import names_in
from codegen.ir.walk import find, fresh, postorder
from codegen.ir.walk import replace as replace_nodes
from codegen.runtime.passes import Pass


@dataclass(frozen=True, eq=False)
class PassWithParams(Pass):
    """A pass that reads the parts, which the pass `before` computes from the params."""

    before: Pass
    plain: Pass  # the same call with numbers for params, as it was tuned


def with_device_params(found: Pass, params: Mapping[str, View]) -> Pass:
    """The pass, rewritten to take these params from tensors."""
    for name, view in params.items():
        if view.dtype not in FAMILIES["float"]:
            raise CallError(f"{name} is {view.dtype}, but must be {' or '.join(FAMILIES['float'])}")
    wide = found.call.binding.dtype_of("wide")
    before, op = _split(found.op, tuple((name, view.dtype) for name, view in params.items()), wide)
    if not before.outputs:
        return found
    parts = {tensor.name: View((), (), tensor.dtype) for tensor in before.outputs}
    first = Pass(found.call, "params", before, {**params, **parts})
    return PassWithParams(found.call, found.stage, op, {**parts, **found.views}, first, found)


@functools.lru_cache(maxsize=256)
def _split(op: Op, params: tuple[tuple[str, str], ...], wide: str) -> tuple[Op, Op]:
    """The op from the params to the parts, and the op that reads the parts."""
    loads = {Symbol(name, Type.FLOAT): Load(name, (), Type.FLOAT) for name, _ in params}
    if placing := sorted(placing_symbols(op) & dict(params).keys()):
        raise CallError(f"`require`, `sizes` or a subscript reads {placing[0]}, so it must not be on a GPU")
    taken = {*names_in(op), *dict(params)}
    scalars: dict[str, Definition] = {}
    parts: dict[Expr, Load] = {}

    def is_scalar(node: Expr) -> bool:
        """Facts about tensors, which have a dot in their names, are known only to a pass that has those tensors."""
        return node.on_host and not any("." in symbol.name for symbol in find(Symbol, node))

    def with_parts(expr: Expr) -> Expr:
        expr = written_out(expr, scalars)
        for node in postorder(expr, enter=lambda node: not is_scalar(node)):
            if node not in parts and is_scalar(node) and not loads.keys().isdisjoint(find(Symbol, node)):
                taken.add(name := fresh(f"{params[0][0]}_part", taken))
                parts[node] = Load(name, (), node.type)
        return replace_nodes(expr, parts)

    for each in op.definitions:
        if not each.scatters and is_scalar(value := written_out(each.value, scalars)):
            scalars[each.name] = replace(each, value=value)
    kept = [each for each in op.definitions if each.name in op.tensors or each.name not in scalars]
    definitions = [each.map(with_parts) for each in kept]
    dtypes = {Type.FLOAT: wide, Type.INT: "int64", Type.BOOL: "bool"}
    made = tuple(Tensor(load.tensor, dtypes[load.type], (), load.type) for load in parts.values())
    before = Op(
        op.name,
        inputs=tuple(Tensor(name, dtype, (), Type.FLOAT) for name, dtype in params),
        outputs=made,
        definitions=tuple(Definition(load.tensor, (), replace_nodes(part, loads)) for part, load in parts.items()),
        always_double=True,
    )
    inputs = (*op.inputs, *(replace(tensor, saved=True) for tensor in made))
    return before, replace(op, inputs=inputs, definitions=tuple(definitions))
