"""How commands speak: results on standard output, and all else on standard error."""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

import click
from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from codegen.build.writer import BuildError
from codegen.errors import CallError, SpecError, UnavailableError
from codegen.ir.walk import allow_deep_recursion
from codegen.runtime.executors import KernelFault
from codegen.runtime.workers import WorkerError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")


class Commands(click.Group):
    """Turns what a user can cause into one message and an exit status."""

    @allow_deep_recursion
    def invoke(self, context: click.Context) -> Any:
        as_json = "--json" in context.args

        def fail(message: str, status: int) -> NoReturn:
            if as_json:
                print_json({"error": message})
            click.echo(f"error: {message}", err=True)
            raise SystemExit(status)

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
            try:
                return super().invoke(context)
            except click.UsageError as error:
                if not as_json:
                    raise
                fail(error.format_message(), BAD_INPUT)
            except BrokenPipeError:
                raise  # click ends quietly
            except (SpecError, CallError, BuildError, OSError) as error:
                fail(str(error), BAD_INPUT)
            except (UnavailableError, KernelFault, WorkerError) as error:
                fail(str(error), FAILED)
            except KeyboardInterrupt:
                fail("interrupted", INTERRUPTED)


def finish(as_json: bool, document: object, text: str, passed: bool = True) -> None:
    """Prints a command's result, as the document or as the text, and exits with 1 unless it passed."""
    if as_json:
        print_json(document)
    else:
        click.echo(text.rstrip("\n"))
    if not passed:
        raise SystemExit(FAILED)


def print_json(document: object) -> None:
    click.echo(json.dumps(_strict(document), indent=1, default=str))


def _strict(value: object) -> object:
    """The value with None for each NaN and infinity, which JSON does not have."""
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def table(rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns. Nothing is wrapped or cut, so the text survives a pipe."""
    lines = list(rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


@contextmanager
def progress() -> Iterator[Callable[..., None]]:
    """Shows a progress bar, and yields the function that updates it: `advance(text, done, total)`.

    Without a terminal there is no bar, and a text that is a `milestone` gets a line. Whatever the user's code prints
    meanwhile goes to standard error.
    """
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    console, is_hidden = Console(stderr=True), not sys.stderr.isatty()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=is_hidden)
    with redirect_stdout(sys.stderr), bar:
        task = bar.add_task("", total=None)

        def advance(text: str, done: int | None = None, total: int | None = None, milestone: bool = False) -> None:
            bar.update(task, description=escape(text), completed=done, total=total)
            if milestone and bar.disable:
                click.echo(text, err=True)

        yield advance
