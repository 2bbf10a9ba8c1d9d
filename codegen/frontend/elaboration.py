"""From a spec's declarations and one set of choices to an op."""

import ast
from collections.abc import Callable
from dataclasses import replace

from codegen.errors import SpecError
from codegen.frontend.arguments import symbol_names
from codegen.frontend.checks import cite
from codegen.frontend.declarations import Alternatives, Module, TensorType
from codegen.frontend.doubles import with_declared_doubles
from codegen.frontend.expressions import condition_of, extent_of, integer_of, settled
from codegen.frontend.groups import ordered_groups
from codegen.frontend.inlining import Call
from codegen.frontend.memory import read_inplace, read_layouts
from codegen.frontend.scope import Array, Choice, Context, Group, Items, Scope, Value
from codegen.frontend.settings import read_names
from codegen.frontend.skipping import with_skipped_terms
from codegen.frontend.statements import Formula
from codegen.frontend.syntax import defined_names, error_at, location, names_in, source
from codegen.frontend.text import suggest
from codegen.frontend.wrapping import without_wrapping
from codegen.ir import facts
from codegen.ir.dtypes import DTYPES, FLOAT8S, integer_range, type_of
from codegen.ir.nodes import Const, Expr, Number, Symbol, Type, size_symbol
from codegen.ir.op import Definition, Op, Requirement, Tensor
from codegen.ir.proofs import prove_reads
from codegen.ir.spec import Choices, Param
from codegen.ir.walk import bind_symbols


def completed(module: Module, choices: Choices) -> dict[str, str | bool]:
    """Every choice, with the defaults of those left out."""
    found: dict[str, str | bool] = {}
    for name, options in module.choices.items():
        follows = module.params[name].default_from if name in module.params else None
        found[name] = options[options.index(choices.get(name, found[follows] if follows else options[0]))]
    return found


class Elaboration:
    """Builds the op of `module` for one set of choices. `forward_of` returns the op of a spec in `use`."""

    def __init__(self, module: Module, choices: Choices, forward_of: Callable[[Module, Choices], Op]) -> None:
        self.module, self.choices, self.forward_of = module, completed(module, choices), forward_of
        gradients = {f"d_{name}" for name in (*module.inputs, *module.outputs)}
        reserved = {*module.declared, *module.input_sizes, *gradients} | defined_names(module.forward + module.backward)
        self.context = Context(groups=module.groups, callees=frozenset(module.uses), reserved=reserved)
        self.scope = Scope(self.context)
        self.static: set[str] = set()
        self.types = {name: each.type for name, each in module.inputs.items()}
        self._deriving: list[str] = []  # the chain of derived sizes that is being evaluated, to report a cycle

    def host(self) -> None:
        """Binds the names of the sizes and params, and adds the checks for `require` and `sizes`."""
        names, checks = self.context.names, self.context.checks
        for name in self.module.input_sizes:
            names[name] = Group(size_symbol(name)) if name in self.module.groups else size_symbol(name)
        names.update({param.name: self._param(param) for param in self.module.params.values()})
        for node in self.module.require:
            self._derive_for(node)
            condition = condition_of(node, self.scope)
            self._on_host(node, condition)
            # A condition that a choice settles as false refuses only the calls that make that choice.
            checks.add(Requirement(condition, cite(location(node), f"the call breaks {source(node, limit=300)}")))
        for name in self.module.sizes:
            self._derive(name)
        for name, node in self.module.sizes.items():
            checks.at_least(Symbol(name), 0, f"the size `{name}` is negative", location(node))

    def _forward(self) -> Op:
        module = self.module
        self.host()
        inputs = tuple(self._input(name) for name in module.inputs)
        outputs = tuple(self._output(name) for name in module.outputs)
        self.context.names.update({t.name: Array(t.name, t.shape, t.type, is_input=True) for t in inputs})
        formula = self._run(module.forward, outputs)
        for name in module.outputs:
            if name not in formula.definitions:
                hint = suggest(name, formula.definitions)
                message = f"`forward` does not define the output `{name}`"
                raise module.declared[name].error(message, hint if hint.endswith("?") else "")
        self._read_static()
        definitions, written_calls = tuple(formula.definitions.values()), tuple(formula.written_calls)
        return Op(module.name, inputs, outputs, definitions, groups=module.groups, written_calls=written_calls)

    def _with_checks(self, op: Op) -> Op:
        """Call it after the last formula, since each one may add checks and static sizes."""
        return replace(op, checks=tuple(self.context.checks.steps), static=frozenset(self.static))

    def callee(self) -> Op:
        """The op as a caller inlines it: with a backward only if that is written, and nothing proved yet."""
        op = self._forward()
        return self._with_checks(self._with_backward(op) if self.module.backward else op)

    def op(self) -> Op:
        """The finished op, with every read proved in range."""
        op = self._with_checks(self._with_backward(self._forward()))
        codes = {facts.dtype_code(t.name).name: DTYPES.index(t.dtype) for t in op.inputs if t.dtype in FLOAT8S}
        op = op.map(lambda expr: bind_symbols(expr, codes)) if codes else op
        op = op if op.differentiable else replace(op, written_calls=())
        precision = self.module.keys["precision"]
        if not precision.is_empty:
            op = replace(op, precision=precision.scalar("a precision").one_of(("exact", "tf32"), "a precision"))
        inplace, layouts = read_inplace(self.module, op), read_layouts(self.module, self.types)
        op = replace(op, ordered=ordered_groups(op))
        # The inputs' shapes are matched before any check has run, so they may assume nothing.
        proved = prove_reads(op.map(self.context.checks.tightened))
        op = replace(proved, inputs=op.inputs, inplace=inplace, layouts=layouts)
        return with_declared_doubles(with_skipped_terms(without_wrapping(op)))

    def _param(self, param: Param) -> Value:
        if param.kind in ("choice", "bool"):
            value = self.choices[param.name]
            return Choice(value, param.options) if isinstance(value, str) else Const(value)
        symbols = tuple(Symbol(name, Type[param.kind.upper()]) for name in symbol_names(param))
        return symbols[0] if param.length is None else Items(symbols)

    def _on_host(self, node: ast.expr, value: Expr) -> Expr:
        if not value.on_host:
            raise error_at(node, "this can depend on sizes and params alone, and cannot hold a reduction")
        return value

    def _derive_for(self, node: ast.expr) -> None:
        """Derives the sizes that the expression names, so that each is computed just before its first use."""
        for name in names_in(node):
            if name.id in self._deriving:
                cycle = " -> ".join([*self._deriving[self._deriving.index(name.id) :], name.id])
                raise error_at(name, f"the size `{name.id}` depends on itself: {cycle}")
            if name.id in self.module.sizes:
                self._derive(name.id)
            elif name.id in self.module.inputs or name.id in self.module.outputs:
                raise error_at(name, f"only sizes and params can stand here, and `{name.id}` is a tensor")

    def _derive(self, name: str) -> None:
        if name not in self.context.names:
            node = self.module.sizes[name]
            self._deriving.append(name)
            self._derive_for(node)
            self._deriving.pop()
            value = self._on_host(node, integer_of(node, self.scope))
            self.context.names[name] = self.context.checks.derive(name, value)

    def _input(self, name: str) -> Tensor:
        declared = self.module.inputs[name]
        tensor = self._tensor(name, declared.type)
        return tensor if declared.default is None else replace(tensor, default=self._default(tensor, declared.default))

    def _default(self, tensor: Tensor, value: Number) -> Number:
        if tensor.type == Type.FLOAT:
            return float(value)
        if tensor.type == Type.BOOL:
            low, high = 0, 1
        else:
            low, high = integer_range(tensor.dtype if tensor.dtype in DTYPES else "int64")
        # An `any` input is left out only as a float, so its other kinds need not hold the default.
        if not (low <= value <= high and value == int(value)):
            if tensor.dtype != "any":
                raise self.module.declared[tensor.name].error(f"{value} is not a value of the dtype {tensor.dtype}")
            value = 0
        return bool(value) if tensor.type == Type.BOOL else int(value)

    def _output(self, name: str) -> Tensor:
        declared = self.module.outputs[name]
        while isinstance(declared, Alternatives):
            declared = declared.then if settled(declared.test, self.scope) else declared.otherwise
        self.types[name] = declared
        return self._tensor(name, declared)

    def _tensor(self, name: str, declared: TensorType) -> Tensor:
        shape = tuple(map(self._extent, declared.axes))
        owner, dtype = self._origin(name, declared)
        if dtype == "any":
            kind = Type[str(self.choices[owner]).upper()]
        else:
            kind = Type.FLOAT if dtype in ("float", "wide") else type_of(dtype)
        # Kernels must know at compile time which tensors are float8s, so a `dtype(x)` that names one is resolved here.
        return Tensor(name, dtype if dtype in FLOAT8S else declared.dtype, shape, kind)

    def _extent(self, axis: ast.expr) -> Expr:
        node = axis.value if isinstance(axis, ast.Starred) else axis
        self._derive_for(node)
        extent = self._on_host(node, extent_of(node, self.scope))
        if self.context.is_group(extent) and node is axis:
            raise error_at(axis, f"{source(node)} is a group of axes elsewhere, so it needs its star here")
        if not self.context.is_group(extent) and node is not axis:
            raise error_at(axis, f"{source(node)} is a single axis elsewhere, so it takes no star")
        return extent

    def _origin(self, name: str, declared: TensorType) -> tuple[str, str]:
        """The tensor that a chain of `dtype(x)` ends at, and its dtype."""
        seen = {name}
        while declared.follows:
            name = declared.follows
            if name not in self.module.inputs or name in seen:
                hint = suggest(name, [each for each in self.module.inputs if each not in seen])
                raise error_at(declared.node, f"`{name}` is not an input with a dtype of its own", hint)
            seen.add(name)
            declared = self.module.inputs[name].type
        return name, declared.dtype

    def _run(self, statements: list[ast.stmt], results: tuple[Tensor, ...]) -> Formula:
        formula = Formula(self.context, {result.name: result for result in results}, self._call)
        formula.run(statements)
        return formula

    def _call(self, formula: Formula, statement: ast.Assign) -> None:
        assert isinstance(statement.value, ast.Call) and isinstance(statement.value.func, ast.Name)
        callee = self.module.uses[statement.value.func.id]
        self.static |= Call(formula, statement, callee, self.forward_of).inline()

    def _read_static(self) -> None:
        params = {name: param for name, param in self.module.params.items() if param.kind == "int"}
        for text in read_names(self.module.keys["static"], "a size or an int param"):
            name = text.one_of([*self.module.input_sizes, *self.module.sizes, *params], "a size or an int param")
            self.static.update(symbol_names(params[name]) if name in params else [name])

    def _with_backward(self, op: Op) -> Op:
        module = self.module
        wanted = {text.one_of(module.inputs, "an input"): text for text in module.gradients}
        if module.backward:
            defined = defined_names(module.backward)
            wanted = {name: module.keys["backward"].text for name in module.inputs if f"d_{name}" in defined}
            if not wanted:
                hint = f"define d_{next(iter(module.inputs))}[...], or list inputs to have their gradients derived"
                raise module.keys["backward"].text.error("`backward` defines no input's gradient", hint)
        for name, text in wanted.items():
            if op.tensors[name].type != Type.FLOAT and self.types[name].dtype != "any" and not self.types[name].follows:
                raise text.error(f"`{name}` is not a float input, so it has no gradient")
            if op.tensors[name].dtype in FLOAT8S:
                hint = "pass it as `float`, and round it in the formula with `cast`"
                raise text.error(f"`{name}` is {op.tensors[name].dtype}, so it has no gradient", hint)
        upstream = [each for each in op.outputs if each.type == Type.FLOAT]
        inputs = [each for each in op.inputs if each.name in wanted and each.type == Type.FLOAT]
        self._keep_gradient_names_free(op, [*op.outputs, *inputs] if wanted else [])
        if wanted and not upstream and not module.choices:
            raise next(iter(wanted.values())).error("no output is a float, so there is no gradient to take")
        if not (inputs and upstream):
            return op
        if not module.backward:
            return replace(op, differentiable=tuple(each.name for each in inputs))
        written = self._written_backward(op, upstream, [each for each in op.inputs if each.name in wanted])
        names = {definition.name for definition in written}
        differentiable = tuple(each.name for each in inputs if f"d_{each.name}" in names)
        return replace(op, differentiable=differentiable, written_backward=written if differentiable else ())

    def _keep_gradient_names_free(self, op: Op, tensors: list[Tensor]) -> None:
        places = {definition.name: definition.where for definition in op.definitions}
        places |= {name: text.at() for name, text in self.module.declared.items()}
        for tensor in tensors:
            if (name := f"d_{tensor.name}") in self.context.names:
                where = places.get(name, self.module.keys["backward"].text.at())
                raise SpecError(f"the name `{name}` belongs to the gradient of `{tensor.name}`", where, "pick another")

    def _written_backward(self, op: Op, upstream: list[Tensor], inputs: list[Tensor]) -> tuple[Definition, ...]:
        """Evaluates a `backward` formula.

        It may also name the tensors and sizes that inlining added to the forward, as the output of `codegen show` does.
        """
        names = self.context.names
        for definition in op.definitions:
            names.setdefault(definition.name, Array(definition.name, definition.shape, definition.value.type))
        for symbol in self.context.checks.sizes:
            assert isinstance(symbol, Symbol)
            names.setdefault(symbol.name, symbol)
        names.update({f"d_{each.name}": Array(f"d_{each.name}", each.shape, Type.FLOAT) for each in upstream})
        results = tuple(Tensor(f"d_{each.name}", "float", each.shape, Type.FLOAT) for each in inputs)
        self.context.nodes = 0
        return tuple(self._run(self.module.backward, results).definitions.values())
