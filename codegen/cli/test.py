"""`codegen test`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import click

from codegen.checker import Options, Report, Result, check
from codegen.cli.reporting import finish, json_option, progress, table
from codegen.cli.selecting import Selection, against_option, any_target_option, takes_specs
from codegen.ir.spec import Spec


@click.command()
@takes_specs
@any_target_option
@click.option("--device", type=click.Choice(["gpu", "cpu"]), help="By default the GPU, if there is one.")
@against_option
@click.option("--case", metavar="NAME", help="Run only this case.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Of the random inputs.")
@json_option
def test(
    specs: list[Spec],
    selection: Selection,
    targets: tuple[str, ...],
    device: str | None,
    against: str | None,
    case: str | None,
    seed: int,
    as_json: bool,
) -> None:
    runs = list(_runs(specs, selection, Options(targets, device, case=case, against=against, seed=seed)))
    with progress() as advance:

        def show(done: int, total: int, name: str, results: Sequence[Result] | None) -> None:
            advance(f"{name}: {_tally(results)}" if results else name, done, total, milestone=bool(results))

        reports = [check(*run, show) for run in runs]
    report = Report(reports[0].device, tuple(result for each in reports for result in each.results))
    document = {**asdict(report), "passed": report.passed, "counts": report.counts, "unchecked": report.unchecked}
    finish(as_json, document, _summary(report), report.passed)


def _runs(specs: list[Spec], selection: Selection, options: Options) -> Iterator[tuple[list[Spec], Options]]:
    """The arguments of each call of `check`: one for each dtype, or one for each workload that the selection picks."""
    if not (selection.names or selection.settings):
        yield from ((specs, replace(options, dtype=dtype)) for dtype in selection.dtypes or [None])
        return
    for spec in specs:
        for each in selection.workloads(spec):
            flags = Selection((each.name,) if selection.names else (), selection.settings, ()).words
            yield [spec], replace(options, workload=each, dtype=each.dtype, flags=tuple(flags))


def _tally(results: Sequence[Result]) -> str:
    counts = Counter(result.status for result in results)
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) or "-"


def _summary(report: Report) -> str:
    specs = list(dict.fromkeys(result.spec for result in report.results))
    targets = sorted({result.target for result in report.results}, key=lambda target: target or "")
    rows = [["spec", *(target or "formula" for target in targets)]]
    rows += [
        [s, *(_tally([r for r in report.results if (r.spec, r.target) == (s, t)]) for t in targets)] for s in specs
    ]
    skipped = Counter(result.detail for result in report.results if result.status == "skipped")
    notes = [f"skipped {count}: {reason}" for reason, count in skipped.items()]
    notes += [f"not checked: no {what} check of {spec} could compare an element" for spec, what in report.unchecked]
    closing = f"{'passed' if report.passed else 'FAILED'} on {report.device}: {_tally(report.results)}"
    return "\n\n".join([*map(str, report.failures), table(rows), "\n".join([*notes, closing])])
