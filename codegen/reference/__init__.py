"""An op evaluated with NumPy as it stands, in float64 and int64. Everything else is held against this.

Arrays come and go with one axis per declared axis, so a group is flattened. `values` holds sizes and params by symbol
name. An optional input that is left out reads as its default.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from codegen.ir.dtypes import FLOAT8S, FLOATS, HALVES, SHORT_FLOATS
from codegen.ir.nodes import Expr
from codegen.ir.op import Op
from codegen.ir.walk import tensors_read
from codegen.reference.decisions import deciding_in_float32
from codegen.reference.interpreter import Interpreter, nodes_behind
from codegen.reference.products import (
    has_computed_operand,
    matrix_products,
    rows_multiplied,
    scattered_product,
    squares_weighed,
    types_behind,
)
from codegen.reference.rounding import MARGIN, OPERAND_UNITS, Array, Rounding, Value

__all__ = ["MARGIN", "Array", "Value", "estimate_op", "run_op"]


def run_op(
    op: Op,
    arrays: Mapping[str, Array],
    values: Mapping[str, Any],
    wanted: Collection[str] | None = None,
    real: str = "float64",
) -> dict[str, Array]:
    """The outputs (all, or those `wanted`) as new float64, int64 or bool arrays, not yet rounded to their dtypes.

    Comparisons and roundings come out as in a kernel whose arithmetic is `real`.
    """
    op = deciding_in_float32(op) if real == "float32" else op
    names = [tensor.name for tensor in op.outputs if wanted is None or tensor.name in wanted]
    return {name: result.value for name, result in Interpreter(op, arrays, values, None).run(names).items()}


def estimate_op(
    op: Op, arrays: Mapping[str, Array], values: Mapping[str, Any], dtypes: Mapping[str, str], real: str
) -> dict[str, Value]:
    """The outputs named in `dtypes`, each with the error that arithmetic in `real` may add to it."""
    real = "float64" if op.always_double else real
    fine = [name for name in dtypes if dtypes[name] not in SHORT_FLOATS]
    coarse = nodes_behind(op, dtypes) - nodes_behind(op, fine) if real == "float32" else set()
    units = _operand_units(op, arrays, dtypes, real)
    has_float16 = any(array.dtype == np.float16 for array in arrays.values())
    weighed = {node: each for node in units if has_float16 and (each := squares_weighed(op, node)) is not None}
    rounding = Rounding(np.dtype(real), coarse, units, weighed)
    return Interpreter(op, arrays, values, rounding).run(list(dtypes))


def _operand_units(op: Op, arrays: Mapping[str, Array], results: Mapping[str, str], real: str) -> dict[Expr, float]:
    """For each matrix product whose factors a kernel may round, the relative error of one term."""
    if real != "float32":
        return {}
    given = {tensor.name: arrays[tensor.name].dtype.name for tensor in op.inputs if tensor.name in arrays}
    floats = {name: dtype for name, dtype in given.items() if dtype in FLOATS}
    if not floats and not set(given.values()).isdisjoint(FLOAT8S):  # then the results name the 16-bit type
        floats = {name: dtype for name, dtype in results.items() if dtype in FLOATS}
    units: dict[Expr, float] = {}
    scattered = (scattered_product(op, scatter) for each in op.definitions for scatter in each.scatters)
    for node in (*matrix_products(op), *(each for each in scattered if each is not None)):
        deciding = tensors_read(*rows_multiplied(op, node))
        read = deciding | tensors_read(*nodes_behind(op, deciding))
        sources = (types_behind(op, node, given, stop) & set(FLOATS) or {*floats.values()} for stop in (True, False))
        halves = [dtype for dtypes in sources if len(dtypes) == 1 for dtype in dtypes if dtype in HALVES]
        if {given.get(name) for name in read} <= set(FLOAT8S) and set(results.values()) <= set(SHORT_FLOATS):
            units[node] = OPERAND_UNITS["float8"]
        elif halves:
            if has_computed_operand(op, node):
                units[node] = max(OPERAND_UNITS[dtype] for dtype in halves)
        elif op.precision == "tf32":
            units[node] = OPERAND_UNITS["tf32"]
    return units
