"""What must hold for a value not to be 0."""

from collections.abc import Callable
from functools import partial

from codegen.ir.nodes import FLOAT_ZERO, TRUE, Expr, args_of
from codegen.ir.simplify import simplify
from codegen.ir.walk import common_and_rest, conjuncts


def needed_for_nonzero(
    value: Expr, joins: Callable[[Expr], bool], of_leaf: Callable[[Expr], list[Expr]] = lambda _: []
) -> list[Expr]:
    """Tests that hold wherever the value is not 0, from the selects in it.

    `joins` picks the tests that may enter a disjunction. `of_leaf` answers for what is no product, sum or mask.
    """
    needed = partial(needed_for_nonzero, joins=joins, of_leaf=of_leaf)
    if parts := args_of(value, "mul") or args_of(value, "neg") or args_of(value, "div")[:1]:
        return [test for part in parts for test in needed(part)]
    if parts := args_of(value, "add") or args_of(value, "sub"):
        common, either = common_and_rest([list(filter(joins, needed(part))) for part in parts])
        return [*common, *conjuncts(simplify(either))]
    condition, chosen, other = args_of(value, "select") or (TRUE, TRUE, TRUE)
    if FLOAT_ZERO not in (chosen, other):
        return of_leaf(value)
    tests = conjuncts(simplify(condition if other is FLOAT_ZERO else ~condition))
    nonzero = [args[0] for test in tests if (args := args_of(test, "ne")) and args[1] is FLOAT_ZERO]
    return [*tests, *(test for part in (chosen if other is FLOAT_ZERO else other, *nonzero) for test in needed(part))]
