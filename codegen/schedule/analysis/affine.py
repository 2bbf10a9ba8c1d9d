"""The steps that compose, so that a tile of them can be scanned: sums, products, extremes, and affine maps."""

from typing import NamedTuple

from codegen.ir.nodes import FLOAT_ONE, FLOAT_ZERO, Apply, Const, Expr, Index, Reduce, Type, args_of, select
from codegen.ir.primitives import apply
from codegen.ir.reductions import COMBINER, identity
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import all_of, conjuncts, find
from codegen.schedule.cluster import Carried, Cluster, State


class Combining(NamedTuple):
    """The state is `function(before, term)`, and starts from `neutral`."""

    function: str
    term: Expr
    neutral: Expr


class Affine(NamedTuple):
    """While all numbers are finite, the state is `gain * before + term`."""

    gain: Expr
    term: Expr


def can_scan(cluster: Cluster) -> bool:
    """Whether the cluster is a recurrence whose states can all be computed by a parallel scan."""
    return cluster.recurrence is not None and all(scan_of(state, cluster) for state in cluster.recurrence.states)


def scan_of(state: State, cluster: Cluster) -> Combining | Affine | None:
    """The state's step as a scan's operator, or None if it has no such form."""
    assert cluster.recurrence
    before, later = state.element.at(1), cluster.recurrence.states[cluster.recurrence.states.index(state) + 1 :]
    reads = [each for each in find(Carried, *cluster.expressions) if each.name == before.name]
    waits = {each.name for each in find(Carried, state.value)} & {each.element.name for each in later}
    if waits or any(each.back > 1 for each in reads):
        return None
    others = [root for root in cluster.expressions if root is not state.value]
    if before not in find(Carried, *others) and (found := _combining(state, cluster.recurrence.axis)):
        return found
    return _affine(state.value, before) if before.type == Type.FLOAT else None


def _combining(state: State, axis: Index) -> Combining | None:
    before, is_inside = state.element.at(1), in_range(simplify(axis + (1 if state.reverse else -1)), axis.extent)
    for kind, function in COMBINER.items():
        args = args_of(state.value, function)
        for first, term in (args, args[::-1]) if args else ():
            neutral = (args_of(first, "select") or (first,))[-1]
            is_neutral = kind in ("max", "min") or neutral is identity(Reduce(kind, (axis,), term))
            is_alone = before not in find(Carried, term) and isinstance(neutral, Const)
            if is_neutral and is_alone and first is select(is_inside, before, neutral):
                return Combining(function, term, neutral)
    return None


def _affine(node: Expr, before: Carried) -> Affine | None:
    """The node as `gain * before + term`, or None if it is not affine in `before`."""

    def varies(part: Expr) -> bool:
        return before in find(Carried, part)

    if not varies(node):
        return Affine(FLOAT_ZERO, node)
    if not isinstance(node, Apply):
        return Affine(FLOAT_ONE, FLOAT_ZERO) if node is before else None
    function, args = node.function, node.args
    if function == "select":
        # A gradient's test for 0 changes no finite number.
        tests = [test for test in conjuncts(args[0]) if not (args[2] is FLOAT_ZERO and _is_idle(test, args[1]))]
        then, otherwise = _affine(args[1], before), _affine(args[2], before)
        if then is None or otherwise is None or any(map(varies, tests)):
            return None
        return Affine(*(simplify(select(all_of(tests), a, b)) for a, b in zip(then, otherwise, strict=True)))
    if function in ("add", "sub", "neg", "detach"):
        parts = [part for arg in args if (part := _affine(arg, before))]
        sides = zip(*parts, strict=True)
        return Affine(*(simplify(apply(function, *side)) for side in sides)) if len(parts) == len(args) else None
    if function in ("mul", "div"):
        scaled, factor = args[::-1] if function == "mul" and varies(args[1]) else args
        if not varies(factor) and (inner := _affine(scaled, before)):
            return Affine(*(each if each is FLOAT_ZERO else simplify(apply(function, each, factor)) for each in inner))
    return None


def _is_idle(test: Expr, value: Expr) -> bool:
    """Whether the test only asks if something is 0 that would make the value 0 anyway."""
    tested, zero = args_of(test, "ne") or (test, test)

    def vanishes(node: Expr) -> bool:
        if node is tested or node is FLOAT_ZERO or not isinstance(node, Apply):
            return node is tested or node is FLOAT_ZERO
        if node.function in ("mul", "div", "neg"):
            return any(map(vanishes, node.args if node.function == "mul" else node.args[:1]))
        return node.function in ("add", "sub", "select") and all(map(vanishes, node.args[-2:]))

    return zero is FLOAT_ZERO and vanishes(value)
