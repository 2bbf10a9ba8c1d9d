"""Interval arithmetic that the host finishes: bounds of an integer expression, in terms of sizes and params.

It needs no sign to be known, but it takes each mention of an index on its own, so `i - i // 2` gets loose bounds.
"""

from collections.abc import Callable
from functools import reduce

from codegen.ir.nodes import ZERO, Apply, Const, Expr, Index, maximum, minimum, select
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import per_node

Ends = tuple[Expr, Expr]


def _hull(*values: Expr) -> Ends:
    distinct = list(dict.fromkeys(map(simplify, values)))
    return reduce(minimum, distinct), reduce(maximum, distinct)


def _mod(top: Ends, by: Ends) -> Ends:
    most = maximum(by[1] - 1, 0)
    return minimum(by[0] + 1, 0), select(top[0] >= 0, minimum(most, top[1]), most)


_RULES: dict[str, Callable[..., Ends | None]] = {
    "neg": lambda a: (-a[1], -a[0]),
    "abs": lambda a: (maximum(maximum(a[0], -a[1]), 0), maximum(-a[0], a[1])),
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "min": lambda a, b: (minimum(a[0], b[0]), minimum(a[1], b[1])),
    "max": lambda a, b: (maximum(a[0], b[0]), maximum(a[1], b[1])),
    "mul": lambda a, b: _hull(*(x * y for x in a for y in b)),
    "floordiv": lambda a, b: _hull(a[0] // b[0], a[1] // b[0]) if b[0] is b[1] else None,
    "mod": _mod,
}


@per_node
def extremes(node: Expr) -> Ends | None:
    """Host expressions that the value lies between, wherever its indices exist."""
    if node.on_host:
        return node, node
    if isinstance(node, Index) and (extent := extremes(node.extent)):
        return ZERO, simplify(extent[1] - 1)
    if isinstance(node, Apply) and node.function in _RULES:
        args = [extremes(arg) for arg in node.args]
        if all(args) and (ends := _RULES[node.function](*args)):
            return simplify(ends[0]), simplify(ends[1])
    bounds = interval(node)
    return (Const(int(bounds.lo)), Const(int(bounds.hi))) if bounds.within(-(2**31), 2**31) else None
