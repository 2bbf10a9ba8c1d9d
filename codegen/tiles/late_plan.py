"""The host plan of a generated file: for any call, which kernels to launch and with which tiles.

A kernel is one text for each structure: a row in registers or in a loop, a sum that programs share or not, a product
or a plain sum. All else is an argument, and the plan works it out as `load` would.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from codegen.ir import facts
from codegen.ir.nodes import TRUE, Apply, Const, Constant, Expr, Symbol, Type, args_of, lift, select
from codegen.ir.op import Op, Size
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.spec import Blocks
from codegen.ir.walk import Names, all_of, bind_symbols, conjuncts, find, operands, postorder, product, tensors_read
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.cluster import Chunks, Cluster, Fused, is_part
from codegen.schedule.device import ANY_CARD
from codegen.schedule.expected import expected_variant
from codegen.schedule.fusion import fuse
from codegen.schedule.joins import NO_JOIN, with_joins
from codegen.schedule.late import Late, equal, is_late, negated
from codegen.schedule.late_tilings import fusions, late_tiling, may_share, structures, tuned_numbers
from codegen.schedule.memory import Memory
from codegen.schedule.profile import profile
from codegen.schedule.split import split
from codegen.schedule.targets import Target
from codegen.schedule.tiling import Fusion, Tiling
from codegen.schedule.tuned import TunedRow
from codegen.schedule.variant import NARROW_SIZE, Variant
from codegen.tiles.instance import INDEX_TYPE, VECTOR_LENGTH, Instance
from codegen.tiles.launches import chunk_bounds, loop_of, steps_of, steps_of_a_loop, when_needed
from codegen.tiles.plan import Alias, Buffer, Launch, Plan, Repeat, Step, Tunable, nested, without_unused
from codegen.tiles.positions import largest

Steps = Iterator[tuple[list[Late], Step]]  # each with its conditions

_WORTH_A_NAME = 4  # nodes


def plan_late(forward: Op, op: Op, target: Target, blocks: Blocks, prefix: str, tuned: Sequence[TunedRow]) -> Plan:
    """`op` is one of the passes of `forward`."""
    planners = [
        _Planner(op, target.restrict(expected_variant(forward, op, layout)), target, blocks, prefix, title, tuned)
        for title, layout in {"": {}, **forward.layouts}.items()
    ]
    usual, steps = planners[0], list[tuple[list[Late], Step]]()
    earlier: dict[Fusion, Sequence[Cluster]] = {}
    bounds: dict[str, Expr] = {}
    for fusion, when in fusions(op, [each.variant for each in planners], target):
        fused = [fuse(op, each.variant, fusion) for each in planners]
        needed = when_needed(op, usual.variant, fused[0])
        conditions, loops = _Conditions(), list[Chunks]()
        for name in dict.fromkeys(cluster.name for cluster in fused[0].clusters):
            own = [cluster for cluster in fused[0].clusters if cluster.name == name]
            # What only the second way of fusing has is for large calls, so its sums are always shared.
            before = earlier.get(with_joins(fusion, NO_JOIN), [])
            is_large = bool(before) and own[-1] not in before and not (own[0].product or own[0].pairs)
            is_for_all = set(operands(needed[name], "or")) == {facts.present(each.name) for each in op.outputs}
            loop = loop_of(own[0])
            if (chunks := own[0].chunks) and chunks not in loops:
                loops.append(chunks)
                memory = Memory(op, usual.variant, fused[0].buffers)
                steps += [([*when, *within], step) for within, step in steps_of_a_loop(chunks, memory)]
                bounds |= chunk_bounds(chunks)
            steps += [([*when, *loop], size) for size in conditions.name(own[0])]
            found = _in_each_layout(planners, fused, name, is_large)
            steps += [
                ([*when, *loop, is_for_all or needed[name], *map(conditions.known, more)], step) for more, step in found
            ]
        earlier[with_joins(fusion, NO_JOIN)] = fused[0].clusters
    steps.insert(0, ([], usual.index_type([step for _, step in steps if isinstance(step, Launch)], bounds)))
    open_ = [
        (
            [
                each if isinstance(each, Repeat) else lift(each)
                for each in conditions
                if each is not True and each is not TRUE
            ],
            step,
        )
        for conditions, step in steps
    ]
    return Plan((), without_unused(nested(open_), set()))


def _in_each_layout(planners: Sequence["_Planner"], fused: Sequence[Fused], name: str, is_large: bool) -> Steps:
    """A product is the same in all, since its factors are copied into one order. Other kernels follow the strides."""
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
        is_open = (cluster.product or not cluster.rows) and facts.REAL in find(Symbol, cluster.when)
        for condition in _products(cluster.when) if is_open else ():
            if condition not in self.symbols:
                number = len(self.symbols) + 1
                self.symbols[condition] = symbol = Symbol(f"is_product{number if number > 1 else ''} ", Type.BOOL)
                yield Size(symbol, condition)

    def known(self, condition: Late) -> Late:
        opposites = {negated(each): ~symbol for each, symbol in self.symbols.items()}
        return replace_nodes(condition, self.symbols | opposites) if is_late(condition) else condition


def _products(condition: Expr) -> list[Expr]:
    return [part for part in operands(condition, "or") if facts.REAL in find(Symbol, part)]


@dataclass(frozen=True)
class _Planner:
    """For the calls in one layout."""

    op: Op
    variant: Variant
    target: Target
    blocks: Blocks
    prefix: str
    layout: str
    tuned: Sequence[TunedRow]

    def order(self, cluster: Cluster, fused: Fused) -> object:
        """All that the strides decide of a kernel."""
        traffic = profile(cluster, Memory(self.op, self.variant, fused.buffers))
        return traffic.axes, traffic.crossing, traffic.vector > 1

    def index_type(self, launches: Sequence[Launch], known: Mapping[str, Expr]) -> Size:
        """Blocks count as 1, and so do partial results, which come to a few tiles for each multiprocessor."""
        bounds = [bind_symbols(bound, known) for launch in launches for bound in launch.kernel.positions]
        parts = {each.name: 1 for each in find(Symbol, *bounds) if each.name.endswith((" parts", " "))}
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
            "wide" * bool((cluster.chunks and cluster.chunks.before) or (cluster.pairs and cluster.pairs.is_wide)),
            self.layout,
        ]
        yield from (([*before, *more], step) for more, step in self._kernels(cluster, fused, stem, is_large))

    def _kernels(self, cluster: Cluster, fused: Fused, stem: list[str], is_large: bool) -> Steps:
        memory, names = Memory(self.op, self.variant, fused.buffers), dict[Expr, str]()
        launched, finish, whole, before = cluster, None, fused, list[Late]()
        if may_share(cluster, self.target):
            fused, launched, finish = split(fused, cluster, optional=not is_large)
        wider = Memory(self.op, self.variant, fused.buffers)
        length = Instance(launched, wider, self.target).vector_length()
        yield [], Size(VECTOR_LENGTH, lift(length))
        vector = VECTOR_LENGTH if is_late(length) else length
        chosen = late_tiling(cluster, memory, self.target, self.blocks, vector, names, is_large)
        mine = [
            row
            for row in self.tuned
            if cluster.name in fused.sources and (cluster.product or cluster.pairs or row.layout == self.layout)
        ]
        rows = [(row, found) for row in mine if (found := tuned_numbers(cluster, chosen, row.schedule, self.target))]
        sizes, tiling = _named(chosen, names, self.target, [found for _, found in rows])
        yield from (([], size) for size in sizes)
        if rows and (tunable := _tunable("_".join(filter(None, stem)), cluster, tiling, rows)).symbols:
            yield [], tunable
        if is_late(chosen.resident):
            is_boxed = Symbol("is_resident ", Type.BOOL)
            yield [], Size(is_boxed, args_of(chosen.resident, "select")[0])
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
        """`memory` is without the buffers of partial results."""
        wider = Memory(self.op, self.variant, fused.buffers)
        for when, word, shaped in [(True, "", tiling)] if finish else structures(launched, tiling, self.target):
            name = _kernel_name(*stem, word)
            is_minor = is_large or any(map(is_part, launched.rows))
            steps = [
                replace(step, is_minor=is_minor) if isinstance(step, Launch) else step
                for step in steps_of(launched, shaped, fused, wider, self.target, name)
            ]
            if finish is None or launched.part is None:
                yield from (([when], step) for step in steps)
                continue
            is_shared, partial = (
                is_large or launched.part.extent > 1,
                tensors_read(*finish.expressions) - memory.buffers.keys(),
            )
            yield from (([is_shared] * (isinstance(step, Buffer) and step.name in partial), step) for step in steps)
            for more, step in self._kernels(finish, fused, [*stem, "finish"], False):
                yield from [([is_shared, *more], step)] * (is_large or not isinstance(step, Buffer))


def _kernel_name(*words: str) -> str:
    return "_".join(filter(None, words)).replace(".", "_")


def _tunable(name: str, cluster: Cluster, tiling: Tiling, rows: Sequence[tuple[TunedRow, list[int]]]) -> Tunable:
    """A row that has to be whole keeps its block, which is so a part of the key."""
    numbers = tiling.numbers
    fixed = [
        at
        for at, (axis, _) in enumerate(tiling.blocks)
        if any(axis == row.name for row in (cluster.rows if cluster.needs_whole_rows else cluster.widths))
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


def _named(
    tiling: Tiling, names: Mapping[Expr, str], target: Target, tuned: Sequence[Sequence[int]]
) -> tuple[list[Size], Tiling]:
    """Each number that only the call can tell gets a name, and so does each part that several of them share."""
    numbers = {f"BLOCK_{name.strip('.').replace('*', '_').upper()}": block for name, block in tiling.blocks}
    wishes = [*numbers, "warps", "STAGES", "programs"] if len(numbers) == len(tiling.blocks) else []
    wishes = wishes or [*(f"BLOCK_{at}" for at in range(len(tiling.blocks))), "warps", "STAGES", "programs"]
    values = [
        lift(each) if any(is_late(each) or row[at] != each for row in tuned) else each
        for at, each in enumerate(tiling.numbers)
    ]
    roots = [(wish, value) for wish, value in zip(wishes, values, strict=True) if is_late(value)]
    uses = Counter(child for node in postorder(*(value for _, value in roots)) for child in node.children)
    taken, sizes, known = Names(wishes), [], dict[Expr, Expr]()

    def define(name: str, value: Expr, is_root: bool) -> Symbol:
        lo, hi = (int(end) for end in interval(value)) if value.type == Type.INT else (0, 1)
        kind = Constant if is_root and target.compiles_at_the_call and name != "programs" else Symbol
        runs = dict(zip(wishes, (dict(tiling.runs).get(axis, 1) for axis, _ in tiling.blocks), strict=False))
        least, most = (
            (max(lo, 1), min(hi, 2**16)) if is_root and name != "programs" else (max(lo, -(2**63)), min(hi, 2**63 - 1))
        )
        least, most = (int(name != "programs"), 2**16) if is_root and tuned else (least, most)
        symbol = kind(f"{name} ", value.type, least, most, runs.get(name, 1))
        sizes.append(Size(symbol, replace_nodes(value, known)))
        known.update({} if value in known or isinstance(value, Const) else {value: symbol})
        return symbol

    symbols: dict[str, Late] = {}
    for node in postorder(*(value for _, value in roots)):
        own = [wish for wish, value in roots if value is node and wish not in symbols]
        length = len(list(postorder(replace_nodes(node, known))))
        is_shared = uses[node] > 1 and (node.type == Type.AXES or length >= _WORTH_A_NAME or node in names)
        if (
            isinstance(node, Apply)
            and not own
            and node not in known
            and (is_shared or (node in names and length >= 2 * _WORTH_A_NAME))
        ):
            define(taken.take(names.get(node) or _wish(node)), node, False)
        symbols |= {wish: define(wish, node, True) for wish in own}
        blocks = sorted(((wish, value) for wish, value in roots if node in args_of(value, "item")[:1]), key=_place)
        symbols |= {wish: define(wish, value, True) for wish, value in blocks}
    *blocks, warps, stages, programs = (symbols.get(wish, value) for wish, value in zip(wishes, values, strict=True))
    named = tuple((name, block) for (name, _), block in zip(tiling.blocks, blocks, strict=True))
    return sizes, replace(tiling, blocks=named, warps=warps, stages=stages, programs=programs)


def _place(root: tuple[str, Expr]) -> float:
    return interval(root[1].children[1]).lo


def _wish(node: Apply) -> str:
    sizes = [each.name for each in find(Symbol, node.args[0]) if each.name.isidentifier()]
    if node.function in ("fit", "power_above") and len(sizes) == 1:
        return f"{sizes[0]}_{'block' if node.function == 'fit' else 'rounded'}"
    if any(each.name.endswith(".dtype") for each in find(Symbol, *node.args[1:])) and node.function == "select":
        return "factors"
    return {Type.BOOL: "test", Type.AXES: "blocks"}.get(node.type, "count")
