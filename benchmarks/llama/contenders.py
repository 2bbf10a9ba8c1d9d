"""The models that are timed, as plain data."""

from typing import NamedTuple

from examples.llama import DEFAULT, SWAPS


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    key_heads: int
    hidden: int  # the MLP's width
    vocabulary: int
    batch: int
    length: int


FULL = Shape(16, 2048, 32, 8, 8192, 128256, 4, 2048)
TINY = Shape(2, 32, 4, 2, 48, 64, 2, 16)

TOGGLES = {f"ours{'-' if name in DEFAULT else '+'}{name}": {name: name not in DEFAULT} for name in SWAPS}
OURS: dict[str, dict[str, bool]] = {"ours": {}, **TOGGLES}  # the keywords of `swap`
# "noise" is eager with the library's plain attention, so it differs from eager by rounding alone.
TRAINED = ("eager", "ours", "noise")
CONTENDERS = ("eager", "liger", *OURS, "compile")
