"""Bringing the reductions of pairwise values into a form that one pass over the pairs can compute.

- A select of a reduction's neutral value becomes a filter.
- A factor that does not vary with a sum's index moves out of it.
- In `exp(z - r)`, where `r` waits for another pass, the maximum of `z` takes the place of `r`, and the difference moves
  out. A pass can then use the largest value so far, and rescale its sum when that grows.

So a normalised sum is a plain sum times a number for each row. The gradient of that number is a sum along the result,
and needs no pass over the pairs.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from codegen.algebra.demand import without_unused_rows
from codegen.algebra.groups import with_groups_apart
from codegen.algebra.pairs import (
    Sides,
    is_pick,
    is_whole_read,
    may_have_pairs,
    normal_shape,
    pairwise_sums,
    pointwise_values,
    sides_of,
)
from codegen.algebra.ranges_as_filters import with_ranges_as_filters
from codegen.algebra.shifts import leaves_outputs_alone
from codegen.algebra.sides import with_sides_alike
from codegen.algebra.terms import Term, given, or_zero, same_test, summands, term_of, total
from codegen.ir.nodes import FLOAT_ZERO, TRUE, Apply, Const, Expr, Index, Load, Reduce, Type, args_of, eq, ne, select
from codegen.ir.op import Definition, Op, written_out
from codegen.ir.primitives import apply
from codegen.ir.reductions import Lifter, as_shift, is_real_reduction, lift_reductions, names_in, not_empty
from codegen.ir.simplify import simplify
from codegen.ir.spans import exists
from codegen.ir.walk import (
    all_of,
    conjuncts,
    find,
    loads_in,
    numbered,
    reductions_in,
    rewrite,
    substitute,
    tensors_read,
)

_LN_2, _LOG2_E = Const(math.log(2)), Const(1 / math.log(2))


def forward_in_folds(op: Op) -> Op:
    """The op with its reductions lifted, and rewritten if it has pairwise values. Every name keeps its value."""
    lifted = lift_reductions(with_ranges_as_filters(op)) if may_have_pairs(op) else None
    if lifted is not None:
        lifted = without_unused_rows(lifted) if pairwise_sums(lifted) else with_groups_apart(lifted)
    if lifted is None or not pairwise_sums(lifted):
        return without_unused_rows(lift_reductions(op))
    lifted = with_sides_alike(lifted, pairwise_sums(lifted))
    sums = pairwise_sums(lifted)
    rewriter = _Rewriter(lifted, sums, flat=_flat_values(lifted, sums))
    for each in lifted.definitions:
        rewriter.add(each)
    return rewriter.result()


def backward_in_folds(backward: Op, forward: Op) -> Op:
    """The same rewrites for `backward`, which is the gradient of a `forward` that `forward_in_folds` gave."""
    lifted, known = without_unused_rows(lift_reductions(backward)), {each.name for each in forward.definitions}
    rewriter = _Rewriter(lifted, {}, is_backward=True)
    shapes = [normal_shape(each) for each in forward.definitions if each.name in forward.pairwise]
    for each in lifted.definitions:
        is_candidate = each.name in forward.pairwise if each.name in known else normal_shape(each) in shapes
        if is_candidate and not (each.loops or rewriter.reads_pairs(each.value)) and (sides := sides_of(each.value)):
            rewriter.sums[each.name] = sides
        if each.name in known or each.loops:
            rewriter.keep(each)
        else:
            rewriter.add(each)
    return rewriter.result()


def _flat_values(op: Op, sums: Collection[str]) -> set[str]:
    """The maxima of pairwise values, and the values made of them, that cancel and so need no gradient."""
    pointwise, peaks, flat = pointwise_values(op.definitions), dict[str, Definition](), set[str]()
    for each in op.definitions:
        read = tensors_read(written_out(each.value, pointwise))
        is_peak = isinstance(each.value, Reduce) and each.value.kind == "max" and not read.isdisjoint(sums)
        if is_peak or (each.name in pointwise and read & peaks.keys() and read.isdisjoint(sums)):
            peaks |= {each.name: each} if each.value.type == Type.FLOAT else {}
    for name, each in reversed(peaks.items()):
        if leaves_outputs_alone(op, each):
            flat.add(name)
            op = replace(op, definitions=tuple(_detached(d) if d.name == name else d for d in op.definitions))
    return flat


def _detached(definition: Definition) -> Definition:
    return replace(definition, value=apply("detach", definition.value))


class _Rewriter:
    """Takes a lifted op's definitions in order. `add` rewrites one, and `keep` takes it as it is."""

    def __init__(
        self, op: Op, sums: Mapping[str, Sides], flat: Collection[str] = (), is_backward: bool = False
    ) -> None:
        self.op, self.flat, self.is_backward = op, flat, is_backward
        self.lifter = Lifter(names_in(op))
        self.sums = dict(sums)  # the pairwise reductions
        self.spread: dict[str, Sides] = {}  # the pointwise values of those, which are pairwise too
        self.totals: set[str] = set()  # what waits for a pass over the pairs
        self.known: dict[str, Definition] = {}
        self.alike: dict[Expr, tuple[str, list[int]]] = {}  # by a value with numbered indices: its name and its axes
        self.peaks: list[Definition] = []

    def result(self) -> Op:
        return replace(self.op, definitions=tuple(self.known.values()), pairwise=frozenset({*self.sums, *self.spread}))

    def reads_pairs(self, value: Expr) -> bool:
        return any(
            (load.tensor in self.sums or load.tensor in self.spread) and not is_pick(load) for load in loads_in(value)
        )

    def add(self, each: Definition) -> None:
        root = each.value
        if each.name in self.sums:
            del self.sums[each.name]
            each = replace(each, value=self._pairwise_sum(each))
        elif isinstance(root, Reduce) and not each.scatters and self.reads_pairs(root):
            each = replace(each, value=self._fold(each, root))
        elif self.is_backward and not each.scatters and (sides := self._sides_in(root)):
            each = replace(each, value=self._with_named_rows(root, sides, each))
        elif each.name in self.flat:
            each = _detached(each)
        if each.name not in self.known:
            self.keep(each)

    def keep(self, each: Definition) -> None:
        self.known[each.name] = each
        if (sides := self._sides_in(each.value)) and not each.scatters and not reductions_in(each.value):
            self.spread[each.name] = sides
        elif any(self.reads_pairs(expr) or tensors_read(expr) & self.totals for expr in each.expressions):
            self.totals.add(each.name)

    def _define(self, wish: str, value: Expr, order: Sequence[Index], is_sum: bool = False) -> Load:
        """A read of a definition with that value, which is new unless there is one."""
        indices = tuple(index for index in dict.fromkeys(order) if index in value.free)
        own = value.indices if isinstance(value, Reduce) else ()
        met = [index for index in find(Index, value) if index in indices]  # so that a transposed one is found too
        numbers = numbered((*met, *own))
        key = value.with_children([substitute(child, numbers) for child in value.children])
        if key not in self.alike:
            name = (
                wish if wish in self.lifter.names.taken - self.known.keys() and is_sum else self.lifter.names.take(wish)
            )
            self.alike[key] = name, [met.index(index) for index in indices]
            self.keep(Definition(name, indices, value))
            if is_sum and (sides := sides_of(value)):
                self.sums[name] = sides
        name, places = self.alike[key]
        return Load(name, tuple(met[at] for at in places), value.type)

    def _lifted(self, value: Expr, owner: Definition) -> Expr:
        value = self.lifter.lift(value, owner.name, owner.indices)
        while self.lifter.definitions:
            self.keep(self.lifter.definitions.pop(0))
        return value

    def _axes_of(self, fold: Reduce) -> frozenset[Index]:
        """The indices of the pairwise sums that the reduction reads."""
        loads = loads_in(self._opened(fold, frozenset()))
        return frozenset().union(*(load.free for load in loads if load.tensor in self.sums and not is_pick(load)))

    def _sides_in(self, value: Expr) -> Sides | None:
        return next(filter(None, map(self._sides_read, loads_in(value))), None)

    def _with_named_rows(self, value: Expr, sides: Sides, owner: Definition) -> Expr:
        """Gives a definition to each part of the value that varies with one side alone, so that it can be stored."""
        if not isinstance(value, Apply) or value.type != Type.FLOAT or not loads_in(value):
            return value
        if any(map(value.free.isdisjoint, sides)):
            return self._define(f"{owner.name}_row", value, owner.indices)
        return value.with_children([self._with_named_rows(arg, sides, owner) for arg in value.args])

    def _sides_read(self, load: Load) -> Sides | None:
        """The sides of a pairwise value in the reader's indices, if the read takes whole tiles of it."""
        sides = self.sums.get(load.tensor) or self.spread.get(load.tensor)
        if sides is None or not is_whole_read(load, source := self.known[load.tensor], sides):
            return None
        places = dict(zip(source.indices, load.subscripts, strict=True))
        return Sides(*(frozenset().union(*(places[index].free for index in side)) for side in sides))

    def _value_of(self, load: Load) -> Expr:
        return written_out(load, {load.tensor: self.known[load.tensor]})

    def _opened(self, value: Expr, axes: frozenset[Index]) -> Expr:
        """The value with those temporaries inlined that hide its tests or factors. `axes` are those of the pairs."""

        def opened(node: Expr) -> Expr:
            source = self.known.get(node.tensor) if isinstance(node, Load) else None
            if source is None or source.scatters or source.loops or source.is_stored or reductions_in(source.value):
                return node
            assert isinstance(node, Load)
            if node.tensor in self.spread:
                return rewrite(self._value_of(node), opened) if self._sides_read(node) else node
            inner = self._value_of(node)
            full = self._term(inner).split(lambda factor: factor.free == inner.free)[0]
            is_scaled = len(full.above) < 2 and not full.below and all(isinstance(each, Load) for each in full.above)
            is_mask = Const(-math.inf) in args_of(inner, "select")[1:]
            is_open = node.type != Type.FLOAT or is_mask or (is_scaled and not node.free <= axes)
            return rewrite(inner, opened) if is_open else node

        return rewrite(value, opened)

    def _term(self, value: Expr) -> Term:
        """The value as tests and factors. Zeros from `pad` stay numbers; those of a gradient's rows become tests."""

        def opens(node: Expr) -> bool:
            tests = [test for test in conjuncts(node.children[0]) if not self._is_idle(test, node.children[1])]
            return self.reads_pairs(node) or (self.is_backward and all(test.free < node.free for test in tests))

        term = term_of(value, opens)
        return replace(term, tests=tuple(test for test in term.tests if not self._is_idle(test, term.value)))

    def _is_idle(self, test: Expr, value: Expr) -> bool:
        """Whether the test only asks if an upstream gradient, which is a factor of the value, is 0."""
        tested, zero = args_of(test, "ne") or (test, test)
        is_upstream = isinstance(tested, Load) and any(t.upstream and t.name == tested.tensor for t in self.op.inputs)
        return zero is FLOAT_ZERO and is_upstream and tested in term_of(value).above

    def _named(self, wish: str, factors: Term, order: Sequence[Index]) -> Expr:
        """The factors' product as one read. With a name for each side, a product's gradient is one sum."""
        return value if isinstance(value := factors.value, Load) or value.on_host else self._define(wish, value, order)

    def _pairwise_sum(self, each: Definition) -> Expr:
        """The sum for each pair as a bare product of two rows, times whatever does not vary with its width."""
        root = each.value
        assert isinstance(root, Reduce)
        order, varies = (*each.indices, *root.indices), _varies_with(root.indices)
        term = self._term(self._opened(root.body, root.free))
        tests = [*conjuncts(simplify(self._opened(root.where, root.free))), *term.tests]
        inner, outer = term.split(varies)
        body = written_out(inner.value, pointwise_values(self.known.values()))
        if sides := sides_of(replace(root, body=inner.value, where=TRUE)):
            left, right = inner.split(lambda factor: factor.free.isdisjoint(sides.right))
            if left and right and right.value.free.isdisjoint(sides.left):
                body = self._named(f"{each.name}_left", left, order) * self._named(f"{each.name}_right", right, order)
        summed = replace(root, body=body, where=all_of(filter(varies, tests)))
        if sides_of(summed) is None and summed.free == root.free:  # with fewer axes it is a sum for each row
            summed = replace(root, body=written_out(root.body, pointwise_values(self.known.values())))
            outer, tests = Term(), []
        outside = all_of(test for test in tests if not varies(test))
        is_whole = not outer and outside is TRUE and summed.free == set(each.indices)
        value: Expr = self._define(each.name if is_whole else f"{_stem(each)}_raw", summed, order, is_sum=True)
        if outer:  # a gradient's condition says already that its sums have terms
            value = value * or_zero(TRUE if self.is_backward else not_empty(root.indices), outer.value)
        return or_zero(outside, value)

    def _fold(self, each: Definition, root: Reduce) -> Expr:
        """A reduction of pairwise values, with its selects turned into filters."""
        if not all(index.extent.on_host for index in root.indices) or not is_real_reduction(root):
            return root
        axes = self._axes_of(root)
        body, where = (self._opened(part, axes) for part in (root.body, root.where))
        tests = conjuncts(simplify(where))
        if root.kind == "sum" and root.type == Type.FLOAT:
            return self._sum(each, self._along_the_pairs(root, body), given(body, tests), tests)
        neutral = Const(math.inf if root.kind == "min" else -math.inf)
        while root.kind in ("max", "min") and (found := _unless(given(body, tests), neutral)):
            tests += found
        root = replace(root, body=given(body, tests), where=all_of(tests))
        if each.name not in self.flat or not self.reads_pairs(root.body):
            return root
        exponent, rate = _in_its_base(total(summands(root.body)))
        self.peaks.append(self.known[(top := self._define("peak", replace(root, body=exponent), each.indices)).tensor])
        return apply("detach", top if rate is None else top * rate)

    def _along_the_pairs(self, root: Reduce, body: Expr) -> Reduce:
        """Reorders the sum's indices. Tiles run along the last, which has to be a whole axis of the pairs."""
        axes = [at for load in loads_in(body) if load.tensor in self.sums for at in load.subscripts]
        order = sorted(root.indices, key=lambda index: axes.index(index) if index in axes else -1)
        return root if root.in_order else replace(root, indices=tuple(order))

    def _sum(self, each: Definition, root: Reduce, body: Expr, tests: list[Expr]) -> Expr:
        """A sum of pairwise values as a bare sum of weights times rows, times a number for each row."""
        order, varies = (*each.indices, *root.indices), _varies_with(root.indices)
        while (term := self._term(body)).tests:
            tests = [*tests, *term.tests]
            body = given(term.value, tests)
        outside = [
            test
            for test in tests
            if not varies(test) and (test.on_host or (tensors_read(test) & self.totals and not self.is_backward))
        ]
        where = all_of(test for test in tests if test not in outside)
        inner, outer = term.split(varies)
        factors = []
        for factor in inner.above:
            weight, correction = (factor, Term()) if self.is_backward else self._with_a_peak(factor, root, where, each)
            factors.append(weight)
            outer *= correction
        inner = replace(inner, above=tuple(factors))
        axes = self._axes_of(root)
        weights, values = inner.split(lambda factor: factor.free <= axes)
        body = inner.value
        if values and not self.reads_pairs(values.value):
            named = weights.value if self.is_backward else self._named("weight", weights, order)
            body = named * self._named(f"{_stem(each)}_value", values, order)
        summed = replace(root, body=body, where=where)
        if not outer and not outside:
            return summed
        result: Expr = self._define(f"{_stem(each)}_raw", summed, order)
        if outer:
            result = self._scaled(result, outer.value, summed, each)
        return or_zero(all_of(outside), result)

    def _scaled(self, result: Expr, factor: Expr, summed: Reduce, owner: Definition) -> Expr:
        """`result * factor`, but 0 where the sum has no terms. A gradient is not worth a search for terms."""
        has_terms = (
            TRUE if isinstance(factor, Const) and math.isfinite(factor.value) else exists(summed.where, summed.indices)
        )
        if self.is_backward and reductions_in(has_terms):
            return or_zero(ne(result, 0), result * factor)
        has_terms = self._lifted(has_terms, owner)
        scaled = result * self._named(f"{_stem(owner)}_scale", Term((or_zero(has_terms, factor),)), owner.indices)
        # A sum without terms is still rescaled by a maximum that has more of them, and that may be NaN.
        filters = [
            peak.value.where
            for peak in self.peaks
            if peak.name in tensors_read(factor) and isinstance(peak.value, Reduce)
        ]
        is_wider = any(len(conjuncts(each)) < len(conjuncts(summed.where)) for each in filters)
        return or_zero(has_terms, scaled) if is_wider else scaled

    def _with_a_peak(self, factor: Expr, root: Reduce, where: Expr, owner: Definition) -> tuple[Expr, Term]:
        """The factor as a weight that waits for no other pass, and what that leaves to multiply the sum by."""
        if not (isinstance(factor, Apply) and factor.function in ("exp", "exp2") and self.reads_pairs(factor)):
            return factor, Term()
        natural = factor.args[0] if factor.function == "exp" else factor.args[0] * _LN_2
        terms = summands(natural, apart=lambda part: not self.totals.isdisjoint(tensors_read(part)))
        moving = total(term for term in terms if not term.value.free.isdisjoint(root.indices))
        fixed = total(term for term in terms if term.value.free.isdisjoint(root.indices))
        if not self.reads_pairs(moving) or tensors_read(moving) & self.totals or not tensors_read(fixed) & self.totals:
            return factor, Term()
        # A maximum may have been taken with the row's own terms, such as a bias.
        own = [term for term in terms if not tensors_read(term.value) & self.totals]
        shift = [term for term in terms if term not in own]
        exponent, rate = _in_its_base(total(own))
        order = (*owner.indices, *root.indices)
        top = self._peak(Reduce("max", root.indices, exponent, where), owner)
        shifted = exponent - self._define("shift", apply("detach", as_shift(top)), order)
        weight = self._define("weight", apply("exp" if rate is None else "exp2", shifted), order)
        level = apply("detach", top if rate is None else top * rate)
        negated = (Term((Const(-1.0),)) * shift[0]).value
        if len(shift) == 1 and self._resolved(negated) is self._resolved(level):
            return weight, Term((select(eq(top, -math.inf), math.nan, 1.0),))
        return weight, Term((apply("exp", level + total(shift)),))

    def _peak(self, wanted: Reduce, owner: Definition) -> Load:
        """A read of the wanted maximum. An earlier one of the same values serves, even over more terms."""
        for peak in self.peaks:
            if (found := self._if_above(peak, wanted)) is not None:
                return found
        top = self._define("peak", wanted, owner.indices)
        self.peaks.append(self.known[top.tensor])
        return top

    def _if_above(self, peak: Definition, wanted: Reduce) -> Load | None:
        """A read of `peak`, if that is the maximum of the wanted values over at least the wanted terms."""
        found = peak.value
        assert isinstance(found, Reduce)
        theirs, mine = (next(e for e in loads_in(each.body) if self.reads_pairs(e)) for each in (found, wanted))
        places = {a: b for a, b in zip(theirs.subscripts, mine.subscripts, strict=False) if isinstance(a, Index)}
        if tuple(map(places.get, found.indices)) != wanted.indices or not places.keys() >= {*peak.indices}:
            return None
        tests = {same_test(substitute(test, places)) for test in conjuncts(found.where)}
        is_above = substitute(found.body, places) is wanted.body and tests <= {*map(same_test, conjuncts(wanted.where))}
        return Load(peak.name, tuple(places[index] for index in peak.indices), Type.FLOAT) if is_above else None

    def _resolved(self, value: Expr) -> Expr:
        """What the value comes to, seen through copies and `detach`."""
        if inner := args_of(value, "detach"):
            return self._resolved(inner[0])
        source = self.known.get(value.tensor) if isinstance(value, Load) else None
        if isinstance(value, Load) and source and not (source.scatters or source.loops or reductions_in(source.value)):
            return self._resolved(self._value_of(value))
        return Term(term_of(value).above, term_of(value).below).value if not isinstance(value, Load) else value


def _stem(definition: Definition) -> str:
    return definition.name.removesuffix("_sum")


def _varies_with(indices: Collection[Index]) -> Callable[[Expr], bool]:
    return lambda value: not value.free.isdisjoint(indices)


def _unless(value: Expr, infinity: Const) -> list[Expr]:
    """If the value is a select with that infinity as one arm: the tests under which it takes the other."""
    test, kept, other = args_of(value, "select") or (TRUE, value, value)
    if test is TRUE or infinity not in (kept, other):
        return []
    return conjuncts(simplify(test if other is infinity else ~test))


def _in_its_base(exponent: Expr) -> tuple[Expr, Expr | None]:
    """The exponent for base 2 and the factor back to base e, if it is scaled anyway; else itself and None.

    `exp2` then needs no product of its own. A sum stays: one that holds the lowest float, as a mask may, would
    overflow.
    """
    term = term_of(exponent)
    is_scaled = any(factor.on_host for factor in (*term.above, *term.below))
    if not is_scaled or any(
        node.function in ("add", "sub", "select") and not node.on_host and node.type == Type.FLOAT
        for node in find(Apply, exponent)
    ):
        return exponent, None
    return (term * Term((_LOG2_E,))).value, _LN_2
