"""Matrix products in the tile IR."""

from collections import Counter
from collections.abc import Callable, Mapping

from codegen.ir.nodes import FLOAT_ZERO, TRUE, Apply, Expr, Index, Load, Reduce, args_of, select
from codegen.schedule.cluster import Cluster, Product
from codegen.schedule.late import Late
from codegen.tiles.accumulators import Accumulator
from codegen.tiles.kernel import Dot, FactorTypes, Kernel, Matrices, Read, Var, statements, variables_read
from codegen.tiles.values import Scope, Values


def matrices_of(product: Product, k: Index) -> Matrices:
    """The three tiles of the product along `k`. The factors get axes of their own."""

    def twin(index: Index, side: str) -> Index:
        return Index(f"{index.name}.{side}", index.extent)

    left, right = (twin(product.m, "left"), twin(k, "left")), (twin(k, "right"), twin(product.n, "right"))
    units = frozenset([left[product.along_k[0]], right[not product.along_k[1]]])
    return Matrices(left, right, (product.m, product.n), units, product.m if product.stored_along_m else product.n)


def twins_of(product: Product) -> dict[Index, list[Index]]:
    """The factors' own axes, by the axis that they move with."""
    tiles = {k: matrices_of(product, k) for k in product.ks}
    inner = {k: [each.left[1], each.right[0]] for k, each in tiles.items()}
    return {product.m: [tiles[product.k].left[0]], product.n: [tiles[product.k].right[1]], **inner}


def factor_types_of(cluster: Cluster) -> FactorTypes | None:
    if (types := cluster.factors) is None:
        return None
    return FactorTypes(
        types.dtype if isinstance(types.dtype, str) else None, types.tf32 if isinstance(types.tf32, bool) else None
    )


class DotAccumulator(Accumulator):
    def __init__(
        self,
        node: Reduce,
        values: Values,
        scope: Scope,
        blocks: Mapping[Index, Late],
        matrices: Matrices,
        onto: Var | None,
        add_turn: Callable[["DotAccumulator", Scope], None],
    ) -> None:
        self.matrices, self.onto, self.add_turn = matrices, onto, add_turn
        (m, n), (k,) = matrices.result, node.indices
        self.axes = (m, k), (k, n)  # of the factors
        super().__init__(node, values, scope, blocks, looped=True)

    def start(self, scope: Scope) -> None:
        self.kept, self.across = frozenset(self.matrices.result), frozenset()
        self.total = self.declare("so_far", FLOAT_ZERO, self.node, scope) if self.onto is None else self.onto

    def add(self, scope: Scope) -> None:
        self.add_turn(self, scope)

    def factor(self, factor: Expr, k: Index, scope: Scope) -> Expr:
        """The factor's tile, which is 0 past the end of k."""
        test, read, zero = args_of(factor, "select") or (TRUE, factor, FLOAT_ZERO)
        if isinstance(read, Load) and read not in scope.known and zero is FLOAT_ZERO and k in read.free:
            key = Apply("factor", (factor,), factor.type)
            if key not in scope.known:
                scope.known[key] = self.values.read(read, test, scope)
            return scope.known[key]
        value, inside = self.values.of(factor, scope), scope.mask(frozenset([k]))
        return value if inside is TRUE else select(inside, value, 0)

    def finish(self, scope: Scope) -> None:
        scope.known[self.node] = self.total


def plain_factors(kernel: Kernel) -> dict[Expr, Read]:
    """The factors that are whole tiles read in the product's type in each turn, and used for nothing else."""
    body = list(statements(kernel.body))
    uses = Counter(var for statement in body for var in variables_read(statement))
    factors = Counter(factor for each in body if isinstance(each, Dot) for factor in (each.left, each.right))
    reads = [
        each
        for each in body
        if isinstance(each, Read) and uses[each.var] == factors[each.var] and len(each.var.axes) == 2
    ]
    return {each.var: each for each in reads if kernel.factors and each.access.pointer.dtype == kernel.factors.dtype}
