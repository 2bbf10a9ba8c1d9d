"""The function of a generated Triton file that checks the inputs, works out the sizes and lays out the results."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from codegen.build.python_body import Body, order_text, up_to_first_required
from codegen.build.routes import Choice
from codegen.host.declarations import computed_axes, declare, multiples, shown_symbols
from codegen.host.params import FLOAT_OUTPUTS
from codegen.host.python import literal, tuple_of
from codegen.ir import facts
from codegen.ir.dtypes import DTYPES, FLOAT8S, model_of, type_of
from codegen.ir.nodes import Expr, Symbol, Type
from codegen.ir.op import Size, Tensor

_FAMILIES = {"float": "FLOATS", "int": "INTS"}


def bind_body(choice: Choice, autocast: bool, reserved: Collection[str]) -> list[str]:
    return _Binder(choice, autocast, reserved).lines()


def _without_unread_targets(matches: list[str], rest: list[str]) -> list[str]:
    """`x = call.match(...)` loses its `x = ` if no line reads `x`, since linters would object."""
    code = "\n".join(re.sub(r'".*?"|^\w+ = ', "", line) for line in (*matches, *rest))
    read = set(re.findall(r"\w+", code))
    lines = []
    for line in matches:
        target, is_match, _ = line.partition(" = call.match")
        lines.append(line.removeprefix(f"{target} = ") if is_match and target not in read else line)
    return lines


class _Binder(Body):
    def __init__(self, choice: Choice, autocast: bool, reserved: Collection[str]) -> None:
        super().__init__(choice.op, reserved)
        self.passes, self.autocast = choice.passes, autocast

    def symbol(self, name: str) -> str:
        if owner := facts.tensor_of_code(Symbol(name)):
            return f"{literal(DTYPES)}.index({self.dtype(self.op, f'dtype({owner})')})"
        return f"math.prod({self.named('*' + name)})" if name in self.op.groups else super().symbol(name)

    def lines(self) -> list[str]:
        inputs = [line for tensor in self.op.inputs for line in self._match(tensor)]
        inputs += self._other_sizes()
        rest = [*self._checks(), self._wide(), *self._layout_number(), *self._results()]
        return [*_without_unread_targets(inputs, rest), *self.unpacking(), *rest]

    def _match(self, tensor: Tensor) -> list[str]:
        declared = declare(self.op, tensor)
        arguments = [literal(tensor.name), self._allowed(tensor), *map(literal, declared.axes)]
        if declared.optional:
            arguments.append("optional=True")
        self.assigned.add(tensor.name)
        return self.statement(f"{self.local(tensor.name)} = call.match(", arguments, ")")

    def _allowed(self, tensor: Tensor) -> str:
        """Python for the dtypes that an input may have."""
        if model_of(tensor.dtype):
            model = self.op.tensors[model_of(tensor.dtype)]
            is_matched = model.name in self.assigned
            view = self.local(model.name) if is_matched else f"call.views[{literal(model.name)}]"
            if is_matched and model.default is None:
                return f"[{view}.dtype]"
            return f"[{view}.dtype] if {literal(model.name)} in call.views else {self._allowed(model)}"
        if tensor.dtype == "any":
            return literal(tuple(dtype for dtype in DTYPES if type_of(dtype) == tensor.type and dtype not in FLOAT8S))
        return _FAMILIES.get(tensor.dtype) or literal((tensor.dtype,))

    def _other_sizes(self) -> Iterator[str]:
        """Takes sizes from their multiples, and refuses a call that lacks one which only optional inputs have."""
        op = self.op
        for size, label, factor in multiples(op):
            yield f"if {literal(label)} in call.sizes:"
            yield f"    call.sizes.setdefault({literal(size)}, call.sizes[{literal(label)}] // {factor})"
        known = {axis for tensor in op.inputs if tensor.default is None for axis in declare(op, tensor).axes}
        known |= {size.symbol.name for size in op.derived_sizes}
        names = [axis for tensor in op.inputs for axis in declare(op, tensor).axes if axis.lstrip("*").isidentifier()]
        names += [size for size, _, _ in multiples(op)]
        for name in dict.fromkeys(each for each in names if each not in known):
            message = f"the size of {name} is unknown, since no input that has it was passed"
            yield from self.statement("require(", [f"{literal(name)} in call.sizes", literal(message), "{}"], ")")

    def _checks(self) -> Iterator[str]:
        """The derived sizes and the requirements. Inputs with computed axes are then matched again."""
        op = self.op
        for check in op.checks:
            if isinstance(check, Size):
                yield from self.assign(check.symbol.name, check.value)
            else:
                shown = ", ".join(f"{literal(name)}: {self.symbol(name)}" for name in shown_symbols(check))
                yield from self.statement("require(", [check.condition, literal(check.message), f"{{{shown}}}"], ")")
        derived = [each.symbol.name for each in op.derived_sizes]
        labels: dict[str, Expr] = {**computed_axes(op, op.inputs), **{name: Symbol(name) for name in derived}}
        if labels:
            items = [f"{literal(label)}: {self.text(extent)}" for label, extent in labels.items()]
            yield from self.statement("call.sizes |= {", items, "}")
        for tensor in op.inputs:
            if not labels.keys().isdisjoint(declare(op, tensor).axes):
                yield from (line.removeprefix(f"{self.local(tensor.name)} = ") for line in self._match(tensor))

    def _wide(self) -> str:
        """Sets the type of the arithmetic, which is float64 if any input is."""
        inputs = self.op.inputs
        floats = [each for each in inputs if each.type == Type.FLOAT and each.dtype in ("float", "any")]
        doubles = [each for each in inputs if each.dtype == "float64"]
        if any(each.default is None for each in doubles):
            return 'call.wide = "float64"'
        if dtypes := [f"{self.named(each.name)}.dtype" for each in (*floats, *doubles)]:
            return f'call.wide = "float64" if "float64" in {tuple_of(dtypes)} else "float32"'
        return 'call.wide = "float32"'

    def _layout_number(self) -> list[str]:
        layouts = [self._arranged(each) for each in self.op.layouts.values()]
        return self.statement("call.layout = layout_number(", layouts, ")") if layouts else []

    def _arranged(self, layout: Mapping[str, Sequence[int]]) -> str:
        pairs = []
        for tensor in self.op.inputs:
            if tensor.name in layout:
                view = self.named(tensor.name)
                pairs.append(f"({view}, {order_text(self.op, tensor, layout[tensor.name], f'len({view}.shape)')})")
        return f"[{', '.join(pairs)}]"

    def _results(self) -> Iterator[str]:
        """The outputs, the saved values and the gradients."""
        _, training, backward = self.passes
        outputs = [tensor for tensor in self.op.outputs if tensor.name not in self.op.inplace]
        for tensor in (*outputs, *(each for each in training.outputs if each.saved)):
            yield from self._result(tensor)
        if backward and backward.outputs:
            yield 'if call.stage == "backward":'
            for tensor in backward.outputs:
                like = self.named(str(tensor.like))
                yield f"    call.result({literal(tensor.name)}, {like}.shape, {like}.dtype, {like})"

    def _result(self, tensor: Tensor) -> list[str]:
        op, declared = self.op, declare(self.op, tensor)
        axes = [
            f"*{self.named(axis)}" if axis[0] == "*" else self.text(extent)
            for axis, extent in zip(declared.axes, tensor.shape, strict=True)
        ]
        shape = axes[0][1:] if len(axes) == 1 and axes[0][0] == "*" else tuple_of(axes)
        dtype = self.dtype(op, declared.dtype)
        if self.autocast and declared.dtype == "float":
            dtype = f"call.sizes.get({literal(FLOAT_OUTPUTS)}, {dtype})"
        arguments = [literal(tensor.name), shape, dtype]
        if models := up_to_first_required([op.tensors[name] for name in declared.like]):
            *optional, last = (self.named(model.name) for model in models)
            arguments.append("".join(f"{name} if {name}.present else " for name in optional) + last)
        orders = [layout.get(declared.twin or tensor.name) for layout in op.layouts.values()]
        if any(orders):
            spelled = [order_text(op, tensor, order, f"len({shape})") if order else "None" for order in orders]
            arguments.append(f"order=(None, {', '.join(spelled)})[call.layout]")
        return self.statement("call.result(", arguments, ")")
