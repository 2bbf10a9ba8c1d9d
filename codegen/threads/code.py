"""What one thread does. A tile value is an array of registers over the axes that it varies with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from codegen.ir.nodes import ONE, Apply, Expr
from codegen.schedule.late import Late
from codegen.tiles.kernel import Barrier, Pointer, Var


def element(array: Var, subscripts: list[Expr]) -> Expr:
    return Apply("element", (array, *subscripts), array.type) if subscripts else array


@dataclass(frozen=True)
class Define:
    var: Var
    shape: tuple[int, ...] = ()
    value: Expr | None = None
    constant: bool = True


@dataclass(frozen=True)
class Assign:
    target: Expr
    value: Expr


@dataclass(frozen=True)
class Move:
    """`width` neighbouring elements between memory and the registers from `register` on. A masked read gives 0."""

    kind: str  # load, store, add, prefetch, or copy: a load into a factor's shared tile
    register: Expr
    pointer: Pointer
    offset: Expr
    mask: Expr
    width: Expr = ONE


@dataclass(frozen=True)
class Exchange:
    """Combines `value` across the threads whose numbers differ only in `bits`. All of them get the result."""

    target: Expr
    function: str
    value: Expr
    bits: Late


@dataclass(frozen=True)
class For:
    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: tuple[Instruction, ...]
    unroll: int | None = None  # 0: fully; None: as the compiler likes


@dataclass(frozen=True)
class If:
    condition: Expr
    then: tuple[Instruction, ...]
    otherwise: tuple[Instruction, ...] = ()


@dataclass(frozen=True)
class Pipelined:
    """Each turn of the loop fills the shared tiles `left(m, k)` and `right(k, n)`, whose product is added to `sums`."""

    loop: For
    sums: Var


Instruction: TypeAlias = Define | Assign | Move | Exchange | For | If | Pipelined | Barrier


@dataclass(frozen=True)
class ThreadCode:
    threads: int
    thread: Var  # this thread's number
    body: tuple[Instruction, ...]
