"""NumPy, CuPy and PyTorch arrays behind one interface. Only the caller imports CuPy or PyTorch."""

import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from codegen.errors import CallError
from codegen.host.views import View
from codegen.ir.dtypes import FLOAT8S


class NumpyKind:
    name = "NumPy"

    def view(self, name: str, array: Any) -> View:
        size, address = array.itemsize or 1, self.address(array)
        if not array.dtype.isnative or (array.size and (address % size or any(step % size for step in array.strides))):
            raise CallError(f"{name} is not aligned to its elements, or not in this machine's byte order; pass a copy")
        return View(array.shape, tuple(step // size for step in array.strides), array.dtype.name, address)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def device(self, array: Any) -> int | None:
        """The number of the GPU, or None for the host."""
        return None

    def stream(self, device: int | None) -> int:
        return 0

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def form(self, array: Any) -> tuple[Any, ...]:
        """The array's part of the key under which a call is cached. `forms_of` adds its alignment."""
        return type(array), array.shape, array.strides, array.dtype, self.device(array)

    def allow_atomics(self, what: str) -> None:
        """Only PyTorch has a deterministic mode that forbids them."""

    def allocator(self, view: View, device: int | None) -> Callable[[], Any]:
        """A function that makes a new array with the view's strides, which must be dense in some order of the axes."""
        order = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
        dense = functools.partial(self._allocate, [view.shape[axis] for axis in order], numpy_dtype(view.dtype), device)
        axes = [order.index(axis) for axis in sorted(order)]
        return dense if order == sorted(order) else lambda: dense().transpose(axes)

    def _allocate(self, shape: list[int], dtype: Any, device: int | None) -> Any:
        return np.empty(shape, dtype)


class CupyKind(NumpyKind):
    name = "CuPy"

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def device(self, array: Any) -> int | None:
        return int(array.device.id)

    def stream(self, device: int | None) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(device).ptr)

    def _allocate(self, shape: list[int], dtype: Any, device: int | None) -> Any:
        with sys.modules["cupy"].cuda.Device(device):
            return sys.modules["cupy"].empty(shape, dtype)


class TorchKind:
    name = "PyTorch"

    def view(self, name: str, array: Any) -> View:
        from codegen.host.torch_glue import view_of

        if array._is_zerotensor():
            raise CallError(f"{name} is one of autograd's zero tensors, which have no memory; pass {name}.clone()")
        return view_of(name, array)._replace(address=array.data_ptr())

    def address(self, array: Any) -> int:
        address: int = array.data_ptr()
        return address

    def device(self, array: Any) -> int | None:
        return gpu_number(array.device)

    def copy(self, array: Any) -> Any:
        return array.detach().clone()

    def stream(self, device: int | None) -> int:
        return 0 if device is None else int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device))

    def form(self, array: Any) -> tuple[Any, ...]:
        return array.shape, array.stride(), array.dtype, array.device, array.is_neg(), array._is_zerotensor()

    def allow_atomics(self, what: str) -> None:
        from codegen.host.torch_glue import allow_atomics

        allow_atomics(what)

    def allocator(self, view: View, device: int | None) -> Callable[[], Any]:
        from codegen.runtime.pytorch import allocator

        return allocator(view, sys.modules["torch"].device("cpu" if device is None else f"cuda:{device}"))


Kind = NumpyKind | TorchKind
NUMPY, CUPY, TORCH = NumpyKind(), CupyKind(), TorchKind()


def gpu_number(device: Any) -> int | None:
    """The index of a CUDA `torch.device`, or None for the CPU."""
    if device.type not in ("cpu", "cuda"):
        raise CallError(f"tensors must be on the CPU or a CUDA device, not on {device}")
    return int(device.index) if device.type == "cuda" else None


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype not in ("bfloat16", *FLOAT8S):
        return np.dtype(dtype)
    import ml_dtypes  # only now, since that can take longer than the whole of a first call

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype))
    return found


def kind_of(name: str, array: object) -> Kind:
    if isinstance(array, np.ndarray):
        return NUMPY
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return TORCH
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return CUPY
    raise CallError(f"{name} must be a PyTorch, CuPy or NumPy array, not {type(array).__name__}")


def first_kind(arrays: Mapping[str, Any]) -> Kind:
    for name, array in arrays.items():
        return kind_of(name, array)
    return NUMPY


def forms_of(arrays: Mapping[str, Any]) -> tuple[list[int], list[object]]:
    """The arrays' addresses, and their cache key. It runs at every call, so checks are left to a cache miss."""
    kind = first_kind(arrays)
    try:
        addresses = [*map(kind.address, arrays.values())]
        return addresses, [*map(kind.form, arrays.values()), *[address & 15 for address in addresses]]
    except (AttributeError, RuntimeError, TypeError, ValueError):
        place_of(arrays)  # one of these two raises a CallError that names the array
        views_of(arrays)
        raise


def place_of(arrays: Mapping[str, Any]) -> tuple[Kind, int | None]:
    """The kind and the device that all the arrays share."""
    places = {name: (kind := kind_of(name, array), kind.device(array)) for name, array in arrays.items()}
    first = next(iter(places), "")
    for name, place in places.items():
        if place != places[first]:
            raise CallError(f"{first} is {_describe(*places[first])}, but {name} is {_describe(*place)}")
    return places.get(first, (NUMPY, None))


def _describe(kind: Kind, device: int | None) -> str:
    return f"a {kind.name} array on {'the CPU' if device is None else f'GPU {device}'}"


def views_of(arrays: Mapping[str, Any]) -> dict[str, View]:
    return {name: kind_of(name, array).view(name, array) for name, array in arrays.items()}


def metadata_of(arrays: Mapping[str, Any]) -> dict[str, View]:
    """The views with only the alignment left of each address, so that a binding serves other arrays too."""
    return {name: view._replace(address=view.address % 16) for name, view in views_of(arrays).items()}
