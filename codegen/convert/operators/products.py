"""Matrix products, and attention."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from codegen.convert.integers import Index, Quotient, Size, same
from codegen.convert.operators.normalising import safe_softmax, softmax
from codegen.convert.operators.table import SHAPES, rule
from codegen.convert.tensors import At, Like, Tensor, cast, define, elementwise, put, wrapped
from codegen.convert.terms import Term, apply, fold, formula

Labels = Sequence[Hashable]


def contract(factors: Sequence[tuple[Tensor, Labels]], kept: Labels, name: str = "product") -> Tensor:
    """The sum of the factors' product over the labels that are not kept. An axis of size 1 broadcasts."""
    sizes: dict[Hashable, Size] = {}
    for tensor, labels in factors:
        sizes |= {label: size for label, size in zip(labels, tensor.shape, strict=True) if sizes.get(label, 1) == 1}

    def body(at: At) -> Term:
        summed = {label: Index(size) for label, size in sizes.items() if label not in kept and size != 1}
        subscripts = dict(zip(kept, at, strict=True)) | summed
        elements = [tensor.broadcast([subscripts.get(label, 0) for label in labels]) for tensor, labels in factors]
        product = functools.reduce(functools.partial(apply, "*"), elements)
        return fold("sum", product, *summed.values()) if summed else product

    like = Like(tuple(sizes[label] for label in kept), factors[0][0].dtype)
    return wrapped(define(like, body, name), like.dtype)


def _batch(count: int) -> list[int]:
    """Labels for leading axes, which line up from the right."""
    return list(range(-count, 0))


def product(a: Tensor, b: Tensor, name: str = "product") -> Tensor:
    rows, columns = ["i"] * (a.rank > 1), ["j"] * (b.rank > 1)
    factors = [(a, [*_batch(a.rank - 2), *rows, "k"]), (b, [*_batch(b.rank - 2), "k", *columns])]
    return contract(factors, [*_batch(max(a.rank, b.rank) - 2), *rows, *columns], name)


@rule("matmul mm bmm mv dot vdot")
def _matmul(out: Like, x: Tensor, other: Any = None, mat2: Any = None, vec: Any = None, tensor: Any = None) -> Tensor:
    return product(x, other or mat2 or vec or tensor)


@rule("_int_mm")
def _integer_matmul(out: Like, x: Tensor, mat2: Tensor) -> Tensor:
    return product(cast(x, out.dtype), mat2)


@rule("linear", when=lambda arguments: arguments["weight"].dim() == 2)
def _linear(out: Like, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    leading = _batch(x.rank - 1)
    result = contract([(x, [*leading, "k"]), (weight, "ok")], [*leading, "o"])
    return elementwise("x + bias", x=result, bias=bias) if bias else result


@rule("einsum")
def _einsum(out: Like, equation: str, tensors: list[Tensor]) -> Tensor:
    def labels(text: str, rank: int) -> list[Hashable]:
        before, _, after = text.partition("...")
        return [*before, *_batch(rank - len(before + after)), *after]

    left, arrow, right = equation.replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(each for each in left if each.isalpha() and left.count(each) == 1))
    factors = [(tensor, labels(text, tensor.rank)) for tensor, text in zip(tensors, left.split(","), strict=True)]
    # From the left, two at a time, as a kernel could not regroup a longer product.
    while len(factors) > 2:
        later = {*labels(right, out.rank), *(label for _, each in factors[2:] for label in each)}
        kept = [label for label in dict.fromkeys([*factors[0][1], *factors[1][1]]) if label in later]
        factors[:2] = [(contract(factors[:2], kept), kept)]
    return contract(factors, labels(right, out.rank))


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    """Grouped keys or values, as a view with one head for each of the query's."""
    heads, axis = query.shape[-3], shared.rank - 3
    if shared.shape[axis] == 1 or same(shared.shape[axis], heads):
        return shared
    group = Quotient(heads, shared.shape[axis])
    return shared.view(put(shared.shape, axis, heads), lambda at: put(at, axis, Quotient(at[axis], group)))


def _attention_shape(query: Any, key: Any, value: Any, mask: Any = None, *_: Any, **options: Any) -> Any:
    if options.get("enable_gqa"):
        for shared in (key, value) if key.size(-3) != value.size(-3) else (key,):
            torch._check(query.size(-3) % shared.size(-3) == 0, lambda: "the heads must form groups of one size")
        key, value = key[..., :1, :, :], value[..., :1, :, :]
    scores = query @ key.mT
    return (scores if mask is None else scores.add_(mask)) @ value


SHAPES[torch.ops.aten.scaled_dot_product_attention.default] = _attention_shape


@rule("bilinear")
def _bilinear(out: Like, input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    leading = _batch(input1.rank - 1)
    half = contract([(input1, [*leading, "i"]), (weight, "oij")], [*leading, "o", "j"])
    result = contract([(half, [*leading, "o", "j"]), (input2, [*leading, "j"])], [*leading, "o"])
    return elementwise("x + bias", x=result, bias=bias or 0)


@rule("scaled_dot_product_attention")
def _attention(
    out: Like,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Tensor:
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    factors = [(query, [*_batch(query.rank - 2), "t", "d"]), (key, [*_batch(key.rank - 2), "s", "d"])]
    dots = contract(factors, [*_batch(max(query.rank, key.rank) - 2), "t", "s"])
    scaled = "dots / sqrt(D)" if scale is None else "dots * scale"
    scores = elementwise(scaled, "score", dots=dots, D=query.shape[-1], scale=scale)
    if is_causal:
        every = scores
        scores = define(every, lambda at: formula("x if s <= t else -inf", x=every[at], t=at[-2], s=at[-1]), "score")
    if attn_mask:
        masked = "x if mask else -inf" if attn_mask.dtype == torch.bool else "x + mask"
        scores = elementwise(masked, "score", x=scores, mask=attn_mask)
    return product((safe_softmax if attn_mask else softmax)(scores, scores, -1), value, "attended")
