"""The proof that reads stay inside their tensors. What depends on the sizes is left for the host to check."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import or_

from codegen.errors import SpecError
from codegen.ir.cases import by_branch, by_remainder
from codegen.ir.dtypes import integer_range
from codegen.ir.extremes import extremes
from codegen.ir.inequalities import never_negative, when_never_negative
from codegen.ir.nodes import (
    FALSE,
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Load,
    Reduce,
    Type,
    args_of,
    convert,
    eq,
    maximum,
    minimum,
    select,
)
from codegen.ir.op import Definition, Op, Requirement, positions_of, written_out
from codegen.ir.polynomial import polynomial
from codegen.ir.printer import format_expr
from codegen.ir.recurrences import gap, results_of_states, shared_depth
from codegen.ir.simplify import in_range, simplify
from codegen.ir.sorting import is_sort
from codegen.ir.walk import (
    all_of,
    allow_deep_recursion,
    conjuncts,
    find,
    loads_in,
    operands,
    rename_tensors,
    replace_outside_reductions,
    rewrite,
)
from codegen.ir.walk import replace as replace_nodes

_MOST_CASES = 16
_MOST_SPLITS = 3  # of one subscript into cases
_MOST_CONTEXTS = 64  # per node; past that, its conditions are ignored, which only makes the proof harder

Conditions = frozenset[Expr]


@allow_deep_recursion
def prove_reads(op: Op) -> Op:
    """The op with a requirement for each read that stays inside only at some sizes. Raises if none can help."""
    prover = _Prover(op)
    needs: dict[Expr, Requirement] = {}
    for definition in op.all_definitions:
        for read in prover.open_reads(definition):
            for need in prover.need(definition, *read):
                needs.setdefault(need.condition, need)
    return replace(op, checks=(*op.checks, *needs.values()))


def with_proved_reads(op: Op, derived: Sequence[Definition]) -> list[Definition]:
    """The derived definitions, with a test around each read that has left its conditions behind."""
    prover, unproved = _Prover(replace(op, written_backward=tuple(derived))), dict[Definition, dict[Expr, Expr]]()
    for each in (*op.definitions, *derived):
        for load, subscript, extent, known in prover.open_reads(each):
            if isinstance(load, Load) and _when_inside(subscript, extent, _on_device(known), _MOST_SPLITS) is FALSE:
                inside = simplify(all_of(map(in_range, load.subscripts, prover.shapes[load.tensor])))
                unproved.setdefault(each, {})[load] = select(inside, load, convert(ZERO, load.type))
    return [each.map(partial(replace_nodes, nodes=unproved.get(each, {}))) for each in derived]


def prove_order(
    block: Sequence[Definition], before: Sequence[Definition], written: Mapping[str, str]
) -> Iterator[Requirement]:
    """The requirements under which a `for` reads only steps that are taken. `before` are the definitions above."""
    members, positions = {each.name: each for each in block}, positions_of(before)
    for at, reader in enumerate(block):
        for load, conditions in _reads([(reader.value, _not_empty(reader.indices))]):
            if not isinstance(load, Load) or (source := members.get(load.tensor)) is None:
                continue
            gaps = [gap(load, reader, source, depth) for depth in range(shared_depth(reader, source))]
            *gaps, context = (
                simplify(written_out(each, positions))
                for each in (*gaps, all_of(sorted(conditions, key=lambda each: each.digest)))
            )
            holds = simplify(_when_earlier(gaps, context, source in block[:at]))
            message = f"{format_expr(rename_tensors(load, written), limit=120)} may be read before it is defined"
            if holds is FALSE:
                step = reader.loops[-1].index + (" + 1" if reader.loops[-1].reverse else " - 1")
                hint = f"read an earlier step, such as `{step}`, or at this step a tensor that is defined above"
                raise SpecError(message, reader.where, hint)
            if holds is not TRUE:
                yield Requirement(holds, _place_of(reader) + message)


def always_holds(test: Expr) -> bool:
    """Whether each way to fail contradicts itself, or the ranges of the indices."""
    return all(any(never_negative(-1 - fact) for fact in case) for case in _cases(simplify(~test)))


def _when_earlier(gaps: Sequence[Expr], context: Expr, is_above: bool) -> Expr:
    """The host condition under which a read goes back. Only a fixed distance, such as a param, is left open."""
    if not gaps:
        return Const(is_above or not _cases(context))

    def at_least(steps: int) -> Expr:
        found = simplify(all_of(_when_met(gaps[0] - steps, facts) for facts in _cases(context)))
        return found if found is TRUE or gaps[0].on_host else FALSE

    return at_least(1) | (at_least(0) & _when_earlier(gaps[1:], simplify(context & eq(gaps[0], 0)), is_above))


def _place_of(definition: Definition) -> str:
    return f"{os.path.basename(definition.where.file)}:{definition.where.line}: " if definition.where else ""


class _Prover:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.shapes = {name: tensor.shape for name, tensor in op.tensors.items()}
        self.shapes.update({f"d_{tensor.name}": tensor.shape for tensor in op.outputs})
        self.shapes.update({each.name: each.shape for each in op.all_definitions if each.loops})
        self.integers: dict[str, Definition] = {}
        self.written = results_of_states(op.all_definitions)

    def open_reads(self, definition: Definition) -> Iterator[tuple[Load | Reduce, Expr, Expr, list[Expr]]]:
        """Each subscript that is not plainly inside, with its read, its extent and what is known there."""
        if definition.value.type != Type.FLOAT and not definition.scatters:
            self.integers[definition.name] = replace(definition, value=self._see_through(definition.value))
        roots = [(definition.value, _not_empty(definition.indices))]
        for scatter in definition.scatters:
            inside = _not_empty(scatter.indices)
            roots += [*_extents(scatter.indices, scatter.where), (scatter.where, inside)]
            roots += [(part, inside | {scatter.where}) for part in (*scatter.subscripts, scatter.value)]
        for load, conditions in _reads(roots):
            at, shape = (
                (load.subscripts, self.shapes[load.tensor])
                if isinstance(load, Load)
                else ([load.place], [self._see_through(load.indices[0].extent)])
            )
            for subscript, extent in zip(at, shape, strict=True):
                if in_range(subscript, extent) is not TRUE:
                    known = sorted(map(self._see_through, conditions), key=lambda condition: condition.digest)
                    if not any(condition is FALSE for condition in known):
                        yield load, self._see_through(subscript), extent, known
        self.shapes[definition.name] = definition.shape

    def _see_through(self, expr: Expr) -> Expr:
        """With integer and bool temporaries written out, since their bounds come from their formulas."""
        return simplify(rewrite(written_out(expr, self.integers), self._within_its_dtype))

    def _within_its_dtype(self, node: Expr) -> Expr:
        """A rewrite that shows the bounds of a byte, so that it or its nibble can pick from a table."""
        tensor = self.op.tensors.get(node.tensor) if isinstance(node, Load) else None
        if tensor not in self.op.inputs or tensor is None or tensor.dtype != "uint8":
            return node
        return minimum(maximum(node, 0), integer_range(tensor.dtype)[1])

    def need(
        self, definition: Definition, load: Load | Reduce, subscript: Expr, extent: Expr, known: list[Expr]
    ) -> Iterator[Requirement]:
        inside = _when_inside(subscript, extent, _on_device(known), _MOST_SPLITS)
        read = format_expr(rename_tensors(load, self.written), self.op.groups, limit=120)
        tensor = self.written.get(load.tensor, load.tensor) if isinstance(load, Load) else "its elements"
        hint = f"use pad({tensor}, 0)[...], or clamp the integer subscript" if isinstance(load, Load) else "clamp it"
        if inside is FALSE and find(Load, subscript):
            raise SpecError(
                f"{read} has a subscript computed from data, which may fall outside", definition.where, hint
            )
        holds = simplify(reduce(or_, [~condition for condition in known if condition.on_host], inside))
        if holds is not TRUE:
            message = f"{_place_of(definition)}{read} may read outside {tensor}"
            yield Requirement(holds, message + f"; {hint}" * (inside is FALSE))


def _on_device(conditions: Sequence[Expr]) -> Expr:
    return all_of(condition for condition in conditions if not condition.on_host)


def _reads(roots: list[tuple[Expr, Conditions]]) -> Iterator[tuple[Load | Reduce, Conditions]]:
    """Each read, also of a place in an order, with the conditions under which it counts."""
    seen: dict[Expr, set[Conditions]] = {}
    stack = roots[::-1]
    while stack:
        node, conditions = stack.pop()
        contexts = seen.setdefault(node, set())
        if len(contexts) >= _MOST_CONTEXTS:
            conditions = frozenset(condition for condition in conditions if condition.on_host)
        if node.on_host or any(context <= conditions for context in contexts):
            continue
        contexts.add(conditions)
        if isinstance(node, Load) or (isinstance(node, Reduce) and is_sort(node)):
            yield node, conditions
        stack += [(child, conditions | extra) for child, extra in reversed(_guarded_children(node))]


def _when_inside(subscript: Expr, extent: Expr, context: Expr, splits: int) -> Expr:
    """The host condition for `0 <= subscript < extent`. If that is not always so, its cases are tried one by one."""
    goals = [_when_met(goal, facts) for facts in _cases(context) for goal in (subscript, extent - 1 - subscript)]
    whole = simplify(all_of(goals))
    if whole is TRUE or not splits or not (cases := by_remainder(subscript, context) or by_branch(subscript)):
        return whole
    each = []
    for taken, values in cases:
        position, known = (simplify(replace_outside_reductions(expr, values)) for expr in (subscript, context & taken))
        part = _when_inside(position, extent, known, splits - 1)
        each.append(~taken | part if taken.on_host else part)
    return simplify(whole | all_of(each))


def _when_met(goal: Expr, facts: list[Expr]) -> Expr:
    """The host condition for `goal >= 0`. Where a param's sign stops the search, the host works out the bounds."""
    found = when_never_negative(goal, facts)
    return ends[0] >= 0 if found is FALSE and (ends := extremes(simplify(goal))) else found


def _not_empty(indices: tuple[Index, ...]) -> Conditions:
    return frozenset(index.extent > 0 for index in indices)


def _extents(indices: tuple[Index, ...], where: Expr) -> list[tuple[Expr, Conditions]]:
    """Each range's length, with the conditions under which it counts: the filters of the loops around it."""

    def around(at: int) -> Conditions:
        tests = (test for test in conjuncts(where) if test.free.isdisjoint(indices[at:]))
        # A filter's own reads count only where the range is not empty, so the two must not vouch for each other.
        return _not_empty(indices[:at]).union(test for test in tests if not loads_in(test))

    return [(index.extent, around(at)) for at, index in enumerate(indices)]


def _guarded_children(node: Expr) -> list[tuple[Expr, Conditions]]:
    none: Conditions = frozenset()
    if args := args_of(node, "select"):
        return [(args[0], none), (args[1], frozenset([args[0]])), (args[2], frozenset([~args[0]]))]
    if args := args_of(node, "and") or args_of(node, "or"):
        return [(args[0], none), (args[1], frozenset([args[0] if args_of(node, "and") else ~args[0]]))]
    if isinstance(node, Reduce):
        inside = _not_empty(node.indices)
        default = [] if node.default is None else [(node.default, none)]
        return [*_extents(node.indices, node.where), (node.where, inside), (node.body, inside | {node.where}), *default]
    return [] if isinstance(node, Index) else [(child, none) for child in node.children]


def _cases(condition: Expr) -> list[list[Expr]]:
    """Alternatives that cover the condition, each a list of integers that are then not negative."""
    if not isinstance(condition, Apply):
        return [] if condition is FALSE else [[]]
    function, args = condition.function, condition.args
    if function == "not" and isinstance(args[0], Apply) and args[0].function in ("and", "or"):
        a, b = (simplify(~arg) for arg in args[0].args)
        return _cases(a | b if args[0].function == "and" else a & b)
    if function == "or":
        cases = [case for part in operands(condition, "or") for case in _cases(part)]
        return cases if len(cases) <= _MOST_CASES else [[]]
    if function == "and":
        cases = [[]]
        for part in operands(condition, "and"):
            both = [case + other for case in cases for other in _cases(part) if not _clash(case, other)]
            cases = both if len(both) <= _MOST_CASES else cases
        return cases
    if len(args) != 2 or args[0].type != Type.INT:
        return [[]]
    a, b = args
    if function == "ne":
        return [[gap] for gap in (a - b - 1, b - a - 1) if not never_negative(-1 - gap)]
    facts = {"lt": [b - a - 1], "le": [b - a], "gt": [a - b - 1], "ge": [a - b], "eq": [a - b, b - a]}[function]
    return [[part for fact in facts for part in _split_extremes(simplify(fact))]]


def _clash(facts: list[Expr], others: list[Expr]) -> bool:
    """Whether two lists of facts contradict each other, as `k >= 1` and `k <= 0` do."""
    return any((polynomial(a + b).constant or 0) < 0 for a in facts for b in others)


def _split_extremes(fact: Expr) -> list[Expr]:
    """The fact and what follows from it: `min(a, b) >= c` says two things, and `max(a, 0) >= 1` says `a >= 1`."""
    total = polynomial(fact)
    for atom in total.atoms:
        slope, rest = total.around(atom)
        if isinstance(atom, Apply) and atom.function in ("min", "max") and slope.constant:
            parts = [(slope * polynomial(arg) + rest).expression() for arg in atom.args]
            possible = [part for part in parts if not never_negative(-1 - part)]
            if (atom.function == "min") == (slope.constant > 0) or len(possible) == 1:
                return [fact, *possible]
    return [fact]
