"""`<op>_triton.py`: an op's kernels, their plans and the PyTorch glue, in one file that stands alone."""

import builtins
import hashlib
import keyword
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence

import jinja2

from codegen.backends.names import Namer
from codegen.backends.spelling import wrapped
from codegen.build.python_binding import bind_body
from codegen.build.python_body import Function, indented
from codegen.build.python_plans import Shared, Tables, plan_body
from codegen.build.python_support import global_names, import_block, split_imports, support_for, support_names
from codegen.build.python_tiles import TileFunctions
from codegen.build.routes import Choice, Route, Routing, words_of
from codegen.host.call import python_signature
from codegen.host.declarations import torch_arguments
from codegen.host.dependence import device_params
from codegen.host.python import literal, tuple_of
from codegen.host.signature import FAMILIES
from codegen.ir.dtypes import type_of
from codegen.ir.op import Op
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


def print_triton(routing: Routing, header: Sequence[str]) -> dict[str, str]:
    spec = routing.spec
    module = BACKENDS["triton"].with_helpers("\n\n\n".join(k.text.strip() for k in routing.kernels))
    kernel_imports, kernels = split_imports(module)
    host = _Host(routing)
    tables = [line for name, rows in host.tables.items() for line in (f"{name} = [", *indented(rows), "]")]
    glue, arguments = torch_arguments(spec)
    instance = fresh("OP", {spec.name, *arguments["inputs"], *arguments["params"]})
    wiring = [f"{instance} = {glue}(", "    Planner(check_params, bind),", *indented(_keywords(arguments)), ")"]

    functions = (f"def {each.name}({each.parameters}):\n" + "\n".join(indented(each.body)) for each in host.functions)
    own_code = "\n".join([*tables, *functions, *wiring])
    support_imports, support = support_for(own_code)
    # The op's first argument is a hash of all this code, which keeps PyTorch's caches of two builds apart.
    wiring.insert(1, f'    "{hashlib.sha256((kernels + own_code + support).encode()).hexdigest()[:12]}",')
    name = _public_name(spec.name, "\n".join([*kernel_imports, *support_imports, kernels, own_code, support]))
    if name != spec.name and hasattr(builtins, spec.name):
        wiring += ["", "", *_alias(spec.name, name)]
    text = _TEMPLATES.get_template("triton.py.jinja").render(
        header=header,
        imports=import_block([*kernel_imports, *support_imports]),
        function=_public_function(spec, name, instance),
        kernels=kernels,
        plans=host.functions,
        tables=tables,
        support=support,
        wiring=wiring,
    )
    return {f"{spec.name}_triton.py": text}


class _Host:
    """The file's host functions, `check_params` first and `bind` last, and the tables of tuned numbers they read."""

    def __init__(self, routing: Routing) -> None:
        self.spec = spec = routing.spec
        kernels = [kernel.name for kernel in routing.kernels]
        self.reserved = {*keyword.kwlist, *dir(builtins), *_FRAME_NAMES, *support_names(), *kernels}
        self.namer = Namer(self.reserved | {spec.name})
        self.functions = [Function("check_params", "params", _params_body(spec, self.reserved))]
        self.tables: Tables = {}
        routes = (route for each in routing.choices for route in (*each.forward, *each.inference, *each.backward))
        plans = (route.program.plan.steps for route in routes)
        self.tiles = TileFunctions(routing.choices[0].op, plans, self.namer, self.reserved)
        *others, last = routing.choices
        body = []
        for choice in others:
            test = " and ".join(_choice_test(spec, name, value) for name, value in choice.choices.items())
            body += [f"if {test}:", *indented(self._bind(choice))]
        body += self._bind(last)
        self.functions[1:1] = self.tiles.functions
        self.functions.append(Function("bind", "call", body))

    def _bind(self, choice: Choice) -> list[str]:
        """The lines of `bind` for one choice. They return its plans for the forward and for the backward."""

        def plan(purpose: str, op: Op, route: Route) -> str:
            shared = Shared(self.tables, self.tiles.names, {*self.reserved, *self.tiles.names.values()})
            return self._define(purpose, choice, plan_body(choice.op, op, route, shared))

        passes = choice.passes
        lines = bind_body(choice, self.spec.autocast is not None, self.reserved)
        if self.spec.choices:
            lines = [f"{self._define('check', choice, lines)}(call)"]
        forward = plan("plan_forward", passes.training, choice.forward[-1])
        if choice.inference:
            inference = plan("plan_inference", passes.forward, choice.inference[-1])
            forward = f'{inference} if call.stage == "forward" else {forward}'
        backward = plan("plan_backward", passes.backward, choice.backward[-1]) if passes.backward else "id"
        return [*lines, f"return {forward}, {backward}"]

    def _define(self, purpose: str, choice: Choice, body: list[str]) -> str:
        """The name of a function of `call` with that body. It is added unless an earlier choice has the same."""
        for function in self.functions:
            if function.body == body:
                return function.name
        name = self.namer.name("_".join([purpose, *words_of(choice.choices)]))
        self.functions.append(Function(name, "call", body))
        return name


def _keywords(arguments: Mapping[str, object]) -> Iterator[str]:
    for name, value in arguments.items():
        if value or name in ("inputs", "params"):  # these two have no default
            yield f"{name}={literal(value)},"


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


def _public_function(spec: Spec, name: str, instance: str) -> Function:
    inputs = [tensor.name for tensor in spec.op({}).inputs]
    params = ", ".join(f"{literal(param.name)}: {param.name}" for param in spec.params)
    parameters = [
        each.name if each.default is each.empty else f"{each.name}={literal(each.default)}"
        for each in python_signature(spec).parameters.values()
    ]
    if spec.params:
        parameters.insert(len(inputs), "*")
    call = wrapped(f"return {instance}(", [tuple_of(inputs), f"{{{params}}}"], ")")
    return Function(name, ", ".join(parameters), [*_docstring(spec), *call])


def _docstring(spec: Spec) -> list[str]:
    doc = [line for paragraph in spec.doc.strip().splitlines() for line in textwrap.wrap(paragraph, 110) or [""]]
    lines = [*(doc or [f"The op {spec.name}."]), "", *indented(spec.formula.strip().splitlines())]
    escaped = [
        "".join(c if c.isprintable() and c != "\\" else literal(c)[1:-1] for c in line.rstrip()) for line in lines
    ]
    first, *rest = [line.replace('"""', '\\"\\"\\"') for line in escaped]
    return ['"""' + re.sub('^"', '\\\\"', first), *rest, '"""']


def _params_body(spec: Spec, reserved: Collection[str]) -> list[str]:
    on_device, namer = device_params(spec), Namer(reserved)
    locals_ = {param.name: namer.name(param.name) for param in spec.params}
    lines = []
    for param in spec.params:
        value = f"params[{literal(param.name)}]"
        if param.default_from:
            value = f"{locals_[param.default_from]} if {value} is None else {value}"
        check, arguments = f"{param.kind}_param", [literal(param.name), value]
        if param.length is not None:
            check = "ints_param"
            arguments.append(literal(param.length))
        elif param.kind == "choice":
            arguments.append(literal(param.options))
        elif param.name in on_device:
            arguments.append("on_device=True")
        lines.append(f"{locals_[param.name]} = {check}({', '.join(arguments)})")
    return [*lines, *wrapped("return {", [f"{literal(name)}: {local}" for name, local in locals_.items()], "}")]


def _choice_test(spec: Spec, name: str, value: str | bool) -> str:
    """Python for whether a param has that value, or an `any` input that kind of dtype."""
    if any(param.name == name for param in spec.params):
        given = f"call.sizes[{literal(name)}]"
        return f"{given} == {literal(value)}" if isinstance(value, str) else "not " * (not value) + given
    dtypes = tuple(dtype for dtype in FAMILIES["any"] if type_of(dtype).name.lower() == value)
    usual = {"float": "float32", "int": "int64", "bool": "bool"}[str(spec.choices[name][0])]
    return f"(call.views.get({literal(name)}, ABSENT).dtype or {literal(usual)}) in {literal(dtypes)}"
