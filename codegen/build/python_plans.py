"""The host's part of a generated Triton file: an op's checks and its routes, as the bodies of Python functions."""

import functools
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence

from codegen.backends.names import Namer
from codegen.backends.source import KernelSource
from codegen.build.routes import Route, uses_atomics
from codegen.host.declarations import computed_axes, multiples, shown_symbols
from codegen.host.python import NOT, SELECT, PythonPrinter, literal
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import TRUE, Expr
from codegen.ir.op import Op, Size, Tensor
from codegen.tiles.kernel import Pointer
from codegen.tiles.plan import Launch

WIDTH = 116  # of a line in a function's body


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def wrapped(opening: str, items: Sequence[str], closing: str, joint: str = ", ", room: int = WIDTH) -> list[str]:
    """On one line if it fits, else with the items filled into lines of their own."""
    if len(line := opening + joint.join(items) + closing) <= room:
        return [line]
    pieces = [f"{item}," for item in items] if joint == ", " else [items[0], *(joint.lstrip() + i for i in items[1:])]
    filled = textwrap.wrap(
        " ".join(piece.replace(" ", "\0") for piece in pieces), room - 4, break_long_words=False, break_on_hyphens=False
    )
    return [opening, *indented(line.replace("\0", " ") for line in filled), closing]


class _Body:
    """A function that takes the spec's names out of a mapping, and gives each a local of its own."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._namer = Namer(reserved)
        self.local = functools.cache(self._namer.name)
        self.read: dict[str, None] = {}
        self.assigned: set[str] = set()
        self.lines: list[str] = []
        self.begin()

    def begin(self) -> None:
        """A new block, which cannot count on the parts that an earlier one named."""
        self._printer = PythonPrinter(self.spell, lambda: self._namer.name("part"))

    def spell(self, symbol: str) -> str:
        base = re.split(r"[.\[]", symbol)[0]
        if base not in self.assigned:
            self.read[base] = None
        return self.local(base) + symbol[len(base) :]

    def text(self, expr: Expr, level: int = SELECT) -> str:
        text = self._printer.text(expr, level)
        self.lines += self._printer.lines
        self._printer.lines.clear()
        return text

    def assign(self, name: str, text: str) -> None:
        self.assigned.add(name)
        self.lines.append(f"{self.local(name)} = {text}")

    def take_lines(self) -> list[str]:
        lines, self.lines = self.lines, []
        return lines

    def unpacking(self, mapping: str) -> list[str]:
        names = [self.local(name) for name in self.read]
        if len(names) < 2:
            return [f"{self.local(name)} = {mapping}[{literal(name)}]" for name in self.read]
        return wrapped(f"{', '.join(names)} = pick(", [mapping, literal(" ".join(self.read))], ")")


def sizes_body(op: Op, saved: tuple[Tensor, ...], reserved: Collection[str]) -> list[str]:
    """Of a `Signature.derive`, whose argument is `sizes`. Empty if there is nothing to check or to derive."""
    body, found = _Body(reserved), {}
    for size, label, factor in multiples(op):
        body.assign(
            size, f"sizes[{literal(size)}] if {literal(size)} in sizes else sizes[{literal(label)}] // {factor}"
        )
        found[size] = body.local(size)
    for check in op.checks:
        if isinstance(check, Size):
            body.assign(check.symbol.name, body.text(check.value))
            found[check.symbol.name] = body.local(check.symbol.name)
        else:
            shown = ", ".join(f"{literal(name)}: {body.spell(name)}" for name in shown_symbols(check))
            arguments = [body.text(check.condition), literal(check.message), f"{{{shown}}}"]
            body.lines += wrapped("require(", arguments, ")")
    found |= {label: body.text(e) for label, e in computed_axes(op, (*op.inputs, *op.outputs, *saved)).items()}
    if not body.lines and not found:
        return []
    result = wrapped("return {", [f"{literal(name)}: {text}" for name, text in found.items()], "}")
    return [*body.unpacking("sizes"), *body.lines, *result]


def plan_body(op: Op, routes: Sequence[Route], reserved: Collection[str]) -> list[str]:
    """Of a plan, whose arguments are `facts` and `wide`."""
    body, (*fast, general) = _Body(reserved), routes
    # A guard on a group's parts counts on the guard of its rank, so those go ahead only with it.
    one_rank = all(route.variant.ranks == fast[0].variant.ranks for route in fast)
    common = [g for g in fast[0].guards if all(g in set(r.guards) for r in fast)] if fast and one_rank else []
    branches: list[tuple[str, list[str], list[str], list[str]]] = []  # name, dtype tests, guards, statements
    outer = [body.text(guard, NOT) for guard in common]
    guards = [[body.text(guard, NOT) for guard in route.guards if guard not in set(common)] for route in fast]
    ahead = body.take_lines()
    for route, own in zip(fast, guards, strict=True):
        dtypes, statements = _dtype_test(body, op, route), _statements(body, route)
        # Routes for the two 16-bit types differ in nothing else.
        if branches and branches[-1][2:] == (own, statements):
            branches[-1][1].append(dtypes)
        else:
            branches.append((route.name, [dtypes], own, statements))

    def conditional(conditions: list[str], block: list[str]) -> list[str]:
        header = wrapped("if ", conditions, ":", " and ", WIDTH - 4)
        header = header if len(header) == 1 else ["if (", *header[1:-1], "):"]
        return [*header, *indented(block)]

    lines: list[str] = []
    for name, tests, own, statements in branches:
        dtypes = (
            tests[0] if len(tests) == 1 else "(" + " or ".join(f"({t})" if " and " in t else t for t in tests) + ")"
        )
        conditions = [dtypes, *(outer if len(branches) == 1 else []), *own]
        lines += [f"# {literal(name)[1:-1]}", *conditional(conditions, statements)]
    lines = conditional(outer, lines) if outer and len(branches) > 1 else lines
    lines += ["# any call", *_statements(body, general)]
    return [*body.unpacking("facts"), *ahead, *lines]


def _dtype_test(body: _Body, op: Op, route: Route) -> str:
    tensors: dict[str, list[str]] = {}
    for name, dtype in route.variant.dtypes.items():
        if dtype and op.tensors[name].dtype not in ITEM_SIZES:
            tensors.setdefault(dtype, []).append(body.spell(name))
    tests = [f"all_are({literal(dtype)}, {', '.join(names)})" for dtype, names in tensors.items()]
    return " and ".join(tests) or f"wide == {literal(route.variant.real)}"


def _statements(body: _Body, route: Route) -> list[str]:
    plan = route.program.plan
    body.begin()
    for size in plan.sizes:
        body.assign(size.symbol.name, body.text(size.value))
    for buffer in plan.buffers:
        dtype = "wide" if buffer.dtype == "wide" else literal(buffer.dtype)
        body.assign(buffer.name, f"Buffer({literal(buffer.name)}, {dtype}, {body.text(buffer.count)})")
    launches = [_launch(body, *each) for each in zip(plan.launches, route.program.sources, strict=True)]
    body.assigned.clear()
    if len(launches) == 1 and len(line := f"return [Launch({', '.join(launches[0])})]") <= WIDTH - 8:
        return [*body.take_lines(), line]
    listed = [line for arguments in launches for line in wrapped("Launch(", arguments, "),", room=WIDTH - 12)]
    return [*body.take_lines(), "return [", *indented(listed), "]"]


def _launch(body: _Body, launch: Launch, source: KernelSource) -> list[str]:
    arguments = [source.name, body.text(launch.programs)]
    arguments += [
        body.spell(p.name) if isinstance(p, Pointer) else body.text(p.value) for p in launch.kernel.parameters
    ]
    arguments += [] if launch.kernel.real else ["getattr(tl, wide)"]
    arguments += [] if launch.needed is TRUE else [f"needed={body.text(launch.needed)}"]
    arguments += ["atomic=True"] * uses_atomics([source])
    return arguments + [f"{name}={value}" for name, value in source.options.items()]
