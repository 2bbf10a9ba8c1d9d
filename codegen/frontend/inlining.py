"""Calls of the specs in `use`. The callee's op is copied into the caller, on the caller's tensors and sizes."""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from codegen.frontend import fractions
from codegen.frontend.checks import constant
from codegen.frontend.declarations import Module
from codegen.frontend.expressions import integer_of, number_of, value_of
from codegen.frontend.operators import usual
from codegen.frontend.powers import Power
from codegen.frontend.reads import format_shape
from codegen.frontend.scope import Array, Choice, Items, Scope, describe, index_names
from codegen.frontend.statements import Formula
from codegen.frontend.syntax import bind_arguments, error_at, location, source
from codegen.frontend.text import suggest
from codegen.ir import facts
from codegen.ir.casts import DOUBLE
from codegen.ir.dtypes import DTYPES, model_of
from codegen.ir.nodes import ONE, Apply, Const, Expr, Index, Load, Reduce, Symbol, Type, args_of, convert
from codegen.ir.op import Definition, Op, Scatter, Size, Tensor, WrittenCall, expressions_of
from codegen.ir.primitives import apply
from codegen.ir.spec import Choices, Param
from codegen.ir.walk import fresh, postorder, product, row_major, tensors_read


class Call:
    """One statement `u, v = callee(...)`."""

    def __init__(self, formula: Formula, statement: ast.Assign, callee: Module) -> None:
        assert isinstance(statement.value, ast.Call)
        self.formula, self.statement, self.node, self.callee = formula, statement, statement.value, callee
        self.context, self.scope = formula.context, Scope(formula.context)
        self.arguments = bind_arguments(self.node, [*callee.inputs, *callee.params], 0, len(callee.inputs))
        self.choices: dict[str, str | bool] = {}
        self.symbols: dict[str, Expr] = {}  # the caller's value of each of the callee's sizes and params
        self.groups: dict[str, tuple[Expr, ...]] = {}  # the caller's axes that each of the callee's groups stands for
        self.tensors: dict[str, Array | Expr] = {}  # an input that is left out, or given a number, is that number
        self._copies: dict[Expr, Expr] = {}
        self._expansions: dict[Index, tuple[Index, ...]] = {}
        self._index_names: dict[tuple[str, int], str] = {}
        self._taken: set[str] = set()
        self._kinds: dict[str, Type] = {}  # of the callee's inputs
        self._stand_ins: dict[str, Array] = {}  # a copy of each argument whose gradient the callee writes out

    def inline(self, elaborate: Callable[[Module, Choices], Op]) -> set[str]:
        """Adds the callee's checks and definitions to the caller's, and gives the symbols that become static."""
        for param in self.callee.params.values():
            self._bind_param(param)
        for name in self.callee.inputs:
            self._bind_input(name)
        op = elaborate(self.callee, self.choices)
        self._kinds = {tensor.name: tensor.type for tensor in op.inputs}
        expressions = expressions_of(op.all_definitions)
        nodes = sum(1 for definition in op.definitions for _ in postorder(*definition.expressions))
        self.context.spend(len(op.checks) + len(op.definitions) + nodes, self.node)
        self._taken = self.context.reserved.union(*map(index_names, expressions))
        for tensor in op.inputs:
            self._check_type(tensor)
        given = [(tensor, self._axes(tensor)) for tensor in op.inputs if isinstance(self.tensors[tensor.name], Array)]
        self._bind_sizes(given)
        self._copy_checks(op)
        self._check_shapes(given)
        self._make_stand_ins(op)
        self._copy_written_backwards(op, self._copy_definitions(op))
        values = [self.symbols[name] for name in op.static if name in self.symbols]
        return {value.name for value in values if isinstance(value, Symbol)}

    def _bind_param(self, param: Param) -> None:
        node = self.arguments.get(param.name)
        if node is None and param.default is None and param.default_from is None:
            raise error_at(self.node, f"`{self.callee.name}` needs the param `{param.name}`")
        if param.kind in ("choice", "bool"):
            if node is not None:
                self.choices[param.name] = self._option(param, node)
            return
        names = symbol_names(param)
        if node is not None:
            items = value_of(node, self.scope)
            if isinstance(items, Items) and param.length is not None:
                numbers = [usual(item) for item in items.values if isinstance(item, fractions.Scalar | Power)]
                values = [fractions.inexact(number) for number in numbers]
                if not len(values) == len(items.values) == len(names) or Type.FLOAT in (v.type for v in values):
                    raise error_at(node, f"`{param.name}` takes one integer or {len(names)}")
            else:
                read = integer_of if param.kind == "int" else number_of
                values = [fractions.inexact(read(node, self.scope))]
            if not all(value.on_host for value in values):
                raise error_at(node, f"the param `{param.name}` can depend on sizes and params, but not on data")
        elif param.default_from is not None:
            values = [self.symbols[name] for name in symbol_names(self.callee.params[param.default_from])]
        else:
            defaults = param.default if isinstance(param.default, tuple) else [param.default]
            values = [Const(value) for value in defaults if isinstance(value, int | float)]
        for name, value in zip(names, values * (len(names) // len(values)), strict=True):
            self.symbols[name] = convert(value, Type[param.kind.upper()])

    def _option(self, param: Param, node: ast.expr) -> str | bool:
        value = value_of(node, self.scope)
        if param.kind == "bool" and isinstance(value, Const) and isinstance(value.value, bool):
            return value.value
        if isinstance(value, Choice) and value.value in param.options:
            return value.value
        hint = suggest(value.value if isinstance(value, Choice) else "", param.options or ("True", "False"))
        raise error_at(node, f"{source(node)} is not an option of `{param.name}` that is known at compile time", hint)

    def _bind_input(self, name: str) -> None:
        declared = self.callee.inputs[name]
        if name in self.arguments:
            node = self.arguments[name]
            value = value_of(node, self.scope)
            value = value.usual if isinstance(value, Power) else value
            number = fractions.inexact(value) if isinstance(value, fractions.Scalar) else None
            if isinstance(value, Array):
                self.tensors[name] = value
            elif number is not None and number.on_host and not declared.type.axes:
                self.tensors[name] = number
            else:
                message = f"`{self.callee.name}` takes a whole tensor as `{name}`, but this is {describe(value)}"
                raise error_at(node, message, "define it first, and pass its name")
            if declared.type.dtype == "any":
                self.choices[name] = _type_of(self.tensors[name]).name.lower()
        elif declared.default is None:
            raise error_at(self.node, f"`{self.callee.name}` needs the input `{name}`")
        else:
            self.tensors[name] = Const(declared.default)

    def _check_type(self, tensor: Tensor) -> None:
        if tensor.name in self.arguments and _type_of(self.tensors[tensor.name]) > tensor.type:
            message = f"`{self.callee.name}` takes {tensor.dtype} values as `{tensor.name}`, and these are not"
            raise error_at(self.arguments[tensor.name], message, "convert them in a temporary")

    def _axes(self, tensor: Tensor) -> list[tuple[Expr, tuple[Expr, ...]]]:
        """Each declared axis of an input, with the axes of the argument that it stands for."""
        array, node = self.tensors[tensor.name], self.arguments[tensor.name]
        assert isinstance(array, Array)
        rest, spare = array.shape, len(array.shape) - len(tensor.shape)
        found, fits = [], True
        for extent in tensor.shape:
            count = max(spare + 1, 0) if self._is_group(extent) else 1
            axes, rest = rest[:count], rest[count:]
            fits &= self._is_group(extent) or (len(axes) == 1 and not self.context.is_group(axes[0]))
            found.append((extent, axes))
        if rest or not fits:
            wanted = source(self.callee.inputs[tensor.name].type.node)
            message = f"{source(node)} has the shape {format_shape(array.shape, self.context)}"
            raise error_at(node, f"{message}, but `{self.callee.name}` takes {wanted}")
        return found

    def _bind_sizes(self, given: list[tuple[Tensor, list[tuple[Expr, tuple[Expr, ...]]]]]) -> None:
        pairs = [pair for _, axes in given for pair in axes]
        for extent, axes in pairs:
            if isinstance(extent, Symbol) and extent.name in self.callee.input_sizes:
                if self._is_group(extent):
                    self.groups.setdefault(extent.name, axes)
                self.symbols.setdefault(extent.name, product(axes))
        for extent, axes in pairs:
            match sorted(args_of(extent, "mul"), key=lambda factor: isinstance(factor, Const)):
                case [Symbol(name=name), Const() as factor] if name in self.callee.input_sizes:
                    self.symbols.setdefault(name, axes[0] // factor)
        for name in self.callee.input_sizes:
            if name not in self.symbols:
                raise error_at(self.node, f"no argument gives the size `{name}` of `{self.callee.name}` its value")

    def _check_shapes(self, given: list[tuple[Tensor, list[tuple[Expr, tuple[Expr, ...]]]]]) -> None:
        for tensor, pairs in given:
            wanted = tuple(axis for extent, _ in pairs for axis in self._extents(extent))
            actual = tuple(axis for _, axes in pairs for axis in axes)
            self._agree(actual, wanted, self.arguments[tensor.name], f"`{self.callee.name}` takes")

    def _agree(self, actual: tuple[Expr, ...], wanted: tuple[Expr, ...], node: ast.expr, claim: str) -> None:
        shapes = [format_shape(shape, self.context) for shape in (actual, wanted)]
        message = f"{source(node)} has the shape {shapes[0]}, but {claim} {shapes[1]}"
        groups = [[axis if self.context.is_group(axis) else None for axis in shape] for shape in (actual, wanted)]
        if groups[0] != groups[1]:
            raise error_at(node, message)
        for a, b in zip(actual, wanted, strict=True):
            self.context.checks.equal(a, b, message, location(node))

    def _copy_checks(self, op: Op) -> None:
        checks = self.context.checks
        for check in op.checks:
            if isinstance(check, Size):
                value = self._copy(check.value)
                expanded = checks.expanded(value)
                same = next((symbol for symbol, known in checks.sizes.items() if known is expanded), None)
                name = check.symbol.name
                self.symbols[name] = checks.derive(self.context.new_name(name), value) if same is None else same
                continue
            condition = self._copy(check.condition)
            known = constant(condition)
            if known is None:
                checks.add(replace(check, condition=condition))
            elif not known.value:
                raise error_at(self.node, f"`{self.callee.name}` refuses this call: {check.message}")

    def _make_stand_ins(self, op: Op) -> None:
        for name in op.differentiable:
            if isinstance(array := self.tensors[name], Array) and array.type == Type.FLOAT:
                scope, indices = self.scope, []
                for extent in array.shape:
                    scope, index = scope.enter("i", extent)
                    indices.append(index)
                value = Load(array.name, tuple(indices), Type.FLOAT)
                copy = Definition(self.context.new_name(f"{self.callee.name}_{name}"), tuple(indices), value)
                self._stand_ins[name] = self.formula.add(replace(copy, where=location(self.node)))

    def _copy_written_backwards(self, op: Op, results: dict[str, Definition]) -> None:
        def copied(definitions: Sequence[Definition]) -> tuple[Definition, ...]:
            self._name_ahead(definitions)
            return tuple(self._named(each.name, self._copy_definition(each), bool(each.loops)) for each in definitions)

        def renamed(names: Mapping[str, str]) -> dict[str, str]:
            return {self._name_of(key): self._name_of(name) for key, name in names.items()}

        for call in op.written_calls:
            definitions = copied(call.definitions)
            self.formula.written_calls.append(WrittenCall(renamed(call.upstream), renamed(call.gradients), definitions))
        if self._stand_ins:
            upstream = {
                result.name: self._named(f"d_{name}", replace(result, value=Const(0.0), scatters=()))
                for name, result in results.items()
                if result.value.type == Type.FLOAT
            }
            definitions = (*upstream.values(), *copied(op.written_backward))
            gradients = {copy.name: self._name_of(f"d_{name}") for name, copy in self._stand_ins.items()}
            names = {name: each.name for name, each in upstream.items()}
            self.formula.written_calls.append(WrittenCall(names, gradients, definitions))

    def _name_ahead(self, definitions: Sequence[Definition]) -> None:
        """A recurrence reads its tensors before they are defined."""
        for each in (each for each in definitions if each.loops):
            self.tensors[each.name] = Array(self.context.new_name(each.name), (), each.value.type)

    def _named(self, name: str, copy: Definition, is_named: bool = False) -> Definition:
        """The copy of a written backward's definition, under a name that is free in the caller."""
        if not is_named:
            self.tensors[name] = Array(self.context.new_name(f"{self.callee.name}_{name}"), copy.shape, copy.value.type)
        return replace(copy, name=self._name_of(name))

    def _name_of(self, name: str) -> str:
        array = self.tensors[name]
        assert isinstance(array, Array)
        return array.name

    def _copy_definitions(self, op: Op) -> dict[str, Definition]:
        """Gives the caller's definition of each output."""
        targets = dict(zip((output.name for output in op.outputs), self._targets(), strict=True))
        # A written backward must get the gradient of the caller's reads alone.
        kept_apart = tensors_read(*expressions_of(op.all_definitions)) if self._stand_ins else set()
        results, outputs = [], {}
        self._name_ahead(op.definitions)
        for definition in op.definitions:
            copy = self._copy_definition(definition)
            if definition.loops:
                self.formula.add(replace(copy, name=self._name_of(definition.name)))
                continue
            target = targets.get(definition.name)
            code = None if target is None else self._saturation(op.tensors[definition.name])
            if target is not None and op.tensors[definition.name].dtype == "float64":
                copy = replace(copy, value=apply("cast", DOUBLE, copy.value))
            if code is not None or (target is not None and definition.name in kept_apart):
                whole = self.formula.add(replace(copy, name=self.context.new_name(definition.name)))
                self.tensors[definition.name] = whole  # the callee itself reads it unsaturated
                value = Load(whole.name, copy.indices, whole.type)
                copy = replace(copy, value=value if code is None else apply("cast", code, value), scatters=())
            result = None if target is None else self.formula.results.get(target.id)
            fits = result is None or (result.shape, result.type) == (copy.shape, copy.value.type)
            name = target.id if target is not None and fits else self.context.new_name(definition.name)
            self.tensors.setdefault(definition.name, array := self.formula.add(replace(copy, name=name)))
            if target is not None:
                results.append((target, array, copy.indices))
                outputs[definition.name] = self.formula.definitions[name]
        for target, array, indices in results:
            self.formula.claim(target.id, target)
            if array.name == target.id:
                self.context.names[target.id] = array
                continue
            shape = self.formula.results[target.id].shape
            self._agree(shape, array.shape, target, f"`{self.callee.name}` gives")
            indices = tuple(Index(index.name, extent) for index, extent in zip(indices, shape, strict=True))
            self.formula.store(target.id, indices, array.load(indices), target)
        return outputs

    def _saturation(self, output: Tensor) -> Expr | None:
        """The code of an integer output's dtype, if that may be narrow."""
        if output.type != Type.INT or output.dtype in ("int", "int64"):
            return None
        if output.dtype in DTYPES:
            return Const(DTYPES.index(output.dtype))
        return self._dtype_code(model_of(output.dtype))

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

    def _copy_definition(self, definition: Definition) -> Definition:
        scatters = tuple(
            Scatter(self._indices(s.indices), self._subscripts(s.subscripts), self._copy(s.value), self._copy(s.where))
            for s in definition.scatters
        )
        indices = self._indices(definition.indices)
        loops = tuple(
            replace(loop, name=f"{self.statement.lineno}:{loop.name}", index=self._index_name(index, 0))
            for loop, index in zip(definition.loops, definition.steps, strict=True)
        )
        return replace(definition, indices=indices, value=self._copy(definition.value), scatters=scatters, loops=loops)

    def _is_group(self, extent: Expr) -> bool:
        return isinstance(extent, Symbol) and extent.name in self.callee.groups

    def _extents(self, extent: Expr) -> tuple[Expr, ...]:
        if isinstance(extent, Symbol) and self._is_group(extent):
            return self.groups[extent.name]
        copy = self._copy(extent)
        return (copy * 1 if self.context.is_group(copy) else copy,)

    def _indices(self, indices: tuple[Index, ...]) -> tuple[Index, ...]:
        for index in indices:
            if index not in self._expansions:
                extents = enumerate(self._extents(index.extent))
                self._expansions[index] = tuple([Index(self._index_name(index, n), extent) for n, extent in extents])
        return tuple(part for index in indices for part in self._expansions[index])

    def _index_name(self, index: Index, part: int) -> str:
        key = index.name, part
        if key not in self._index_names:
            keeps = part == 0 and index.name not in self.context.reserved
            self._index_names[key] = index.name if keeps else fresh(index.name, self._taken)
            self._taken.add(self._index_names[key])
        return self._index_names[key]

    def _subscripts(self, subscripts: tuple[Expr, ...]) -> tuple[Expr, ...]:
        found: list[Expr] = []
        for subscript in subscripts:
            found += self._indices((subscript,)) if isinstance(subscript, Index) else [self._copy(subscript)]
        return tuple(found)

    def _copy(self, node: Expr) -> Expr:
        if node not in self._copies:
            self._copies[node] = self._rebuilt(node)
        return self._copies[node]

    def _dtype_code(self, name: str) -> Expr | None:
        """None for a tensor that the caller has computed, which is never rounded, whatever it is stored as."""
        tensor, declared = self.tensors[name], self.callee.inputs[name].type
        if declared.dtype in DTYPES:
            return Const(DTYPES.index(declared.dtype))
        if name not in self.arguments and declared.follows:
            return self._dtype_code(declared.follows)
        if isinstance(tensor, Array) and tensor.is_input and tensor.type == self._kinds[name]:
            return facts.dtype_code(tensor.name)
        return None

    def _rebuilt(self, node: Expr) -> Expr:
        match node:
            case Apply(function="cast", args=(Symbol() as symbol, value)):
                code = self._dtype_code(str(facts.tensor_of_code(symbol)))
                return self._copy(value) if code is None else apply("cast", code, self._copy(value))
            case Symbol():
                return self.symbols[node.name]
            case Index():
                # Only `random` takes the index of a group as a number, and that counts row-major.
                return row_major(self._indices((node,)))
            case Load():
                tensor = self._stand_ins.get(node.tensor) or self.tensors[node.tensor]
                element = tensor.load(self._subscripts(node.subscripts)) if isinstance(tensor, Array) else tensor
                value, declared = convert(fractions.inexact(element), node.type), self.callee.inputs.get(node.tensor)
                is_double = declared and declared.type.dtype == "float64" and node.tensor in self.arguments
                return apply("cast", DOUBLE, value) if is_double else value
            case Reduce():
                # A group of no axes has one element.
                indices = self._indices(node.indices) or (Index(self._index_name(node.indices[0], 0), ONE),)
                default = None if node.default is None else self._copy(node.default)
                return Reduce(
                    node.kind, indices, self._copy(node.body), self._copy(node.where), default, node.first_tie
                )
        return node.with_children([self._copy(child) for child in node.children])


def _type_of(argument: Array | Expr) -> Type:
    """A tensor of fractions is passed as floats."""
    return Type.FLOAT if isinstance(argument, Array) and argument.denominator is not ONE else argument.type


def symbol_names(param: Param) -> list[str]:
    return [param.name] if param.length is None else [f"{param.name}[{item}]" for item in range(param.length)]
