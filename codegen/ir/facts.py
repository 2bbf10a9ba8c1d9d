"""Symbols for what the host knows about a call's tensors. Each is named as the host code reads it.

The host sorts the axes of a group by stride, outermost first, and merges neighbours wherever every tensor allows.
At least one part remains. Strides count elements.
"""

from collections.abc import Sequence

from codegen.ir.dtypes import DTYPES
from codegen.ir.nodes import Expr, Symbol, Type


def present(tensor: str) -> Symbol:
    """Whether an optional input was passed, or a gradient is wanted."""
    return Symbol(f"{tensor}.present", Type.BOOL)


def address(tensor: str) -> Symbol:
    """The address of the first element, in bytes. Only its remainder by 16 matters."""
    return Symbol(f"{tensor}.address", least=0)


def span(tensor: str) -> Symbol:
    """The sum of `(size - 1) * abs(stride)` over the axes, or 0 for an empty tensor."""
    return Symbol(f"{tensor}.span", least=0)


def stride(tensor: str, axis: int) -> Symbol:
    """The stride of a plain axis. Axes are numbered as declared, and a group counts as one."""
    return Symbol(f"{tensor}.stride[{axis}]")


def tensor_of_stride(symbol: Symbol) -> str | None:
    owner, _, fact = symbol.name.partition(".")
    return owner if fact.startswith("stride[") else None


def group_stride(tensor: str, part: int | None = None) -> Symbol:
    """The stride of one merged part of the tensor's group, or with no `part` the strides of all."""
    return Symbol(f"{tensor}.group_stride", Type.AXES) if part is None else Symbol(f"{tensor}.group_stride[{part}]")


def group_size(group: str, part: int | None = None) -> Symbol:
    return Symbol(f"{group}.size", Type.AXES) if part is None else Symbol(f"{group}.size[{part}]", least=0)


def group_rank(group: str) -> Symbol:
    return Symbol(f"{group}.rank", least=1)


def dtype_code(tensor: str) -> Symbol:
    """The position of an input's dtype in `dtypes.DTYPES`."""
    return Symbol(f"{tensor}.code", least=0, most=len(DTYPES) - 1)


def tensor_of_code(symbol: Symbol) -> str | None:
    return symbol.name.removesuffix(".code") if symbol.name.endswith(".code") else None


def item_size(tensor: str) -> Symbol:
    return Symbol(f"{tensor}.item_size", least=1, most=8)


def dtype(tensor: str) -> Symbol:
    """The tensor's dtype. Like a `named_dtype`, it can only be compared and selected."""
    return Symbol(f"{tensor}.dtype")


def named_dtype(name: str) -> Symbol:
    return Symbol(f"dtype.{name}")


def dtype_named(symbol: Expr) -> str:
    """The inverse of `named_dtype`."""
    assert isinstance(symbol, Symbol)
    return symbol.name.removeprefix("dtype.")


def packed(tensor: str, order: Sequence[int]) -> Symbol:
    """Whether it is there, starts on 16 bytes, and is dense with its declared axes in that order."""
    return Symbol(f"{tensor}.packed[{', '.join(map(str, order))}]", Type.BOOL)


def vector(tensor: str, axis: int) -> Symbol:
    """How many neighbours along a declared axis, up to 8, each row can move as one aligned access."""
    return Symbol(f"{tensor}.vector[{axis}]", least=1, most=8)


SHARED = named_dtype("shared")  # that all tensors have whose floats may be any, or else "any"
REAL = named_dtype("real")  # of the arithmetic
LAYOUT = Symbol("call.layout", least=0)  # the number of the named layout that the inputs are in, from 1; else 0
REACH = Symbol("call.reach", least=0)  # the most that any tensor has of elements, of span, or along one axis


def plan_name(wish: str) -> str:
    """The name of a number that the host plan defines. No spec can have a name with a space in it."""
    return f"{wish} "


def is_planned(symbol: Symbol) -> bool:
    """Whether the host plan defines it: under a `plan_name`, or as the number of a kernel's parts."""
    return symbol.name.endswith((" ", " parts"))
