"""A case with its data and its expected results, ready for any route to be tried on it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from codegen.checker.cases import Case
from codegen.checker.expected import MOST_EXCLUDED, Expected, Verdict, arithmetic, expect, gradient_of, gradient_views
from codegen.checker.hostile import End, towards, with_garbage, with_special_values
from codegen.checker.inputs import draw_inputs, round_to, upstream_views
from codegen.checker.memory import Guarded
from codegen.checker.sizes import work
from codegen.checker.usage import stays_in_range
from codegen.host.call import Call
from codegen.host.views import View
from codegen.ir.dtypes import ALL_FLOATS
from codegen.ir.spec import Spec
from codegen.reference import Array

DRAWS = 4  # one near-tie can put a whole loss in doubt, and the next draw will hardly have one too
SHARES = (1, 7 / 8, 0.47, 0.3, 0.2, 0.1, 0.04)  # of the exponent; from the third on, a square or a cube still fits
MOST_TRACED = 2**20  # points in an index space; past that, finding the unused elements takes too long
# Sizes that a kernel's floats can have. The error of a float64 sum is estimated from squares, which must fit too.
_RANGES = {"float32": (2.0**-126, float(np.finfo(np.float32).max)), "float64": (2.0**-500, 2.0**500)}


@dataclass(frozen=True)
class Trial:
    case: Case
    call: Call
    upstream: Mapping[str, View]
    drawn: Mapping[str, Array]  # the inputs and the upstream gradients
    arrays: Mapping[str, Array]  # the same, with garbage in the elements that nothing uses
    expected: Mapping[str, Expected]  # for "forward", and for "backward" if there are gradients

    def place(self, views: Mapping[str, View], device: int | None) -> dict[str, Guarded]:
        """Inputs hold their data, and all else is poison."""
        return {name: Guarded(name, view, self.arrays.get(name), device) for name, view in views.items()}

    def judge(
        self, direction: str, memory: Mapping[str, Guarded], results: Mapping[str, Array] | None = None
    ) -> Verdict:
        """After a run on `memory`, which holds the results unless they are given."""
        inplace = self.call.op.inplace
        for name, tensor in memory.items():
            if trespass := tensor.trespass(writable=name not in self.arrays or name in inplace.values()):
                return Verdict("failed", trespass)
        expected = self.expected[direction]
        if results is None:
            results = {name: memory[inplace.get(name, name)].read() for name in expected.views}
        verdict = expected.compare(results)
        if verdict.status == "failed":
            spoilt = [name for name, array in self.drawn.items() if array.tobytes() != self.arrays[name].tobytes()]
            note = f"\nthe unused elements of {', '.join(spoilt)} hold NaN and infinities" * bool(spoilt)
            return replace(verdict, detail=verdict.detail + note)
        return verdict


def prepare(spec: Spec, case: Case, seed: int) -> Trial:
    call = case.bind(spec)
    upstream = {name: case.upstream.get(name, view) for name, view in upstream_views(call).items()}
    upstream = {name: view for name, view in upstream.items() if name not in case.absent}
    directions = ["forward", "backward"] if call.op.differentiable else ["forward"]
    for drawn in _draws(call, case, upstream, seed):
        expected = {direction: expect(call, drawn, direction, case.absent) for direction in directions}
        if all(each.conclusive and (not case.end or _storable(each, case.end)) for each in expected.values()):
            break
        if case.shorter and any(map(_has_run_away, expected.values())):
            break
    if case.shorter and not all(each.conclusive for each in expected.values()):
        return prepare(spec, replace(case.shorter, checks=case.checks), seed)
    arrays = with_garbage(call, drawn, seed) if work(call.op, call.symbols) <= MOST_TRACED else drawn
    return Trial(case, call, upstream, drawn, arrays, {name: each for name, each in expected.items() if each.views})


def _draws(call: Call, case: Case, upstream: Mapping[str, View], seed: int) -> Iterator[dict[str, Array]]:
    """The most extreme first. Those are left out for which the formula itself overflows."""

    def draw(number: int) -> dict[str, Array]:
        paired = case.paired and number % DRAWS < DRAWS // 2  # a sum that cancels exactly may be what makes the ties
        return with_special_values(call, draw_inputs(call, number, upstream, paired), number)

    if case.end:
        least, most = _RANGES[arithmetic(call)]
        passes = [(call.op, [*call.outputs])]
        if call.op.differentiable:
            passes.append((gradient_of(call.op, False), [*gradient_views(call, case.absent)]))
        ordinary = draw(seed * DRAWS)
        for share in SHARES:
            arrays = towards(case.end, share, call, ordinary, seed)
            if all(stays_in_range(*each, arrays, call.symbols, least * (case.end == "tiny"), most) for each in passes):
                yield arrays
    yield from map(draw, range(seed * DRAWS, (seed + 1) * DRAWS))


def _has_run_away(expected: Expected) -> bool:
    """In `m + a * (x - m)` the two errors of `m` count as independent, so the bound grows at each step."""
    outgrown = (
        np.max(each.error, initial=0) > np.max(np.abs(each.value), initial=0) for each in expected.values.values()
    )
    return not expected.conclusive and any(outgrown)


def _storable(expected: Expected, end: End) -> bool:
    """Results that are mostly infinite or 0 once stored would hide any fault."""
    for name, view in expected.views.items():
        if view.dtype in ALL_FLOATS and (value := expected.values[name].value).size:
            stored = round_to(value, view.dtype).astype(np.float64)
            lost = np.isinf(stored) if end == "huge" else stored == 0
            if np.mean(lost & (stored != value)) > MOST_EXCLUDED:
                return False
    return True
