"""A kernel's arguments in the form that `cuLaunchKernel` takes: a table of pointers to their values."""

import ctypes
import itertools
import struct
from collections.abc import Sequence
from typing import Any

from codegen.ir.dtypes import DTYPES
from codegen.runtime.executors.interface import KernelCall
from codegen.tiles.kernel import SCRATCH, Pointer

_MOST_AXES = 8  # as in CUDA's `struct Axes`


class Parameters:
    """Values lie in 8-byte words. They are little-endian, so a narrower integer is the start of its word.

    The first words are pairs of an address and a dtype's code, which serve as a plain pointer and as a `struct Data`.
    """

    def __init__(self, call: KernelCall, target: str) -> None:
        words = [word for _, memory in call.pointers() for word in (0, DTYPES.index(memory.dtype))]
        self._addresses = slice(0, len(words), 2)
        pairs = itertools.count(0, 2)
        starts: list[int] = []
        for parameter, argument in call.bound():
            if isinstance(parameter, Pointer):
                starts.append(next(pairs))
            elif parameter.constant:
                continue
            elif parameter.dtype != "axes":
                starts.append(len(words))
                words.append(_word(parameter.dtype, argument))
            elif target == "triton":
                starts += range(len(words), len(words) + len(argument))
                words += argument
            else:
                starts.append(len(words))
                words += [len(argument), *argument, *[0] * (_MOST_AXES - len(argument))]
        if target == "triton":  # it adds two pointers to every kernel: for descriptors, and for its profiler
            names = [pointer.name for pointer, _ in call.pointers()]
            starts += [2 * names.index(SCRATCH) if SCRATCH in names else len(words), len(words)]
            words.append(0)
        self.words: Any = (ctypes.c_int64 * (len(words) + len(starts)))(*words)
        self.words[len(words) :] = [ctypes.addressof(self.words) + 8 * start for start in starts]
        self.table = ctypes.addressof(self.words) + 8 * len(words)

    def point_at(self, addresses: Sequence[int]) -> None:
        self.words[self._addresses] = addresses


def _word(dtype: str, value: float) -> int:
    if dtype == "float32":
        return int.from_bytes(bytes(ctypes.c_float(value)), "little")  # unlike `struct`, this overflows to infinity
    return int(struct.unpack("q", struct.pack("d", value))[0] if dtype == "float64" else value)
