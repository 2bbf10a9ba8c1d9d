"""The kernels of a sort: one sorts runs, and then the host launches one that merges pairs of runs until one is left.

An element is an integer key and its position, which breaks ties. Of each run, only the places that are asked for are
kept, so a few places of a long row cost little more than reading it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from codegen.ir.nodes import (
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
from codegen.schedule.cluster import Carried, Chunks, Cluster, Recurrence, Sorted, State, Store
from codegen.schedule.late import estimate, is_constant
from codegen.schedule.memory import Temporary
from codegen.schedule.variant import Variant

_TILE_RUN = 4096  # where a tile can be sorted as a whole
_FEW_PLACES = 16  # are picked one by one, for which shorter runs do better
_COUNTED_RUN = 32  # elsewhere each element counts those of its run that come before it


class Sort(NamedTuple):
    clusters: list[Cluster]
    buffers: dict[str, Temporary]
    result: Definition  # the stage itself, as a read of the buffers


def sort_of(stage: Definition, variant: Variant, name: Callable[[str], str]) -> Sort:
    root = stage.value
    assert isinstance(root, Reduce) and isinstance(root.place, Index)
    (index,), rows, places = root.indices, stage.indices[:-1], root.place.extent
    are_few = is_constant(places) and estimate(places) <= _FEW_PLACES
    length, run = index.extent, (min(_TILE_RUN, 1024) if are_few else _TILE_RUN) if variant.layouts else _COUNTED_RUN
    kept = simplify(minimum(places, run))  # of each run, which follow each other in the buffers
    taken = {each.name for each in find(Index, *stage.expressions)}
    keys, positions = name(f"{stage.name}_keys"), name(f"{stage.name}_positions")
    merges = simplify(_halvings(maximum(ceildiv(length, run), 1)))
    is_long = simplify(length > run)
    is_narrow = interval(key := _key(root, variant)).within(-(2**31), 2**31 - 1)

    def stores(side: Expr, at: Expr, pair: tuple[Expr, Expr], axes: tuple[Index, ...], where: Expr) -> list[Store]:
        """Only a later merge reads the keys."""
        subscripts, tests = (side, *rows, at), (where & is_long, where)
        return [
            Store(Load(tensor, subscripts, Type.INT), (*rows, *axes), value, test).map(simplify)
            for tensor, value, test in zip((keys, positions), pair, tests, strict=True)
            if simplify(test) is not Const(False)
        ]

    element = key, simplify(select(root.where, index, index + length))
    if variant.layouts:
        ordered = Sorted(*element, index, kept, False, run)
        made = stores(
            ZERO,
            index // run * kept + index % run,
            (ordered, replace(ordered, is_position=True)),
            (index,),
            index % run < places,
        )
    else:
        rival, first = Index(fresh("rival", taken) + "'", Const(run)), index - index % run
        other = substitute(element[0], {index: first + rival}), substitute(element[1], {index: first + rival})
        rank = Reduce("sum", (rival,), ONE, (first + rival < length) & _is_before(other, element))
        made = stores(ZERO, index // run * kept + rank, element, (index,), rank < places)
    made = [replace(store, exact=True) for store in made]
    clusters = [Cluster(f"{stage.name}_runs", (*rows, index), (), tuple(made), (stage.name,), "it sorts runs")]

    if merges is not ZERO:
        turn = Symbol(f"{stage.name}_merge ", least=0, most=40)
        width = Symbol(f"{stage.name}_run ", least=run, most=max(int(interval(length).hi), run), step=run)
        number = Index(fresh("run", taken), simplify(ceildiv(length, width)))
        place = Index(fresh("place", taken), simplify(minimum(width, places)))
        halving = Index(fresh("halving", taken), _halvings(place.extent + 1))
        axes, partner = (*rows, number, place, halving), number + 1 - 2 * (number % 2)

        def read(at: Expr) -> tuple[Expr, Expr]:
            return Load(keys, (turn % 2, *rows, at), Type.INT), Load(positions, (turn % 2, *rows, at), Type.INT)

        # A binary search for how many elements of the other run come first.
        own, found = (
            read(number * place.extent + place),
            Carried.of("ahead", Type.INT, axes, Interval(0, interval(width).hi)),
        )
        most = simplify(maximum(minimum(place.extent, length - partner * width), 0))
        tried = minimum(found.at(1) + apply("shift_left", ONE, halving.extent - 1 - halving), most)
        other, wins_ties = read(partner * place.extent + tried - 1), eq(number % 2, 1)
        is_first = (
            _is_before(other, own)
            if root.where is not TRUE
            else select(wins_ties, other[0] <= own[0], other[0] < own[0])
        )
        search = State(found, simplify(select(is_first, tried, found.at(1))), False, None)
        where = eq(halving, halving.extent - 1) & (number * width + place < length) & (place + found < places)
        made = stores(1 - turn % 2, number // 2 * minimum(2 * width, places) + place + found, own, axes[-3:], where)
        made = [replace(store, adds=True) for store in made]
        loop = Chunks(turn, ONE, merges, (Size(width, apply("shift_left", Const(run), turn)),))
        reason, recurrence = "it merges pairs of sorted runs", Recurrence(halving, (search,), False, ())
        merge = Cluster(f"{stage.name}_merge", axes[:-1], (halving,), tuple(made), (), reason, chunks=loop)
        clusters.append(replace(merge, recurrence=recurrence))

    room = simplify(minimum(ceildiv(length, run) * kept, length))
    shape = (simplify(minimum(merges + 1, 2)), *(row.extent for row in rows), room)
    buffers = {
        keys: Temporary((simplify(convert(is_long, Type.INT) * 2), *shape[1:]), "int32" if is_narrow else "int64"),
        positions: Temporary(shape, "int32" if variant.narrow else "int64"),
    }
    position: Expr = Load(positions, (merges % 2, *rows, root.place), Type.INT)
    position = position if root.where is TRUE else select(position < length, position, position - length)
    return Sort(clusters, buffers, replace(stage, value=simplify(position)))


def _halvings(count: Expr) -> Expr:
    """That bring a positive count down to 1."""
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
        key = Apply("short_ordinal" if variant.real == "float32" else "ordinal", (value,), Type.INT)
    return simplify(-1 - key if sort.descending else key)


def _is_before(a: tuple[Expr, Expr], b: tuple[Expr, Expr]) -> Expr:
    return (a[0] < b[0]) | (eq(a[0], b[0]) & (a[1] < b[1]))
