"""The groups of axes whose index has to count row-major. Kernels walk the others in the order of memory."""

from collections.abc import Iterable

from codegen.ir.nodes import Index, Reduce, args_of
from codegen.ir.op import Op, expressions_of
from codegen.ir.walk import postorder, reductions_in


def ordered_groups(op: Op) -> frozenset[str]:
    def grouped(indices: Iterable[Index]) -> list[Index]:
        return [index for index in indices if op.group_of(index.extent)]

    definitions = op.all_definitions
    shapes = [grouped(each.indices) for each in definitions]  # the group indices of each value that might be stored
    found: list[Index] = []  # the indices whose order shows in a result
    for node in postorder(*expressions_of(definitions)):
        if args_of(node, "random"):
            found += node.free
        elif isinstance(node, Reduce):
            shapes.append(grouped(node.free))
            if node.first_tie:
                found += node.indices
            if node.kind in ("max", "min"):  # its gradient may add up these sums again, in another pass
                ragged = [each for each in reductions_in(node.body) if not all(i.extent.on_host for i in each.free)]
                found += [index for each in ragged for index in each.indices]
    # A stored tensor has one group at most. Any others become plain axes, which count row-major.
    found += [index for shape in shapes if len(shape) > 1 for index in shape]
    return frozenset(group for index in found if (group := op.group_of(index.extent)))
