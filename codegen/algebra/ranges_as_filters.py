"""A reduction over a moving range of pairwise values, such as `range(i + 1)`, becomes one with a filter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.algebra.pairs import pointwise_values, sides_of
from codegen.ir.inequalities import last_of
from codegen.ir.nodes import ZERO, Apply, Const, Expr, Index, Load, Reduce, Type
from codegen.ir.op import Definition, Op, written_out
from codegen.ir.polynomial import polynomial
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, fresh, postorder, reductions_in, rewrite, substitute

_LONGEST_WINDOW = 8  # of a literal range that is walked as it is


def with_ranges_as_filters(op: Op) -> Op:
    """A range along one side of a pairwise value becomes that whole axis, with a filter."""
    shapes = {name: tensor.shape for name, tensor in op.tensors.items()} | {d.name: d.shape for d in op.definitions}
    known: dict[str, Definition] = {}

    def widen(node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.kind in ("argmax", "argmin"):
            return node
        for at in range(len(node.indices)):
            wide = _over_the_axis(node, node.indices[at], shapes)
            if wide is not None and _runs_along_pairs(wide, wide.indices[at], known):
                node = wide
        return node

    for each in op.definitions:
        known[each.name] = each.map(lambda expr: rewrite(expr, widen))
    return replace(op, definitions=tuple(known.values()))


def _over_the_axis(node: Reduce, index: Index, shapes: Mapping[str, Sequence[Expr]]) -> Reduce | None:
    """The reduction over the whole axis that it reads at `offset + index`, with a filter.

    That read has to stand under no select, since only then was it proved to lie inside the axis.
    """
    extent = simplify(index.extent)
    is_a_window = isinstance(extent, Const) and extent.value <= _LONGEST_WINDOW
    if is_a_window or any(index in other.extent.free for other in node.indices):
        return None
    sure = postorder(node.body, enter=lambda part: not (isinstance(part, Apply) and part.function == "select"))
    for load in (each for each in sure if isinstance(each, Load)):
        for subscript, length in zip(load.subscripts, shapes[load.tensor], strict=True):
            offset = simplify(subscript - index) if index in subscript.free else index
            if index in offset.free or not offset.free <= node.free or (offset is ZERO and extent.on_host):
                continue
            position = Index(fresh(index.name, {each.name for each in node.free}), length)
            if any(each.name == position.name for each in node.indices if each is not index):
                continue

            def moved(part: Expr, position: Index = position, offset: Expr = offset) -> Expr:
                return rewrite(substitute(part, {index: position - offset}), _with_terms_collected)

            inside = simplify((position >= offset) & (position <= offset + last_of(index)))
            indices = tuple(position if each is index else each for each in node.indices)
            return replace(node, indices=indices, body=moved(node.body), where=all_of([inside, moved(node.where)]))
    return None


def _with_terms_collected(node: Expr) -> Expr:
    is_a_sum = isinstance(node, Apply) and node.function in ("add", "sub") and node.type == Type.INT
    return polynomial(node).expression() if is_a_sum else node


def _runs_along_pairs(node: Reduce, index: Index, known: Mapping[str, Definition]) -> bool:
    pointwise = pointwise_values(known.values())
    body = written_out(written_out(node.body, pointwise), {n: d for n, d in known.items() if not d.scatters})
    sums = [
        replace(each, kind="sum")
        for each in reductions_in(written_out(body, pointwise))
        if each.kind in ("sum", "mean")
    ]
    return any((sides := sides_of(each)) is not None and index in sides.both for each in sums)
