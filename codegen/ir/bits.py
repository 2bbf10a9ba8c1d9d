"""What the shifts mean on int64. A count outside 0 to 63 counts as 64."""

from typing import Any

import numpy as np

BITWISE = {"bit_and": "&", "bit_or": "|", "bit_xor": "^"}  # with their signs, in Python and in C
SHIFTS = ("shift_left", "shift_right")


def shift_left(value: Any, count: Any) -> Any:
    return np.where((count >= 0) & (count < 64), np.left_shift(value, count & 63), 0)


def shift_right(value: Any, count: Any) -> Any:
    return np.right_shift(value, np.where((count >= 0) & (count < 64), count, 63))
