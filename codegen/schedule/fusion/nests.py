"""Any other recurrence as one kernel. Programs divide the axes along which no element reads another.

Each step is a row of phases. A phase writes its tensors to memory, and the program's threads meet before the next.
All phases share two tile axes: one for the rest of a tensor's axes, and one for the terms of its reduction.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from codegen.ir import facts
from codegen.ir.extremes import extremes
from codegen.ir.inequalities import never_negative
from codegen.ir.nodes import ONE, ZERO, Apply, Expr, Index, Load, Reduce, Symbol, Type, maximum
from codegen.ir.op import Definition, Loop
from codegen.ir.ranges import interval
from codegen.ir.recurrences import Block, gap, independent_axes, reads_within, steps_back
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import all_of, find, fresh, loads_in, product, reductions_in, rewrite, substitute
from codegen.ir.walk import replace as replace_nodes
from codegen.schedule.analysis.rows import reduced_axes, with_private_loops, with_rows
from codegen.schedule.cluster import Cluster, HostLoop, Phase, Store


def nest_of(block: Block) -> Cluster:
    """The one kernel for a recurrence whose steps read other elements."""
    shared, first = independent_axes(block), block[0]
    parallel = tuple(axis[first.name] for axis in shared)
    taken = {index.name for each in block for index in find(Index, *each.expressions)}
    groups = _in_phases(block)
    is_wavefront = _has_a_wavefront(block)

    def inner(each: Definition) -> list[Index]:
        own = [axis[each.name] for axis in shared] + [*each.steps[is_wavefront:]]
        return [index for index in each.indices if index not in own]

    counts = [simplify(product(index.extent for index in inner(group[0]))) for group in groups]
    reduced = [_tiled_indices(group[0], group[0].steps[is_wavefront:] * (not is_wavefront)) for group in groups]
    lengths = [simplify(product(index.extent for index in indices)) for indices in reduced]
    element, term = (
        Index(fresh(name, taken), simplify(reduce(maximum, dict.fromkeys(map(_longest, sizes)))))
        for name, sizes in (("element", counts), ("term", lengths))
    )
    stores, phases = list[Store](), list[Phase]()
    for group, count, terms, length in zip(groups, counts, reduced, lengths, strict=True):
        head = group[0]
        loops = tuple(zip(head.loops, head.steps, strict=True))
        places: dict[Index, Expr] = {axis[head.name]: axis[first.name] for axis in shared}
        places |= _digits(element, inner(head))
        tests = [element < count]
        if is_wavefront:
            diagonal = Index(fresh("diagonal", taken), simplify(maximum(sum(i.extent for i in head.steps) - 1, 0)))
            places[head.steps[1]] = at = _along(diagonal, places[head.steps[0]], head)
            loops, tests = (
                ((Loop("diagonal", diagonal.name, False), diagonal),),
                [*tests, in_range(at, head.steps[1].extent)],
            )
        known: dict[Expr, Expr] = {}
        for each in group:
            value = known[each.element] = replace_nodes(each.value, known)
            value = simplify(substitute(_with_tiled_terms(value, head.value, terms, term, length), places))
            value = _after([index for _, index in loops], value, {each.name for each in block})
            target = simplify(substitute(each.element, places))
            assert isinstance(target, Load)
            stores.append(Store(target, (*parallel, element), value, simplify(all_of(tests))))
        phases.append(Phase(loops, len(group), ((element, count), (term, length))))
    rows, members = (element, *[term] * any(reduced)), tuple(each.name for each in block)
    reason = "it is a recurrence whose steps read other elements, through memory"
    return Cluster(first.name, parallel, rows, tuple(stores), members, reason, phases=tuple(phases))


def launches_of(block: Block) -> list[Cluster]:
    """For a block of one loop: an ordinary kernel for each phase, which the host launches at each step."""
    first = block[0]
    count, clusters = first.steps[0].extent, []
    turn = Symbol(facts.plan_name(f"{first.name}_step"), least=0, most=max(int(interval(count).hi) - 1, 0))
    loop = HostLoop(turn, ONE, simplify(maximum(count, 1)), carried=tuple(each.element for each in block))
    for group in _in_phases(block):
        places: dict[Index, Expr] = {group[0].steps[0]: count - 1 - turn if first.loops[0].reverse else turn}
        head = with_rows(replace(group[0], value=simplify(substitute(group[0].value, places))))
        parallel, known, stores = tuple(i for i in head.indices if i not in places), dict[Expr, Expr](), []
        for each in (head, *group[1:]):
            known[each.element] = replace_nodes(each.value, known)
            store = Store(each.element, parallel, known[each.element])
            stores.append(store.map(lambda expr: simplify(substitute(expr, places))))  # noqa: B023
        rows = reduced_axes(head)
        reason = "it is a step of a recurrence, with work for the whole card"
        clusters.append(
            Cluster(head.name, parallel, rows, (*stores,), (*(d.name for d in group),), reason, host_loop=loop)
        )
    return clusters


def _in_phases(block: Block) -> list[list[Definition]]:
    """Groups the definitions. A pointwise one joins the phase before it if it needs no barrier after that."""
    groups: list[list[Definition]] = []
    for each in block:
        last = {other.name: other for other in groups[-1]} if groups else {}
        is_alike = bool(last) and (each.indices, each.loops) == (groups[-1][0].indices, groups[-1][0].loops)
        reads = [(load, last[load.tensor]) for load in loads_in(each.value) if load.tensor in last]
        if is_alike and not reductions_in(each.value) and all(_needs_no_wait(each, *read) for read in reads):
            groups[-1].append(each)
        else:
            groups.append([each])
    return groups


def _needs_no_wait(reader: Definition, load: Load, source: Definition) -> bool:
    gaps = [gap(load, reader, source, depth) for depth in range(len(reader.loops))]
    return load is source.element or any(never_negative(each - 1) for each in gaps)


def _has_a_wavefront(block: Block) -> bool:
    """Whether two loops only look back, so that all steps on a diagonal can be taken at once."""
    if any(len(each.loops) != 2 or (each.loops, each.steps) != (block[0].loops, block[0].steps) for each in block):
        return False
    distances = [steps_back(*read, depth) for read in reads_within(block) for depth in (0, 1)]
    return all(each is not None and each >= 0 for each in distances)


def _along(diagonal: Index, outer: Expr, definition: Definition) -> Expr:
    """The step of the inner loop that lies on that diagonal."""

    def turned(depth: int, step: Expr) -> Expr:
        return definition.steps[depth].extent - 1 - step if definition.loops[depth].reverse else step

    return turned(1, diagonal - turned(0, outer))


def _tiled_indices(stage: Definition, steps: Sequence[Index]) -> tuple[Index, ...]:
    """The indices of the stage's reduction, if all lanes have the same number of terms. Else each lane loops alone."""
    root = stage.value
    if not isinstance(root, Reduce) or len(reductions_in(root)) > 1:
        return ()
    return root.indices if all(i.extent.free <= set(steps) and extremes(i.extent) for i in root.indices) else ()


def _longest(length: Expr) -> Expr:
    ends = extremes(length)
    assert ends
    return length if length.on_host else ends[1]


def _digits(number: Index, indices: Sequence[Index]) -> dict[Index, Expr]:
    found, rest = dict[Index, Expr](), number + ZERO
    for index in reversed(indices):
        found[index], rest = rest if index is indices[0] else rest % index.extent, rest // index.extent
    return found


def _with_tiled_terms(value: Expr, root: Expr, indices: Sequence[Index], term: Index, length: Expr) -> Expr:
    if not (indices and isinstance(root, Reduce)):
        return with_private_loops(value)
    body, where = (substitute(part, _digits(term, indices)) for part in (root.body, root.where))
    tiled = replace(root, indices=(term,), body=body, where=all_of([term < length, where]))
    return replace_nodes(value, {root: tiled})


def _after(steps: Sequence[Index], value: Expr, members: set[str]) -> Expr:
    """Ties each read of the block's own tensors to the step, so that it is not hoisted out of the loops."""

    def held(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.tensor not in members:
            return node
        if any(not at.free.isdisjoint(steps) and not loads_in(at) for at in node.subscripts):  # data may be broadcast
            return node
        first, *others = node.subscripts
        return node.with_children([Apply("after", (steps[-1], first), Type.INT), *others])

    return rewrite(value, held)
