"""Expressions and definitions as text in the spec language."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace as with_fields

from codegen.ir import facts
from codegen.ir.dtypes import DTYPES
from codegen.ir.nodes import SORTS, TRUE, Apply, Const, Expr, Index, Load, Reduce, Symbol, Type
from codegen.ir.op import Definition, blocks_of
from codegen.ir.reductions import identity
from codegen.ir.walk import find, fresh, per_node, postorder, replace

_SELECT, _OR, _AND, _NOT, _COMPARE, _BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT = range(9)
_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(9, 14)
_OPERATORS = {
    "or": ("or", _OR),
    "and": ("and", _AND),
    "lt": ("<", _COMPARE),
    "le": ("<=", _COMPARE),
    "gt": (">", _COMPARE),
    "ge": (">=", _COMPARE),
    "eq": ("==", _COMPARE),
    "ne": ("!=", _COMPARE),
    "bit_or": ("|", _BIT_OR),
    "bit_xor": ("^", _BIT_XOR),
    "bit_and": ("&", _BIT_AND),
    "shift_left": ("<<", _SHIFT),
    "shift_right": (">>", _SHIFT),
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "floordiv": ("//", _PRODUCT),
    "mod": ("%", _PRODUCT),
    "pow": ("**", _POWER),
}
_WORTH_A_NAME = 12  # nodes

Shapes = Mapping[str, tuple[Expr, ...]]


def format_expr(expr: Expr, groups: Collection[str] = (), limit: int | None = None) -> str:
    """With a limit, longer text is cut, and never built in full."""
    text = _Printer(groups, limit).text(expr)
    return text if limit is None or len(text) <= limit else text[: limit - 3] + "..."


def format_definitions(
    definitions: Sequence[Definition],
    groups: Collection[str] = (),
    limit: int | None = None,
    shapes: Shapes | None = None,
) -> str:
    """With the tensors' `shapes`, an extent is also stated where the reads would suggest another."""
    printer = _Printer(groups, limit)
    return "\n".join(printer.block(definitions, shapes or {}, 0))


def name_repeats(
    definitions: Sequence[Definition], taken: Collection[str], label: Callable[[Expr], str | None] | None = None
) -> list[Definition]:
    """Makes temporaries of long repeated parts, without which the text of a shared graph can grow exponentially.

    With `label`, which may know a part's name, that goes for parts that several definitions share too.
    """
    shared = _uses(*(each.value for each in definitions)) if label else None
    names, result = set(taken) | {definition.name for definition in definitions}, []
    named: dict[Expr, Expr] = {}
    for definition in definitions:
        nodes = list(postorder(definition.value))
        uses = shared or _uses(definition.value)
        order = [node for node in (*definition.indices, *nodes) if isinstance(node, Index)]
        for node in () if definition.loops else nodes:
            if uses[node] > 1 and _size(short := replace(node, named)) >= _WORTH_A_NAME and _stands_alone(node):
                indices = tuple(index for index in dict.fromkeys(order) if index in node.free)
                wish = (label and label(node)) or ("passes" if node.type == Type.BOOL else "part")
                result.append(Definition(fresh(wish, names), indices, short))
                names.add(result[-1].name)
                named[node] = result[-1].element
        result.append(with_fields(definition, value=replace(definition.value, named)))
    return result


def _uses(*roots: Expr) -> Counter[Expr]:
    return Counter(child for node in postorder(*roots) for child in node.children)


@per_node
def _size(node: Expr) -> int:
    return 1 if isinstance(node, Load | Index) else 1 + sum([_size(child) for child in node.children])


def _stands_alone(node: Expr) -> bool:
    """Whether the node means the same away from the conditions above it."""
    subscripts = [subscript for load in find(Load, node) for subscript in load.subscripts]
    return all(
        isinstance(each, Const) or (isinstance(each, Index) and each.extent.on_host) for each in subscripts
    ) and all(index.extent.on_host for index in node.free)


class _Printer:
    def __init__(self, groups: Collection[str], limit: int | None) -> None:
        self.groups, self.limit = groups, limit
        self.done: dict[Expr, tuple[str, int]] = {}

    def block(self, definitions: Sequence[Definition], shapes: Shapes, depth: int) -> Iterator[str]:
        for block in blocks_of(definitions, depth):
            if len((first := block[0]).loops) == depth:
                yield from self.lines(first, shapes)
                continue
            index, extent = self._loop(first.steps[depth]).split(" in ", 1)
            yield f"{index} in {f'reversed({extent})' if first.loops[depth].reverse else extent}:"
            yield from (f"    {line}" for line in self.block(block, shapes, depth + 1))

    def lines(self, definition: Definition, shapes: Shapes) -> Iterator[str]:
        loads = find(Load, definition.value)
        alone = {each for load in loads for each in load.subscripts} - {
            index
            for load in loads
            for index, extent in zip(load.subscripts, shapes.get(load.tensor, ()), strict=False)
            if isinstance(index, Index) and self.text(index.extent) != self.text(extent)
        }
        alone = set(definition.steps) if definition.loops else alone
        target = [self._target(index, index in alone) for index in definition.indices]
        yield f"{definition.name}{_bracketed(target)} = {self.text(definition.value)}"
        for scatter in definition.scatters:
            for depth, index in enumerate(scatter.indices):
                yield f"{'    ' * depth}{self._loop(index)}:"
            value = self.text(scatter.value, _OR)
            value += "" if scatter.where is TRUE else f" if {self.text(scatter.where, _OR)} else 0"
            place = _bracketed([self._subscript(each) for each in scatter.subscripts])
            yield f"{'    ' * len(scatter.indices)}{definition.name}{place} += {value}"

    def text(self, node: Expr, level: int = _SELECT) -> str:
        if node not in self.done:
            text, own = self._spell(node)
            self.done[node] = (
                text if self.limit is None or len(text) <= self.limit else text[: self.limit] + "...",
                own,
            )
        text, own = self.done[node]
        return text if own >= level else f"({text})"

    def _spell(self, node: Expr) -> tuple[str, int]:
        match node:
            case Const():
                return repr(node.value), _SIGN if repr(node.value).startswith("-") else _ATOM
            case Symbol():
                return f"size({node.name})" if node.name in self.groups else node.name, _ATOM
            case Load():
                return node.tensor + _bracketed([self._subscript(each) for each in node.subscripts]), _ATOM
            case Reduce():
                return self._reduction(node), _ATOM
            case Apply(function="select", args=(condition, a, b)):
                return f"{self.text(a, _OR)} if {self.text(condition, _OR)} else {self.text(b)}", _SELECT
            case Apply(function="not", args=(a,)):
                return f"not {self.text(a, _NOT)}", _NOT
            case Apply(function="neg", args=(a,)):
                return f"-{self.text(a, _POWER)}", _SIGN
            case Apply(args=(a, b)) if node.function in _OPERATORS:
                symbol, level = _OPERATORS[node.function]
                left = level + (level in (_COMPARE, _POWER))
                return f"{self.text(a, left)} {symbol} {self.text(b, level + 1)}", level
            case Apply(function="cast", args=(code, value)):
                return f"cast({self.text(value)}, {_dtype_of(code)})", _ATOM
            case Apply(function="gelu_tanh", args=(value,)):
                return f'gelu({self.text(value)}, approximate="tanh")', _ATOM
            case Apply():
                return f"{node.function}({', '.join([self._subscript(arg) for arg in node.args])})", _ATOM
        assert isinstance(node, Index)
        return node.name, _ATOM

    def _reduction(self, node: Reduce) -> str:
        parts = [self.text(node.body), *map(self._loop, node.indices)]
        generator = " ".join(parts if node.where is TRUE else [*parts, f"if {self.text(node.where, _OR)}"])
        if node.kind in SORTS:
            options = ["descending=True"] * node.descending + ["default=0"] * (node.where is not TRUE)
            arguments = ", ".join([f"({generator})", *options]) if options else generator
            return f"argsort({arguments})[{self.text(node.place)}]"
        is_bare = (
            node.default is None and node.kind in ("max", "min") and node.type == Type.INT and node.where is not TRUE
        )
        default = identity(node) if is_bare else node.default
        options = [] if default is None else [f"default={self.text(default)}"]
        options += ['ties="first"'] * node.first_tie
        return f"{node.kind}(({generator}), {', '.join(options)})" if options else f"{node.kind}({generator})"

    def _loop(self, index: Index) -> str:
        if isinstance(index.extent, Symbol):
            return f"for {index.name} in {index.extent.name}"
        extent = self.text(index.extent)
        return f"for {index.name} in {extent if isinstance(index.extent, Const) else f'range(0, {extent})'}"

    def _is_group(self, node: Expr) -> bool:
        return isinstance(node, Index) and isinstance(node.extent, Symbol) and node.extent.name in self.groups

    def _subscript(self, node: Expr) -> str:
        return "*" * self._is_group(node) + self.text(node)

    def _target(self, index: Index, implied: bool) -> str:
        extent = index.extent.name if isinstance(index.extent, Symbol) else self.text(index.extent)
        return self._subscript(index) + ("" if implied else f": {extent}")


def _dtype_of(code: Expr) -> str:
    if isinstance(code, Const):
        return DTYPES[int(code.value)]
    assert isinstance(code, Symbol)
    return f"dtype({facts.tensor_of_code(code)})"


def _bracketed(parts: Sequence[str]) -> str:
    return f"[{', '.join(parts)}]" if parts else ""
