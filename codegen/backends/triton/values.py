"""The values of a tile kernel as Triton: literals, lanes and loads, with their shapes and types."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from codegen.backends.spelling import ATOM, ExpressionPrinter, Form, call
from codegen.backends.triton.patterns import python_numbers
from codegen.backends.triton.spellings import FORMS, INTEGER_FORMS, PRODUCT, PROMOTING, SUM
from codegen.ir.dtypes import FLOAT8S, ITEM_SIZES
from codegen.ir.nodes import FALSE, TRUE, ZERO, Apply, Const, Expr, Index, Type, lift
from codegen.ir.walk import find, product
from codegen.tiles.integers import is_cut, is_wide
from codegen.tiles.kernel import (
    INDEX,
    REAL,
    ROUGH,
    Access,
    Dot,
    Fetch,
    Kernel,
    Loop,
    Pointer,
    Read,
    Var,
    statements,
)
from codegen.tiles.numerics import is_exact_in_float32
from codegen.tiles.products import plain_factors


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


class ValuePrinter(ExpressionPrinter):
    forms = FORMS

    def __init__(self, kernel: Kernel, reserved: frozenset[str]) -> None:
        super().__init__(kernel, reserved)
        self.real = f"tl.{kernel.real}" if kernel.real else self.name(REAL)
        self.index = self.name(INDEX) if kernel.is_late else "tl.int32"
        self.tiles = [list(kernel.blocks)]  # the axes of each kind of tile that the kernel has
        if matrices := kernel.matrices:
            dots = [each for each in statements(kernel.body) if isinstance(each, Dot)]
            self.tiles = [*([*axes] for dot in dots for axes in (dot.left_axes, dot.right_axes)), [*matrices.result]]
            self.tiles += [
                [runs if runs.name.startswith(f"{index.name}.") else index for index in tile]
                for runs in kernel.blocks
                for tile in self.tiles
            ]
        self.as_read = set(plain_factors(kernel))  # they go to the tensor cores in the type that they were read in
        self.fetched = {each.var for each in statements(kernel.body) if isinstance(each, Fetch)}  # and so do these
        self.numbers = python_numbers(kernel)
        self.frame: list[Index] = []  # the axes of the value that is being printed

    def text(self, node: Expr, level: int = 0, parent: Form | None = None) -> str:
        text = super().text(node, level, parent)
        if isinstance(node, Var) and self.kernel.has_own_layouts and frozenset() < node.axes < set(self.frame):
            return f"{text}[{', '.join(':' if index in node.axes else 'None' for index in self.frame)}]"
        return text

    def literal(self, node: Const, parent: Form | None) -> str:
        if node.type == Type.INT and 2**31 <= node.value < 2**32:
            return f"tl.full((), {node.value}, tl.int64)"  # bare, it would be unsigned
        if not isinstance(node.value, float):
            return str(node.value) if parent or node.type == Type.INT else f"tl.full((), {node.value}, tl.int1)"
        single = self.kernel.real == "float32"
        with np.errstate(over="ignore"):
            value = float(str(np.float32(node.value))) if single else node.value
        text = _number(value)
        # Triton takes a bare literal for float32, or for float64 where float32 has no normal number for it.
        is_operand = parent is not None and (parent.level < ATOM or any(parent is each for each in PROMOTING.values()))
        is_bare = not 0 < abs(value) < 2.0**-126 if single else is_operand and is_exact_in_float32(value)
        return text if is_bare else f"tl.full((), {text}, {self.real})"

    def form(self, node: Apply) -> Form:
        if node.function.startswith("maybe_rough"):
            return Form(f"{node.function}({{0}}, {self.name(ROUGH)})")
        if node.function == "float" and self.numbers >= {*find(Var, node)}:
            return Form("tl.cast({0}, {real})")
        if node.function == "locate":
            return call("locate", len(node.args))
        if node.function == "div" and self.kernel.real:
            return Form("tl.div_rn({0}, {1})") if self.kernel.real == "float32" else FORMS["fast_div"]
        if node.args[-1].type != Type.FLOAT and node.function in INTEGER_FORMS:
            return INTEGER_FORMS[node.function]
        is_mixed = node.function in PROMOTING and not all(isinstance(arg, Const) for arg in node.args[-2:])
        return (PROMOTING if is_mixed else FORMS)[node.function]

    def _dtype(self, value: Expr) -> str:
        if value.type == Type.FLOAT:
            return self.real
        if value.type == Type.BOOL:
            return "tl.int1"
        return "tl.int64" if is_wide(value) else self.index

    def _tile_with(self, axes: Iterable[Index]) -> list[Index]:
        """All the axes, in order, of a tile that varies along these."""
        if self.kernel.has_own_layouts:
            return [index for index in self.kernel.blocks if index in set(axes)]
        return next(tile for tile in self.tiles if set(axes) <= set(tile))

    def _shape(self, axes: frozenset[Index]) -> str:
        sides = (self._block_of(index) if index in axes else "1" for index in self._tile_with(axes))
        return f"[{', '.join(sides)}]" if axes else "()"

    def _block_of(self, index: Index) -> str:
        return self.text(lift(self.kernel.blocks[index]))

    def _filled(self, axes: frozenset[Index], value: Expr, dtype: str) -> str:
        """The value, broadcast to a tile over these axes."""
        if not isinstance(value, Const):
            if axes and value.free == axes:
                return self.text(value)
            if value.type == Type.BOOL:
                return f"tl.zeros({self._shape(axes)}, {dtype}) | {self.text(value, ATOM)}"
            return f"tl.zeros({self._shape(axes)}, {dtype}) + {self.text(value, PRODUCT)}"
        if value.value == 0:
            return f"tl.zeros({self._shape(axes)}, {dtype})"
        return f"tl.full({self._shape(axes)}, {_number(value.value)}, {dtype})"

    def _as_wide_as(self, var: Var, value: Expr, level: int = 0) -> str:
        """The value, cast down if it is wider than the variable, since what a loop carries has to keep its type."""
        return f"tl.cast({self.text(value)}, {self.index})" if is_cut(var, value) else self.text(value, level)

    def _has_bytes_along(self, index: Index) -> bool:
        """Whether a late kernel stores single bytes along that axis, its last."""
        written = [each for each in self.kernel.parameters if isinstance(each, Pointer) and each.written]
        is_last = self.kernel.is_late and not self.kernel.matrices and index is [*self.kernel.blocks][-1]
        return is_last and any(ITEM_SIZES.get(each.dtype or "") == 1 for each in written)

    def _lanes(self, var: Var, index: Index, start: Expr) -> str:
        block = self._block_of(index)
        text = f"tl.arange(0, {block})"
        if self._has_bytes_along(index):
            # Triton would take 16 bytes at a time, and change the tile's layout for that through shared memory.
            text = f"tl.max_contiguous({text}, 8 if {block} > 8 else {block})"
        # What a late kernel's start is made of has the width of its positions, unless the extent is a literal.
        if var.wide and not is_wide(start):
            text += ".to(tl.int64)"
        elif self.kernel.is_late and (start is ZERO or isinstance(index.extent, Const)):
            text += f".to({self.index})"
        if len(tile := self._tile_with([index])) > 1:
            text += f"[{', '.join(':' if each is index else 'None' for each in tile)}]"
        return text if start is ZERO else f"{self._as_wide_as(var, start, SUM)} + {text}"

    def _address(self, access: Access, axes: frozenset[Index]) -> str:
        first = len(access.terms) - access.constants
        offsets = [replace(access, terms=access.terms[:first]).offset, *map(product, access.terms[first:])]
        parts = [self.names[access.pointer.name], *(self.text(each, SUM + 1) for each in offsets if each is not ZERO)]
        if not axes <= access.offset.free:
            parts.append(self._filled(axes, ZERO, "tl.int32"))
        return " + ".join(parts)

    def _load(self, var: Var, access: Access) -> str:
        mask = "" if access.mask is TRUE else f", mask={self.text(access.mask)}, other=0"
        text = f"tl.load({self._address(access, var.axes)}{mask}{self._eviction(access)})"
        if access.scattered is not FALSE:
            text = self._in_order("load", access, self._address(access, var.axes))
        if access.pointer.dtype in FLOAT8S:
            text = f"from_{access.pointer.dtype}({text})"
        # Where a late kernel's call lacks a tensor, the pointer may have any type.
        dtype = access.pointer.dtype if not (self.kernel.is_late and access.pointer.optional) else None
        is_right = var in self.as_read or self._dtype(var) == f"tl.{dtype}" or dtype == "wide"
        return text if is_right else f"{text}.to({self._dtype(var)})"

    def _in_order(self, verb: str, access: Access, *arguments: str) -> str:
        when = [] if access.scattered is TRUE else [self.text(access.scattered)]
        return f"{verb}_in_order({', '.join([*arguments, self.text(access.mask), *when])})"

    def _eviction(self, access: Access) -> str:
        """A row that a later loop reads again should stay in the cache until then, and no longer."""
        loops = [each for each in self.kernel.body if isinstance(each, Loop)]
        reads = [
            [r.access for r in loop.body if isinstance(r, Read) and r.access.pointer == access.pointer]
            for loop in loops
        ]
        passes = [each for each in reads if each]
        if len(passes) < 2 or self.kernel.has_own_layouts or not any(access in each for each in passes):
            return ""
        return f', eviction_policy="evict_{"first" if access in passes[-1] else "last"}"'
