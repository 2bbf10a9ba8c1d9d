"""At which sizes the joins pay that leave a row to one program."""

from collections.abc import Callable

from codegen.ir.nodes import Expr
from codegen.schedule.analysis.access import AccessPattern
from codegen.schedule.cluster import Cluster
from codegen.schedule.device import Device
from codegen.schedule.indices import is_part
from codegen.schedule.late import Late, both, times
from codegen.schedule.shaping.split import can_split

_LONGEST_COLUMN_SUM = 8192  # each of its elements costs an accumulator
_LONGEST_UNSHARED = 2**17  # elements for one of few programs; beyond it, sharing them makes up for more launches
_NARROWEST_TILE = 32


def is_unshared(cluster: Cluster) -> bool:
    """Whether some join has made the kernel leave each row to one program."""
    return (
        bool(cluster.reduced)
        and not (cluster.pairs or cluster.has_fixed_axes)
        and not can_split(cluster)
        and not any(map(is_part, cluster.reduced))
    )


def is_starved(pattern: AccessPattern, size: Callable[[Expr], Late], device: Device) -> Late:
    """Whether the rows are long, and too few to keep most of the card busy."""
    cluster = pattern.cluster
    count, length = (times(*(size(index.extent) for index in axes)) for axes in (cluster.parallel, cluster.reduced))
    # Along an axis of unit stride, one program has to take many neighbours.
    side = 1 if pattern.axes[-1] in cluster.reduced else _NARROWEST_TILE
    return both(length > _LONGEST_UNSHARED // side, times(count, 11) < times(device.multiprocessors, 8 * side))


def has_short_columns(cluster: Cluster, size: Callable[[Expr], Late]) -> Late:
    return times(*(size(index.extent) for index in cluster.reduced)) <= _LONGEST_COLUMN_SUM
