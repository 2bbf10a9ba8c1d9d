"""`<op>_triton.py`: an op's kernels, their plans and the PyTorch glue, in one file that stands alone."""

import builtins
import hashlib
import keyword
import re
import textwrap
from collections.abc import Collection, Sequence
from typing import NamedTuple

import jinja2

from codegen.backends.names import Namer
from codegen.backends.spelling import wrapped
from codegen.build.python_plans import bind_body, indented, plan_body
from codegen.build.python_support import global_names, import_block, split_imports, support_for, support_names
from codegen.build.routes import Choice, Routing, words_of
from codegen.host.call import python_signature
from codegen.host.declarations import torch_arguments
from codegen.host.python import literal, tuple_of
from codegen.host.reach import device_params
from codegen.host.signature import FAMILIES
from codegen.ir.dtypes import type_of
from codegen.ir.spec import Spec
from codegen.ir.walk import fresh
from codegen.pipeline import BACKENDS

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("codegen.build"),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
_FRAME_NAMES = {"check_params", "bind", "call", "each", "found", "params", "tl", "l", "I", "O"}


class _Function(NamedTuple):
    name: str
    parameters: str
    body: list[str]


def print_triton(routing: Routing, header: Sequence[str]) -> dict[str, str]:
    spec = routing.spec
    kernel_imports, kernels = split_imports(
        BACKENDS["triton"].with_helpers("\n\n\n".join(k.text.strip() for k in routing.kernels))
    )
    reserved = {*keyword.kwlist, *dir(builtins), *_FRAME_NAMES, *support_names(), *(k.name for k in routing.kernels)}
    plans = [_Function("check_params", "params", _params_body(spec, reserved))]
    tables: dict[str, list[str]] = {}
    chosen: list[str] = []
    namer = Namer(reserved | {spec.name})
    for choice in routing.choices:
        result = _print_choice(spec, choice, namer, reserved, plans, tables)
        test = " and ".join(_choice_test(spec, name, value) for name, value in choice.choices.items())
        chosen += result if choice is routing.choices[-1] else [f"if {test}:", *indented(result)]
    plans.append(_Function("bind", "call", chosen))

    glue, arguments = torch_arguments(spec)
    instance = fresh("OP", {spec.name, *arguments["inputs"], *arguments["params"]})
    wiring = [
        f"{instance} = {glue}(",
        "    Planner(check_params, bind),",
        *(
            f"    {name}={literal(value)},"
            for name, value in arguments.items()
            if value or name in ("inputs", "params")
        ),
        ")",
    ]
    listed = [line for name, rows in tables.items() for line in (f"{name} = [", *indented(rows), "]")]
    own_code = "\n".join(
        [*listed, *(f"def {each.name}():\n" + "\n".join(indented(each.body)) for each in plans), *wiring]
    )
    support_imports, support = support_for(own_code)
    wiring.insert(1, f'    "{hashlib.sha256((kernels + own_code + support).encode()).hexdigest()[:12]}",')
    name = _public_name(spec.name, "\n".join([*kernel_imports, *support_imports, kernels, own_code, support]))
    if name != spec.name and hasattr(builtins, spec.name):
        wiring += ["", "", *_alias(spec.name, name)]
    text = _TEMPLATES.get_template("triton.py.jinja").render(
        header=header,
        imports=import_block([*kernel_imports, *support_imports]),
        function=_public_function(spec, name, instance),
        kernels=kernels,
        plans=plans,
        tables=listed,
        support=support,
        wiring=wiring,
    )
    return {f"{spec.name}_triton.py": text}


def _public_name(name: str, code: str) -> str:
    """The op's own name, unless the rest of the file needs that for something else, as it does `max` or `torch`."""
    return fresh(name, {*global_names(code), *keyword.kwlist})


def _alias(name: str, defined_as: str) -> list[str]:
    return [
        "def __getattr__(name):",
        f'    """This file needs the built-in `{name}`, but importers get the op under that name."""',
        f"    if name != {literal(name)}:",
        "        raise AttributeError(name)",
        f"    return {defined_as}",
    ]


def _public_function(spec: Spec, name: str, instance: str) -> _Function:
    inputs = [tensor.name for tensor in spec.op({}).inputs]
    params = ", ".join(f"{literal(param.name)}: {param.name}" for param in spec.params)
    parameters = [
        each.name if each.default is each.empty else f"{each.name}={literal(each.default)}"
        for each in python_signature(spec).parameters.values()
    ]
    parameters[len(inputs) : len(inputs)] = ["*"] * bool(spec.params)
    call = wrapped(f"return {instance}(", [tuple_of(inputs), f"{{{params}}}"], ")")
    return _Function(name, ", ".join(parameters), [*_docstring(spec), *call])


def _docstring(spec: Spec) -> list[str]:
    doc = [line for paragraph in spec.doc.strip().splitlines() for line in textwrap.wrap(paragraph, 110) or [""]]
    lines = [*(doc or [f"The op {spec.name}."]), "", *indented(spec.formula.strip().splitlines())]
    escaped = [
        "".join(c if c.isprintable() and c != "\\" else literal(c)[1:-1] for c in line.rstrip()) for line in lines
    ]
    first, *rest = [line.replace('"""', '\\"\\"\\"') for line in escaped]
    return ['"""' + re.sub('^"', '\\\\"', first), *rest, '"""']


def _params_body(spec: Spec, reserved: Collection[str]) -> list[str]:
    params, on_device, namer, lines = spec.params, device_params(spec), Namer(reserved), []
    locals_ = {param.name: namer.name(param.name) for param in params}
    for param in params:
        value = f"params[{literal(param.name)}]"
        if param.default_from:
            value = f"{locals_[param.default_from]} if {value} is None else {value}"
        extra = [param.length] if param.length is not None else [param.options] if param.kind == "choice" else []
        arguments = ", ".join(
            [literal(param.name), value, *map(literal, extra), *["on_device=True"] * (param.name in on_device)]
        )
        lines.append(f"{locals_[param.name]} = {param.kind}{'s' * (param.length is not None)}_param({arguments})")
    return [*lines, *wrapped("return {", [f"{literal(name)}: {local}" for name, local in locals_.items()], "}")]


def _choice_test(spec: Spec, name: str, value: str | bool) -> str:
    if any(param.name == name for param in spec.params):
        given = f"call.sizes[{literal(name)}]"
        return f"{given} == {literal(value)}" if isinstance(value, str) else "not " * (not value) + given
    dtypes = tuple(dtype for dtype in FAMILIES["any"] if type_of(dtype).name.lower() == value)
    usual = "float32" if spec.choices[name][0] == "float" else "int64" if spec.choices[name][0] == "int" else "bool"
    return f"(call.views.get({literal(name)}, ABSENT).dtype or {literal(usual)}) in {literal(dtypes)}"


def _print_choice(
    spec: Spec,
    choice: Choice,
    namer: Namer,
    reserved: Collection[str],
    functions: list[_Function],
    tables: dict[str, list[str]],
) -> list[str]:
    """The lines of `bind` for one choice. `functions` gains those of its own that no earlier choice has."""

    def define(purpose: str, body: list[str]) -> str:
        if same := [each.name for each in functions if each.body == body]:
            return same[0]
        functions.append(_Function(namer.name("_".join([purpose, *words_of(choice.choices)])), "call", body))
        return functions[-1].name

    _, training, backward = choice.passes
    binding = bind_body(choice, spec.autocast is not None, reserved)
    binding = [f"{define('check', binding)}(call)"] if spec.choices else binding
    plans = [define("plan_forward", plan_body(training, choice.forward[-1], tables, reserved))]
    for route in choice.inference:
        plain = define("plan_inference", plan_body(choice.passes.forward, route, tables, reserved))
        plans = [f'{plain} if call.stage == "forward" else {plans[0]}']
    plans += (
        [define("plan_backward", plan_body(backward, choice.backward[-1], tables, reserved))] if backward else ["id"]
    )
    return [*binding, f"return {', '.join(plans)}"]
