"""What the printers of per-thread code share: the statements and operators that C and its relatives write alike."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from codegen.backends.spelling import ATOM, ExpressionPrinter, Form, call, indent, infix
from codegen.ir.nodes import ONE, Apply
from codegen.threads.code import Assign, Define, For, If, Instruction

SELECT, OR, AND, BITS, COMPARE, SHIFT, SUM, PRODUCT, SIGN = range(1, 10)

OPERATORS = {
    "add": infix("+", SUM),
    "sub": infix("-", SUM),
    "mul": infix("*", PRODUCT),
    "div": infix("/", PRODUCT),
    "neg": Form("-{0}", SIGN, (ATOM,)),
    "lt": infix("<", COMPARE, SUM),
    "le": infix("<=", COMPARE, SUM),
    "gt": infix(">", COMPARE, SUM),
    "ge": infix(">=", COMPARE, SUM),
    "eq": infix("==", COMPARE, SUM),
    "ne": infix("!=", COMPARE, SUM),
    "and": infix("&&", AND, AND),
    "or": infix("||", OR, BITS),
    "not": Form("!{0}", SIGN, (ATOM,)),
    "select": Form("{0} ? {1} : {2}", SELECT, (OR, OR, SELECT)),
    "quotient": infix("/", PRODUCT),
    "remainder": infix("%", PRODUCT),
    "shift": infix(">>", SHIFT, SIGN),
    "low_bits": infix("&", BITS, SIGN),
    "bit_and": infix("&", BITS, SIGN),
    "bit_or": infix("|", BITS, SIGN),
    "bit_xor": infix("^", BITS, SIGN),
    "shift_left": call("shift_left", 2),
    "shift_right": call("shift_right", 2),
    "with_bits": infix("|", BITS, SIGN),
}


def non_finite(value: SupportsFloat) -> str:
    """NaN or an infinity, through the helpers that every such target has."""
    if math.isnan(value):
        return "not_a_number()"
    return "-infinity()" if float(value) < 0 else "infinity()"


class CLikePrinter(ExpressionPrinter):
    """A target adds its declarations, and the instructions that touch memory or other threads."""

    increment = "++{}"
    one_line = "{} {}"  # an `if` or a `for`, and its only statement

    def declaration(self, define: Define) -> str:
        """A variable's type, name and initial value, with no semicolon."""
        raise NotImplementedError

    def form(self, node: Apply) -> Form:
        if node.function != "element":
            return super().form(node)
        subscripts = "".join(f"[{{{position}}}]" for position in range(1, len(node.args)))
        return Form("{0}" + subscripts, ATOM, (0,) * len(node.args))

    def block(self, body: Sequence[Instruction]) -> list[str]:
        return [line for instruction in body for line in self.instruction(instruction)]

    def instruction(self, instruction: Instruction) -> list[str]:
        match instruction:
            case Define():
                return [f"{self.declaration(instruction)};"]
            case Assign(target, Apply(function="add", args=(old, value))) if old is target:
                return [f"{self.text(target)} += {self.text(value)};"]
            case Assign(target, value):
                return [f"{self.text(target)} = {self.text(value)};"]
            case For():
                return self._with_body(self.loop_head(instruction), instruction.body)
        assert isinstance(instruction, If), f"this target has no {type(instruction).__name__}"
        head = f"if ({self.text(instruction.condition)})"
        if not instruction.otherwise:
            return self._with_body(head, instruction.then)
        then, otherwise = (indent(self.block(arm), 2) for arm in (instruction.then, instruction.otherwise))
        return [f"{head} {{", *then, "} else {", *otherwise, "}"]

    def _with_body(self, head: str, body: Sequence[Instruction]) -> list[str]:
        """An `if` or a `for`, on one line if its body is one short statement."""
        lines = self.block(body)
        if len(lines) == 1 and len(head) + len(lines[0]) < 110:
            return [self.one_line.format(head, lines[0])]
        return [f"{head} {{", *indent(lines, 2), "}"]

    def loop_head(self, loop: For) -> str:
        name, start = self.name(loop.var), self.declaration(Define(loop.var, (), loop.start, constant=False))
        stop = self.text(loop.stop, SUM)
        step = self.increment.format(name) if loop.step is ONE else f"{name} += {self.text(loop.step)}"
        return f"for ({start}; {name} < {stop}; {step})"
