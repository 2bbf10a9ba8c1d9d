"""What `random` means: Philox 4x32 with 10 rounds, keyed by the seed and counting by the indices.

The counter holds the last two indices, and four neighbours along the last share one block of words. Each pair of
indices before those gives a new seed.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

Integer = TypeVar("Integer")

_WORD = np.uint64(2**32 - 1)
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def _halves(number: Any) -> list[Any]:
    bits = np.asarray(number).astype(np.uint64)
    return [bits & _WORD, bits >> np.uint64(32)]


def block(seed: Any, high: Any, low: Any) -> list[Any]:
    """The four words of the 128-bit counter `(high, low)`."""
    key, words = _halves(seed), [*_halves(low), *_halves(high)]
    for _ in range(10):
        (low0, high0), (low1, high1) = (
            _halves(w * np.uint64(m)) for w, m in zip(words[::2], _MULTIPLIERS, strict=True)
        )
        words = [high1 ^ words[1] ^ key[0], low1, high0 ^ words[3] ^ key[1], low0]
        key = [(half + np.uint64(step)) & _WORD for half, step in zip(key, _KEY_STEPS, strict=True)]
    return words


def reseed(seed: Any, row: Any, column: Any) -> Any:
    first, second, *_ = block(seed, row, column)
    return (first | second << np.uint64(32)).astype(np.int64)


def in_pairs(
    seed: Integer, indices: Sequence[Integer], zero: Integer, step: Callable[..., Integer]
) -> tuple[Integer, Integer, Integer]:
    """The seed that `step` makes of all pairs of indices but the last, and that pair."""
    padded = [*[zero] * (len(indices) % 2 if indices else 2), *indices]
    for at in range(0, len(padded) - 2, 2):
        seed = step(seed, padded[at], padded[at + 1])
    return seed, padded[-2], padded[-1]


def uniform(seed: Any, *indices: Any) -> Any:
    """The top 24 bits of a word, so that every float type holds the same number."""
    seed, row, column = in_pairs(seed, indices, 0, reseed)
    return (np.choose(column & 3, block(seed, row, column >> 2)) >> np.uint64(8)) * 2.0**-24
