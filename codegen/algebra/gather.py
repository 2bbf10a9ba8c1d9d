"""Turning a scatter into a gather, by solving `subscript == target index` for the scatter's indices."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from codegen.algebra.monotone import climbs_by_one, range_reaching
from codegen.algebra.system import System
from codegen.ir.cases import by_branch
from codegen.ir.extremes import extremes
from codegen.ir.nodes import (
    ONE,
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Symbol,
    Type,
    args_of,
    ceildiv,
    convert,
    eq,
    maximum,
    select,
)
from codegen.ir.op import Scatter, Size
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import interval
from codegen.ir.reductions import is_tiny
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import (
    all_of,
    conjuncts,
    find,
    loads_in,
    replace_outside_reductions,
    substitute,
)

_SHORT = 64
_MOST_BRANCHES = 3  # one inside another
_MOST_SPLITS = 8


def gather(scatter: Scatter, target: Sequence[Index], sizes: Sequence[Size] = ()) -> Expr | None:
    """What the scatter adds to the element at `target`. None if only a scatter can say."""
    solver = _Solver(scatter, target, sizes)
    return solver.total() if solver.solve() else None


def gather_by_search(scatter: Scatter, target: Sequence[Index], sizes: Sequence[Size] = ()) -> Expr:
    """As `gather`, where no scatter can stand. Each element tries every value of a subscript that has no solution."""
    axes = range(len(target))
    for tried in ([], [at for at in axes if loads_in(scatter.subscripts[at])], axes):
        own = {at: Index(f"#{at}", target[at].extent) for at in tried}
        where = all_of([scatter.where, *(eq(scatter.subscripts[at], index) for at, index in own.items())])
        rest = Scatter(
            scatter.indices, tuple(scatter.subscripts[at] for at in axes if at not in own), scatter.value, where
        )
        if (found := gather(rest, [target[at] for at in axes if at not in own], sizes)) is not None:
            break
    assert found is not None
    return substitute(found, {index: target[at] for at, index in own.items()})


def _is_short(index: Index) -> bool:
    """Whether the index has as few values as a window's taps, so that trying all is no worse than a scatter."""
    return isinstance(index.extent, Const) and index.extent.value <= _SHORT


class _Solver(System):
    """Each rule is handed one equation, and either says False and changes nothing, or takes the equation on."""

    def __init__(self, scatter: Scatter, target: Sequence[Index], sizes: Sequence[Size]) -> None:
        super().__init__(scatter, target)
        self.sizes = {size.symbol.name: size.value for size in sizes}
        self.narrowed: set[str] = set()  # unknowns that run over few of their values by now
        self.digits: set[str] = set()  # unknowns that came of a split
        self.splits = 0

    def solve(self) -> bool:
        rules: list[Callable[[Expr, Expr], bool]] = [self.compare, self.direct, self.multiple, self.digit]
        rules += [self.quotient, self.window, self.affine, self.remainder, self.monotone, self.search]
        rules += [self.split, self.wrap, self.pieces]
        while self.equations:
            if not any(map(self.attempt, rules)):
                return False
        return True

    def attempt(self, rule: Callable[[Expr, Expr], bool]) -> bool:
        for position, (subscript, target) in enumerate(self.equations):
            del self.equations[position]
            if rule(subscript, target):
                return True
            self.equations.insert(position, (subscript, target))
        return False

    def compare(self, subscript: Expr, target: Expr) -> bool:
        """No unknown is left in the subscript, so the equation becomes a test."""
        return not self._unknowns_in(subscript) and self._require(eq(subscript, target))

    def search(self, subscript: Expr, target: Expr) -> bool:
        """The unknowns are tiny, so every value is tried, and the equation becomes a test."""
        return all(map(is_tiny, self._unknowns_in(subscript))) and self._require(eq(subscript, target))

    def direct(self, subscript: Expr, target: Expr) -> bool:
        """The subscript is affine in its only unknown."""
        return len(self._unknowns_in(subscript)) == 1 and self.affine(subscript, target)

    def affine(self, subscript: Expr, target: Expr) -> bool:
        """Solves for one index, outputs before taps, and keeps the others as a reduction."""
        own = self._sizes_behind(target)

        def rank(index: Index) -> tuple[bool, ...]:
            return index.extent.on_host, is_tiny(index), _is_short(index), own.isdisjoint(self._sizes_behind(index))

        for index in sorted(self._unknowns_in(subscript), key=rank):
            slope, rest = (part.expression() for part in polynomial(subscript).around(index))
            slope, gap = (-slope, rest - target) if interval(slope).hi < 0 else (slope, target - rest)
            is_solvable = _is_linear(subscript, index) and self._can_solve(index, gap)
            if not is_solvable or self._leaves_a_sweep(index, subscript, target):
                continue
            if interval(slope).lo > 0:
                return self._require(eq(gap % slope, 0)) and self._solve(index, gap // slope)
            if index.extent.on_host and (interval(slope).lo < 0 or self._unknowns_in(subscript) != [index]):
                # A stride that nothing requires to be positive. If it is 0, every position or none is a solution.
                is_flat = eq(slope, 0)
                by = select(is_flat, 1, slope)
                self._require(select(is_flat, eq(gap, 0), eq(gap % by, 0)))
                return self._renumber(index, gap // by, simplify(select(is_flat, index.extent, 1)), checked=True)
        return False

    def window(self, subscript: Expr, target: Expr) -> bool:
        """Under a window whose ends never fall, only a range of positions can reach the target."""
        if len(unknowns := self._unknowns_in(subscript)) != 2:
            return False
        index, tap = unknowns
        if _is_linear(subscript, index) or is_tiny(tap) or self._is_narrow(index) or not climbs_by_one(subscript, tap):
            return False
        span = range_reaching(subscript, index, [tap], target)
        if span is None or not self._can_solve(index, target):
            return False
        self.equations.append((subscript, target))
        self.narrowed.add(self._new_unknown(index.name, ONE).name)
        return self._renumber(index, *span, checked=False)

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
                and self._can_solve(low, target)
            ):
                self.equations.append((upper, simplify((target - offset) // low.extent)))
                return self._solve(low, (target - offset) % low.extent)
        return False

    def multiple(self, subscript: Expr, target: Expr) -> bool:
        """Under the filter `top % n == 0`, as in a transposed convolution, `top // n` is one value of `top`."""
        top, by = args_of(subscript, "floordiv") or (subscript, ZERO)
        if not by.on_host or interval(by).lo < 1 or (test := simplify(eq(top % by, 0))) not in conjuncts(self.where):
            return False
        self.where = all_of(part for part in conjuncts(self.where) if part is not test)
        self.equations.append((top, simplify(target * by)))
        return True

    def quotient(self, subscript: Expr, target: Expr) -> bool:
        """`index // n` has a run of n solutions."""
        index, run = args_of(subscript, "floordiv") or (None, ONE)
        if not (isinstance(index, Index) and index in self.unknowns and run.on_host and interval(run).lo >= 0):
            return False
        return self._can_solve(index, target) and self._renumber(index, target * run, run, checked=True)

    def monotone(self, subscript: Expr, target: Expr) -> bool:
        """The solutions are a range. With a tiny tap beside the index, the taps' ranges are joined into one."""
        for index in sorted(self._unknowns_in(subscript), key=is_tiny):
            others = [other for other in self._unknowns_in(subscript) if other is not index]
            taps = others if len(others) == 1 and is_tiny(others[0]) and climbs_by_one(subscript, others[0]) else []
            span = range_reaching(subscript, index, taps, target)
            if span and self._can_solve(index, subscript) and not self._leaves_a_sweep(index, subscript, target):
                self.taps += taps
                self._require(eq(subscript, target) if taps else TRUE)
                return self._renumber(index, *span, checked=False)
        return False

    def wrap(self, subscript: Expr, target: Expr) -> bool:
        """`position % n` has a solution for each time that the position goes round."""
        position, period = args_of(subscript, "mod") or (subscript, ZERO)
        if period is ZERO or not period.on_host or interval(period).lo < 0:
            return False
        unknowns = self._unknowns_in(position)
        offset = simplify(substitute(position, dict.fromkeys(unknowns, ZERO)))
        moving, period = simplify(position - offset), simplify(maximum(period, 1))
        # A hash goes round many times between one position and the next.
        is_dense = all(_takes_small_steps(moving, index, unknowns) for index in unknowns)
        if not is_dense or (ends := extremes(moving)) is None or not self._may_split():
            return False
        first, span = ends[0], simplify(ends[1] - ends[0])
        reached = first + (target - offset - first) % period
        if simplify(span < period) is not TRUE:
            self.unknowns.insert(0, turn := self._new_unknown("turn", simplify(maximum(span // period + 1, 0))))
            self.narrowed.add(turn.name)
            reached += turn * period
        self.equations.append((moving, simplify(reached)))
        return self._require(in_range(target, period))

    def pieces(self, subscript: Expr, target: Expr) -> bool:
        """A map in affine pieces, as a reflection is, has one solution at most in each."""
        pieces = _pieces(subscript, _MOST_BRANCHES)
        index = next(iter(self._unknowns_in(subscript)))
        if len(pieces) < 2 or loads_in(subscript) or self._bounds_a_range(index):
            return False
        solutions, tests = [], []
        for taken, position in pieces:
            slope, rest = polynomial(position).around(index)
            if not slope.constant or not _is_linear(position, index):
                return False
            gap, step = (target - rest.expression()) * (1 if slope.constant > 0 else -1), abs(slope.constant)
            solutions.append(at := simplify(gap // step))
            tests.append(simplify(substitute(taken, {index: at}) & eq(gap % step, 0) & in_range(at, index.extent)))
        # Of many pieces, most elements lie in one, so only those that have a solution are counted.
        is_counted = len(pieces) > 2
        counts = list(accumulate((convert(test if is_counted else TRUE, Type.INT) for test in tests), initial=ZERO))
        self.unknowns.append(piece := self._new_unknown("piece", simplify(counts[-1])))
        self.narrowed.add(piece.name)
        value = solutions[-1]
        for solution, count in reversed(list(zip(solutions[:-1], counts[1:], strict=False))):
            value = select(piece < count, solution, value)
        self._require(TRUE if is_counted else select(piece < 1, *tests))
        return self._solve(index, value)

    def remainder(self, subscript: Expr, target: Expr) -> bool:
        """An index with a remainder anywhere is split before its quotient is taken for a monotone map."""
        return not all(map(is_tiny, self._unknowns_in(subscript))) and self.split(subscript, target, ["mod"])

    def split(self, subscript: Expr, target: Expr, functions: Sequence[str] = ("mod", "floordiv")) -> bool:
        """With `index // n` or `index % n` in it, the subscript may be affine in those two."""
        for node in find(Apply, subscript):
            index, run = node.args if node.function in functions else (node, node)
            is_plain = isinstance(index, Index) and index in self.unknowns and run.on_host and interval(run).lo >= 1
            if isinstance(index, Index) and is_plain and not self._bounds_a_range(index) and self._may_split():
                high = self._new_unknown(index.name, simplify(ceildiv(index.extent, run)))
                low = self._new_unknown(index.name, run, "_inner")
                at = self.unknowns.index(index)
                self.unknowns[at:at] = [high, low]
                self.digits |= {high.name, low.name}
                self.equations.append((subscript, target))
                return self._solve(index, high * run + low)
        return False

    def _sizes_behind(self, expr: Expr) -> set[str]:
        names = {symbol.name for symbol in find(Symbol, expr)}
        return names.union(*(self._sizes_behind(self.sizes[name]) for name in names & self.sizes.keys()))

    def _may_split(self) -> bool:
        self.splits += 1
        return self.splits <= _MOST_SPLITS

    def _is_narrow(self, index: Index) -> bool:
        return _is_short(index) or index.name in self.narrowed

    def _leaves_a_sweep(self, index: Index, subscript: Expr, target: Expr) -> bool:
        """Whether solving for the index would leave a long search, as the tap of `start[i] + tap` would over `i`."""
        before = self.unknowns if _is_short(index) else self.unknowns[: self.unknowns.index(index)]
        stuck = [each for each in before if each in subscript.free and not _is_linear(subscript, each)]
        stuck += [each for load in loads_in(subscript) for each in self._unknowns_in(load)]
        # The other digit of a split is a tap only if it does not grow with the target, while this one does.
        own = self._sizes_behind(target)
        for each in self._unknowns_in(subscript):
            is_tap = own.isdisjoint(self._sizes_behind(each)) and not own.isdisjoint(self._sizes_behind(index))
            stuck += [each] * (each is not index and each.name in self.digits and not is_tap)
        is_as_long = isinstance(target, Index) and target.extent is index.extent
        return not is_as_long and not all(map(self._is_narrow, stuck))


def _pieces(subscript: Expr, depth: int) -> list[tuple[Expr, Expr]]:
    """Conditions of which one holds at a time, each with what the subscript then is."""
    return [
        (taken & inner, position)
        for taken, values in (by_branch(subscript) if depth else ())
        for inner, position in _pieces(simplify(replace_outside_reductions(subscript, values)), depth - 1)
    ] or [(TRUE, subscript)]


def _is_linear(subscript: Expr, index: Index) -> bool:
    slope, rest = (part.expression() for part in polynomial(subscript).around(index))
    return slope.on_host and index not in rest.free


def _takes_small_steps(position: Expr, index: Index, others: Sequence[Index]) -> bool:
    """Whether the position moves by a short step with the index, or by the extent of another index."""
    slope = polynomial(position).around(index)[0].expression()
    is_small = interval(slope).within(-_SHORT, _SHORT) or any(slope is other.extent for other in others)
    return is_small and _is_linear(position, index)
