"""`codegen new`."""

import inspect
import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import click

from codegen.cli.reporting import finish, json_option
from codegen.errors import CallError, SpecError
from codegen.frontend.library import SUFFIXES, check_name
from codegen.runtime.workers import describe

T = TypeVar("T")


@click.command()
@click.argument("name")
@click.option("--from", "function", metavar="FILE.py:FUNCTION", help="Convert this PyTorch function or module.")
@click.option("--inputs", metavar="FILE.py:FUNCTION", help="Returns the positional inputs of an example call.")
@json_option
def new(name: str, function: str | None, inputs: str | None, as_json: bool) -> None:
    if (function is None) != (inputs is None):
        raise click.UsageError("--from and --inputs go together")
    path = Path(name if name.endswith(SUFFIXES) else f"{name}.yaml")
    check_name(path)
    if path.exists():
        raise SpecError(f"{path} exists already, and was left as it is")
    text, differences = Path(__file__).with_name("starter.yaml").read_text(), list[str]()
    if function is not None and inputs is not None:
        with redirect_stdout(sys.stderr):  # the user's code may print
            text, differences = _converted(function, inputs, path.stem)
    if differences:
        lines = [f"the spec does not agree with {function}, so it was not written:", *differences, "", text]
        finish(as_json, {"written": [], "differences": differences, "spec": text}, "\n".join(lines), passed=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(text.encode())
    finish(as_json, {"written": [path]}, f"written: {path}\nnext: codegen test {shlex.quote(str(path))}")


def _converted(reference: str, inputs: str, name: str) -> tuple[str, list[str]]:
    """The function's spec, and where the two differ on the example. A class is called first, to make the module."""
    from codegen.convert import from_torch, require_torch

    require_torch()
    from codegen.checker.against import load_function
    from codegen.convert.comparing import differences
    from codegen.convert.tracing import Example
    from codegen.runtime.function import loads

    function = load_function(reference, "--from")
    if isinstance(function, type):
        function = _call_users_code(reference, function)
    given = _call_users_code(inputs, load_function(inputs, "--inputs"))
    arguments = tuple(given) if isinstance(given, tuple | list) else (given,)
    keywords = _float_defaults(getattr(function, "forward", function), len(arguments))
    text = from_torch(function, *arguments, **keywords)
    example = Example(function, arguments, keywords)
    # Tracing read no data. If the function fails on the real example, the user gets its error and no traceback.
    _call_users_code(reference, lambda: example.call([tensor.detach().clone() for _, tensor in example.inputs], {}))
    return text, differences(loads(text, name, tuned=False), example)


def _call_users_code(reference: str, call: Callable[[], T]) -> T:
    try:
        return call()
    except Exception as error:
        raise CallError(f"{reference} raised {describe(error)}") from error


def _float_defaults(function: Callable[..., Any], given: int) -> dict[str, float]:
    """The float defaults of the parameters that can be passed by name after `given` positional arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in function
        return {}
    named = [each for each in parameters[given:] if each.kind is each.POSITIONAL_OR_KEYWORD]
    named += [each for each in parameters if each.kind is each.KEYWORD_ONLY]
    return {each.name: each.default for each in named if isinstance(each.default, float)}
