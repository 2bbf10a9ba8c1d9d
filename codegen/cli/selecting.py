"""The specs, workloads and targets that a command's arguments pick."""

import ast
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from codegen.errors import CallError, SpecError
from codegen.frontend import find_spec, read_spec
from codegen.frontend.library import SUFFIXES
from codegen.host.call import check_names
from codegen.host.workloads import bind_workload, free_sizes
from codegen.ir.dtypes import DTYPES
from codegen.ir.spec import Spec, Workload
from codegen.schedule.targets import DEFAULT_TARGETS, TARGETS
from codegen.tuner.jobs import Job


def read_specs(names: Sequence[str]) -> list[Spec]:
    """From files, folders and the names of shipped specs."""
    paths: dict[str, Path] = {}
    for name in names:
        if Path(name).is_dir():
            listed = sorted(path for path in Path(name).iterdir() if not path.name.startswith("."))
            found = [path for path in listed if path.suffix.lower() in SUFFIXES]
            if not found:
                raise SpecError(f"the folder {name} holds no .yaml file", hint="`codegen new NAME` writes one")
        else:
            found = [find_spec(name)]
        for path in found:
            if paths.setdefault(path.stem, path).resolve() != path.resolve():
                raise SpecError(f"{paths[path.stem]} and {path} would both be the op {path.stem}")
    return [read_spec(path) for path in paths.values()]


@dataclass(frozen=True)
class Selection:
    """The values of `--workload`, `--set` and `--dtype`."""

    names: tuple[str, ...]
    settings: tuple[str, ...]  # NAME=VALUE
    dtypes: tuple[str, ...]

    @property
    def words(self) -> list[str]:
        """The options as words of a command line, for a command that repeats this one."""
        flags = {"--workload": self.names, "--set": self.settings, "--dtype": self.dtypes}
        return [word for flag, values in flags.items() for value in values for word in (flag, value)]

    def workloads(self, spec: Spec, complete: bool = True) -> list[Workload]:
        """The named workloads, or else all of the spec's. `--set` changes those named, or else the first.

        With `complete`, each must give a legal call: all of its sizes, and every param without a default.
        """
        known = {**spec.tests, **spec.workloads}
        check_names(spec, "workload", self.names, known)
        picked = [known[name] for name in self.names] or list(spec.workloads.values())
        if self.settings:
            bases = picked if self.names else [replace(picked[0] if picked else Workload(""), name="custom")]
            picked = [functools.reduce(functools.partial(_set, spec), self.settings, base) for base in bases]
        picked = [replace(each, dtype=dtype) for each in picked for dtype in self.dtypes or [each.dtype]]
        for each in picked if complete else ():
            bind_workload(spec, each)
        return picked

    def jobs(self, specs: Sequence[Spec]) -> list[Job]:
        picked = {spec: self.workloads(spec) for spec in specs}
        hint = "has no `workloads`; add one, or give its sizes with --set"
        if not any(picked.values()):
            raise CallError(f"{specs[0].name} {hint}")
        for spec in (spec for spec in specs if not picked[spec]):
            click.echo(f"skipped: {spec.name} {hint}", err=True)
        return list(dict.fromkeys(Job(spec.path.absolute(), each) for spec in specs for each in picked[spec]))


def _set(spec: Spec, workload: Workload, setting: str) -> Workload:
    name, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise CallError(f"--set takes NAME=VALUE, not {setting}")
    params, sizes = {param.name: param for param in spec.params}, free_sizes(spec, spec.op({}))
    check_names(spec, "size or param", [name], [*sizes, *params, "layout"])
    if name in params:
        value = text if params[name].kind == "choice" else _literal(text)
        return replace(workload, params={**workload.params, name: value})
    if name not in sizes:
        return replace(workload, layout=text)
    size = _literal(text)
    if not all(type(part) is int for part in (size if isinstance(size, tuple) else [size])):
        raise CallError(f"the size {name} takes whole numbers, not {text}")
    # Strides that were written for other sizes could overlap.
    return replace(workload, sizes={**workload.sizes, name: size}, strides={})


def _literal(text: str) -> Any:
    """The value of a `--set`. Text that is no literal is returned as it is, for a later check to refuse by name."""
    try:
        value = ast.literal_eval(text.title() if text.lower() in ("true", "false") else text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return float(text) if text in ("inf", "-inf", "nan") else text
    return tuple(value) if isinstance(value, list) else value


def takes_specs(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the argument SPECS and the options that pick sizes. The command gets them as `specs` and `selection`."""

    @click.argument("paths", nargs=-1, required=True, metavar="SPECS...")
    @click.option("--workload", multiple=True, metavar="NAME", help="One of the spec's `workloads` or `tests`.")
    @click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="A size, a param or the layout.")
    @click.option("--dtype", multiple=True, type=click.Choice(DTYPES), metavar="DTYPE", help="Of the float inputs.")
    @functools.wraps(command)
    def with_specs(
        paths: tuple[str, ...],
        workload: tuple[str, ...],
        settings: tuple[str, ...],
        dtype: tuple[str, ...],
        **rest: Any,
    ) -> None:
        command(specs=read_specs(paths), selection=Selection(workload, settings, dtype), **rest)

    return with_specs


def _target_option(known: Sequence[str]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def pick(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
        names = [name.strip() for text in texts for name in text.split(",")] or DEFAULT_TARGETS
        if unknown := [name for name in names if name not in known]:
            raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return tuple(name for name in known if name in names)

    default = f"By default, {' and '.join(DEFAULT_TARGETS)}."
    return click.option("--target", "targets", multiple=True, callback=pick, metavar=",".join(known), help=default)


target_option = _target_option(DEFAULT_TARGETS)  # those that can be timed
any_target_option = _target_option(list(TARGETS))
against_option = click.option("--against", metavar="FILE.py:FUNCTION", help="Also compare with your own function.")
