"""A reduction over all that comes before an index, or after it, becomes a scan along that index."""

from dataclasses import replace

from codegen.algebra.terms import term_of
from codegen.ir.inequalities import last_of
from codegen.ir.nodes import ZERO, Const, Expr, Index, Reduce, Scan, Type, select
from codegen.ir.op import Definition
from codegen.ir.polynomial import polynomial
from codegen.ir.reductions import COMBINER, identity, is_tiny
from codegen.ir.simplify import simplify
from codegen.ir.spans import margin_of
from codegen.ir.walk import all_of, conjuncts, reductions_in, substitute


def as_scan(stage: Definition) -> Definition | None:
    root = stage.value
    if not isinstance(root, Reduce) or len(root.indices) > 1 or len(reductions_in(root)) > 1 or stage.scatters:
        return None
    if root.kind not in COMBINER or root.in_order or root.type == Type.BOOL:
        return None
    ranges = root.where.free | root.indices[0].extent.free
    found = (_scanned(root, axis) for axis in reversed(stage.indices) if axis in ranges and not is_tiny(axis))
    scan = next((each for each in found if each is not None), None)
    return None if scan is None else Definition(stage.name, stage.indices, scan)


def _scanned(root: Reduce, axis: Index) -> Expr | None:
    """Factors that all terms share leave a sum, as the slope does in the gradient of a sum of squares."""
    if (scan := _along(root, axis)) is not None or root.kind != "sum" or root.type != Type.FLOAT:
        return scan
    shared, own = term_of(root.body).split(lambda factor: axis in factor.free and root.indices[0] not in factor.free)
    if not shared or (scan := _along(replace(root, body=own.value), axis)) is None:
        return None
    count = _along(replace(root, body=Const(1.0)), axis)
    return None if count is None else select(count > 0, shared.value * scan, 0.0)  # without terms they are unused


def _along(root: Reduce, axis: Index) -> Scan | None:
    """If the terms, numbered by `position`, do not vary with the axis, and one end of their range moves with it."""
    (old,) = root.indices
    position = Index(f"{old.name}#", Const(2**40))
    for start in (ZERO, axis):
        body, *tests = (
            simplify(substitute(each, {old: position - start})) for each in (root.body, *conjuncts(root.where))
        )
        moving = [test for test in tests if axis in test.free]
        if axis in body.free:
            continue
        own = [position >= start, position <= start + last_of(old)]
        ends = [_end(test, position) for test in (*moving, *map(simplify, own)) if position in test.free]
        fixed = [test for test in (*tests, *map(simplify, own)) if axis not in test.free]
        bounds = [end for end in ends if end is None or axis in end[0].free]
        if len(bounds) != 1 or bounds[0] is None or any(position not in test.free for test in moving):
            continue
        last, is_suffix = bounds[0]
        shift = polynomial(last - axis).constant
        # Each step brings one term, so the step before the first has to have none.
        before = axis.extent + (shift or 0) if is_suffix else Const((shift or 0) - 1)
        others = [end[0] for end in ends if end is not None and end[1] != is_suffix]
        is_empty = any(
            simplify(before > end if is_suffix else before < end) is Const(True)
            for end in (*others, *[ZERO] * (not is_suffix))
        )
        if shift is not None and is_empty:
            term = select(all_of([*fixed, position >= 0]), body, identity(root))
            return Scan(root.kind, axis, simplify(substitute(term, {position: axis + shift})), is_suffix)
    return None


def _end(test: Expr, position: Index) -> tuple[Expr, bool] | None:
    """The first position that passes, with True, or the last, with False."""
    margin = margin_of(test)
    slope, rest = polynomial(margin).around(position) if margin is not None else (None, None)
    if slope is None or rest is None or slope.constant not in (1, -1) or position in rest.expression().free:
        return None
    return simplify(rest.expression() * -slope.constant), slope.constant == 1
