"""A product whose tiles the copy engine moves, in programs that each take tile after tile."""

from collections.abc import Sequence
from functools import cached_property

from codegen.ir.nodes import TRUE, ZERO, Apply, Expr, Index, Load, Type, lift
from codegen.ir.ranges import Interval
from codegen.schedule.analysis.descriptors import Boxes, boxes_of
from codegen.schedule.cluster import Store
from codegen.schedule.shaping.split import tile_count
from codegen.tiles.kernel import (
    SCRATCH,
    Access,
    Arange,
    Branch,
    Describe,
    Dot,
    Fetch,
    Let,
    Loop,
    Pointer,
    Put,
    Read,
    Var,
)
from codegen.tiles.lower_products import ProductLowering
from codegen.tiles.products import DotAccumulator
from codegen.tiles.values import Scope


class BoxLowering(ProductLowering):
    @cached_property
    def boxes(self) -> Boxes:
        boxes = boxes_of(self.cluster, self.memory)
        assert boxes
        return boxes

    def _grid(self, program: Var) -> None:
        values, top, inner = self.values, self.top, Scope(self.top)
        for index in self.cluster.grid:
            values.of(tile_count([index], self.tiling), top, f"{index.name}_tile_count")
        stop = values.of(tile_count(self.cluster.grid, self.tiling), top, "tiles")
        tile = self._counter("tile", stop, 1)
        self._tile(self.cluster.grid, tile, inner, self._program)
        step = values.of(lift(self.tiling.resident), top, "programs")
        # What only the epilogue needs would hold registers all through the sum.
        *others, at = (at for at, each in enumerate(inner.body) if isinstance(each, Loop))
        waiting = [each for each in inner.body[:at] if isinstance(each, Let | Arange | Read) and each.var.axes]
        body = [*(each for each in inner.body[: at + 1] if each not in waiting), *waiting, *inner.body[at + 1 :]]
        top.body.append(Loop(tile, program, stop, step, tuple(body), overlaps=not others))
        values.pointers[SCRATCH] = Pointer(SCRATCH, "uint8", Type.INT, written=True, aligned=True)

    def _add_turn(self, dot: DotAccumulator, scope: Scope) -> None:
        tiles, loads = (dot.matrices.left, dot.matrices.right), dot.node.body.children
        for load, own, twins in zip(loads, dot.axes, tiles, strict=True):
            assert isinstance(load, Load)
            if load not in scope.known:
                descriptor, corner, axes = self.box(load, scope)
                scope.known[load] = var = self.values.variable(load.tensor, load, frozenset(twins))
                renamed = dict(zip(own, twins, strict=True))
                scope.body.append(Fetch(var, descriptor, corner, tuple(renamed.get(i, i) for i in axes)))
        scope.body.append(Dot(dot.total, scope.known[loads[0]], scope.known[loads[1]], *tiles, dot.total))

    def box(self, element: Load, scope: Scope) -> tuple[Var, Expr, tuple[Index, ...]]:
        """Its descriptor, the corner of this tile, and the tile's axes in the tensor's order."""
        values, sides = self.values, self.boxes.descriptions[element].sides
        pointer = values.access(element, scope, element.free).pointer
        var = Var(values.names.take(f"{element.tensor}_tiles"), Type.INT, Interval(0, 0))
        terms = tuple((values.of(side.size, self.top), values.of(side.stride, self.top)) for side in sides)
        blocks = Apply("list", tuple(lift(self.blocks.get(side.axis, 1)) for side in sides), Type.AXES)
        self.top.body.append(Describe(var, Access(pointer, terms, TRUE), blocks))
        starts = [self.starts[side.axis] for side in sides]
        offsets = [values.of(side.offset, self.top) for side in sides]
        corner = tuple(at if offset is ZERO else offset + at for at, offset in zip(starts, offsets, strict=True))
        return var, Apply("corner", corner, Type.AXES), tuple(side.axis for side in sides)

    def _write(self, stores: Sequence[Store], scope: Scope) -> None:
        if (store := stores[0]).target not in self.boxes.descriptions or store.target in self.boxes.factors:
            super()._write(stores, scope)
            return
        put = Put(*self.box(store.target, scope), self.values.of(store.value, scope))
        scope.body.append(put if store.where is TRUE else Branch(self.values.of(store.where, scope), (put,), ()))
