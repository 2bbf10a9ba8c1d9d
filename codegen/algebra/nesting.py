"""Bringing out the matrix products that a sum hides.

- A network of tensors, as `a[m, i] * b[i, j] * c[j, n]`, becomes one product after another.
- A sum of such terms, as `a[m, k] * b[k, n] - c[m, k] * d[k, n]`, becomes a product for each.
- With a row for each distance, as in `a[i, k] * b[j - i, k]`, the product takes all rows, and is read at the distance.
- Where a product of one-byte integers becomes a float, its factors do. Float32 adds them exactly up to 2²⁴.
"""

from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TypeGuard

from codegen.ir.extremes import extremes
from codegen.ir.nodes import TRUE, Expr, Index, Load, Reduce, Type, args_of, ceildiv, convert, maximum
from codegen.ir.op import Definition, Op
from codegen.ir.primitives import for_kernels
from codegen.ir.ranges import interval
from codegen.ir.reductions import Lifter, can_be_stored, distance_in, is_product, is_tiny, multiplies_matrices, names_in
from codegen.ir.simplify import simplify
from codegen.ir.walk import (
    find,
    fresh,
    loads_in,
    operands,
    product,
    reductions_in,
    rewrite,
    substitute,
)
from codegen.ir.walk import replace as replace_nodes

_BYTES = "int8", "uint8"
_VECTOR = 8  # the rows for the distances are padded to whole ones


def with_nested_sums(op: Op) -> Op:
    lifter = Lifter(names_in(op))
    for each in op.definitions:
        rules = partial(_of_bytes, op, lifter), _in_terms, partial(_by_distance, op, lifter, each), _nested
        for rule in () if each.loops else rules:
            each = each.map(partial(rewrite, rule=rule))
        lifter.definitions.append(each)
    return op if tuple(lifter.definitions) == op.definitions else replace(op, definitions=tuple(lifter.definitions))


def _of_bytes(op: Op, lifter: Lifter, node: Expr) -> Expr:
    """A rewrite of `float(total)`, where the total is such a product or a read of one."""
    if not args_of(node, "float"):
        return node
    (total,) = node.children
    known = {each.name: each for each in lifter.definitions if not (each.scatters or each.loops)}
    source = known.get(total.tensor) if isinstance(total, Load) and total.tensor not in op.tensors else None
    whole = source.value if source else total
    if not is_product(whole) or whole.default is not None:
        return node

    def is_a_byte(factor: Expr) -> bool:
        if isinstance(factor, Load) and factor.tensor in known:
            return is_a_byte(known[factor.tensor].value)
        if isinstance(factor, Load) and factor.tensor in op.tensors:
            return op.tensors[factor.tensor].dtype in _BYTES
        return interval(simplify(rewrite(factor, for_kernels))).within(-256, 256)

    factors = operands(whole.body, "mul")
    if len(factors) != 2 or not all(map(is_a_byte, factors)):
        return node
    in_floats = replace(whole, body=product(convert(factor, Type.FLOAT) for factor in factors))
    if source is None:
        return in_floats
    element = lifter.define(f"{source.name}_float", in_floats, source.indices)
    return substitute(element, dict(zip(source.indices, total.children, strict=True)))


def _is_a_plain_sum(node: Expr) -> TypeGuard[Reduce]:
    """Or a mean."""
    if not (
        isinstance(node, Reduce) and node.kind in ("sum", "mean") and node.type == Type.FLOAT and node.where is TRUE
    ):
        return False
    is_long = all(index.extent.on_host and not is_tiny(index) for index in node.indices)
    return is_long and not node.in_order and node.default is None


def _in_terms(node: Expr) -> Expr:
    """A rewrite that opens a bracket, if the sum is no product as it stands and each of its terms then is."""
    if not _is_a_plain_sum(node) or multiplies_matrices(node):
        return node
    factors = operands(node.body, "mul")
    for at, bracket in enumerate(factors):
        parts = args_of(bracket, "add") or args_of(bracket, "sub")
        sums = [_in_terms(replace(node, body=product([*factors[:at], part, *factors[at + 1 :]]))) for part in parts]
        if sums and all(not isinstance(each, Reduce) or _has_two_sides(each) for each in sums):
            return bracket.with_children(sums)
    return node


def _has_two_sides(node: Reduce) -> bool:
    return multiplies_matrices(node) or distance_in(node) is not None


def _by_distance(op: Op, lifter: Lifter, owner: Definition, node: Expr) -> Expr:
    """A rewrite that defines the product with every row. Both indices run along inputs, so that at most doubles it."""
    if not _is_a_plain_sum(node) or not can_be_stored(node) or not (found := distance_in(node)):
        return node
    (load, at), sizes = found, {extent for tensor in op.inputs for extent in tensor.shape}
    if not (ends := extremes(at)) or not all(index.extent in sizes for index in at.free):
        return node
    row = Index(
        fresh("distance", {index.name for index in find(Index, node)}),
        simplify(ceildiv(maximum(ends[1] - ends[0] + 1, 0), _VECTOR) * _VECTOR),
    )
    moved = load.with_children([simplify(ends[0] + row) if each is at else each for each in load.subscripts])
    order = [*owner.indices, *sorted(node.free, key=lambda index: index.name), row]
    every = lifter.define(
        f"{owner.name}_{load.tensor}", replace(node, body=replace_nodes(node.body, {load: moved})), order
    )
    return substitute(every, {row: simplify(at - ends[0])})


def _nested(node: Expr) -> Expr:
    """A rewrite that takes out the product with the smallest result first, and then goes on with the rest."""
    if not _is_a_plain_sum(node) or node.kind != "sum" or len(factors := operands(node.body, "mul")) < 3:
        return node
    reads = [each.free for factor in factors for each in ([factor] if reductions_in(factor) else loads_in(factor))]
    if any(all(each <= a or each <= b for each in reads) for a, b in combinations(reads, 2)):
        return node  # it is one product as it stands
    choices = []
    for index in node.indices:
        inside = [each for each in factors if index in each.free]
        others = [each for each in factors if index not in each.free]
        own = tuple(each for each in node.indices if all(each not in other.free for other in others))
        inner = Reduce("sum", own, product(inside))
        if others and len(own) < len(node.indices) and multiplies_matrices(inner):
            rest = tuple(each for each in node.indices if each not in own)
            choices.append((len(inner.free), Reduce("sum", rest, product([*others, inner]))))
    return _nested(min(choices, key=lambda choice: choice[0])[1]) if choices else node
