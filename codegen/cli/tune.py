"""`codegen tune`."""

import importlib.util
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from codegen.cli.reporting import finish, json_option, progress, table
from codegen.cli.selecting import Selection, takes_specs, target_option
from codegen.errors import UnavailableError
from codegen.ir.spec import Spec
from codegen.runtime.executors import driver, install, support
from codegen.schedule.search.tuned import schedule_to_json, tuned_path
from codegen.tuner.jobs import Job
from codegen.tuner.pools import local_pools, ray_pools, visible_gpus
from codegen.tuner.trials import Outcome
from codegen.tuner.tuning import SECONDS_PER_JOB, Settings, Tuning, tasks_of
from codegen.tuner.tuning import tune as tune_jobs
from codegen.tuner.worker_api import WorkerApi


@click.command()
@takes_specs
@target_option
@click.option(
    "--budget",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help=f"For the whole command; by default {SECONDS_PER_JOB:g} a workload.",
)
@click.option("--log", type=click.Path(dir_okay=False, path_type=Path), help="Append every trial, as a line of JSON.")
@click.option("--ray", "address", metavar="ADDRESS", help="Spread the workloads over the GPUs of a Ray cluster.")
@json_option
def tune(
    specs: list[Spec],
    selection: Selection,
    targets: tuple[str, ...],
    budget: float | None,
    log: Path | None,
    address: str | None,
    as_json: bool,
) -> None:
    if budget is not None and math.isnan(budget):
        raise click.BadParameter("nan is not a number of seconds", param_hint="--budget")
    run_tuner(selection.jobs(specs), Settings(targets, budget, log), address, as_json)


def open_api(targets: Sequence[str]) -> tuple[WorkerApi, list[str]]:
    """A WorkerApi, and this machine's GPUs. If it cannot time the targets, this raises before any work starts."""
    for target in targets:
        if lack := support(target)["run"]:
            raise UnavailableError(f"nothing was timed, since the {target} target cannot run on a GPU here: {lack}")
    if not importlib.util.find_spec("torch"):
        raise UnavailableError(f"timing needs PyTorch, with CUDA: {install.command('torch')}")
    return WorkerApi(), visible_gpus(driver.device_count())


def run_tuner(jobs: Sequence[Job], settings: Settings, address: str | None = None, as_json: bool = False) -> None:
    api, gpus = (WorkerApi(), []) if address else open_api(settings.targets)
    if settings.log:
        settings.log.touch()
    pools = ray_pools(address, api.open_card) if address else local_pools(gpus, api.open_card)
    done: list[Outcome] = []
    total = sum(len(tasks_of(job, settings.targets)) for job in jobs)
    with pools as opened, progress() as advance:

        def note(outcome: Outcome) -> None:
            done.append(outcome)
            advance(f"{outcome.task}: done", len(done), milestone=True)

        advance("starting the workers", 0, total)
        tuning = tune_jobs(
            jobs, opened, api, settings, lambda task, best: advance(f"{task}: {best:.1f} µs", len(done)), note
        )
    results = [_describe(outcome, tuning) for outcome in tuning.outcomes]
    document = {"limit_bytes_per_second": tuning.limits, "results": results}
    finish(as_json, document, _summary(tuning, results), all(outcome.entry for outcome in tuning.outcomes))


def _describe(outcome: Outcome, tuning: Tuning) -> dict[str, Any]:
    task, entry = outcome.task, outcome.entry
    result = {**task.job.description, "target": task.target, "stage": task.stage, "trials": dict(outcome.trials)}
    result |= {"finished": outcome.finished, "note": outcome.note}
    if entry:
        limit = outcome.fewest_bytes / tuning.limits.get(entry.card, math.nan) * 1e6
        result |= {"default": entry.default_microseconds, "tuned": entry.microseconds, "limit": limit}
        result |= {"card": entry.card, "schedule": schedule_to_json(entry.schedule)}
        result |= {"file": tuned_path(task.job.call.spec)}
    return result


def _summary(tuning: Tuning, results: Sequence[dict[str, Any]]) -> str:
    rows = [["µs", "default", "tuned", "limit", "trials"]]
    for outcome, result in zip(tuning.outcomes, results, strict=True):
        times = [f"{result[name]:.1f}" if name in result else "-" for name in ("default", "tuned", "limit")]
        trials = ", ".join(f"{count} {status}" for status, count in outcome.trials)
        rows.append([str(outcome.task), *times, trials + " *" * bool(outcome.entry and not outcome.finished)])
    notes = [f"{outcome.task}: {outcome.note}" for outcome in tuning.outcomes if outcome.note]
    if any(outcome.entry and not outcome.finished for outcome in tuning.outcomes):
        notes.append("* The budget ended this search. The same command goes on from there.")
    notes += [f"written: {path}" for path in dict.fromkeys(each["file"] for each in results if "file" in each)]
    return "\n".join([table(rows), *notes])
