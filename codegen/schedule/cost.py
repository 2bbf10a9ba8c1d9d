"""What work costs on a card, roughly, and the choice between storing a pairwise value and computing it again."""

from collections.abc import Callable

from codegen.algebra.pairs import sides_of, widths_of
from codegen.ir.nodes import Expr, Reduce
from codegen.ir.op import Definition, Op
from codegen.ir.simplify import simplify
from codegen.ir.walk import operands, product
from codegen.schedule.device import Device
from codegen.schedule.late import Late, both, either, negated, times
from codegen.schedule.tiling import Fusion
from codegen.schedule.variant import Variant

LONGEST_WIDTH = 256  # that a program holds whole
_MUCH_LARGER = 4  # times the op's own tensors; no such value is stored if it can be computed again
_STORED_BYTES = 16  # for each pair: it is written, read for its maximum and its sum, and copied as a factor


def ways_with_pairs(op: Op, variant: Variant, size: Callable[[Expr], Late] | None, device: Device) -> list[tuple[Fusion, Late]]:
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
    if variant.layouts and variant.products and all(map(_is_a_product, sums)):
        # Tensor cores make a pair sooner than memory moves it, up to a width of some thousands.
        return [(Fusion(recomputes=True), fits), (Fusion(recomputes=True, in_chunks=True), negated(fits))]
    longest = _STORED_BYTES * device.plain_operations // (2 * device.bytes_moved)
    tensors = [product(each.shape) for each in op.tensors.values() if not (each.saved or each.upstream or each.like)]
    is_huge = known(product(sums[0].shape)) > times(_MUCH_LARGER, known(sum(tensors[1:], tensors[0])))
    pays = both(fits, either(known(first.indices[0].extent) <= longest, is_huge))
    return [(Fusion(recomputes=True), pays), (Fusion(), negated(pays))]


def _is_a_product(pairwise: Definition) -> bool:
    root, sides = pairwise.value, sides_of(pairwise.value)
    assert isinstance(root, Reduce) and sides
    return all(any(map(part.free.isdisjoint, sides)) for part in (*operands(root.body, "mul"), root.where))
