"""Which of the two GPU targets is likely the faster for a pass, untuned."""

from collections.abc import Callable

from codegen.ir.dtypes import HALVES
from codegen.ir.op import Op
from codegen.schedule.analysis.access import access_pattern
from codegen.schedule.analysis.windows import window_taps, written_out_taps
from codegen.schedule.cluster import Cluster
from codegen.schedule.device import Device
from codegen.schedule.memory import Memory
from codegen.schedule.search.estimates import Estimator
from codegen.schedule.shaping.passes import fuse
from codegen.schedule.shaping.split import planned_sizes
from codegen.schedule.targets import TARGETS
from codegen.schedule.tiling import Schedule, Tiling
from codegen.schedule.variant import Values, Variant


def faster_target(op: Op, variant: Variant, values: Values, schedule: Callable[[str], Schedule], device: Device) -> str:
    """Weighs the estimated time of each of Triton's kernels by how CUDA does with its kind."""
    own = schedule("triton")
    fused, tilings = fuse(op, variant, own.fusion), dict(own.tilings)
    memory, known, gain = Memory(op, variant, fused.buffers), dict(values), 0.0
    if (count := _with_tiles_of_pairs(fused.clusters)) and device.has_triton_products:
        theirs = fuse(op, TARGETS["cuda"].restrict(variant), schedule("cuda").fusion)
        if _with_tiles_of_pairs(theirs.clusters) < count:
            return "triton"
    for cluster in fused.clusters:
        known |= planned_sizes(cluster, tilings[cluster.name], known)
        time = Estimator(memory, known).of_kernel(cluster).nanoseconds(device)
        gain += time * (1 - _time_in_cuda(cluster, tilings[cluster.name], memory, device))
    return "cuda" if gain >= 0 else "triton"


def _with_tiles_of_pairs(clusters: tuple[Cluster, ...]) -> int:
    return sum(bool(each.pairs and each.factors) for each in clusters)


def _time_in_cuda(cluster: Cluster, tiling: Tiling, memory: Memory, device: Device) -> float:
    """As a multiple of Triton's. The figures are typical ones of the benchmarks on an H200."""
    if cluster.recurrence:
        return 8 if dict(tiling.blocks)[cluster.recurrence.axis.name] > 1 else 0.8
    if types := cluster.factors:
        if not device.has_triton_products:
            return 0.2
        if types.dtype not in HALVES:
            return 2.5 if types.tf32 else 1.6
        if cluster.pairs and not cluster.pairs.is_wide:
            is_grouped = device.has_warp_groups and dict(tiling.blocks)[cluster.pairs.m.name] >= 64
            is_narrow = max(dict(tiling.blocks)[width.name] for width in cluster.widths) <= 64
            return 1.05 if not is_grouped or (is_narrow and len(cluster.reductions) - len(cluster.totals) == 1) else 0.9
        return 1.1 if tiling.resident else 1.3
    if cluster.pairs:
        return 0.8 if len(cluster.widths) == 1 else 2
    if cluster.sort is not None:
        return 3
    pattern = access_pattern(cluster, memory)
    rows = [store.target.subscripts[-1:] for store in cluster.stores if store.atomic and not store.tallied]
    if rows and tuple(pattern.axes[-1:]) in rows and device.has_warp_groups:  # Triton adds whole vectors there
        return 1.2
    if taps := window_taps(pattern):  # a thread shares reads among its positions, unless each tap is in several
        return 0.6 if len(cluster.loads) <= 3 * len(cluster.reductions) or len(taps) > 1 else 2
    if written_out_taps(cluster):
        return 3
    return 1.5 if not cluster.reduced and pattern.crossing is not None else 0.95
