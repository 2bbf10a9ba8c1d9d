"""Convolution, pooling and interpolation, over any number of axes."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import torch

from codegen.convert.integers import Greatest, Index, Least, Quotient, Remainder, Size
from codegen.convert.operators.reductions import FIRST
from codegen.convert.operators.table import SHAPES, rule, takes_floats
from codegen.convert.operators.views import flat
from codegen.convert.tensors import (
    At,
    Like,
    Refused,
    Tensor,
    by_channel,
    cast,
    define,
    elementwise,
    padded,
    subscripts_over,
)
from codegen.convert.terms import Fold, Term, apply, fold, formula


def _per_axis(values: Sequence[Size], count: int) -> list[Size]:
    return list(values) * (count if len(values) == 1 else 1)


def _over(kind: str, body: Term, taps: At, condition: Term = True, option: str = "") -> Term:
    """A reduction over a window's taps. A window of one tap needs none."""
    indices = [tap for tap in taps if isinstance(tap, Index)]
    if indices:
        return fold(kind, body, *indices, condition=condition, option=option)
    return apply("if", condition, body, 0.0)


def _reader(x: Tensor, fill: Term, may_leave: bool) -> Callable[[At], Term]:
    return padded(x, fill) if may_leave else x.__getitem__


def _sources(at: At, taps: At, stride: Sequence[Size], padding: Sequence[Size], dilation: Sequence[Size]) -> At:
    """The input's spatial subscripts for those taps of the output at `at`."""
    settings = (_per_axis(each, len(taps)) for each in (stride, padding, dilation))
    return [o * s + k * d - p for o, k, s, p, d in zip(at[-len(taps) :], taps, *settings, strict=True)]


def _convolution_shape(x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    """PyTorch's own leaves the length of the bias unchecked."""
    result = torch.ops.aten.convolution.default(x, weight, bias, *options)
    torch._check(bias is None or bias.size(0) == result.size(1), lambda: "each output channel needs a bias")
    return result


SHAPES[torch.ops.aten.convolution.default] = _convolution_shape


@rule("convolution")
def _convolution(
    out: Like,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    transposed: bool,
    groups: Size,
) -> Tensor:
    count, element = x.rank - 2, _reader(x, 0, transposed or any(padding))
    ins, outs = weight.shape[1], Quotient(weight.shape[0], groups)
    if transposed:
        ins, outs = outs, ins

    def body(at: At) -> Term:
        n, o, *places = at
        c, *taps = subscripts_over([ins, *weight.shape[2:]])
        channel = Quotient(o, outs) * ins + c
        if not transposed:
            sources = _sources(at, taps, stride, padding, dilation)
            return _over("sum", apply("*", element([n, channel, *sources]), weight[o, c, *taps]), [c, *taps])
        settings = zip(places, taps, _per_axis(padding, count), _per_axis(dilation, count), strict=True)
        spread, steps = [i + p - k * d for i, k, p, d in settings], _per_axis(stride, count)
        term = element([n, channel, *map(Quotient, spread, steps)])
        lands = apply("and", *(apply("==", left, 0) for left in map(Remainder, spread, steps)))
        return _over("sum", apply("*", term, weight[channel, Remainder(o, outs), *taps]), [c, *taps], lands)

    result = define(out, body, "convolved")
    return elementwise("x + bias", x=result, bias=by_channel(out, bias)) if bias else result


def _max_pool(
    count: int,
    outs: Any,
    x: Tensor,
    kernel_size: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: Any,
    ceil_mode: bool,
) -> list[Tensor]:
    window, element = _per_axis(kernel_size, count), _reader(x, -math.inf, ceil_mode or any(padding))
    out = outs[0] if isinstance(outs, list) else outs

    def sources(at: At, taps: At) -> At:
        return _sources(at, taps, stride or window, padding, dilation)

    def best(at: At) -> Term:
        taps = subscripts_over(window)
        return _over("max", element([*at[:-count], *sources(at, taps)]), taps, option=FIRST)

    def place(at: At) -> Term:
        taps = subscripts_over(window)
        return _first_place(x, at, sources(at, taps), values[at], [(k, 0, k.extent) for k in taps if k != 0])

    values = define(out, best, "pooled")
    return [values, define(outs[1], place, "position")] if isinstance(outs, list) else [values]


def _first_place(x: Tensor, at: At, sources: At, best: Term, clauses: Sequence[tuple[Index, Size, Size]]) -> Term:
    """Where a window first holds its maximum, as a position in the whole plane."""
    plane = x.shape[-len(sources) :]
    inside = [formula("0 <= i < size", i=i, size=size) for i, size in zip(sources, plane, strict=True)]
    is_best = formula("x == best or isnan(x)", x=padded(x, -math.inf)([*at[: -len(sources)], *sources]), best=best)
    position = flat(sources, plane)
    return Fold("min", position, tuple(clauses), apply("and", *inside, is_best), "default=0") if clauses else position


def _average_pool(
    count: int,
    out: Like,
    x: Tensor,
    kernel_size: list[Size],
    stride: list[Size],
    padding: list[Size],
    count_include_pad: bool,
    ceil_mode: bool,
    divisor_override: Size = None,
) -> Tensor:
    window, pads = _per_axis(kernel_size, count), _per_axis(padding, count)
    element = _reader(x, 0, ceil_mode or any(pads))

    def body(at: At) -> Term:
        taps = subscripts_over(window)
        term = element([*at[:-count], *_sources(at, taps, stride or window, pads, [1])])
        if divisor_override is None and not ceil_mode and (count_include_pad or not any(pads)):
            return _over("mean", term, taps)
        starts = _sources(at, [0] * count, stride or window, pads, [1])
        edges = pads if count_include_pad else [0] * count
        spans = zip(starts, window, x.shape[-count:], edges, strict=True)
        counts = [Least(start + k, size + edge) - Greatest(start, -edge) for start, k, size, edge in spans]
        return apply("/", _over("sum", term, taps), divisor_override or math.prod(counts))

    return define(out, body, "pooled")


def _adaptive_windows(count: int, out: Like, x: Tensor, at: At) -> list[tuple[Index, Size, Size]]:
    spans = zip(at[-count:], x.shape[-count:], out.shape[-count:], strict=True)
    return [(Index(n), Quotient(o * n, m), Quotient((o + 1) * n + m - 1, m)) for o, n, m in spans]


def _adaptive_pool(kind: str, count: int, outs: Any, x: Tensor) -> list[Tensor]:
    out = outs[0] if isinstance(outs, list) else outs

    def body(at: At) -> Term:
        clauses = _adaptive_windows(count, out, x, at)
        term = x[[*at[:-count], *(index for index, _, _ in clauses)]]
        return Fold(kind, term, tuple(clauses), option=FIRST if kind == "max" else "")

    def place(at: At) -> Term:
        clauses = _adaptive_windows(count, out, x, at)
        return _first_place(x, at, [index for index, _, _ in clauses], values[at], clauses)

    values = define(out, body, "pooled")
    return [values, define(outs[1], place, "position")] if isinstance(outs, list) else [values]


def _steps(out: Like, x: Tensor, scale_factors: Any) -> list[tuple[Size, Size]]:
    """For each axis that is resized, how far the input moves for one step of the output, as a fraction."""
    if scale_factors is None:
        return list(zip(x.shape[2:], out.shape[2:], strict=True))
    if not all(isinstance(each, float) for each in scale_factors):
        raise Refused("takes its scale from a param: give it a size, or pass the scale by position")
    scales = [Fraction(each).limit_denominator(10**6) for each in scale_factors]
    return [(scale.denominator, scale.numerator) for scale in scales]


def _nearest(is_exact: bool, out: Like, x: Tensor, scale_factors: Any) -> Tensor:
    steps = _steps(out, x, scale_factors)

    def source(o: Size, step: tuple[Size, Size]) -> Size:
        return Quotient((2 * o + 1) * step[0], 2 * step[1]) if is_exact else Quotient(o * step[0], step[1])

    return x.view(out.shape, lambda at: [*at[:2], *map(source, at[2:], steps)])


_CUBIC = "(1.25 * d - 2.25) * d ** 2 + 1 if d <= 1 else ((3.75 - 0.75 * d) * d - 6) * d + 3"


def _interpolate(width: int, out: Like, x: Tensor, align_corners: bool, scale_factors: Any) -> Tensor:
    """Each axis has `width` taps: 2 for linear and 4 for cubic interpolation."""
    steps = _steps(out, x, scale_factors)

    def source(axis: int, o: Size) -> tuple[Size, Size]:
        """Where an output falls in the input, as a fraction."""
        if align_corners:
            return o * (x.shape[axis] - 1), Greatest(out.shape[axis] - 1, 1)
        top, bottom = steps[axis - 2]
        position = (2 * o + 1) * top - bottom
        return Greatest(position, 0) if width == 2 else position, 2 * bottom

    def share(axis: int, at: At) -> Term:
        top, bottom = source(axis, at[0])
        past = apply("/", cast(Remainder(top, bottom), x.dtype), bottom)
        return formula("1 - abs(past - k)" if width == 2 else "abs(past + 1 - k)", past=past, k=at[1])

    def tap(axis: int, o: Size, k: Size) -> Size:
        first = Quotient(*source(axis, o))
        return Least(first + k if width == 2 else Greatest(first + k - 1, 0), x.shape[axis] - 1)

    axes = range(2, x.rank)
    shares = [define(Like((out.shape[a], width), x.dtype), functools.partial(share, a), "blend") for a in axes]
    if width == 4:
        shares = [elementwise(_CUBIC, "blend", d=distance) for distance in shares]

    def body(at: At) -> Term:
        taps = subscripts_over([width] * len(axes))
        factors = [each[o, k] for each, o, k in zip(shares, at[2:], taps, strict=True)]
        element = x[[*at[:2], *map(tap, axes, at[2:], taps)]]
        return fold("sum", functools.reduce(functools.partial(apply, "*"), [*factors, element]), *taps)

    return define(out, body, "resized")


def _register(names: str, function: Any, *first: Any) -> None:
    rule(names, when=takes_floats)(functools.partial(function, *first))


for _count, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    _register(f"max_pool{_count}d max_pool{_count}d_with_indices", _max_pool, _count)
    _register(f"avg_pool{_count}d", _average_pool, _count)
    _register(f"adaptive_avg_pool{_count}d _adaptive_avg_pool{_count}d", _adaptive_pool, "mean", _count)
    _register(f"adaptive_max_pool{_count}d", _adaptive_pool, "max", _count)
    _register(f"upsample_nearest{_count}d", _nearest, False)
    _register(f"_upsample_nearest_exact{_count}d", _nearest, True)
    _register(f"upsample_{_linear}{_count}d", _interpolate, 2)
_register("upsample_bicubic2d", _interpolate, 4)
