"""Sizes and subscripts, as SymPy expressions in which a reshape cancels the one before it."""

from collections.abc import Mapping
from typing import Any

import sympy

Size = Any  # an int, or a SymPy expression of sizes, params and indices


class Known(sympy.Dummy):
    """A size or a float param of the spec, with its value in the example."""

    example: float

    def __new__(cls, example: float) -> "Known":
        kind = {"integer": True, "positive": True} if isinstance(example, int) else {"real": True}
        known: Known = super().__new__(cls, "known", **kind)
        known.example = example
        return known


class Index(sympy.Dummy):
    """Runs from 0 up to its extent."""

    extent: Size

    def __new__(cls, extent: Size) -> "Index":
        index: Index = super().__new__(cls, "index", integer=True, nonnegative=True)
        index.extent = extent
        return index


class Quotient(sympy.Function):
    """`a // n`, for a positive `n`."""

    is_integer = True

    @classmethod
    def eval(cls, a: Size, n: Size) -> Size:
        if a.is_Integer and n.is_Integer:
            return a // n
        whole, rest = _multiples(a, n)
        if is_within(rest, n):
            return whole
        if is_within(rest + n, n):
            return whole - 1
        if isinstance(a, Quotient):
            return Quotient(a.args[0], a.args[1] * n)
        for factor in (each for each in (n.args if n.is_Mul else ()) if not each.is_Number):
            part, left = _multiples(a, factor)
            if is_within(left, factor):
                return Quotient(part, n / factor)
        return whole + Quotient(rest, n) if whole != 0 else None

    def _eval_is_nonnegative(self) -> bool | None:
        return self.args[0].is_nonnegative or None


class Remainder(sympy.Function):
    """`a % n`, for a positive `n`."""

    is_integer = is_nonnegative = True

    @classmethod
    def eval(cls, a: Size, n: Size) -> Size:
        if a.is_Integer and n.is_Integer:
            return a % n
        whole, rest = _multiples(a, n)
        if is_within(rest, n):
            return rest
        return Remainder(rest, n) if whole != 0 else None


class Least(sympy.Function):
    """`min(a, b)`. SymPy's own tries far harder, and is slow."""

    is_integer = True

    @classmethod
    def eval(cls, a: Size, b: Size) -> Size:
        return a if is_nonnegative(b - a) else b if is_nonnegative(a - b) else None


class Greatest(sympy.Function):
    """`max(a, b)`."""

    is_integer = True

    @classmethod
    def eval(cls, a: Size, b: Size) -> Size:
        return b if is_nonnegative(b - a) else a if is_nonnegative(a - b) else None

    def _eval_is_nonnegative(self) -> bool | None:
        return any(each.is_nonnegative for each in self.args) or None


def _multiples(a: Size, n: Size) -> tuple[Size, Size]:
    """`whole` and `rest`, such that `a == whole * n + rest`."""
    whole, rest = sympy.S.Zero, sympy.S.Zero
    for term in sympy.Add.make_args(a):
        if sympy.denom(share := term / n) == 1:
            whole += share
        else:
            rest += term
    return whole, rest


def _bound(value: Size, upper: bool) -> Size:
    """An upper or lower bound over all values of the indices, in terms of sizes alone. NaN if none is found."""
    if not value.has(Index):
        return value
    if isinstance(value, Index):
        return sympy.S(value.extent - 1 if upper else 0)
    if isinstance(value, Remainder):
        return value.args[1] - 1 if upper else sympy.S.Zero
    if value.is_Add:
        return sympy.Add(*(_bound(term, upper) for term in value.args))
    if value.is_Mul:
        scale, varying = value.as_independent(Index)
        if scale != 1 and (scale.is_nonnegative or scale.is_nonpositive):
            return scale * _bound(varying, upper == bool(scale.is_nonnegative))
    if isinstance(value, Quotient) and (top := _bound(value.args[0], upper)) is not sympy.nan:
        exact = (top + 1).expand() / value.args[1]
        return exact - 1 if upper and sympy.denom(exact) == 1 else Quotient(top, value.args[1])
    return sympy.nan


def is_nonnegative(value: Size) -> bool:
    """Whether that is certain, for all sizes and indices."""
    return bool(_bound(sympy.S(value), upper=False).expand().is_nonnegative)


def is_within(value: Size, extent: Size) -> bool:
    """Whether `0 <= value < extent` is certain."""
    return is_nonnegative(value) and is_nonnegative(extent - 1 - value)


def same(a: Size, b: Size) -> bool:
    return bool(a == b or sympy.expand(a - b) == 0)


def replaced(value: Size, values: Mapping[Index, Size]) -> Size:
    """With those indices replaced, and `a // n * n + a % n` put together again."""
    value = sympy.S(value.xreplace(values))
    while True:
        for remainder in sorted(value.atoms(Remainder), key=sympy.default_sort_key):
            a, n = remainder.args
            joined = value.xreplace({remainder: a - n * Quotient(a, n)}).expand()
            if value.has(Quotient(a, n)) and not joined.has(Quotient(a, n)):
                value = joined
                break
        else:
            return value


def example_of(value: Size) -> Any:
    """The value in the example call."""
    value = sympy.S(value)
    return value.xreplace({known: sympy.S(known.example) for known in value.atoms(Known)})
