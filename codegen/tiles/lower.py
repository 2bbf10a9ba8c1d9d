"""A cluster and its tiling become a kernel: the grid, the loops, the reductions and the stores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from codegen.ir.dtypes import integer_range
from codegen.ir.nodes import (
    FLOAT_ZERO,
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Index,
    Load,
    Reduce,
    Type,
    args_of,
    eq,
    lift,
    maximum,
    minimum,
    select,
)
from codegen.ir.ranges import Interval, divisor, interval
from codegen.ir.reductions import is_tiny
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, conjuncts, rewrite
from codegen.schedule.analysis.access import access_pattern
from codegen.schedule.analysis.digits import is_radix
from codegen.schedule.analysis.windows import sliding_sums, written_out_taps
from codegen.schedule.cluster import Cluster, Sorted, Store
from codegen.schedule.late import Late, estimate, is_constant, is_late, is_one, settled
from codegen.schedule.memory import Memory, digits, quotient, remainder
from codegen.schedule.shaping.split import tile_count
from codegen.schedule.targets import Target
from codegen.schedule.tiling import Tiling
from codegen.tiles.accumulators import Accumulator, accumulators, siblings, sort
from codegen.tiles.guards import with_guards
from codegen.tiles.integers import fits_32_bits, is_wide, widen
from codegen.tiles.kernel import Arange, Branch, Kernel, Let, Loop, Pointer, Scalar, Var, Write, statements
from codegen.tiles.naming import final_names
from codegen.tiles.numerics import may_fuse, with_shared_exponentials
from codegen.tiles.positions import narrowed
from codegen.tiles.products import factor_types_of, matrices_of, twins_of
from codegen.tiles.tidy import tidy, without_unused
from codegen.tiles.values import OVERHANG, Scope, Values

Visit = Callable[[Scope], None]

_BAND = 8


def for_memory(cluster: Cluster, memory: Memory) -> Cluster:
    """The cluster with no index along a stride of 0, and with its integer results saturated."""
    # The tilings of pairs and of written-out windows hold only for the indices that their reads have.
    is_settled = cluster.pairs or (memory.variant.free_layouts and written_out_taps(cluster))

    def plain(node: Expr) -> Expr:
        return memory.without_broadcast(node) if isinstance(node, Load) and not is_settled else node

    def saturated(store: Store) -> Expr:
        """As part of the value, where the simplifier may find that it costs less, or nothing."""
        dtype = memory.dtype(store.target)
        if store.value.type != Type.INT or dtype in (None, "int64") or store.target.tensor in memory.buffers:
            return store.value
        least, most = integer_range(str(dtype))
        return simplify(minimum(maximum(store.value, least), most))

    def in_vectors(store: Store) -> Store:
        """Triton adds whole vectors at once, but not under a test of each element. Autodiff's tests mostly pass."""
        tests = [test for test in conjuncts(store.where) if FLOAT_ZERO in args_of(test, "ne")]
        tests = [test for test in tests if any(at in test.free for at in store.target.subscripts[-1:])]
        if not (tests and store.atomic and memory.variant.free_layouts and store.value.type == Type.FLOAT):
            return store
        others = all_of(test for test in conjuncts(store.where) if test not in tests)
        return replace(store, value=select(all_of(tests), store.value, 0.0), where=others)

    clamped = [in_vectors(replace(store, value=saturated(store))) for store in cluster.stores]
    cluster = replace(cluster, stores=tuple(clamped)).map(lambda expr: simplify(rewrite(expr, plain)))
    return with_shared_exponentials(cluster)


class Lowering:
    """Builds the kernel of a plain cluster. Subclasses change the loops for products, pairs and recurrences."""

    def __init__(
        self, cluster: Cluster, tiling: Tiling, memory: Memory, target: Target, labels: Mapping[int, str]
    ) -> None:
        self.cluster, self.tiling, self.pattern = cluster, tiling, access_pattern(cluster, memory)
        self.memory = memory
        sizes, self.top = dict(tiling.blocks), Scope()
        self.axes = sorted(cluster.axes, key=lambda index: list(sizes).index(index.name))
        long_axes = [index for index in self.axes if not is_tiny(index)] or self.axes
        self.twins = twins_of(cluster.product) if cluster.product else {}
        # The last digit of a file's kernel may have a single element.
        spare = sum(is_late(settled(index.extent)) and is_radix(index.extent) for index in long_axes[-1:])
        units = {cluster.pairs.n} if cluster.pairs else {*long_axes[-1 - spare :]}
        units |= {cluster.product.n, *self.twins[cluster.product.k]} if cluster.product else set()
        self.values = Values(cluster, memory, target, labels, units)
        sizes = {name: self._argument(block) for name, block in sizes.items()}
        self.turns = {tap: sizes[tap.name] for tap in written_out_taps(cluster) if not target.places_threads}
        self.blocks = {i: sizes[i.name] for i in self.axes if not is_one(sizes[i.name]) and i not in self.turns}
        self.matrices = matrices_of(cluster.product, cluster.product.k) if cluster.product else None
        self.blocks |= {twin: sizes[index.name] for index, twins in self.twins.items() for twin in twins}
        self.whole = [i for i in self.axes if i not in (*cluster.parallel, *self.turns) and i.name in tiling.whole]
        self.values.taps = set() if target.places_threads else {*self.turns, *sliding_sums(self.pattern)}
        is_plain = not (target.places_threads or cluster.factors or cluster.pairs or cluster.has_fixed_axes)
        self.values.lanes = {index: self.blocks[index] for index in self.axes if index in self.blocks and is_plain}
        self.values.reduce = lambda node, scope: (
            sort(node, self.values, scope, self.blocks) if isinstance(node, Sorted) else self._reduce(node, scope)
        )
        self.reductions = cluster.reductions
        self.tiles: dict[Index, Expr] = {}  # which one this program has along each axis
        self.starts: dict[Index, Expr] = {}  # and where the latest starts
        self.lengths: dict[Index, Expr] = {}  # of the loops that need not run to their extents

    def _argument(self, number: Late) -> Late:
        return self.values.of(number, self.top) if is_late(number) else number

    def kernel(self, name: str, comment: tuple[str, ...]) -> Kernel:
        values, top = self.values, self.top
        program = Var("program", Type.INT, Interval(0, 2**31 - 2))
        values.names.taken.add(program.name)
        self._grid(program)

        tiling = self.tiling
        has_stages = not self.cluster.factors and any(isinstance(each, Loop) for each in statements(top.body))
        stages = self._argument(tiling.stages) if has_stages else tiling.stages
        is_plain = not (self.cluster.factors or self.cluster.pairs or self.cluster.recurrence)
        body = with_guards(without_unused(top.body, set()), values.selects if is_plain else set(), values.costs)
        body, used = tidy(body, values.spec_names)
        used |= {each for each in (*self.blocks.values(), *self.turns.values(), stages) if isinstance(each, Var)}
        used |= values.with_params_on_the_device(used)
        order = [*values.memory.op.tensors, *values.memory.buffers, *values.pointers]
        pointers = sorted(values.pointers.values(), key=lambda pointer: order.index(pointer.name))
        scalars = [each for each in values.scalars.values() if each.variable in used]
        scalars.sort(key=lambda each: (each.constant, each.variable.type, each.name))
        runs = {index: run for index in self.blocks if (run := dict(tiling.runs).get(index.name))}
        inner = self.cluster.product.ks if self.cluster.product else ()
        blocks = {index: block for index, block in self.blocks.items() if index not in inner}
        parameters: tuple[Pointer | Scalar, ...] = (*pointers, *scalars, *values.instance.arguments(body, scalars))
        return Kernel(
            name=name,
            cluster=self.cluster.name,
            comment=comment,
            parameters=parameters,
            program=program,
            blocks=blocks,
            runs=runs,
            body=body,
            real=values.real,
            warps=tiling.warps,
            stages=stages,
            matrices=self.matrices,
            factors=factor_types_of(self.cluster),
            has_own_layouts=self.cluster.pairs is not None,
            may_fuse=may_fuse(values.exact),
            positions=tuple(values.positions),
            is_late=values.variant.is_late,
            names=final_names(body, [program, *(each.variable for each in scalars)], values.stems),
        )

    def _grid(self, program: Var) -> None:
        values, top, part = self.values, self.top, self.cluster.part
        cell: Expr = program
        if part is not None:
            count = values.as_divisor(part.extent, program, top)
            cell, number = digits(program, [tile_count(self.cluster.grid, self.tiling), count])
            top.masks[part], top.known[part] = TRUE, values.let("part", number, top)
            cell = values.let("cell", cell, top)
        for index in self.whole:
            self._bind(index, ZERO, top)
        self._tile(self.cluster.grid, cell, top, self._program)

    def _program(self, scope: Scope) -> None:
        cluster = self.cluster
        partials = [store for store in cluster.stores if cluster.is_partial(store)]
        complete = [store for store in cluster.stores if store not in partials]
        if cluster.part is None:
            self._store(complete, scope)
            return
        totals = [node for store in partials if isinstance(node := store.value, Reduce) and not store.final]
        running = self._accumulators(totals, scope, looped=True)

        def turn(inner: Scope) -> None:
            self._store(complete, inner)
            for each in running:
                self._over([index for index in each.node.indices if index not in cluster.swept], inner, each.add)

        stop = self.values.of(tile_count(cluster.swept, self.tiling), scope)
        is_the_index = len(cluster.swept) == 1 and cluster.swept[0] not in self.blocks
        tile = self._counter(cluster.swept[0].name if is_the_index else "tile", stop, 1)
        inner = Scope(scope)
        self._tile(cluster.swept, tile, inner, turn)
        start, step = (self.values.of(each, scope) for each in (cluster.part, cluster.part.extent))
        scope.body.append(Loop(tile, start, stop, step, tuple(inner.body)))
        self._finish(running, scope)
        self._store(partials, scope)

    def _tile(self, indices: Sequence[Index], number: Expr, scope: Scope, visit: Visit) -> None:
        """Binds the indices to the lanes of tile `number`."""
        ordered = [index for index in self.axes if index in indices]
        starts = {}
        for index, digit in zip(ordered, self._digits(ordered, number, scope), strict=True):
            block = self.blocks.get(index, 1)
            digit = digit if self.values.fits(index.extent) else widen(digit)
            self.tiles[index] = digit
            starts[index] = digit if is_one(block) else ZERO if digit is ZERO else digit * block
        unit = self.axes[-1] if self.axes else None
        has_tail = (
            unit in starts
            and unit in self.blocks
            and self.pattern.flat
            and not (self.matrices or self.cluster.pairs or self.cluster.has_fixed_axes)
            and (self.cluster.part is None or unit in self.cluster.swept)
            and self.values.instance.may_end_within_a_vector(unit, self.pattern.vector)
        )
        for index in ordered[:-1] if has_tail else ordered:
            self._bind(index, starts[index], scope)
        if not has_tail or unit is None:
            visit(scope)
            return
        # A mask that can change inside a vector would make every access narrow, so only the last tile gets one.
        start = self._position(f"{unit.name}_start", unit, starts[unit], scope)
        full, tail = Scope(scope), Scope(scope)
        for arm in (full, tail):
            self.values.suffix = "_tail" if arm is tail else ""
            self._bind(unit, start, arm, masked=arm is tail)
            visit(arm)
        self.values.suffix = ""
        is_full = start + self.blocks[unit] <= self.values.of(unit.extent, scope)
        scope.body.append(Branch(is_full, tuple(full.body), tuple(tail.body)))

    def _digits(self, indices: Sequence[Index], number: Expr, scope: Scope) -> list[Expr]:
        """Which tile along each of the indices has that number."""
        sides = self.cluster.product or self.cluster.pairs
        if sides and len(indices) > 1 and indices[-2] is sides.m and self._has_many_tiles(*indices[-2:]):
            tiles = [self.values.of(tile_count([i], self.tiling), scope, f"{i.name}_tiles") for i in indices[-2:]]
            batch, within = digits(number, [number, tiles[0] * tiles[1]]) if indices[:-2] else (ZERO, number)
            within = self._narrow("tile", within, scope) if indices[:-2] else within
            return [*self._digits(indices[:-2], batch, scope), *self._in_bands(within, tiles[0], tiles[1], scope)]
        counts = [tile_count([index], self.tiling) for index in indices]
        inner = zip(indices[1:], counts[1:], strict=True)
        radices = [*counts[:1], *(self.values.as_divisor(n, number, scope, f"{i.name}_tiles") for i, n in inner)]
        return digits(number, radices)

    def _has_many_tiles(self, *sides: Index) -> bool:
        is_banded = self.values.variant.free_layouts or is_late(self.tiling.resident) or self.tiling.resident > 0
        return is_banded and all(estimate(side.extent) >= _BAND * 128 for side in sides)

    def _in_bands(self, number: Expr, rows: Expr, columns: Expr, scope: Scope) -> tuple[Expr, Expr]:
        """A tile's row and column, where a few rows at a time cross all columns. What they read stays in the cache."""
        band, within = digits(number, [rows, columns * _BAND])
        first, within = self._narrow("band_start", band * _BAND, scope), self._narrow("in_band", within, scope)
        size = self._narrow("band_size", minimum(rows - first, _BAND), scope)
        return self._narrow("band_row", first + remainder(within, size), scope), quotient(within, size)

    def _narrow(self, wish: str, value: Expr, scope: Scope) -> Expr:
        """A variable for a number that is less than the number of programs."""
        var = replace(self.values.variable(wish, value, wide=False), bounds=Interval(0, 2**31 - 2))
        scope.body.append(Let(var, value))
        return var

    def _position(self, wish: str, index: Index, value: Expr, scope: Scope) -> Expr:
        """A variable for a value that is known to lie in the index's range."""
        is_the_program = isinstance(value, Var) and value.name == "program"
        # Formulas are simplified by now, so a literal for a lone lane would leave operations on literals alone.
        keeps_name = is_the_program or (isinstance(value, Const) and index not in self.blocks)
        if not value.children and not keeps_name:
            return value
        wide = not self.values.fits(index.extent)
        var = self.values.variable(wish, value, wide=wide)
        var = replace(var, bounds=interval(index) if wide else narrowed(interval(index)))
        scope.body.append(Let(var, value))
        self.values.spec_names |= {var} if keeps_name else set()
        return var

    def _bind(self, index: Index, start: Expr, scope: Scope, masked: bool = True) -> None:
        """Defines the index's lanes from `start` on, and their mask."""
        values, block = self.values, self.blocks.get(index, 1)
        if twins := self.twins.get(index):
            start = self._position(f"{index.name}_start", index, start, scope)
            for twin in twins:
                self._bind(twin, start, scope)
        self.starts[index] = start
        if is_one(block):
            scope.known[index] = self._position(index.name, index, start, scope)
            is_empty = index in self.whole and interval(index.extent).lo < 1
            scope.masks[index] = values.of(simplify(index.extent > 0), scope) if is_empty else TRUE
            return
        var = values.variable(
            index.name, index, wide=is_wide(start) if isinstance(start, Var) else not values.fits(index.extent)
        )
        scope.body.append(Arange(var, index, start))
        scope.known[index] = var
        is_multiple = not is_late(block) and divisor(index.extent) % block == 0
        exact = is_multiple and (index not in self.whole or interval(index.extent).lo > 0)
        if not masked or exact:
            scope.masks[index] = TRUE
            return
        inside = var < (extent := values.of(index.extent, scope))
        if is_late(block) and values.target.compiles_at_the_call and index not in self.whole and index.extent.on_host:
            # Where no tile overhangs, the compiler then drops the mask, and the registers that it takes.
            inside |= eq(remainder(extent, block), 0) if is_constant(index.extent) else eq(block, 1)
        scope.masks[index] = values.let(f"{index.name}_inside", inside, scope)

    def _counter(self, wish: str, stop: Expr, step: Late) -> Var:
        bounds = Interval(0, max(interval(stop).hi - 1, 0))
        var = self.values.variable(wish, stop, frozenset(), wide=is_wide(stop) or not fits_32_bits(stop + OVERHANG))
        return replace(var, bounds=bounds, step=divisor(lift(step)))

    def _over(self, indices: Sequence[Index], scope: Scope, visit: Visit) -> None:
        """Visits every point of the indices, with a loop for each that the tile does not cover."""
        looped = sorted(
            (i for i in indices if i not in self.whole), key=lambda i: self.axes.index(i) if i in self.axes else -1
        )
        if not looped:
            visit(scope)
            return
        index, values, inner = looped[0], self.values, Scope(scope)
        if not is_one(self.turns.get(index, 1)):
            self._written_out(index, scope, partial(self._over, looped[1:], visit=visit))
            return
        stop = values.of(self.lengths.get(index, index.extent), scope, f"{index.name}_count")
        block = self.blocks.get(index, 1)
        if not index.extent.on_host and (real := scope.mask(index.extent.free)) is not TRUE:
            stop = values.let(f"{index.name}_count", select(real, stop, 0), scope)
        counter = self._counter(index.name if is_one(block) else f"{index.name}_start", stop, block)
        self._bind(index, counter, inner)
        if stop.free:
            inner.masks[index] = values.let(f"{index.name}_inside", counter < stop, inner)
        self._over(looped[1:], inner, visit)
        scope.body.append(Loop(counter, ZERO, stop, lift(block), tuple(inner.body)))

    def _written_out(self, tap: Index, scope: Scope, visit: Visit) -> None:
        """An unrolled loop over a window's taps, inside a loop over blocks of them unless one block covers all."""
        values, block, inner = self.values, lift(self.turns[tap]), Scope(scope)
        stop = values.of(tap.extent, scope)
        is_one_block = isinstance(block, Const) and isinstance(stop, Const) and stop.value <= block.value
        start = ZERO if is_one_block else self._counter(f"{tap.name}_start", stop, 1)
        turn = self._counter(tap.name if is_one_block else f"{tap.name}_turn", stop, 1)
        self._bind(tap, turn if is_one_block else start + turn, inner)
        if not is_one_block and (is_late(self.turns[tap]) or divisor(tap.extent) % self.turns[tap]):
            inside = (inner.known[tap] < stop) | eq(remainder(stop, block), 0)
            inner.masks[tap] = values.let(f"{tap.name}_inside", inside, inner)
        visit(inner)
        unrolled = Loop(turn, ZERO, stop if is_one_block else block, ONE, tuple(inner.body), written_out=True)
        scope.body.append(Loop(start, ZERO, stop, block, (unrolled,)) if isinstance(start, Var) else unrolled)

    def _siblings(self, node: Reduce, scope: Scope, looped: bool) -> list[Reduce]:
        pending = [each for each in self.reductions if each.free == node.free and each not in scope.known]
        return siblings(node, pending, online=looped)

    def _reduce(self, node: Reduce, scope: Scope) -> None:
        looped = any(index not in self.whole for index in node.indices)
        running = self._accumulators(self._siblings(node, scope, looped), scope, looped)

        def add(inner: Scope) -> None:
            for each in running:
                each.add(inner)

        self._over(node.indices, scope, add)
        self._finish(running, scope)

    def _accumulators(self, nodes: Sequence[Reduce], scope: Scope, looped: bool) -> Sequence[Accumulator]:
        return accumulators(nodes, self.values, scope, self.blocks, looped)

    def _finish(self, running: Sequence[Accumulator], scope: Scope) -> None:
        for each in running:
            each.finish(scope)

    def _store(self, stores: Sequence[Store], scope: Scope) -> None:
        by_rows: dict[tuple[Index, ...], list[Store]] = {}
        for store in stores:
            rows = tuple(index for index in store.indices if index not in self.cluster.parallel)
            by_rows.setdefault(rows, []).append(store)
        for rows, group in sorted(by_rows.items(), key=lambda item: len(item[0])):
            self._over(rows, scope, partial(self._write, group))

    def _write(self, stores: Sequence[Store], scope: Scope) -> None:
        # Every read comes before the first write, since an output may share memory with an input.
        results = [self.values.of(store.value, scope) for store in stores]
        for store, result in zip(stores, results, strict=True):
            indices = frozenset(store.indices)
            access = self.values.access(store.target, scope, indices, store.where)
            self.values.rename(result, store.target.tensor)
            scope.body.append(Write(access, result, indices & set(self.blocks), store.atomic, store.tallied))
