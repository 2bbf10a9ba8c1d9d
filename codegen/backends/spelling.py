"""Printing expressions from a table of spellings."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from codegen.backends.names import Namer
from codegen.ir.nodes import Apply, Const, Expr
from codegen.schedule.targets import UnsupportedError
from codegen.tiles.kernel import INSTANCE, Kernel, Pointer, Var

ATOM = 100
WIDTH = 120


class Form(NamedTuple):
    """Text with `{0}`, `{1}` for the arguments. An argument that binds less tightly than its level gets brackets."""

    text: str
    level: int = ATOM
    argument_levels: tuple[int, ...] = (0, 0, 0, 0)


def infix(symbol: str, level: int, arguments: int | None = None) -> Form:
    """A left-associative operator, unless `arguments` gives the level that both operands need."""
    levels = (level, level + 1) if arguments is None else (arguments, arguments)
    return Form(f"{{0}} {symbol} {{1}}", level, levels)


def call(name: str, arity: int = 1) -> Form:
    return Form(f"{name}({', '.join(f'{{{position}}}' for position in range(arity))})")


class ExpressionPrinter:
    forms: Mapping[str, Form]
    real: str  # the type of the arithmetic, which a form writes as `{real}`

    def __init__(self, kernel: Kernel, reserved: frozenset[str], bad_start: str | None = None) -> None:
        self.kernel, self.namer = kernel, Namer(reserved, bad_start)
        self.names: dict[Var | str, str] = {}
        # The arguments that pick an instance are named first, so that they keep their names in any clash.
        for parameter in sorted(kernel.parameters, key=lambda each: getattr(each, "variable", None) not in INSTANCE):
            if isinstance(parameter, Pointer):
                self.names[parameter.name] = self.namer.name(f"{parameter.name}_ptr")
            else:
                self.name(parameter.variable)

    def name(self, var: Var) -> str:
        if var not in self.names:
            self.names[var] = self.namer.name(self.kernel.names.get(var.name, var.name))
        return self.names[var]

    def literal(self, node: Const, parent: Form | None) -> str:
        raise NotImplementedError

    def form(self, node: Apply) -> Form:
        if node.function not in self.forms:
            raise UnsupportedError(f"{self.kernel.name} needs `{node.function}`, which this target cannot express")
        return self.forms[node.function]

    def text(self, node: Expr, level: int = 0, parent: Form | None = None) -> str:
        """In brackets if it binds less tightly than `level`. `parent` is the form that it is an argument of."""
        if isinstance(node, Var):
            return self.name(node)
        if isinstance(node, Const):
            text = self.literal(node, parent)
            return f"({text})" if text.startswith("-") and level >= ATOM else text
        assert isinstance(node, Apply), f"{node} has no place in a kernel"
        form = self.form(node)
        args = [self.text(arg, at, form) for arg, at in zip(node.args, form.argument_levels, strict=False)]
        text = form.text.format(*args, real=self.real)
        return text if form.level >= level else f"({text})"


def indent(lines: Iterable[str], width: int) -> list[str]:
    return [" " * width + line if line else line for line in lines]


def wrapped(opening: str, items: Sequence[str], closing: str, joint: str = ", ", room: int = WIDTH) -> list[str]:
    """Python on one line if it fits, else with the items filled into lines of their own."""
    if len(line := opening + joint.join(items) + closing) <= room:
        return [line]
    pieces = [f"{item}," for item in items] if joint == ", " else [items[0], *(joint.lstrip() + i for i in items[1:])]
    return [opening, *indent(filled(pieces, room - 4), 4), closing]


def filled(pieces: Sequence[str], room: int) -> list[str]:
    """As many whole pieces to a line as there is room for."""
    whole = " ".join(piece.replace(" ", "\0") for piece in pieces)
    lines = textwrap.wrap(whole, room, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]
