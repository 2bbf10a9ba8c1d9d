"""Identifiers that clash neither with a target language nor with each other."""

import re
from collections.abc import Iterable

from codegen.ir.walk import fresh


class Namer:
    def __init__(self, reserved: Iterable[str]) -> None:
        self.reserved = frozenset(reserved)
        self.taken = set(self.reserved)

    def name(self, wanted: str) -> str:
        """A new identifier each time, as close to `wanted` as can be. C keeps leading and doubled `_` for itself."""
        plain = re.sub(r"[\W_]+", "_", wanted, flags=re.ASCII).strip("_") or "value"
        name = fresh(
            f"{plain}_" if plain in self.reserved else f"n{plain}" if plain[0].isdigit() else plain, self.taken
        )
        self.taken.add(name)
        return name
