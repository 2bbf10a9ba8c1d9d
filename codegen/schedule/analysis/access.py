"""The shape of a kernel's memory traffic, which is all that the choice of tiles looks at."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import ONE, Expr, Index, Load, Symbol, Type, lift
from codegen.ir.polynomial import polynomial
from codegen.ir.walk import is_plain, loads_in, postorder
from codegen.schedule.analysis import instructions
from codegen.schedule.cluster import Cluster
from codegen.schedule.late import Late, both, either, equal, estimate, is_constant, is_late, negated, settled
from codegen.schedule.memory import Memory
from codegen.schedule.variant import VECTOR_BYTES

_LONG_CALCULATION = 30  # nodes
_HEAVY = 150  # instructions


@dataclass(frozen=True)
class AccessPattern:
    cluster: Cluster
    axes: tuple[Index, ...]  # by falling stride
    vector: int  # how many neighbours along the last axis one access can move
    flat: bool  # the largest access is one run of memory
    sparse: bool  # a large read has no unit stride
    reused: tuple[Index, ...]  # parallel axes along which the largest read stays put
    sharing: Index | None  # the parallel axis that least of the work depends on, if much of it does not
    planes: tuple[Index, ...]  # parallel axes that hardly any of a long calculation of positions depends on
    crossing: Index | None  # the unit-stride axis of a large store, if that is not the last axis
    gathers: bool  # some subscript takes arithmetic
    interleaved: Late  # neighbours in one access are not neighbours in another: a short last axis, or a strided read
    largest: Load | None  # the access that decides the order of the axes

    @cached_property
    def is_heavy(self) -> bool:
        """Whether an element takes so much arithmetic that a thread has registers for only a few."""
        return instructions.of_floats(*self.cluster.expressions) > _HEAVY

    @property
    def is_search(self) -> bool:
        """Whether it only tests the integers of one axis against those of another."""
        cluster = self.cluster
        moving = [load.free for load in cluster.loads if not load.free.isdisjoint(cluster.reduced)]
        is_outer = any(
            all(index not in free for free in moving) and any(index in load.free for load in cluster.loads)
            for index in cluster.parallel
        )
        return bool(moving) and is_outer and all(load.type != Type.FLOAT for load in cluster.loads)


@lru_cache(maxsize=256)
def access_pattern(cluster: Cluster, memory: Memory) -> AccessPattern:
    """It depends on the variant alone, never on a call's sizes."""
    weight = partial(_weight, memory=memory)
    loads = sorted(map(memory.without_broadcast, cluster.loads), key=weight, reverse=True)
    targets = [store.target for store in cluster.stores if not cluster.is_partial(store)]
    # A sort keeps the order of equals: among those a plain read decides, then a store, then a gather.
    accesses = sorted([*filter(is_plain, loads), *targets, *loads], key=weight, reverse=True)
    accesses = [each for each in accesses if not each.free.isdisjoint(cluster.axes)]
    axes = cluster.axes if cluster.product else _by_falling_stride(cluster, accesses, memory)
    large = [each for each in (*loads, *targets) if accesses and weight(each) >= weight(accesses[0])]
    streams = [each for each in loads if each in large and is_plain(each) and axes[-1] in each.free]
    units = [at for each in targets if each in large for at, stride in memory.terms(each) if stride is ONE]
    sharing, planes = _shared_work(cluster, axes, loads[:1])
    return AccessPattern(
        cluster=cluster,
        axes=axes,
        vector=_longest_vector(accesses, streams, axes[-1], memory) if accesses else 1,
        flat=bool(accesses) and memory.terms(accesses[0]) == [(axes[-1], ONE)],
        sparse=any(all(stride is not ONE for _, stride in memory.terms(each)) for each in streams),
        reused=tuple(index for index in axes if index in cluster.grid and loads and index not in loads[0].free),
        sharing=sharing,
        planes=planes,
        crossing=next((each for each in units if isinstance(each, Index) and each in axes[:-1]), None),
        gathers=not all(map(is_plain, loads)),
        interleaved=either(*(_skips(each, axes, cluster) for each in loads[:1])),
        largest=accesses[0] if accesses else None,
    )


def _weight(element: Load, memory: Memory) -> tuple[int, int]:
    """Ranks accesses: by the size of their tensors, then by their number of indices."""
    return math.prod(estimate(extent) for extent in memory.shape(element.tensor)), len(element.free)


def _by_falling_stride(cluster: Cluster, accesses: Sequence[Load], memory: Memory) -> tuple[Index, ...]:
    """The cluster's axes. Each takes its stride from the largest access that has it."""
    strides: dict[Index, tuple[float, int, bool]] = {}
    for place, element in enumerate(accesses):
        # A row that only small, shared reads have gains nothing from neighbouring threads.
        is_smaller = _weight(element, memory)[0] < _weight(accesses[0], memory)[0]
        is_minor = is_smaller and not element.free >= set(cluster.parallel)
        for index, rank in stride_ranks([element], memory).items():
            # Of two long axes with one stride, the larger access's lies further in. Of two indices that share a
            # subscript, the tap lies further out.
            is_row, order = index in cluster.reduced, 0 if is_constant(index.extent) else place
            strides.setdefault(index, (math.inf, 0, True) if is_row and is_minor else (rank, order, is_row))
    return tuple(sorted(cluster.axes, key=lambda index: strides.get(index, (math.inf, 0, False)), reverse=True))


def _longest_vector(accesses: Sequence[Load], streams: Sequence[Load], axis: Index, memory: Memory) -> int:
    """If one of the largest reads takes single elements, neighbouring threads should take neighbouring ones."""
    if any(_vector(each, axis, memory) == 1 for each in streams):
        return 1
    major = [each for each in accesses if _weight(each, memory)[0] * 4 >= _weight(accesses[0], memory)[0]]
    return min((width for each in major if (width := _vector(each, axis, memory)) > 1), default=1)


def _shared_work(
    cluster: Cluster, axes: tuple[Index, ...], largest_read: Sequence[Load]
) -> tuple[Index | None, tuple[Index, ...]]:
    """The pattern's `sharing` and `planes`, from the share of the kernel's values that vary with each axis."""
    work = [node for node in postorder(*cluster.expressions) if node.free and not isinstance(node, Index)]
    shares = {i: sum(i in node.free for node in work) / len(work) for i in axes[:-1] if i in cluster.grid and work}
    if not shares:
        return None, ()
    # No vector can be read where the last axis takes arithmetic to find.
    is_computed = any(axes[-1] in each.free and axes[-1] not in each.subscripts for each in largest_read)
    planes = [index for index, share in shares.items() if share < 0.4 and is_computed and len(work) > _LONG_CALCULATION]
    least = min(shares, key=shares.__getitem__)
    return least if shares[least] < 0.8 else None, tuple(planes)


def stride_ranks(elements: Sequence[Load], memory: Memory) -> dict[Index, float]:
    """About how far a step of each index moves in memory, by the first of the elements that has it."""
    ranks: dict[Index, float] = {}
    for element in elements:
        for subscript, stride in reversed(memory.terms(element)):
            # A gather goes anywhere along its axis, so an index that has an axis of its own ranks by that.
            own = {at for at in element.subscripts if isinstance(at, Index) and loads_in(subscript)}
            for index in sorted(subscript.free - own, key=lambda index: index.name):
                ranks.setdefault(index, _magnitude(stride) * _factor(subscript, index))
    return ranks


def _skips(load: Load, axes: tuple[Index, ...], cluster: Cluster) -> Late:
    """Whether neighbours along the last parallel axis are no neighbours in this read, or that axis is a short digit."""
    *_, before, last = (None, None, *(index for index in axes if index in cluster.parallel))
    if last is None:
        return False
    targets = [subscript for store in cluster.stores for subscript in store.target.subscripts]
    is_digit = is_constant(last.extent) and any({before, last} <= each.free for each in (*targets, *load.subscripts))
    is_split = is_digit and both(settled(last.extent) > 1, settled(last.extent) <= 4)
    slopes = (slope_of(subscript, last) for subscript in load.subscripts)
    return either(is_split, *(abs(slope) > 1 if isinstance(slope, int) else slope > 1 for slope in slopes))


def when_scattered(element: Load, blocks: Mapping[Index, Late], cluster: Cluster, memory: Memory) -> Late:
    """When the element has several of a tile's axes, and none is a long run of memory. Constants alone decide that."""
    own = [index for index in blocks if index in element.free]
    units = [at for at, stride in memory.terms(element) if stride is ONE]

    def is_short(index: Index) -> Late:
        if not is_constant(index.extent):
            return not is_late(blocks[index]) and blocks[index] <= 4 and memory.divisor(index.extent) % 2 == 1
        # Only for a gather's channels does a file ask the call. Elsewhere it merges a short axis with the one before.
        is_channel = index in units and any(index in load.subscripts for load in cluster.loads if not is_plain(load))
        size = settled(index.extent)
        return either(size < 4, equal(size % 2, 1)) if is_channel else estimate(index.extent) < 4

    runs = (
        both(either(*(equal(slope_of(at, index), 1) for at in units)), negated(len(own) > 2 and is_short(index)))
        for index in own
    )
    return len(own) > 1 and [*blocks][-1] in own and negated(either(*runs))


def slope_of(subscript: Expr, index: Index) -> Late:
    """How far a step of the index moves the subscript, if that is known when the kernel is compiled. Else 0."""
    slope = polynomial(subscript).around(index)[0].expression()
    return settled(slope) if is_constant(slope) else 0


def _magnitude(stride: Expr) -> float:
    """Unknown strides rank in the order of their axes."""
    if isinstance(stride, Symbol) and stride.least < 0:
        position = stride.name.rstrip("]")[-1]
        return 2.0 ** (60 - int(position) if position.isdigit() else 60)
    return abs(estimate(stride))


def _factor(subscript: Expr, index: Index) -> int:
    return abs(estimate(lift(slope_of(subscript, index))) or 1)


def _vector(element: Load, axis: Index, memory: Memory) -> int:
    terms, variant = memory.terms(element), memory.variant
    moving = [(subscript, stride) for subscript, stride in terms if stride is ONE and axis in subscript.free]
    if not moving or not (element.tensor in variant.aligned or element.tensor in memory.buffers):
        return 1
    dtype = memory.dtype(element)
    others = [memory.divisor(stride) for _, stride in terms if stride is not ONE]
    return math.gcd(min(VECTOR_BYTES // ITEM_SIZES.get(dtype or "", 4), 8), *others)
