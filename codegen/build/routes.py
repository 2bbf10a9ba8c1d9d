"""What a generated file holds: for each choice and pass, the routes that a call tries in order."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codegen.backends.source import KernelSource
from codegen.build.shader_variant import shader_variant
from codegen.errors import CallError, SpecError
from codegen.host.call import Call, default_of
from codegen.host.python import host_value
from codegen.host.repeats import spared_gradients
from codegen.host.workloads import bind_workload, free_sizes
from codegen.ir.dtypes import HALVES, ITEM_SIZES
from codegen.ir.nodes import Expr, Symbol, size_symbol
from codegen.ir.op import Op
from codegen.ir.spec import Choices, Spec, Workload
from codegen.ir.walk import find, fresh
from codegen.pipeline import Passes, Program, choose_schedule, compile_op, passes
from codegen.schedule.targets import TARGETS
from codegen.schedule.tiling import Schedule
from codegen.schedule.tuned import Tuned, problem_of, read_tuned
from codegen.schedule.variant import Values, Variant, general_variant, variant_of, with_any_presence
from codegen.tiles.kernel import Write, statements

_MADE_UP_SIZE = 256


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
    values: Values | None = None  # of a workload


class _Router:
    def __init__(self, spec: Spec, target: str, tuned: Tuned, card: str | None) -> None:
        self.spec, self.target, self.tuned, self.card = spec, target, tuned, card
        self.kernels: dict[str, KernelSource] = {}  # by their text without the name

    def choice(self, choices: Choices, workloads: list[tuple[str, Call]]) -> Choice:
        op = self.spec.op(choices)
        three, dense = passes(op), [] if op.static else list(_dense_calls(self.spec, choices))

        def routes(stage: str, of: Op | None) -> tuple[Route, ...]:
            if of is None:
                return ()
            words = [self.spec.name, *words_of(choices), stage]
            if not TARGETS[self.target].is_shader:
                return self._routes(of, self._candidates(of, stage, workloads, dense), words)
            variant = shader_variant(op, of, [call.values(of) for _, call in workloads])
            schedule = choose_schedule(of, variant, None, self.target, self.spec.blocks.get(stage, {}))
            return self._routes(of, [_Candidate("", variant, schedule)], words)

        return Choice(choices, op, three, routes("forward", three.training), routes("backward", three.backward))

    def _candidates(
        self, op: Op, stage: str, workloads: list[tuple[str, Call]], dense: list[tuple[str, Call]]
    ) -> list[_Candidate]:
        blocks = self.spec.blocks.get(stage, {})
        any_size = functools.cache(lambda variant: choose_schedule(op, variant, None, self.target, blocks))

        def as_compiled(variant: Variant) -> Variant:
            """A schedule has to be chosen for this, since other dtypes can mean other kernels."""
            variant = with_any_presence(op, variant)
            return _in_any_narrow_float(op, variant) if TARGETS[self.target].compiles_per_dtype else variant

        def candidate(name: str, variant: Variant) -> _Candidate:
            return _Candidate(name, variant, any_size(_in_float16(op, variant)))

        found = []
        for name, call in workloads:
            values = call.values(op)
            as_tuned = call.values(op, call.views(op, absent=spared_gradients(self.spec)))
            tuned = self.tuned.schedule(problem_of(self.spec, call.choices, op, as_tuned), self.target, self.card)
            variant = as_compiled(variant_of(op, values))
            found.append(
                _Candidate(name, variant, choose_schedule(op, variant, values, self.target, blocks, tuned), values)
            )
        for width, call in dense:
            variant = as_compiled(variant_of(op, call.values(op), for_any_size=True))
            found.append(candidate(f"dense{width}", variant))
            if variant.multiples:
                found.append(candidate(f"odd_rows{width}", replace(variant, multiples=frozenset())))
        # A route that assumes less would take the calls of one that assumes more, so it has to come later.
        found.sort(
            key=lambda each: -sum(map(len, (each.variant.strides, each.variant.multiples, each.variant.aligned)))
        )
        return [*found, candidate("general", general_variant(op))]

    def _routes(self, op: Op, candidates: list[_Candidate], words: list[str]) -> tuple[Route, ...]:
        routes, compile_once = [], functools.cache(compile_op)
        for candidate, limits in (kept := _distinct(candidates)):
            prefix = _identifier("_".join(filter(None, [*words, candidate.name])))
            variant, twin = candidate.variant, _in_float16(op, candidate.variant)
            program = compile_once(op, twin, candidate.schedule, self.target, prefix)
            program = program if twin == variant else _in_bfloat16(program)
            alike = (each for each, _ in kept if replace(each.variant, limits=variant.limits) == variant)
            if candidate.values and any(not each.values for each in alike):
                limits = [*limits, *_tiles_are_filled(program, candidate.values)]
            guards = tuple(dict.fromkeys([*program.plan.guards, *limits]))
            shared = replace(program, sources=tuple(map(self._shared, program.sources)))
            routes.append(Route(candidate.name, variant, guards, shared))
        return tuple(sorted(routes, key=lambda route: (not route.variant.real, None in route.variant.dtypes.values())))

    def _shared(self, source: KernelSource) -> KernelSource:
        """The source, under the name of the first that has its text."""
        own_name = re.compile(rf"\b{source.name}\b")
        key = own_name.sub("", source.text)
        if key not in self.kernels:
            name = fresh(source.name, {each.name for each in self.kernels.values()})
            self.kernels[key] = replace(source, name=name, text=own_name.sub(name, source.text))
        return replace(source, name=self.kernels[key].name, text=self.kernels[key].text)


def _in_any_narrow_float(op: Op, variant: Variant) -> Variant:
    """Triton compiles a text for each type of pointer, so its float32 routes can take mixed 16-bit tensors as well."""
    free = [name for name in variant.dtypes if op.tensors[name].dtype not in (*ITEM_SIZES, "wide")]
    if variant.real != "float32" or any(variant.dtypes[name] in HALVES for name in free):
        return variant
    return replace(variant, dtypes={n: None if n in free and d == "float32" else d for n, d in variant.dtypes.items()})


def _in_float16(op: Op, variant: Variant) -> Variant:
    """The two 16-bit types give the same kernels, so one is compiled for both, unless the spec names either."""
    if "float16" in variant.dtypes.values() or any(tensor.dtype in HALVES for tensor in op.tensors.values()):
        return variant
    return replace(variant, dtypes={n: "float16" if dtype in HALVES else dtype for n, dtype in variant.dtypes.items()})


def _in_bfloat16(program: Program) -> Program:
    def swapped(each: Any, field: str = "dtype") -> Any:
        return replace(each, **{field: "bfloat16"}) if getattr(each, field) == "float16" else each

    kernels = [replace(s.kernel, parameters=tuple(map(swapped, s.kernel.parameters))) for s in program.sources]
    launches = [replace(each, kernel=kernel) for each, kernel in zip(program.plan.launches, kernels, strict=True)]
    sources = [
        replace(swapped(s, "template"), kernel=kernel) for s, kernel in zip(program.sources, kernels, strict=True)
    ]
    plan = replace(program.plan, buffers=tuple(map(swapped, program.plan.buffers)), launches=tuple(launches))
    return Program(plan, tuple(sources))


def _distinct(candidates: list[_Candidate]) -> list[tuple[_Candidate, list[Expr]]]:
    """Those whose calls no later one would serve alike, each with the guards that keep it off later workloads."""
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
            kept.insert(
                0, (candidate, [limit for theirs in rivals if values and theirs for limit in _divide(values, theirs)])
            )
    return kept


def _divide(mine: Values, theirs: Values) -> list[Expr]:
    """A guard that only my call passes: half way along the size in which the two differ most."""
    names = [name for name, size in mine.items() if name.isidentifier() and type(size) is int and size != theirs[name]]
    pairs = {name: (mine[name], theirs[name]) for name in names if min(mine[name], theirs[name]) >= 0}
    if not pairs:
        return []
    name = max(pairs, key=lambda name: max(pairs[name]) / max(min(pairs[name]), 1))
    middle = math.isqrt(math.prod(pairs[name]))
    return [size_symbol(name) <= middle if mine[name] <= middle else size_symbol(name) > middle]


def _tiles_are_filled(program: Program, values: Values) -> Iterator[Expr]:
    """Guards that leave a call to the dense route if most of this route's tile would be empty."""
    least: dict[Expr, int] = {}
    for launch in program.plan.launches:
        for index, block in launch.kernel.blocks.items():
            symbols = find(Symbol, index.extent)
            if index.extent.on_host and symbols and all(symbol.name in values for symbol in symbols):
                least[index.extent] = max(least.get(index.extent, 0), block // 4)
    return (extent >= size for extent, size in least.items() if 1 < size <= host_value(extent, values))


def _dense_calls(spec: Spec, choices: Choices) -> Iterator[tuple[str, Call]]:
    """Row-major calls, by the suffix of their routes. Only their strides and dtypes matter, so nothing is required."""
    op = spec.op(choices)
    lenient = replace(op, checks=tuple(op.derived_sizes))
    sizes = dict.fromkeys(free_sizes(spec, op), _MADE_UP_SIZE)
    chosen = {param.name: choices[param.name] for param in spec.params if param.name in choices}
    needed = [param.name for param in spec.params if default_of(param) is None and not param.default_from]
    kinds = {"int": "int64", "bool": "bool"}
    dtypes = {name: kinds[str(kind)] for name, kind in choices.items() if name not in chosen and kind in kinds}
    for dtype in ("float32", *HALVES):
        for number in (_MADE_UP_SIZE // 16, 1):
            workload = Workload("dense", sizes, dict.fromkeys(needed, number) | chosen, dtype)
            try:
                call = bind_workload(replace(spec, op=lambda _: lenient), workload, dtypes=dtypes)
            except CallError:
                continue  # an axis came out negative
            yield "_half" * (dtype in HALVES), call
            break
