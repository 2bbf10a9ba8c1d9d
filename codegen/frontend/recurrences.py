"""A `for` block of definitions. They may read each other, so their shapes and types are found together."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from codegen.errors import SpecError
from codegen.frontend import fractions
from codegen.frontend.definitions import Axis, axes_of, enter, inferred, target_of
from codegen.frontend.expressions import assign_locals, enter_loop, number_of, settled
from codegen.frontend.reductions import Loops
from codegen.frontend.scope import UNKNOWN, Array, Context, Scope
from codegen.frontend.syntax import error_at, location, source
from codegen.ir.nodes import ZERO, Expr, Index, Type, convert
from codegen.ir.op import Definition, Loop, Tensor
from codegen.ir.printer import format_expr

Steps = Mapping[str, tuple[Index, Loop]]  # the loops around a statement, by the name that the formula gives each index


@dataclass(frozen=True)
class _Line:
    """One definition of the block, with the loops and the local names around it."""

    target: ast.Subscript
    value: ast.expr
    steps: Steps
    scope: Scope


def is_recurrence(loop: ast.For) -> bool:
    return any(isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript) for node in ast.walk(loop))


class Recurrence:
    def __init__(self, loop: ast.For, context: Context, results: Mapping[str, Tensor]) -> None:
        self.loop, self.context, self.results = loop, context, results
        self.targets = [line.target for line in self._lines([loop], {}, Scope(context), with_locals=False)]
        self.axes: dict[str, list[Axis]] = {}
        self.types: dict[str, Type] = {}

    def definitions(self, names: Mapping[str, str]) -> list[Definition]:
        """The block's definitions, in the order of the text. `names` maps each tensor to its definition's name."""
        for line in self._lines([self.loop], {}, Scope(self.context), with_locals=False):
            name = target_of(line.target)[0]
            self.axes[name] = self._with_steps(line)
            self.types[name] = self.results[name].type if name in self.results else Type.BOOL
        self._find_shapes(names)
        nodes = self.context.nodes
        while True:  # types start as bool and only widen, so this reaches a fixed point
            self.context.nodes, before = nodes, dict(self.types)
            self._declare(names)
            found = [self._define(line, names) for line in self._lines([self.loop], {}, Scope(self.context))]
            if self.types == before:
                return found

    def _define(self, line: _Line, names: Mapping[str, str]) -> Definition:
        name = target_of(line.target)[0]
        scope, indices = enter(self.axes[name], line.scope)
        value = fractions.inexact(number_of(line.value, scope))
        self.types[name] = max(self.types[name], value.type)
        loops = tuple(loop for _, loop in line.steps.values())
        return Definition(names[name], indices, convert(value, self.types[name]), (), location(line.target), loops)

    def _find_shapes(self, names: Mapping[str, str]) -> None:
        """Infers the missing extents. One may come from a tensor further down, so this repeats until all are known."""
        while unshaped := [name for name, axes in self.axes.items() if any(axis.extent is None for axis in axes)]:
            errors = []
            self._declare(names)
            for line in self._lines([self.loop], {}, Scope(self.context)):
                if (name := target_of(line.target)[0]) in unshaped:
                    try:
                        self.axes[name] = inferred(self.axes[name], line.value, line.scope)
                    except SpecError as error:
                        errors.append(error)
                    self._declare(names)
            if len(errors) == len(unshaped):
                raise errors[0]

    def _declare(self, names: Mapping[str, str]) -> None:
        for name, axes in self.axes.items():
            shape: tuple[Expr, ...] = tuple(UNKNOWN if axis.extent is None else axis.extent for axis in axes)
            self.context.names[name] = Array(names[name], shape, self.types[name])

    def _with_steps(self, line: _Line) -> list[Axis]:
        """The axes of the line's left side, with each loop's index bound to the axis of its name."""
        name = target_of(line.target)[0]
        axes = axes_of(line.target, self.results.get(name), self.context)
        for word, (index, _) in line.steps.items():
            at = next((at for at, axis in enumerate(axes) if axis.name == word and not axis.starred), None)
            if at is None:
                hint = f"each step has an element of its own: write `{name}[..., {word}]`, and read `{word} - 1`"
                raise error_at(line.target, f"this is defined for each `{word}`, which is not on its left", hint)
            if (stated := axes[at].extent) is not None and not self.context.checks.same(stated, index.extent):
                lengths = f"`{format_expr(stated)}` elements, but the loop has `{format_expr(index.extent)}` steps"
                raise error_at(axes[at].node, f"this axis of `{name}` has {lengths}")
            axes[at] = replace(axes[at], extent=index.extent, step=index)
        return axes

    def _lines(self, body: list[ast.stmt], steps: Steps, scope: Scope, with_locals: bool = True) -> Iterator[_Line]:
        for statement in body:
            match statement:
                case ast.For(orelse=[]):
                    yield from self._lines(statement.body, *self._enter(statement, steps, scope), with_locals)
                case ast.If():
                    taken = statement.body if settled(statement.test, scope) else statement.orelse
                    yield from self._lines(taken, steps, scope, with_locals)
                case ast.Assign(targets=[ast.Subscript() as target]):
                    yield _Line(target, statement.value, steps, scope)
                case ast.Assign(targets=[ast.Name(id=name)]) if scope.get(name) is None:
                    scope = assign_locals(statement, scope) if with_locals else scope
                case ast.Assign(targets=[ast.Name(id=name)]):
                    hint = f"each name is defined once; a value that steps hand on is a tensor, as `h[{[*steps][-1]}]`"
                    raise error_at(statement, f"`{name}` is already defined", hint)
                case ast.AugAssign():
                    hint = "write `h[t] = pad(h, 0)[t - 1] + ...`, or put the scatter in a `for` of its own"
                    raise error_at(statement, "a `for` holds definitions or scatters, never both", hint)
                case _:
                    hint = "it takes `name[indices] = ...`, `for`, and `if` on choice and bool params"
                    raise error_at(statement, "a `for` of definitions cannot hold this statement", hint)

    def _enter(self, loop: ast.For, steps: Steps, scope: Scope) -> tuple[Steps, Scope]:
        match loop.iter:
            case ast.Call(func=ast.Name(id="reversed"), args=[over], keywords=[]):
                reverse = True
            case over:
                reverse = False
        loops, scope = enter_loop(loop.target, over, Loops(), scope)
        (index,), word = loops.indices, source(loop.target).strip("`")
        if word in steps:
            raise error_at(loop.target, f"`{word}` is already the index of a loop around this one")
        if self.context.is_group(index.extent):
            raise error_at(over, "a group of axes has no order, so a recurrence cannot run over it")
        if loops.start is not ZERO or not index.extent.on_host:
            hint = "a definition covers every element: run over the whole axis, "
            hint += f"and select with `a if {word} > 0 else b`"
            raise error_at(over, "the steps of a recurrence run from 0 to a size", hint)
        return {**steps, word: (index, Loop(f"{loop.lineno}:{loop.col_offset}", index.name, reverse))}, scope
