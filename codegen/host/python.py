"""Host expressions as Python: the text of generated files, and what the runtime evaluates."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from codegen.host import arithmetic
from codegen.host.printing import ATOM, HostPrinter
from codegen.ir import facts, whole_numbers
from codegen.ir.bits import BITWISE, SHIFTS
from codegen.ir.nodes import Apply, Const, Expr, Symbol, Type
from codegen.ir.ranges import interval
from codegen.ir.walk import all_of, find, operands, per_node

SELECT, OR, AND, NOT, COMPARE, SUM, PRODUCT, SIGN = range(8)
_OPERATORS = {
    "or": ("or", OR),
    "lt": ("<", COMPARE),
    "le": ("<=", COMPARE),
    "gt": (">", COMPARE),
    "ge": (">=", COMPARE),
    "eq": ("==", COMPARE),
    "ne": ("!=", COMPARE),
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
}
_DIVISIONS = {"div": "/", "floordiv": "//", "mod": "%"}  # plain operators where the divisor cannot be zero
_ON_INTS = {
    "floordiv": "floordiv({})",
    "largest": "max({})",
    "mod": "remainder({})",
    **{name: name + "({})" for name in (*SHIFTS, "bit_length")},
    **{name: name + "({})" for name in ("abs", "min", "max", "int", "float")},
    **{name: name + "({})" for name in ("cdiv", "fill", "fit", "modular_inverse", "power_above", "power_below")},
}
_ON_FLOATS = {
    "div": "quotient({})",
    "floordiv": "float_floordiv({})",
    "mod": "float_remainder({})",
    "pow": "power({})",
    "abs": "abs({})",
    "min": "extreme(min, {})",
    "max": "extreme(max, {})",
    "int": "to_int({})",
    "floor": "whole(math.floor, {})",
    "ceil": "whole(math.ceil, {})",
    "round": "whole(round, {})",
    "rsqrt": "quotient(1.0, ieee(math.sqrt, {}))",
    "sinh": "sinh({})",
    "erfinv": "erfinv({})",
    "atan2": "math.atan2({})",
}  # any other is the function of that name in `math`


class PythonPrinter(HostPrinter):
    assignment = "{} = {}"

    def _expand(self, node: Expr) -> Expr:
        if isinstance(node, Apply) and node.function in ("ge", "gt"):
            # Comparing the sizes in `min(H, W) >= 1` with each other would make `torch.compile` specialise on them.
            return all_of(node.with_children([each, node.args[1]]) for each in operands(node.args[0], "min"))
        return super()._expand(node)

    def _spell(self, node: Expr) -> tuple[str, int]:
        match node:
            case Const():
                text = literal(node.value)
                return text, SIGN if text.startswith("-") else ATOM
            case Symbol():
                return self._spell_symbol(node.name), ATOM
            case Apply(function="select", args=(condition, a, b)):
                return f"{self._at(a, OR)} if {self._at(condition, OR)} else {self._at(b, SELECT)}", SELECT
            case Apply(function="not", args=(a,)):
                return f"not {self._at(a, ATOM)}", NOT
            case Apply(function="neg", args=(a,)):
                return f"-{self._at(a, ATOM)}", SIGN
            case Apply(function="and"):
                return " and ".join(self._at(each, NOT) for each in dict.fromkeys(operands(node, "and"))), AND
            case Apply(args=(a, b)) if node.function in _OPERATORS:
                symbol, level = _OPERATORS[node.function]
                left = NOT if symbol == "or" and self._done[a][1] != OR else level + (level == COMPARE)
                return f"{self._at(a, left)} {symbol} {self._at(b, NOT if level < NOT else level + 1)}", level
            case Apply(args=(a, b)) if node.function in _DIVISIONS and _is_never_zero(b):
                return f"{self._at(a, PRODUCT)} {_DIVISIONS[node.function]} {self._at(b, SIGN)}", PRODUCT
            case Apply(args=(a, b)) if node.function in BITWISE:
                return f"in_64_bits({self._at(a, SIGN)} {BITWISE[node.function]} {self._at(b, SIGN)})", ATOM
            case Apply(function="item", args=(blocks, place)):
                return f"{self._at(blocks, ATOM)}[{self._at(place, SELECT)}]", ATOM
            case Apply(function="fit", args=(size, limit, Const(value=16))):
                return f"fit({self._at(size, SELECT)}, {self._at(limit, SELECT)})", ATOM
            case Apply(function="gcd" | "min" | "max", type=Type.INT):
                parts = [
                    "*" * (each.type == Type.AXES) + self._at(each, SELECT) for each in operands(node, node.function)
                ]
                return f"{'math.' * (node.function == 'gcd')}{node.function}({', '.join(parts)})", ATOM
        assert isinstance(node, Apply), f"{node} is not known on the host"
        table = _ON_FLOATS if node.args[0].type == Type.FLOAT else _ON_INTS
        spelling = table.get(node.function, f"ieee(math.{node.function}, {{}})")
        return spelling.format(", ".join(self._at(arg, SELECT) for arg in node.args)), ATOM


def _is_never_zero(divisor: Expr) -> bool:
    """Only bounds that hold in any call count: a requirement is tested in this same arithmetic."""
    if isinstance(divisor, Const):
        return divisor.value != 0
    is_planned = all(facts.is_planned(each) or each.name.startswith("device.") for each in find(Symbol, divisor))
    return (divisor.type == Type.INT and is_planned and interval(divisor).lo >= 1) or _is_positive(divisor)


def _is_positive(value: Expr) -> bool:
    """Whether its outermost function alone makes it positive, as for a block size."""
    match value:
        case Apply(function="fit" | "item" | "power_above" | "power_below"):
            return True
        case Apply(function="max", type=Type.INT):
            return any(isinstance(arg, Const) and arg.value > 0 for arg in value.args)
    return isinstance(value, Symbol) and value.name.endswith(".item_size")


def literal(value: object) -> str:
    """Plain data as Python, with double quotes."""
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "math.inf").replace("nan", "math.nan")
    if isinstance(value, str):
        return '"' + value.encode("unicode_escape").decode().replace('"', '\\"') + '"'
    if isinstance(value, tuple):
        return tuple_of([literal(item) for item in value])
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    return repr(value)


def tuple_of(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def host_value(expr: Expr, values: Mapping[str, Any]) -> Any:
    """As `ir.evaluate`, but many times faster, and it lets PyTorch's symbolic sizes through."""
    if isinstance(expr, Symbol):
        return values[expr.name]
    return expr.value if isinstance(expr, Const) else _compiled(expr)(values)


@per_node
def _compiled(expr: Expr) -> Callable[[Mapping[str, Any]], Any]:
    printer: PythonPrinter = PythonPrinter(lambda name: f"values[{name!r}]", lambda: f"part{len(printer.lines)}")
    result = printer.text(expr)
    code = "\n    ".join(["def value(values):", *printer.lines, f"return {result}"])
    scope: dict[str, Any] = {}
    exec(code, vars(arithmetic) | vars(whole_numbers), scope)
    function: Callable[[Mapping[str, Any]], Any] = scope["value"]
    return function
