"""What the names of a formula stand for, and the state that all of an op's formulas share."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from codegen.frontend.checks import Checks
from codegen.frontend.fractions import Fraction, Scalar, over, split
from codegen.frontend.limits import MAX_NODES, TOO_MANY_NODES
from codegen.frontend.powers import Power
from codegen.frontend.syntax import error_at
from codegen.ir.nodes import ONE, Expr, Index, Load, Symbol, Type
from codegen.ir.op import Definition
from codegen.ir.walk import fresh, per_node

UNKNOWN = Symbol("?", least=0)  # an extent that has yet to be inferred


@dataclass(frozen=True)
class Array:
    """An input or a definition. One that holds fractions stores their numerators."""

    name: str
    shape: tuple[Expr, ...]
    type: Type
    denominator: Expr = ONE
    is_input: bool = False
    rough: str | None = None  # if it holds fractions that may overflow, the definition that holds them as floats
    known: Scalar | None = None  # if it is one integer or fraction of sizes and params, that value, which reads inline
    power: tuple[Definition, Definition] | None = None  # if it holds `Power`s, the definitions of `exact` and `holds`

    def element(self, subscripts: tuple[Expr, ...]) -> Scalar | Power:
        """Like `load`, but a `Power` keeps both of its values."""
        value = self.load(subscripts)
        if self.power is None or not isinstance(value, Expr):
            return value
        exact, holds = (
            each.value if each.value.on_host else Load(each.name, subscripts, each.value.type) for each in self.power
        )
        return Power(value, exact, holds)

    def load(self, subscripts: tuple[Expr, ...]) -> Scalar:
        if self.known is not None:
            return self.known
        numerator = Load(self.name, subscripts, self.type)
        if self.rough is None:
            return over(numerator, self.denominator)
        return Fraction(numerator, self.denominator, Load(self.rough, subscripts, Type.FLOAT))


@dataclass(frozen=True)
class Padded:
    array: Array
    fill: Scalar


@dataclass(frozen=True)
class Group:
    size: Symbol


@dataclass(frozen=True)
class GroupIndex:
    index: Index


@dataclass(frozen=True)
class Choice:
    """The value of a choice param, or a string literal, which has no options."""

    value: str
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Helper:
    definition: ast.FunctionDef


@dataclass(frozen=True)
class Items:
    """A list param, or a tuple."""

    values: tuple[Value, ...]


@dataclass(frozen=True)
class Unsettled:
    """A name to which the branches of an `if` give values that nothing can select between."""


Value: TypeAlias = Scalar | Power | Array | Padded | Group | GroupIndex | Choice | Helper | Items | Unsettled

_DESCRIPTIONS = {
    Array: "a tensor",
    Padded: "a padded tensor",
    Group: "a group of axes",
    GroupIndex: "an index over a group",
    Choice: "a choice",
    Helper: "a helper",
    Items: "a list",
    Fraction: "a fraction",
    Unsettled: "assigned in only one branch of an `if`",
}


def describe(value: Value) -> str:
    if isinstance(value, Power):
        return describe(value.usual)
    if isinstance(value, Expr):
        return {Type.BOOL: "a bool", Type.INT: "an integer"}.get(value.type, "a float")
    return _DESCRIPTIONS[type(value)]


class Sighting(NamedTuple):
    """A read in which an index is the whole subscript of an axis, which suggests the index's extent."""

    extent: Expr
    read: ast.expr
    is_weak: bool = False  # a read through `pad`, or a place in an `argsort`: it counts only if there is no other


@dataclass
class Context:
    """What all the formulas of one op share: the top-level names, the host's checks and the budget of nodes."""

    names: dict[str, Value] = field(default_factory=dict)
    checks: Checks = field(default_factory=Checks)
    groups: frozenset[str] = frozenset()
    callees: frozenset[str] = frozenset()  # the specs in `use`
    reserved: set[str] = field(default_factory=set)  # no name that the compiler makes up may be one of these
    nodes: int = 0
    # Empty except while a definition's extents are being inferred. Then each index without an extent has a list.
    sightings: dict[Expr, list[Sighting]] = field(default_factory=dict)

    def sight(self, subscript: Expr, sighting: Sighting) -> None:
        if subscript in self.sightings:
            self.sightings[subscript].append(sighting)

    def spend(self, nodes: int, at: ast.AST) -> None:
        self.nodes += nodes
        if self.nodes > MAX_NODES:
            raise error_at(at, TOO_MANY_NODES)

    def new_name(self, wanted: str) -> str:
        name = fresh(wanted, self.reserved)
        self.reserved.add(name)
        return name

    def is_group(self, extent: Expr) -> bool:
        return isinstance(extent, Symbol) and extent.name in self.groups


@dataclass(frozen=True)
class Scope:
    """The local names at one place in a formula: indices, and a helper's arguments and variables."""

    context: Context
    local: Mapping[str, Value] = field(default_factory=dict)
    taken: frozenset[str] = frozenset()  # the index names in any local value, those of a helper's callers included
    helpers: tuple[str, ...] = ()  # those being inlined

    @property
    def checks(self) -> Checks:
        return self.context.checks

    def get(self, name: str) -> Value | None:
        return self.local[name] if name in self.local else self.context.names.get(name)

    def bind(self, values: Mapping[str, Value]) -> Scope:
        taken = self.taken.union(*map(_index_names_in, values.values()))
        return replace(self, local={**self.local, **values}, taken=taken)

    def enter(self, name: str, extent: Expr) -> tuple[Scope, Index]:
        """Binds the name to a new index. That is renamed if a local value or a top-level name already uses the name."""
        clashes = name in self.taken or name in self.context.names
        index = Index(fresh(name, self.taken | self.context.reserved) if clashes else name, extent)
        return self.bind({name: GroupIndex(index) if self.context.is_group(extent) else index}), index


def _index_names_in(value: Value) -> frozenset[str]:
    if isinstance(value, Items):
        return frozenset().union(*map(_index_names_in, value.values))
    if isinstance(value, GroupIndex):
        return index_names(value.index)
    if isinstance(value, Power):
        return index_names(value.usual)
    if isinstance(value, Padded):
        return _index_names_in(value.fill)
    return index_names(split(value)[0]) if isinstance(value, Scalar) else frozenset()


@per_node
def index_names(node: Expr) -> frozenset[str]:
    """The names of all indices in the node, free or bound by a reduction."""
    names = {node.name} if isinstance(node, Index) else set()
    for child in node.children:
        names |= index_names(child)
    return frozenset(names)
