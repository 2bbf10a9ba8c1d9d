"""`codegen new`."""

import shlex
from pathlib import Path

import click

from codegen.cli.reporting import finish, json_option
from codegen.errors import SpecError
from codegen.frontend.library import check_name


@click.command()
@click.argument("name")
@json_option
def new(name: str, as_json: bool) -> None:
    path = Path(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
    check_name(path)
    if path.exists():
        raise SpecError(f"{path} exists already, and was left as it is")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(Path(__file__).with_name("starter.yaml").read_bytes())
    finish(as_json, {"written": [path]}, f"written: {path}\nnext: codegen test {shlex.quote(str(path))}")
