"""Finding windows: the few neighbours that a convolution or a pool reads for each of its results."""

import math
from itertools import permutations

from codegen.ir.nodes import Const, Index
from codegen.ir.polynomial import polynomial
from codegen.schedule.profile import Profile, estimate

_LONGEST_TAP = 8
_MOST_TAPS = 256


def _is_short(index: Index) -> bool:
    return isinstance(index.extent, Const) and 0 < index.extent.value <= _LONGEST_TAP


def sliding_axes(profile: Profile) -> set[Index]:
    """The axes of the subscripts `position * stride + tap` in which neighbouring windows overlap."""
    found: set[Index] = set()
    for subscript in (each for load in profile.cluster.loads for each in load.subscripts):
        slopes = {i: abs(polynomial(subscript).around(i)[0].constant or 0) for i in subscript.free if i in profile.axes}
        for position, tap in permutations(slopes, 2):
            if (
                _is_short(tap)
                and 0 < slopes[position] < slopes[tap] * estimate(tap.extent)
                and slopes[tap] < slopes[position] * estimate(position.extent)
            ):
                found |= {position, tap}
    return found


def window_taps(profile: Profile) -> list[Index]:
    """If a read slides, as in a convolution, or pools: the small axes, all of which one thread should own."""
    cluster, sliding = profile.cluster, sliding_axes(profile)
    taps = [i for i in profile.axes if _is_short(i) and i in (*sliding, *profile.reused, *cluster.rows)]
    fits = len(taps) < len(profile.axes) and math.prod(estimate(tap.extent) for tap in taps) <= _MOST_TAPS
    is_pooled = profile.gathers and set(cluster.rows) <= set(taps) and math.prod(estimate(t.extent) for t in taps) <= 16
    return taps if cluster.rows and not cluster.needs_whole_rows and (sliding or is_pooled) and fits else []
