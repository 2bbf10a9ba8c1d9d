"""An op for a batch of calls. The batch is one more index, in front of the others."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from codegen.autodiff.as_call import as_call
from codegen.ir.nodes import Expr, Index, Load, size_symbol
from codegen.ir.op import Definition, Op, Tensor, in_rounds
from codegen.ir.reductions import names_in
from codegen.ir.walk import Names, allow_deep_recursion, rewrite, tensors_read


@lru_cache(maxsize=256)
@allow_deep_recursion
def batched(op: Op, mapped: tuple[str, ...]) -> Op:
    """The mapped inputs and all outputs gain the axis. What the other inputs alone give is computed once."""
    op = as_call(op)
    names = Names([*names_in(op), *(size.symbol.name for size in op.derived_sizes)])
    batch = Index(names.take("mapped"), size_symbol(names.take("MAPPED")))
    wide = {*mapped, *(tensor.name for tensor in op.outputs)}
    for call in op.written_calls:  # a written backward gives each call's own gradient
        wide.update(*call.upstream.items(), *call.gradients.items())
    for each in in_rounds(op.all_definitions):
        if not wide.isdisjoint(tensors_read(*each.expressions)):
            wide.add(each.name)

    def read(node: Expr) -> Expr:
        is_wide = isinstance(node, Load) and node.tensor in wide
        return node.with_children([batch, *node.children]) if is_wide else node

    def widened(each: Definition) -> Definition:
        each = each.map(lambda expr: rewrite(expr, read))
        scatters = [replace(s, indices=(batch, *s.indices), subscripts=(batch, *s.subscripts)) for s in each.scatters]
        return replace(each, indices=(batch, *each.indices), scatters=tuple(scatters))

    def formula(some: Iterable[Definition]) -> tuple[Definition, ...]:
        return tuple(widened(each) if each.name in wide else each for each in some)

    def tensors(some: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(replace(each, shape=(batch.extent, *each.shape)) if each.name in wide else each for each in some)

    def order(name: str, axes: tuple[int, ...]) -> tuple[int, ...]:
        return (0, *(axis + 1 for axis in axes)) if name in wide else axes

    return replace(
        op,
        name=f"{op.name}_batch",
        inputs=tensors(op.inputs),
        outputs=tensors(op.outputs),
        definitions=formula(op.definitions),
        written_calls=tuple(replace(call, definitions=formula(call.definitions)) for call in op.written_calls),
        layouts={key: {name: order(name, axes) for name, axes in each.items()} for key, each in op.layouts.items()},
    )
