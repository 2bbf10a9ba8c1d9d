"""What `cast` means. Its first argument is the code of a dtype, which the host may know only at the call."""

from typing import Any

import numpy as np

from codegen.ir.dtypes import DTYPES, FLOATS, integer_range, type_of
from codegen.ir.nodes import Apply, Const, Expr, Type, eq, maximum, minimum, select

SINGLE, DOUBLE = (Const(DTYPES.index(dtype)) for dtype in ("float32", "float64"))
_NARROW_FLOATS = FLOATS[:-1]
_NARROW_INTEGERS = [dtype for dtype in DTYPES if type_of(dtype) == Type.INT and dtype != "int64"]
ROUNDINGS = {f"to_{dtype}": dtype for dtype in _NARROW_FLOATS}  # the functions that backends spell


def rounded(dtype: str, value: Any) -> Any:
    import ml_dtypes  # only now, since that can take longer than the whole of a first call

    return np.asarray(value).astype(getattr(ml_dtypes, dtype, dtype)).astype(np.float64)


def cast(code: Any, value: Any) -> Any:
    dtype = DTYPES[code]
    return rounded(dtype, value) if dtype in FLOATS else np.clip(value, *integer_range(dtype))


def by_dtype(code: Expr, value: Expr) -> Expr:
    """The cast as a choice between the dtypes, of which the simplifier leaves one where the code is known."""
    if value.type == Type.FLOAT:
        options: dict[str, Expr] = {dtype: Apply(name, (value,), Type.FLOAT) for name, dtype in ROUNDINGS.items()}
    else:
        options = {d: minimum(maximum(value, integer_range(d)[0]), integer_range(d)[1]) for d in _NARROW_INTEGERS}
    for dtype, result in options.items():
        value = select(eq(code, DTYPES.index(dtype)), result, value)
    return value
