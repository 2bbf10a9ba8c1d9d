"""A host plan as the body of a function in a generated Triton file."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from codegen.backends.names import Namer
from codegen.backends.source import KernelSource
from codegen.build.python_body import Body, indented, order_text
from codegen.build.python_tiles import arguments_of
from codegen.build.routes import Route, uses_atomics
from codegen.host.python import literal, tuple_of
from codegen.ir import facts
from codegen.ir.dtypes import DTYPES
from codegen.ir.nodes import Expr, Symbol, args_of, lift
from codegen.ir.op import Op, Size
from codegen.ir.walk import find, operands, postorder, rewrite
from codegen.schedule.late import is_late
from codegen.tiles.kernel import SCRATCH, Kernel, Pointer, Scalar
from codegen.tiles.plan import Alias, Buffer, Launch, Repeat, Step, Tiles, Tunable, When

Tables = dict[str, list[str]]  # the rows of each table of tuned numbers, by its name

_USUAL = {"num_warps": 4, "num_stages": 1, "enable_fp_fusion": True}  # what `Call.launch` takes for an option left out
_RUN = re.compile(r"(?<![^ ])((?:known\()?)(\w+\.strides)\[0\](\)?)(?:, \1\2\[\d+\]\3){2,}(?=,|\)|$)")
_WORTH_REUSING = 3  # nodes


class Shared(NamedTuple):
    """What the plans of one file have in common. They add to the tables."""

    tables: Tables
    tiles: Mapping[Tiles, str]  # the function for each tiling that has one
    reserved: Collection[str]


def plan_body(forward: Op, op: Op, route: Route, shared: Shared) -> list[str]:
    """Works out tiles, allocates and launches for `op`, a pass of `forward`."""
    return _Planner(forward, op, route.program.sources, shared).lines(route.program.plan.steps)


class _Planner(Body):
    def __init__(self, forward: Op, op: Op, sources: Mapping[Kernel, KernelSource], shared: Shared) -> None:
        super().__init__(op, shared.reserved)
        self.forward, self.sources, self.tables, self.tiles = forward, sources, shared.tables, shared.tiles
        self.known: dict[Expr, Symbol] = {}  # the locals that hold a value at this point
        self.merged: set[str] = set()  # the groups, and the facts about their merged parts, that the plan reads

    def lines(self, steps: Sequence[Step]) -> list[str]:
        body = self._steps(steps)
        groups = [line for group in sorted(self.op.groups) for line in self._merge(group)]
        return [*self.unpacking(), *groups, *body] or ["pass"]

    def _merge(self, group: str) -> list[str]:
        """Defines what the plan reads of a group: its parts' sizes, each tensor's strides over them, and its size."""
        names, strides = [f"{group}.size"], []
        for tensor in self.op.tensors.values():
            for at, extent in enumerate(tensor.shape):
                if self.op.group_of(extent) == group:
                    names.append(f"{tensor.name}.group_stride")
                    strides.append(f"{self._tensor(tensor.name)}.strides" + (f"[{at}:]" if at else ""))
        lines = []
        if not self.merged.isdisjoint(names):
            arguments = [self.named(f"*{group}"), f"[{', '.join(strides)}]"]
            if group in self.op.ordered:
                arguments.append("sort=False")
            targets = ", ".join(self._merged_local(name) if name in self.merged else "_" for name in names)
            lines += self.statement(f"{targets} = merge_axes(", arguments, ")")
        if group in self.merged:
            shape = self.named(f"*{group}")
            lines.append(f"{self.local(group)} = math.prod({shape})")
        return lines

    def _merged_local(self, name: str) -> str:
        """The local for `B.size` or `x.group_stride`. The space keeps it apart from any name of the spec."""
        owner, _, fact = name.partition(".")
        return self.local(f"{owner}_{'sizes' if fact == 'size' else 'strides'} ")

    def _tensor(self, name: str) -> str:
        return self.named(self.op.inplace.get(name, name))

    def symbol(self, name: str) -> str:
        owner, fact, item = re.fullmatch(r"([^.\[]*)\.?([^\[]*)(.*)", name).groups()  # type: ignore[union-attr]
        if name in self.op.groups:
            self.merged.add(name)
            return self.local(name)
        if name in self.assigned:
            return self.local(name)
        if not fact:
            return super().symbol(name)
        if fact in ("size", "rank", "group_stride"):
            whole = f"{owner}.{'size' if fact == 'rank' else fact}"
            self.merged.add(whole)
            return f"len({self._merged_local(whole)})" if fact == "rank" else self._merged_local(whole) + item
        if fact == "stride":
            tensor, axis = self.op.tensors[owner], int(item[1:-1])
            if any(map(self.op.group_of, tensor.shape[:axis])):
                axis -= len(tensor.shape)  # a group has any number of axes, so count from the end
            return f"{self._tensor(owner)}.strides[{axis}]"
        if fact == "present" and owner not in self.op.tensors:  # a param that came as a tensor
            return f"({literal(owner)} in call.views)"
        if fact in ("present", "dtype", "address"):
            return f"{self._tensor(owner)}.{fact}"
        if fact == "item_size":
            return f"itemsize({self._tensor(owner)})"
        if fact == "packed":
            view = self._tensor(owner)
            order = order_text(self.op, self.op.tensors[owner], json.loads(item), f"len({view}.shape)")
            return f"is_packed({view}, {order})"
        if fact == "code":
            return f"{literal(DTYPES)}.index({self._tensor(owner)}.dtype or {self._dtype_if_absent(owner)})"
        if owner == "device":
            return f"call.card.{fact}"
        if name == facts.REAL.name:
            return '"float64"' if self.op.always_double else "call.wide"
        return literal(fact) if owner == "dtype" else name

    def _dtype_if_absent(self, name: str) -> str:
        tensor = self.forward.tensors[name]
        return '"float32"' if tensor.default is None else self.dtype(self.forward, tensor.dtype)

    def _texts(self, values: Sequence[Expr | str], level: int) -> list[str]:
        return super()._texts([each if isinstance(each, str) else self._reusing(each) for each in values], level)

    def _reusing(self, value: Expr) -> Expr:
        return rewrite(value, lambda node: self.known.get(node, node)) if self.known else value

    def _forget(self, symbols: Iterable[Symbol]) -> None:
        """These are assigned again."""
        names = {each.name for each in symbols}
        pairs = self.known.items()
        self.known = {v: s for v, s in pairs if names.isdisjoint(each.name for each in find(Symbol, v, s))}

    def joined(self, texts: Sequence[str], joint: str) -> str:
        return _with_runs_joined(joint.join(texts))

    def _steps(self, steps: Sequence[Step]) -> list[str]:
        return [line for step in steps for line in self._step(step)]

    def _nested(self, steps: Sequence[Step]) -> list[str]:
        """As `_steps`, with room left for one more level of indentation. They may or may not be taken."""
        before, self.room = dict(self.known), self.room - 4
        lines = self._steps(steps)
        self.known, self.room = dict(before.items() & self.known.items()), self.room + 4
        return lines

    def _size(self, symbol: Symbol, value: Expr) -> list[str]:
        if (value := self._reusing(value)) is symbol:
            return []
        lines = self.assign(symbol.name, value)
        self._forget([symbol])
        if len([*postorder(value)]) >= _WORTH_REUSING and all(each.name != symbol.name for each in find(Symbol, value)):
            self.known[value] = symbol
        return lines

    def _tiles(self, tiles: Tiles) -> list[str]:
        self._forget(size.symbol for size in tiles.sizes)
        if (function := self.tiles.get(tiles)) is None:
            return self.assign_all(tiles.sizes)
        results = ", ".join(self.local(each.name) for each in tiles.results)
        self.assigned |= {each.name for each in tiles.results}
        return self.statement(f"{results} = {function}(", ["call.card", *arguments_of(tiles)], ")")

    def _step(self, step: Step) -> list[str]:
        match step:
            case Size(symbol, value):
                return self._size(symbol, value)
            case Tiles():
                return self._tiles(step)
            case Buffer(name, dtype, count):
                return self.statement("call.allocate(", [literal(name), count, dtype], ")")
            case Alias(name, tensor):
                return [f"call.slots[{literal(name)}] = call.slots[{literal(tensor)}]"]
            case Launch():
                return self._launch(step)
            case Tunable():
                return self._tunable(step)
            case Repeat(start, stop, length, body):
                self.assigned.add(start.name)
                head = self.statement(f"for {self.local(start.name)} in range(0, ", [stop, length], "):")
                self.known.clear()  # a later turn may have changed them
                return [*head, *indented(self._nested(body))]
            case When():
                return self._when(step)

    def _when(self, step: When) -> list[str]:
        function = "or" if args_of(step.condition, "or") else "and"
        lines = self.statement("if ", operands(step.condition, function), ":", f" {function} ")
        lines += indented(self._nested(step.then))
        otherwise = self._nested(step.otherwise)
        if len(step.otherwise) == 1 and otherwise[0].startswith("if "):
            return [*lines, f"el{otherwise[0]}", *otherwise[1:]]
        return [*lines, "else:", *indented(otherwise)] if otherwise else lines

    def _tunable(self, step: Tunable) -> list[str]:
        table = Namer(self.tables).name(f"TUNED_{step.kernel.partition(self.op.name)[2]}".upper())
        self.tables[table] = [f"{literal(row)}," for row in step.rows]
        numbers = [self.symbol(each.name) for each in step.symbols]
        targets = ", ".join(numbers) if len(numbers) > 1 else tuple_of(numbers)
        key = tuple_of(["call.card.name", *map(self.text, step.key)])
        sizes = tuple_of([*map(self.text, step.sizes)])
        self._forget(step.symbols)
        return [*self.statement("if found := tuned(", [table, key, sizes], "):"), f"    {targets} = found"]

    def _launch(self, launch: Launch) -> list[str]:
        source, parameters = self.sources[launch.kernel], launch.kernel.parameters
        tensors = [self.op.inplace.get(each.name, each.name) for each in parameters if isinstance(each, Pointer)]
        arguments: list[Expr | str] = [source.name, launch.programs, literal(" ".join(tensors))]
        arguments += [self._argument(each) for each in parameters if isinstance(each, Scalar)]
        for name, value in source.options.items():
            if is_late(value) or _USUAL[name] != value:
                arguments.append(f"{name}={self.text(lift(value))}")
        if uses_atomics([source]):
            arguments.append("atomic=True")
        lines = self.statement("call.launch(", arguments, ")")
        if SCRATCH in tensors:
            lines.append(f"lend_scratch(call, {literal(SCRATCH)})")
        return lines

    def _argument(self, scalar: Scalar) -> Expr | str:
        """An upstream gradient's stride goes through `known`, which compiles in the 0 that a sum's gradient has."""
        value = scalar.value
        if isinstance(value, Symbol) and not scalar.constant:
            owner, _, fact = value.name.partition(".")
            if "stride" in fact and owner in self.op.tensors and self.op.tensors[owner].upstream:
                return f"known({self.text(value)})"
        return value


def _with_runs_joined(text: str) -> str:
    """`x.strides[0], x.strides[1], x.strides[2]` as `*x.strides[:3]`, also through `known`."""

    def joined(found: re.Match[str]) -> str:
        places = [int(each) for each in re.findall(r"\[(\d+)\]", found[0])]
        is_a_run = places == [*range(len(places))]
        return f"*{found[1]}{found[2]}[:{len(places)}]{found[3]}" if is_a_run else found[0]

    return _RUN.sub(joined, text)
