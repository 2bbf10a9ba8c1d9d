"""What work costs on a card, roughly, and the choice between storing a pairwise value and computing it again."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace

from codegen.algebra.pairs import sides_of, widths_of
from codegen.algebra.prefixes import may_recur
from codegen.ir.nodes import Expr, Index, Reduce
from codegen.ir.op import Definition, Op
from codegen.ir.recurrences import independent_axes, is_elementwise, recurrences_in
from codegen.ir.reductions import multiplies_matrices
from codegen.ir.simplify import simplify
from codegen.ir.walk import operands, product, sum_of
from codegen.schedule.analysis.rows import reduced_axes
from codegen.schedule.device import Device
from codegen.schedule.fusion.segments import is_scanned, segment_length
from codegen.schedule.inlining.choices import MOST_CHOICES, counts_of_choices
from codegen.schedule.inlining.keys import MOST_GROUPS, Keyed, keyed_reductions
from codegen.schedule.inlining.stages import stages_of
from codegen.schedule.late import Late, both, cdiv, either, negated, times
from codegen.schedule.memory import Memory
from codegen.schedule.tiling import Fusion
from codegen.schedule.variant import Variant

LONGEST_WIDTH = 256  # that a program holds whole
_MUCH_LARGER = 4  # times the op's own tensors; no such value is stored if it can be computed again
_STORED_BYTES = 16  # for each pair: it is written, read for its maximum and its sum, and copied as a factor
_FEW_GROUPS = 128
_SORTING, _MOST_TESTS = 2**12, 2**30  # tests that take as long as to sort one key, and as a sort's launches
_LONGEST_STEP, _LONGEST_PRODUCT_STEP = 2**16, 2**19  # terms in one program; so many take as long as a launch


def ways_to_compute(
    op: Op, variant: Variant, size: Callable[[Expr], Late] | None, device: Device
) -> list[tuple[Fusion, Late]]:
    """The op's forms, each with the condition on the sizes under which it is the cheapest."""
    ways = _ways_with_pairs(op, variant, size, device)
    if size is None:
        return ways
    kinds = _ways_with_steps(op, variant, size, device), _ways_with_choices(op, variant, size), ways
    forms = [
        (replace(steps, recomputes=pairs.recomputes, in_chunks=pairs.in_chunks, by_choices=choices), both(a, b, c))
        for (steps, a), (choices, b), (pairs, c) in itertools.product(*kinds)
    ]
    pays = either(*(_sorting_pays(each, variant, size) for each in keyed_reductions(op)))
    by_sorting = [(replace(form, by_sorting=True), both(when, pays)) for form, when in forms if pays is not False]
    return [*by_sorting, *((form, both(when, negated(pays))) for form, when in forms)]


def _sorting_pays(keyed: Keyed, variant: Variant, size: Callable[[Expr], Late]) -> Late:
    """Whether testing each member for each group takes longer than a sort. Few groups would leave the card idle."""
    axes = sorted({*keyed.node.free, *keyed.node.indices, *keyed.rows, keyed.group}, key=lambda index: index.name)
    sizes = {index: size(simplify(variant.assume(index.extent))) for index in axes if index.extent.on_host}
    each = times(*(count for index, count in sizes.items() if index not in keyed.key.free))
    are_many = both(sizes[keyed.group] > _FEW_GROUPS, sizes[keyed.group] <= MOST_GROUPS)
    return both(are_many, each > _SORTING, times(*sizes.values()) > _MOST_TESTS)


def _ways_with_choices(op: Op, variant: Variant, size: Callable[[Expr], Late]) -> list[tuple[bool, Late]]:
    """Whether factors that data chooses become sums over the choices."""
    if not (variant.tensor_cores and (counts := counts_of_choices(op))):
        return [(False, True)]
    are_few = both(*(size(simplify(variant.assume(count))) <= MOST_CHOICES for count in counts))
    return [(True, are_few), (False, negated(are_few))]


def _ways_with_steps(
    op: Op, variant: Variant, size: Callable[[Expr], Late], device: Device
) -> list[tuple[Fusion, Late]]:
    """The forms of an op's recurrences, where one program for each element may leave the card idle."""

    def count(indices: Iterable[Index]) -> Late:
        return times(*(size(simplify(index.extent)) for index in indices if index.extent.on_host))

    is_long: list[Late] = []
    is_wide: list[Late] = []
    memory = Memory(op, variant, {})
    for block in recurrences_in(stages_of(op, variant).definitions) if may_recur(op) else ():
        shared, first = independent_axes(block), block[0]
        lanes = count(axis[first.name] for axis in shared)
        if is_elementwise(block):
            is_few = lanes < device.multiprocessors * (4 if is_scanned(block, memory) else 256)
            is_long.append(both(is_few, count(first.steps) >= 4 * segment_length(block, memory)))
        for each in block if not is_elementwise(block) and all(len(each.loops) == 1 for each in block) else ():
            own = {*each.indices} - {*each.steps, *(axis[each.name] for axis in shared)}
            work = count(sorted({*own, *reduced_axes(each)}, key=lambda index: index.name))
            if isinstance(each.value, Reduce) and multiplies_matrices(each.value):
                is_wide.append(times(work, cdiv(lanes, device.multiprocessors)) > _LONGEST_PRODUCT_STEP)
            else:
                is_wide.append(both(lanes < device.multiprocessors // 2, work > _LONGEST_STEP))
    wide = either(*is_wide)
    long = both(negated(wide), either(*is_long))
    ways = [(Fusion(by_launches=True), wide), (Fusion(in_segments=True), long), (Fusion(), negated(either(wide, long)))]
    return [(form, when) for form, when in ways if when is not False]


def _ways_with_pairs(
    op: Op, variant: Variant, size: Callable[[Expr], Late] | None, device: Device
) -> list[tuple[Fusion, Late]]:
    """What may be done with the op's pairwise values, each with the condition under which it is the cheapest.

    Without `size`, nothing is known of the sizes, and the kernels have to do with little memory for all.
    """
    sums = [each for each in op.definitions if each.name in op.pairwise and sides_of(each.value)]
    if not sums or size is None:
        return [(Fusion(recomputes=bool(sums)), True)]

    def known(extent: Expr) -> Late:
        return size(simplify(variant.assume(extent)))

    fits = both(*(known(width) <= LONGEST_WIDTH for width in widths_of(op)))
    first = sums[0].value
    assert isinstance(first, Reduce)
    given = {dtype for name, dtype in variant.dtypes.items() if op.tensors[name].dtype == "float"} - {"float32"}
    has_dots = variant.tensor_cores and (variant.free_layouts or (given == {"bfloat16"} and not variant.is_late))
    if has_dots and all(map(_is_a_product, sums)):
        # Tensor cores make a pair sooner than memory moves it, up to a width of some thousands.
        return [(Fusion(recomputes=True), fits), (Fusion(recomputes=True, in_chunks=True), negated(fits))]
    longest = _STORED_BYTES * device.plain_operations // (2 * device.bytes_moved)
    elements = sum_of(*(product(each.shape) for each in op.forward_tensors))
    is_huge = known(product(sums[0].shape)) > times(_MUCH_LARGER, known(elements))
    pays = both(
        fits, either(variant.is_late and not variant.free_layouts, known(first.indices[0].extent) <= longest, is_huge)
    )
    return [(Fusion(recomputes=True), pays), (Fusion(), negated(pays))]


def _is_a_product(pairwise: Definition) -> bool:
    root, sides = pairwise.value, sides_of(pairwise.value)
    assert isinstance(root, Reduce) and sides
    return all(any(map(part.free.isdisjoint, sides)) for part in (*operands(root.body, "mul"), root.where))
