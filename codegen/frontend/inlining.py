"""Calls of the specs in `use`. The callee's op is copied into the caller, on the caller's tensors and sizes."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from codegen.frontend.arguments import Arguments
from codegen.frontend.checks import constant
from codegen.frontend.copying import Copier
from codegen.frontend.declarations import Module
from codegen.frontend.reads import format_shape
from codegen.frontend.scope import Array, Scope
from codegen.frontend.statements import Formula
from codegen.frontend.syntax import error_at, location, source
from codegen.ir.casts import DOUBLE
from codegen.ir.dtypes import DTYPES, model_of
from codegen.ir.nodes import Const, Expr, Index, Load, Symbol, Type, args_of
from codegen.ir.op import Definition, Op, Size, Tensor, WrittenCall, expressions_of
from codegen.ir.primitives import apply
from codegen.ir.spec import Choices
from codegen.ir.walk import postorder, product, tensors_read

Axes = list[tuple[Expr, tuple[Expr, ...]]]  # each declared axis of an input, with the argument's axes that it matches


class Call:
    """One statement `u, v = callee(...)`. `elaborate` returns the callee's op for a set of choices."""

    def __init__(
        self, formula: Formula, statement: ast.Assign, callee: Module, elaborate: Callable[[Module, Choices], Op]
    ) -> None:
        assert isinstance(statement.value, ast.Call)
        self.formula, self.statement, self.node, self.callee = formula, statement, statement.value, callee
        self.context, self.scope = formula.context, Scope(formula.context)
        self.arguments = Arguments(self.node, callee, self.scope)
        self.op = elaborate(callee, self.arguments.choices)
        self.copier = Copier(self.op, self.arguments)

    def inline(self) -> set[str]:
        """Adds the callee's checks and definitions to the caller's, and returns the symbols that become static."""
        op = self.op
        nodes = sum(1 for definition in op.definitions for _ in postorder(*definition.expressions))
        self.context.spend(len(op.checks) + len(op.definitions) + nodes, self.node)
        for tensor in op.inputs:
            self._check_type(tensor)
        given = {
            tensor.name: self._match_axes(tensor, array)
            for tensor in op.inputs
            if isinstance(array := self.arguments.inputs[tensor.name], Array)
        }
        self._bind_sizes(given)
        self._copy_checks()
        self._check_shapes(given)
        self._make_stand_ins()
        self._copy_written_backwards(self._copy_definitions())
        values = [self.copier.symbols.get(name) for name in op.static]
        return {value.name for value in values if isinstance(value, Symbol)}

    def _check_type(self, tensor: Tensor) -> None:
        if tensor.name in self.arguments.nodes and self.arguments.type_of(tensor.name) > tensor.type:
            message = f"`{self.callee.name}` takes {tensor.dtype} values as `{tensor.name}`, and these are not"
            raise error_at(self.arguments.nodes[tensor.name], message, "convert them in a temporary")

    def _match_axes(self, tensor: Tensor, array: Array) -> Axes:
        """A plain axis of the input matches one plain axis of its argument, and a group all that are left over."""
        node = self.arguments.nodes[tensor.name]
        rest, spare = array.shape, len(array.shape) - len(tensor.shape)
        found, fits = [], True
        for extent in tensor.shape:
            count = max(spare + 1, 0) if self.copier.is_group(extent) else 1
            axes, rest = rest[:count], rest[count:]
            fits &= self.copier.is_group(extent) or (len(axes) == 1 and not self.context.is_group(axes[0]))
            found.append((extent, axes))
        if rest or not fits:
            wanted = source(self.callee.inputs[tensor.name].type.node)
            message = f"{source(node)} has the shape {format_shape(array.shape, self.context)}"
            raise error_at(node, f"{message}, but `{self.callee.name}` takes {wanted}")
        return found

    def _bind_sizes(self, given: Mapping[str, Axes]) -> None:
        """Each of the callee's sizes comes from the first axis that is just its name, or else a multiple of it."""
        pairs = [pair for axes in given.values() for pair in axes]
        for extent, axes in pairs:
            if isinstance(extent, Symbol) and extent.name in self.callee.input_sizes:
                if self.copier.is_group(extent):
                    self.copier.groups.setdefault(extent.name, axes)
                self.copier.symbols.setdefault(extent.name, product(axes))
        for extent, axes in pairs:
            match sorted(args_of(extent, "mul"), key=lambda factor: isinstance(factor, Const)):
                case [Symbol(name=name), Const() as factor] if name in self.callee.input_sizes:
                    self.copier.symbols.setdefault(name, axes[0] // factor)
        for name in self.callee.input_sizes:
            if name not in self.copier.symbols:
                raise error_at(self.node, f"no argument gives the size `{name}` of `{self.callee.name}` its value")

    def _check_shapes(self, given: Mapping[str, Axes]) -> None:
        for name, pairs in given.items():
            wanted = tuple(axis for extent, _ in pairs for axis in self.copier.extents(extent))
            actual = tuple(axis for _, axes in pairs for axis in axes)
            self._require_shape(actual, wanted, self.arguments.nodes[name], f"`{self.callee.name}` takes")

    def _require_shape(self, actual: tuple[Expr, ...], wanted: tuple[Expr, ...], node: ast.expr, claim: str) -> None:
        shapes = [format_shape(shape, self.context) for shape in (actual, wanted)]
        message = f"{source(node)} has the shape {shapes[0]}, but {claim} {shapes[1]}"
        groups = [[axis if self.context.is_group(axis) else None for axis in shape] for shape in (actual, wanted)]
        if groups[0] != groups[1]:
            raise error_at(node, message)
        for a, b in zip(actual, wanted, strict=True):
            self.context.checks.equal(a, b, message, location(node))

    def _copy_checks(self) -> None:
        checks = self.context.checks
        for check in self.op.checks:
            if isinstance(check, Size):
                value = self.copier.expr(check.value)
                expanded = checks.expanded(value)
                same = next((symbol for symbol, known in checks.sizes.items() if known is expanded), None)
                name = check.symbol.name
                self.copier.symbols[name] = checks.derive(self.context.new_name(name), value) if same is None else same
                continue
            condition = self.copier.expr(check.condition)
            known = constant(condition)
            if known is None:
                checks.add(replace(check, condition=condition))
            elif not known.value:
                raise error_at(self.node, f"`{self.callee.name}` refuses this call: {check.message}")

    def _make_stand_ins(self) -> None:
        """Copies each argument whose gradient the callee writes out. That gradient then belongs to the copy alone."""
        for name in self.op.differentiable:
            if isinstance(array := self.copier.tensors[name], Array) and array.type == Type.FLOAT:
                scope, indices = self.scope, []
                for extent in array.shape:
                    scope, index = scope.enter("i", extent)
                    indices.append(index)
                value = Load(array.name, tuple(indices), Type.FLOAT)
                copy = Definition(self.context.new_name(f"{self.callee.name}_{name}"), tuple(indices), value)
                self.copier.stand_ins[name] = self.formula.add(replace(copy, where=location(self.node)))

    def _copy_written_backwards(self, results: Mapping[str, Definition]) -> None:
        """Those of the specs that the callee calls, and then its own. `results` is from `_copy_definitions`."""

        def copied(definitions: Sequence[Definition]) -> tuple[Definition, ...]:
            self._name_ahead(definitions)
            copies = []
            for each in definitions:
                copy = self.copier.definition(each)
                name = self._name_of(each.name) if each.loops else self._new_name(each.name, copy)
                copies.append(replace(copy, name=name))
            return tuple(copies)

        def renamed(names: Mapping[str, str]) -> dict[str, str]:
            return {self._name_of(key): self._name_of(name) for key, name in names.items()}

        for call in self.op.written_calls:
            definitions = copied(call.definitions)
            self.formula.written_calls.append(WrittenCall(renamed(call.upstream), renamed(call.gradients), definitions))
        if self.copier.stand_ins:
            # Each output's gradient starts as a literal 0, which autodiff replaces.
            upstream = {
                result.name: replace(result, name=self._new_name(f"d_{name}", result), value=Const(0.0), scatters=())
                for name, result in results.items()
                if result.value.type == Type.FLOAT
            }
            definitions = (*upstream.values(), *copied(self.op.written_backward))
            gradients = {copy.name: self._name_of(f"d_{name}") for name, copy in self.copier.stand_ins.items()}
            names = {name: each.name for name, each in upstream.items()}
            self.formula.written_calls.append(WrittenCall(names, gradients, definitions))

    def _name_ahead(self, definitions: Sequence[Definition]) -> None:
        """Names the tensors of recurrences before any is copied, since those are read before they are defined."""
        for each in (each for each in definitions if each.loops):
            self.copier.tensors[each.name] = Array(self.context.new_name(each.name), (), each.value.type)

    def _new_name(self, name: str, copy: Definition) -> str:
        """Gives a tensor of the callee's written backward a name that is free in the caller."""
        free = self.context.new_name(f"{self.callee.name}_{name}")
        self.copier.tensors[name] = Array(free, copy.shape, copy.value.type)
        return free

    def _name_of(self, name: str) -> str:
        array = self.copier.tensors[name]
        assert isinstance(array, Array)
        return array.name

    def _copy_definitions(self) -> dict[str, Definition]:
        """Copies the forward, and returns the caller's definition for each of the callee's outputs."""
        op = self.op
        targets = dict(zip((output.name for output in op.outputs), self._targets(), strict=True))
        # A written backward takes the gradient of the caller's reads alone. So where the callee reads its own output,
        # the caller gets a separate copy.
        kept_apart = tensors_read(*expressions_of(op.all_definitions)) if self.copier.stand_ins else set()
        results, outputs = [], {}
        self._name_ahead(op.definitions)
        for definition in op.definitions:
            copy = self.copier.definition(definition)
            if definition.loops:
                self.formula.add(replace(copy, name=self._name_of(definition.name)))
                continue
            target = targets.get(definition.name)
            code = None if target is None else self._saturation(op.tensors[definition.name])
            if target is not None and op.tensors[definition.name].dtype == "float64":
                copy = replace(copy, value=apply("cast", DOUBLE, copy.value))
            if code is not None or (target is not None and definition.name in kept_apart):
                whole = self.formula.add(replace(copy, name=self.context.new_name(definition.name)))
                self.copier.tensors[definition.name] = whole  # the callee itself reads it unsaturated
                value = Load(whole.name, copy.indices, whole.type)
                copy = replace(copy, value=value if code is None else apply("cast", code, value), scatters=())
            result = None if target is None else self.formula.results.get(target.id)
            fits = result is None or (result.shape, result.type) == (copy.shape, copy.value.type)
            name = target.id if target is not None and fits else self.context.new_name(definition.name)
            self.copier.tensors.setdefault(definition.name, array := self.formula.add(replace(copy, name=name)))
            if target is not None:
                results.append((target, array, copy.indices))
                outputs[definition.name] = self.formula.definitions[name]
        for target, array, indices in results:
            self.formula.claim(target.id, target)
            if array.name == target.id:
                self.context.names[target.id] = array
                continue
            shape = self.formula.results[target.id].shape
            self._require_shape(shape, array.shape, target, f"`{self.callee.name}` gives")
            indices = tuple(Index(index.name, extent) for index, extent in zip(indices, shape, strict=True))
            self.formula.store(target.id, indices, array.load(indices), target)
        return outputs

    def _saturation(self, output: Tensor) -> Expr | None:
        """The code of the dtype to which an output saturates, or None unless it may be a narrow integer."""
        if output.type != Type.INT or output.dtype in ("int", "int64"):
            return None
        if output.dtype in DTYPES:
            return Const(DTYPES.index(output.dtype))
        return self.copier.dtype_code(model_of(output.dtype))

    def _targets(self) -> list[ast.Name]:
        left = self.statement.targets[0]
        targets = left.elts if isinstance(left, ast.Tuple) else [left]
        names = [target for target in targets if isinstance(target, ast.Name)]
        if len(self.statement.targets) > 1 or not len(names) == len(targets) == len(self.callee.outputs):
            message = f"`{self.callee.name}` gives whole tensors: {', '.join(self.callee.outputs)}"
            raise error_at(left, message, "put one name for each on the left, without subscripts")
        for position, name in enumerate(names):
            if name.id == "_":
                names[position] = ast.Name(self.context.new_name(list(self.callee.outputs)[position]))
        return names
