"""Expression nodes. They are frozen and interned, so equal expressions are one object and `is` compares them.

The arithmetic, ordering and `& | ~` operators build nodes and fold nothing; `eq` and `ne` stand in for `==` and `!=`.
"""

from __future__ import annotations

import threading
import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

Number: TypeAlias = bool | int | float


class Type(IntEnum):
    """What a value is. The order of the first three is the order of promotion."""

    BOOL = 0
    INT = 1
    FLOAT = 2
    AXES = 3  # the sizes or strides of a group whose rank is known only at run time


class Rule(IntEnum):
    """How a function converts its arguments, and what it gives."""

    NUMERIC = auto()  # int or float, whichever is wider
    REAL = auto()  # floats to float
    WHOLE = auto()  # ints to int
    COMPARE = auto()  # as NUMERIC, to bool
    TEST = auto()  # float to bool
    LOGIC = auto()  # bools to bool
    SELECT = auto()  # a bool, then two of the wider type
    DRAW = auto()  # ints to float
    CAST = auto()  # a dtype's code and a number, to the number's type


_FIXED_TYPES = {
    **dict.fromkeys((Rule.REAL, Rule.TEST), Type.FLOAT),
    **dict.fromkeys((Rule.WHOLE, Rule.DRAW), Type.INT),
    Rule.LOGIC: Type.BOOL,
}
_RESULT_TYPES = {Rule.COMPARE: Type.BOOL, Rule.TEST: Type.BOOL, Rule.DRAW: Type.FLOAT}
# Only kernels compute these, even of literals, sizes and params.
_ON_DEVICE = frozenset(["random", "reseed", "cast", "to_float32", "to_float16", "to_bfloat16"])
_ON_DEVICE |= {"to_float8_e4m3fn", "to_float8_e5m2"}


class _Interned(type):
    _nodes: WeakValueDictionary[object, Any] = WeakValueDictionary()  # noqa: RUF012
    _lock = threading.Lock()
    # Passes build the same short-lived nodes again and again. The newest stay alive, and their analyses with them.
    _newest: deque[Any] = deque(maxlen=2**15)  # noqa: RUF012

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        # repr keeps 0, 0.0, -0.0 and False apart, and makes NaN equal to itself.
        if not kwargs and (known := cls._nodes.get((cls, repr(*args)) if cls is Const else (cls, *args))) is not None:
            return known
        node = super().__call__(*args, **kwargs)
        key = (cls, repr(node.value)) if cls is Const else (cls, *node.parts())
        with cls._lock:
            known = cls._nodes.get(key)
            if known is None:
                node._summarise()
                known = cls._nodes[key] = node
                cls._newest.append(node)
        return known


class Expr(metaclass=_Interned):
    __match_args__: ClassVar[tuple[str, ...]]  # the fields, as `dataclass` lists them
    type: Type
    free: frozenset[Index]  # the indices that the value varies with
    on_host: bool  # made of literals, sizes and params alone
    digest: int  # the same in every process, so that sorting by it gives the same bytes
    memo: dict[object, Any]  # results of analyses, which live as long as the node

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return self

    def parts(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self.__match_args__])

    def _free(self) -> frozenset[Index]:
        return frozenset().union(*[child.free for child in self.children])

    def _summarise(self) -> None:
        labels = [part for part in self.parts() if isinstance(part, str | int | float)]
        is_arithmetic = isinstance(self, Apply) and self.function not in _ON_DEVICE
        self.__dict__.update(
            free=self._free(),
            on_host=all(child.on_host for child in self.children)
            if is_arithmetic
            else isinstance(self, Const | Symbol),
            digest=zlib.crc32(repr((labels, [child.digest for child in self.children])).encode()),
            memo={},
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.parts()

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; compare it with `is`")

    def __add__(self, other: Operand) -> Expr:
        return typed("add", Rule.NUMERIC, self, other)

    def __radd__(self, other: Number) -> Expr:
        return lift(other) + self

    def __sub__(self, other: Operand) -> Expr:
        return typed("sub", Rule.NUMERIC, self, other)

    def __rsub__(self, other: Number) -> Expr:
        return lift(other) - self

    def __mul__(self, other: Operand) -> Expr:
        return typed("mul", Rule.NUMERIC, self, other)

    def __rmul__(self, other: Number) -> Expr:
        return lift(other) * self

    def __truediv__(self, other: Operand) -> Expr:
        return typed("div", Rule.REAL, self, other)

    def __rtruediv__(self, other: Number) -> Expr:
        return lift(other) / self

    def __floordiv__(self, other: Operand) -> Expr:
        return typed("floordiv", Rule.NUMERIC, self, other)

    def __mod__(self, other: Operand) -> Expr:
        return typed("mod", Rule.NUMERIC, self, other)

    def __neg__(self) -> Expr:
        return typed("neg", Rule.NUMERIC, self)

    def __lt__(self, other: Operand) -> Expr:
        return typed("lt", Rule.COMPARE, self, other)

    def __le__(self, other: Operand) -> Expr:
        return typed("le", Rule.COMPARE, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return typed("gt", Rule.COMPARE, self, other)

    def __ge__(self, other: Operand) -> Expr:
        return typed("ge", Rule.COMPARE, self, other)

    def __and__(self, other: Operand) -> Expr:
        return typed("and", Rule.LOGIC, self, other)

    def __or__(self, other: Operand) -> Expr:
        return typed("or", Rule.LOGIC, self, other)

    def __invert__(self) -> Expr:
        return typed("not", Rule.LOGIC, self)


Operand: TypeAlias = Expr | Number


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: Number

    def __post_init__(self) -> None:
        self.__dict__["type"] = {bool: Type.BOOL, int: Type.INT, float: Type.FLOAT}[type(self.value)]


@dataclass(frozen=True, eq=False)
class Symbol(Expr):
    """A number that the host knows: a size, a param (`eps`, `stride[0]`) or a fact about a tensor (`facts.py`).

    An integer lies in `[least, most]` and is a multiple of `step`. Sizes have `least=0`.
    """

    name: str
    type: Type = Type.INT
    least: int = -(2**63)
    most: int = 2**63 - 1
    step: int = 1


@dataclass(frozen=True, eq=False)
class Constant(Symbol):
    """A number that is known when a kernel is compiled, but not yet when its text is written."""

    typical: int = 1  # what the text is shaped for; it is right for any value


@dataclass(frozen=True, eq=False)
class Index(Expr):
    """A variable that runs over `[0, extent)`. In a reduction the extent may depend on outer indices and on data.

    Since an index carries its range, no analysis needs a context.
    """

    name: str
    extent: Expr
    type = Type.INT

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.extent,)

    def with_children(self, children: Sequence[Expr]) -> Index:
        return Index(self.name, children[0])

    def _free(self) -> frozenset[Index]:
        return frozenset([self])


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """An element of an input or of an earlier definition. Out of range it has no meaning, and must not be selected."""

    tensor: str
    subscripts: tuple[Expr, ...]
    type: Type

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.subscripts

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Load(self.tensor, tuple(children), self.type)


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """A row of the primitives table, applied. Conversions are explicit, so the arguments have the types it takes."""

    function: str
    args: tuple[Expr, ...]
    type: Type

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.args

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return Apply(self.function, tuple(children), self.type)


TRUE, FALSE, ZERO, ONE = Const(True), Const(False), Const(0), Const(1)
FLOAT_ZERO, FLOAT_ONE = Const(0.0), Const(1.0)
SORTS = ("argsort", "argsort_descending")
POSITIONS = ("argmax", "argmin", *SORTS)  # the reductions that give a value of their index


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """`kind(body for indices if where)`, or `default` when no element passes. Later extents may use earlier indices.

    The body is a float for mean and logsumexp, a bool for any and all, and an int or a float for the rest. The default
    has the type of the result. A sort has none, and holds its `place` there.
    """

    kind: str
    indices: tuple[Index, ...]
    body: Expr
    where: Expr = TRUE
    default: Expr | None = None
    first_tie: bool = False  # the gradient of a max or min goes to the first of a tie, not to all evenly
    in_order: bool = False  # it is computed more than once and compared, so it stays a plain loop wherever it stands

    def __post_init__(self) -> None:
        self.__dict__["type"] = Type.INT if self.kind in POSITIONS else self.body.type

    @property
    def place(self) -> Expr:
        assert self.kind in SORTS and self.default is not None
        return self.default

    @property
    def descending(self) -> bool:
        return self.kind == SORTS[1]

    @property
    def children(self) -> tuple[Expr, ...]:
        return (*self.indices, self.body, self.where, *([] if self.default is None else [self.default]))

    def with_children(self, children: Sequence[Expr]) -> Expr:
        count = len(self.indices)
        indices = tuple(index for index in children[:count] if isinstance(index, Index))
        body, where, *default = children[count:]
        return Reduce(self.kind, indices, body, where, default[0] if default else None, self.first_tie, self.in_order)

    def _free(self) -> frozenset[Index]:
        inner = self.body.free.union(self.where.free, *(index.extent.free for index in self.indices))
        return inner.difference(self.indices).union(() if self.default is None else self.default.free)


def lift(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else Const(value)


def convert(value: Operand, to: Type) -> Expr:
    """`value` as a bool (is it non-zero?), an int (truncated, saturated, NaN as 0) or a float."""
    value = lift(value)
    if value.type == to:
        return value
    if to == Type.BOOL:
        return ne(value, 0)
    if isinstance(value, Const) and value.type < to:
        return Const(float(value.value) if to == Type.FLOAT else int(value.value))
    return Apply("float" if to == Type.FLOAT else "int", (value,), to)


def typed(function: str, rule: Rule, *operands: Operand) -> Expr:
    """Applies a function, converting its arguments as its rule says."""
    args = [operand if isinstance(operand, Expr) else Const(operand) for operand in operands]
    if rule is Rule.SELECT:
        common = max(arg.type for arg in args[1:])
        return Apply(function, (convert(args[0], Type.BOOL), *(convert(arg, common) for arg in args[1:])), common)
    if rule is Rule.CAST:
        return Apply(function, tuple(args), args[-1].type)
    common = _FIXED_TYPES[rule] if rule in _FIXED_TYPES else max(Type.INT, *[arg.type for arg in args])
    converted = [arg if arg.type is common else convert(arg, common) for arg in args]
    return Apply(function, tuple(converted), _RESULT_TYPES.get(rule, common))


def eq(a: Operand, b: Operand) -> Expr:
    return typed("eq", Rule.COMPARE, a, b)


def ne(a: Operand, b: Operand) -> Expr:
    return typed("ne", Rule.COMPARE, a, b)


def select(condition: Operand, then: Operand, otherwise: Operand) -> Expr:
    return typed("select", Rule.SELECT, condition, then, otherwise)


def minimum(a: Operand, b: Operand) -> Expr:
    return typed("min", Rule.NUMERIC, a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return typed("max", Rule.NUMERIC, a, b)


def ceildiv(a: Operand, b: Operand) -> Expr:
    """For a positive `b`."""
    return (lift(a) + b - 1) // b


def size_symbol(name: str) -> Symbol:
    return Symbol(name, Type.INT, 0)


def args_of(expr: Expr, function: str) -> tuple[Expr, ...]:
    """The arguments if `expr` applies that function, else nothing."""
    return expr.args if isinstance(expr, Apply) and expr.function == function else ()


def is_literal(expr: Expr, value: float) -> bool:
    """Whether `expr` is that number, as an int or as a float."""
    return isinstance(expr, Const) and expr.value == value
