"""The arguments of a call of a spec in `use`, matched to the callee's inputs and params."""

import ast

from codegen.frontend import fractions
from codegen.frontend.declarations import Module
from codegen.frontend.expressions import value_of
from codegen.frontend.names import as_integer, as_number
from codegen.frontend.powers import Power
from codegen.frontend.scope import Array, Choice, Items, Scope, describe
from codegen.frontend.syntax import bind_arguments, error_at, source
from codegen.frontend.text import suggest
from codegen.ir.nodes import ONE, Const, Expr, Type, convert
from codegen.ir.spec import Param


class Arguments:
    """Evaluates them in the caller's scope, and fills in defaults. Each dict is keyed by the callee's names."""

    def __init__(self, call: ast.Call, callee: Module, scope: Scope) -> None:
        self.call, self.callee, self.scope = call, callee, scope
        self.nodes = bind_arguments(call, [*callee.inputs, *callee.params], required=0, positional=len(callee.inputs))
        self.choices: dict[str, str | bool] = {}
        self.params: dict[str, Expr] = {}  # the int and float ones, by the names of their symbols
        self.inputs: dict[str, Array | Expr] = {}  # one that is left out, or given a number, is that number
        for param in callee.params.values():
            self._bind_param(param)
        for name in callee.inputs:
            self._bind_input(name)

    def type_of(self, name: str) -> Type:
        """The type of an input's argument. A tensor of fractions is passed as floats."""
        argument = self.inputs[name]
        return Type.FLOAT if isinstance(argument, Array) and argument.denominator is not ONE else argument.type

    def _bind_param(self, param: Param) -> None:
        node = self.nodes.get(param.name)
        if node is None and param.default is None and param.default_from is None:
            raise error_at(self.call, f"`{self.callee.name}` needs the param `{param.name}`")
        if param.kind in ("choice", "bool"):
            if node is not None:
                self.choices[param.name] = self._option(param, node)
            return
        names = symbol_names(param)
        values = self._default(param) if node is None else self._numbers(param, node)
        for name, value in zip(names, values * (len(names) // len(values)), strict=True):  # one number sets every item
            self.params[name] = convert(value, Type[param.kind.upper()])

    def _default(self, param: Param) -> list[Expr]:
        if param.default_from is not None:
            return [self.params[name] for name in symbol_names(self.callee.params[param.default_from])]
        defaults = param.default if isinstance(param.default, tuple) else [param.default]
        return [Const(value) for value in defaults if isinstance(value, int | float)]

    def _numbers(self, param: Param, node: ast.expr) -> list[Expr]:
        given = value_of(node, self.scope)
        if param.kind == "float":
            values = [fractions.inexact(as_number(node, given))]
        elif isinstance(given, Items) and param.length is not None:
            if len(given.values) != param.length:
                raise error_at(node, f"`{param.name}` takes one integer or {param.length}")
            places = node.elts if isinstance(node, ast.Tuple | ast.List) else [node] * param.length
            values = [as_integer(place, item) for place, item in zip(places, given.values, strict=True)]
        else:
            values = [as_integer(node, given)]
        if not all(value.on_host for value in values):
            raise error_at(node, f"the param `{param.name}` can depend on sizes and params, but not on data")
        return values

    def _option(self, param: Param, node: ast.expr) -> str | bool:
        value = value_of(node, self.scope)
        if param.kind == "bool" and isinstance(value, Const) and isinstance(value.value, bool):
            return value.value
        if isinstance(value, Choice) and value.value in param.options:
            return value.value
        hint = suggest(value.value if isinstance(value, Choice) else "", param.options or ("True", "False"))
        raise error_at(node, f"{source(node)} is not an option of `{param.name}` that is known at compile time", hint)

    def _bind_input(self, name: str) -> None:
        declared, node = self.callee.inputs[name], self.nodes.get(name)
        if node is not None:
            self.inputs[name] = self._tensor(name, node)
            if declared.type.dtype == "any":
                self.choices[name] = self.type_of(name).name.lower()
        elif declared.default is not None:
            self.inputs[name] = Const(declared.default)
        else:
            raise error_at(self.call, f"`{self.callee.name}` needs the input `{name}`")

    def _tensor(self, name: str, node: ast.expr) -> Array | Expr:
        """A whole tensor. An input without axes also takes a number made of sizes and params."""
        value = value_of(node, self.scope)
        if isinstance(value, Array):
            return value
        if isinstance(value, fractions.Scalar | Power) and not self.callee.inputs[name].type.axes:
            number = fractions.inexact(as_number(node, value))
            if number.on_host:
                return number
        message = f"`{self.callee.name}` takes a whole tensor as `{name}`, but this is {describe(value)}"
        raise error_at(node, message, "define it first, and pass its name")


def symbol_names(param: Param) -> list[str]:
    return [param.name] if param.length is None else [f"{param.name}[{item}]" for item in range(param.length)]
