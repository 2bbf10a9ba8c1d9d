"""Proving that the outputs do not change with a value, such as a maximum that cancels. It needs no gradient.

Shift the value by `x`. Each later value then moves by `rate * x`, or is scaled by `exp(rate * x)`, or does neither.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from codegen.algebra.terms import term_of
from codegen.ir.nodes import Apply, Const, Expr, Load, Reduce, Type
from codegen.ir.op import Definition, Op
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.walk import substitute, tensors_read


class _Change(NamedTuple):
    scales: bool  # else it moves
    times: int  # the rate is `times * unit`
    unit: tuple[object, ...]  # the factors of the rate
    at: tuple[Expr, ...]  # which element was shifted


_NONE = _Change(False, 0, (), ())


class _UnknownChange(Exception):
    pass


def leaves_outputs_alone(op: Op, shifted: Definition) -> bool:
    """Whether adding any number to an element of `shifted` provably changes no output."""
    changes = {shifted.name: (shifted, _Change(False, 1, (), shifted.indices))}
    try:
        for each in op.definitions:
            if not tensors_read(*each.expressions).isdisjoint(changes):
                found = [_change(value, changes, {}) for value in (each.value, *(s.value for s in each.scatters))]
                if each.scatters and set(found) != {_NONE}:
                    return False
                changes |= {} if found[0] == _NONE else {each.name: (each, found[0])}
    except _UnknownChange:
        return False
    return changes.keys().isdisjoint(tensor.name for tensor in op.outputs)


def _change(node: Expr, changes: dict[str, tuple[Definition, _Change]], known: dict[Expr, _Change]) -> _Change:
    if node.type != Type.FLOAT or tensors_read(node).isdisjoint(changes):
        return _NONE
    if isinstance(node, Load):
        source, found = changes.get(node.tensor, (None, _NONE))
        places = dict(zip(source.indices, node.subscripts, strict=True)) if source else {}
        return found._replace(at=tuple(substitute(each, places) for each in found.at))
    if isinstance(node, Reduce):
        found = _change(node.body, changes, known)
        is_kept = node.kind in ("max", "min") or (node.kind == "sum" and found.scales)
        if found != _NONE and not (is_kept and all(each.free.isdisjoint(node.indices) for each in found.at)):
            raise _UnknownChange
        return found
    assert isinstance(node, Apply)
    if node not in known:
        is_flat = PRIMITIVES[node.function].derivative is None
        known[node] = _NONE if is_flat else _applied(node, [_change(arg, changes, known) for arg in node.args])
    return known[node]


def _applied(node: Apply, args: Sequence[_Change]) -> _Change:
    function, a, b = node.function, args[0], args[-1]
    moved = [each for each in args if each != _NONE]
    if not moved:
        return _NONE
    scales = {each.scales for each in moved}
    if function == "select":
        arms = [found for arm, found in zip(node.args[1:], args[1:], strict=True) if not _absorbs(arm, moved[0].scales)]
        if len(set(arms)) == 1:
            return arms[0]
    elif function in (("mul", "div") if scales == {True} else ("add", "sub")) and len(scales) == 1:
        return _sum(a, b._replace(times=-b.times) if function in ("sub", "div") and b != _NONE else b)
    elif function in ("add", "sub") and a == b:
        return a
    elif function == "neg":
        return a if a.scales else a._replace(times=-a.times)
    elif function in ("exp", "exp2", "log", "log2") and a.scales == function.startswith("log"):
        base = {"exp2": _times(a.unit, ("ln 2", 1)), "log2": _times(a.unit, ("ln 2", -1))}
        return a._replace(scales=not a.scales, unit=base.get(function, a.unit))
    elif function in ("mul", "div") and len(moved) == 1 and (function == "mul" or b == _NONE):
        by, unit, power = term_of(node.args[a != _NONE]), moved[0].unit, 1 if function == "mul" else -1
        for factor, sign in (*((each, power) for each in by.above), *((each, -power) for each in by.below)):
            if factor.free:
                raise _UnknownChange
            unit = _times(unit, (factor, sign))
        return moved[0]._replace(unit=unit)
    raise _UnknownChange


def _absorbs(arm: Expr, scales: bool) -> bool:
    """Whether a literal stays what it is under such a change."""
    return isinstance(arm, Const) and (not math.isfinite(arm.value) or (scales and arm.value == 0))


def _times(unit: tuple[object, ...], factor: tuple[object, int]) -> tuple[object, ...]:
    inverse = (factor[0], -factor[1])
    return tuple(each for each in unit if each != inverse) if unit.count(inverse) == 1 else (*unit, factor)


def _sum(a: _Change, b: _Change) -> _Change:
    if _NONE in (a, b):
        return b if a == _NONE else a
    if (a.unit, a.at) != (b.unit, b.at):
        raise _UnknownChange
    return a._replace(times=a.times + b.times) if a.times + b.times else _NONE
