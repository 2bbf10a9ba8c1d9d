"""The calls that are timed: the workloads of the specs in specs/, and a gradient penalty through attention."""

from pathlib import Path

from benchmarks.rows import SPECS, Row
from codegen.frontend import read_spec
from codegen.ir.spec import Workload
from codegen.tuner.jobs import Job

PATHS = sorted(Path(__file__).with_name("specs").glob("*.yaml"))
PAIR = ("written", "converted")
CONTENDERS = (*PAIR, "penalty")
LENGTHS, TINY_LENGTHS = (2048, 4096, 8192), (8, 16)
CHECKED = (LENGTHS[0], TINY_LENGTHS[0])  # plain PyTorch holds many arrays of length x length


def contenders_of(row: Row) -> tuple[str, ...]:
    return PAIR if row.family == "pairs" else ("penalty",)


def rows(tiny: bool) -> list[Row]:
    found = []
    for path in PATHS:
        spec = read_spec(path)
        found.append(
            Row("pairs", path.stem, path.stem, Job(path, spec.tests["tiny"] if tiny else spec.workloads["model"]))
        )
    width, dtype = (8, "float32") if tiny else (64, "bfloat16")
    for length in TINY_LENGTHS if tiny else LENGTHS:
        sizes = {"B": 1, "H": 8, "KH": 2, "T": length, "S": length, "D": width, "E": width}
        job = Job(SPECS / "attention.yaml", Workload("penalty", sizes, {"causal": True}, dtype))
        found.append(Row("penalty", "attention", f"penalty-{length}", job))
    return found
