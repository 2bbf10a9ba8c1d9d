"""Turns specs into jobs, spreads them over the cores, and gathers their results."""

import math
import shlex
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TypeAlias

from codegen.checker.against import load_function
from codegen.checker.batches import Lost, run_batches
from codegen.checker.cases import Case, made_up_cases, workload_case
from codegen.checker.expected import Verdict
from codegen.checker.jobs import Job, Outcome, Subject, run_job
from codegen.checker.report import Options, Report, Result
from codegen.errors import CallError
from codegen.host.cores import usable_cores
from codegen.ir.dtypes import FLOATS
from codegen.ir.spec import Spec
from codegen.runtime.executors import driver, support, webgpu
from codegen.schedule.targets import TARGETS

ARCHITECTURES = {"triton": ("sm_90", "gfx942"), "cuda": ("sm_90",)}
INTERPRETER_SHRINK = 16  # Triton's interpreter is far slower than compiled code, so it gets smaller cases
PATIENCE = 600  # seconds after which a made-up case is taken to hang
LARGEST_FOR_DIFFERENCES = 2**20  # elements; among more, some always lie within a step of a kink

Progress: TypeAlias = Callable[[int, int, str, Sequence[Result] | None], None]


def check(specs: Sequence[Spec], options: Options | None = None, progress: Progress | None = None) -> Report:
    """`progress` gets the number of results so far, their final number, a spec's name, and its results once all are in.

    Workers are spawned, so a script that calls this needs the usual `if __name__ == "__main__"`.
    """
    options = options or Options()
    places = {target: _place(target, options) for target in options.targets}
    card = " and ".join(dict.fromkeys(name for _, name in places.values())) or _place(None, options)[1]
    # A function to compare with takes PyTorch tensors, so it cannot follow a shader to its adapter.
    only_shaders = bool(places) and all(TARGETS[target].is_shader for target in places)
    devices: dict[str | None, int | None] = {None: None if only_shaders else _place(None, options)[0]}
    devices.update((target, number) for target, (number, _) in places.items())
    if options.against:
        load_function(options.against)
    revision = uuid.uuid4().hex
    names = {spec.path: spec.name for spec in specs}
    kinds = {each: _kind_of_cases(each, device, options) for each, device in devices.items()}
    on_card = [target for target in ARCHITECTURES if devices.get(target) is not None]
    native = {(driver.Gpu(0).architecture, target) for target in on_card}
    results: list[Result] = []
    jobs: list[Job] = []
    for spec in specs:
        for kind in dict.fromkeys(kinds.values()):
            cases, needs = _cases(spec, options, *kind)
            results += [Result(spec.name, "-", "cases", None, "failed", need) for need in needs if kind == kinds[None]]
            for case in cases:
                subject = Subject(spec.path, revision, case.name, *kind, options.seed, case)
                checks = [each for each in _checks(spec, case, options) if kinds[each[1]] == kind]
                # What runs on this card has compiled for it. A .cu's templates run only where there is nvcc.
                checks = [c for c in checks if c not in native or (c[1] == "cuda" and "general" in case.checks)]
                jobs += [Job(subject, *each, devices[each[1]], options.against or "") for each in checks]
    if options.case and not jobs:
        known = dict.fromkeys(case.name for spec in specs for case in made_up_cases(spec, options.dtype)[0])
        raise CallError(f"there is no case named {options.case}; there are {', '.join(known)}")

    found: dict[Job, Result] = {}
    pending = Counter(names[job.subject.path] for job in jobs)
    for job, answer in _run(jobs, options):
        outcome = Outcome(Verdict("failed", answer.reason)) if isinstance(answer, Lost) else answer
        found[job] = Result(
            name := names[job.subject.path],
            job.subject.name,
            job.check,
            job.target,
            arguments=str(job.subject.case),
            command=_command(job, options),
            seconds=outcome.seconds,
            **asdict(outcome.verdict),
        )
        pending[name] -= 1
        if progress:
            own = None if pending[name] else [each for each in (*results, *found.values()) if each.spec == name]
            progress(len(found), len(jobs), name, own)
    return Report(card, (*results, *(found[job] for job in jobs)))


def _place(target: str | None, options: Options) -> tuple[int | None, str]:
    """The number of the GPU, or None, and its name."""
    is_shader = target is not None and TARGETS[target].is_shader
    if options.device is None:
        use_gpu = support(str(target))["run"] is None if is_shader else driver.device_count() > 0
    else:
        use_gpu = options.device == "gpu"
    if not use_gpu:
        return None, "CPU (emulated)"
    return 0, (webgpu.require_gpu() if is_shader else driver.Gpu(0)).name


def _kind_of_cases(target: str | None, device: int | None, options: Options) -> tuple[int, str | None, bool]:
    """By how much they shrink, their float type if a target has only one, and whether they are emulated."""
    floats = [dtype for dtype in FLOATS if target is None or dtype in TARGETS[target].dtypes]
    interpreted = target is not None and TARGETS[target].is_interpreted and device is None and not options.workload
    return (
        INTERPRETER_SHRINK if interpreted else 1,
        options.dtype or (None if floats[1:] else floats[0]),
        device is None,
    )


def _cases(
    spec: Spec, options: Options, shrink: int, dtype: str | None, emulated: bool
) -> tuple[list[Case], list[str]]:
    if options.workload:
        return [workload_case(spec, options.workload, dtype)], []
    cases, needs = made_up_cases(spec, dtype, shrink, emulated)
    return ([case for case in cases if case.name == options.case], []) if options.case else (cases, needs)


def _checks(spec: Spec, case: Case, options: Options) -> Iterator[tuple[str, str | None]]:
    op = case.bind(spec).op
    if op.differentiable and "gradient" in case.checks:
        if sum(math.prod(view.shape) for view in case.inputs.values()) <= LARGEST_FOR_DIFFERENCES:
            yield "finite differences", None
        if op.written_backward:
            yield "written backward", None
    if options.against and "against" in case.checks:
        yield "against", None
    if options.targets:
        yield "numpy", None
    for target in options.targets:
        yield "load", target
        if "built" in case.checks:
            yield "built", target
        yield from ((each, target) for each in ARCHITECTURES.get(target, ()) if each in case.checks)


def _run(jobs: Sequence[Job], options: Options) -> Iterator[tuple[Job, Outcome | Lost]]:
    if options.workers == 0:
        return ((job, run_job(job)) for job in jobs)
    # Made-up cases are dear to compile, so those that share kernels stay together. A workload's reference is dearer.
    batches: dict[object, list[Job]] = {}
    turns = {path: turn for turn, path in enumerate(dict.fromkeys(job.subject.path for job in jobs))}
    for job in sorted(jobs, key=lambda job: (turns[job.subject.path], job.check != "built")):
        by_file = _shares_a_file(job) and not options.workload
        batches.setdefault((job.subject.path, job.target if by_file else str(job.subject.case)), []).append(job)
    # A long batch that started last would leave the other cores idle.
    ordered = sorted(batches.values(), key=lambda batch: (turns[batch[0].subject.path], -_weight(batch)))
    patience = math.inf if options.workload else PATIENCE
    workers = options.workers or usable_cores()
    small = not options.workload
    return run_batches(run_job, ordered, workers, patience, lambda outcome: outcome.spoiled, small, _spec_of)


def _spec_of(batch: Sequence[Job]) -> Path:
    return batch[0].subject.path


def _shares_a_file(job: Job) -> bool:
    """On a GPU a Triton file compiles at each call, so its cases gain little from one process."""
    return job.check == "built" and (job.target != "triton" or job.device is None)


def _weight(batch: Sequence[Job]) -> float:
    """Roughly how long it takes: building a file is dearest, then compiling for a GPU, then a large case."""
    elements = sum(math.prod(view.shape) for view in batch[0].subject.case.inputs.values())
    compiles = sum(job.check in ("built", *ARCHITECTURES.get(job.target or "", ())) for job in batch)
    return math.inf if _shares_a_file(batch[0]) else compiles + elements / 2**16


def _command(job: Job, options: Options) -> str:
    words = ["codegen", "test", str(job.subject.path), *options.flags]
    flags = {
        "--case": None if options.workload else job.subject.name,
        "--target": job.target,
        "--device": "cpu" if job.device is None else "gpu",
        "--dtype": options.dtype,
        "--seed": options.seed,
        "--against": job.check == "against" and job.against,
    }
    return shlex.join([*words, *(word for flag, value in flags.items() if value for word in (flag, str(value)))])
