"""What the printers of a Triton file's host functions share: local names, and statements wrapped to the line width."""

import functools
from collections.abc import Collection, Iterable, Sequence

from codegen.backends.names import Namer
from codegen.backends.spelling import WIDTH, indent, wrapped
from codegen.host.python import NOT, SELECT, PythonPrinter, literal
from codegen.ir.dtypes import model_of
from codegen.ir.nodes import Expr
from codegen.ir.op import Op, Tensor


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
        self.local = functools.cache(lambda name: self._namer.name(f"{name[1:]}_shape" if name[0] == "*" else name))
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

        `joint` is a comma, `and` or `or`. A long statement gets brackets, unless `closing` shows that it has them.
        """
        texts = self._texts(values, SELECT if joint == ", " else NOT)
        parts, self._parts = self._parts, []
        if closing.startswith((")", "}")):
            return parts + wrapped(opening, texts, closing, joint, self.room)
        if len(line := opening + joint.join(texts) + closing) <= self.room:
            return [*parts, line]
        if len(texts) == 1:
            texts, joint = texts[0].split(" "), " "
        return parts + wrapped(f"{opening}(", texts, f"){closing}", joint, self.room)

    def assign(self, name: str, value: Expr) -> list[str]:
        lines = self.statement(f"{self.local(name)} = ", [value])
        self.assigned.add(name)
        return lines

    def unpacking(self) -> list[str]:
        """The lines that take from `call` all the names that were read."""
        names = [*self._read]
        locals_ = ", ".join(map(self.local, names))
        if len(names) < 2:
            return [f"({locals_},) = call[{literal(name)}]" for name in names]
        return wrapped(f"{locals_} = call[", [literal(" ".join(names))], "]", "", self.room)
