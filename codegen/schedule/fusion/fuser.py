"""Fusion. A stage joins a kernel if it reads that kernel's results only where the kernel has them in registers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from codegen.ir.nodes import Apply, Expr, Index, Load, Reduce, Type, args_of, eq, ne
from codegen.ir.op import Definition, Op, Scatter, expressions_of
from codegen.ir.ranges import interval
from codegen.ir.recurrences import is_elementwise
from codegen.ir.simplify import simplify
from codegen.ir.sorting import is_sort
from codegen.ir.walk import (
    Names,
    loads_in,
    postorder,
    product,
    reductions_in,
    row_major,
    substitute,
    tensors_read,
)
from codegen.schedule.analysis.contraction import factors_of
from codegen.schedule.analysis.digits import as_digits
from codegen.schedule.analysis.exactness import exact_nodes
from codegen.schedule.analysis.recomputing import along_one_side, shares_a_pass, takes_tiles_of_pairs, width_of
from codegen.schedule.analysis.rows import reduced_axes, with_private_loops, with_rows
from codegen.schedule.cluster import Cluster, Fused, Store
from codegen.schedule.fusion.drafts import Draft
from codegen.schedule.fusion.nests import launches_of, nest_of
from codegen.schedule.fusion.recurrences import RecurrenceDraft, recurrences_last
from codegen.schedule.fusion.scatters import with_shared_scatters
from codegen.schedule.fusion.segments import segment_length, with_starts
from codegen.schedule.fusion.sorting import sort_of
from codegen.schedule.indices import part_index
from codegen.schedule.inlining.factors import prepared
from codegen.schedule.inlining.stages import Stages
from codegen.schedule.labels import structure_hash
from codegen.schedule.memory import Memory, Temporary
from codegen.schedule.tiling import Fusion
from codegen.schedule.variant import Variant

_MOST_SURPLUS = 64  # a stage may lack some of a kernel's parallel axes if they are this small, and is then repeated


def _groups_read(value: Expr, members: Mapping[str, Definition]) -> Iterator[tuple[Index, Expr, Expr]]:
    """Each `index // size` at which a member is read under no condition, with the member's count of groups.

    Such a read was proved in range, so those groups cover the whole of the index.
    """
    conditional = ("select", "and", "or")
    for node in postorder(value, enter=lambda node: isinstance(node, Apply) and node.function not in conditional):
        if isinstance(node, Load) and node.tensor in members:
            for subscript, groups in zip(node.subscripts, members[node.tensor].shape, strict=True):
                index, size = args_of(subscript, "floordiv") or (None, subscript)
                if isinstance(index, Index):
                    yield index, size, groups


class Fuser:
    """Places the stages in order, each in the first kernel that one of the `_join` methods can put it in."""

    def __init__(self, op: Op, variant: Variant, stages: Stages, fusion: Fusion) -> None:
        self.op, self.variant, self.stages, self.fusion = op, variant, stages, fusion
        self.memory = Memory(op, variant, {})
        self.definitions, self.factors, self.partners = prepared(stages, self.memory)
        self.buffers: dict[str, Temporary] = {}  # those that no stage defines
        self.drafts: list[Draft] = []
        self.ready: dict[str, int] = {}  # the first kernel that may read each stage
        self._name, self.labels = Names([*stages.taken, *self.factors]).take, dict(stages.labels)
        self.shapes: dict[str, tuple[Expr, ...]] = {}

    def run(self) -> Fused:
        self._place_all(self.definitions)
        return self._result()

    def run_with_copies(self) -> Fused:
        """As `run`, but outputs in place wait in buffers until every read is done."""
        stages = {stage.name: stage for stage in self.definitions}
        waiting = {name: replace(stages[name], name=self._name(f"{name}_new")) for name in self.op.inplace}
        self._place_all([waiting.get(name, stage) for name, stage in stages.items()])
        for name, stage in waiting.items():
            self.ready[stage.name] = len(self.drafts)
            self._place(Definition(name, stage.indices, stage.element))
        return self._result()

    def _place_all(self, stages: Sequence[Definition]) -> None:
        for block in recurrences_last(stages):
            if block[0].loops:
                self._place_steps(block)
            elif is_sort(block[0].value):
                clusters, buffers, result = sort_of(block[0], self.variant, self._name)
                self._add_whole(clusters, buffers)
                self.buffers |= buffers
                self._place(result)
            else:
                self._place(block[0])

    def _first_place(self, stages: Sequence[Definition]) -> int:
        return max((self.ready.get(name, 0) for name in tensors_read(*expressions_of(stages))), default=0)

    def _add_whole(self, kernels: Sequence[RecurrenceDraft | Cluster], tensors: Iterable[str]) -> None:
        """Appends kernels that no stage can join, but for a recurrence's."""
        self.drafts += [Draft(each.name, (), (), "", closed=True, made=each) for each in kernels]
        may_be_joined = any(isinstance(each, RecurrenceDraft) for each in kernels[-1:])
        self.ready |= dict.fromkeys(tensors, len(self.drafts) - may_be_joined)

    def _place_steps(self, block: Sequence[Definition]) -> None:
        self.shapes |= {each.name: each.shape for each in block}
        names, checkpoints = [each.name for each in block], self.op.checkpoints
        if not is_elementwise(block):
            is_launched = self.fusion.by_launches and all(len(each.loops) == 1 for each in block)
            self._add_whole(launches_of(block) if is_launched else [nest_of(block)], names)
            return
        block = [each.map(with_private_loops) for each in block]
        for position in range(self._first_place(block), len(self.drafts)):
            if isinstance(made := self.drafts[position].made, RecurrenceDraft) and made.join_block(block, checkpoints):
                self.ready |= dict.fromkeys(names, position)
                return
        length = segment_length(block, self.memory) if self.fusion.in_segments else 0
        self._add_whole([RecurrenceDraft.of(block, checkpoints, length)], names)

    def _place(self, stage: Definition) -> None:
        """Puts a stage into the first kernel that can take it, or else into a new one."""
        if self.fusion.recomputes and (steps := along_one_side(stage, f"{stage.name}_rows", self._name)):
            self._place(steps[0])
            stage = steps[1]
        stage = with_rows(stage)
        has_pairs = self.fusion.recomputes and takes_tiles_of_pairs(stage)
        if not self.fusion.unshared_axes and not has_pairs and (in_two := self._top_then_position(stage)):
            stage = in_two
        self.shapes[stage.name] = stage.shape
        may_join = not stage.scatters and stage.name not in self.stages.materialised
        if not (may_join and self._join_any(stage, has_pairs)):
            self._start_kernel(stage, has_pairs)
            for scatter in stage.scatters:
                self._add_scatter(stage, scatter)

    def _join_any(self, stage: Definition, has_pairs: bool) -> bool:
        joins = [self._join_pairs, self._join_steps, self._join_partner, self._join, self._join_split]
        positions = [*range(self._first_place([stage]), len(self.drafts))]
        if stage.name in self.factors:  # beside a sum of its sources, rather than in the product that has to store them
            joins, positions = [self._join], positions[::-1]
        return any(join(position, stage) for join in (joins[:1] if has_pairs else joins) for position in positions)

    def _start_kernel(self, stage: Definition, has_pairs: bool) -> None:
        if needs := tensors_read(*stage.expressions) & self.ready.keys():
            latest = max(needs, key=lambda name: (self.ready[name], name))
            reason = f"it reads {latest} at positions that other programs compute"
        else:
            reason = "its axes are not those of an earlier kernel" if self.drafts else ""
        is_closed = bool(stage.scatters) or stage.name in self.stages.materialised
        draft = Draft(stage.name, stage.indices, reduced_axes(stage), reason, closed=is_closed)
        if has_pairs:
            width = width_of(stage)
            draft.parallel = tuple(index for index in stage.indices if index is not width)
            draft.widths = {} if width is None else {width.extent: width}
        draft.add(stage)
        self.ready[stage.name] = len(self.drafts)
        self.drafts.append(draft)

    def _add_scatter(self, stage: Definition, scatter: Scatter) -> None:
        """A kernel after the one that writes the stage's starting value."""
        target = Load(stage.name, scatter.subscripts, stage.value.type)
        store = Store(target, scatter.indices, scatter.value, scatter.where, adds=True)
        if scatter.distinct:
            store = replace(store, value=target + scatter.value)
            reason = f"it adds to {stage.name} at places that all differ"
        else:
            store = replace(store, atomic=True, tallied=self.variant.tallies and scatter.is_picked)
            reason = f"it adds to {stage.name} with atomics, since no gather can stand for it"
        parallel = tuple(index for index in scatter.indices if index.extent.on_host)
        self.drafts.append(Draft(self._name(f"{stage.name}_scatter"), parallel, (), reason, extra=[store], closed=True))
        self.ready[stage.name] = len(self.drafts)

    def _top_then_position(self, stage: Definition) -> Definition | None:
        """An argmax as a maximum, which is placed now, and the least position that has it. Programs can share those."""
        root = stage.value
        if not (isinstance(root, Reduce) and root.kind == "argmax" and root.default is None and reduced_axes(stage)):
            return None
        top = Definition(self._name(f"{stage.name}_top"), stage.indices, replace(root, kind="max"))
        self._place(top)
        is_top = simplify(root.where & (eq(root.body, top.element) | ne(root.body, root.body)))
        return replace(stage, value=Reduce("min", root.indices, root.indices[0], is_top))

    def _join_pairs(self, position: int, stage: Definition) -> bool:
        """A kernel of pairwise values takes their other reductions in its pass, and what is made of its results."""
        draft = self.drafts[position]
        if draft.widths is None or draft.closed or (axes := draft.match_pairs(stage)) is None:
            return False
        member = draft.translate(stage, axes, self.labels)
        if not shares_a_pass(member, list(draft.members.values()), draft.parallel, draft.reduced):
            return False
        if self.fusion.in_chunks and not set(member.indices) <= set(draft.parallel):
            return False
        draft.widths |= {index.extent: index for index in member.indices if index not in draft.parallel}
        draft.add(member)
        self.ready[stage.name] = position
        return True

    def _join_steps(self, position: int, stage: Definition) -> bool:
        """A recurrence's kernel takes what is made of its states, step by step."""
        if not isinstance(kernel := self.drafts[position].made, RecurrenceDraft):
            return False
        if kernel.join(stage):
            self.ready[stage.name] = position + (stage.name not in kernel.members)
        elif (rest := kernel.join_reduction(stage, self._name)) is None:
            return False
        elif rest is stage:
            self.ready[stage.name] = position + 1
        else:
            (parts,) = loads_in(rest.value)
            self.shapes[parts.tensor] = tuple(index.extent for index in parts.subscripts if isinstance(index, Index))
            self.ready[parts.tensor] = position + 1
            self._place(rest)
        return True

    def _join_partner(self, position: int, stage: Definition) -> bool:
        """Two products that meet share a kernel, and so the reads of a factor that both have."""
        draft, rows = self.drafts[position], reduced_axes(stage)
        places = self.partners.get((draft.name, stage.name))
        is_alone = sum(isinstance(each.value, Reduce) for each in draft.members.values()) == 1
        waits = any(self.ready.get(name, -1) >= position for name in tensors_read(stage.value))
        if not places or not is_alone or waits:
            return False
        own = draft.reduced
        if [row.extent for row in rows] != [row.extent for row in own]:
            names = Names(draft.index_names)
            own = tuple(Index(names.take(row.name), row.extent) for row in rows)
            draft.reduced += own
        draft.add(draft.translate(stage, dict(zip((*stage.indices, *rows), (*places, *own), strict=True)), self.labels))
        self.ready[stage.name] = position
        return True

    def _join(self, position: int, stage: Definition) -> bool:
        """The usual join: an epilogue, a second reduction of the same rows, or a second pass over them."""
        draft = self.drafts[position]
        is_closed = draft.closed and not (stage.name in self.factors and draft.name in self.stages.materialised)
        # Lanes leave a loop over a varying range at different times, so they cannot meet along a row inside it.
        diverges = bool(draft.reduced) and not reduced_axes(stage) and bool(reductions_in(stage.value))
        axes = None if is_closed or diverges or draft.widths is not None else draft.match(stage)
        if axes is None:
            return False
        kept, reduced = ({axes[index] for index in indices} for indices in (stage.indices, reduced_axes(stage)))
        parallel, rows = set(draft.parallel), set(draft.reduced)
        if (reduced or kept != parallel) and factors_of(next(iter(draft.members.values())).value, draft.parallel):
            return False  # only an epilogue leaves a product fit for tensor cores
        # Some work rules out that programs share a row, which a kernel with few other elements needs.
        may_stay_whole = len(rows) <= self.fusion.unshared_axes
        if parallel and parallel <= reduced:
            whole_row = self.fusion.column_sums and kept == rows and len(rows) == 1
            return (whole_row or (not kept and may_stay_whole)) and self._join_in_parts(position, stage, axes)
        along = bool(reduced) or not rows.isdisjoint(kept)
        again = along and not (tensors_read(stage.value).isdisjoint(draft.members) and (reduced or draft.is_one_pass))
        if again and not (parallel and may_stay_whole and parallel <= kept):
            return False
        surplus = interval(product(index.extent for index in draft.parallel if index not in kept))
        if not surplus.within(1, _MOST_SURPLUS) or (reduced and (reduced != rows or not kept <= parallel)):
            return False
        # Programs that share the rows store this as they sweep them, so an empty row would leave it unwritten.
        if not rows.isdisjoint(kept) and any(interval(row.extent).lo < 1 for row in rows - kept):
            return False
        draft.add(draft.translate(stage, axes, self.labels))
        self.ready[stage.name] = position
        return True

    def _join_split(self, position: int, stage: Definition) -> bool:
        """An output that reads a result for each group, at `c // 8`, can join the kernel over those groups."""
        draft = self.drafts[position]
        subscripts = [s for load in loads_in(stage.value) if load.tensor in draft.members for s in load.subscripts]
        digits = {index: as_digits(index, [*stage.indices, *subscripts]) or (index,) for index in stage.indices}
        for index, size, groups in _groups_read(stage.value, draft.members):
            if len(own := digits.get(index, ())) == 2 and own[1].extent is size:
                digits[index] = Index(own[0].name, groups), own[1]
        indices = tuple(digit for each in digits.values() for digit in each)
        if indices == stage.indices or reductions_in(stage.value) or stage.name not in self.stages.outputs:
            return False
        value = simplify(substitute(stage.value, {index: row_major(each) for index, each in digits.items()}))
        if not self._join(position, Definition(stage.name, indices, value)):
            return False
        axes = dict(zip(indices, draft.members[stage.name].indices, strict=True))
        at = tuple(simplify(row_major([axes[digit] for digit in each])) for each in digits.values())
        draft.places[stage.name] = Load(stage.name, at, value.type)
        return True

    def _join_in_parts(self, position: int, stage: Definition, axes: dict[Index, Index]) -> bool:
        """A reduction over the kernel's parallel axes leaves partial results, which a later stage combines."""
        draft, root = self.drafts[position], stage.value
        assert isinstance(root, Reduce)
        if root.kind == "argmax":
            return False
        part, name = part_index(draft.name), self._name(f"{stage.name}_parts")
        own = draft.translate(stage, axes, self.labels)
        draft.extra.append(Store(Load(name, (part, *own.indices), root.type), own.indices, own.value))
        self.shapes[name], self.ready[name] = (part.extent, *stage.shape), position + 1
        total = Reduce(root.kind, (part,), Load(name, (part, *stage.indices), root.type), default=root.default)
        self._place(replace(stage, value=total))
        return True

    def _with_starts(self, cluster: Cluster) -> list[Cluster]:
        """The cluster, after the kernels that find where each of its segments starts."""
        if cluster.recurrence is None or cluster.recurrence.segment is None:
            return [cluster]
        made = with_starts(cluster, self._name)
        for target in (store.target for each in made[:-1] for store in each.stores):
            self.shapes[target.tensor] = tuple(index.extent for index in cluster.parallel)
        return made

    def _result(self) -> Fused:
        """Goes backwards, so that each kernel stores only what the outputs or later kernels need."""
        needed, clusters = set(self.stages.outputs), list[Cluster]()
        exact = set(self.stages.materialised)  # the other pass may compute these again, where this one reads them
        for draft in reversed(self.drafts):
            if whole := draft.made.cluster(needed) if isinstance(draft.made, RecurrenceDraft) else draft.made:
                for each in reversed(self._with_starts(whole)):
                    clusters.append(each)
                    needed |= {*tensors_read(*each.expressions), *(store.target.tensor for store in each.stores)}
            draft.extra = [store for store in draft.extra if store.target.tensor in needed]
            if cluster := draft.cluster(needed, exact):
                clusters.append(cluster)
                exact |= {node.tensor for node in exact_nodes(cluster) if isinstance(node, Load)}
                needed |= tensors_read(*cluster.expressions)
        sources = self.stages.sources | {each.name: each for each in self.definitions if each.name in self.factors}
        tensors = frozenset(self.op.tensors)
        # A kernel that is put off might read what an output in place has overwritten by then.
        ordered = tuple(clusters[::-1]) if self.op.inplace else with_shared_scatters(clusters[::-1])
        return Fused(ordered, self._temporaries(needed), sources, self._all_labels(), tensors)

    def _temporaries(self, needed: set[str]) -> dict[str, Temporary]:
        """An integer that fits 32 bits is stored so, and its readers then compute in 32 bits too."""
        scattered = {store.target.tensor for draft in self.drafts for store in draft.extra}
        integers = [each for draft in self.drafts for each in draft.members.values() if each.value.type == Type.INT]
        narrow = {each.name for each in integers if interval(each.value).within(-(2**31), 2**31 - 1)} - scattered
        buffers = {
            name: self.memory.temporary(shape, "int32" if name in narrow else None)
            for name, shape in self.shapes.items()
            if name in needed and name not in self.stages.outputs
        }
        return buffers | {name: each for name, each in (self.buffers | dict(self.factors)).items() if name in needed}

    def _all_labels(self) -> dict[int, str]:
        members = [each for draft in self.drafts for each in reversed(draft.members.values())]
        parts = [store for draft in self.drafts for store in draft.extra if not store.adds]
        labels = self.labels | {structure_hash(each.value): each.name for each in members}
        return labels | {structure_hash(store.value): store.target.tensor.removesuffix("s") for store in parts}
