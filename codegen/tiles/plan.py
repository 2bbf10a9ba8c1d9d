"""The host plan: what to work out, allocate and launch. Every expression in it is a host expression.

`load` runs it, and the generated files and the shaders' manifest print it. None of them decides anything.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeAlias

from codegen.ir.nodes import TRUE, Expr, Symbol, lift
from codegen.ir.op import Size
from codegen.ir.walk import find
from codegen.schedule.late import is_late, negated
from codegen.tiles.kernel import Kernel, Scalar


@dataclass(frozen=True)
class Buffer:
    """Workspace: dense, 16-byte aligned, and never read before it is written."""

    name: str
    dtype: Expr
    count: Expr


@dataclass(frozen=True)
class Alias:
    """The tensor serves as the buffer of that name."""

    name: str
    tensor: str


@dataclass(frozen=True)
class Launch:
    """The grid has one dimension. The launch is skipped unless `programs` is positive."""

    kernel: Kernel
    programs: Expr
    is_minor: bool = False  # it is short or seldom taken, so a template needs few instances


@dataclass(frozen=True)
class Tiles:
    """The numbers of one kernel's tiling. A file may print them as a function, which like kernels then share."""

    name: str
    sizes: tuple[Size, ...]
    roles: tuple[tuple[str, str], ...]  # for symbols that it reads or defines, their names in such a function
    results: tuple[Symbol, ...] = ()  # what later steps read


@dataclass(frozen=True)
class Tunable:
    """The symbols take the numbers of the row that has the call's card and key and the nearest sizes, if one does."""

    kernel: str
    symbols: tuple[Symbol, ...]
    key: tuple[Expr, ...]
    sizes: tuple[Expr, ...]
    rows: tuple[tuple[tuple[str | int, ...], tuple[int, ...], tuple[int, ...]], ...]  # card and key, sizes, numbers


@dataclass(frozen=True)
class When:
    condition: Expr
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Repeat:
    """`for start in range(0, stop, step)`. A buffer that the body allocates keeps its memory from turn to turn."""

    start: Symbol
    stop: Expr
    step: Expr
    body: tuple[Step, ...] = ()


Step: TypeAlias = Size | Buffer | Alias | Launch | Tiles | Tunable | When | Repeat


@dataclass(frozen=True)
class Plan:
    guards: tuple[Expr, ...]  # with the variant's dtypes, when a call may use this plan; test them in order
    steps: tuple[Step, ...]  # after the op's own sizes

    @property
    def launches(self) -> list[Launch]:
        return [step for step, _ in leaves(self.steps) if isinstance(step, Launch)]

    @property
    def buffers(self) -> list[Buffer]:
        return [step for step, _ in leaves(self.steps) if isinstance(step, Buffer)]


def leaves(steps: Sequence[Step], when: Expr = TRUE) -> Iterator[tuple[Step, Expr]]:
    """Every step but the choices, with the condition under which it is taken."""
    for step in steps:
        if isinstance(step, Repeat | Tiles):
            yield from leaves(step.body if isinstance(step, Repeat) else step.sizes, when)
            continue
        if not isinstance(step, When):
            yield step, when
            continue
        for condition, arm in ((step.condition, step.then), (lift(negated(step.condition)), step.otherwise)):
            yield from leaves(arm, condition if when is TRUE else when & condition)


def nested(steps: Sequence[tuple[Sequence[Expr | Repeat], Step]]) -> tuple[Step, ...]:
    """Builds the tree from steps with their conditions and loops. Neighbours share a test, or take its other arm."""
    found: list[Step] = []
    for condition, run in groupby(steps, lambda each: next(iter(each[0]), TRUE)):
        if condition is TRUE:
            found += [step for _, step in run]
            continue
        inner, last = nested([(rest, step) for (_, *rest), step in run]), found[-1] if found else None
        if isinstance(condition, Repeat):
            found.append(replace(condition, body=inner))
        elif isinstance(last, When) and not last.otherwise and negated(last.condition) is condition:
            found[-1] = When(last.condition, last.then, inner)
        else:
            found.append(When(condition, inner))
    return tuple(found)


def without_unused(steps: Sequence[Step], read: set[str]) -> tuple[Step, ...]:
    """The steps without the numbers that nothing reads. `read` holds what later steps read, and is updated."""
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Size) and step.symbol.name not in read:
            continue
        if isinstance(step, Tiles):
            results = tuple(size.symbol for size in step.sizes if size.symbol.name in read)
            sizes = tuple(size for size in without_unused(step.sizes, read) if isinstance(size, Size))
            kept += [replace(step, sizes=sizes, results=results)] * bool(sizes)
            continue
        if isinstance(step, Repeat):
            step = replace(step, body=without_unused(step.body, read))
        if isinstance(step, When):
            arms = [set(read), set(read)]
            step = When(step.condition, without_unused(step.then, arms[0]), without_unused(step.otherwise, arms[1]))
            read.update(*arms)
            if (
                len(step.then) == 1
                and isinstance(only := step.then[0], When)
                and not (step.otherwise or only.otherwise)
            ):
                step = When(step.condition & only.condition, only.then)
        read -= {step.symbol.name} if isinstance(step, Size) else set()
        read |= {symbol.name for symbol in find(Symbol, *_expressions(step))}
        kept.append(step)
    return tuple(reversed(kept))


def _expressions(step: Step) -> list[Expr]:
    match step:
        case Launch(kernel, programs):
            values = [each.value for each in kernel.parameters if isinstance(each, Scalar)]
            return [programs, *values, *filter(is_late, (kernel.warps, kernel.stages))]
        case Tunable():
            return [*step.symbols, *step.key, *step.sizes]
    return [
        each for each in vars(step).values() if isinstance(each, Expr) and each is not getattr(step, "symbol", None)
    ]
