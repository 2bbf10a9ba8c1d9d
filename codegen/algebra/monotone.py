"""Inverting an integer map that never decreases."""

from collections.abc import Sequence

from codegen.ir.inequalities import last_of
from codegen.ir.nodes import ZERO, Apply, Expr, Index, ceildiv, eq, maximum, minimum, select
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import substitute


def first_reaching(f: Expr, index: Index, target: Expr) -> Expr | None:
    """The least value of the index at which `f >= target`, else its extent. None unless `f` is seen to be monotone."""
    count = index.extent
    if f is index:
        return simplify(minimum(maximum(target, 0), count))
    moving = [atom for atom in polynomial(f).atoms if index in atom.free]
    if len(moving) != 1:
        return None
    if moving[0] is not f:
        slope, rest = (part.expression() for part in polynomial(f).around(moving[0]))
        if index in slope.free or interval(slope).lo < 0:
            return None
        inner = first_reaching(moving[0], index, ceildiv(target - rest, simplify(maximum(slope, 1))))
        return None if inner is None else simplify(select(eq(slope, 0), select(target <= rest, 0, count), inner))
    if not isinstance(f, Apply) or f.function not in ("floordiv", "min", "max"):
        return None
    a, c = f.args if f.function == "floordiv" or index in f.args[0].free else f.args[::-1]
    if index in c.free:
        return None
    if f.function == "floordiv":
        # A call with a zero divisor from sizes is refused; one from data gives 0, which breaks the order.
        return first_reaching(a, index, target * c) if interval(c).lo >= (0 if c.on_host else 1) else None
    inner = first_reaching(a, index, target)
    if inner is None:
        return None
    return simplify(select(target <= c, inner, count) if f.function == "min" else select(target <= c, 0, inner))


def climbs_by_one(f: Expr, index: Index) -> bool:
    """Whether each step of the index adds 0 or 1 to `f`."""
    moving = [atom for atom in polynomial(f).atoms if index in atom.free]
    if len(moving) != 1 or polynomial(f).around(moving[0])[0].constant != 1:
        return not moving
    atom = moving[0]
    is_extreme = isinstance(atom, Apply) and atom.function in ("min", "max")
    return atom is index or (is_extreme and all(climbs_by_one(arg, index) for arg in atom.children))


def range_reaching(subscript: Expr, index: Index, taps: Sequence[Index], target: Expr) -> tuple[Expr, Expr] | None:
    """The start and the length of the range of the index in which some value of the taps may give the target."""
    highest = simplify(substitute(subscript, {tap: last_of(tap) for tap in taps}))
    lowest = simplify(substitute(subscript, dict.fromkeys(taps, ZERO)))
    start, stop = first_reaching(highest, index, target), first_reaching(lowest, index, target + 1)
    if start is None or stop is None:
        return None
    # Where the window is empty, its last tap lies before its first.
    may_be_empty = any(interval(tap.extent).lo < 1 for tap in taps)
    return start, simplify(maximum(stop - start, 0) if may_be_empty else stop - start)
