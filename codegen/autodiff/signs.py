"""Roots at zero. Where the argument cannot be negative, 0 is its least value, and the slope there is taken as 0."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from codegen.ir.nodes import POSITIONS, TRUE, Apply, Const, Expr, Load, Reduce, Type, args_of, ne
from codegen.ir.op import Definition
from codegen.ir.ranges import Interval, interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import operands

_ANY, _POSITIVE, _UNIT = Interval(-math.inf, math.inf), Interval(0, math.inf), Interval(0, 1)


def _add(a: Interval, b: Interval) -> Interval:
    return Interval(a.lo + b.lo, a.hi + b.hi)


def _product(*factors: Interval) -> Interval:
    return next((whole for whole in (_UNIT, _POSITIVE) if all(each.within(*whole) for each in factors)), _ANY)


def _sum(*terms: Interval) -> Interval:
    return _POSITIVE if all(each.lo >= 0 for each in terms) else _ANY


_RULES: dict[str, Callable[..., Interval]] = {
    **dict.fromkeys(("abs", "relu", "sqrt", "exp", "exp2", "softplus", "cosh"), lambda a: _POSITIVE),
    **dict.fromkeys(("float", "detach", "cast"), lambda *args: args[-1]),
    "sigmoid": lambda a: _UNIT,
    "add": _add,
    "sub": lambda a, b: Interval(a.lo - b.hi, a.hi - b.lo),
    "neg": lambda a: Interval(-a.hi, -a.lo),
    "div": _sum,
    "min": lambda a, b: Interval(min(a.lo, b.lo), min(a.hi, b.hi)),
    "max": lambda a, b: Interval(max(a.lo, b.lo), max(a.hi, b.hi)),
    "clamp": lambda a, lo, hi: Interval(min(max(a.lo, lo.lo), hi.lo), min(max(a.hi, lo.hi), hi.hi)),
    "select": lambda test, a, b: Interval(min(a.lo, b.lo), max(a.hi, b.hi)),
}


class Signs:
    """Bounds that follow from a formula's form alone, through its temporaries."""

    def __init__(self, definitions: Sequence[Definition]) -> None:
        self._definitions = {each.name: each for each in definitions if not each.loops}
        self._known: dict[Expr, Interval] = {}

    def off_a_root(self, node: Apply) -> Expr:
        """False where the node is a root of a 0 that cannot be negative."""
        if node.function not in ("sqrt", "pow") or not self.bounds(base := node.args[0]).lo >= 0:
            return TRUE
        if node.function == "sqrt":
            return ne(base, 0)
        is_root = (node.args[1] > 0) & (node.args[1] < 1)
        return TRUE if simplify(~is_root) is TRUE else ne(base, 0) | ~is_root

    def bounds(self, node: Expr) -> Interval:
        if node not in self._known:
            self._known[node] = self._find(node)
        return self._known[node]

    def _find(self, node: Expr) -> Interval:
        if isinstance(node, Load) and (definition := self._definitions.get(node.tensor)):
            start, added = self.bounds(definition.value), [self.bounds(each.value) for each in definition.scatters]
            return _sum(start, *added) if added else start
        if isinstance(node, Reduce) and node.kind not in POSITIONS:
            return _sum(self.bounds(node.body), _UNIT if node.default is None else self.bounds(node.default))
        if node.on_host or not isinstance(node, Apply):
            plain = simplify(node)
            if plain.type != Type.FLOAT or not isinstance(plain, Apply):
                return interval(plain)
            node = plain
        if node.function == "mul":
            factors = operands(node, "mul")
            unpaired = reduce(set.symmetric_difference, ({each} for each in factors), set[Expr]())
            squares = [_POSITIVE] * (len(unpaired) < len(factors))
            return _product(*squares, *map(self.bounds, unpaired))
        if args := args_of(node, "pow"):
            exponent = simplify(args[1])
            is_even = isinstance(exponent, Const) and exponent.value % 2 == 0
            return _POSITIVE if is_even else _sum(self.bounds(args[0]))
        rule = _RULES.get(node.function)
        return rule(*map(self.bounds, node.args)) if rule else interval(node)
