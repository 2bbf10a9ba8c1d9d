"""The loops of a kernel of pairwise values: one over the tiles in which every term counts, and one over the edges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from codegen.ir.nodes import TRUE, ZERO, Const, Expr, Index, Reduce, lift, maximum, minimum, select
from codegen.ir.ranges import Interval, interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, conjuncts, reductions_in
from codegen.schedule.cluster import Pairs, rescaled_by
from codegen.schedule.late import is_one
from codegen.schedule.memory import digits, quotient, remainder
from codegen.schedule.split import tile_count
from codegen.tiles.accumulators import Accumulator
from codegen.tiles.integers import choose
from codegen.tiles.kernel import Branch, Collapse, Let, Loop, Var
from codegen.tiles.lower import Lowering, Visit
from codegen.tiles.pairs import pair_accumulators
from codegen.tiles.values import Scope

_BAND = 8  # of the batch's elements run side by side: enough to fill the card, and few enough for the cache


class PairLowering(Lowering):
    @property
    def pairs(self) -> Pairs:
        assert self.cluster.pairs
        return self.cluster.pairs

    def _digits(self, indices: Sequence[Index], number: Expr, scope: Scope) -> list[Expr]:
        """Where a mask gives the last tiles of m the most work, or the first, those start first."""
        m, (start, stop, *_), let = self.pairs.m, self.pairs.span, self.values.let
        if indices[-1] is not m or (m in start.free) == (m in stop.free):
            return super()._digits(indices, number, scope)
        tiles = self.values.of(tile_count([m], self.tiling), scope, f"{m.name}_tiles")
        batch, tile = ZERO, number
        if others := indices[:-1]:
            count = self.values.of(simplify(tile_count(others, self.tiling)), scope, "batch_count")
            band, within = digits(number, [count, tiles * _BAND])
            first, within = self._narrow("band_start", band * _BAND, scope), self._narrow("in_band", within, scope)
            size = self._narrow("band_size", minimum(count - first, _BAND), scope)
            batch, tile = self._narrow("batch", first + remainder(within, size), scope), quotient(within, size)
        return [*super()._digits(others, batch, scope), self._narrow("tile", tiles - 1 - tile, scope) if m in stop.free else tile]

    def _narrow(self, wish: str, value: Expr, scope: Scope) -> Expr:
        """A variable for a number that is less than the number of programs."""
        var = replace(self.values.variable(wish, value, wide=False), bounds=Interval(0, 2**31 - 2))
        scope.body.append(Let(var, value))
        return var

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
            for each in running:
                each.add(inner)

        others = [index for index in node.indices if index is not self.pairs.n]
        self._over(others, scope, add if len(others) == len(node.indices) else partial(self._along_n, add))
        self._finish(running, scope)

    def _along_a_width(self, node: Reduce, scope: Scope) -> None:
        (total,) = self._accumulators([node], scope, looped=node.indices[0] not in self.whole)
        self._over(node.indices, scope, total.add)
        total.finish(scope)

    def _accumulators(self, nodes: Sequence[Reduce], scope: Scope, looped: bool) -> Sequence[Accumulator]:
        return pair_accumulators(nodes, self.cluster, self.values, scope, self.blocks, looped)

    def _along_n(self, visit: Visit, scope: Scope) -> None:
        pairs, values, n = self.pairs, self.values, self.pairs.n
        block, span = lift(self.blocks.get(n, 1)), pairs.span
        is_empty = TRUE if span.start is ZERO else span.start >= span.stop
        start = ZERO if span.start is ZERO else self._end("start", select(is_empty, n.extent, span.start), "min", scope)
        stop = self._end("stop", span.stop if span.start is ZERO else select(is_empty, 0, span.stop), "max", scope)
        sure_start, sure_stop = self._end("sure_start", span.sure_start, "max", scope), self._end("sure_stop", span.sure_stop, "min", scope)

        def named(word: str, value: Expr) -> Expr:
            return self._bound(f"{n.name}_{word}", value, scope)

        whole_start = ZERO if sure_start is ZERO else named("whole_start", quotient(sure_start + block - 1, block) * block)
        whole_stop = quotient(sure_stop, block) * block
        whole_stop = named("whole_stop", whole_stop if whole_start is ZERO else maximum(whole_stop, whole_start))
        self._loop(whole_start, whole_stop, None, visit, scope)
        values.suffix = "_edge"
        if whole_start is ZERO:
            self._loop(whole_stop, stop, (ZERO, ZERO), visit, scope)
        else:
            skipped = named("skipped", whole_stop - whole_start)
            first = ZERO if start is ZERO else quotient(start, block) * block
            self._loop(first, stop - skipped, (whole_start, skipped), visit, scope)
        values.suffix = ""

    def _loop(self, start: Expr, stop: Expr, gap: tuple[Expr, Expr] | None, visit: Visit, scope: Scope) -> None:
        """With no gap, the tiles are whole. Else they are those around it, and `gap` is its start and its length."""
        pairs, values, n = self.pairs, self.values, self.pairs.n
        block, inner = self.blocks.get(n, 1), Scope(scope, given=pairs.tests if gap is None else ())
        counter = self._counter(f"{n.name}_start", values.of(n.extent, scope), block)
        first: Expr = counter
        if gap is not None and gap[0] is not ZERO:
            first = self._bound(f"{n.name}_first", choose(counter < gap[0], counter, counter + gap[1]), inner)
        self._bind(n, first, inner, masked=gap is not None)
        if gap is not None and pairs.is_read is not TRUE:
            inner.masks[n] = values.condition(conjuncts(pairs.is_read), frozenset([n]), inner)
        visit(inner)
        step = lift(block)
        if (part := self.cluster.part) is not None:
            start, step = start + values.of(part, scope) * block, values.of(part.extent, scope) * block
        scope.body.append(Loop(counter, start, stop, step, tuple(inner.body)))

    def _end(self, word: str, value: Expr, function: str, scope: Scope) -> Expr:
        """The least or the greatest of a bound of n over the tile's rows."""
        m, n, values = self.pairs.m, self.pairs.n, self.values
        value = simplify(minimum(maximum(value, 0), n.extent))
        if isinstance(value, Const):
            return value
        found = values.of(value, scope)
        found = found if value.on_host and not (isinstance(found, Var) and found.wide) else self._bound(f"{n.name}_{word}s" if found.free else f"{n.name}_{word}", found, scope)
        if not found.free:
            return found
        if (real := scope.mask(frozenset([m]))) is not TRUE:
            found = select(real, found, ZERO if function == "max" else values.of(n.extent, scope))
        var = replace(values.variable(f"{n.name}_{word}", n, frozenset(), wide=not values.fits(n.extent)), step=1)
        scope.body.append(Collapse(var, function, found, found.free))
        return var

    def _bound(self, wish: str, value: Expr, scope: Scope) -> Var:
        """A variable for a position along n, which is as narrow as n is."""
        n = self.pairs.n
        var = self.values.variable(wish, value, wide=not self.values.fits(n.extent))
        var = replace(var, bounds=Interval(0, interval(n.extent).hi if var.wide else 2**30))
        scope.body.append(Let(var, value))
        return var
