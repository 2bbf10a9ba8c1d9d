"""Per-thread code for a kernel of pairs in which one group of warps copies the tiles, and two work on them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from codegen.ir.nodes import TRUE, Const
from codegen.ir.walk import sum_of
from codegen.schedule.memory import remainder
from codegen.schedule.tilings.placement import LOADING_WARPS, WARP, WORKING_WARPS
from codegen.threads.code import STAGE, Await, Define, For, Handover, Instruction, Ring, Roles, ThreadCode
from codegen.threads.filling import filling
from codegen.threads.layout import thread_number
from codegen.threads.lower import Threads
from codegen.threads.pairs import PairThreads
from codegen.threads.staging import Fill, early_fills
from codegen.tiles.kernel import Arange, Branch, Kernel, Let, Loop, Read, TileReduce, Var, statements, variables_read


def with_roles(kernel: Kernel) -> ThreadCode:
    """Where the loaders cannot know their tiles without the workers, those copy for themselves."""
    working = replace(kernel, warps=WORKING_WARPS)
    workers, needed = _Workers(working), set[Var]()
    loading = _for_loading(workers.kernel.body, needed)
    made = {getattr(each, "var", None) for each in statements(workers.kernel.body)}
    is_known = (needed & made) <= {getattr(each, "var", None) for each in statements(loading)}
    loops = [each for each in statements(loading) if isinstance(each, Loop) and early_fills(each)]
    if not (loops and is_known) or any(isinstance(each, Loop | Branch) for loop in loops for each in loop.body):
        return PairThreads(working).code()
    code = workers.code()
    roles = Roles(_Loaders(workers, loading).code().body, code.body, code.threads)
    return replace(code, threads=code.threads + LOADING_WARPS * WARP, body=(roles,), has_relay=True)


def _for_loading(body: Sequence[Any], needed: set[Var]) -> tuple[Any, ...]:
    """The early fills, with their loops and the plain values that those need."""
    kept: list[Any] = []
    for each in reversed(body):
        if isinstance(each, Loop):
            each = replace(each, body=_for_loading(each.body, needed))
            is_kept = bool(each.body)
        elif isinstance(each, Branch):
            each = replace(each, then=_for_loading(each.then, needed), otherwise=_for_loading(each.otherwise, needed))
            is_kept = bool(each.then or each.otherwise)
        elif isinstance(each, Read):
            is_kept = each.var in needed and not (each.access.pointer.written or each.access.pointer.shared)
        else:
            is_kept = isinstance(each, Let | Arange | TileReduce) and each.var in needed
        if is_kept or (isinstance(each, Fill) and each.is_early):
            needed.update(variables_read(each))
            kept.append(each)
    return tuple(reversed(kept))


class _Workers(PairThreads):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        loops = [each for each in statements(self.kernel.body) if isinstance(each, Loop)]
        # The loaders run on from one loop into the next, so all loops have the same stages.
        self.stage_bytes = max((sum(map(self._bytes, early_fills(loop))) for loop in loops), default=0)
        self.shared_bytes = self.used = self.stages * self.stage_bytes

    def in_stage(self, fills: Sequence[Fill]) -> list[Ring]:
        starts = accumulate(map(self._bytes, fills[:-1]), initial=0)
        places = (sum_of(STAGE * self.stage_bytes, Const(start)) for start in starts)
        return [self._ring_at(fill, 1, place) for fill, place in zip(fills, places, strict=True)]

    def _pipelined(self, loop: Loop, early: Sequence[Fill]) -> list[Instruction]:
        first, self.is_arriving = [Await(0, self.has_stores)] * self.is_arriving, False
        body = (*self.in_stage(early), Handover("await_full"), *self._turn(loop), Handover("release"))
        return [*first, For(loop.var, self._value(loop.start), self._value(loop.stop), self._value(loop.step), body, 1)]


class _Loaders(Threads):
    """Each of their warps works out the bounds of the loops on its own, so they never meet."""

    def __init__(self, workers: _Workers, body: tuple[Any, ...]) -> None:
        axes = {axis for each in statements(body) if hasattr(each, "var") for axis in each.var.axes}
        blocks = {axis: block for axis, block in workers.kernel.blocks.items() if axis in axes}
        super().__init__(replace(workers.kernel, blocks=blocks, runs={}, warps=1, body=body, factors=None))
        self.workers, self.thread = workers, thread_number(LOADING_WARPS * WARP)

    def code(self) -> ThreadCode:
        code, own = super().code(), [self.thread, *[self.layout.thread] * bool(self.lanes)]
        counts = LOADING_WARPS * WARP, self.layout.threads
        numbers = [
            Define(var, (), remainder(self.workers.layout.thread, Const(n)))
            for var, n in zip(own, counts, strict=False)
        ]
        return replace(code, body=(*numbers, *code.body))

    def _loop(self, loop: Loop) -> list[Instruction]:
        if not (early := early_fills(loop)):
            return super()._loop(loop)
        copies = filling(replace(self.workers.kernel, warps=LOADING_WARPS), early, self.thread, {}, TRUE)
        waits: list[Instruction] = [*self.workers.in_stage(early), Handover("await_empty")]
        body = (*waits, *copies, Handover("send"))
        return [For(loop.var, self._value(loop.start), self._value(loop.stop), self._value(loop.step), body, 1)]
