"""Checks of a call's params. Each gives the value as a plain Python one, but for a tensor that kernels can read."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from codegen.errors import CallError

FLOAT_OUTPUTS = "float outputs"  # among the params, where no spec can have that name


def int_param(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise CallError(f"{name} must be an integer, not {value!r}")
    if abs(int(value)) >= 2**63:
        raise CallError(f"{name} must fit in 64 bits")
    return int(value)


def ints_param(name: str, value: object, length: int) -> tuple[int, ...]:
    each = value if isinstance(value, (tuple, list)) else [value] * length
    if len(each) != length:
        raise CallError(f"{name} must be one integer or {length} of them, not {value!r}")
    return tuple(int_param(name, one) for one in each)


def float_param(name: str, value: Any, on_device: bool = False) -> Any:
    """`on_device` says that no requirement, size or subscript reads the param. A tensor of floats then stays one."""
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) == ():
        if getattr(value, "requires_grad", False):
            raise CallError(f"{name} is a param, so it has no gradient; make it an input, or pass {name}.detach()")
        on_cpu = str(getattr(value, "device", "cpu")) == "cpu"
        is_float = "float" in str(value.dtype) and value.dtype.itemsize > 1
        if on_device and is_float and (hasattr(value, "is_cpu") or not on_cpu):
            return value
        if not on_cpu:
            reason = "is no float of 16 bits or more" if on_device else "is read by `require`, `sizes` or a subscript"
            raise CallError(f"{name} {reason}, so it must be a number or on the CPU")
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise CallError(f"{name} must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise CallError(f"{name} must fit in a float64") from None


def bool_param(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise CallError(f"{name} must be True or False, not {value!r}")
    return value


def choice_param(name: str, value: object, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise CallError(f"{name} must be one of {', '.join(options)}, not {value!r}")
    return value


def require(holds: bool, message: str, values: Mapping[str, Any]) -> None:
    if not holds:
        shown = ", ".join(f"{name} = {value}" for name, value in values.items())
        raise CallError(f"{message} ({shown})" if shown else message)
