"""The host plan as C++: a struct for each choice, which binds a call, checks it and takes the first route that fits."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from codegen.backends.cuda.spellings import C_TYPES
from codegen.backends.names import Namer
from codegen.backends.source import KernelSource
from codegen.build.cuda.api import DTYPE_CODES, Api, form
from codegen.build.cuda.text import COMPARE, Printer, braces, comment, filled, string
from codegen.build.routes import Choice, Route
from codegen.host.declarations import axis_label, declare, multiples, shown_symbols
from codegen.ir.dtypes import HALVES, ITEM_SIZES
from codegen.ir.nodes import TRUE, Const, Symbol, Type
from codegen.ir.op import Op, Size, Tensor
from codegen.ir.walk import conjuncts, find
from codegen.tiles.kernel import Pointer, Scalar
from codegen.tiles.plan import Launch

_NUMBER_TYPES = {Type.BOOL: "bool", Type.INT: "int64_t", Type.FLOAT: "double"}
_IS_DOUBLE = "plan.wide == CODEGEN_FLOAT64"
_FAMILIES = {"float": "kFloats", "int": "kInts", "any": "{}"}  # an `any` input has chosen this op by its dtype


def indented(lines: Iterable[str]) -> list[str]:
    return ["  " + line if line else "" for line in lines]


def block(opening: str, lines: Iterable[str], closing: str = "}") -> list[str]:
    return [opening + " {", *indented(lines), closing]


def _instance(source: KernelSource) -> str:
    return source.name + (f"<{C_TYPES[source.template]}>" if source.template else "")


def _folded(routes: Iterable[Route]) -> list[list[Route]]:
    """Pairs the neighbours that differ only in their 16-bit type."""

    def essence(route: Route) -> object:
        plan, dtypes = route.program.plan, route.variant.dtypes
        launches = [(each.programs, each.needed) for each in plan.launches]
        kinds = {name: dtype in HALVES or dtype for name, dtype in dtypes.items()}
        kernels = [(source.name, source.threads) for source in route.program.sources]
        return route.name, route.guards, plan.sizes, plan.buffers, launches, kinds, kernels

    return [list(twins) for _, twins in itertools.groupby(routes, essence)]


class ChoicePrinter:
    def __init__(self, api: Api, choice: Choice, reserved: Collection[str]) -> None:
        self.api, self.choice, self.op = api, choice, choice.op
        self.training, self.backward = choice.passes.training, choice.passes.backward
        self.tensors = self.training.tensors | (self.backward.tensors if self.backward else {})
        self.derived = [check.symbol for check in self.op.derived_sizes]
        computed = {symbol.name for symbol in self.derived}
        symbols = find(Symbol, *(extent for tensor in self.op.inputs for extent in tensor.shape))
        self.sizes = [s.name for s in symbols if s.name not in computed and s.name.split("[")[0] not in api.params]
        self.sizes = list(dict.fromkeys(self.sizes))
        self.namer = Namer(reserved)
        own = [name for name in self.tensors if name not in self.op.inplace]
        self.names = {name: self.namer.name(name) for name in own}
        self.names |= {name: self.names[source] for name, source in self.op.inplace.items()}
        self.symbols = {name: self.namer.name(name) for name in (*self.sizes, *(s.name for s in self.derived))}
        self.shared_guard = self.namer.name("may_be_fast")
        self.locals: dict[str, str] = {}  # of the route that is being printed
        self.printer = self._new_scope()

    def lines(self, name: str) -> list[str]:
        prefix = self.api.prefix
        members = ["Plan& plan;", f"const {prefix}_call& call;"]
        members += [f"const {prefix}_params& params;"] * bool(self.api.params)
        labels = {size: "*" * (size in self.op.groups) + size for size in self.sizes}
        members += [f"Size {self.symbols[size]}{{{string(label)}}};" for size, label in labels.items()]
        members += [f"{_NUMBER_TYPES[symbol.type]} {self.symbols[symbol.name]} = 0;" for symbol in self.derived]
        members += [
            f"Tensor {self.names[each.name]}{braces([string(each.name), string(form(self.op, each))])};"
            for each in self.tensors.values()
            if each.name not in self.op.inplace
        ]
        for method, body in (("bind", self._bind), ("forward", self._forward), ("backward", self._backward)):
            self.printer = self._new_scope()
            lines = list(self._in_order(body()))
            members += ["", *block(f"void {method}()", lines)] if lines else ["", f"void {method}() {{}}"]
        return block(f"struct {name}", members, "};")

    def _new_scope(self) -> Printer:
        return Printer(self._symbol, lambda: self.namer.name("term"))

    def _in_order(self, lines: Iterator[str]) -> Iterator[str]:
        """Each line, after the values that printing it has named."""
        printer = self.printer
        for line in lines:
            yield from printer.lines
            printer.lines.clear()
            yield line

    def _symbol(self, name: str) -> str:
        if known := self.locals.get(name) or self.symbols.get(name):
            return known
        head, rest = re.fullmatch(r"(\w+)(.*)", name).groups()  # type: ignore[union-attr]
        if rest == ".code":
            return f"int({self._dtype(replace(self.op.tensors[head], dtype=f'dtype({head})'))})"
        if rest.startswith("."):
            return (self.symbols if rest.startswith((".size", ".rank")) else self.names)[head] + rest
        return f"params.{self.api.params[head]}{rest}"

    def _given(self, name: str) -> str:
        return f"call.{self.api.fields[name].name}"

    def _listed(self, names: Iterable[str]) -> str:
        return braces(dict.fromkeys(f"&{self.names[name]}" for name in names))

    def _bind(self) -> Iterator[str]:
        op, text = self.op, self.printer.text
        late = []
        for tensor in op.inputs:
            axes, name = [], self.names[tensor.name]
            for at, extent in enumerate(tensor.shape):
                early = isinstance(extent, Const) or (isinstance(extent, Symbol) and extent.name in self.sizes)
                axes.append(text(extent) if early else "{}")
                late += [] if early else [(name, at, extent)]
            if tensor.default is None:
                yield f"need({self._given(tensor.name)}, {string('the input ' + tensor.name)});"
            chain = list(self._dtype_chain(tensor))
            dtypes = _FAMILIES.get(chain[-1].dtype) or braces([DTYPE_CODES[chain[-1].dtype]])
            yield f"take_input(plan, {name}, {self._given(tensor.name)}, {dtypes}, {braces(axes)});"
        for tensor in op.inputs:
            for model in list(self._dtype_chain(tensor))[1:]:
                yield f"check_same_dtype({self.names[tensor.name]}, {self.names[model.name]});"
            yield from [f"{self.names[tensor.name]}.written = plan.pass == Pass::kForward;"] * (
                tensor.name in op.inplace.values()
            )
        for size, label, factor in multiples(op):
            for name, at, extent in late:
                if axis_label(op, extent) == label and size in self.sizes:
                    yield f"match_multiple({self.symbols[size]}, {name}, {at}, {factor});"
        for check in op.checks:
            if isinstance(check, Size):
                yield f"{self.symbols[check.symbol.name]} = {text(check.value)};"
            else:
                shown = braces(braces([string(each), f"double({self._symbol(each)})"]) for each in shown_symbols(check))
                yield from filled("require(", [text(check.condition), string(check.message), shown], ",", ");", 4)
        for name, at, extent in late:
            yield f"check_axis({name}, {at}, {text(extent)});"
        saved = [tensor for tensor in self.training.outputs if tensor.saved]
        yield from self._arrange(saved)
        yield from (f"take_saved(plan, {self.names[tensor.name]});" for tensor in saved)

    def _dtype_chain(self, tensor: Tensor) -> Iterator[Tensor]:
        """The tensor, the one whose dtype it has, and so on."""
        yield tensor
        if tensor.dtype.startswith("dtype("):
            yield from self._dtype_chain(self.op.tensors[tensor.dtype[6:-1]])

    def _dtype(self, result: Tensor) -> str:
        _, *models = chain = list(self._dtype_chain(result))
        declared = chain[-1].dtype
        if declared == "wide":
            return "plan.wide"
        if declared == "float":
            models += [tensor for tensor in self.op.inputs if tensor.dtype == "float"]
        if models and models[0].default is None:
            return f"{self.names[models[0].name]}.view.dtype"
        otherwise = DTYPE_CODES[{"int": "int64", "float": "float32", "any": "float32"}.get(declared, declared)]
        return f"dtype_of({self._listed(model.name for model in models)}, {otherwise})" if models else otherwise

    def _lay_out(self, tensor: Tensor, dtype: str, models: Collection[str] = ()) -> str:
        arguments = [self.names[tensor.name], dtype, braces(map(self.printer.text, tensor.shape))]
        return f"lay_out({', '.join(arguments + [self._listed(models)] * bool(models))});"

    def _arrange(self, results: list[Tensor]) -> Iterator[str]:
        """Lays out outputs or saved values, in a named layout if the inputs are in one."""
        models = {tensor.name: declare(self.op, tensor).twin or tensor.name for tensor in results}
        for tensor in results:
            yield self._lay_out(tensor, self._dtype(tensor), declare(self.op, tensor).like)
        is_named = any(model in layout for model in models.values() for layout in self.op.layouts.values())
        for number, (title, layout) in enumerate(self.op.layouts.items() if is_named else ()):
            named = [tensor.name for tensor in self.op.inputs if tensor.name in layout]
            inputs = braces(braces([self.names[name], braces(layout[name])]) for name in named)
            yield f"{'else ' * bool(number)}if (follows({inputs})) {{  {comment([title])[0]}"
            orders = {self.names[name]: braces(layout[model]) for name, model in models.items() if model in layout}
            yield from indented(f"arrange({name}, {order});" for name, order in orders.items())
            yield "}"

    def _forward(self) -> Iterator[str]:
        outputs = [tensor for tensor in self.op.outputs if tensor.name not in self.op.inplace]
        yield from self._arrange(outputs)
        for tensor in outputs:
            given = self._given(tensor.name)
            yield f"if (plan.task != Task::kDescribe) need({given}, {string('the output ' + tensor.name)});"
            yield f"take_result(plan, {self.names[tensor.name]}, {given});"
        yield from self._routes(self.training, self.choice.forward)

    def _backward(self) -> Iterator[str]:
        for name, field in self.api.fields.items():
            if field.role == "gradient" and name not in self.tensors:
                yield f"require(!{self._given(name)}, {string(f'this call has no gradient {name}')}, {{}});"
        if not self.backward:
            return
        for tensor in self.backward.outputs:
            assert tensor.like
            yield self._lay_out(tensor, f"{self.names[tensor.like]}.view.dtype", [tensor.like])
            arguments = self.names[tensor.name], self._given(tensor.name), self.names[tensor.like]
            yield f"take_gradient(plan, {', '.join(arguments)});"
        unwanted = [f"!{self._given(tensor.name)}" for tensor in self.backward.outputs]
        yield from filled("if (", unwanted, " &&", ") return;", 4)
        yield "if (plan.task == Task::kDescribe) return;"
        for tensor in (each for each in self.backward.inputs if each.name not in self.training.tensors):
            if tensor.default is None:
                yield f"need({self._given(tensor.name)}, {string('the upstream gradient ' + tensor.name)});"
            yield self._lay_out(tensor, self._dtype(self.op.tensors[tensor.name.removeprefix("d_")]))
            yield f"take_like(plan, {self.names[tensor.name]}, {self._given(tensor.name)});"
        yield from self._routes(self.backward, self.choice.backward)

    def _routes(self, op: Op, routes: tuple[Route, ...]) -> Iterator[str]:
        for group in sorted(op.groups):
            members = [name for name, tensor in op.tensors.items() if group in map(op.group_of, tensor.shape)]
            yield f"merge({self.symbols[group]}, {self._listed(members)}{', false' * (group in op.ordered)});"
        yield "if (!ready(plan)) return;"
        *fast, general = _folded(routes)
        tests = [self._conditions(op, twins) for twins in fast]
        common = [test for test in tests[0] if all(test in others for others in tests)] if len(tests) > 1 else []
        if len(common) > 1:
            yield from filled(f"const bool {self.shared_guard} = ", common, " &&", ";", 4)
            tests = [[self.shared_guard, *(test for test in own if test not in common)] for own in tests]
        for twins, own in zip(fast, tests, strict=True):
            yield from ["", *comment([twins[0].name]), *filled("if (", own or ["true"], " &&", ") {", 4)]
            yield from [*indented([*self._body(op, twins), "return;"]), "}"]
        yield from ["", *comment([general[0].name]), *self._body(op, general)]

    def _dtype_tests(self, op: Op, route: Route) -> list[str]:
        by_dtype: dict[str, list[str]] = {}
        for name, dtype in route.variant.dtypes.items():
            if dtype and op.tensors[name].dtype not in ITEM_SIZES and not op.tensors[name].saved:
                by_dtype.setdefault(dtype, []).append(name)
        found = [f"all_are({DTYPE_CODES[dtype]}, {self._listed(names)})" for dtype, names in by_dtype.items()]
        return found + [_IS_DOUBLE] * (route.variant.real == "float64")

    def _conditions(self, op: Op, twins: list[Route]) -> list[str]:
        first, *others = (self._dtype_tests(op, route) for route in twins)
        if others:
            first = [a if a == b else f"({a} || {b})" for a, b in zip(first, others[0], strict=True)]
        guards = (self.printer.text(part, COMPARE) for guard in twins[0].guards for part in conjuncts(guard))
        return [*first, *dict.fromkeys(guards)]

    def _body(self, op: Op, twins: list[Route]) -> list[str]:
        outer, self.printer = self.printer, self._new_scope()
        lines = list(self._in_order(self._route(op, twins)))
        self.printer, self.locals = outer, {}
        return lines

    def _route(self, op: Op, twins: list[Route]) -> Iterator[str]:
        plan, text = twins[0].program.plan, self.printer.text
        namer = Namer(self.namer.taken)
        for size in plan.sizes:
            value, self.locals[size.symbol.name] = text(size.value), namer.name(size.symbol.name)
            yield f"const {_NUMBER_TYPES[size.symbol.type]} {self.locals[size.symbol.name]} = {value};"
        buffers = {}
        for buffer in plan.buffers:
            name, dtype = buffers[buffer.name] = namer.name(buffer.name), DTYPE_CODES.get(buffer.dtype, "plan.wide")
            yield f"void* const {name} = plan.workspace.take({text(buffer.count)}, {dtype});"
        for at, launch in enumerate(plan.launches):
            source, twin = twins[0].program.sources[at], twins[-1].program.sources[at]
            if source.template == "wide":
                kernels = [_IS_DOUBLE, f"{source.name}<double>", f"{source.name}<float>"]
            elif source.template != twin.template:
                kernels = [" && ".join(self._dtype_tests(op, twins[0])), _instance(source), _instance(twin)]
            else:
                kernels = [_instance(source)]
            yield from self._launch(launch, kernels, source.threads, buffers)

    def _launch(
        self, launch: Launch, kernels: list[str], threads: int, buffers: dict[str, tuple[str, str]]
    ) -> list[str]:
        """`kernels` is one, or a condition and the two that it picks from."""

        def argument(parameter: Pointer | Scalar) -> str:
            if isinstance(parameter, Scalar):
                return self.printer.text(parameter.value) + ".as<Axes>()" * (parameter.dtype == "axes")
            view = f"{self.names.get(parameter.name)}.view"
            data, dtype = buffers.get(parameter.name, (f"{view}.data", f"{view}.dtype"))
            return data if parameter.dtype else f"Data{{{data}, {dtype}}}"

        function = "launch" if len(kernels) == 1 else "launch_either"
        arguments = [*kernels, self.printer.text(launch.programs), str(threads)]
        arguments += map(argument, launch.kernel.parameters)
        if launch.needed is TRUE:
            return filled(f"{function}(", ["plan", *arguments], ",", ");", 6)
        call = filled(f"{function}(", ["plan", *arguments], ",", ");", 8)
        return [f"if ({self.printer.text(launch.needed)})", *indented(call)]
