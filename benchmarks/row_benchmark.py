"""The tuner's benchmark, with a row's own upstream gradients, its reference, and a shorter way for slow contenders."""

import functools
import math
from collections.abc import Iterator

import torch

from benchmarks import peers
from benchmarks.rows import Row
from codegen.host.views import axis_order, dense_strides
from codegen.tuner.arrays import relative_error
from codegen.tuner.benchmark import Benchmark, Function, Tensors, Times
from codegen.tuner.card import Card

SLOW = 1e4  # microseconds; beside that, the host's share of a call is small
REPEATED = 3e5  # a call that takes longer is timed once
MOST_WIDE_ELEMENTS = 2**30  # in one tensor; more would fill the card in float64


class RowBenchmark(Benchmark):
    def __init__(self, card: Card, row: Row, most_sets: int | None = None) -> None:
        super().__init__(card, row.job, most_sets)
        self._op = row.op
        self._first_right: Tensors | None = None
        for tensors in self._sets if row.upstream else ():
            for name in self._call.outputs:
                tensors[f"d_{name}"] = _laid_out(tensors[f"d_{name}"], row.upstream)

    @functools.cached_property
    def reference(self) -> Tensors:
        """PyTorch's results, in float64 where there is room."""
        largest = max(math.prod(view.shape) for view in (*self._call.inputs.values(), *self._call.outputs.values()))
        searching, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            return self.results(peers.reference(self._op), in_float64=largest <= MOST_WIDE_ELEMENTS)
        finally:
            torch.backends.cudnn.benchmark = searching

    def check(self, function: Function, is_ours: bool) -> float:
        """The largest relative error against the reference and, for ours, against the first of ours that was right."""
        expected = [self.reference, *([self._first_right] if is_ours and self._first_right else [])]
        found = self.results(function)
        error = max(error for each in expected for name in found for error in _errors(found[name], each[name]))
        if is_ours and error <= self.tolerance:
            self._first_right = self._first_right or found
        return error

    def time(self, function: Function) -> Times:
        """Graphs take dozens of calls, so a slow function gets the best of a few single ones."""
        first = self._sets[0]
        tensors = first | {name: first[name].clone() for name in self._call.op.inplace.values()}
        best = self._once(function, tensors)
        for _ in range(2):
            if SLOW < sum(best) < REPEATED:
                best = min(best, self._once(function, tensors), key=sum)
        if sum(best) <= SLOW:
            return super().time(function)
        peak = self._card.peak_bytes(functools.partial(self._both, function, tensors))
        return Times(best[0], best[1] if self._wanted else None, sum(best), peak)

    def _once(self, function: Function, tensors: Tensors) -> tuple[float, float]:
        """Microseconds, forward and backward."""
        outputs: dict[str, torch.Tensor] = {}
        forward = self._card.once(lambda: outputs.update(self._forward(function, tensors)))
        return forward, self._card.once(lambda: self._backward(outputs, tensors, False)) if self._wanted else 0


def _laid_out(gradient: torch.Tensor, how: str | None) -> torch.Tensor:
    """The same memory as one number that is broadcast, or with its two innermost axes swapped."""
    if how == "broadcast":
        return gradient.as_strided(gradient.shape, [0] * gradient.ndim)
    *outer, second, innermost = axis_order(gradient.shape, gradient.stride())
    return gradient.as_strided(gradient.shape, dense_strides(gradient.shape, [*outer, innermost, second]))


def _errors(found: torch.Tensor, expected: torch.Tensor) -> Iterator[float]:
    """A huge tensor goes piece by piece, since a comparison makes several float32 copies."""
    if found.shape != expected.shape or found.numel() <= MOST_WIDE_ELEMENTS:
        yield relative_error(found, expected)
    else:
        yield from map(relative_error, found.chunk(16), expected.chunk(16))
