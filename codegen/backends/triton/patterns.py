"""Patterns in a kernel's statements that Triton wants written in a way of their own."""

from collections import Counter
from collections.abc import Iterator, Sequence

from codegen.ir.nodes import TRUE, Apply, Expr, Type
from codegen.ir.walk import find
from codegen.tiles.kernel import (
    Dot,
    Kernel,
    Let,
    Loop,
    Read,
    Statement,
    TileReduce,
    Var,
    Write,
    expressions_read,
    statements,
    variables_read,
)


def sums_at_once(body: Sequence[Statement]) -> list[TileReduce]:
    """The leading sums of whole tiles along one axis, which can share their barriers."""
    sums: list[TileReduce] = []
    for each in body[:3]:
        if not (isinstance(each, TileReduce) and each.function == "add" and len(each.axes) == 1):
            break
        first = sums[0] if sums else each
        alike = each.axes == first.axes and each.value.free == first.value.free >= each.axes
        if not alike or any(earlier.var in variables_read(each) for earlier in sums):
            break
        sums.append(each)
    return sums


def serve_without_a_type(kernel: Kernel) -> set[Var]:
    """The arguments that are only a tile's stride or a plain part of a condition, where any Python value serves."""
    plain: Counter[Expr] = Counter()
    for statement in statements(kernel.body):
        parts = [part for part in vars(statement).values() if isinstance(part, Expr)]
        if isinstance(statement, Read | Write):
            plain.update(stride for subscript, stride in statement.access.terms if subscript.free)
            parts.append(statement.access.mask & TRUE)
        for node in (node for part in parts for node in _mentioned(part)):
            if node.function == "and":
                plain.update(node.args)
            elif node.function == "select":
                plain[node.args[0]] += 1
    uses = Counter(var for statement in statements(kernel.body) for var in variables_read(statement))
    return {var for var, count in uses.items() if plain[var] == count}


def python_numbers(kernel: Kernel) -> set[Var]:
    """The counters of written-out loops, and what is made of those alone. They have none of a tensor's methods."""
    numbers = {each.var for each in statements(kernel.body) if isinstance(each, Loop) and each.written_out}
    for each in statements(kernel.body):
        if isinstance(each, Let) and numbers >= {*find(Var, each.value)}:
            numbers.add(each.var)
    return numbers


def is_tested_alone(loop: Loop, kernel: Kernel) -> bool:
    """Whether a written-out loop has a test of its counter without a tensor. That would be a Python bool."""
    numbers = python_numbers(kernel)
    nodes = find(Apply, *(expr for each in statements(loop.body) for expr in expressions_read(each)))
    tests = [{*find(Var, node)} for node in nodes if node.type == Type.BOOL]
    # A series is a tuple, which only a Python number can subscript.
    return any(read and read <= numbers for read in tests) and all(node.function != "item_of" for node in nodes)


def _mentioned(expr: Expr) -> list[Apply]:
    """Every `Apply` in it, once for each mention."""
    return [expr, *(node for arg in expr.args for node in _mentioned(arg))] if isinstance(expr, Apply) else []


def run_into_the_next_turn(kernel: Kernel) -> list[Dot]:
    """The products that add to a total, in the loops that have no other kind."""
    loops = (each for each in statements(kernel.body) if isinstance(each, Loop))
    groups = ([each for each in loop.body if isinstance(each, Dot)] for loop in loops)
    return [dot for dots in groups if all(each.onto is not None for each in dots) for dot in dots]


def tests_of(factor: Expr, kernel: Kernel) -> Iterator[Read | TileReduce]:
    """The reductions and the reads of whole tiles, of bools or integers, that feed the conditions in a factor."""
    used, tested = set[Var](), set[Var]()

    def follow(value: Expr, is_tested: bool) -> None:
        used.update(find(Var, value))
        tests = [node.args[0] for node in find(Apply, value) if node.function == "select"]
        tested.update(find(Var, *([value] if is_tested else tests)))

    follow(factor, False)
    for each in reversed(list(statements(kernel.body))):
        if isinstance(each, Let) and each.var in used:
            follow(each.value, each.var in tested)
        elif isinstance(each, Read | TileReduce) and each.var in tested and each.var.type != Type.FLOAT:
            is_whole_tile = each.var.axes >= factor.free
            if isinstance(each, TileReduce) or is_whole_tile:
                yield each
