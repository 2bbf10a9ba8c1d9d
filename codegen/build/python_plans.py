"""The host's part of a generated Triton file, as the bodies of Python functions: binding a call, and its plans."""

import functools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from codegen.backends.names import Namer
from codegen.backends.source import KernelSource
from codegen.backends.spelling import WIDTH, indent, wrapped
from codegen.build.routes import Choice, Route, uses_atomics
from codegen.host.declarations import computed_axes, declare, multiples, shown_symbols
from codegen.host.params import FLOAT_OUTPUTS
from codegen.host.python import SELECT, PythonPrinter, literal, tuple_of
from codegen.ir import facts
from codegen.ir.dtypes import DTYPES, FLOAT8S, model_of, type_of
from codegen.ir.nodes import Const, Expr, Symbol, args_of, lift
from codegen.ir.op import Op, Size, Tensor
from codegen.ir.walk import operands
from codegen.schedule.late import is_late
from codegen.tiles.kernel import SCRATCH, Kernel, Pointer, Scalar
from codegen.tiles.plan import Alias, Buffer, Launch, Repeat, Step, Tunable, When

_USUAL = {"num_warps": 4, "num_stages": 1, "enable_fp_fusion": True}  # what `Call.launch` takes for an option left out
_FAMILIES = {"float": "FLOATS", "int": "INTS"}


def indented(lines: Iterable[str]) -> list[str]:
    return indent(list(lines), 4)


def _order(op: Op, tensor: Tensor, order: Sequence[int], rank: str) -> str:
    """Of all the axes, where one of the declared ones may be a group."""
    group = next((at for at, extent in enumerate(tensor.shape) if op.group_of(extent)), None)
    return literal(tuple(order)) if group is None else f"spread({literal(tuple(order))}, {group}, {rank})"


class _Body:
    """A function of `call`, which takes the spec's names out of that, and gives each a local of its own."""

    def __init__(self, op: Op, reserved: Collection[str]) -> None:
        self.op, self._namer = op, Namer(reserved)
        self.local = functools.cache(lambda name: self._namer.name(f"{name[1:]}_shape" if name[0] == "*" else name))
        self.read: dict[str, None] = {}
        self.assigned: set[str] = set()
        self.room = WIDTH - 4

    def named(self, name: str) -> str:
        self.read |= {} if name in self.assigned else {name: None}
        return self.local(name)

    def symbol(self, name: str) -> str:
        base, bracket, rest = name.partition("[")
        return self.named(base) + bracket + rest

    def line(self, opening: str, values: Sequence[Expr | str], closing: str = "", joint: str = ", ") -> list[str]:
        """After the lines that name the values' long parts."""
        printer = PythonPrinter(self.symbol, lambda: self._namer.name("part"))
        level = SELECT if joint == ", " else printer.level_of("and" if joint == " or " else joint.strip()) + 1
        texts = [each if isinstance(each, str) else printer.text(each, level) for each in values]
        if not closing.startswith(")") and len(opening + joint.join(texts) + closing) > self.room and len(texts) > 1:
            opening, closing = f"{opening}(", f"){closing}"
        is_bare = len(texts) == 1 and not closing.startswith(")")
        if is_bare and opening and len(opening + texts[0] + closing) > self.room:
            return [*printer.lines, *wrapped(f"{opening}(", texts[0].split(" "), f"){closing}", " ", self.room)]
        return printer.lines + (
            [opening + texts[0] + closing] if is_bare else wrapped(opening, texts, closing, joint, self.room)
        )

    def assign(self, name: str, value: Expr | str) -> list[str]:
        lines = self.line(f"{self.local(name)} = ", [value])
        self.assigned.add(name)
        return lines

    def unpacking(self) -> list[str]:
        """Of what has been read so far."""
        names, self.read = [*self.read], {}
        self.assigned |= set(names)
        locals_ = ", ".join(map(self.local, names))
        if len(names) < 2:
            return [f"({locals_},) = call[{literal(name)}]" for name in names]
        line = f"{locals_} = call[{literal(' '.join(names))}]"
        return (
            [line]
            if len(line) <= self.room
            else wrapped(f"{locals_} = call[", [literal(" ".join(names))], "]", "", self.room)
        )


def bind_body(choice: Choice, autocast: bool, reserved: Collection[str]) -> list[str]:
    """Checks the inputs, works out the sizes and lays out the results."""
    return _Binder(choice, autocast, reserved).lines()


class _Binder(_Body):
    def __init__(self, choice: Choice, autocast: bool, reserved: Collection[str]) -> None:
        super().__init__(choice.op, reserved)
        self.choice, self.autocast = choice, autocast

    def symbol(self, name: str) -> str:
        if owner := facts.tensor_of_code(Symbol(name)):
            return f"{literal(DTYPES)}.index({self._dtype(f'dtype({owner})')})"
        return f"math.prod({self.named('*' + name)})" if name in self.op.groups else super().symbol(name)

    def lines(self) -> list[str]:
        op, (_, training, backward) = self.op, self.choice.passes
        saved = tuple(tensor for tensor in training.outputs if tensor.saved)
        inputs = [line for tensor in op.inputs for line in self._match(tensor)]
        known = {axis for tensor in op.inputs if tensor.default is None for axis in declare(op, tensor).axes}
        for size, label, factor in multiples(op):
            inputs += [
                f"if {literal(label)} in call.sizes:",
                f"    call.sizes.setdefault({literal(size)}, call.sizes[{literal(label)}] // {factor})",
            ]
        unsure = [
            axis
            for t in op.inputs
            for axis in declare(op, t).axes
            if axis not in known and axis.lstrip("*").isidentifier()
        ]
        unsure += [size for size, _, _ in multiples(op)]
        for axis in dict.fromkeys(
            each for each in unsure if each not in (size.symbol.name for size in op.derived_sizes)
        ):
            message = f"the size of {axis} is unknown, since no input that has it was passed"
            inputs += wrapped(
                "require(", [f"{literal(axis)} in call.sizes", literal(message), "{}"], ")", room=self.room
            )
        rest = [*self._checks(), *self._facts()]
        for tensor in (*(each for each in op.outputs if each.name not in op.inplace), *saved):
            rest += self._result(tensor)
        gradients = backward.outputs if backward else ()
        for tensor in gradients:
            like = self.named(str(tensor.like))
            rest += ['if call.stage == "backward":'] * (tensor is gradients[0])
            rest += [f"    call.result({literal(tensor.name)}, {like}.shape, {like}.dtype, {like})"]
        used = set(re.findall(r"\w+", "\n".join(re.sub(r'".*?"|^\w+ = ', "", each) for each in (*inputs, *rest))))
        inputs = [
            line if line.partition(" = call.match")[0] in (*used, line) else line.partition(" = ")[2] for line in inputs
        ]
        return [*inputs, *self.unpacking(), *rest]

    def _match(self, tensor: Tensor) -> list[str]:
        declared = declare(self.op, tensor)
        arguments = [literal(tensor.name), self._allowed(tensor), *map(literal, declared.axes)]
        self.assigned.add(tensor.name)
        return self.line(
            f"{self.local(tensor.name)} = call.match(", arguments + ["optional=True"] * declared.optional, ")"
        )

    def _allowed(self, tensor: Tensor) -> str:
        if model_of(tensor.dtype):
            model = self.op.tensors[model_of(tensor.dtype)]
            same = (
                f"[call.views[{literal(model.name)}].dtype]"
                if model.name not in self.assigned
                else f"[{self.local(model.name)}.dtype]"
            )
            is_sure = model.default is None and model.name in self.assigned
            return same if is_sure else f"{same} if {literal(model.name)} in call.views else {self._allowed(model)}"
        if tensor.dtype == "any":
            return literal(tuple(dtype for dtype in DTYPES if type_of(dtype) == tensor.type and dtype not in FLOAT8S))
        return _FAMILIES.get(tensor.dtype) or literal((tensor.dtype,))

    def _checks(self) -> Iterator[str]:
        op = self.op
        for check in op.checks:
            if isinstance(check, Size):
                name = check.symbol.name
                yield from self.line(f"{self.local(name)} = ", [check.value])
                self.assigned.add(name)
            else:
                shown = ", ".join(f"{literal(name)}: {self.symbol(name)}" for name in shown_symbols(check))
                yield from self.line("require(", [check.condition, literal(check.message), f"{{{shown}}}"], ")")
        derived = [each.symbol.name for each in op.derived_sizes]
        labels: dict[str, Expr] = {**computed_axes(op, op.inputs), **{name: Symbol(name) for name in derived}}
        late = [t for t in op.inputs if not labels.keys().isdisjoint(declare(op, t).axes)]
        items = [f"{literal(label)}: {self.line('', [extent])[-1]}" for label, extent in labels.items()]
        yield from wrapped("call.sizes |= {", items, "}", room=self.room) if items else ()
        for tensor in late:
            yield from (line.removeprefix(f"{self.local(tensor.name)} = ") for line in self._match(tensor))

    def _facts(self) -> Iterator[str]:
        op = self.op
        floats = [
            f"{self.named(t.name)}.dtype" for t in op.inputs if t.type.name == "FLOAT" and t.dtype in ("float", "any")
        ]
        if any(tensor.dtype == "float64" for tensor in op.inputs if tensor.default is None):
            yield 'call.wide = "float64"'
        else:
            floats += [f"{self.named(t.name)}.dtype" for t in op.inputs if t.dtype == "float64"]
            yield (
                f'call.wide = "float64" if "float64" in {tuple_of(floats)} else "float32"'
                if floats
                else 'call.wide = "float32"'
            )
        if op.layouts:
            yield from wrapped(
                "call.layout = layout_number(",
                [self._layout(each) for each in op.layouts.values()],
                ")",
                room=self.room,
            )

    def _layout(self, layout: Mapping[str, Sequence[int]]) -> str:
        inputs = [tensor for tensor in self.op.inputs if tensor.name in layout]
        pairs = [
            f"({self.named(t.name)}, {_order(self.op, t, layout[t.name], f'len({self.named(t.name)}.shape)')})"
            for t in inputs
        ]
        return f"[{', '.join(pairs)}]"

    def _dtype(self, dtype: str) -> str:
        inputs = self.op.inputs
        if dtype == "wide":
            return "call.wide"
        if model_of(dtype):
            model = self.op.tensors[model_of(dtype)]
            return f"{self.named(model.name)}.dtype" + (
                "" if model.default is None else f" or {self._dtype(model.dtype)}"
            )
        if dtype != "float":
            return literal({"int": "int64", "any": "float32"}.get(dtype, dtype))
        floats = [tensor for tensor in inputs if tensor.dtype == "float"]
        sure = next((at for at, tensor in enumerate(floats) if tensor.default is None), None)
        options = [f"{self.named(tensor.name)}.dtype" for tensor in floats[: None if sure is None else sure + 1]]
        first = " or ".join(options + ['"float32"'] * (sure is None))
        return f"call.sizes.get({literal(FLOAT_OUTPUTS)}, {first})" if self.autocast else first

    def _result(self, tensor: Tensor) -> Iterator[str]:
        op, declared = self.op, declare(self.op, tensor)
        axes = [
            f"*{self.named(axis)}" if axis[0] == "*" else self.line("", [e])[-1]
            for axis, e in zip(declared.axes, tensor.shape, strict=True)
        ]
        shape = axes[0][1:] if len(axes) == 1 and axes[0][0] == "*" else tuple_of(axes)
        arguments = [literal(tensor.name), shape, self._dtype(declared.dtype)]
        models = [op.tensors[name] for name in declared.like]
        sure = next((at for at, model in enumerate(models) if model.default is None), len(models) - 1)
        like = [self.named(model.name) for model in models[: sure + 1]]
        arguments += [" else ".join([*(f"{name} if {name}.present" for name in like[:-1]), *like[-1:]])] * bool(like)
        orders = [layout.get(declared.twin or tensor.name) for layout in op.layouts.values()]
        if any(orders):
            spelled = [_order(op, tensor, order, f"len({shape})") if order else "None" for order in orders]
            arguments.append(f"order=(None, {', '.join(spelled)})[call.layout]")
        yield from self.line("call.result(", arguments, ")")


def plan_body(op: Op, route: Route, tables: dict[str, list[str]], reserved: Collection[str]) -> list[str]:
    """Works out tiles, allocates and launches. `tables` gains the rows of the tuned numbers that it looks up."""
    return _Planner(op, route.program.sources, tables, reserved).lines(route.program.plan.steps)


class _Planner(_Body):
    def __init__(
        self, op: Op, sources: Mapping[Kernel, KernelSource], tables: dict[str, list[str]], reserved: Collection[str]
    ) -> None:
        super().__init__(op, reserved)
        self.sources, self.tables = sources, tables
        self.merged: set[str] = set()  # the names that the merging of a group has to give

    def lines(self, steps: Sequence[Step]) -> list[str]:
        body = self._steps(steps)
        groups = [line for group in sorted(self.op.groups) for line in self._merge(group)]
        return [*self.unpacking(), *groups, *body] or ["pass"]

    def _merge(self, group: str) -> list[str]:
        names, strides = [f"{group}.size"], []
        for tensor in self.op.tensors.values():
            for at in (at for at, extent in enumerate(tensor.shape) if self.op.group_of(extent) == group):
                names.append(f"{tensor.name}.group_stride")
                strides.append(f"{self._tensor(tensor.name)}.strides" + f"[{at}:]" * bool(at))
        if group not in self.merged and self.merged.isdisjoint(names):
            return []
        shape = self.named(f"*{group}")
        targets = ", ".join(self._part(name) if name in self.merged else "_" for name in names)
        arguments = [shape, f"[{', '.join(strides)}]", *["sort=False"] * (group in self.op.ordered)]
        lines = self.line(f"{targets} = merge_axes(", arguments, ")") if not self.merged.isdisjoint(names) else []
        return lines + [f"{self.local(group)} = math.prod({shape})"] * (group in self.merged)

    def _part(self, name: str) -> str:
        owner, _, fact = name.partition(".")
        return self.local(f"{owner}_{'sizes' if fact == 'size' else 'strides'} ")

    def _tensor(self, name: str) -> str:
        return self.named(self.op.inplace.get(name, name))

    def symbol(self, name: str) -> str:
        owner, fact, item = re.fullmatch(r"([^.\[]*)\.?([^\[]*)(.*)", name).groups()  # type: ignore[union-attr]
        if name in self.assigned or not fact:
            self.merged |= {name} & self.op.groups
            return self.local(name) if name in self.assigned or name in self.op.groups else super().symbol(name)
        if fact in ("size", "rank", "group_stride"):
            self.merged.add(whole := f"{owner}.{'size' if fact == 'rank' else fact}")
            return f"len({self._part(whole)})" if fact == "rank" else self._part(whole) + item
        if fact == "stride":
            tensor, axis = self.op.tensors[owner], int(item[1:-1])
            is_after_group = any(map(self.op.group_of, tensor.shape[:axis]))
            return f"{self._tensor(owner)}.strides[{axis - len(tensor.shape) * is_after_group}]"
        if fact == "present" and owner not in self.op.tensors:  # a param that came as a tensor
            return f"({literal(owner)} in call.views)"
        if fact in ("present", "item_size", "dtype", "address"):
            spelled = "itemsize({})" if fact == "item_size" else f"{{}}.{fact}"
            return spelled.format(self._tensor(owner))
        if fact == "packed":
            view = self._tensor(owner)
            order = _order(self.op, self.op.tensors[owner], json.loads(item), f"len({view}.shape)")
            return f"is_packed({view}, {order})"
        if fact == "code":
            return f"{literal(DTYPES)}.index({self._tensor(owner)}.dtype or {literal(self._usual_dtype(owner))})"
        if owner == "device":
            return f"call.card.{fact}"
        if name == facts.REAL.name:
            return '"float64"' if self.op.always_double else "call.wide"
        return literal(fact) if owner == "dtype" else name

    def _usual_dtype(self, name: str) -> str:
        declared = self.op.tensors[name].dtype if name in self.op.tensors else "float"
        return declared if declared in DTYPES else "int64" if declared == "int" else "float32"

    def _steps(self, steps: Sequence[Step]) -> list[str]:
        lines: list[str] = []
        rest = list(steps)
        while rest:
            first = rest.pop(0)
            names = _unpacked(first, rest)
            if isinstance(first, Size) and names:
                lines += self.line(f"{', '.join(map(self.local, names))} = ", [first.value])
                self.assigned |= set(names)
                del rest[: len(names)]
            else:
                lines += self._step(first)
        return lines

    def _step(self, step: Step) -> list[str]:
        match step:
            case Size(symbol, value):
                return self.assign(symbol.name, value)
            case Buffer(name, dtype, count):
                return self.line("call.allocate(", [literal(name), count, dtype], ")")
            case Alias(name, tensor):
                return [f"call.slots[{literal(name)}] = call.slots[{literal(tensor)}]"]
            case Launch():
                return self._launch(step)
            case Tunable():
                return self._tunable(step)
            case Repeat(start, stop, length, body):
                self.assigned.add(start.name)
                head = self.line(f"for {self.local(start.name)} in range(0, ", [stop, length], "):")
                self.room -= 4
                lines = [*head, *indented(self._steps(body))]
                self.room += 4
                return lines
            case When():
                return self._when(step, "if")

    def _when(self, step: When, keyword: str) -> list[str]:
        function = "or" if len(operands(step.condition, "or")) > 1 else "and"
        head = self.line(f"{keyword} ", operands(step.condition, function), ":", f" {function} ")
        self.room -= 4
        then, otherwise = self._steps(step.then), self._steps(step.otherwise)
        self.room += 4
        is_chain = len(step.otherwise) == 1 and otherwise[0].startswith("if ")
        rest = [f"el{otherwise[0]}", *otherwise[1:]] if is_chain else ["else:", *indented(otherwise)] * bool(otherwise)
        return [*head, *indented(then), *rest]

    def _tunable(self, step: Tunable) -> list[str]:
        table = Namer(self.tables).name(f"TUNED_{step.kernel.partition(self.op.name)[2]}".upper())
        self.tables[table] = [f"{literal(row)}," for row in step.rows]
        numbers = ", ".join(self.symbol(each.name) for each in step.symbols)
        key = tuple_of(["call.card.name", *(self.line("", [each])[-1] for each in step.key)])
        sizes = tuple_of([self.line("", [each])[-1] for each in step.sizes])
        return [
            *self.line("if found := tuned(", [table, key, sizes], "):"),
            f"    {tuple_of([numbers])[1:-2] if len(step.symbols) > 1 else f'({numbers},)'} = found",
        ]

    def _launch(self, launch: Launch) -> list[str]:
        source, parameters = self.sources[launch.kernel], launch.kernel.parameters
        tensors = [self.op.inplace.get(each.name, each.name) for each in parameters if isinstance(each, Pointer)]
        arguments: list[Expr | str] = [source.name, launch.programs, literal(" ".join(tensors))]
        arguments += [self._argument(each) for each in parameters if isinstance(each, Scalar)]
        for name, value in source.options.items():
            if is_late(value) or _USUAL[name] != value:
                arguments.append(f"{name}={self.line('', [lift(value)])[-1]}")
        lines = self.line("call.launch(", arguments + ["atomic=True"] * uses_atomics([source]), ")")
        return lines + [f"lend_scratch(call, {literal(SCRATCH)})"] * (SCRATCH in tensors)

    def _argument(self, scalar: Scalar) -> Expr | str:
        """The gradient of a sum arrives with strides of 0."""
        value = scalar.value
        owner = self.op.tensors.get(value.name.partition(".")[0]) if isinstance(value, Symbol) else None
        is_stride = isinstance(value, Symbol) and "stride" in value.name.partition(".")[2] and not scalar.constant
        return f"known({self.line('', [value])[-1]})" if owner and owner.upstream and is_stride else value


def _unpacked(first: Step, rest: Sequence[Step]) -> list[str]:
    """If the step gives several blocks, which the next steps only name and no later one reads: those names."""
    count = len(args_of(first.value, "fill")) - 1 if isinstance(first, Size) else 0
    sizes = [step for step in rest[: max(count, 0)] if isinstance(step, Size)]
    if count < 1 or not isinstance(first, Size) or len(sizes) < count:
        return []
    is_plain = all(args_of(size.value, "item") == (first.symbol, Const(at)) for at, size in enumerate(sizes))
    return [size.symbol.name for size in sizes] if is_plain else []
