"""Params, and the values that a spec gives them."""

import re
from collections.abc import Mapping
from dataclasses import replace

from codegen.frontend.checks import constant
from codegen.frontend.document import Node
from codegen.frontend.expressions import number_of
from codegen.frontend.fractions import inexact
from codegen.frontend.scope import Context, Scope
from codegen.frontend.syntax import parse_expression
from codegen.frontend.text import Text, quote
from codegen.ir.nodes import Number
from codegen.ir.spec import Param, Setting

_MAX_LIST = 64
_KINDS = "a param is `int`, `float`, `bool`, `int[2]` or `a | b | c`, then `= default` if it has one"


def split_default(text: Text) -> tuple[Text, Text | None]:
    found = re.search(r"(?<![=!<>])=(?!=)", text.value)
    return (text.part(0, found.start()), text.part(found.end())) if found else (text.part(0), None)


def read_param(name: str, text: Text, earlier: Mapping[str, Param]) -> Param:
    kind, default = split_default(text)
    if kind.value in ("int", "float", "bool"):
        param = Param(name, kind.value)
    elif found := re.fullmatch(r"int *\[ *([0-9]{1,9}) *\]", kind.value):
        if not 1 <= int(found[1]) <= _MAX_LIST:
            raise kind.error(f"a list param has from 1 to {_MAX_LIST} items")
        param = Param(name, "int", int(found[1]))
    elif "|" in kind.value:
        options = tuple(option.identifier() for option in _separated(kind, "|"))
        if len(set(options)) < len(options):
            raise kind.error("an option is repeated")
        param = Param(name, "choice", options=options, default=options[0])
    else:
        raise kind.error(f"{quote(kind.value)} is not a kind of param", _KINDS)
    if default is None:
        return param
    if default.value in earlier and default.value not in param.options:
        other = earlier[default.value]
        widens = (other.kind, param.kind) == ("int", "float")
        fits = other.length in (None, param.length) and set(other.options) <= set(param.options)
        if not (fits and (other.kind == param.kind or widens)):
            raise default.error(f"`{other.name}` is another kind of param, so it cannot be the default of `{name}`")
        return replace(param, default=None, default_from=other.name)
    return replace(param, default=read_setting(param, Node(default)))


def read_setting(param: Param, node: Node) -> Setting:
    if param.length is not None:
        values = read_integers(node)
        if len(values) not in (1, param.length):
            raise node.text.error(f"`{param.name}` takes one integer or {param.length}, not {len(values)}")
        return values * (param.length // len(values))
    text = node.scalar(f"one value for `{param.name}`")
    if param.kind == "choice":
        return _unquoted(text).one_of(param.options, f"an option of `{param.name}`")
    if param.kind == "bool":
        return replace(text, value=text.value.lower()).one_of(("true", "false"), "a bool") == "true"
    return read_integer(text) if param.kind == "int" else float(read_number(text))


def read_number(text: Text) -> Number:
    """A literal, or arithmetic on literals such as `1 / 255`."""
    if re.fullmatch(r"[-+]?[0-9]{1,18}", text.value):
        return int(text.value)
    spelt = re.fullmatch(r"([-+]?)\.?(inf|nan|true|false)", text.value.lower())
    code = replace(text, value=spelt[1] + spelt[2]) if spelt else text
    if re.fullmatch(r"[-+]?[0-9][0-9.]*[, ][0-9][0-9,. ]*", code.value):
        raise text.error(f"{quote(text.value)} is not a number", "use a decimal point, and no separators")
    value = constant(inexact(number_of(parse_expression(code), Scope(Context()))))
    if value is None:
        raise text.error(f"{quote(text.value)} is not a number")
    return value.value


def read_integer(text: Text, least: int = -(2**63)) -> int:
    value = read_number(text)
    if isinstance(value, bool) or not (float(value).is_integer() and abs(value) < 2**63):
        raise text.error(f"{quote(text.value)} is not a 64-bit integer")
    if value < least:
        raise text.error(f"this must be at least {least}, not {int(value)}")
    return int(value)


def read_integers(node: Node, least: int = -(2**63)) -> tuple[int, ...]:
    """A YAML list, one number, or the text `(1, 2)` or `[1, 2]`."""
    texts = node.scalars("an integer")
    if node.is_scalar and re.fullmatch(r"\(.*,.*\)|\[.*\]", node.text.value):
        texts = _separated(node.text.part(1, -1), ",")
    return tuple(read_integer(text, least) for text in texts)


def read_names(node: Node, what: str) -> list[Text]:
    """A YAML list, or `a, b` without its brackets."""
    names = _separated(node.text, ",") if node.is_scalar and not node.is_empty else node.scalars(what)
    seen = set()
    for name in names:
        if name.value in seen:
            raise name.error(f"{quote(name.value)} is listed twice")
        seen.add(name.value)
    return names


def _separated(text: Text, separator: str) -> list[Text]:
    return [_unquoted(text.part(*found.span())) for found in re.finditer(f"[^{separator}]+", text.value)] or [text]


def _unquoted(text: Text) -> Text:
    return text.part(1, -1) if re.fullmatch(r"(['\"]).*\1", text.value) else text
