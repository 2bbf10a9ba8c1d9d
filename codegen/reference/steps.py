"""The order in which the steps of a recurrence are taken."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from codegen.ir.nodes import Expr, Index
from codegen.ir.op import Definition, blocks_of
from codegen.ir.recurrences import Block, reads_within, steps_back

# A definition with the step of each loop around it: a number, or for the last two perhaps arrays of the same length.
Turn: TypeAlias = tuple[Definition, Mapping[Index, Any]]
Sizes: TypeAlias = Callable[[Sequence[Expr]], tuple[int, ...]]


def turns(block: Block, sizes: Sizes) -> Iterator[Turn]:
    """Each definition at each step, in an order in which it can be computed. A block without loops has one turn."""
    return _Walk(block, 0, sizes).turns(())


class _Walk:
    """The loop at one depth, and all within it."""

    def __init__(self, block: Block, depth: int, sizes: Sizes) -> None:
        self.block, self.steps = block, [each.steps for each in block]
        self.skew = _skew(block, depth)
        loops = slice(depth, depth + (2 if self.skew else 1))
        counts = sizes([index.extent for index in self.steps[0][loops]])
        self.spans = [range(n)[:: -1 if x.reverse else 1] for n, x in zip(counts, block[0].loops[loops], strict=True)]
        self.inner = [_Walk(each, depth + 1, sizes) for each in blocks_of(block, depth + 1) if len(self.spans) == 1]

    def turns(self, taken: tuple[Any, ...]) -> Iterator[Turn]:
        if self.inner:
            for step in self.spans[0]:
                for each in self.inner:
                    yield from each.turns((*taken, step))
            return
        for front in _fronts(self.spans[0], self.spans[1], self.skew) if self.skew else [()]:
            for definition, indices in zip(self.block, self.steps, strict=True):
                yield definition, dict(zip(indices, (*taken, *front), strict=True))


def _skew(block: Block, depth: int) -> int:
    """For two innermost loops: a number such that the steps with the same `skew * i + j` read only those with less.

    It is 0 unless every read goes back by fixed numbers of steps.
    """
    if any(len(each.loops) != depth + 2 or each.loops != block[0].loops for each in block):
        return 0
    skew = 1
    for read in reads_within(block):
        outer, inner = steps_back(*read, depth), steps_back(*read, depth + 1)
        if outer is None or inner is None or (outer, inner) < (0, 0):
            return 0
        skew = max(skew, -inner // outer + 1) if outer else skew
    return skew


def _fronts(outer: range, inner: range, skew: int) -> Iterator[tuple[Any, Any]]:
    """The wavefronts of two loops in order, each as an array of outer steps and one of inner steps."""
    rows, columns = np.array(outer), np.array(inner)
    for front in range(skew * (len(outer) - 1) + len(inner)):
        i = np.arange(max((front - len(inner)) // skew + 1, 0), min(front // skew + 1, len(outer)))
        if i.size:
            yield rows[i], columns[front - skew * i]
