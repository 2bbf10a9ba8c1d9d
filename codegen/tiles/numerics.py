"""Choosing each float operation's spelling by the accuracy that its result needs."""

import math
from collections.abc import Collection, Iterable, Set

from codegen.ir.casts import ROUNDINGS
from codegen.ir.nodes import Apply, Const, Expr, Index, Load, Reduce, Symbol, Type, args_of, is_literal, select
from codegen.ir.primitives import apply
from codegen.ir.ranges import interval
from codegen.ir.reductions import can_be_stored
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, postorder, rewrite
from codegen.schedule.cluster import Cluster

_STEPS = {"lt", "le", "gt", "ge", "eq", "ne", "floor", "ceil", "round", "int", "floordiv", "mod", "sign", *ROUNDINGS}
# The math library builds these from products and sums, which a compiler may fuse.
_LIBRARY = (
    "pow rsqrt exp exp2 expm1 log log2 log10 log1p sinh cosh tanh erf erfc erfinv sin cos tan asin acos atan atan2"
)
_FUSABLE = {"mul", *_LIBRARY.split()}


def exact_nodes(cluster: Cluster) -> set[Expr]:
    """What feeds a comparison or a rounding. There a last bit changes the result, so every kernel that computes such a
    value must get the same bits: no fused multiply-add, no fast division, no fast function."""
    # Nothing looks for the maximum of pairwise values among them. It only has to cancel exactly where it is taken away.
    peaks = [node for node in cluster.totals if cluster.pairs and node.kind in ("max", "min")]
    stored = postorder(*(store.value for store in cluster.stores if store.exact), enter=_is_recomputed)
    return {*stored, *compared_in(*cluster.expressions, but=peaks), *(node.body for node in peaks)}


def compared_in(*expressions: Expr, but: Collection[Expr] = ()) -> set[Expr]:
    sensitive: list[Expr] = []
    for node in (each for each in postorder(*expressions) if each not in but):
        if isinstance(node, Reduce) and node.kind in ("max", "min", "argmax"):
            sensitive.append(node.body)
        elif isinstance(node, Apply) and node.function in _STEPS and not _is_robust(node):
            sensitive.extend(node.args)
    return {*postorder(*sensitive, enter=_is_recomputed)}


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


def _is_recomputed(node: Expr) -> bool:
    return not can_be_stored(node) if isinstance(node, Reduce) else not isinstance(node, Load | Index)


def _is_robust(test: Apply) -> bool:
    """Whether a last bit cannot matter to the test: `x != x` asks for NaN, and `x != 0` if a gradient arrived."""
    other = test.args[-1]
    return test.function == "ne" and (other is test.args[0] or is_literal(other, 0))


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
    if units.isdisjoint(top.free | by.free):
        return "div"
    if not exact:
        return "fast_div"
    return "div" if top.on_host else "shared_div" if units.isdisjoint(by.free) else "sparse_div"


def is_exact_in_float32(value: float) -> bool:
    return not math.isfinite(value) or ((math.frexp(value)[0] * 2**24).is_integer() and abs(math.frexp(value)[1]) < 126)
