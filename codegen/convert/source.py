"""What the user's own code is doing when an operator runs: its line, and the variable that takes the result."""

import bisect
import dis
import functools
import itertools
import linecache
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

import sympy
import torch

from codegen.errors import Location

_LIBRARIES = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, sympy.__file__, __file__))
_STANDARD = sysconfig.get_path("stdlib")


@functools.cache
def _is_users(file: str) -> bool:
    return not (file.startswith((*_LIBRARIES, "<frozen")) or os.path.dirname(file) == _STANDARD)


def is_users(frame: FrameType) -> bool:
    return _is_users(frame.f_code.co_filename)


def call(function: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Marks where the traced code begins on the stack."""
    return function(*arguments, **keywords)


def frames() -> Iterator[FrameType]:
    """From the caller outwards, as far as the traced function."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return itertools.takewhile(lambda frame: frame.f_code is not call.__code__, stack)


def _location(code: CodeType, line: int, instruction: int) -> Location:
    column = next(itertools.islice(code.co_positions(), instruction // 2, None))[2] or 0
    return Location(code.co_filename, line, column + 1, linecache.getline(code.co_filename, line).rstrip())


def current_line() -> Location | None:
    return next((_location(f.f_code, f.f_lineno, f.f_lasti) for f in frames() if is_users(f)), None)


def line_of(error: BaseException) -> Location | None:
    """The user's last line in the error's traceback."""
    found, entry = None, error.__traceback__
    while entry:
        if is_users(entry.tb_frame):
            found = _location(entry.tb_frame.f_code, entry.tb_lineno, entry.tb_lasti)
        entry = entry.tb_next
    return found


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _next_instruction(frame: FrameType) -> dis.Instruction:
    """Python 3.11 makes some calls from the PRECALL before them."""
    instructions = _instructions(frame.f_code)
    after = bisect.bisect(instructions, frame.f_lasti, key=lambda each: each.offset)
    return instructions[after + (instructions[after - 1].opname == "PRECALL")]


def current_variable() -> str:
    """The name that the running call's result is assigned to, also through a `return`, or else nothing."""
    for following in map(_next_instruction, filter(is_users, frames())):
        if following.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            return str(following.argval[0] if isinstance(following.argval, tuple) else following.argval)
        if following.opname != "RETURN_VALUE":
            break
    return ""
