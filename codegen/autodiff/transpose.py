"""The tangents that a written backward stands for: the transpose of its map from the upstream gradients."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

from codegen.algebra.gather import gather
from codegen.errors import CallError
from codegen.ir.nodes import FLOAT_ZERO, TRUE, Apply, Expr, Index, Load, Reduce, Type, is_literal
from codegen.ir.op import Definition, Op, Scatter, WrittenCall, renamed, written_out
from codegen.ir.primitives import argument_gradients
from codegen.ir.reductions import Lifter
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import all_of, tensors_read

# For each function, the sets of arguments that it takes linearly together.
_LINEAR_IN: dict[str, list[set[int]]] = {
    **{"add": [{0, 1}], "sub": [{0, 1}], "neg": [{0}], "mul": [{0}, {1}], "div": [{0}]},
    **{"select": [{1, 2}], "cast": [{1}]},
}


def transposed(op: Op, call: WrittenCall, tangents: Mapping[str, str], lifter: Lifter) -> dict[str, str]:
    """From the names of the stand-ins' tangents to those of the results'. Their definitions go to the lifter."""
    names = {each.name: lifter.names.take(each.name) for each in call.definitions}
    if any(each.loops for each in call.definitions):
        raise CallError(f"{op.name} has no tangent and no second derivative, since a written backward is a recurrence")
    start = len(lifter.definitions)
    for each in renamed(call.definitions, names):
        lifter.add(each, is_output=False)
    formula, carrying = lifter.definitions[start:], {names[name] for name in call.upstream.values()}
    for each in formula:
        if not carrying.isdisjoint(tensors_read(*each.expressions)):
            carrying.add(each.name)
    lifter.definitions[start:] = [each for each in formula if each.name not in carrying]
    seeds = {names[call.gradients[stand_in]]: name for stand_in, name in tangents.items()}
    transposer, found = _Transposer(op, carrying), {}
    for each in reversed(formula):
        if each.name in seeds or transposer.reads[each.name]:
            lifter.definitions.append(total := transposer.total(lifter.names.take(f"{each.name}_dot"), each, seeds))
            transposer.pull_back(each, total.name)
            found[each.name] = total.name
    return {result: found[names[name]] for result, name in call.upstream.items() if names[name] in found}


class _Transposer:
    """Unlike an adjoint, it neither tests for zeros nor simplifies, since its result is differentiated again."""

    def __init__(self, op: Op, carrying: set[str]) -> None:
        self.op, self.carrying = op, carrying
        self.reads: dict[str, list[Scatter]] = defaultdict(list)

    def total(self, name: str, source: Definition, seeds: Mapping[str, str]) -> Definition:
        indices = tuple(Index(index.name, simplify(index.extent)) for index in source.indices)
        terms: list[Expr] = [Load(seeds[source.name], indices, Type.FLOAT)] if source.name in seeds else []
        scatters = []
        for read in self.reads[source.name]:
            term = Definition("#term", read.indices, read.value)
            hidden = Scatter(read.indices, read.subscripts, term.element, read.where)
            if (found := gather(hidden, indices, self.op.derived_sizes)) is None:
                scatters.append(read)
            else:
                terms.append(written_out(simplify(found), {term.name: term}))
        return Definition(name, indices, reduce(add, terms or [FLOAT_ZERO]), tuple(scatters))

    def pull_back(self, each: Definition, total: str) -> None:
        self._send(each.value, Load(total, each.indices, Type.FLOAT), each.indices, TRUE)
        for scatter in each.scatters:
            inside = all_of([scatter.where, *map(in_range, scatter.subscripts, each.shape)])
            self._send(scatter.value, Load(total, scatter.subscripts, Type.FLOAT), scatter.indices, inside)

    def _send(self, node: Expr, value: Expr, domain: tuple[Index, ...], where: Expr) -> None:
        if is_literal(node, 0):
            return
        self._require(self._varies(node) and not self._varies(where, *domain))
        if isinstance(node, Load):
            self._require(not self._varies(*node.subscripts))
            self.reads[node.tensor].append(Scatter(domain, node.subscripts, value, where))
        elif isinstance(node, Reduce):
            self._require(node.kind == "sum")
            self._send(node.body, value, (*domain, *node.indices), all_of([where, node.where]))
        else:
            assert isinstance(node, Apply)
            places = self._linear_places(node.function, node.args)
            for at, sent in enumerate(argument_gradients(node.function, value, node, node.args)):
                if at in places and sent is not None:
                    self._send(node.args[at], sent.gradient, domain, all_of([where, sent.where]))

    def _linear_places(self, function: str, args: Sequence[Expr]) -> set[int]:
        varying = {at for at, arg in enumerate(args) if self._varies(arg)}
        options = [places for places in _LINEAR_IN.get(function, []) if varying <= places]
        self._require(bool(options))
        return options[0]

    def _varies(self, *roots: Expr) -> bool:
        return not self.carrying.isdisjoint(tensors_read(*roots))

    def _require(self, is_linear: bool) -> None:
        if not is_linear:
            raise CallError(
                f"{self.op.name} has no tangent and no second derivative, since a written backward is nonlinear in "
                "its upstream gradients: it may only add, scale, sum and select them, and may not test them"
            )
