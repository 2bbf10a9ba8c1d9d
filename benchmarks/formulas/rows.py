"""The calls that are timed: the workloads of the specs in specs/, and of some shipped specs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.rows import SPECS, Row
from codegen.frontend import read_spec
from codegen.ir.spec import Workload
from codegen.tuner.jobs import Job

PATHS = sorted(Path(__file__).with_name("specs").glob("*/*.yaml"))
FAMILIES = ("products", "any", "steps", "models")
OURS = ("load", "file", "triton", "cuda", "c-api")
PEERS = ("eager", "compile")
CONTENDERS = (*OURS, *PEERS)
# Each op's peers. Where its twin is a loop in Python, "eager" is a library's kernel.
STEPS = {
    "linear_recurrence": ("eager",),
    "selective_scan": (),
    "cumsum": PEERS,
    "top_k_router": PEERS,
    "ctc_loss": ("eager",),
    "nms": ("eager",),
    "sort": ("eager",),
}
SHIPPED = [SPECS / f"{op}.yaml" for op in STEPS if op != "sort"]
_PRODUCTS = "linear_cross_entropy gated_linear expert_linear int4_linear fp8_linear conv_transpose2d conv3d"
SHIPPED += [SPECS / f"{op}.yaml" for op in _PRODUCTS.split()]
YOLO = SPECS / "yolo_loss.yaml"
SHORTENED = ("linear_recurrence-time_middle", "selective_scan-mamba", "cumsum-long_rows")
SHORT = "-short"  # ends the case of such a row at a tenth of its length


def contenders_of(row: Row) -> tuple[str, ...]:
    return (*OURS, *STEPS.get(row.op, PEERS))


def _family(path: Path) -> str:
    if path == YOLO:
        return "models"
    if path.stem in STEPS:
        return "steps"
    return "products" if path.parent.name == "products" or path.parent == SPECS else "any"


def row_of(path: Path, workload: Workload, gradients: bool = True) -> Row:
    case = path.stem if workload.name == "model" else f"{path.stem}-{workload.name}"
    return Row(_family(path), path.stem, case, Job(path, workload, gradients))


def _shortened(row: Row) -> Row:
    """The length stays a multiple of 16, so that both rows are aligned alike."""
    workload, length = row.job.workload, 16 * round(row.job.call.symbols["T"] / 160)
    return row_of(row.job.path, replace(workload, name=workload.name + SHORT, sizes={**workload.sizes, "T": length}))


def rows_of(path: Path) -> Iterator[Row]:
    spec = read_spec(path)
    trains = bool(spec.op({}).differentiable) and path.stem != "int4_linear"
    for workload in spec.workloads.values():
        yield (row := row_of(path, workload, trains))
        if row.case in SHORTENED:
            yield _shortened(row)


def _rows() -> Iterator[Row]:
    linear = SPECS / "linear.yaml"
    yield row_of(linear, Workload("model", {"B": (8192,), "K": 4096, "N": 4096}, dtype="bfloat16"))
    yield row_of(linear, Workload("rows16", {"B": (16,), "K": 4096, "N": 14336}, dtype="bfloat16"), False)
    for path in (*SHIPPED, YOLO, *PATHS):
        yield from rows_of(path)


def rows() -> dict[str, Row]:
    """By case."""
    return {row.case: row for row in sorted(_rows(), key=lambda row: FAMILIES.index(row.family))}
