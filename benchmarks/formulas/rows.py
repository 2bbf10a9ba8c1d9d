"""The calls that are timed: the workloads of the specs in specs/, and the shipped `linear`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import SPECS, Row
from codegen.frontend import read_spec
from codegen.ir.spec import Workload
from codegen.tuner.jobs import Job

PATHS = sorted(Path(__file__).with_name("specs").glob("*/*.yaml"))
FAMILIES = ("products", "any")
OURS = ("load", "file")
PEERS = ("eager", "compile")
CONTENDERS = (*OURS, *PEERS)


def row_of(path: Path, workload: Workload, gradients: bool = True) -> Row:
    family = "products" if path.parent.name == "products" or path.parent == SPECS else "any"
    case = path.stem if workload.name == "model" else f"{path.stem}-{workload.name}"
    return Row(family, path.stem, case, Job(path, workload, gradients))


def _rows() -> Iterator[Row]:
    linear = SPECS / "linear.yaml"
    yield row_of(linear, Workload("model", {"B": (8192,), "K": 4096, "N": 4096}, dtype="bfloat16"))
    yield row_of(linear, Workload("rows16", {"B": (16,), "K": 4096, "N": 14336}, dtype="bfloat16"), False)
    for path in PATHS:
        spec = read_spec(path)
        trains = bool(spec.op({}).differentiable) and path.stem != "int4_linear"
        yield from (row_of(path, workload, trains) for workload in spec.workloads.values())


def rows() -> dict[str, Row]:
    """By case."""
    return {row.case: row for row in sorted(_rows(), key=lambda row: FAMILIES.index(row.family))}
