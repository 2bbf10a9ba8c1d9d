"""Recurrences whose state registers can carry, and the stages that can share their kernel.

The kernel's parallel axes are those of the state. It takes the steps in stretches, and at each step does all that is
made of the states there. A state that has checkpoints can start at any stretch, so it may run against the others.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from codegen.ir.nodes import Expr, Index, Load, Reduce, eq
from codegen.ir.op import Checkpoint, Definition, blocks_of, expressions_of
from codegen.ir.polynomial import polynomial
from codegen.ir.recurrences import SHORT_STRETCH, STRETCH, Block, independent_axes
from codegen.ir.reductions import COMBINER
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, loads_in, reductions_in, rewrite, substitute, tensors_read
from codegen.schedule.analysis.affine import can_scan
from codegen.schedule.analysis.rows import reduced_axes
from codegen.schedule.cluster import Carried, Cluster, Recurrence, State, Store
from codegen.schedule.fusion.segments import composed, segments_of
from codegen.schedule.indices import part_index


def recurrences_last(stages: Sequence[Definition]) -> Iterator[tuple[Definition, ...]]:
    """The stages in blocks. Whatever does not wait for a recurrence goes before it, so that its readers can join it."""
    waiting = blocks_of(stages)
    while waiting:
        unmade, rest = set[str](), []
        for block in waiting:
            if block[0].loops or not unmade.isdisjoint(tensors_read(*block[0].expressions)):
                unmade.update(each.name for each in block)
                rest.append(block)
            else:
                yield block
        yield from rest[:1]
        waiting = rest[1:]


@dataclass
class RecurrenceDraft:
    """A recurrence's kernel that stages are still joining. Its members read the states as `Carried`."""

    name: str
    parallel: tuple[Index, ...]
    axis: Index
    segment: Index | None = None
    length: int = 0  # of a segment
    stretch: int = 0  # that the checkpoints allow
    states: dict[str, State] = field(default_factory=dict)
    members: dict[str, Definition] = field(default_factory=dict)
    stores: dict[str, Store] = field(default_factory=dict)  # for those that a later kernel may read
    parts: dict[Index, tuple[Index, ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, block: Block, checkpoints: Mapping[str, Checkpoint], length: int) -> "RecurrenceDraft":
        """The kernel of one block. With a `length`, programs take segments of so many steps, if they can."""
        first = block[0]
        kernel = cls(first.name, tuple(index for index in first.indices if index not in first.steps), first.steps[0])
        kernel._add_states(block, first, {index: index for index in first.indices}, checkpoints)
        if length and kernel._has_starts():
            taken = {index.name for index in find(Index, *expressions_of(block))}
            kernel.segment, kernel.length = segments_of(kernel.axis, length, taken), length
        return kernel

    def _has_starts(self) -> bool:
        return all(state.checkpoint is not None or composed(state, self.axis) for state in self.states.values())

    @property
    def axes(self) -> tuple[Index, ...]:
        return (*self.parallel, self.axis)

    @property
    def _directions(self) -> list[bool]:
        return [state.reverse for state in self.states.values() if state.checkpoint is None]

    def join_block(self, block: Block, checkpoints: Mapping[str, Checkpoint]) -> bool:
        """Takes in another recurrence that runs along the same axis and reads this one's states."""
        reader = next((each for each in block if not tensors_read(each.value).isdisjoint(self.members)), None)
        axes = None if reader is None else self._match(reader.value, reader.indices)
        if reader is None and not self._directions and set(block[0].indices) == set(self.axes):
            reader, axes = block[0], {index: index for index in self.axes}  # an adjoint, whose readers need both
        if reader is None or axes is None or axes[reader.steps[0]] is not self.axis:
            return False
        restarts = all(each.name in checkpoints for each in block)
        if self._directions and (restarts or self._directions[0] != reader.loops[0].reverse):
            return False
        return self._add_states(block, reader, axes, checkpoints)

    def _add_states(
        self, block: Block, anchor: Definition, axes: Mapping[Index, Index], checkpoints: Mapping[str, Checkpoint]
    ) -> bool:
        """Adds the block's states, if registers hold all that they read. `axes` maps the indices of `anchor`."""
        trial = replace(self, states=dict(self.states), members=dict(self.members), stores=dict(self.stores))
        shared, reverse = independent_axes(block), anchor.loops[0].reverse
        own = {d.name: {d.steps[0]: self.axis, **{a[d.name]: axes[a[anchor.name]] for a in shared}} for d in block}
        for each in block:
            indices = tuple(own[each.name][index] for index in each.indices)
            element, start = Carried.of(each.name, each.value.type, self.axes), None
            if all(other.name in checkpoints for other in block):
                stretch = simplify(self.axis // checkpoints[each.name].period - (not reverse))
                trial.stretch = max(trial.stretch, checkpoints[each.name].period)
                at = tuple(stretch if index is self.axis else index for index in indices)
                start = Load(checkpoints[each.name].tensor, at, element.type)
            trial.states[each.name] = State(element, element, reverse, start)
            trial._add(Definition(each.name, indices, element))
        for each in block:
            if (value := trial._in_registers(substitute(each.value, own[each.name]))) is None:
                return False
            trial.states[each.name] = replace(trial.states[each.name], value=value)
        if self.segment is not None and not trial._has_starts():
            return False
        vars(self).update(vars(trial))
        return True

    def join(self, stage: Definition) -> bool:
        """Takes in a stage that is made of the states element by element, or that picks some of their steps."""
        if reductions_in(stage.value):
            return False
        if (axes := self._match(stage.value, stage.indices)) is None:
            return isinstance(stage.value, Load) and self._join_pick(stage, stage.value)
        if (value := self._for_a_reader(substitute(stage.value, axes))) is not None:
            self._add(Definition(stage.name, tuple(axes[index] for index in stage.indices), value))
        return value is not None

    def _add(self, member: Definition) -> None:
        self.members[member.name] = member
        self.stores[member.name] = Store(member.element, member.indices, member.value)

    def _join_pick(self, stage: Definition, load: Load) -> bool:
        """Takes in a read of one step for each element, or of every so many steps."""
        if (source := self.members.get(load.tensor)) is None:
            return False
        at = load.subscripts[source.indices.index(self.axis)]
        pairs = [pair for pair in zip(load.subscripts, source.indices, strict=True) if pair[1] is not self.axis]
        axes: dict[Index, Expr] = {a: b for a, b in pairs if isinstance(a, Index) and a.extent is b.extent}
        others = [index for index in stage.indices if index not in axes]
        if len(axes) < len(pairs) or len(others) > 1 or not tensors_read(at).isdisjoint(self.members):
            return False
        where = eq(self.axis, substitute(at, axes))
        for index in others:
            period, first = (part.constant for part in polynomial(at).around(index))
            if period is None or first is None or period < 1:
                return False
            where, axes[index] = eq(self.axis % period, first % period), self.axis // period - first // period
        target = simplify(Load(stage.name, tuple(axes[index] for index in stage.indices), load.type))
        assert isinstance(target, Load)
        self.stores[stage.name] = Store(target, self.axes, source.value, simplify(where))
        return True

    def join_reduction(self, stage: Definition, name: Callable[[str], str]) -> Definition | None:
        """Takes in a reduction of the states, of which each program does its own tile.

        Gives the stage that combines those parts, the stage itself if there is only one part, or None if it cannot
        join.
        """
        root, rows = stage.value, reduced_axes(stage)
        if not isinstance(root, Reduce) or root.kind not in COMBINER or len(reductions_in(root)) > 1 or not rows:
            return None
        if (axes := self._match(root, (*stage.indices, *rows))) is None:
            return None
        body, where = (self._for_a_reader(substitute(part, axes)) for part in (root.body, root.where))
        if body is None or where is None:
            return None
        reduced = tuple(axis for axis in self.axes if axis in map(axes.get, rows))
        kept, total = (
            tuple(axes[index] for index in stage.indices),
            Reduce(root.kind, reduced, body, where, root.default),
        )
        shared = [self.segment] if self.segment is not None and self.axis in reduced else []
        if not (tiled := (*(axis for axis in reduced if axis is not self.axis), *shared)):
            self.stores[stage.name] = Store(Load(stage.name, kept, root.type), kept, total)
            return stage
        part = part_index("_".join([self.name, *(axis.name for axis in tiled)]), least=0, most=2**30)
        parts = name(f"{stage.name}_parts")
        self.parts[part] = tiled
        self.stores[parts] = Store(Load(parts, (part, *kept), root.type), kept, total)
        element = Load(parts, (part, *stage.indices), root.type)
        return replace(stage, value=Reduce(root.kind, (part,), element, default=root.default))

    def _match(self, value: Expr, indices: Collection[Index]) -> dict[Index, Index] | None:
        """Which of the kernel's axes each index is, by a read of a member."""
        load = next((each for each in loads_in(value) if each.tensor in self.members), None)
        pairs = zip(load.subscripts, self.members[load.tensor].indices, strict=True) if load is not None else ()
        found = {own: axis for at, axis in pairs for own in at.free if own.extent is axis.extent}
        return found if found.keys() == set(indices) and {*found.values()} == {*self.axes} else None

    def _in_registers(self, value: Expr) -> Expr | None:
        """The value with `Carried` in place of its reads. None if it reads what the kernel lacks at that step."""

        def carried(node: Expr) -> Expr:
            if not isinstance(node, Load) or (member := self.members.get(node.tensor)) is None:
                return node
            pairs = dict(zip(member.indices, node.subscripts, strict=True))
            ahead, state = polynomial(pairs.pop(self.axis) - self.axis).constant, self.states.get(node.tensor)
            if ahead is None or any(axis is not at for axis, at in pairs.items()):
                return node
            if state is None or not ahead:
                return node if ahead else member.value
            back = ahead if state.reverse else -ahead
            return state.element.at(back) if 0 < back <= (STRETCH if state.checkpoint is None else 1) else node

        value = simplify(rewrite(simplify(value), carried))
        return value if tensors_read(value).isdisjoint(self.stores) else None

    def _for_a_reader(self, value: Expr) -> Expr | None:
        """As `_in_registers`, but no reader may cost the kernel its scan, which has few of the earlier steps."""
        found, recurrence = self._in_registers(value), Recurrence(self.axis, (*self.states.values(),), False)
        without = Cluster("", (), (), (), (), "", recurrence=recurrence)
        stores = () if found is None else (Store(Load("", (), found.type), (), found),)
        return found if can_scan(replace(without, stores=stores)) == can_scan(without) else None

    def cluster(self, needed: Collection[str]) -> Cluster | None:
        stores = tuple(store for name, store in self.stores.items() if name in needed)
        read = {each.name for each in find(Carried, *(part for store in stores for part in (store.value, store.where)))}
        for state in [*reversed(self.states.values())] * len(self.states):
            read |= {each.name for each in find(Carried, state.value)} if state.element.name in read else set()
        states = tuple(state for name, state in self.states.items() if name in read)
        directions = [state.reverse for state in states if state.checkpoint is None]
        parts = tuple(each for each in self.parts.items() if any(each[0] in store.target.free for store in stores))
        stretch = self.stretch or (SHORT_STRETCH if parts else STRETCH)
        recurrence = Recurrence(self.axis, states, any(directions), parts, stretch, self.segment, self.length)
        parallel = self.parallel if self.segment is None else (*self.parallel, self.segment)
        members = (*(state.element.name for state in states), *(store.target.tensor for store in stores))
        reason = "it is a recurrence, whose steps wait for each other"
        made = Cluster(self.name, parallel, (self.axis,), stores, members, reason, recurrence=recurrence)
        return made if stores else None
