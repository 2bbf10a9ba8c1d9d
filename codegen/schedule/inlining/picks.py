"""A read of one step of a recurrence's state, such as the last, as a stage that the recurrence's kernel can store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from codegen.ir.nodes import Load
from codegen.ir.op import Definition
from codegen.ir.recurrences import is_elementwise, recurrences_in
from codegen.ir.walk import outside_reductions
from codegen.ir.walk import replace as replace_nodes


def with_picks(stages: Sequence[Definition], name: Callable[[str], str]) -> Iterator[Definition]:
    """The stages, with a new one before each that has such a read."""
    states = {each.name: each for block in recurrences_in(stages) if is_elementwise(block) for each in block}
    picks: dict[Load, Definition] = {}
    for stage in stages:
        roots = [] if stage.loops or isinstance(stage.value, Load) else outside_reductions(stage.value)
        loads = [each for each in roots if isinstance(each, Load) and each.tensor in states]
        own = [load for load in loads if _is_pick(load, states[load.tensor])]
        for load in (each for each in own if each not in picks):
            indices = tuple(index for index in stage.indices if index in load.free)
            picks[load] = Definition(name(f"{load.tensor}_picked"), indices, load)
            yield picks[load]
        yield replace(stage, value=replace_nodes(stage.value, {load: picks[load].element for load in own}))


def _is_pick(load: Load, state: Definition) -> bool:
    others = [at for at, index in zip(load.subscripts, state.indices, strict=True) if index not in state.steps]
    return len(set(others)) == len(others) and load.free == set(others)
