"""Putting products on tensor cores. A factor is read many times, so one that is slow to read is first copied."""

import math
from dataclasses import replace
from itertools import permutations

from codegen.ir.nodes import ONE, Const, Expr, Index, Load, Type, args_of
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import divisor
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, fresh, rewrite, row_major, substitute
from codegen.schedule.cluster import Cluster, Fused, Store
from codegen.schedule.contraction import Factors, as_matrices, find_product, operand_dtype
from codegen.schedule.memory import Memory, Temporary
from codegen.schedule.profile import is_plain, stride_ranks


def with_products(fused: Fused, memory: Memory) -> Fused:
    packer = _Packer(fused, memory)
    for cluster in fused.clusters:
        if factors := find_product(cluster, packer.memory):
            dtype = operand_dtype(factors, packer.memory)
            packed = Factors(*(packer.pack(side, dtype, cluster) for side in factors))
            # A kernel names its 16-bit type by a pointer, and factors made of float32 results alone have none.
            dtype = dtype if dtype in map(packer.memory.dtype, find(Load, *packed)) else "float32"
            in_vectors = all(packer.reads_vectors(load) for load in find(Load, *packed))
            cluster = as_matrices(cluster, packed, dtype, in_vectors, packer.memory)
        packer.clusters.append(cluster)
    return replace(fused, clusters=tuple(packer.clusters), buffers=packer.memory.buffers)


class _Packer:
    def __init__(self, fused: Fused, memory: Memory) -> None:
        self.memory, self.taken = memory, {*fused.sources, *fused.buffers, *fused.tensors}
        self.lanes = max(memory.variant.lanes, 4)
        self.clusters: list[Cluster] = []
        self.copies: dict[tuple[Expr, str], str] = {}

    def pack(self, factor: Expr, dtype: str, user: Cluster) -> Expr:
        loads = find(Load, factor)
        can_copy = is_plain if isinstance(_unmasked(factor), Load) else _repeats_nothing
        if loads and all(map(can_copy, loads)) and not isinstance(factor, Load):
            ranks = stride_ranks(loads, self.memory)
            indices = tuple(sorted((i for i in user.axes if i in factor.free), key=lambda i: -ranks.get(i, math.inf)))
            return self._copy("factor", factor, indices, indices, dtype, "computed once, not once for each tile")

        def reorder(node: Expr) -> Expr:
            """Only the factor may be rounded, not what it is computed from."""
            if not isinstance(node, Load):
                return node
            return self._reorder(node, dtype if node is _unmasked(factor) else self.memory.dtype(node) or "float32")

        return rewrite(factor, reorder)

    def reads_vectors(self, load: Load) -> bool:
        return any(self.memory.stride(load, axis) is ONE for axis in self._vector_axes(load))

    def _vector_axes(self, load: Load) -> list[int]:
        """Those along which the product could read vectors, if they had unit stride."""
        extents = enumerate(self.memory.shape(load.tensor))
        return [
            axis
            for axis, extent in extents
            if divisor(extent) % self.lanes == 0 and _moves_by(self.lanes, load.subscripts[axis])
        ]

    def _reorder(self, load: Load, dtype: str) -> Expr:
        shape, axes, usable = self.memory.shape(load.tensor), range(len(load.subscripts)), self._vector_axes(load)
        if load.type != Type.FLOAT or not usable or self.reads_vectors(load):
            return load
        # Of several, the second: the channels of an image or of a weight, with the window's axes after them.
        inner = usable[0] if usable[0] or len(usable) == 1 else usable[1]
        order = [*(axis for axis in axes if axis != inner), inner]
        indices = [Index(f"i{axis}", shape[axis]) for axis in axes]
        element = Load(load.tensor, tuple(indices), load.type)
        moved = tuple(indices[axis] for axis in order), tuple(load.subscripts[axis] for axis in order)
        return self._copy(load.tensor, element, *moved, dtype, "copied into an order in which it is read in vectors")

    def _copy(
        self, stem: str, value: Expr, indices: tuple[Index, ...], at: tuple[Expr, ...], dtype: str, why: str
    ) -> Load:
        key = substitute(value, {index: Index(f"#{place}", index.extent) for place, index in enumerate(indices)}), dtype
        if key not in self.copies:
            self.copies[key] = name = fresh(f"{stem}_packed", self.taken)
            self.taken.add(name)
            buffer = Temporary(tuple(index.extent for index in indices), dtype)
            self.memory = replace(self.memory, buffers={**self.memory.buffers, name: buffer})
            store = Store(Load(name, indices, Type.FLOAT), indices, value)
            self.clusters.append(Cluster(name, indices, (), (store,), (name,), f"a factor of a product is {why}"))
        return Load(self.copies[key], at, Type.FLOAT)


def _repeats_nothing(element: Load) -> bool:
    """Each subscript is an index, or two digits as in `group * size + member`. A window would blow up the copy."""
    compound = [each for each in element.subscripts if not isinstance(each, Index | Const)]
    return all(any(each is simplify(row_major(pair)) for pair in permutations(each.free, 2)) for each in compound)


def _unmasked(factor: Expr) -> Expr:
    arms = [arm for arm in args_of(factor, "select")[1:] if not isinstance(arm, Const)]
    return _unmasked(arms[0]) if len(arms) == 1 else factor


def _moves_by(lanes: int, subscript: Expr) -> bool:
    """One index counts by 1 over a whole number of vectors, and all else moves by whole vectors."""
    total = polynomial(subscript)
    for index in (atom for atom in total.atoms if isinstance(atom, Index)):
        slope, rest = total.around(index)
        if slope.constant == 1 and divisor(index.extent) % lanes == 0 and divisor(rest.expression()) % lanes == 0:
            return True
    return False
