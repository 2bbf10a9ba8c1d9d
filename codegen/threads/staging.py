"""Which factors of a kernel of pairs go through shared memory, and the statements that bring each one there.

Threads share a copy in another way than the results, so it computes its own addresses and masks.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codegen.ir.dtypes import ITEM_SIZES
from codegen.ir.nodes import Apply, Expr, Index, Type
from codegen.ir.ranges import Interval
from codegen.ir.walk import find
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


@dataclass(frozen=True)
class Source:
    value: Expr
    axes: tuple[Index, ...]  # the tile's rows and columns
    run: int  # neighbouring columns in one thread
    body: tuple[Statement, ...]  # computes the value
    is_copy: bool  # then the body ends with its read, which need not pass through registers


@dataclass(frozen=True)
class Fill:
    """Brings a factor to shared memory, where products find it as `var`."""

    var: Var
    source: Source
    needs: Expr  # a list of what the source takes from the rest of the kernel
    may_be_early: bool  # all of which is known before its loop starts


def fills_in(body: Iterable[object]) -> list[Fill]:
    return [each for each in body if isinstance(each, Fill)]


def with_fills(kernel: Kernel) -> tuple[Any, ...]:
    """The kernel's statements, with fills among them."""
    return _Stager(kernel).block(kernel.body, None)


class _Stager:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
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

    def _where_it_is_made(self, var: Var, body: Sequence[Statement], loop: Loop | None) -> list[Fill]:
        """A left factor may stay in registers, and does if it is computed for one product nearby."""
        for dot in (dot for dot in self.dots if var in (dot.left, dot.right)):
            fill = self._fill(var, dot.right_axes if var is dot.right else dot.left_axes, loop)
            is_own = not fill.needs.free
            if var is dot.right or fill.source.is_copy or (is_own and dot not in body):
                self.tiles[var] = fill.var
                return [fill]
        return []

    def _fill(self, value: Expr, axes: tuple[Index, ...], loop: Loop | None) -> Fill:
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
        sources = [self._source(value, order, body, not listed.free) for order in (axes, axes[::-1])]
        name = value.name if isinstance(value, Var) else "factor"
        tile = Var(f"{name}_tile", Type.FLOAT, Interval(0, 0), value.digest)
        return Fill(tile, max(sources, key=lambda each: (each.is_copy, each.run)), listed, in_loop.isdisjoint(needs))

    def _source(self, value: Expr, axes: tuple[Index, ...], body: tuple[Statement, ...], is_own: bool) -> Source:
        kernel = self.kernel
        assert kernel.factors
        size, blocks = ITEM_SIZES[str(kernel.factors.dtype)], {axis: kernel.blocks[axis] for axis in axes}
        run = min(VECTOR_BYTES // size, blocks[axes[0]] * blocks[axes[1]] // (kernel.warps * WARP))
        patterns = Patterns(kernel, {axes[1]: place(blocks, {axes[1]: run}, kernel.warps)[axes[1]]})
        vectors = {each.var: patterns.vector(each.access) for each in body if isinstance(each, Read)}
        read = self.origins.get(value) if isinstance(value, Var) and value.axes == set(axes) else None
        if isinstance(read, Read) and read.access.pointer.dtype == kernel.factors.dtype and is_own:
            vector = vectors[read.var]
            if vector and vector[1] * size >= SHORTEST_COPY:
                return Source(value, axes, run, body, True)
        return Source(value, axes, run if any(vectors.values()) else 1, body, False)
