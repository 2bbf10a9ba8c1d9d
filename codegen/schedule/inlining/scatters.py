"""Preparing scatters: as gathers where the sizes allow, else with atomics into a buffer that can take them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from codegen.algebra.gather import gather
from codegen.ir.nodes import Const, Expr, Index, Load, Reduce, Symbol, Type, convert, maximum, minimum, select
from codegen.ir.op import Definition, Op, Scatter, expressions_of, integers_of, needed_for, written_out
from codegen.ir.ranges import interval
from codegen.ir.reductions import is_product
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import (
    Names,
    all_of,
    common_and_rest,
    conjuncts,
    find,
    fresh,
    product,
    rewrite,
    row_major,
    substitute,
    tensors_read,
)
from codegen.schedule.analysis.digits import as_digits
from codegen.schedule.late import is_constant, typical
from codegen.schedule.variant import Variant

_MOST_TAPS = 256
_COPIED_ELEMENTS, _MOST_COPIES, _RUN = 2**17, 256, 512


def with_scatters_prepared(op: Op, variant: Variant, outputs: Sequence[str], names: Names) -> Iterator[Definition]:
    """The definitions that the outputs need. A scatter may have become a gather, or gained copies or a wider buffer."""
    sums = {d.name: d for d in op.definitions if is_product(d.value) and d.name not in outputs and not d.loops}
    integers = integers_of(op.definitions)
    for definition in needed_for(outputs, op.definitions):
        if definition.scatters and definition.value.type == Type.FLOAT:
            definition = _with_gathers(definition, variant, sums)
            scatters = (summed_first(each, integers, variant) for each in definition.scatters)
            definition = replace(definition, scatters=_one_for_each_place(scatters))
        is_tallied = variant.tallies and all(each.is_picked for each in definition.scatters)
        if not is_tallied and _has_a_small_target(definition, op) and definition.name not in op.inplace:
            copies, definition = _with_copies(definition, names.take(f"{definition.name}_copies"))
            yield copies
        if definition.scatters and definition.name in outputs and not _takes_atomics(definition.name, op, variant):
            total = replace(definition, name=names.take(f"{definition.name}_total"))
            yield total
            definition = Definition(definition.name, definition.indices, total.element)
        yield definition


def _takes_atomics(output: str, op: Op, variant: Variant) -> bool:
    """Whether a scatter can add straight into the output: it is as wide as the arithmetic, and there if it is read."""
    may_be_missed = output in variant.optional and output in tensors_read(*expressions_of(op.definitions))
    is_wide = variant.real is not None and variant.dtypes[output] in (variant.real, "int64")
    return is_wide and not may_be_missed and output not in op.inplace


def _with_gathers(definition: Definition, variant: Variant, sums: Mapping[str, Definition]) -> Definition:
    """The definition as a gather, if it scatters over a short window, as a transposed convolution does."""
    known = definition.map(lambda expr: simplify(variant.assume(expr)))
    if tensors_read(*(subscript for scatter in known.scatters for subscript in scatter.subscripts)):
        return definition
    terms = [gather(_in_runs(scatter, {}, variant), known.indices) for scatter in known.scatters]
    gathered = [term for term in terms if term is not None]
    taps = [product(index.extent for index in node.indices) for node in find(Reduce, *gathered)]
    is_short = all(is_constant(each) and interval(typical(each)).hi <= _MOST_TAPS for each in taps)
    if len(gathered) < len(terms) or not is_short:
        return definition

    def as_one_sum(node: Expr) -> Expr:
        """Of each tap's sum. Stored, those would take as many times the result's memory as there are taps."""
        if not (isinstance(node, Reduce) and isinstance(node.body, Load) and node.body.tensor in sums):
            return node
        inner = written_out(node.body, sums)
        assert isinstance(inner, Reduce)
        return Reduce("sum", (*node.indices, *inner.indices), inner.body, all_of([node.where, inner.where]))

    return replace(known, value=simplify(rewrite(sum(gathered, known.value), as_one_sum)), scatters=())


def _in_runs(scatter: Scatter, integers: Mapping[str, Definition], variant: Variant) -> Scatter:
    """Splits each index that moves the target only through `index // n`, as a pixel does through its tile's number."""
    known = scatter.map(lambda expr: simplify(variant.assume(written_out(expr, integers))))
    for index in known.indices if all(each.extent.on_host for each in known.indices) else ():
        if digits := as_digits(index, [*known.subscripts, *known.indices]):
            at, place = known.indices.index(index), row_major(digits)
            split = replace(known, indices=(*known.indices[:at], *digits, *known.indices[at + 1 :]))
            split = replace(split, where=split.where & in_range(place, index.extent))
            split = split.map(partial(_placed, index, place))
            if all(digits[1] not in each.free for each in split.subscripts):
                known = scatter = split
    return scatter


def _placed(index: Index, place: Expr, expr: Expr) -> Expr:
    return simplify(substitute(expr, {index: place}))


def summed_first(scatter: Scatter, integers: Mapping[str, Definition], variant: Variant) -> Scatter:
    """Along an index that does not move the target, the terms are added up, and then take one atomic."""
    scatter = _in_runs(scatter, integers, variant)
    moving = frozenset().union(*(at.free for at in scatter.subscripts))
    summed = tuple(index for index in scatter.indices if index not in moving)
    if not (summed and moving and all(index.extent.on_host for index in scatter.indices)):
        return scatter
    outer = [test for test in conjuncts(scatter.where) if test.free.isdisjoint(summed)]
    total = Reduce("sum", summed, scatter.value, all_of(test for test in conjuncts(scatter.where) if test not in outer))
    indices = tuple(index for index in scatter.indices if index in moving)
    return replace(scatter, indices=indices, value=total, where=all_of(outer))


def _one_for_each_place(scatters: Iterable[Scatter]) -> tuple[Scatter, ...]:
    """Scatters to the same elements add their values first, and then take one atomic."""
    found: dict[object, Scatter] = {}
    for each in scatters:
        key = frozenset(each.indices), each.subscripts, each.distinct
        if other := found.get(key):
            common, either = common_and_rest([conjuncts(other.where), conjuncts(each.where)])
            a, b = (
                select(all_of(t for t in conjuncts(s.where) if t not in common), s.value, 0.0) for s in (other, each)
            )
            each = replace(other, value=a + b, where=all_of([*common, simplify(either)]))
        found[key] = each
    return tuple(found.values())


def _has_a_small_target(definition: Definition, op: Op) -> bool:
    """Whether data picks among places whose number does not grow with any input, as the bins of a histogram."""
    sizes = {symbol.name for tensor in op.inputs if not tensor.upstream for symbol in find(Symbol, *tensor.shape)}
    sizes |= {size.symbol.name for size in op.derived_sizes}
    is_picked = all(s.indices and tensors_read(*s.subscripts) and not s.distinct for s in definition.scatters)
    return (
        bool(definition.scatters)
        and is_picked
        and sizes.isdisjoint(symbol.name for symbol in find(Symbol, *definition.shape))
    )


def _with_copies(definition: Definition, name: str) -> tuple[Definition, Definition]:
    """Many copies of the scatter's target, and their sum. Atomics on one address would wait for each other."""
    count = minimum(maximum(Const(_COPIED_ELEMENTS) // maximum(product(definition.shape), 1), 1), _MOST_COPIES)
    copy = Index(fresh("copy", {index.name for index in definition.indices}), simplify(count))
    scatters = tuple(
        replace(each, subscripts=(sum(each.indices[:-1], each.indices[-1] // _RUN) % copy.extent, *each.subscripts))
        for each in definition.scatters
    )
    copies = Definition(name, (copy, *definition.indices), convert(0, definition.value.type), scatters)
    return copies, replace(definition, value=definition.value + Reduce("sum", (copy,), copies.element), scatters=())
