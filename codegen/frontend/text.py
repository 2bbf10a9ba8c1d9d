"""Pieces of a spec file that remember where they stand, so that any error can point at its cause."""

from __future__ import annotations

import codecs
import difflib
import keyword
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from codegen.errors import Location, SpecError
from codegen.frontend.limits import MAX_BYTES, TOO_LARGE

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LINE_BREAK = re.compile("\r\n|[\r\x85\u2028\u2029]")


@dataclass(frozen=True)
class Text:
    """A YAML scalar, or a part of one. Each of its lines starts at `column`; lines and columns count from 0."""

    value: str
    file: str
    file_lines: Sequence[str] = field(repr=False)
    line: int = 0
    column: int = 0
    folded: bool = False  # YAML has joined its lines

    @cached_property
    def lines(self) -> list[str]:
        return self.value.split("\n")

    def at(self, line: int = 0, column: int = 0) -> Location:
        number = min(self.line + line, len(self.file_lines) - 1)
        text = self.file_lines[number].replace("\t", " ")
        return Location(self.file, number + 1, min(self.column + column, len(text)) + 1, text)

    def error(self, message: str, hint: str = "") -> SpecError:
        return SpecError(message, self.at(), hint)

    def part(self, start: int, end: int | None = None) -> Text:
        """A slice, without the blanks around it."""
        piece = self.value[start:end]
        return replace(self, value=piece.strip(), column=self.column + start + len(piece) - len(piece.lstrip()))

    def one_of(self, options: Iterable[str], what: str) -> str:
        known = list(options)
        if self.value not in known:
            raise self.error(f"{quote(self.value)} is not {what}", suggest(self.value, known))
        return self.value

    def identifier(self) -> str:
        if not (self.value.isascii() and self.value.isidentifier()):
            hint = "use ASCII letters, digits and underscores, and do not start with a digit"
            raise self.error(f"{quote(self.value)} is not a valid name", hint)
        return self.value

    def name(self) -> str:
        """An identifier that a formula can mention."""
        if keyword.iskeyword(self.identifier()):
            raise self.error(f"`{self.value}` is a Python keyword, so it cannot be a name", f"try `{self.value}_`")
        return self.value


def quote(text: str, limit: int = 60) -> str:
    short = " ".join(text.split())
    return f"`{short[:limit]}{'...' * (len(short) > limit)}`" if short else "an empty value"


def suggest(word: str, options: Iterable[str]) -> str:
    """A hint that names the nearest option, or else all of them if they are few. It may be empty."""
    known = list(options)
    lowered = {option.lower(): option for option in known}
    if close := difflib.get_close_matches(word[:100].lower(), lowered, n=1):
        return f"did you mean `{lowered[close[0]]}`?"
    return f"expected one of {', '.join(known)}" if 0 < len(known) <= 20 else ""


def read_text(path: Path) -> Text:
    """The whole file, in whichever Unicode encoding and line ending an editor chose."""
    try:
        if path.exists() and not path.is_file():
            raise SpecError(f"{path} is not a file")
        with path.open("rb") as stream:
            data = stream.read(4 * MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise SpecError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > 4 * MAX_BYTES:
        raise SpecError(TOO_LARGE, Location(str(path), 1))
    encoding = _encoding(data)
    try:
        return text_of(data.decode(encoding), path)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        raise SpecError("the file is not Unicode text", Location(str(path), line), "save it as UTF-8") from None


def text_of(content: str, path: Path) -> Text:
    """The text of a file at `path` with that content."""
    content = _LINE_BREAK.sub("\n", content)
    if len(content.encode(errors="replace")) > MAX_BYTES:
        raise SpecError(TOO_LARGE, Location(str(path), 1))
    return Text(content, str(path), content.split("\n"))


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # A spec starts with ASCII, so UTF-16 without a mark shows in the first two bytes.
    return {0: "utf-16-be", 1: "utf-16-le"}.get(data[:2].find(0), "utf-8-sig")
