"""Scatters with atomics share a kernel with other work on the same elements, and so the reads that both make."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from codegen.ir.walk import substitute, tensors_read
from codegen.schedule.cluster import Cluster


def with_shared_scatters(clusters: Sequence[Cluster]) -> tuple[Cluster, ...]:
    """Puts a kernel off until a later one of its kind, if nothing up to there needs what it writes."""
    done: list[Cluster] = []
    for cluster in clusters:
        for at in reversed(range(len(done))):
            written = {store.target.tensor for store in done[at].stores}
            is_free = written.isdisjoint(tensors_read(*cluster.expressions))
            is_free &= all(written.isdisjoint(_touched(each)) for each in done[at + 1 :])
            if is_free and (both := _together(done[at], cluster)):
                del done[at]
                cluster = both
                break
        done.append(cluster)
    return tuple(done)


def _touched(cluster: Cluster) -> set[str]:
    return {*tensors_read(*cluster.expressions), *(store.target.tensor for store in cluster.stores)}


def _is_flat(cluster: Cluster) -> bool:
    """Whether each store is a plain write or an atomic, once for each of the kernel's elements."""
    has_loops = cluster.reductions or cluster.has_fixed_axes or cluster.widths or cluster.part is not None
    is_plain = all(store.atomic == store.adds and not (store.tallied or store.exact) for store in cluster.stores)
    return not has_loops and is_plain and all(store.indices == cluster.parallel for store in cluster.stores)


def _together(first: Cluster, second: Cluster) -> Cluster | None:
    is_alike = [index.extent for index in first.parallel] == [index.extent for index in second.parallel]
    atomics = [store for each in (first, second) for store in each.stores if store.atomic]
    started = {store.target.tensor for store in first.stores if not store.atomic}
    if not (is_alike and atomics and _is_flat(first) and _is_flat(second)) or started & _touched(second):
        return None
    axes = dict(zip(second.parallel, first.parallel, strict=True))
    moved = second.map(partial(substitute, values=axes))
    if not any(load.free and load in first.loads for load in moved.loads):
        return None
    stores = (*first.stores, *(replace(store, indices=first.parallel) for store in moved.stores))
    return replace(first, stores=stores, members=tuple(dict.fromkeys((*first.members, *second.members))))
