"""`codegen bench`."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

import codegen
from codegen.checker import load_function, params_for
from codegen.cli import tune
from codegen.cli.reporting import finish, json_option, progress, table
from codegen.cli.selecting import Selection, against_option, takes_specs, target_option
from codegen.errors import CallError, UnavailableError
from codegen.ir.spec import Spec
from codegen.runtime.workers import describe
from codegen.tuner.card import Card
from codegen.tuner.jobs import Job

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@click.command()
@takes_specs
@target_option
@against_option
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Also draw a chart: .png, .svg or .pdf.")
@json_option
def bench(
    specs: list[Spec],
    selection: Selection,
    targets: tuple[str, ...],
    against: str | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    if plot and (plot.suffix.lower() not in PLOT_SUFFIXES or not plot.parent.is_dir()):
        message = f"it takes a {', '.join(PLOT_SUFFIXES)} file in a folder that exists"
        raise click.BadParameter(message, param_hint="--plot")
    if plot and not importlib.util.find_spec("matplotlib"):
        raise UnavailableError("--plot needs Matplotlib: pip install matplotlib")
    jobs = selection.jobs(specs)
    results: list[dict[str, Any]] = []
    with progress() as advance:
        if against:
            load_function(against)
        api, _ = tune.open_api(targets)
        card, limit = api.open_card(), api.limit(targets)
        for done, job in enumerate(jobs):
            advance(str(job), done, len(jobs), milestone=True)
            results += _time_job(card, job, targets, against, limit)
            card.release()
    if plot:
        from codegen.cli.plot import draw

        draw(results, card.name, plot)
    document = {"card": card.name, "limit_bytes_per_second": limit, "results": results}
    heading = f"{card.name}: a streaming kernel reaches {limit / 1e9:.0f} GB/s"
    finish(as_json, document, f"{heading}\n{_summary(results)}", not any(each["problem"] for each in results))


def _time_job(
    card: Card, job: Job, targets: Sequence[str], against: str | None, limit: float
) -> Iterator[dict[str, Any]]:
    """A row of results for each target and for the user's function. Each is compared with the first target."""
    from codegen.tuner.benchmark import Benchmark

    functions: dict[str, Callable[..., Any]] = {
        target: codegen.load(job.path, target=target, emulate=card.number is None) for target in targets
    }
    if against:
        functions[against] = _with_own_params(against, job)
    benchmark = Benchmark(card, job)
    expected = benchmark.results(functions[targets[0]])
    for name, function in functions.items():
        about = {**job.description, "contender": name}
        try:
            error, times = benchmark.error(function, expected), benchmark.time(function)
        except Exception as raised:
            if name != against:
                raise
            yield {**about, "problem": f"raised {describe(raised)}"}
            continue
        problem = f"differs from {targets[0]} by a relative {error:.2g}" if error > benchmark.tolerance else ""
        result = {**about, "problem": problem, "error": error, "both": times.both, "peak_bytes": times.peak_bytes}
        for stage, time in (("forward", times.forward), ("backward", times.backward)):
            if time is not None:
                rate = job.fewest_bytes(stage) / time * 1e6
                result[stage] = {"microseconds": time, "bytes_per_second": rate, "share_of_limit": rate / limit}
        yield result


def _with_own_params(reference: str, job: Job) -> Callable[..., Any]:
    """The user's function, called with only the params that it takes. Any other must be at its default."""
    function = load_function(reference)
    taken, missing = params_for(function, job.call)
    if missing:
        raise CallError(f"{reference} takes no {missing[0]}, which the workload {job.workload.name} sets")
    return lambda *inputs, **params: function(*inputs, **{name: params[name] for name in params if name in taken})


def _summary(results: Sequence[dict[str, Any]]) -> str:
    def figures(stage: dict[str, float] | None) -> list[str]:
        if not stage:
            return ["-"] * 3
        rate, share = stage["bytes_per_second"] / 1e9, stage["share_of_limit"]
        return [f"{stage['microseconds']:.1f}", f"{rate:.0f}", f"{share:.0%}"]

    rows = [["", "forward µs", "GB/s", "of limit", "backward µs", "GB/s", "of limit", "both µs", ""]]
    for each in results:
        title = " ".join(each[key] for key in ("op", "workload", "dtype", "contender"))
        both = f"{each['both']:.1f}" if "both" in each else "-"
        rows.append([title, *figures(each.get("forward")), *figures(each.get("backward")), both, each["problem"]])
    return table(rows)
