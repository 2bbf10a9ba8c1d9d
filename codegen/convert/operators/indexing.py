"""Reads and writes whose subscripts come from data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from codegen.convert.integers import Index, Remainder, Size, is_nonnegative
from codegen.convert.operators.ordering import is_an_order
from codegen.convert.operators.reductions import running
from codegen.convert.operators.table import rule
from codegen.convert.operators.views import digits, flat, flattened, reshape
from codegen.convert.tensors import (
    At,
    Like,
    Refused,
    Shape,
    Tensor,
    broadcast_shape,
    cast,
    define,
    elementwise,
    indices_of,
    lookup,
    put,
    reduce,
    scattered,
    wrapped,
)
from codegen.convert.terms import Fold, Term, apply, fold, formula

Places = Callable[[At], At]  # from a position among the chosen elements to its subscripts in the whole tensor


def _with_an_axis(x: Tensor) -> Tensor:
    """PyTorch indexes a tensor without axes like one with a single element."""
    return x if x.rank else reshape(Like((1,), x.dtype), x)


def _read(shape: Shape, x: Tensor, places: Places) -> Tensor:
    element = lookup(x, cast(0, x.dtype))
    return define(Like(tuple(shape), x.dtype), lambda at: element(places(at)), "chosen")


def _add(x: Tensor, shape: Shape, places: Places, values: Tensor) -> Tensor:
    if x.dtype == torch.bool:
        raise Refused("adds bools")
    return wrapped(scattered(x, shape, places, values.broadcast), x.dtype)


def _write(x: Tensor, shape: Shape, places: Places, values: Any, may_repeat: bool = True) -> Tensor:
    """`x` with `values` written to `places`.

    A spec's scatters can only add. So this counts the writes to each element: with one, their sum is the value, and
    with several, a search finds the last.
    """

    def summed(dtype: torch.dtype, value: Callable[[At], Term], name: str) -> Tensor:
        return scattered(define(Like(x.shape, dtype), lambda at: cast(0, dtype)), shape, places, value, name)

    hits = summed(torch.int64, lambda at: 1, "hits")
    if not isinstance(values, Tensor):
        return elementwise("x if hits == 0 else value", x=x, hits=hits, value=cast(values, x.dtype))
    values = cast(values, x.dtype if x.dtype.is_floating_point else torch.int64)
    written = total = summed(values.dtype, values.broadcast, "total")
    if may_repeat:
        last = _last_written(hits, shape, places, values)
        if x.dtype.is_floating_point:  # PyTorch gives each write the whole gradient
            last = elementwise("detach(last) + (total - detach(total))", last=last, total=total)
        written = elementwise("total if hits == 1 else last", total=total, hits=hits, last=last)
    return elementwise("x if hits == 0 else written", x=x, hits=hits, written=cast(written, x.dtype))


def _last_written(hits: Tensor, shape: Shape, places: Places, values: Tensor) -> Tensor:
    """For each element with several hits, the value that comes last in row-major order, as on PyTorch's CPU.

    The search covers only the axes of `values` whose place comes from data.
    """
    free = indices_of(shape)
    kept = {free.index(place): axis for axis, place in enumerate(places(free)) if place in free}
    searched = [size for axis, size in enumerate(shape) if axis not in kept]

    def search(kind: str, at: At, term: Callable[[Index, At], Term], test: Callable[[Index, At], Term]) -> Term:
        order = Index(math.prod(searched))
        others = iter(digits(order, searched))
        position = [at[kept[axis]] if axis in kept else next(others) for axis in range(len(shape))]
        inside = [apply("<", at[axis], shape[source]) for source, axis in kept.items()]
        stop = formula("count if hits > 1 else 0", count=order.extent, hits=hits[at])
        condition = apply("and", *inside, test(order, position))
        return Fold(kind, term(order, position), ((order, 0, stop),), condition, "default=0" if kind == "max" else "")

    def last_writer(at: At) -> Term:
        def lands(order: Index, position: At) -> Term:
            return apply("and", *(apply("==", *pair) for pair in zip(places(position), at, strict=True)))

        return search("max", at, lambda order, _: order, lands)

    def last_value(at: At) -> Term:
        return search("sum", at, lambda _, p: values.broadcast(p), lambda order, _: apply("==", order, writer[at]))

    writer = define(hits, last_writer, "writer")
    return define(Like(hits.shape, values.dtype), last_value, "last")


def _along(x: Tensor, dim: int, index: Tensor) -> Places:
    """The places of `gather` and `scatter`, whose index has as many axes as `x`."""
    return lambda at: put(at, x.axis(dim), index[at])


def _rows(x: Tensor, dim: int, index: Tensor) -> tuple[Shape, Places]:
    """The chosen shape and the places of `index_select` and `index_add`, whose index has one axis."""
    axis, index = x.axis(dim), _with_an_axis(index)
    return put(x.shape, axis, *index.shape), lambda at: put(at, axis, index[[at[axis]]])


def _advanced(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Shape, Places]:
    """The chosen shape and the places of `x[:, i, j]`.

    The axes of the indices take the place of the indexed axes if those are adjacent, and else go first.
    """
    given = {axis: index for axis, index in enumerate(indices) if index}
    chosen = broadcast_shape(list(given.values()))
    others = [axis for axis in range(x.rank) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    sizes = [x.shape[axis] for axis in others]

    def places(at: At) -> At:
        inner, outer = at[first : first + len(chosen)], iter([*at[:first], *at[first + len(chosen) :]])
        return [
            _from_start(given[axis].broadcast(inner), size) if axis in given else next(outer)
            for axis, size in enumerate(x.shape)
        ]

    return [*sizes[:first], *chosen, *sizes[first:]], places


def _from_start(index: Term, size: Size) -> Term:
    """A negative index counts from the end."""
    if isinstance(index, int | sympy.Expr):
        return index if is_nonnegative(index) else Remainder(index, size)
    return formula("i + size if i < 0 else i", i=index, size=size)


def _are_integers(arguments: Any) -> bool:
    return all(each is None or each.dtype in (torch.int32, torch.int64) for each in arguments["indices"])


@rule("gather")
def _gather(out: Like, x: Tensor, dim: int, index: Tensor) -> Tensor:
    x, index = _with_an_axis(x), _with_an_axis(index)
    return _read(index.shape, x, _along(x, dim, index))


@rule("index_select")
def _index_select(out: Like, x: Tensor, dim: int, index: Tensor) -> Tensor:
    shape, places = _rows(_with_an_axis(x), dim, index)
    return _read(shape, _with_an_axis(x), places)


@rule("index _unsafe_index", when=_are_integers)
def _index(out: Like, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    return _read(out.shape, x, _advanced(x, indices)[1])


@rule("take")
def _take(out: Like, x: Tensor, index: Tensor) -> Tensor:
    return _index(out, flattened(x), [index])


@rule("embedding")
def _embedding(out: Like, weight: Tensor, indices: Tensor, padding_idx: Size, scale_grad_by_freq: bool) -> Tensor:
    if scale_grad_by_freq:
        raise Refused("scales its gradient by frequency, which no formula's gradient does")
    rows = _read(out.shape, weight, lambda at: [indices[at[:-1]], at[-1]])
    if padding_idx == -1:
        return rows
    text = "detach(row) if index == padding else row"
    return define(out, lambda at: formula(text, row=rows[at], index=indices[at[:-1]], padding=padding_idx))


@rule("one_hot", when=lambda arguments: not isinstance(arguments["num_classes"], int) or arguments["num_classes"] > 0)
def _one_hot(out: Like, x: Tensor, num_classes: Size) -> Tensor:
    return define(out, lambda at: formula("int(x == i)", x=x[at[:-1]], i=at[-1]))


def _corner(x: Any, shape: Shape) -> Any:
    """The leading part of a scatter's source, which may be larger than its index."""
    return _with_an_axis(x).view(shape, lambda at: at) if isinstance(x, Tensor) else x


@rule("scatter")
def _scatter(out: Like, x: Tensor, dim: int, index: Tensor, src: Any = None, value: Any = None) -> Tensor:
    x, index = _with_an_axis(x), _with_an_axis(index)
    values = _corner(src or value, index.shape)
    return _write(x, index.shape, _along(x, dim, index), values, may_repeat=not is_an_order(index, x.axis(dim)))


@rule("scatter_add")
def _scatter_add(out: Like, x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    x, index = _with_an_axis(x), _with_an_axis(index)
    return _add(x, index.shape, _along(x, dim, index), _corner(src, index.shape))


@rule("scatter_reduce", when=lambda arguments: arguments["reduce"] in ("sum", "mean"))
def _scatter_reduce(
    out: Like, x: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Tensor:
    zeros, ones = define(x, lambda at: cast(0, x.dtype)), define(src, lambda at: cast(1, x.dtype))
    total = _scatter_add(out, x if include_self else zeros, dim, index, src)
    hits = _scatter_add(out, zeros, dim, index, ones)
    text = "total" if reduce == "sum" else f"total {'/' if x.dtype.is_floating_point else '//'} (hits + own)"
    text = text if include_self else f"{text} if hits > 0 else x"
    return elementwise(text, total=total, hits=hits, x=x, own=int(include_self))


@rule("index_add")
def _index_add(out: Like, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    x = _with_an_axis(x)
    return _add(x, *_rows(x, dim, index), elementwise("alpha * x", x=source, alpha=cast(alpha, x.dtype)))


@rule("index_fill")
def _index_fill(out: Like, x: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    x, index = _with_an_axis(x), _with_an_axis(index)
    axis, k = x.axis(dim), Index(index.shape[0])

    def is_named(at: At) -> Term:
        return fold("any", apply("==", _from_start(index[[k]], x.shape[axis]), at[axis]), k)

    return elementwise("value if named else x", x=x, named=define(x, is_named, "named"), value=cast(value, x.dtype))


@rule("index_put _unsafe_index_put", when=_are_integers)
def _index_put(out: Like, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    return (_add if accumulate else _write)(x, *_advanced(x, indices), values)


def _is_one_mask(arguments: Any) -> bool:
    return len(arguments["indices"]) == 1 and arguments["values"].dim() == 0


@rule("index_put", when=_is_one_mask)
def _put_where(out: Like, x: Tensor, indices: list[Tensor], values: Tensor) -> Tensor:
    """`x[mask] = value`."""
    (mask,) = indices
    return define(out, lambda at: apply("if", cast(mask, torch.bool)[at[: mask.rank]], values[[]], x[at]))


@rule("masked_scatter")
def _masked_scatter(out: Like, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Each chosen element takes the next of `source`, in row-major order."""
    chosen = flattened(Tensor(out.shape, mask.dtype, mask.broadcast))
    count = running("sum", Like(chosen.shape, torch.int64), chosen, 0)
    taken = _read(out.shape, flattened(source), lambda at: [apply("-", count[[flat(at, out.shape)]], 1)])
    return elementwise("taken if mask else x", taken=taken, mask=mask, x=x)


@rule("histc", when=lambda arguments: arguments["min"] < arguments["max"])
def _histogram(out: Like, x: Tensor, bins: Size, min: Any, max: Any) -> Tensor:
    """The last bin includes its upper edge."""
    text = "min(int((x - lo) * bins / (hi - lo)), bins - 1) if lo <= x <= hi else -1"
    place = elementwise(text, "bin", x=x, lo=min, hi=max, bins=bins)
    zeros = define(Like(out.shape, torch.int64), lambda at: 0)
    counts: Tensor = cast(scattered(zeros, x.shape, lambda at: [place[at]], lambda at: 1, "counts"), out.dtype)
    return counts


@rule("histc")
def _histogram_of_all(out: Like, x: Tensor, bins: Size, min: Any, max: Any) -> Tensor:
    """Equal ends stand for those of the data, which move apart if they are equal too."""
    ends = {"lo": reduce("min", x, x.axes(None), "bottom"), "hi": reduce("max", x, x.axes(None), "top")}
    lo, hi = elementwise("lo - int(lo == hi)", "lo", **ends), elementwise("hi + int(lo == hi)", "hi", **ends)
    return _histogram(out, x, bins, lo, hi)


@rule("isin")
def _is_in(out: Like, elements: Tensor, test_elements: Tensor, invert: bool, assume_unique: bool) -> Tensor:
    listed = _with_an_axis(test_elements)
    among = indices_of(listed.shape)
    found = define(out, lambda at: fold("any", apply("==", elements[at], listed[among]), *among), "found")
    return elementwise("not found", found=found) if invert else found


@rule("searchsorted")
def _searchsorted(out: Like, sorted_sequence: Tensor, x: Any, right: bool, side: Any, out_int32: bool) -> Tensor:
    def body(at: At) -> Term:
        index = Index(sorted_sequence.shape[-1])
        edge = sorted_sequence[[*at[: sorted_sequence.rank - 1], index]]
        text = "int(not edge > x)" if right or side == "right" else "int(not edge >= x)"
        return fold("sum", formula(text, edge=edge, x=x[at] if isinstance(x, Tensor) else x), index)

    return define(out, body, "position")


@rule("bucketize")
def _bucketize(out: Like, x: Any, boundaries: Tensor, right: bool, out_int32: bool) -> Tensor:
    return _searchsorted(out, boundaries, x, right, None, out_int32)
