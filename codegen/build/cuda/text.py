"""Users' text and host expressions, as C++."""

import math
import textwrap
from collections.abc import Iterable

from codegen.backends.spelling import WIDTH, indent
from codegen.host.printing import ATOM, HostPrinter
from codegen.ir.bits import BITWISE
from codegen.ir.nodes import Apply, Const, Expr, Number, Symbol, Type
from codegen.ir.ranges import interval
from codegen.ir.walk import operands
from codegen.tiles.integers import inverse

SELECT, OR, AND, COMPARE, SUM, PRODUCT, SIGN = range(7)
_OPERATORS = {
    "or": ("||", OR),
    "and": ("&&", AND),
    **{name: (symbol, COMPARE) for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()},
    "eq": ("==", COMPARE),
    "ne": ("!=", COMPARE),
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
}
_ON_INTS = {"floordiv": "floor_quotient", "mod": "floor_remainder", "abs": "magnitude", "min": "least", "max": "most"}
_ON_INTS |= {name: name for name in ("cdiv", "fit", "modular_inverse", "power_above", "power_below")}
_ON_INTS |= {"bit_length": "bit_length", "shift_left": "shifted_left", "shift_right": "shifted_right"}
_ON_FLOATS = {
    "floordiv": "float_quotient",
    "mod": "float_remainder",
    "abs": "::fabs",
    "min": "float_least",
    "max": "float_most",
    "int": "saturated",
    "round": "::rint",
    "rsqrt": "inverse_root",
    "erfinv": "inverse_erf",
}  # any other is the function of that name in <math.h>


def comment(lines: Iterable[str]) -> list[str]:
    """Nothing in the text can end the comment, or join the next line to it."""
    found = []
    for line in (piece for text in lines for piece in text.splitlines() or [""]):
        plain = "".join(c if c.isprintable() else " " for c in line).rstrip().replace("??/", "?? /")
        found.append(f"// {plain} //" if plain.endswith("\\") else f"// {plain}".rstrip())
    return found


def prose(text: str) -> list[str]:
    """As `comment`, with long lines wrapped."""
    return comment(piece for line in text.splitlines() for piece in textwrap.wrap(line, WIDTH - 3) or [""])


def string(text: str) -> str:
    def spell(byte: int) -> str:
        return "\\" + chr(byte) if byte in b'"\\?' else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"

    return '"' + "".join(map(spell, text.encode(errors="replace"))) + '"'


def literal(value: Number) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "HUGE_VAL").replace("nan", "double(NAN)")
    return "INT64_MIN" if isinstance(value, int) and value == -(2**63) else repr(value)


def braces(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def indented(lines: Iterable[str]) -> list[str]:
    return indent(lines, 2)


def block(opening: str, lines: Iterable[str], closing: str = "}") -> list[str]:
    return [opening + " {", *indented(lines), closing]


def filled(opening: str, items: list[str], separator: str, closing: str, depth: int) -> list[str]:
    """Lines that will be indented by `depth`, broken between items and aligned with the first."""
    margin = " " * (len(opening) if len(opening) <= 40 else 4)
    pieces = [item + separator for item in items[:-1]] + [items[-1] + closing]
    lines = [opening + pieces[0]]
    for piece in pieces[1:]:
        if depth + len(lines[-1]) + 1 + len(piece) > WIDTH:
            lines.append(margin + piece)
        else:
            lines[-1] += " " + piece
    return lines


class Printer(HostPrinter):
    """Integers are int64_t and floats double."""

    assignment = "const auto {} = {};"

    def _spell(self, node: Expr) -> tuple[str, int]:
        match node:
            case Const():
                return literal(node.value), SIGN if literal(node.value).startswith("-") else ATOM
            case Symbol():
                return self._spell_symbol(node.name), ATOM
            case Apply(function="select", args=(condition, a, b)):
                return f"{self._at(condition, OR)} ? {self._widened(a, b, OR)} : {self._at(b, SELECT)}", SELECT
            case Apply(function="not", args=(a,)):
                return f"!{self._at(a, ATOM)}", SIGN
            case Apply(function="neg", args=(a,)):
                return f"-{self._at(a, ATOM)}", SIGN
            case Apply(function="largest"):
                return f"largest({braces(self._at(arg, SELECT) for arg in node.args)})", ATOM
            case Apply(function="gcd"):
                return f"gcd({braces(self._at(each, SELECT) for each in operands(node, 'gcd'))})", ATOM
            case Apply(function="add", args=(Apply(function="floordiv", args=(_, size)), _)) if node is inverse(size):
                return f"inverse_of({self._at(size, SELECT)})", ATOM
            case Apply(function="float", args=(a,)):
                return f"double({self._at(a, SELECT)})", ATOM
            case Apply(function="int", args=(a,)) if a.type != Type.FLOAT:
                return f"int64_t({self._at(a, SELECT)})", ATOM
            case Apply(function="div", args=(a, Const(value=0))):  # a literal zero as the divisor draws a warning
                return f"{self._at(a, PRODUCT)} * ::copysign(HUGE_VAL, {self._at(node.args[1], SELECT)})", PRODUCT
            case Apply(args=(a, b)) if node.function in _OPERATORS:
                symbol, level = _OPERATORS[node.function]
                left = COMPARE if level == OR and self._done[a][1] == AND else level + (level == COMPARE)
                return f"{self._widened(a, b, left)} {symbol} {self._at(b, max(level + 1, COMPARE))}", level
            case Apply(args=(a, b)) if node.function in BITWISE:
                return f"({self._widened(a, b, SIGN)} {BITWISE[node.function]} {self._at(b, SIGN)})", ATOM
            case Apply(function="floordiv" | "mod", args=(a, Const() as b), type=Type.INT):
                if b.value > 0 and interval(a).lo >= 0:
                    symbol = "%" if node.function == "mod" else "/"
                    return f"{self._at(a, PRODUCT)} {symbol} {b.value}", PRODUCT
        assert isinstance(node, Apply), f"{node} is not known on the host"
        table = _ON_FLOATS if node.args[0].type == Type.FLOAT else _ON_INTS
        arguments = ", ".join(self._at(arg, SELECT) for arg in node.args)
        return f"{table.get(node.function, '::' + node.function)}({arguments})", ATOM

    def _widened(self, a: Expr, b: Expr, level: int) -> str:
        """The text of `a`, cast to 64 bits if both are integer literals, which C++ would combine in 32."""
        both_literal = a.type == Type.INT and isinstance(a, Const) and isinstance(b, Const)
        return f"int64_t({self._at(a, SELECT)})" if both_literal else self._at(a, level)
