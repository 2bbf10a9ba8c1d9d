"""A factor that is unpacked from a narrow source, as `codes[k // 2]` times `scale[k // 128]`, is read as it lies.

The sum's index becomes a group, a place in the group and a digit of the packed element. Each digit has its own sum.
"""

from dataclasses import replace
from functools import reduce
from operator import add

from codegen.ir.nodes import Const, Expr, Index, Load, Reduce, args_of, ceildiv, maximum
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, find, fresh, substitute
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.cluster import Cluster
from codegen.schedule.contraction import find_product
from codegen.schedule.late import is_constant
from codegen.schedule.memory import Memory

_MOST_DIGITS = 8
_SHORTEST_RUN = 16  # elements of the source in a group


def unpacked(cluster: Cluster, memory: Memory) -> tuple[Cluster, list[Index], Index, Index] | None:
    """The kernel with those sums, the unpacked factor's own axes, the place, and the other factor's axis."""
    if not memory.variant.layouts or cluster.chunks or len(cluster.rows) != 1:
        return None
    (row,), factors = cluster.rows, find_product(cluster, memory)
    loads = find(Load, *factors) if factors else []
    divisors = {
        parts[1] for load in loads for at in load.subscripts if (parts := args_of(at, "floordiv"))[:1] == (row,)
    }
    small = [each for each in divisors if isinstance(each, Const) and 1 < each.value <= _MOST_DIGITS]
    large = [each for each in divisors if each not in small and is_constant(each)]
    if factors is None or not divisors or len(small) > 1 or len(large) > 1 or len(small + large) < len(divisors):
        return None
    digits = int(small[0].value) if small else 1
    is_packed = any(
        args_of(at, "floordiv")[:1] == (row,) for load in find(Load, factors.left) for at in load.subscripts
    )
    own, columns = factors.own(cluster.parallel)[:: 1 if is_packed else -1]
    if len(columns) != 1 or any(isinstance(each, Const) and each.value < _SHORTEST_RUN * digits for each in large):
        return None

    taken = {index.name for index in find(Index, *cluster.expressions)}
    length = simplify(maximum(large[0], 1)) if large else row.extent
    place = Index(row.name, simplify(ceildiv(length, digits)))
    groups = [Index(fresh("group", taken), simplify(ceildiv(row.extent, length)))] if large else []
    (old,) = cluster.reductions

    def of_digit(digit: int) -> Expr:
        within = place * digits + digit
        position = groups[0] * length + within if groups else within
        known = {row // each: groups[0] for each in large}
        body, where = (substitute(replace_nodes(part, known), {row: position}) for part in (old.body, old.where))
        return simplify(Reduce("sum", (*groups, place), body, all_of([within < length, position < row.extent, where])))

    total = reduce(add, map(of_digit, range(digits)))
    stores = tuple(replace(store, value=replace_nodes(store.value, {old: total})) for store in cluster.stores)
    return replace(cluster, rows=(*groups, place), stores=stores), own, place, columns[0]
