"""Where a width is too long to compute the pairs again, their weights are stored, and plain products read them."""

from dataclasses import replace

from codegen.algebra.demand import without_unused_rows
from codegen.algebra.pairs import is_pick
from codegen.algebra.terms import term_of
from codegen.ir.nodes import TRUE, Expr, Index, Load, Reduce, Type, select
from codegen.ir.op import Definition, Op
from codegen.ir.reductions import names_in
from codegen.ir.simplify import simplify
from codegen.ir.spans import exists
from codegen.ir.walk import Names, all_of, conjuncts, loads_in, numbered, substitute, tensors_read


def with_stored_weights(op: Op) -> tuple[Op, list[str]]:
    """The op with a definition for the weights of each sum of pairwise weights times rows, and their names."""
    # With the tests of its rows inside each sum, the sums along the two sides have the same weights.
    op = without_unused_rows(op, lambda value: _weights_and_rows(value, op) is not None)
    found, weights, names = list[Definition](), dict[Expr, str](), Names(names_in(op))
    for each in op.definitions:
        if not isinstance(root := each.value, Reduce) or (parts := _weights_and_rows(root, op)) is None:
            found.append(each)
            continue
        axes, left, right = parts
        numbers = numbered(axes)
        own = {simplify(substitute(test, numbers)) for test in conjuncts(root.where)}
        key = select(all_of(sorted(own, key=lambda test: test.digest)), substitute(left, numbers), 0.0)
        if key not in weights:
            weights[key] = names.take("weights")
            found.append(Definition(weights[key], axes, select(root.where, left, 0.0)))
        # 0 times NaN is NaN, so rows are zeroed where no term reads them, but not for a gradient's own tests.
        tests = [test for test in conjuncts(root.where) if tensors_read(test).isdisjoint(op.pairwise)]
        outside = all_of(test for test in tests if test.free.isdisjoint(root.indices))
        moving = [test for test in tests if test not in conjuncts(outside)]
        moving = [
            t
            for t in moving
            if t.free <= right.free or all(e.type != Type.FLOAT or e.tensor in op.forward_inputs for e in loads_in(t))
        ]
        lacked = [index for index in axes if index not in right.free and index in all_of(moving).free]
        rows = select(exists(all_of(moving), lacked), right, 0.0) if moving else right
        total = Reduce("sum", root.indices, Load(weights[key], axes, Type.FLOAT) * rows)
        found.append(replace(each, value=total if outside is TRUE else select(outside, total, 0.0)))
    return replace(op, definitions=tuple(found)), list(weights.values())


def _weights_and_rows(value: Expr, op: Op) -> tuple[tuple[Index, ...], Expr, Expr] | None:
    """For a sum of pairwise weights times rows: the weights' axes in the order that the formula has, and the two."""
    whole = [load for load in loads_in(value) if load.tensor in op.pairwise and not is_pick(load)]
    subscripts = [at for load in whole for at in load.subscripts]
    axes = tuple(dict.fromkeys(index for at in subscripts for index in sorted(at.free, key=lambda each: each.name)))
    if not (isinstance(value, Reduce) and value.kind == "sum" and axes and value.where.free <= set(axes)):
        return None
    weights, rows = term_of(value.body).split(lambda factor: factor.free <= set(axes))
    return (axes, weights.value, rows.value) if weights and rows else None
