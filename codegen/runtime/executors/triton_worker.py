"""What runs in the process that interprets Triton kernels. No other process may import it."""

import ast
import functools
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from codegen.runtime.executors import triton_interpreter as interpreter
from codegen.runtime.executors.triton_emulator import Constant, Job, Number, Place, Value


@functools.lru_cache(maxsize=256)
def _module(file: Path) -> dict[str, Any]:
    """The kernels and what they use. The rest of a generated file would import PyTorch, which takes seconds."""
    statements = ast.parse(file.read_bytes()).body
    kept = {each for each in statements if "triton.jit" in _decorators(each)}
    new = kept
    while new:
        used = {node.id for each in new for node in ast.walk(each) if isinstance(node, ast.Name)}
        new = {each for each in statements if each not in kept and not used.isdisjoint(_defined_by(each))}
        kept = kept | new
    names = {"__name__": file.stem, "__file__": str(file)}
    exec(compile(ast.Module([each for each in statements if each in kept], []), file, "exec"), names)
    return names


def _decorators(statement: ast.stmt) -> list[str]:
    return [ast.unparse(each).partition("(")[0] for each in getattr(statement, "decorator_list", ())]


def _defined_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name.partition(".")[0] for alias in aliases]
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
    return [node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _argument(value: Value, starts: list[int]) -> Any:
    match value:
        case Place(type_name, block, offset, memory, written):
            address = starts[block] + offset
            interpreter.regions.append((address + memory.start, address + memory.stop, written))
            return interpreter.scalar(address, type_name)
        case Number(type_name, number):
            return interpreter.scalar(number, type_name)
        case Constant(constant, is_dtype):
            return interpreter.constant(constant, is_dtype)
    return tuple(_argument(each, starts) for each in value)


def _run(job: Job) -> dict[int, bytearray]:
    starts = [np.frombuffer(block, np.uint8).ctypes.data for block in job.blocks]
    interpreter.regions.clear()
    arguments = [_argument(value, starts) for value in job.arguments]
    interpreter.run(_module(job.file)[job.name], job.programs, arguments)
    return {each.block: job.blocks[each.block] for each in job.arguments if isinstance(each, Place) and each.written}


def _describe(error: BaseException, file: Path) -> str:
    """The innermost cause, and the lines of the kernel that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = "".join(f"\n    {frame.line}" for frame in frames if frame.filename == str(file))
    return (_describe(error.__cause__, file) if error.__cause__ else f"{type(error).__name__}: {error}") + lines


def answer(job: Job) -> dict[int, bytearray] | str:
    """The blocks that the kernel may have written, or what went wrong."""
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return _run(job)
    except Exception as error:
        return _describe(error, job.file)
