"""An op evaluated with NumPy as it stands, in float64 and int64. Everything else is held against this.

Arrays come and go with one axis per declared axis, so a group is flattened. `values` holds sizes and params by symbol
name. An optional input that is left out reads as its default.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from codegen.ir.dtypes import HALVES
from codegen.ir.op import Op
from codegen.reference.interpreter import Interpreter, nodes_behind
from codegen.reference.rounding import MARGIN, Array, Rounding, Value

__all__ = ["MARGIN", "Array", "Value", "estimate_op", "run_op"]


def run_op(
    op: Op, arrays: Mapping[str, Array], values: Mapping[str, Any], wanted: Collection[str] | None = None
) -> dict[str, Array]:
    """The outputs (all, or those `wanted`) as new float64, int64 or bool arrays, not yet rounded to their dtypes."""
    names = [tensor.name for tensor in op.outputs if wanted is None or tensor.name in wanted]
    return {name: result.value for name, result in Interpreter(op, arrays, values, None).run(names).items()}


def estimate_op(
    op: Op, arrays: Mapping[str, Array], values: Mapping[str, Any], dtypes: Mapping[str, str], real: str
) -> dict[str, Value]:
    """The outputs named in `dtypes`, each with the error that arithmetic in `real` may add to it."""
    coarse = nodes_behind(op, dtypes) - nodes_behind(op, [name for name in dtypes if dtypes[name] not in HALVES])
    rounding = Rounding(np.dtype(real), coarse if real == "float32" else set())
    return Interpreter(op, arrays, values, rounding).run(list(dtypes))
