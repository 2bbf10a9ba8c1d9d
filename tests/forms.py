"""Gives small calls the kernels that only large ones take."""

import contextlib
from unittest import mock

from codegen.schedule.fusion import segments, sorting
from codegen.schedule.search import cost

_LOWERED = [
    (cost, "_LONGEST_STEP", 0),
    (cost, "_LONGEST_PRODUCT_STEP", 0),
    (cost, "segment_length", lambda *_: 0),
    (segments, "_SCANNED", 16),
    (segments, "_WALKED", 16),
    (sorting, "_COUNTED_RUN", 4),
    (sorting, "_TILE_RUN", 8),
]


@contextlib.contextmanager
def as_if_large():
    """Segments of 16 steps, a launch for each step, and merges of short runs.

    Programs are cached by their op, so read the spec inside this, and use it nowhere else.
    """
    with contextlib.ExitStack() as stack:
        for module, name, value in _LOWERED:
            stack.enter_context(mock.patch.object(module, name, value))
        yield
