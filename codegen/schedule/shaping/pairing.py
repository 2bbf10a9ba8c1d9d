"""Shaping a kernel of pairwise values: the two axes of its tiles, the bounds of its loop, and its matrix products."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import zip_longest

from codegen.algebra.pairs import sides_of
from codegen.algebra.terms import Term, term_of
from codegen.ir import facts
from codegen.ir.dtypes import HALVES
from codegen.ir.nodes import (
    FLOAT_ONE,
    TRUE,
    ZERO,
    Apply,
    Expr,
    Index,
    Load,
    Reduce,
    Type,
    args_of,
    ceildiv,
    convert,
    eq,
    maximum,
    select,
)
from codegen.ir.reductions import shifted_by, top_of
from codegen.ir.simplify import simplify
from codegen.ir.spans import Span, intersection, margin_of, solved, span_of
from codegen.ir.walk import (
    all_of,
    conjuncts,
    find,
    fresh,
    is_plain,
    loads_in,
    numbered,
    product,
    reductions_in,
    rewrite,
    row_major,
    substitute,
)
from codegen.schedule.analysis.contraction import find_product, skips_tiles
from codegen.schedule.analysis.operands import operands_of
from codegen.schedule.analysis.recomputing import TileProduct, pair_sums, tile_product_of
from codegen.schedule.cluster import Cluster, Fused, Pairs, Store
from codegen.schedule.fusion.widths import with_one_width
from codegen.schedule.memory import Memory, Operands, Temporary, digits
from codegen.schedule.shaping.reindex import split_axis

_EXACT_COUNT = 2**24  # in float32, in which counting is quickest


def with_pairs(fused: Fused, weights: Collection[str], memory: Memory, is_wide: bool) -> Fused:
    """Gives `pairs` to each kernel of pairwise values, and to each product whose filter can skip tiles."""
    shaper = _Shaper(fused, memory, is_wide)
    for cluster in fused.clusters:
        if cluster.widths:
            cluster = _with_one_row(_with_groups_apart(cluster))
            is_free = memory.variant.free_layouts or shaper.types(cluster, *_axes(cluster), None)
            cluster = cluster if is_free else with_one_width(cluster)
            cluster = shaper.shaped(cluster, *_axes(cluster))
        elif (axes := _axes_of_a_filtered_product(cluster, memory)) and (
            memory.variant.free_layouts or shaper.types(cluster, *axes)
        ):
            cluster = shaper.shaped(cluster, *axes)
        shaper.clusters.append(cluster)
    buffers = shaper.with_narrow_factors(weights)
    return replace(fused, clusters=tuple(map(_as_a_product, shaper.clusters)), buffers=buffers)


def _as_a_product(cluster: Cluster) -> Cluster:
    """Pairs that are only stored, and come from one long sum, are a matrix product with its epilogue."""
    pairs = cluster.pairs
    if not (
        pairs and pairs.is_wide and pairs.dtype is not None and not cluster.reduced and len(cluster.reductions) == 1
    ):
        return cluster
    return replace(cluster, reduced=cluster.widths, widths=(), pairs=None)


class _Shaper:
    def __init__(self, fused: Fused, memory: Memory, is_wide: bool) -> None:
        self.is_wide = is_wide
        self.fused, self.memory, self.buffers = fused, memory, dict(fused.buffers)
        self.clusters: list[Cluster] = []
        self.tables: dict[Expr, str] = {}

    def shaped(self, cluster: Cluster, own: Sequence[Index], n: Index, column: Index | None = None) -> Cluster:
        """The cluster with its `pairs`. `own` are the parallel axes that merge into m."""
        tests = _common_tests(cluster) if n in cluster.reduced else []
        spans, bounding = self._spans(cluster, tests, own, n)
        exact = [test for test, span in zip(bounding, spans, strict=False) if span.is_exact and span_of(test, n)]
        covered, is_read = _where_read(bounding, own, n)

        taken = {index.name for index in find(Index, *cluster.expressions)}
        m = own[0] if len(own) == 1 else Index(fresh("m", taken), simplify(product(index.extent for index in own)))
        parts = dict(zip(own, digits(m, [index.extent for index in own]), strict=True))

        def flat(expr: Expr) -> Expr:
            return simplify(substitute(expr, parts))

        def flattened(store: Store) -> Store:
            others = tuple(index for index in store.indices if index not in own)
            return replace(store.map(flat), indices=others if others == store.indices else (m, *others))

        batch = tuple(index for index in cluster.parallel if index not in (*own, n, column))
        cluster = replace(
            cluster,
            parallel=(*batch, m, *(index for index in cluster.parallel if index in (n, column))),
            stores=tuple(map(flattened, cluster.stores)),
        )
        # A test of the rows alone can be made after a whole product, whose factors then need no mask.
        may_wait = column is not None and all(map(is_plain, loads_in(cluster.totals[0])))
        afterwards = [test for test in exact if may_wait and n not in test.free and not test.free.isdisjoint(own)]
        sure = [span for test, span in zip_longest(bounding, spans) if span and test not in afterwards]
        ends = intersection(sure, n)
        span = intersection(spans, n)._replace(sure_start=ends.sure_start, sure_stop=ends.sure_stop)
        types = self.types(cluster, [m], n, column)
        pairs = Pairs(
            m,
            n,
            tests=tuple(map(flat, bounding)),
            span=Span(*map(flat, span)),
            solved=tuple(map(flat, exact)),
            is_read=flat(is_read),
            covered=tuple(map(flat, covered)),
            dtype=types.dtype if types else None,
            tf32=types.tf32 if types else False,
            is_wide=self.is_wide or column is not None,
            column=column,
            afterwards=tuple(map(flat, afterwards)),
        )
        return replace(cluster, pairs=pairs)

    def _spans(
        self, cluster: Cluster, tests: Sequence[Expr], own: Sequence[Index], n: Index
    ) -> tuple[list[Span], list[Expr]]:
        """What the tests say of the range of n, and those of them that say something."""
        spans = {test: span for test in tests if (span := span_of(test, n)) is not None}
        # A table costs a pass of its own, so it has to serve several programs or several rows.
        rest = [
            test
            for test in tests
            if test not in spans and not any(node.function == "random" for node in find(Apply, test))
        ]
        groups = [[test for test in rest if test.free.isdisjoint(own) == wanted] for wanted in (True, False)]
        groups = [group for group in groups if group and not all_of(group).free >= set(cluster.parallel)]
        tables = [self._table(all_of(group), n, cluster) for group in groups]
        return [*spans.values(), *tables], [*spans, *(test for group in groups for test in group)]

    def _table(self, test: Expr, n: Index, user: Cluster) -> Span:
        """The span of a test of data. A new kernel finds the first and last n that pass, and if all between do."""
        indices = tuple(index for index in user.axes if index in test.free and index is not n)
        key = substitute(test, numbered((*indices, n)))
        key = rewrite(key, _unordered)
        values = {
            "start": Reduce("min", (n,), select(test, n, n.extent)),
            "stop": Reduce("max", (n,), n + 1, test, ZERO),
            "count": convert(Reduce("sum", (n,), FLOAT_ONE, test), Type.INT),
        }
        if key not in self.tables:
            stems = {name.rpartition("_")[0] for name in (*self.fused.sources, *self.fused.tensors)}
            self.tables[key] = stem = fresh("passing", {*self.tables.values(), *stems})
            names = {f"{stem}_{word}": value for word, value in values.items()}
            self.buffers |= dict.fromkeys(names, Temporary(tuple(index.extent for index in indices), "int64"))
            stores = tuple(
                Store(Load(name, indices, Type.INT), indices, simplify(value)) for name, value in names.items()
            )
            reason = f"it finds the range of {n.name} in which a filter holds, so that a later kernel skips the rest"
            self.clusters.append(Cluster(f"{stem}_start", indices, (n,), stores, tuple(names), reason))
        start, stop, count = (Load(f"{self.tables[key]}_{word}", indices, Type.INT) for word in values)
        return Span(start, stop, start, select(eq(count, stop - start) & (count < _EXACT_COUNT), stop, 0))

    def types(self, cluster: Cluster, own: Sequence[Index], n: Index, column: Index | None) -> Operands | None:
        """The type of the kernel's products, or None if it has none.

        It has none if some value has three axes. Where we place the threads, it has them only of 16 bits.
        """
        columns, variant = cluster.widths if column is None else (column,), self.memory.variant
        found = [
            tile_product_of(each, own[0], n, columns)
            for each in cluster.reductions
            if not (each.body.free | each.where.free).isdisjoint(columns)
        ]
        if not (found and all(found) and variant.tensor_cores and (variant.real or variant.is_late)):
            return None
        types = self._operands([each for each in found if each], n, column)
        is_regular = not variant.is_late and not any(row.extent.free for row in cluster.reduced)
        return types if variant.free_layouts or (is_regular and types.dtype in HALVES) else None

    def _operands(self, found: Sequence[TileProduct], n: Index, column: Index | None) -> Operands:
        """The rows that are multiplied decide. The pairwise weights are rounded to their type."""
        variant = self.memory.variant
        if variant.real == "float64":
            return Operands("float64", False)
        rows = [side for each in found for side in (each.left, each.right)[each.inner is n and column is None :]]
        weights = [each.left for each in found if each.inner is n and column is None]
        types = operands_of(rows, self.memory, all(map(self._keeps_its_range, weights)))
        if variant.real:
            return types
        single = facts.named_dtype(types.dtype) if isinstance(types.dtype, str) else types.dtype
        return types._replace(dtype=select(eq(facts.REAL, facts.named_dtype("float64")), facts.REAL, single))

    def _keeps_its_range(self, weight: Expr) -> bool:
        """Whether the weight fits float16, as those under their row's maximum do, and their adjoints."""

        def is_weight(factor: Expr) -> bool:
            shift = (shifted_by(factor) or (factor, factor))[1]
            source = self.fused.sources.get(shift.tensor) if isinstance(shift, Load) else None
            top = top_of(shift if source is None else simplify(source.value))
            return shift is not factor and top is not None and not (isinstance(top, Load) and self._is_given(top))

        term = term_of(weight, lambda select: True)
        is_unscaled = self.memory.op.is_backward or Term(term.above[1:], term.below).value.on_host
        return any(map(is_weight, term.above)) and is_unscaled

    def _is_given(self, load: Load) -> bool:
        return load.tensor in self.memory.op.tensors and not self.memory.op.tensors[load.tensor].saved

    def with_narrow_factors(self, weights: Collection[str]) -> dict[str, Temporary]:
        """A buffer that is only ever a whole factor is stored in the factors' type."""
        types: dict[str, set[str | Expr | None]] = {}
        for cluster in self.clusters:
            factors: set[Expr] = set()
            if (pairs := cluster.pairs) and pairs.dtype is not None:
                found = [tile_product_of(node, pairs.m, pairs.n, cluster.columns) for node in cluster.reductions]
                factors = {side for each in found if each for side in each[:2]}
            for load in (each for each in cluster.loads if each.tensor in self.buffers):
                types.setdefault(load.tensor, set()).add(pairs.dtype if pairs and load in factors else None)
        narrow = {name: each.pop() for name, each in types.items() if len(each) == 1 and None not in each}
        for cluster in self.clusters:
            if cluster.pairs and (dtype := cluster.pairs.dtype) is not None:
                stored = (store.target.tensor for store in cluster.stores)
                narrow |= {name: _with_float32s_range(dtype) for name in stored if name in weights}
        return self.buffers | {name: replace(self.buffers[name], dtype=dtype) for name, dtype in narrow.items()}


def _with_float32s_range(dtype: str | Expr) -> str | Expr:
    if isinstance(dtype, str):
        return "float32" if dtype == "float16" else dtype
    return select(eq(dtype, facts.named_dtype("float16")), facts.named_dtype("float32"), dtype)


def _with_groups_apart(cluster: Cluster) -> Cluster:
    """Splits a parallel axis into groups and members, where the loop's reads depend only on `index // size`."""
    moving = [load for load in cluster.loads if load.free & set(cluster.reduced) and load.free & set(cluster.widths)]
    for node in find(Apply, *moving):
        index, size = args_of(node, "floordiv") or (node, node)
        if isinstance(index, Index) and index in cluster.parallel and size.on_host:
            taken = {each.name for each in find(Index, *cluster.expressions)}
            groups = Index(fresh(f"{index.name}_group", taken), simplify(ceildiv(index.extent, maximum(size, 1))))
            member = Index(fresh(f"{index.name}_member", taken), size)
            if all(
                member not in simplify(substitute(each, {index: row_major([groups, member])})).free for each in moving
            ):
                return split_axis(cluster, index, (groups, member), [row_major([groups, member])])
    return cluster


def _with_one_row(cluster: Cluster) -> Cluster:
    """Merges the last two rows if both run along one side of the pairs, as pages and their slots do.

    Not if a test that bounds the loop would then no longer.
    """
    rows = cluster.reduced[-2:]
    if len(rows) < 2 or any(node.indices[-2:] != rows for node in cluster.totals) or cluster.stores_along_rows:
        return cluster
    sides = sides_of(_sums_of(cluster)[0])
    subscripts = {at for load in cluster.loads for at in load.subscripts}
    if not (sides and any(side >= {*rows} for side in sides) and subscripts >= {*rows}):
        return cluster
    name = fresh("_".join(row.name for row in rows), {index.name for index in find(Index, *cluster.expressions)})
    both = Index(name, simplify(product(row.extent for row in rows)))
    parts = {rows[0]: both // maximum(rows[1].extent, 1), rows[1]: both % maximum(rows[1].extent, 1)}

    def flat(expr: Expr) -> Expr:
        whole = substitute(expr, {rows[1]: both - rows[0] * rows[1].extent})
        return simplify(substitute(whole if rows[0] not in simplify(whole).free else expr, parts))

    def moved(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: flat(node) if margin_of(node) is not None else node)

    def merged(node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.indices[-2:] != rows:
            return node
        body, where = (substitute(moved(part), parts) for part in (node.body, node.where))
        return replace(node, indices=(*node.indices[:-2], both), body=body, where=where)

    if any(span_of(test, rows[1]) and not span_of(flat(test), both) for test in _common_tests(cluster)):
        return cluster
    return replace(cluster.map(lambda expr: simplify(rewrite(expr, merged))), reduced=(*cluster.reduced[:-2], both))


def _sums_of(cluster: Cluster) -> list[Reduce]:
    return [node for store in cluster.stores for node in pair_sums(store.value) if node.indices[0] in cluster.widths]


def _axes(cluster: Cluster) -> tuple[list[Index], Index]:
    """The parallel axes of one side of the pairs, the longest first, and the axis of the other that tiles run along."""
    sides = sides_of(_sums_of(cluster)[0])
    assert sides is not None
    order = [*cluster.parallel, *cluster.reduced]
    n = next(index for index in reversed(order) if index in sides.both)
    other = sides.right if n in sides.left else sides.left
    return [index for index in reversed(cluster.parallel) if index in other], n


def _axes_of_a_filtered_product(cluster: Cluster, memory: Memory) -> tuple[list[Index], Index, Index] | None:
    """For a product of plain matrices whose filter can skip tiles: the axes of m, its last row, and its column."""
    if cluster.host_loop or (factors := find_product(cluster, memory)) is None:
        return None
    (node,) = cluster.reductions
    if not skips_tiles(node):
        return None
    own, columns = sorted(factors.own(cluster.parallel), key=lambda side: node.where.free.isdisjoint(side))
    n = cluster.reduced[-1]
    is_plain_product = len(columns) == 1 and tile_product_of(node, own[0], n, columns) is not None
    return (own, n, columns[0]) if is_plain_product else None


def _common_tests(cluster: Cluster) -> list[Expr]:
    first, *others = (conjuncts(node.where) for node in cluster.totals)
    is_plain = [test for test in first if not reductions_in(test) and test.free.isdisjoint(cluster.widths)]
    return [test for test in is_plain if all(test in each for each in others)]


def _where_read(tests: Sequence[Expr], own: Sequence[Index], n: Index) -> tuple[list[Expr], Expr]:
    """The tests that can be solved for n alone, and a test of n that fails where no term passes them."""
    alone = [test for test in tests if test.free.isdisjoint(own)]
    somewhere = solved(all_of(test for test in tests if test not in alone), own)
    found = conjuncts(all_of([*alone, TRUE if somewhere is None else somewhere]))
    return alone if somewhere is None else list(tests), all_of(test for test in found if n in test.free)


def _unordered(node: Expr) -> Expr:
    """A rewrite that orders the sides of `==`, so that one table serves a symmetric test along either axis."""
    sides = args_of(node, "eq") or args_of(node, "ne")
    return node.with_children(sorted(sides, key=lambda side: side.digest)) if sides else node
