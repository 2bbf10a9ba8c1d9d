"""The host plan of a generated file: for any call, which kernels to launch and with which tiles.

A kernel is one text for each structure: a row in registers or in a loop, a sum that programs share or not, a product
or a plain sum. All else is an argument, and the plan works it out as `load` would.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from codegen.ir import facts
from codegen.ir.nodes import TRUE, Apply, Expr, Symbol, Type, args_of, lift, select
from codegen.ir.op import Op, Size
from codegen.ir.simplify import simplify
from codegen.ir.spec import Blocks
from codegen.ir.walk import all_of, bind_symbols, conjuncts, find, operands, product, tensors_read
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.analysis.access import access_pattern
from codegen.schedule.cluster import Cluster, Fused, HostLoop
from codegen.schedule.device import ANY_CARD
from codegen.schedule.expected import expected_variant
from codegen.schedule.indices import is_part
from codegen.schedule.late import Late, equal, is_late, negated
from codegen.schedule.memory import Memory
from codegen.schedule.search.late_tilings import fusions, late_tiling, may_share, structures, tuned_numbers
from codegen.schedule.search.tuned import TunedRow
from codegen.schedule.shaping.passes import fuse
from codegen.schedule.shaping.split import split, tile_count
from codegen.schedule.targets import Target
from codegen.schedule.tiling import NO_JOIN, Fusion, Tiling, with_joins
from codegen.schedule.variant import NARROW_SIZE, Variant
from codegen.tiles.instance import INDEX_TYPE, VECTOR_LENGTH, Instance
from codegen.tiles.late_names import named_tiling
from codegen.tiles.launches import loop_bounds, loop_of, steps_of, steps_of_a_loop, when_needed
from codegen.tiles.plan import Alias, Buffer, Launch, Plan, Repeat, Step, Tunable, nested, without_unused
from codegen.tiles.positions import largest

Steps = Iterator[tuple[list[Late], Step]]  # each with its conditions


def plan_late(forward: Op, op: Op, target: Target, blocks: Blocks, prefix: str, tuned: Sequence[TunedRow]) -> Plan:
    """The plan of `op`, one of the passes of `forward`, for any call."""
    planners = [
        _Planner(op, target.restrict(expected_variant(forward, op, layout)), target, blocks, prefix, title, tuned)
        for title, layout in {"": {}, **forward.layouts}.items()
    ]
    usual, steps = planners[0], list[tuple[list[Late], Step]]()
    earlier: dict[Fusion, Sequence[Cluster]] = {}
    bounds: dict[str, Expr] = {}
    widths: list[tuple[int, list[Late], Size]] = []  # for each way of fusing: its first step, and its positions' type
    for fusion, when in fusions(op, [each.variant for each in planners], target):
        fused = [fuse(op, each.variant, fusion) for each in planners]
        needed = when_needed(op, usual.variant, fused[0])
        conditions, loops, first = _Conditions(), list[HostLoop](), len(steps)
        for name in dict.fromkeys(cluster.name for cluster in fused[0].clusters):
            own = [cluster for cluster in fused[0].clusters if cluster.name == name]
            # What only the second way of fusing has is for large calls, so its sums are always shared.
            before = earlier.get(with_joins(fusion, NO_JOIN), [])
            is_large = bool(before) and own[-1] not in before and not (own[0].product or own[0].pairs)
            is_for_all = set(operands(needed[name], "or")) == {facts.present(each.name) for each in op.outputs}
            loop = loop_of(own[0])
            if (host_loop := own[0].host_loop) and host_loop not in loops:
                loops.append(host_loop)
                memory = Memory(op, usual.variant, fused[0].buffers)
                steps += [([*when, *within], step) for within, step in steps_of_a_loop(host_loop, memory)]
                bounds |= loop_bounds(host_loop)
            steps += [([*when, *loop], size) for size in conditions.name(own[0])]
            found = _in_each_layout(planners, fused, name, is_large)
            steps += [
                ([*when, *loop, is_for_all or needed[name], *map(conditions.known, more)], step) for more, step in found
            ]
        earlier[with_joins(fusion, NO_JOIN)] = fused[0].clusters
        launches = [step for _, step in steps[first:] if isinstance(step, Launch)]
        widths.append((first, [*when], usual.index_type(launches, bounds)))
    is_shared = len({size.value for *_, size in widths}) == 1
    for first, tests, size in [(0, [], widths[0][2])] if is_shared else reversed(widths):
        steps.insert(first, (tests, size))
    return Plan((), without_unused(nested([(_still_open(conditions), step) for conditions, step in steps]), set()))


def _still_open(conditions: Sequence[Late]) -> list[Expr | Repeat]:
    lifted = (each if isinstance(each, Repeat) else lift(each) for each in conditions)
    return [each for each in lifted if each is not TRUE]


def _in_each_layout(planners: Sequence["_Planner"], fused: Sequence[Fused], name: str, is_large: bool) -> Steps:
    """The steps of the clusters of that name, under a test of the layout where their kernels differ.

    A product is the same in all layouts, since its factors are copied into one order.
    """
    before: list[Late] = []
    is_copy = name in fused[0].buffers.keys() - fused[0].sources.keys()
    same = [each for each in fused[0].clusters if each.name == name and (each.product or each.pairs or is_copy)]
    for cluster in same:
        yield from (([cluster.when, *more], step) for more, step in planners[0].steps(cluster, fused[0], is_large))
        before = [negated(cluster.when)]
    if not all(each.product for each in same):
        return
    plain = [[each for each in one.clusters if each.name == name and not each.product] for one in fused]
    orders = [
        [(each.stores, planner.order(each, one)) for each in own]
        for planner, one, own in zip(planners, fused, plain, strict=True)
    ]
    others: list[Late] = []
    for number in (*(at for at in range(1, len(planners)) if orders[at] != orders[0]), 0):
        is_it = not number or equal(facts.LAYOUT, number)
        for cluster in plain[number]:
            rest = [each for each in conjuncts(cluster.when) if not any(each in conjuncts(lift(b)) for b in before)]
            for more, step in planners[number].steps(cluster, fused[number], is_large):
                yield [*before, *others, is_it, all_of(rest), *more], step
        others.append(negated(is_it))


class _Conditions:
    """Names for the conditions under which sums are products, which the copies of their factors test too."""

    def __init__(self) -> None:
        self.symbols: dict[Expr, Expr] = {}

    def name(self, cluster: Cluster) -> Iterator[Size]:
        is_open = (cluster.product or not cluster.reduced) and facts.REAL in find(Symbol, cluster.when)
        for condition in _products(cluster.when) if is_open else ():
            if condition not in self.symbols:
                number = len(self.symbols) + 1
                self.symbols[condition] = symbol = Symbol(
                    facts.plan_name(f"is_product{number if number > 1 else ''}"), Type.BOOL
                )
                yield Size(symbol, condition)

    def known(self, condition: Late) -> Late:
        opposites = {negated(each): ~symbol for each, symbol in self.symbols.items()}
        return replace_nodes(condition, self.symbols | opposites) if is_late(condition) else condition


def _products(condition: Expr) -> list[Expr]:
    return [part for part in operands(condition, "or") if facts.REAL in find(Symbol, part)]


@dataclass(frozen=True)
class _Planner:
    """Makes the steps for the calls in one layout."""

    op: Op
    variant: Variant
    target: Target
    blocks: Blocks
    prefix: str
    layout: str
    tuned: Sequence[TunedRow]

    def order(self, cluster: Cluster, fused: Fused) -> object:
        """All that the strides decide of a kernel."""
        pattern = access_pattern(cluster, Memory(self.op, self.variant, fused.buffers))
        return pattern.axes, pattern.crossing, pattern.vector > 1

    def index_type(self, launches: Sequence[Launch], known: Mapping[str, Expr]) -> Size:
        """The step that picks 32-bit or 64-bit positions.

        Blocks count as 1, and so do partial results, which come to a few tiles for each multiprocessor.
        """
        bounds = [bind_symbols(bound, known) for launch in launches for bound in launch.kernel.positions]
        parts = {each.name: 1 for each in find(Symbol, *bounds) if facts.is_planned(each)}
        tensors = [each for each in self.op.tensors.values() if each.name not in self.variant.optional]
        counts = [self.variant.assume(product(each.shape)) for each in tensors]
        others = largest((simplify(bind_symbols(each, parts)) for each in bounds), counts)
        reach = Apply("largest", (facts.REACH, *others), Type.INT) if others else facts.REACH
        return Size(INDEX_TYPE, select(reach <= NARROW_SIZE, facts.named_dtype("int32"), facts.named_dtype("int64")))

    def steps(self, cluster: Cluster, fused: Fused, is_large: bool) -> Steps:
        before = []
        for name in (store.target.tensor for store in cluster.stores):
            if name in fused.buffers and (original := fused.buffers[name].original):
                yield [original[1]], Alias(name, original[0])
                before = [negated(original[1])]
        stem = [
            self.prefix,
            *[cluster.name] * (len(fused.clusters) > 1),
            "product" * bool(cluster.product),
            "wide"
            * bool((cluster.host_loop and cluster.host_loop.before) or (cluster.pairs and cluster.pairs.is_wide)),
            self.layout,
        ]
        yield from (([*before, *more], step) for more, step in self._kernels(cluster, fused, stem, is_large))

    def _kernels(self, cluster: Cluster, fused: Fused, stem: list[str], is_large: bool) -> Steps:
        memory = Memory(self.op, self.variant, fused.buffers)
        launched, finish, whole, before = cluster, None, fused, list[Late]()
        if may_share(cluster, self.target):
            fused, launched, finish = split(fused, cluster, optional=not is_large)
        wider = Memory(self.op, self.variant, fused.buffers)
        length = Instance(launched, wider, self.target).vector_length()
        yield [], Size(VECTOR_LENGTH, lift(length))
        vector = VECTOR_LENGTH if is_late(length) else length
        chosen, context = late_tiling(cluster, memory, self.target, self.blocks, vector, is_large)
        mine = [
            row
            for row in self.tuned
            if cluster.name in fused.sources and (cluster.product or cluster.pairs or row.layout == self.layout)
        ]
        rows = [(row, found) for row in mine if (found := tuned_numbers(cluster, chosen, row.schedule, self.target))]
        steps, tiling = named_tiling(cluster, chosen, context, self.target, [found for _, found in rows])
        yield from (([], step) for step in steps)
        if rows and (tunable := _tunable("_".join(filter(None, stem)), cluster, tiling, rows)).symbols:
            yield [], tunable
        if is_late(tiling.resident):
            is_boxed = args_of(tiling.resident, "select")[0]
            boxed = replace(tiling, resident=ANY_CARD.multiprocessors)
            name = _kernel_name(*stem, "boxes")
            yield from (([is_boxed], step) for step in steps_of(cluster, boxed, whole, memory, self.target, name))
            tiling, before = replace(tiling, resident=0), [~is_boxed]
        yield from (
            ([*before, *more], step)
            for more, step in self._launches(launched, finish, tiling, fused, stem, is_large, memory)
        )

    def _launches(
        self,
        launched: Cluster,
        finish: Cluster | None,
        tiling: Tiling,
        fused: Fused,
        stem: list[str],
        is_large: bool,
        memory: Memory,
    ) -> Steps:
        """The launch of each of the cluster's kernels, and of `finish`. `memory` lacks the partial results' buffers."""
        wider = Memory(self.op, self.variant, fused.buffers)
        for when, word, shaped in [(True, "", tiling)] if finish else structures(launched, tiling, self.target):
            name = _kernel_name(*stem, word)
            is_minor = is_large or any(map(is_part, launched.reduced))
            steps = [
                replace(step, is_minor=is_minor) if isinstance(step, Launch) else step
                for step in steps_of(launched, shaped, fused, wider, self.target, name)
            ]
            if finish is None or launched.part is None:
                yield from (([when], step) for step in steps)
                continue
            steps = _with_tiles_named(steps, tile_count(launched.grid, shaped)) if len(launched.grid) > 1 else steps
            is_shared = is_large or launched.part.extent > 1
            partial = tensors_read(*finish.expressions) - memory.buffers.keys()
            yield from (([is_shared] * (isinstance(step, Buffer) and step.name in partial), step) for step in steps)
            for more, step in self._kernels(finish, fused, [*stem, "finish"], False):
                yield from [([is_shared, *more], step)] * (is_large or not isinstance(step, Buffer))


def _with_tiles_named(steps: Sequence[Step], tiles: Expr) -> list[Step]:
    """A launch with shared rows counts its tiles twice: for the parts, and for the programs."""
    symbol = Symbol(facts.plan_name("tiles"), Type.INT, 0)

    def named(step: Step) -> Step:
        if isinstance(step, Launch):
            return replace(step, programs=replace_nodes(step.programs, {tiles: symbol}))
        return replace(step, value=replace_nodes(step.value, {tiles: symbol})) if isinstance(step, Size) else step

    return [Size(symbol, tiles), *map(named, steps)]


def _kernel_name(*words: str) -> str:
    return "_".join(filter(None, words)).replace(".", "_")


def _tunable(name: str, cluster: Cluster, tiling: Tiling, rows: Sequence[tuple[TunedRow, list[int]]]) -> Tunable:
    """The step that looks up a tuned row. A row that has to be whole keeps its block, which so joins the key."""
    numbers = tiling.numbers
    fixed = [
        at
        for at, (axis, _) in enumerate(tiling.blocks)
        if any(axis == row.name for row in (cluster.reduced if cluster.needs_whole_rows else cluster.widths))
    ]
    free = [at for at, number in enumerate(numbers) if is_late(number) and at not in fixed]
    listed: list[tuple[tuple[str | int, ...], tuple[int, ...], tuple[int, ...]]] = [
        (
            (row.card, *(value for _, value in row.facts), *(found[at] for at in fixed)),
            tuple(value for _, value in row.sizes),
            tuple(found[at] for at in free),
        )
        for row, found in rows
    ]
    key = (*(fact for fact, _ in rows[0][0].facts), *(lift(numbers[at]) for at in fixed))
    return Tunable(
        name, tuple(numbers[at] for at in free), key, tuple(size for size, _ in rows[0][0].sizes), tuple(listed)
    )
