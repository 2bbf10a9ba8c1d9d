"""`python -m benchmarks.attention [--rows REGEX] [--contenders a,b] --out FILE`"""

import functools
from pathlib import Path

import click

from benchmarks.__main__ import FILE, SECONDS, pattern, words
from benchmarks.attention.report import markdown
from benchmarks.attention.rows import CONTENDERS, OURS, ROWS
from codegen.cli.tune import open_api
from codegen.errors import UnavailableError
from codegen.host.cores import usable_cores

USUAL = ",".join(name for name in CONTENDERS if name not in ("cuda", "c-api"))


@click.command()
@click.option("--rows", "wanted", default="", metavar="REGEX", help="Searched for in family/op/case/dtype.")
@click.option("--contenders", default=USUAL, show_default=True, help=f"Of {', '.join(CONTENDERS)}.")
@click.option("--out", type=FILE, required=True, help="Gets the JSON.")
@click.option("--kernels", is_flag=True, help="Also list the time in each of our kernels.")
@click.option("--deadline", type=SECONDS, default=165, show_default=True, help="Seconds.")
@click.option("--workers", type=click.IntRange(1), default=min(usable_cores(), 16), help="Processes that compile.")
def main(wanted: str, contenders: str, out: Path, kernels: bool, deadline: float, workers: int) -> None:
    """Times attention and other ops over pairs beside PyTorch. Fails if a result of ours is wrong or missing."""
    names, rows = words(contenders, list(CONTENDERS)), [row for row in ROWS if pattern(wanted).search(row.name)]
    if not rows:
        raise click.UsageError(f"no row matches; they are {', '.join(row.name for row in ROWS)}")
    try:
        api, _ = open_api(["triton"])
    except UnavailableError as error:
        raise click.ClickException(str(error)) from error
    from benchmarks.attention.cells import SUITE
    from benchmarks.suites import run

    out.parent.mkdir(parents=True, exist_ok=True)
    say = functools.partial(click.echo, err=True)
    results = run(SUITE, rows, names, out, deadline, workers, api, say, kernels)["rows"]
    click.echo(markdown(results))
    if not all(cell.get("correct") for cells in results.values() for name, cell in cells.items() if name in OURS):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
