"""The errors that users cause. Any other exception is a fault in the compiler."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A place in a spec file. Lines and columns count from 1; `text` is the whole line."""

    file: str
    line: int
    column: int = 1
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class SpecError(Exception):
    """A mistake in a spec."""

    def __init__(self, message: str, where: Location | None = None, hint: str = "") -> None:
        super().__init__(message, where, hint)
        self.message, self.where, self.hint = message, where, hint

    def __str__(self) -> str:
        lines = [f"{self.where}:{self.where.column}: {self.message}" if self.where else self.message]
        if self.where and self.where.text:
            start = max(self.where.column - 80, 0)
            lines += ["    " + self.where.text[start : start + 160], " " * (3 + self.where.column - start) + "^"]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n".join(lines)


class CallError(ValueError):
    """A mistake in the arguments of a call."""


class UnavailableError(RuntimeError):
    """A target cannot compile or run on this machine. The message says what to install."""
