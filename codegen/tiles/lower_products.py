"""The loops of a kernel of matrix products."""

from collections.abc import Sequence

from codegen.ir.nodes import ONE, Apply, Const, Expr, Index, Reduce, lift, maximum
from codegen.ir.simplify import simplify
from codegen.ir.walk import substitute
from codegen.schedule.analysis.contraction import SMALLEST_SIDE, runs_along
from codegen.schedule.analysis.exactness import compared_in
from codegen.schedule.cluster import Product
from codegen.schedule.late import gcd, is_late, is_one, over, settled
from codegen.schedule.memory import quotient
from codegen.tiles.accumulators import Accumulator
from codegen.tiles.kernel import Dot, Let, Var
from codegen.tiles.lower import Lowering
from codegen.tiles.products import DotAccumulator, matrices_of
from codegen.tiles.values import Scope


class ProductLowering(Lowering):
    @property
    def product(self) -> Product:
        assert self.cluster.product
        return self.cluster.product

    def _program(self, scope: Scope) -> None:
        if (chain := self.cluster.chain) is not None:
            total = None
            for node in self.cluster.reductions:
                dot = self._dot(node, scope, total)
                self._over(node.indices, scope, dot.add)
                scope.known[chain] = total = dot.total
        super()._program(scope)

    def _siblings(self, node: Reduce, scope: Scope, looped: bool) -> list[Reduce]:
        """The products that share this one's loop. Only a shared factor is worth the shared memory for both."""
        others = super()._siblings(node, scope, looped)
        return [each for each in others if not set(each.body.children).isdisjoint(node.body.children)]

    def _accumulators(self, nodes: Sequence[Reduce], scope: Scope, looped: bool) -> Sequence[Accumulator]:
        return [self._dot(node, scope, None) for node in nodes]

    def _dot(self, node: Reduce, scope: Scope, onto: Var | None) -> DotAccumulator:
        tiles = matrices_of(self.product, node.indices[0])
        return DotAccumulator(node, self.values, scope, self.blocks, tiles, onto, self._add_turn)

    def _add_turn(self, dot: DotAccumulator, scope: Scope) -> None:
        tiles, (k,), factors = dot.matrices, dot.node.indices, list[Expr]()
        for factor, own, tile in zip(dot.node.body.children, dot.axes, (tiles.left, tiles.right), strict=True):
            factor, inner = simplify(substitute(factor, dict(zip(own, tile, strict=True)))), tile[own.index(k)]
            self.values.exact |= compared_in(factor)  # in the tile's own indices
            if self.memory.variant.free_layouts and tile is tiles.left:
                self._read_runs(factor, tile, inner, dict(self.tiling.blocks)[k.name], scope)
            factors.append(dot.factor(factor, inner, scope))
        scope.body.append(Dot(dot.total, factors[0], factors[1], tiles.left, tiles.right, dot.total))

    def _read_runs(self, factor: Expr, tile: Sequence[Index], k: Index, block: Expr | int, scope: Scope) -> None:
        """What a run of k shares is read once, along a shorter axis, and then repeated."""
        values, found = self.values, runs_along(factor, k)
        lengths = [*found.values()]
        for load, length in found.items():
            divides = isinstance(length, Const) and SMALLEST_SIDE % length.value == 0
            times = length if divides else lift(gcd(settled(simplify(maximum(length, 1))), block))
            if times is ONE or load in scope.known or not load.free >= set(tile):
                continue
            runs = Index(f"{k.name}.run{lengths.index(length) or ''}", k.extent)  # too long, but the read tests itself
            if not is_one(count := over(block, settled(times))):
                self.blocks[runs] = values.argument(count, f"{load.tensor}_runs".upper()) if is_late(count) else count
            if runs not in scope.known:
                self._bind(runs, quotient(self.starts[k], values.of(times, scope)), scope)
            scope.known[load] = short = values.of(simplify(substitute(load, {k: runs * times})), scope)
            if runs in self.blocks:
                repeated = Apply("repeated", (short, values.of(times, scope)), load.type)
                scope.known[load] = var = values.variable(load.tensor, short, frozenset(tile))
                scope.body.append(Let(var, repeated))
                values.spec_names.add(var)
