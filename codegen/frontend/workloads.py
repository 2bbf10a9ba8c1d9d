"""The keys that say how to run an op, not what it computes: `blocks`, `draw`, `tests` and `workloads`."""

import ast
from collections.abc import Iterable

from codegen.frontend.declarations import Module
from codegen.frontend.document import Node
from codegen.frontend.expressions import number_of
from codegen.frontend.fractions import inexact
from codegen.frontend.limits import MAX_AXES, TOO_MANY_AXES
from codegen.frontend.scope import Scope
from codegen.frontend.settings import read_integer, read_integers, read_setting
from codegen.frontend.syntax import error_at, parse_expression, source
from codegen.frontend.text import Text
from codegen.ir.dtypes import DTYPES
from codegen.ir.nodes import Const, Type
from codegen.ir.spec import Blocks, Draw, Setting, Workload

_DRAWS = "write normal(mean, std), uniform(a, b), choice(a, b, ...) or integers(lo, hi)"


def read_blocks(module: Module, axis_names: Iterable[str]) -> dict[str, Blocks]:
    known = [*sorted(axis_names), "warps", "stages"]
    found: dict[str, Blocks] = {}
    for direction, node in module.keys["blocks"].fields(("forward", "backward"), "`blocks`").items():
        if not node.is_empty:
            entries = node.entries("block sizes")
            found[direction] = {key.one_of(known, "a size or an index"): _block(key, value) for key, value in entries}
    return found


def _block(key: Text, node: Node) -> tuple[int, ...]:
    sizes = read_integers(node, least=1)
    if not sizes:
        raise key.error(f"`{key.value}` needs a number, or a list of numbers to try")
    if key.value == "warps" and not set(sizes) <= {1, 2, 4, 8, 16, 32}:
        raise node.text.error("`warps` is a power of two, from 1 to 32")
    return sizes


def read_draws(module: Module, scope: Scope) -> dict[str, Draw]:
    entries = module.keys["draw"].entries("each input's distribution")
    return {key.one_of(module.inputs, "an input"): _draw(node.scalar("a distribution"), scope) for key, node in entries}


def _draw(text: Text, scope: Scope) -> Draw:
    match node := parse_expression(text):
        case ast.Call(func=ast.Name(id="normal" | "uniform" | "choice" | "integers" as kind), keywords=[]):
            args = tuple(inexact(number_of(arg, scope)) for arg in node.args)
        case _:
            raise error_at(node, f"{source(node)} is not a distribution", _DRAWS)
    if kind == "normal":
        args += (Const(0), Const(1))[len(args) :]
    if not args or (kind != "choice" and len(args) != 2):
        raise error_at(node, f"`{kind}` has the wrong number of arguments", _DRAWS)
    if not all(arg.on_host for arg in args):
        raise error_at(node, "the arguments of a distribution depend on sizes and params alone")
    if kind == "integers" and any(arg.type == Type.FLOAT for arg in args):
        raise error_at(node, "`integers` takes integers")
    return Draw(kind, args)


def read_workloads(module: Module, key: str) -> dict[str, Workload]:
    entries = module.keys[key].entries("named sets of sizes and params")
    return {name.identifier(): _workload(module, name.value, node) for name, node in entries}


def _workload(module: Module, name: str, node: Node) -> Workload:
    sizes: dict[str, int | tuple[int, ...]] = {}
    params: dict[str, Setting] = {}
    strides: dict[str, tuple[int, ...]] = {}
    dtype = layout = None
    for key, value in node.entries("sizes and params"):
        if key.value in module.sizes:
            raise key.error(f"`{key.value}` is derived from other sizes, so it cannot be set")
        word = key.one_of([*module.input_sizes, *module.params, "dtype", "layout", "strides"], "a size or a param")
        if value.is_scalar and not value.text.value:
            raise key.error(f"`{word}` has no value")
        if word in module.groups:
            axes = sizes[word] = read_integers(value, least=0)
            if len(axes) > MAX_AXES:
                raise value.text.error(TOO_MANY_AXES)
        elif word in module.input_sizes:
            sizes[word] = read_integer(value.scalar(f"one number for the size `{word}`"), least=0)
        elif word in module.params:
            params[word] = read_setting(module.params[word], value)
        elif word == "dtype":
            dtype = value.scalar("a dtype").one_of(DTYPES, "a dtype")
        elif word == "layout":
            layouts = [each.value for each, _ in module.keys["layouts"].entries("named layouts")]
            layout = value.scalar("the name of a layout").one_of(layouts, "one of the `layouts`")
        else:
            given = value.entries("each input's strides")
            strides = {tensor.one_of(module.inputs, "an input"): read_integers(steps) for tensor, steps in given}
    workload = Workload(name, sizes, params, dtype, layout, strides)
    _check_strides(module, workload, node.text)
    return workload


def _check_strides(module: Module, workload: Workload, where: Text) -> None:
    for tensor, strides in workload.strides.items():
        rank = 0
        for axis in module.inputs[tensor].type.axes:
            group = workload.sizes.get(ast.unparse(axis.value)) if isinstance(axis, ast.Starred) else (1,)
            if not isinstance(group, tuple):
                raise where.error(f"the strides of `{tensor}` need the sizes of its group {source(axis)}")
            rank += len(group)
        if len(strides) != rank:
            raise where.error(f"`{tensor}` has {rank} axes here, but {len(strides)} strides")
