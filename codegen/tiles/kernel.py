"""The tile IR. A value is a tile over those of its free indices that have a block, and a scalar if there are none."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from codegen.ir.dtypes import integer_range
from codegen.ir.nodes import FALSE, Expr, Index, Symbol, Type
from codegen.ir.ranges import Interval, Named, interval
from codegen.ir.walk import find, per_node, product, sum_of
from codegen.schedule.late import Late


@dataclass(frozen=True)
class Pointer:
    """A tensor or a buffer. One that is absent at run time is never touched, so any address serves."""

    name: str
    dtype: str | None  # None: known at run time. "wide": the type of the arithmetic, known at run time.
    type: Type
    written: bool
    aligned: bool  # to 16 bytes
    shared: bool = False  # another pointer of the kernel has the same memory
    optional: bool = False  # the call may lack it
    is_float: bool = False  # in a template, its dtype is `FLOAT`


@dataclass(frozen=True)
class Scalar:
    """An argument that the host computes.

    Beside the usual dtypes a late kernel has "index", which is as wide as its positions, "type" for a dtype, and
    "axes": a tuple in Triton and a struct `Axes` in CUDA.
    """

    name: str
    dtype: str
    value: Expr
    variable: Var
    constant: bool = False  # a target that compiles at the call compiles it in


@dataclass(frozen=True, eq=False)
class Var(Named):
    """A named value. Names are unique in a kernel."""

    axes: frozenset[Index] = frozenset()
    wide: bool = False  # an integer that needs 64 bits

    def _free(self) -> frozenset[Index]:
        return self.axes


# The arguments that pick a late kernel's instance. Their names are no size's.
REAL, INDEX, FLOAT, ROUGH, TF32 = (
    Var(f"{name}.", Type.INT, Interval(0, 1)) for name in ("real", "INDEX", "FLOAT", "ROUGH", "TF32")
)
VECTOR = Var("VECTOR.", Type.INT, Interval(1, 8), 8)
SCRATCH = "descriptors."  # the pointer to where a kernel keeps those
DESCRIPTOR_BYTES = 128
SCRATCH_BYTES = 5 * DESCRIPTOR_BYTES  # for each program
INSTANCE = (FLOAT, VECTOR, INDEX, REAL, ROUGH, TF32)


@dataclass(frozen=True)
class Let:
    var: Var
    value: Expr


@dataclass(frozen=True)
class Arange:
    """`var` counts from `start` along the tile's axis `index`."""

    var: Var
    index: Index
    start: Expr


@dataclass(frozen=True)
class Access:
    """The address is the sum of subscript times stride. Where the mask is false, no memory is touched."""

    pointer: Pointer
    terms: tuple[tuple[Expr, Expr], ...]
    mask: Expr
    constants: int = 0  # of the last terms. Each is best added to the pointer, where it costs no instruction.
    scattered: Expr = FALSE  # when its addresses do not show which axis of the tile threads should lie along

    @property
    def offset(self) -> Expr:
        return sum_of(*map(product, self.terms))


@dataclass(frozen=True)
class Read:
    """Gives 0 where the mask is false."""

    var: Var
    access: Access


@dataclass(frozen=True)
class Write:
    access: Access
    value: Expr
    axes: frozenset[Index]  # one write happens for each point of these
    atomic: bool = False  # adds to what is there
    tallied: bool = False  # by way of shared memory

    @property
    def saturates(self) -> bool:
        """Whether an integer may be out of the pointer's range."""
        pointer = self.access.pointer
        if pointer.type != Type.INT or pointer.dtype == "int64":
            return False
        return pointer.dtype is None or not interval(self.value).within(*integer_range(pointer.dtype))


@dataclass(frozen=True)
class Declare:
    """A variable that loops update. Lanes along `folded` only meet in a `TileReduce`, so a backend may share them."""

    var: Var
    value: Expr
    folded: frozenset[Index] = frozenset()


@dataclass(frozen=True)
class Update:
    var: Var
    value: Expr


@dataclass(frozen=True)
class TileReduce:
    """Reduces a value across the tile's lanes along `axes`, with add, mul, max or min."""

    var: Var
    function: str
    value: Expr
    axes: frozenset[Index]


@dataclass(frozen=True)
class Scan:
    """Each lane along `index` gets the reduction of the lanes up to it, or from it on. Only Triton has these."""

    var: Var
    function: str
    value: Expr
    index: Index
    reverse: bool


@dataclass(frozen=True)
class Sort:
    """Sorts the pairs of `key` and `position` along `index`. Only Triton has these."""

    var: Var  # the keys
    positions: Var
    key: Expr
    position: Expr
    real: Expr  # the other lanes come last
    index: Index
    places: Expr  # only so many lanes need be right


@dataclass(frozen=True)
class Series:
    """Registers for a value at each turn of a loop that is written out. `item_of` reads them."""

    var: Var
    length: int


@dataclass(frozen=True)
class Append:
    """Once in each turn."""

    series: Var
    value: Expr


@dataclass(frozen=True)
class Barrier:
    """After it, each thread of the program sees what the others have written."""


@dataclass(frozen=True)
class Describe:
    """Tells the copy engine of a tensor. Each term is an axis's size and its stride."""

    var: Var
    tensor: Access
    blocks: Expr


@dataclass(frozen=True)
class Fetch:
    """The box from that corner on. Outside the tensor it is 0."""

    var: Var
    descriptor: Expr
    corner: Expr
    axes: tuple[Index, ...]  # one for each of the descriptor's


@dataclass(frozen=True)
class Put:
    descriptor: Expr
    corner: Expr
    axes: tuple[Index, ...]
    value: Expr


@dataclass(frozen=True)
class Dot:
    """`var = onto + left @ right`. The axes are each factor's rows and columns."""

    var: Var
    left: Expr
    right: Expr
    left_axes: tuple[Index, ...]
    right_axes: tuple[Index, ...]
    onto: Expr | None


@dataclass(frozen=True)
class Loop:
    """`for var in range(start, stop, step)`. Where `stop` differs between lanes, the body masks the surplus turns."""

    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: tuple[Statement, ...]
    written_out: bool = False
    overlaps: bool = False  # a turn's reads may start while the turn before still writes


@dataclass(frozen=True)
class Branch:
    """Where the condition differs between lanes, `then` runs if any has it, and leaves the others as they are."""

    condition: Expr
    then: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


_Value: TypeAlias = Let | Arange | Read | Declare | Update | TileReduce | Scan | Sort | Dot | Series | Append
Statement: TypeAlias = _Value | Describe | Fetch | Put | Write | Barrier | Loop | Branch
_BOUND = ("var", "positions", "index")  # the fields of a statement that it does not read


@dataclass(frozen=True)
class Matrices:
    """The three tiles of a product. Each has rows and columns of its own, so that it can have its own layout."""

    left: tuple[Index, Index]
    right: tuple[Index, Index]
    result: tuple[Index, Index]
    unit_axes: frozenset[Index]  # of each factor, the axis along which its memory is closest to contiguous
    stored_along: Index  # and that of the result


@dataclass(frozen=True)
class FactorTypes:
    """How the factors of a kernel's products are rounded."""

    dtype: str | None  # None: the argument `FLOAT`
    tf32: bool | None  # whether float32 factors may be cut to that. None: the argument `TF32` says


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    cluster: str  # its name in the schedule
    comment: tuple[str, ...]  # the formula, as lines
    parameters: tuple[Pointer | Scalar, ...]
    program: Var  # this program's number
    blocks: Mapping[Index, Late]  # the tile's axes, the one with unit stride last; in a late kernel, arguments
    runs: Mapping[Index, int]  # neighbouring elements that one thread should own
    body: tuple[Statement, ...]
    real: str | None  # the type of the arithmetic; None: known at run time
    warps: Late
    stages: Late
    matrices: Matrices | None
    factors: FactorTypes | None
    has_own_layouts: bool  # a value has only the axes that it varies with, and is broadcast where it is used
    may_fuse: bool  # for a compiler that either fuses multiply-adds wherever it likes, or nowhere
    positions: tuple[Expr, ...]  # the host's bounds of what it holds in 32 bits, or in a late kernel in `INDEX`
    is_late: bool
    names: Mapping[str, str]  # to print in place of some variables' own

    @property
    def has_boxes(self) -> bool:
        return any(each.name == SCRATCH for each in self.parameters)


def statements(body: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, nested ones included."""
    for statement in body:
        yield statement
        if isinstance(statement, Loop):
            yield from statements(statement.body)
        elif isinstance(statement, Branch):
            yield from statements((*statement.then, *statement.otherwise))


def map_expressions(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    """Changes what the statement itself reads; nested statements stay as they are."""
    changes: dict[str, Any] = {}
    for name, part in vars(statement).items():
        if isinstance(part, Access):
            terms = tuple((change(subscript), change(stride)) for subscript, stride in part.terms)
            changes[name] = replace(part, terms=terms, mask=change(part.mask), scattered=change(part.scattered))
        elif isinstance(part, Expr) and name not in _BOUND:
            changes[name] = change(part)
    return replace(statement, **changes)


def expressions_read(statement: Statement) -> list[Expr]:
    """What the statement itself reads, without its nested statements."""
    found: list[Expr] = []
    for name, part in vars(statement).items():
        if isinstance(part, Access):
            found += (*itertools.chain(*part.terms), part.mask, part.scattered)
        elif isinstance(part, Expr) and name not in _BOUND:
            found.append(part)
    return found


def variables_read(statement: Statement) -> list[Var]:
    """Once for each mention."""
    return [var for expr in expressions_read(statement) for var in _mentions(expr)]


@per_node
def _mentions(expr: Expr) -> list[Var]:
    return [expr] if isinstance(expr, Var) else [var for child in reversed(expr.children) for var in _mentions(child)]


def float_params(*values: Expr) -> list[Symbol]:
    return [symbol for symbol in find(Symbol, *values) if symbol.type == Type.FLOAT]
