"""The speed targets, each judged from a run's rows."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from benchmarks.rows import OURS, PEERS, SHORT, UNTUNED, Row, all_rows, kind_of_call

Results: TypeAlias = Mapping[str, Mapping[str, Any]]  # by row name

LARGE_BYTES = 80e6


class FileKind(NamedTuple):
    """A generated file on some of the rows, and the shares of `codegen.load`'s speed that it needs there."""

    title: str
    target: str
    calls: str | None  # as `kind_of_call` names them, or None for all
    needed: tuple[float, float] | None  # the geometric mean and the least


FILE_KINDS = (
    FileKind("Triton file", "triton", None, (0.95, 0.7)),
    FileKind("CUDA file, on a workload of its spec", "cuda", "workload", (0.95, 0.85)),
    FileKind("CUDA file, on other dense calls", "cuda", "dense", (0.6, 0.25)),
    FileKind("CUDA file, on other strides", "cuda", "strided", None),
)


@dataclass(frozen=True)
class Measured:
    """A row, and what a run has of it. Whatever it lacks is NaN."""

    row: Row
    result: Mapping[str, Any]

    def cell(self, contender: str) -> Mapping[str, Any]:
        found: Mapping[str, Any] = self.result.get("contenders", {}).get(contender, {})
        return found

    def time(self, contender: str, stage: str = "both") -> float:
        """A wrong result of ours has no time. A peer's stands, since PyTorch may sum in 16 bits."""
        cell = self.cell(contender)
        return float(cell.get(stage) or math.nan) if contender in PEERS or cell.get("correct") else math.nan

    def fastest(self, contenders: Sequence[str], stage: str = "both") -> float:
        return min(_known([self.time(name, stage) for name in contenders]), default=math.nan)

    def share(self, contender: str, stage: str) -> float:
        """Of the limit."""
        return float(self.result.get("limit", {}).get(stage, math.nan)) / self.time(contender, stage)

    def speedup(self, ours: Sequence[str]) -> float:
        return self.fastest(PEERS) / self.fastest(ours)

    def file_share(self, target: str) -> float:
        """Of the speed of `codegen.load` on the same target."""
        return self.time(target) / self.time(f"file-{target}")

    @property
    def has_all_peers(self) -> bool:
        return not any(math.isnan(self.time(name)) for name in self.row.contenders if name in PEERS)


def measured(results: Results, family: str) -> list[Measured]:
    return [Measured(row, results.get(row.name, {})) for row in all_rows() if row.family == family]


def _known(values: Sequence[float]) -> list[float]:
    return [value for value in values if not math.isnan(value)]


def _goal(
    text: str,
    needed: float,
    values: Mapping[str, float],
    combine: Callable[[Sequence[float]], float] = min,
    complete: bool = True,
) -> Iterator[dict[str, Any]]:
    """With rows or peers missing, a target is never met: it is incomplete, or missed where one row settles that."""
    if known := _known(list(values.values())):
        value, complete = combine(known), complete and len(known) == len(values)
        below = {name: round(each, 3) for name, each in values.items() if each < needed and combine is min}
        status = "missed" if below or (complete and value < needed) else "met" if complete else "incomplete"
        yield {"target": text, "needed": needed, "reached": round(value, 3), "status": status, "below": below}


def _streaming(rows: Sequence[Measured]) -> Iterator[dict[str, Any]]:
    large = [each for each in rows if each.result.get("bytes", {}).get("forward", math.inf) >= LARGE_BYTES]
    for target, untuned in zip(OURS, UNTUNED, strict=True):
        shares: dict[float, dict[str, float]] = {0.9: {}, 0.85: {}}
        for each in large:
            for stage in each.row.stages:
                lenient = each.row.dtype != "float32" or (each.row.op.endswith("_norm") and stage == "backward")
                shares[0.85 if lenient else 0.9][f"{each.row.name} {stage}"] = each.share(target, stage)
        yield from _goal(f"streaming, {target}: least share of the limit, float32", 0.9, shares[0.9])
        yield from _goal(f"streaming, {target}: least share of the limit, 16-bit", 0.85, shares[0.85])
        speedups = {each.row.name: each.speedup([target]) for each in rows}
        complete = all(each.has_all_peers for each in rows)
        yield from _goal(f"streaming, {target}: least speed-up over the peer", 0.97, speedups, complete=complete)
        kept = {f"{e.row.name} {s}": e.time(target, s) / e.time(untuned, s) for e in rows for s in e.row.stages}
        yield from _goal(f"streaming, {target}: least share of the tuned speed, untuned", 0.8, kept)


def over_eager(rows: Sequence[Measured], target: str, dtype: str, reduction: str, stage: str) -> dict[str, float]:
    picked = [e for e in rows if (e.row.dtype, e.row.job.workload.params["reduction"]) == (dtype, reduction)]
    return {f"{e.row.name} {stage}": e.time("eager", stage) / e.time(target, stage) for e in picked}


def _published(rows: Sequence[Measured]) -> Iterator[dict[str, Any]]:
    needs = {("none", "forward"): 3.0, ("mean", "forward"): 3.5, ("none", "backward"): 5.0, ("mean", "backward"): 5.0}
    for target in OURS:
        every: dict[str, float] = {}
        for dtype, short in SHORT.items():
            for (reduction, stage), needed in needs.items():
                every |= (values := over_eager(rows, target, dtype, reduction, stage))
                text = f"published shapes, {target}: mean speed-up over eager, {short} {reduction} {stage}"
                yield from _goal(text, needed, values, statistics.fmean)
        yield from _goal(f"published shapes, {target}: least speed-up over eager", 1.1, every)


def _family(title: str, rows: Sequence[Measured], mean: float, least: float) -> Iterator[dict[str, Any]]:
    values, complete = {e.row.name: e.speedup(OURS) for e in rows}, all(e.has_all_peers for e in rows)
    yield from _goal(f"{title}: geometric mean of the speed-ups", mean, values, statistics.geometric_mean, complete)
    yield from _goal(f"{title}: least speed-up", least, values, complete=complete)


def _detection(rows: Sequence[Measured]) -> Iterator[dict[str, Any]]:
    for each, needed in zip(rows, (2.0, 2.5, 3.0), strict=True):
        text, values = f"{each.row.op} {each.row.case}: speed-up", {each.row.name: each.speedup(OURS)}
        yield from _goal(text, needed, values, complete=each.has_all_peers)
    largest = rows[-1]
    pairs = math.prod(largest.row.job.call.symbols[size] for size in "BPG")
    room = {target: pairs / (largest.cell(target).get("peak_bytes") or math.nan) for target in OURS}
    yield from _goal(f"{largest.row.op} {largest.row.case}: one byte per pair of boxes, over peak memory", 1.0, room)


def _products(dense: Sequence[Measured], linear: Sequence[Measured]) -> Iterator[dict[str, Any]]:
    yield from _family("dense convolution", dense, 1.0, 0.6)
    for stage, title in (("forward", "forward"), ("both", "forward and backward")):
        values = {each.row.name: each.time("eager", stage) / each.fastest(OURS, stage) for each in linear}
        yield from _goal(f"linear, {title}: speed-up over cuBLAS", 0.85, values)
    halves = [each for each in (*dense, *linear) if each.row.dtype != "float32"]
    kept = {each.row.name: each.time("triton") / each.time("cuda") for each in halves}
    yield from _goal("16-bit dense convolution and linear: CUDA's least share of Triton's speed", 0.5, kept)


def _fused(rows: Sequence[Measured]) -> Iterator[dict[str, Any]]:
    values, complete = {e.row.name: e.speedup(OURS) for e in rows}, all(e.has_all_peers for e in rows)
    yield from _goal("other fused ops: least speed-up over the peer", 0.91, values, complete=complete)


def file_shares(results: Results, kind: FileKind, published: bool = False) -> dict[str, float]:
    """The published shapes are kept apart, since their number would let one op decide the mean."""
    rows = [row for row in all_rows() if (row.family == "published") == published]
    rows = [row for row in rows if kind.calls is None or kind.calls == kind_of_call(row)]
    return {row.name: Measured(row, results.get(row.name, {})).file_share(kind.target) for row in rows}


def _files(results: Results) -> Iterator[dict[str, Any]]:
    for published, kind in itertools.product((False, True), FILE_KINDS):
        if kind.needed:
            (mean, least), values = kind.needed, file_shares(results, kind, published)
            title = "published shapes, " * published + kind.title
            yield from _goal(f"{title}: geometric mean share of load's speed", mean, values, statistics.geometric_mean)
            yield from _goal(f"{title}: least share of load's speed", least, values)


def judge(results: Results) -> list[dict[str, Any]]:
    return [
        *_streaming(measured(results, "streaming")),
        *_published(measured(results, "published")),
        *_detection(measured(results, "detection")),
        *_family("resize", measured(results, "resize"), 5.0, 2.5),
        *_family("depthwise and grouped convolution", measured(results, "grouped"), 3.0, 1.5),
        *_products(measured(results, "dense"), measured(results, "linear")),
        *_fused(measured(results, "fused")),
        *_files(results),
    ]


def faults(results: Results) -> dict[str, str]:
    """The cells that failed, and those of ours whose results were wrong."""
    found = {}
    for name, result in results.items():
        for contender, cell in result["contenders"].items():
            if "failure" in cell:
                found[f"{name} {contender}"] = cell["failure"]
            elif contender not in PEERS and cell.get("correct") is False:
                found[f"{name} {contender}"] = f"wrong, with a relative error of {cell['error']:.2g}"
    return found
