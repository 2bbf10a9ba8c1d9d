"""The host's part of a generated Triton file: an op's checks and its routes, as the bodies of Python functions."""

import functools
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from codegen.backends.names import Namer
from codegen.backends.source import KernelSource
from codegen.build.routes import Route, uses_atomics
from codegen.host.declarations import computed_axes, multiples, shown_symbols
from codegen.host.python import NOT, SELECT, PythonPrinter, literal
from codegen.ir import facts
from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import TRUE, Expr, Symbol, args_of
from codegen.ir.op import Op, Size, Tensor
from codegen.ir.walk import find
from codegen.tiles.kernel import Pointer
from codegen.tiles.plan import Launch

WIDTH = 116  # of a line in a function's body
_USUAL = {"num_stages": 1, "enable_fp_fusion": True}  # what `Launch` takes for an option that is left out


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


class _Branch(NamedTuple):
    name: str
    dtypes: str
    tests: list[str]
    statements: list[str]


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
        base = symbol if symbol in self.assigned else re.split(r"[.\[]", symbol)[0]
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
    guards = [[f"wide == {literal(route.variant.real)}", *_guard_tests(body, op, route.guards)] for route in fast]
    ahead = body.take_lines()
    branches: list[_Branch] = []
    for route, tests in zip(fast, guards, strict=True):
        branch = _Branch(route.name, _dtype_test(body, op, route), tests, _statements(body, route))
        if branches and branches[-1] == branch._replace(dtypes=branch.dtypes.replace('"bfloat16"', '"float16"')):
            branch = branch._replace(dtypes=branch.dtypes.replace('"bfloat16"', '"float16 or bfloat16"'))
            branches.pop()
        branches.append(branch)

    # A guard on a group's parts counts on the guard of its rank, so those go ahead only with it.
    can_share = len(branches) > 1 and all(route.variant.ranks == fast[0].variant.ranks for route in fast)
    common = [test for test in guards[0] if all(test in tests for tests in guards)] if can_share else []
    lines: list[str] = []
    for name, dtypes, tests, statements in branches:
        own = [test for test in (dtypes, *tests) if test and test not in common]
        lines += [f"# {literal(name)[1:-1]}", *_conditional(own, statements)]
    lines = [*_conditional(common, lines), "# any call", *_statements(body, general)]
    return [*body.unpacking("facts"), *ahead, *lines]


def _conditional(tests: list[str], block: list[str]) -> list[str]:
    if not tests:
        return block
    header = wrapped("if ", tests, ":", " and ", WIDTH - 4)
    return [*(header if len(header) == 1 else ["if (", *header[1:-1], "):"]), *indented(block)]


def _guard_tests(body: _Body, op: Op, guards: Sequence[Expr]) -> list[str]:
    """Guards that ask the same of several tensors become one test."""
    askers: dict[str, dict[str, Expr]] = {}
    absent = {~facts.present(name): name for name in op.tensors}
    for guard in guards:
        first, *rest = args_of(guard, "or") or [guard]
        optional = absent.get(first)
        condition = rest[0] if optional and rest else guard
        symbols = [symbol.name.partition(".") for symbol in find(Symbol, condition)]
        tensors = {name for name, _, _ in symbols if name in op.tensors}
        if len(tensors) == 1 and optional in {*tensors, None} and all(fact != "present" for _, _, fact in symbols):
            local = body.spell(*tensors)
            askers.setdefault(re.sub(rf"\b{local}\.", "each.", body.text(condition)), {})[local] = guard
        else:
            askers[body.text(guard, NOT)] = {"": guard}
    return [
        f"all({test} for each in ({', '.join(tensors)}) if each.present)"
        if len(tensors) > 1
        else body.text(next(iter(tensors.values())), NOT)
        for test, tensors in askers.items()
    ]


def _dtype_test(body: _Body, op: Op, route: Route) -> str:
    tensors: dict[str, list[str]] = {}
    for name, dtype in route.variant.dtypes.items():
        if dtype and op.tensors[name].dtype not in (*ITEM_SIZES, "wide"):
            tensors.setdefault(dtype, []).append(body.spell(name))
    return " and ".join(f"all_are({literal(dtype)}, {', '.join(names)})" for dtype, names in tensors.items())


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
    return arguments + [f"{name}={value}" for name, value in source.options.items() if _USUAL.get(name) != value]
