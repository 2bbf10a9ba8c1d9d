"""The value of a host expression: one made of literals, sizes, params and facts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from codegen.ir.nodes import Apply, Const, Expr, Number, Symbol
from codegen.ir.primitives import INTERNAL, PRIMITIVES
from codegen.ir.walk import postorder


def compute(function: str, args: Sequence[Number]) -> Number:
    with np.errstate(all="ignore"):
        result: Number = np.asarray((PRIMITIVES.get(function) or INTERNAL[function]).numpy(*args)).item()
    return result


def evaluate(expr: Expr, values: Mapping[str, Any]) -> Any:
    """Floats are float64, integers int64, and an integer division by zero gives 0."""
    done: dict[Expr, Any] = {}
    for node in postorder(expr):
        if isinstance(node, Const):
            done[node] = node.value
        elif isinstance(node, Symbol):
            done[node] = values[node.name]
        else:
            assert isinstance(node, Apply), f"{node} is not known on the host"
            done[node] = compute(node.function, [done[arg] for arg in node.args])
    return done[expr]
