"""Turns ordinary data into the kinds that break kernels."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from codegen.checker.expected import as_compared
from codegen.checker.inputs import round_to
from codegen.checker.usage import unused_elements
from codegen.host.call import Call
from codegen.ir.dtypes import ALL_FLOATS, integer_range
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import Apply, Expr, Index, Load, Type, args_of
from codegen.ir.op import Op, expressions_of, in_rounds
from codegen.ir.spec import Spec
from codegen.ir.walk import find, tensors_read
from codegen.reference import Array
from codegen.runtime.arrays import numpy_dtype

End: TypeAlias = Literal["huge", "tiny"]

SPECIAL_SHARE = 0.25  # of an input's elements
_LAST_EXACT = (24, 31, 53)  # the bits of an integer that float32, int32 and float64 hold


def _changed(call: Call, arrays: Mapping[str, Array], change: Callable[[str, Array], Any]) -> dict[str, Array]:
    """`change` gets each input without its repeats along axes of stride 0."""
    found = dict(arrays)
    for name, view in call.inputs.items():
        if arrays[name].size:
            own = np.asarray(arrays[name][tuple(slice(None if stride else 1) for stride in view.strides)])
            found[name] = np.broadcast_to(round_to(change(name, own), view.dtype), view.shape)
    return found


def _behind(op: Op, roots: Sequence[Expr]) -> set[str]:
    """The tensors that these depend on."""
    names = tensors_read(*roots)
    for each in reversed(in_rounds(op.definitions)):
        names |= tensors_read(*each.expressions) if each.name in names else set()
    return names


def with_special_values(call: Call, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """Some elements get the values that the formula tests them for, such as an `ignore_index`."""
    generator, special = np.random.default_rng(seed), []
    for test in find(Apply, *expressions_of(call.op.definitions)):
        for read, other in (test.args, test.args[::-1]) if test.function in ("eq", "ne") else ():
            (read,) = args_of(read, "float") or (read,)
            if isinstance(read, Load) and other.on_host:
                special.append((read.tensor, evaluate(other, call.symbols)))

    def change(name: str, array: Array) -> Array:
        values = [value for tensor, value in special if tensor == name and math.isfinite(value)]
        if not values:
            return array
        chosen = round_to(generator.choice(values, array.shape), array.dtype.name)
        return np.where(generator.random(array.shape) < SPECIAL_SHARE, chosen, array)

    return _changed(call, arrays, change)


def movable(spec: Spec, op: Op) -> set[str]:
    """An input with a `draw` stays in the domain that it describes, and one that sets a loop's length stays small."""
    lengths = _behind(op, find(Index, *expressions_of(op.definitions)))
    return {tensor.name for tensor in op.inputs if tensor.type != Type.BOOL} - {*spec.draw, *lengths}


def towards(end: End, share: float, call: Call, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """Moves the inputs by this share of the exponent to an end of their dtypes' ranges."""
    generator, moved = np.random.default_rng(seed), movable(call.spec, call.op)

    def change(name: str, array: Array) -> Any:
        if name not in moved:
            return array
        if array.dtype.name in ALL_FLOATS:
            return _scaled(array.astype(np.float64), array.dtype.name, end, share)
        return np.where(generator.random(array.shape) < 0.5, array, _large(generator, array, share))

    return _changed(call, arrays, change)


def _scaled(array: Array, dtype: str, end: End, share: float) -> Any:
    limits, sizes = ml_dtypes.finfo(numpy_dtype(dtype)), np.abs(array)  # type: ignore[no-untyped-call]
    most = float(limits.max)
    # float16's denormals are normal numbers in a kernel's arithmetic. The others may be flushed.
    least = float(limits.smallest_subnormal if dtype == "float16" else limits.smallest_normal)
    factor = most / sizes.max(initial=1) if end == "huge" else least / sizes.min(initial=1, where=sizes > 0)
    with np.errstate(over="ignore"):
        return np.clip(array * factor**share, -most, most)


def _large(generator: np.random.Generator, array: Array, share: float) -> Any:
    """Next to the ends, and to where each narrower type stops being exact."""
    low, high = integer_range(array.dtype.name)
    top = high >> round((1 - share) * high.bit_length())
    sizes = generator.choice([top, *(2**bits + 8 for bits in _LAST_EXACT if 2**bits + 8 < top)], array.shape)
    near = sizes - generator.integers(0, 4, array.shape)
    return np.where(generator.random(array.shape) < 0.5 * (low < 0), ~near, near)


def with_garbage(call: Call, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """Elements that nothing uses become NaN or infinite."""
    generator, unused = np.random.default_rng(seed), unused_elements(as_compared(call.op, call), arrays, call.symbols)
    spared = _behind(call.op, expressions_of(call.op.written_backward))  # it may read what the forward does not

    def change(name: str, array: Array) -> Any:
        if name not in unused or name in spared:
            return array
        repeats = tuple(axis for axis, stride in enumerate(call.inputs[name].strides) if not stride)
        garbage = generator.choice([math.nan, math.nan, math.inf, -math.inf], array.shape)
        return np.where(unused[name].all(repeats, keepdims=True), garbage, array.astype(np.float64))

    return _changed(call, arrays, change)
