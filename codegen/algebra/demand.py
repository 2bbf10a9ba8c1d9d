"""Keeping a filtered product from the rows of its result that nothing uses.

In a tile, a NaN that one row reads spreads to the rows that skip it. So a row that nothing uses must read nothing.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import mul

from codegen.algebra.pairs import pointwise_values
from codegen.ir.nodes import TRUE, Apply, Expr, Index, Load, Reduce, Type, convert, eq, select
from codegen.ir.op import Definition, Op, in_rounds, written_out
from codegen.ir.reductions import is_product, lift_reductions, multiplies_matrices
from codegen.ir.simplify import simplify
from codegen.ir.spans import exists
from codegen.ir.walk import (
    Names,
    all_of,
    common_and_rest,
    conjuncts,
    loads_in,
    operands,
    postorder,
    rewrite,
    substitute,
    tensors_read,
)

_LARGEST_TEST = 200  # nodes

Read = tuple[Load, tuple[Expr, ...]]  # with the tests that hold wherever it counts


def _is_filtered_product(value: Expr) -> bool:
    if not isinstance(value, Reduce) or value.kind != "sum" or value.type != Type.FLOAT or len(value.free) < 2:
        return False
    crosses = any(test.free & value.free and test.free & set(value.indices) for test in conjuncts(value.where))
    return crosses and multiplies_matrices(value)


def with_results_masked(op: Op) -> Op:
    """A product makes its filter zeros in a factor. Where that rules out a whole result, no NaN may meet them."""

    def masked(node: Expr) -> Expr:
        if not is_product(node) or node.default is not None:
            return node
        tests = [test for test in conjuncts(node.where) if test.free and test.free.isdisjoint(node.indices)]
        positional = [test for test in tests if not loads_in(test)]
        return select(all_of(positional), node, convert(0, node.type)) if positional else node

    definitions = tuple(each if each.loops else each.map(partial(rewrite, rule=masked)) for each in op.definitions)
    return op if definitions == op.definitions else replace(op, definitions=definitions)


def without_unused_rows(op: Op, picks: Callable[[Expr], bool] = _is_filtered_product) -> Op:
    """Adds to each filtered product's filter the tests that say which of its rows are used.

    The op is lifted. A written backward may read any element, so an op with one stays as it is. A recurrence takes
    all of its steps.
    """
    behind: set[str] = set()
    for each in in_rounds(op.definitions):
        behind |= {each.name} if picks(each.value) or tensors_read(*each.expressions) & behind else set()
    if not behind or op.written_backward or op.written_calls:
        return op
    known = {name: each for name, each in pointwise_values(op.definitions).items() if each.value.type != Type.FLOAT}
    reads: dict[str, list[Read]] = defaultdict(list)
    changed: dict[str, Definition] = {}
    for each in (each for each in reversed(op.definitions) if each.name in behind):
        is_whole = each.name in op.tensors or each.loops or not reads[each.name]
        later = {other.name for other in op.definitions[op.definitions.index(each) :]}
        tests = () if is_whole else _tests_of_use(reads[each.name], each, known, later)
        for root in each.expressions:
            for read in _reads(root, tests if root is each.value and not each.scatters else ()):
                reads[read[0].tensor].append(read)
        if isinstance(root := each.value, Reduce) and picks(root) and (usable := [t for t in tests if t.free]):
            changed[each.name] = replace(each, value=_only_where(root, usable))
    if not changed:
        return op
    return lift_reductions(replace(op, definitions=tuple(changed.get(each.name, each) for each in op.definitions)))


def _only_where(product: Reduce, tests: Sequence[Expr]) -> Reduce:
    """The product, restricted by the tests. Those of whole rows join the filter, and the others zero the factors."""
    rows = [test for test in tests if _is_of_rows(test, product)]
    where = all_of([product.where, *rows])
    order = sorted({*product.free, *product.indices}, key=lambda index: index.name)
    if len(rows) == len(tests):
        return replace(product, where=where)

    def zeroed(factor: Expr) -> Expr:
        lacked = [index for index in order if index not in factor.free and index in product.free]
        is_moving = lacked and not factor.free.isdisjoint(product.indices)
        return select(exists(all_of([where, *tests]), lacked), factor, 0.0) if is_moving else factor

    return replace(product, body=reduce(mul, map(zeroed, operands(product.body, "mul"))), where=where)


def _is_of_rows(test: Expr, product: Reduce) -> bool:
    return any(test.free <= load.free for load in loads_in(product.body)) or test.free <= product.where.free


def _reads(root: Expr, tests: tuple[Expr, ...]) -> Iterator[Read]:
    """Each read, with the tests that hold on every path to it."""
    known = {root: tests}
    for node in reversed(list(postorder(root))):
        here = known[node]
        if isinstance(node, Load):
            yield node, here
        for at, child in enumerate(node.children):
            more: Expr = TRUE
            if isinstance(node, Apply) and node.function == "select" and at:
                more = node.args[0] if at == 1 else ~node.args[0]
            elif isinstance(node, Reduce) and at == len(node.indices):
                more = node.where
            found = (*here, *conjuncts(more))
            known[child] = tuple(test for test in known.get(child, found) if test in found)


def _tests_of_use(
    reads: Sequence[Read], source: Definition, known: dict[str, Definition], later: set[str]
) -> tuple[Expr, ...]:
    """Tests that every used element passes, in the definition's own indices. None reads one of the `later` tensors."""
    options = []
    for load, tests in reads:
        roots = [written_out(each, known) for each in (*load.subscripts, *tests)]
        if not all(index.extent.on_host for each in roots for index in each.free):
            return ()
        names, free = Names(index.name for index in source.indices), frozenset().union(*(each.free for each in roots))
        others = {i: Index(names.take(f"{i.name}_reader"), i.extent) for i in sorted(free, key=lambda i: i.name)}
        pairs = list(zip(load.subscripts, source.indices, strict=True))
        places: dict[Index, Expr] = {**others, **{at: own for at, own in reversed(pairs) if isinstance(at, Index)}}
        moved = [substitute(each, places) for each in roots]
        parts = [*(eq(own, at) for own, at in zip(source.indices, moved, strict=False)), *moved[len(pairs) :]]
        # A reader with a shorter axis takes only the first rows.
        parts += [own < at.extent for at, own in pairs if isinstance(at, Index)]
        found = _for_some(conjuncts(simplify(all_of(parts))), set(others.values()))
        options.append([test for test in found if tensors_read(test).isdisjoint(later)])
    shared, either = common_and_rest(options)
    tests = *shared, *conjuncts(simplify(either))
    return tuple(test for test in tests if len(list(postorder(test))) <= _LARGEST_TEST)


def _for_some(tests: Sequence[Expr], readers: set[Index]) -> list[Expr]:
    """Quantifies the reader's other indices: each group of tests that share some holds for some value of them."""
    groups: list[tuple[set[Index], list[Expr]]] = []
    for test in tests:
        others = readers & test.free
        joined = [group for group in groups if group[0] & others]
        groups = [group for group in groups if not group[0] & others]
        groups.append((others.union(*(g[0] for g in joined)), [*(each for g in joined for each in g[1]), test]))
    found = [exists(all_of(parts), sorted(others, key=lambda index: index.name)) for others, parts in groups]
    return conjuncts(all_of(found))
