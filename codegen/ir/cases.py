"""Splitting an integer expression into cases, in each of which it is simpler."""

from codegen.ir.nodes import Apply, Const, Expr, Index, Type, args_of, ceildiv
from codegen.ir.simplify import simplify
from codegen.ir.walk import outside_reductions

_LONGEST_PERIOD = 4

Case = tuple[Expr, dict[Expr, Expr]]  # when it arises, and what some nodes are then


def by_remainder(*exprs: Expr) -> list[Case]:
    """With `i % 2` in the expressions: a case for the even `i` and one for the odd. Empty if there is none."""
    for node in outside_reductions(*exprs):
        match args_of(node, "mod"):
            case (Index() as index, Const(value=int(period))) if 1 < period <= _LONGEST_PERIOD:
                turns = [Index(f"{index.name}'", simplify(ceildiv(index.extent - n, period))) for n in range(period)]
                return [(turn.extent > 0, {index: turn * period + n}) for n, turn in enumerate(turns)]
    return []


def by_branch(subscript: Expr) -> list[Case]:
    """A case for each arm of the subscript's outermost select or `abs`. Empty if it has none."""
    for node in reversed(outside_reductions(subscript)):
        if isinstance(node, Apply) and node.type == Type.INT and not node.on_host:
            first, *rest = node.args
            if node.function == "select":
                return [(first, {node: rest[0]}), (~first, {node: rest[1]})]
            if node.function == "abs":
                return [(first >= 0, {node: first}), (first < 0, {node: -first})]
    return []
