"""The built-in names, and the errors for a name that is unknown or used as what it is not."""

import ast
import math

from codegen.errors import SpecError
from codegen.frontend import operators
from codegen.frontend.fractions import Scalar
from codegen.frontend.powers import Power
from codegen.frontend.reductions import REDUCTIONS
from codegen.frontend.scope import (
    Array,
    Choice,
    Group,
    GroupIndex,
    Helper,
    Items,
    Padded,
    Scope,
    Unsettled,
    Value,
    describe,
)
from codegen.frontend.shipped import SHIPPED
from codegen.frontend.syntax import error_at, source
from codegen.frontend.text import suggest
from codegen.ir.bits import BITWISE, SHIFTS
from codegen.ir.nodes import FALSE, TRUE, Const, Expr, Type, convert
from codegen.ir.primitives import PRIMITIVES

_CONSTANTS = {"inf": Const(math.inf), "nan": Const(math.nan), "pi": Const(math.pi), "true": TRUE, "false": FALSE}
_OPERATORS = {"add", "sub", "mul", "div", "floordiv", "mod", "pow", "neg", "and", "or", "not", "select"}
_OPERATORS |= {*BITWISE, *SHIFTS, "gelu_tanh"}  # the last is an option of `gelu`
FUNCTIONS = [name for name in PRIMITIVES if name not in _OPERATORS and name not in operators.COMPARISONS.values()]
_INSTEAD = {
    "pow": "write `a ** b`",
    "where": "write `a if condition else b`",
    "dtype": "it stands only in a type, or in `cast(v, dtype(x))`",
    "bool": "compare it with 0",
    # The nearest name would be another function.
    **dict.fromkeys(("elu", "selu", "relu6", "asinh", "acosh", "atanh"), "define it with `def`"),
    "reversed": "`reversed` stands only in the `for` of a recurrence",
    **dict.fromkeys(("sort", "sorted", "topk", "median"), "read the tensor at `argsort(x[i] for i in N)[k]`"),
    "len": "use the size's name",
    "range": "`range` stands only after `for ... in`",
}
NUMBER_HINTS = {
    Array: "subscript it with one index for each axis",
    Padded: "subscript it: pad(x, 0)[i]",
    Group: "the number of its elements is `size(...)`",
    GroupIndex: "it can only subscript, as in x[*b]",
    Choice: 'compare it with an option, as in mode == "first"',
    Helper: "call it",
    Items: "take one item, as in stride[0]",
}


def look_up(node: ast.Name, scope: Scope) -> Value:
    value = scope.get(node.id)
    if isinstance(value, Unsettled):
        raise error_at(node, f"`{node.id}` is {describe(value)}", "give it a number in each branch, or before the `if`")
    if value is None and node.id not in _CONSTANTS:
        names = {**scope.context.names, **scope.local}
        hint = suggest(node.id, [*names, *_CONSTANTS] if len(node.id) > 1 else names)
        if any(isinstance(each, Choice) and node.id in each.options for each in names.values()):
            hint = f'an option goes in quotes: "{node.id}"'
        elif not hint.endswith("?"):
            hint = "define a name before its use; an index comes from the left side or from a `for`"
        raise error_at(node, f"`{node.id}` is not defined here", hint)
    return _CONSTANTS[node.id] if value is None else value


def as_number(node: ast.expr, value: Value) -> Scalar:
    return operators.usual(as_operand(node, value))


def as_integer(node: ast.expr, value: Value) -> Expr:
    number = as_number(node, value)
    if not isinstance(number, Expr) or number.type == Type.FLOAT:
        message = f"expected an integer, but {source(node)} is {describe(number)}"
        raise error_at(node, message, "divide with `//`, write `1 / 2` for 0.5, or convert with `int(...)`")
    return convert(number, Type.INT)


def as_operand(node: ast.expr, value: Value) -> Scalar | Power:
    """`value` as a number, or else an error at `node`. A tensor without axes stands for its element."""
    if isinstance(value, Array) and not value.shape:
        return value.element(())
    if isinstance(value, Choice) and value.value.lstrip("+-") in ("inf", "nan"):
        raise error_at(node, f"{source(node)} is not a number", f"write `{value.value}`, without quotes")
    if not isinstance(value, Scalar | Power):
        raise error_at(node, f"expected a number, but {source(node)} is {describe(value)}", NUMBER_HINTS[type(value)])
    return value


def not_a_function(node: ast.Call, name: str, scope: Scope) -> SpecError:
    if name == "argsort":
        return error_at(node, "`argsort` takes a generator, and then a place", "write argsort(x[i] for i in N)[k]")
    if name in REDUCTIONS:
        return error_at(node, f"`{name}` takes a generator", f"write {name}(x[i] for i in N)")
    if (known := scope.get(name)) is not None:
        return error_at(node, f"`{name}` is {describe(known)}, not a function", "subscripts go in square brackets")
    if name in (path.stem for path in SHIPPED.glob("*.yaml")):
        return error_at(node, f"there is no function `{name}`", f"for the shipped spec, add `use: [{name}]`")
    helpers = [key for key, value in scope.context.names.items() if isinstance(value, Helper)]
    hint = _INSTEAD.get(name) or suggest(name, [*helpers, *scope.context.callees, *FUNCTIONS, *REDUCTIONS, "pad"])
    return error_at(node, f"there is no function `{name}`", hint or "define it with `def`, or name its spec in `use`")
