"""Finding pairwise values: a short reduction for each pair of rows of two tensors, such as a score or a distance.

There are far more pairs than rows. So where only reductions read such a value, it is better computed again than stored.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.ir.nodes import Apply, Const, Expr, Index, Load, Reduce, Rule, Type
from codegen.ir.op import Definition, Op, expressions_of, written_out
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.reductions import is_real_reduction, is_tiny
from codegen.ir.simplify import simplify
from codegen.ir.sorting import is_sort
from codegen.ir.walk import all_of, conjuncts, find, loads_in, reductions_in, rewrite, tensors_read


class Sides(NamedTuple):
    """The axes that only one tensor of a pair has, and those that only the other has."""

    left: frozenset[Index]
    right: frozenset[Index]

    @property
    def both(self) -> frozenset[Index]:
        return self.left | self.right


def sides_of(node: Expr) -> Sides | None:
    """The node's two sides, if it sums along one width for each pair of rows. Else None."""
    if not isinstance(node, Reduce) or node.kind != "sum" or node.type != Type.FLOAT or len(reductions_in(node)) > 1:
        return None
    width = node.indices[0]
    if len(node.indices) > 1 or node.in_order or not all(index.extent.on_host for index in (width, *node.free)):
        return None
    rows = [load for load in loads_in(node) if width in load.free]
    widest = max((load.free for load in rows), key=len, default=frozenset())
    other = frozenset().union(*(load.free for load in rows if not load.free <= widest))
    sides = Sides(widest - other, other - widest)
    slides = any(width in at.free and at.free & sides.both for load in rows for at in load.subscripts)
    is_apart = not any(load.free & sides.left and load.free & sides.right for load in rows)
    return sides if is_apart and not slides and not any(all(map(is_tiny, side)) for side in sides) else None


def pointwise_values(definitions: Iterable[Definition]) -> dict[str, Definition]:
    """The definitions without a reduction or a scatter, each with the others inlined."""
    found: dict[str, Definition] = {}
    for each in definitions:
        if not (
            each.scatters or each.loops or each.is_stored or any(map(is_real_reduction, reductions_in(each.value)))
        ):
            found[each.name] = replace(each, value=written_out(each.value, found))
    return found


def normal_shape(definition: Definition) -> tuple[Expr, ...]:
    return tuple(map(simplify, definition.shape))


def may_have_pairs(op: Op) -> bool:
    """A quick test: it has several reductions, one a sum with two axes or more."""
    nodes = [node for node in find(Reduce, *expressions_of(op.definitions)) if is_real_reduction(node)]
    return len(nodes) > 1 and any(len(node.free) > 1 and node.kind in ("sum", "mean") for node in nodes)


def is_whole_read(load: Load, definition: Definition, sides: Sides) -> bool:
    """Whether the read takes tiles of the pairs as they lie, with a plain index for each of their axes."""
    own = [at for at, index in zip(load.subscripts, definition.indices, strict=True) if index in sides.both]
    others = [at for at, index in zip(load.subscripts, definition.indices, strict=True) if index not in sides.both]
    is_plain = all(isinstance(at, Index) and at.extent.on_host for at in own) and len(set(own)) == len(own)
    return is_plain and all(at.free.isdisjoint(own) for at in others)


def is_pick(load: Load) -> bool:
    """Whether the read takes only a few of the pairs, such as the diagonal."""
    return len(load.free) < sum(not isinstance(at, Const) for at in load.subscripts)


def axes_of_pairs(value: Expr, op: Op) -> frozenset[Index]:
    """The indices at which the value reads tiles of pairwise values."""
    return frozenset().union(
        *(load.free for load in loads_in(value) if load.tensor in op.pairwise and not is_pick(load))
    )


def with_picks_apart(op: Op) -> Op:
    """Inlines a pairwise value into the reads that take only a few of its pairs."""
    known = {each.name: each for each in op.definitions if each.name in op.pairwise}

    def picked(node: Expr) -> Expr:
        is_few = isinstance(node, Load) and node.tensor in known and is_pick(node)
        return rewrite(written_out(node, known), picked) if is_few else node

    return replace(op, definitions=tuple(each.map(lambda expr: rewrite(expr, picked)) for each in op.definitions))


def pairwise_sums(op: Op) -> dict[str, Sides]:
    """The definitions of a lifted op that are worth computing again. None of them reads another."""
    pointwise, outputs = pointwise_values(op.definitions), {tensor.name for tensor in op.outputs}
    roots = {each.name: each.map(lambda e: written_out(e, pointwise)) for each in op.definitions}
    roots = {name: each for name, each in roots.items() if name in outputs or name not in pointwise}
    ranked: dict[str, tuple[Sides, tuple[bool, bool]]] = {}
    for name, each in roots.items():
        if is_real_reduction(each.value) and not (each.scatters or each.loops) and (sides := sides_of(each.value)):
            readers = [other for other in roots.values() if name in tensors_read(*other.expressions)]
            if readers and all(_reduces(reader, each, sides) for reader in readers):
                is_weighed = any(
                    _is_weighed(reader.value, name) or _is_pooled(reader, each, sides) for reader in readers
                )
                ranked[name] = sides, (is_weighed, _is_square(each, sides))
    # What is neither weighed nor square is a layer's activation, which is no larger than its weights are.
    best = max((rank for _, rank in ranked.values()), default=(False, False))
    # A sum over the same pairs, such as a score's tangent, is as large.
    shapes = {normal_shape(roots[name]) for name, (_, rank) in ranked.items() if rank == best and any(rank)}
    chosen: dict[str, Sides] = {}
    for name, (sides, _) in ranked.items():
        if normal_shape(roots[name]) in shapes and tensors_read(roots[name].value).isdisjoint(chosen):
            chosen[name] = sides
    return {} if compares_with_a_total(list(roots.values()), chosen) else chosen


def _reduces(reader: Definition, source: Definition, sides: Sides) -> bool:
    """Whether the reader takes only a few of the pairs, or is a reduction along one of their sides."""
    loads = [load for load in find(Load, *reader.expressions) if load.tensor == source.name and not is_pick(load)]
    if not loads:
        return True
    root = reader.value
    if reader.scatters or reader.loops or not isinstance(root, Reduce) or is_sort(root):
        return False
    if not all(index.extent.on_host for index in root.indices):
        return False
    along = [at for at, index in zip(loads[0].subscripts, source.indices, strict=True) if index in sides.both]
    is_plain = len(loads) == 1 and len(reductions_in(root)) == 1 and is_whole_read(loads[0], source, sides)
    # A sum up to each position has as many results as there are pairs, and is better off as a scan of stored ones.
    bounds = all_of(test for test in conjuncts(root.where) if not (loads_in(test) or test.free.isdisjoint(along)))
    is_prefix = any(end.extent is each.extent for end in bounds.free - root.body.free for each in root.indices)
    return is_plain and not is_prefix and not set(along).isdisjoint(root.indices)


def _is_weighed(reader: Expr, name: str) -> bool:
    """Whether the value goes into an exponential or an extreme, as scores and distances do."""
    curves = [node for node in find(Apply, reader) if node.function in ("exp", "exp2")]
    return (isinstance(reader, Reduce) and reader.kind in ("max", "min", "argmax")) or name in tensors_read(*curves)


def _is_pooled(reader: Definition, source: Definition, sides: Sides) -> bool:
    """Whether the reader is a sum along only some axes of a side, as over heads, and adds no axis of its own."""
    for load in (load for load in loads_in(reader.value) if load.tensor == source.name and not is_pick(load)):
        kept = {index for index, at in zip(source.indices, load.subscripts, strict=True) if at in reader.indices}
        return _has_rows(source) and load.free >= {*reader.indices} and not any(map(kept.isdisjoint, sides))
    return False


def _is_square(source: Definition, sides: Sides) -> bool:
    """Whether both sides are rows of data: they have an axis or an extent in common."""
    extents = [{index.extent for index in side} for side in sides]
    return _has_rows(source) and (sides.both < set(source.indices) or not extents[0].isdisjoint(extents[1]))


def _has_rows(source: Definition) -> bool:
    """Whether the width is the last axis of the tensors that have it."""
    rows = [load for load in loads_in(source.value) if not load.free <= source.value.free]
    return all(not load.subscripts[-1].free <= source.value.free for load in rows)


def compares_with_a_total(definitions: Sequence[Definition], pairwise: Iterable[str]) -> bool:
    """Whether a pairwise value is tested against a reduction of it, for which it must come out bit for bit."""
    pairs, totals = set(pairwise), set[str]()
    for each in definitions:
        for node in find(Apply, *each.expressions):
            if node.function in PRIMITIVES and PRIMITIVES[node.function].rule == Rule.COMPARE:
                a, b = (tensors_read(side) for side in node.args)
                if (a & pairs and b & totals) or (a & totals and b & pairs):
                    return True
        read = tensors_read(*each.expressions)
        if read & pairs and not is_real_reduction(each.value):
            pairs.add(each.name)
        elif read & (pairs | totals) and each.name not in pairs:
            totals.add(each.name)
    return False


def widths_of(op: Op) -> list[Expr]:
    """The extents that pairwise values are reduced along, and those that their sums have beside the pairs' own."""
    widths: list[Expr] = []
    for each in op.definitions:
        axes = axes_of_pairs(each.value, op)
        if isinstance(each.value, Reduce):
            own = [index for index in each.indices if axes and index not in axes][-1:]
            widths += [index.extent for index in (each.value.indices if each.name in op.pairwise else own)]
    return list(dict.fromkeys(widths))
