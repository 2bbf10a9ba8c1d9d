"""What work costs on a card, roughly, and the choice between storing a pairwise value and computing it again."""

from collections.abc import Callable

from codegen.algebra.pairs import sides_of, widths_of
from codegen.ir import facts
from codegen.ir.nodes import Expr, Reduce, args_of
from codegen.ir.op import Op
from codegen.ir.simplify import simplify
from codegen.ir.walk import product
from codegen.schedule.device import Device
from codegen.schedule.late import Late, both, either, equal, times
from codegen.schedule.variant import Variant

LONGEST_WIDTH = 256  # that a program holds whole
_MUCH_LARGER = 4  # times the op's own tensors; no such value is stored if it can be computed again
_STORED_BYTES = 16  # for each pair: it is written, read for its maximum and its sum, and copied as a factor


def recomputing_pays(op: Op, variant: Variant, size: Callable[[Expr], Late] | None, device: Device) -> Late:
    """Without `size`, nothing is known of the sizes, and the kernels have to do with little memory for all."""
    sums = [each for each in op.definitions if each.name in op.pairwise and sides_of(each.value)]
    if not sums or size is None:
        return bool(sums)

    def known(extent: Expr) -> Late:
        return size(simplify(variant.assume(extent)))

    fits = both(*(known(width) <= LONGEST_WIDTH for width in widths_of(op)))
    if variant.is_late and variant.layouts:
        fits = both(fits, variant.real != "float64", variant.real is not None or equal(facts.REAL, facts.named_dtype("float32")))
    first = sums[0].value
    assert isinstance(first, Reduce)
    on_tensor_cores = variant.layouts and variant.products and variant.real != "float64" and bool(args_of(first.body, "mul"))
    rate = device.matrix_operations if on_tensor_cores else device.plain_operations
    longest = _STORED_BYTES * rate // (2 * device.bytes_moved)
    tensors = [product(each.shape) for each in op.tensors.values() if not (each.saved or each.upstream or each.like)]
    is_huge = known(product(sums[0].shape)) > times(_MUCH_LARGER, known(sum(tensors[1:], tensors[0])))
    return both(fits, either(longest >= LONGEST_WIDTH or known(first.indices[0].extent) <= longest, is_huge))
