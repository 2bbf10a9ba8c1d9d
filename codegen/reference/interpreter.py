"""Evaluates definitions on arrays with one axis per index in scope.

An inner index takes a new leading axis, so outer values broadcast as they are. Index spaces are cut into boxes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import Apply, Expr, Index, Load, Reduce, Type, args_of
from codegen.ir.op import Definition, Op, Size, blocks_of, expressions_of, needed_for
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.reductions import is_real_reduction
from codegen.ir.sorting import is_sort
from codegen.ir.walk import allow_deep_recursion, conjuncts, find, operands, postorder, reductions_in
from codegen.reference.decisions import is_extreme
from codegen.reference.folds import Chunk, common_shape, contract, fold, sort
from codegen.reference.products import is_group_number, scattered_product
from codegen.reference.reading import read
from codegen.reference.rounding import DENORMAL_UNIT, Array, Rounding, Value, choose, either, finite, some
from codegen.reference.steps import turns

BOX = 2**18  # elements in the arrays of one step
LIVE = 2**26  # elements in all of them together
CONTRACTION_GAIN = 16  # a contraction keeps few arrays, so they may be this much larger
STORED = 2**25  # a pointwise temporary that is larger than this, and than every input, is recomputed at each read

_DTYPES = {Type.BOOL: np.bool_, Type.INT: np.int64, Type.FLOAT: np.float64}


def nodes_behind(op: Op, names: Collection[str]) -> set[Expr]:
    """Every node that the named definitions are computed from."""
    return set(postorder(*(e for definition in needed_for(names, op.definitions) for e in definition.expressions)))


def _shifts_of(op: Op) -> set[Expr]:
    """The maxima that a recurrence subtracts under `exp`, as `top` in `top + log(exp(a - top) + ...)`.

    Their error cancels, and if it were counted it would double at each step.
    """
    nodes = postorder(*(each.value for each in op.definitions if each.loops))
    parts = (
        part for node in nodes if args_of(node, "exp") for each in postorder(node) for part in args_of(each, "sub")
    )
    values = {each.name: each.value for each in op.definitions}

    def is_peak(node: Expr) -> bool:
        node = values.get(node.tensor, node) if isinstance(node, Load) else node
        return is_extreme(node) or bool(args_of(node, "max") or args_of(node, "min"))

    return {part for part in parts if (args := args_of(part, "detach")) and is_peak(args[0])}


def _boxes(extents: Sequence[int], limit: int, in_order: bool) -> Iterator[tuple[range, ...]]:
    """Covers a space with boxes of at most `limit` elements; an empty space is one box.

    They are as near to cubes as can be, or else keep the points in row-major order.
    """
    if math.prod(extents) <= limit:
        return iter([tuple(map(range, extents))])
    sides = list(extents)
    while math.prod(sides) > max(limit, 1):
        cut = next(axis for axis, side in enumerate(sides) if side > 1) if in_order else sides.index(max(sides))
        sides[cut] = (sides[cut] + 1) // 2
    cuts = [
        [range(start, min(start + side, extent)) for start in range(0, extent, side)] if extent else [range(0)]
        for extent, side in zip(extents, sides, strict=True)
    ]
    return itertools.product(*cuts)


@dataclass
class Scope:
    """The arrays of some indices over one box, and the values that were computed from them."""

    bound: dict[Index, Any] = field(default_factory=dict)
    axes: int = 0
    outer: Scope | None = None
    known: dict[Expr, Value] = field(default_factory=dict)

    def enter(self, indices: Sequence[Index], box: Sequence[range]) -> Scope:
        axes = self.axes + len(indices)
        bound = {
            index: np.arange(span.start, span.stop).reshape((len(span),) + (1,) * (axes - axis - 1))
            for axis, (index, span) in enumerate(zip(indices, box, strict=True))
        }
        return Scope(bound, axes, self)


class Interpreter:
    def __init__(self, op: Op, arrays: Mapping[str, Array], values: Mapping[str, Any], rounding: Rounding | None):
        self.op, self.rounding, self.values = op, rounding, dict(values)
        for check in op.checks:
            if isinstance(check, Size) and check.symbol.name not in self.values:
                self.values[check.symbol.name] = evaluate(check.value, self.values)
        self.on_host: dict[Expr, Value] = {}
        self.tensors: dict[str, Value] = {}
        for tensor in op.inputs:
            if tensor.name in arrays:
                self.tensors[tensor.name] = Value(np.reshape(arrays[tensor.name], self._sizes(tensor.shape)))
            elif tensor.default is not None:
                self.tensors[tensor.name] = Value(np.full((1,) * len(tensor.shape), tensor.default))
        self.recomputed: dict[str, Definition] = {}
        self.hoisted: dict[Expr, tuple[list[Index], Value] | None] = {}  # each over all of its indices, once it is read
        self.limit = BOX
        self.shifts = _shifts_of(op) if rounding else set()

    def _sizes(self, extents: Sequence[Expr]) -> tuple[int, ...]:
        return tuple(max(int(self._host_value(extent).value), 0) for extent in extents)

    def _host_value(self, node: Expr) -> Value:
        if (found := self.on_host.get(node)) is None:
            number: Any = np.asarray(evaluate(node, self.values), _DTYPES[node.type])[()]
            found = self.rounding.of_host(number) if self.rounding and node.type == Type.FLOAT else Value(number)
            self.on_host[node] = found
        return found

    @allow_deep_recursion
    def run(self, names: Sequence[str]) -> dict[str, Value]:
        largest = max([STORED, *(tensor.value.size for tensor in self.tensors.values())])
        with np.errstate(all="ignore"):
            for block in blocks_of(needed_for(names, self.op.definitions)):
                definition = block[0]
                pointwise = not (definition.scatters or definition.loops or find(Reduce, definition.value))
                if pointwise and definition.name not in names and math.prod(self._sizes(definition.shape)) > largest:
                    self.recomputed[definition.name] = definition
                    continue
                self.limit = min(BOX, LIVE // len(list(postorder(*expressions_of(block)))))
                for each in block:
                    self.tensors[each.name] = Value(np.zeros(self._sizes(each.shape), _DTYPES[each.value.type]))
                self._run_block(block)
                if definition.scatters and self.tensors[definition.name].value.size:
                    self.tensors[definition.name] = self._scatter(definition, self.tensors[definition.name])
        return {name: self.tensors[name] for name in names}

    def _run_block(self, block: Sequence[Definition]) -> None:
        self.hoisted = dict.fromkeys(self._same_at_any_time(block)) if block[0].loops else {}
        # A box that cut the places of a sort would sort each row once for each piece.
        limits = {each.name: LIVE if any(map(is_sort, reductions_in(each.value))) else self.limit for each in block}
        for definition, steps in turns(block, self._sizes):
            self._define(definition, steps, limits[definition.name])
        self.hoisted = {}

    def _same_at_any_time(self, block: Sequence[Definition]) -> list[Expr]:
        """The largest parts of a recurrence that read none of its states. They are computed once, for all steps."""
        names, roots = {each.name for each in block}, [each.value for each in block]
        waiting: set[Expr] = set()
        for node in postorder(*roots):
            if (isinstance(node, Load) and node.tensor in names) or not waiting.isdisjoint(node.children):
                waiting.add(node)

        def fits(node: Expr) -> bool:
            extents = [index.extent for index in node.free]
            is_box = all(extent.on_host for extent in extents)
            return node not in waiting and is_box and 0 < math.prod(self._sizes(extents)) <= self.limit

        nodes = postorder(*roots, enter=lambda node: not fits(node))
        return [node for node in nodes if fits(node) and not node.on_host and not isinstance(node, Index)]

    def _look_up(self, node: Expr, scope: Scope) -> Value:
        """Reads a hoisted node from its table, which the first read fills."""
        if (table := self.hoisted[node]) is None:
            indices = sorted(node.free, key=lambda index: index.digest)
            shape = self._sizes([index.extent for index in indices])
            hoisted, self.hoisted = self.hoisted, {}
            value, error, doubt = self.value(node, Scope().enter(indices, [*map(range, shape)]))
            found = Value(value, error if some(error) else 0.0, doubt if some(doubt) else False)
            table = hoisted[node] = indices, found.map(lambda part: np.broadcast_to(part, shape))
            self.hoisted = hoisted
        return table[1].at(tuple([self.value(index, scope).value for index in table[0]]))

    def _define(self, definition: Definition, steps: Mapping[Index, Any], limit: int) -> None:
        """Computes a definition at those steps. Steps that are arrays form a wavefront, along the axis of the first."""
        parts: list[Any] = list(self.tensors[definition.name])
        shape, indices = parts[0].shape, definition.indices
        if 0 in shape:
            return
        front = [index for index, step in steps.items() if isinstance(step, np.ndarray)]
        lengths = dict.fromkeys(steps, 1) | {index: len(steps[index]) for index in front[:1]}
        sides = [lengths.get(index, size) for index, size in zip(indices, shape, strict=True)]
        for box in _boxes(sides, limit, in_order=False):
            spans = [
                range(steps[index], steps[index] + 1) if index in steps and index not in front else span
                for index, span in zip(indices, box, strict=True)
            ]
            scope = Scope().enter(indices, spans)
            scope.bound |= {index: steps[index][scope.bound[front[0]]] for index in front}
            at = tuple(scope.bound.values()) if front else tuple([slice(span.start, span.stop) for span in spans])
            for position, part in enumerate(self.value(definition.value, scope)):
                if position == 0 or some(part):
                    if not isinstance(parts[position], np.ndarray):
                        parts[position] = np.full(shape, parts[position])
                    parts[position][at] = part
        self.tensors[definition.name] = Value(*parts)

    def _scatter(self, definition: Definition, start: Value) -> Value:
        shape = start.value.shape
        total, error, doubt = (np.broadcast_to(part, shape).flatten() for part in start)
        squares, count = np.square(total, dtype=np.float64), np.ones(total.size, np.int64)
        for scatter in definition.scatters:
            for scope, inside in self._space(scatter.indices, Scope(), self.limit):
                passes = self._all([*inside, self.value(scatter.where, scope)])
                offset: Any = 0
                for subscript, size in zip(scatter.subscripts, shape, strict=True):
                    at = self.value(subscript, scope)
                    doubt |= np.any(at.doubt & (passes.value | passes.doubt))
                    passes = self._all([passes, Value((at.value >= 0) & (at.value < size))])
                    offset = offset * size + np.clip(at.value, 0, size - 1)
                term = choose(passes, self.value(scatter.value, scope), Value(0))
                if not (self.rounding or some(term.value)):
                    continue
                offset = np.broadcast_to(offset, _box_shape(scope)).ravel()
                columns = [(total, term.value)]
                if self.rounding:
                    columns += [(error, term.error), (doubt, term.doubt), (count, passes.value)]
                    columns += [(squares, np.square(term.value, dtype=np.float64))]
                for target, terms in columns:
                    if some(terms):  # of another type, `add.at` takes them one by one
                        spread = np.broadcast_to(np.asarray(terms, target.dtype), _box_shape(scope))
                        np.add.at(target, offset, spread.ravel())
        if self.rounding and definition.value.type == Type.FLOAT:
            products = (scattered_product(self.op, each) for each in definition.scatters)
            rounded = next((node for node in products if node in self.rounding.operand_units), None)
            error += self.rounding.of_sum(total, squares, count, rounded)
        return Value(total, error, doubt).map(lambda part: part.reshape(shape))

    def value(self, node: Expr, scope: Scope) -> Value:
        if node.on_host:
            return self._host_value(node)
        while scope.outer and node.free.isdisjoint(scope.bound):
            scope = scope.outer
        if (found := scope.known.get(node)) is None:
            found = scope.known[node] = self._compute(node, scope)
        return found

    def _compute(self, node: Expr, scope: Scope) -> Value:
        if node in self.hoisted:
            return self._look_up(node, scope)
        if isinstance(node, Index):
            return Value(scope.bound[node])
        if isinstance(node, Load):
            return self._load(node, [self.value(subscript, scope) for subscript in node.subscripts], scope)
        if isinstance(node, Reduce):
            return self._reduce(node, scope)
        assert isinstance(node, Apply)
        result = self._apply(node, [self.value(arg, scope) for arg in node.args])
        if node.type == Type.INT and is_group_number(node):
            # The number of a group is often the same across a box. Dropping its axis leaves a matrix product.
            flat = np.ravel(result.value)
            if len(node.free) == 1 and flat.size and (flat == flat[0]).all():
                return result._replace(value=flat[0])
        return result

    def _apply(self, node: Apply, args: Sequence[Value]) -> Value:
        if node.function == "select":
            return choose(*args)
        if node in self.shifts:
            return args[0]._replace(error=0.0)
        value = PRIMITIVES[node.function].numpy(*[arg.value for arg in args])
        return self.rounding.apply(node, args, value) if self.rounding else Value(value)

    def _all(self, conditions: Sequence[Value]) -> Value:
        result = Value(np.True_)
        for condition in conditions:
            if condition.value is not np.True_ or some(condition.doubt):
                result = choose(condition, result, Value(np.False_))
        return result

    def _load(self, node: Load, subscripts: Sequence[Value], scope: Scope) -> Value:
        definition = self.recomputed.get(node.tensor)
        shape = self._sizes(definition.shape) if definition else self.tensors[node.tensor].value.shape
        if 0 in shape:
            return Value(_DTYPES[node.type](0))
        at = tuple([self._inside(*each) for each in zip(node.subscripts, subscripts, shape, strict=True)])
        if definition:
            found = self.value(definition.value, Scope(dict(zip(definition.indices, at, strict=True)), scope.axes))
        else:
            found = read(self.tensors[node.tensor], at)
        doubt = either(found.doubt, *[subscript.doubt for subscript in subscripts])
        return Value(np.asarray(found.value).astype(_DTYPES[node.type], copy=False), found.error, doubt)

    def _inside(self, subscript: Expr, found: Value, size: int) -> Any:
        """The subscript's values, clamped to an axis of that size."""
        if isinstance(subscript, Index) and subscript.extent.on_host and self._host_value(subscript.extent)[0] <= size:
            return found.value
        return np.minimum(np.maximum(found.value, 0), size - 1)

    def _bounds(self, indices: Sequence[Index], scope: Scope) -> list[int]:
        """The largest value of each extent."""
        bounds: list[int] = []
        for position, index in enumerate(indices):
            if index.extent.on_host:
                bounds += self._sizes([index.extent])
                continue
            earlier = indices[:position] if index.extent.free.intersection(indices[:position]) else ()
            extents = (
                np.where(self._all(inside).value, self.value(index.extent, inner).value, 0)
                for inner, inside in self._space(earlier, scope, self.limit // _volume(index.extent.free, scope))
            )
            bounds.append(max(int(np.max(extent, initial=0)) for extent in extents))
        return bounds

    def _space(
        self, indices: Sequence[Index], scope: Scope, limit: int, in_order: bool = False
    ) -> Iterator[tuple[Scope, list[Value]]]:
        """A scope for each box, with the conditions that cut it down to extents that vary."""
        for box in _boxes(self._bounds(indices, scope), limit, in_order):
            inner = scope.enter(indices, box)
            yield inner, [self.value(index < index.extent, inner) for index in indices if not index.extent.on_host]

    def _reduce(self, node: Reduce, scope: Scope) -> Value:
        if is_sort(node):
            return self._sort(node, scope)
        result, count = self._contract(node, scope) or self._fold(node, scope)
        if self.rounding and node in self.rounding.weighed:
            squares = self.value(self.rounding.weighed[node], scope).value
            result = result._replace(error=result.error + DENORMAL_UNIT * finite(np.sqrt(squares)))
        if node.kind == "mean":
            mean = result.value / count.value
            error = finite(result.error / count.value) + self.rounding.once(mean) if self.rounding else 0.0
            result = Value(mean, error, either(result.doubt, count.doubt))
        if node.default is None:
            return result
        return choose(Value(count.value > 0, 0.0, count.doubt), result, self.value(node.default, scope))

    def _sort(self, node: Reduce, scope: Scope) -> Value:
        (index,), (count,) = node.indices, self._bounds(node.indices, scope)
        if not count:
            return Value(np.int64(0))
        inner = scope.enter(node.indices, [range(count)])
        passes = self._all([self.value(index < index.extent, inner), self.value(node.where, inner)])
        order = sort(self.value(node.body, inner), passes, _box_shape(inner), node.descending)
        place = self.value(node.place, scope)
        shape = (1,) * (inner.axes - np.ndim(place.value)) + np.shape(place.value)
        at = np.reshape(np.clip(place.value, 0, count - 1), shape)
        found = order.map(lambda part: np.take_along_axis(part, at, 0)[0])
        return found._replace(doubt=either(found.doubt, place.doubt))

    def _fold(self, node: Reduce, scope: Scope) -> tuple[Value, Value]:
        in_order = node.in_order or not is_real_reduction(node)  # such sums are computed again, and compared

        def chunks() -> Iterator[Chunk]:
            for inner, inside in self._space(node.indices, scope, self.limit // _volume(node.free, scope), in_order):
                passes = self._all([*inside, self.value(node.where, inner)])
                position = inner.bound[node.indices[-1]] if node.indices else 0
                body = self.value(node.body, inner)
                yield Chunk(body, passes, position, _box_shape(inner), len(node.indices), in_order)

        return fold(node, chunks, self.rounding)

    def _contract(self, node: Reduce, scope: Scope) -> tuple[Value, Value] | None:
        """A large sum of products in which no factor has every outer axis, as matrix products."""
        factors = operands(node.body, "mul")
        if node.kind not in ("sum", "mean") or node.type != Type.FLOAT or node.in_order or not 1 < len(factors) <= 8:
            return None
        conditions, outer = conjuncts(node.where), _volume(node.free, scope)
        if outer * math.prod(self._bounds(node.indices, scope)) <= self.limit:
            return None
        corner = scope.enter(node.indices, [range(1)] * len(node.indices))
        parts = [*factors, *conditions, *(index.extent for index in node.indices)]
        widest = max(np.size(self.value(part, corner).value) for part in parts)
        if widest == outer:
            return None
        totals: list[Any] = []
        for inner, inside in self._space(node.indices, scope, CONTRACTION_GAIN * self.limit // widest):
            masks = [*inside, *(self.value(condition, inner) for condition in conditions)]
            terms = [self.value(factor, inner) for factor in factors]
            found = contract(terms, masks, _box_shape(inner), len(node.indices), self.rounding)
            if found is None:
                return None
            totals = [a + b for a, b in zip(totals, found, strict=True)] if totals else found
        count, total, *noise = totals
        error = noise[0] + self.rounding.of_sum(total, noise[1], count, node) if self.rounding else 0.0
        return Value(total, error), Value(count)


def _box_shape(scope: Scope) -> tuple[int, ...]:
    return common_shape((1,) * scope.axes, *[array.shape for array in scope.bound.values()])


def _volume(indices: Collection[Index], scope: Scope) -> int:
    """How many elements, at least 1, an array that varies with these indices has."""
    shapes: list[tuple[int, ...]] = []
    level: Scope | None = scope
    while level:
        shapes += [np.shape(array) for index, array in level.bound.items() if index in indices]
        level = level.outer
    return max(math.prod(common_shape(*shapes)), 1)
