"""Scatters with atomics share a kernel with other work on the same elements, and so the reads that both make."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from codegen.ir.walk import substitute, tensors_read
from codegen.schedule.cluster import Cluster


def with_shared_scatters(clusters: Sequence[Cluster]) -> tuple[Cluster, ...]:
    """Two such kernels meet at the later one's place, or else at the earlier one's, if those between allow it."""
    done: list[Cluster] = []
    for cluster in clusters:
        for at in reversed(range(len(done))):
            between = done[at + 1 :]
            can_wait = all(_written(done[at]).isdisjoint(_touched(each)) for each in between)
            can_lead = all(_written(each).isdisjoint(_touched(cluster)) for each in between)
            if (can_wait or can_lead) and (both := _together(done[at], cluster)):
                done[at:] = [*between, both] if can_wait else [both, *between]
                break
        else:
            done.append(cluster)
    return tuple(done)


def _written(cluster: Cluster) -> set[str]:
    return {store.target.tensor for store in cluster.stores}


def _touched(cluster: Cluster) -> set[str]:
    return {*tensors_read(*cluster.expressions), *_written(cluster)}


def _is_flat(cluster: Cluster) -> bool:
    """Whether each store is a plain write or an atomic, once for each of the kernel's elements."""
    has_loops = cluster.reductions or cluster.has_fixed_axes or cluster.widths or cluster.part is not None
    is_plain = all(store.atomic == store.adds and not (store.tallied or store.exact) for store in cluster.stores)
    return not has_loops and is_plain and all(store.indices == cluster.parallel for store in cluster.stores)


def _together(first: Cluster, second: Cluster) -> Cluster | None:
    is_alike = [index.extent for index in first.parallel] == [index.extent for index in second.parallel]
    atomics = [store for each in (first, second) for store in each.stores if store.atomic]
    started = {store.target.tensor for store in first.stores if not store.atomic}
    waits = started & _written(second) or _written(first) & tensors_read(*second.expressions)
    if waits or not (is_alike and atomics and _is_flat(first) and _is_flat(second)):
        return None
    axes = dict(zip(second.parallel, first.parallel, strict=True))
    moved = second.map(partial(substitute, values=axes))
    if not any(load.free and load in first.loads for load in moved.loads):
        return None
    stores = (*first.stores, *(replace(store, indices=first.parallel) for store in moved.stores))
    return replace(first, stores=stores, members=tuple(dict.fromkeys((*first.members, *second.members))))
