"""What the printers of a Triton file's host functions share: local names, and statements wrapped to the line width."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from codegen.backends.names import Namer
from codegen.backends.spelling import WIDTH, indent, wrapped
from codegen.build.python_layout import laid_out
from codegen.host.python import NOT, SELECT, PythonPrinter, literal
from codegen.ir.dtypes import model_of
from codegen.ir.nodes import Const, Expr, args_of
from codegen.ir.op import Op, Size, Tensor


class Function(NamedTuple):
    name: str
    parameters: str
    body: list[str]


def indented(lines: Iterable[str]) -> list[str]:
    return indent(lines, 4)


def order_text(op: Op, tensor: Tensor, order: Sequence[int], rank: str) -> str:
    """Python for the order of all the tensor's axes, from that of its declared ones, of which one may be a group."""
    group = next((at for at, extent in enumerate(tensor.shape) if op.group_of(extent)), None)
    return literal(tuple(order)) if group is None else f"spread({literal(tuple(order))}, {group}, {rank})"


def up_to_first_required(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Those that may be the first of these inputs that a call has."""
    return next((inputs[: at + 1] for at, tensor in enumerate(inputs) if tensor.default is None), inputs)


class Body:
    """The body of a function of `call`. Each tensor, size and param that it reads is unpacked into a local."""

    def __init__(self, op: Op, reserved: Collection[str]) -> None:
        self.op, self._namer = op, Namer(reserved)
        self.local: Callable[[str], str] = functools.cache(
            lambda name: self._namer.name(f"{name[1:]}_shape" if name[0] == "*" else name)
        )
        self.assigned: set[str] = set()  # the names that the body itself gives a value
        self.room = WIDTH - 4
        self._read: dict[str, None] = {}  # the others, in order of first use
        self._parts: list[str] = []  # assignments of long subexpressions, which go before the next statement

    def named(self, name: str) -> str:
        """The local that holds a name of the spec."""
        if name not in self.assigned:
            self._read[name] = None
        return self.local(name)

    def symbol(self, name: str) -> str:
        base, bracket, rest = name.partition("[")
        return self.named(base) + bracket + rest

    def dtype(self, forward: Op, declared: str) -> str:
        """Python for what `Binding.dtype_of` gives: the dtype that a declared one stands for in a call of `forward`."""
        if declared == "wide":
            return "call.wide"
        if model_of(declared):
            model = forward.tensors[model_of(declared)]
            own = f"{self.named(model.name)}.dtype"
            return own if model.default is None else f"{own} or {self.dtype(forward, model.dtype)}"
        if declared != "float":
            return literal({"int": "int64", "any": "float32"}.get(declared, declared))
        models = up_to_first_required([tensor for tensor in forward.inputs if tensor.dtype == "float"])
        options = [f"{self.named(tensor.name)}.dtype" for tensor in models]
        if all(tensor.default is not None for tensor in models):
            options.append('"float32"')
        return " or ".join(options)

    def text(self, value: Expr) -> str:
        """An expression for use in the next `statement`."""
        return self._texts([value], SELECT)[0]

    def _texts(self, values: Sequence[Expr | str], level: int) -> list[str]:
        printer = PythonPrinter(self.symbol, lambda: self._namer.name("part"))
        texts = [each if isinstance(each, str) else printer.text(each, level) for each in values]
        self._parts += printer.lines
        return texts

    def statement(self, opening: str, values: Sequence[Expr | str], closing: str = "", joint: str = ", ") -> list[str]:
        """The lines of `opening`, the joined values and `closing`, after those that name the values' long parts.

        `joint` is a comma, `and` or `or`.
        """
        texts = self._texts(values, SELECT if joint == ", " else NOT)
        parts, self._parts = [part.partition(" = ") for part in self._parts], []
        named = [line for name, _, value in parts for line in laid_out(f"{name} = ", value, "", self.room)]
        return [*named, *laid_out(opening, self.joined(texts, joint), closing, self.room)]

    def joined(self, texts: Sequence[str], joint: str) -> str:
        return joint.join(texts)

    def assign(self, name: str, value: Expr) -> list[str]:
        lines = self.statement(f"{self.local(name)} = ", [value])
        self.assigned.add(name)
        return lines

    def assign_all(self, sizes: Sequence[Size]) -> list[str]:
        """The blocks that one `fill` gives are unpacked in one assignment."""
        lines, rest = [], list(sizes)
        while rest:
            first = rest.pop(0)
            if names := _unpacked(first, rest):
                lines += self.statement(f"{', '.join(map(self.local, names))} = ", [first.value])
                self.assigned |= set(names)
                del rest[: len(names)]
            else:
                lines += self.assign(first.symbol.name, first.value)
        return lines

    def unpacking(self) -> list[str]:
        """The lines that take from `call` all the names that were read."""
        names = [*self._read]
        locals_ = ", ".join(map(self.local, names))
        if len(names) < 2:
            return [f"({locals_},) = call[{literal(name)}]" for name in names]
        return wrapped(f"{locals_} = call[", [literal(" ".join(names))], "]", "", self.room)


def _unpacked(first: Size, rest: Sequence[Size]) -> list[str]:
    """If `first` gives a tuple of blocks and the next sizes name its items in order: those names, to unpack it into."""
    count = len(args_of(first.value, "fill")[1:])
    names = [
        size.symbol.name
        for at, size in enumerate(rest[:count])
        if args_of(size.value, "item") == (first.symbol, Const(at))
    ]
    return names if len(names) == count else []
