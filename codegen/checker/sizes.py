"""Makes up sizes and params that an op accepts."""

import functools
import itertools
import math
import operator
import random
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from codegen.algebra.folds import forward_in_folds
from codegen.errors import CallError
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import ZERO, Const, Expr, Index, Reduce, Symbol, Type, args_of
from codegen.ir.op import Definition, Op, Requirement, Size, Tensor
from codegen.ir.printer import format_expr
from codegen.ir.recurrences import Block, is_elementwise, recurrences_in
from codegen.ir.walk import conjuncts, find, loads_in, operands, postorder, substitute, tensors_read
from codegen.reference.products import matrix_products

REPAIRS = 24  # changes to the wanted numbers before the search gives up
SMALL = 4
STEPS = 2**8  # of a recurrence, over all of its loops
# Where each element reads only its own past, programs share a long run of steps. It takes this many for that to
# happen, and more where the op's only state has steps that are neighbours in memory.
WALKED_STEPS, SCANNED_STEPS = 2**10, 2**14
TILE_SIDE = 64  # of a typical tile of a matrix product


def _with_derived(op: Op, numbers: Mapping[str, Any]) -> dict[str, Any]:
    values = dict(numbers)
    for check in op.checks:
        if isinstance(check, Size):
            values[check.symbol.name] = evaluate(check.value, values)
    return values


def _count(extents: Sequence[Expr], values: Mapping[str, Any]) -> int:
    return math.prod(_length(extent, values) for extent in extents)


def _length(extent: Expr, values: Mapping[str, Any]) -> int:
    """One that varies, as in a running total, is taken at its indices' ends. One from data is taken to be small."""
    if extent.on_host:
        return max(int(evaluate(extent, values)), 0)
    last = {index: Const(_length(index.extent, values) - 1) for index in extent.free}
    ends = [substitute(extent, at) for at in (dict.fromkeys(last, ZERO), last)]
    return max([SMALL, *(_length(end, values) for end in ends if end.on_host)])


def _elements(tensors: Sequence[Tensor], values: Mapping[str, Any]) -> int:
    return sum(_count(tensor.shape, values) for tensor in tensors)


def work(op: Op, numbers: Mapping[str, Any]) -> int:
    """The number of points in the op's largest index space."""
    values = _with_derived(op, numbers)
    length = functools.cache(lambda extent: _length(extent, values))
    return max(math.prod(map(length, space)) for space in _spaces(op))


@functools.lru_cache(maxsize=64)
def _spaces(op: Op) -> set[tuple[Expr, ...]]:
    spaces = [tensor.shape for tensor in op.inputs]
    for definition in op.definitions:
        bound = [definition.indices, *(scatter.indices for scatter in definition.scatters)]
        bound += [(*node.free, *node.indices) for node in find(Reduce, *definition.expressions)]
        spaces += [tuple(index.extent for index in indices) for indices in bound]
    return set(spaces)


def has_few_steps(op: Op, numbers: Mapping[str, Any]) -> bool:
    """Whether the reference, which takes them one by one, soon gets through the steps of each recurrence."""
    values = _with_derived(op, numbers)
    return all(_count([step.extent for step in each.steps], values) <= most for each, most in _most_steps(op))


@functools.lru_cache(maxsize=64)
def _most_steps(op: Op) -> list[tuple[Definition, int]]:
    stepwise = [each for each in op.definitions if each.loops]
    is_scanned = len(stepwise) == 1 and stepwise[0].steps[0] is stepwise[0].indices[-1]

    def most(block: Block) -> int:
        return STEPS if not is_elementwise(block) else SCANNED_STEPS if is_scanned else WALKED_STEPS

    return [(each, most(block)) for block in recurrences_in(op.definitions) for each in block]


def windows(op: Op, numbers: Mapping[str, Any], names: Sequence[str]) -> list[str]:
    """The sizes whose growth shrinks an axis of an output. They stay small."""

    def axes(**changed: int) -> list[int]:
        values = _with_derived(op, {**numbers, **dict.fromkeys(names, 8), **changed})
        return [evaluate(extent, values) for tensor in op.outputs for extent in tensor.shape]

    return [name for name in names if any(map(operator.lt, axes(**{name: 64}), axes()))]


def _batch_indices(product: Reduce) -> frozenset[Index]:
    """Those that pick every matrix, or its group, so that each of their values has a product of its own."""
    matrices = [load for load in loads_in(product.body) if load.type == Type.FLOAT and load.free & {*product.indices}]
    whole = ([(args_of(at, "floordiv") or (at,))[0] for at in load.subscripts] for load in matrices)
    return product.free.intersection(*whole) if matrices[1:] else frozenset()


def batch_sizes(op: Op) -> set[str]:
    """The sizes that count matrices in every product of the op."""
    extents = [[index.extent for index in _batch_indices(product)] for product in matrix_products(op)]
    return set.intersection(*[{symbol.name for symbol in find(Symbol, *each)} for each in extents] or [set()])


def multiplies_only_pairs(op: Op) -> bool:
    """Whether the op has matrix products, and each of them makes pairwise values or reads some."""
    if not matrix_products(op) or not (folded := forward_in_folds(op)).pairwise:
        return False
    of_pairs = {each.value for each in folded.definitions if each.name in folded.pairwise}
    return all(node in of_pairs or tensors_read(node) & folded.pairwise for node in matrix_products(folded))


def tiles(op: Op, numbers: Mapping[str, Any]) -> int:
    """About how many the op's largest matrix product has, if at most one of its sides is long."""
    values = _with_derived(op, numbers)

    def count(indices: Collection[Index]) -> int:
        return _count([index.extent for index in indices], values)

    return max(
        count(batch := _batch_indices(product)) * math.ceil(count(product.free - batch) / TILE_SIDE)
        for product in matrix_products(op)
    )


def grow(op: Op, numbers: Mapping[str, Any], names: Sequence[str], budget: int) -> dict[str, Any]:
    """Doubles the named sizes in turn while the work stays in budget. One that sizes no tensor stays as it is."""

    def bulk(trial: Mapping[str, Any]) -> int:
        return work(op, trial) + _elements(op.inputs + op.outputs, _with_derived(op, trial))

    grown, growing = dict(numbers), list(names)
    while growing:
        name = growing.pop(0)
        trial = {**grown, name: 2 * grown[name]}
        fits = trial[name] <= budget and work(op, trial) <= budget and has_few_steps(op, trial)
        if fits and bulk(trial) > bulk(grown):
            grown = trial
            growing.append(name)
    return grown


def _one_by_one(condition: Expr) -> list[Expr]:
    """`min(a, b) >= c` as two conditions, so that mending one of them counts as progress."""
    for function, extreme in (("ge", "min"), ("gt", "min"), ("le", "max"), ("lt", "max")):
        if sides := args_of(condition, function):
            return [condition.with_children([each, sides[1]]) for each in operands(sides[0], extreme)]
    return [condition]


def _requirements(op: Op, least: int) -> list[Requirement]:
    extents = {e: tensor.name for tensor in op.tensors.values() for e in tensor.shape if not isinstance(e, Const)}
    written = [
        Requirement(part, check.message)
        for check in op.checks
        if isinstance(check, Requirement)
        for condition in conjuncts(check.condition)
        for part in _one_by_one(condition)
    ]
    axes = [
        Requirement(e >= least, f"the axis `{format_expr(e)}` of {name} is below {least}")
        for e, name in extents.items()
    ]
    return [*written, *axes]


def proper_divisions(op: Op) -> list[Requirement]:
    """For each `a % b == 0`, several parts of several elements. The nearest legal sizes would have `a == b`."""
    conditions = [part for check in op.checks if isinstance(check, Requirement) for part in conjuncts(check.condition)]
    divisions = [args_of(sides[0], "mod") for each in conditions if (sides := args_of(each, "eq")) and sides[1] is ZERO]
    tests = [test for whole, part in filter(None, divisions) for test in (part >= 2, whole >= 2 * part)]
    return [Requirement(test, format_expr(test)) for test in tests]


def _broken(op: Op, requirements: Sequence[Requirement], numbers: Mapping[str, Any]) -> list[Requirement]:
    values = _with_derived(op, numbers)
    return [each for each in requirements if not evaluate(each.condition, values)]


def _moves(op: Op, broken: Requirement, numbers: Mapping[str, Any], pinned: Collection[str]) -> list[tuple[str, Any]]:
    """Changes to one number that may mend a requirement: sizes before params, and the smallest first."""
    derived = {check.symbol.name: check.value for check in op.derived_sizes}
    roots = [broken.condition]
    for root in roots:
        roots += [derived.pop(symbol.name) for symbol in find(Symbol, root) if symbol.name in derived]
    values = _with_derived(op, numbers)
    seen = {evaluate(node, values) for node in postorder(*roots) if node.type in (Type.INT, Type.FLOAT)}
    seen = {each for each in seen if abs(each) <= 2**20}
    moves: list[tuple[bool, float, str, Any]] = []
    for symbol in find(Symbol, *roots):
        now = numbers.get(symbol.name)
        if now is None or symbol.name in pinned:
            continue
        if symbol.type == Type.FLOAT:
            options = {each + step for each in seen for step in (0, -1, 1, -1 / 64, 1 / 64)}
        else:
            whole = {int(each) for each in seen if int(each)}
            options = {each + step for each in (now, *whole) for step in (-1, 0, 1)} | {1, 2, 3, 2 * now}
            options |= {-(-now // each) * each for each in whole} | {now // each for each in whole}
        is_param = symbol.least < 0
        options = {each for each in options if each != now and (is_param or each > 0)}
        moves += [(is_param, abs(each - now) / (abs(each) + abs(now)), symbol.name, each) for each in options]
    return [move[2:] for move in sorted(moves)]


def make_legal(
    op: Op, wanted: Mapping[str, Any], pinned: Collection[str] = (), more: Sequence[Requirement] = ()
) -> dict[str, Any]:
    """Numbers near those wanted that meet every requirement. Raises CallError with the one most often broken.

    Unless a size of 0 is wanted, no tensor may be empty: that meets most requirements, and then nothing is tested.
    """
    sizes = find(Symbol, *(extent for tensor in op.inputs for extent in tensor.shape))
    is_empty = any(wanted.get(size.name) == 0 for size in sizes if size.least >= 0)
    requirements, numbers, chance = [*_requirements(op, 0 if is_empty else 1), *more], dict(wanted), random.Random(0)
    broken, obstacles = _broken(op, requirements, numbers), Counter[str]()
    for _ in range(REPAIRS):
        obstacles.update(each.message for each in broken[:1])
        trials = [{**numbers, name: value} for name, value in _moves(op, broken[0], numbers, pinned)] if broken else []
        if not trials:
            break
        better = (trial for trial in trials if len(_broken(op, requirements, trial)) < len(broken))
        mending = (trial for trial in trials if not _broken(op, broken[:1], trial))
        numbers = next(better, {}) or chance.choice([*itertools.islice(mending, 3)] or trials)
        broken = _broken(op, requirements, numbers)
    if broken:
        raise CallError(obstacles.most_common(1)[0][0])
    return numbers
