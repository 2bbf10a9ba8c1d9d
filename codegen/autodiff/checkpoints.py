"""A state that registers can carry is saved only every so many steps, and the backward makes each stretch again."""

from codegen.ir.nodes import Index, Load, maximum
from codegen.ir.op import Definition, Op
from codegen.ir.recurrences import SHORT_STRETCH, STRETCH, Block, is_elementwise, reads_within, steps_back
from codegen.ir.simplify import simplify
from codegen.ir.walk import fresh


def can_restart(block: Block) -> bool:
    """Whether a recurrence can go on from its states at one step."""
    return is_elementwise(block) and all(steps_back(*read) in (0, 1) for read in reads_within(block))


def period_of(block: Block, op: Op) -> int:
    """The steps between checkpoints. A state that is larger than the inputs leaves registers for fewer."""
    return SHORT_STRETCH if len(block[0].indices) > max(len(each.shape) for each in op.inputs) else STRETCH


def checkpoint_of(state: Definition, name: str, period: int) -> Definition:
    """The definition of a state's checkpoints. Element `c` has the last step before stretches `c` and `c + 1` meet."""
    (step,), (loop,) = state.steps, state.loops
    count = simplify(maximum((step.extent - 1) // period, 0))
    stretch = Index(fresh("stretch", [index.name for index in state.indices]), count)
    at = stretch * period + (period if loop.reverse else period - 1)
    indices = tuple(stretch if index is step else index for index in state.indices)
    subscripts = tuple(at if index is step else index for index in state.indices)
    return Definition(name, indices, Load(state.name, subscripts, state.value.type), where=state.where)
