"""An op: tensors, host checks and definitions, with every choice made and every helper and `use` inlined."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

from codegen.errors import Location
from codegen.ir import facts
from codegen.ir.nodes import TRUE, Expr, Index, Load, Number, Symbol, Type
from codegen.ir.walk import find, loads_in, reductions_in, rename_tensors, rewrite, substitute, tensors_read


@dataclass(frozen=True)
class Tensor:
    """An input or output. A group `*B` is one axis, whose extent is the symbol `B`: the product of its sizes."""

    name: str
    dtype: str  # as declared: float, int, any, wide, dtype(x), or one of dtypes.DTYPES
    shape: tuple[Expr, ...]
    type: Type
    default: Number | None = None  # what an optional input reads as when it is left out
    like: str | None = None  # the input whose axis order a gradient takes
    saved: bool = False  # written by the forward for the backward alone, in the axis order of an output of its shape
    order_of: tuple[Expr, ...] = ()  # the shape that stands for its own in that, as a state's does for its checkpoints
    upstream: bool = False  # the gradient of an output


@dataclass(frozen=True)
class Size:
    """A derived size."""

    symbol: Symbol
    value: Expr


@dataclass(frozen=True)
class Requirement:
    """A call that breaks the condition is refused with the message and the values of the condition's symbols."""

    condition: Expr
    message: str


@dataclass(frozen=True)
class Scatter:
    """`for indices: if where: target[subscripts] += value`. Elements that fall outside the target are dropped."""

    indices: tuple[Index, ...]
    subscripts: tuple[Expr, ...]
    value: Expr
    where: Expr = TRUE
    distinct: bool = False  # no two of its elements have one target

    @property
    def is_picked(self) -> bool:
        """Whether data picks the whole place, as it does a histogram's bin."""
        moving = [each for each in self.subscripts if each.free]
        return bool(moving) and all(map(tensors_read, moving)) and not self.distinct

    def map(self, change: Callable[[Expr], Expr]) -> Scatter:
        indices = tuple(index.with_children([change(index.extent)]) for index in self.indices)
        subscripts = tuple(map(change, self.subscripts))
        return Scatter(indices, subscripts, change(self.value), change(self.where), self.distinct)


@dataclass(frozen=True)
class Loop:
    """A `for` around definitions. Neighbours with equal loops share them, and take each step together."""

    name: str
    index: str  # the name of the definitions' index that counts the steps
    reverse: bool


@dataclass(frozen=True)
class Definition:
    """`name[indices] = value`, then the scatters. The indices are distinct, and their extents are host expressions."""

    name: str
    indices: tuple[Index, ...]
    value: Expr
    scatters: tuple[Scatter, ...] = ()
    where: Location | None = field(default=None, compare=False)
    loops: tuple[Loop, ...] = ()  # outermost first. Inside them it may read itself and later ones, at earlier steps.
    is_stored: bool = False  # it is never inlined, though it may be pointwise

    @property
    def steps(self) -> tuple[Index, ...]:
        """The index of each loop."""
        return tuple(index for loop in self.loops for index in self.indices if index.name == loop.index)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(index.extent for index in self.indices)

    @property
    def element(self) -> Load:
        return Load(self.name, self.indices, self.value.type)

    @property
    def expressions(self) -> list[Expr]:
        scattered = [e for s in self.scatters for e in (*s.indices, *s.subscripts, s.value, s.where)]
        return [*self.indices, self.value, *scattered]

    def map(self, change: Callable[[Expr], Expr]) -> Definition:
        indices = tuple(index.with_children([change(index.extent)]) for index in self.indices)
        scatters = tuple(scatter.map(change) for scatter in self.scatters)
        return replace(self, indices=indices, value=change(self.value), scatters=scatters)


def expressions_of(definitions: Iterable[Definition]) -> list[Expr]:
    return [expr for definition in definitions for expr in definition.expressions]


def written_out(expr: Expr, definitions: Mapping[str, Definition]) -> Expr:
    """The expression with these definitions inlined. They have no scatters."""

    def inline(node: Expr) -> Expr:
        if isinstance(node, Load) and (known := definitions.get(node.tensor)):
            return substitute(known.value, dict(zip(known.indices, node.subscripts, strict=True)))
        return node

    return rewrite(expr, inline)


def integers_of(definitions: Iterable[Definition]) -> dict[str, Definition]:
    """The pointwise integer definitions, written out."""
    found: dict[str, Definition] = {}
    for each in definitions:
        if each.value.type == Type.INT and not (each.scatters or each.loops) and not reductions_in(each.value):
            found[each.name] = replace(each, value=written_out(each.value, found))
    return found


def positions_of(definitions: Iterable[Definition]) -> dict[str, Definition]:
    """The integer definitions that are made of indices, sizes and params alone, written out."""
    return {name: each for name, each in integers_of(definitions).items() if not loads_in(each.value)}


@dataclass(frozen=True)
class WrittenCall:
    """The written backward of a spec that the forward calls. It may read the forward's definitions."""

    # For each float result of the call, the definition that stands for its gradient. That is 0 until autodiff knows it.
    upstream: Mapping[str, str]
    # The callee reads each input that it has a gradient for through a copy. For each copy, that gradient.
    gradients: Mapping[str, str]
    definitions: tuple[Definition, ...]


@dataclass(frozen=True)
class Checkpoint:
    """An input that has a state of a recurrence at the last step of each stretch but the last."""

    tensor: str
    period: int


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]  # each is the definition of that name, with the same shape and type
    definitions: tuple[Definition, ...]  # in order of use
    checks: tuple[Size | Requirement, ...] = ()  # the host runs them in order, once the inputs have given their sizes
    groups: frozenset[str] = frozenset()  # the sizes that stand for `*B`
    ordered: frozenset[str] = frozenset()  # the groups whose index has to count row-major
    differentiable: tuple[str, ...] = ()  # the inputs that have a gradient
    written_backward: tuple[Definition, ...] = ()  # may read `d_<output>` and all of the forward's definitions
    inplace: Mapping[str, str] = field(default_factory=dict)  # output: input
    static: frozenset[str] = frozenset()  # symbol names, so `stride[0]` and `stride[1]` for `stride`
    structural: frozenset[str] = frozenset()  # those of them that the compiler chose
    layouts: Mapping[str, Mapping[str, tuple[int, ...]]] = field(default_factory=dict)  # axes, outermost first
    precision: str = "exact"
    written_calls: tuple[WrittenCall, ...] = ()
    pairwise: frozenset[str] = frozenset()  # definitions that are never saved, and that kernels may compute again
    checkpoints: Mapping[str, Checkpoint] = field(default_factory=dict)  # by state
    always_double: bool = False  # the spec asks for float64, so every pass computes in it, whatever the inputs are

    @property
    def all_definitions(self) -> tuple[Definition, ...]:
        """Those of the forward, and those of every written backward."""
        called = (definition for call in self.written_calls for definition in call.definitions)
        return (*self.definitions, *self.written_backward, *called)

    def map(self, change: Callable[[Expr], Expr]) -> Op:
        """Changes every shape and every formula."""

        def tensors(some: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(replace(each, shape=tuple(map(change, each.shape))) for each in some)

        def formula(some: tuple[Definition, ...]) -> tuple[Definition, ...]:
            return tuple(each.map(change) for each in some)

        return replace(
            self,
            inputs=tensors(self.inputs),
            outputs=tensors(self.outputs),
            definitions=formula(self.definitions),
            written_backward=formula(self.written_backward),
            written_calls=tuple(replace(call, definitions=formula(call.definitions)) for call in self.written_calls),
        )

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in (*self.inputs, *self.outputs)}

    @cached_property
    def derived_sizes(self) -> list[Size]:
        return [check for check in self.checks if isinstance(check, Size)]

    @cached_property
    def dtype_codes(self) -> list[Symbol]:
        """The symbols for the dtypes of those inputs that a `cast` names."""
        symbols = find(Symbol, *expressions_of(self.all_definitions))
        return [symbol for symbol in symbols if facts.tensor_of_code(symbol)]

    @property
    def is_backward(self) -> bool:
        return any(tensor.upstream for tensor in self.inputs)

    @property
    def forward_inputs(self) -> set[str]:
        """The inputs that the user passed: not the upstream gradients, and not what the forward saved."""
        return {tensor.name for tensor in self.inputs if not (tensor.saved or tensor.upstream)}

    @property
    def forward_tensors(self) -> list[Tensor]:
        """Its tensors without the gradients and the saved values."""
        return [each for each in self.tensors.values() if not (each.saved or each.upstream or each.like)]

    def real(self, dtypes: Mapping[str, str | None]) -> str:
        """The type of the arithmetic. A backward has its forward's, even where an output is wider."""
        is_double = any(dtypes.get(tensor.name) == "float64" for tensor in self.inputs if not tensor.upstream)
        return "float64" if is_double or self.always_double else "float32"

    def model_for(self, shape: Sequence[Expr]) -> Tensor | None:
        """The tensor whose order in memory an image-like value takes, such as channels last: it has the same batch."""
        tensors = [
            each for each in (*self.outputs, *self.inputs) if len(each.shape) == len(shape) > 3 and not each.saved
        ]
        batch = {symbol.name for symbol in find(Symbol, *shape[:1])}
        alike = (each for each in tensors if batch and batch == {s.name for s in find(Symbol, each.shape[0])})
        return next(alike, None)

    def group_of(self, extent: Expr) -> str | None:
        return extent.name if isinstance(extent, Symbol) and extent.name in self.groups else None


def blocks_of(definitions: Iterable[Definition], depth: int = 0) -> list[tuple[Definition, ...]]:
    """Groups neighbours that share a loop at that depth. Any other definition is a group of its own."""
    runs = groupby(definitions, lambda each: each.loops[depth] if len(each.loops) > depth else each.name)
    return [tuple(run) for _, run in runs]


def in_rounds(definitions: Iterable[Definition]) -> list[Definition]:
    """The definitions with each recurrence repeated, so that one sweep over them reaches a fixed point."""
    return [each for block in blocks_of(definitions) for each in block * len(block)]


def needed_for(names: Iterable[str], definitions: Sequence[Definition]) -> tuple[Definition, ...]:
    """The definitions that the named ones read, directly or not, in their order."""
    wanted, kept = set(names), set()
    for definition in reversed(in_rounds(definitions)):
        if definition.name in wanted:
            wanted |= tensors_read(*definition.expressions)
            kept.add(id(definition))
    return tuple(each for each in definitions if id(each) in kept)


def renamed(definitions: Iterable[Definition], names: Mapping[str, str]) -> tuple[Definition, ...]:
    """With new names for the tensors that they define and for those that they read."""
    moved = (each.map(lambda expr: rename_tensors(expr, names)) for each in definitions)
    return tuple(replace(each, name=names.get(each.name, each.name)) for each in moved)
