"""Per-thread code for a machine of 32-bit words, which converts nothing by itself.

A 64-bit integer is a pair of words, and `wide_add` and the like compute on those. Arrays have one axis. Memory is an
array too, so a move is an assignment.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.ir.dtypes import integer_range
from codegen.ir.nodes import ONE, TRUE, ZERO, Apply, Const, Expr, Type, args_of, convert, maximum, minimum
from codegen.ir.ranges import Interval, interval
from codegen.ir.walk import per_node, sum_of
from codegen.threads.code import Assign, Define, Exchange, For, If, Instruction, Move, element
from codegen.threads.layout import scaled
from codegen.tiles.kernel import Var

_WRAPPING = ("add", "sub", "mul", "neg")  # the low word of the result takes only the low words of the arguments
_ALWAYS_WIDE = ("random", "reseed")


class Place(NamedTuple):
    """Where a tensor lies."""

    buffer: Var
    offset: Var


@per_node
def is_pair(node: Expr) -> bool:
    """Whether it is a 64-bit integer. As in C, an operation is as wide as its widest argument."""
    if node.type != Type.INT:
        return False
    if isinstance(node, Var):
        return node.wide
    if isinstance(node, Const):
        return not -(2**31) <= node.value < 2**31
    assert isinstance(node, Apply)
    if node.function == "element":
        return is_pair(node.args[0])
    from_float = node.function == "int" and node.args[0].type == Type.FLOAT
    return from_float or node.function in ("widen", *_ALWAYS_WIDE) or any(map(is_pair, node.args))


def _low_word(number: int) -> Const:
    return Const((number + 2**31) % 2**32 - 2**31)


def _next_to(register: Expr, distance: int) -> Expr:
    """The register that far along in the same array."""
    if not distance:
        return register
    *outer, last = register.children
    moved = Const(last.value + distance) if isinstance(last, Const) else last + distance
    return register.with_children([*outer, moved])


def _load(register: Expr, buffer: Var, at: Expr, mask: Expr, kind: Type) -> list[Assign]:
    """Without a branch, so that drivers overlap and merge reads. No buffer is empty, so its start can be read."""
    if mask is TRUE:
        return [Assign(register, convert(element(buffer, [at]), kind))]
    nothing = Const(False) if kind == Type.BOOL else convert(0, kind)
    read = convert(element(buffer, [Apply("select", (mask, at, ZERO), Type.INT)]), kind)
    return [Assign(register, read), Assign(register, Apply("select", (mask, register, nothing), kind))]


class Words:
    def __init__(self, places: Mapping[str, Place]) -> None:
        self.places = places
        self.shapes: dict[Expr, tuple[int, ...]] = {}

    def block(self, body: Sequence[Instruction]) -> tuple[Instruction, ...]:
        return tuple(each for instruction in body for each in self._instruction(instruction))

    def _instruction(self, instruction: Instruction) -> Sequence[Instruction]:
        match instruction:
            case Define(var, (), value):
                return [replace(instruction, value=None if value is None else self._value(value, var.wide))]
            case Define(var, shape, value):
                self.shapes[var] = shape
                size = math.prod(shape)
                if value is None:
                    return [Define(var, (size,), constant=False)]
                slot = Var("slot.", Type.INT, Interval(0, 0))
                fill = Assign(element(var, [slot]), self._value(value, var.wide))
                return [Define(var, (size,), constant=False), For(slot, ZERO, Const(size), ONE, (fill,), 0)]
            case Assign(target, value):
                return [Assign(self._spelled(target), self._value(value, is_pair(target)))]
            case Exchange(target, function, value, bits):
                return [Exchange(self._spelled(target), function, self._value(value, is_pair(target)), bits)]
            case Move():
                return self.block(self._move(instruction))
            case For(var, start, stop, step, body, unroll):
                start, stop, step = (self._value(each, var.wide) for each in (start, stop, step))
                return [For(var, start, stop, step, self.block(body), unroll)]
        assert isinstance(instruction, If), f"shaders have no {type(instruction).__name__}"
        then, otherwise = self.block(instruction.then), self.block(instruction.otherwise)
        return [If(self._spelled(instruction.condition), then, otherwise)]

    def _move(self, move: Move) -> Sequence[Instruction]:
        assert move.kind in ("load", "store", "add"), f"shaders have no {move.kind}"
        (buffer, start), pointer = self.places[move.pointer.name], move.pointer
        moves = []
        for lane in range(int(interval(move.width).hi)):
            register, at = _next_to(move.register, lane), sum_of(start, move.offset, Const(lane))
            if move.kind == "load":
                moves += _load(register, buffer, at, move.mask, pointer.type)
                continue
            stored = element(buffer, [at])
            value = convert(register, buffer.type)
            if pointer.type == Type.INT and pointer.dtype != "int64" and (pointer.dtype != "int32" or is_pair(value)):
                least, most = integer_range(str(pointer.dtype))
                value = minimum(maximum(value, least), most)
            moves.append(Assign(stored, stored + value if move.kind == "add" else value))
        return moves if move.mask is TRUE or move.kind == "load" else [If(move.mask, tuple(moves), ())]

    def _value(self, node: Expr, wide: bool) -> Expr:
        """An integer comes as a pair of words if `wide`, and else as its low word."""
        if node.type != Type.INT:
            return self._spelled(node)
        if isinstance(node, Const) and is_pair(node):
            low, high = _low_word(int(node.value)), _low_word(int(node.value) >> 32)
            return Apply("pair", (low, high), Type.INT) if wide else low
        if inner := args_of(node, "widen"):
            return self._value(inner[0], wide)
        if not wide and isinstance(node, Apply) and node.function in _WRAPPING:
            return node.with_children([self._value(arg, False) for arg in node.args])
        spelled = self._spelled(node)
        return spelled if is_pair(node) == wide else Apply("widen" if wide else "narrow", (spelled,), Type.INT)

    def _spelled(self, node: Expr) -> Expr:
        """The node at its own width, with flat subscripts and with `wide_` functions where it computes on pairs."""
        if not isinstance(node, Apply):
            return node
        if node.function == "element":
            array, *subscripts = node.args
            shape = self.shapes.get(array, (1,))
            steps = (scaled(each, math.prod(shape[axis + 1 :])) for axis, each in enumerate(subscripts))
            return Apply("element", (array, self._value(sum_of(*steps), False)), node.type)
        if node.function in ("quotient", "remainder") and node.args[1] is ZERO:
            return self._value(ZERO, is_pair(node))  # of an empty axis; WGSL refuses it even where it never runs
        wide = node.function in _ALWAYS_WIDE or any(map(is_pair, node.args))
        keeps_name = not wide or node.function in ("select", *_ALWAYS_WIDE)
        args = tuple(self._value(arg, wide) for arg in node.args)
        return Apply(node.function if keeps_name else f"wide_{node.function}", args, node.type)
