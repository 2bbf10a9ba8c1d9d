"""Finding matrix products: a sum of two factors, each of which misses some parallel axis.

Whatever index maps, padding and pointwise work a factor has stay inside it, so a convolution is a product too.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from codegen.ir import facts
from codegen.ir.inequalities import last_of
from codegen.ir.nodes import FLOAT_ZERO, ZERO, Apply, Const, Expr, Index, Load, Reduce, Type, args_of, select
from codegen.ir.nonzero import needed_for_nonzero
from codegen.ir.polynomial import Monomial, polynomial
from codegen.ir.reductions import desugar, is_product
from codegen.ir.simplify import simplify
from codegen.ir.spans import margin_of
from codegen.ir.walk import (
    all_of,
    conjuncts,
    find,
    is_plain,
    loads_in,
    operands,
    postorder,
    product,
    substitute,
    tensors_read,
)
from codegen.schedule.cluster import Cluster
from codegen.schedule.late import Late, both, either, equal, is_constant, when_compiled
from codegen.schedule.memory import Memory

SMALLEST_SIDE = 16  # of a tile that tensor cores take
SHORTEST_VECTOR = 4  # elements, of the reads of a factor
LONG_SIDE = 256


class Factors(NamedTuple):
    left: Expr
    right: Expr

    @property
    def turned(self) -> "Factors":
        return Factors(self.right, self.left)

    def own(self, parallel: Sequence[Index]) -> tuple[list[Index], list[Index]]:
        """The parallel axes that only the left has, and those that only the right has."""
        only_left, only_right = self.left.free - self.right.free, self.right.free - self.left.free
        return [index for index in parallel if index in only_left], [index for index in parallel if index in only_right]


def factors_of(node: Expr, parallel: Sequence[Index], gradients: Collection[str] = ()) -> Factors | None:
    """The two factors, if the node is a product that is large enough. A filter becomes zeros in both.

    A test that reads `gradients` is autodiff's, for a term whose gradient is 0. It is not worth a pass of its own.
    """
    if not (isinstance(node, Reduce) and node.kind == "sum" and node.type == Type.FLOAT) or len(find(Reduce, node)) > 1:
        return None
    factors, outer = operands(node.body, "mul"), frozenset(parallel)
    widest = max(factors, key=lambda factor: len(factor.free & outer)).free & outer
    sides = [[factor for factor in factors if (factor.free & outer <= widest) == is_left] for is_left in (True, False)]
    if not all(sides) or not all(index.extent.on_host for index in (*parallel, *node.indices)):
        return None
    sides = _with_scales_moved(sides, outer, gradients)
    left, right = (outer & product(side).free for side in sides)
    foreign = right - left, left - right

    def joins(test: Expr) -> bool:
        return tensors_read(test).isdisjoint(gradients)

    tests: list[list[Expr]] = [[], []]
    crossing: list[list[Expr]] = [[], []]  # what zeroes the other factor, and has an index that this one lacks
    for test in conjuncts(node.where):
        fits = [at for at in (0, 1) if test.free.isdisjoint(foreign[at])]
        if not fits:
            return None
        tested, zero = args_of(test, "ne") or (test, test)
        if zero is FLOAT_ZERO and set(operands(tested, "mul")) <= set(sides[fits[0]]):
            zeroed, reasons = fits[0], [test, *needed_for_nonzero(tested, joins)]
            tests[zeroed] += [test] * (set(operands(tested, "mul")) != set(sides[zeroed]))  # the rest may be NaN
        else:
            zeroed, reasons = fits[-1] if test.free.isdisjoint(node.body.free) else fits[0], [test]
            tests[zeroed].append(test)
        # 0 times NaN is NaN, so the other factor is zeroed too wherever it can be.
        for each in reasons:
            if each.free.isdisjoint(foreign[1 - zeroed]):
                tests[1 - zeroed].append(each)
            elif joins(each):
                crossing[1 - zeroed].append(each)
    for at in (0, 1):
        mine, theirs = product(sides[at]), product(sides[1 - at])
        filters = [each for each in crossing[at] if not _is_an_edge(each, mine, theirs)]
        of_their_rows = [each for each in crossing[at] if each.free <= all_of(filters).free]
        tests[at] += _is_used([*filters, *of_their_rows], foreign[at])
    found = Factors(*(simplify(select(all_of(own), product(side), 0)) for own, side in zip(tests, sides, strict=True)))
    are_summed = all(not side.free.isdisjoint(node.indices) for side in found)
    return found if are_summed and is_large(found, parallel, node.indices) is not False else None


def _with_scales_moved(
    sides: list[list[Expr]], outer: frozenset[Index], gradients: Collection[str]
) -> list[list[Expr]]:
    """Moves a scale that either side could take off a plain read, or else off a gradient, which is the larger."""
    scales = [each for each in sides[0] if each.free <= product(sides[1]).free and not each.free >= outer]
    rest = [each for each in sides[0] if each not in scales]
    if not scales or len(rest) != 1 or not isinstance(rest[0], Load):
        return sides
    is_computed = not isinstance(product(sides[1]), Load)
    is_spared = tensors_read(*sides[0]) <= set(gradients) and tensors_read(*sides[1]).isdisjoint(gradients)
    return [rest, [*sides[1], *scales]] if is_computed or is_spared else sides


def _is_an_edge(test: Expr, mine: Expr, theirs: Expr) -> bool:
    """Whether the test only finds where a window or a tile hangs over an edge. That is padding, and no filter."""
    return not find(Load, test) and (test.free.isdisjoint(mine.free) or _bounds_a_window(test, theirs))


def _bounds_a_window(test: Expr, factor: Expr) -> bool:
    loads, margin = find(Load, factor), margin_of(test)
    windows = [at for load in loads for at in load.subscripts if len(at.free) > 1 and test.free <= at.free]
    if not windows or any(test.free <= {*load.subscripts} for load in loads):
        return False
    parts = (part for part in postorder(*windows) if part.type == Type.INT)
    return margin is None or any(_direction(part) == _direction(margin) for part in parts)


def _direction(position: Expr) -> set[frozenset[tuple[Monomial, int]]]:
    """The terms that have an index, up to a common factor and a sign."""
    terms = {atoms: scale for atoms, scale in polynomial(position).terms.items() if any(atom.free for atom in atoms)}
    common = math.gcd(*terms.values())
    return {frozenset((atoms, sign * scale // common) for atoms, scale in terms.items()) for sign in (1, -1)}


def is_filtered_along(node: Reduce, index: Index) -> bool:
    """Whether a filter that is no padding gives the product's results along the index terms of their own."""
    tests = [test for test in conjuncts(node.where) if index in test.free and not test.free.isdisjoint(node.indices)]
    tests = [test for test in tests if all(load.type != Type.FLOAT for load in loads_in(test))]
    return is_product(node) and any(loads_in(test) or not _bounds_a_window(test, node.body) for test in tests)


def _is_used(tests: Sequence[Expr], lacked: frozenset[Index]) -> list[Expr]:
    """Whether some term reads an element of a factor: whether the tests hold anywhere along the axes that it lacks."""
    if not tests:
        return []
    test = all_of(dict.fromkeys(tests))
    indices = sorted(test.free & lacked, key=lambda index: index.name)
    if isinstance(test, Apply) and test.function in ("lt", "le", "gt", "ge") and test.args[0].type == Type.INT:
        slope, rest = polynomial(test.args[0] - test.args[1]).around(indices[0])
        if len(indices) == 1 and slope.constant and indices[0] not in rest.expression().free:
            is_best_last = (slope.constant > 0) == (test.function in ("gt", "ge"))
            return [substitute(test, {indices[0]: last_of(indices[0]) if is_best_last else ZERO})]
    return [desugar(Reduce("any", tuple(indices), test))]


def is_large(factors: Factors, parallel: Sequence[Index], rows: Sequence[Index]) -> Late:
    """Whether the product is worth tensor cores."""
    m, n, k = (when_compiled(product(index.extent for index in side)) for side in (*factors.own(parallel), rows))
    # A long sum makes up for a tile that is mostly padding.
    is_long = both(k >= LONG_SIDE, m > 1, n > 1, either(m >= LONG_SIDE, n >= LONG_SIDE))
    return either(both(m >= SMALLEST_SIDE, n >= SMALLEST_SIDE, k >= SMALLEST_SIDE), is_long)


def when_on_tensor_cores(factors: Factors, parallel: Sequence[Index], rows: Sequence[Index], memory: Memory) -> Late:
    is_single = memory.variant.real is not None or equal(facts.REAL, facts.named_dtype("float32"))
    return both(is_single, is_large(factors, parallel, rows))


def runs_along(factor: Expr, k: Index) -> dict[Load, Expr]:
    """The factor's reads at `k // length`, as of packed bytes or of a group's scale, with their lengths."""
    found = {}
    for load in loads_in(factor):
        parts = [args_of(at, "floordiv") for at in load.subscripts if k in at.free]
        if len(parts) == 1 and parts[0][:1] == (k,) and is_constant(parts[0][1]):
            found[load] = parts[0][1]
    return found


def is_narrow(factor: Expr, rows: Sequence[Index], memory: Memory) -> bool:
    """Whether the factor is unpacked in registers, since its sources are far smaller than a copy would be."""
    is_template = memory.variant.is_late and not memory.variant.free_layouts
    return not is_template and len(rows) == 1 and bool(runs_along(factor, rows[0]))


def skips_tiles(node: Reduce) -> bool:
    """Whether the sum is a product of plain matrices under a filter that may rule out whole tiles."""
    tests = [test for test in conjuncts(node.where) if test.free & node.free and not test.free <= node.free]
    is_of_integers = all(load.type != Type.FLOAT for load in loads_in(node.where))
    return bool(
        tests and is_of_integers and all(map(is_plain, loads_in(node))) and len(operands(node.body, "mul")) == 2
    )


def gradients_in(memory: Memory) -> Collection[str]:
    """The tensors of a backward that autodiff may test for 0: all but the forward's own inputs."""
    op = memory.op
    return {*memory.buffers, *(each.name for each in op.inputs)} - op.forward_inputs if op.is_backward else ()


def find_products(cluster: Cluster, memory: Memory) -> list[Factors]:
    """The factors of each of the cluster's reductions, if those are all of its work and have the same sides."""
    reductions, variant = cluster.reductions, memory.variant
    are_too_many = len(reductions) > (2 if variant.free_layouts else 1)
    if not variant.may_use_tensor_cores or cluster.pairs or cluster.part is not None or are_too_many:
        return []
    rows = tuple(dict.fromkeys(index for node in reductions for index in node.indices))
    is_whole_work = set(rows) == set(cluster.reduced) and all(node.free == set(cluster.parallel) for node in reductions)
    is_dense = all(set(store.indices) == set(cluster.parallel) and not store.atomic for store in cluster.stores)
    found: list[Factors] = []
    for node in reductions if is_whole_work and is_dense else ():
        if (factors := factors_of(node, cluster.parallel, gradients_in(memory))) is None:
            return []
        sides = (found[0] if found else factors).own(cluster.parallel)
        found += [each for each in (factors, factors.turned) if each.own(cluster.parallel) == sides][:1]
    return found if len(found) == len(reductions) else []


def find_product(cluster: Cluster, memory: Memory) -> Factors | None:
    return found[0] if len(found := find_products(cluster, memory)) == 1 else None


def unmasked(factor: Expr) -> Expr:
    """The factor without the selects that put a literal in its place."""
    arms = [arm for arm in args_of(factor, "select")[1:] if not isinstance(arm, Const)]
    return unmasked(arms[0]) if len(arms) == 1 else factor


def ends_in_vectors(indices: Sequence[Index], memory: Memory) -> bool:
    return memory.divisor(indices[-1].extent) % vector_lanes(memory) == 0


def vector_lanes(memory: Memory) -> int:
    return max(memory.variant.lanes, SHORTEST_VECTOR)
