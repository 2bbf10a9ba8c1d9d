"""Writes out the loops over registers, which neither language can ask its compiler to do.

An array stays in registers only under literal subscripts. This follows `words.py`, so its integers are words.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from codegen.ir.nodes import FALSE, TRUE, ZERO, Apply, Const, Expr, Type
from codegen.ir.walk import rewrite
from codegen.threads.code import Assign, Define, Exchange, For, If, Instruction

_FOLDS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne")}
_DIVISIONS = {"quotient": operator.floordiv, "remainder": operator.mod}
_DECISIVE = {"and": FALSE, "or": TRUE}
_NEUTRAL = {"and": TRUE, "or": FALSE, "add": ZERO}


def _folded(node: Expr) -> Expr:
    """Constant folding of one node, whose arguments are folded already."""
    if not isinstance(node, Apply) or len(node.args) != 2:
        return node
    function, (left, right) = node.function, node.args
    if function in _DECISIVE and _DECISIVE[function] in node.args:
        return _DECISIVE[function]
    if function in _NEUTRAL and _NEUTRAL[function] in node.args:
        return right if left is _NEUTRAL[function] else left
    if isinstance(left, Const) and isinstance(right, Const) and left.type == right.type == Type.INT:
        fold = _FOLDS.get(function)
        if left.value >= 0 and right.value > 0:  # where Python's division agrees with C's
            fold = _DIVISIONS.get(function, fold)
        if fold and abs(value := fold(left.value, right.value)) < 2**31:
            return Const(value)
    return node


def unrolled(body: Sequence[Instruction], slots: Mapping[Expr, Expr] | None = None) -> tuple[Instruction, ...]:
    """`slots` holds the value of each counter of the unrolled loops around the body."""
    return tuple(each for instruction in body for each in _written_out(instruction, slots or {}))


def _scoped(body: tuple[Instruction, ...]) -> tuple[Instruction, ...]:
    """In a block of its own if it declares a variable, which another copy would declare again."""
    return (If(TRUE, body),) if any(isinstance(each, Define) for each in body) else body


def _written_out(instruction: Instruction, slots: Mapping[Expr, Expr]) -> Iterator[Instruction]:
    def at(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: slots[node] if node in slots else _folded(node)) if slots else expr

    match instruction:
        case For(var, Const() as start, Const() as stop, Const() as step, body, 0) if not var.wide:
            for turn in range(int(start.value), int(stop.value), int(step.value)):
                yield from _scoped(unrolled(body, {**slots, var: Const(turn)}))
        case For(var, start, stop, step, body):
            yield For(var, at(start), at(stop), at(step), unrolled(body, slots))
        case If(condition, then, otherwise) if isinstance(known := at(condition), Const):
            yield from _scoped(unrolled(then if known is TRUE else otherwise, slots))
        case If(condition, then, otherwise):
            yield If(at(condition), unrolled(then, slots), unrolled(otherwise, slots))
        case Assign(target, value) | Exchange(target, _, value):
            yield replace(instruction, target=at(target), value=at(value))
        case Define(value=value):
            yield replace(instruction, value=None if value is None else at(value))
