"""Tiles become per-thread code: each statement is a loop over the thread's registers, and neighbours share one."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import (
    FALSE,
    FLOAT_ZERO,
    ONE,
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Type,
    args_of,
    convert,
    eq,
    is_literal,
    maximum,
    select,
)
from codegen.ir.ranges import Interval
from codegen.ir.walk import all_of, find, postorder, rewrite, sum_of
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.memory import quotient, remainder
from codegen.schedule.variant import VECTOR_BYTES
from codegen.threads.code import (
    Assign,
    Define,
    Exchange,
    For,
    If,
    Instruction,
    Move,
    ThreadCode,
    element,
    in_shared_memory,
)
from codegen.threads.layout import Layout, scaled
from codegen.threads.patterns import Patterns, Repeated, Window
from codegen.tiles.integers import is_wide
from codegen.tiles.kernel import (
    Access,
    Append,
    Arange,
    Barrier,
    Branch,
    Declare,
    Kernel,
    Let,
    Loop,
    Read,
    Series,
    Statement,
    TileReduce,
    Update,
    Var,
    Write,
    statements,
    variables_read,
)

_CHEAP = 4  # nodes; an index or a mask this small is written out where it is used, and needs no array


def _without_zero(node: Expr) -> Expr:
    if args_of(node, "quotient")[:1] == (ZERO,):
        return ZERO
    return sum_of(*node.children) if args_of(node, "add") else node


def _update(target: Expr, value: Expr) -> Instruction:
    """Adding a term or nothing is one predicated multiply-add, where adding a term or 0 is three instructions."""
    old, term = args_of(value, "add") or (None, ZERO)
    choice = args_of(term, "select")
    if old is target and choice and choice[2] is FLOAT_ZERO:
        return Assign(target, select(choice[0], target + choice[1], target))
    return Assign(target, value)


class Threads:
    """Builds one thread's code from a kernel. Subclasses add tensor cores and shared memory."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.layout = layout = Layout(kernel)
        self.placed, self.lanes, self.slots, self._dims = layout.placed, layout.lanes, layout.slots, layout.dims
        self.patterns = Patterns(kernel, self.placed)
        self.uses = Counter(var for statement in statements(kernel.body) for var in variables_read(statement))
        self.meaning: dict[Var, Expr] = {}  # of a tile variable, in the slots
        self.records: dict[Var, list[Read]] = {}  # the reads that arrive in one vector with this one
        self.folded: dict[Expr, frozenset[Index]] = {}  # the axes along which an accumulator has one register
        self.turn: Expr = ZERO  # of the loop that is written out
        self.shared_bytes = 0

    def code(self) -> ThreadCode:
        body = (*self._lanes(), *self._block(self.kernel.body))
        return ThreadCode(self.layout.threads, self.layout.thread, body, self.shared_bytes)

    def _lanes(self) -> list[Define]:
        own = {axis: lane for axis, lane in self.lanes.items() if lane is not self.layout.thread}
        return [Define(lane, (), self.layout.numbers[axis]) for axis, lane in own.items()]

    def _value(self, expr: Expr) -> Expr:
        if not isinstance(expr, Apply):
            return self.meaning.get(expr, expr) if isinstance(expr, Var) else expr
        if expr.function == "item_of":
            return self._item(*expr.args)
        args = [self._value(arg) for arg in expr.args]
        return expr.with_children([*args[:-1], self._in_fours(expr.args[-1])] if expr.function == "random" else args)

    def _item(self, series: Expr, turn: Expr) -> Expr:
        assert isinstance(series, Var)
        return element(series, [turn, *(self.slots[axis] for axis in self._dims(series.axes))])

    def _in_fours(self, column: Expr) -> Expr:
        """The column of a random draw as `first | lane`, which shows a compiler that four draws share their words."""
        for axis in self._dims(column.free):
            if self.placed[axis].run % 4 == 0 and self.patterns.line(column, axis, 4) in ((1, 0), (1, 4)):
                slot, lane = self.slots[axis], remainder(self.slots[axis], self.layout.length(axis, 4))
                first = replace_nodes(self._value(column), {slot: slot - lane})
                return Apply("with_bits", (first, lane), Type.INT)
        return self._value(column)

    def _array(self, var: Var, dims: Sequence[Index]) -> Define:
        assert len(var.axes.intersection(self.layout.columns)) < 2, f"two axes of {var.name} lie on the same threads"
        self.meaning[var] = element(var, [self.slots[axis] for axis in dims])
        return Define(var, tuple(self.placed[axis].registers for axis in dims), constant=False)

    def _nest(
        self, dims: Sequence[Index], body: Sequence[Instruction], vector: tuple[Index, int] | None = None
    ) -> list[Instruction]:
        nested = list(body)
        for axis in reversed(self._looped(dims, vector)):
            step = self.layout.length(*vector) if vector and vector[0] is axis else ONE
            nested = [For(self.slots[axis], ZERO, Const(self.placed[axis].registers), step, tuple(nested), 0)]
        return nested

    def _dims_for(self, axes: frozenset[Index], vector: tuple[Index, int] | None) -> list[Index]:
        """The axes along which a thread holds several elements, with the vector's axis last."""
        return sorted(self._dims(axes), key=lambda axis: vector is not None and axis is vector[0])

    def _looped(self, dims: Sequence[Index], vector: tuple[Index, int] | None) -> list[Index]:
        return [
            axis for axis in dims if (axis, self.placed[axis].registers) != vector or axis in self.layout.vector_axes
        ]

    def _move(self, kind: str, register: Expr, access: Access, mask: Expr, vector: tuple[Index, int] | None) -> Move:
        """A vector that fills its axis needs no loop, and starts at slot 0. One that fills a run starts with it."""
        first: dict[Expr, Expr] = {}
        if vector and not self._looped([vector[0]], vector):
            first[self.slots[vector[0]]] = ZERO
        elif vector and vector[1] == self.placed[vector[0]].run:
            first[self.layout.within(*vector)] = ZERO

        def settled(expr: Expr) -> Expr:
            return rewrite(replace_nodes(expr, first), _without_zero)

        offset, width = self._value(access.offset), self.layout.length(*vector) if vector else ONE
        return Move(kind, settled(register), access.pointer, settled(offset), settled(mask), width)

    def _block(self, body: Sequence[Statement]) -> tuple[Instruction, ...]:
        def shared_loop(statement: Statement) -> object:
            return self._dims(statement.var.axes) if isinstance(statement, Let | Update) else id(statement)

        for record in self._records(body):
            self.records.update(dict.fromkeys((read.var for read in record), record))
        code: list[Instruction] = []
        for _, run in groupby(body, shared_loop):
            group = list(run)
            arithmetic = [each for each in group if isinstance(each, Let | Update)]
            code += self._arithmetic(arithmetic) if arithmetic else self._statement(group[0])
        return tuple(code)

    def _arithmetic(self, group: Sequence[Let | Update]) -> list[Instruction]:
        dims, inside = self._dims(group[0].var.axes), Counter(var for each in group for var in variables_read(each))
        arrays: list[Instruction] = []
        body: list[Instruction] = []
        for statement in group:
            var, value = statement.var, self._once_a_run(statement)
            if isinstance(statement, Update):
                body.append(_update(self._value(var), value))
            elif not dims or inside[var] == self.uses[var]:
                body.append(Define(var, (), value))
            elif self._is_cheap(statement):
                self.meaning[var] = value
            else:
                arrays.append(self._array(var, dims))
                body.append(Assign(self.meaning[var], value))
        return [*arrays, *self._nest(dims, body)] if body else []

    def _once_a_run(self, statement: Let | Update) -> Expr:
        """A mask of the lanes that is the same along a run is tested at the run's first slot."""
        value, read = self._value(statement.value), find(Var, statement.value)
        of_lanes = all(isinstance(self.patterns.origins.get(var), Arange) for var in read if var.axes)
        for axis in self._dims(statement.var.axes) if of_lanes and value.type == Type.BOOL else ():
            run = self.placed[axis].run
            is_sure = not self.kernel.is_late or axis in self.layout.vector_axes  # `VECTOR` may be 1
            if run > 1 and is_sure and self.patterns.line(statement.value, axis, run) == (0, 1):
                value = rewrite(replace_nodes(value, {self.layout.within(axis, run): ZERO}), _without_zero)
        return value

    def _is_cheap(self, let: Let) -> bool:
        sources = [var for var in find(Var, let.value) if self._dims(var.axes)]
        lasting = all(var in self.meaning and var in self.patterns.origins for var in sources)
        return let.var.type != Type.FLOAT and lasting and len(list(postorder(let.value))) <= _CHEAP

    def _statement(self, statement: Statement) -> list[Instruction]:
        match statement:
            case Arange():
                return self._position(statement)
            case Read(var) if var in self.records:
                return [] if var in self.meaning else self._read_record(self.records[var])
            case Read():
                return self._read(statement)
            case Write():
                return self._write(statement)
            case Declare(var, value, folded):
                self.folded[var] = folded
                return self._filled(var, self._dims(var.axes - folded), self._value(value))
            case TileReduce():
                return self._collapse(statement)
            case Loop(written_out=True):
                self.turn = statement.var
                return [For(statement.var, ZERO, statement.stop, ONE, self._block(statement.body), 0)]
            case Loop():
                return self._loop(statement)
            case Series(var, length):
                return [
                    Define(var, (length, *(self.placed[axis].registers for axis in self._dims(var.axes))), None, False)
                ]
            case Append(series, value):
                return self._nest(self._dims(series.axes), [Assign(self._item(series, self.turn), self._value(value))])
            case Barrier():
                return [statement]
        assert isinstance(statement, Branch)
        test, code = self._value(statement.condition), []
        if dims := self._dims(statement.condition.free):
            some = Var("is_taken", Type.BOOL, Interval(0, 1), len(self.meaning))
            test, code = some, [*self._filled(some, [], FALSE), *self._nest(dims, [Assign(some, some | test)])]
        return [*code, If(test, self._block(statement.then), self._block(statement.otherwise))]

    def _filled(self, var: Var, dims: Sequence[Index], value: Expr) -> list[Instruction]:
        if not dims:
            return [Define(var, (), value, constant=False)]
        array = self._array(var, dims)
        if is_literal(value, 0):
            return [replace(array, value=value)]
        return [array, *self._nest(dims, [Assign(self.meaning[var], value)])]

    def _position(self, lanes: Arange) -> list[Instruction]:
        """Defines the variable as the thread's first element along the axis."""
        to_thread, to_slot = self.layout.offsets(lanes.index)
        first = sum_of(self._value(lanes.start), to_thread)
        self.meaning[lanes.var] = sum_of(ZERO if first is ZERO else lanes.var, to_slot)
        return [] if first is ZERO else [Define(lanes.var, (), first)]

    def _read(self, read: Read) -> list[Instruction]:
        var, access, vector = read.var, read.access, self.patterns.vector(read.access)
        if vector is None and (repeated := self.patterns.repeated(access)):
            return self._read_repeated(read, repeated)
        dims = self._dims_for(var.axes, vector)
        windows = self._windows(access, [axis for axis in dims if vector is None or axis is not vector[0]])
        merged = {window.position: self._window(window) for window in windows}
        kept = [axis for axis in dims if all(axis is not window.tap for window in windows)]
        layout = [merged.get(axis) or (self.placed[axis].registers, self.slots[axis], TRUE) for axis in kept]
        self.meaning[var] = element(var, [subscript for _, subscript, _ in layout])
        move: Instruction = self._move("load", self.meaning[var], access, self._value(access.mask), vector)
        if windows:
            move = If(all_of(is_first for _, _, is_first in layout), (move,))
        return [Define(var, tuple(size for size, _, _ in layout), constant=False), *self._nest(dims, [move], vector)]

    def _read_repeated(self, read: Read, repeated: Repeated) -> list[Instruction]:
        var, access, run = read.var, read.access, (repeated.axis, repeated.times * repeated.width)
        times = {axis: repeated.times if axis is repeated.axis else 1 for axis in self._dims_for(var.axes, run)}
        counts = {axis: self.placed[axis].registers // times[axis] for axis in times}
        places = [quotient(self.slots[axis], Const(times[axis])) if counts[axis] > 1 else ZERO for axis in times]
        self.meaning[var] = element(var, places)
        move = self._move("load", self.meaning[var], access, self._value(access.mask), run)
        loads = self._nest([*times], [replace(move, width=Const(repeated.width))], run)
        return [Define(var, tuple(counts.values()), constant=False), *loads]

    def _to_shared(self, value: Expr, axes: Sequence[Index], place: Expr, dtype: str | None) -> list[Instruction]:
        """Stores a tile at each slot's place in shared memory, in vectors along the last of its axes."""
        dims, run = self._dims_for(frozenset(axes), (axes[-1], 1)), self.placed[axes[-1]].run
        width = 1 if dtype is None or self.kernel.is_late else math.gcd(run, VECTOR_BYTES // ITEM_SIZES[dtype])
        if width == 1:
            return self._nest(dims, [Assign(place, self._value(value))])
        code, out = self._in_an_array("factor_out", value, dims)
        tile, vector = in_shared_memory(place, str(dtype)), (axes[-1], width)
        return [*code, *self._nest(dims, [self._move("put", out, tile, TRUE, vector)], vector)]

    def _in_an_array(
        self, name: str, value: Expr, dims: Sequence[Index], wide: bool = False
    ) -> tuple[list[Instruction], Expr]:
        """The value in registers that are neighbours along the last of `dims`, and the code that puts it there."""
        own = self._value(value)
        if args_of(own, "element")[-1:] == (self.slots[dims[-1]],):
            return [], own
        out = Var(name, value.type, Interval(0, 0), len(self.meaning), wide=wide)
        return [self._array(out, dims), *self._nest(dims, [Assign(self.meaning[out], own)])], self.meaning[out]

    def _copy(self, read: Read, place: Expr) -> list[Instruction]:
        """A read that goes straight to shared memory."""
        vector = self.patterns.vector(read.access)
        copy = self._move("copy", place, read.access, self._value(read.access.mask), vector)
        return self._nest(self._dims_for(read.var.axes, vector), [copy], vector)

    def _read_record(self, reads: list[Read]) -> list[Instruction]:
        first, dims = reads[0], self._dims(reads[0].var.axes)
        array = replace(first.var, name=first.var.name.removesuffix("_0") + ".")  # the dot keeps it apart from tiles
        for field, read in enumerate(reads):
            self.meaning[read.var] = element(array, [*(self.slots[axis] for axis in dims), Const(field)])
        move = self._move("load", self.meaning[first.var], first.access, self._value(first.access.mask), None)
        shape = (*(self.placed[axis].registers for axis in dims), len(reads))
        return [Define(array, shape, constant=False), *self._nest(dims, [replace(move, width=Const(len(reads)))])]

    def _records(self, body: Sequence[Statement]) -> list[list[Read]]:
        return self.patterns.records(body)

    def _windows(self, access: Access, axes: list[Index]) -> list[Window]:
        return self.patterns.windows(access, axes)

    def _is_first_to_hold(self, axes: frozenset[Index]) -> Expr:
        """Threads along the other axes hold the same value, and one of them is enough to write it."""
        return all_of(eq(lane, 0) for axis, lane in self.lanes.items() if axis not in axes)

    def _window(self, window: Window) -> tuple[int, Expr, Expr]:
        """The window's length, the place in it, and whether no earlier position has read that place."""
        slopes = {window.position: window.slope, window.tap: window.tap_slope}
        last = {axis: self.placed[axis].registers - 1 for axis in slopes}
        steps = [
            scaled(self.slots[a] if slope > 0 else last[a] - self.slots[a], abs(slope)) for a, slope in slopes.items()
        ]
        tap, stride = self.slots[window.tap], abs(window.slope)
        is_new = tap > last[window.tap] - stride if window.slope * window.tap_slope > 0 else tap < stride
        length = 1 + sum(abs(slope) * last[axis] for axis, slope in slopes.items())
        return length, sum_of(*steps), (self.slots[window.position] < abs(window.tap_slope)) | is_new

    def _write(self, write: Write) -> list[Instruction]:
        access, value = write.access, self._value(write.value)
        vector = None if write.atomic else self.patterns.vector(access)
        dims = self._dims_for(write.axes, vector)
        mask = all_of([self._value(access.mask), self._is_first_to_hold(write.axes)])
        code: list[Instruction] = []
        if vector:
            wide = is_wide(write.value) or write.saturates
            code, value = self._in_an_array(f"{access.pointer.name}_out", write.value, dims, wide)
        move = self._move("tally" if write.tallied else "add" if write.atomic else "store", value, access, mask, vector)
        return [*code, *self._nest(dims, [move], vector)]

    def _collapse(self, collapse: TileReduce) -> list[Instruction]:
        var, value, function = collapse.var, self._value(collapse.value), collapse.function
        kept = self._dims(var.axes)
        # Along an axis that the value lacks, it still counts once for each of the thread's elements.
        dims = self._dims((var.axes | collapse.axes) - self.folded.get(collapse.value, frozenset()))
        bits = self.layout.thread_bits(collapse.axes)
        if dims == kept:
            code: list[Instruction] = [self._array(var, kept)]
        else:
            code = self._filled(var, kept, _identity(function, var, self.kernel.is_late))
            code += self._nest(dims, [_update(self._value(var), Apply(function, (self._value(var), value), var.type))])
            value = self._value(var)
        if bits != 0:
            return code + self._nest(kept, [Exchange(self._value(var), function, value, bits)])
        return code + (self._nest(kept, [Assign(self._value(var), value)]) if dims == kept else [])

    def _loop(self, loop: Loop) -> list[Instruction]:
        stop, code = self._value(loop.stop), []
        if dims := self._dims(loop.stop.free):
            longest = replace(loop.var, name=f"{loop.var.name}_longest")
            code = [*self._filled(longest, [], ZERO), *self._nest(dims, [Assign(longest, maximum(longest, stop))])]
            stop = longest
        inner = list(statements(loop.body))
        ahead, unroll = [], None
        if self.kernel.stages > 1 and any(isinstance(each, TileReduce) for each in inner):
            ahead = self._prefetch(loop)
        elif self.kernel.stages > 1 and not any(isinstance(each, Loop) for each in inner):
            unroll = self.kernel.stages
        body = (*ahead, *self._block(loop.body))
        return [*code, For(loop.var, self._value(loop.start), stop, self._value(loop.step), body, unroll)]

    def _prefetch(self, loop: Loop) -> list[Instruction]:
        """No read can move across the barriers of a turn, so each turn asks for the vectors of the next."""
        fetched = {each.var for each in loop.body if isinstance(each, Read)}
        origins = {each.var: each for each in loop.body if isinstance(each, Let | Arange)}

        def next_turn(expr: Expr) -> Expr:
            def step(node: Expr) -> Expr:
                if node is loop.var:
                    return loop.var + loop.step
                origin = origins.get(node) if isinstance(node, Var) else None
                if isinstance(origin, Arange):
                    return sum_of(next_turn(origin.start), *self.layout.offsets(origin.index))
                return node if origin is None else next_turn(origin.value)

            return rewrite(expr, step)

        code: list[Instruction] = []
        for read in (each for each in loop.body if isinstance(each, Read)):
            terms = tuple((next_turn(subscript), stride) for subscript, stride in read.access.terms)
            access = Access(read.access.pointer, terms, next_turn(read.access.mask))
            if (vector := self.patterns.vector(read.access)) and fetched.isdisjoint(
                find(Var, access.offset, access.mask)
            ):
                move = self._move("prefetch", ZERO, access, self._value(access.mask), vector)
                code += self._nest(self._dims(read.var.axes), [move], vector)
        return [If(self._value(loop.var + loop.step < loop.stop), tuple(code))] if code else []


def _identity(function: str, like: Var, is_late: bool) -> Expr:
    if function in ("add", "mul"):
        return convert(ZERO if function == "add" else ONE, like.type)
    if like.type == Type.INT and is_late and not like.wide:
        return Apply("greatest_index" if function == "min" else "least_index", (ZERO,), Type.INT)
    largest = float("inf") if like.type == Type.FLOAT else 2 ** (63 if like.wide else 31) - 1
    return Const(largest if function == "min" else -largest - 1)
