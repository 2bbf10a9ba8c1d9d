"""A cluster: the work of one kernel, before it is cut into tiles."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from codegen.algebra.online import peak_of
from codegen.ir.nodes import FLOAT_ZERO, TRUE, Apply, Expr, Index, Load, Reduce, Symbol, Type
from codegen.ir.op import Definition, Loop, Size
from codegen.ir.ranges import Interval, Named, interval
from codegen.ir.recurrences import STRETCH
from codegen.ir.spans import Span
from codegen.ir.walk import Names, find, operands, reductions_in
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.late import Late
from codegen.schedule.memory import Temporary


@dataclass(frozen=True)
class Store:
    """`target = value`, once for each point of `indices`."""

    target: Load
    indices: tuple[Index, ...]
    value: Expr
    where: Expr = TRUE
    atomic: bool = False
    tallied: bool = False  # its atomics go to shared memory first
    adds: bool = False  # to what an earlier kernel has stored in the tensor
    exact: bool = False  # another kernel may compute the value again, and compare
    final: bool = False  # of the totals, where programs may share a reduction but one has it all

    def map(self, change: Callable[[Expr], Expr]) -> Store:
        target = Load(self.target.tensor, tuple(map(change, self.target.subscripts)), self.target.type)
        indices = tuple(index.with_children([change(index.extent)]) for index in self.indices)
        return replace(self, target=target, indices=indices, value=change(self.value), where=change(self.where))


@dataclass(frozen=True)
class Product:
    """Each reduction is `sum(left[m, k] * right[k, n] for k)`, and the cluster's last parallel axes are m and n."""

    m: Index
    n: Index
    ks: tuple[Index, ...]  # several only if each value has a layout of its own
    along_k: tuple[bool, bool]  # whether each factor's smallest stride is along k
    stored_along_m: bool  # whether the result's is along m
    in_vectors: Late  # whether all of their reads are vectors
    dtype: str | Expr  # that the factors are rounded to
    tf32: Late  # whether float32 factors may be cut to that

    @property
    def k(self) -> Index:
        return self.ks[0]


@dataclass(frozen=True)
class Pairs:
    """The kernel computes tiles of pairwise values, over the parallel axis `m` and the axis `n`, mostly a row."""

    m: Index
    n: Index
    tests: tuple[Expr, ...]  # of every reduction along n. They bound its loop, and only tiles at the edges make them.
    span: Span  # of n, where they hold
    solved: tuple[Expr, ...]  # those that hold all over the span
    is_read: Expr  # a test of n alone, which fails where no term passes the `covered` tests
    covered: tuple[Expr, ...]
    dtype: str | Expr | None  # that the factors of its matrix products are rounded to; None if it has none
    tf32: Late
    is_wide: bool  # the widths are too long to hold, and get loops
    column: Index | None = None  # in a filtered product, the parallel axis that takes the place of a width
    afterwards: tuple[Expr, ...] = ()  # tests without n. Rows that fail them go through a whole loop, and are put back.


@dataclass(frozen=True)
class HostLoop:
    """The host's loop `for start in range(0, stop, length)`."""

    start: Symbol
    length: Expr
    stop: Expr
    each_turn: tuple[Size, ...] = ()  # what the host works out in the loop
    before: tuple[Size, ...] = ()  # and before it
    carried: tuple[Load, ...] = ()  # what one turn writes for the next, so that its memory has to be there first


@dataclass(frozen=True, eq=False)
class Carried(Named):
    """A state of the kernel's recurrence, `back` steps ago. Before the first step it is 0."""

    axes: tuple[Expr, ...] = ()
    back: int = 0

    @classmethod
    def of(cls, name: str, kind: Type, axes: tuple[Index, ...], bounds: Interval | None = None) -> Carried:
        return cls(name, kind, bounds or interval(Load(name, (), kind)), 1, axes, 0)

    def at(self, back: int) -> Carried:
        return replace(self, back=back)

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.axes

    def with_children(self, children: Sequence[Expr]) -> Expr:
        return replace(self, axes=tuple(children))


@dataclass(frozen=True)
class State:
    element: Carried
    value: Expr  # it may read the states before it at this step, and any at earlier steps
    reverse: bool
    checkpoint: Load | None  # its value at the step before this one's stretch, if the forward has saved that
    start: Load | None = None  # and at the step before this program's segment, by an earlier kernel's count


@dataclass(frozen=True)
class Recurrence:
    """The kernel takes the steps along its one row, and carries the states in registers."""

    axis: Index
    states: tuple[State, ...]
    reverse: bool  # the order of the stretches
    parts: tuple[tuple[Index, tuple[Index, ...]], ...] = ()  # each numbers the tiles along its axes
    stretch: int = STRETCH  # the steps that are written out, where they are taken one by one
    segment: Index | None = None  # the last parallel axis, if programs share the steps
    length: int = 0  # of a segment

    @property
    def checkpoints(self) -> list[Load]:
        return [load for state in self.states for load in (state.checkpoint, state.start) if load is not None]


@dataclass(frozen=True)
class Phase:
    """Some of the stores of a recurrence whose state is in memory. All threads finish one before the next starts."""

    loops: tuple[tuple[Loop, Index], ...]
    stores: int  # how many
    lengths: tuple[tuple[Index, Expr], ...]  # how much of each row it needs


@dataclass(frozen=True, eq=False)
class Sorted(Expr):
    """The key or the position that stands at this lane once the tile is sorted along the axis, by both."""

    key: Expr
    position: Expr
    axis: Index
    places: Expr  # only so many lanes need be right
    is_position: bool
    run: int  # the tile's length, unless the axis is shorter
    type = Type.INT

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.key, self.position, self.axis, self.places

    def with_children(self, children: Sequence[Expr]) -> Expr:
        key, position, axis, places = children
        assert isinstance(axis, Index)
        return Sorted(key, position, axis, places, self.is_position, self.run)


@dataclass(frozen=True)
class Cluster:
    """The work of one kernel. Programs divide the parallel axes, and each covers the reduced ones, its rows.

    Where a reduction is split among programs, `part` numbers them: each sweeps its share of the `swept` axes and stores
    a partial result at that number. A later kernel combines the parts in a fixed order.
    """

    name: str
    parallel: tuple[Index, ...]
    reduced: tuple[Index, ...]
    stores: tuple[Store, ...]
    members: tuple[str, ...]  # the stages that it computes
    reason: str  # why it is not part of an earlier kernel
    swept: tuple[Index, ...] = ()
    part: Index | None = None
    product: Product | None = None
    when: Expr = TRUE  # in a late variant, other clusters may do its work in the other calls
    pairs: Pairs | None = None
    widths: tuple[Index, ...] = ()  # the short axes that pairwise values are reduced along, or that their sums have
    host_loop: HostLoop | None = None  # the loop that it is launched in
    recurrence: Recurrence | None = None
    phases: tuple[Phase, ...] = ()

    @property
    def has_fixed_axes(self) -> bool:
        """Whether the order along an axis means something, so that none may be split, merged or shared."""
        return bool(self.recurrence or self.phases or self.sort is not None)

    @property
    def keeps_its_indices(self) -> bool:
        """Whether no pass may change the variables of its loops."""
        is_special = self.part is not None or self.pairs is not None or self.has_fixed_axes
        return is_special or any(store.adds for store in self.stores)

    @cached_property
    def sort(self) -> Sorted | None:
        return next(iter(find(Sorted, *self.expressions)), None)

    def map(self, change: Callable[[Expr], Expr]) -> Cluster:
        """Changes what it stores, and its states."""
        recurrence = self.recurrence and replace(
            self.recurrence, states=tuple(replace(s, value=change(s.value)) for s in self.recurrence.states)
        )
        return replace(self, stores=tuple(store.map(change) for store in self.stores), recurrence=recurrence)

    @property
    def axes(self) -> tuple[Index, ...]:
        return (*self.parallel, *self.reduced, *self.widths)

    @property
    def columns(self) -> tuple[Index, ...]:
        """The third axes of its matrix products, beside m and n."""
        return (self.pairs.column,) if self.pairs and self.pairs.column is not None else self.widths

    @property
    def factors(self) -> Product | Pairs | None:
        """Its `product` or `pairs`, which has the type of the factors. None if it multiplies no matrices."""
        return self.pairs if self.pairs and self.pairs.dtype is not None else self.product

    @cached_property
    def totals(self) -> list[Reduce]:
        """The reductions along the rows."""
        return [node for node in self.reductions if not set(node.indices).isdisjoint(self.reduced)]

    @cached_property
    def chain(self) -> Expr | None:
        """The sum of its several products, if that is all it needs of them. They then add to one accumulator."""
        products = set(self.reductions) if self.product and self.part is None else set()
        sums = (node for node in find(Apply, *self.expressions) if set(operands(node, "add")) == products)
        if (total := next(sums, None)) is None or len(operands(total, "add")) != len(products):
            return None
        return None if find(Reduce, *(replace_nodes(each, {total: FLOAT_ZERO}) for each in self.expressions)) else total

    @property
    def grid(self) -> tuple[Index, ...]:
        """The axes whose tiles each get a program."""
        return tuple(index for index in self.parallel if index not in self.swept)

    @cached_property
    def expressions(self) -> list[Expr]:
        stored = [expr for store in self.stores for expr in (*store.target.subscripts, store.where, store.value)]
        if self.recurrence:
            return [*stored, *(state.value for state in self.recurrence.states), *self.recurrence.checkpoints]
        return [*stored, *self.pairs.span, self.pairs.is_read] if self.pairs else stored

    @cached_property
    def reductions(self) -> list[Reduce]:
        return find(Reduce, *self.expressions)

    @cached_property
    def loads(self) -> list[Load]:
        return find(Load, *self.expressions)

    @property
    def stores_along_rows(self) -> bool:
        return any(map(self.is_along_rows, self.stores))

    @cached_property
    def passes_again(self) -> bool:
        """Whether some work along the rows waits for a reduction of them."""
        waiting = [store.value for store in self.stores if self.is_along_rows(store)]
        return any(map(reductions_in, waiting)) or any(len(reductions_in(node)) > 1 for node in self.reductions)

    @cached_property
    def rereads(self) -> bool:
        """As `passes_again`, but a sum that can share the pass of its maximum does not count."""
        waiting = [store.value for store in self.stores if self.is_along_rows(store)]
        later = [
            node
            for node in self.reductions
            if len(reductions_in(node if (peak := peak_of(node)) is None else peak)) > 1
        ]
        return any(map(reductions_in, waiting)) or bool(later)

    def is_along_rows(self, store: Store) -> bool:
        return not set(store.indices).isdisjoint(self.reduced)

    def is_partial(self, store: Store) -> bool:
        """Whether the store leaves a partial result, or stands in for one where there is a single part."""
        return self.part is not None and (self.part in store.target.free or store.final)

    @property
    def needs_whole_rows(self) -> bool:
        """Whether it keeps a partial result for each element of a row in registers, as for a column sum."""
        return any(self.is_partial(store) and not store.target.free.isdisjoint(self.reduced) for store in self.stores)


@dataclass(frozen=True)
class Fused:
    """An op as clusters, in the order of their launches, with the temporaries between them."""

    clusters: tuple[Cluster, ...]
    buffers: Mapping[str, Temporary]
    sources: Mapping[str, Definition]
    labels: Mapping[int, str]
    tensors: frozenset[str]  # the op's, whose names no buffer may take

    def names(self) -> Names:
        """For further buffers."""
        return Names([*self.sources, *self.buffers, *self.tensors])


def takes_one_pass(node: Reduce, rows: tuple[Index, ...]) -> bool:
    """Whether the reduction needs one pass over the rows and leaves one number, so that programs can share it."""
    return node.indices == rows and node.kind != "argmax" and len(reductions_in(node)) == 1
