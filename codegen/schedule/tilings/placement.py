"""How a tile lies on a program's threads. A kernel has one placement, so values never move between layouts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

WARP = 32
WORKING_WARPS, LOADING_WARPS = 8, 4  # of a program whose warps have roles

Axis = TypeVar("Axis")


@dataclass(frozen=True)
class Placement:
    """Along one axis: `threads` neighbouring threads own `run` neighbouring elements each, and that pattern repeats."""

    threads: int
    run: int
    repeats: int

    @property
    def registers(self) -> int:
        return self.run * self.repeats


def place(blocks: Mapping[Axis, int], runs: Mapping[Axis, int], warps: int) -> dict[Axis, Placement]:
    """Threads go to the innermost axis first, so that a warp touches neighbouring memory.

    An axis that gets none is one run, which each thread can read as vectors.
    """
    placed, spare = {}, warps * WARP
    for axis, block in reversed(list(blocks.items())):
        run = math.gcd(runs.get(axis, 1), block)
        threads = max(count for count in range(1, min(spare, block // run) + 1) if block // run % count == 0)
        placed[axis] = Placement(threads, run, block // run // threads) if threads > 1 else Placement(1, block, 1)
        spare //= threads
    return dict(reversed(placed.items()))


def thread_count(placed: Mapping[Axis, Placement]) -> int:
    return math.prod(each.threads for each in placed.values())


def is_power_of_two(number: int) -> bool:
    return number & (number - 1) == 0


def warp_grid(rows: int, columns: int, warps: int, dtype: str | None) -> tuple[int, int]:
    """How many warps lie down and across a product's tile.

    Hopper's groups of four need them all down. Otherwise each one's share is about square.
    """
    if dtype != "float32" and warps % 4 == 0 and rows >= 16 * warps and 32 <= columns <= 256:
        return warps, 1
    down = across = 1
    while down * across < warps:
        down, across = (down * 2, across) if rows // down > columns // across else (down, across * 2)
    return down, across
