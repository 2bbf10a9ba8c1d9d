"""Which of a kernel's values must come out the same wherever they are computed."""

from collections.abc import Collection

from codegen.ir.casts import ROUNDINGS
from codegen.ir.nodes import Apply, Expr, Index, Load, Reduce, is_literal
from codegen.ir.reductions import can_be_stored
from codegen.ir.walk import postorder
from codegen.schedule.cluster import Cluster

_STEPS = {"lt", "le", "gt", "ge", "eq", "ne", "floor", "ceil", "round", "int", "floordiv", "mod", "sign", *ROUNDINGS}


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


def _is_recomputed(node: Expr) -> bool:
    return not can_be_stored(node) if isinstance(node, Reduce) else not isinstance(node, Load | Index)


def _is_robust(test: Apply) -> bool:
    """Whether a last bit cannot matter to the test: `x != x` asks for NaN, and `x != 0` if a gradient arrived."""
    other = test.args[-1]
    return test.function == "ne" and (other is test.args[0] or is_literal(other, 0))
