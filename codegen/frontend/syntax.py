"""Python syntax trees of a spec's formulas, with the way back from each node to its place in the file."""

import ast
import re
import warnings
from dataclasses import replace

from codegen.errors import Location, SpecError
from codegen.frontend.limits import MAX_NESTING, MAX_NODES, TOO_DEEP, TOO_MANY_NODES
from codegen.frontend.text import Text, quote, suggest

_COMMENT = re.compile(r"#.*")
_OPERAND_OR_OPERATOR = re.compile(r"\w+|[-+*/%@&|^~<>.]+|[(\[]")
# Python has no `t[*b: B]`. Without its star the index still ranges over the group, and no column moves.
_STATED_GROUP = re.compile(r"([\[,] *)\*(?=\w+ *:)")
_SYNTAX_HINTS = {
    "Generator expression must be parenthesized": "write max((x[i] for i in N), default=0)",
    "inconsistent use of tabs": "indent with spaces",
    "expected 'else'": "a select is `a if condition else b`",
    "invalid syntax": "formulas are Python: `and`, `or`, `not`, `**`, `a if condition else b`",
}


def parse_statements(text: Text) -> list[ast.stmt]:
    if text.folded:
        raise text.error("YAML folds these lines into one", "start the formula with `|`, as in `forward: |`")
    tree = _parse(text, "exec")
    assert isinstance(tree, ast.Module)
    return tree.body


def parse_expression(text: Text) -> ast.expr:
    text = text.part(0)
    if not text.value:
        raise text.error("a value is missing here")
    tree = _parse(replace(text, value=_COMMENT.sub("", text.value).replace("\n", " ")), "eval")
    assert isinstance(tree, ast.Expression)
    return tree.body


def _parse(text: Text, mode: str) -> ast.AST:
    code = _COMMENT.sub("", text.value)
    depth = 0
    for number, line in enumerate(code.split("\n")):
        for bracket in re.finditer(r"[][()]", line):
            depth += 1 if bracket[0] in "([" else -1
            if depth > MAX_NESTING:
                raise SpecError(TOO_DEEP, text.at(number, bracket.start()))
        if found := re.search(r"[^\t -~]", line):
            message = f"the character {found[0]!r} (U+{ord(found[0]):04X}) cannot stand in a formula"
            raise SpecError(message, text.at(number, found.start()), "names, operators and spaces are ASCII")
    # Python's parser recurses in C along a chain of operators, so a long one must not reach it.
    if len(_OPERAND_OR_OPERATOR.findall(code)) > 2 * MAX_NODES:
        raise text.error(TOO_MANY_NODES)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree: ast.AST = ast.parse(_STATED_GROUP.sub(r"\1 ", code), mode=mode)
    except SyntaxError as error:
        where = text.at((error.lineno or 1) - 1, max((error.offset or 1) - 1, 0))
        if error.msg.startswith("too many"):
            raise SpecError(TOO_DEEP, where) from None
        hint = next((hint for start, hint in _SYNTAX_HINTS.items() if error.msg.startswith(start)), "")
        message = re.sub(r"(?<=line )\d+", lambda found: str(int(found[0]) + text.line), error.msg)
        raise SpecError(message, where, hint) from None
    except MemoryError:  # the parser's own stack is full
        raise text.error(TOO_DEEP) from None
    except RecursionError:  # Python 3.12 and later give up on a flat chain of about 10,000 terms
        raise text.error(TOO_MANY_NODES) from None
    _mark(tree, text)
    return tree


def _mark(tree: ast.AST, text: Text) -> None:
    """Gives each node the text that it came from, as `origin`, and refuses a tree that is nested too deep."""
    stack = [(tree, 0)]
    while stack:
        node, depth = stack.pop()
        vars(node)["origin"] = text
        if depth > MAX_NESTING and hasattr(node, "lineno"):
            raise error_at(node, TOO_DEEP)
        # These nest without brackets. `a + b + c` is flat to its author, though its tree leans left.
        nests = isinstance(node, ast.UnaryOp | ast.IfExp) or isinstance(getattr(node, "op", None), ast.Pow)
        children = ast.iter_child_nodes(node)
        stack += [(child, depth + nests) for child in children if child._fields or isinstance(child, ast.stmt)]


def location(node: ast.AST) -> Location:
    origin: Text = vars(node)["origin"]
    return origin.at(getattr(node, "lineno", 1) - 1, getattr(node, "col_offset", 0))


def error_at(node: ast.AST, message: str, hint: str = "") -> SpecError:
    return SpecError(message, location(node), hint)


def source(node: ast.expr, limit: int = 60) -> str:
    """The node as its author wrote it, in backquotes."""
    lines = vars(node)["origin"].lines[node.lineno - 1 : node.end_lineno]
    if len(lines) == 1:
        return quote(lines[0][node.col_offset : node.end_col_offset], limit)
    return quote(" ".join([lines[0][node.col_offset :], *lines[1:-1], lines[-1][: node.end_col_offset]]), limit)


def subscripts_of(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def names_in(node: ast.AST) -> list[ast.Name]:
    """In reading order."""
    found = [child for child in ast.walk(node) if isinstance(child, ast.Name)]
    return sorted(found, key=lambda name: (name.lineno, name.col_offset))


def holds_return(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return any(map(holds_return, statement.body + statement.orelse))
    return isinstance(statement, ast.Return)


def defined_names(statements: list[ast.stmt]) -> set[str]:
    """The tensors and helpers that a formula defines, under any choice."""
    names = set()
    for statement in statements:
        match statement:
            case ast.FunctionDef(name=name):
                names.add(name)
            case ast.For(body=body):
                names |= defined_names([each for each in body if not _assigns_a_local(each)])
            case ast.If(body=body, orelse=orelse):
                names |= defined_names(body + orelse)
            case ast.Assign(targets=[target, *_]):
                for each in target.elts if isinstance(target, ast.Tuple) else [target]:
                    names.update(name.id for name in names_in(each)[:1])
    return names


def _assigns_a_local(statement: ast.stmt) -> bool:
    """Inside a `for`, a name without subscripts is local to the loop."""
    return isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)


def bind_arguments(
    call: ast.Call, names: list[str], required: int, positional: int | None = None
) -> dict[str, ast.expr]:
    """A call's arguments by name. The first `required` must be given; the first `positional` may go without names."""
    function = source(call.func)
    by_position = names[:positional]
    if len(call.args) > len(by_position):
        takes = f"({', '.join(by_position)})"
        raise error_at(call.args[len(by_position)], f"too many arguments: by position, {function} takes {takes}")
    given = dict(zip(by_position, call.args, strict=False))
    for keyword in call.keywords:
        name = keyword.arg or "**"
        if name not in names:
            raise error_at(keyword, f"{function} has no argument `{name}`", suggest(name, names))
        if name in given:
            raise error_at(keyword, f"the argument `{name}` is given twice")
        given[name] = keyword.value
    for name in names[:required]:
        if name not in given:
            raise error_at(call, f"{function} needs the argument `{name}`")
    return given


def tokens(text: Text) -> list[str | int]:
    """The words and marks of the text, and the indentation of each statement."""
    found: list[str | int] = []
    depth = 0
    for line in _COMMENT.sub("", text.value).split("\n"):
        if line.strip() and depth == 0:
            found.append(len(line) - len(line.lstrip()))
        found += re.findall(r"\w+|\S", line.replace("'", '"'))
        depth += sum(map(line.count, "([")) - sum(map(line.count, ")]"))
    return found
