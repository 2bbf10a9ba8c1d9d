"""What products need before fusion: their computed factors become stages, and those that meet are paired."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from codegen.ir import facts
from codegen.ir.nodes import Apply, Expr, Index, Load, Reduce, Type, lift, select
from codegen.ir.op import Definition, needed_for
from codegen.ir.walk import Names, find, is_plain, loads_in, numbered, reductions_in, substitute, tensors_read
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.analysis.access import stride_ranks
from codegen.schedule.analysis.contraction import (
    Factors,
    ends_in_vectors,
    factors_of,
    gradients_in,
    skips_tiles,
    unmasked,
    when_on_tensor_cores,
)
from codegen.schedule.analysis.operands import operands_of
from codegen.schedule.inlining.stages import Stages
from codegen.schedule.late import is_late
from codegen.schedule.memory import Memory, Operands, Temporary


class Prepared(NamedTuple):
    definitions: tuple[Definition, ...]
    factors: Mapping[str, Temporary]  # the new stages
    partners: Mapping[tuple[str, str], tuple[Index, ...]]  # of two products, the first's axis for each of the second's


def prepared(stages: Stages, memory: Memory) -> Prepared:
    """The stages, with a new one for each computed factor, and the products that may share a kernel.

    A factor is read once for each tile, so it is stored. As a stage, it can join the kernel that has its sources.
    """
    variant = memory.variant
    if stages.weights or not variant.may_use_tensor_cores:
        return Prepared(stages.definitions, {}, {})
    temporaries = {
        each.name: memory.temporary(each.shape) for each in stages.definitions if each.name not in stages.outputs
    }
    storer = _Storer(replace(memory, buffers=temporaries), Names(stages.taken))
    for stage in stages.definitions:
        storer.add(stage)
    definitions = [*storer.stages.values()]
    # A product that is stored anyway does better alone, with a tile twice as wide.
    passing = {name: factors for name, factors in storer.products.items() if name not in stages.outputs}
    partners = dict(_meetings(definitions, passing)) if variant.free_layouts else {}
    return Prepared(_in_order(definitions, storer.buffers, partners), storer.buffers, partners)


class _Storer:
    def __init__(self, memory: Memory, names: Names) -> None:
        self.memory, self.names = memory, names
        self.stages: dict[str, Definition] = {}
        self.products: dict[str, Factors] = {}
        self.buffers: dict[str, Temporary] = {}
        self.known: dict[tuple[Expr, Operands], str] = {}

    def add(self, stage: Definition) -> None:
        root = stage.value
        is_whole = root.free == set(stage.indices) and not (stage.loops or stage.scatters)
        factors = factors_of(root, stage.indices, gradients_in(self.memory)) if is_whole else None
        if factors and isinstance(root, Reduce) and not (skips_tiles(root) or find(Reduce, *factors) or _divides(root)):
            types = operands_of(factors, self.memory)
            dtype, when = types.dtype, when_on_tensor_cores(factors, stage.indices, root.indices, self.memory)
            if is_late(when):
                dtype = select(when, facts.named_dtype(dtype) if isinstance(dtype, str) else lift(dtype), facts.REAL)
            axes = (*stage.indices, *root.indices)
            stored = Factors(*(self._stored(side, axes, Temporary((), dtype, operands=types)) for side in factors))
            self.products[stage.name] = stored
            if stored != factors:
                stage = replace(stage, value=Reduce("sum", root.indices, stored.left * stored.right))
        self.stages[stage.name] = stage

    def _stored(self, factor: Expr, axes: Sequence[Index], like: Temporary) -> Expr:
        """A read of the stored factor, or the factor itself if a stage would have to transpose its sources."""
        memory, loads = self.memory, sorted(loads_in(factor), key=lambda load: -len(load.free))
        if isinstance(read := unmasked(factor), Load) and not is_plain(read):
            return replace_nodes(factor, {read: self._under_a_window(read, like)})
        is_ready = isinstance(factor, Load) and (like.dtype == "float32" or factor.tensor not in self.stages)
        if is_ready or not loads or loads[0].free != factor.free or not all(map(is_plain, loads)):
            return factor
        ranks = stride_ranks(loads, memory)
        indices = tuple(sorted((i for i in axes if i in factor.free), key=lambda i: -ranks.get(i, math.inf)))
        if not ends_in_vectors(indices, memory) or (memory.variant.is_late and memory.op.layouts):
            return factor
        assert like.operands
        if (key := (substitute(factor, numbered(indices)), like.operands)) not in self.known:
            self.known[key] = name = self.names.take("factor_packed")
            self.stages[name] = Definition(name, indices, factor)
            self.buffers[name] = replace(like, shape=self.stages[name].shape)
        return Load(self.known[key], indices, Type.FLOAT)

    def _under_a_window(self, read: Load, like: Temporary) -> Expr:
        """The read, from a rounded copy of the whole stage, if the window leaves that copy's vectors whole."""
        source = self.stages.get(read.tensor)
        copy = source and self._stored(source.element, source.indices, like)
        if not (source and isinstance(copy, Load)):
            return read
        moved = substitute(copy, dict(zip(source.indices, read.subscripts, strict=True)))
        return moved if isinstance(moved.children[-1], Index) else read


def _divides(node: Reduce) -> bool:
    """Whether the sum divides an index. `reindex` may then give it other factors."""
    return any(each.function in ("floordiv", "mod") and each.free for each in find(Apply, node))


def _meetings(
    stages: Sequence[Definition], products: Mapping[str, Factors]
) -> Iterator[tuple[tuple[str, str], tuple[Index, ...]]]:
    """Products of which a pointwise stage reads the same elements, and whose tiles have the same sides."""
    known = {each.name: each for each in stages}
    for reader in (each for each in stages if not reductions_in(each.value)):
        reads = [load for load in find(Load, *reader.expressions) if load.tensor in products]
        for a, b in combinations(sorted(reads, key=lambda load: [*known].index(load.tensor)), 2):
            first, second = known[a.tensor], known[b.tensor]
            places = dict(zip(a.subscripts, first.indices, strict=True))
            is_one_to_one = places.keys() == set(b.subscripts) and len(places) == len(a.subscripts) == len(b.subscripts)
            if first is second or not is_one_to_one:
                continue
            axes = {index: places[at] for index, at in zip(second.indices, b.subscripts, strict=True)}
            sides = {frozenset(map(axes.__getitem__, side)) for side in products[b.tensor].own(second.indices)}
            is_alike = sides == set(map(frozenset, products[a.tensor].own(first.indices)))
            if is_alike and all(mine.extent is theirs.extent for mine, theirs in axes.items()):
                yield (a.tensor, b.tensor), tuple(axes.values())


def _in_order(
    stages: Sequence[Definition], factors: Mapping[str, Temporary], partners: Mapping[tuple[str, str], object]
) -> tuple[Definition, ...]:
    """Moves stages forward: before a factor the sums that it can join, and before a product its partner's reads."""
    known, ordered = {each.name: each for each in stages}, dict[str, Definition]()
    for stage in stages:
        wishes = [name for a, b in partners if a == stage.name for name in sorted(tensors_read(known[b].value))]
        if stage.name in factors:
            sources = {load.tensor for load in loads_in(stage.value) if load.free == set(stage.indices)}
            wishes = [each.name for each in stages if _only_reduces(each, sources)]
        for wish in (name for name in wishes if name in known):
            early = [each for each in needed_for([wish], stages) if each.name not in ordered]
            if stage not in early and not any(each.loops for each in early):
                ordered |= {each.name: each for each in early}
        ordered.setdefault(stage.name, stage)
    return tuple(ordered.values())


def _only_reduces(stage: Definition, sources: set[str]) -> bool:
    root = stage.value
    return isinstance(root, Reduce) and any(
        load.tensor in sources and load.free == root.body.free for load in loads_in(root)
    )
