"""An index that the formula divides by a constant is two digits: its quotient and its remainder."""

from collections.abc import Sequence

from codegen.ir.nodes import Apply, Const, Expr, Index, Type, ceildiv, lift
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import divisor, interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, fresh
from codegen.schedule.late import cdiv, estimate, is_constant

_LONGEST_RAGGED_RUN = 1024  # a split rounds the axis up to whole runs, and a hash's modulus can dwarf it


def as_digits(index: Index, expressions: Sequence[Expr]) -> tuple[Index, ...]:
    """If the index is divided by a literal or a constant: its quotient and its remainder, as new indices."""
    for node in find(Apply, *expressions):
        if node.function in ("floordiv", "mod") and node.type == Type.INT and is_radix(by := node.args[1]):
            slope, rest = polynomial(node.args[0]).around(index)
            wastes_little = estimate(by) <= _LONGEST_RAGGED_RUN or divisor(index.extent) % estimate(by) == 0
            if slope.constant == 1 and wastes_little and index not in rest.expression().free:
                taken = {each.name for each in find(Index, *expressions)}
                outer = Index(fresh(f"{index.name}_outer", taken), count_of_runs(index.extent, by))
                return outer, Index(fresh(f"{index.name}_inner", taken), by)
    return ()


def count_of_runs(extent: Expr, length: Expr) -> Expr:
    """How many runs of that length cover the extent."""
    return simplify(ceildiv(extent, length)) if isinstance(length, Const) else lift(cdiv(extent, length))


def is_radix(by: Expr) -> bool:
    return is_constant(by) and interval(by).lo >= 1 and interval(by).hi > 1
