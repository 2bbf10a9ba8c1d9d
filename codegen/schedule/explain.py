"""The kernels of an op in words: what each computes and stores, and why it is a kernel of its own."""

from collections.abc import Iterator, Sequence

from codegen.ir.nodes import Index
from codegen.ir.op import Op
from codegen.ir.printer import format_expr
from codegen.schedule.cluster import Cluster, Fused
from codegen.schedule.fusion import fuse
from codegen.schedule.split import split_reductions
from codegen.schedule.tiling import Schedule, Tiling
from codegen.schedule.variant import Variant


def explain(op: Op, variant: Variant, schedule: Schedule) -> str:
    fused = split_reductions(fuse(op, variant, schedule.fusion), schedule)
    tilings = dict(schedule.tilings)
    return "\n".join(line for each in fused.clusters for line in _describe(each, tilings[each.name], fused, op))


def _describe(cluster: Cluster, tiling: Tiling, fused: Fused, op: Op) -> Iterator[str]:
    def axes(indices: Sequence[Index]) -> str:
        blocks = dict(tiling.blocks)
        return ", ".join(f"{i.name.rstrip('.')} in {format_expr(i.extent)} by {blocks[i.name]}" for i in indices)

    yield f"kernel {cluster.name}" + (f": separate because {cluster.reason}" if cluster.reason else "")
    if cluster.grid:
        yield f"  programs divide {axes(cluster.grid)}"
    if cluster.swept:
        yield f"  up to {tiling.programs} programs share {axes(cluster.swept)}"
    for row in cluster.rows:
        yield f"  each program {'holds' if row.name in tiling.whole else 'loops over'} {axes([row])}"
    for index in dict.fromkeys(i for node in cluster.reductions for i in node.indices if i not in cluster.axes):
        name = index.name.rstrip("'")
        length = f"in {format_expr(index.extent)}" if index.extent.on_host else "in a range that varies"
        yield f"  each element loops over {name} {length}"
    if product := cluster.product:
        m, n, k = product.m.name, product.n.name, product.k.name
        yield f"  multiplies {product.dtype} matrices of {m} x {k} and {k} x {n}"
    if reads := sorted({load.tensor for load in cluster.loads}):
        yield f"  reads {', '.join(reads)}"
    for store in cluster.stores:
        name = store.target.tensor
        if name in fused.buffers:
            shape, why = (
                fused.buffers[name].shape,
                "partial results" if cluster.is_partial(store) else "a later kernel reads it",
            )
        else:
            shape, saved = op.tensors[name].shape, op.tensors[name].saved
            why = "saved, since the backward would need a reduction to make it again" if saved else "an output"
        yield f"  {'adds to' if store.atomic else 'stores'} {name}[{', '.join(map(format_expr, shape))}]: {why}"
