"""Draws a call's data, as its spec's `draw` says."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from codegen.host.call import Call
from codegen.host.views import View
from codegen.ir.casts import saturated
from codegen.ir.dtypes import ALL_FLOATS, FLOAT8S, integer_range
from codegen.ir.evaluate import evaluate
from codegen.reference import Array
from codegen.runtime.arrays import numpy_dtype

_WHOLE_DRAWS = {"bool": ("integers", [0, 2]), "uint8": ("integers", [0, 9])}


def round_to(array: Any, dtype: str) -> Array:
    """As a kernel stores it: integers and float8s saturate."""
    if dtype in FLOAT8S:
        array = saturated(dtype, np.asarray(array, np.float64))
    elif dtype not in (*ALL_FLOATS, "bool"):
        array = np.clip(np.asarray(array).astype(np.int64), *integer_range(dtype))
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(numpy_dtype(dtype), copy=False)


def upstream_views(call: Call) -> dict[str, View]:
    floats = {name: view for name, view in call.outputs.items() if view.dtype in ALL_FLOATS and call.op.differentiable}
    return {f"d_{name}": view._replace(address=0) for name, view in floats.items()}


def draw_inputs(
    call: Call, seed: int = 0, upstream: Mapping[str, View] | None = None, paired: bool = False
) -> dict[str, Array]:
    """The inputs and the upstream gradients. Each is constant along its axes of stride 0."""
    arrays = {}
    for name, view in {**call.inputs, **(upstream_views(call) if upstream is None else upstream)}.items():
        generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
        shape = tuple(size if stride else min(size, 1) for size, stride in zip(view.shape, view.strides, strict=True))
        if draw := call.spec.draw.get(name):
            drawn = _draw(generator, draw.kind, [evaluate(arg, call.symbols) for arg in draw.args], shape)
        elif view.dtype not in ALL_FLOATS:
            drawn = _draw(generator, *_WHOLE_DRAWS.get(view.dtype, ("integers", [-2, 9])), shape)
        else:
            drawn = _pairs(generator, shape) if paired else generator.standard_normal(shape)
        rounded = round_to(drawn, view.dtype)
        arrays[name] = rounded if shape == view.shape else np.broadcast_to(rounded, view.shape)
    return arrays


def _draw(generator: np.random.Generator, kind: str, args: list[Any], shape: tuple[int, ...]) -> Any:
    if kind == "choice":
        return generator.choice(args, shape)
    if kind == "integers":
        return generator.integers(args[0], max(args[1], args[0] + 1), shape)
    if kind == "uniform":
        return args[0] + (args[1] - args[0]) * generator.random(shape)
    mean, deviation = args + [0, 1][len(args) :]
    return mean + deviation * generator.standard_normal(shape)


def _pairs(generator: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Sums along any axis nearly cancel, so that rounding one to 16 bits cannot hide a lost term."""
    array: Array = np.asarray(generator.standard_normal([(size + 1) // 2 for size in shape]))
    for axis, size in enumerate(shape):
        array = np.concatenate([array, -array], axis).take(generator.permutation(size), axis)
    return array
