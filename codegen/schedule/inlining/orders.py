"""The order of a stored product's axes. The product can write in any, and its readers should not have to transpose."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from codegen.ir.nodes import Expr, Index, Load
from codegen.ir.op import Definition, Op
from codegen.ir.reductions import is_product
from codegen.ir.walk import find, rewrite


def in_their_readers_order(stages: Sequence[Definition], op: Op) -> tuple[Definition, ...]:
    """Gives each such product the order of the first of the op's tensors that it meets element by element."""
    products = {each.name for each in stages if is_product(each.value) and not each.loops}
    products -= {*op.tensors, *op.pairwise}
    orders: dict[str, list[int]] = {}
    for stage in stages if products else ():
        accesses = [stage.element, *find(Load, *stage.expressions)]
        given = [each for each in accesses if each.tensor in op.tensors and _has_own_indices(each)]
        for load in (each for each in accesses[1:] if each.tensor in products and _has_own_indices(each)):
            for model in (each for each in given if each.free == load.free):
                orders.setdefault(load.tensor, [load.subscripts.index(at) for at in model.subscripts])
    orders = {name: order for name, order in orders.items() if order != sorted(order)}

    def moved(node: Expr) -> Expr:
        order = orders.get(node.tensor) if isinstance(node, Load) else None
        return node.with_children([node.children[at] for at in order]) if order else node

    turned = (
        replace(s, indices=tuple(s.indices[at] for at in orders.get(s.name, range(len(s.indices))))) for s in stages
    )
    return tuple(each.map(partial(rewrite, rule=moved)) if orders else each for each in turned)


def _has_own_indices(load: Load) -> bool:
    return all(isinstance(at, Index) for at in load.subscripts) and len(set(load.subscripts)) == len(load.subscripts)
