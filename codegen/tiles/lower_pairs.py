"""The loops of a kernel of pairwise values: one over the tiles in which every term counts, and one over the edges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from codegen.ir.nodes import TRUE, ZERO, Const, Expr, Index, Reduce, args_of, lift, maximum, minimum, select
from codegen.ir.ranges import Interval, interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, conjuncts, reductions_in
from codegen.schedule.cluster import Pairs, Store
from codegen.schedule.late import is_one
from codegen.schedule.memory import quotient
from codegen.schedule.pairing import always_moves
from codegen.schedule.recomputing import pair_sums
from codegen.schedule.split import tile_count
from codegen.tiles.accumulators import Accumulator
from codegen.tiles.integers import is_wide
from codegen.tiles.kernel import Branch, Collapse, Let, Loop, Var
from codegen.tiles.lower import Lowering, Visit
from codegen.tiles.pairs import pair_accumulators
from codegen.tiles.values import Scope


class PairLowering(Lowering):
    @property
    def pairs(self) -> Pairs:
        assert self.cluster.pairs
        return self.cluster.pairs

    def _digits(self, indices: Sequence[Index], number: Expr, scope: Scope) -> list[Expr]:
        """Where a mask gives the last tiles of m the most work, or the first, those start first."""
        m, (start, stop, *_) = self.pairs.m, self.pairs.span
        if not indices or indices[-1] is not m or m not in start.free | stop.free:
            return super()._digits(indices, number, scope)
        tiles = self.values.of(tile_count([m], self.tiling), scope, f"{m.name}_tiles")
        batch, tile = ZERO, number
        if others := indices[:-1]:
            count = self.values.of(simplify(tile_count(others, self.tiling)), scope, "batch_count")
            batch, tile = self._in_bands(number, count, tiles, scope)
        return [*super()._digits(others, batch, scope), self._narrow("tile", tiles - 1 - tile, scope) if always_moves(stop, m) else tile]

    def _program(self, scope: Scope) -> None:
        """A kernel that may be alone with its rows stores either its results or its parts."""
        finals = [store for store in self.cluster.stores if store.final]
        if not finals or len(self.whole) < len(self.cluster.widths):
            self._store(self.cluster.stores, scope)
            return
        assert self.cluster.part is not None
        partials = [store for store in self.cluster.stores if not store.final]
        for store in partials:
            self.values.of(store.value, scope)
        # Scopes that bind nothing hold no values, so these take over the indices.
        arms = [Scope(scope, dict(scope.masks), dict(scope.known)) for _ in range(2)]
        for arm, stores in zip(arms, (partials, finals), strict=True):
            plain = [replace(s, where=all_of(t for t in conjuncts(s.where) if not t.on_host)) for s in stores]
            self._store(plain, arm)
        is_shared = self.values.of(self.cluster.part.extent > 1, scope, "is_shared")
        scope.body.append(Branch(is_shared, *(tuple(arm.body) for arm in arms)))

    def _reduce(self, node: Reduce, scope: Scope) -> None:
        if node not in self.cluster.totals:
            super()._reduce(node, scope) if node.indices[0] not in self.cluster.widths else self._along_a_width(node, scope)
            return
        # All that can be computed here share the pass. One that lacks a width with a loop is done before that loop.
        for inner in reductions_in(node):
            if inner in self.cluster.totals and scope.home(inner.free) is not scope:
                self.values.of(inner, scope)
        group = [each for each in self.cluster.totals if scope.binds(each.free) and scope.home(each.free) is scope]
        running = self._accumulators([each for each in group if each not in scope.known], scope, looped=True)

        def add(inner: Scope) -> None:
            self._long_sums_first([each.node.body for each in running], inner)
            for each in running:
                each.add(inner)

        others = [index for index in node.indices if index is not self.pairs.n]
        self._over(others, scope, add if len(others) == len(node.indices) else partial(self._along_n, add))
        self._finish(running, scope)

    def _write(self, stores: Sequence[Store], scope: Scope) -> None:
        self._long_sums_first([store.value for store in stores if not self.cluster.rows], scope)
        super()._write(stores, scope)

    def _long_sums_first(self, roots: Sequence[Expr], scope: Scope) -> None:
        """Any tile that was made before their loops would hold its registers all through them."""
        for node in (node for root in roots for node in pair_sums(root) if self.pairs.is_wide):
            self.values.of(node, scope)

    def _along_a_width(self, node: Reduce, scope: Scope) -> None:
        (total,) = self._accumulators([node], scope, looped=node.indices[0] not in self.whole)
        self._over(node.indices, scope, total.add)
        total.finish(scope)

    def _accumulators(self, nodes: Sequence[Reduce], scope: Scope, looped: bool) -> Sequence[Accumulator]:
        return pair_accumulators(nodes, self.cluster, self.values, scope, self.blocks, looped)

    def _along_n(self, visit: Visit, scope: Scope) -> None:
        values, n = self.values, self.pairs.n
        block, length = lift(self.blocks.get(n, 1)), values.of(n.extent, scope)
        rows = {end: self._for_each_row(end, scope) for end in self.pairs.span}
        starts, stops, sure_starts, sure_stops = (rows[end] for end in self.pairs.span)

        def named(word: str, value: Expr) -> Expr:
            return self._bound(f"{n.name}_{word}", value, scope)

        def over_rows(word: str, value: Expr, function: str) -> Expr:
            return self._over_rows(f"{n.name}_{word}", value, function, scope)

        whole_start = over_rows("sure_start", sure_starts, "max")
        whole_start = ZERO if whole_start is ZERO else named("whole_start", quotient(whole_start + block - 1, block) * block)
        whole_stop = quotient(over_rows("sure_stop", sure_stops, "min"), block) * block
        whole_stop = named("whole_stop", whole_stop if whole_start is ZERO else maximum(whole_stop, whole_start))
        inner, counter = Scope(scope, given=self.pairs.tests), self._counter(f"{n.name}_start", length, block)
        self._bind(n, counter, inner, masked=False)
        self._loop(counter, whole_start, whole_stop, visit, inner)

        values.suffix = "_edge"
        inner, counter = Scope(scope), self._counter(f"{n.name}_start", length, block)
        if whole_start is ZERO:
            first, start, stop = counter, whole_stop, over_rows("stop", stops, "max")
        else:
            # One loop takes the tiles before the whole ones and those after them.
            has_terms, gap = starts < stops, named("gap", whole_stop - whole_start)
            start = quotient(over_rows("first", select(has_terms, starts, length), "min"), block) * block
            stop = over_rows("stop", select(has_terms, stops, 0), "max") - gap
            first = self._bound(f"{n.name}_first", select(counter < whole_start, counter, counter + gap), inner)
        self._bind(n, first, inner)
        inner.masks[n] = values.condition(conjuncts(self.pairs.is_read), frozenset([n]), inner)
        lanes, inner.given = inner.known[n], self.pairs.solved
        inner.edge = values.let("within", all_of([TRUE if starts is ZERO else lanes >= starts, lanes < stops]), inner)
        self._loop(counter, start, stop, visit, inner)
        values.suffix = ""

    def _loop(self, counter: Var, start: Expr, stop: Expr, visit: Visit, inner: Scope) -> None:
        """Programs that share it take its turns in turn."""
        assert inner.parent
        visit(inner)
        step = block = lift(self.blocks.get(self.pairs.n, 1))
        if (part := self.cluster.part) is not None:
            start, step = start + self.values.of(part, inner) * block, self.values.of(part.extent, inner) * block
        inner.parent.body.append(Loop(counter, start, stop, step, tuple(inner.body)))

    def _for_each_row(self, end: Expr, scope: Scope) -> Expr:
        """One end of the span, within n's axis."""
        n = self.pairs.n
        found = self.values.of(simplify(minimum(maximum(end, 0), n.extent)), scope, f"{n.name}_bound")
        return self._bound(f"{n.name}_bound", found, scope) if is_wide(found) else found

    def _over_rows(self, wish: str, value: Expr, function: str, scope: Scope) -> Expr:
        """The least or the greatest of a position along n, over the tile's rows."""
        n, values = self.pairs.n, self.values
        if not value.free:
            return value
        if (real := scope.mask(frozenset([self.pairs.m]))) is not TRUE:
            value = select(real, value, ZERO if function == "max" else values.of(n.extent, scope))
        var = replace(values.variable(wish, n, frozenset(), wide=not values.fits(n.extent)), step=1)
        scope.body.append(Collapse(var, function, value, value.free))
        return var

    def _bound(self, wish: str, value: Expr, scope: Scope) -> Var:
        """A variable for a position along n, which is as narrow as n is."""
        n = self.pairs.n
        var = self.values.variable(wish, value, wide=not self.values.fits(n.extent))
        var = replace(var, bounds=Interval(0, interval(n.extent).hi if var.wide else 2**30))
        scope.body.append(Let(var, value))
        return var
