"""Whether a pointwise value is read so often that storing it is cheaper than computing it at each read."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

from codegen.ir.nodes import Apply, Const, Expr, Load, Reduce
from codegen.ir.op import Definition, Op, expressions_of
from codegen.ir.reductions import is_tiny, multiplies_matrices, unroll_tiny
from codegen.ir.walk import find, rewrite
from codegen.schedule.analysis import instructions

_MOST_STENCIL_READS = 24  # of one stencil written out at each tap of the next
_MOST_REPEATED = 400  # instructions over all taps of a window; writing a value and reading it back takes as long
_FEW_TAPS, _MANY_TAPS = 5, 32
_READ = 4  # instructions, for each but the one that a stored value would take too
_MOST_BROADCAST = 150  # instructions for a value that each thread along some other axis would compute again
_MOST_FOR_EACH = 50  # the same, where each element of a thread has a value of its own


class Reuse:
    """How each tensor of a lifted op is read: under a window, along a further axis, or at several taps."""

    def __init__(self, definitions: Sequence[Definition], op: Op) -> None:
        roots = expressions_of(definitions)
        self.in_windows = _read_in_windows(*roots)
        self.in_products = _read_in_windows(*filter(multiplies_matrices, find(Reduce, *roots)))
        reads = [
            (load, widest) for load, widest in _reads_along_other_axes(definitions) if load.tensor not in op.pairwise
        ]
        self.broadcast = {load.tensor for load, _ in reads}
        self.along_vectors = {
            load.tensor
            for load, widest in reads
            if load.free < widest.free
            and load.subscripts[-1:] == widest.subscripts[-1:]
            and widest.tensor not in op.pairwise
        }
        self.taps = reduce(or_, (_taps(*each.expressions) for each in definitions), Counter[str]())

    def is_too_dear(self, stage: Definition) -> bool:
        """For a pointwise stage, with all that it reads inlined."""
        name = stage.name
        if (
            name in self.in_windows
            and _own_instructions(stage) * min(self.in_windows[name], _MANY_TAPS) > _MOST_REPEATED
        ):
            return True
        if name in self.in_products and _mixes_shapes(stage):
            return True
        if name in self.broadcast and instructions.of_floats(stage.value) > _MOST_BROADCAST:
            return True
        if name in self.along_vectors and _own_instructions(stage) > _MOST_FOR_EACH:
            return True
        # Inlining every stencil of a chain into the next would multiply their taps.
        own_taps = max(_taps(stage.value).values(), default=0) if self.taps[name] > 1 else 0
        return own_taps > 1 and own_taps * self.taps[name] > _MOST_STENCIL_READS


def _read_in_windows(*roots: Expr) -> dict[str, int]:
    """The tensors that are, each with its window's taps as far as literals give them."""
    found = {}
    for load in (each for each in find(Load, *roots) if len(each.free) > len(each.subscripts)):
        extents = [index.extent for at in load.subscripts if len(at.free) > 1 for index in at.free]
        found[load.tensor] = max(math.prod(int(each.value) for each in extents if isinstance(each, Const)), _FEW_TAPS)
    return found


def _own_instructions(stage: Definition) -> int:
    """The special functions and further reads for each element."""
    own = (node for node in find(Apply, stage.value) if node.free == set(stage.indices))
    reads = sum(load.free == set(stage.indices) for load in find(Load, stage.value))
    return instructions.of_special_functions(own) + _READ * max(reads - 1, 0)


def _reads_along_other_axes(definitions: Sequence[Definition]) -> Iterator[tuple[Load, Load]]:
    """Those in which one element serves a whole long axis, each with the read beside it that has the most axes."""
    for each in definitions:
        for root in (each.value, *find(Reduce, each.value)):
            axes, loads = {*root.free, *root.indices} if isinstance(root, Reduce) else root.free, find(Load, root)
            widest = max(loads, key=lambda load: len(load.free), default=each.element)
            yield from ((load, widest) for load in loads if not all(map(is_tiny, axes - load.free)))


def _mixes_shapes(definition: Definition) -> bool:
    """Whether it reads whole tensors at different places, so that none has the shape for a copy of it as a factor."""
    whole = [load for load in find(Load, definition.value) if load.free == set(definition.indices)]
    return len({load.tensor for load in whole}) > 1 and len({load.subscripts for load in whole}) > 1


def _taps(*exprs: Expr) -> Counter[str]:
    """At how many places each tensor is read. The items along a tiny axis count as one."""
    loads = find(Load, *(rewrite(expr, unroll_tiny) for expr in exprs))
    places = {(load.tensor, *(each for each in load.subscripts if each.free)): load.tensor for load in loads}
    return Counter(places.values())
