"""Whether a pointwise value is read so often that storing it is cheaper than computing it at each read."""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import or_

from codegen.ir.nodes import Apply, Expr, Load, Reduce
from codegen.ir.op import Definition, Op, expressions_of
from codegen.ir.reductions import is_tiny, multiplies_matrices, unroll_tiny
from codegen.ir.walk import find, rewrite
from codegen.schedule.analysis import instructions

_MOST_STENCIL_READS = 24  # of one stencil written out at each tap of the next
_MOST_REPEATED = 80  # instructions for each tap of a window; writing a value and reading it back takes as long
_MOST_BROADCAST = 150  # instructions for a value that each thread along some other axis would compute again


class Reuse:
    """How each tensor of a lifted op is read: under a window, along a further axis, or at several taps."""

    def __init__(self, definitions: Sequence[Definition], op: Op) -> None:
        roots = expressions_of(definitions)
        self.in_windows = _read_in_windows(*roots)
        self.in_products = _read_in_windows(*filter(multiplies_matrices, find(Reduce, *roots)))
        self.broadcast = _read_along_other_axes(definitions) - op.pairwise
        self.taps = reduce(or_, (_taps(*each.expressions) for each in definitions), Counter[str]())

    def is_too_dear(self, stage: Definition) -> bool:
        """For a pointwise stage, with all that it reads inlined."""
        name = stage.name
        if name in self.in_windows and _special_instructions(stage) > _MOST_REPEATED:
            return True
        if name in self.in_products and _mixes_shapes(stage):
            return True
        if name in self.broadcast and instructions.of_floats(stage.value) > _MOST_BROADCAST:
            return True
        # Inlining every stencil of a chain into the next would multiply their taps.
        own_taps = max(_taps(stage.value).values(), default=0) if self.taps[name] > 1 else 0
        return own_taps > 1 and own_taps * self.taps[name] > _MOST_STENCIL_READS


def _read_in_windows(*roots: Expr) -> set[str]:
    return {load.tensor for load in find(Load, *roots) if len(load.free) > len(load.subscripts)}


def _special_instructions(stage: Definition) -> int:
    own = (node for node in find(Apply, stage.value) if node.free == set(stage.indices))
    return instructions.of_special_functions(own)


def _read_along_other_axes(definitions: Sequence[Definition]) -> set[str]:
    """The tensors of which one element serves a whole long axis."""
    found = set()
    for each in definitions:
        for root in (each.value, *find(Reduce, each.value)):
            axes = {*root.free, *root.indices} if isinstance(root, Reduce) else root.free
            found |= {load.tensor for load in find(Load, root) if not all(map(is_tiny, axes - load.free))}
    return found


def _mixes_shapes(definition: Definition) -> bool:
    """Whether it reads whole tensors at different places, so that none has the shape for a copy of it as a factor."""
    whole = [load for load in find(Load, definition.value) if load.free == set(definition.indices)]
    return len({load.tensor for load in whole}) > 1 and len({load.subscripts for load in whole}) > 1


def _taps(*exprs: Expr) -> Counter[str]:
    """At how many places each tensor is read. The items along a tiny axis count as one."""
    loads = find(Load, *(rewrite(expr, unroll_tiny) for expr in exprs))
    places = {(load.tensor, *(each for each in load.subscripts if each.free)): load.tensor for load in loads}
    return Counter(places.values())
