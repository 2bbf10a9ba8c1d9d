"""`python -m benchmarks [--rows REGEX] [tune] [run] [tables] [compare] [sweep] [host]`: the steps chain in order."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from benchmarks import comparing
from benchmarks import sweep as sweeping
from benchmarks import tables as rendering
from benchmarks.rows import CONTENDERS, FILES, OURS, PEERS, SHORT, UNTUNED, Row, all_rows
from benchmarks.targets import faults
from codegen.cli import tune as tuner
from codegen.cli.reporting import Commands, table
from codegen.host.cores import usable_cores
from codegen.tuner.pools import local_pools
from codegen.tuner.tuning import Settings

GROUPS = {"ours": OURS, "files": FILES, "untuned": UNTUNED, "peers": PEERS, "all": CONTENDERS}
FILE = click.Path(dir_okay=False, path_type=Path)
SECONDS = click.FloatRange(0, min_open=True)
HOST_MULTIPLE = 2  # of `torch.add`, at most
FIRST_CALL_SECONDS = {"cold": 2, "warm": 0.2}


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise click.BadParameter(f"{text} is no regular expression: {error}") from error


def words(text: str, known: list[str]) -> list[str]:
    if unknown := [word for word in text.split(",") if word not in known]:
        raise click.BadParameter(f"{unknown[0]} is not one of {', '.join(known)}")
    return text.split(",")


@click.group(cls=Commands, chain=True)
@click.option("--rows", "wanted", default="", metavar="REGEX", help="Searched for in family/op/case/dtype.")
@click.option("--skip", default="^$", metavar="REGEX", help="Rows to leave out.")
@click.option("--dtypes", default=",".join(SHORT.values()), show_default=True)
@click.pass_context
def main(context: click.Context, wanted: str, skip: str, dtypes: str) -> None:
    """Times the shipped ops beside PyTorch, and judges the speed targets."""
    kept = words(dtypes, list(SHORT.values()))
    named = [row for row in all_rows() if pattern(wanted).search(row.name) and not pattern(skip).search(row.name)]
    context.obj = [row for row in named if SHORT[row.dtype] in kept]
    if not context.obj:
        raise click.UsageError("no row matches; `python -m benchmarks list` names them")


@main.command("list")
@click.pass_obj
def list_rows(rows: list[Row]) -> None:
    """Names the rows."""
    click.echo("\n".join(row.name for row in rows))


@main.command()
@click.option("--budget", type=SECONDS, default=240, show_default=True, help="Seconds.")
@click.option("--target", "targets", default=",".join(OURS), show_default=True)
@click.option("--log", type=FILE, help="Appends every trial to this file, as a line of JSON.")
@click.pass_obj
def tune(rows: list[Row], budget: float, targets: str, log: Path | None) -> None:
    """Tunes the rows, and writes specs/<op>.tuned.json. The unlisted rows stand for calls that nobody has tuned."""
    rows = [row for row in rows if row.family != "unlisted"]
    # The two 16-bit types share their entries, so one of them is enough.
    distinct = {(row.op, row.case, row.dtype == "float32"): row.job for row in rows}
    tuner.run_tuner(list(distinct.values()), Settings(tuple(words(targets, list(OURS))), budget, log))


@main.command()
@click.option("--contenders", default="all", show_default=True, help=f"Of {', '.join([*GROUPS, *CONTENDERS])}.")
@click.option("--out", type=FILE, default="benchmarks/results.json", show_default=True)
@click.option("--deadline", type=SECONDS, default=300, show_default=True, help="Seconds.")
@click.option("--workers", type=click.IntRange(1), default=min(usable_cores(), 16), help="Processes that compile.")
@click.pass_obj
def run(rows: list[Row], contenders: str, out: Path, deadline: float, workers: int) -> None:
    """Times the rows. Fails if a result of ours is wrong, or if a contender could not run."""
    names = {name for word in words(contenders, [*GROUPS, *CONTENDERS]) for name in GROUPS.get(word, [word])}
    api, _ = tuner.open_api(OURS)
    from benchmarks import running

    out.parent.mkdir(parents=True, exist_ok=True)
    document = running.run(rows, names, out, deadline, workers, api, lambda line: click.echo(line, err=True))
    click.echo(rendering.text(document))
    if faults(document["rows"]):
        raise SystemExit(1)


@main.command()
@click.option("--results", "files", type=FILE, multiple=True, default=["benchmarks/results.json"], show_default=True)
@click.option("--into", "page", type=FILE, help="Rewrites this page's tables, and draws its chart as a PNG beside it.")
def tables(files: tuple[Path, ...], page: Path | None) -> None:
    """Prints the Markdown tables. Of several files from one kind of card, the last that has a row gives it."""
    documents = _read(files)
    merged = {**documents[-1], "rows": {name: row for each in documents for name, row in each["rows"].items()}}
    if page is None:
        click.echo(rendering.markdown(merged), nl=False)
        return
    from benchmarks import chart

    chart.draw(merged["rows"], merged["card"], page.with_suffix(".png"))
    page.write_text(rendering.with_new_tables(page.read_text(encoding="utf-8"), merged["rows"]), encoding="utf-8")


@main.command()
@click.argument("old", type=FILE)
@click.argument("new", type=FILE)
@click.pass_obj
def compare(rows: list[Row], old: Path, new: Path) -> None:
    """Holds `codegen.load` in one run's JSON against another's. Fails if a row lost more than 3%, or its result."""
    before, after = _read([old, new])
    if not (changes := comparing.changes(rows, before["rows"], after["rows"])):
        raise click.UsageError(f"{old} and {new} have no timed row in common")
    click.echo(comparing.text(changes))
    if any(change.is_loss for change in changes):
        raise SystemExit(1)


@main.command()
@click.option("--target", type=click.Choice(OURS), default=OURS[0], show_default=True)
@click.option("--budget", type=SECONDS, default=20, show_default=True, help="Seconds of search, for each row.")
@click.option("--deadline", type=SECONDS, default=35, show_default=True, help="Seconds of sweeping, for each row.")
@click.option("--most", type=click.IntRange(1), default=200, show_default=True, help="Tilings to sweep, for each pass.")
@click.option("--out", type=FILE, help="Gets the JSON.")
@click.pass_obj
def sweep(rows: list[Row], target: str, budget: float, deadline: float, most: int, out: Path | None) -> None:
    """Holds the tuner's search, from the defaults and a cold cache, against a full sweep. Saves no schedule."""
    api, gpus = tuner.open_api([target])
    limits, results = sweeping.Limits(budget, deadline, most), []
    for row in rows:
        results.append(sweeping.run(row, target, limits, api, lambda: local_pools(gpus[:1], api.open_card)))
        click.echo(sweeping.text(results[-1]))
        _save(out, results)
    if any(each["status"] == "failed" for result in results for each in result["passes"]):
        raise SystemExit(1)


@main.command()
@click.option("--out", type=FILE, help="Gets the JSON.")
def host(out: Path | None) -> None:
    """Times a small op without gradient on the host: one call beside `torch.add`, and the first of a process."""
    card = tuner.open_api(OURS)[0].open_card()
    from benchmarks.host import first_calls, measure

    times = measure(card, OURS)
    lines = [["one call", "µs", "over torch.add", f"{HOST_MULTIPLE}x or less"]]
    for name, time in times.items():
        ratio = time / times["torch.add"]
        status = "" if name not in OURS else "met" if ratio <= HOST_MULTIPLE else "missed"
        lines.append([name, f"{time:.1f}", f"{ratio:.2f}x", status])
    click.echo(table(lines))
    first = first_calls(card, OURS)
    lines = [["first call", "disk cache", "import, s", "load and call, s", "target, s", ""]]
    for target, caches in first.items():
        for cache, seconds in caches.items():
            limit = FIRST_CALL_SECONDS[cache]
            status = "met" if seconds["call"] < limit else "missed"
            lines.append([target, cache, f"{seconds['import']:.3f}", f"{seconds['call']:.3f}", f"{limit}", status])
    click.echo("\n" + table(lines))
    _save(out, {"card": card.name, "microseconds": times, "first_call_seconds": first})


def _read(files: Sequence[Path]) -> list[dict[str, Any]]:
    """Runs on one kind of card."""
    documents: list[dict[str, Any]] = []
    for file in files:
        try:
            document = json.loads(file.read_text())
            documents.append({**document, "card": document["card"], "rows": dict(document["rows"])})
        except (ValueError, LookupError, TypeError) as error:
            raise click.UsageError(f"{file} is not what `run` writes: {error}") from error
        if document["card"] != documents[0]["card"]:
            raise click.UsageError(f"{file} is from {document['card']}, not {documents[0]['card']}")
    return documents


def _save(out: Path | None, document: object) -> None:
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main()
