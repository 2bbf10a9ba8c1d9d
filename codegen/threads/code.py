"""What one thread does. A tile value is an array of registers over the axes that it varies with."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from codegen.ir.nodes import ONE, TRUE, Apply, Expr, Type
from codegen.ir.ranges import Interval
from codegen.schedule.late import Late
from codegen.tiles.kernel import Access, Barrier, Describe, Fetch, Pointer, Put, Var

SHORTEST_COPY = 4  # bytes that go straight to shared memory
STAGE = Var("stage.", Type.INT, Interval(0, 15))  # of the relay


def element(array: Var, subscripts: list[Expr]) -> Expr:
    return Apply("element", (array, *subscripts), array.type) if subscripts else array


def in_shared_memory(place: Expr, dtype: str) -> Access:
    """The access that a `take` or a `put` makes."""
    return Access(Pointer("tile", dtype, place.type, written=True, aligned=True), ((place, ONE),), TRUE)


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
    """`width` neighbouring elements between memory and the registers from `register` on. A masked read gives 0.

    A copy is a load into a shared tile. `take` and `put` load and store there, at the place `offset`.
    """

    kind: str  # load, store, add, tally, prefetch, copy, take or put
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
    has_stores: bool  # from registers, beside the copies


@dataclass(frozen=True)
class Share:
    """Puts a pipeline's sums into shared memory, where `total(m, n, along_n)` is each."""

    sums: Var
    along_n: bool  # or else neighbours along m are neighbours there


@dataclass(frozen=True)
class Ring:
    """Tiles in shared memory, from byte `start` on. `in_tile`, `to_fill` and products mean the one whose turn it is."""

    var: Var
    dtype: str
    rows: int
    columns: int
    stages: int
    start: Expr
    lag: int = 0  # of `to_fill`, in turns


@dataclass(frozen=True)
class Table:
    """An array in shared memory."""

    var: Var
    length: int


@dataclass(frozen=True)
class Commit:
    """The copies since the last of these become a group, and these rings turn to their oldest tiles."""

    rings: tuple[Var, ...]


@dataclass(frozen=True)
class Await:
    """A barrier, after which only that many of the latest groups of copies are still under way."""

    groups: int
    after_stores: bool  # of factors from registers


@dataclass(frozen=True)
class Multiply:
    """Starts a product of a ring or an array, and a ring. `along_k` says if each one's rows run along the sum."""

    sums: Var
    left: Var
    right: Var
    along_k: tuple[bool, bool]
    is_fresh: bool  # or else it adds to the sums


@dataclass(frozen=True)
class Settle:
    """Waits for the products of these sums, and not for those that were started later."""

    sums: tuple[Var, ...]
    later: int = 0


@dataclass(frozen=True)
class Roles:
    """The first so many threads work. The others fill stages of shared memory, some turns ahead of them."""

    loading: tuple[Instruction, ...]
    working: tuple[Instruction, ...]
    workers: int


@dataclass(frozen=True)
class Handover:
    """One step of the relay between the two roles."""

    step: str  # await_empty and send for the loaders; await_full and release for the workers


@dataclass(frozen=True)
class Produce:
    """Waits for an empty stage of the channel, and starts to fill it."""

    left: Fetch
    right: Fetch


@dataclass(frozen=True)
class Consume:
    """Waits for a full stage, and starts its product."""

    sums: Var


@dataclass(frozen=True)
class Drain:
    """Waits for the products, and empties their stages."""

    sums: Var


Channelled: TypeAlias = Roles | Describe | Produce | Consume | Drain | Put
Staging: TypeAlias = Share | Ring | Table | Commit | Await | Multiply | Settle | Handover
Instruction: TypeAlias = Define | Assign | Move | Exchange | For | If | Barrier | Pipelined | Staging | Channelled


@dataclass(frozen=True)
class ThreadCode:
    threads: int
    thread: Var  # this thread's number
    body: tuple[Instruction, ...]
    shared_bytes: int = 0  # of its rings
    has_relay: bool = False
    resident: int = 1  # programs whose registers have to fit on one multiprocessor
