"""The host plan as C++: a struct for each choice, which binds a call, checks it and takes the first route that fits."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from codegen.backends.cuda.spellings import C_TYPES
from codegen.backends.names import Namer
from codegen.backends.source import KernelSource
from codegen.build.cuda.api import DTYPE_CODES, Api, form
from codegen.build.cuda.text import COMPARE, SUM, Printer, block, braces, comment, filled, indented, string
from codegen.build.routes import Choice, Route
from codegen.host.declarations import axis_label, declare, multiples, shown_symbols
from codegen.host.workloads import free_sizes
from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES, model_of
from codegen.ir.nodes import Const, Expr, Symbol, Type
from codegen.ir.op import Op, Size, Tensor
from codegen.ir.walk import conjuncts
from codegen.schedule.device import ANY_CARD
from codegen.tiles.instance import free_floats
from codegen.tiles.kernel import FLOAT, INDEX, VECTOR, Kernel, Pointer, Scalar
from codegen.tiles.plan import Alias, Buffer, Launch, Repeat, Step, Tiles, When, leaves

_NUMBER_TYPES = {Type.BOOL: "bool", Type.INT: "int64_t", Type.FLOAT: "double"}
_OF_THE_CALL = {
    facts.REACH.name: "plan.reach",
    ANY_CARD.multiprocessors.name: "multiprocessors(plan)",
    ANY_CARD.shared_bytes.name: "shared_bytes(plan)",
}
_OF_A_TENSOR = {
    "dtype": "{0}.view.dtype",
    "item_size": "kItemBytes[{0}.view.dtype]",
    "vector": "vector_of({0}, {1})",
    "packed": "is_packed({0}, {{{1}}})",
}
_FAMILIES = {"float": "kFloats", "int": "kInts", "any": "kAny"}
_WORTH_SHARING = 4  # tests


class ChoicePrinter:
    def __init__(self, api: Api, choice: Choice, reserved: Collection[str]) -> None:
        self.api, self.choice, self.op = api, choice, choice.op
        self.training, self.backward = choice.passes.training, choice.passes.backward
        self.tensors = self.training.tensors | (self.backward.tensors if self.backward else {})
        self.derived = [check.symbol for check in self.op.derived_sizes]
        self.sizes = free_sizes(api.spec, self.op)
        self.namer = Namer(reserved)
        own = [name for name in self.tensors if name not in self.op.inplace]
        self.names = {name: self.namer.name(name) for name in own}
        self.names |= {name: self.names[source] for name, source in self.op.inplace.items()}
        self.symbols = {name: self.namer.name(name) for name in (*self.sizes, *(s.name for s in self.derived))}
        self.turn = ""  # the counter of the loop that is being printed
        self.locals: dict[str, str] = {}  # of the route that is being printed
        self.stage = self.training
        self.printer = self._new_scope()

    def lines(self, name: str) -> list[str]:
        prefix = self.api.prefix
        members = ["Plan& plan;", f"const {prefix}_call& call;"]
        if self.api.params:
            members.append(f"const {prefix}_params& params;")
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
        """Each line, after the assignments of the long subexpressions that it uses."""
        printer = self.printer
        for line in lines:
            yield from printer.lines
            printer.lines.clear()
            yield line

    def _symbol(self, name: str) -> str:
        if known := self.locals.get(name) or self.symbols.get(name):
            return known
        head, rest = re.fullmatch(r"(\w+)(.*)", name).groups()  # type: ignore[union-attr]
        if head == "dtype" and rest[1:] in (*DTYPE_CODES, "real", "shared", "any"):
            floats = self._listed(free_floats(self.stage))
            return {"real": "plan.real", "shared": f"shared_dtype({floats})", "any": "-1", **DTYPE_CODES}[rest[1:]]
        if name in _OF_THE_CALL:
            return _OF_THE_CALL[name]
        if name == facts.LAYOUT.name:
            tests = [
                f"follows({self._arranged(each)}) ? {at} : " for at, each in enumerate(self.op.layouts.values(), 1)
            ]
            return f"({''.join(tests)}0)"
        if rest == ".code":
            return f"int({self._dtype(replace(self.op.tensors[head], dtype=f'dtype({head})'))})"
        if rest.startswith((".size", ".rank")):
            return self.symbols[head] + rest
        if rest.startswith("."):
            fact, _, item = rest[1:].partition("[")
            return _OF_A_TENSOR.get(fact, "{0}" + rest).format(self.names[head], item[:-1])
        return f"params.{self.api.params[head]}{rest}"

    def _arranged(self, layout: Mapping[str, Sequence[int]]) -> str:
        named = [tensor.name for tensor in self.op.inputs if tensor.name in layout]
        return braces(braces([self.names[name], braces(layout[name])]) for name in named)

    def _given(self, name: str) -> str:
        return f"call.{self.api.fields[name].name}"

    def _listed(self, names: Iterable[str]) -> str:
        return braces(dict.fromkeys(f"&{self.names[name]}" for name in names))

    def _bind(self) -> Iterator[str]:
        op, text = self.op, self.printer.text
        if op.always_double:
            yield "plan.real = CODEGEN_FLOAT64;"
        yield from self._take_inputs()
        computed = [
            (self.names[tensor.name], at, extent)
            for tensor in op.inputs
            for at, extent in enumerate(tensor.shape)
            if not self._is_plain(extent)
        ]
        for size, label, factor in multiples(op):
            for name, at, extent in computed:
                if axis_label(op, extent) == label and size in self.sizes:
                    yield f"match_multiple({self.symbols[size]}, {name}, {at}, {factor});"
        for check in op.checks:
            if isinstance(check, Size):
                yield f"{self.symbols[check.symbol.name]} = {text(check.value)};"
            else:
                shown = braces(braces([string(each), f"double({self._symbol(each)})"]) for each in shown_symbols(check))
                yield from filled("require(", [text(check.condition), string(check.message), shown], ",", ");", 4)
        for name, at, extent in computed:
            yield f"check_axis({name}, {at}, {text(extent)});"
        saved = [tensor for tensor in self.training.outputs if tensor.saved]
        yield from self._arrange(saved)
        yield from (f"take_saved(plan, {self.names[tensor.name]});" for tensor in saved)

    def _is_plain(self, extent: Expr) -> bool:
        """Whether an input's axis is a number or gives a size. Any other is checked once all sizes are known."""
        return isinstance(extent, Const) or (isinstance(extent, Symbol) and extent.name in self.sizes)

    def _take_inputs(self) -> Iterator[str]:
        for tensor in self.op.inputs:
            given = self._given(tensor.name)
            if tensor.default is None:
                yield f"need({given}, {string('the input ' + tensor.name)});"
            *_, model = self._dtype_chain(tensor)
            dtypes = _FAMILIES.get(model.dtype) or braces([DTYPE_CODES[model.dtype]])
            axes = braces(self.printer.text(extent) if self._is_plain(extent) else "{}" for extent in tensor.shape)
            yield f"take_input(plan, {self.names[tensor.name]}, {given}, {dtypes}, {axes});"
        for tensor in self.op.inputs:
            _, *models = self._dtype_chain(tensor)
            for model in models:
                yield f"check_same_dtype({self.names[tensor.name]}, {self.names[model.name]});"
            if tensor.name in self.op.inplace.values():
                yield f"{self.names[tensor.name]}.written = plan.pass == Pass::kForward;"

    def _dtype_chain(self, tensor: Tensor) -> Iterator[Tensor]:
        """The tensor, the one whose dtype it has, and so on."""
        yield tensor
        if model_of(tensor.dtype):
            yield from self._dtype_chain(self.op.tensors[model_of(tensor.dtype)])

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
        if models:
            arguments.append(self._listed(models))
        return f"lay_out({', '.join(arguments)});"

    def _arrange(self, results: list[Tensor]) -> Iterator[str]:
        """Lays out outputs or saved values, in a named layout if the inputs are in one."""
        models = {tensor.name: declare(self.op, tensor).twin or tensor.name for tensor in results}
        for tensor in results:
            yield self._lay_out(tensor, self._dtype(tensor), declare(self.op, tensor).like)
        if not any(model in layout for model in models.values() for layout in self.op.layouts.values()):
            return
        for number, (title, layout) in enumerate(self.op.layouts.items()):
            yield f"{'else ' * bool(number)}if (follows({self._arranged(layout)})) {{  {comment([title])[0]}"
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
        self.stage = op
        *fast, general = routes
        yield from self._tried([(route, self._conditions(op, route)) for route in fast], 4)
        yield from ["", *comment([general.name]), *self._body(general, 4)]

    def _tried(self, routes: Sequence[tuple[Route, list[str]]], depth: int) -> Iterator[str]:
        """Each route under its tests. Neighbours that have many of those in common make them once."""
        while routes:
            (route, common), count = routes[0], 1
            for _, tests in routes[1:]:
                if len(shared := [test for test in common if test in tests]) < _WORTH_SHARING:
                    break
                common, count = shared, count + 1
            rest = [(each, [test for test in tests if test not in common]) for each, tests in routes[:count]]
            body = [*self._tried(rest, depth + 2)][1:] if count > 1 else [*self._body(route, depth + 2), "return;"]
            yield from ["", *comment([route.name] * (count == 1))]
            yield from [*filled("if (", common or ["true"], " &&", ") {", depth), *indented(body), "}"]
            routes = routes[count:]

    def _conditions(self, op: Op, route: Route) -> list[str]:
        by_dtype: dict[str, list[str]] = {}
        for name, dtype in route.variant.dtypes.items():
            if dtype and op.tensors[name].dtype not in ITEM_SIZES and not op.tensors[name].saved:
                by_dtype.setdefault(dtype, []).append(name)
        found = [f"all_are({DTYPE_CODES[dtype]}, {self._listed(names)})" for dtype, names in by_dtype.items()]
        if route.variant.real == "float64":
            found.append("plan.real == CODEGEN_FLOAT64")
        guards = (self.printer.text(part, COMPARE) for guard in route.guards for part in conjuncts(guard))
        return [*found, *dict.fromkeys(guards)]

    def _body(self, route: Route, depth: int) -> list[str]:
        outer, steps = self.printer, route.program.plan.steps
        lines = self._declare_locals(steps, depth)
        lines += self._steps(steps, route.program.sources, depth)
        self.printer, self.locals = outer, {}
        return lines

    def _declare_locals(self, steps: Sequence[Step], depth: int) -> list[str]:
        """Names the numbers and buffers of a plan. They are declared ahead, since a later branch may read them."""
        namer = Namer(self.namer.taken)
        by_type: dict[str, list[str]] = {}
        for step, _ in leaves(steps):
            if isinstance(step, Size):
                name, kind, start = step.symbol.name, _NUMBER_TYPES[step.symbol.type], " = 0"
            elif isinstance(step, Buffer | Alias):
                name, kind, start = step.name, "Buffer", ""
            else:
                continue
            if name not in self.locals:
                self.locals[name] = namer.name(name)
                by_type.setdefault(kind, []).append(self.locals[name] + start)
        return [line for kind, names in by_type.items() for line in filled(f"{kind} ", names, ",", ";", depth)]

    def _steps(self, steps: Sequence[Step], sources: Mapping[Kernel, KernelSource], depth: int) -> list[str]:
        lines = []
        for step in steps:
            self.printer = printer = self._new_scope()  # a number may have changed since an earlier step named a part
            own = self._step(step, sources, depth)
            lines += [*printer.lines, *own]
        return lines

    def _step(self, step: Step, sources: Mapping[Kernel, KernelSource], depth: int) -> list[str]:
        text = self.printer.text
        match step:
            case Size(symbol, value):
                return filled(f"{self.locals[symbol.name]} = ", text(value).split(" "), "", ";", depth)
            case Buffer(name, dtype, count):
                once = f"if (!{self.turn}) " if self.turn else ""
                taking = f"{once}{self.locals[name]} = plan.workspace.take("
                return filled(taking, [text(count), text(dtype)], ",", ");", depth)
            case Alias(name, tensor):
                return [f"{self.locals[name]} = {{{self.names[tensor]}.view.data, {self.names[tensor]}.view.dtype}};"]
            case Tiles(sizes=sizes):
                return self._steps(sizes, sources, depth)
            case Launch():
                return self._launch(step, sources[step.kernel], depth)
            case Repeat(start, stop, length, body):
                name = self.turn = self.locals[start.name] = "turn_"
                head = f"for (int64_t {name} = 0; {name} < {text(stop, SUM)}; {name} += {text(length)}) {{"
                lines = self._steps(body, sources, depth + 2)
                self.turn = ""
                return [head, *indented(lines), "}"]
        assert isinstance(step, When)
        test = filled("if (", text(step.condition).split(" "), "", ") {", depth)
        then, otherwise = (self._steps(arm, sources, depth + 2) for arm in (step.then, step.otherwise))
        if otherwise:
            return [*test, *indented(then), "} else {", *indented(otherwise), "}"]
        return [*test, *indented(then), "}"]

    def _launch(self, launch: Launch, source: KernelSource, depth: int) -> list[str]:
        def argument(parameter: Pointer | Scalar) -> str:
            if isinstance(parameter, Scalar):
                return self.printer.text(parameter.value)
            return self.locals.get(parameter.name) or self.names[parameter.name]

        kernel = launch.kernel
        constants = {each.variable: each for each in kernel.parameters if isinstance(each, Scalar) and each.constant}
        if kernel.is_late:
            function = "launch_product" if kernel.matrices else "launch_plain" if launch.is_minor else "launch_instance"
            picking = [argument(constants[VECTOR])]
            if function != "launch_plain":
                picking = [self._floats(kernel, argument(constants[FLOAT])), *picking, argument(constants[INDEX])]
            which = [f"CODEGEN_TEMPLATE({source.name})", *picking]
        else:
            function = f"launch<{source.given_bytes}>" if source.given_bytes else "launch"
            which = [f"{source.name}<{C_TYPES[source.template]}>" if source.template else source.name]
        passed = [argument(each) for each in kernel.parameters if each not in constants.values()]
        arguments = ["plan", *which, self.printer.text(launch.programs), str(source.threads), *passed]
        return filled(f"{function}(", arguments, ",", ");", depth)

    def _floats(self, kernel: Kernel, of_tensors: str) -> str:
        """The dtype of all that a template reads and writes as its `Float`, or -1."""
        names = [each.name for each in kernel.parameters if isinstance(each, Pointer) and each.is_float]
        buffers = [self.locals[name] for name in names if name in self.locals]
        return f"shared_with({of_tensors}, {braces(buffers)})" if buffers else of_tensors
