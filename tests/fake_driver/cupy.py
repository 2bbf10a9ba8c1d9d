"""Stands in for CuPy: dense arrays on the first card that have an address, but no memory."""

import contextlib
import math
import threading
from types import SimpleNamespace

import numpy as np

stream = threading.local()


class ndarray:
    def __init__(self, shape, dtype="float32", address=4096):
        self.shape, self.size, self.dtype = tuple(shape), math.prod(shape), np.dtype(dtype)
        self.itemsize, self.data, self.device = self.dtype.itemsize, SimpleNamespace(ptr=address), SimpleNamespace(id=0)
        self.strides = tuple(self.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


empty = ndarray
cuda = SimpleNamespace(
    Device=contextlib.nullcontext, get_current_stream=lambda device: SimpleNamespace(ptr=getattr(stream, "handle", 0))
)
