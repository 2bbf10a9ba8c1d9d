"""Recurrences: definitions that read each other at earlier steps, and the loops that put those steps in order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from codegen.ir.inequalities import never_negative
from codegen.ir.nodes import Const, Expr, Index, Load, eq
from codegen.ir.op import Definition, Loop, blocks_of
from codegen.ir.polynomial import polynomial
from codegen.ir.simplify import simplify
from codegen.ir.walk import loads_in, reductions_in

STRETCH, SHORT_STRETCH = 16, 8  # steps from one checkpoint to the next
_MOST_STEPS_BACK = 8  # each costs a register

Block = Sequence[Definition]


def gap(read: Load, reader: Definition, source: Definition, depth: int) -> Expr:
    """How many steps of the loop at that depth the read goes back."""
    own, theirs = reader.steps[depth], read.subscripts[source.indices.index(source.steps[depth])]
    return theirs - own if reader.loops[depth].reverse else own - theirs


def steps_back(read: Load, reader: Definition, source: Definition, depth: int = 0) -> int | None:
    """As `gap`, if that is a fixed number."""
    return polynomial(gap(read, reader, source, depth)).constant


def reads_within(block: Block) -> Iterator[tuple[Load, Definition, Definition]]:
    """Each read of the block's own tensors, with its reader and its source."""
    members = {each.name: each for each in block}
    for each in block:
        yield from ((load, each, members[load.tensor]) for load in loads_in(each.value) if load.tensor in members)


def shared_depth(a: Definition, b: Definition) -> int:
    """How many loops the two definitions share."""
    return sum(1 for mine, theirs in zip(a.loops, b.loops, strict=False) if mine == theirs)


def is_taken(read: Load, reader: Definition, source: Definition, is_above: bool) -> Expr:
    """Whether the element is there when it is read. `is_above` says so for the reader's own step."""
    found: Expr = Const(is_above)
    for steps in (gap(read, reader, source, depth) for depth in reversed(range(shared_depth(reader, source)))):
        found = simplify((steps > 0) | (eq(steps, 0) & found))
    return found


def results_of_states(definitions: Sequence[Definition]) -> dict[str, str]:
    """For each state that the frontend has put behind a result, the name that the formula gives it."""
    places = {each.name: each.where for each in definitions}
    copies = [(each.value, each) for each in definitions if isinstance(each.value, Load) and each.where is not None]
    states = [(load.tensor, each) for load, each in copies if load.tensor.startswith(f"{each.name}_state")]
    return {state: each.name for state, each in states if places.get(state) == each.where}


def in_blocks(definitions: Sequence[Definition], depth: int = 0) -> list[Definition]:
    """Only what reads itself, perhaps through others, keeps a loop. Each such cycle becomes a block of its own.

    This is Allen and Kennedy's loop distribution. At a depth, a read counts unless an outer loop puts it in order.
    """
    if all(len(each.loops) <= depth for each in definitions):
        return list(definitions)
    members = {each.name: each for each in definitions}

    def reads(reader: Definition) -> Iterator[tuple[Load, Definition]]:
        for load in (load for root in reader.expressions for load in loads_in(root) if load.tensor in members):
            source = members[load.tensor]
            if not any(never_negative(gap(load, reader, source, outer) - 1) for outer in range(depth)):
                yield load, source

    edges = {each.name: list(reads(each)) for each in definitions}
    ordered: list[Definition] = []
    for names in _cycles({name: [source.name for _, source in found] for name, found in edges.items()}):
        cycle = [members[name] for name in names]
        inner = [(load, each, source) for each in cycle for load, source in edges[each.name] if source.name in names]
        if not inner:
            ordered += [replace(each, loops=each.loops[:depth]) for each in cycle]
        elif any(shared_depth(each, cycle[0]) <= depth for each in cycle):
            ordered += cycle  # only the conditions above its reads show that this is no cycle
        elif all(steps_back(*read, depth) == 0 for read in inner):
            ordered += in_blocks([_with_loop(each, depth) for each in cycle], depth)
        else:
            loop = replace(cycle[0].loops[depth], name=f"{names[0]}.{depth}")
            ordered += in_blocks([_with_loop(each, depth, loop) for each in cycle], depth + 1)
    return ordered


def _with_loop(definition: Definition, depth: int, *loop: Loop) -> Definition:
    """The definition with its loop at that depth replaced, or with no `loop` removed."""
    return replace(definition, loops=(*definition.loops[:depth], *loop, *definition.loops[depth + 1 :]))


def _cycles(edges: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """The strongly connected components, each after those that it reads, by Tarjan's search."""
    place = {name: at for at, name in enumerate(edges)}
    lowest: dict[str, int] = {}
    stack, found = list[str](), list[list[str]]()

    def visit(name: str) -> int:
        if name not in lowest:
            lowest[name] = own = len(stack)
            stack.append(name)
            lowest[name] = min([own, *[visit(source) for source in edges[name]]])
            if lowest[name] == own:
                found.append(sorted(stack[own:], key=place.__getitem__))
                lowest.update(dict.fromkeys(stack[own:], len(edges)))
                del stack[own:]
        return lowest[name]

    for name in edges:
        visit(name)
    return found


def independent_axes(block: Block) -> list[dict[str, Index]]:
    """The axes along which no element of the block reads another, each as every definition's index."""
    first, reads, found = block[0], list(reads_within(block)), list[dict[str, Index]]()
    for index in (index for index in first.indices if index not in first.steps):
        axis, holds = {first.name: index}, True
        for load, reader, source in reads * len(block):
            if (own := axis.get(reader.name)) is not None:
                same = [theirs for at, theirs in zip(load.subscripts, source.indices, strict=True) if at is own]
                theirs = axis.setdefault(source.name, same[0]) if same else None
                holds &= theirs in same and theirs not in source.steps and same[0].extent is own.extent
        is_apart = all(axis.get(name) is not other[name] for other in found for name in other)
        found += [axis] if holds and is_apart and len(axis) == len(block) else []
    return found


def is_elementwise(block: Block) -> bool:
    """Whether each element reads only its own last few steps, so that registers can carry the whole state."""
    axes, names = len(independent_axes(block)), {each.name for each in block}
    reduced = [load for each in block for node in reductions_in(each.value) for load in loads_in(node)]
    return (
        all(len(each.loops) == 1 and len(each.indices) == axes + 1 for each in block)
        and all(steps_back(*read) in range(_MOST_STEPS_BACK + 1) for read in reads_within(block))
        and names.isdisjoint(load.tensor for load in reduced)
    )


def states_of(block: Block) -> list[Definition]:
    """The definitions that some read takes at another step. From them, all the others follow without a loop."""
    names = {
        source.name
        for load, reader, source in reads_within(block)
        if any(steps_back(load, reader, source, depth) != 0 for depth in range(shared_depth(reader, source)))
    }
    return [each for each in block if each.name in names]


def recurrences_in(definitions: Sequence[Definition]) -> list[Block]:
    return [block for block in blocks_of(definitions) if block[0].loops]
