"""What the checker is asked, and what it answers."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias

from codegen.ir.spec import Workload

Status: TypeAlias = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Options:
    targets: tuple[str, ...] = ("triton", "cuda")
    device: str | None = None  # "gpu" or "cpu"; None takes the GPU if there is one
    workload: Workload | None = None  # run in place of the made-up cases and the spec's tests
    dtype: str | None = None  # of the float inputs, in every case
    case: str | None = None  # run only the case of this name
    against: str | None = None  # FILE.py:FUNCTION
    seed: int = 0
    workers: int | None = None  # None: one per core; 0: none, so that all runs in this process
    flags: tuple[str, ...] = ()  # the command-line words that picked `workload`, for the command that repeats a failure


@dataclass(frozen=True)
class Result:
    """One check of one case."""

    spec: str
    case: str  # its name
    check: str  # load, built, sm_90, gfx942, numpy, finite differences, written backward, against or cases
    target: str | None  # None where no target is involved
    status: Status
    detail: str = ""  # why it failed or was skipped
    arguments: str = ""  # the case's tensors and params, one to a line
    command: str = ""  # repeats it
    compared: int = 0  # elements
    excluded: int = 0  # elements that hang on a near-tie
    worst: float = 0.0  # the largest error, as a share of its tolerance
    seconds: float = 0.0

    def __str__(self) -> str:
        title = f"{self.spec}, case {self.case}, {' '.join(filter(None, (self.target, self.check)))}: {self.status}"
        body = [self.detail, self.arguments, self.command and f"repeat with: {self.command}"]
        return "\n  ".join([title, *(line for part in body for line in part.splitlines())])


@dataclass(frozen=True)
class Report:
    device: str  # the card's name, or "CPU (emulated)"
    results: tuple[Result, ...]

    @property
    def counts(self) -> Counter[Status]:
        return Counter(result.status for result in self.results)

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    @property
    def unchecked(self) -> list[tuple[str, str]]:
        """Each spec with a target, or "against", where a check was skipped and no other had data to compare."""
        runs = [((r.spec, r.target or r.check), r) for r in self.results if r.check in ("load", "built", "against")]
        conclusive = {
            key for key, r in runs if r.status != "skipped" and r.compared and not r.case.startswith("empty-")
        }
        return sorted({key for key, result in runs if result.status == "skipped"} - conclusive)

    @property
    def passed(self) -> bool:
        """Nothing failed, and every spec was checked on every target that was asked for."""
        return bool(self.results) and not self.failures and not self.unchecked
