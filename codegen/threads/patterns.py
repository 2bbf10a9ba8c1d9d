"""How an access moves along a thread's registers: whether it is a vector, and whether it is a sliding window."""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import ONE, Apply, Const, Expr, Index, Type, args_of
from codegen.ir.ranges import divisor
from codegen.schedule.tilings.placement import Placement, is_power_of_two
from codegen.schedule.variant import VECTOR_BYTES
from codegen.tiles.kernel import Access, Arange, Kernel, Let, Read, Statement, Var, statements


class Line(NamedTuple):
    """Within a vector the value is `first + slope * lane`, and `step` divides `first`."""

    slope: int
    step: int


class Repeated(NamedTuple):
    """A read that `times` neighbours along the axis share. `width` of its elements are one vector."""

    axis: Index
    times: int
    width: int


@dataclass(frozen=True)
class Window:
    """A read that depends on two axes only through `slope * position + tap_slope * tap`."""

    position: Index
    slope: int
    tap: Index
    tap_slope: int


class Patterns:
    def __init__(self, kernel: Kernel, placed: Mapping[Index, Placement]) -> None:
        self.placed, self.is_late = placed, kernel.is_late
        self.origins = {each.var: each for each in statements(kernel.body) if isinstance(each, Let | Arange)}
        self.lines: dict[tuple[Expr, Index, int], Line | None] = {}

    def vector(self, access: Access) -> tuple[Index, int] | None:
        """The axis and the width of the longest vector that is aligned, and masked as a whole."""
        if not access.pointer.aligned:
            return None
        for axis, placement in reversed(list(self.placed.items())):
            # A late kernel moves whole runs, in as many pieces as their dtype takes.
            most = (
                placement.run * (placement.run >= 4)
                if self.is_late
                else VECTOR_BYTES // ITEM_SIZES[str(access.pointer.dtype)]
            )
            width = math.gcd(placement.run, most or 1)
            while width > 1:
                if self._has_slope(access, axis, width, 1):
                    return axis, width
                width = 0 if self.is_late else width // 2
        return None

    def repeated(self, access: Access) -> Repeated | None:
        """If neighbouring lanes read one element, as of a group's scale or of packed weights: the longest such run."""
        for axis, placement in reversed([] if self.is_late else list(self.placed.items())):
            for times in (each for each in (8, 4, 2) if placement.run % each == 0 and axis in access.offset.free):
                if self._has_slope(access, axis, times, 0):
                    return Repeated(axis, times, self._elements_in_a_run(access, axis, times))
        return None

    def _has_slope(self, access: Access, axis: Index, width: int, slope: int) -> bool:
        """Whether each vector of that width has one mask, and an offset with that slope. A rising one is aligned."""
        offset, mask = self.line(access.offset, axis, width), self.line(access.mask, axis, width)
        return bool(offset and mask and (offset.slope, mask.slope, slope * offset.step % width) == (slope, 0, 0))

    def _elements_in_a_run(self, access: Access, axis: Index, times: int) -> int:
        """How many of them are one vector, where the last subscript is a position divided by `times`. Else 1."""
        run, at = self.placed[axis].run, access.terms[-1][0]
        origin, count = self.origins.get(at) if isinstance(at, Var) else None, run // times
        top, bits = args_of(origin.value if isinstance(origin, Let) else at, "shift") or (at, at)
        position, size = self.line(top, axis, run), count * ITEM_SIZES[str(access.pointer.dtype)]
        if bits is not Const(times.bit_length() - 1) or not position or (position.slope, position.step % run) != (1, 0):
            return 1
        held, moving = copy.copy(self), copy.copy(self)
        held.lines, moving.lines = {(at, axis, run): Line(0, 1)}, {(at, axis, count): Line(1, count)}
        is_vector = held._has_slope(access, axis, run, 0) and moving._has_slope(access, axis, count, 1)
        return count if is_vector and access.pointer.aligned and size <= VECTOR_BYTES and is_power_of_two(count) else 1

    def records(self, body: Sequence[Statement]) -> list[list[Read]]:
        """Sets of reads that fill an aligned vector between them, such as the four corners of a box, in order."""
        body = () if self.is_late else body
        fields: dict[Access, dict[int, Read]] = defaultdict(dict)
        for read in (each for each in body if isinstance(each, Read)):
            terms, field = read.access.terms, 0
            if terms and isinstance(last := terms[-1][0], Const) and terms[-1][1] is ONE:
                terms, field = terms[:-1], int(last.value)
            fields[replace(read.access, terms=terms)][field] = read
        return [
            [reads[field] for field in range(len(reads))]
            for first, reads in fields.items()
            if len(reads) in (2, 4) and set(reads) == set(range(len(reads))) and first.pointer.aligned
            if len(reads) * ITEM_SIZES.get(first.pointer.dtype or "", VECTOR_BYTES) <= VECTOR_BYTES
            if divisor(first.offset) % len(reads) == 0 and not (first.pointer.shared or first.pointer.written)
        ]

    def windows(self, access: Access, axes: list[Index]) -> list[Window]:
        found: list[Window] = []
        for subscript, _ in () if self.is_late else access.terms:
            alone = [a for a in axes if a in subscript.free and sum(a in other.free for other, _ in access.terms) == 1]
            slopes = {
                a: line.slope
                for a in alone
                if self._is_one_run(a) and (line := self.line(subscript, a, 0)) and line.slope
            }
            for position, tap in permutations(slopes, 2):
                common, taps = math.gcd(slopes[position], slopes[tap]), self.placed[tap]
                window = Window(position, slopes[position] // common, tap, slopes[tap] // common)
                # The taps have no mask of their own, so the first of two reads of an element is real if the second is.
                overlaps = (
                    abs(window.slope) < taps.registers and abs(window.tap_slope) < self.placed[position].registers
                )
                is_whole = taps.threads == 1 and tap.extent is Const(taps.registers)
                if overlaps and is_whole and self._is_masked_alike(access.mask, window):
                    found.append(window)
                    break
        return found

    def _is_masked_alike(self, mask: Expr, window: Window) -> bool:
        """Two reads of one element may differ only in whether their position is inside its axis."""
        origin = self.origins.get(mask) if isinstance(mask, Var) else None
        if isinstance(origin, Let):
            return self._is_masked_alike(origin.value, window)
        if parts := args_of(mask, "and"):
            return all(self._is_masked_alike(part, window) for part in parts)
        low, high = args_of(mask, "lt") or (mask, mask)
        is_an_end = window.tap not in mask.free and window.position not in high.free
        rises = is_an_end and (line := self.line(low, window.position, 0)) is not None and line.slope > 0
        return rises or self._moves_with(mask, window)

    def _moves_with(self, value: Expr, window: Window) -> bool:
        """Whether it depends on the window's two axes only through the element that they read."""
        along, across = (self.line(value, axis, 0) for axis in (window.position, window.tap))
        if along and across:
            return along.slope * window.tap_slope == across.slope * window.slope
        origin = self.origins.get(value) if isinstance(value, Var) else None
        parts = [origin.value] if isinstance(origin, Let) else value.children
        return bool(parts) and all(self._moves_with(part, window) for part in parts)

    def _is_one_run(self, axis: Index) -> bool:
        return self.placed[axis].repeats == 1 or self.placed[axis].threads == 1

    def line(self, value: Expr, axis: Index, width: int) -> Line | None:
        """For vectors of that width. With a width of 0, only what is affine along the whole axis."""
        if axis not in value.free:
            return Line(0, divisor(value) if value.type != Type.FLOAT else 1)
        if (value, axis, width) not in self.lines:
            self.lines[value, axis, width] = self._line(value, axis, width)
        return self.lines[value, axis, width]

    def _line(self, value: Expr, axis: Index, width: int) -> Line | None:
        if isinstance(value, Var):
            origin = self.origins.get(value)
            if isinstance(origin, Arange):
                return Line(1, math.gcd(divisor(origin.start), width or 1))
            return None if origin is None else self.line(origin.value, axis, width)
        assert isinstance(value, Apply)
        if value.function == "find_in_run" or (value.function == "mul" and args_of(value.args[1], "unit_stride")):
            return self.line(value.args[0], axis, width) if width else None
        lines = [line for arg in value.args if (line := self.line(arg, axis, width))]
        if len(lines) < len(value.args):
            return None
        a, b = lines[0], lines[-1]
        if value.function in ("add", "sub"):
            return Line(a.slope + (b.slope if value.function == "add" else -b.slope), math.gcd(a.step, b.step))
        if value.function in ("neg", "widen"):
            return Line(-a.slope if value.function == "neg" else a.slope, a.step)
        if value.function == "mul":
            scales = [int(arg.value) for arg in value.args if isinstance(arg, Const)]
            if scales or not (a.slope or b.slope):
                return Line((a.slope + b.slope) * math.prod(scales), a.step * b.step)
        if not any(line.slope for line in lines):
            return Line(0, 1)
        # A vector that starts on a multiple of its width never crosses another multiple.
        period = b.step
        if value.function in ("shift", "low_bits") and isinstance(bits := value.args[1], Const):
            period = int(2**bits.value if value.function == "shift" else bits.value + 1)
        elif value.function not in ("remainder", "quotient", "lt", "ge"):
            return None
        if width and (a.slope, b.slope, a.step % width, period % width) == (1, 0, 0, 0):
            return Line(1, width) if value.function in ("remainder", "low_bits") else Line(0, 1)
        return None
