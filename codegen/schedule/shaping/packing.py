"""Putting products on tensor cores. A factor is read many times, so one that is slow to read is first copied."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, permutations, product

from codegen.algebra.terms import given, term_of
from codegen.ir import facts
from codegen.ir.nodes import ONE, ZERO, Apply, Const, Expr, Index, Load, Reduce, Type, ceildiv, lift, select
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import divisor
from codegen.ir.simplify import simplify
from codegen.ir.walk import Names, all_of, find, is_plain, loads_in, numbered, rewrite, row_major, substitute
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.analysis import instructions
from codegen.schedule.analysis.access import stride_ranks
from codegen.schedule.analysis.contraction import (
    SHORTEST_VECTOR,
    Factors,
    ends_in_vectors,
    find_products,
    is_narrow,
    runs_along,
    unmasked,
    vector_lanes,
    when_on_tensor_cores,
)
from codegen.schedule.analysis.operands import common_operands, operands_of
from codegen.schedule.analysis.windows import is_short
from codegen.schedule.cluster import Cluster, Fused, HostLoop, Store
from codegen.schedule.late import Late, both, either, equal, is_constant, is_late, negated
from codegen.schedule.memory import Memory, Temporary
from codegen.schedule.shaping.matrices import as_matrices
from codegen.schedule.shaping.reindex import split_axis

_DEAR_FACTOR = 60  # instructions; computing it for each tile would take longer than the product


def with_products(fused: Fused, memory: Memory) -> Fused:
    """Makes a product of each cluster that is one, after the kernels that copy its factors.

    In a late variant the plain reduction stays too, for the calls in which the product is small or in float64.
    """
    packer = _Packer(fused, memory)
    for cluster in fused.clusters:
        when: Late = False
        if found := [] if cluster.has_fixed_axes else find_products(cluster, packer.memory):
            packer.batch = found[0].left.free & found[0].right.free - set(cluster.reduced)
            packer.summed = cluster.reduced
            sums = zip(found, cluster.reductions, strict=True)
            when = either(*(when_on_tensor_cores(each, cluster.parallel, node.indices, memory) for each, node in sums))
            as_given, in_vectors = packer.when_copies_are_idle(found)
            packer.add_products(replace(cluster, when=lift(both(when, negated(as_given)))), found)
            if as_given is not False:
                packer.add_products(replace(cluster, when=lift(both(when, as_given))), found, in_vectors)
        if when is not True:
            packer.clusters.append(replace(cluster, when=lift(negated(when))))
    return replace(fused, clusters=tuple(packer.clusters), buffers=packer.memory.buffers)


def _with_vectors_last(indices: tuple[Index, ...], memory: Memory) -> tuple[Index, ...]:
    whole = [index for index in indices if ends_in_vectors([index], memory)]
    return (*(index for index in indices if index is not whole[-1]), whole[-1]) if whole else indices


class _Packer:
    def __init__(self, fused: Fused, memory: Memory) -> None:
        self.memory, self.names = memory, fused.names()
        self.lanes = vector_lanes(memory)
        self.clusters: list[Cluster] = []
        self.batch: frozenset[Index] = frozenset()  # the axes that count the current product's matrices
        self.summed: tuple[Index, ...] = ()
        self.copies: dict[tuple[Expr, str | Expr, HostLoop | None], str] = {}

    def when_copies_are_idle(self, found: Sequence[Factors]) -> tuple[Late, Late]:
        """For a late variant: when the inputs serve as they are, and whether they are then read in vectors.

        A copy with three channels has no vectors, and a window of one tap, or a patch, has them without a copy.
        """
        if not (self.memory.variant.is_late and self.memory.variant.alternatives):
            return False, True
        idle: list[Late] = []
        direct: list[Late] = []
        for load in find(Load, *chain(*found)):
            shape = self.memory.shape(load.tensor)
            if self._is_input(load) and (order := self._better_order(load)) and is_constant(shape[order[-1]]):
                is_row_major = facts.packed(load.tensor, range(len(shape)))
                direct.append(both(is_row_major, _is_whole(shape[-1]), _slides_by_vectors(load.subscripts[-1])))
                has_none = negated(_is_whole(shape[order[-1]]))
                idle.append(both(~facts.packed(load.tensor, order), either(has_none, direct[-1])))
        return either(*idle), either(*direct) if any(map(is_late, direct)) else True

    def _is_input(self, load: Load) -> bool:
        return load.tensor in self.memory.op.forward_inputs

    def add_products(self, cluster: Cluster, found: Sequence[Factors], as_given: Late | None = None) -> None:
        """With `as_given` the inputs are not reordered, and it says whether they are read in vectors."""
        found = [Factors(*(rewrite(side, partial(self._tabulated, user=cluster)) for side in each)) for each in found]
        types = common_operands([operands_of(each, self.memory) for each in found])
        for number, side in product(range(len(found)), range(2)):
            if (unit := self._ragged_axis(found[number][side], cluster)) is not None:
                cluster, found = _padded(cluster, found, unit, self.lanes)
        dtype, keeps_inputs = types.dtype, as_given is not None
        packed = [Factors(*(self.pack(side, dtype, cluster, keeps_inputs) for side in each)) for each in found]
        loads = find(Load, *chain(*packed))
        # A kernel names its 16-bit type by a pointer, and factors made of float32 results alone have none.
        if isinstance(dtype, str) and not types.exact and dtype not in map(self.memory.dtype, loads):
            types = types._replace(dtype="float32")
        runs = {load for side in chain(*packed) for load in runs_along(side, cluster.reduced[0])}
        in_vectors = (
            all(self.reads_vectors(load) for load in loads if load not in runs) if as_given is None else as_given
        )
        cluster, later = self._with_dense_results(cluster)
        self.clusters += [as_matrices(cluster, packed, types, in_vectors, self.memory), *later]

    def _ragged_axis(self, factor: Expr, user: Cluster) -> Index | None:
        """If the factor is a matrix with no axis of whole vectors: the axis with unit stride, which gets padded."""
        loads = sorted(find(Load, factor), key=lambda load: -len(load.free))
        is_a_matrix = loads and loads[0].free == factor.free and all(map(is_plain, loads))
        if not is_a_matrix or self.memory.variant.is_late or user.host_loop or not self.memory.variant.aligned:
            return None
        unit = min(ranks := stride_ranks(loads, self.memory), key=ranks.__getitem__, default=None)
        has_vectors = any(self.memory.divisor(index.extent) % self.lanes == 0 for index in factor.free - self.batch)
        return None if has_vectors or unit is None or unit in self.batch or is_short(unit) else unit

    def _with_dense_results(self, cluster: Cluster) -> tuple[Cluster, list[Cluster]]:
        """With unit stride along the batch, a tile would write single elements. Then a later kernel transposes."""
        ranks = stride_ranks([cluster.stores[-1].target], self.memory)
        unit, (total, *others) = min(ranks, key=ranks.__getitem__, default=None), cluster.reductions
        if unit not in self.batch or others or is_short(unit) or cluster.host_loop:
            return cluster, []
        indices = tuple(sorted(cluster.parallel, key=lambda index: index not in self.batch))
        name = self._add_buffer(f"{cluster.name}_matrices", Temporary(tuple(index.extent for index in indices)))
        element = Load(name, indices, Type.FLOAT)
        stores = tuple(replace(store, value=replace_nodes(store.value, {total: element})) for store in cluster.stores)
        reason = "it turns a product's results into the order of memory"
        turning = replace(
            cluster, name=f"{name}_turned", reduced=(), stores=stores, members=cluster.members[1:], reason=reason
        )
        return replace(cluster, stores=(Store(element, indices, total),), members=cluster.members[:1]), [turning]

    def _tabulated(self, node: Expr, user: Cluster) -> Expr:
        """A rewrite that stores the one reduction that a factor can hold, which says which elements are used."""
        if not isinstance(node, Reduce):
            return node
        indices = tuple(index for index in user.axes if index in node.free)
        return self._copy("used", node, indices, indices, "int8", user, "zeroed where no term reads it")

    def pack(self, factor: Expr, dtype: str | Expr, user: Cluster, keeps_inputs: bool) -> Expr:
        """The factor as the product should read it: as it is, or from a copy that is computed or reordered."""
        if user.host_loop and user.host_loop.carried:  # a copy would be made again at each step
            return factor
        if is_narrow(factor, user.reduced, self.memory):
            return factor
        loads = find(Load, factor)
        # A file serves all layouts, and with its channels last an image's copy is quick to make from each.
        is_an_image = self.memory.variant.is_late and self.memory.op.layouts and any(map(self._has_channels, loads))
        if is_an_image and (copied := self._in_its_sources_shape(factor, dtype, user)) is not None:
            return copied
        is_unpacked = any(load.type == Type.INT and not is_plain(load) for load in loads)
        can_copy = (
            is_plain if isinstance(unmasked(factor), Load) else _slides_nowhere if is_unpacked else _repeats_nothing
        )
        # Pairs of rows are far more than their sources. With a merged k, though, each of their reads would be a gather.
        grows = not any(load.free >= factor.free for load in loads) and len(factor.free - self.batch) <= 3
        is_dear = grows and instructions.of_floats(factor) > _DEAR_FACTOR
        if (is_dear or not grows) and all(map(can_copy, loads)) and not isinstance(factor, Load):
            ranks = stride_ranks(sorted(loads, key=lambda load: -len(load.free)), self.memory)
            unread = -1 if is_dear else math.inf  # last, an axis that no read has shares the work on those
            indices = tuple(sorted((i for i in user.axes if i in factor.free), key=lambda i: -ranks.get(i, unread)))
            indices = _with_vectors_last(indices, self.memory)
            return self._copy("factor", factor, indices, indices, dtype, user, "computed once, not once for each tile")
        if (copied := self._in_its_sources_shape(factor, dtype, user)) is not None:
            return copied

        def reorder(node: Expr) -> Expr:
            """Only the factor may be rounded, not what it is computed from."""
            if not isinstance(node, Load) or (keeps_inputs and self._is_input(node)):
                return node
            return self._reorder(node, dtype if node is unmasked(factor) else self._dtype_of(node), user)

        return rewrite(factor, reorder)

    def _in_its_sources_shape(self, factor: Expr, dtype: str | Expr, user: Cluster) -> Expr | None:
        """A factor that is computed from tensors under one window is copied in their shape.

        Outside them the copy reads as 0, so tests of position stay with the product. Tests of data go into the copy.
        """
        placing = [test for test in _needed_by(factor) if not loads_in(test)]
        of_data = _needed_by(placed := given(factor, placing))
        value = unmasked(whole := given(placed, of_data))
        loads = sorted(find(Load, value), key=lambda load: (is_plain(load), -len(load.free)))
        if not loads or not loads[0].free or loads[0].type != Type.FLOAT or any(map(loads_in, loads[0].subscripts)):
            return None
        main, shape = loads[0], self.memory.shape(loads[0].tensor)
        names = Names(index.name for index in factor.free)
        indices = [Index(names.take(f"i{axis}"), extent) for axis, extent in enumerate(shape)]
        places = {at: index for at, index in zip(main.subscripts, indices, strict=True) if at.free}

        def is_of_an_element(part: Expr) -> bool:
            return not _tests_of_position(part) and simplify(replace_nodes(part, places)).free <= set(indices)

        inside = [test for test in of_data if value is whole and is_of_an_element(test)]
        element = simplify(replace_nodes(select(all_of(inside), value, 0.0), places))
        if isinstance(element, Load) or not is_of_an_element(value) or element.free != set(indices):
            return None
        axes, usable = range(len(shape)), self._vector_axes(main)
        inner = _likely_channels(usable) if usable else axes[-1]
        order = [*(axis for axis in axes if axis != inner), inner]
        moved = tuple(indices[axis] for axis in order), tuple(main.subscripts[axis] for axis in order)
        copy = self._copy("factor", element, *moved, dtype, user, "computed once, not once for each tap")
        outside = [*placing, *(test for test in of_data if test not in inside)]
        return simplify(select(all_of(outside), replace_nodes(whole, {value: copy}), 0.0))

    def _dtype_of(self, load: Load) -> str | Expr:
        is_open = load.tensor not in self.memory.buffers and self.memory.dtype(load) is None
        return facts.dtype(load.tensor) if is_open else self.memory.dtype(load) or "float32"

    def reads_vectors(self, load: Load) -> bool:
        return any(self.memory.stride(load, axis) is ONE for axis in self._vector_axes(load))

    def _vector_axes(self, load: Load) -> list[int]:
        """The axes along which the product could read vectors, if they had unit stride."""
        extents = enumerate(self.memory.shape(load.tensor))
        return [
            axis
            for axis, extent in extents
            if self.memory.divisor(extent) % self.lanes == 0
            and load.subscripts[axis] not in self.batch
            and _moves_by(self.lanes, self.memory.expected(load.subscripts[axis]))
        ]

    def _may_differ(self, load: Load) -> bool:
        """Whether only the call can say in which order the tensor lies."""
        return self.memory.variant.is_late and load.tensor not in self.memory.buffers

    def _has_channels(self, load: Load) -> bool:
        """Whether it is an image, whose channels are alone on their side of the product."""
        sides = [at in self.summed for at in load.subscripts if at not in self.batch]
        return len(sides) > 3 and any(sides.count(side) == 1 for side in sides[:-1])

    def _is_a_matrix(self, load: Load) -> bool:
        """A matrix is never worth a reordered copy."""
        own = [at for at in load.subscripts if at not in self.batch]
        return is_plain(load) and len(own) == len(self._vector_axes(load)) and not self._has_channels(load)

    def _better_order(self, load: Load) -> list[int] | None:
        """The order of a copy that is read in vectors. None if the tensor serves as it is, or no order would."""
        axes, usable = range(len(load.subscripts)), self._vector_axes(load)
        is_ready = self.reads_vectors(load) and (not self._may_differ(load) or self._is_a_matrix(load))
        if load.type != Type.FLOAT or not usable or is_ready:
            return None
        inner = _likely_channels(usable)
        return [*(axis for axis in axes if axis != inner), inner]

    def _reorder(self, load: Load, dtype: str | Expr, user: Cluster) -> Expr:
        if (order := self._better_order(load)) is None:
            return load
        shape, axes, may_differ = self.memory.shape(load.tensor), sorted(order), self._may_differ(load)
        indices = [Index(f"i{axis}", shape[axis]) for axis in axes]
        element = Load(load.tensor, tuple(indices), load.type)
        moved = tuple(indices[axis] for axis in order), tuple(load.subscripts[axis] for axis in order)
        original = (load.tensor, facts.packed(load.tensor, order)) if may_differ else None
        dtype = self._dtype_of(load) if may_differ else dtype
        why = "copied into an order in which it is read in vectors"
        return self._copy(load.tensor, element, *moved, dtype, user, why, original)

    def _add_buffer(self, wish: str, buffer: Temporary) -> str:
        name = self.names.take(wish)
        self.memory = replace(self.memory, buffers={**self.memory.buffers, name: buffer})
        return name

    def _copy(
        self,
        stem: str,
        value: Expr,
        indices: tuple[Index, ...],
        at: tuple[Expr, ...],
        dtype: str | Expr,
        user: Cluster,
        why: str,
        original: tuple[str, Expr] | None = None,
    ) -> Load:
        """A read at `at` of a buffer that holds the value. Products that need the same one share its kernel."""
        key = substitute(value, numbered(indices)), dtype, user.host_loop
        if key not in self.copies:
            buffer = Temporary(tuple(index.extent for index in indices), dtype, original)
            self.copies[key] = name = self._add_buffer(stem if isinstance(value, Reduce) else f"{stem}_packed", buffer)
            store = Store(Load(name, indices, value.type), indices, value)
            rows = value.indices if isinstance(value, Reduce) else ()
            reason = f"a factor of a product is {why}"
            self.clusters.append(
                Cluster(name, indices, rows, (store,), (name,), reason, when=user.when, host_loop=user.host_loop)
            )
        else:
            (place,) = (place for place, each in enumerate(self.clusters) if each.name == self.copies[key])
            self.clusters[place] = replace(
                self.clusters[place], when=lift(either(self.clusters[place].when, user.when))
            )
        return Load(self.copies[key], at, value.type)


def _padded(cluster: Cluster, found: Sequence[Factors], axis: Index, lanes: int) -> tuple[Cluster, list[Factors]]:
    """Extends the axis to whole vectors. A factor is 0 there, which makes it one that is computed, and so copied."""
    longer = Index(axis.name, simplify(ceildiv(axis.extent, lanes) * lanes))

    def renamed(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: longer if node is axis else node)

    def padded(factor: Expr) -> Expr:
        is_outer = isinstance(factor, Load) and axis in factor.subscripts[:-1]  # its read tests itself
        is_cut = axis in factor.free and not is_outer
        return simplify(select(longer < axis.extent, renamed(factor), 0.0) if is_cut else renamed(factor))

    if axis in cluster.parallel:
        cluster = split_axis(cluster, axis, (longer,), [longer])
    else:
        cluster = replace(
            cluster.map(renamed), reduced=tuple(longer if row is axis else row for row in cluster.reduced)
        )
    return cluster, [Factors(*map(padded, each)) for each in found]


def _needed_by(factor: Expr) -> tuple[Expr, ...]:
    """The tests of its selects, without any of which it is 0."""
    return term_of(factor, opens=lambda node: True).tests


def _tests_of_position(value: Expr) -> list[Expr]:
    return [node for node in find(Apply, value) if node.type == Type.BOOL and node.free and not loads_in(node)]


def _likely_channels(axes: Sequence[int]) -> int:
    """The axis to put last. Of several it is the second, where an image or a weight has its channels."""
    return axes[0] if axes[0] or len(axes) == 1 else axes[1]


def _is_whole(size: Expr) -> Late:
    return equal(simplify(size % SHORTEST_VECTOR), 0)


def _slides_by_vectors(subscript: Expr) -> Late:
    """As `_moves_by`, for a window whose numbers the call gives. An index with one value does not move."""
    total = polynomial(subscript)
    indices = [atom for atom in total.atoms if isinstance(atom, Index)]
    slopes = {index: total.around(index)[0].expression() for index in indices}
    start = simplify(substitute(subscript, dict.fromkeys(indices, ZERO)))
    if len(indices) < 2 or not all(map(is_constant, (start, *slopes.values(), *(each.extent for each in indices)))):
        return False
    is_whole = {index: either(equal(index.extent, 1), _is_whole(slope)) for index, slope in slopes.items()}
    runs = [
        both(equal(slope, 1), _is_whole(index.extent), *(is_whole[other] for other in indices if other is not index))
        for index, slope in slopes.items()
    ]
    return both(_is_whole(start), either(*runs))


def _repeats_nothing(element: Load) -> bool:
    """Whether each subscript is an index or `group * size + member`. A window would blow up the copy."""
    compound = [each for each in element.subscripts if not isinstance(each, Index | Const)]
    return all(any(each is simplify(row_major(pair)) for pair in permutations(each.free, 2)) for each in compound)


def _slides_nowhere(element: Load) -> bool:
    return all(len(each.free) <= 1 for each in element.subscripts)


def _moves_by(lanes: int, subscript: Expr) -> bool:
    """Whether one index counts by 1 over a whole number of vectors, and all else moves by whole vectors."""
    total = polynomial(subscript)
    for index in (atom for atom in total.atoms if isinstance(atom, Index)):
        slope, rest = total.around(index)
        if slope.constant == 1 and divisor(index.extent) % lanes == 0 and divisor(rest.expression()) % lanes == 0:
            return True
    return False
