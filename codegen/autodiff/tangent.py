"""Forward-mode differentiation of an op's definitions.

A tangent is an op like any other, and can be differentiated again either way. A derived backward cannot: it skips
gradients that are 0, and the simplifier has dropped its `detach` and moved its kinks. So nothing here is simplified.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from operator import add
from typing import NamedTuple

from codegen.autodiff.as_call import as_call
from codegen.autodiff.reduction_rules import body_gradient, product_skipping
from codegen.autodiff.signs import Signs
from codegen.autodiff.transpose import transposed
from codegen.ir.nodes import FLOAT_ZERO, TRUE, Apply, Expr, Index, Load, Reduce, Type, args_of, select
from codegen.ir.op import Definition, Op, Tensor, blocks_of, expressions_of, in_rounds, needed_for, renamed
from codegen.ir.primitives import PRIMITIVES, Only, argument_gradients
from codegen.ir.recurrences import in_blocks
from codegen.ir.reductions import Lifter, lift_reductions, names_in
from codegen.ir.walk import all_of, allow_deep_recursion, operands, tensors_read


class Tangent(NamedTuple):
    op: Op  # from the inputs and their tangents to the tangents of the float outputs
    names: Mapping[str, str]  # of the tangent of each of those inputs and outputs


@lru_cache(maxsize=256)
@allow_deep_recursion
def tangent(op: Op, moving: tuple[str, ...]) -> Tangent:
    """The op that gives the tangents of the float outputs. `moving` are the inputs that have a tangent."""
    op = lift_reductions(as_call(op))
    lifter = Lifter(names_in(op))

    def tensor_name(name: str) -> str:
        while f"d_{(found := lifter.names.take(f'{name}_dot'))}" in lifter.names.taken:
            pass
        lifter.names.taken.add(f"d_{found}")
        return found

    floats = [tensor for tensor in op.outputs if tensor.type == Type.FLOAT]
    names = {name: tensor_name(name) for name in (*moving, *(tensor.name for tensor in floats))}
    forward = _Forward(op, lifter, {name: names[name] for name in moving})
    for block in blocks_of(op.definitions):
        if block[0].loops:
            forward.recur(block)
        else:
            forward.define(block[0])
    for each in op.definitions:
        if each.name in names:
            value = forward.of(each.element, each.indices)
            lifter.definitions.append(Definition(names[each.name], each.indices, _or_zero(value)))

    inside = _inside_calls(op)
    copies = renamed(
        [*inside, *in_blocks(lifter.definitions)], {each.name: lifter.names.take(each.name) for each in inside}
    )
    outputs = tuple(replace(tensor, name=names[tensor.name]) for tensor in floats)
    needed = needed_for([tensor.name for tensor in outputs], (*op.definitions, *copies))
    has_calls = any(each.name in call.upstream for call in op.written_calls for each in needed)
    inputs = [Tensor(names[name], f"dtype({name})", op.tensors[name].shape, Type.FLOAT) for name in moving]
    found = replace(
        op,
        name=f"{op.name}_tangent",
        inputs=(*op.inputs, *inputs),
        outputs=outputs,
        definitions=(*op.definitions, *copies) if has_calls else needed,
        differentiable=(*op.differentiable, *(tensor.name for tensor in inputs)),
        written_calls=op.written_calls if has_calls else (),
        layouts={key: _layout(each, names, op) for key, each in op.layouts.items()},
    )
    return Tangent(found, names)


def _layout(layout: Mapping[str, tuple[int, ...]], names: Mapping[str, str], op: Op) -> dict[str, tuple[int, ...]]:
    """A layout for the tangent op. The inputs alone choose one, and an output's tangent lies as the output does."""
    outputs = {tensor.name for tensor in op.outputs}
    return {names.get(name, name) if name in outputs else name: axes for name, axes in layout.items()}


def _inside_calls(op: Op) -> list[Definition]:
    """The definitions between a call's stand-ins and its results. No gradient passes there, so tangents read copies."""
    within: dict[str, set[int]] = {}
    for each in in_rounds(op.definitions):
        calls = set[int]().union(*(within.get(name, ()) for name in tensors_read(*each.expressions)))
        calls |= {at for at, call in enumerate(op.written_calls) if each.name in call.gradients}
        within[each.name] = calls - {at for at, call in enumerate(op.written_calls) if each.name in call.upstream}
    return [each for each in op.definitions if within[each.name]]


class _Forward:
    """Goes through the definitions in order, and defines their tangents. None is the tangent of a constant."""

    def __init__(self, op: Op, lifter: Lifter, tangents: dict[str, str]) -> None:
        self.op, self.lifter, self.tangents = op, lifter, tangents
        self.signs = Signs(op.definitions)
        self.of_stand_ins: dict[str, str] = {}  # only a written backward passes these on
        self.written: dict[str, str] = {}  # what it makes of them, for each result
        self.known: dict[Expr, Expr | None] = {}

    def define(self, each: Definition) -> None:
        value = self.of(each.value, each.indices, None if each.scatters else each.element)
        moved = [(scatter, self.of(scatter.value, scatter.indices)) for scatter in each.scatters]
        scatters = tuple(replace(scatter, value=found) for scatter, found in moved if found is not None)
        for call in self.op.written_calls:
            if each.name in call.upstream:
                given = {name: self.of_stand_ins.pop(name) for name in call.gradients if name in self.of_stand_ins}
                self.written |= transposed(self.op, call, given, self.lifter) if given else {}
        if each.name in self.written:
            value = _total([value, Load(self.written[each.name], each.indices, Type.FLOAT)])
        if value is not None or scatters:
            is_stand_in = any(each.name in call.gradients for call in self.op.written_calls)
            name = self.lifter.names.take(f"{each.name}_dot")
            self.lifter.definitions.append(Definition(name, each.indices, _or_zero(value), scatters))
            (self.of_stand_ins if is_stand_in else self.tangents)[each.name] = name

    def recur(self, block: Sequence[Definition]) -> None:
        """The tangent of a recurrence takes the same steps."""
        if self.tangents.keys().isdisjoint(tensors_read(*expressions_of(block))):
            return
        floats = [each for each in block if each.value.type == Type.FLOAT]
        self.tangents |= {each.name: self.lifter.names.take(f"{each.name}_dot") for each in floats}
        for each in floats:
            loops = tuple(replace(loop, name=f"{loop.name}_dot") for loop in each.loops)
            moved = replace(each, name=self.tangents[each.name], loops=loops)
            self.lifter.enter(moved, [self.tangents[other.name] for other in floats])
            value = _or_zero(self.of(each.value, each.indices, each.element))
            self.lifter.definitions.append(replace(moved, value=value))
        self.lifter.enter(None)

    def of(self, node: Expr, domain: tuple[Index, ...], result: Expr | None = None) -> Expr | None:
        """The node's tangent. `result` is a read of its value, if that is stored."""
        if node.type != Type.FLOAT or self.tangents.keys().isdisjoint(tensors_read(node)):
            return None
        if isinstance(node, Load):
            return replace(node, tensor=self.tangents[node.tensor]) if node.tensor in self.tangents else None
        if node not in self.known:
            result = node if result is None else result
            if isinstance(node, Reduce):
                self.known[node] = self._of_reduction(node, domain, result)
            else:
                assert isinstance(node, Apply)
                self.known[node] = self._of_function(node, domain, result)
        return self.known[node]

    def _of_function(self, node: Apply, domain: tuple[Index, ...], result: Expr) -> Expr | None:
        if PRIMITIVES[node.function].derivative is None:
            return None
        moved = [self.of(arg, domain) for arg in node.args]
        if node.function == "select" and any(each is not None for each in moved):
            return select(node.args[0], *map(_or_zero, moved[1:]))
        terms = []
        for at, each in enumerate(moved):  # a slope scales a tangent as it does a gradient
            if each is not None and (sent := argument_gradients(node.function, each, result, node.args)[at]):
                where = all_of([sent.where, TRUE if at else self.signs.off_a_root(node)])
                terms.append(sent.gradient if where is TRUE else select(where, sent.gradient, FLOAT_ZERO))
        return _total([*terms])

    def _of_reduction(self, node: Reduce, domain: tuple[Index, ...], result: Expr) -> Expr | None:
        inner = (*domain, *node.indices)
        if (moved := self.of(node.body, inner)) is None:
            return None
        if node.kind == "sum":  # each term of the product rule may be a matrix product of its own
            terms = operands(moved, "add") if args_of(node.body, "mul") else [moved]
            return _total([replace(node, body=term) for term in terms])
        if node.kind == "prod":  # a quotient would take less work, but its own slope is wrong at a zero
            where, term = Only(TRUE, moved * product_skipping(node, self.lifter.names.take))
        else:
            where, term = body_gradient(node, moved, result)
        where, term = (self.lifter.lift(part, "share", inner) for part in (where, term))
        return Reduce("sum", node.indices, term, all_of([node.where, where]))


def _total(terms: list[Expr | None]) -> Expr | None:
    present = [term for term in terms if term is not None]
    return reduce(add, present) if present else None


def _or_zero(value: Expr | None) -> Expr:
    return FLOAT_ZERO if value is None else value
