"""Operators that only move elements. They become subscripts."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy

from codegen.convert.integers import Greatest, Index, Least, Quotient, Remainder, Size, example_of, replaced, same
from codegen.convert.operators.table import rule
from codegen.convert.tensors import (
    At,
    Like,
    Refused,
    Shape,
    Tensor,
    cast,
    define,
    elementwise,
    indices_of,
    padded,
    put,
    subscripts_over,
    tensor_of,
)
from codegen.convert.terms import Definition, Read, Term, apply, differentiable_inputs, formula


@rule("alias clone lift_fresh lift_fresh_copy view_of expand")
def _same(out: Like, x: Tensor) -> Tensor:
    return x


@rule("detach")
def detach(out: Like, x: Tensor) -> Tensor:
    """The recorder marks this rule's step as detached, as it does any step under `torch.no_grad`."""
    return x


def untracked_write(out: Like, x: Tensor, value: Tensor) -> Tensor:
    """After a write that autograd does not see, `x` has a new value and its old gradient."""
    if not (x.dtype.is_floating_point and differentiable_inputs([x[indices_of(x.shape)]])):
        return value
    return elementwise("detach(value) + (x - detach(x))", x=x, value=value)


def _runs(old: Shape, new: Shape) -> list[tuple[int, int]]:
    """The places at which both shapes can be cut, so that the pieces have equally many elements."""
    cuts = [(0, 0)]
    for i, j in itertools.product(range(1, len(old)), range(1, len(new))):
        is_cut = same(math.prod(old[:i]), math.prod(new[:j])) or same(math.prod(old[i:]), math.prod(new[j:]))
        if is_cut and i > cuts[-1][0] and j > cuts[-1][1]:
            cuts.append((i, j))
    return [*cuts, (len(old), len(new))]


def flat(at: At, shape: Shape) -> Size:
    """The position in row-major order."""
    return sum((i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(at)), sympy.S.Zero)


def digits(position: Size, shape: Shape) -> At:
    """The subscripts of a position in row-major order: the inverse of `flat`."""
    quotients = [Quotient(position, math.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return [Remainder(each, shape[axis]) if axis else each for axis, each in enumerate(quotients)]


def _keeps_its_axes(arguments: Any) -> bool:
    """Always true. It tests each size that `squeeze` looks at, so that `require` refuses calls where another is 1."""
    x, dims = arguments["x"], arguments.get("dim", arguments.get("dimensions"))
    for axis in Like(tuple(x.shape), x.dtype).axes(dims) if dims != [] else ():
        bool(x.shape[axis] != 1)
    return True


@rule("squeeze", when=_keeps_its_axes)
@rule("view _unsafe_view unsqueeze", when=lambda arguments: "dtype" not in arguments)
def reshape(out: Like, x: Tensor, dim: Any = None, dimensions: Any = None) -> Tensor:
    old, new = ([size for size in like.shape if size != 1] for like in (x, out))
    runs = list(itertools.pairwise(_runs(old, new)))

    def subscripts(at: At) -> At:
        at = [i for i, size in zip(at, out.shape, strict=True) if size != 1]
        found = []
        for (old_start, start), (old_end, end) in runs:
            position = replaced(flat(at[start:end], new[start:end]), {})
            found += digits(position, old[old_start:old_end])
        remaining = iter(found)
        return [0 if size == 1 else next(remaining) for size in x.shape]

    return x.view(out.shape, subscripts)


def flattened(x: Tensor) -> Tensor:
    return reshape(Like((math.prod(x.shape),), x.dtype), x)


@rule("broadcast_in_dim")
def _broadcast(out: Like, x: Tensor, broadcast_dimensions: list[int]) -> Tensor:
    return Tensor(out.shape, x.dtype, lambda at: x.broadcast([at[axis] for axis in broadcast_dimensions]))


@rule("permute")
def _permute(out: Like, x: Tensor, dims: Sequence[int]) -> Tensor:
    order = [x.axis(dim) for dim in dims]
    return x.view(out.shape, lambda at: [at[order.index(axis)] for axis in range(x.rank)])


@rule("transpose t")
def _transpose(out: Like, x: Tensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return _permute(out, x, [swap.get(axis, axis) for axis in range(x.rank)])


def _from_start(position: Size, size: Size) -> Size:
    """A negative position counts from the end. PyTorch has added a guard that keeps the example's sign."""
    return position + size if example_of(position) < 0 else position


@rule("slice")
def _slice(out: Like, x: Tensor, dim: int, start: Size, end: Size, step: Size) -> Tensor:
    axis = x.axis(dim)
    first = _from_start(start or 0, x.shape[axis])
    if example_of(first) < 0:
        first = Greatest(first, 0)
    return x.view(out.shape, lambda at: put(at, axis, first + at[axis] * step))


@rule("select")
def _select(out: Like, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = x.axis(dim)
    return x.view(out.shape, lambda at: [*at[:axis], _from_start(index, x.shape[axis]), *at[axis:]])


@rule("diagonal")
def _diagonal(out: Like, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    def subscripts(at: At) -> At:
        along, others = {x.axis(dim1): at[-1] + max(-offset, 0), x.axis(dim2): at[-1] + max(offset, 0)}, iter(at)
        return [along[axis] if axis in along else next(others) for axis in range(x.rank)]

    return x.view(out.shape, subscripts)


@rule("unfold")
def _unfold(out: Like, x: Tensor, dimension: int, step: Size) -> Tensor:
    axis = x.axis(dimension)
    return x.view(out.shape, lambda at: put(at[:-1], axis, at[axis] * step + at[-1]) if x.rank else [])


@rule("flip")
def _flip(out: Like, x: Tensor, dims: list[int]) -> Tensor:
    axes = [x.axis(dim) for dim in dims]
    return x.view(out.shape, lambda at: [x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(at)])


@rule("roll", when=lambda arguments: arguments["dims"] and arguments["x"].dim())
def _roll(out: Like, x: Tensor, shifts: list[Size], dims: list[int]) -> Tensor:
    def subscripts(at: At) -> At:
        for shift, axis in zip(shifts, map(x.axis, dims), strict=True):
            at = put(at, axis, Remainder(at[axis] - shift, x.shape[axis]))
        return at

    return x.view(out.shape, subscripts)


@rule("repeat")
def _repeat(out: Like, x: Tensor, repeats: list[Size]) -> Tensor:
    return x.view(out.shape, lambda at: map(Remainder, at[out.rank - x.rank :], x.shape))


@rule("cat")
def _concatenate(out: Like, tensors: list[Tensor], dim: int) -> Tensor:
    axis = out.axis(dim)
    pieces = [cast(each, out.dtype) for each in tensors if 0 not in each.shape]
    ends = list(itertools.accumulate(each.shape[axis] for each in pieces))

    def body(at: At) -> Term:
        term = None
        for piece, end in reversed(list(zip(pieces, ends, strict=True))):
            size = piece.shape[axis]
            element = piece[put(at, axis, 0 if size == 1 else at[axis] - end + size)]
            term = element if term is None or element == term else apply("if", apply("<", at[axis], end), element, term)
        return term

    return define(out, body)


@rule("stack")
def _stack(out: Like, tensors: list[Tensor], dim: int) -> Tensor:
    layer = Like(tuple(put(out.shape, out.axis(dim), 1)), out.dtype)
    return _concatenate(out, [reshape(layer, each) for each in tensors], dim)


@rule("tril")
def _lower(out: Like, x: Tensor, diagonal: Size) -> Tensor:
    return _kept(x, lambda i, j: apply("<=", j, i + diagonal))


@rule("triu")
def _upper(out: Like, x: Tensor, diagonal: Size) -> Tensor:
    return _kept(x, lambda i, j: apply(">=", j, i + diagonal))


def _kept(x: Tensor, test: Callable[[Size, Size], Term]) -> Tensor:
    def body(at: At) -> Term:
        inside, element = test(*at[-2:]), x[at]
        return inside if element is True else apply("if", inside, element, cast(0, x.dtype))

    return define(x, body)


def _shifted(at: At, pad: list[Size]) -> At:
    """`pad` starts at the last axis, and gives each axis the number before it and the number after it."""
    return [i - before for i, before in itertools.zip_longest(at[::-1], pad[::2], fillvalue=0)][::-1]


@rule("constant_pad_nd")
def _pad(out: Like, x: Tensor, pad: list[Size], value: Any) -> Tensor:
    element = padded(x, cast(value, x.dtype))
    return define(out, lambda at: element(_shifted(at, pad)))


def _edges(out: Like, x: Tensor, padding: list[Size], inside: Callable[[Size, Size], Size]) -> Tensor:
    first = x.rank - len(padding) // 2
    return x.view(out.shape, lambda at: [*at[:first], *map(inside, _shifted(at, padding)[first:], x.shape[first:])])


@rule("replication_pad1d replication_pad2d replication_pad3d")
def _replicate(out: Like, x: Tensor, padding: list[Size]) -> Tensor:
    return _edges(out, x, padding, lambda i, size: Least(Greatest(i, 0), size - 1))


@rule("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflect(out: Like, x: Tensor, padding: list[Size]) -> Tensor:
    magnitude = sympy.Function("abs", integer=True, nonnegative=True)
    return _edges(out, x, padding, lambda i, size: size - 1 - magnitude(size - 1 - magnitude(i)))


@rule("_pad_circular", when=lambda arguments: all(each >= 0 for each in arguments["pad"]))
def _wrap(out: Like, x: Tensor, pad: list[Size]) -> Tensor:
    return _edges(out, x, pad, Remainder)


def overwritten(out: Like, x: Tensor, view: Callable[..., list[Tensor]], position: int, value: Tensor) -> Tensor:
    """`x`, after `value` is written to `view(x=x)[position]`."""
    over = subscripts_over(value.shape)
    places = view(x=tensor_of(Definition(tuple(indices_of(x.shape))), x.dtype))[position][over]
    assert isinstance(places, Read)
    is_whole = same(math.prod(value.shape), math.prod(x.shape))
    if is_whole and same(replaced(flat(list(places.subscripts), x.shape), {}), flat(over, value.shape)):
        return reshape(x, value)

    def body(at: At) -> Term:
        """Solves `places == at` for the view's indices. The element is the new one where a solution exists."""
        solved: dict[Index, Size] = {}
        tests = []
        for i, place in zip(at, places.subscripts, strict=True):
            match [*replaced(place, solved).atoms(Index).intersection(over)]:
                case []:
                    tests.append(apply("==", i, replaced(place, solved)))
                case [index] if not (start := place - place.coeff(index) * index).has(Index):
                    step = place.coeff(index)
                    solved[index] = Quotient(i - start, step)
                    inside = "start <= i < end and left == 0"
                    left, end = Remainder(i - start, step), start + index.extent * step
                    tests.append(formula(inside, start=start, i=i, end=end, left=left))
                case _:
                    raise Refused("writes through a view that cannot be undone")
        if len(solved) < sum(isinstance(each, Index) for each in over):
            raise Refused("writes through a view that repeats elements")
        return apply("if", apply("and", True, *tests), value[[solved.get(each, each) for each in over]], x[at])

    return define(out, body)


@rule("slice_scatter")
def _into_slice(out: Like, x: Tensor, src: Tensor, dim: int, start: Size, end: Size, step: Size) -> Tensor:
    return overwritten(out, x, lambda x: [_slice(src, x, dim, start, end, step)], 0, cast(src, x.dtype))


@rule("select_scatter")
def _into_select(out: Like, x: Tensor, src: Tensor, dim: int, index: Size) -> Tensor:
    return overwritten(out, x, lambda x: [_select(src, x, dim, index)], 0, cast(src, x.dtype))


@rule("diagonal_scatter")
def _into_diagonal(out: Like, x: Tensor, src: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    return overwritten(out, x, lambda x: [_diagonal(src, x, offset, dim1, dim2)], 0, cast(src, x.dtype))


@rule("split split_with_sizes unsafe_split unbind")
def _split(outs: Any, x: Tensor, dim: int, split_size: Size = None, split_sizes: Any = None) -> list[Tensor]:
    outs, axis = outs if isinstance(outs, list) else [outs], x.axis(dim)
    if outs[0].rank < x.rank:
        return [_select(out, x, axis, index) for index, out in enumerate(outs)]
    starts = itertools.accumulate((out.shape[axis] for out in outs), initial=0)
    return [_slice(out, x, axis, start, None, 1) for out, start in zip(outs, starts, strict=False)]
