"""The shape of a kernel's memory traffic, which is all that the choice of tiles looks at."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import ONE, Const, Expr, Index, Load, Symbol
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import divisor
from codegen.ir.walk import find, postorder
from codegen.schedule.cluster import Cluster
from codegen.schedule.memory import Memory
from codegen.schedule.variant import VECTOR_BYTES

_NOMINAL = 1024  # stands in for a size that is not known


@dataclass(frozen=True)
class Profile:
    cluster: Cluster
    axes: tuple[Index, ...]  # by falling stride
    vector: int  # how many neighbours along the last axis one access can move
    flat: bool  # the largest access is one run of memory
    reused: tuple[Index, ...]  # parallel axes along which the largest read stays put
    sharing: Index | None  # the parallel axis that least of the work depends on, if much of it does not
    gathers: bool  # some subscript takes arithmetic


def estimate(expr: Expr, values: Mapping[str, Any] | None = None) -> int:
    known = {symbol.name: min(_NOMINAL, symbol.most) for symbol in find(Symbol, expr)}
    return int(evaluate(expr, {name: (values or {}).get(name, guess) for name, guess in known.items()}))


@lru_cache(maxsize=256)
def profile(cluster: Cluster, memory: Memory) -> Profile:
    """It depends on the variant alone, never on a call's sizes."""

    def weight(element: Load) -> tuple[int, int]:
        return math.prod(estimate(extent) for extent in memory.shape(element.tensor)), len(element.free)

    loads = sorted(map(memory.without_broadcast, cluster.loads), key=weight, reverse=True)
    targets = [store.target for store in cluster.stores if not cluster.is_partial(store)]
    # A sort keeps the order of equals: among those a plain read decides, then a store, then a gather.
    accesses = sorted([*filter(_is_plain, loads), *targets, *loads], key=weight, reverse=True)
    accesses = [each for each in accesses if not each.free.isdisjoint(cluster.axes)]
    strides: dict[Index, tuple[float, bool]] = {}
    for element in accesses:
        for subscript, stride in reversed(memory.terms(element)):
            for index in subscript.free:
                # Of indices that share a subscript, one with a factor lies further out; so does a tap.
                rank = _magnitude(stride) * _factor(subscript, index)
                # A row that only small, shared reads have gains nothing from neighbouring threads.
                is_minor = weight(element)[0] < weight(accesses[0])[0] and not element.free >= set(cluster.parallel)
                is_row = index in cluster.rows
                strides.setdefault(index, (math.inf if is_row and is_minor else rank, is_row))
    axes = tuple(sorted(cluster.axes, key=lambda index: strides.get(index, (math.inf, False)), reverse=True))
    widths = [_vector(each, axes[-1], memory) for each in accesses if weight(each)[0] * 4 >= weight(accesses[0])[0]]
    vector = min((width for width in widths if width > 1), default=1)
    reused = tuple(i for i in axes if i in cluster.grid and loads and i not in loads[0].free)
    flat = bool(accesses) and memory.terms(accesses[0]) == [(axes[-1], ONE)]
    return Profile(cluster, axes, vector, flat, reused, _sharing_axis(cluster, axes), not all(map(_is_plain, loads)))


def _sharing_axis(cluster: Cluster, axes: tuple[Index, ...]) -> Index | None:
    work = [node for node in postorder(*cluster.expressions) if node.free and not isinstance(node, Index)]
    own = {index: sum(index in node.free for node in work) for index in axes[:-1] if index in cluster.grid}
    least = min(own, key=own.__getitem__, default=None)
    return least if least is not None and own[least] < 0.8 * len(work) else None


def _is_plain(element: Load) -> bool:
    return all(isinstance(subscript, Index | Const) for subscript in element.subscripts)


def _magnitude(stride: Expr) -> float:
    """Unknown strides rank in the order of their axes."""
    if isinstance(stride, Symbol) and stride.least < 0:
        position = stride.name.rstrip("]")[-1]
        return 2.0 ** (60 - int(position) if position.isdigit() else 60)
    return abs(estimate(stride))


def _factor(subscript: Expr, index: Index) -> int:
    return abs(polynomial(subscript).around(index)[0].constant or 1)


def _vector(element: Load, axis: Index, memory: Memory) -> int:
    terms, variant = memory.terms(element), memory.variant
    moving = [(subscript, stride) for subscript, stride in terms if stride is ONE and axis in subscript.free]
    if not moving or not (element.tensor in variant.aligned or element.tensor in memory.buffers):
        return 1
    dtype = variant.dtypes.get(element.tensor) or "float32"
    others = [divisor(stride) for _, stride in terms if stride is not ONE]
    return math.gcd(min(VECTOR_BYTES // ITEM_SIZES[dtype], 8), *others)
