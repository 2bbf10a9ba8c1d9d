"""Names for a kernel's values that the formula gives none."""

import re
from collections.abc import Mapping, Sequence

from codegen.ir.nodes import ONE, Apply, Const, Expr, Index, Load, Symbol, Type
from codegen.ir.printer import format_expr
from codegen.ir.walk import Names, find
from codegen.schedule.indices import is_merged
from codegen.tiles.kernel import Statement, Var, statements

_WORDS = {" + ": "_plus_", " - ": "_minus_", " * ": "_times_", " / ": "_over_", "-": "minus_", ".0": ""}


def argument_name(node: Expr) -> str:
    if isinstance(node, Symbol) and node.name.endswith(" parts"):
        return "parts"
    if isinstance(node, Symbol) and (node.name.startswith("device.") or node.name.endswith(".group_stride[-1]")):
        return node.name.removeprefix("device.").replace(".group_stride[-1]", "_row_stride")
    if node.type == Type.AXES:
        return format_expr(node).replace(".group_", "_").replace(".", "_") + "s"
    text = re.sub(r"(float|size)\(|\.group", lambda match: "" if match[1] else ".", format_expr(node, limit=60))
    for operator, word in _WORDS.items():
        text = text.replace(operator, word)
    text = re.sub(r"^1(?!\d)", "one", text.lstrip("("))
    return text if text[0].isalpha() and (isinstance(node, Symbol) or len(text) <= 28) else "factor"


def element_name(element: Load, shape: tuple[Expr, ...]) -> str:
    if any(map(is_merged, element.subscripts)):
        return element.tensor
    chosen = [each for each, extent in zip(element.subscripts, shape, strict=True) if extent is not ONE]
    return "_".join([element.tensor, *(str(each.value) for each in chosen if isinstance(each, Const))])


def value_name(node: Expr) -> str:
    assert isinstance(node, Apply)
    first = node.args[0]
    if node.function == "select" and isinstance(first, Symbol) and isinstance(read := node.args[1], Load):
        return f"{read.tensor}_or_default"
    if node.function == "float" and isinstance(first, Symbol | Index):
        return f"{first.name}_float"
    if node.type != Type.FLOAT:
        names = sorted(index.name for index in node.free)
        if not names and node.type == Type.INT and len(sizes := find(Symbol, node)) == 1 and not find(Load, node):
            return f"{sizes[0].name}_count"
        kind = "test" if node.type == Type.BOOL else "index" if names else "count"
        return f"{names[0]}_{kind}" if len(names) == 1 else kind
    nouns = {
        "add": "total",
        "sub": "difference",
        "mul": "product",
        "div": "quotient",
        "neg": "negated",
        "select": "chosen",
    }
    return nouns.get(node.function, f"{node.function}_value")


def stem_of(node: Expr) -> str:
    """As `value_name`, but one step of arithmetic on sizes is spelled out, as in `H_minus_1`."""
    is_short = isinstance(node, Apply) and node.function in ("add", "sub", "mul") and node.type == Type.INT
    is_of_sizes = all(
        isinstance(each, Const) or (isinstance(each, Symbol) and each.name.isidentifier()) for each in node.children
    )
    return argument_name(node) if is_short and is_of_sizes else value_name(node)


def final_names(body: Sequence[Statement], arguments: Sequence[Var], stems: Mapping[str, str]) -> dict[str, str]:
    """What to print for each variable that has only a stem. Those that are left are numbered in order, without gaps."""
    defined = [var.name for each in statements(body) if isinstance(var := getattr(each, "var", None), Var)]
    names = Names(name for name in (*defined, *(each.name for each in arguments)) if name not in stems)
    return {name: names.take(stems[name]) for name in dict.fromkeys(defined) if name in stems}
