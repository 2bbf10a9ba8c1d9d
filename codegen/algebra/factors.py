"""Naming the factors of a matrix product whose gradients would otherwise be no products.

The gradient of a named factor is a product like any other, and the rest of the way back is a small sum. The forward
loses nothing, since pointwise definitions are inlined again.

- A window that is wrapped, reflected or clamped, as in `x[(i + r - 1) % H]`, reads a tensor with that padding.
- A factor that spreads a read over a further axis, as `cos(g * x[b, i])` does, is a tensor with that axis.
"""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from codegen.ir.extremes import extremes
from codegen.ir.nodes import Apply, Expr, Index, Load, Reduce, Type, args_of, maximum
from codegen.ir.op import Definition, Op
from codegen.ir.polynomial import Polynomial, polynomial
from codegen.ir.reductions import Lifter, is_product, names_in
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, fresh, loads_in, operands, postorder, product, reductions_in, rewrite, substitute
from codegen.ir.walk import replace as replace_nodes


def with_factors_named(op: Op) -> Op:
    lifter = Lifter(names_in(op))
    for each in op.definitions if op.differentiable else ():
        named = each if each.loops else each.map(partial(rewrite, rule=partial(_with_names, lifter, each)))
        lifter.definitions.append(named)
    return replace(op, definitions=tuple(lifter.definitions)) if len(lifter.definitions) > len(op.definitions) else op


def _with_names(lifter: Lifter, owner: Definition, node: Expr) -> Expr:
    if not is_product(node) or node.type != Type.FLOAT or not all(each.extent.on_host for each in node.body.free):
        return node

    def named(factor: Expr) -> Expr:
        reads = [load for load in loads_in(factor) if load.type == Type.FLOAT]
        if not reads or reductions_in(factor) or not factor.free >= set(node.indices) or factor.free >= node.free:
            return factor
        if padded := _padded(factor, reads[0], node):
            value, order, places = padded
            return substitute(lifter.define(f"{reads[0].tensor}_padded", value, order), places)
        is_spread = any(load.free & node.free and load.free < factor.free for load in reads)
        order = [*owner.indices, *sorted(node.free, key=lambda index: index.name), *node.indices]
        is_plain = all(len(at.free) < 2 or loads_in(at) for load in reads for at in load.subscripts)
        return lifter.define(f"{owner.name}_factor", factor, order) if is_spread and is_plain else factor

    alike = defaultdict[frozenset[Index], list[Expr]](list)
    for each in operands(node.body, "mul"):
        alike[each.free].append(each)
    factors = [*map(product, alike.values())]
    changed = [*map(named, factors)]
    return node if changed == factors else replace(node, body=product(changed))


def _padded(factor: Expr, read: Load, node: Reduce) -> tuple[Expr, list[Index], dict[Index, Expr]] | None:
    """If a window of the read bends: the factor with an index for each window, its indices, and their values."""
    windows = [at for at in read.subscripts if len(at.free) == 2 and at.free & node.free and at.free - node.free]
    # The gradient of a window that only divides is a product as it is.
    bends = [at for at in windows if not (_moving_part(at) or any(args_of(each, "floordiv") for each in postorder(at)))]
    if not bends or any(map(loads_in, read.subscripts)):
        return None
    taken, places, order = {index.name for index in find(Index, node)}, dict[Index, Expr](), list[Index]()
    for at in read.subscripts:
        straight = [part for each in postorder(at) if each.free == at.free and (part := _moving_part(each))]
        if at not in windows:
            order += sorted(at.free, key=lambda index: index.name)
        elif not straight or not (ends := extremes(straight[0].expression())):
            return None
        else:
            (position,) = at.free & node.free
            wide = Index(fresh(f"{position.name}_padded", taken), simplify(maximum(ends[1] - ends[0] + 1, 0)))
            factor = _in_terms_of(factor, straight[0], wide + ends[0])
            places[wide] = (straight[0] - polynomial(ends[0])).expression()
            order.append(wide)
    return (factor, order, places) if factor.free == set(order) else None


def _moving_part(position: Expr) -> Polynomial | None:
    """If it is a sum of indices times sizes, and of sizes: its terms with an index."""
    terms = polynomial(position).terms.items() if position.type == Type.INT else {}.items()
    moving = Polynomial(term for term in terms if not all(atom.on_host for atom in term[0]))
    is_straight = all(isinstance(atom, Index) or atom.on_host for atom in moving.atoms)
    return moving if moving.terms and is_straight else None


def _in_terms_of(factor: Expr, window: Polynomial, value: Expr) -> Expr:
    """The factor with the value in place of the window's sum, also where that has a shift or the other sign."""
    found: dict[Expr, Expr] = {}
    for node in find(Apply, factor):
        part = _moving_part(node)
        for sign in (each for each in (1, -1) if part and part.terms == (window * each).terms):
            found[node] = (polynomial(node) - window * sign).expression() + sign * value
    return replace_nodes(factor, found)
