"""What a call has to be like for a generated file's kernel to move vectors."""

from functools import lru_cache
from typing import NamedTuple

from codegen.ir.nodes import ONE, Expr, Index, Load, args_of
from codegen.ir.polynomial import polynomial
from codegen.ir.walk import find
from codegen.schedule.analysis.access import access_pattern
from codegen.schedule.cluster import Cluster
from codegen.schedule.indices import is_merged
from codegen.schedule.late import estimate
from codegen.schedule.memory import Memory


class Vectors(NamedTuple):
    """A vector's length must divide the sizes, and the tensors' strides along all but their unit axis."""

    sizes: tuple[Expr, ...] = ()
    unit_axes: tuple[tuple[str, int], ...] = ()  # by tensor or buffer


@lru_cache(maxsize=256)
def vectors_of(cluster: Cluster, memory: Memory) -> Vectors:
    """The conditions under which the accesses are vectors that would be so in the call that the variant expects."""
    pattern = access_pattern(cluster, memory)
    axes = pattern.axes[-1:] if pattern.vector > 1 else ()
    if cluster.product:
        axes = (cluster.product.m, cluster.product.n, *cluster.product.ks)
    elif cluster.pairs:
        axes = cluster.widths or (cluster.pairs.m, cluster.pairs.n, *cluster.columns)
    sizes: dict[Expr, None] = {}
    units: dict[str, int] = {}
    accesses = [*cluster.loads, *(store.target for store in cluster.stores if not store.atomic)]
    # A product's speed hangs on its factors, so what its epilogue is like must not cost them their vectors.
    for element in find(Load, *cluster.reductions) if cluster.product else accesses:
        unit = next((at for at in range(len(element.subscripts)) if memory.stride(element, at) is ONE), None)
        if unit is None:
            continue
        for axis in axes:
            # The last tile of a lone run of memory is a branch of its own, so its length may be anything.
            is_lone = not (cluster.product or cluster.pairs) and pattern.flat and element.subscripts[unit] is axis
            needed = [] if is_lone and len(memory.terms(element)) == 1 else _multiples(element, unit, axis, memory)
            if needed is not None:
                sizes |= dict.fromkeys(needed)
                units[element.tensor] = unit
    return Vectors(tuple(sizes), tuple(units.items()))


def _multiples(element: Load, unit: int, axis: Index, memory: Memory) -> list[Expr] | None:
    """The sizes that must be whole vectors for neighbours along the axis to be one. None if they never are."""
    subscript, lanes = polynomial(element.subscripts[unit]), memory.variant.lanes
    moving = [atom for atom in subscript.atoms if axis in atom.free]
    if len(moving) != 1 or subscript.around(moving[0])[0].constant != 1:
        return None
    digit, period = args_of(moving[0], "remainder") or (moving[0], axis.extent)
    if digit is not axis:
        return None
    found: list[Expr] = []
    ends = [memory.shape(element.tensor)[unit], *[period] * (not is_merged(axis))]
    for total in (*map(polynomial, ends), subscript.around(moving[0])[1]):
        for factors, scale in total.terms.items():
            likely = [each for each in factors if each.on_host and estimate(each) % lanes == 0]
            if scale % lanes and not set(likely) & set(found):
                if not likely and scale % 2:
                    return None
                found.append(likely[-1] if likely else ONE * scale)
    return found
