"""A reduction over all that comes before an index, or after it, becomes a recurrence along that index."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from codegen.algebra.terms import term_of
from codegen.ir.inequalities import last_of
from codegen.ir.nodes import FLOAT_ONE, TRUE, ZERO, Const, Expr, Index, Load, Reduce, Type, args_of, eq, ne, select
from codegen.ir.op import Definition, Loop, Op, expressions_of
from codegen.ir.polynomial import polynomial
from codegen.ir.primitives import apply
from codegen.ir.reductions import COMBINER, as_shift, count_of, identity, is_tiny, names_in
from codegen.ir.simplify import in_range, simplify
from codegen.ir.spans import margin_of
from codegen.ir.walk import Names, all_of, conjuncts, find, reductions_in, rewrite, substitute


def with_linear_prefixes(op: Op, for_gradients: bool) -> Op:
    """Before autodiff, makes recurrences of the prefix reductions that would else take quadratic time.

    A sum's gradient is a sum again, so sums wait for `as_recurrence`, when all else is inlined into them.
    """
    kinds = ("logsumexp", "prod", "max", "min") if for_gradients else ("logsumexp",)
    names, definitions = Names(names_in(op)), list[Definition]()

    def changed(owner: Definition, node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.kind not in kinds or node.type != Type.FLOAT:
            return node
        root, order = _with_integers_simplified(node), [*owner.indices, *find(Index, *owner.expressions)]
        own = {simplify(index): index for index in order if index in node.free}
        indices = tuple(index for index in own if isinstance(index, Index) and index.extent.on_host)
        assert isinstance(root, Reduce)
        bare = replace(root, kind="max" if root.kind == "logsumexp" else root.kind, default=None)
        for axis in _axes(bare, indices) if len(indices) == len(node.free) else ():
            if prefix := _along(bare, axis):
                steps = _Steps(f"{owner.name}_{node.kind}", indices, axis, prefix, names, definitions)
                value = substitute(steps.of(node), {index: own[index] for index in indices})
                return value if node.default is None else select(count_of(node) > 0, value, node.default)
        return node

    for each in op.definitions:
        definitions.append(each if each.loops else each.map(lambda root: rewrite(root, partial(changed, each))))  # noqa: B023
    return replace(op, definitions=tuple(definitions)) if len(definitions) > len(op.definitions) else op


def may_recur(op: Op) -> bool:
    """A quick test: it has a recurrence, or a reduction whose range moves."""
    sums = [] if op.pairwise else find(Reduce, *expressions_of(op.definitions))
    return any(each.loops for each in op.definitions) or any(_axes(each, [*each.free]) for each in sums)


class _Prefix(NamedTuple):
    term: Expr  # that each step brings
    reverse: bool


@dataclass(frozen=True)
class _Steps:
    """Makes the recurrences of one prefix reduction."""

    stem: str
    indices: tuple[Index, ...]
    axis: Index
    prefix: _Prefix
    names: Names
    definitions: list[Definition]

    def of(self, root: Reduce) -> Expr:
        term = self.prefix.term
        if root.kind == "prod":
            return self._state("so_far", 1.0, lambda before: before * term)
        function, least = ("min", math.inf) if root.kind == "min" else ("max", -math.inf)
        earlier = _earlier(self.axis, self.prefix.reverse)
        last = select(in_range(earlier, self.axis.extent), substitute(term, {self.axis: earlier}), least)
        top_before = self._state("before", least, lambda before: apply(function, before, apply("detach", last)))
        top = apply("detach", apply(function, top_before, term))
        if root.kind == "logsumexp":
            gain, weight = (apply("exp", each - as_shift(top)) for each in (top_before, term))
            return select(
                apply("isinf", top), top, top + apply("log", self._state("sum", 0.0, lambda s: s * gain + weight))
            )
        # The elements that equal the extreme share its gradient, through a term that is 0.
        is_new = ne(top, top_before)
        is_tie = (is_new if root.first_tie else eq(term, top)) & apply("isfinite", top)
        count, zero = (
            self._state(word, 0.0, lambda before: select(is_new, 0.0, before) + select(is_tie, each, 0.0))  # noqa: B023
            for word, each in (("ties", 1.0), ("zero", term - top))
        )
        return select(count > 0, top + zero / count, top)

    def _state(self, word: str, start: float, step: Callable[[Expr], Expr]) -> Expr:
        name = self.names.take(f"{self.stem}_{word}")
        self.definitions.append(_recurrence(name, self.indices, self.axis, self.prefix.reverse, Const(start), step))
        return self.definitions[-1].element


def as_recurrence(stage: Definition, name: Callable[[str], str]) -> list[Definition] | None:
    """The recurrences that compute a simplified stage, if it is a prefix reduction. Else None.

    Factors that all terms share leave the sum first, as in the gradient of a sum of squares.
    """
    root = stage.value
    if not isinstance(root, Reduce) or len(reductions_in(root)) > 1 or stage.scatters or stage.loops:
        return None

    def recurrence(own: str, node: Reduce, axis: Index) -> Definition | None:
        if (prefix := _along(node, axis)) is None:
            return None
        step = partial(apply, COMBINER[node.kind])
        found = _recurrence(
            own, stage.indices, axis, prefix.reverse, identity(node), lambda old: step(old, prefix.term)
        )
        return found.map(simplify)

    for axis in _axes(root, stage.indices):
        if whole := recurrence(stage.name, root, axis):
            return [whole]
        shared, own = term_of(root.body).split(partial(_is_shared, axis, root.indices[0]))
        parts = {"prefix": replace(root, body=own.value), "count": replace(root, body=FLOAT_ONE)}
        if shared and root.kind == "sum" and root.type == Type.FLOAT and _along(parts["prefix"], axis):
            total, count = (recurrence(name(f"{stage.name}_{word}"), each, axis) for word, each in parts.items())
            assert total and count
            # Without terms, those factors are unused.
            return [total, count, replace(stage, value=select(count.element > 0, shared.value * total.element, 0.0))]
    inner, outer = _without_tests_of_results(root)
    if outer is TRUE or inner.free != root.free or not _axes(inner, stage.indices):
        return None
    every = Definition(name(f"{stage.name}_all"), stage.indices, inner)
    found = as_recurrence(every, name)
    return found and [*found, replace(stage, value=select(outer, every.element, identity(root)))]


def _without_tests_of_results(root: Reduce) -> tuple[Reduce, Expr]:
    """Takes out the tests that are the same for all terms, such as `j - k < max(i - k, 0)` is where `j - k >= 0`."""
    inner, outer = conjuncts(root.where), list[Expr]()
    for test in [*inner] if root.default is None and root.kind in COMBINER else ():
        low, high = args_of(test, "lt") or (ZERO, ZERO)
        clipped, least = args_of(high, "max") or (high, high)
        is_clipped = least is ZERO and low is not ZERO and (low >= 0) in inner
        plain = polynomial(clipped - low).expression() > 0 if is_clipped else test
        if plain.free and plain.free.isdisjoint(root.indices):
            inner.remove(test)
            outer.append(plain)
    return replace(root, where=all_of(inner)), all_of(outer)


def _axes(root: Reduce, indices: Sequence[Index]) -> list[Index]:
    """The indices that the reduction's range moves with."""
    if len(root.indices) > 1 or root.kind not in COMBINER or root.in_order or root.type == Type.BOOL:
        return []
    ranges = root.where.free | root.indices[0].extent.free
    return [axis for axis in reversed(indices) if axis in ranges and not is_tiny(axis)]


def _is_shared(axis: Index, reduced: Index, factor: Expr) -> bool:
    return axis in factor.free and reduced not in factor.free


def _earlier(axis: Index, reverse: bool) -> Expr:
    return simplify(axis + (1 if reverse else -1))


def _recurrence(
    name: str, indices: tuple[Index, ...], axis: Index, reverse: bool, start: Expr, step: Callable[[Expr], Expr]
) -> Definition:
    earlier = _earlier(axis, reverse)
    before = Load(name, tuple(earlier if index is axis else index for index in indices), start.type)
    value = step(select(in_range(earlier, axis.extent), before, start))
    return Definition(name, indices, value, loops=(Loop(name, axis.name, reverse),))


def _with_integers_simplified(root: Expr) -> Expr:
    """Floats stay as they are, since the simplifier changes their slopes."""
    return rewrite(root, lambda node: node if node.type == Type.FLOAT else simplify(node))


def _along(root: Reduce, axis: Index) -> _Prefix | None:
    """The term that each step along the axis adds, if the range grows by one fixed term at each. Else None."""
    (old,) = root.indices
    position = Index(f"{old.name}#", Const(2**40))
    for start in (ZERO, axis):
        body, *tests = (
            _with_integers_simplified(substitute(each, {old: position - start}))
            for each in (root.body, *conjuncts(root.where))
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
            return _Prefix(_with_integers_simplified(substitute(term, {position: axis + shift})), is_suffix)
    return None


def _end(test: Expr, position: Index) -> tuple[Expr, bool] | None:
    """For a bound on `position`: the first value that passes and True, or the last and False."""
    margin = margin_of(test)
    slope, rest = polynomial(margin).around(position) if margin is not None else (None, None)
    if slope is None or rest is None or slope.constant not in (1, -1) or position in rest.expression().free:
        return None
    return simplify(rest.expression() * -slope.constant), slope.constant == 1
