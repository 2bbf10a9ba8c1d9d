"""Identifiers that clash neither with a target language nor with each other."""

import re
from collections.abc import Iterable

from codegen.ir.walk import fresh


class Namer:
    def __init__(self, reserved: Iterable[str], bad_start: str | None = None) -> None:
        """`bad_start` is a pattern that no identifier may start with, besides a digit."""
        self.reserved = frozenset(reserved)
        self.bad_start = re.compile(rf"\d|{bad_start}" if bad_start else r"\d")
        self.taken = set(self.reserved)

    def name(self, wanted: str) -> str:
        """A new identifier each time, as close to `wanted` as can be. C keeps leading and doubled `_` for itself."""
        plain = re.sub(r"[\W_]+", "_", wanted, flags=re.ASCII).strip("_") or "value"
        if plain in self.reserved:
            plain += "_"
        elif self.bad_start.match(plain):
            plain = f"n{plain}"
        name = fresh(plain, self.taken)
        self.taken.add(name)
        return name
