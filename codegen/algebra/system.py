"""A scatter as equations in its indices, and the changes of variable that solve them."""

from collections.abc import Sequence

from codegen.ir.nodes import (
    FLOAT_ONE,
    TRUE,
    ZERO,
    Expr,
    Index,
    Load,
    Reduce,
    args_of,
    select,
)
from codegen.ir.op import Scatter
from codegen.ir.reductions import not_empty
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import (
    all_of,
    conjuncts,
    find,
    fresh,
    operands,
    product,
    replace_outside_reductions,
    substitute,
)

_UNKNOWN = "?"  # marks the scatter's indices, so that they differ from the target's


class System:
    """The sum of `value` over the unknowns, where the condition and all equations hold. Each step keeps that sum."""

    def __init__(self, scatter: Scatter, target: Sequence[Index]) -> None:
        self.target = target
        self.unknowns = [Index(index.name, simplify(index.extent)) for index in scatter.indices]
        self.taps: list[Index] = []  # unknowns of which at least one value passes, wherever the others do
        self.value, self.where = simplify(scatter.value), simplify(scatter.where)
        self.equations: list[tuple[Expr, Expr]] = [(simplify(subscript), ZERO) for subscript in scatter.subscripts]
        for position in range(len(self.unknowns)):
            index = self.unknowns[position]
            self._rename(index, Index(index.name + _UNKNOWN, index.extent))
        self.equations = [(subscript, index) for (subscript, _), index in zip(self.equations, target, strict=True)]
        # A padded read tests its own subscript, which the target index is about to equal.
        equal = {s: index for s, index in self.equations if s.free and not isinstance(s, Index)}
        self.where = simplify(replace_outside_reductions(self.where, equal | {index: index for index in self.unknowns}))

    def _new_unknown(self, name: str, extent: Expr, suffix: str = "") -> Index:
        """An index with a name that no other unknown has. Two of one name and extent would be the same."""
        name = (name.rstrip(_UNKNOWN) + suffix if suffix else name) + _UNKNOWN
        return self._new_unknown(name, extent) if any(u.name == name for u in self.unknowns) else Index(name, extent)

    def total(self) -> Expr:
        """The sum over the unknowns that are left, once all equations are solved."""
        self._fold_taps()
        taken = {index.name for index in (*self.target, *find(Index, self.value, self.where))}
        for position in range(len(self.unknowns)):
            index = self.unknowns[position]
            self._rename(index, Index(fresh(index.name.rstrip(_UNKNOWN), taken), index.extent))
            taken.add(self.unknowns[position].name)
        return simplify(select(*summed(self.value, self.unknowns, self.where), 0))

    def _fold_taps(self) -> None:
        """Sums each tap's weights on their own, so that the data is multiplied once."""
        for tap in self.taps:
            tests = [part for part in conjuncts(self.where) if tap in part.free]
            if tap in self.unknowns and len(tests) == 1 and not self._bounds_a_range(tap):
                fixed, weight = _split_factors(self.value, [tap])
                taken = {index.name.rstrip(_UNKNOWN) for index in (*self.target, *self.unknowns) if index is not tap}
                named = Index(fresh(tap.name.rstrip(_UNKNOWN), taken), tap.extent)
                weight, test = (substitute(part, {tap: named}) for part in (weight, tests[0]))
                factors = [*fixed, Reduce("sum", (named,), weight, test)]
                self.value = product(sorted(factors, key=lambda factor: len(factor.free)))
                self.where = all_of(part for part in conjuncts(self.where) if part is not tests[0])
                self.unknowns.remove(tap)

    def _unknowns_in(self, expr: Expr) -> list[Index]:
        return [index for index in self.unknowns if index in expr.free]

    def _require(self, condition: Expr) -> bool:
        self.where = simplify(self.where & condition)
        return True

    def _can_solve(self, index: Index, source: Expr) -> bool:
        """Whether `source` may stand for the index. A range may depend only on indices that come before it."""
        return not self._bounds_a_range(index) or set(self._unknowns_in(source)) <= {index}

    def _bounds_a_range(self, index: Index) -> bool:
        return any(index in other.extent.free for other in self.unknowns)

    def _solve(self, index: Index, value: Expr, checked: bool = True) -> bool:
        value = simplify(value)
        self.unknowns.remove(index)
        self._require(in_range(value, index.extent) if checked else TRUE)
        self._substitute(index, value)
        return True

    def _renumber(self, index: Index, start: Expr, count: Expr, checked: bool) -> bool:
        """Replaces the index by `start + step`, where the new unknown `step` has `count` values."""
        step = self._new_unknown(index.name, count)
        at = self.unknowns.index(index)
        waits = not (count.free | start.free).isdisjoint(self.unknowns[at:])
        self.unknowns.insert(len(self.unknowns) if waits else at, step)
        return self._solve(index, start + step, checked)

    def _rename(self, index: Index, new: Index) -> None:
        self.unknowns[self.unknowns.index(index)] = new
        self._substitute(index, new)

    def _substitute(self, index: Index, value: Expr) -> None:
        def change(expr: Expr) -> Expr:
            return simplify(substitute(expr, {index: value}))

        self.unknowns = [Index(unknown.name, change(unknown.extent)) for unknown in self.unknowns]
        self.equations = [(change(subscript), change(target)) for subscript, target in self.equations]
        self.value, self.where = change(self.value), change(self.where)


def summed(value: Expr, indices: Sequence[Index], where: Expr) -> tuple[Expr, Expr]:
    """The tests that stay outside the sum, and the sum, with the factors that it has in common outside it too."""
    # Range tests go before the reads that they guard.
    tests = sorted(conjuncts(where), key=lambda test: bool(find(Load, test)))
    inner = [test for test in tests if not test.free.isdisjoint(indices)]
    outer = [test for test in tests if test not in inner]
    if indices and not inner and all(index.extent.on_host for index in indices):
        # A factor that moves out of the sum may be NaN just because the sum is empty.
        fixed, moving = _split_factors(value, indices)
        outer += [not_empty(indices)] if fixed else []
        value = product([*fixed, Reduce("sum", tuple(indices), moving)])
    elif indices:
        value = Reduce("sum", tuple(indices), value, all_of(inner))
    return all_of(outer), value


def _split_factors(value: Expr, indices: Sequence[Index]) -> tuple[list[Expr], Expr]:
    """The factors that do not vary with the indices, and the product of those that do."""
    if value.free.isdisjoint(indices):
        return [value], FLOAT_ONE
    if args := args_of(value, "neg"):
        fixed, moving = _split_factors(args[0], indices)
        return ([-product(fixed)], moving) if fixed else ([], value)
    if (args := args_of(value, "div")) and args[1].free.isdisjoint(indices):
        fixed, moving = _split_factors(args[0], indices)
        return [product(fixed) / args[1]], moving
    if not args_of(value, "mul"):
        return [], value
    parts = [_split_factors(factor, indices) for factor in operands(value, "mul")]
    return [factor for fixed, _ in parts for factor in fixed], simplify(product(moving for _, moving in parts))
