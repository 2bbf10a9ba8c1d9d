"""From an op to the clusters of its kernels: the passes, in order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from codegen.ir.op import Op
from codegen.ir.walk import tensors_read
from codegen.schedule.cluster import Cluster, Fused
from codegen.schedule.fusion.fuser import Fuser
from codegen.schedule.inlining.stages import stages_of
from codegen.schedule.memory import Memory
from codegen.schedule.shaping.chunks import in_chunks
from codegen.schedule.shaping.merging import merge_axes
from codegen.schedule.shaping.packing import with_products
from codegen.schedule.shaping.pairing import with_pairs
from codegen.schedule.shaping.reindex import reindex
from codegen.schedule.tiling import NO_JOIN, Fusion, with_joins
from codegen.schedule.variant import Variant


@lru_cache(maxsize=512)
def fuse(op: Op, variant: Variant, fusion: Fusion) -> Fused:
    """The op's clusters under that variant and that way of fusing, ready to be tiled."""
    stages = stages_of(op, variant, with_joins(fusion, NO_JOIN))
    fused = Fuser(op, variant, stages, fusion).run()
    if _overwrites_too_early(op, fused.clusters):
        fused = Fuser(op, variant, stages, fusion).run_with_copies()
    fused = in_chunks(fused, stages.weights, Memory(op, variant, fused.buffers))
    fused = with_pairs(fused, stages.weights, Memory(op, variant, fused.buffers), fusion.in_chunks)
    fused = replace(fused, clusters=tuple(map(reindex, fused.clusters)))
    fused = with_products(fused, Memory(op, variant, fused.buffers))
    memory = Memory(op, variant, fused.buffers)
    return replace(fused, clusters=tuple(each for cluster in fused.clusters for each in merge_axes(cluster, memory)))


def _overwrites_too_early(op: Op, clusters: Sequence[Cluster]) -> bool:
    """Whether an output in place overwrites an element that another thread or a later kernel still reads."""
    for position, cluster in enumerate(clusters):
        for store in cluster.stores:
            if old := op.inplace.get(store.target.tensor):
                later = any(old in tensors_read(*each.expressions) for each in clusters[position + 1 :])
                shared = (
                    bool(cluster.reductions) or cluster.has_fixed_axes or set(store.indices) != set(cluster.parallel)
                )
                reads = [load for load in cluster.loads if load.tensor == old]
                if later or any(shared or load.subscripts != store.target.subscripts for load in reads):
                    return True
    return False
