"""The running state of a reduction. Each lane keeps its own, and the lanes meet once, at the end."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from codegen.algebra.online import peak_of
from codegen.ir.nodes import (
    FLOAT_ZERO,
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Load,
    Reduce,
    Type,
    args_of,
    eq,
    maximum,
    ne,
    select,
)
from codegen.ir.primitives import apply
from codegen.ir.ranges import ANYTHING
from codegen.ir.reductions import COMBINER, identity, not_empty
from codegen.ir.walk import conjuncts, reductions_in
from codegen.schedule.cluster import Sorted
from codegen.schedule.labels import structure_hash
from codegen.schedule.late import Late
from codegen.tiles.integers import choose, is_wide, widen
from codegen.tiles.kernel import Declare, Sort, TileReduce, Update, Var
from codegen.tiles.values import Scope, Values


def siblings(node: Reduce, pending: Sequence[Reduce], online: bool) -> list[Reduce]:
    """The reductions that can share a pass with `node`: those over the same indices that wait for no more than it."""

    unfinished = frozenset(pending)

    def waits_for(each: Reduce) -> set[Reduce]:
        peak = peak_of(each) if online else None
        return (set(reductions_in(each if peak is None else peak)) & unfinished) - {each, peak}

    allowed = waits_for(node)
    ready = {each: waits for each in pending if each.indices == node.indices and (waits := waits_for(each)) <= allowed}
    awaited = set().union(*ready.values())
    return [each for each in ready if each not in awaited]


def accumulators(
    nodes: Sequence[Reduce], values: Values, scope: Scope, blocks: Mapping[Index, Late], looped: bool
) -> list["Accumulator"]:
    online = {node: peak for node in nodes if looped and (peak := peak_of(node)) is not None and peak in nodes}
    kinds = [(_Online if node in online else Argmax if node.kind == "argmax" else Accumulator, node) for node in nodes]
    return [kind(node, values, scope, blocks, looped) for kind, node in kinds if node not in online.values()]


def sort(node: Sorted, values: Values, scope: Scope, blocks: Mapping[Index, Late]) -> None:
    key, position, places = (values.of(part, scope) for part in (node.key, node.position, node.places))
    both = [replace(node, is_position=is_position) for is_position in (False, True)]
    if node.axis not in blocks:
        scope.known |= dict(zip(both, (key, position), strict=True))
        return
    axes = frozenset(node.free & blocks.keys())
    keys, positions = values.variable("keys", key, axes), values.variable("positions", position, axes)
    scope.body.append(Sort(keys, positions, key, position, scope.mask(node.free), node.axis, places))
    scope.known |= dict(zip(both, (keys, positions), strict=True))


class Accumulator:
    def __init__(self, node: Reduce, values: Values, scope: Scope, blocks: Mapping[Index, Late], looped: bool) -> None:
        self.node, self.values, self.looped = node, values, looped
        self.name = values.labels.get(structure_hash(node), node.kind)
        self.across = frozenset(index for index in node.indices if index in blocks)
        self.kept = frozenset().union(*(_lanes(index, blocks) for index in node.free))
        self.start(scope)

    def declare(
        self, suffix: str, start: Expr, like: Expr, scope: Scope, folded: bool = False, wide: bool | None = None
    ) -> Var:
        var = replace(self.values.variable(f"{self.name}_{suffix}", like, self.kept | self.across, wide), step=1)
        scope.body.append(Declare(var, start, self.across if folded else frozenset()))
        return var

    def collapse(self, wish: str, function: str, value: Expr, scope: Scope) -> Expr:
        if not self.across:
            return self.values.let(wish, value, scope)
        wide = value.type == Type.INT and (is_wide(value) or function in ("add", "mul"))
        value = widen(value) if wide else value
        var = replace(self.values.variable(wish, value, value.free - self.across, wide), step=1)
        var = replace(var, bounds=ANYTHING[Type.INT]) if wide else var
        scope.body.append(TileReduce(var, function, value, self.across))
        return var

    def passing(self, scope: Scope) -> Expr:
        """The mask of the lanes that count."""
        return self.values.condition(conjuncts(self.node.where), frozenset(self.node.indices), scope)

    def start(self, scope: Scope) -> None:
        node, start = self.node, identity(self.node)
        self.state: Expr = TRUE
        if self.looped:
            picks = node.kind in ("max", "min") and isinstance(node.body, Index)
            wide = False if picks and self.values.fits(start) and self.values.fits(node.body) else None
            self.state = self.declare("so_far", start, node, scope, folded=True, wide=wide)

    def add(self, scope: Scope) -> None:
        node = self.node
        value = self.values.of(node.body, scope)
        # A masked read gives 0 already.
        is_masked = (
            node.kind == "sum"
            and node.where is TRUE
            and isinstance(node.body, Load)
            and node.body.free >= set(node.indices)
        )
        passing = TRUE if is_masked else self.passing(scope)
        value = value if passing is TRUE else choose(passing, value, identity(node))
        if isinstance(self.state, Var) and self.looped:
            scope.body.append(Update(self.state, apply(COMBINER[node.kind], self.state, value)))
        else:
            self.state = value

    def finish(self, scope: Scope) -> None:
        scope.known[self.node] = self.collapse(self.name, COMBINER[self.node.kind], self.state, scope)


class Argmax(Accumulator):
    """Each lane keeps its best value and that one's position, and sees its positions in rising order.

    Under a filter, the position is the extent until the lane has seen one. With none it can start at 0, which is the
    answer if no element beats the least value.
    """

    def start(self, scope: Scope) -> None:
        node = self.node
        self.none = self.values.of(node.indices[0].extent, scope)
        self.best = self.declare("best", identity(node), node.body, scope)
        start = ZERO if node.where is TRUE else self.none
        like = select(TRUE, node.indices[0], node.indices[0].extent)
        self.position = self.declare("at", start, like, scope, wide=not self.values.fits(node.indices[0].extent))

    def add(self, scope: Scope) -> None:
        value, best = self.values.of(self.node.body, scope), self.best
        better = ~(value <= best) & eq(best, best) if _may_be_nan(self.node.body) else value > best
        better = better if self.node.where is TRUE else better | eq(self.position, self.none)
        passing = self.passing(scope)
        wins = self.values.let("wins", better if passing is TRUE else passing & better, scope)
        at = self.values.of(self.node.indices[0], scope)
        scope.body += [Update(best, select(wins, value, best)), Update(self.position, select(wins, at, self.position))]

    def finish(self, scope: Scope) -> None:
        first: Expr = self.position
        if self.across:
            tied = eq(self.best, self.collapse(f"{self.name}_top", "max", self.best, scope))
            tied = tied | ne(self.best, self.best) if _may_be_nan(self.node.body) else tied
            first = self.collapse(self.name, "min", select(tied, self.position, self.none), scope)
        if self.node.default is not None:
            first = self.values.let(
                self.name, choose(eq(first, self.none), self.values.of(self.node.default, scope), first), scope
            )
        scope.known[self.node] = first


class _Online(Accumulator):
    """A maximum and its sum in one pass: a lane's total is kept relative to its largest element so far.

    The top starts finite, so an element of -inf adds 0 and needs no test. A lane with a total of 0 has seen no other.
    """

    def start(self, scope: Scope) -> None:
        peak = peak_of(self.node)
        assert peak is not None
        self.peak = peak
        real = self.values.real
        lowest = Const(float(np.finfo(real).min)) if real else Apply("lowest", (FLOAT_ZERO,), Type.FLOAT)
        self.top = self.declare("top", lowest, peak, scope)
        self.total = self.declare("so_far", FLOAT_ZERO, self.node, scope)
        self.any = None if self.node.where is TRUE else self.declare("any", FLOAT_ZERO, self.node, scope)

    def exp(self, exponent: Expr) -> Expr:
        node = Apply("exp", (exponent,), Type.FLOAT)
        return replace(node, function=self.values.spelling(node))

    def add(self, scope: Scope) -> None:
        let, value, passing = self.values.let, self.values.of(self.peak.body, scope), self.passing(scope)
        value = value if passing is TRUE else let("element", select(passing, value, -math.inf), scope)
        ratio = let("smaller", self.exp(-apply("abs", value - self.top)), scope)
        scope.body.append(Update(self.total, select(value > self.top, self.total * ratio + 1, self.total + ratio)))
        scope.body.append(Update(self.top, maximum(self.top, value)))
        if self.any is not None:
            scope.body.append(Update(self.any, select(passing, 1.0, self.any)))

    def finish(self, scope: Scope) -> None:
        tops = self.values.let("tops", select(eq(self.total, 0), -math.inf, self.top), scope)
        top = self.collapse(self.values.labels.get(structure_hash(self.peak), "top"), "max", tops, scope)
        # If every element is -inf this is NaN, as the formula is; only a row with no elements gives 0.
        total = self.collapse(self.name, "add", self.total * self.exp(tops - top), scope)
        has_elements = self.values.of(not_empty(self.node.indices), scope)
        if self.any is not None:
            has_elements = self.collapse(f"{self.name}_any", "add", self.any, scope) > 0
        scope.known[self.peak] = top
        scope.known[self.node] = (
            total if has_elements is TRUE else self.values.let(self.name, select(has_elements, total, 0), scope)
        )


def _may_be_nan(value: Expr) -> bool:
    test, instead, kept = args_of(value, "select") or (TRUE, value, value)
    is_replaced = test is ne(kept, kept) and isinstance(instead, Const) and not math.isnan(instead.value)
    return value.type == Type.FLOAT and not is_replaced


def _lanes(index: Index, blocks: Mapping[Index, Late]) -> frozenset[Index]:
    """The tile axes that a value varies with if it uses this index: a range that varies brings its own."""
    return frozenset([index] if index in blocks else []).union(*(_lanes(each, blocks) for each in index.extent.free))
