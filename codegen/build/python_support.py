"""The modules that a generated Triton file shares with the runtime, and the pasting of just what it uses of them."""

import ast
import functools
import symtable
import sys
from collections.abc import Iterable
from importlib import resources

# Each uses only those before it. They are read and never imported, since some of them import torch and triton.
_MODULES = (
    "errors",
    "ir/dtypes",
    "ir/whole_numbers",
    *(f"host/{name}" for name in ("arithmetic", "params", "views", "overlap", "layouts")),
    "host/torch_glue",
    "build/triton_call",
)


@functools.lru_cache(maxsize=256)
def global_names(code: str) -> frozenset[str]:
    """The names that the code defines or looks up at the level of its module, built-in ones included."""
    tables, names = [symtable.symtable(code, "<generated>", "exec")], set()
    while tables:
        table = tables.pop()
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()}
    return frozenset(names)


def split_imports(code: str) -> tuple[list[str], str]:
    """A module's opening imports, each of one name, and the rest of it."""
    imports, rest = [], code.strip().splitlines()
    while rest and (not rest[0] or rest[0].startswith(("import ", "from "))):
        imports += [text for node in ast.parse(rest.pop(0)).body for text in _imports(node).values()]
    return imports, "\n".join(rest)


def _imports(node: ast.stmt) -> dict[str, str]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return {}
    opening = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
    return {alias.asname or alias.name: f"{opening} {ast.unparse(alias)}" for alias in node.names}


def _untyped(code: str) -> str:
    """The code without its functions' annotations, like the plans beside it. It keeps its comments and its layout."""
    lines = {at: line.partition("  # type: ignore")[0] for at, line in enumerate(code.splitlines(), 1)}
    for function in [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.FunctionDef)]:
        for node in ast.walk(function):
            if isinstance(node, ast.arg):
                node.annotation = None
            elif isinstance(node, ast.AnnAssign):
                lines[node.lineno] = lines[node.lineno].replace(f": {ast.unparse(node.annotation)} =", " =", 1)
        assert function.returns, "its line is the last of the function's head"
        for at in range(function.lineno, function.returns.lineno):
            del lines[at]
        head = f"def {function.name}({ast.unparse(function.args)}):"
        lines[function.returns.lineno] = " " * function.col_offset + head
    return "\n".join(lines.values())


@functools.cache
def _library() -> tuple[dict[str, str], dict[str, str]]:
    """The imports and the definitions, by the name that each gives."""
    imports: dict[str, str] = {}
    definitions: dict[str, str] = {}
    for module in _MODULES:
        code = _untyped(resources.files("codegen").joinpath(f"{module}.py").read_text(encoding="utf-8"))
        for node in ast.parse(code).body:
            imports |= {name: text for name, text in _imports(node).items() if not text.startswith("from codegen")}
            if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign):
                name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else node.name
                start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                definitions[name] = "\n".join(code.splitlines()[start - 1 : node.end_lineno])
    return imports, definitions


def support_names() -> set[str]:
    imports, definitions = _library()
    return {*imports, *definitions}


def support_for(code: str) -> tuple[list[str], str]:
    """The imports and the definitions that the code needs."""
    imports, definitions = _library()
    used, pending = set[str](), set(global_names(code))
    while pending:
        used |= pending
        pending = {name for each in pending & definitions.keys() for name in global_names(definitions[each])} - used
    pasted = "\n\n\n".join(text for name, text in definitions.items() if name in used)
    return [text for name, text in imports.items() if name in used], pasted


def import_block(imports: Iterable[str]) -> str:
    """Sorted as isort would, the standard library first."""
    standard: list[str] = []
    others: list[str] = []
    for text in sorted(set(imports), key=lambda text: (text.startswith("from"), text)):
        lines = standard if text.split()[1].partition(".")[0] in sys.stdlib_module_names else others
        opening, _, name = text.rpartition(" ")
        if text.startswith("from") and lines and lines[-1].startswith(f"{opening} "):
            lines[-1] += f", {name}"
        else:
            lines.append(text)
    return "\n\n".join("\n".join(lines) for lines in (standard, others) if lines)
