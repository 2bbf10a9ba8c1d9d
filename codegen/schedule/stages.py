"""An op under a variant, cut down to what may have to be stored: reductions, scatters and outputs."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from operator import or_
from typing import TypeGuard

from codegen.algebra.gather import gather
from codegen.algebra.pairs import is_whole_read, with_picks_apart
from codegen.algebra.prefixes import as_recurrence
from codegen.algebra.system import summed
from codegen.ir import facts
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
    convert,
    maximum,
    minimum,
    select,
)
from codegen.ir.op import Definition, Op, expressions_of, needed_for, written_out
from codegen.ir.primitives import for_kernels
from codegen.ir.ranges import interval
from codegen.ir.recurrences import in_blocks, recurrences_in, states_of
from codegen.ir.reductions import Lifter, is_tiny, joins_of_products, multiplies_matrices, names_in, unroll_tiny
from codegen.ir.simplify import simplify
from codegen.ir.walk import (
    all_of,
    find,
    fresh,
    operands,
    per_node,
    product,
    reductions_in,
    rewrite,
    substitute,
    tensors_read,
)
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule import instructions
from codegen.schedule.choices import with_sums_over_choices
from codegen.schedule.chunks import with_stored_weights
from codegen.schedule.late import is_constant, typical
from codegen.schedule.recomputing import pair_of, streamed_values
from codegen.schedule.recurrences import with_picks
from codegen.schedule.tiling import Fusion
from codegen.schedule.variant import Variant

_MOST_RESULTS_READ = 16
_MOST_TAPS = 256
_COPIED_ELEMENTS, _MOST_COPIES, _RUN = 2**17, 256, 512
_MOST_STENCIL_READS = 24  # of one stencil written out at each tap of the next
_MOST_REPEATED = 80  # instructions for each tap of a window; writing a value and reading it back takes as long
_MOST_BROADCAST = 150  # instructions for a value that each thread along some other axis would compute again


@dataclass(frozen=True)
class Stages:
    definitions: tuple[Definition, ...]  # they read inputs and each other, with all else written out
    sources: dict[str, Definition]  # as the formula has them, for comments
    labels: dict[int, str]  # the formula's names for inlined values, by `outline`
    taken: frozenset[str]
    outputs: frozenset[str]  # those that the variant has
    checkpoints: frozenset[str]  # stored by a kernel of their own, so that no reader computes them again
    weights: tuple[str, ...]  # pairwise values that products read


@per_node
def outline(node: Expr) -> int:
    """A digest that survives the renaming and the merging of indices."""
    if isinstance(node, Index) or node is ZERO:
        return 0
    if not node.children:
        return node.digest
    parts = node.children[len(node.indices) :] if isinstance(node, Reduce) else node.children
    head = node.function if isinstance(node, Apply) else node.tensor if isinstance(node, Load) else "reduce"
    return zlib.crc32(repr((head, [outline(child) for child in parts])).encode())


def _written_out(node: Expr) -> Expr:
    return for_kernels(unroll_tiny(node))


def _instructions(definition: Definition) -> int:
    own = (node for node in find(Apply, definition.value) if node.free == set(definition.indices))
    return instructions.of_special_functions(own)


def _read_along_other_axes(definitions: Sequence[Definition]) -> set[str]:
    """The tensors of which one element serves a whole long axis."""
    found = set()
    for each in definitions:
        for root in (each.value, *find(Reduce, each.value)):
            axes = {*root.free, *root.indices} if isinstance(root, Reduce) else root.free
            found |= {load.tensor for load in find(Load, root) if not all(map(is_tiny, axes - load.free))}
    return found


def _mixes_shapes(definition: Definition) -> bool:
    """Whether it reads whole tensors at different places, so that none has the shape for a copy of it as a factor."""
    whole = [load for load in find(Load, definition.value) if load.free == set(definition.indices)]
    return len({load.tensor for load in whole}) > 1 and len({load.subscripts for load in whole}) > 1


def _taps(*exprs: Expr) -> Counter[str]:
    """At how many places each tensor is read. The items along a tiny axis count as one."""
    loads = find(Load, *(rewrite(expr, unroll_tiny) for expr in exprs))
    places = {(load.tensor, *(each for each in load.subscripts if each.free)): load.tensor for load in loads}
    return Counter(places.values())


def _is_a_product(value: Expr) -> TypeGuard[Reduce]:
    return isinstance(value, Reduce) and value.kind == "sum" and multiplies_matrices(value)


def _takes_atomics(output: str, op: Op, variant: Variant) -> bool:
    """Whether a scatter can add straight into the output: it is as wide as the arithmetic, and there if it is read."""
    may_be_missed = output in variant.optional and output in tensors_read(*expressions_of(op.definitions))
    is_wide = variant.real is not None and variant.dtypes[output] in (variant.real, "int64")
    return is_wide and not may_be_missed and output not in op.inplace


def _with_gathers(definition: Definition, variant: Variant, sums: Mapping[str, Definition]) -> Definition:
    """A scatter over a short window, as in a transposed convolution, needs no atomics once its sizes are known."""
    known = definition.map(lambda expr: simplify(variant.assume(expr)))
    if tensors_read(*(subscript for scatter in known.scatters for subscript in scatter.subscripts)):
        return definition
    terms = [gather(scatter, known.indices) for scatter in known.scatters]
    gathered = [term for term in terms if term is not None]
    taps = [product(index.extent for index in node.indices) for node in find(Reduce, *gathered)]
    is_short = all(is_constant(each) and interval(typical(each)).hi <= _MOST_TAPS for each in taps)
    if len(gathered) < len(terms) or not is_short:
        return definition

    def as_one_sum(node: Expr) -> Expr:
        """Of each tap's sum. Stored, those would take as many times the result's memory as there are taps."""
        if not (isinstance(node, Reduce) and isinstance(node.body, Load) and node.body.tensor in sums):
            return node
        inner = written_out(node.body, sums)
        assert isinstance(inner, Reduce)
        return Reduce("sum", (*node.indices, *inner.indices), inner.body, all_of([node.where, inner.where]))

    return replace(known, value=simplify(rewrite(sum(gathered, known.value), as_one_sum)), scatters=())


def _has_a_small_target(definition: Definition, op: Op) -> bool:
    """Whether data picks among places whose number does not grow with any input, as the bins of a histogram."""
    sizes = {symbol.name for tensor in op.inputs if not tensor.upstream for symbol in find(Symbol, *tensor.shape)}
    sizes |= {size.symbol.name for size in op.derived_sizes}
    is_picked = all(s.indices and tensors_read(*s.subscripts) and not s.distinct for s in definition.scatters)
    return (
        bool(definition.scatters)
        and is_picked
        and sizes.isdisjoint(symbol.name for symbol in find(Symbol, *definition.shape))
    )


def _with_copies(definition: Definition, name: str) -> tuple[Definition, Definition]:
    """Atomics on one address wait for each other, so each run of elements adds to one of many copies of the target."""
    count = minimum(maximum(Const(_COPIED_ELEMENTS) // maximum(product(definition.shape), 1), 1), _MOST_COPIES)
    copy = Index(fresh("copy", {index.name for index in definition.indices}), simplify(count))
    scatters = tuple(
        replace(each, subscripts=(sum(each.indices[:-1], each.indices[-1] // _RUN) % copy.extent, *each.subscripts))
        for each in definition.scatters
    )
    copies = Definition(name, (copy, *definition.indices), convert(0, definition.value.type), scatters)
    return copies, replace(definition, value=definition.value + Reduce("sum", (copy,), copies.element), scatters=())


def _without_scales(definition: Definition, name: Callable[[str], str]) -> tuple[Definition, Definition] | None:
    """A product of plain reads, and its scaling. Inside the sum, a scale would cost a copy of one of them."""
    root = definition.value
    if not _is_a_product(root) or root.where is not TRUE:
        return None
    test, scaled = summed(root.body, root.indices, TRUE)
    total = next(node for node in reversed(find(Reduce, scaled)))
    if total is scaled or total.free != root.free or not all(isinstance(e, Load) for e in operands(total.body, "mul")):
        return None
    raw = Definition(name(f"{definition.name}_raw"), definition.indices, total)
    return raw, replace(definition, value=simplify(select(test, replace_nodes(scaled, {total: raw.element}), 0.0)))


def _if_read_whole(load: Load, pairwise: dict[str, Definition]) -> Definition | None:
    source = pairwise.get(load.tensor)
    return source if source and (sides := pair_of(source.value)) and is_whole_read(load, source, sides) else None


def _as_late_as_can_be(definitions: Sequence[Definition], names: Set[str]) -> list[Definition]:
    """There they may join the kernel of another value of their rows."""
    ordered, waiting = list[Definition](), list[Definition]()
    for each in definitions:
        if tensors_read(*each.expressions) & {other.name for other in waiting}:
            ordered, waiting = [*ordered, *reversed(waiting)], []
        (waiting if each.name in names else ordered).append(each)
    return ordered


@lru_cache(maxsize=256)
def stages_of(op: Op, variant: Variant, form: Fusion = Fusion()) -> Stages:  # noqa: B008
    """The joins that `form` allows make no difference."""
    recomputes = form.recomputes
    op = with_sums_over_choices(op) if form.by_choices else op
    outputs = [tensor.name for tensor in op.outputs if tensor.name in variant.dtypes]
    op = with_picks_apart(op) if recomputes else op
    op, weights = with_stored_weights(op) if form.in_chunks else (op, [])
    lifter = Lifter(names_in(op))
    sources, rounded = list[Definition](), set[str]()
    sums = {d.name: d for d in op.definitions if _is_a_product(d.value) and d.name not in outputs and not d.loops}
    for definition in needed_for(outputs, op.definitions):
        if definition.scatters and definition.value.type == Type.FLOAT:
            definition = _with_gathers(definition, variant, sums)
        is_tallied = variant.tallies and all(each.is_picked for each in definition.scatters)
        if not is_tallied and _has_a_small_target(definition, op) and definition.name not in op.inplace:
            copies, definition = _with_copies(definition, lifter.name(f"{definition.name}_copies"))
            sources.append(copies)
        if definition.scatters and definition.name in outputs and not _takes_atomics(definition.name, op, variant):
            total = replace(definition, name=lifter.name(f"{definition.name}_total"))
            sources.append(total)
            definition = Definition(definition.name, definition.indices, total.element)
        if definition.name in outputs and not (op.tensors[definition.name].saved or definition.scatters):
            rounded.add(definition.name)
        sources.append(definition)
    lifter.add_all(sources, rounded)
    states = {each.name for block in recurrences_in(lifter.definitions) for each in states_of(block)}

    inlined: dict[str, Definition] = {}
    pairwise: dict[str, Definition] = {}  # inlined too, but stored for a reader that does not take whole tiles
    labels: dict[int, str] = {}
    inputs = {tensor.name: tensor for tensor in op.inputs}

    streamed = streamed_values(lifter.definitions, op.pairwise if recomputes else ()) - set(outputs)

    def expand(node: Expr, reader: Definition) -> Expr:
        if variant.real == "float32" and args_of(node, "to_float32"):
            return node.children[0]
        if not isinstance(node, Load):
            return node
        if node.tensor in streamed and (reader.name in op.pairwise or tensors_read(reader.value) & op.pairwise):
            return node
        if known := inlined.get(node.tensor) or (None if reader.scatters else _if_read_whole(node, pairwise)):
            value = simplify(substitute(known.value, dict(zip(known.indices, node.subscripts, strict=True))))
            labels.setdefault(outline(value), known.name)
            return value
        tensor = inputs.get(node.tensor)
        if tensor is None or tensor.default is None:
            return node
        default = convert(tensor.default, tensor.type)
        if tensor.name in variant.optional:
            return select(facts.present(tensor.name), node, default)
        return node if tensor.name in variant.dtypes else default

    def specialise(expr: Expr, reader: Definition) -> Expr:
        return simplify(rewrite(simplify(variant.assume(rewrite(expr, _written_out))), partial(expand, reader=reader)))

    kept, checkpoints = [], set()
    reads = find(Load, *expressions_of(lifter.definitions))
    in_windows = {load.tensor for load in reads if len(load.free) > len(load.subscripts)}
    products = [node for node in find(Reduce, *expressions_of(lifter.definitions)) if multiplies_matrices(node)]
    slid_over = {load.tensor for load in find(Load, *products) if len(load.free) > len(load.subscripts)}
    broadcast = _read_along_other_axes(lifter.definitions) - set(op.pairwise)
    joins = joins_of_products(lifter.definitions).keys() - rounded - op.pairwise
    taps = reduce(or_, (_taps(*each.expressions) for each in lifter.definitions), Counter[str]())
    for source in lifter.definitions:
        definition = source.map(partial(specialise, reader=source))
        if steps := as_recurrence(definition, lifter.name):
            kept += steps
            continue
        if recomputes and source.name in op.pairwise and pair_of(definition.value):
            pairwise[source.name] = definition
        if not (source.name in op.pairwise or source.loops) and (unscaled := _without_scales(definition, lifter.name)):
            kept.append(unscaled[0])
            definition = unscaled[1]
        costly = bool(source.scatters or reductions_in(definition.value)) or source.name in (*states, *joins)
        # Inlining every step of a long iteration into the next would make the work quadratic.
        is_long = len(tensors_read(definition.value) - inputs.keys()) > _MOST_RESULTS_READ
        is_dear = not costly and definition.name in in_windows and _instructions(definition) > _MOST_REPEATED
        is_dear |= not costly and definition.name in slid_over and _mixes_shapes(definition)
        is_dear |= (
            not costly and source.name in broadcast and instructions.of_floats(definition.value) > _MOST_BROADCAST
        )
        # So would inlining every stencil of a chain, or worse.
        own_taps = 0 if costly or taps[definition.name] < 2 else max(_taps(definition.value).values(), default=0)
        is_spread = own_taps > 1 and own_taps * taps[definition.name] > _MOST_STENCIL_READS
        if (is_long or is_dear or is_spread) and definition.name not in outputs and not source.loops:
            checkpoints.add(definition.name)
            costly = True
        if not costly:
            inlined[definition.name] = definition
        if costly or definition.name in (*outputs, *streamed):
            kept.append(definition)
    # Nothing reads a pointwise output, so those go last, where every kernel is there to join; larger ones first.
    last = inlined.keys() - streamed
    needed = _as_late_as_can_be(needed_for(outputs, in_blocks(kept)), streamed & inlined.keys())
    ordered = sorted(
        with_picks(needed, lifter.name), key=lambda d: (d.name in last, -len(d.indices) * (d.name in last))
    )
    return Stages(
        tuple(ordered),
        {each.name: each for each in lifter.definitions},
        labels,
        frozenset(lifter.taken),
        frozenset(outputs),
        frozenset(checkpoints),
        tuple(weights),
    )
