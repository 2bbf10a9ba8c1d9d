"""The kernel of a recurrence whose state is in registers: step by step, or as a scan of each tile of steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from codegen.ir.nodes import (
    FALSE,
    FLOAT_ONE,
    FLOAT_ZERO,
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
    convert,
    eq,
    lift,
    minimum,
    select,
)
from codegen.ir.primitives import apply
from codegen.ir.ranges import Interval
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import all_of, conjuncts, find, product
from codegen.schedule.analysis.affine import Affine, Combining, scan_of
from codegen.schedule.cluster import Carried, Recurrence, State, Store
from codegen.schedule.fusion.segments import composed
from codegen.schedule.late import estimate
from codegen.schedule.memory import quotient
from codegen.schedule.shaping.split import tile_count
from codegen.tiles.integers import choose, fits_32_bits, widen
from codegen.tiles.kernel import Append, Branch, Declare, Let, Loop, Scan, Series, TileReduce, Update, Var
from codegen.tiles.lower import Lowering, Visit
from codegen.tiles.values import Scope

_MOST_READ_AHEAD = 6  # tensors
_IS_REAL = Symbol("the step is inside its axis", Type.BOOL)


class StepLowering(Lowering):
    @property
    def recurrence(self) -> Recurrence:
        assert self.cluster.recurrence
        return self.cluster.recurrence

    def _program(self, scope: Scope) -> None:
        recurrence, stores = self.recurrence, self.cluster.stores
        self.whole = [*self.cluster.axes]  # a reduction along them takes only this tile
        for part, axes in recurrence.parts:
            self._bind_part(part, axes, scope)
        totals = [store for store in stores if recurrence.axis not in store.indices]
        running = self._accumulators([each for s in totals if isinstance(each := s.value, Reduce)], scope, looped=True)
        carries = {s: self._declare(s, s.start, scope) for s in recurrence.states if s.checkpoint is None}
        is_own = self._find_span(carries, scope)

        def work(step: Scope) -> None:
            """Only what is written or summed needs a mask."""
            stored, is_real = [store for store in stores if store not in totals], step.known.get(_IS_REAL, TRUE)
            for value in (*(store.value for store in stored), *(each.node.body for each in running)):
                self.values.of(value, step)
            mask = self.values.let("is_kept", all_of([is_real, self.values.of(is_own, step)]), step)
            step = Scope(step, {recurrence.axis: mask}, dict(step.known), step.body)
            self._write_at_a_step(stored, step)
            for each in running:
                each.add(step)

        if recurrence.axis in self.blocks:
            self._stretches(self.blocks[recurrence.axis], scope, lambda at, inner: self._scan(at, inner, carries, work))
        elif self._early_reads() or len(carries) < len(recurrence.states):
            self._stretches(recurrence.stretch, scope, lambda at, inner: self._stretch(at, inner, carries, work))
        else:
            self._stretches(1, scope, lambda start, step: self._step(self._at(start, step), carries, work))
        self._finish(running, scope)
        self._write(totals, scope)

    def _find_span(self, carries: dict[State, list[Var]], scope: Scope) -> Expr:
        """The steps that this program takes. Gives the test of those that it also stores.

        Where composed gains have left the start of a segment not finite, the program takes all the steps before it.
        """
        recurrence, values = self.recurrence, self.values
        axis, count = recurrence.axis, values.of(recurrence.axis.extent, scope, f"{recurrence.axis.name}_count")
        self.span: list[Expr] = [ZERO, count]
        if recurrence.segment is None:
            return TRUE
        first = recurrence.segment * recurrence.length
        ends = first, minimum(first + recurrence.length, axis.extent)
        self.span = [
            values.of(end, scope, f"{axis.name}_{word}") for word, end in zip(("from", "to"), ends, strict=True)
        ]
        risky = [var for state, (var,) in carries.items() if isinstance(composed(state, axis), Affine)]
        if not risky:
            return TRUE
        is_spoilt = self._is_spoilt(risky, scope)
        at = int(recurrence.reverse)
        self.span[at] = values.let(f"{axis.name}_from", select(is_spoilt, count if at else ZERO, self.span[at]), scope)
        for state, (var,) in carries.items():
            scope.body.append(Update(var, choose(is_spoilt, self._neutral(state), var)))
        return axis < ends[1] if recurrence.reverse else axis >= ends[0]

    def _is_spoilt(self, numbers: Sequence[Var], scope: Scope) -> Expr:
        """Whether any lane of the numbers is not finite."""
        are_finite = all_of(apply("abs", each) < math.inf for each in numbers)
        if not are_finite.free:
            return self.values.let("is_spoilt", ~are_finite, scope)
        var = replace(self.values.variable("is_spoilt", ONE, frozenset(), wide=False), bounds=Interval(0, 1))
        scope.body.append(TileReduce(var, "max", select(are_finite, 0, 1), are_finite.free))
        return var > 0

    def _bind_part(self, part: Index, axes: Sequence[Index], scope: Scope) -> None:
        number: Expr = ZERO
        for axis in axes:
            count = self.values.of(tile_count([axis], self.tiling), scope, f"{axis.name}_tiles")
            number = self.tiles[axis] if number is ZERO else number * count + self.tiles[axis]
        scope.masks[part], scope.known[part] = TRUE, self._position("part", part, number, scope)

    def _write_at_a_step(self, stores: Sequence[Store], step: Scope) -> None:
        """A test of the step alone becomes a branch, which spares the other steps the work."""
        axis, groups = self.recurrence.axis, dict[Expr, list[Store]]()
        for store in stores:
            tests = [test for test in conjuncts(store.where) if test.free == {axis} and axis not in self.blocks]
            groups.setdefault(all_of(tests), []).append(store)
        for test, group in groups.items():
            inner = step if test is TRUE else Scope(step, {axis: TRUE}, dict(step.known), given=(*conjuncts(test),))
            self._write(group, inner)
            if inner is not step:
                step.body.append(Branch(self.values.of(test, step), tuple(inner.body), ()))

    def _variable(self, wish: str, like: Expr, along_steps: bool = False) -> Var:
        axes = like.free & self.blocks.keys() - (set() if along_steps else {self.recurrence.axis})
        wide = like.type == Type.INT and not fits_32_bits(like)
        return replace(self.values.variable(wish, like, frozenset(axes), wide), step=1)

    def _neutral(self, state: State) -> Expr:
        form, kind = scan_of(state, self.cluster), state.element.type
        return form.neutral if isinstance(form, Combining) else FALSE if kind == Type.BOOL else convert(ZERO, kind)

    def _declare(self, state: State, saved: Load | None, scope: Scope) -> list[Var]:
        """The state at the step before, and at those before that as far as any read goes."""
        element, is_scanned, start = state.element, self.recurrence.axis in self.blocks, self._neutral(state)
        if saved is not None:  # the first step of all has none, and its read gives 0
            value, is_there = (self.values.of(each, scope) for each in (saved, all_of(self.values.tests(saved))))
            start = choose(is_there, value, start) if isinstance(start, Const) and start.value else value
        reads = [each.back for each in find(Carried, *self.cluster.expressions) if each.name == element.name]
        wish = f"{element.name}_{'carry' if is_scanned else 'before'}"
        found = [self._variable(wish, element) for _ in range(max([*reads, is_scanned, saved is not None]))]
        scope.body += [Declare(var, widen(start) if var.wide and saved is not None else start) for var in found]
        return found

    def _restart(self, state: State, start: Expr, length: Expr, scope: Scope) -> list[Var]:
        """Declares a state that starts from the checkpoint before the steps from `start` on."""
        axis, first = self.recurrence.axis, start + length - 1 if state.reverse else start
        return self._declare(state, state.checkpoint, Scope(scope, {axis: TRUE}, {axis: first}, scope.body))

    def _stretches(self, length: Expr | int, scope: Scope, visit: Callable[[Expr, Scope], None]) -> None:
        axis, inner, (first, stop), reverse = self.recurrence.axis, Scope(scope), self.span, self.recurrence.reverse
        count = self.values.of(axis.extent, scope)
        start = counter = self._counter("steps_taken" if reverse else f"{axis.name}_start", count, length)
        if reverse:
            last = product([quotient(stop - 1, lift(length)), lift(length)])
            start = replace(counter, name=self.values.names.take(f"{axis.name}_start"))
            inner.body.append(Let(start, last - counter))
            first, stop = ZERO, stop if first is ZERO else stop - first
        visit(start, inner)
        scope.body.append(Loop(counter, first, stop, lift(length), tuple(inner.body)))

    def _at(self, position: Expr, scope: Scope, may_overhang: bool = False) -> Scope:
        """Binds the step. One past the end reads the last one's elements, since a mask would delay those reads."""
        axis, values = self.recurrence.axis, self.values
        scope.masks[axis], scope.known[axis] = TRUE, position
        if may_overhang:
            count = values.of(axis.extent, scope)
            var = values.variable(axis.name, axis, frozenset(), wide=not values.fits(axis.extent))
            scope.body.append(Let(var, minimum(position, count - 1)))
            scope.known |= {axis: var, _IS_REAL: position < count}
        return scope

    def _step(self, step: Scope, carries: dict[State, list[Var]], work: Visit) -> None:
        for state, before in carries.items():
            step.known |= {state.element.at(back): var for back, var in enumerate(before, 1)}
        for state in carries:
            self._advance(state, step)
        work(step)
        for state, before in carries.items():
            newer = [step.known[state.element], *before]
            step.body += [Update(var, value) for var, value in reversed([*zip(before, newer, strict=False)])]

    def _advance(self, state: State, step: Scope) -> None:
        """Computes the state at this step. It starts neutral, so a read that is padded with that needs no test."""
        before, axis = state.element.at(1), self.recurrence.axis
        if before in step.known and not state.reverse:
            padded = simplify(select(in_range(axis - 1, axis.extent), before, self._neutral(state)))
            step.known[padded] = step.known[before]
        self._define(state, self.values.of(state.value, step), step)

    def _define(self, state: State, value: Expr, step: Scope) -> None:
        var = self._variable(state.element.name, state.element, along_steps=True)
        value = widen(value) if var.wide else value
        step.body.append(Let(var, value) if value.free >= var.axes else Declare(var, value))
        step.known[state.element] = var
        step.known.setdefault(state.value, var)  # a store may have the very same formula

    def _early_reads(self) -> list[Load]:
        """The largest reads, which are made for a whole stretch before its first step: none can move above a write."""
        loads = find(Load, *(root for root in self.cluster.expressions if root not in self.recurrence.checkpoints))
        sizes = {
            load: math.prod(estimate(index.extent) for index in load.free)
            for load in loads
            if self.recurrence.axis in load.free and load.free <= {*self.cluster.axes} and not find(Carried, load)
        }
        return [load for load, size in sizes.items() if size == max(sizes.values())][:_MOST_READ_AHEAD]

    def _stretch(self, start: Expr, scope: Scope, carries: dict[State, list[Var]], work: Visit) -> None:
        """Loops that are written out: the reads, each state that starts from a checkpoint, and all the rest."""
        length = self.recurrence.stretch
        kept: dict[Expr, tuple[Var, bool]] = {}  # a value at each step, and whether those came in reverse

        def turns(reverse: bool, visit: Visit) -> None:
            turn, step = self._counter("turn", Const(length), 1), Scope(scope)
            self._at(start + (length - 1 - turn if reverse else turn), step, may_overhang=True)
            for node, (series, order) in kept.items():
                item = Apply("item_of", (series, turn if order == reverse else length - 1 - turn), node.type)
                step.known[node] = var = replace(series, name=self.values.names.take(series.name.rpartition("_")[0]))
                step.body.append(Let(var, item))
            visit(step)
            scope.body.append(Loop(turn, ZERO, Const(length), ONE, tuple(step.body), written_out=True))

        def keep(nodes: Sequence[Expr], reverse: bool, step: Scope) -> None:
            for node in nodes:
                value = self.values.of(node, step)
                assert isinstance(value, Var)
                series = replace(value, name=self.values.names.take(f"{value.name}_series"))
                scope.body.append(Series(series, length))
                step.body.append(Append(series, value))
                kept[node] = series, reverse

        reverse, reads = self.recurrence.reverse, self._early_reads()
        if reads:
            turns(reverse, lambda step: keep(reads, reverse, step))
        restarted = [state for state in self.recurrence.states if state not in carries]
        made: list[State] = []

        def take(own: dict[State, list[Var]], work: Visit, step: Scope) -> None:
            for state in made:
                self._advance(state, step)
            self._step(step, own, work)

        for order, run in groupby(restarted, lambda state: state.reverse):
            own = {state: self._restart(state, start, Const(length), scope) for state in run}
            turns(order, partial(take, own, partial(keep, [state.element.at(1) for state in own], order)))
            made += own
        turns(reverse, partial(take, carries, work))

    def _scan(self, start: Expr, scope: Scope, carries: dict[State, list[Var]], work: Visit) -> None:
        axis, block = self.recurrence.axis, lift(self.blocks[self.recurrence.axis])
        starts = {s: carries.get(s) or self._restart(s, start, block, scope) for s in self.recurrence.states}
        tile = Scope(scope, body=scope.body)
        self._bind(axis, start, tile)
        lane = self.values.let("lane", tile.known[axis] - start, tile)
        for state, (carry,) in starts.items():
            form = scan_of(state, self.cluster)
            assert form
            if isinstance(form, Combining):
                self._combined(state, form, carry, tile)
            else:
                self._composed(state, form, carry, lane, tile)
            if state in carries:
                last = self._of_lane(tile.known[state.element], eq(lane, 0 if state.reverse else block - 1), tile)
                tile.body.append(Update(carry, last))
        work(tile)

    def _where_real(self, node: Expr, otherwise: Expr, wish: str, tile: Scope) -> Expr:
        value, real = self.values.of(node, tile), tile.mask(frozenset(self.cluster.axes))
        value = widen(value) if value.type == Type.INT else value
        var = self._variable(wish, self.recurrence.states[0].element, along_steps=True)
        var = replace(var, type=value.type, wide=value.type == Type.INT)
        value = value if real is TRUE else choose(real, value, otherwise)
        tile.body.append(Let(var, value) if value.free >= var.axes else Declare(var, value))
        return var

    def _of_lane(self, value: Expr, is_it: Expr, scope: Scope) -> Var:
        var = replace(self._variable("last", value), wide=value.type == Type.INT)
        scope.body.append(
            TileReduce(var, "add", choose(is_it, value, convert(ZERO, value.type)), value.free - var.axes)
        )
        return var

    def _combined(self, state: State, form: Combining, carry: Var, tile: Scope) -> None:
        term = self._where_real(form.term, form.neutral, "term", tile)
        prefix = self._variable(f"{state.element.name}_prefix", state.element, along_steps=True)
        tile.body.append(Scan(prefix, form.function, term, self.recurrence.axis, state.reverse))
        self._define(state, apply(form.function, carry, prefix), tile)

    def _composed(self, state: State, form: Affine, carry: Var, lane: Expr, tile: Scope) -> None:
        """Scans an affine state. Where a composed gain overflows though no state does, the tile is redone by steps."""
        axis, element = self.recurrence.axis, state.element
        gain = self._where_real(form.gain, FLOAT_ONE, "gain", tile)
        term = self._where_real(form.term, FLOAT_ZERO, "term", tile)
        before = self._variable(f"{element.name}_before", element, along_steps=True)
        tile.body.append(
            Declare(before, Apply("scan_affine", (gain, term, carry, Const(int(state.reverse))), Type.FLOAT))
        )
        tile.known[element.at(1)] = before
        is_spoilt = self._is_spoilt([before], tile)

        length = lift(self.blocks[axis])
        turn, again = self._counter("turn", length, 1), Scope(tile, {axis: TRUE}, dict(tile.known))
        taken = length - 1 - turn if state.reverse else turn
        last = self._of_lane(self.values.of(state.value, again), eq(lane, taken), again)
        again.body.append(Update(before, select(eq(lane, taken + (-1 if state.reverse else 1)), last, before)))
        tile.body.append(Loop(turn, ZERO, select(is_spoilt, length - 1, 0), ONE, tuple(again.body)))
        self._define(state, self.values.of(state.value, tile), tile)
