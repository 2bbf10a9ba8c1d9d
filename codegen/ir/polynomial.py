"""Integer expressions as sums of products of atoms. An atom is anything but `+`, `-`, `*` or a literal."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from codegen.ir.nodes import Apply, Const, Expr, Index, Symbol
from codegen.ir.ranges import Interval, interval, interval_product
from codegen.ir.walk import per_node, product

Monomial = tuple[Expr, ...]

_MOST_TERMS = 64  # a product that would expand to more stays an atom


def _order(atom: Expr) -> tuple[bool, str, int]:
    return atom.on_host, atom.name if isinstance(atom, Index | Symbol) else "", atom.digest


class Polynomial:
    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return Polynomial([*self.terms.items(), *_lift(other).terms.items()])

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + _lift(other) * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        pairs = ((a, b) for a in self.terms.items() for b in _lift(other).terms.items())
        return Polynomial((tuple(sorted(a[0] + b[0], key=_order)), a[1] * b[1]) for a, b in pairs)

    @property
    def atoms(self) -> list[Expr]:
        return sorted({atom for monomial in self.terms for atom in monomial}, key=_order)

    @property
    def constant(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def bounds(self) -> Interval:
        """The `interval` of its expression, found without building that."""
        lo: float = 0
        hi: float = 0
        for monomial, coefficient in self.terms.items():
            term = reduce(interval_product, map(interval, monomial), Interval(coefficient, coefficient))
            lo, hi = lo + term.lo, hi + term.hi
        return Interval(lo, hi)

    def divide(self, by: Polynomial) -> tuple[Polynomial, Polynomial]:
        """(quotient, rest): the terms that a single term `by` divides, divided, and the others."""
        if len(by.terms) != 1:
            return Polynomial(), self
        ((factors, scale),) = by.terms.items()
        quotient, rest = [], []
        for monomial, coefficient in self.terms.items():
            left = list(monomial)
            for factor in factors:
                if factor in left:
                    left.remove(factor)
            if coefficient % scale == 0 and len(left) + len(factors) == len(monomial):
                quotient.append((tuple(left), coefficient // scale))
            else:
                rest.append((monomial, coefficient))
        return Polynomial(quotient), Polynomial(rest)

    def around(self, atom: Expr) -> tuple[Polynomial, Polynomial]:
        """(slope, rest), with `self == slope * atom + rest`."""
        return self.divide(Polynomial([((atom,), 1)]))

    def expression(self) -> Expr:
        """Positive terms first, then those with indices, then the scaled ones, and the literal last."""

        def place(term: tuple[Monomial, int]) -> tuple[object, ...]:
            monomial, coefficient = term
            plain = len(monomial) == 1 and abs(coefficient) == 1
            return coefficient < 0, not monomial, all(a.on_host for a in monomial), plain, [*map(_order, monomial)]

        total: Expr | None = None
        for monomial, coefficient in sorted(self.terms.items(), key=place):
            if total is None and not monomial:
                total = Const(coefficient)
                continue
            term = product([*monomial, Const(abs(coefficient))])
            if total is None:
                total = term if coefficient > 0 else -term
            else:
                total = total + term if coefficient > 0 else total - term
        return Const(0) if total is None else total


def _lift(value: Polynomial | int) -> Polynomial:
    return value if isinstance(value, Polynomial) else Polynomial([((), value)])


def _is_length(value: Polynomial) -> bool:
    """Whether it looks like the length of a window: a sum with a rounded or clamped end in it."""
    return len(value.terms) > 1 and any(isinstance(atom, Apply) and atom.free for atom in value.atoms)


@per_node
def polynomial(node: Expr) -> Polynomial:
    match node:
        case Const():
            return _lift(int(node.value))
        case Apply(function="neg"):
            return polynomial(node.args[0]) * -1
        case Apply(function="add" | "sub" | "mul"):
            a, b = polynomial(node.args[0]), polynomial(node.args[1])
            degree = max(map(len, a.terms), default=0) + max(map(len, b.terms), default=0)
            if node.function == "mul":
                # An area stays a height times a width, each of which varies with fewer indices.
                left, right = (arg.free for arg in node.args)
                is_area = left.isdisjoint(right) and _is_length(a) and _is_length(b)
                result = a * b if len(a.terms) * len(b.terms) <= _MOST_TERMS and degree <= 8 and not is_area else None
            else:
                result = a + b if node.function == "add" else a - b
            if (
                result is not None
                and len(result.terms) <= _MOST_TERMS
                and all(abs(c) < 2**63 for c in result.terms.values())
            ):
                return result
    return Polynomial([((node,), 1)])
