"""The statements of a formula: definitions, scatters, helpers, compile-time branches and calls of other specs."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import replace

from codegen.frontend import fractions, operators, reads
from codegen.frontend.checks import negation
from codegen.frontend.definitions import axes_of, enter, inferred, target_of
from codegen.frontend.expressions import (
    assign_locals,
    condition_of,
    enter_loop,
    number_of,
    operand_of,
    settled,
    subscripts,
)
from codegen.frontend.fractions import Scalar
from codegen.frontend.powers import Power
from codegen.frontend.recurrences import Recurrence, is_recurrence
from codegen.frontend.reductions import Loops
from codegen.frontend.scope import Array, Context, Helper, Scope, describe
from codegen.frontend.syntax import error_at, location
from codegen.ir.nodes import FALSE, ONE, Expr, Index, Load, Type, convert
from codegen.ir.op import Definition, Scatter, Tensor, WrittenCall
from codegen.ir.proofs import prove_order
from codegen.ir.recurrences import in_blocks
from codegen.ir.walk import tensors_read


class Formula:
    """Collects the definitions of a forward or a backward. `results` are the tensors that it may have to define."""

    def __init__(
        self, context: Context, results: Mapping[str, Tensor], call: Callable[["Formula", ast.Assign], None]
    ) -> None:
        self.context, self.results, self._call = context, results, call
        self.definitions: dict[str, Definition] = {}
        self.written_calls: list[WrittenCall] = []
        self._read: set[str] = set()  # the tensors read so far, to which no scatter may add any more
        self._added_to: set[str] = set()  # the scalars that some `+=` or `-=` changes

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
                case ast.For() if is_recurrence(statement):
                    self._recur(statement)
                case ast.For() | ast.AugAssign():
                    self._scatter([statement], Loops(), scope)
                case ast.Expr() | ast.Pass():
                    raise error_at(statement, "this statement assigns nothing", "write `name[indices] = ...`")
                case _:
                    hint = "a formula holds `name[indices] = ...`, `def`, `if`, "
                    hint += "and `for` around a recurrence or a scatter"
                    raise error_at(statement, "a formula cannot hold this statement", hint)

    def claim(self, name: str, at: ast.AST) -> None:
        """Refuses a name that is already defined."""
        if name in self.context.names:
            hint = "each name is defined once; pick another, or add to a tensor with a scatter"
            raise error_at(at, f"`{name}` is already defined, as {describe(self.context.names[name])}", hint)

    def add(self, definition: Definition) -> Array:
        self.definitions[definition.name] = definition
        self._read |= tensors_read(*definition.expressions)
        return Array(definition.name, definition.shape, definition.value.type)

    def store(self, name: str, indices: tuple[Index, ...], operand: Scalar | Power, at: ast.expr) -> None:
        """Defines `name[indices]`. Fractions and `Power`s get extra definitions, so that they stay exact when read."""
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
        name, top = target_of(target)[0], Scope(self.context)
        self.claim(name, target)
        axes = inferred(axes_of(target, self.results.get(name), self.context), value, top)
        scope, indices = enter(axes, top)
        self.store(name, indices, operand_of(value, scope), target)

    def _recur(self, loop: ast.For) -> None:
        """Adds a recurrence. Storing an output rounds it, so the steps use a separate state that the output copies."""
        context = self.context
        recurrence = Recurrence(loop, context, self.results)
        names: dict[str, str] = {}
        for target in recurrence.targets:
            self.claim(name := target_of(target)[0], target)
            names[name] = context.new_name(f"{name}_state") if name in self.results else name
            context.names[name] = Array(names[name], (), Type.BOOL)
        block = recurrence.definitions(names)
        tightened = [each.map(context.checks.tightened) for each in block]
        written = {state: name for name, state in names.items()}
        for requirement in prove_order(tightened, [*self.definitions.values()], written):
            context.checks.add(requirement)
        for each in in_blocks(block):
            self.add(each)
        for target, state in zip(recurrence.targets, block, strict=True):
            if (name := target_of(target)[0]) in self.results:
                axes = zip(state.indices, self.results[name].shape, strict=True)
                indices = tuple(Index(index.name, extent) for index, extent in axes)
                self.store(name, indices, Load(state.name, indices, state.value.type), target)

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
                    hint = "reduce with `sum(... for i in N)`, or give each step an element, as in `s[i] = ...`"
                    raise error_at(statement, "a scatter only adds to elements, with `+=` or `-=`", hint)

    def _accumulate(self, node: ast.AugAssign, loops: Loops, scope: Scope) -> None:
        name, _ = target_of(node.target)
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
        if array.name in self._read or self.definitions[array.name].loops:
            hint = "finish all scatters into a tensor before anything reads it"
            raise error_at(node.target, f"`{name}` is read by this scatter or before it", hint)
        if name in self.results and array.type == Type.BOOL:
            raise error_at(node.target, f"a scatter cannot add to the bool output `{name}`", "count, then compare")
        value = self._as_result(name, amount, node.value) if name in self.results else fractions.inexact(amount)
        # The definition moves to the end, after whatever its scatters read.
        old = self.definitions.pop(array.name)
        before = array.load(old.indices) if array.rough else fractions.over(old.value, array.denominator)
        start = fractions.inexact(before)
        common = max(Type.INT, start.type, value.type)
        scatters = old.scatters
        if common != start.type:
            scatters = tuple(replace(scatter, value=convert(scatter.value, common)) for scatter in scatters)
        scatters += (Scatter(loops.indices, positions, convert(value, common), loops.where),)
        self.definitions[name] = replace(old, name=name, value=convert(start, common), scatters=scatters)
        self.context.names[name] = Array(name, array.shape, common)
