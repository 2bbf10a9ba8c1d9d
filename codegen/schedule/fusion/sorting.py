"""The kernels of a sort: one sorts runs, and then the host launches one that merges pairs of runs until one is left.

An element is an integer key and its position, which breaks ties. Of each run, only the places that are asked for are
kept, so a few places of a long row cost little more than reading it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from codegen.ir import facts
from codegen.ir.nodes import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Load,
    Reduce,
    Symbol,
    Type,
    ceildiv,
    convert,
    eq,
    maximum,
    minimum,
    select,
)
from codegen.ir.op import Definition, Size
from codegen.ir.primitives import apply
from codegen.ir.ranges import Interval, interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, fresh, substitute
from codegen.schedule.analysis import instructions
from codegen.schedule.cluster import Carried, Cluster, HostLoop, Recurrence, Sorted, State, Store
from codegen.schedule.late import estimate, is_constant
from codegen.schedule.memory import Temporary
from codegen.schedule.variant import Variant

_TILE_RUN = 4096  # where a tile can be sorted as a whole
_FEW_PLACES, _PICKED_RUN = 16, 1024  # so few places are picked one by one, for which shorter runs do better
_DEAR_KEY, _DEAR_RUN = 200, 256  # instructions; a thread has the registers for few such keys
_COUNTED_RUN = 32  # elsewhere each element counts those of its run that come before it


class Sort(NamedTuple):
    clusters: list[Cluster]
    buffers: dict[str, Temporary]
    result: Definition  # the stage itself, as a read of the buffers


def sort_of(stage: Definition, variant: Variant, name: Callable[[str], str]) -> Sort:
    """For a stage whose value is an `argsort` with the stage's last index as its place."""
    sorter = _Sorter(stage, variant, name)
    clusters = [sorter.runs()] if sorter.merges is ZERO else [sorter.runs(), sorter.merge()]
    return Sort([each for each in clusters if each.stores], sorter.buffers(), replace(stage, value=sorter.result()))


class _Sorter:
    """The buffers `keys` and `positions` have two halves. Each merge reads one and writes the other."""

    def __init__(self, stage: Definition, variant: Variant, name: Callable[[str], str]) -> None:
        root = stage.value
        assert isinstance(root, Reduce) and isinstance(root.place, Index)
        self.name, self.root, self.variant, self.rows = stage.name, root, variant, stage.indices[:-1]
        self.length, self.places = root.indices[0].extent, root.place.extent
        are_few = is_constant(self.places) and estimate(self.places) <= _FEW_PLACES
        in_a_tile = (
            _DEAR_RUN if instructions.of_floats(root.body) > _DEAR_KEY else _PICKED_RUN if are_few else _TILE_RUN
        )
        self.run = in_a_tile if variant.free_layouts else _COUNTED_RUN
        self.kept = simplify(minimum(self.places, self.run))  # of each run, which follow each other in the buffers
        self.merges = simplify(_halvings(maximum(ceildiv(self.length, self.run), 1)))
        self.is_long = simplify(self.length > self.run)
        self.keys, self.positions = name(f"{stage.name}_keys"), name(f"{stage.name}_positions")
        self.taken = {each.name for each in find(Index, *stage.expressions)}

    def runs(self) -> Cluster:
        """The kernel that sorts each run: as a tile, or by counting the elements that come before each."""
        (index,), run = self.root.indices, self.run
        # An element that fails the filter has a position past the end, so that it comes last.
        element = _key(self.root, self.variant), simplify(select(self.root.where, index, index + self.length))
        if self.variant.free_layouts:
            ordered = Sorted(*element, index, self.kept, False, run)
            rank, element = index % run, (ordered, replace(ordered, is_position=True))
        else:
            rival, first = Index(fresh("rival", self.taken) + "'", Const(run)), index - index % run
            other = substitute(element[0], {index: first + rival}), substitute(element[1], {index: first + rival})
            rank = Reduce("sum", (rival,), ONE, (first + rival < self.length) & _is_before(other, element))
        stores = self._stores(ZERO, index // run * self.kept + rank, element, (index,), rank < self.places)
        exact = tuple(replace(store, exact=True) for store in stores)
        return Cluster(f"{self.name}_runs", (*self.rows, index), (), exact, (self.name,), "it sorts runs")

    def merge(self) -> Cluster:
        """Each element finds, by a binary search, how many of the other run's come before it."""
        length, places, run = self.length, self.places, self.run
        turn = Symbol(facts.plan_name(f"{self.name}_merge"), least=0, most=40)
        width = Symbol(
            facts.plan_name(f"{self.name}_run"), least=run, most=max(int(interval(length).hi), run), step=run
        )
        number = Index(fresh("run", self.taken), simplify(ceildiv(length, width)))
        place = Index(fresh("place", self.taken), simplify(minimum(width, places)))
        halving = Index(fresh("halving", self.taken), _halvings(place.extent + 1))
        axes, partner = (*self.rows, number, place, halving), number + 1 - 2 * (number % 2)
        found = Carried.of("ahead", Type.INT, axes, Interval(0, interval(width).hi))
        most = simplify(maximum(minimum(place.extent, length - partner * width), 0))
        tried = minimum(found.at(1) + apply("shift_left", ONE, halving.extent - 1 - halving), most)
        own = self._element(turn % 2, number * place.extent + place)
        other = self._element(turn % 2, partner * place.extent + tried - 1)
        if self.root.where is TRUE:  # then the earlier run has the lower positions
            is_first = select(eq(number % 2, 1), other[0] <= own[0], other[0] < own[0])
        else:
            is_first = _is_before(other, own)
        search = State(found, simplify(select(is_first, tried, found.at(1))), False, None)
        where = eq(halving, halving.extent - 1) & (number * width + place < length) & (place + found < places)
        at = number // 2 * minimum(2 * width, places) + place + found
        stores = tuple(replace(store, adds=True) for store in self._stores(1 - turn % 2, at, own, axes[-3:], where))
        loop = HostLoop(turn, ONE, self.merges, (Size(width, apply("shift_left", Const(run), turn)),))
        merge = Cluster(f"{self.name}_merge", axes[:-1], (halving,), stores, (), "it merges pairs of sorted runs")
        return replace(merge, host_loop=loop, recurrence=Recurrence(halving, (search,), False))

    def buffers(self) -> dict[str, Temporary]:
        room = simplify(minimum(ceildiv(self.length, self.run) * self.kept, self.length))
        half = (*(row.extent for row in self.rows), room)
        is_narrow = interval(_key(self.root, self.variant)).within(-(2**31), 2**31 - 1)
        keys = Temporary((simplify(convert(self.is_long, Type.INT) * 2), *half), "int32" if is_narrow else "int64")
        positions = Temporary(
            (simplify(minimum(self.merges + 1, 2)), *half), "int32" if self.variant.narrow else "int64"
        )
        return {self.keys: keys, self.positions: positions}

    def result(self) -> Expr:
        _, position = self._element(self.merges % 2, self.root.place)
        is_filtered = self.root.where is not TRUE
        return simplify(select(position < self.length, position, position - self.length) if is_filtered else position)

    def _element(self, half: Expr, at: Expr) -> tuple[Load, Load]:
        subscripts = (half, *self.rows, at)
        return Load(self.keys, subscripts, Type.INT), Load(self.positions, subscripts, Type.INT)

    def _stores(
        self, half: Expr, at: Expr, pair: tuple[Expr, Expr], axes: tuple[Index, ...], where: Expr
    ) -> list[Store]:
        tests = where & self.is_long, where  # only a later merge reads the keys
        return [
            Store(target, (*self.rows, *axes), value, test).map(simplify)
            for target, value, test in zip(self._element(half, at), pair, tests, strict=True)
            if simplify(test) is not FALSE
        ]


def _halvings(count: Expr) -> Expr:
    """How many halvings bring a positive count down to 1."""
    return simplify(Apply("bit_length", (count - 1,), Type.INT))


def _key(sort: Reduce, variant: Variant) -> Expr:
    """An integer that rises from place to place. An element that fails the filter has the last."""
    if sort.body.on_host:
        return simplify(select(sort.where, 0, 1))
    if sort.body.type == Type.INT:
        ends = [int(min(max(end, -(2**63)), 2**63 - 1)) for end in interval(sort.body)]
        key = select(sort.where, sort.body, ends[not sort.descending])
    else:
        value = select(sort.where, sort.body, -math.inf if sort.descending else math.nan)
        if isinstance(value := simplify(value), Const):
            return ZERO
        key = Apply("short_ordinal" if variant.real == "float32" else "ordinal", (value,), Type.INT)
    return simplify(-1 - key if sort.descending else key)


def _is_before(a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Expr:
    return (a[0] < b[0]) | (eq(a[0], b[0]) & (a[1] < b[1]))
