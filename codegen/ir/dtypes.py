"""The element types of tensors."""

from codegen.ir.nodes import Type

# A dtype's position here is its code in the C API, so new ones go at the end.
ITEM_SIZES = {
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "float64": 8,
    "int32": 4,
    "int64": 8,
    "int16": 2,
    "int8": 1,
    "uint8": 1,
    "bool": 1,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
}
DTYPES = tuple(ITEM_SIZES)
FLOATS = DTYPES[:4]  # what `float` stands for
HALVES = ("float16", "bfloat16")
FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
ALL_FLOATS = (*FLOATS, *FLOAT8S)
SHORT_FLOATS = (*HALVES, *FLOAT8S)  # for which the fast forms of functions are good enough


def type_of(dtype: str) -> Type:
    return Type.FLOAT if dtype in ALL_FLOATS else Type.BOOL if dtype == "bool" else Type.INT


def model_of(dtype: str) -> str:
    """The tensor that a declared `dtype(x)` names. Empty for any other."""
    return dtype.removeprefix("dtype(").removesuffix(")") if dtype.startswith("dtype(") else ""


def integer_range(dtype: str) -> tuple[int, int]:
    bits = 8 * ITEM_SIZES[dtype]
    return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def narrowest_integer(least: float, most: float) -> str:
    ranges = {dtype: integer_range(dtype) for dtype in ("int8", "uint8", "int16", "int32")}
    return next((dtype for dtype, (lo, hi) in ranges.items() if lo <= least and most <= hi), "int64")
