"""The kernels of an op in words: what each computes and stores, and why it is a kernel of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.ir.dtypes import HALVES
from codegen.ir.nodes import Expr, Index, Symbol
from codegen.ir.op import Definition, Op, expressions_of
from codegen.ir.printer import format_expr
from codegen.ir.walk import all_of, find, rewrite, tensors_read
from codegen.schedule.cluster import Cluster, Fused
from codegen.schedule.device import DEFAULT_CARD
from codegen.schedule.memory import Memory
from codegen.schedule.search.estimates import Estimator, Work, is_between_offsets
from codegen.schedule.shaping.passes import fuse
from codegen.schedule.shaping.split import planned_sizes, split_reductions
from codegen.schedule.tiling import Schedule, Tiling
from codegen.schedule.variant import Values, Variant

_CLIFF = 4  # times the bound
_NOTICEABLE = 20_000  # nanoseconds


def explain(op: Op, variant: Variant, schedule: Schedule, values: Values | None = None) -> str:
    """The text of `codegen show --stage kernels`. With the sizes of a call, it also says what each kernel costs."""
    fused = split_reductions(fuse(op, variant, schedule.fusion), schedule)
    tilings, lines = dict(schedule.tilings), list[str]()
    estimator = None if values is None else _estimator(op, variant, fused, schedule, values)
    for cluster in fused.clusters:
        lines += _describe(cluster, tilings[cluster.name], fused, op)
        if estimator:
            made = {store.target.tensor for store in cluster.stores if not store.adds} & fused.buffers.keys()
            workspace = _scaled(sum(map(estimator.bytes_of, made)), "B")
            lines += [f"  {_costs(estimator.of_kernel(cluster))}, with {workspace} of workspace"]
    return "\n".join([*lines, *([f"the lower bound {_costs(estimator.bound(op))}"] if estimator else [])])


def cliff(forward: Op, op: Op, variant: Variant, schedule: Schedule, values: Values) -> str | None:
    """A warning if `op`, a pass of `forward`, is likely to take far longer than it has to."""
    if any(is_between_offsets(index.extent) for index in find(Index, *expressions_of(forward.definitions))):
        return None
    fused = split_reductions(fuse(op, variant, schedule.fusion), schedule)
    estimator = _estimator(op, variant, fused, schedule, values)
    times = {cluster.name: estimator.of_kernel(cluster).nanoseconds(DEFAULT_CARD) for cluster in fused.clusters}
    total, bound = sum(times.values()), estimator.bound(op).nanoseconds(DEFAULT_CARD)
    if total <= max(_CLIFF * bound, bound + _NOTICEABLE):
        return None
    worst = max(times, key=times.__getitem__)
    source = _source_of(worst, forward)
    place = f"{source.where}: " if source.where else ""
    cause = f"most of it in the kernel {worst}, for `{source.name}`"
    types = next(cluster.factors for cluster in fused.clusters if cluster.name == worst)
    if types and types.dtype == "float32" and not types.tf32 and set(variant.dtypes.values()) & set(HALVES):
        cause += "; it multiplies in float32, which a `cast` of its factors to 16 bits would avoid"
    return f"{place}warning: about {total / bound:.0f} times the lower bound, {cause}"


def _source_of(kernel: str, forward: Op) -> Definition:
    """The line of the formula that a kernel is named after. For an input's gradient, the first that reads it."""
    name = kernel.removeprefix("d_") + "_"
    own = [each for each in forward.definitions if name.startswith(f"{each.name}_")]
    readers = (d for d in forward.definitions if any(name.startswith(f"{e}_") for e in tensors_read(*d.expressions)))
    return max(own, key=lambda each: len(each.name)) if own else next(readers, forward.definitions[-1])


def _estimator(op: Op, variant: Variant, fused: Fused, schedule: Schedule, values: Values) -> Estimator:
    known, tilings = dict(values), dict(schedule.tilings)
    for cluster in fused.clusters:
        known |= planned_sizes(cluster, tilings[cluster.name], known)
    return Estimator(Memory(op, variant, fused.buffers), known)


def _costs(work: Work) -> str:
    time = _scaled(work.nanoseconds(DEFAULT_CARD) * 1e-9, "s")
    moved, operations = _scaled(work.bytes, "B"), _scaled(work.plain + work.matrix, "")
    return f"moves {moved} and makes {operations} operations, in about {time}"


def _scaled(number: float, unit: str) -> str:
    prefixes = {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k", 1: "", 1e-3: "m", 1e-6: "µ"}
    scale = next((each for each in prefixes if number >= each), 1)
    return f"{number / scale:.3g} {prefixes[scale]}{unit}".rstrip()


def _size(extent: Expr) -> str:
    """Without the space that marks a name of the plan."""
    return format_expr(
        rewrite(extent, lambda node: replace(node, name=node.name.strip()) if isinstance(node, Symbol) else node)
    )


def _describe(cluster: Cluster, tiling: Tiling, fused: Fused, op: Op) -> Iterator[str]:
    def axes(indices: Sequence[Index]) -> str:
        blocks = dict(tiling.blocks)
        return ", ".join(f"{i.name.rstrip('.')} in {_size(i.extent)} by {blocks[i.name]}" for i in indices)

    yield f"kernel {cluster.name}" + (f": separate because {cluster.reason}" if cluster.reason else "")
    if cluster.host_loop:
        yield f"  runs once for each chunk of {_size(cluster.host_loop.stop)}"
    if cluster.grid:
        yield f"  programs divide {axes(cluster.grid)}"
    if cluster.swept:
        yield f"  up to {tiling.programs} programs share {axes(cluster.swept)}"
    for row in (*cluster.reduced, *cluster.widths):
        yield f"  each program {'holds' if row.name in tiling.whole else 'loops over'} {axes([row])}"
    for index in dict.fromkeys(i for node in cluster.reductions for i in node.indices if i not in cluster.axes):
        name = index.name.rstrip("'")
        length = f"in {format_expr(index.extent)}" if index.extent.on_host else "in a range that varies"
        yield f"  each element loops over {name} {length}"
    if product := cluster.product:
        m, n, k = product.m.name, product.n.name, product.k.name
        yield f"  multiplies {product.dtype} matrices of {m} x {k} and {k} x {n}"
    if (pairs := cluster.pairs) and pairs.tests:
        yield f"  skips the tiles in which no term has {format_expr(all_of(pairs.tests), limit=200)}"
    if pairs and pairs.dtype:
        yield f"  multiplies {pairs.dtype} tiles of {pairs.m.name} and {pairs.n.name}"
    if reads := sorted({load.tensor for load in cluster.loads}):
        yield f"  reads {', '.join(reads)}"
    for store in {each.target.tensor: each for each in cluster.stores}.values():
        name = store.target.tensor
        if name in fused.buffers:
            shape = fused.buffers[name].shape
            why = "partial results" if cluster.is_partial(store) else "a later kernel reads it"
        else:
            shape, saved = op.tensors[name].shape, op.tensors[name].saved
            why = "saved, since the backward would need a reduction to make it again" if saved else "an output"
        yield f"  {'adds to' if store.adds else 'stores'} {name}[{', '.join(map(_size, shape))}]: {why}"
