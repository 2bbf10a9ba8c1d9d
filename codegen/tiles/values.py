"""Turning expressions into statements. Each value is computed once, in the outermost scope that has its indices."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from codegen.ir import facts
from codegen.ir.bits import SHIFTS
from codegen.ir.dtypes import integer_range
from codegen.ir.nodes import (
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Load,
    Reduce,
    Symbol,
    Type,
    args_of,
    is_literal,
    lift,
)
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import Interval, divisor, interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import Names, all_of, conjuncts, find, postorder, product
from codegen.schedule.analysis.access import when_scattered
from codegen.schedule.analysis.exactness import exact_nodes
from codegen.schedule.analysis.instructions import of_special_functions
from codegen.schedule.analysis.windows import when_read_singly
from codegen.schedule.cluster import Cluster, Sorted
from codegen.schedule.indices import range_tests
from codegen.schedule.labels import structure_hash
from codegen.schedule.late import Late, either
from codegen.schedule.memory import Memory, with_digits_joined
from codegen.schedule.targets import Target
from codegen.tiles.guards import may_skip
from codegen.tiles.instance import Instance
from codegen.tiles.integers import (
    fits_32_bits,
    inverse,
    is_field,
    is_narrow_division,
    is_wide,
    may_overflow,
    spell_integer,
    spell_shift,
    varying_shift,
    widen,
)
from codegen.tiles.kernel import Access, Let, Pointer, Read, Scalar, Statement, Var, float_params
from codegen.tiles.naming import argument_name, element_name, stem_of, value_name
from codegen.tiles.numerics import spelling
from codegen.tiles.positions import bound_of, is_clamp, magnitude, narrowed

Terms = list[tuple[Expr, Expr]]  # subscripts and strides

OVERHANG = 2**20  # of a tile, past the end of its axis


@dataclass(eq=False)
class Scope:
    """A block of statements, with the indices that it binds and the values that it has computed."""

    parent: Scope | None = None
    masks: dict[Index, Expr] = field(default_factory=dict)  # of the indices bound here: which lanes are real
    known: dict[Expr, Expr] = field(default_factory=dict)
    body: list[Statement] = field(default_factory=list)
    given: tuple[Expr, ...] = ()  # tests that hold for all of its lanes, or wherever `edge` does
    edge: Expr | None = None  # of a loop over pairs: the lanes within its bounds

    def home(self, indices: frozenset[Index]) -> Scope:
        """The outermost scope in which a value of these indices can be computed."""
        return self if self.parent is None or not indices.isdisjoint(self.masks) else self.parent.home(indices)

    def binds(self, indices: frozenset[Index]) -> bool:
        rest = indices - self.masks.keys()
        return not rest or (self.parent is not None and self.parent.binds(rest))

    def mask(self, indices: frozenset[Index]) -> Expr:
        own = [mask for index, mask in self.masks.items() if index in indices]
        return all_of([*([self.parent.mask(indices)] if self.parent else []), *own])


def _regrouped(tests: list[Expr], scope: Scope | None) -> list[Expr]:
    """Joins the tests of data that the scope has joined already, since each tile of bools is dear to keep."""
    while scope is not None:
        for known in reversed(scope.known):
            if args_of(known, "and") and set(parts := conjuncts(known)) <= set(tests) and find(Load, known):
                tests = [known, *(test for test in tests if test not in parts)]
        scope = scope.parent
    return tests


class Values:
    def __init__(
        self, cluster: Cluster, memory: Memory, target: Target, labels: Mapping[int, str], units: Set[Index]
    ) -> None:
        self.memory, self.variant = memory.actual, memory.variant
        self.labels, self.units, self.target = labels, units, target
        self.exact = exact_nodes(cluster)
        self.real = "float32" if cluster.product else self.variant.real
        self.reduce: Callable[[Reduce | Sorted, Scope], None]  # puts a reduction's result into the scope
        self.pointers: dict[str, Pointer] = {}
        self.written = {store.target.tensor for store in cluster.stores}
        self.scalars: dict[Expr, Scalar] = {}
        self.names = Names()
        self.suffix = ""  # of new names
        self.taps: set[Index] = set()  # whose part of an address is a constant, if it is added last
        self.lanes: dict[Index, Late] = {}  # the tile's blocks, if another compiler places the threads by each access
        self.spec_names: set[Var] = set()
        self.stems: dict[str, str] = {}  # what to call the variables that the formula has no name for
        self.costs: dict[Expr, int] = {}  # in instructions
        self.selects: set[Var] = set()  # by data
        self.positions: dict[Expr, None] = {}  # the bounds that the host has to find small
        placed = [*cluster.loads, *(store.target for store in cluster.stores), *find(Index, *cluster.expressions)]
        self.placing = {symbol.name for symbol in find(Symbol, *placed)}
        self.instance = Instance(cluster, memory, target)

    def fits(self, node: Expr) -> bool:
        """Whether an integer of the formula can be held in 32 bits: by its own bounds, or as a position."""
        if fits_32_bits(node + OVERHANG):
            return True
        bound = None if self.variant.narrow is False else bound_of(node, self.placing)
        self.positions |= {} if bound is None else {bound: None}
        return bound is not None

    def variable(self, wish: str, like: Expr, axes: frozenset[Index] | None = None, wide: bool | None = None) -> Var:
        name = self.names.take(re.sub(r"\W+", "_", wish).strip("_") + self.suffix or "value")
        step, wide = divisor(like) if like.type == Type.INT else 1, is_wide(like) if wide is None else wide
        match args_of(like, "shift"):
            case (top, Const(value=int(bits))) if not self.variant.is_late:  # there a step may stand for `VECTOR`
                step = divisor(top) >> bits if divisor(top) % 2**bits == 0 else 1
        bounds = narrowed(interval(like)) if like.type == Type.INT and not wide else interval(like)
        return Var(name, like.type, bounds, step, like.free if axes is None else axes, wide)

    def spelling(self, node: Apply) -> str:
        return spelling(node, node in self.exact, self.real != "float64", self.instance.is_half, self.units)

    def let(self, wish: str, value: Expr, scope: Scope, wide: bool | None = None) -> Expr:
        if not isinstance(value, Apply):
            return value
        scope.body.append(Let(var := self.variable(wish, value, wide=wide), value))
        return var

    def of(self, node: Expr, scope: Scope, wish: str = "") -> Expr:
        """A variable or a literal that holds the node's value."""
        if isinstance(node, Const):
            return node
        if node in scope.known:  # in a loop, a maximum so far may stand for the whole one
            return scope.known[node]
        scope = scope.home(node.free)
        if node not in scope.known:
            if isinstance(node, Reduce | Sorted):
                self.reduce(node, scope)
            else:
                scope.known[node] = self._compute(node, scope, wish)
        return scope.known[node]

    def rename(self, value: Expr, stem: str) -> None:
        """Gives a variable that the formula has no name for a better one, from its use."""
        if isinstance(value, Var) and value.name in self.stems:
            self.stems[value.name] = stem + self.suffix

    def as_divisor(self, node: Expr, top: Expr, scope: Scope, wish: str = "") -> Expr:
        """As `of`, for dividing `top`. A size comes with its inverse if the target takes one and both fit 32 bits."""
        plain, scope = self.of(node, scope, wish), scope.home(node.free)
        if not (self.target.takes_inverses and node.on_host and isinstance(plain, Var)) or plain.wide or is_wide(top):
            return plain
        if (key := Apply("divisor", (node,), Type.INT)) not in scope.known:
            var = self.variable(f"by_{plain.name}", plain)
            scalar = self.argument(inverse(node), f"{plain.name}_inverse")
            scope.body.append(Let(var, Apply("divisor", (plain, scalar), Type.INT)))
            scope.known[key] = var
            self.spec_names.add(var)
        return scope.known[key]

    def _compute(self, node: Expr, scope: Scope, wish: str) -> Expr:
        if isinstance(node, Symbol) or (node.on_host and _is_for_the_host(node)):
            return self.argument(node)
        if node.on_host and self.instance.is_argument(node):
            return self.argument(node, wish or value_name(node))
        if isinstance(node, Load):
            return self.read(node, TRUE, scope)
        assert isinstance(node, Apply), f"{node} is not bound here"
        if args := args_of(node, "after"):
            return self.of(args[1], scope)
        args = args_of(node, "select")
        if (
            args
            and is_literal(args[2], 0)
            and isinstance(args[1], Load)
            and set(conjuncts(args[0])) <= set(self.tests(args[1]))
        ):
            return self.of(args[1], scope)
        (value, is_position), label = self._operation(node, scope), self.labels.get(structure_hash(node))
        result = self.let(label or wish or value_name(node), value, scope, False if is_position else None)
        self.costs[result] = 1 + of_special_functions([node])
        if isinstance(result, Var):
            self.spec_names |= {result} if label else set()
            self.stems |= {} if label or wish or value is result else {result.name: stem_of(node) + self.suffix}
            self.selects |= {result} if may_skip(node) else set()
        return result

    def read(self, element: Load, where: Expr, scope: Scope) -> Var:
        """It is 0 where the condition fails, and no memory is touched there."""
        scope = scope.home(element.free | where.free)
        access = self.access(element, scope, element.free | where.free, where)
        axes = access.mask.free.union(*(subscript.free for subscript, _ in access.terms))
        var = self.variable(element_name(element, self.memory.shape(element.tensor)), element, axes)
        if element.type == Type.INT and (dtype := access.pointer.dtype) not in (None, "int64"):
            var = replace(var, bounds=Interval(*integer_range(str(dtype))), wide=False)
        scope.body.append(Read(var, access))
        return var

    def _operation(self, node: Apply, scope: Scope) -> tuple[Expr, bool]:
        """The node on variables, and whether it fits 32 bits all the same, as a position or a field of bits does."""
        if (bits := varying_shift(node)) is not None:
            shifted = widen(self.of(node.args[0], scope)), widen(self.of(bits, scope, "bits"))
            return Apply("shift", shifted, Type.INT), False
        value: Expr = Apply(self.spelling(node), tuple([self.of(arg, scope) for arg in node.args]), node.type)
        if node.function in SHIFTS:
            return spell_shift(node.function, *value.children), False
        if is_clamp(node) and is_wide(value) and self.fits(node):
            return spell_integer(node, value), True
        is_position = is_wide(value) and not any(map(is_wide, value.children)) and self.fits(node)
        value = spell_integer(node, value, is_position)
        if not self.target.integers_wrap and may_overflow(node):
            return Apply(f"wrapping_{node.function}", value.children, Type.INT), False
        if node.free and is_narrow_division(value):
            top = value.children[0]
            return value.with_children([top, self.as_divisor(node.args[1], top, scope)]), False
        return value, is_position or is_field(value)

    def argument(self, node: Expr, wish: str = "") -> Var:
        """A variable for a value that the host computes and passes."""
        if node not in self.scalars:
            # A stride is no larger than the span of its tensor, which the host tests.
            is_stride = self.variant.narrow is not False and "stride" in _fact(node)
            wide = node.type == Type.INT and not (is_stride or fits_32_bits(node) or self.fits(node))
            var = self.variable(wish or self.labels.get(structure_hash(node)) or argument_name(node), node, wide=wide)
            var = replace(var, step=self.instance.step(node, var.step))
            real = "float64" if self.variant.is_late and self.target.compiles_at_the_call else self.real or "float64"
            whole = "int64" if wide else "index" if self.variant.is_late else "int32"
            dtypes = {Type.BOOL: "bool", Type.INT: whole, Type.FLOAT: real, Type.AXES: "axes"}
            self.scalars[node] = Scalar(var.name, dtypes[node.type], node, var, self.instance.is_constant(node))
        return self.scalars[node].variable

    def with_params_on_the_device(self, used: set[Var]) -> set[Var]:
        """A late kernel may get a float param as a tensor, and then works out itself what the host would have.

        Gives the further arguments that this takes.
        """
        if not (self.variant.is_late and self.target.compiles_at_the_call):
            return set()
        made = [each.value for each in self.scalars.values() if each.variable in used and float_params(each.value)]
        params = float_params(*made)
        self.pointers |= {
            each.name: Pointer(each.name, None, Type.FLOAT, False, False, optional=True) for each in params
        }
        return {self.argument(each) for each in (*find(Symbol, *made), *(facts.present(each.name) for each in params))}

    def tests(self, element: Load) -> list[Expr]:
        """What must hold for the element to exist, given that its indices do."""
        shape = self.memory.shape(element.tensor)
        present = [facts.present(element.tensor)] if element.tensor in self.variant.optional else []
        return conjuncts(simplify(all_of([*present, *range_tests(element, shape)])))

    def condition(self, tests: list[Expr], indices: frozenset[Index], scope: Scope, kept: Sequence[Expr] = ()) -> Expr:
        """The tests, and that the lanes of these indices are real. Those that the scope is given go, unless `kept`."""
        tests = [test for test in tests if test in kept or test not in scope.given]
        parts = [*conjuncts(scope.mask(indices)), *(self.of(test, scope) for test in _regrouped(tests, scope))]
        mask = all_of(sorted(parts, key=lambda part: len(part.free)))
        home = scope.home(indices.union(*(test.free for test in tests)))
        if mask not in home.known:
            home.known[mask] = var = self.let("mask", mask, home)
            self.stems |= {var.name: f"mask{self.suffix}"} if isinstance(var, Var) and var is not mask else {}
        return home.known[mask]

    def access(self, element: Load, scope: Scope, indices: frozenset[Index], where: Expr = TRUE) -> Access:
        """The element's address and mask. Every access tests its own subscripts, so no kernel can leave its tensors."""
        name, variant = element.tensor, self.variant
        is_buffer = name in self.memory.buffers
        narrow = self.fits(product(self.memory.shape(name))) if is_buffer else variant.narrow is not False
        shape = self.memory.shape(name) if is_buffer else self.memory.op.tensors[name].shape
        terms, sizes = [], dict(zip(element.subscripts, shape, strict=True))
        moving, fixed = self._with_taps_apart(whole := with_digits_joined(self.memory.terms(element)))
        for subscript, stride in (*moving, *fixed):
            step = self._spelled(stride, scope)
            if narrow and (len(polynomial(stride).terms) > 2 or any(map(self.instance.is_argument, postorder(stride)))):
                step = self._named_stride(name, stride, scope.home(frozenset()))
            if args_of(subscript, "locate"):
                position = self._located(name, subscript, scope)
            else:
                position = self.of(subscript, scope)
                if isinstance(size := sizes.get(subscript), Symbol) and size.name.isidentifier() and subscript.free:
                    self.rename(position, size.name.lower())
            is_narrow = narrow and ((subscript, stride) in whole or self._fits_alone(subscript, stride))
            terms.append((position if is_narrow else widen(position), self.instance.spelled_stride(stride, step)))
        dtype = self.memory.dtype(element)
        in_place = name in (*self.memory.op.inplace, *self.memory.op.inplace.values())
        pointer = Pointer(
            name,
            dtype,
            element.type,
            written=name in self.written,
            aligned=self.instance.is_aligned(name),
            shared=in_place,
            optional=name in variant.optional,
            is_float=dtype is None and self.instance.is_float(element),
        )
        # Past an edge the given tests may fail, so there the access has to make its own.
        own = self.tests(element)
        mask = self.condition([*own, *conjuncts(where)], indices, scope, () if scope.edge is None else own)
        cluster, expected = self.instance.cluster, self.instance.memory
        when = when_scattered(element, self.lanes, cluster, expected)
        when = either(when, len(self.lanes) > 1 and when_read_singly(element, cluster, expected))
        scattered = self.of(lift(when), scope, "is_scattered")
        return Access(self.pointers.setdefault(name, pointer), tuple(terms), mask, len(fixed), scattered)

    def _fits_alone(self, part: Expr, stride: Expr) -> bool:
        """Whether a part of a subscript, which may lie far outside the tensor, times its stride fits 32 bits."""
        bound, step = bound_of(part, self.placing), magnitude(stride)
        self.positions |= {} if bound is None or step is None else {simplify(bound * step): None}
        return bound is not None and step is not None

    def _with_taps_apart(self, terms: Terms) -> tuple[Terms, Terms]:
        moving, fixed = Terms(), Terms()
        for subscript, stride in terms:
            for tap in sorted(subscript.free & self.taps, key=lambda index: index.name):
                slope, rest = polynomial(subscript).around(tap)
                if not slope.expression().free and tap not in rest.expression().free:
                    fixed.append((simplify(slope.expression() * tap), stride))
                    subscript = rest.expression()
            moving += [(subscript, stride)] * (subscript is not ZERO)
        return moving, fixed

    def _spelled(self, stride: Expr, scope: Scope) -> Expr:
        """A stride in variables. Its sums and products stay one expression."""
        if (
            isinstance(stride, Apply)
            and stride.function in ("add", "sub", "mul")
            and not self.instance.is_argument(stride)
        ):
            return stride.with_children([self._spelled(child, scope) for child in stride.children])
        return self.of(stride, scope)

    def _named_stride(self, tensor: str, stride: Expr, top: Scope) -> Expr:
        """A variable for a stride of many terms, as of `H + 2 * padding`. It fits 32 bits, as its tensor does."""
        if (key := Apply("stride", (stride,), Type.INT)) not in top.known:
            var = self.variable(f"{tensor}_stride", value := self._spelled(stride, top), wide=False)
            top.body.append(Let(var := replace(var, bounds=Interval(0, 2**31 - 1)), value))
            top.known[key] = var
        return top.known[key]

    def _located(self, tensor: str, node: Expr, scope: Scope) -> Expr:
        """The offset of an element of a group, by its number."""
        scope = scope.home(node.free)
        if node not in scope.known:
            function, *more = self.instance.spelled_location(tensor)
            value = Apply(str(function), (*(self.of(arg, scope) for arg in node.children), *more), Type.INT)
            var = self.variable(f"{tensor}_offset", value, wide=False)
            scope.body.append(Let(var, value))
            scope.known[node] = var
        return scope.known[node]


def _fact(node: Expr) -> str:
    return node.name.partition(".")[2] if isinstance(node, Symbol) else ""


def _is_for_the_host(node: Expr) -> bool:
    """The host computes floats of sizes and params, which are so rounded once, and what no kernel can spell."""
    return bool(args_of(node, "bit_length")) or any(each.type == Type.FLOAT for each in postorder(*node.children))
