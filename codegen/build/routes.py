"""What a generated file holds: for each choice and pass, the routes that a call tries in order."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from codegen.backends.source import KernelSource
from codegen.build.any_width import for_any_width, typical_calls
from codegen.build.shader_variant import shader_variant
from codegen.build.tuned_rows import tuned_rows
from codegen.errors import CallError, SpecError
from codegen.host.call import Call
from codegen.host.python import host_value
from codegen.host.repeats import spared_gradients
from codegen.host.workloads import bind_workload
from codegen.ir.nodes import Expr, Reduce, Symbol, size_symbol
from codegen.ir.op import Op, expressions_of
from codegen.ir.spec import Blocks, Choices, Spec, Workload
from codegen.ir.walk import find, fresh
from codegen.pipeline import Passes, Program, choose_schedule, compile_late, compile_op, passes
from codegen.schedule.device import ANY_CARD, CARDS, DEFAULT_CARD
from codegen.schedule.late import over, times
from codegen.schedule.search.tuned import Tuned, problem_of, read_tuned
from codegen.schedule.targets import TARGETS
from codegen.schedule.tiling import Schedule
from codegen.schedule.variant import Values, Variant, general_variant, variant_of, with_any_presence
from codegen.tiles.kernel import Write, statements

_COMMENT = re.compile(r"^ *(# |// ).*\n", re.MULTILINE)
_MODEST_CARD = replace(CARDS["sm_75"], multiprocessors=DEFAULT_CARD.multiprocessors)


@dataclass(frozen=True, eq=False)
class Route:
    """A call takes a route if its tensors that are present fit the variant's types, and then every guard holds."""

    name: str
    variant: Variant
    guards: tuple[Expr, ...]  # the plan's own, then those that tell it from later routes; test them in order
    program: Program  # its sources bear the names that `Routing.kernels` defines


@dataclass(frozen=True, eq=False)
class Choice:
    choices: Choices
    op: Op
    passes: Passes
    forward: tuple[Route, ...]  # of `passes.training`; the last one takes every call
    backward: tuple[Route, ...]  # of `passes.backward`; none without gradients
    inference: tuple[Route, ...]  # of `passes.forward`; none unless saving values takes work of its own


def words_of(choices: Choices) -> list[str]:
    """What tells one choice's functions and kernels from another's, in their names."""
    words = [value if isinstance(value, str) else "no_" * (not value) + name for name, value in choices.items()]
    return [_identifier(word) for word in words]


def _identifier(text: str) -> str:
    return re.sub(r"\W+", "_", text, flags=re.ASCII)


@dataclass(frozen=True, eq=False)
class Routing:
    spec: Spec
    choices: tuple[Choice, ...]  # every combination, the default first
    kernels: tuple[KernelSource, ...]  # each distinct text once

    @property
    def atomic(self) -> bool:
        return uses_atomics(self.kernels)


def uses_atomics(sources: Sequence[KernelSource]) -> bool:
    return any(isinstance(s, Write) and s.atomic for source in sources for s in statements(source.kernel.body))


def route_spec(
    spec: Spec, target: str, workloads: Sequence[Workload] | None = None, card: str | None = None
) -> Routing:
    """`workloads` stands in for the spec's own. `card` picks among tuned results, by default the first by name."""
    if TARGETS[target].is_shader:  # they take any sizes, unless workloads are asked for
        workloads = workloads or ()
    tuned = read_tuned(spec)
    router = _Router(spec, target, tuned, card or next(iter(tuned.cards), None))
    calls = [(each.name, _bound(spec, each)) for each in (spec.workloads.values() if workloads is None else workloads)]
    combinations = spec.combinations()
    choices = tuple(router.choice(each, [c for c in calls if c[1].choices == each]) for each in combinations)
    return Routing(spec, choices, tuple(router.kernels.values()))


def _bound(spec: Spec, workload: Workload) -> Call:
    try:
        return bind_workload(spec, workload)
    except CallError as error:
        raise SpecError(f"{spec.path.name}: the workload {workload.name} is not a legal call: {error}") from error


@dataclass(frozen=True, eq=False)
class _Candidate:
    name: str
    variant: Variant
    schedule: Schedule
    guards: Sequence[Expr] = ()
    values: Values | None = None  # of a workload
    modest: Schedule | None = None  # for a card that lacks the shared memory which the other asks for


class _Router:
    def __init__(self, spec: Spec, target: str, tuned: Tuned, card: str | None) -> None:
        self.spec, self.target, self.tuned, self.card = spec, target, tuned, card
        self.kernels: dict[str, KernelSource] = {}  # by their text without the name and the comments

    def choice(self, choices: Choices, workloads: list[tuple[str, Call]]) -> Choice:
        op, target = self.spec.op(choices), TARGETS[self.target]
        stages = passes(op)
        is_ahead = not (target.is_shader or target.compiles_at_the_call)
        typical = [*typical_calls(self.spec, choices, self.target)] if is_ahead else []

        def routes(stage: str, of: Op | None) -> tuple[Route, ...]:
            if of is None:
                return ()
            prefix = "_".join([self.spec.name, *words_of(choices), stage])
            blocks = self.spec.blocks.get("backward" if stage == "backward" else "forward", {})
            if target.is_shader:
                variant = shader_variant(op, of, [call.values(of) for _, call in workloads])
                schedule = choose_schedule(of, variant, None, self.target, blocks)
                return tuple(self._routes(of, [_Candidate("", variant, schedule)], prefix))
            if target.compiles_at_the_call:  # it makes each workload's kernels for itself
                own, rows = [], tuned_rows(self.spec, choices, of, self.tuned, self.target)
            else:
                own, rows = self._candidates(of, blocks, workloads), []
                own += [_Candidate("any width", *for_any_width(of, call, self.target)) for call in typical]
            late = compile_late(op, of, self.target, blocks, _identifier(prefix), rows)
            return (*self._routes(of, own, prefix), Route("any call", general_variant(of), (), self._shared(late)))

        forward, backward = routes("forward", stages.training), routes("backward", stages.backward)
        saving_costs = target.compiles_at_the_call and _reductions(stages.training) > _reductions(stages.forward)
        inference = routes("inference", stages.forward) if saving_costs else ()
        return Choice(choices, op, stages, forward, backward, inference)

    def _candidates(self, op: Op, blocks: Blocks, workloads: list[tuple[str, Call]]) -> list[_Candidate]:
        found = []
        for name, call in workloads:
            values = call.values(op)
            as_tuned = call.values(op, call.views(op, absent=spared_gradients(self.spec)))
            tuned = self.tuned.schedule(problem_of(self.spec, call.choices, op, as_tuned), self.target, self.card)
            variant = with_any_presence(op, variant_of(op, values))
            schedule = choose_schedule(op, variant, values, self.target, blocks, tuned)
            modest = choose_schedule(op, variant, values, self.target, blocks, tuned, _MODEST_CARD)
            found.append(_Candidate(name, variant, _for_any_card(schedule), (), values, _for_any_card(modest)))
        # A route that assumes less would take the calls of one that assumes more, so it has to come later.
        return sorted(found, key=lambda each: -_assumptions(each.variant))

    def _routes(self, op: Op, candidates: list[_Candidate], prefix: str) -> Iterator[Route]:
        for candidate, limits in _distinct(candidates):
            for schedule in filter(None, (candidate.schedule, candidate.modest)):
                name = _identifier("_".join(filter(None, [prefix, candidate.name])))
                program = compile_op(op, candidate.variant, schedule, self.target, name)
                filled = _tiles_are_filled(program, candidate.values) if candidate.values else ()
                needed = max((source.given_bytes for source in program.sources.values()), default=0)
                room = [ANY_CARD.shared_bytes >= needed] if needed else []
                guards = tuple(dict.fromkeys([*program.plan.guards, *candidate.guards, *limits, *filled, *room]))
                yield Route(candidate.name, candidate.variant, guards, self._shared(program))
                if not needed:
                    break

    def _shared(self, program: Program) -> Program:
        """The program with each kernel renamed to the file's one definition of its text."""
        return replace(program, sources={kernel: self._first_alike(each) for kernel, each in program.sources.items()})

    def _first_alike(self, source: KernelSource) -> KernelSource:
        """The source, under the name of the first that has its code."""
        own_name = re.compile(rf"\b{source.name}\b")
        key = _COMMENT.sub("", own_name.sub("", source.text))
        if key not in self.kernels:
            name = fresh(source.name, {each.name for each in self.kernels.values()})
            self.kernels[key] = replace(source, name=name, text=own_name.sub(name, source.text))
        return replace(source, name=self.kernels[key].name, text=self.kernels[key].text)


def _assumptions(variant: Variant) -> int:
    return len(variant.strides) + len(variant.aligned) + sum(variant.multiples.values())


def _reductions(op: Op) -> int:
    return len(find(Reduce, *expressions_of(op.definitions)))


def _for_any_card(schedule: Schedule) -> Schedule:
    """The schedule with its numbers of programs in proportion to the multiprocessors of the card that runs it."""
    for kernel, tiling in schedule.tilings:
        if tiling.resident:
            schedule = schedule.with_tiling(kernel, replace(tiling, resident=ANY_CARD.multiprocessors))
        elif tiling.programs:
            each = Fraction(tiling.programs, DEFAULT_CARD.multiprocessors).limit_denominator(8)
            programs = over(times(ANY_CARD.multiprocessors, max(each.numerator, 1)), each.denominator)
            schedule = schedule.with_tiling(kernel, replace(tiling, programs=programs))
    return schedule


def _distinct(candidates: list[_Candidate]) -> list[tuple[_Candidate, list[Expr]]]:
    """Drops a candidate if its workload would fall through to a later one with the same schedule.

    Each of the others comes with guards that leave the later workloads of its variant to their own routes.
    """
    kept: list[tuple[_Candidate, list[Expr]]] = []
    for at, candidate in reversed(list(enumerate(candidates))):
        variant, schedule, values = candidate.variant, candidate.schedule, candidate.values
        fallbacks = (
            other.schedule
            for other, limits in kept
            if other.variant == variant and (not values or all(host_value(limit, values) for limit in limits))
        )
        if next(fallbacks, None) != schedule:
            rivals = [each.values for each in candidates[at:] if each.variant == variant and each.schedule != schedule]
            guards = [guard for theirs in rivals if values and theirs for guard in _separating(values, theirs)]
            kept.insert(0, (candidate, guards))
    return kept


def _separating(mine: Values, theirs: Values) -> list[Expr]:
    """A guard that `mine` passes and `theirs` fails, at the geometric mean of the size in which they differ most."""
    names = [name for name, size in mine.items() if name.isidentifier() and type(size) is int and size != theirs[name]]
    pairs = {name: (mine[name], theirs[name]) for name in names if min(mine[name], theirs[name]) >= 0}
    if not pairs:
        return []
    name = max(pairs, key=lambda name: max(pairs[name]) / max(min(pairs[name]), 1))
    middle = math.isqrt(math.prod(pairs[name]))
    return [size_symbol(name) <= middle if mine[name] <= middle else size_symbol(name) > middle]


def _tiles_are_filled(program: Program, values: Values) -> Iterator[Expr]:
    """Guards that leave a call to the last route if most of this route's tile would be empty."""
    least: dict[Expr, int] = {}
    for launch in program.plan.launches:
        for index, block in launch.kernel.blocks.items():
            symbols = find(Symbol, index.extent)
            if index.extent.on_host and symbols and all(symbol.name in values for symbol in symbols):
                least[index.extent] = max(least.get(index.extent, 0), block // 4)
    return (extent >= size for extent, size in least.items() if 1 < size <= host_value(extent, values))
