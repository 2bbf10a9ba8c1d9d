"""Identifiers that clash neither with a target language nor with each other."""

import re
from collections.abc import Iterable

from codegen.ir.walk import fresh


class Namer:
    def __init__(self, reserved: Iterable[str], bad_start: str | None = None) -> None:
        self.reserved, self.bad_start = frozenset(reserved), re.compile(rf"\d|{bad_start}" if bad_start else r"\d")
        self.taken = set(self.reserved)

    def name(self, wanted: str) -> str:
        """A new identifier each time, as close to `wanted` as can be. C keeps leading and doubled `_` for itself."""
        plain = re.sub(r"[\W_]+", "_", wanted, flags=re.ASCII).strip("_") or "value"
        name = fresh(
            f"{plain}_" if plain in self.reserved else f"n{plain}" if self.bad_start.match(plain) else plain, self.taken
        )
        self.taken.add(name)
        return name
