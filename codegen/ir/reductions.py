"""Bringing reductions into the form that later passes expect: few kinds, each the whole of a definition."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import TypeGuard

from codegen.ir.nodes import (
    ONE,
    SORTS,
    TRUE,
    ZERO,
    Const,
    Expr,
    Index,
    Load,
    Reduce,
    Symbol,
    Type,
    args_of,
    convert,
    eq,
    ne,
    select,
)
from codegen.ir.op import Definition, Loop, Op, blocks_of, expressions_of
from codegen.ir.primitives import apply
from codegen.ir.ranges import interval
from codegen.ir.recurrences import in_blocks
from codegen.ir.simplify import simplify
from codegen.ir.sorting import by_counting, has_own_places, is_sort, with_own_places
from codegen.ir.walk import (
    Names,
    all_of,
    bind_symbols,
    conjuncts,
    find,
    loads_in,
    operands,
    postorder,
    product,
    reductions_in,
    rewrite,
    substitute,
    tensors_read,
)

COMBINER = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
_TINY = 4
_MOST_UNROLLED = 16


def is_tiny(index: Index) -> bool:
    """Whether the index has so few values that a sum over it is written out."""
    return isinstance(index.extent, Const) and index.extent.value <= _TINY


def _tiny_indices(node: Reduce) -> list[Index]:
    if node.kind not in ("sum", "prod"):
        return []
    tiny = [index for index in node.indices if is_tiny(index) or _counts_in_a_table(node, index)]
    if 0 < len(tiny) < len(node.indices) and multiplies_matrices(replace(node, body=rewrite(node.body, _in_a_group))):
        return []
    while math.prod(interval(index.extent).hi for index in tiny) > _MOST_UNROLLED:
        tiny.pop(0)
    return tiny


def _counts_in_a_table(node: Reduce, index: Index) -> bool:
    """Whether it is a count over a short table, as of the thresholds that a value passes."""
    is_short = isinstance(index.extent, Const) and index.extent.value <= _MOST_UNROLLED and node.indices == (index,)
    reads = [load for load in loads_in(node) if index in load.free]
    return is_short and node.type == Type.INT and bool(node.free) and all(load.free == {index} for load in reads)


def _in_a_group(node: Expr) -> Expr:
    """A rewrite that drops `index // size`, at which all members of a group read the same elements."""
    index, size = args_of(node, "floordiv") or (node, node)
    return ZERO if isinstance(index, Index) and not size.free else node


def multiplies_matrices(node: Reduce) -> bool:
    """Whether two factors each have a long axis that the other lacks."""
    top = (args_of(node.body, "div") or (node.body,))[0]
    # An index whose value data picks, as that of an expert, need not be in both factors, and is no side.
    picked = {side for test in conjuncts(node.where) if loads_in(test) for side in args_of(test, "eq")}
    summed = {*node.indices} - picked or {*node.indices}
    rows = [factor.free - picked for factor in operands(top, "mul") if factor.free >= summed]
    return any(
        not all(map(is_tiny, a - b)) and not all(map(is_tiny, b - a)) for a, b in itertools.combinations(rows, 2)
    )


def distance_in(node: Reduce) -> tuple[Load, Expr] | None:
    """A factor, and its subscript of an index of the other factor's rows and one that nothing else has."""
    factors = operands(node.body, "mul")
    for load in (each for each in factors if isinstance(each, Load) and each.free >= {*node.indices}):
        others = product(each for each in factors if each is not load).free
        for at in (each for each in load.subscripts if len(each.free) == 2 and not loads_in(each)):
            elsewhere = frozenset(node.indices).union(*(each.free for each in load.subscripts if each is not at))
            if at.free.isdisjoint(elsewhere) and len(at.free & others) == 1 and others >= {*node.indices}:
                return load, at
    return None


def is_product(value: Expr) -> TypeGuard[Reduce]:
    """Whether it is a matrix product, in the wide sense that takes in convolutions."""
    return isinstance(value, Reduce) and value.kind == "sum" and multiplies_matrices(value)


def joins_of_products(definitions: Sequence[Definition]) -> dict[str, set[str]]:
    """The pointwise definitions that alone read several products of their own shape, and those products."""
    products = {d.name: d.shape for d in definitions if isinstance(d.value, Reduce) and multiplies_matrices(d.value)}
    readers = Counter(name for each in definitions for name in tensors_read(*each.expressions)) if products else {}
    found = {}
    for each in (each for each in definitions if not (each.loops or each.scatters or reductions_in(each.value))):
        own = [load for load in loads_in(each.value) if products.get(load.tensor) == each.shape]
        if len(own) > 1 and all(load.subscripts == each.indices and readers[load.tensor] == 1 for load in own):
            found[each.name] = {load.tensor for load in own}
    return found


def is_real_reduction(node: Expr) -> bool:
    """Tiny sums and products do not count: they are written out, and then are pointwise."""
    return isinstance(node, Reduce) and len(_tiny_indices(node)) < len(node.indices)


def can_be_stored(node: Reduce) -> bool:
    """Whether the reduction can become a tensor. One inside a range that varies has no shape."""
    return not node.in_order and all(index.extent.on_host for index in node.free)


def unroll_tiny(node: Expr) -> Expr:
    """A rewrite that writes out the tiny indices of a sum or a product."""
    if not isinstance(node, Reduce) or not (tiny := _tiny_indices(node)):
        return node
    rest = tuple(index for index in node.indices if index not in tiny)
    neutral = identity(node)
    separate = any(not index.extent.free.isdisjoint(tiny) for index in rest)
    term = replace(node, indices=rest) if separate else select(node.where, node.body, neutral)
    points = itertools.product(*(range(int(interval(index.extent).hi)) for index in tiny))
    terms = [substitute(term, dict(zip(tiny, map(Const, point), strict=True))) for point in points]
    total = reduce(lambda a, b: apply(COMBINER[node.kind], a, b), terms) if terms else neutral
    return Reduce(node.kind, rest, total, in_order=node.in_order) if rest and not separate else total


def identity(node: Reduce) -> Expr:
    """A value that changes no result. For integers it is no larger than it has to be, so that it stays narrow."""
    if node.kind in ("sum", "prod"):
        return convert(int(node.kind == "prod"), node.type)
    if node.default is not None and node.kind != "argmax":
        return node.default
    end = interval(node.body).hi if node.kind == "min" else interval(node.body).lo
    if node.body.type == Type.FLOAT:
        return Const(math.inf if node.kind == "min" else -math.inf)
    return Const(int(max(min(end, 2**63 - 1), -(2**63))))


def count_of(node: Reduce) -> Expr:
    """The number of elements that pass the reduction's filter."""
    if node.where is TRUE and not any(index.extent.free & set(node.indices) for index in node.indices):
        return product(index.extent for index in node.indices)
    return Reduce("sum", node.indices, ONE, node.where)


def _default_is_neutral(node: Reduce) -> bool:
    if not isinstance(node.default, Const):
        return False
    bounds, value = interval(node.body), node.default.value
    neutral = {"sum": value == 0, "prod": value == 1, "max": value <= bounds.lo, "min": value >= bounds.hi}
    return neutral.get(node.kind, False)


def desugar(node: Expr) -> Expr:
    """A rewrite that leaves only sum, prod, max, min, argmax and sorts.

    A default stays on an argmax, and on a max or min that can start from it.
    """
    if not isinstance(node, Reduce) or node.kind in ("argmax", *SORTS):
        return node
    plain = replace(node, default=None)
    if node.kind == "argmin":
        return replace(node, kind="argmax", body=-node.body if node.body.type == Type.FLOAT else -1 - node.body)
    if node.default is not None and not _default_is_neutral(node):
        return select(count_of(node) > 0, desugar(plain), node.default)
    if node.kind == "mean":
        return replace(plain, kind="sum") / count_of(node)
    if node.kind in ("any", "all"):
        kind, start = ("max", ZERO) if node.kind == "any" else ("min", ONE)
        return ne(Reduce(kind, node.indices, convert(node.body, Type.INT), node.where, start), 0)
    if node.kind == "logsumexp":
        top = apply("detach", replace(plain, kind="max"))
        total = replace(plain, kind="sum", body=apply("exp", node.body - top))
        return select(apply("isinf", top), top, top + apply("log", total))
    return plain if node.kind in ("sum", "prod") else node


def separate_fractions(node: Expr) -> Expr:
    """Where a product of two fractions scales a float, it becomes two quotients, which vary with fewer indices."""
    return node.with_children([_as_quotients(arg) for arg in node.children]) if args_of(node, "mul") else node


def _as_quotients(node: Expr) -> Expr:
    sides = [args_of(inner[0], "mul") for side in args_of(node, "div") if (inner := args_of(side, "float"))]
    if len(sides) != 2 or not all(sides) or any(factor.on_host or loads_in(factor) for factor in sides[0]):
        return node
    (a, b), (c, d) = sides
    return _as_quotients(a / c) * _as_quotients(b / d)


def _order_compared_sums(node: Expr) -> Expr:
    """Marks the sums inside a max or min `in_order`: its gradient computes them again, and needs the same bits."""

    def in_order(inner: Expr) -> Expr:
        if isinstance(inner, Reduce) and inner.kind in ("sum", "prod") and inner.type == Type.FLOAT:
            return replace(inner, in_order=is_real_reduction(inner))
        return inner

    if isinstance(node, Reduce) and node.kind in ("max", "min") and reductions_in(node.body):
        return replace(node, body=rewrite(node.body, in_order))
    return node


class Lifter:
    """Moves the reductions that can be stored into definitions of their own."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.names = Names(taken)
        self.definitions: list[Definition] = []
        self._lifted: dict[tuple[Expr, tuple[Loop, ...]], Load] = {}
        self._inside: Definition | None = None
        self._recurrent: set[str] = set()

    def enter(self, definition: Definition | None, recurrent: Iterable[str] = ()) -> None:
        """From now on, what reads the tensors of a recurrence is lifted into that definition's loops."""
        self._inside = definition if definition and definition.loops else None
        self._recurrent.update(recurrent)

    def define(self, wish: str, value: Expr, order: Sequence[Index]) -> Load:
        """A new definition, over those of the indices that it varies with."""
        inside = self._inside if self._waits(value) else None
        loops, steps = (inside.loops, inside.steps) if inside else ((), ())
        if (value, loops) not in self._lifted:
            indices = tuple(index for index in dict.fromkeys([*order, *steps]) if index in (*value.free, *steps))
            self.definitions.append(made := Definition(self.names.take(wish), indices, value, loops=loops))
            self._recurrent.update([made.name] if loops else [])
            self._lifted[value, loops] = made.element
        return self._lifted[value, loops]

    def lift(self, expr: Expr, owner: str, order: Sequence[Index], keep_root: bool = False) -> Expr:
        """The expression with a read in place of each reduction. `order` is the order of the new tensors' axes."""
        known = [*order, *(index for node in reversed(find(Reduce, expr)) for index in node.indices)]

        def move(node: Expr) -> Expr:
            node = _order_compared_sums(node)
            if isinstance(node, Reduce) and is_sort(node):
                return sort(node)
            if not isinstance(node, Reduce) or not is_real_reduction(node) or not can_be_stored(node):
                return node
            return self.define(f"{owner}_{node.kind}", node, known)

        def sort(node: Reduce) -> Expr:
            whole = with_own_places(node) if node.indices[0].extent.on_host else None
            if whole is None or not can_be_stored(whole) or self._waits(whole):
                return self.lift(by_counting(node), owner, known)
            places = whole.place
            assert isinstance(places, Index)
            element = self.define(f"{owner}_order", whole, [*(each for each in known if each is not places), places])
            return element.with_children([*element.subscripts[:-1], node.place])

        if keep_root:
            return _order_compared_sums(expr.with_children([rewrite(child, move) for child in expr.children]))
        return rewrite(expr, move)

    def _waits(self, node: Expr) -> bool:
        return self._inside is not None and not self._recurrent.isdisjoint(tensors_read(node))

    def add_all(self, definitions: Sequence[Definition], outputs: Collection[str]) -> None:
        for block in blocks_of(definitions):
            for each in block:
                self.enter(each, [other.name for other in block if other.loops])
                self.add(each, each.name in outputs)
            self._recurrent.clear()
        self.definitions = in_blocks(self.definitions)

    def add(self, definition: Definition, is_output: bool) -> None:
        """Appends the definition, after its reductions. An output is rounded, so it is never a reduction itself."""
        definition = definition.map(lambda expr: rewrite(expr, lambda node: separate_fractions(desugar(node))))
        scattered = [index for scatter in definition.scatters for index in scatter.indices]
        order = [*scattered, *definition.indices]
        root = definition.value
        stays = not is_output and not definition.scatters and root.free == set(definition.indices)
        if isinstance(root, Reduce) and is_sort(root):
            stays &= has_own_places(root) and root.place is order[-1] and root.indices[0].extent.on_host
            stays &= not definition.loops
        moved = definition.map(lambda expr: self.lift(expr, definition.name, order, stays and expr is root))
        self.definitions.append(moved)


def lift_reductions(op: Op) -> Op:
    lifter = Lifter(names_in(op))
    lifter.add_all(op.definitions, {tensor.name for tensor in op.outputs})
    return replace(_with_known_bounds(op), definitions=tuple(lifter.definitions))


def _with_known_bounds(op: Op) -> Op:
    """Gives the inputs' shapes the formula's own symbols, which carry what `require` says of them."""
    roots = expressions_of(op.definitions)
    known = {symbol.name: symbol for symbol in find(Symbol, *roots)}
    inputs = [replace(each, shape=tuple(bind_symbols(extent, known) for extent in each.shape)) for each in op.inputs]
    return replace(op, inputs=tuple(inputs))


def names_in(op: Op) -> set[str]:
    """Every name that a new tensor must not take."""
    definitions = op.all_definitions
    roots = expressions_of(definitions)
    roots += [extent for tensor in op.tensors.values() for extent in tensor.shape]
    leaves = {node.name for node in postorder(*roots) if hasattr(node, "name")}
    return {*op.tensors, *(f"d_{name}" for name in op.tensors), *(each.name for each in definitions), *leaves}


def as_shift(top: Expr) -> Expr:
    """What to take from values whose maximum is `top` before an `exp`. Values that are all -inf so get weights of 0."""
    return select(eq(top, -math.inf), 0.0, top)


def shifted_by(weight: Expr) -> tuple[Expr, Expr] | None:
    """`value` and `shift`, if the weight is `exp(value - shift)` or `exp2` of that."""
    exponent = args_of(weight, "exp") or args_of(weight, "exp2")
    parts = args_of(exponent[0], "sub") if exponent else ()
    return (parts[0], parts[1]) if parts else None


def top_of(shift: Expr) -> Expr | None:
    """The inverse of `as_shift`."""
    top = (args_of(shift, "select") or (shift,))[-1]
    return top if shift is as_shift(top) else None


def not_empty(indices: Iterable[Index]) -> Expr:
    return simplify(all_of(index.extent > 0 for index in indices))
