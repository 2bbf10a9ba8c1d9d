"""Which values of a kernel of pairs go through shared memory, and the statements that bring each one there.

Threads share a copy in another way than the results, so it computes its own addresses and masks.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codegen.ir.dtypes import HALVES, ITEM_SIZES
from codegen.ir.nodes import Apply, Expr, Index, Type
from codegen.ir.ranges import Interval
from codegen.ir.walk import find
from codegen.schedule.tilings.pairs import MOST_STAGED_BYTES
from codegen.schedule.tilings.placement import WARP, place
from codegen.schedule.variant import VECTOR_BYTES
from codegen.threads.code import SHORTEST_COPY
from codegen.threads.patterns import Patterns
from codegen.tiles.kernel import (
    Arange,
    Branch,
    Dot,
    Kernel,
    Let,
    Loop,
    Read,
    Statement,
    Var,
    statements,
    variables_read,
)
from codegen.tiles.tidy import without_unused

_STAGED_DTYPES = (*HALVES, "float32", "int32", "int64", "bool")


@dataclass(frozen=True)
class Source:
    value: Expr
    dtype: str
    axes: tuple[Index, ...]  # the tile's rows, if it has several, and its columns
    run: int  # neighbouring columns in one thread
    body: tuple[Statement, ...]  # computes the value
    is_copy: bool  # then the body ends with its read, which need not pass through registers


@dataclass(frozen=True)
class Fill:
    """Brings a value to shared memory, where it is the tile `var`."""

    var: Var
    source: Source
    needs: Expr  # a list of what the source takes from the rest of the kernel
    is_early: bool  # it is copied some turns ahead, since all of that is known before its loop starts
    is_factor: bool


def fills_in(body: Iterable[object]) -> list[Fill]:
    return [each for each in body if isinstance(each, Fill)]


def early_fills(loop: Loop) -> list[Fill]:
    return [fill for fill in fills_in(loop.body) if fill.is_early]


def with_fills(kernel: Kernel) -> tuple[Any, ...]:
    """The kernel's statements, with fills among them."""
    stager = _Stager(kernel)
    return without_unused(stager.with_reads(without_unused(stager.block(kernel.body, None), set())), set())


class _Stager:
    def __init__(self, kernel: Kernel) -> None:
        assert kernel.factors
        self.kernel, self.dtype = kernel, str(kernel.factors.dtype)
        self.origins = {each.var: each for each in statements(kernel.body) if isinstance(each, Let | Arange | Read)}
        self.dots = [each for each in statements(kernel.body) if isinstance(each, Dot)]
        self.tiles: dict[Expr, Var] = {}

    def block(self, body: Sequence[Statement], loop: Loop | None) -> tuple[Any, ...]:
        found: list[Any] = []
        for each in body:
            if isinstance(each, Loop):
                each = replace(each, body=self.block(each.body, each))
            elif isinstance(each, Branch):
                each = replace(each, then=self.block(each.then, None), otherwise=self.block(each.otherwise, None))
            elif isinstance(each, Let | Read):
                found += self._where_it_is_made(each.var, body, loop)
            elif isinstance(each, Dot):
                if (right := self.tiles.get(each.right)) is None:
                    found.append(fill := self._fill(each.right, each.right_axes, loop))
                    right = fill.var
                each = replace(each, left=self.tiles.get(each.left, each.left), right=right)
            found.append(each)
        return tuple(found)

    def with_reads(self, body: Sequence[Any]) -> tuple[Any, ...]:
        """In a loop whose factors are copied ahead, so are its other reads. A product would not hide their wait."""
        found = []
        for each in body:
            if isinstance(each, Branch):
                each = replace(each, then=self.with_reads(each.then), otherwise=self.with_reads(each.otherwise))
            elif isinstance(each, Loop):
                each = replace(each, body=self.with_reads(each.body))
                each = replace(each, body=tuple(self._staged(each.body, each))) if early_fills(each) else each
            found.append(each)
        return tuple(found)

    def _staged(self, body: Sequence[Any], loop: Loop) -> Iterator[Any]:
        room = MOST_STAGED_BYTES
        for each in body:
            is_plain = isinstance(each, Read) and each.var not in self.tiles and not each.access.pointer.written
            if is_plain and each.access.pointer.dtype in _STAGED_DTYPES and len(each.var.axes) in (1, 2):
                axes = tuple(axis for axis in self.kernel.blocks if axis in each.var.axes)
                fill = self._fill(each.var, axes, loop, each.access.pointer.dtype)
                size = math.prod(self.kernel.blocks[axis] for axis in axes) * ITEM_SIZES[fill.source.dtype]
                if fill.is_early and (len(axes) == 1 or size <= room):
                    each, room = fill, room - size * (len(axes) - 1)
            yield each

    def _where_it_is_made(self, var: Var, body: Sequence[Statement], loop: Loop | None) -> list[Fill]:
        """A left factor may stay in registers, and does if it is computed for one product nearby."""
        for dot in (dot for dot in self.dots if var in (dot.left, dot.right)):
            fill = self._fill(var, dot.right_axes if var is dot.right else dot.left_axes, loop)
            is_own = not fill.needs.free
            if var is dot.right or fill.source.is_copy or (is_own and dot not in body):
                self.tiles[var] = fill.var
                return [fill]
        return []

    def _fill(self, value: Expr, axes: tuple[Index, ...], loop: Loop | None, dtype: str | None = None) -> Fill:
        """Of a factor, or with a dtype of some other value."""
        in_loop = {getattr(each, "var", None) for each in statements(loop.body if loop else ())}
        own, needs, waiting = set[Var](), dict[Var, None](), list(find(Var, value))
        while waiting:
            if (var := waiting.pop()) not in self.origins or not (var.axes or var in in_loop):
                needs[var] = None
            elif var not in own:
                own.add(var)
                waiting += variables_read(self.origins[var])
        body = tuple(origin for var, origin in self.origins.items() if var in own)
        listed = Apply("list", tuple(needs), Type.AXES)
        orders = dict.fromkeys((axes, axes[::-1]))
        sources = [self._source(value, dtype or self.dtype, order, body, not listed.free) for order in orders]
        source = max(sources, key=lambda each: (each.is_copy, each.run))
        name = value.name if isinstance(value, Var) else "factor"
        tile = Var(f"{name}_tile", Type.FLOAT, Interval(0, 0), value.digest)
        is_early = source.is_copy and loop is not None and in_loop.isdisjoint(needs) and self.kernel.stages > 1
        return Fill(tile, source, listed, is_early, dtype is None)

    def _source(
        self, value: Expr, dtype: str, axes: tuple[Index, ...], body: tuple[Statement, ...], is_own: bool
    ) -> Source:
        kernel, size, column = self.kernel, ITEM_SIZES[dtype], axes[-1]
        blocks = {axis: kernel.blocks[axis] for axis in axes}
        share = max(math.prod(blocks.values()) // (kernel.warps * WARP), SHORTEST_COPY // size, 1)
        run = min(VECTOR_BYTES // size, share)
        patterns = Patterns(kernel, {column: place(blocks, {column: run}, kernel.warps)[column]})
        vectors = {each.var: patterns.vector(each.access) for each in body if isinstance(each, Read)}
        read = self.origins.get(value) if isinstance(value, Var) and value.axes == set(axes) else None
        if isinstance(read, Read) and read.access.pointer.dtype == dtype and is_own:
            _, width = vectors[read.var] or (column, int(len(axes) == 1))
            if width * size >= SHORTEST_COPY:
                return Source(value, dtype, axes, run, body, True)
        return Source(value, dtype, axes, run if any(vectors.values()) else 1, body, False)
