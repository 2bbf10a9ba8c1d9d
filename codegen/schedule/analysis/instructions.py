"""About how many instructions an element's arithmetic takes."""

from collections.abc import Iterable

from codegen.ir.nodes import Apply, Expr, Type
from codegen.ir.walk import find, loads_in

_BY_A_SIZE, _BY_DATA = 20, 160  # a division of an integer from data, in 64 bits
_SPECIAL = {
    "pow": 70,
    **dict.fromkeys(("tanh", "erf", "erfc", "log", "log1p", "expm1", "sin", "cos", "tan", "atan", "atan2"), 25),
    **dict.fromkeys(("log2", "log10", "sinh", "cosh", "asin", "acos", "erfinv"), 25),
    **dict.fromkeys(("exp", "div", "sqrt"), 10),
}


def of_special_functions(nodes: Iterable[Apply]) -> int:
    return sum(_SPECIAL.get(node.function, 0) for node in nodes)


def of_floats(*values: Expr) -> int:
    """For one element. What all elements share does not count."""
    nodes = [node for node in find(Apply, *values) if node.free and node.type == Type.FLOAT]
    divisions = [node for node in find(Apply, *values) if node.function in ("floordiv", "mod") and loads_in(node)]
    dividing = sum(_BY_DATA if node.args[1].free else _BY_A_SIZE for node in divisions)
    return len(nodes) + of_special_functions(nodes) + dividing
