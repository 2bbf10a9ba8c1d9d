"""Giving the pairwise sums that one reduction reads the same sides, so that they can be tiles of one kernel.

If the heads share one part of a key and not another, the head is on a side of one sum and in the batch of the other.
The shared rows are then repeated for each head. That copy is small beside the pairs, and its gradient is a plain sum.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from codegen.algebra.pairs import Sides, pointwise_values, sides_of
from codegen.ir.nodes import Expr, Index, Reduce, Type
from codegen.ir.op import Definition, Op, written_out
from codegen.ir.reductions import names_in
from codegen.ir.walk import Names, loads_in
from codegen.ir.walk import replace as replace_nodes


def with_sides_alike(op: Op, sums: Mapping[str, Sides]) -> Op:
    """`sums` are the pairwise sums of a lifted op."""
    lacking, names = _axes_to_repeat(op, sums), Names(names_in(op))
    definitions = [new for each in op.definitions for new in _repeated(each, lacking[each.name], names)]
    return replace(op, definitions=tuple(definitions))


def _axes_to_repeat(op: Op, sums: Mapping[str, Sides]) -> dict[str, set[Index]]:
    """For each sum, the axes of its sides that are in the batch of a sum which is read beside it."""
    known, pointwise = {each.name: each for each in op.definitions}, pointwise_values(op.definitions)
    found: dict[str, set[Index]] = defaultdict(set)
    for reader in (each for each in op.definitions if isinstance(each.value, Reduce)):
        reads = [load for load in loads_in(written_out(reader.value, pointwise)) if load.tensor in sums]
        places = [
            (load.tensor, *pair)
            for load in reads
            for pair in zip(load.subscripts, known[load.tensor].indices, strict=True)
        ]
        batch = {at for name, at, index in places if index not in sums[name].both}
        for name, at, index in places:
            if at in batch and any(index in side and len(side) > 1 for side in sums[name]):
                found[name].add(index)
    return found


def _repeated(pairwise: Definition, axes: set[Index], names: Names) -> list[Definition]:
    """A copy with these axes of each row on the other side, and then the sum, which reads those."""
    root = pairwise.value
    if not axes or not isinstance(root, Reduce):
        return [pairwise]
    (width,), copies = root.indices, dict[Expr, Definition]()
    opposite = frozenset().union(*(side for side in sides_of(root) or () if side.isdisjoint(axes)))
    for row in (load for load in loads_in(root.body) if width in load.free and load.type == Type.FLOAT):
        if row.free & opposite:
            indices = (*(index for index in pairwise.indices if index in row.free or index in axes), width)
            copies[row] = Definition(names.take(f"{row.tensor}_repeated"), indices, row, is_stored=True)
    body = replace_nodes(root.body, {row: copy.element for row, copy in copies.items()})
    return [*copies.values(), replace(pairwise, value=replace(root, body=body))]
