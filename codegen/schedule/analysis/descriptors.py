"""When a product's tiles are boxes of their tensors, which a card's copy engine moves with no work for the threads."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, permutations
from typing import NamedTuple

from codegen.ir import facts
from codegen.ir.dtypes import FLOAT8S, HALVES, ITEM_SIZES, SHORT_FLOATS
from codegen.ir.nodes import ONE, ZERO, Expr, Index, Load, Type, args_of, lift, minimum
from codegen.ir.ranges import divisor
from codegen.ir.simplify import simplify
from codegen.schedule.cluster import Cluster, Product
from codegen.schedule.late import Late, both, equal, estimate
from codegen.schedule.memory import Memory, digits
from codegen.schedule.variant import VECTOR_BYTES

_MOST_AXES, MOST_PLACED_AXES = 5, 4
LONGEST_SIDE = 256


class Side(NamedTuple):
    """One axis of a descriptor."""

    axis: Index
    offset: Expr
    size: Expr
    stride: Expr


class Description(NamedTuple):
    sides: tuple[Side, ...]  # the last has unit stride
    holds: Late  # of a call


class Boxes(NamedTuple):
    factors: tuple[Load, ...]
    descriptions: dict[Load, Description]  # of the factors, and of the one result if that is a box too
    are_float8: bool  # then they are multiplied as they are

    @property
    def has_result(self) -> bool:
        return len(self.descriptions) > len(self.factors)

    @property
    def holds(self) -> Late:
        return both(*(each.holds for each in self.descriptions.values()))


@lru_cache(maxsize=256)
def boxes_of(cluster: Cluster, memory: Memory) -> Boxes | None:
    """The tensor descriptors that would serve a product. None if one of its factors can have none."""
    product = cluster.product
    is_placed = not memory.variant.free_layouts  # on threads, ahead of the call
    if product is None or memory.variant.narrow is False or (is_placed and memory.variant.is_late):
        return None
    tiles = {
        load: (side, node.indices[0])
        for node in cluster.reductions
        for load, side in zip(args_of(node.body, "mul"), (product.m, product.n), strict=True)
    }
    factors = tuple(each for each in tiles if isinstance(each, Load))
    if len(factors) < len(tiles):
        return None
    dtypes, (store, *others) = set(map(memory.dtype, factors)), cluster.stores
    # Float8 tensor cores add with fewer bits than float32 has, which only a short result hides.
    are_float8 = dtypes <= set(FLOAT8S) and all(memory.dtype(s.target) in SHORT_FLOATS for s in cluster.stores)
    if not (are_float8 or dtypes <= {*HALVES, None}):
        return None
    size = 1 if are_float8 else 2
    descriptions = {load: each for load in factors if (each := _description(load, tiles[load], size, memory))}
    if len(descriptions) < len(factors) or len(dtypes - {None}) > 1 + are_float8:
        return None
    is_half = memory.dtype(store.target) in (*HALVES, None) and store.target.type == Type.FLOAT
    if is_half and not others and store.where.on_host:
        result = _description(store.target, (product.m, product.n), 2, memory)
        descriptions |= {store.target: result} if result and result.holds is not False else {}
    if is_placed and not all(
        _suits_threads(each, product, are_float8 and load in factors) for load, each in descriptions.items()
    ):
        return None
    return Boxes(factors, descriptions, are_float8)


def _suits_threads(description: Description, product: Product, is_float8: bool) -> bool:
    """Whether our own CUDA code can use the descriptor. Tensor cores cannot transpose bytes."""
    return len(description.sides) <= MOST_PLACED_AXES and (description.sides[-1].axis is product.k or not is_float8)


def channel_bytes(m: int, n: int, depth_bytes: int, stages: int, stages_results: bool) -> int:
    """The shared memory of a product that is placed on threads. The last term is for barriers and descriptors."""
    return (m + n) * depth_bytes * stages + 2 * m * n * stages_results + 1024


def _description(load: Load, tile: Sequence[Index], item_size: int, memory: Memory) -> Description | None:
    """The descriptor for the tiles of an access, or None.

    An axis of the tile may stand for several of the tensor's, if those are one run of memory.
    """
    name, shape, actual = load.tensor, memory.shape(load.tensor), memory.actual
    sides, tests = dict[int, Side](), [_is_aligned(load, item_size, memory)]
    if any(len(at.free) != 1 for at in load.subscripts if at is not ZERO) or not load.free >= set(tile):
        return None
    for index in sorted(load.free, key=lambda index: index.name):
        axes = [axis for axis, at in enumerate(load.subscripts) if index in at.free]
        offset, size = simplify(load.subscripts[axes[0]] - index), shape[axes[0]]
        if len(axes) > 1:
            runs = (run for run in permutations(axes) if _are_digits(index, load, run, shape))
            axes, offset, size = [*next(runs, ())], ZERO, index.extent
            tests += [actual.continues(name, outer, inner, shape[inner]) for outer, inner in pairwise(axes)]
        elif offset is ZERO:
            size = simplify(minimum(index.extent, size))
        # A box that hangs over the end of its index gets zeros only past the end of the tensor.
        if not axes or not offset.on_host or (offset is not ZERO and divisor(index.extent) % LONGEST_SIDE):
            return None
        stride, is_single = actual.step(name, axes[-1])
        sides[axes[-1]] = Side(index, offset, size, stride)
        tests += [is_single, size > 0]
    ordered = sorted(sides, key=lambda axis: -abs(estimate(memory.stride(load, axis))))
    *outer, last = (sides[axis] for axis in ordered)
    if len(sides) > _MOST_AXES or memory.stride(load, ordered[-1]) is not ONE or last.axis not in tile:
        return None
    lanes = VECTOR_BYTES // item_size
    if item_size > 1 and not memory.variant.is_late and any(divisor(side.stride) % lanes for side in outer):
        return None
    tests += [equal(last.stride, 1), equal(last.offset % lanes, 0)]
    tests += [test for side in outer for test in (equal(side.stride % lanes, 0), side.stride > 0)]
    holds = both(*(simplify(lift(test)) for test in tests))
    return Description((*outer, last._replace(stride=ONE)), holds)


def _are_digits(index: Index, load: Load, axes: Sequence[int], shape: Sequence[Expr]) -> bool:
    expected = digits(index, [shape[axis] for axis in axes])
    return all(simplify(digit) is load.subscripts[axis] for digit, axis in zip(expected, axes, strict=True))


def _is_aligned(load: Load, item_size: int, memory: Memory) -> Late:
    """Whether the tensor starts on 16 bytes, and has elements of that size."""
    name, known = load.tensor, memory.dtype(load)
    if buffer := memory.buffers.get(name):
        return known is not None or both(*(~_is(buffer.dtype, each) for each in ("float32", "float64")))
    if not memory.variant.is_late:
        return name in memory.variant.aligned
    is_sized = ITEM_SIZES[known] == item_size if known else equal(facts.item_size(name), item_size)
    return both(is_sized, equal(facts.address(name) % VECTOR_BYTES, 0))


def _is(dtype: str | Expr | None, name: str) -> Expr:
    assert isinstance(dtype, Expr)
    return lift(equal(dtype, facts.named_dtype(name)))
