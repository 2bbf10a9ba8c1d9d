"""What a kernel may assume about a call, and the guards that test those assumptions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from codegen.ir import facts
from codegen.ir.dtypes import ALL_FLOATS, ITEM_SIZES
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import ONE, TRUE, ZERO, Apply, Const, Constant, Expr, Reduce, Symbol, Type, args_of, eq, lift
from codegen.ir.op import Op, Tensor, expressions_of
from codegen.ir.reductions import multiplies_matrices
from codegen.ir.simplify import simplify
from codegen.ir.walk import bind_symbols, conjuncts, find, product, rewrite
from codegen.ir.walk import replace as replace_nodes

# A call's numbers by symbol name: sizes, params and all that `ir/facts.py` names.
Values: TypeAlias = Mapping[str, Any]

VECTOR_BYTES = 16
NARROW_SIZE = 2**30  # leaves room in 32 bits for a tile's overhang and for the sum of two indices
NARROW_SPAN = 2**31 - 1
_MOST_SWITCHES, _LONGEST_RUN = 3, 1024


@dataclass(frozen=True)
class Variant:
    dtypes: Mapping[str, str | None]  # of the tensors that may be present; None: known at run time
    real: str | None  # the type of the arithmetic; None: known at run time
    optional: frozenset[str] = frozenset()  # tensors whose presence is known at run time
    static: Mapping[str, int] = field(default_factory=dict)
    ranks: Mapping[str, int] = field(default_factory=dict)  # parts of each group; left out: known at run time
    strides: Mapping[str, Expr] = field(default_factory=dict)  # by fact name; left out: any
    lanes: int = 1  # elements in the longest vector
    multiples: Mapping[Symbol, int] = field(default_factory=dict)  # sizes and strides, and what part of `lanes` divides
    aligned: frozenset[str] = frozenset()  # tensors that start on 16 bytes
    narrow: bool | None = False  # positions and offsets fit 32 bits; None: known when a kernel is compiled
    constants: Mapping[str, int] = field(default_factory=dict)  # likewise, with their typical values
    tensor_cores: bool = True
    free_layouts: bool = True  # each of a kernel's values may lie on the threads in its own way, as in Triton
    tallies: bool = False  # a program can add to shared memory first, and to a scatter's target once
    alternatives: bool = True  # a late variant may have a second kernel, for merged axes or for factors as they are
    switches: Mapping[Expr, bool] = field(default_factory=dict)  # tests of params, and how they come out

    @property
    def may_use_tensor_cores(self) -> bool:
        """Float64 never does. A variant that leaves the type open has to be a late one, whose plan tests it."""
        return self.tensor_cores and self.real != "float64" and bool(self.real or self.is_late)

    @property
    def is_late(self) -> bool:
        """Whether it is a generated file's. Its ranks, strides and alignment then only shape kernels that take any."""
        return self.narrow is None

    def __hash__(self) -> int:
        return hash((tuple(self.dtypes.items()), tuple(self.static.items()), tuple(self.strides.items())))

    def assume(self, expr: Expr) -> Expr:
        """The expression with everything that this variant knows put into its symbols."""
        if expr not in self._assumed:
            known = replace_nodes(expr, {test: lift(holds) for test, holds in self.switches.items()})
            self._assumed[expr] = rewrite(known, lambda node: self._symbol(node) if isinstance(node, Symbol) else node)
        return self._assumed[expr]

    @cached_property
    def _assumed(self) -> dict[Expr, Expr]:
        return {}

    def _symbol(self, symbol: Symbol) -> Expr:
        if symbol.name in self.static:
            return Const(self.static[symbol.name])
        if symbol.name in self.strides:
            return self.assume(self.strides[symbol.name])
        if symbol.type != Type.INT:
            return symbol
        if symbol.name in self.constants:
            return Constant(symbol.name, symbol.type, symbol.least, symbol.most, 1, self.constants[symbol.name])
        step = max((step for known, step in self.multiples.items() if known.name == symbol.name), default=1)
        most = min(symbol.most, NARROW_SIZE) if self.narrow and symbol.least >= 0 else symbol.most
        return replace(symbol, step=math.lcm(step, symbol.step), most=most)

    def parts(self, op: Op, tensor: Tensor) -> Iterator[tuple[Expr, Symbol]]:
        """The extent and the stride of each axis, with a group of known rank in its parts."""
        for axis, extent in enumerate(tensor.shape):
            group = op.group_of(extent)
            if group is None:
                yield extent, facts.stride(tensor.name, axis)
            else:
                rank = self.ranks[group]
                for part in range(rank):
                    yield extent if rank == 1 else facts.group_size(group, part), facts.group_stride(tensor.name, part)


def general_variant(op: Op) -> Variant:
    """The variant that serves every legal call."""
    return with_any_presence(
        op, Variant({name: t.dtype if t.dtype in ITEM_SIZES else None for name, t in op.tensors.items()}, None)
    )


def with_any_presence(op: Op, variant: Variant) -> Variant:
    """Leaves it to the call which of the variant's optional tensors are there."""
    gradients = [tensor for tensor in op.outputs if tensor.like and len(op.outputs) > 1]
    optional = [tensor for tensor in op.inputs if tensor.default is not None] + gradients
    return replace(variant, optional=frozenset(tensor.name for tensor in optional if tensor.name in variant.dtypes))


def variant_of(op: Op, values: Values) -> Variant:
    """All that is worth assuming about one call. Its batch size is not part of that."""
    tensors = [tensor for tensor in op.tensors.values() if values[facts.present(tensor.name).name]]
    dtypes = {tensor.name: values[facts.dtype(tensor.name).name] for tensor in tensors}
    item_sizes = [max(ITEM_SIZES[dtype], 2) for dtype in dtypes.values() if dtype in ALL_FLOATS]
    variant = Variant(
        dtypes,
        real=op.real(dtypes),
        static={name: values[name] for name in static_names(op)},
        ranks={group: values[facts.group_rank(group).name] for group in sorted(op.groups)},
        lanes=VECTOR_BYTES // min(item_sizes, default=4),
        aligned=frozenset(name for name in dtypes if values[facts.address(name).name] % VECTOR_BYTES == 0),
        switches={test: bool(evaluate(test, values)) for test in switches_of(op)},
    )
    strides: dict[str, Expr] = {}
    candidates: set[Symbol] = set()
    for tensor in tensors:
        known, worth_aligning = _stride_classes(list(variant.parts(op, tensor)), values)
        strides.update(known)
        candidates.update(worth_aligning)
    candidates.update(_lengths_of_products(op))
    steps = {s: math.gcd(values[s.name], variant.lanes) for s in sorted(candidates, key=lambda each: each.name)}
    for size, run in _runs_in_shapes(op):
        if (length := evaluate(run, values)) in range(2, _LONGEST_RUN + 1) and values[size.name] % length == 0:
            steps[size] = math.lcm(steps.get(size, 1), length)
    multiples = {s: step for s, step in steps.items() if step > 1 and s.name not in variant.static}
    variant = replace(variant, strides=strides, multiples=multiples)
    return replace(variant, narrow=all(evaluate(guard, values) for guard in _narrow_guards(op, variant)))


@lru_cache(maxsize=256)
def _lengths_of_products(op: Op) -> list[Symbol]:
    """The sizes that products sum along. A factor may be copied so that its vectors run that way."""
    products = filter(multiplies_matrices, find(Reduce, *expressions_of(op.definitions)))
    extents = [node.indices[0].extent for node in products if len(node.indices) == 1]
    return [each for each in extents if isinstance(each, Symbol) and each.name not in op.groups]


@lru_cache(maxsize=256)
def _runs_in_shapes(op: Op) -> list[tuple[Symbol, Symbol]]:
    """Each last axis `size // run` with a static run. Whole runs make whole vectors of a packed tensor's rows."""
    parts = (args_of(each, "floordiv") for tensor in op.inputs for each in tensor.shape[-1:])
    return [
        (each[0], each[1])
        for each in parts
        if each and isinstance(each[0], Symbol) and isinstance(each[1], Symbol) and each[1].name in op.static
    ]


@lru_cache(maxsize=256)
def switches_of(op: Op) -> list[Expr]:
    """Tests of float params, such as `cap > 0`, that choose a formula for each result of a matrix product.

    A kernel would compute both, in time that tensor cores cannot hide. Few are taken, as each doubles the variants.
    """
    formulas = expressions_of(op.definitions)
    if not any(map(multiplies_matrices, find(Reduce, *formulas))):
        return []
    tests = [node.args[0] for node in find(Apply, *formulas) if node.function == "select" and len(node.free) > 1]
    atoms = [(args_of(each, "not") or (each,))[0] for test in tests for each in conjuncts(test) if each.on_host]
    of_floats = [each for each in atoms if any(symbol.type == Type.FLOAT for symbol in find(Symbol, each))]
    return list(dict.fromkeys(of_floats))[:_MOST_SWITCHES]


def without_autocast(op: Op, dtypes: Mapping[str, str | None]) -> dict[str, str | None]:
    """The dtypes that the tensors would have if `autocast` had not widened the `float` outputs and their gradients."""
    floats = [tensor for tensor in op.tensors.values() if tensor.dtype == "float" and tensor.name in dtypes]
    inputs = [tensor.name for tensor in floats if tensor in op.inputs and not tensor.upstream]
    widened = [tensor.name for tensor in floats if tensor.name not in (*inputs, *op.inplace)]
    return {name: dtypes[inputs[0]] if inputs and name in widened else dtype for name, dtype in dtypes.items()}


def static_names(op: Op) -> list[str]:
    """What a variant compiles in: the `static` sizes and params, dtype codes, and the sizes that follow from those."""
    names = [*sorted(op.static - op.groups), *(symbol.name for symbol in op.dtype_codes)]
    for check in op.derived_sizes:
        if all(symbol.name in names for symbol in find(Symbol, check.value)):
            names.append(check.symbol.name)
    return names


def _stride_classes(parts: list[tuple[Expr, Symbol]], values: Values) -> tuple[dict[str, Expr], list[Symbol]]:
    """Strides that are 0 or a product of sizes, and the symbols that decide whether rows start on a vector."""
    known: dict[str, Expr] = {}
    inner: list[Expr] = []
    pending = parts[::-1]
    # An axis of one element fits anywhere. It stays next to its declared neighbour, and the first axis goes last.
    while pending:
        reach = evaluate(product(inner), values)
        single = [part for part in pending if evaluate(part[0], values) <= 1]
        exact = [part for part in pending if part not in single and values[part[1].name] == reach]
        last_declared = single[:1] if single and single[0] == pending[0] and len(single) == len(pending) else []
        fitting = last_declared or exact or single
        if not fitting:
            break
        extent, stride = fitting[0]
        known[stride.name] = product(reversed(inner))
        inner.append(extent)
        pending = [part for part in pending if part[1] is not stride]
    known.update({stride.name: ZERO for _, stride in pending if values[stride.name] == 0})
    loose = [stride for _, stride in pending if stride.name not in known]
    has_rows = len(parts) > 1 and bool(inner)
    return known, [*loose, *find(Symbol, inner[0])] if has_rows else []


def _narrow_guards(op: Op, variant: Variant) -> list[Expr]:
    extents = [e for tensor in op.tensors.values() for e in tensor.shape]
    formulas = expressions_of(op.definitions)
    sizes = [s for s in find(Symbol, *extents, *formulas) if s.least >= 0 and s.name not in variant.static]
    spans = [_if_present(variant, name, facts.span(name) < NARROW_SPAN) for name in variant.dtypes]
    return [*(size <= NARROW_SIZE for size in sizes), *spans]


def _if_present(variant: Variant, tensor: str, condition: Expr) -> Expr:
    return ~facts.present(tensor) | condition if tensor in variant.optional else condition


def guards(op: Op, variant: Variant) -> list[Expr]:
    """With the dtypes, the conditions under which a call has this variant's properties. Ranks come first."""
    if variant.is_late:
        return []
    symbols = {s.name: s for s in find(Symbol, *(c.symbol for c in op.derived_sizes))}
    found = [eq(facts.group_rank(group), rank) for group, rank in variant.ranks.items()]
    found += [
        eq(Symbol(name), value) for name, value in variant.static.items() if name not in symbols or name in op.static
    ]
    found += [test if holds else ~test for test, holds in variant.switches.items()]
    for tensor in op.tensors.values():
        if tensor.name not in variant.dtypes:
            found.append(~facts.present(tensor.name))
            continue
        if tensor.default is not None and tensor.name not in variant.optional:
            found.append(facts.present(tensor.name))
        conditions = [eq(facts.address(tensor.name) % VECTOR_BYTES, 0)] if tensor.name in variant.aligned else []
        for extent, stride in variant.parts(op, tensor) if variant.strides or variant.multiples else ():
            if stride.name in variant.strides:
                conditions.append(eq(stride, variant.strides[stride.name]) | (extent <= ONE))
            elif stride in variant.multiples:
                conditions.append(eq(stride % variant.multiples[stride], 0))
        found += [_if_present(variant, tensor.name, simplify(bind_symbols(c, variant.static))) for c in conditions]
    sizes = sorted(
        (symbol for symbol in variant.multiples if symbol.least >= 0 or "." not in symbol.name), key=lambda s: s.name
    )
    found += [eq(size % variant.multiples[size], 0) for size in sizes]
    found += _narrow_guards(op, variant) if variant.narrow else []
    return [guard for guard in found if simplify(guard) is not TRUE]
