"""`codegen build`."""

import gc
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click

from codegen.build.files import render
from codegen.build.writer import stale, write
from codegen.cli.reporting import finish, json_option, progress
from codegen.cli.selecting import Selection, any_target_option, takes_specs
from codegen.errors import CallError
from codegen.frontend import read_spec
from codegen.host.cores import usable_cores
from codegen.host.workloads import bind_workload
from codegen.ir.spec import Spec, Workload
from codegen.runtime.passes import pass_of
from codegen.runtime.workers import end_with_parent
from codegen.schedule.search.explain import cliff
from codegen.schedule.search.tuned import read_tuned
from codegen.schedule.targets import TARGETS, UnsupportedError

Built = tuple[dict[str, str], list[str]]  # files by name, and warnings

card_option = click.option("--card", metavar="NAME", help="Whose tuned results to use; by default the first by name.")


def pick_card(specs: list[Spec], name: str | None) -> str | None:
    """The full name of the tuned card that `--card` means. Any part of the name will do, if it fits only one."""
    if name is None:
        return None
    cards = sorted({card for spec in specs for card in read_tuned(spec).cards})
    fitting = [name] if name in cards else [card for card in cards if name.lower() in card.lower()]
    if len(fitting) != 1:
        tuned = f"there are tuned results for {', '.join(cards)}" if cards else "there are no tuned results"
        raise CallError(f"--card {name} fits {len(fitting)} cards; {tuned}")
    return fitting[0]


def source_files(spec: Spec, selection: Selection, targets: Sequence[str], card: str | None) -> dict[str, str]:
    workloads = selection.workloads(spec) if selection.words else None
    return render(spec, targets, workloads, card, [*selection.words, *(["--card", card] if card else [])])


def cliffs(spec: Spec, workload: Workload, target: str) -> list[str]:
    """A warning for each pass that is likely to take far longer at the workload's sizes than it has to."""
    call, restrict = bind_workload(spec, workload), TARGETS[target].restrict
    stages = ["training", "backward"] if call.op.differentiable else ["training"]
    passes = [pass_of(call, stage) for stage in stages]
    found = (cliff(call.op, each.op, restrict(each.variant), each.schedule(target), each.values) for each in passes)
    return [warning for warning in found if warning]


def _build(spec: Spec | Path, selection: Selection, targets: Sequence[str], card: str | None, alone: bool) -> Built:
    """One spec's files. If shaders cannot express it, that is an error when it is `alone`, and else a warning."""
    spec = read_spec(spec) if isinstance(spec, Path) else spec
    try:
        warnings = [each for workload in selection.workloads(spec)[:1] for each in cliffs(spec, workload, targets[0])]
        return source_files(spec, selection, targets, card), warnings
    except UnsupportedError as error:
        others = [target for target in targets if not TARGETS[target].is_shader]
        if alone or len(others) == len(targets):
            raise
        files, warnings = _build(spec, selection, others, card, alone) if others else ({}, [])
        return files, [*warnings, f"{spec.path.name}: warning: it gets no shaders: {error}"]


def _start_worker() -> None:
    gc.set_threshold(200_000)  # compiling makes many small objects and little garbage
    end_with_parent()


def _each_spec(specs: list[Spec], selection: Selection, targets: Sequence[str], card: str | None) -> Iterator[Built]:
    """Builds the specs in order. It uses a process for each core, unless there are too few specs to pay for that."""
    one = partial(_build, selection=selection, targets=targets, card=card, alone=len(specs) == 1)
    if len(specs) < 4:
        yield from map(one, specs)
        return
    workers = min(len(specs), usable_cores())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start_worker) as pool:
        yield from pool.map(one, [spec.path for spec in specs])


@click.command()
@takes_specs
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), default="generated", show_default=True
)
@any_target_option
@card_option
@click.option("--check", is_flag=True, help="Write nothing, and fail if the output is stale.")
@json_option
def build(
    specs: list[Spec],
    selection: Selection,
    output: Path,
    targets: tuple[str, ...],
    card: str | None,
    check: bool,
    as_json: bool,
) -> None:
    card = pick_card(specs, card)
    files: dict[str, str] = {}
    warnings: list[str] = []
    with progress() as advance:
        for done, (its_files, its_warnings) in enumerate(_each_spec(specs, selection, targets, card)):
            advance(specs[done].name, done + 1, len(specs))
            files |= its_files
            warnings += its_warnings
    changed = stale(output, files) if check else write(output, files)
    word = "stale" if check else "written"
    lines = [*warnings, *(f"{word}: {path}" for path in changed)]
    lines.append(f"{len(changed)} of {len(files)} files {word}" if changed else f"{len(files)} files are up to date")
    document = {"files": [output / name for name in files], word: changed, "warnings": warnings}
    finish(as_json, document, "\n".join(lines), passed=not (check and changed))
