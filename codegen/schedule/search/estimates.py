"""What a kernel moves and computes at given sizes, and the least that any kernels of its op could."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codegen.algebra.prefixes import as_recurrence
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.extremes import extremes
from codegen.ir.nodes import ONE, ZERO, Apply, Expr, Index, Load, Reduce, Type, args_of
from codegen.ir.op import Op, expressions_of, integers_of, written_out
from codegen.ir.reductions import is_product, lift_reductions
from codegen.ir.simplify import simplify
from codegen.ir.sorting import is_sort
from codegen.ir.walk import find, postorder, rewrite, substitute, tensors_read
from codegen.schedule.analysis.recomputing import tile_product_of
from codegen.schedule.cluster import Cluster
from codegen.schedule.device import Device
from codegen.schedule.inlining.keys import with_each_term_once
from codegen.schedule.inlining.scatters import summed_first
from codegen.schedule.late import estimate
from codegen.schedule.memory import Memory

_LAUNCH = 2_000  # nanoseconds
_ATOMIC = 100  # plain operations that take as long as one
_SPLIT_PRODUCTS = 6  # of 16-bit pieces, for one of float32


@dataclass(frozen=True)
class Work:
    bytes: int = 0
    plain: int = 0  # operations
    matrix: int = 0  # operations on tensor cores
    launches: int = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def nanoseconds(self, device: Device) -> float:
        arithmetic = self.plain / device.plain_operations + self.matrix / device.matrix_operations
        return max(self.bytes / device.bytes_moved, arithmetic) + self.launches * _LAUNCH


class Estimator:
    """Counts bytes and operations for given sizes. It takes every mask to pass."""

    def __init__(self, memory: Memory, values: Mapping[str, Any]) -> None:
        self.memory, self.values = memory, values

    def count(self, indices: Iterable[Index]) -> int:
        return math.prod(max(estimate(_in_the_middle(index.extent), self.values), 0) for index in indices)

    def bytes_of(self, name: str, most: float = math.inf) -> int:
        dtype = self.memory.dtype(Load(name, (), Type.FLOAT))
        elements = math.prod(estimate(extent, self.values) for extent in self.memory.shape(name))
        return int(min(elements, most)) * ITEM_SIZES.get(dtype or "", 4)

    def of_kernel(self, cluster: Cluster) -> Work:
        turns = 1
        if host_loop := cluster.host_loop:
            turns = max(-(-estimate(host_loop.stop, self.values) // estimate(host_loop.length, self.values)), 1)
        pairs, types = cluster.pairs, cluster.factors
        products = [
            node
            for node in cluster.reductions
            if types and (not pairs or tile_product_of(node, pairs.m, pairs.n, cluster.columns))
        ]
        is_split = types is not None and types.dtype == "float32" and not types.tf32
        work = self._arithmetic(cluster.expressions, products, _SPLIT_PRODUCTS if is_split else 1)
        atomics = sum(self.count(store.indices) for store in cluster.stores if store.atomic)
        moved = self._moved([*cluster.loads, *(store.target for store in cluster.stores)])
        return Work(moved * turns, (work.plain + atomics * _ATOMIC) * turns, work.matrix * turns, turns)

    def bound(self, op: Op) -> Work:
        """The least work of any kernels: each tensor moves once, and each value of the formula is computed once."""
        op = with_each_term_once(op)
        integers, variant = integers_of(op.definitions), self.memory.variant
        definitions = tuple(
            replace(each, scatters=tuple(summed_first(one, integers, variant) for one in each.scatters))
            for each in op.definitions
        )
        lifted = lift_reductions(replace(op, definitions=definitions)).definitions
        roots = expressions_of(d for each in lifted for d in as_recurrence(each.map(simplify), str) or [each])
        given = [load for load in find(Load, *roots) if load.tensor in self.memory.variant.dtypes]
        results = sum(self.bytes_of(each.name) for each in op.outputs if each.name in self.memory.variant.dtypes)
        sums = {node: rewrite(written_out(node, integers), _in_one_run) for node in find(Reduce, *roots)}
        products = [node for node, each in sums.items() if node.type == Type.FLOAT and is_product(each)]
        is_half = any(
            ITEM_SIZES.get(self.memory.dtype(load) or "", 4) <= 2 for load in given if load.type == Type.FLOAT
        )
        work = self._arithmetic(roots, products, 1 if is_half or op.precision == "tf32" else _SPLIT_PRODUCTS)
        inputs = {tensor.name for tensor in op.inputs}
        moved = self._moved([load for load in given if load.tensor in inputs]) + results
        scatters = [each for definition in definitions for each in definition.scatters]
        atomics = sum(self.count(each.indices) for each in scatters if tensors_read(*each.subscripts))
        return work + Work(moved, atomics * _ATOMIC, launches=1)

    def _moved(self, elements: Sequence[Load]) -> int:
        touched: dict[str, int] = {}
        for each in elements:
            touched[each.tensor] = touched.get(each.tensor, 0) + self.count(each.free)
        return sum(self.bytes_of(name, count) for name, count in touched.items())

    def _arithmetic(self, roots: Sequence[Expr], products: Sequence[Reduce], pieces: int) -> Work:
        plain = matrix = 0
        terms = {axes for node in products for axes in (node.body.free, node.free | {*node.indices})}
        for node in postorder(*roots, enter=lambda node: not isinstance(node, Load)):
            if isinstance(node, Reduce) and node in products:
                matrix += 2 * pieces * self.count({*node.free, *node.indices})
            elif isinstance(node, Reduce):
                rows = replace(node, default=None).free if is_sort(node) else node.free  # one sort gives every place
                plain += self.count({*rows, *node.indices})
            elif isinstance(node, Apply) and node.type == Type.FLOAT and node.free not in terms:
                plain += self.count(node.free)
        return Work(plain=plain, matrix=matrix)


def _in_one_run(node: Expr) -> Expr:
    """A rewrite that drops `index // n` from a read of integers. A run of n then shares what that picks."""
    is_a_table = isinstance(node, Load) and node.type == Type.INT
    return node.with_children([ZERO if args_of(at, "floordiv") else at for at in node.children]) if is_a_table else node


def is_between_offsets(extent: Expr) -> bool:
    """Whether data sets both ends of a range, as of a sparse row. The sizes then say nothing of its length."""
    return len(find(Load, extent)) > 1


def _in_the_middle(extent: Expr) -> Expr:
    """A range that varies, where its indices are half way. One that data sets counts for its longest, if it has one."""
    if is_between_offsets(extent):
        return ONE
    if tensors_read(extent):
        return ends[1] if (ends := extremes(extent)) and ends[1] is not None else ONE
    return substitute(extent, {index: _in_the_middle(index.extent) // 2 for index in extent.free})
