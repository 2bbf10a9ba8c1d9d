"""Symbols for what the host knows about a call's tensors. Each is named as the host code reads it.

The host sorts the axes of a group by stride, outermost first, and merges neighbours wherever every tensor allows.
At least one part remains. Strides count elements.
"""

from codegen.ir.dtypes import DTYPES
from codegen.ir.nodes import Symbol, Type


def present(tensor: str) -> Symbol:
    """Whether an optional input was passed, or a gradient is wanted."""
    return Symbol(f"{tensor}.present", Type.BOOL)


def address(tensor: str) -> Symbol:
    """Of the first element, in bytes. Only its remainder by 16 matters."""
    return Symbol(f"{tensor}.address", least=0)


def span(tensor: str) -> Symbol:
    """The sum of `(size - 1) * abs(stride)` over the axes, or 0 for an empty tensor."""
    return Symbol(f"{tensor}.span", least=0)


def stride(tensor: str, axis: int) -> Symbol:
    """Of a plain axis, numbered as declared: a group counts as one."""
    return Symbol(f"{tensor}.stride[{axis}]")


def group_stride(tensor: str, part: int | None = None) -> Symbol:
    """Of one merged part of the tensor's group, or of all of them."""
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


def dtype_key(tensor: str) -> str:
    """Where a call's values hold the name of the tensor's dtype. No expression reads it."""
    return f"{tensor}.dtype"
