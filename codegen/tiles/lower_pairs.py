"""The loops of a kernel of pairwise values: one over the tiles in which every term counts, and one over the edges."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from codegen.ir.nodes import ONE, TRUE, ZERO, Apply, Const, Expr, Index, Reduce, Type, lift, maximum, minimum, select
from codegen.ir.ranges import Interval, divisor, interval
from codegen.ir.simplify import simplify
from codegen.ir.spans import Span, intersection, span_of
from codegen.ir.walk import all_of, conjuncts, reductions_in
from codegen.schedule.analysis.recomputing import always_moves, pair_sums
from codegen.schedule.cluster import Pairs, Store
from codegen.schedule.memory import quotient
from codegen.schedule.shaping.split import tile_count
from codegen.tiles.accumulators import Accumulator
from codegen.tiles.integers import is_wide
from codegen.tiles.kernel import Branch, Let, Loop, TileReduce, Update, Var
from codegen.tiles.lower import Lowering, Visit
from codegen.tiles.pairs import Total, pair_accumulators
from codegen.tiles.values import Scope


class PairLowering(Lowering):
    @property
    def pairs(self) -> Pairs:
        assert self.cluster.pairs
        return self.cluster.pairs

    def _digits(self, indices: Sequence[Index], number: Expr, scope: Scope) -> list[Expr]:
        """Which tile has that number. Where a mask gives some tiles of m the most work, those start first."""
        m, (start, stop, *_) = self.pairs.m, self.pairs.span
        if not indices or indices[-1] is not m or m not in start.free | stop.free:
            return super()._digits(indices, number, scope)
        tiles = self.values.of(tile_count([m], self.tiling), scope, f"{m.name}_tiles")
        batch: Expr = ZERO
        tile = number
        if others := indices[:-1]:
            count = self.values.of(simplify(tile_count(others, self.tiling)), scope, "batch_count")
            batch, tile = self._in_bands(number, count, tiles, scope)
        return [
            *super()._digits(others, batch, scope),
            self._narrow("tile", tiles - 1 - tile, scope) if always_moves(stop, m) else tile,
        ]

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
            if node.indices[0] in self.cluster.widths:
                self._along_a_width(node, scope)
            else:
                super()._reduce(node, scope)
            return
        # All that can be computed here share the pass. One that lacks a width with a loop is done before that loop.
        for inner in reductions_in(node):
            if inner in self.cluster.totals and scope.home(inner.free) is not scope:
                self.values.of(inner, scope)
        group = [each for each in self.cluster.totals if scope.binds(each.free) and scope.home(each.free) is scope]
        running = self._accumulators([each for each in group if each not in scope.known], scope, looped=True)

        others = [index for index in node.indices if index is not self.pairs.n]
        visit = self._add if len(others) == len(node.indices) else self._along_n
        if len(others) == 1 and (spans := self._choices(others[0])):
            self._over_choices(others[0], intersection(spans, others[0]), partial(visit, running), scope)
        elif others and others[0] in self.cluster.swept:
            turn, stop = Scope(scope), self.values.of(others[0].extent, scope)
            self._bind(others[0], counter := self._counter(others[0].name, stop, 1), turn)
            rest = partial(self._over, others[1:], visit=partial(visit, running))
            self._loop(others[0], counter, ZERO, stop, rest, turn)
        else:
            self._over(others, scope, partial(visit, running))
        self._finish(running, scope)

    def _add(self, running: Sequence[Accumulator], scope: Scope) -> None:
        self._long_sums_first([each.node.body for each in running], scope)
        for each in running:
            each.add(scope)

    def _choices(self, index: Index) -> list[Span]:
        tests = [test for test in self.pairs.afterwards if index in test.free and index not in self.blocks]
        return [span for test in tests if (span := span_of(test, index))]

    def _over_choices(self, index: Index, span: Span, visit: Visit, scope: Scope) -> None:
        """A loop over the choices, from the least that a row of the tile makes to the greatest."""
        starts, stops = (self._for_each_row(index, end, scope) for end in span[:2])
        length = self.values.of(index.extent, scope)
        start = self._over_rows(index, "first", select(starts < stops, starts, length), "min", scope)
        stop = self._over_rows(index, "stop", select(starts < stops, stops, 0), "max", scope)
        inner, counter = Scope(scope), self._counter(index.name, length, 1)
        self._bind(index, counter, inner)
        visit(inner)
        scope.body.append(Loop(counter, start, stop, ONE, tuple(inner.body)))

    def _write(self, stores: Sequence[Store], scope: Scope) -> None:
        self._long_sums_first([store.value for store in stores if not self.cluster.reduced], scope)
        super()._write(stores, scope)

    def _long_sums_first(self, roots: Sequence[Expr], scope: Scope) -> None:
        """Computes the sums along long widths. A tile made before their loops would hold registers all through them."""
        for node in (node for root in roots for node in pair_sums(root) if self.pairs.is_wide):
            self.values.of(node, scope)

    def _along_a_width(self, node: Reduce, scope: Scope) -> None:
        (total,) = self._accumulators([node], scope, looped=node.indices[0] not in self.whole)
        self._over(node.indices, scope, total.add)
        total.finish(scope)

    def _accumulators(self, nodes: Sequence[Reduce], scope: Scope, looped: bool) -> Sequence[Accumulator]:
        return pair_accumulators(nodes, self.cluster, self.values, scope, self.blocks, looped)

    def _along_n(self, running: Sequence[Accumulator], scope: Scope) -> None:
        """The loop over the tiles that need no mask, and then the loop over those at the edges."""
        values, n, visit = self.values, self.pairs.n, partial(self._add, running)
        block, length = lift(self.blocks.get(n, 1)), values.of(n.extent, scope)
        rows = {end: self._for_each_row(n, end, scope) for end in self.pairs.span}
        starts, stops, sure_starts, sure_stops = (rows[end] for end in self.pairs.span)

        def named(word: str, value: Expr) -> Expr:
            return self._bound(n, word, value, scope)

        def over_rows(word: str, value: Expr, function: str) -> Expr:
            return self._over_rows(n, word, value, function, scope)

        whole_start = over_rows("sure_start", sure_starts, "max")
        whole_start = (
            ZERO if whole_start is ZERO else named("whole_start", quotient(whole_start + block - 1, block) * block)
        )
        whole_stop = over_rows("sure_stop", sure_stops, "min")
        whole_stop = minimum(whole_stop, over_rows("stop", stops, "max")) if self.pairs.afterwards else whole_stop
        whole_stop = quotient(whole_stop, block) * block
        whole_stop = named("whole_stop", whole_stop if whole_start is ZERO else maximum(whole_stop, whole_start))
        inner, counter = Scope(scope, given=self.pairs.tests), self._counter(f"{n.name}_start", length, block)
        self._bind(n, counter, inner, masked=False)
        with self._only_where(self.pairs.afterwards, running, scope):
            self._loop(n, counter, whole_start, whole_stop, visit, inner)

        others = [test for test in self.pairs.tests if test not in self.pairs.afterwards]
        is_uniform = all(test.free.isdisjoint((self.pairs.m, n)) for test in others)
        if is_uniform and isinstance(block, Const) and divisor(n.extent) % int(block.value) == 0:
            return
        values.suffix = "_edge"
        inner, counter = Scope(scope), self._counter(f"{n.name}_start", length, block)
        if whole_start is ZERO:
            first, start, stop = counter, whole_stop, over_rows("stop", stops, "max")
        else:
            # One loop takes the tiles before the whole ones and those after them.
            has_terms, gap = starts < stops, named("gap", whole_stop - whole_start)
            start = quotient(over_rows("first", select(has_terms, starts, length), "min"), block) * block
            stop = over_rows("stop", select(has_terms, stops, 0), "max") - gap
            first = self._bound(n, "first", select(counter < whole_start, counter, counter + gap), inner)
        self._bind(n, first, inner)
        inner.masks[n] = values.condition(conjuncts(self.pairs.is_read), frozenset([n]), inner)
        lanes, inner.given = inner.known[n], self.pairs.solved
        inner.edge = values.let("within", all_of([TRUE if starts is ZERO else lanes >= starts, lanes < stops]), inner)
        self._loop(n, counter, start, stop, visit, inner)
        values.suffix = ""

    @contextmanager
    def _only_where(self, tests: Sequence[Expr], running: Sequence[Accumulator], scope: Scope) -> Iterator[None]:
        """After the loops made inside, the rows that fail the tests get their earlier totals back."""
        totals = [each.total for each in running if tests and isinstance(each, Total)]
        before = [self.values.variable(f"{each.name}_before", each) for each in totals]
        scope.body += [Let(old, each) for old, each in zip(before, totals, strict=True)]
        self.values.spec_names |= set(before)  # or they would be read after the loop
        yield
        for old, each in zip(before, totals, strict=True):
            scope.body.append(Update(each, select(self.values.of(all_of(tests), scope), each, old)))

    def _loop(self, index: Index, counter: Var, start: Expr, stop: Expr, visit: Visit, inner: Scope) -> None:
        """One loop along a row. Programs that share it take its turns round robin."""
        assert inner.parent
        visit(inner)
        step = block = lift(self.blocks.get(index, 1))
        if (part := self.cluster.part) is not None:
            start, step = start + self.values.of(part, inner) * block, self.values.of(part.extent, inner) * block
        inner.parent.body.append(Loop(counter, start, stop, step, tuple(inner.body)))

    def _for_each_row(self, index: Index, end: Expr, scope: Scope) -> Expr:
        """One end of a span, within the index's axis."""
        found = self.values.of(simplify(minimum(maximum(end, 0), index.extent)), scope, f"{index.name}_bound")
        return self._bound(index, "bound", found, scope) if is_wide(found) else found

    def _over_rows(self, index: Index, word: str, value: Expr, function: str, scope: Scope) -> Expr:
        """The least or the greatest of a position along the index, over the tile's rows."""
        values, key = self.values, Apply(function, (value,), Type.INT)
        if not value.free or key in scope.known:
            return scope.known.get(key, value)
        if (real := scope.mask(frozenset([self.pairs.m]))) is not TRUE:
            value = select(real, value, ZERO if function == "max" else values.of(index.extent, scope))
        var = values.variable(f"{index.name}_{word}", index, frozenset(), wide=not values.fits(index.extent))
        scope.known[key] = var = replace(var, step=1)
        scope.body.append(TileReduce(var, function, value, value.free))
        return var

    def _bound(self, index: Index, word: str, value: Expr, scope: Scope) -> Var:
        """A variable for a position along the index, which is as narrow as the index is."""
        var = self.values.variable(f"{index.name}_{word}", value, wide=not self.values.fits(index.extent))
        var = replace(var, bounds=Interval(0, interval(index.extent).hi if var.wide else 2**30))
        scope.body.append(Let(var, value))
        return var
