"""Reductions, and running ones such as a cumulative sum."""

import functools
import math
from typing import Any

import torch

from codegen.convert.integers import Index
from codegen.convert.operators.table import SHAPES, rule
from codegen.convert.operators.views import flattened
from codegen.convert.tensors import At, Like, Tensor, cast, define, elementwise, padded, put, reduce, wrapped
from codegen.convert.terms import Fold, Term, apply

_RUNNING = {"cumsum": "sum", "cumprod": "prod", "logcumsumexp": "logsumexp"}
_NAMES = {"sum": "total", "mean": "average", "prod": "product", "max": "top", "min": "bottom"}
FIRST = 'ties="first"'


def _reduction(kind: str, out: Like, x: Tensor, dim: Any = None, dims: Any = None) -> Tensor:
    axes = [] if dim == [] and kind in ("any", "all") else x.axes(dims if dim is None else dim)
    if out.dtype == torch.bool:
        kind = {"max": "any", "min": "all", "sum": "any", "prod": "all"}.get(kind, kind)
    result = reduce(kind, cast(x, torch.bool if kind in ("any", "all") else out.dtype), axes, _NAMES.get(kind, ""))
    return wrapped(result, out.dtype) if kind in ("sum", "prod") else result


def _first_best(kind: str, out: Like, x: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        x = flattened(x)
    return reduce(f"arg{kind}", cast(x, torch.int64) if x.dtype == torch.bool else x, x.axes(dim), "best")


def _best(kind: str, outs: list[Like], x: Tensor, dim: int) -> list[Tensor]:
    if x.dtype.is_floating_point:
        return [reduce(kind, x, x.axes(dim), _NAMES[kind], FIRST), _first_best(kind, outs[1], x, dim)]
    return [_reduction(kind, outs[0], x, dim), _first_best(kind, outs[1], x, dim)]


def running(kind: str, out: Like, x: Tensor, dim: int) -> Tensor:
    x, axis = cast(x, out.dtype), x.axis(dim)

    def body(at: At) -> Term:
        index = Index(x.shape[axis])
        return Fold(kind, x[put(at, axis, index)], ((index, 0, at[axis] + 1),))

    return wrapped(define(out, body), out.dtype) if x.rank else x


def _running_best(kind: str, outs: list[Like], x: Tensor, dim: int) -> list[Tensor]:
    """The values and positions of `cummax` or `cummin`. Of equal elements the last one counts."""
    x = cast(x, torch.int64) if x.dtype == torch.bool else x
    best, axis = running(kind, x, x, dim), x.axis(dim)

    def last(at: At) -> Term:
        index = Index(x.shape[axis])
        element = x[put(at, axis, index)]
        is_best = apply("or", apply("==", element, best[at]), apply("!=", element, element))
        return Fold("max", index, ((index, 0, at[axis] + 1),), is_best, "default=0")

    if not x.rank:
        return [cast(x, outs[0].dtype), define(outs[1], lambda at: 0)]
    position, element = define(outs[1], last, "position"), padded(x, cast(0, x.dtype))
    return [cast(define(x, lambda at: element(put(at, axis, position[at]))), outs[0].dtype), position]


for _kind in ("sum", "mean", "prod", "any", "all", "logsumexp"):
    rule(_kind)(functools.partial(_reduction, _kind))
for _name, _kind in _RUNNING.items():
    rule(_name)(functools.partial(running, _kind))
for _kind in ("max", "min"):
    rule(_kind)(functools.partial(_best, _kind))  # first, since with a `dim` it returns the positions too
    rule(f"{_kind} a{_kind}")(functools.partial(_reduction, _kind))
    rule(f"arg{_kind}")(functools.partial(_first_best, _kind))
    rule(f"cum{_kind}")(functools.partial(_running_best, _kind))


def moments(x: Tensor, axes: list[int], correction: Any = 0) -> tuple[Tensor, Tensor]:
    """The variance and the mean."""
    middle = reduce("mean", x, axes, "middle")
    squares = elementwise("(x - middle) ** 2", x=x, middle=middle)
    if correction == 0:
        return reduce("mean", squares, axes, "variance"), middle
    freedom = math.prod(x.shape[axis] for axis in axes) - correction
    text = "total / n" if correction == 1 else "total / max(n, 0)"
    return elementwise(text, "variance", total=reduce("sum", squares, axes), n=cast(freedom, x.dtype)), middle


@rule("var_mean")
def _variance_and_mean(outs: Any, x: Tensor, correction: Any, dim: Any = None, dims: Any = None) -> list[Tensor]:
    return list(moments(x, x.axes(dims if dim is None else dim), 1 if correction is None else correction))


@rule("var")
def _variance(out: Like, x: Tensor, correction: Any, dim: Any = None, dims: Any = None) -> Tensor:
    return _variance_and_mean(out, x, correction, dim, dims)[0]


@rule("linalg_vector_norm", when=lambda arguments: isinstance(arguments["ord"], int | float))
def _norm(out: Like, x: Tensor, ord: Any, dim: Any) -> Tensor:
    axes = x.axes(dim)
    if ord in (math.inf, -math.inf):
        return reduce("max" if ord > 0 else "min", elementwise("abs(x)", x=x), axes, "norm")
    term = {0: "float(x != 0)", 2: "x ** 2"}.get(ord, "abs(x) ** p")
    root = {0: "total", 1: "total", 2: "sqrt(total)"}.get(ord, "total ** (1 / p)")
    total = reduce("sum", elementwise(term, x=x, p=ord), axes)
    return elementwise(root, "norm", total=total, p=ord)


def _distances_shape(x1: Any, x2: Any, *_: Any, **__: Any) -> Any:
    """PyTorch's own picks its method by the number of rows, which would tie the spec to one side of 25."""
    torch._check(x1.size(-1) == x2.size(-1), lambda: "the rows must be equally long")
    return x1.new_empty(*torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2]), x1.size(-2), x2.size(-2))


SHAPES[torch.ops.aten.cdist.default] = _distances_shape


@rule("cdist", when=lambda arguments: isinstance(arguments["p"], float))
def _distances(out: Like, x1: Tensor, x2: Tensor, p: Any, compute_mode: Any) -> Tensor:
    rows = x1.view([*x1.shape[:-1], 1, x1.shape[-1]], lambda at: put(at, x1.rank - 1))
    columns = x2.view([*x2.shape[:-2], 1, *x2.shape[-2:]], lambda at: put(at, x2.rank - 2))
    return _norm(out, elementwise("a - b", a=rows, b=columns), p, -1)
