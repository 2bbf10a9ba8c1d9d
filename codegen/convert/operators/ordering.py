"""Sorting, and the operators that take some places of an order. Of equal elements the lower index comes first."""

import functools
from collections.abc import Callable

import torch

from codegen.convert.integers import Index, Quotient, Size
from codegen.convert.operators.table import rule
from codegen.convert.operators.views import flattened, reshape
from codegen.convert.tensors import At, Like, Tensor, cast, define, elementwise, indices_of, lookup, put, reduce
from codegen.convert.terms import Apply, Definition, Read, Term, fold, formula


def _positions(x: Tensor, dim: int, count: Size, place: Callable[[At], Term], descending: bool = False) -> Tensor:
    """`count` positions along `dim`. The one at `at` is that of the element at `place(at)` in its row's order."""
    axis = x.axis(dim)

    def body(at: At) -> Term:
        if not x.rank or x.shape[axis] == 1:
            return 0
        index = Index(x.shape[axis])
        order = fold("argsort", x[put(at, axis, index)], index, option="descending=True" if descending else "")
        return Apply("place", (order, place(at)))

    return define(Like(tuple(put(x.shape, axis, count)) if x.rank else (), torch.int64), body, "position")


def is_an_order(positions: Tensor, axis: int) -> bool:
    """Whether the axis runs over the places of one order, so that no position occurs twice along it."""
    at = indices_of(positions.shape)
    match positions[at]:
        case Read(Definition(indices, Apply("place", (_, place))), subscripts, None):
            moving = [pair for pair in zip(indices, subscripts, strict=True) if pair[1].has(at[axis])]
            return moving == [(place, at[axis])]
    return False


def _with_values(x: Tensor, dim: int, positions: Tensor) -> list[Tensor]:
    if not x.rank:
        return [x, positions]
    element = lookup(x, cast(0, x.dtype))
    values = define(Like(positions.shape, x.dtype), lambda at: element(put(at, x.axis(dim), positions[at])), "chosen")
    return [values, positions]


@rule("topk")
def _top(outs: list[Like], x: Tensor, k: Size, dim: int, largest: bool, sorted: bool = True) -> list[Tensor]:
    """Without `sorted` any order will do, so it is the sorted one too."""
    return _with_values(x, dim, _positions(x, dim, k, lambda at: at[x.axis(dim)], largest))


@rule("sort")
def _sort(outs: list[Like], x: Tensor, dim: int, descending: bool, stable: bool = True) -> list[Tensor]:
    return _top(outs, x, x.shape[dim] if x.rank else 1, dim, descending)


@rule("kthvalue")
def _kth(outs: list[Like], x: Tensor, k: Size, dim: int) -> list[Tensor]:
    return _with_values(x, dim, _positions(x, dim, 1, lambda at: k - 1))


def _median(skips_nan: bool, outs: list[Like], x: Tensor, dim: int) -> list[Tensor]:
    """The lower of two middle elements. Unless NaN is skipped, a row's first NaN is its median."""
    axes, size = x.axes(dim), x.shape[dim] if x.rank else 1
    if skips_nan and x.dtype.is_floating_point:
        count = reduce("sum", elementwise("int(not isnan(x))", x=x), axes, "count")
        text = "clamp((count - 1) // 2, 0, last)"
        return _with_values(x, dim, _positions(x, dim, 1, lambda at: formula(text, count=count[at], last=size - 1)))
    middle = _positions(x, dim, 1, lambda at: Quotient(size - 1, 2))
    if x.dtype.is_floating_point:
        has_nan, first = reduce("any", elementwise("isnan(x)", x=x), axes, "has_nan"), reduce("argmax", x, axes, "best")
        middle = elementwise("first if has_nan else middle", "position", middle=middle, first=first, has_nan=has_nan)
    return _with_values(x, dim, middle)


def _median_of_all(skips_nan: bool, out: Like, x: Tensor) -> Tensor:
    """PyTorch splits its gradient evenly among the elements that equal it, which a `max` of those up to it does."""
    middle = reshape(out, _median(skips_nan, [], flattened(x), 0)[0])
    if not x.dtype.is_floating_point:
        return middle
    return reduce("max", elementwise("x if x <= middle or isnan(middle) else -inf", x=x, middle=middle), x.axes(None))


for _name, _skips_nan in (("median", False), ("nanmedian", True)):
    rule(_name)(functools.partial(_median, _skips_nan))  # first, since with a `dim` it returns the positions too
    rule(_name)(functools.partial(_median_of_all, _skips_nan))
