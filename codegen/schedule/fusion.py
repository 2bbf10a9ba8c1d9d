"""Fusion. A stage joins a kernel if it reads that kernel's results only where the kernel has them in registers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from codegen.ir.nodes import Apply, Expr, Index, Load, Reduce, Type, args_of, eq, ne
from codegen.ir.op import Definition, Op, expressions_of
from codegen.ir.ranges import interval
from codegen.ir.recurrences import is_elementwise
from codegen.ir.simplify import simplify
from codegen.ir.sorting import is_sort
from codegen.ir.walk import (
    Names,
    fresh,
    loads_in,
    postorder,
    product,
    reductions_in,
    row_major,
    substitute,
    tensors_read,
)
from codegen.schedule.chunks import in_chunks
from codegen.schedule.cluster import Cluster, Fused, Store, part_index
from codegen.schedule.contraction import factors_of
from codegen.schedule.drafts import Draft
from codegen.schedule.factors import prepared
from codegen.schedule.joins import NO_JOIN, with_joins
from codegen.schedule.memory import Memory, Temporary
from codegen.schedule.merging import merge_axes
from codegen.schedule.nests import launches_of, nest_of
from codegen.schedule.packing import with_products
from codegen.schedule.pairing import with_pairs, with_widths
from codegen.schedule.recomputing import along_one_side, shares_a_pass, takes_tiles_of_pairs, width_of
from codegen.schedule.recurrences import Carrier, recurrences_last
from codegen.schedule.reindex import as_digits, reindex
from codegen.schedule.rows import rows_of, with_private_loops, with_rows
from codegen.schedule.segments import segment_length, with_starts
from codegen.schedule.sorting import sort_of
from codegen.schedule.stages import Stages, outline, stages_of
from codegen.schedule.tiling import Fusion
from codegen.schedule.variant import Variant

_MOST_SURPLUS = 64  # a stage may lack some of a kernel's parallel axes if they are this small, and is then repeated


@lru_cache(maxsize=512)
def fuse(op: Op, variant: Variant, fusion: Fusion) -> Fused:
    stages = stages_of(op, variant, with_joins(fusion, NO_JOIN))
    fused = _Fuser(op, variant, stages, fusion).run()
    if _overwrites_too_early(op, fused.clusters):
        fused = _Fuser(op, variant, stages, fusion).run_with_copies()
    fused = in_chunks(fused, stages.weights, Memory(op, variant, fused.buffers))
    fused = with_pairs(fused, stages.weights, Memory(op, variant, fused.buffers), fusion.in_chunks)
    fused = replace(fused, clusters=tuple(map(reindex, fused.clusters)))
    fused = with_products(fused, Memory(op, variant, fused.buffers))
    memory = Memory(op, variant, fused.buffers)
    return replace(fused, clusters=tuple(each for cluster in fused.clusters for each in merge_axes(cluster, memory)))


def _overwrites_too_early(op: Op, clusters: Sequence[Cluster]) -> bool:
    """In place is safe if only the thread that writes an element reads it from then on."""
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


class _Fuser:
    def __init__(self, op: Op, variant: Variant, stages: Stages, fusion: Fusion) -> None:
        self.op, self.variant, self.stages, self.fusion = op, variant, stages, fusion
        self.memory = Memory(op, variant, {})
        self.definitions, self.factors, self.partners = prepared(stages, self.memory)
        self.buffers: dict[str, Temporary] = {}  # those that no stage defines
        self.drafts: list[Draft] = []
        self.ready: dict[str, int] = {}  # the first kernel that may read each stage
        self.taken, self.labels = {*stages.taken, *self.factors}, dict(stages.labels)
        self.shapes: dict[str, tuple[Expr, ...]] = {}

    def run(self) -> Fused:
        self._place_all(self.definitions)
        return self._result()

    def run_with_copies(self) -> Fused:
        """In-place outputs wait in buffers until every read is done."""
        stages = {stage.name: stage for stage in self.definitions}
        waiting = {name: replace(stages[name], name=self._name(f"{name}_new")) for name in self.op.inplace}
        self._place_all([waiting.get(name, stage) for name, stage in stages.items()])
        for name, stage in waiting.items():
            self.ready[stage.name] = len(self.drafts)
            self._place(Definition(name, stage.indices, stage.element))
        return self._result()

    def _name(self, wish: str) -> str:
        self.taken.add(name := fresh(wish, self.taken))
        return name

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

    def _add_whole(self, kernels: Sequence[Carrier | Cluster], tensors: Iterable[str]) -> None:
        self.drafts += [Draft(each.name, (), (), "", closed=True, made=each) for each in kernels]
        self.ready |= dict.fromkeys(tensors, len(self.drafts) - isinstance(kernels[-1], Carrier))

    def _place_steps(self, block: Sequence[Definition]) -> None:
        self.shapes |= {each.name: each.shape for each in block}
        names, checkpoints = [each.name for each in block], self.op.checkpoints
        if not is_elementwise(block):
            is_launched = self.fusion.by_launches and all(len(each.loops) == 1 for each in block)
            self._add_whole(launches_of(block) if is_launched else [nest_of(block)], names)
            return
        block = [each.map(with_private_loops) for each in block]
        for position in range(self._first_place(block), len(self.drafts)):
            if isinstance(made := self.drafts[position].made, Carrier) and made.join_block(block, checkpoints):
                self.ready |= dict.fromkeys(names, position)
                return
        self._add_whole(
            [
                Carrier.of(
                    block,
                    checkpoints,
                    segment_length(block, self.memory) * self.fusion.in_segments,
                )
            ],
            names,
        )

    def _place(self, stage: Definition) -> None:
        if self.fusion.recomputes and (steps := along_one_side(stage, f"{stage.name}_rows", self._name)):
            self._place(steps[0])
            stage = steps[1]
        stage = with_rows(stage)
        has_pairs = self.fusion.recomputes and takes_tiles_of_pairs(stage)
        if not self.fusion.unshared_axes and not has_pairs and (in_two := self._top_then_position(stage)):
            stage = in_two
        self.shapes[stage.name] = stage.shape
        needs = sorted(tensors_read(*stage.expressions) & set(self.ready), key=lambda name: (self.ready[name], name))
        first = self.ready[needs[-1]] if needs else 0
        is_checkpoint = stage.name in self.stages.checkpoints
        joins = [self._join_pairs, self._join_steps, self._join_partner, self._join, self._join_split]
        positions = [*range(first, len(self.drafts))]
        if stage.name in self.factors:  # beside a sum of its sources, rather than in the product that has to store them
            joins, positions = [self._join], positions[::-1]
        for join in () if stage.scatters or is_checkpoint else joins[:1] if has_pairs else joins:
            if any(join(position, stage) for position in positions):
                return
        reason = f"it reads {needs[-1]} at positions that other programs compute" if needs else ""
        reason = reason or ("its axes are not those of an earlier kernel" if self.drafts else "")
        self.drafts.append(Draft(stage.name, stage.indices, rows_of(stage), reason, closed=is_checkpoint))
        if has_pairs:
            width = width_of(stage)
            self.drafts[-1].parallel = tuple(index for index in stage.indices if index is not width)
            self.drafts[-1].widths = {} if width is None else {width.extent: width}
        self.drafts[-1].add(stage)
        self.ready[stage.name] = len(self.drafts) - 1
        for scatter in stage.scatters:
            self.drafts[-1].closed = True
            axes = scatter.indices
            target = Load(stage.name, scatter.subscripts, stage.value.type)
            store = Store(target, axes, scatter.value, scatter.where, atomic=True, adds=True)
            store = replace(store, tallied=self.variant.tallies and scatter.is_picked)
            parallel = tuple(index for index in axes if index.extent.on_host)
            reason = f"it adds to {stage.name} with atomics, since no gather can stand for it"
            if scatter.distinct:
                store = replace(store, value=target + scatter.value, atomic=False)
                reason = f"it adds to {stage.name} at places of which an order has none twice"
            self.drafts.append(Draft(self._name(f"{stage.name}_scatter"), parallel, (), reason, {}, [store], True))
            self.ready[stage.name] = len(self.drafts)

    def _top_then_position(self, stage: Definition) -> Definition | None:
        """Programs cannot share an argmax, but they can share a maximum and then the least position that has it."""
        root = stage.value
        if not (isinstance(root, Reduce) and root.kind == "argmax" and root.default is None and rows_of(stage)):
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
        if not shares_a_pass(member, list(draft.members.values()), draft.parallel, draft.rows):
            return False
        if self.fusion.in_chunks and not set(member.indices) <= set(draft.parallel):
            return False
        draft.widths |= {index.extent: index for index in member.indices if index not in draft.parallel}
        draft.add(member)
        self.ready[stage.name] = position
        return True

    def _join_steps(self, position: int, stage: Definition) -> bool:
        if not isinstance(carrier := self.drafts[position].made, Carrier):
            return False
        if carrier.join(stage):
            self.ready[stage.name] = position + (stage.name not in carrier.members)
        elif (rest := carrier.join_reduction(stage, self._name)) is None:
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
        draft, rows = self.drafts[position], rows_of(stage)
        places = self.partners.get((draft.name, stage.name))
        is_alone = sum(isinstance(each.value, Reduce) for each in draft.members.values()) == 1
        if (
            not places
            or not is_alone
            or any(self.ready.get(name, -1) >= position for name in tensors_read(stage.value))
        ):
            return False
        own = draft.rows
        if [row.extent for row in rows] != [row.extent for row in own]:
            names = Names(draft.index_names)
            own = tuple(Index(names.take(row.name), row.extent) for row in rows)
            draft.rows += own
        draft.add(draft.translate(stage, dict(zip((*stage.indices, *rows), (*places, *own), strict=True)), self.labels))
        self.ready[stage.name] = position
        return True

    def _join(self, position: int, stage: Definition) -> bool:
        draft = self.drafts[position]
        is_closed = draft.closed and not (stage.name in self.factors and draft.name in self.stages.checkpoints)
        # Lanes leave a loop over a varying range at different times, so they cannot meet along a row inside it.
        diverges = bool(draft.rows) and not rows_of(stage) and bool(reductions_in(stage.value))
        axes = None if is_closed or diverges or draft.widths is not None else draft.match(stage)
        if axes is None:
            return False
        kept, reduced = ({axes[index] for index in indices} for indices in (stage.indices, rows_of(stage)))
        parallel, rows = set(draft.parallel), set(draft.rows)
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
        draft, root = self.drafts[position], stage.value
        assert isinstance(root, Reduce)
        if root.kind == "argmax":
            return False
        part, name, own = (
            part_index(draft.name),
            self._name(f"{stage.name}_parts"),
            draft.translate(stage, axes, self.labels),
        )
        draft.extra.append(Store(Load(name, (part, *own.indices), root.type), own.indices, own.value))
        self.shapes[name], self.ready[name] = (part.extent, *stage.shape), position + 1
        total = Reduce(root.kind, (part,), Load(name, (part, *stage.indices), root.type), default=root.default)
        self._place(replace(stage, value=total))
        return True

    def _with_starts(self, cluster: Cluster) -> list[Cluster]:
        if cluster.recurrence is None or cluster.recurrence.segment is None:
            return [cluster]
        made = with_starts(cluster, self._name)
        for target in (store.target for each in made[:-1] for store in each.stores):
            self.shapes[target.tensor] = tuple(index.extent for index in cluster.parallel)
        return made

    def _result(self) -> Fused:
        outputs = self.stages.outputs
        needed = set(outputs)
        clusters = []
        for draft in reversed(self.drafts):
            if whole := draft.made.cluster(needed) if isinstance(draft.made, Carrier) else draft.made:
                for each in reversed(self._with_starts(whole)):
                    clusters.append(each)
                    needed |= {*tensors_read(*each.expressions), *(store.target.tensor for store in each.stores)}
            draft.extra = [store for store in draft.extra if store.target.tensor in needed]
            stored = [each for each in draft.members.values() if each.name in needed]
            exact = self.stages.checkpoints
            own = [
                Store(draft.places.get(s.name, s.element), s.indices, s.value, exact=s.name in exact) for s in stored
            ]
            stores = (*own, *draft.extra)
            in_parts = bool(draft.extra) and not draft.closed
            swept, part = (draft.parallel, part_index(draft.name)) if in_parts else ((), None)
            members = (*draft.members, *(store.target.tensor for store in draft.extra))
            if stores:
                cluster = Cluster(draft.name, draft.parallel, draft.rows, stores, members, draft.reason, swept, part)
                clusters.append(cluster if draft.widths is None else with_widths(cluster))
                needed |= tensors_read(*clusters[-1].expressions)
        # An integer that fits 32 bits is stored so, and its readers then compute in 32 bits too.
        scattered = {store.target.tensor for draft in self.drafts for store in draft.extra}
        narrow = {
            each.name: "int32"
            for draft in self.drafts
            for each in draft.members.values()
            if each.value.type == Type.INT
            and each.name not in scattered
            and interval(each.value).within(-(2**31), 2**31 - 1)
        }
        buffers = {
            name: self.memory.temporary(shape, narrow.get(name))
            for name, shape in self.shapes.items()
            if name in needed - outputs
        }
        buffers |= {name: each for name, each in {**self.buffers, **self.factors}.items() if name in needed}
        results = {outline(each.value): each.name for draft in self.drafts for each in reversed(draft.members.values())}
        results |= {
            outline(s.value): s.target.tensor.removesuffix("s") for d in self.drafts for s in d.extra if not s.adds
        }
        labels = {**self.labels, **results}
        sources = self.stages.sources | {each.name: each for each in self.definitions if each.name in self.factors}
        return Fused(tuple(reversed(clusters)), buffers, sources, labels, frozenset(self.op.tensors))
