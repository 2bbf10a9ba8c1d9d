"""The three ops that get compiled: the forward, the forward that saves values, and the backward."""

from functools import lru_cache
from typing import NamedTuple

from codegen.algebra.demand import with_results_masked
from codegen.algebra.factors import with_factors_named
from codegen.algebra.folds import backward_in_folds, forward_in_folds
from codegen.algebra.gaps import with_gaps_masked
from codegen.algebra.nesting import with_nested_sums
from codegen.algebra.pairs import compares_with_a_total
from codegen.algebra.prefixes import with_linear_prefixes
from codegen.algebra.structure import structural_symbols, with_structure
from codegen.autodiff.adjoint import gradient
from codegen.autodiff.saving import with_saved_values
from codegen.ir.nodes import Apply, Load, Type, args_of
from codegen.ir.op import Op, expressions_of
from codegen.ir.reductions import lift_reductions
from codegen.ir.walk import allow_deep_recursion, find


class Passes(NamedTuple):
    forward: Op
    training: Op  # the forward, with the saved values as further outputs
    backward: Op | None


@lru_cache(maxsize=256)
@allow_deep_recursion
def passes(op: Op, derived: bool = False) -> Passes:
    """From a spec's op to those that get compiled. `derived` sets its written backwards aside."""
    op = with_results_masked(with_factors_named(with_nested_sums(op)))
    inference = forward_in_folds(with_linear_prefixes(op, for_gradients=False))
    static = structural_symbols(op, inference)
    if not op.differentiable:
        return Passes(with_structure(inference, static), with_structure(inference, static), None)
    stepwise = with_linear_prefixes(op, for_gradients=True)
    folded = inference if stepwise is op else forward_in_folds(stepwise)
    forward, backward = _forward_and_backward(stepwise, folded, derived)
    training, backward = with_saved_values(stepwise, forward, with_gaps_masked(backward))
    return Passes(*(with_structure(each, static) for each in (inference, training, backward)))


def _forward_and_backward(op: Op, folded: Op, derived: bool) -> tuple[Op, Op]:
    """Pairwise values are computed again in the backward, unless it has to find a maximum among them bit for bit."""
    if not folded.pairwise:
        return folded, gradient(op, derived)
    backward = gradient(folded, derived)
    if compares_with_a_total(backward.definitions, folded.pairwise):
        return lift_reductions(op), gradient(op, derived)
    return folded, backward_in_folds(backward, folded)


@lru_cache(maxsize=256)
def seeks_saved_values(op: Op) -> bool:
    """Whether the backward computes floats again to find a saved one among them, as the gradient of a maximum does."""
    backward = passes(op).backward
    if backward is None:
        return False
    saved = {tensor.name for tensor in backward.inputs if tensor.saved and tensor.type == Type.FLOAT}
    for node in find(Apply, *expressions_of(backward.definitions)):
        sides = {side.tensor if isinstance(side, Load) else "" for side in args_of(node, "eq") if not side.on_host}
        if sides & saved and sides - backward.tensors.keys():
            return True
    return False
