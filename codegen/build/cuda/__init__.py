"""`<op>.cu` and `<op>.h`: the kernels, the host plan that launches them, and a C API."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jinja2

from codegen.backends import cuda as backend
from codegen.backends.library import Library
from codegen.backends.names import Namer
from codegen.build.cuda.api import DTYPE_CODES, MOST_AXES, STATUSES, TAKEN, Api
from codegen.build.cuda.plan import ChoicePrinter
from codegen.build.cuda.text import block, braces, comment, filled, prose, string
from codegen.build.routes import Choice, Routing, words_of
from codegen.ir.dtypes import DTYPES, ITEM_SIZES

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_HELPER_FILES = ("binding.cuh", "results.cuh", "launching.cuh")
_INCLUDES = ("cuda_runtime.h", "math.h", "stdio.h", "string.h", "initializer_list", "type_traits")
_OWN_NAMES = "plan call params bind forward backward run host Data Axes as As CODEGEN_TEMPLATE"
_KINDS = {"float": "kFloats", "int": "kWholes", "bool": "{CODEGEN_BOOL}"}


@functools.cache
def _helpers() -> Library:
    tables = {"dtype_names": braces(map(string, DTYPES)), "item_sizes": braces(ITEM_SIZES.values())}
    return Library("\n".join(_TEMPLATES.get_template(name).render(tables) for name in _HELPER_FILES))


def host_helpers(code: str) -> str:
    """The definitions that this host code uses."""
    return _helpers().needed_by(code).strip()


def print_cuda(routing: Routing, header: Sequence[str]) -> dict[str, str]:
    """The two files by name. `header` is their opening lines."""
    api, spec = Api(routing.spec), routing.spec
    lines = backend.with_helpers("\n\n".join(source.text.strip() for source in routing.kernels)).splitlines()
    includes = [line for line in lines if line.startswith("#include")]
    host = "\n".join(_host(api, routing))
    shared = {"api": api, "stages": ["forward", "backward"] if api.has_backward else ["forward"]}
    source = _TEMPLATES.get_template("source.cu.j2").render(
        shared,
        opening=comment(header),
        includes=dict.fromkeys([*includes, *(f"#include <{name}>" for name in _INCLUDES)]),
        kernels="\n".join(line for line in lines if line not in includes).strip(),
        helpers=host_helpers(host),
        host=host,
        defaults=spec.params and filled("return {", [api.default(param) for param in spec.params], ",", "};", 2),
    )
    formula = comment("    " + line for line in spec.formula.strip("\n").splitlines())
    declarations = _TEMPLATES.get_template("header.h.j2").render(
        shared,
        opening=[*comment(header), *(["//", *prose(spec.doc)] if spec.doc else []), "//", *formula],
        most_axes=MOST_AXES,
        dtype_codes=DTYPE_CODES.values(),
        statuses=STATUSES,
        params=_aligned([(api.declaration(param), api.about(param)) for param in spec.params]),
        fields=_aligned(_fields(api)),
    )
    return {f"{spec.name}.cu": source, f"{spec.name}.h": declarations}


def _fields(api: Api) -> list[tuple[str, str]]:
    fields = [(f"{'const ' * (not f.written)}codegen_tensor* {f.name};", f.about) for f in api.fields.values()]
    if api.params:
        fields.append((f"const {api.prefix}_params* params;", "NULL for the defaults"))
    if api.has_backward:
        fields += [
            ("void* saved;", "what the forward leaves for the backward, on 16 bytes"),
            ("size_t saved_bytes;", ""),
        ]
    return [*fields, ("void* workspace;", "scratch memory on the device, on 16 bytes"), ("size_t workspace_bytes;", "")]


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(code) for code, _ in rows), default=0)
    return [f"{code:{width}}  {comment([about])[0]}" if about else code for code, about in rows]


def _host(api: Api, routing: Routing) -> Iterator[str]:
    """A struct for each choice, and the function `run` that picks one."""
    own = {f"{api.prefix}_call", f"{api.prefix}_params", *_OWN_NAMES.split(), *api.options.values()}
    reserved = {*TAKEN, *own, *_helpers().names, *(source.name for source in routing.kernels)}
    namer = Namer(reserved)
    structs = {choice: namer.name(_title(choice)) for choice in routing.choices}
    for choice, name in structs.items():
        yield from [*ChoicePrinter(api, choice, {*reserved, name}).lines(name), ""]
    yield from block(f"inline codegen_status run(Plan& plan, const {api.prefix}_call* call)", _run_body(api, structs))


def _run_body(api: Api, structs: Mapping[Choice, str]) -> Iterator[str]:
    yield "message[0] = 0;"
    yield 'if (!call) return fail("%s is NULL", "the call"), plan.failure;'
    if api.has_backward:
        yield "plan.saved = {call->saved, call->saved_bytes};"
    yield "plan.workspace = {call->workspace, call->workspace_bytes};"
    yield from _settle_params(api)
    members = "{plan, *call, params}" if api.params else "{plan, *call}"
    for at, (choice, name) in enumerate(structs.items()):
        opening = "else " if at else ""
        if at < len(structs) - 1:
            opening += f"if ({_selects(api, choice)}) "
        yield f"{opening}carry_out({name}{members}, plan);"
    yield "return failed() ? plan.failure : CODEGEN_OK;"


def _title(choice: Choice) -> str:
    return "_".join(["call", *words_of(choice.choices)]).title().replace("_", "")


def _selects(api: Api, choice: Choice) -> str:
    def test(name: str, value: str | bool) -> str:
        if name not in api.params:
            return f"holds(call->{api.fields[name].name}, {_KINDS[str(value)]})"
        field = f"params.{api.params[name]}"
        return f"{field} == {api.options[value]}" if isinstance(value, str) else "!" * (not value) + field

    return " && ".join(test(name, value) for name, value in choice.choices.items())


def _settle_params(api: Api) -> Iterator[str]:
    if not api.params:
        return
    yield f"const {api.prefix}_params defaults = {api.prefix}_default_params();"
    yield f"{api.prefix}_params params = call->params ? *call->params : defaults;"
    lengths = {param.name: param.length for param in api.spec.params}
    for param in api.spec.params:
        field = api.params[param.name]
        for at in [""] if param.length is None else [f"[{at}]" for at in range(param.length)]:
            if source := param.default_from:
                default = f"params.{api.params[source]}{at if lengths[source] else ''}"
                default = f"double({default})" if param.kind == "float" else default
            else:
                default = f"defaults.{field}{at}"
            yield f"settle(params.{field}{at}, {default}, {string(param.name)});"
        if options := api.allowed(param):
            what = string(f"{param.name} must be {' or '.join(options)}")
            yield from filled("check_option(", [f"params.{field}", braces(options), what], ",", ");", 2)
