"""`embedding_bag`: a reduction over each bag's rows of a table."""

from typing import Any

import sympy
import torch

from codegen.convert.integers import Index, Size, example_of, same
from codegen.convert.operators.reductions import FIRST
from codegen.convert.operators.table import SHAPES, rule
from codegen.convert.tensors import At, Like, Refused, Tensor, define, lookup
from codegen.convert.terms import Fold, Term, apply, formula

_KINDS = ("sum", "mean", "max")  # by PyTorch's number for the mode


def _bags_shape(
    weight: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: Any = None,
) -> Any:
    """PyTorch's own also gives three tensors for its backward, which `F.embedding_bag` drops."""
    if per_sample_weights is not None:
        torch._check(per_sample_weights.size(0) == indices.size(0), lambda: "each index needs a weight")
    return weight.new_empty(offsets.size(0) - include_last_offset, weight.size(1)), None, None, None


SHAPES[torch.ops.aten.embedding_bag.default] = SHAPES[torch.ops.aten.embedding_bag.padding_idx] = _bags_shape


def _members(offsets: Tensor, bag: Size, bags: Size, total: Size) -> tuple[tuple[Index, Term, Term], Size]:
    """The clause that runs over a bag, and its place among the `total` indices."""
    start, following = offsets[[bag]], offsets[[bag + 1]]
    # PyTorch passes a matrix of indices flat, with evenly spaced offsets.
    if isinstance(start, sympy.Expr) and same(start, bag * (following - start)) and same(offsets[[bags]], total):
        member = Index(sympy.expand(following - start))
        return (member, 0, member.extent), start + member
    member, text = Index(total), "min(following, total) if bag < last else total"
    stop = formula(text, following=following, bag=bag, last=offsets.shape[0] - 1, total=total)
    return (member, apply("max", start, 0), stop), member


@rule("embedding_bag")
def _bags(
    out: Like,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: Size = None,
) -> Tensor:
    """An empty bag gives 0."""
    if scale_grad_by_freq:
        raise Refused("scales its gradient by frequency, which no formula's gradient does")
    kind, row = _KINDS[mode], lookup(weight, 0.0)
    if padding_idx is not None and example_of(padding_idx) < 0:
        padding_idx += weight.shape[0]
    option = {"sum": "", "mean": "default=0.0", "max": f"default=0.0, {FIRST}"}[kind]

    def body(at: At) -> Term:
        clause, place = _members(offsets, at[0], out.shape[0], indices.shape[0])
        term = apply("*", per_sample_weights[[place]] if per_sample_weights else 1, row([indices[[place]], at[1]]))
        counts = padding_idx is None or apply("!=", indices[[place]], padding_idx)
        return Fold(kind, term, (clause,), counts, option)

    return define(out, body, "pooled")
