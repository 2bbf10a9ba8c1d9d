"""Reads of a tensor at arrays of subscripts. Most are a box of it, which a slice gets many times faster."""

import math
from typing import Any

import numpy as np

from codegen.reference.rounding import Value

_FEWEST = 1024  # elements; with fewer, finding the box takes longer than it saves


def read(tensor: Value, at: tuple[Any, ...]) -> Value:
    """The subscripts are in range. The result is laid out as they are, so that a sum of it adds in the same order."""
    if math.prod([each.size for each in at]) < _FEWEST:
        return tensor.at(at)
    shape = np.broadcast_shapes(*map(np.shape, at))
    box: list[Any] = []
    axes: list[int] = []  # of the result, for each slice
    for each in at:
        first, own = each.item(0), [axis - each.ndim for axis, size in enumerate(each.shape) if size > 1]
        if own and (own[1:] or own[0] in axes or (each.ravel() != np.arange(first, first + each.size)).any()):
            return tensor.at(at)
        box.append(slice(first, first + each.size) if own else first)
        axes += own
    return tensor.map(lambda part: part[tuple(box)].transpose(np.argsort(axes)).copy().reshape(shape))
