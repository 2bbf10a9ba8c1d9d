"""Tensors as functions from subscripts to terms, and the few ways to make one from others."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from codegen.convert.integers import Index, Size, is_within, replaced, same
from codegen.convert.terms import (
    Definition,
    Read,
    Scatter,
    Term,
    apply,
    differentiable_inputs,
    fold,
    formula,
    substituted,
    symbols_in,
    unflattened,
)

Shape = Sequence[Size]
At = list[Any]  # a subscript for each axis

_NARROW = (torch.uint8, torch.int8, torch.int16)


class Refused(Exception):
    """An operator has no formula for these arguments. The message follows the operator's name."""


@dataclass(frozen=True)
class Like:
    """The shape and dtype that PyTorch gives a result."""

    shape: tuple[Size, ...]
    dtype: torch.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def axes(self, dims: int | Iterable[int] | None) -> list[int]:
        """The dims as sorted axes, none negative. As in PyTorch, None or an empty list means every axis."""
        listed = [dims] if isinstance(dims, int) else list(dims or range(self.rank))
        return sorted({self.axis(dim) for dim in listed}) if self.rank else []


@dataclass(frozen=True)
class Tensor(Like):
    element: Callable[[At], Term]

    def __getitem__(self, subscripts: Iterable[Size]) -> Term:
        return self.element([sympy.S(each) for each in subscripts])

    def broadcast(self, at: At) -> Term:
        """The element at `at` of this tensor, once it is broadcast to a shape of that rank."""
        return self[[0 if size == 1 else i for size, i in zip(self.shape, at[len(at) - self.rank :], strict=True)]]

    def view(self, shape: Shape, subscripts: Callable[[At], Iterable[Size]]) -> "Tensor":
        return Tensor(tuple(shape), self.dtype, lambda at: self[subscripts(at)])


def indices_of(shape: Shape) -> list[Index]:
    return [Index(size) for size in shape]


def subscripts_over(shape: Shape) -> At:
    """A new index for each axis, or 0 for an axis of size 1."""
    return [sympy.S.Zero if size == 1 else Index(size) for size in shape]


def put(at: Sequence[Any], axis: int, *subscripts: Any) -> At:
    """`at` with the item at `axis` replaced by `subscripts`, of which there may be none."""
    return [*at[:axis], *subscripts, *at[axis + 1 :]]


def tensor_of(definition: Definition, dtype: torch.dtype) -> Tensor:
    return Tensor(tuple(index.extent for index in definition.indices), dtype, lambda at: Read(definition, tuple(at)))


def define(like: Like, body: Callable[[At], Term], name: str = "") -> Tensor:
    """The tensor whose element at `at` is `body(at)`.

    It reads a new definition, which has only the axes that the body varies along. A body that is just a number, index
    arithmetic or a read needs no definition.
    """
    axes = subscripts_over(like.shape)
    term = body(axes)
    if isinstance(term, int | float | sympy.Basic) or (isinstance(term, Read) and term.fill is None):
        return Tensor(like.shape, like.dtype, lambda at: substituted(term, _values(axes, at)))
    term, places = unflattened(term, [index for index in axes if index != 0 and index in symbols_in(term)])
    definition = Definition(tuple(places), term, name)

    def element(at: At) -> Term:
        return Read(definition, tuple(replaced(place, _values(axes, at)) for place in places.values()))

    return Tensor(like.shape, like.dtype, element)


def _values(axes: At, at: At) -> dict[Index, Size]:
    return {index: value for index, value in zip(axes, at, strict=True) if index != 0}


def by_channel(x: Like, vector: Tensor | None, axis: int = 1) -> Any:
    """A value for each channel, as a tensor that broadcasts along the other axes of `x`. None stays None."""
    return vector and vector.view([x.shape[axis], *[1] * (x.rank - axis - 1)], lambda at: at[:1])


def broadcast_shape(tensors: Sequence[Like]) -> tuple[Size, ...]:
    columns = itertools.zip_longest(*(tensor.shape[::-1] for tensor in tensors), fillvalue=1)
    return tuple(next((size for size in column if size != 1), 1) for column in columns)[::-1]


def elementwise(text: str, name: str = "", /, **operands: Any) -> Tensor:
    """A formula applied to each element of tensors that broadcast, and of numbers. It has the first tensor's dtype."""
    tensors = [operand for operand in operands.values() if isinstance(operand, Tensor)]

    def body(at: At) -> Term:
        return formula(text, **{key: v.broadcast(at) if isinstance(v, Tensor) else v for key, v in operands.items()})

    return define(Like(broadcast_shape(tensors), tensors[0].dtype), body, name)


def reduce(kind: str, x: Tensor, axes: Sequence[int], name: str = "", option: str = "") -> Tensor:
    """The reduced axes stay, with a size of 1."""

    def body(at: At) -> Term:
        over = {axis: Index(x.shape[axis]) for axis in axes if x.shape[axis] != 1}
        term = x[[over.get(axis, i) for axis, i in enumerate(at)]]
        if not over:
            return 0 if kind.startswith("arg") else term
        return fold(kind, term, *over.values(), option=option)

    return define(Like(tuple(1 if axis in axes else size for axis, size in enumerate(x.shape)), x.dtype), body, name)


def detached(x: Tensor) -> Tensor:
    """`detach` is left out where no gradient could pass."""

    def body(at: At) -> Term:
        return apply("detach", x[at]) if differentiable_inputs([x[at]]) else x[at]

    return define(x, body) if x.dtype.is_floating_point else x


def cast(x: Any, dtype: torch.dtype) -> Any:
    """A tensor or a number as a float, an integer or a bool, whichever `dtype` is.

    A narrow integer wraps round, but a float is not rounded.
    """
    if isinstance(x, Tensor):
        result = x if _kind(x.dtype) is _kind(dtype) else define(x, lambda at: _converted(x[at], _kind(dtype)))
        always_fits = x.dtype in (dtype, torch.bool) or (x.dtype in _NARROW and x.dtype.itemsize < dtype.itemsize)
        return Tensor(x.shape, dtype, (result if always_fits else wrapped(result, dtype)).element)
    is_whole = not isinstance(x, sympy.Expr) or x.is_integer
    if x is None or (not is_whole and dtype.is_floating_point):
        return x
    number = _converted(x, _kind(dtype))
    return _wrapped_term(number, dtype) if dtype in _NARROW else number


def wrapped(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x` in the range of `dtype`. PyTorch's narrow integers wrap round, where a spec's would saturate."""
    return define(x, lambda at: _wrapped_term(x[at], dtype)) if dtype in _NARROW else x


def _wrapped_term(x: Term, dtype: torch.dtype) -> Term:
    half, count = -torch.iinfo(dtype).min, 2 ** torch.iinfo(dtype).bits
    if isinstance(x, int):
        return (x + half) % count - half
    return formula("(x + half) % count - half", x=x, half=half, count=count)


def _kind(dtype: torch.dtype) -> type:
    return float if dtype.is_floating_point else bool if dtype == torch.bool else int


def _converted(term: Term, kind: type) -> Term:
    if isinstance(term, int | float | sympy.Integer):
        return kind(term)
    if kind is int and isinstance(term, sympy.Expr) and term.is_integer:
        return term
    return apply("!=", term, 0) if kind is bool else apply(kind.__name__, term)


def padded(x: Tensor, fill: Term) -> Callable[[At], Term]:
    """Reads `x` at any subscripts, those from data too. Outside it the value is `fill`."""
    indices = indices_of(x.shape)
    copy = Definition(tuple(indices), x[indices])

    def element(at: At) -> Term:
        inside = [isinstance(i, int | sympy.Expr) and is_within(i, size) for i, size in zip(at, x.shape, strict=True)]
        loose = {index: i for index, i, is_inside in zip(indices, at, inside, strict=True) if not is_inside}
        read = x[[index if index in loose else i for index, i in zip(indices, at, strict=True)]]
        if not loose:
            return read
        if isinstance(read, Read) and all(_is_whole_axis(index, read) for index in loose):
            return Read(read.source, tuple(loose.get(each, each) for each in read.subscripts), fill)
        return Read(copy, tuple(at), fill)

    return element


def _is_whole_axis(index: Index, read: Read) -> bool:
    axes = [(each, axis) for each, axis in zip(read.subscripts, read.source.indices, strict=True) if each.has(index)]
    return len(axes) == 1 and axes[0][0] == index and same(axes[0][1].extent, index.extent)


def lookup(x: Tensor, fill: Term) -> Callable[[At], Term]:
    """Like `padded`, but subscripts that come from no data must lie inside `x`."""
    element = padded(x, fill)
    return lambda at: x[at] if all(isinstance(i, int | sympy.Expr) for i in at) else element(at)


def scattered(
    x: Tensor, over: Shape, subscripts: Callable[[At], At], value: Callable[[At], Term], name: str = "total"
) -> Tensor:
    """`x`, with a value added to one of its elements for each position in the shape `over`."""
    indices, at = indices_of(x.shape), indices_of(over or [1])
    scatter = Scatter(tuple(at), tuple(subscripts(at[: len(over)])), value(at[: len(over)]))
    return tensor_of(Definition(tuple(indices), x[indices], name, scatter, is_kept=True), x.dtype)
