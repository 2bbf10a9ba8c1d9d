"""What the printers of host expressions share, whatever their language."""

from collections.abc import Callable
from typing import ClassVar

from codegen.ir.nodes import Apply, Expr
from codegen.ir.primitives import COMPOSITES
from codegen.ir.walk import postorder, rewrite

ATOM = 100  # binds more tightly than any operator; a conditional has level 0
_LONGEST = 200  # characters; naming what is longer keeps a shared graph's text short, and its nesting shallow


class HostPrinter:
    """`lines` gathers the assignments that must come before the texts that were asked for."""

    assignment: ClassVar[str]  # with places for a name and a value

    def __init__(self, spell_symbol: Callable[[str], str], new_name: Callable[[], str]) -> None:
        self._spell_symbol, self._new_name = spell_symbol, new_name
        self._done: dict[Expr, tuple[str, int]] = {}
        self.lines: list[str] = []

    def text(self, expr: Expr, level: int = 0) -> str:
        expr = rewrite(expr, self._expand)
        for node in postorder(expr, enter=lambda node: node not in self._done):
            if node not in self._done:
                text, own = self._spell(node)
                # A chain is printed as a whole, and would not use the name of a link.
                is_a_link = isinstance(node, Apply) and node.function in ("largest", "gcd", "and")
                if len(text) > _LONGEST and node is not expr and not is_a_link:
                    name = self._new_name()
                    self.lines.append(self.assignment.format(name, text))
                    text, own = name, ATOM
                self._done[node] = text, own
        return self._at(expr, level)

    def _at(self, node: Expr, level: int) -> str:
        text, own = self._done[node]
        return text if own >= level else f"({text})"

    def _expand(self, node: Expr) -> Expr:
        if isinstance(node, Apply) and node.function in COMPOSITES:
            return COMPOSITES[node.function](*node.args)
        return node

    def _spell(self, node: Expr) -> tuple[str, int]:
        """The node's text and how tightly it binds. Its children are done."""
        raise NotImplementedError
