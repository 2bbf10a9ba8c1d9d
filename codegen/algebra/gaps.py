"""Keeping a product's gradients from the rows that no reader took, as those that a gather or a stride passes over.

Their gradient is 0, but on tensor cores it would meet the other factor's row, which may hold NaN. So each gradient
hands on the tests that its rows in use pass. Where no test can say that, there is a *gap*, and a table says it instead:
whether any of the row's gradients is not 0.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from codegen.algebra.terms import or_zero
from codegen.ir.nodes import FALSE, FLOAT_ZERO, TRUE, Expr, Index, Load, Reduce, Type, args_of, eq, ne, select
from codegen.ir.nonzero import needed_for_nonzero
from codegen.ir.op import Definition, Op, Scatter, written_out
from codegen.ir.proofs import always_holds
from codegen.ir.reductions import Lifter, is_product, names_in, unroll_tiny
from codegen.ir.simplify import simplify
from codegen.ir.spans import exists, solved
from codegen.ir.walk import (
    all_of,
    common_and_rest,
    conjuncts,
    loads_in,
    operands,
    postorder,
    product,
    rewrite,
    substitute,
    tensors_read,
)

_GAP = "?"  # the tensor that an unknown test reads, and the start of a table's name
_LARGEST_TEST = 60  # nodes


def with_gaps_masked(backward: Op) -> Op:
    """In each product of a gradient, zeroes the other factor's rows where the gradient has none."""
    masker = _Masker(backward)
    for each in backward.definitions:
        masker.add(each)
    definitions = tuple(masker.lifter.definitions)
    return backward if definitions == backward.definitions else replace(backward, definitions=definitions)


class _Masker:
    def __init__(self, backward: Op) -> None:
        self.lifter, self.pairwise = Lifter(names_in(backward)), backward.pairwise
        self.shapes = {name: tensor.shape for name, tensor in backward.tensors.items()}
        self.shapes |= {each.name: each.shape for each in backward.definitions}
        self.gradients = {tensor.name for tensor in backward.inputs if tensor.upstream}
        self.tests: dict[str, Definition] = {}  # for each gradient, what holds wherever it is in use
        self.tables: dict[str, Definition] = {}  # one is filled only if a mask reads it

    def add(self, each: Definition) -> None:
        if each.value.type == Type.FLOAT and not tensors_read(*each.expressions).isdisjoint(self.gradients):
            self.gradients.add(each.name)
            if each.name not in self.pairwise:
                self.tests[each.name] = Definition(each.name, each.indices, all_of(self._tests_of(each)))
            each = each if each.loops else self._with_masks(each)
        self.lifter.definitions.append(each)

    def _tests_of(self, gradient: Definition) -> list[Expr]:
        options = [self._needed_at(scatter, gradient) for scatter in gradient.scatters]
        options.append([FALSE] if gradient.value is FLOAT_ZERO else self._needed(gradient.value))
        tests = self._either(options)
        known = [test for test in tests if not _is_gap(test) and self._leaves_rows_out(test, gradient)]
        return [*known, *(self._table(gradient, test) for test in tests if _is_gap(test))]

    def _leaves_rows_out(self, test: Expr, gradient: Definition) -> bool:
        """Not so a test with data for each element, as the place of a maximum is."""
        data = [load for load in loads_in(test) if load.tensor not in self.tables]
        return all(load.free < set(gradient.indices) for load in data) and not always_holds(test)

    def _table(self, gradient: Definition, gap: Expr) -> Load:
        rows = tuple(index for index in gradient.indices if index in gap.free)
        used = exists(ne(gradient.element, 0), [index for index in gradient.indices if index not in rows])
        table = Definition(f"{_GAP}{gradient.name}.{len(self.tables)}", rows, used)
        self.tables[table.name], self.shapes[table.name] = table, table.shape
        return table.element

    def _needed(self, value: Expr) -> list[Expr]:
        return self._kept(needed_for_nonzero(value, _is_of_integers, self._needed_by_leaf))

    def _needed_by_leaf(self, node: Expr) -> list[Expr]:
        if isinstance(node, Load) and node.tensor in self.tests:
            return self._kept([written_out(node, self.tests)])
        is_of_gradients = not tensors_read(node).isdisjoint(self.gradients)
        if isinstance(node, Reduce) and node.kind == "sum" and node.default is None and is_of_gradients:
            if (terms := unroll_tiny(node)) is not node:
                return self._needed(terms)
            return self._for_some(self._needed(select(node.where, node.body, 0.0)), node.indices)
        return self._either(list(map(self._needed, arms))) if (arms := args_of(node, "select")[1:]) else []

    def _needed_at(self, scatter: Scatter, target: Definition) -> list[Expr]:
        others = {index: Index(f"{index.name}#", index.extent) for index in scatter.indices}
        if any(index.extent.free for index in others):
            return [_gap(target.indices)]
        places = [eq(own, substitute(at, others)) for own, at in zip(target.indices, scatter.subscripts, strict=True)]
        tests = [substitute(test, others) for test in self._needed(select(scatter.where, scatter.value, 0.0))]
        return self._for_some([*places, *tests], list(others.values()))

    def _kept(self, tests: Iterable[Expr]) -> list[Expr]:
        """The tests that say which elements are read, each once. Those of floats only say which had an effect."""
        parts = (part for test in tests if _is_of_integers(test) for part in conjuncts(simplify(test)))
        found = (part if self._stands_alone(part) else _gap(part.free) for part in parts)
        return [test for test in dict.fromkeys(found) if test.free or test is FALSE]

    def _stands_alone(self, test: Expr) -> bool:
        """Whether it is short, and needs no other test to keep its reads inside."""
        if _is_gap(test) or len([*postorder(test)]) > _LARGEST_TEST:
            return False
        places = (at for load in loads_in(test) for at in zip(load.subscripts, self.shapes[load.tensor], strict=True))
        return all(always_holds((at >= 0) & (at < extent)) for at, extent in places)

    def _either(self, options: Sequence[Sequence[Expr]]) -> list[Expr]:
        common, either = common_and_rest([each for each in options if FALSE not in each] or [[FALSE]])
        return self._kept([*common, either])

    def _for_some(self, tests: Sequence[Expr], indices: Sequence[Index]) -> list[Expr]:
        """What follows for the other indices, if the tests hold for some value of these."""
        for index in reversed(indices):
            own = all_of(test for test in tests if index in test.free)
            found = None if _is_gap(own) else solved(own, [index])
            rest = _gap(own.free - {index}) if found is None else found
            tests = self._kept([*(test for test in tests if index not in test.free), rest])
        return list(tests)

    def _with_masks(self, each: Definition) -> Definition:
        """A scatter of outer products becomes a product later, so it gets them too."""
        scatters = []
        for scatter in each.scatters:
            rows = tuple(index for index in scatter.indices if index not in scatter.subscripts)
            terms = Reduce("sum", rows, scatter.value, scatter.where)
            scatters.append(replace(scatter, value=self._with_factors_masked(terms, self._tests_in(terms))))
        return replace(each, scatters=tuple(scatters)).map(partial(rewrite, rule=self._masked))

    def _masked(self, node: Expr) -> Expr:
        if not is_product(node) or node.default is not None:
            return node
        if not (tests := self._tests_in(node)):
            return self._filtered(node)
        # Data may pick no row at all, and then nothing of the other factor is used.
        rows = self._mask([test for test in tests if tensors_read(test) & self.tables.keys()], node)
        return or_zero(rows, replace(node, body=self._with_factors_masked(node, tests)))

    def _filtered(self, fold: Reduce) -> Reduce:
        """A fold makes its weights from the unused rows too, so its filter has to rule those out."""
        stated = conjuncts(fold.where)
        rows = [{index} for load in loads_in(fold) if load.tensor in self.pairwise for index in load.free]
        needed = self._needed(fold.body) if rows else []
        tests = [test for test in needed if test.free in rows and not loads_in(test) and test not in stated]
        return replace(fold, where=all_of([*stated, *tests])) if tests else fold

    def _tests_in(self, node: Reduce) -> list[Expr]:
        """If it is a product of a gradient: the tests of that, apart from those that it states."""
        gradient = _gradient_in(node) if is_product(node) else None
        tests = [] if gradient is None else self._needed(gradient)
        return [test for test in tests if test not in conjuncts(node.where) and not _is_gap(test)]

    def _with_factors_masked(self, node: Reduce, tests: Sequence[Expr]) -> Expr:
        factors, gradient = operands(node.body, "mul"), _gradient_in(node)
        masks = [
            TRUE if gradient is None or each.free <= gradient.free else self._mask(tests, each) for each in factors
        ]
        return node.body if all_of(masks) is TRUE else product(map(or_zero, masks, factors))

    def _mask(self, tests: Sequence[Expr], side: Expr) -> Expr:
        """The tests that the side has the indices for. One that picks by data is taken over the axes that it lacks."""
        found = []
        for test in (each for each in tests if each.free & side.free):
            own, lacked = (sorted(each, key=lambda index: index.name) for each in (test.free, test.free - side.free))
            picks = tensors_read(test) & self.tables.keys() or (args_of(test, "eq") and loads_in(test))
            if picks or not lacked:
                found.append(self.lifter.lift(exists(written_out(test, self.tables), lacked), "in_use", own))
        return all_of(found)


def _gradient_in(node: Reduce) -> Expr | None:
    """The factor that autodiff tests for 0."""
    return next((each for each in operands(node.body, "mul") if ne(each, 0.0) in conjuncts(node.where)), None)


def _gap(indices: Iterable[Index]) -> Expr:
    return Load(_GAP, tuple(sorted(indices, key=lambda index: index.name)), Type.BOOL)


def _is_gap(test: Expr) -> bool:
    return _GAP in tensors_read(test)


def _is_of_integers(test: Expr) -> bool:
    return all(node.type != Type.FLOAT for node in postorder(test))
