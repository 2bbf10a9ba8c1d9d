"""About how many instructions an element's arithmetic takes."""

from collections.abc import Iterable

from codegen.ir.nodes import Apply, Expr, Type
from codegen.ir.walk import find, loads_in

_LONG_DIVISION = 20  # of an integer from data, in 64 bits
_SPECIAL = {
    "pow": 70,
    **dict.fromkeys(("tanh", "erf", "erfc", "log", "log1p", "expm1", "sin", "cos", "tan", "atan", "atan2"), 25),
    **dict.fromkeys(("log10", "sinh", "cosh", "erfinv"), 25),
    **dict.fromkeys(("exp", "div", "sqrt"), 10),
}


def of_special_functions(nodes: Iterable[Apply]) -> int:
    return sum(_SPECIAL.get(node.function, 0) for node in nodes)


def of_floats(*values: Expr) -> int:
    """For one element. What all elements share does not count."""
    nodes = [node for node in find(Apply, *values) if node.free and node.type == Type.FLOAT]
    divisions = [node for node in find(Apply, *values) if node.function in ("floordiv", "mod") and loads_in(node)]
    return len(nodes) + of_special_functions(nodes) + _LONG_DIVISION * len(divisions)
