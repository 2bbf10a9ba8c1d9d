"""One check of one case, as a worker process runs it."""

import functools
import time
import traceback
from collections import deque
from dataclasses import dataclass, field, replace
from pathlib import Path

from codegen.checker import routes
from codegen.checker.against import check_function
from codegen.checker.cases import Case
from codegen.checker.expected import Verdict, gradient_of
from codegen.checker.gradients import finite_differences, written_against_derived
from codegen.checker.numpy_target import run_numpy
from codegen.checker.trial import Trial, prepare
from codegen.errors import CallError, SpecError, UnavailableError
from codegen.frontend import read_spec
from codegen.ir.spec import Spec
from codegen.runtime.executors import KernelFault
from codegen.schedule.targets import UnsupportedError


@dataclass(frozen=True)
class Subject:
    """What one trial is made from. Jobs in a row that have the same case share the reference's results."""

    path: Path
    revision: str  # tells this run from others in the same process, between which the file may have changed
    name: str
    shrink: int
    dtype: str | None
    emulated: bool
    seed: int
    case: Case = field(compare=False)


@dataclass(frozen=True)
class Job:
    subject: Subject
    check: str
    target: str | None = None
    device: int | None = None
    against: str = ""


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    seconds: float = 0.0
    spoiled: bool = False  # after a kernel's fault, a process cannot use its GPU again


@functools.lru_cache(maxsize=64)
def _spec(path: Path, revision: str) -> Spec:
    return read_spec(path)


_latest: deque[tuple[object, Trial]] = deque(maxlen=1)


def _trial(subject: Subject) -> Trial:
    """A case that does not shrink is the same for every target, so it is known by what it holds."""
    key = subject.path, subject.revision, subject.seed, subject.case
    for known, trial in list(_latest):
        if known == key:
            return trial
    trial = prepare(_spec(subject.path, subject.revision), subject.case, subject.seed)
    _latest.append((key, trial))
    return trial


def _verdict(job: Job) -> Verdict:
    trial = _trial(job.subject)
    if job.check == "finite differences":
        return finite_differences(trial.call, trial.drawn, gradient_of(trial.call.op, True), job.subject.seed)
    if job.check == "written backward":
        return written_against_derived(trial.call, trial.drawn)
    verdict = _run(job, trial)
    if verdict.status == "failed" and trial.case != job.subject.case:
        verdict = replace(verdict, detail=f"{verdict.detail}\nthe case was shortened to:\n{trial.case}\nfrom:")
    # Every draw left most of a result in doubt, so the case would pass whatever the kernel did.
    return replace(verdict, status="failed") if verdict.status == "skipped" and verdict.excluded else verdict


def _run(job: Job, trial: Trial) -> Verdict:
    if job.check == "against":
        return check_function(job.against, replace(trial, arrays=trial.drawn), job.device)
    if job.check == "numpy":
        return run_numpy(trial)
    assert job.target
    if job.check == "load":
        return routes.run_loaded(trial, job.target, job.device)
    if job.check == "built":
        return routes.run_built(trial, job.target, job.device)
    return routes.compile_only(trial, job.target, job.check)


def run_job(job: Job) -> Outcome:
    start, spoiled = time.perf_counter(), False
    try:
        verdict = _verdict(job)
    except (UnavailableError, UnsupportedError) as error:
        verdict = Verdict("skipped", str(error))
    except (CallError, SpecError) as error:
        verdict = Verdict("failed", f"the case was refused: {error}")
    except Exception as error:
        detail = str(error) if isinstance(error, KernelFault) else traceback.format_exc(limit=-6)
        verdict, spoiled = Verdict("failed", detail), job.device is not None
    return Outcome(verdict, time.perf_counter() - start, spoiled)
