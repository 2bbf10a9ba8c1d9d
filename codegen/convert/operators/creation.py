"""Operators that make a tensor from numbers."""

from typing import Any

from codegen.convert.integers import Greatest, Index, Size
from codegen.convert.operators.table import rule
from codegen.convert.operators.views import reshape
from codegen.convert.tensors import Like, Tensor, cast, define, detached, tensor_of
from codegen.convert.terms import Apply, Definition, formula


def literal(out: Like, values: list[Any]) -> Tensor:
    """A tensor with those elements, in row-major order."""
    if all(value == values[0] for value in values[1:]):
        return _full(out, values[0] if values else 0)
    index = Index(len(values))
    items = Definition((index,), Apply("item", (index, *values)), "table", is_kept=True)
    return reshape(out, tensor_of(items, out.dtype))


@rule("full full_like new_full")
def _full(out: Like, fill_value: Any, x: Any = None) -> Tensor:
    return define(out, lambda at: cast(fill_value, out.dtype))


@rule("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
def _zeros(out: Like, x: Any = None, stride: Any = None, physical_layout: Any = None) -> Tensor:
    return _full(out, 0)


@rule("ones ones_like new_ones")
def _ones(out: Like, x: Any = None) -> Tensor:
    return _full(out, 1)


@rule("scalar_tensor")
def _scalar(out: Like, s: Any) -> Tensor:
    return _full(out, s)


@rule("fill")
def _fill(out: Like, x: Tensor, value: Any) -> Tensor:
    return cast(value, out.dtype) if isinstance(value, Tensor) else _full(out, value)


@rule("arange iota")
def _arange(out: Like, start: Any = 0, step: Any = 1, end: Any = None, length: Size = None) -> Tensor:
    if out.dtype.is_floating_point and any(isinstance(each, float) for each in (start, step)):
        return define(out, lambda at: formula("start + step * float(i)", start=start, step=step, i=at[0]))
    first, gap = (int(each) if isinstance(each, float) else each for each in (start, step))
    return define(out, lambda at: cast(first + gap * at[0], out.dtype))


@rule("linspace")
def _linspace(out: Like, start: Any, end: Any, steps: Size) -> Tensor:
    """As in PyTorch, ends that are tensors get no gradient."""
    ends = (cast(each, out.dtype) for each in (start, end))
    first, last = (detached(each)[[]] if isinstance(each, Tensor) else each for each in ends)
    text = "a + (b - a) * float(i) / gaps" if out.dtype.is_floating_point else "int(a + (b - a) * float(i) / gaps)"
    return define(out, lambda at: formula(text, a=first, b=last, i=at[0], gaps=Greatest(steps - 1, 1)))


@rule("eye")
def _eye(out: Like, n: Size, m: Size = None) -> Tensor:
    one, zero = cast(1, out.dtype), cast(0, out.dtype)
    return define(out, lambda at: formula("one if i == j else zero", i=at[0], j=at[1], one=one, zero=zero))
