"""The tiling that a spec's `blocks` ask for."""

import itertools
import math

from codegen.ir.nodes import Index, Symbol
from codegen.ir.op import Op, expressions_of
from codegen.ir.spec import Blocks
from codegen.ir.walk import find
from codegen.schedule.analysis.access import AccessPattern
from codegen.schedule.cluster import Cluster
from codegen.schedule.indices import parts_of
from codegen.schedule.late import both, cdiv, least, over, pick, power_above, times
from codegen.schedule.tiling import Tiling
from codegen.schedule.tilings.builder import TilingContext
from codegen.schedule.tilings.placement import WARP

MOST_STAGES = 5


def listed_blocks(op: Op, cluster: Cluster, blocks: Blocks | None) -> Blocks:
    """The spec's `blocks`, by the names of the cluster's own indices too."""
    if not blocks:
        return {}
    indices = find(Index, *expressions_of(op.definitions))
    listed = {
        i.name: blocks[i.extent.name] for i in indices if isinstance(i.extent, Symbol) and i.extent.name in blocks
    }
    listed |= blocks
    for index in cluster.axes:
        if len(options := [listed[part] for part in parts_of(index) if part in listed]) > (index.name in listed):
            listed[index.name] = tuple(dict.fromkeys(map(math.prod, itertools.product(*options))))
    return listed


def pinned_tiling(pattern: AccessPattern, context: TilingContext, default: Tiling, listed: Blocks) -> Tiling | None:
    """The default with the first of each list, or None if none is for this kernel. It may not be legal."""
    pinned, places_threads = {name: options[0] for name, options in listed.items()}, context.places_threads
    if not pattern.axes or pinned.keys().isdisjoint([*dict(default.blocks), "warps", "stages"]):
        return None
    wishes = {name: block if places_threads else power_above(block) for name, block in pinned.items()}
    blocks = {name: wishes.get(name, block) for name, block in default.blocks}
    # A small call waits for latency: it spreads the tile over more threads, or has all its turns in flight.
    is_small = context.is_small(pattern)
    turns = times(*(cdiv(context.size(row.extent), blocks[row.name]) for row in pattern.cluster.reduced))
    in_flight = both(not places_threads, is_small, turns > 1)
    share = pick(in_flight, 4, pick(is_small, 2, pattern.vector if places_threads else context.vector))
    warps = pinned.get("warps", least(power_above(over(times(*blocks.values()), times(WARP, share))), 8))
    stages = pinned.get("stages", pick(in_flight, least(turns, MOST_STAGES), default.stages))
    runs = tuple((name, min(run, share) if name == pattern.axes[-1].name else run) for name, run in default.runs)
    return Tiling(tuple(blocks.items()), warps, stages, default.programs, (), runs)
