"""Inlining: an op under a variant becomes stages, which are its reductions, scatters and outputs."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from codegen.algebra.pairs import is_whole_read, with_picks_apart
from codegen.algebra.prefixes import as_recurrence
from codegen.algebra.system import summed
from codegen.ir import facts
from codegen.ir.nodes import (
    TRUE,
    Expr,
    Load,
    Reduce,
    args_of,
    convert,
    ne,
    select,
)
from codegen.ir.op import Definition, Op, needed_for
from codegen.ir.primitives import for_kernels
from codegen.ir.recurrences import in_blocks, recurrences_in, states_of
from codegen.ir.reductions import Lifter, is_product, joins_of_products, names_in, unroll_tiny
from codegen.ir.simplify import simplify
from codegen.ir.walk import (
    find,
    loads_in,
    operands,
    reductions_in,
    rewrite,
    substitute,
    tensors_read,
)
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.analysis.contraction import unmasked
from codegen.schedule.analysis.recomputing import pair_of, streamed_values
from codegen.schedule.inlining.choices import with_sums_over_choices
from codegen.schedule.inlining.keys import with_single_terms, with_sorted_keys
from codegen.schedule.inlining.orders import in_their_readers_order
from codegen.schedule.inlining.picks import with_picks
from codegen.schedule.inlining.reuse import Reuse
from codegen.schedule.inlining.scatters import with_scatters_prepared
from codegen.schedule.inlining.weights import with_stored_weights
from codegen.schedule.labels import structure_hash
from codegen.schedule.tiling import Fusion
from codegen.schedule.variant import Variant

_MOST_RESULTS_READ = 16


@dataclass(frozen=True)
class Stages:
    definitions: tuple[Definition, ...]  # they read inputs and each other, with all else written out
    sources: dict[str, Definition]  # as the formula has them, for comments
    labels: dict[int, str]  # the formula's names for inlined values, by `structure_hash`
    taken: frozenset[str]
    outputs: frozenset[str]  # those that the variant has
    materialised: frozenset[str]  # stored by a kernel of their own, so that no reader computes them again
    weights: tuple[str, ...]  # pairwise values that products read


def _without_scales(definition: Definition, name: Callable[[str], str], op: Op) -> tuple[Definition, Definition] | None:
    """Splits a scaled product into a product of plain reads and its scaling, which spares a copy of a factor."""
    root = definition.value
    if not is_product(root) or (root.where is not TRUE and not op.is_backward):
        return None
    test, scaled = summed(root.body, root.indices, TRUE)
    total = next(node for node in reversed(find(Reduce, scaled)))
    is_plain = all(isinstance(unmasked(each), Load) for each in operands(total.body, "mul"))
    scales = [each.free for each in operands(root.body, "mul") if each.free.isdisjoint(root.indices)]
    grows = any(not any(each <= load.free for load in loads_in(total)) for each in scales)  # the factor that took it
    if total is scaled or total.free != root.free or not (is_plain or grows):
        return None
    raw = Definition(name(f"{definition.name}_raw"), definition.indices, replace(total, where=root.where))
    if root.where is not TRUE:  # a gradient that no term reaches is 0, whatever its scale
        test &= ne(raw.element, 0)
    return raw, replace(definition, value=simplify(select(test, replace_nodes(scaled, {total: raw.element}), 0.0)))


def _before_the_pairs(definitions: Sequence[Definition], names: Set[str]) -> list[Definition]:
    """Moves the named definitions to just before a pass over pairs: the first that all their sources precede.

    They may there join a kernel of their rows, and their readers may still join that pass.
    """
    ordered, waiting = list[Definition](), [each for each in definitions if each.name in names]
    unmade = {each.name for each in definitions}
    for each in (each for each in definitions if each.name not in names):
        if (pair_of(each.value) and not each.loops) or not names.isdisjoint(tensors_read(*each.expressions)):
            while ready := [other for other in reversed(waiting) if unmade.isdisjoint(tensors_read(other.value))]:
                ordered, waiting = [*ordered, *ready], [other for other in waiting if other not in ready]
                unmade -= {other.name for other in ready}
        ordered.append(each)
        unmade.remove(each.name)
    return ordered


@lru_cache(maxsize=256)
def stages_of(op: Op, variant: Variant, form: Fusion = Fusion()) -> Stages:  # noqa: B008
    """The op with the variant's facts put in and its pointwise definitions inlined. `form`'s joins play no part."""
    op = with_single_terms(op)
    op = with_sorted_keys(op) if form.by_sorting else op
    op = with_sums_over_choices(op) if form.by_choices else op
    op = with_picks_apart(op) if form.recomputes else op
    op, weights = with_stored_weights(op) if form.in_chunks else (op, [])
    outputs = [tensor.name for tensor in op.outputs if tensor.name in variant.dtypes]
    lifter = Lifter(names_in(op))
    sources = list(with_scatters_prepared(op, variant, outputs, lifter.names))
    rounded = {d.name for d in sources if d.name in outputs and not (op.tensors[d.name].saved or d.scatters)}
    lifter.add_all(sources, rounded)
    inliner = _Inliner(op, variant, lifter, outputs, rounded, form.recomputes)
    for source in lifter.definitions:
        inliner.add(source)
    return Stages(
        inliner.ordered(),
        {each.name: each for each in lifter.definitions},
        inliner.labels,
        frozenset(lifter.names.taken),
        frozenset(outputs),
        frozenset(inliner.materialised),
        tuple(weights),
    )


class _Inliner:
    """Takes lifted definitions in order. Each is inlined into its readers, or kept as a stage, or both."""

    def __init__(
        self, op: Op, variant: Variant, lifter: Lifter, outputs: Sequence[str], rounded: Set[str], recomputes: bool
    ) -> None:
        self.op, self.variant, self.names, self.outputs = op, variant, lifter.names, outputs
        self.inputs = {tensor.name: tensor for tensor in op.inputs}
        self.recomputed = op.pairwise if recomputes else frozenset()
        self.reuse = Reuse(lifter.definitions, op)
        self.streamed = streamed_values(lifter.definitions, self.recomputed) - set(outputs)
        self.never_inlined = {state.name for block in recurrences_in(lifter.definitions) for state in states_of(block)}
        self.never_inlined |= joins_of_products(lifter.definitions).keys() - rounded - op.pairwise
        self.kept: list[Definition] = []
        self.inlined: dict[str, Definition] = {}
        self.pairwise: dict[str, Definition] = {}  # inlined too, but stored for a reader that does not take whole tiles
        self.materialised: set[str] = set()
        self.labels: dict[int, str] = {}

    def add(self, source: Definition) -> None:
        name, stage = source.name, source.map(partial(self._specialised, reader=source))
        if steps := as_recurrence(stage, self.names.take):
            self.kept += steps
            return
        if name in self.recomputed and pair_of(stage.value):
            self.pairwise[name] = stage
        if not (name in self.op.pairwise or source.loops) and (
            unscaled := _without_scales(stage, self.names.take, self.op)
        ):
            self.kept.append(unscaled[0])
            stage = unscaled[1]
        is_stored = (
            bool(source.is_stored or source.scatters or reductions_in(stage.value)) or name in self.never_inlined
        )
        # Inlining every step of a long iteration into the next would make the work quadratic.
        is_long = len(tensors_read(stage.value) - self.inputs.keys()) > _MOST_RESULTS_READ
        may_be_stored = name not in self.outputs and not source.loops
        if may_be_stored and (is_long or (not is_stored and self.reuse.is_too_dear(stage))):
            self.materialised.add(name)
            is_stored = True
        if not is_stored:
            self.inlined[name] = stage
        if is_stored or name in self.outputs or name in self.streamed:
            self.kept.append(stage)

    def ordered(self) -> tuple[Definition, ...]:
        """Pointwise outputs go last, larger ones first. Nothing reads them, and by then they can join any kernel."""
        last = self.inlined.keys() - self.streamed
        needed = needed_for(self.outputs, in_blocks(self.kept))
        needed = in_their_readers_order(needed, self.op)
        stages = with_picks(_before_the_pairs(needed, self.streamed & self.inlined.keys()), self.names.take)
        return tuple(sorted(stages, key=lambda each: (1, -len(each.indices)) if each.name in last else (0, 0)))

    def _specialised(self, expr: Expr, reader: Definition) -> Expr:
        spelled = self.variant.assume(rewrite(expr, lambda node: for_kernels(unroll_tiny(node))))
        return simplify(rewrite(simplify(spelled), partial(self._expanded, reader=reader)))

    def _expanded(self, node: Expr, reader: Definition) -> Expr:
        if self.variant.real == "float32" and args_of(node, "to_float32"):
            return node.children[0]
        if not isinstance(node, Load):
            return node
        if node.tensor in self.streamed and {reader.name, *tensors_read(reader.value)} & self.op.pairwise:
            return node
        if known := self.inlined.get(node.tensor) or (None if reader.scatters else self._if_read_whole(node)):
            value = simplify(substitute(known.value, dict(zip(known.indices, node.subscripts, strict=True))))
            self.labels.setdefault(structure_hash(value), known.name)
            return value
        return self._or_its_default(node)

    def _if_read_whole(self, load: Load) -> Definition | None:
        source = self.pairwise.get(load.tensor)
        return source if source and (sides := pair_of(source.value)) and is_whole_read(load, source, sides) else None

    def _or_its_default(self, load: Load) -> Expr:
        """An optional input that the call leaves out reads as its default."""
        tensor = self.inputs.get(load.tensor)
        if tensor is None or tensor.default is None:
            return load
        default = convert(tensor.default, tensor.type)
        if tensor.name in self.variant.optional:
            return select(facts.present(tensor.name), load, default)
        return load if tensor.name in self.variant.dtypes else default
