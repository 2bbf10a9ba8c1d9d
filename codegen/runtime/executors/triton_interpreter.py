"""Triton's interpreter, mended where it differs from a GPU. Importing this ends compiling in a process."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

os.environ["TRITON_INTERPRET"] = "1"

import ml_dtypes
import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter

from codegen.ir.primitives import PRIMITIVES
from codegen.runtime.executors.interface import KernelFault

builder, Handle = interpreter.interpreter_builder, interpreter.TensorHandle

_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: primitive.numpy for name, primitive in PRIMITIVES.items() if name != "round"},
    **{name: getattr(np, name) for name in ("rint", "trunc", "fmod", "copysign", "log10", "sinh", "cosh", "hypot")},
    **{f"fast_{name}f": PRIMITIVES[name].numpy for name in ("exp", "log", "log2", "sin", "cos", "tan", "tanh", "pow")},
    **dict.fromkeys(("div_rn", "fast_dividef"), np.divide),
    "nearbyint": np.rint,
    "sqrt_rn": np.sqrt,
    "rcp_rn": np.reciprocal,
    "signbit": np.signbit,
    "fma": lambda a, b, c: a * b + c,
}

# What the running kernel may touch: (first byte, one past the last, whether it may be written).
regions: list[tuple[int, int, bool]] = []


def _numbers(handle: Any) -> Any:
    """The interpreter keeps bfloat16 as its bits."""
    return handle.data.view(ml_dtypes.bfloat16).astype(np.float32) if handle.dtype.name == "bf16" else handle.data


def _handle(numbers: Any, dtype: Any) -> Any:
    if dtype.name == "bf16":
        return Handle(np.asarray(numbers).astype(ml_dtypes.bfloat16).view(np.uint16), dtype)
    return Handle(np.asarray(numbers).astype(interpreter._get_np_dtype(dtype)), dtype)


def scalar(value: float, type_name: str) -> Any:
    dtype = tl.str_to_ty(type_name, None)
    return tl.tensor(_handle([value], dtype), dtype)


def constant(value: object, is_dtype: bool) -> Any:
    return tl.dtype(value) if is_dtype else value


def _tile(handle: Any, shape: Sequence[int]) -> Any:
    return tl.tensor(handle, tl.block_type(handle.dtype, list(shape)) if shape else handle.dtype)


def _checked(access: Callable[..., Any], pointer_at: int, mask_at: int, writes: bool) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Any:
        pointers = args[pointer_at]
        addresses, mask = np.broadcast_arrays(pointers.data, args[mask_at].data)
        stray = addresses[mask.astype(bool)]
        size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        for start, stop, writable in regions:
            if stray.size and stop > start and (writable or not writes):
                stray = stray[(stray < start) | (stray > stop - size)]
        if stray.size:
            raise KernelFault(f"a {'write' if writes else 'read'} of {size} bytes is out of bounds")
        return access(*args, **kwargs)

    return checked


def _binary(lhs: Any, rhs: Any, function: Callable[..., Any]) -> Any:
    result = function(_numbers(lhs), _numbers(rhs))
    return _handle(result, tl.int1 if result.dtype == bool else lhs.dtype.scalar)


def _cast(source: Any, to: Any, *rounding: object) -> Any:
    return _handle(_numbers(source), to.scalar)


def _dot(a: Any, b: Any, total: Any, precision: Any, *imprecise: object) -> Any:
    factors = [_numbers(each).astype(total.data.dtype) for each in (a, b)]
    if a.dtype == tl.float32 and precision.name == "TF32":  # tensor cores ignore the low 13 bits
        factors = [(each.view(np.int32) & -(2**13)).view(np.float32) for each in factors]
    return _handle(np.matmul(*factors) + total.data, total.dtype.scalar)


def _fma(x: Any, y: Any, z: Any) -> Any:
    return _handle(_numbers(x).astype(np.longdouble) * _numbers(y) + _numbers(z), z.dtype.scalar)


def _from_libdevice(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        tensors = [interpreter.interpreter_semantic.to_tensor(arg) for arg in args]
        result = np.asarray(function(*(_numbers(each.handle).astype(np.float64) for each in tensors)))
        shape = np.broadcast_shapes(*(tuple(map(int, each.shape)) for each in tensors))
        return _tile(_handle(result, tl.int1 if result.dtype == bool else tensors[0].dtype), shape)

    return call


def _reduce_by_halves(self: Any, inputs: Sequence[Any]) -> list[Any]:
    """Calls the combiner on whole tiles, where the interpreter would call it once for each element."""
    rank, axis = len(inputs[0].shape), self.axis or 0
    tiles, _ = self.unravel(inputs, self.axis)
    while tiles[0].handle.data.shape[axis] > 1:
        halves = [(np.split(tile.handle.data, 2, axis), tile.dtype) for tile in tiles]
        operands = [_tile(Handle(parts[i], dtype), parts[i].shape) for i in (0, 1) for parts, dtype in halves]
        combined = self.combine_fn(*operands)
        tiles = (combined,) if isinstance(combined, tl.tensor) else tuple(combined)
    results = [tile.handle.data.squeeze(axis) for tile in tiles]
    if self.keep_dims:
        results = [np.expand_dims(each, tuple(range(rank)) if self.axis is None else axis) for each in results]
    return [self.to_tensor(result, tile.dtype) for result, tile in zip(results, tiles, strict=True)]


def tensor_range(*bounds: Any, **hints: object) -> Iterator[Any]:
    """On a GPU a loop's variable is a tensor, as wide as its bounds."""
    tensors = [interpreter.interpreter_semantic.to_tensor(bound) for bound in bounds]
    type_name = "i64" if any(each.dtype == tl.int64 for each in tensors) else "i32"
    return (scalar(turn, type_name) for turn in range(*tensors))


def _remember_types() -> None:
    """Each operation makes several tensors and types, and would work out the same few shapes for them again."""
    new_block, new_tensor = tl.block_type.__init__, tl.tensor.__init__
    tensors: dict[str, dict[str, Any]] = {}

    @functools.lru_cache(maxsize=None, typed=True)
    def block_fields(element: Any, *shape: Any) -> dict[str, Any]:
        new_block(first := object.__new__(tl.block_type), element, [*shape])
        return dict(vars(first))

    def block(self: Any, element_ty: Any, shape: Any) -> None:
        if type(element_ty) is tl.dtype:
            vars(self).update(block_fields(element_ty, *shape))
        else:  # a pointer's type has no hash
            new_block(self, element_ty, shape)

    def tensor(self: Any, handle: Any, type: Any) -> None:
        if type.name not in tensors:
            new_tensor(self, None, type)
            tensors[type.name] = dict(vars(self))
        vars(self).update(tensors[type.name], handle=handle, type=type, dtype=type.scalar)

    tl.block_type.__init__, tl.tensor.__init__ = block, tensor
    numpy_dtype, numpy_dtypes = interpreter._get_np_dtype, dict[str, Any]()

    def known_dtype(dtype: Any) -> Any:
        if dtype.name not in numpy_dtypes:
            numpy_dtypes[dtype.name] = numpy_dtype(dtype)
        return numpy_dtypes[dtype.name]

    interpreter._get_np_dtype = known_dtype


def _mend() -> None:
    # The interpreter would patch the language again at every call of a helper, which takes most of its time.
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda function: scope
    builder.options = interpreter.InterpreterOptions(
        sanitize_overflow=False, allowed_dot_input_precisions=("tf32", "ieee", "bf16x6")
    )
    builder.create_dot = _dot
    builder.create_masked_load = _checked(builder.create_masked_load, 0, 1, writes=False)
    builder.create_masked_store = _checked(builder.create_masked_store, 0, 2, writes=True)
    builder.create_atomic_rmw = _checked(builder.create_atomic_rmw, 1, 3, writes=True)
    builder.binary_op, builder.create_fma = _binary, _fma
    builder.cast_impl = builder.create_fp_to_fp = _cast
    builder.get_bf16 = lambda value: _handle([value], tl.bfloat16)
    builder.create_minnumf = lambda lhs, rhs: _binary(lhs, rhs, np.fmin)
    builder.create_maxnumf = lambda lhs, rhs: _binary(lhs, rhs, np.fmax)
    interpreter.ReduceOps.generic_reduce = _reduce_by_halves
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())
    tl.range = tensor_range
    for name, function in _LIBDEVICE.items():
        if hasattr(libdevice, name):
            setattr(libdevice, name, _from_libdevice(function))


def run(kernel: Any, programs: int, arguments: Sequence[Any]) -> None:
    function = kernel.rewrite()
    function.__globals__["range"] = tensor_range
    builder.set_grid_dim(programs, 1, 1)
    with np.errstate(all="ignore"):
        for program in range(programs):
            builder.set_grid_idx(program, 0, 0)
            function(*arguments)


_mend()
_remember_types()
