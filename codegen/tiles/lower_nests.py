"""The kernel of a recurrence whose state is in memory: loops of phases, with a barrier after each."""

from collections.abc import Sequence
from itertools import accumulate, groupby

from codegen.ir.nodes import ONE, TRUE, ZERO, Expr, Index
from codegen.schedule.cluster import Phase, Store
from codegen.tiles.kernel import Barrier, Loop
from codegen.tiles.lower import Lowering
from codegen.tiles.values import Scope

Work = tuple[Phase, Sequence[Store]]


class NestLowering(Lowering):
    def _program(self, scope: Scope) -> None:
        phases, stores = self.cluster.phases, self.cluster.stores
        ends = accumulate(phase.stores for phase in phases)
        self._nest(
            [(phase, stores[end - phase.stores : end]) for phase, end in zip(phases, ends, strict=True)], [], scope
        )

    def _nest(self, work: Sequence[Work], steps: list[Expr], scope: Scope) -> None:
        """`steps` has the variable of each loop around the work."""
        depth = len(steps)
        for loop, run in groupby(work, lambda each: each[0].loops[depth][0] if len(each[0].loops) > depth else None):
            group = list(run)
            if loop is None:
                for phase, stores in group:
                    self._phase(phase, stores, steps, scope)
                continue
            index, inner = group[0][0].loops[depth][1], Scope(scope)
            stop = self.values.of(index.extent, scope, f"{index.name}_count")
            counter = self._counter("steps_taken" if loop.reverse else index.name, stop, 1)
            step = self._position(index.name, index, stop - 1 - counter, inner) if loop.reverse else counter
            self._nest(group, [*steps, step], inner)
            scope.body.append(Loop(counter, ZERO, stop, ONE, tuple(inner.body)))

    def _phase(self, phase: Phase, stores: Sequence[Store], steps: Sequence[Expr], scope: Scope) -> None:
        """It has a scope of its own, so that it takes no read from before the barrier."""
        indices: list[Index] = [index for _, index in phase.loops]
        own = Scope(scope, dict.fromkeys(indices, TRUE), dict(zip(indices, steps, strict=True)), scope.body)
        self.lengths = dict(phase.lengths)
        self.reductions = [node for node in self.cluster.reductions if any(node is store.value for store in stores)]
        self._store(stores, own)
        scope.body.append(Barrier())
