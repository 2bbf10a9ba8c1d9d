"""Tensors between guard zones, on the host or on a GPU, that can tell afterwards what was written."""

from typing import Any

import numpy as np

from codegen.host.views import View, byte_range
from codegen.ir.dtypes import ALL_FLOATS, FLOAT8S, ITEM_SIZES
from codegen.reference import Array
from codegen.runtime.arrays import numpy_dtype

GUARD = 4096  # bytes on each side
_ALIGNMENT = 256
_NAN, _UNLIKELY = 0xFF, 0xA5  # as every byte of a float, and of an integer or a bool


def to_numpy(tensor: Any) -> Array:
    """A PyTorch tensor or a NumPy array as a host array of the same dtype."""
    if not hasattr(tensor, "detach"):
        return np.asarray(tensor)
    import torch

    host = tensor.detach().cpu()
    dtype = str(host.dtype).removeprefix("torch.")
    bits = torch.int16 if dtype == "bfloat16" else torch.uint8 if dtype in FLOAT8S else None
    array: Array = host.numpy() if bits is None else host.view(bits).numpy().view(numpy_dtype(dtype))
    return array


class Guarded:
    """The guard zones, the gaps between elements, and the elements themselves if there is no `data`, are poison."""

    def __init__(self, name: str, view: View, data: Array | None, device: int | None) -> None:
        self.name, (low, high) = name, byte_range(view)
        self._start = GUARD - low // _ALIGNMENT * _ALIGNMENT + view.address % _ALIGNMENT
        size = self._start + high + GUARD
        spare = np.full(size + _ALIGNMENT, _NAN if view.dtype in ALL_FLOATS else _UNLIKELY, np.uint8)
        self._bytes: Any = spare[-spare.ctypes.data % _ALIGNMENT :][:size]
        self.view = view._replace(address=self._bytes.ctypes.data + self._start)
        if data is not None:
            self._elements(self._bytes)[...] = data
        self._before = self._bytes.copy()
        if device is not None:
            import torch

            self._bytes = torch.from_numpy(self._bytes).to(f"cuda:{device}")
            self.view = view._replace(address=self._bytes.data_ptr() + self._start)

    def _elements(self, memory: Array) -> Array:
        dtype = numpy_dtype(self.view.dtype)
        return np.ndarray(self.view.shape, dtype, memory, self._start, [s * dtype.itemsize for s in self.view.strides])

    def tensor(self) -> Any:
        """As a PyTorch tensor on the same memory."""
        import torch

        typed = torch.as_tensor(self._bytes).view(getattr(torch, self.view.dtype))
        start = self._start // ITEM_SIZES[self.view.dtype]
        return typed.as_strided(self.view.shape, self.view.strides, start).detach()

    def read(self) -> Array:
        return self._elements(to_numpy(self._bytes))

    def trespass(self, writable: bool) -> str | None:
        """The first write to where there should be none."""
        after, allowed = to_numpy(self._bytes), self._before
        if writable:
            allowed = allowed.copy()
            self._elements(allowed)[...] = self._elements(after)
        changed = after != allowed
        if not changed.any():
            return None
        offset = (int(changed.argmax()) - self._start) // ITEM_SIZES[self.view.dtype]
        what = f"memory that is not part of {self.name}" if writable else f"the input {self.name}"
        return f"{what} was overwritten, {offset} elements from its start"
