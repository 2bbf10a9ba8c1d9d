"""Finds the sums that tensor cores may compute, whose operands are then rounded before they are multiplied."""

import itertools
from dataclasses import replace

from codegen.ir.nodes import Const, Expr, Index, Load, Reduce, Type, args_of
from codegen.ir.op import Op, expressions_of
from codegen.ir.walk import find, loads_in, postorder, product


def _factors(expr: Expr) -> list[Expr]:
    """The factors of a product, looking through signs and masks, which round nothing."""
    if args := args_of(expr, "mul") or args_of(expr, "neg"):
        return [factor for arg in args for factor in _factors(arg)]
    if args := args_of(expr, "div"):
        return [*_factors(args[0]), 1 / args[1]]
    if (args := args_of(expr, "select")) and any(isinstance(arg, Const) for arg in args[1:]):
        return _factors(args[2] if isinstance(args[1], Const) else args[1])
    return [expr]


def is_group_number(node: Expr) -> bool:
    """Whether it is `index // size`."""
    args = args_of(node, "floordiv")
    return bool(args) and isinstance(args[0], Index)


def _axes(factor: Expr) -> set[Index]:
    """The factor's indices, but for one that only picks a group, as `o` does in `o // OG`."""
    nodes = postorder(factor, enter=lambda node: not is_group_number(node))
    return {node for node in nodes if isinstance(node, Index)}


def _operands(node: Reduce) -> list[Expr]:
    return [factor for factor in _factors(node.body) if not factor.free.isdisjoint(node.indices)]


def matrix_products(op: Op) -> list[Reduce]:
    """The sums of a product whose factors fall into two groups, each missing an output axis that the other has."""

    def splits(node: Reduce) -> bool:
        factors = _operands(node)
        for axes in ([set(factor.free) for factor in factors], [_axes(factor) for factor in factors]):
            pairs = itertools.combinations(node.free & set().union(*axes), 2)
            if any(not any(each.issuperset(pair) for each in axes) for pair in pairs):
                return True
        return False

    sums = find(Reduce, *expressions_of(op.definitions))
    return [node for node in sums if node.kind in ("sum", "mean") and node.type == Type.FLOAT and splits(node)]


def rows_multiplied(op: Op, node: Reduce) -> list[Expr]:
    """What decides the type of a product's factors. Pairwise weights take that of the rows that they weigh."""
    weights = [load for load in loads_in(node) if load.tensor in op.pairwise and len(load.free) > 1]
    axes = {index for load in weights for index in load.free}
    return [factor for factor in _operands(node) if not factor.free <= axes] if axes else [node]


def squares_weighed(op: Op, node: Expr) -> Expr | None:
    """For a sum of pairwise weights times rows: the sum of those rows' squares."""
    if not isinstance(node, Reduce) or (rows := rows_multiplied(op, node)) in ([], [node]):
        return None
    return replace(node, body=product([*rows, *rows]))


def has_computed_operand(op: Op, node: Reduce) -> bool:
    """False if the product has just two factors and both are inputs, which their own type holds exactly."""
    definitions = {definition.name: definition for definition in op.definitions}

    def is_input(expr: Expr) -> bool:
        if not isinstance(expr, Load) or expr.tensor not in definitions:
            return isinstance(expr, Load)
        first, *others = _factors(definitions[expr.tensor].value)
        return not (others or definitions[expr.tensor].scatters or definitions[expr.tensor].loops) and is_input(first)

    return len(_operands(node)) > 2 or not all(map(is_input, _operands(node)))
