"""One spec of a pair. The written one is checked against PyTorch, and the converted one against the written one."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

import codegen
from benchmarks.converted import models
from benchmarks.row_benchmark import RowBenchmark
from benchmarks.rows import Row
from benchmarks.suites import Cell, kernel_times
from codegen.tuner.arrays import relative_error
from codegen.tuner.benchmark import Function, Tensors
from codegen.tuner.card import Card

# From the written spec's sizes. A module's state follows its input in the order of that spec's inputs.
SOURCES: dict[str, Callable[[Any], Any]] = {
    "llama_mlp": lambda sizes: models.LlamaMLP(sizes["D"], sizes["H"]),
    "llama_norm": lambda sizes: models.RMSNorm(sizes["D"]),
    "rotary": lambda _: models.rotary,
    "plain_attention": lambda _: models.eager_attention,
    "focal_loss": lambda _: models.focal_loss,
    "giou_loss": lambda _: models.giou_loss,
    "conv_block": lambda sizes: models.ConvBlock(sizes["C"], sizes["O"]),
}


def source(row: Row) -> Any:
    with torch.device("meta"):
        return SOURCES[row.op](row.job.workload.sizes)


def converted_text(row: Row) -> str:
    call, function = row.job.call, source(row)
    examples = [
        torch.empty_strided(view.shape, view.strides, dtype=getattr(torch, view.dtype), device="meta").requires_grad_(
            name in call.op.differentiable
        )
        for name, view in call.inputs.items()
    ]
    if isinstance(function, nn.Module):
        function.load_state_dict(dict(zip(function.state_dict(), examples[1:], strict=False)), False, assign=True)
        del examples[1:]
    return codegen.from_torch(function, *examples, **call.params)


@functools.cache
def contender(row: Row, name: str, device: str) -> Function:
    if name == "written":
        return codegen.load(row.job.path, tuned=False)
    op = codegen.loads(converted_text(row), name=f"converted_{row.op}", tuned=False)
    # A batch norm's count of batches becomes an input too, which nothing reads.
    more = [torch.zeros((), dtype=torch.int64, device=device)] * (row.op == "conv_block")
    return lambda *inputs, **params: op(*inputs, *more, **params)


class PairBenchmark(RowBenchmark):
    def __init__(self, card: Card, row: Row, most_sets: int | None = None) -> None:
        super().__init__(card, row, most_sets)
        self._source = source(row)
        for tensors in self._sets if row.op == "giou_loss" else ():
            for boxes in (tensors["box"].detach(), tensors["truth"]):
                boxes[:, 2:] += boxes[:, :2]

    @functools.cached_property
    def reference(self) -> Tensors:
        """PyTorch's results in float32."""

        def wide(*inputs: Tensor, **params: float) -> Any:
            x, *rest = (each.float() for each in inputs)
            if not isinstance(self._source, nn.Module):
                return self._source(x, *rest, **params)
            state = dict(zip(self._source.state_dict(), rest, strict=False))
            return torch.func.functional_call(self._source, state, x)

        searching, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            return self.results(wide)
        finally:
            torch.backends.cudnn.benchmark = searching

    def expected(self, row: Row, name: str) -> Tensors:
        return self.reference if name == "written" else self.results(contender(row, "written", self._card.device))


def warm(card: Card, row: Row, name: str) -> Cell:
    """What the check needs loads now too, beside the other workers."""
    benchmark = PairBenchmark(card, row, most_sets=1)
    benchmark.results(contender(row, name, card.device))
    benchmark.expected(row, name)
    return {}


def measure(card: Card, row: Row, name: str) -> Cell:
    benchmark, function = PairBenchmark(card, row), contender(row, name, card.device)
    expected = benchmark.expected(row, name)
    errors = {key: min(relative_error(each, expected[key]), 1e30) for key, each in benchmark.results(function).items()}
    del expected
    vars(benchmark).pop("reference", None)
    card.release()
    return asdict(benchmark.time(function)) | {"errors": errors, "correct": max(errors.values()) <= benchmark.tolerance}


def profile(card: Card, row: Row, name: str) -> Cell:
    benchmark = PairBenchmark(card, row, most_sets=1)
    return kernel_times(card, lambda: benchmark.results(contender(row, name, card.device)), calls=3)
