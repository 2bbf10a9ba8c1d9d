"""Making a kernel read well: nothing unused, and no name for a value that is used once."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from codegen.ir.nodes import Apply, Expr, Type
from codegen.ir.walk import find, postorder
from codegen.ir.walk import replace as replace_nodes
from codegen.tiles.integers import is_cut
from codegen.tiles.kernel import (
    Arange,
    Branch,
    Dot,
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
    live = _reads_first(without_unused(body, used))
    uses = Counter(var for statement in statements(live) for var in variables_read(statement))
    return _inline(live, {var for var, count in uses.items() if count == 1 and var not in keep}), used


def without_unused(body: Sequence[Statement], used: set[Var]) -> tuple[Statement, ...]:
    kept: list[Statement] = []
    for statement in reversed(body):
        if isinstance(statement, Let | Arange | Read) and statement.var not in used:
            continue
        statement = nested(statement, lambda inner: without_unused(inner, used))
        used.update(variables_read(statement))
        kept.append(statement)
    return tuple(reversed(kept))


def _reads_first(body: Sequence[Statement]) -> tuple[Statement, ...]:
    """Each run of plain values becomes addresses, then reads, then arithmetic, the values with fewer axes first."""
    ordered: list[Statement] = []
    for _, group in groupby(body, lambda statement: isinstance(statement, Let | Arange | Read)):
        run = list(group)
        plain = [each for each in run if isinstance(each, Let | Arange | Read)]
        ordered += _sorted(plain) if plain else [nested(each, _reads_first) for each in run]
    return tuple(ordered)


def _sorted(run: Sequence[Let | Arange | Read]) -> list[Let | Arange | Read]:
    for_reads: set[Var] = set()
    for each in reversed(run):
        if not isinstance(each, Let) or each.var in for_reads:
            for_reads |= {each.var, *variables_read(each)}
    reads_before: dict[Var, int] = {}
    for each in run:
        earlier = max((reads_before.get(var, 0) for var in variables_read(each)), default=0)
        reads_before[each.var] = earlier + isinstance(each, Read)

    def rank(each: Let | Arange | Read) -> tuple[float, bool, int]:
        phase = reads_before[each.var] if each.var in for_reads else math.inf
        return phase, not isinstance(each, Read), len(each.var.axes)

    return sorted(run, key=rank)


def nested(statement: Statement, change: Callable[[Sequence[Statement]], tuple[Statement, ...]]) -> Statement:
    if isinstance(statement, Loop):
        return replace(statement, body=change(statement.body))
    if isinstance(statement, Branch):
        return Branch(statement.condition, change(statement.then), change(statement.otherwise))
    return statement


def _can_be_inlined(let: Let) -> bool:
    return len(list(postorder(let.value))) <= _LONGEST_INLINED and not is_cut(let.var, let.value)


def _is_cheap(value: Expr) -> bool:
    """Whether it may be repeated for each element. NVIDIA's compiler does not merge helpers that hold assembly."""
    dear = {Type.FLOAT: ("min", "max"), Type.INT: ("find", "find_in_run")}
    return all(node.function not in dear.get(node.type, ()) for node in find(Apply, value))


def _inline(body: Sequence[Statement], once: set[Var]) -> tuple[Statement, ...]:
    """Inlines the values that are used once: within one block, and never past an update of what they read."""
    result: list[Statement | None] = []
    waiting: dict[Var, tuple[int, Expr]] = {}
    for statement in body:
        statement = nested(statement, lambda inner: _inline(inner, once))
        read = list(variables_read(statement))
        axes = frozenset().union(*(var.axes for var in read))
        taken = {var: waiting.pop(var) for var in read if var in waiting}
        taken = {var: entry for var, entry in taken.items() if var.axes == axes or _is_cheap(entry[1])}
        for position, _ in taken.values():
            result[position] = None
        values = {var: value for var, (_, value) in taken.items()}
        statement = map_expressions(statement, partial(replace_nodes, nodes=values)) if values else statement
        if isinstance(statement, Update | Dot):
            waiting = {var: entry for var, entry in waiting.items() if statement.var not in find(Var, entry[1])}
        elif isinstance(statement, Let) and statement.var in once and _can_be_inlined(statement):
            waiting[statement.var] = (len(result), statement.value)
        result.append(statement)
    return tuple(statement for statement in result if statement is not None)
