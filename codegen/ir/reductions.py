"""Bringing reductions into the form that later passes expect: few kinds, each the whole of a definition."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from codegen.ir.nodes import ONE, TRUE, ZERO, Const, Expr, Index, Reduce, Symbol, Type, args_of, convert, eq, ne, select
from codegen.ir.op import Definition, Op, expressions_of
from codegen.ir.primitives import apply
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import (
    all_of,
    bind_symbols,
    find,
    fresh,
    loads_in,
    postorder,
    product,
    reductions_in,
    rewrite,
    substitute,
)

COMBINER = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
_TINY = 4
_MOST_UNROLLED = 16


def is_tiny(index: Index) -> bool:
    return isinstance(index.extent, Const) and index.extent.value <= _TINY


def _tiny_indices(node: Reduce) -> list[Index]:
    if node.kind not in ("sum", "prod"):
        return []
    tiny = [index for index in node.indices if is_tiny(index)]
    while math.prod(interval(index.extent).hi for index in tiny) > _MOST_UNROLLED:
        tiny.pop(0)
    return tiny


def is_real_reduction(node: Expr) -> bool:
    """Tiny sums and products do not count: they are written out, and then are pointwise."""
    return isinstance(node, Reduce) and len(_tiny_indices(node)) < len(node.indices)


def can_be_stored(node: Reduce) -> bool:
    """One inside a range that varies has no shape."""
    return not node.in_order and all(index.extent.on_host for index in node.free)


def unroll_tiny(node: Expr) -> Expr:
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
    """Leaves sum, prod, max, min and argmax. Only argmax keeps a default, or a max or min that can start from it."""
    if not isinstance(node, Reduce) or node.kind == "argmax":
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
    """The gradient of a maximum computes its elements again and looks for it, so each must come out bit for bit."""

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
        self.taken = set(taken)
        self.definitions: list[Definition] = []
        self._lifted: dict[Expr, Expr] = {}

    def name(self, wish: str) -> str:
        name = fresh(wish, self.taken)
        self.taken.add(name)
        return name

    def lift(self, expr: Expr, owner: str, order: Sequence[Index], keep_root: bool = False) -> Expr:
        known = [*order, *(index for node in reversed(find(Reduce, expr)) for index in node.indices)]

        def move(node: Expr) -> Expr:
            node = _order_compared_sums(node)
            if not isinstance(node, Reduce) or not is_real_reduction(node) or not can_be_stored(node):
                return node
            if node not in self._lifted:
                indices = tuple(index for index in dict.fromkeys(known) if index in node.free)
                self.definitions.append(Definition(self.name(f"{owner}_{node.kind}"), indices, node))
                self._lifted[node] = self.definitions[-1].element
            return self._lifted[node]

        if keep_root:
            return _order_compared_sums(expr.with_children([rewrite(child, move) for child in expr.children]))
        return rewrite(expr, move)

    def add(self, definition: Definition, is_output: bool) -> None:
        """An output is rounded when it is stored, so a reduction is never the output itself."""
        definition = definition.map(lambda expr: rewrite(expr, lambda node: separate_fractions(desugar(node))))
        scattered = [index for scatter in definition.scatters for index in scatter.indices]
        order = [*definition.indices, *scattered]
        root = definition.value
        stays = not is_output and not definition.scatters and root.free == set(definition.indices)
        moved = definition.map(lambda expr: self.lift(expr, definition.name, order, stays and expr is root))
        self.definitions.append(moved)


def lift_reductions(op: Op) -> Op:
    lifter = Lifter(names_in(op))
    outputs = {tensor.name for tensor in op.outputs}
    for definition in op.definitions:
        lifter.add(definition, definition.name in outputs)
    return replace(_with_known_bounds(op), definitions=tuple(lifter.definitions))


def _with_known_bounds(op: Op) -> Op:
    """The inputs' shapes get the formula's own symbols, which carry what `require` says of them."""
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
    """`value` and `shift`, for `exp(value - shift)` in either base."""
    exponent = args_of(weight, "exp") or args_of(weight, "exp2")
    parts = args_of(exponent[0], "sub") if exponent else ()
    return (parts[0], parts[1]) if parts else None


def top_of(shift: Expr) -> Expr | None:
    """The inverse of `as_shift`."""
    top = (args_of(shift, "select") or (shift,))[-1]
    return top if shift is as_shift(top) else None


def not_empty(indices: Iterable[Index]) -> Expr:
    return simplify(all_of(index.extent > 0 for index in indices))
