"""The calls that are timed, and who runs each."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.rows import SPECS, Row
from codegen.host.call import Call
from codegen.host.views import View
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Workload
from codegen.tuner.jobs import Job

SHIPPED = SPECS / "attention.yaml"
VARIANTS = SPECS.parent / "tests/specs/attention"
PAIRS = VARIANTS.with_name("pairs")

OURS = ("load", "file", "cuda", "c-api")
CONTENDERS = (*OURS, "flex", "cudnn", "eager", "compile")
BY_INDUCTOR = ("flex", "compile")


@dataclass(frozen=True)
class BareJob(Job):
    """A call that leaves the optional inputs out."""

    @property
    def call(self) -> Call:
        return _bare(super().call, self)

    def reads(self, stage: str) -> dict[str, View]:
        views = Job(self.path, self.workload).reads(stage)
        return {name: view for name, view in views.items() if name not in _optional(self.call)}


def _optional(call: Call) -> list[str]:
    return [tensor.name for tensor in call.op.inputs if tensor.default is not None]


@functools.lru_cache(maxsize=64)
def _bare(full: Call, job: BareJob) -> Call:
    return bind_workload(full.spec, job.workload, absent=_optional(full))


def _row(family: str, case: str, path: Path, sizes: dict[str, Any], dtype: str = "bfloat16", **params: Any) -> Row:
    return Row(family, path.stem, case, BareJob(path, Workload(case, sizes, params, dtype), family != "decoding"))


def _grouped(batch: int, heads: int, key_heads: int, length: int, width: int) -> dict[str, int]:
    return {"B": batch, "H": heads, "KH": key_heads, "T": length, "S": length, "D": width, "E": width}


ROWS = (
    _row("training", "causal-4k", SHIPPED, _grouped(2, 32, 8, 4096, 128), causal=True),
    _row("training", "causal-8k", SHIPPED, _grouped(1, 32, 8, 8192, 128), causal=True),
    _row("training", "no-mask", SHIPPED, _grouped(16, 16, 16, 1024, 64)),
    _row("training", "window-cap", VARIANTS / "capped.yaml", {"B": 1, "H": 8, "T": 8192, "D": 128}, window=1024),
    _row("training", "documents", VARIANTS / "documents.yaml", {"B": 1, "H": 16, "T": 8192, "D": 128}),
    _row("training", "bias", VARIANTS / "learned_bias.yaml", {"B": 256, "H": 8, "T": 384, "S": 384, "D": 32}),
    _row("decoding", "decoding", SHIPPED, _grouped(16, 32, 8, 8192, 128) | {"T": 1}),
    _row("long", "causal-128k", SHIPPED, _grouped(1, 2, 1, 131072, 128), causal=True),
    _row("pairs", "density", PAIRS / "kernel_density.yaml", {"N": 16384, "M": 16384, "D": 16}, "float32"),
    _row("pairs", "neighbours", PAIRS / "soft_nearest_neighbour.yaml", {"N": 16384, "D": 128}),
)


def contenders_of(row: Row) -> tuple[str, ...]:
    if row.family == "pairs":
        return (*OURS, "eager", "compile")
    if row.family == "long":
        return OURS
    return (*OURS, "flex", "cudnn") if row.job.path == SHIPPED else (*OURS, "flex")
