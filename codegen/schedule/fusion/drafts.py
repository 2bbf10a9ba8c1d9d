"""A kernel that stages are still joining, and how a stage's axes map to its own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from codegen.ir.nodes import Expr, Index, Load, Reduce
from codegen.ir.op import Definition
from codegen.ir.simplify import simplify
from codegen.ir.walk import (
    fresh,
    loads_in,
    reductions_in,
    rewritten,
    substitute,
    tensors_read,
)
from codegen.schedule.analysis.recomputing import width_of
from codegen.schedule.analysis.rows import reduced_axes
from codegen.schedule.cluster import Cluster, Store, takes_one_pass
from codegen.schedule.fusion.recurrences import RecurrenceDraft
from codegen.schedule.fusion.widths import with_widths
from codegen.schedule.indices import part_index
from codegen.schedule.labels import structure_hash


@dataclass
class Draft:
    name: str
    parallel: tuple[Index, ...]
    reduced: tuple[Index, ...]
    reason: str
    members: dict[str, Definition] = field(default_factory=dict)  # in the kernel's own indices
    extra: list[Store] = field(default_factory=list)  # partial results and scatters
    closed: bool = False
    loads: dict[Load, None] = field(default_factory=dict)  # of the members, in order
    places: dict[str, Load] = field(default_factory=dict)  # where the members that were split are stored
    widths: dict[Expr, Index] | None = None  # by extent, if it computes pairwise values
    made: RecurrenceDraft | Cluster | None = None  # if it is a recurrence's or a sort's

    def add(self, member: Definition) -> None:
        self.members[member.name] = member
        self.loads.update(dict.fromkeys(loads_in(member.value)))

    @property
    def is_one_pass(self) -> bool:
        nodes = [node for each in self.members.values() for node in reductions_in(each.value)]
        return bool(self.reduced) and all(takes_one_pass(node, self.reduced) for node in nodes)

    def cluster(self, needed: Collection[str], exact: Collection[str]) -> Cluster | None:
        """The finished kernel, which stores those of its members that are needed. None if it stores nothing."""
        own = [
            Store(self.places.get(name, each.element), each.indices, each.value, exact=name in exact)
            for name, each in self.members.items()
            if name in needed
        ]
        if not (stores := (*own, *self.extra)):
            return None
        members = (*self.members, *(store.target.tensor for store in self.extra))
        cluster = Cluster(self.name, self.parallel, self.reduced, stores, members, self.reason)
        if self.extra and not self.closed:
            cluster = replace(cluster, swept=self.parallel, part=part_index(self.name))
        return cluster if self.widths is None else with_widths(cluster)

    def match(self, stage: Definition) -> dict[Index, Index] | None:
        """Which of the kernel's axes each of the stage's is. Reads decide first, then extents."""
        own, axes = (*stage.indices, *reduced_axes(stage)), (*self.parallel, *self.reduced)
        found: dict[Index, Index] = {}

        def pair(mine: Expr, theirs: Expr) -> bool:
            if not (isinstance(mine, Index) and mine in own and isinstance(theirs, Index) and theirs in axes):
                return False
            if mine not in found and theirs not in found.values() and mine.extent is theirs.extent:
                found[mine] = theirs
            return found.get(mine) is theirs

        loads = loads_in(stage.value)
        for load in loads:
            if load.tensor in self.members and not all(map(pair, load.subscripts, self.members[load.tensor].indices)):
                return None
        known = {load.tensor: load for load in self.loads}
        shared = [(load, known[load.tensor]) for load in loads if load.tensor in known]
        candidates = [each for a, b in shared for each in zip(a.subscripts, b.subscripts, strict=True)]
        for mine, theirs in [*candidates, *((index, axis) for index in own for axis in axes)]:
            pair(mine, theirs)
        same_parts = bool(self.reduced) and self.reduced == reduced_axes(stage)
        related = shared or same_parts or any(load.tensor in self.members for load in loads)
        return found if related and len(found) == len(own) else None

    def match_pairs(self, stage: Definition) -> dict[Index, Index] | None:
        """As `match`, where the stage may bring a width of its own. It has the kernel's rows, or none."""
        assert self.widths is not None
        rows = reduced_axes(stage)
        found = dict(zip(rows, self.reduced, strict=False))
        if rows and [row.extent for row in rows] != [row.extent for row in self.reduced]:
            return None
        for load in (each for each in loads_in(stage.value) if each.tensor in self.members):
            for mine, theirs in zip(load.subscripts, self.members[load.tensor].indices, strict=True):
                if (
                    not isinstance(mine, Index)
                    or mine.extent is not theirs.extent
                    or found.setdefault(mine, theirs) is not theirs
                ):
                    return None
        width = width_of(stage)
        for index in sorted(stage.indices, key=lambda index: index not in self.parallel):
            free = [axis for axis in self.parallel if axis not in found.values() and axis.extent is index.extent]
            if index not in found and index is not width and free:
                found[index] = index if index in free else free[0]
        if width is not None and width not in found:
            found[width] = self.widths.get(width.extent, Index(fresh(width.name, self.index_names), width.extent))
        is_one_to_one = len(set(found.values())) == len(found) and found.keys() == {*stage.indices, *rows}
        return found if is_one_to_one else None

    @property
    def index_names(self) -> set[str]:
        return {index.name for index in (*self.parallel, *self.reduced, *(self.widths or {}).values())}

    def translate(self, stage: Definition, axes: dict[Index, Index], labels: dict[int, str]) -> Definition:
        """The stage in the kernel's indices, with the members that it reads inlined. Values keep their labels."""
        value = stage.value
        if rows := reduced_axes(stage):
            assert isinstance(value, Reduce)
            parts = [substitute(child, axes) for child in value.children[len(rows) :]]
            value = value.with_children(
                [*sorted((axes[row] for row in rows), key=(*self.parallel, *self.reduced).index), *parts]
            )
        else:
            value = substitute(value, axes)

        def in_registers(node: Expr) -> Expr:
            return self.members[node.tensor].value if isinstance(node, Load) and node.tensor in self.members else node

        if not tensors_read(value).isdisjoint(self.members):
            changed = rewritten(value, in_registers)
            labels |= {
                structure_hash(new): label for old, new in changed.items() if (label := labels.get(structure_hash(old)))
            }
            value = changed[value]
        return Definition(stage.name, tuple(axes[index] for index in stage.indices), simplify(value))
