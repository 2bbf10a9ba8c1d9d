"""What `cast` means. Its first argument is the code of a dtype, which the host may know only at the call."""

from typing import Any

import numpy as np

from codegen.ir.dtypes import ALL_FLOATS, DTYPES, FLOAT8S, integer_range, type_of
from codegen.ir.nodes import Apply, Const, Expr, Type, eq, maximum, minimum, select

SINGLE, DOUBLE = (Const(DTYPES.index(dtype)) for dtype in ("float32", "float64"))
_NARROW_FLOATS = [dtype for dtype in ALL_FLOATS if dtype != "float64"]
_NARROW_INTEGERS = [dtype for dtype in DTYPES if type_of(dtype) == Type.INT and dtype != "int64"]
ROUNDINGS = {f"to_{dtype}": dtype for dtype in _NARROW_FLOATS}  # the functions that backends spell
_FLOAT8_FORMATS = {"float8_e4m3fn": (3, -6, 448.0), "float8_e5m2": (2, -14, 57344.0)}


def saturated(dtype: str, value: Any) -> Any:
    """The value rounded once to the nearest float8. Only float8_e5m2 has an infinity to keep."""
    fraction_bits, least_exponent, largest = _FLOAT8_FORMATS[dtype]
    inside = np.clip(np.asarray(value, np.float64), -largest, largest)
    step = np.ldexp(1.0, np.maximum(np.frexp(inside)[1] - 1, least_exponent) - fraction_bits)
    return np.where(np.isinf(value) & (dtype == "float8_e5m2"), value, np.rint(inside / step) * step)


def rounded(dtype: str, value: Any) -> Any:
    if dtype in FLOAT8S:
        return saturated(dtype, value)
    import ml_dtypes  # only now, since that can take longer than the whole of a first call

    return np.asarray(value).astype(getattr(ml_dtypes, dtype, dtype)).astype(np.float64)


def cast(code: Any, value: Any) -> Any:
    dtype = DTYPES[code]
    return rounded(dtype, value) if dtype in ALL_FLOATS else np.clip(value, *integer_range(dtype))


def by_dtype(code: Expr, value: Expr) -> Expr:
    """The cast as a choice between the dtypes, of which the simplifier leaves one where the code is known."""
    if value.type == Type.FLOAT:
        # An input that is a float8 says so in the spec, so that code is never left open.
        possible = {name: dtype for name, dtype in ROUNDINGS.items() if isinstance(code, Const) or dtype not in FLOAT8S}
        options: dict[str, Expr] = {dtype: Apply(name, (value,), Type.FLOAT) for name, dtype in possible.items()}
    else:
        options = {d: minimum(maximum(value, integer_range(d)[0]), integer_range(d)[1]) for d in _NARROW_INTEGERS}
    for dtype, result in options.items():
        value = select(eq(code, DTYPES.index(dtype)), result, value)
    return value
