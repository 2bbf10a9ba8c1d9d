"""Reductions in a kernel of pairwise values. A tile of pairs is reduced once it is made, so only rows are kept."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.algebra.online import rescaled_by
from codegen.ir.nodes import TRUE, Apply, Const, Expr, Index, Load, Reduce, Type, args_of, convert, ne, select
from codegen.ir.primitives import apply
from codegen.ir.reductions import COMBINER, as_shift, identity, shifted_by
from codegen.ir.walk import all_of, conjuncts, loads_in, tensors_read
from codegen.schedule.analysis.recomputing import TileProduct, tile_product_of
from codegen.schedule.cluster import Cluster
from codegen.schedule.late import Late
from codegen.tiles.accumulators import Accumulator, Argmax
from codegen.tiles.integers import choose
from codegen.tiles.kernel import Declare, Dot, TileReduce, Update, Var
from codegen.tiles.values import Scope, Values


def pair_accumulators(
    nodes: Sequence[Reduce], cluster: Cluster, values: Values, scope: Scope, blocks: Mapping[Index, Late], looped: bool
) -> list[Accumulator]:
    """An accumulator for each reduction. Each maximum comes before the sums that it rescales."""
    found: dict[Reduce, Accumulator] = {}
    for node in nodes:
        if node.kind == "argmax":
            found[node] = _Position(node, values, scope, blocks, looped)
            continue
        found[node] = total = Total(node, cluster, values, scope, blocks, looped)
        if (rescaling := rescaled_by(node)) and isinstance(peak := found.get(rescaling[0]), Total):
            total.peak, peak.exponential = peak, rescaling[1]
    for peak in (each for each in found.values() if isinstance(each, Total) and each.exponential):
        peak.masks_all = all(each is peak or getattr(each, "peak", None) is peak for each in found.values())
    return list(found.values())


class _InBounds(Accumulator):
    def passing(self, scope: Scope) -> Expr:
        if scope.edge is None or scope.masks.keys().isdisjoint(self.node.indices):
            return super().passing(scope)
        mask = all_of([scope.edge, self.values.condition(conjuncts(self.node.where), frozenset(), scope)])
        if mask not in scope.known:
            scope.known[mask] = self.values.let("passes", mask, scope)
        return scope.known[mask]


class _Position(_InBounds, Argmax):
    pass


class Total(_InBounds):
    def __init__(
        self, node: Reduce, cluster: Cluster, values: Values, scope: Scope, blocks: Mapping[Index, Late], looped: bool
    ) -> None:
        assert cluster.pairs
        self.pairs = pairs = cluster.pairs
        # Where groups were split off an axis, the last one may hang over its end.
        tests = values.tests(cluster.stores[0].target)
        self.row_tests = [test for test in tests if pairs.m in test.free and test.free <= {*cluster.parallel}]
        self.matrices = None if pairs.dtype is None else tile_product_of(node, pairs.m, pairs.n, cluster.columns)
        self.peak: Total | None = None  # the maximum that this sum is relative to
        self.exponential = ""  # of a maximum that sums are relative to
        self.masks_all = False  # whether all other totals are such sums, which may then share its masked tile
        self.shrink: Expr = TRUE  # and what they are multiplied by in this turn
        super().__init__(node, values, scope, blocks, looped)

    def start(self, scope: Scope) -> None:
        self.total = replace(self.values.variable(self.name, self.node, self.kept), step=1)
        scope.body += [Declare(self.total, identity(self.node))] * self.looped

    def add(self, scope: Scope) -> None:
        before: Expr = self.total if self.peak is None else self.total * self.peak.shrink
        if self.matrices:
            left, right = self._factors(self.matrices, scope)
            axes = self.matrices[2:]
            scope.body.append(Dot(self.total, left, right, axes[:2], axes[1:], before if self.looped else None))
            self.state = self.total
            return
        node, combiner = self.node, COMBINER[self.node.kind]
        value, passing = self.values.of(node.body, scope), self.passing(scope)
        if isinstance(value, Const) and passing is TRUE and node.kind in ("max", "min"):
            tile: Expr = value
        else:
            if passing is not TRUE and not self._is_zero_where_masked(node.body, scope):
                value = choose(passing, value, identity(node))
                if self.masks_all and scope.home(node.body.free) is scope:
                    value = scope.known[node.body] = self.values.let("masked", value, scope)
            tile = self.collapse(f"{self.name}_tile" if self.looped else self.name, combiner, value, scope)
        self.state = self.total if self.looped else tile
        if not self.looped:
            return
        after = apply(combiner, before, tile)
        if self.exponential:
            after = self.values.let(f"{self.name}_now", after, scope)
            shift = scope.known[as_shift(node)] = self.values.let("shift", as_shift(after), scope)
            shrink = Apply(self.exponential, (self.total - shift,), Type.FLOAT)
            self.shrink = self.values.let("shrink", replace(shrink, function=self.values.spelling(shrink)), scope)
        scope.body.append(Update(self.total, after))

    def _is_zero_where_masked(self, term: Expr, scope: Scope) -> bool:
        """Whether the term is just the exponential of its maximum's tile, which is -inf where the filter fails."""
        peak, shifted = self.peak, shifted_by(term)
        if not (peak and peak.masks_all and shifted and scope.home(peak.node.body.free) is scope):
            return False
        return shifted[0] is peak.node.body and set(conjuncts(self.node.where)) == set(conjuncts(peak.node.where))

    def _factors(self, matrices: TileProduct, scope: Scope) -> tuple[Expr, Expr]:
        """The two tiles of a product. 0 times NaN is NaN, so what no term of the tile reads is 0 in both."""
        values, passing = self.values, self.passing(scope)
        inside = scope.mask(frozenset([matrices.inner]))
        # Tests that all rows share are in the loop's bounds and in the mask of n.
        is_shared = self.pairs.column is not None and self.pairs.m not in self.node.where.free
        if is_shared and set(conjuncts(self.node.where)) <= set(self.pairs.tests):
            passing = inside
        if matrices.inner is not self.pairs.n or (passing is inside and self.pairs.column is not None):
            left, right = (self._zeroed(side, passing, inside, scope) for side in matrices[:2])
            return left, right
        weights = values.of(matrices.left, scope)
        if passing is not TRUE and not self._is_zero_where_masked(matrices.left, scope):
            weights = values.let("passed", select(passing, weights, 0.0), scope)
        # A test that reads the factor has used it.
        harmless = self.pairs.tests if scope.edge is None else self.pairs.covered
        tests = [test for test in conjuncts(self.node.where) if test not in harmless]
        tests = [test for test in tests if not tensors_read(matrices.right) <= tensors_read(test)]
        if all(self.pairs.m in test.free and self._is_for_a_gradient(test) for test in tests):
            return weights, self._zeroed(matrices.right, inside, inside, scope)
        if self.pairs.m in passing.free:
            real = values.condition(self.row_tests, frozenset([self.pairs.m]), scope)
            reads = convert(passing if real is TRUE else passing & real, Type.INT)
            is_read: Var = values.variable("is_read", reads, reads.free - {self.pairs.m})
            scope.body.append(TileReduce(is_read, "max", reads, frozenset([self.pairs.m])))
            passing = ne(is_read, 0)
        return weights, self._zeroed(matrices.right, passing, inside, scope)

    def _is_for_a_gradient(self, test: Expr) -> bool:
        """Whether autodiff added the test, to keep a gradient of 0 from an infinite slope. It hides no garbage."""
        op = self.values.memory.op
        reads = (load for load in loads_in(test) if load.type == Type.FLOAT)
        return op.is_backward and any(load.tensor not in op.forward_inputs for load in reads)

    def _zeroed(self, factor: Expr, test: Expr, inside: Expr, scope: Scope) -> Expr:
        """The factor, with 0 where the test fails. A plain read is 0 already outside its axis."""
        value = self.values.of(factor, scope)
        read = (args_of(factor, "float") or (factor,))[0]
        is_zero = isinstance(read, Load) and set(conjuncts(test)) <= set(conjuncts(inside))
        return (
            value
            if test is TRUE or is_zero
            else self.values.let("factor", select(test, value, 0.0), scope.home(factor.free | test.free))
        )

    def finish(self, scope: Scope) -> None:
        scope.known[self.node] = self.state
