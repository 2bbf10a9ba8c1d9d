"""A long recurrence with few elements: programs share its axis, a segment each.

One kernel composes the steps of each segment into one. A second takes those steps, and so finds where each starts.
"""

from collections.abc import Callable
from dataclasses import replace

from codegen.ir.nodes import FLOAT_ONE, FLOAT_ZERO, Const, Expr, Index, Load, ceildiv, eq, select
from codegen.ir.op import expressions_of
from codegen.ir.primitives import apply
from codegen.ir.recurrences import Block
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import find, fresh, substitute
from codegen.schedule.analysis.access import stride_ranks
from codegen.schedule.analysis.affine import Affine, Combining, scan_of
from codegen.schedule.cluster import Carried, Cluster, Recurrence, State, Store
from codegen.schedule.memory import Memory

_SCANNED, _WALKED = 4096, 256  # steps in a segment, where a tile of them is scanned and where a thread walks them


def is_scanned(block: Block, memory: Memory) -> bool:
    """Whether the block is likely to be scanned: its largest input has neighbouring steps next to each other."""
    loads = [load for load in find(Load, *expressions_of(block)) if load.tensor in memory.variant.dtypes]
    ranks = stride_ranks(sorted(loads, key=lambda load: -len(load.free))[:1], memory)
    return memory.variant.free_layouts and (not ranks or min(ranks, key=ranks.__getitem__) is block[0].steps[0])


def segment_length(block: Block, memory: Memory) -> int:
    return _SCANNED if is_scanned(block, memory) else _WALKED


def segments_of(axis: Index, length: int, taken: set[str]) -> Index:
    return Index(fresh("segment", taken), simplify(ceildiv(axis.extent, length)))


def composed(state: State, axis: Index) -> Combining | Affine | None:
    """The state's step as a scan's operator, if it has that form and waits for no other state."""
    if any(each.name != state.element.name for each in find(Carried, state.value)):
        return None
    return scan_of(state, Cluster("", (), (axis,), (), (), "", recurrence=Recurrence(axis, (state,), state.reverse)))


def with_starts(cluster: Cluster, name: Callable[[str], str]) -> list[Cluster]:
    """The kernels that find each state at the end of each segment, and last the cluster, which starts from those."""
    recurrence, made, states = cluster.recurrence, list[Cluster](), list[State]()
    assert recurrence and recurrence.segment is not None
    segment, lanes = recurrence.segment, cluster.parallel[:-1]
    for state in recurrence.states:
        if state.checkpoint is None:
            form, ends = composed(state, recurrence.axis), name(f"{state.element.name}_ends")
            assert form
            totals = _totals(state, form, cluster, name)
            before = Carried.of(ends, state.element.type, (*lanes, segment)).at(1)
            earlier = segment + (1 if state.reverse else -1)
            *gain, term = (store.target for store in totals.stores)
            old = select(in_range(earlier, segment.extent), before, getattr(form, "neutral", 0.0))
            value = apply(form.function, old, term) if isinstance(form, Combining) else gain[0] * old + term
            step = State(before.at(0), simplify(value), state.reverse, None)
            store = Store(Load(ends, (*lanes, segment), before.type), (*lanes, segment), step.element)
            reason = f"it finds {state.element.name} at the end of each segment"
            steps = Recurrence(segment, (step,), state.reverse)
            made += [totals, Cluster(ends, lanes, (segment,), (store,), (), reason, recurrence=steps)]
            state = replace(state, start=Load(ends, (*lanes, simplify(earlier)), before.type))
        states.append(state)
    return [*made, replace(cluster, recurrence=replace(recurrence, states=tuple(states)))]


def _totals(state: State, form: Combining | Affine, cluster: Cluster, name: Callable[[str], str]) -> Cluster:
    """What a whole segment does to the state: its gain, if it has one, and its term."""
    recurrence, axes = cluster.recurrence, cluster.parallel
    assert recurrence and recurrence.segment is not None
    inner = Index(recurrence.axis.name, Const(recurrence.length))
    position = recurrence.segment * recurrence.length + inner
    has_a_step_before = in_range(simplify(inner + (1 if state.reverse else -1)), inner.extent)

    def total(word: str, neutral: Expr, step: Callable[[Expr], Expr]) -> State:
        element = Carried.of(name(f"{state.element.name}_{word}"), state.element.type, (*axes, inner))
        return State(element, simplify(step(select(has_a_step_before, element.at(1), neutral))), state.reverse, None)

    def moved(value: Expr, otherwise: Expr) -> Expr:
        return select(position < recurrence.axis.extent, substitute(value, {recurrence.axis: position}), otherwise)

    if isinstance(form, Combining):
        states = [total("total", form.neutral, lambda old: apply(form.function, old, moved(form.term, form.neutral)))]
    else:
        gain, term = moved(form.gain, FLOAT_ONE), moved(form.term, FLOAT_ZERO)
        states = [
            total("gain", FLOAT_ONE, lambda old: old * gain),
            total("term", FLOAT_ZERO, lambda old: gain * old + term),
        ]
    is_last = eq(inner, 0 if state.reverse else recurrence.length - 1)
    stores = [Store(Load(s.element.name, axes, s.element.type), (*axes, inner), s.element, is_last) for s in states]
    steps, reason = Recurrence(inner, tuple(states), state.reverse), "it composes the steps of each segment into one"
    return Cluster(states[-1].element.name, axes, (inner,), tuple(stores), (), reason, recurrence=steps)
