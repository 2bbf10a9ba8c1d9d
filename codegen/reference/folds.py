"""Reductions over terms that arrive in chunks. The reduced axes lead every array."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from codegen.ir.nodes import Reduce, Type
from codegen.reference.rounding import MARGIN, Rounding, Value, are_twins, choose, either, finite, near_tie, some

_LIMITS = np.iinfo(np.int64)


class Chunk(NamedTuple):
    body: Value
    passes: Value
    position: Any  # along the last reduced index
    shape: tuple[int, ...]  # the reduced axes, then a 1 for each outer axis
    reduced: int
    in_order: bool  # term by term, so that the result is the same bits however the work is cut and laid out


# Goes over the chunks afresh at each call. There is at least one, though it may be empty.
Chunks: TypeAlias = Callable[[], Iterable[Chunk]]
Column: TypeAlias = tuple[np.ufunc, Any, Any]  # how to combine, what, and the identity

common_shape = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)  # each step of a recurrence asks the same


def _gather(chunks: Chunks, columns: Callable[[Chunk], Sequence[Column]]) -> list[Any]:
    """Several reductions in one pass."""
    totals: list[Any] = []
    for chunk in chunks():
        totals = [_combined(chunk, each, totals[at] if totals else None) for at, each in enumerate(columns(chunk))]
    return totals


def _combined(chunk: Chunk, column: Column, before: Any) -> Any:
    """A column's reduction over this chunk, combined with its result `before`, if there is one."""
    combine, terms, identity = column
    terms = np.asarray(terms)
    shape = common_shape(terms.shape, chunk.shape)
    count, rest = math.prod(shape[: chunk.reduced]), shape[chunk.reduced :]
    if not terms.ndim and combine in (np.add, np.logical_or) and (terms.dtype == bool or not terms):
        # Most counts, doubts and errors are the same for every term.
        part = np.full(rest, terms * count if combine is np.add else bool(terms and count))
    else:
        terms = terms if shape == terms.shape else np.broadcast_to(terms, shape)
        if chunk.in_order and terms.dtype.kind == "f":
            rows = np.empty((1 + count, *rest))
            rows[0], rows[1:] = identity if before is None else before, terms.reshape(count, *rest)
            return combine.accumulate(rows)[-1]
        part = combine.reduce(terms, axis=tuple(range(chunk.reduced)), initial=identity)
    return part if before is None else combine(before, part)


def _masked(chunk: Chunk, identity: Any) -> Value:
    return chunk.body if chunk.passes.value is np.True_ else choose(chunk.passes, chunk.body, Value(identity))


def _census(chunk: Chunk, terms: Value) -> list[Column]:
    """The number of terms, whether that is in doubt, and whether any term is."""
    return [
        (np.add, chunk.passes.value, 0),
        (np.logical_or, chunk.passes.doubt, False),
        (np.logical_or, terms.doubt, False),
    ]


def _sum(node: Reduce, chunks: Chunks, rounding: Rounding | None, is_float: bool) -> tuple[Value, Value]:
    def columns(chunk: Chunk) -> list[Column]:
        x = _masked(chunk, 0)
        noise = [(np.add, x.error, 0), (np.add, np.square(x.value), 0)] if rounding and is_float else []
        return [*_census(chunk, x), (np.add, x.value, 0), *noise]

    count, miscounted, doubt, total, *noise = _gather(chunks, columns)
    error = noise[0] + rounding.of_sum(total, noise[1], count, node) if rounding and noise else 0.0
    return Value(total, error, doubt), Value(count, 0.0, miscounted)


def _product(chunks: Chunks, rounding: Rounding | None, is_float: bool) -> tuple[Value, Value]:
    def columns(chunk: Chunk) -> list[Column]:
        x = _masked(chunk, 1)
        return [*_census(chunk, x), (np.multiply, x.value, 1), (np.multiply, np.abs(x.value) + MARGIN * x.error, 1)]

    count, miscounted, doubt, product, most = _gather(chunks, columns)
    error: Any = 0.0
    if rounding and is_float:
        error = finite(np.abs(most - np.abs(product))) / MARGIN + np.sqrt(count) * rounding.once(product)
    return Value(product, error, doubt), Value(count, 0.0, miscounted)


def _identity(largest: bool, is_float: bool) -> Any:
    if is_float:
        return -np.inf if largest else np.inf
    return _LIMITS.min if largest else _LIMITS.max


def _extreme(chunks: Chunks, largest: bool, is_float: bool) -> tuple[Value, Value]:
    best = np.maximum if largest else np.minimum
    worst = _identity(largest, is_float)

    def columns(chunk: Chunk) -> list[Column]:
        x = _masked(chunk, worst)
        ends = [x.value + sign * MARGIN * x.error for sign in (-1, 1)] if is_float else []
        return [*_census(chunk, x), *((best, each, worst) for each in (x.value, *ends))]

    count, miscounted, doubt, top, *ends = _gather(chunks, columns)
    error = finite(np.maximum(top - ends[0], ends[1] - top)) / MARGIN if ends else 0.0
    return Value(top, error, doubt), Value(count, 0.0, miscounted)


def _position(chunks: Chunks, largest: bool, is_float: bool) -> tuple[Value, Value]:
    top, count = _extreme(chunks, largest, is_float)

    def columns(chunk: Chunk) -> list[Column]:
        x, passes = chunk.body, chunk.passes.value
        wins = passes & ((x.value == top.value) | (x.value != x.value))
        close = passes & near_tie(x, top)
        return [
            (np.minimum, np.where(wins, chunk.position, _LIMITS.max), _LIMITS.max),
            (np.add, wins | close, 0),
            (np.logical_or, close, False),
        ]

    first, contenders, close = _gather(chunks, columns)
    doubt = either(top.doubt, count.doubt, close & (contenders > 1))
    return Value(np.where(count.value > 0, first, 0), 0.0, doubt), count


def _logsumexp(chunks: Chunks, rounding: Rounding | None) -> tuple[Value, Value]:
    top, count = _extreme(chunks, True, True)
    shift = finite(top.value)

    def columns(chunk: Chunk) -> list[Column]:
        x = _masked(chunk, -np.inf)
        share = np.exp(x.value - shift)
        return [(np.add, share, 0), (np.add, share * x.error, 0)]

    total, spread = _gather(chunks, columns)
    value = shift + np.log(total)
    if not rounding:
        return Value(value), count
    error = finite((spread + rounding.of_sum(total, total * total, count.value)) / total)
    return Value(value, error + rounding.once(value) + rounding.once(np.log(total)), top.doubt), count


def _witness(chunks: Chunks, sought: bool) -> tuple[Value, Value]:
    """`any` seeks a true term and `all` a false one."""

    def columns(chunk: Chunk) -> list[Column]:
        x = _masked(chunk, not sought)
        found = x.value == sought
        sure = found & np.logical_not(x.doubt)
        return [*_census(chunk, x), (np.logical_or, found, False), (np.logical_or, sure, False)]

    count, miscounted, doubt, found, sure = _gather(chunks, columns)
    return Value(found == sought, 0.0, doubt & ~sure), Value(count, 0.0, miscounted)


def fold(node: Reduce, chunks: Chunks, rounding: Rounding | None) -> tuple[Value, Value]:
    """The result, which is the identity where nothing passes, and the number of terms. A mean is left as its sum."""
    kind, is_float = node.kind, node.body.type == Type.FLOAT
    if kind in ("sum", "mean"):
        return _sum(node, chunks, rounding, is_float)
    if kind == "prod":
        return _product(chunks, rounding, is_float)
    if kind in ("max", "min"):
        return _extreme(chunks, kind == "max", is_float)
    if kind in ("argmax", "argmin"):
        return _position(chunks, kind == "argmax", is_float)
    return _logsumexp(chunks, rounding) if kind == "logsumexp" else _witness(chunks, kind == "any")


def sort(body: Value, passes: Value, shape: tuple[int, ...], descending: bool) -> Value:
    """The position that stands at each place along the first axis. A place is in doubt if a near-tie reaches it."""
    shape = np.broadcast_shapes(shape, *map(np.shape, (*body, *passes)))
    values, errors, doubts, kept = (np.broadcast_to(part, shape) for part in (*body, passes.value))
    is_nan = (values != values) & kept
    plain = np.where(is_nan | ~kept, 0, values)
    keys = (-plain if plain.dtype.kind == "f" else ~plain, ~is_nan) if descending else (plain, is_nan)
    order = np.lexsort((*keys, ~kept), axis=0)
    is_unsure = np.any((doubts & passes.value) | passes.doubt, axis=0)
    rising, errors, ranked = (np.take_along_axis(part, order, 0) for part in (keys[0], errors, kept & ~is_nan))
    return Value(
        order, 0.0, is_unsure | (_in_near_ties(rising, errors, ranked) if some(errors) else np.zeros(shape, bool))
    )


def _in_near_ties(rising: Any, errors: Any, ranked: Any) -> Any:
    """The places of each run that a kernel may order otherwise. One stray element moves all of its equal neighbours."""
    highest = np.maximum.accumulate(np.where(ranked, rising + MARGIN * errors, -np.inf))
    lowest = np.minimum.accumulate(np.where(ranked, rising - MARGIN * errors, np.inf)[::-1])[::-1]
    joined = ranked[:-1] & ranked[1:] & (highest[:-1] >= lowest[1:])
    strays = joined & ~are_twins(Value(rising[:-1], errors[:-1]), Value(rising[1:], errors[1:]))
    found = np.zeros(rising.shape, bool)
    for step in (1, -1):
        counts = np.add.accumulate(strays[::step], dtype=np.int64)
        found[::step][1:] |= counts > np.maximum.accumulate(np.where(joined[::step], 0, counts))
    return found


def contract(
    factors: Sequence[Value], masks: Sequence[Value], shape: tuple[int, ...], reduced: int, rounding: Rounding | None
) -> list[Any] | None:
    """A chunk's count and sum of products, without forming the products; then their errors and squares, if wanted.

    None where masking by multiplication would be wrong, or a doubt has to be followed term by term.
    """
    if any(some(each.doubt) or not np.isfinite(each.value).all() for each in (*factors, *masks)):
        return None
    lines = [np.ones((size,) + (1,) * (len(shape) - axis - 1)) for axis, size in enumerate(shape[:reduced])]

    def total(arrays: Iterable[Any]) -> Any:
        dense = [np.asarray(array, np.float64) for array in (*arrays, *(mask.value for mask in masks))]
        spanned = np.broadcast_shapes((1,) * len(shape), *(array.shape for array in dense))
        dense += [line for axis, line in enumerate(lines) if spanned[axis] == 1]
        operands: list[Any] = []
        for array in dense:
            axes = [len(shape) - array.ndim + axis for axis, size in enumerate(array.shape) if size != 1]
            operands += [array.squeeze(), axes]
        kept = [axis for axis in range(reduced, len(shape)) if spanned[axis] != 1]
        return np.einsum(*operands, kept, optimize="greedy").reshape(spanned[reduced:])

    found = [total([]), total(factor.value for factor in factors)]
    if rounding:
        sizes = [np.abs(factor.value) for factor in factors]
        error = np.sqrt(len(factors) - 1) * rounding.unit * total(sizes)
        for position, factor in enumerate(factors):
            if some(factor.error):
                error = error + total([*sizes[:position], factor.error, *sizes[position + 1 :]])
        found += [error, total(size * size for size in sizes)]
    return found
