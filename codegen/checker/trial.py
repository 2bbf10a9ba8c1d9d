"""A case with its data and its expected results, ready for any route to be tried on it."""

from collections.abc import Mapping
from dataclasses import dataclass

from codegen.checker.cases import Case
from codegen.checker.expected import Expected, Verdict, expect
from codegen.checker.inputs import draw_inputs, upstream_views
from codegen.checker.memory import Guarded
from codegen.host.call import Call
from codegen.host.views import View
from codegen.ir.spec import Spec
from codegen.reference import Array

DRAWS = 4  # one near-tie can put a whole loss in doubt, and the next draw will hardly have one too


@dataclass(frozen=True)
class Trial:
    case: Case
    call: Call
    upstream: Mapping[str, View]
    arrays: Mapping[str, Array]  # the inputs and the upstream gradients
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
        return expected.compare(results)


def prepare(spec: Spec, case: Case, seed: int) -> Trial:
    call = case.bind(spec)
    upstream = {name: case.upstream.get(name, view) for name, view in upstream_views(call).items()}
    upstream = {name: view for name, view in upstream.items() if name not in case.absent}
    directions = ["forward", "backward"] if call.op.differentiable else ["forward"]
    for draw in range(DRAWS):
        arrays = draw_inputs(call, seed * DRAWS + draw, upstream, case.paired)
        expected = {direction: expect(call, arrays, direction, case.absent) for direction in directions}
        if all(each.conclusive for each in expected.values()):
            break
    return Trial(case, call, upstream, arrays, {name: each for name, each in expected.items() if each.views})
