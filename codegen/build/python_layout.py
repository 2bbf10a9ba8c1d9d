"""Long statements of a generated Triton file, broken where a reader would break them."""

import re
from collections.abc import Iterator

from codegen.backends.spelling import filled, indent

# Where a line may break, the loosest first. Each match is the space that goes.
_BREAKS = tuple(
    map(re.compile, (r"(?<=,) ", r" (?=else )", r" (?=if |or )", r" (?=and )", r" (?=[-+<>=])", r" (?=[*/%])"))
)
_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')


def laid_out(opening: str, text: str, closing: str, room: int) -> list[str]:
    """A statement in lines of at most `room`. It gets brackets, unless `closing` shows that it has them."""
    if len(line := opening + text + closing) <= room:
        return [line]
    if closing.startswith((")", "}")):
        text += ","
    elif not closing and (call := re.fullmatch(r"([\w.]+\()(.*)\)", text)) and min(_depths(call[2])) >= 0:
        return laid_out(opening + call[1], call[2], ")", room)
    else:
        opening, closing = f"{opening}(", f"){closing}"
    return [opening, *indent(filled([*_pieces(text, room - 4)], room - 4), 4), closing]


def _depths(text: str) -> Iterator[int]:
    """How many brackets are open after each character. Inside a string it is more than anywhere else."""
    depth = 0
    for character in _TEXT.sub(lambda found: '"' * len(found[0]), text):
        depth += (character in "([{") - (character in ")]}")
        yield len(text) if character == '"' else depth


def _pieces(text: str, room: int) -> Iterator[str]:
    """The text in parts that fit, split at its outermost and loosest joints."""
    depths = [*_depths(text)]
    joints = [
        (depths[found.start()], rank, found.start())
        for rank, each in enumerate(_BREAKS)
        for found in each.finditer(text)
    ]
    joints = [joint for joint in joints if joint[0] < len(text)]
    if len(text) <= room or not joints:
        yield text
        return
    cuts = sorted(at for *kind, at in joints if tuple(kind) == min(joints)[:2])
    for start, stop in zip([-1, *cuts], [*cuts, len(text)], strict=True):
        yield from _pieces(text[start + 1 : stop], room)
