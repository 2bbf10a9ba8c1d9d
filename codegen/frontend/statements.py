"""The statements of a formula: definitions, scatters, helpers, compile-time branches and calls of other specs."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from codegen.frontend import fractions, operators, reads
from codegen.frontend.checks import negation
from codegen.frontend.expressions import (
    assign_locals,
    condition_of,
    enter_loop,
    extent_of,
    number_of,
    operand_of,
    subscripts,
)
from codegen.frontend.fractions import Scalar
from codegen.frontend.limits import MAX_AXES
from codegen.frontend.powers import Power
from codegen.frontend.reductions import Loops
from codegen.frontend.scope import Array, Context, GroupIndex, Helper, Scope, Sighting, describe
from codegen.frontend.syntax import error_at, location, source, subscripts_of
from codegen.ir.nodes import FALSE, ONE, Const, Expr, Index, Symbol, Type, convert, size_symbol
from codegen.ir.op import Definition, Scatter, Tensor, WrittenCall
from codegen.ir.printer import format_expr
from codegen.ir.walk import tensors_read

_UNKNOWN = Symbol("?", least=0)


@dataclass(frozen=True)
class _Axis:
    """One index on the left of a definition."""

    node: ast.expr
    name: str
    starred: bool
    extent: Expr | None


class Formula:
    """Collects the definitions of a forward or a backward. `results` are the tensors that it may have to define."""

    def __init__(
        self, context: Context, results: Mapping[str, Tensor], call: Callable[["Formula", ast.Assign], None]
    ) -> None:
        self.context, self.results, self._call = context, results, call
        self.definitions: dict[str, Definition] = {}
        self.written_calls: list[WrittenCall] = []
        self._read: set[str] = set()
        self._added_to: set[str] = set()

    def run(self, statements: list[ast.stmt]) -> None:
        scope = Scope(self.context)
        additions = (node for each in statements for node in ast.walk(each) if isinstance(node, ast.AugAssign))
        self._added_to |= {node.target.id for node in additions if isinstance(node.target, ast.Name)}
        for statement in statements:
            match statement:
                case ast.FunctionDef():
                    self._helper(statement)
                case ast.If():
                    self.run(statement.body if settled(statement.test, scope) else statement.orelse)
                case ast.Assign(value=ast.Call(func=ast.Name(id=name))) if self._is_spec(name):
                    self._call(self, statement)
                case ast.Assign(targets=[target]):
                    self._define(target, statement.value)
                case ast.For() | ast.AugAssign():
                    self._scatter([statement], Loops(), scope)
                case ast.Expr() | ast.Pass():
                    raise error_at(statement, "this statement assigns nothing", "write `name[indices] = ...`")
                case _:
                    hint = "a formula holds `name[indices] = ...`, `def`, `if`, and `for` around a scatter"
                    raise error_at(statement, "a formula cannot hold this statement", hint)

    def claim(self, name: str, at: ast.AST) -> None:
        if name in self.context.names:
            hint = "each name is defined once; pick another, or add to a tensor with a scatter"
            raise error_at(at, f"`{name}` is already defined, as {describe(self.context.names[name])}", hint)

    def add(self, definition: Definition) -> Array:
        self.definitions[definition.name] = definition
        self._read |= tensors_read(*definition.expressions)
        return Array(definition.name, definition.shape, definition.value.type)

    def store(self, name: str, indices: tuple[Index, ...], operand: Scalar | Power, at: ast.expr) -> None:
        value = operators.usual(operand)
        if name in self.results:
            value = self._as_result(name, value, at)
        numerator, denominator = fractions.split(value)
        stored = name if denominator is ONE else self.context.new_name(f"{name}_numerator")
        array = self.add(Definition(stored, indices, numerator, where=location(at)))
        if isinstance(value, fractions.Fraction) and value.rough is not None:
            array = replace(array, rough=self.context.new_name(f"{name}_float"))
            self.add(Definition(str(array.rough), indices, value.rough, where=location(at)))
        if isinstance(operand, Power) and operand.usual.type == Type.FLOAT:
            exact, holds = (
                Definition(self.context.new_name(f"{name}_{suffix}"), indices, part, where=location(at))
                for suffix, part in (("integer", operand.exact), ("is_integer", operand.holds))
            )
            self.definitions |= {exact.name: exact, holds.name: holds}
            array = replace(array, power=(exact, holds))
        is_known = not indices and numerator.on_host and numerator.type == Type.INT and name not in self._added_to
        self.context.names[name] = replace(array, denominator=denominator, known=value if is_known else None)

    def _is_spec(self, name: str) -> bool:
        return name in self.context.callees and not isinstance(self.context.names.get(name), Helper)

    def _helper(self, node: ast.FunctionDef) -> None:
        args = node.args
        if node.decorator_list or args.vararg or args.kwarg or args.kwonlyargs or args.posonlyargs:
            raise error_at(node, "a helper takes plain arguments, and no decorators")
        if len({arg.arg for arg in args.args}) < len(args.args):
            raise error_at(node, f"two arguments of `{node.name}` have the same name")
        if node.name in self.results:
            raise error_at(node, f"`{node.name}` names a result, so it cannot name a helper")
        self.claim(node.name, node)
        self.context.names[node.name] = Helper(node)

    def _as_result(self, name: str, value: Scalar, at: ast.expr) -> Expr:
        result, number = self.results[name], fractions.inexact(value)
        if number.type == Type.FLOAT != result.type:
            hint = "compare it with something" if result.type == Type.BOOL else "convert it with `int(...)`"
            raise error_at(at, f"`{name}` holds {result.dtype} values, but this is {describe(value)}", hint)
        return convert(number, result.type)

    def _define(self, target: ast.expr, value: ast.expr) -> None:
        name, items = _target(target)
        self.claim(name, target)
        axes = [self._axis(item) for item in items]
        if len(axes) > MAX_AXES:
            raise error_at(items[MAX_AXES], f"a tensor has at most {MAX_AXES} axes")
        for position, axis in enumerate(axes):
            if axis.name in (earlier.name for earlier in axes[:position]):
                hint = "for a diagonal, write `t[i, j] = ... if i == j else 0`"
                raise error_at(axis.node, f"the index `{axis.name}` is repeated on the left", hint)
        if name in self.results:
            axes = self._declared(target, self.results[name], axes)
        elif any(axis.extent is None for axis in axes):
            axes = self._inferred(axes, value)
        scope, indices = self._enter(axes)
        self.store(name, indices, operand_of(value, scope), target)

    def _axis(self, node: ast.expr) -> _Axis:
        match node:
            case ast.Name(id=name):
                return _Axis(node, name, False, None)
            case ast.Starred(value=ast.Name(id=name)):
                return _Axis(node, name, True, None)
            case ast.Slice(lower=ast.Name(id=name), upper=ast.expr() as stated, step=None):
                extent = extent_of(stated, Scope(self.context))
                if not extent.on_host:
                    raise error_at(stated, "the extent of a tensor depends on sizes and params alone")
                return _Axis(node, name, self.context.is_group(extent), extent)
        hint = "a definition covers every element: select with `a if i == 0 else b`, or scatter with `+=`"
        raise error_at(node, f"the left side takes plain indices, not {source(node)}", hint)

    def _declared(self, target: ast.expr, result: Tensor, axes: list[_Axis]) -> list[_Axis]:
        if [axis.starred for axis in axes] != [self.context.is_group(extent) for extent in result.shape]:
            message = f"`{result.name}` has the shape {reads.format_shape(result.shape, self.context)}"
            raise error_at(target, message, "give it one index for each axis, with a star for a group")
        for axis, extent in zip(axes, result.shape, strict=True):
            if axis.extent is not None and not self.context.checks.same(axis.extent, extent):
                raise error_at(axis.node, f"this axis of `{result.name}` is declared as `{format_expr(extent)}`")
        return [replace(axis, extent=extent) for axis, extent in zip(axes, result.shape, strict=True)]

    def _enter(self, axes: list[_Axis]) -> tuple[Scope, tuple[Index, ...]]:
        scope, indices = Scope(self.context), []
        for axis in axes:
            scope, index = scope.enter(axis.name, _UNKNOWN if axis.extent is None else axis.extent)
            scope = scope.bind({axis.name: GroupIndex(index)}) if axis.starred else scope
            indices.append(index)
        return scope, tuple(indices)

    def _inferred(self, axes: list[_Axis], value: ast.expr) -> list[_Axis]:
        """Reads the value once to see which axes each index subscripts, since helpers hide that from the syntax."""
        scope, indices = self._enter(axes)
        context, nodes = self.context, self.context.nodes
        sightings = context.sightings = {index: [] for index in indices if index.extent is _UNKNOWN}
        number_of(value, scope)
        context.sightings, context.nodes = {}, nodes
        return [
            replace(axis, extent=self._agreed(axis, sightings[index])) if index in sightings else axis
            for axis, index in zip(axes, indices, strict=True)
        ]

    def _agreed(self, axis: _Axis, sightings: list[Sighting]) -> Expr:
        hint = f"state its extent on the left, as in `t[{'*' * axis.starred}{axis.name}: N]`"
        if not sightings and axis.starred and len(self.context.groups) == 1:
            return size_symbol(*self.context.groups)
        if not sightings:
            raise error_at(axis.node, f"`{axis.name}` subscripts no axis alone, so its extent is unknown", hint)
        (extent, first, _), *others = [each for each in sightings if not each.padded] or sightings
        for other, node, _ in others:
            if not self.context.checks.same(extent, other):
                runs = f"`{format_expr(extent)}` in {source(first)} but `{format_expr(other)}` in {source(node)}"
                raise error_at(node, f"the index `{axis.name}` runs over {runs}", hint)
        return extent

    def _scatter(self, statements: list[ast.stmt], loops: Loops, scope: Scope) -> None:
        for statement in statements:
            match statement:
                case ast.For(orelse=[]):
                    self._scatter(statement.body, *enter_loop(statement.target, statement.iter, loops, scope))
                case ast.If():
                    holds = condition_of(statement.test, scope)
                    for condition, body in ((holds, statement.body), (negation(holds), statement.orelse)):
                        if condition is not FALSE:
                            narrower = replace(loops, where=operators.join("and", [loops.where, condition]))
                            with scope.checks.given(condition):
                                self._scatter(body, narrower, scope)
                case ast.AugAssign(op=ast.Add() | ast.Sub()):
                    self._accumulate(statement, loops, scope)
                case ast.Assign(targets=[ast.Name(id=name)]) if scope.get(name) is None:
                    scope = assign_locals(statement, scope)
                case _:
                    hint = "define a tensor without a loop, as in `y[i] = ...`, and reduce with `sum(... for i in N)`"
                    raise error_at(statement, "a scatter only adds to elements, with `+=` or `-=`", hint)

    def _accumulate(self, node: ast.AugAssign, loops: Loops, scope: Scope) -> None:
        name, _ = _target(node.target)
        array = scope.get(name)
        if not isinstance(array, Array) or array.name not in self.definitions or name in scope.local:
            message = f"a scatter adds to a tensor that this formula has defined, and `{name}` is not one"
            raise error_at(node.target, message, "first give it a starting value, as in `t[k: K] = 0`")
        given = subscripts(node.target, scope) if isinstance(node.target, ast.Subscript) else []
        positions = reads.positions(node.target, array, given, self.context)
        reads.refuse_counting_back(given, array)
        amount = number_of(node.value, scope)
        amount = fractions.call("neg", amount) if isinstance(node.op, ast.Sub) else amount
        self._read |= tensors_read(*loops.indices, *positions, fractions.split(amount)[0], loops.where)
        if array.name in self._read:
            hint = "finish all scatters into a tensor before anything reads it"
            raise error_at(node.target, f"`{name}` is read by this scatter or before it", hint)
        if name in self.results and array.type == Type.BOOL:
            raise error_at(node.target, f"a scatter cannot add to the bool output `{name}`", "count, then compare")
        value = self._as_result(name, amount, node.value) if name in self.results else fractions.inexact(amount)
        # The definition moves to the end, after whatever its scatters read.
        old = self.definitions.pop(array.name)
        start = fractions.inexact(
            array.load(old.indices) if array.rough else fractions.over(old.value, array.denominator)
        )
        common = max(Type.INT, start.type, value.type)
        scatters = old.scatters
        if common != start.type:
            scatters = tuple(replace(scatter, value=convert(scatter.value, common)) for scatter in scatters)
        scatters += (Scatter(loops.indices, positions, convert(value, common), loops.where),)
        self.definitions[name] = replace(old, name=name, value=convert(start, common), scatters=scatters)
        self.context.names[name] = Array(name, array.shape, common)


def settled(test: ast.expr, scope: Scope) -> bool:
    condition = condition_of(test, scope)
    if not isinstance(condition, Const):
        message = f"this branch is chosen at compile time, but {source(test)} is not known then"
        raise error_at(test, message, "test choice and bool params here; select values with `a if condition else b`")
    return bool(condition.value)


def _target(node: ast.expr) -> tuple[str, list[ast.expr]]:
    match node:
        case ast.Name(id=name):
            return name, []
        case ast.Subscript(value=ast.Name(id=name)):
            return name, subscripts_of(node)
    hint = "only a call of a spec in `use` defines several names" if isinstance(node, ast.Tuple) else ""
    raise error_at(node, f"the left side is `name` or `name[indices]`, not {source(node)}", hint)
