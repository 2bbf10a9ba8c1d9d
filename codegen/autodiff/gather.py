"""Turning a scatter into a gather, by solving `subscript == target index` for the scatter's indices."""

from collections.abc import Callable, Sequence

from codegen.autodiff.monotone import climbs_by_one, first_reaching
from codegen.ir.nodes import ONE, TRUE, ZERO, Apply, Const, Expr, Index, Load, Reduce, args_of, ceildiv, eq, select
from codegen.ir.op import Scatter
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import interval
from codegen.ir.reductions import is_tiny, not_empty
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import all_of, conjuncts, find, fresh, operands, product, replace_outside_reductions, substitute

_UNKNOWN = "?"  # marks the scatter's indices, so that they differ from the target's


def gather(scatter: Scatter, target: Sequence[Index]) -> Expr | None:
    """What the scatter adds to the element at `target`. None if only a scatter can say."""
    system = _System(scatter, target)
    rules = (
        system.compare,
        system.direct,
        system.digit,
        system.quotient,
        system.affine,
        system.monotone,
        system.search,
        system.phases,
    )
    while system.equations:
        if not any(system.attempt(rule) for rule in rules):
            return None
    return system.total()


class _System:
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

    def attempt(self, rule: Callable[[Expr, Expr], bool]) -> bool:
        for position, (subscript, target) in enumerate(self.equations):
            del self.equations[position]
            if rule(subscript, target):
                return True
            self.equations.insert(position, (subscript, target))
        return False

    def compare(self, subscript: Expr, target: Expr) -> bool:
        """The other subscripts have fixed every index."""
        return not self._unknowns_in(subscript) and self._require(eq(subscript, target))

    def search(self, subscript: Expr, target: Expr) -> bool:
        """Trying every value is cheap."""
        return all(map(is_tiny, self._unknowns_in(subscript))) and self._require(eq(subscript, target))

    def direct(self, subscript: Expr, target: Expr) -> bool:
        return len(self._unknowns_in(subscript)) == 1 and self.affine(subscript, target)

    def affine(self, subscript: Expr, target: Expr) -> bool:
        """Solves for one index, outputs before taps, and keeps the others as a reduction."""
        for index in sorted(self._unknowns_in(subscript), key=lambda index: (index.extent.on_host, is_tiny(index))):
            slope, rest = (part.expression() for part in polynomial(subscript).around(index))
            if interval(slope).hi < 0:
                slope, gap = -slope, rest - target
            else:
                gap = target - rest
            is_affine = slope.on_host and interval(slope).lo > 0 and index not in rest.free
            if is_affine and self._can_solve(index, gap):
                return self._require(eq(gap % slope, 0)) and self._solve(index, gap // slope)
        return False

    def digit(self, subscript: Expr, target: Expr) -> bool:
        """`high * n + low` with `low` in `n` has one solution, from a division."""
        for low in self._unknowns_in(subscript):
            high, rest = polynomial(subscript - low).divide(polynomial(low.extent))
            offset, upper = rest.expression(), high.expression()
            if (
                low.extent.on_host
                and self._unknowns_in(upper)
                and low not in upper.free
                and not self._unknowns_in(offset)
            ):
                self.equations.append((upper, simplify((target - offset) // low.extent)))
                return self._solve(low, (target - offset) % low.extent)
        return False

    def quotient(self, subscript: Expr, target: Expr) -> bool:
        """`index // n` has a run of n solutions."""
        index, run = args_of(subscript, "floordiv") or (None, ONE)
        if not (isinstance(index, Index) and index in self.unknowns and run.on_host and interval(run).lo >= 0):
            return False
        return self._renumber(index, target * run, run, checked=True)

    def monotone(self, subscript: Expr, target: Expr) -> bool:
        """The solutions are a range. With a tiny tap beside the index, the taps' ranges are joined into one."""
        for index in sorted(self._unknowns_in(subscript), key=is_tiny):
            others = [other for other in self._unknowns_in(subscript) if other is not index]
            taps = others if len(others) == 1 and is_tiny(others[0]) and climbs_by_one(subscript, others[0]) else []
            highest = simplify(substitute(subscript, {tap: tap.extent - 1 for tap in taps}))
            lowest = simplify(substitute(subscript, dict.fromkeys(taps, ZERO)))
            start, stop = first_reaching(highest, index, target), first_reaching(lowest, index, target + 1)
            if start is not None and stop is not None and self._can_solve(index, subscript):
                self.taps += taps
                self._require(eq(subscript, target) if taps else TRUE)
                return self._renumber(index, start, simplify(stop - start), checked=False)
        return False

    def phases(self, subscript: Expr, target: Expr) -> bool:
        """With `index % 2` in it, the subscript may be affine for the even values and for the odd ones."""
        for node in find(Apply, subscript):
            index, period = args_of(node, "mod") or (node, node)
            if isinstance(index, Index) and index in self.unknowns and isinstance(period, Const):
                phase = self._new_unknown(f"{index.name.rstrip(_UNKNOWN)}_phase", period)
                if period.value > 1 and is_tiny(phase) and not any(index in u.extent.free for u in self.unknowns):
                    turn = self._new_unknown(index.name, simplify(ceildiv(index.extent, period)))
                    self.unknowns += [turn, phase]
                    self.equations.append((subscript, target))
                    return self._solve(index, turn * period + phase)
        return False

    def _new_unknown(self, name: str, extent: Expr) -> Index:
        """Indices of one name and extent would be the same index."""
        name += _UNKNOWN
        return self._new_unknown(name, extent) if any(u.name == name for u in self.unknowns) else Index(name, extent)

    def total(self) -> Expr:
        self._fold_taps()
        taken = {index.name for index in (*self.target, *find(Index, self.value, self.where))}
        for position in range(len(self.unknowns)):
            index = self.unknowns[position]
            self._rename(index, Index(fresh(index.name.rstrip(_UNKNOWN), taken), index.extent))
            taken.add(self.unknowns[position].name)
        indices = tuple(self.unknowns)
        # Range tests go before the reads that they guard.
        tests = sorted(conjuncts(self.where), key=lambda test: bool(find(Load, test)))
        inner = [test for test in tests if self._unknowns_in(test)]
        outer = [test for test in tests if test not in inner]
        value = self.value
        if indices and not inner and all(index.extent.on_host for index in indices):
            # A factor that moves out of the sum may be NaN just because the sum is empty.
            fixed, moving = _split_factors(value, indices)
            outer += [not_empty(indices)] if fixed else []
            value = product([*fixed, Reduce("sum", indices, moving)])
        elif indices:
            value = Reduce("sum", indices, value, all_of(inner))
        return simplify(select(all_of(outer), value, 0))

    def _fold_taps(self) -> None:
        """Sums each tap's weights on their own, so that the data is multiplied once."""
        for tap in self.taps:
            tests = [part for part in conjuncts(self.where) if tap in part.free]
            if tap in self.unknowns and len(tests) == 1 and not any(tap in u.extent.free for u in self.unknowns):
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
        """A range may only depend on indices that come before it."""
        needed = any(index in other.extent.free for other in self.unknowns)
        return not needed or set(self._unknowns_in(source)) <= {index}

    def _solve(self, index: Index, value: Expr, checked: bool = True) -> bool:
        value = simplify(value)
        self.unknowns.remove(index)
        self._require(in_range(value, index.extent) if checked else TRUE)
        self._substitute(index, value)
        return True

    def _renumber(self, index: Index, start: Expr, count: Expr, checked: bool) -> bool:
        step = self._new_unknown(index.name, count)
        waits = bool(self._unknowns_in(count) or self._unknowns_in(start))
        self.unknowns.insert(len(self.unknowns) if waits else self.unknowns.index(index), step)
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


def _split_factors(value: Expr, indices: Sequence[Index]) -> tuple[list[Expr], Expr]:
    """The factors that do not vary with the indices, and the product of those that do."""
    if value.free.isdisjoint(indices):
        return [value], Const(1.0)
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
