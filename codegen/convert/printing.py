"""Terms and definitions as the text of a formula."""

import functools
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import sympy
import torch

from codegen.convert.integers import Index, Size, same
from codegen.convert.naming import Names
from codegen.convert.terms import COMPARISONS, Apply, Definition, Fold, Read, Term, apply, walk

_LEVELS = [("if",), ("or",), ("and",), ("not",), COMPARISONS, ("|",), ("^",), ("&",), ("<<", ">>"), ("+", "-")]
_LEVELS += [("*", "/", "//", "%"), ("negative", "~"), ("**",)]
_LEVEL = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_ATOM = len(_LEVELS)
_FUNCTIONS = {"Quotient": "//", "Remainder": "%", "Least": "min", "Greatest": "max"}
_CONNECTIVES = {"And": "and", "Or": "or", "Not": "not"}
_WIDTH = 118


class Printer:
    """`names` maps definitions, params, sizes and dtypes to their text. The printer names the indices itself."""

    def __init__(self, names: Mapping[Any, str]) -> None:
        self._names: dict[Any, str] = dict(names)
        self._free = Names()
        self._bound: list[Index] = []  # in the order in which they were named

    def statement(self, definition: Definition, is_output: bool) -> str:
        self._free = Names(name for key, name in self._names.items() if not isinstance(key, Index))
        indices = [
            self._bind(index) + ("" if is_output or _is_implied(index, definition) else f": {self(index.extent)}")
            for index in definition.indices
        ]
        name: str = self._names[definition]
        right, level = self._printed(definition.body)
        is_call = level == _ATOM and right.endswith(")")
        text = _assignment(f"{name}[{', '.join(indices)}] = " if indices else f"{name} = ", right, is_call)
        if scatter := definition.scatter:
            self._free.taken -= {self._names[index] for index in definition.indices}
            lines = [f"for {self._bind(index)} in {self(index.extent)}:" for index in scatter.indices]
            lines.append(f"{self(Read(definition, scatter.subscripts))} += {self(scatter.value)}")
            text += "".join(f"\n{'    ' * depth}{line}" for depth, line in enumerate(lines))
        return text

    def _bind(self, index: Index) -> str:
        sizes = [index.extent] if index.extent in self._names else [*sympy.S(index.extent).free_symbols]
        wish = self._names[sizes[0]].lower() if len(sizes) == 1 else ""
        self._names[index] = self._free.take(wish, *"ijklmnpqruvw")
        self._bound = [*(each for each in self._bound if each != index), index]
        return self._names[index]

    def __call__(self, term: Term, least: int = 0) -> str:
        """The term's text, in parentheses if its operator's precedence is below `least`."""
        text, level = self._printed(term)
        return f"({text})" if level < least else text

    def _printed(self, term: Term) -> tuple[str, int]:
        """The term's text, and the precedence of its outermost operator."""
        match term:
            case Apply():
                return self._applied(term.function, term.operands)
            case Read(source, subscripts, fill):
                name = self._names[source] if fill is None else f"pad({self._names[source]}, {self(fill)})"
                return f"{name}[{', '.join(map(self, subscripts))}]" if subscripts else name, _ATOM
            case Fold():
                return self._folded(term), _ATOM
            case sympy.Basic() | torch.dtype() if term in self._names:
                return self._names[term], _ATOM
            case sympy.Basic():
                return self._printed(self._spelled(term))
        text = str(term).removeprefix("torch.")
        return text, _LEVEL["negative"] if text.startswith("-") else _ATOM

    def _applied(self, function: str, operands: tuple[Term, ...]) -> tuple[str, int]:
        level = _LEVEL.get(function, _ATOM)
        if function == "item":
            return f"({', '.join(map(self, operands[1:]))})[{self(operands[0])}]", level
        if function == "place":
            return f"{self(operands[0])}[{self(operands[1])}]", level
        if level == _ATOM:
            return f"{function}({', '.join(map(self, operands))})", level
        if function == "if":
            return f"{self(operands[1], 1)} if {self(operands[0], 1)} else {self(operands[2])}", level
        if len(operands) == 1:
            return {"negative": "-", "not": "not "}.get(function, function) + self(operands[0], level), level
        first = self(operands[0], level + (function == "**" or function in COMPARISONS))
        rest = [self(each, _LEVEL["negative"] if function == "**" else level + 1) for each in operands[1:]]
        return f" {function} ".join([first, *rest]), level

    def _folded(self, term: Fold) -> str:
        ranges = [
            self(stop, 1) if start == 0 and stop == index.extent else f"range({self(start)}, {self(stop)})"
            for index, start, stop in term.clauses
        ]
        names = [self._bind(index) for index, _, _ in term.clauses]
        text = self(term.body) + "".join(f" for {name} in {each}" for name, each in zip(names, ranges, strict=True))
        text += "" if term.condition is True else f" if {self(term.condition, 1)}"
        self._free.taken -= set(names)
        return f"{term.kind}(({text}), {term.option})" if term.option else f"{term.kind}({text})"

    def _spelled(self, value: Any) -> Term:
        """A SymPy expression as a literal, or as an Apply of its outermost operation."""
        if value.is_Add:
            terms = sorted(value.args, key=lambda each: (each.could_extract_minus_sign(), *self._rank(each)))
            total = terms[0]
            for term in terms[1:]:
                total = Apply("-", (total, -term)) if term.could_extract_minus_sign() else Apply("+", (total, term))
            return total
        if value.is_Mul or (value.is_Pow and value.exp == -1) or (value.is_Rational and not value.is_Integer):
            top, bottom = sympy.fraction(value)
            if bottom != 1:
                return Apply("/", (top, bottom))
            factors = sorted(value.args, key=lambda each: (not each.has(Index), each.is_Number, self(each)))
            if -1 in factors:
                return Apply("negative", (-value,))
            return functools.reduce(lambda a, b: apply("*", a, b), factors)
        if value.is_Pow:
            return Apply("**", value.args)
        if value.is_Relational:
            return Apply(value.rel_op, value.args)
        if value.is_Number:
            return int(value) if value.is_Integer else float(value)
        if not value.args:
            return "pi" if value is sympy.pi else bool(value)
        name = type(value).__name__
        return Apply((_FUNCTIONS | _CONNECTIVES).get(name, name), value.args)

    def _rank(self, term: Size) -> tuple[bool, int, str]:
        """Indices come first in a sum, the outer before the inner, and numbers last."""
        depth = min(map(self._bound.index, term.atoms(Index)), default=len(self._bound))
        return term.is_Number, depth, self(term)


def _is_implied(index: Index, definition: Definition) -> bool:
    """Whether the language finds the extent from the axes that the index subscripts.

    Reads through `pad`, and places in an order, count only if no other read does.
    """
    plain: list[Index] = []
    weak: list[Index] = []
    for term in walk(definition.body):
        match term:
            case Read(source, subscripts, fill):
                pairs = zip(subscripts, source.indices, strict=True)
                (plain if fill is None else weak).extend(axis for subscript, axis in pairs if subscript == index)
            case Apply("place", (order, place)) if place == index:
                weak.append(order.clauses[0][0])
    axes = plain or weak
    return bool(axes) and all(same(axis.extent, index.extent) for axis in axes)


def _assignment(left: str, right: str, is_call: bool) -> str:
    """A statement that is too long for one line continues inside parentheses: its call's own, or new ones."""
    if len(left + right) <= _WIDTH:
        return left + right
    function, _, inside = right[:-1].partition("(") if is_call else ("", "", right)
    return "\n    ".join([f"{left}{function}(", *_lines(inside)]) + "\n)"


def _lines(text: str) -> Iterator[str]:
    """Breaks only before an operator or a keyword, and outside subscripts."""
    glued = re.sub(r"\[[^][]*\]", lambda found: found[0].replace(" ", "\0"), text)
    glued = re.sub(r" (?!(for|if|else|and|or|[-+*/]) )", "\0", glued)
    lines = textwrap.wrap(glued, _WIDTH - 4, break_long_words=False, break_on_hyphens=False)
    return (line.replace("\0", " ") for line in lines)
