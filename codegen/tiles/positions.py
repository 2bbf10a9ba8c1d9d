"""Positions: integers made of indices, sizes and params. A kernel holds them in 32 bits where they are small."""

import math
from collections import Counter
from collections.abc import Collection, Iterable

from codegen.ir.nodes import ONE, Apply, Const, Expr, Index, Symbol, Type, args_of, is_literal, maximum
from codegen.ir.polynomial import Polynomial, polynomial
from codegen.ir.ranges import Interval, interval
from codegen.ir.walk import bind_symbols, find, loads_in, per_node
from codegen.schedule.variant import NARROW_SIZE

_ROOM = NARROW_SIZE * 3 // 2  # for a tile's overhang and for small literals, which the host leaves out
_SMALL = 16  # what outgrows 32 bits with sizes this small is a hash, and no position


@per_node
def magnitude(node: Expr) -> Expr | None:
    """A host expression that the integer's absolute value never passes. None if it depends on data."""
    match node:
        case Const():
            return Const(abs(int(node.value)))
        case Symbol():
            return node if node.least >= 0 else Apply("abs", (node,), Type.INT)
        case Index():
            return magnitude(node.extent)
        case Apply(function="int", args=(test,)) if test.type == Type.BOOL:
            return ONE
        case Apply(function="min", args=(data, limit)) if is_clamp(node):
            return magnitude(limit if limit.on_host else data)
        case Apply(type=Type.INT):
            parts = [part for arg in node.args[-2:] if arg.type == Type.INT and (part := magnitude(arg)) is not None]
            return _combined(node, parts[0], parts[-1]) if len(parts) == len(node.args[-2:]) else None
    return None


def is_clamp(node: Expr) -> bool:
    """Whether it holds data between 0 and a size, which makes a position of it."""
    sides = args_of(node, "min") if node.type == Type.INT else ()
    has_limit = any(side.on_host and not isinstance(side, Const) for side in sides)
    return has_limit and bool(loads_in(node)) and interval(node).lo >= 0


def _combined(node: Apply, a: Expr, b: Expr) -> Expr | None:
    by = node.args[-1]
    if node.on_host and interval(node).lo >= 0:
        return node
    if node.function in ("floordiv", "quotient", "cdiv"):
        return a // by + 1 if by.on_host and interval(by).lo >= 1 else a
    if node.function in ("min", "max", "select"):
        return a if a is b or is_literal(b, 0) else maximum(a, b)
    return {"add": a + b, "sub": a + b, "mul": a * b, "neg": a, "abs": a, "mod": b, "remainder": b}.get(node.function)


def bound_of(node: Expr, placing: Collection[str]) -> Expr | None:
    """The magnitude of a position. `placing` names the params that may be part of one."""
    bound = magnitude(node) if node.type == Type.INT else None
    symbols = [] if bound is None else find(Symbol, bound)
    if bound is None or not all(each.least >= 0 or each.name in placing for each in symbols):
        return None
    return bound if interval(bind_symbols(bound, {each.name: _SMALL for each in symbols})).hi <= NARROW_SIZE else None


def narrowed(bounds: Interval) -> Interval:
    """The bounds of a position that is held in 32 bits."""
    return bounds if bounds.within(-(2**31), 2**31 - 1) else Interval(max(bounds.lo, -_ROOM), min(bounds.hi, _ROOM))


def largest(bounds: Iterable[Expr], known_small: Iterable[Expr] = ()) -> list[Expr]:
    """The bounds that the host has to test: not those that another covers, nor the factors of what is known small."""
    sums = [_without_small_terms(polynomial(each)) for each in dict.fromkeys(bounds)]
    counts = [term for each in known_small if len(terms := polynomial(each).terms) == 1 for term in terms.items()]

    def is_small(total: Polynomial) -> bool:
        return len(total.terms) <= 1 and all(
            any(scale <= most and all(factors.count(f) <= count.count(f) for f in factors) for count, most in counts)
            for factors, scale in total.terms.items()
        )

    def is_covered(total: Polynomial, other: Polynomial) -> bool:
        """Each term by one of its own in the other, which may have more factors if those are at least 1."""
        spare = dict(other.terms)
        for factors, scale in total.terms.items():
            fitting = (each for each, most in spare.items() if 0 <= scale <= most and _is_multiple(each, factors))
            if (found := next(fitting, None)) is None:
                return False
            del spare[found]
        return min(spare.values(), default=0) >= 0

    def weight(total: Polynomial) -> tuple[int, int]:
        return -sum(scale + len(factors) for factors, scale in total.terms.items()), total.expression().digest

    kept: list[Polynomial] = []
    for total in sorted(sums, key=weight):
        kept += [] if is_small(total) or any(is_covered(total, other) for other in kept) else [total]
    return [total.expression() for total in kept]


def _is_multiple(large: tuple[Expr, ...], small: tuple[Expr, ...]) -> bool:
    extra = Counter(large)
    extra.subtract(small)
    return all(count == 0 or (count > 0 and interval(factor).lo >= 1) for factor, count in extra.items())


def _without_small_terms(total: Polynomial) -> Polynomial:
    def is_large(factors: tuple[Expr, ...], scale: int) -> bool:
        return abs(scale) * math.prod(interval(each).hi for each in factors) > 2**20

    return Polynomial(term for term in total.terms.items() if is_large(*term))
