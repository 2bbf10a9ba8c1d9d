"""Making a kernel read well: nothing unused, and no name for a value that is used once."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from codegen.ir.nodes import Expr
from codegen.ir.walk import find, postorder
from codegen.ir.walk import replace as replace_nodes
from codegen.tiles.kernel import (
    Branch,
    Lanes,
    Let,
    Loop,
    Read,
    Statement,
    Update,
    Var,
    map_expressions,
    statements,
    variables_read,
)

_LONGEST_INLINED = 12  # nodes


def tidy(body: Sequence[Statement], keep: Collection[Var]) -> tuple[tuple[Statement, ...], set[Var]]:
    """The body, and the variables that it reads. Those in `keep` have names from the spec, and stay."""
    used: set[Var] = set()
    live = _without_unused(body, used)
    uses = Counter(var for statement in statements(live) for var in variables_read(statement))
    return _inline(live, {var for var, count in uses.items() if count == 1 and var not in keep}), used


def _without_unused(body: Sequence[Statement], used: set[Var]) -> tuple[Statement, ...]:
    kept: list[Statement] = []
    for statement in reversed(body):
        if isinstance(statement, Let | Lanes | Read) and statement.var not in used:
            continue
        if isinstance(statement, Loop):
            statement = replace(statement, body=_without_unused(statement.body, used))
        elif isinstance(statement, Branch):
            then, otherwise = (_without_unused(arm, used) for arm in (statement.then, statement.otherwise))
            statement = Branch(statement.condition, then, otherwise)
        used.update(variables_read(statement))
        kept.append(statement)
    return tuple(reversed(kept))


def _inline(body: Sequence[Statement], once: set[Var]) -> tuple[Statement, ...]:
    """Only within one block, so that nothing moves into a loop, and never past an update of what it reads."""
    result: list[Statement | None] = []
    waiting: dict[Var, tuple[int, Expr]] = {}
    for statement in body:
        if isinstance(statement, Loop):
            statement = replace(statement, body=_inline(statement.body, once))
        elif isinstance(statement, Branch):
            statement = Branch(statement.condition, _inline(statement.then, once), _inline(statement.otherwise, once))
        taken = {var: waiting.pop(var) for var in variables_read(statement) if var in waiting}
        for position, _ in taken.values():
            result[position] = None
        values = {var: value for var, (_, value) in taken.items()}
        statement = map_expressions(statement, lambda expr: replace_nodes(expr, values))  # noqa: B023
        if isinstance(statement, Update):
            waiting = {var: entry for var, entry in waiting.items() if statement.var not in find(Var, entry[1])}
        elif isinstance(statement, Let) and statement.var in once:
            if len(list(postorder(statement.value))) <= _LONGEST_INLINED:
                waiting[statement.var] = (len(result), statement.value)
        result.append(statement)
    return tuple(statement for statement in result if statement is not None)
