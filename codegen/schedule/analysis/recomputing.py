"""Stages that compute pairwise values again, tile by tile, and which of them can share a kernel."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.algebra.online import rescaled_by
from codegen.algebra.pairs import Sides, sides_of
from codegen.algebra.terms import term_of
from codegen.ir.nodes import ZERO, Apply, Expr, Index, Reduce, Type, args_of
from codegen.ir.op import Definition, written_out
from codegen.ir.simplify import simplify
from codegen.ir.walk import conjuncts, loads_in, reductions_in, substitute
from codegen.schedule.analysis.rows import reduced_axes


def pair_sums(value: Expr) -> list[Reduce]:
    """The value's sums for each pair of rows. None of them holds another."""
    return [node for node in reductions_in(value) if sides_of(node)]


def pair_of(value: Expr) -> Sides | None:
    return sides_of(sums[0]) if (sums := pair_sums(value)) else None


def takes_tiles_of_pairs(stage: Definition) -> bool:
    """Whether it is a pointwise value or a reduction of pairwise values, which all have the same axes."""
    root = stage.value
    inner = [node for node in reductions_in(root) if node is not root]
    sides = {frozenset(found) if (found := sides_of(node)) else None for node in inner}
    is_whole = all(node.free <= {*stage.indices, *reduced_axes(stage)} for node in inner)
    return not stage.scatters and len(sides) == 1 and None not in sides and is_whole


def width_of(stage: Definition) -> Index | None:
    """The axis of a stage's result that its pairwise values lack. Of several, the others are parallel ones."""
    sums = [node for node in pair_sums(stage.value) if node is not stage.value]
    axes = frozenset().union(*(node.free for node in sums))
    lacking = [index for index in stage.indices if index not in axes]
    return lacking[-1] if lacking and sums else None


def along_one_side(stage: Definition, wish: str, name: Callable[[str], str]) -> tuple[Definition, Definition] | None:
    """A reduction along both sides of the pairs, in two steps. The first has a parallel axis to make tiles of."""
    root, sides = stage.value, pair_of(stage.value)
    if not (takes_tiles_of_pairs(stage) and isinstance(root, Reduce) and sides):
        return None
    if any(side.isdisjoint(root.indices) for side in sides):
        return None
    last = next(index for index in reversed(root.indices) if index in sides.both)
    others = tuple(index for index in root.indices if index is not last)
    first = Definition(name(wish), (*others, *stage.indices), replace(root, indices=(last,)))
    return first, replace(stage, value=Reduce(root.kind, others, first.element, default=root.default))


def shares_a_pass(
    member: Definition, members: Sequence[Definition], parallel: Sequence[Index], rows: Sequence[Index]
) -> bool:
    """Whether a stage, in a kernel's own indices, adds no pass to it and no pairs of other rows."""
    known = {_unnamed(node) for each in members for node in reductions_in(each.value)}
    new = [node for node in reductions_in(member.value) if _unnamed(node) not in known]
    if not new:
        return bool(reductions_in(member.value))
    root, pairs = member.value, {frozenset(sides) for each in members if (sides := pair_of(each.value))}
    others = [node for node in new if node is not root or not rows]
    if any(frozenset(sides_of(node) or ()) not in pairs for node in others):
        return False
    if not rows:
        return set(parallel) <= set(member.indices)
    if not isinstance(root, Reduce) or set(root.indices) != set(rows):
        return False
    peak = rescaled_by(root)
    awaited = [node for node in reductions_in(root) if node is not root and not sides_of(node)]
    if not all(peak is not None and node is peak[0] for node in awaited):
        return False
    if any(_unnamed(node) in known for node in pair_sums(root) if node is not root):
        return set(parallel) <= set(member.indices)
    # What only counts a filter's terms costs little beside the sum that has the filter.
    filters = [set(conjuncts(each.value.where)) for each in members if isinstance(each.value, Reduce)]
    return root.body.on_host and set(conjuncts(root.where)) in filters


def _unnamed(node: Reduce) -> Expr:
    """A key that is the same for pairwise sums that differ only in the name of their index."""
    own: dict[Index, Expr] = {index: Index("#", index.extent) for index in node.indices}
    return node.with_children([substitute(child, own) for child in node.children]) if sides_of(node) else node


def streamed_values(definitions: Sequence[Definition], pairwise: Collection[str]) -> set[str]:
    """The pointwise values of one side that a pass over pairs reads in each turn. Every program would compute them all.

    A row that is made of a single tensor's, scaled or unpacked, is not among them: that tensor has fewer bytes.
    """
    known, written, found = {each.name: each for each in definitions}, dict[str, Definition](), set[str]()
    for each in definitions if pairwise else ():
        value = written_out(each.value, written)
        if each.name in pairwise:
            written[each.name] = replace(each, value=value)
        elif isinstance(value, Reduce) and (sides := pair_of(value)):
            axes = pair_sums(value)[0].free
            for load in (load for load in loads_in(value) if load.type == Type.FLOAT and load.tensor in known):
                made = written_out(load, {load.tensor: known[load.tensor]})
                is_moving = not load.free.isdisjoint(value.indices) and any(map(load.free.isdisjoint, sides))
                is_dear = sum(not inner.free <= axes for inner in loads_in(made)) > 1 or load.free <= axes
                if (
                    is_moving
                    and is_dear
                    and isinstance(made, Apply)
                    and loads_in(made)
                    and not known[load.tensor].scatters
                ):
                    found.add(load.tensor)
    return found


class TileProduct(NamedTuple):
    """`left[row, inner] @ right[inner, column]`."""

    left: Expr
    right: Expr
    row: Index
    inner: Index
    column: Index


def tile_product_of(node: Reduce, m: Index, n: Index, widths: Sequence[Index]) -> TileProduct | None:
    """The sum as a product of tiles, if it is one: along a width for each pair, or along n for each m and width."""
    own = [width for width in widths if width in node.body.free]
    if node.kind != "sum" or node.type != Type.FLOAT or len(own) != 1 or m not in node.free:
        return None
    inner, column = (own[0], n) if node.indices == (own[0],) else (n, own[0])
    right, left = term_of(node.body).split(lambda factor: column in factor.free)
    is_plain = inner is n or node.where.free.isdisjoint((m, n))
    if inner not in node.indices or not (left and right and is_plain) or column in node.where.free:
        return None
    is_product = m not in right.value.free and inner in left.value.free & right.value.free
    return TileProduct(simplify(left.value), simplify(right.value), m, inner, column) if is_product else None


def always_moves(end: Expr, m: Index) -> bool:
    """Whether the end of a span varies with m, and not only if some param asks for that."""
    if parts := args_of(end, "select"):  # the rows that a test leaves no work do not count
        return all(always_moves(arm, m) for arm in parts[1:] if arm is not ZERO or parts[0].on_host)
    return end is m or (m in end.free and any(always_moves(child, m) for child in end.children))
