"""The integer functions that size tiles. Generated files carry those that they use."""

import math


def power_above(number: int) -> int:
    """The least power of two that is not under the number."""
    return 1 << max(number - 1, 0).bit_length()


def power_below(number: int) -> int:
    """The greatest power of two that is not over the number, or 1."""
    return 1 << (max(number, 1).bit_length() - 1)


def bit_length(number: int) -> int:
    return max(number, 0).bit_length()


def fit(size: int, most: int, least: int = 16) -> int:
    """The largest block up to `most` that leaves few lanes idle along an axis of that size."""
    block = min(power_below(most), power_above(size))
    while block > least and -size % block > max(size / 6, -size % least):
        block //= 2
    return block


def fill(elements: int, *sizes: int) -> list[int]:
    """Blocks for axes of these sizes, which come to at most so many elements. The last axis is served first."""
    blocks: list[int] = []
    for size in reversed(sizes):
        blocks.insert(0, fit(size, elements // math.prod(blocks)))
    return blocks


def cdiv(top: int, by: int) -> int:
    return -(-top // by)


def modular_inverse(number: int, modulus: int) -> int:
    return pow(number, -1, modulus)
