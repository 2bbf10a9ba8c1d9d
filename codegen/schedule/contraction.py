"""Finding matrix products: a sum of two factors, each of which misses some parallel axis.

Whatever index maps, padding and pointwise work a factor has stay inside it, so a convolution is a product too.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.ir.dtypes import FLOATS, HALVES
from codegen.ir.nodes import Const, Expr, Index, Load, Reduce, Type, args_of, select
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, conjuncts, find, fresh, operands, postorder, product, substitute, tensors_read
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.cluster import Cluster, Product
from codegen.schedule.memory import Memory, digits
from codegen.schedule.profile import estimate, stride_ranks
from codegen.schedule.variant import without_autocast

SMALLEST_SIDE = 16  # of a tile that tensor cores take
_LONG_SIDE = 256


class Factors(NamedTuple):
    left: Expr
    right: Expr

    def own(self, parallel: Sequence[Index]) -> tuple[list[Index], list[Index]]:
        """The parallel axes that only the left has, and those that only the right has."""
        only_left, only_right = self.left.free - self.right.free, self.right.free - self.left.free
        return [index for index in parallel if index in only_left], [index for index in parallel if index in only_right]


def factors_of(node: Expr, parallel: Sequence[Index]) -> Factors | None:
    """If the node is a product that is large enough. A filter becomes a zero in each factor that has its indices."""
    if not (isinstance(node, Reduce) and node.kind == "sum" and node.type == Type.FLOAT) or len(find(Reduce, node)) > 1:
        return None
    factors, outer = operands(node.body, "mul"), frozenset(parallel)
    widest = max(factors, key=lambda factor: len(factor.free & outer)).free & outer
    sides = [[factor for factor in factors if (factor.free & outer <= widest) == is_left] for is_left in (True, False)]
    if not all(sides) or not all(index.extent.on_host for index in (*parallel, *node.indices)):
        return None
    left, right = (outer & product(side).free for side in sides)
    foreign = right - left, left - right
    tests: list[list[Expr]] = [[], []]
    for test in conjuncts(node.where):
        fits = [at for at in (0, 1) if test.free.isdisjoint(foreign[at])]
        if not fits:
            return None
        tested, zero = args_of(test, "ne") or (test, test)
        if zero is Const(0.0) and set(operands(tested, "mul")) <= set(sides[fits[0]]):
            zeroed, reasons = fits[0], [test, *_needed_for_nonzero(tested)]
            tests[zeroed] += [test] * (set(operands(tested, "mul")) != set(sides[zeroed]))  # the rest may be NaN
        else:
            zeroed, reasons = fits[-1] if test.free.isdisjoint(node.body.free) else fits[0], [test]
            tests[zeroed].append(test)
        # 0 times NaN is NaN, so the other factor is zeroed too wherever it can be.
        tests[1 - zeroed] += [each for each in reasons if each.free.isdisjoint(foreign[1 - zeroed])]
    found = Factors(*(simplify(select(all_of(own), product(side), 0)) for own, side in zip(tests, sides, strict=True)))
    sizes = [math.prod(estimate(index.extent) for index in group) for group in (*found.own(parallel), node.indices)]
    # A long sum makes up for a tile that is mostly padding.
    is_large = min(sizes) >= SMALLEST_SIDE or (min(sizes) > 1 and sorted(sizes)[1] >= _LONG_SIDE <= sizes[2])
    return found if is_large and all(not side.free.isdisjoint(node.indices) for side in found) else None


def _needed_for_nonzero(value: Expr) -> list[Expr]:
    """The conditions of the selects that make the value 0."""
    found: list[Expr] = []
    for factor in operands(value, "mul"):
        if parts := args_of(factor, "select"):
            condition, chosen, other = parts
            for holds, kept, dropped in ((condition, chosen, other), (~condition, other, chosen)):
                if dropped is Const(0.0):
                    found += [*conjuncts(simplify(holds)), *_needed_for_nonzero(kept)]
    return found


def find_product(cluster: Cluster, memory: Memory) -> Factors | None:
    reductions, variant = cluster.reductions, memory.variant
    if len(reductions) != 1 or cluster.part is not None or variant.real != "float32" or not variant.narrow:
        return None
    if not variant.products:
        return None
    is_whole_work = reductions[0].indices == cluster.rows and reductions[0].free == set(cluster.parallel)
    is_plain = all(set(store.indices) == set(cluster.parallel) and not store.atomic for store in cluster.stores)
    return factors_of(reductions[0], cluster.parallel) if is_whole_work and is_plain else None


def operand_dtype(factors: Factors, memory: Memory) -> str:
    """The 16-bit type that the product's tensors share, if they do. Saved and buffered values come from the others."""
    usual = without_autocast(memory.op, memory.variant.dtypes)
    given = {name: dtype for name, dtype in usual.items() if not memory.op.tensors[name].saved}
    read = tensors_read(*factors)
    dtypes = {dtype for name, dtype in given.items() if dtype in FLOATS and (name in read or not read <= set(given))}
    is_half = len(dtypes) == 1 and dtypes <= set(HALVES) and _has_only_small_integers(factors, given, memory)
    return str(dtypes.pop()) if is_half else "float32"


def _has_only_small_integers(factors: Factors, given: Collection[str], memory: Memory) -> bool:
    """16 bits hold any integer of one byte, however it is packed."""
    parts = _multiplied(*factors)
    large = [args[0] for node in parts if (args := args_of(node, "float")) and not interval(args[0]).within(-256, 256)]
    # A count that only divides, as that of a maximum's ties does, makes nothing larger.
    divisors = {args[1] for node in parts if (args := args_of(node, "div"))}
    scaling = {child for node in parts for child in node.children[: 1 if args_of(node, "div") else None]} | {*factors}
    counts = {args[0] for node in divisors - scaling if (args := args_of(node, "float"))}
    large = [each for each in large if each not in counts or not tensors_read(each).isdisjoint(given)]
    return {memory.dtype(node) for node in _multiplied(*large) if isinstance(node, Load)} <= {"int8", "uint8"}


def _multiplied(*values: Expr) -> list[Expr]:
    """Their parts, but for those of subscripts and conditions."""
    parts = postorder(*values, enter=lambda node: not isinstance(node, Load | Index) and node.type != Type.BOOL)
    return [node for node in parts if node.type != Type.BOOL]


def as_matrices(cluster: Cluster, factors: Factors, dtype: str, in_vectors: bool, memory: Memory) -> Cluster:
    """Each of the product's three sides becomes one index, which counts in the order of memory."""
    own_left, own_right = factors.own(cluster.parallel)
    if math.prod(estimate(i.extent) for i in own_left) < math.prod(estimate(i.extent) for i in own_right):
        factors, own_left, own_right = Factors(factors.right, factors.left), own_right, own_left
    left, right = (stride_ranks(find(Load, side), memory) for side in factors)
    taken = {index.name for index in find(Index, *cluster.expressions)}
    parts: dict[Index, Expr] = {}
    flat: list[Index] = []
    for name, group, ranks in (("m", own_left, left), ("n", own_right, right), ("k", cluster.rows, right | left)):
        ordered = sorted(group, key=lambda index: -ranks.get(index, math.inf))
        extents = [index.extent for index in ordered]
        flat.append(ordered[0] if len(ordered) == 1 else Index(fresh(name, taken), simplify(product(extents))))
        parts.update(zip(ordered, digits(flat[-1], extents), strict=True))
    m, n, k = flat
    (old,) = cluster.reductions
    marker = Load("", (), Type.FLOAT)
    new = Reduce("sum", (k,), simplify(substitute(factors.left, parts)) * simplify(substitute(factors.right, parts)))
    parallel = (*(index for index in cluster.parallel if index not in parts), m, n)

    def flatten(expr: Expr) -> Expr:
        return replace_nodes(simplify(substitute(replace_nodes(expr, {old: marker}), parts)), {marker: new})

    stores = tuple(replace(store.map(flatten), indices=parallel) for store in cluster.stores)
    left_along_k, right_along_k = (
        min(ranks, key=ranks.__getitem__, default=k) in old.indices for ranks in (left, right)
    )
    stored = stride_ranks([cluster.stores[-1].target], memory)
    along_m = min(stored, key=stored.__getitem__, default=n) in own_left
    found = Product(m, n, k, (left_along_k, right_along_k), along_m, in_vectors, dtype, memory.op.precision)
    return replace(cluster, parallel=parallel, rows=(k,), stores=stores, product=found)
