"""`python -m benchmarks.formulas [--rows REGEX] [--contenders a,b] [--peers FILE] --out FILE`"""

import functools
import json
from pathlib import Path
from typing import Any

import click

from benchmarks.__main__ import FILE, SECONDS, pattern, words
from benchmarks.formulas.report import text
from benchmarks.formulas.rows import CONTENDERS, OURS, PEERS, rows
from codegen.cli.tune import open_api
from codegen.errors import UnavailableError
from codegen.host.cores import usable_cores


def earlier_peers(path: Path) -> dict[tuple[str, str], dict[str, Any]]:
    """The peers that a run timed, by case and contender."""
    document = json.loads(path.read_text())
    return {
        (case, name): {"earlier": document["card"]} | cell
        for case, cells in document["rows"].items()
        for name, cell in cells.items()
        if name in PEERS and "both" in cell
    }


@click.command()
@click.option("--rows", "wanted", default="", metavar="REGEX", help="Searched for in family/op/case/dtype.")
@click.option("--contenders", default="load,eager,compile", show_default=True, help=f"Of {', '.join(CONTENDERS)}.")
@click.option("--out", type=FILE, required=True, help="Gets the JSON.")
@click.option("--peers", type=click.Path(True, dir_okay=False, path_type=Path), help="A run whose peers are reused.")
@click.option("--kernels", is_flag=True, help="Also list the time in each of our kernels.")
@click.option("--deadline", type=SECONDS, default=140, show_default=True, help="Seconds.")
@click.option("--workers", type=click.IntRange(1), default=min(usable_cores(), 16), help="Processes that compile.")
def main(
    wanted: str, contenders: str, out: Path, peers: Path | None, kernels: bool, deadline: float, workers: int
) -> None:
    """Times products, recurrences and other formulas beside PyTorch. Fails if a result of ours is wrong or missing."""
    names, known = words(contenders, list(CONTENDERS)), rows()
    if not (chosen := [row for row in known.values() if pattern(wanted).search(row.name)]):
        raise click.UsageError(f"no row matches; they are {', '.join(known)}")
    earlier = earlier_peers(peers) if peers else {}
    try:
        api, _ = open_api(["triton"])
    except UnavailableError as error:
        raise click.ClickException(str(error)) from error
    from benchmarks.formulas.cells import SUITE
    from benchmarks.suites import run

    out.parent.mkdir(parents=True, exist_ok=True)
    say = functools.partial(click.echo, err=True)
    suite = SUITE._replace(compiling_seconds=max(SUITE.compiling_seconds, deadline / 3))
    results = run(suite, chosen, names, out, deadline, workers, api, say, kernels, earlier)["rows"]
    click.echo(text(chosen, results))
    if not all(cell.get("correct") for cells in results.values() for name, cell in cells.items() if name in OURS):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
