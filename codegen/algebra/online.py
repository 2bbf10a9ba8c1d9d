"""Recognising a sum of exponentials that can share one pass with the maximum that it is relative to."""

import math

from codegen.ir.nodes import TRUE, Apply, Const, Reduce, args_of
from codegen.ir.reductions import shifted_by, top_of
from codegen.ir.walk import conjuncts, operands, reductions_in


def peak_of(node: Reduce) -> Reduce | None:
    """For `sum(exp(x - max(x)))`, that max: one pass can then carry both. The sum may skip an x that is set to -inf."""
    shifted = args_of(exponent[0], "sub") if node.kind == "sum" and (exponent := args_of(node.body, "exp")) else ()
    if not (shifted and isinstance(peak := shifted[1], Reduce) and all(i.extent.on_host for i in node.indices)):
        return None
    test, kept, other = args_of(peak.body, "select") or (TRUE, peak.body, Const(-math.inf))
    skips = other is Const(-math.inf) and set(conjuncts(test)) == set(conjuncts(node.where))
    is_same = shifted[0] in (peak.body, kept) if skips else shifted[0] is peak.body and node.where is TRUE
    return peak if is_same and peak is Reduce("max", node.indices, peak.body) else None


def rescaled_by(node: Reduce) -> tuple[Reduce, str] | None:
    """For a sum with the factor `exp(x - as_shift(max(x)))`, that max and that function.

    One pass can carry both, if it rescales the sum whenever the largest value so far grows.
    """
    for factor in operands(node.body, "mul") if node.kind == "sum" else ():
        value, shift = shifted_by(factor) or (factor, factor)
        top = top_of(shift)
        if isinstance(top, Reduce) and top.kind == "max" and top.indices == node.indices and top.body is value:
            others = [*operands(node.body, "mul"), node.where]
            others.remove(factor)
            is_alone = not any(top in reductions_in(each) for each in others)
            is_above = set(conjuncts(top.where)) <= set(conjuncts(node.where))
            return (top, factor.function) if is_alone and is_above and isinstance(factor, Apply) else None
    return None
