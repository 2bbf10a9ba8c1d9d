"""Choosing each float operation's spelling by the accuracy that its result needs."""

import math
from collections.abc import Iterable, Set

from codegen.ir.nodes import Apply, Const, Expr, Index, Symbol, Type, args_of, select
from codegen.ir.primitives import apply
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, rewrite
from codegen.schedule.analysis.exactness import exact_nodes
from codegen.schedule.cluster import Cluster
from codegen.schedule.late import is_constant

# The math library builds these from products and sums, which a compiler may fuse.
_LIBRARY = (
    "pow rsqrt exp exp2 expm1 log log2 log10 log1p sinh cosh tanh erf erfc erfinv sin cos tan asin acos atan atan2"
)
_FUSABLE = {"mul", *_LIBRARY.split()}


def with_shared_exponentials(cluster: Cluster) -> Cluster:
    """Beside a softplus, which has `exp(-abs(u))`, the sigmoids of `u` and `-u` take no exponential of their own."""
    known = {node for node in find(Apply, *cluster.expressions) if node.function == "exp"}
    if len(known) < 2 or cluster.pairs or cluster.has_fixed_axes:
        return cluster
    exact = exact_nodes(cluster)

    def shared(node: Expr) -> Expr:
        power = next((each for each in known if node is 1.0 / (1.0 + each)), None) if args_of(node, "div") else None
        if power is None or power in exact:
            return node
        small = simplify(apply("exp", -apply("abs", exponent := power.args[0])))
        inverse = 1.0 / (1.0 + small)
        return select(exponent > 0, small * inverse, inverse) if small in known - {power} else node

    return cluster.map(lambda expr: rewrite(expr, shared))


def may_fuse(exact: Iterable[Expr]) -> bool:
    """Whether fused multiply-adds all over the kernel leave these values as they are."""
    floats = [node for node in exact if isinstance(node, Apply) and node.type == Type.FLOAT and not node.on_host]
    return all(node.function not in _FUSABLE for node in floats)


def spelling(node: Apply, exact: bool, single: bool, half: bool | None, units: Set[Index]) -> str:
    """The name of the function that a backend prints for the node.

    `single`: the arithmetic may be float32. `half`: every result is rounded to 16 bits; None if the call says. `units`
    are the tiles' innermost long axes. What varies along none is computed too seldom for speed to matter.
    """
    if node.function == "int" and node.args[0].type == Type.FLOAT and interval(node).within(-(2**30), 2**30):
        return "small_int"
    if node.type != Type.FLOAT:
        return node.function
    if exact and node.function == "mul":
        return "exact_mul"
    if not single:
        return node.function
    prefix = "" if exact else "rough_" if half else "maybe_rough_" * (half is None)
    if node.function == "div":
        return _division(*node.args, exact=exact, units=units)
    if node.function == "pow" and node.args[1].on_host and find(Symbol, node.args[1]):
        return "param_pow"
    if node.function == "log1p" and not exact and interval(node.args[0]).within(0, 1):
        return f"{prefix}log1p_unit"
    return prefix + node.function if node.function in ("exp", "exp2", "tanh", "erfc") else node.function


def _division(top: Expr, by: Expr, *, exact: bool, units: Set[Index]) -> str:
    if args_of(top, "float") and isinstance(by, Const) and 1 <= by.value < 2**24:
        return "ratio"
    if args_of(top, "float") and args_of(by, "float") and is_constant(by):
        return "shared_div"  # the same, once the kernel's compiler has the number
    if units.isdisjoint(top.free | by.free):
        return "div"
    if not exact:
        return "fast_div"
    return "div" if top.on_host else "shared_div" if units.isdisjoint(by.free) else "sparse_div"


def is_exact_in_float32(value: float) -> bool:
    return not math.isfinite(value) or ((math.frexp(value)[0] * 2**24).is_integer() and abs(math.frexp(value)[1]) < 126)
