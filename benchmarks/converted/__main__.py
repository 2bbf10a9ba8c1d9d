"""`python -m benchmarks.converted [--rows REGEX] --out FILE`"""

import functools
from pathlib import Path

import click

from benchmarks.__main__ import FILE, SECONDS, pattern
from benchmarks.converted.report import text
from benchmarks.converted.rows import CONTENDERS, rows
from benchmarks.cpu_card import CpuCard
from codegen.cli.tune import open_api
from codegen.errors import UnavailableError
from codegen.host.cores import usable_cores
from codegen.tuner.worker_api import WorkerApi


@click.command()
@click.option("--rows", "wanted", default="", metavar="REGEX", help="Searched for in family/op/case/dtype.")
@click.option("--out", type=FILE, required=True, help="Gets the JSON.")
@click.option("--kernels", is_flag=True, help="Also list the time in each kernel.")
@click.option("--tiny", is_flag=True, help="Try the script on the CPU, at tiny sizes.")
@click.option("--deadline", type=SECONDS, default=140, show_default=True, help="Seconds.")
@click.option("--workers", type=click.IntRange(1), default=min(usable_cores(), 16), help="Processes that compile.")
def main(wanted: str, out: Path, kernels: bool, tiny: bool, deadline: float, workers: int) -> None:
    """Times converted specs beside written ones, and a gradient penalty. Fails if a result is wrong or missing."""
    known = rows(tiny)
    if not (chosen := [row for row in known if pattern(wanted).search(row.name)]):
        raise click.UsageError(f"no row matches; they are {', '.join(row.name for row in known)}")
    try:
        api = WorkerApi(CpuCard) if tiny else open_api(["triton"])[0]
    except UnavailableError as error:
        raise click.ClickException(str(error)) from error
    from benchmarks.converted.cells import SUITE
    from benchmarks.suites import run

    out.parent.mkdir(parents=True, exist_ok=True)
    say = functools.partial(click.echo, err=True)
    results = run(SUITE, chosen, CONTENDERS, out, deadline, workers, api, say, kernels)["rows"]
    click.echo(text(results))
    if not all(cell.get("correct") for cells in results.values() for cell in cells.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
