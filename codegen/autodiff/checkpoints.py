"""A state that registers can carry is saved only every so many steps, and the backward makes each stretch again."""

from codegen.ir.nodes import Index, Load, maximum
from codegen.ir.op import Definition
from codegen.ir.recurrences import STRETCH, Block, is_elementwise, reads_within, steps_back
from codegen.ir.simplify import simplify
from codegen.ir.walk import fresh


def can_restart(block: Block) -> bool:
    """From its states at one step."""
    return is_elementwise(block) and all(steps_back(*read) in (0, 1) for read in reads_within(block))


def checkpoint_of(state: Definition, name: str) -> Definition:
    """Element `c` has the step that is taken just before the steps cross from stretch `c` to `c + 1`, or back."""
    (step,), (loop,) = state.steps, state.loops
    count = simplify(maximum((step.extent - 1) // STRETCH, 0))
    stretch = Index(fresh("stretch", [index.name for index in state.indices]), count)
    at = stretch * STRETCH + (STRETCH if loop.reverse else STRETCH - 1)
    indices = tuple(stretch if index is step else index for index in state.indices)
    subscripts = tuple(at if index is step else index for index in state.indices)
    return Definition(name, indices, Load(state.name, subscripts, state.value.type), where=state.where)
