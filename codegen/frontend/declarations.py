"""What a spec file declares, parsed but with no choice made yet."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from codegen.frontend.document import Node
from codegen.frontend.limits import MAX_AXES, TOO_MANY_AXES
from codegen.frontend.settings import read_names, read_number, read_param, split_default
from codegen.frontend.syntax import error_at, names_in, parse_expression, parse_statements, source, subscripts_of
from codegen.frontend.text import Text, suggest
from codegen.ir.dtypes import DTYPES, model_of
from codegen.ir.nodes import Number
from codegen.ir.spec import Param

MEANING_KEYS = ("inputs", "params", "sizes", "require", "outputs", "forward", "backward", "use", "inplace")
KERNEL_KEYS = ("static", "precision", "layouts")
KEYS = ("doc", *MEANING_KEYS, *KERNEL_KEYS, "autocast", "frozen", "blocks", "draw", "tests", "workloads")


@dataclass(frozen=True)
class TensorType:
    dtype: str
    axes: tuple[ast.expr, ...]
    node: ast.expr

    @property
    def follows(self) -> str | None:
        """The input `x` of `dtype(x)`."""
        return model_of(self.dtype) or None


@dataclass(frozen=True)
class Alternatives:
    """`then if test else otherwise`, for an output."""

    test: ast.expr
    then: TensorType | Alternatives
    otherwise: TensorType | Alternatives


@dataclass(frozen=True)
class Input:
    type: TensorType
    default: Number | None


@dataclass(frozen=True, eq=False)
class Module:
    """One parsed spec file."""

    name: str
    path: Path
    keys: Mapping[str, Node]
    declared: Mapping[str, Text]  # where each input, param, derived size and output is named
    inputs: Mapping[str, Input]
    params: Mapping[str, Param]
    groups: frozenset[str]
    input_sizes: tuple[str, ...]  # those that the inputs' shapes give, groups included
    sizes: Mapping[str, ast.expr]
    require: tuple[ast.expr, ...]
    outputs: Mapping[str, TensorType | Alternatives]
    forward: list[ast.stmt]
    backward: list[ast.stmt]  # empty unless `backward` is a formula
    gradients: list[Text]  # the inputs that `backward` lists
    uses: Mapping[str, Module]

    @property
    def choices(self) -> dict[str, tuple[str | bool, ...]]:
        """The options of each choice param, bool param and `any` input, with the default first."""
        found: dict[str, tuple[str | bool, ...]] = {}
        for param in self.params.values():
            if param.kind in ("choice", "bool"):
                options: tuple[str | bool, ...] = param.options or (False, True)
                default = found[param.default_from][0] if param.default_from else param.default
                found[param.name] = (*(o for o in options if o == default), *(o for o in options if o != default))
        return found | {name: ("float", "int", "bool") for name, x in self.inputs.items() if x.type.dtype == "any"}


def declare(path: Path, keys: Mapping[str, Node], uses: Mapping[str, Module]) -> Module:
    declared: dict[str, Text] = {}

    def section(key: str, what: str) -> list[tuple[str, Text]]:
        entries = keys[key].entries(f"the {key}")
        for name, _ in entries:
            if declared.setdefault(name.name(), name) is not name:
                first = declared[name.value].line + 1
                raise name.error(f"`{name.value}` is declared twice", f"it is also on line {first}")
        return [(name.value, node.scalar(what)) for name, node in entries]

    inputs = {name: _input(text) for name, text in section("inputs", "a type such as float[N, C]")}
    params: dict[str, Param] = {}
    for name, text in section("params", "a kind of param, such as `float = 1`"):
        params[name] = read_param(name, text, params)
    sizes = {name: parse_expression(text) for name, text in section("sizes", "an integer expression")}
    outputs = {name: _output(text) for name, text in section("outputs", "a type such as float[N, C]")}
    groups, input_sizes = _input_sizes(inputs, declared)
    backward = keys["backward"]
    is_written = backward.is_scalar and not re.fullmatch(r"[\w ,]*", backward.text.value)
    return Module(
        name=path.stem,
        path=path,
        keys=keys,
        declared=declared,
        inputs=inputs,
        params=params,
        groups=groups,
        input_sizes=input_sizes,
        sizes=sizes,
        require=tuple(map(parse_expression, keys["require"].scalars("a condition"))),
        outputs=outputs,
        forward=parse_statements(keys["forward"].scalar("a formula, under `forward: |`")),
        backward=parse_statements(backward.text) if is_written else [],
        gradients=[] if is_written else read_names(backward, "the name of an input"),
        uses=uses,
    )


def _input(text: Text) -> Input:
    declaration, default = split_default(text)
    tensor_type = _tensor_type(_parse_type(declaration), is_input=True)
    return Input(tensor_type, None if default is None else read_number(default))


def _output(text: Text) -> TensorType | Alternatives:
    def alternatives(node: ast.expr) -> TensorType | Alternatives:
        if isinstance(node, ast.IfExp):
            return Alternatives(node.test, alternatives(node.body), alternatives(node.orelse))
        return _tensor_type(node, is_input=False)

    declaration, default = split_default(text)
    if default:
        raise default.error("an output has no default", "define it under `forward`")
    return alternatives(_parse_type(declaration))


def _parse_type(text: Text) -> ast.expr:
    """Python has no `float[]`, so it is read as `float()`."""
    return parse_expression(replace(text, value=re.sub(r"\[( *)\]", r"(\1)", text.value)))


def _tensor_type(node: ast.expr, is_input: bool) -> TensorType:
    match node:
        case ast.Subscript(value=head):
            axes = subscripts_of(node)
        case ast.Call(func=head, args=[], keywords=[]):
            axes = []
        case _:
            hint = "write the dtype, then the axes in square brackets: float[N, C], or float[] for a scalar"
            raise error_at(node, f"{source(node)} is not a tensor type", hint)
    names = ("float", "int", "any" if is_input else "wide", *DTYPES)
    match head:
        case ast.Name(id=dtype) if dtype in names:
            pass
        case ast.Call(func=ast.Name(id="dtype"), args=[ast.Name(id=other)], keywords=[]):
            dtype = f"dtype({other})"
        case _:
            role = "an input" if is_input else "an output"
            raise error_at(head, f"{source(head)} is not a dtype of {role}", suggest(source(head)[1:-1], names))
    if len(axes) > MAX_AXES:
        raise error_at(axes[MAX_AXES], TOO_MANY_AXES)
    starred = [axis for axis in axes if isinstance(axis, ast.Starred)]
    if len(starred) > 1:
        raise error_at(starred[1], "a shape holds at most one group of axes")
    if starred and not isinstance(starred[0].value, ast.Name):
        raise error_at(starred[0], "a group is a star and a name, as in `*B`")
    return TensorType(dtype, tuple(axes), node)


def _input_sizes(inputs: Mapping[str, Input], declared: Mapping[str, Text]) -> tuple[frozenset[str], tuple[str, ...]]:
    """The names of the groups, and of all the sizes that get their values from the inputs' shapes."""
    groups: set[str] = set()
    given: dict[str, None] = {}
    axes = [axis for each in inputs.values() for axis in each.type.axes]
    for axis in axes:
        match axis:
            case ast.Starred(value=ast.Name(id=name)):
                if name in declared:
                    raise error_at(axis, f"`{name}` is already declared, so it cannot name a group")
                groups.add(name)
                given[name] = None
            case ast.Name(id=name) if name not in declared:
                given[name] = None
            case (
                ast.BinOp(left=ast.Name(id=name), op=ast.Mult(), right=ast.Constant(value=int(factor)))
                | ast.BinOp(left=ast.Constant(value=int(factor)), op=ast.Mult(), right=ast.Name(id=name))
            ) if name not in declared and factor != 0:
                given[name] = None
    for axis in axes:
        functions = {call.func for call in ast.walk(axis) if isinstance(call, ast.Call)}
        for node in names_in(axis):
            if node.id not in given and node.id not in declared and node not in functions:
                hint = "a size must stand alone, or times a number, on some input's axis; or define it in `sizes`"
                hint += (
                    f", as `{node.id}: {node.id}1 - 1` does for an axis `{node.id}1` that holds `{node.id} + 1` offsets"
                )
                raise error_at(node, f"no input gives the size `{node.id}` its value", hint)
    return frozenset(groups), tuple(given)
