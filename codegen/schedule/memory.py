"""Where an element lies: its offset as terms of subscript times stride."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from typing import NamedTuple

from codegen.ir import facts
from codegen.ir.nodes import ONE, ZERO, Apply, Expr, Load, Symbol, Type, args_of
from codegen.ir.op import Op
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import divisor
from codegen.ir.simplify import simplify
from codegen.ir.walk import operands, product, rewrite
from codegen.schedule.late import Late, both, equal, typical
from codegen.schedule.variant import Variant


def quotient(a: Expr, b: Expr) -> Expr:
    """For `a >= 0` and `b > 0`, where every language divides alike."""
    return a if b is ONE else Apply("quotient", (a, b), Type.INT)


def remainder(a: Expr, b: Expr) -> Expr:
    return ZERO if b is ONE else Apply("remainder", (a, b), Type.INT)


def digits(number: Expr, radices: list[Expr]) -> list[Expr]:
    """The number in a mixed radix, most significant digit first. It is known to be below the radices' product."""
    found = []
    for position in reversed(range(len(radices))):
        leading = all(radix is ONE for radix in radices[:position])
        found.append(number if leading and radices[position] is not ONE else remainder(number, radices[position]))
        number = quotient(number, radices[position])
    return found[::-1]


def with_digits_joined(terms: list[tuple[Expr, Expr]]) -> list[tuple[Expr, Expr]]:
    """The same offset, where neighbouring digits of a number that lie densely are not taken apart."""
    for (high, far), (low, near) in permutations(terms, 2):
        number, radix = args_of(low, "remainder") or (low, ONE)
        above, count = args_of(high, "remainder") or (high, None)
        if radix is not ONE and above is quotient(number, radix) and not polynomial(far - near * radix).terms:
            both_digits = number if count is None else remainder(number, simplify(count * radix))
            others = [(both_digits, near) if term == (low, near) else term for term in terms if term != (high, far)]
            return with_digits_joined(others)
    return terms


class Operands(NamedTuple):
    """How a product's factors are multiplied."""

    dtype: str | Expr
    tf32: Late  # whether float32 factors may be cut to float16's precision
    exact: bool = False  # the type holds every factor as it is


@dataclass(frozen=True)
class Temporary:
    """A stored value that only kernels see. It is dense, with each group as one axis."""

    shape: tuple[Expr, ...]
    dtype: str | Expr | None = None  # None: as wide as the arithmetic on it
    original: tuple[str, Expr] | None = None  # a tensor that it copies, and when that one can stand in for it
    order: tuple[int, ...] = ()  # of its axes in memory, unless it is row-major
    operands: Operands | None = None  # if it is a factor, which was rounded for that


@dataclass(frozen=True)
class Memory:
    """The shapes, strides and dtypes of an op's tensors and temporaries under one variant."""

    op: Op
    variant: Variant
    buffers: Mapping[str, Temporary] = field(hash=False)

    def shape(self, tensor: str) -> tuple[Expr, ...]:
        if tensor in self.buffers:
            return self.buffers[tensor].shape
        return tuple(map(self._known, self.op.tensors[tensor].shape))

    def temporary(self, shape: tuple[Expr, ...], dtype: str | None = None) -> Temporary:
        """A buffer of that shape. An image lies as the op's images do, but in a file, which serves all layouts."""
        model = None if self.variant.is_late else self.op.model_for(shape)
        if model is None or model.name not in self.variant.dtypes or any(map(self.op.group_of, model.shape)):
            return Temporary(shape, dtype)
        strides = [self.variant.strides.get(facts.stride(model.name, axis).name, ZERO) for axis in range(len(shape))]
        order = sorted(range(len(shape)), key=lambda at: (strides[at] is ONE) - len(operands(strides[at], "mul")))
        return Temporary(shape, dtype, order=() if ZERO in strides or order == sorted(order) else tuple(order))

    def terms(self, element: Load) -> list[tuple[Expr, Expr]]:
        """The element's offset, as pairs of a subscript and a stride."""
        found = [term for axis in range(len(element.subscripts)) for term in self._axis_terms(element, axis)]
        return [(subscript, stride) for subscript, stride in found if subscript is not ZERO and stride is not ZERO]

    def stride(self, element: Load, axis: int) -> Expr:
        return self._axis_terms(element, axis)[-1][1]

    def dtype(self, element: Load) -> str | None:
        if element.tensor not in self.buffers:
            return self.variant.dtypes[element.tensor]
        widest = {Type.FLOAT: self.variant.real or "wide", Type.INT: "int64", Type.BOOL: "bool"}[element.type]
        dtype = self.buffers[element.tensor].dtype
        return None if isinstance(dtype, Expr) else dtype or widest

    def divisor(self, size: Expr) -> int:
        """A number that divides the size, or that a late variant expects to."""
        return divisor(self.expected(size))

    def expected(self, expr: Expr) -> Expr:
        """The expression as a late variant expects it: with typical constants, and other sizes as whole vectors."""
        lanes = self.variant.lanes

        def in_vectors(node: Expr) -> Expr:
            return replace(node, step=lanes) if isinstance(node, Symbol) and node.least >= 0 else node

        return rewrite(typical(expr), in_vectors) if self.variant.is_late else expr

    def step(self, tensor: str, axis: int) -> tuple[Expr, Late]:
        """The stride of an axis, and whether it has only that one: a group may be in several parts."""
        group = tensor not in self.buffers and self.op.group_of(self.op.tensors[tensor].shape[axis])
        if group and group not in self.variant.ranks:
            return facts.group_stride(tensor, -1), equal(facts.group_rank(group), 1)
        return self.stride(Load(tensor, (ONE,) * (axis + 1), Type.FLOAT), axis), True

    def continues(self, tensor: str, outer: int, inner: int, extent: Expr) -> Late:
        """Whether a step along the outer axis is `extent` steps along the inner one."""
        (far, far_is_single), (near, near_is_single) = self.step(tensor, outer), self.step(tensor, inner)
        return both(far_is_single, near_is_single, equal(far, near * extent))

    @cached_property
    def actual(self) -> "Memory":
        """The same, without the strides and ranks that a late variant only expects."""
        return replace(self, variant=replace(self.variant, strides={}, ranks={})) if self.variant.is_late else self

    def without_broadcast(self, element: Load) -> Load:
        """The read with subscript 0 along each axis of stride 0."""
        kept = [
            ZERO if all(stride is ZERO for _, stride in self._axis_terms(element, axis)) else subscript
            for axis, subscript in enumerate(element.subscripts)
        ]
        return Load(element.tensor, tuple(kept), element.type)

    def _axis_terms(self, element: Load, axis: int) -> list[tuple[Expr, Expr]]:
        name, subscript = element.tensor, element.subscripts[axis]
        if name in self.buffers:
            shape, order = self.buffers[name].shape, self.buffers[name].order
            inner = [shape[at] for at in order[order.index(axis) + 1 :]] if order else shape[axis + 1 :]
            return [(subscript, simplify(product(inner)))]
        group = self.op.group_of(self.op.tensors[name].shape[axis])
        if group is None:
            return [(subscript, self._known(facts.stride(name, axis)))]
        if group not in self.variant.ranks and subscript is ZERO:
            return [(ZERO, ONE)]
        if group not in self.variant.ranks:
            return [(Apply("locate", (subscript, facts.group_size(group), facts.group_stride(name)), Type.INT), ONE)]
        parts = range(self.variant.ranks[group])
        sizes = [self._known(facts.group_size(group, part)) for part in parts]
        strides = [self._known(facts.group_stride(name, part)) for part in parts]
        if all(strides[part - 1] is simplify(strides[part] * sizes[part]) for part in parts[1:]):
            return [(subscript, strides[-1])]
        return list(zip(digits(subscript, sizes), strides, strict=True))

    def _known(self, expr: Expr) -> Expr:
        return simplify(self.variant.assume(expr))
