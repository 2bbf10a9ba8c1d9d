"""Which of a stage's reduced axes become a kernel's rows, and which stay loops in each lane."""

from dataclasses import replace

from codegen.ir.nodes import Expr, Index, Reduce
from codegen.ir.op import Definition
from codegen.ir.reductions import is_tiny
from codegen.ir.simplify import simplify
from codegen.ir.walk import (
    reductions_in,
    rewrite,
    substitute,
)


def reduced_axes(stage: Definition) -> tuple[Index, ...]:
    """The reduced axes that can be tiled. A range that varies is walked by each lane on its own."""
    root = stage.value
    return root.indices if isinstance(root, Reduce) and all(index.extent.on_host for index in root.indices) else ()


def _with_fixed_ranges_outside(stage: Definition) -> Definition:
    """Nests a sum's varying ranges inside its fixed ones, so that those can be rows."""
    root = stage.value
    if not isinstance(root, Reduce) or root.kind != "sum" or root.in_order:
        return stage
    fixed = tuple(index for index in root.indices if index.extent.on_host and not is_tiny(index))
    others = tuple(index for index in root.indices if index not in fixed)
    if not fixed or all(index.extent.on_host for index in others):
        return stage
    return replace(stage, value=Reduce("sum", fixed, replace(root, indices=others)))


def _with_private_indices(stage: Definition) -> Definition:
    """Renames the indices of the inner reductions, so that none is taken for one of a kernel's axes."""

    def change(expr: Expr) -> Expr:
        if expr is stage.value and reduced_axes(stage):
            return expr.with_children([change(child) for child in expr.children])
        return with_private_loops(expr)

    return stage.map(change)


def with_private_loops(expr: Expr) -> Expr:
    def rename(node: Expr) -> Expr:
        if not isinstance(node, Reduce):
            return node
        own: dict[Index, Expr] = {}
        for index in node.indices:
            own[index] = Index(f"{index.name}'", substitute(index.extent, own))
        inner = [substitute(part, own) for part in (node.body, node.where)]
        return node.with_children([*own.values(), *inner, *node.children[len(own) + 2 :]])

    return simplify(rewrite(expr, rename)) if reductions_in(expr) else expr


def with_rows(stage: Definition) -> Definition:
    """The stage in the form that fusion expects."""
    return _with_private_indices(_with_fixed_ranges_outside(stage))
