"""Reverse-mode differentiation of an op's definitions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add, or_

from codegen.autodiff.gather import gather
from codegen.autodiff.reduction_rules import body_gradient
from codegen.autodiff.system import summed
from codegen.ir.nodes import TRUE, Apply, Const, Expr, Index, Load, Reduce, Symbol, Type, ne, select
from codegen.ir.op import Definition, Op, Scatter, Tensor, positions_of, written_out
from codegen.ir.primitives import PRIMITIVES, Only, argument_gradients
from codegen.ir.printer import format_definitions, name_repeats
from codegen.ir.reductions import Lifter, is_tiny, lift_reductions, names_in, not_empty
from codegen.ir.simplify import in_range, simplify
from codegen.ir.walk import (
    all_of,
    allow_deep_recursion,
    conjuncts,
    fresh,
    loads_in,
    postorder,
    substitute,
    tensors_read,
)

_NOTHING = Const(0.0)


@allow_deep_recursion
def gradient(op: Op, derived: bool = False) -> Op:
    """The op from the inputs and `d_<output>` to `d_<input>`. It recomputes whatever it needs of the forward."""
    forward = lift_reductions(op)
    backward = op.written_backward if op.written_backward and not derived else _Adjoint(forward).definitions()
    floats = [tensor for tensor in op.outputs if tensor.type == Type.FLOAT]
    default = 0.0 if len(floats) > 1 else None
    upstream = [
        Tensor(f"d_{tensor.name}", tensor.dtype, tensor.shape, Type.FLOAT, default, upstream=True) for tensor in floats
    ]
    outputs = [
        Tensor(f"d_{name}", f"dtype({name})", forward.tensors[name].shape, Type.FLOAT, like=name)
        for name in op.differentiable
    ]
    return replace(
        op,
        inputs=(*forward.inputs, *upstream),
        outputs=tuple(outputs),
        definitions=needed_for([tensor.name for tensor in outputs], (*forward.definitions, *backward)),
        differentiable=(),
        written_backward=(),
        inplace={},
    )


def derived_formula(op: Op) -> str:
    """The derived backward, as text that can stand under `backward:`."""
    in_forward = {definition.name for definition in op.definitions}
    backward = gradient(op, derived=True)
    own = [each for each in backward.definitions if each.name not in in_forward]
    own = list(needed_for([tensor.name for tensor in backward.outputs], own))
    own = name_repeats(own, names_in(op) | names_in(backward))
    shapes = {tensor.name: tensor.shape for tensor in backward.inputs}
    shapes |= {definition.name: definition.shape for definition in (*backward.definitions, *own)}
    return format_definitions(own, op.groups, shapes=shapes)


def varying_with(op: Op, name: str) -> set[str]:
    """The input, and the definitions whose gradient would reach it."""
    return _Adjoint(replace(op, differentiable=(name,))).active


def needed_for(names: Sequence[str], definitions: Sequence[Definition]) -> tuple[Definition, ...]:
    wanted, kept = set(names), []
    for definition in reversed(definitions):
        if definition.name in wanted:
            wanted |= tensors_read(*definition.expressions)
            kept.append(definition)
    return tuple(reversed(kept))


class _Adjoint:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.lifter = Lifter(names_in(op))
        self.reads: dict[str, list[Scatter]] = defaultdict(list)  # what each read of a tensor sends back to it
        self.active = set(op.differentiable)
        self._carries: dict[Expr, bool] = {}
        self.positions = positions_of(op.definitions)
        for definition in op.definitions:
            if any(map(self.carries_gradient, [definition.value, *(each.value for each in definition.scatters)])):
                self.active.add(definition.name)

    def carries_gradient(self, node: Expr) -> bool:
        if node not in self._carries:
            if isinstance(node, Load):
                carries = node.tensor in self.active
            elif isinstance(node, Apply):
                smooth = PRIMITIVES[node.function].derivative is not None
                carries = smooth and any([self.carries_gradient(arg) for arg in node.args])  # noqa: C419
            else:
                carries = isinstance(node, Reduce) and self.carries_gradient(node.body)
            self._carries[node] = carries and node.type == Type.FLOAT
        return self._carries[node]

    def definitions(self) -> list[Definition]:
        outputs = {tensor.name for tensor in self.op.outputs}
        for definition in reversed(self.op.definitions):
            if definition.name in self.active and (definition.name in outputs or self.reads[definition.name]):
                self._pull_back(definition, definition.name in outputs)
        for name in self.op.differentiable:
            indices = self._indices_for(self.op.tensors[name])
            self.lifter.definitions.append(self._collect(f"d_{name}", indices, self.reads[name], []))
        return self.lifter.definitions

    def _pull_back(self, definition: Definition, is_output: bool) -> None:
        name, indices, reads = definition.name, definition.indices, self.reads[definition.name]
        upstream = [Load(f"d_{name}", indices, Type.FLOAT)] if is_output else []
        total = self._collect(f"d_{name}", indices, reads, upstream)
        if total.scatters or not isinstance(total.value, Load):
            self.lifter.definitions.append(total := replace(total, name=self.lifter.name(total.name)))
            total = Definition(total.name, total.indices, total.element)
        # An element that nothing used has a gradient of exactly 0, which must not meet an infinite slope.
        # Of several outputs, the caller may leave any unused.
        only_output = is_output and sum(tensor.type == Type.FLOAT for tensor in self.op.outputs) == 1
        all_used = only_output or any(read.where is TRUE and _covers(read, definition) for read in reads)

        def arriving(at: Sequence[Expr]) -> Only:
            value = substitute(total.value, dict(zip(total.indices, at, strict=True)))
            return Only(TRUE if all_used else ne(value, 0), value)

        result = None if definition.scatters else definition.element
        self._propagate(definition.value, arriving(indices), indices, name, result)
        for scatter in definition.scatters:
            used, value = arriving(scatter.subscripts)
            inside = all_of([scatter.where, *map(in_range, scatter.subscripts, definition.shape), used])
            self._propagate(scatter.value, Only(inside, value), scatter.indices, name)

    def _propagate(
        self, root: Expr, upstream: Only, domain: tuple[Index, ...], owner: str, result: Expr | None = None
    ) -> None:
        arrivals: dict[Expr, list[Only]] = defaultdict(list, {root: [upstream]})
        for node in reversed(list(postorder(root, enter=lambda node: isinstance(node, Apply)))):
            if not arrivals[node] or not self.carries_gradient(node):
                continue
            where, value = _merge(arrivals[node])
            known = result if node is root and result is not None else node
            if isinstance(node, Load):
                self.reads[node.tensor].append(Scatter(domain, node.subscripts, value, where))
            elif lacked := self._shared_sum(node, domain, where):
                kept = tuple(index for index in domain if index not in lacked)
                total = self.lifter.lift(_summed_where_readable(value, lacked, where), f"d_{owner}", domain)
                self._propagate(node, Only(where & not_empty(lacked), total), kept, owner)
            elif isinstance(node, Apply):
                for arg, sent in zip(
                    node.args, argument_gradients(node.function, value, known, node.args), strict=True
                ):
                    if sent is not None:
                        arrivals[arg].append(Only(all_of([where, sent.where]), sent.gradient))
            else:
                assert isinstance(node, Reduce)
                inner = (*domain, *node.indices)
                used, value = (self.lifter.lift(part, owner, inner) for part in body_gradient(node, value, known))
                self._propagate(node.body, Only(all_of([where, node.where, used]), value), inner, owner)

    def _shared_sum(self, node: Expr, domain: tuple[Index, ...], where: Expr) -> list[Index]:
        """The axes that the node lacks, if one sum over them serves several of its reads.

        The weights of an attention lack the axis of the values. That sum is a matrix product, which the gradient of
        each row's maximum would otherwise repeat off the tensor cores.
        """
        lacked = [index for index in domain if index not in node.free]
        if not isinstance(node, Apply) or all(map(is_tiny, lacked)) or not where.free.isdisjoint(lacked):
            return []
        reads = [load for load in loads_in(node) if self.carries_gradient(load)]
        # So the sum is no larger than a tensor that exists, and the gradient of that tensor needs it anyway.
        is_covered = any(set(load.subscripts) == node.free for load in reads)
        has_smaller = any(load.free < node.free for load in reads)
        is_plain = all(index.extent.on_host and simplify(index) is index for index in domain)
        return lacked if is_covered and has_smaller and is_plain else []

    def _collect(
        self, name: str, indices: tuple[Index, ...], reads: list[Scatter], start: Sequence[Expr]
    ) -> Definition:
        indices = tuple(Index(index.name, simplify(index.extent)) for index in indices)
        gathered = [(read, gather(self._with_known_subscripts(read), indices, self.op.derived_sizes)) for read in reads]
        terms = [*start, *(term for _, term in gathered if term is not None)]
        scatters = tuple(read.map(simplify) for read, term in gathered if term is None)
        return Definition(name, indices, simplify(reduce(add, terms, _NOTHING)), scatters)

    def _with_known_subscripts(self, read: Scatter) -> Scatter:
        """A subscript that is kept in a temporary can be inverted too."""
        if tensors_read(*read.subscripts, *read.indices).isdisjoint(self.positions):
            return read
        return read.map(lambda expr: written_out(expr, self.positions))

    def _indices_for(self, tensor: Tensor) -> tuple[Index, ...]:
        """Named as the formula names them, or else after the sizes."""
        indices: list[Index] = []
        for axis, extent in enumerate(tensor.shape):
            subscripts = [read.subscripts[axis] for read in self.reads[tensor.name]]
            wishes = [each.name for each in subscripts if isinstance(each, Index)]
            wish = (
                wishes[0]
                if wishes
                else fresh(
                    extent.name.lower() if isinstance(extent, Symbol) and extent.name.isidentifier() else "i",
                    self.lifter.taken,
                )
            )
            indices.append(Index(fresh(wish, [index.name for index in indices]), extent))
        return tuple(indices)


def _summed_where_readable(value: Expr, indices: Sequence[Index], where: Expr) -> Expr:
    """The sum keeps only the tests that may guard a subscript, since others would keep it off the tensor cores."""
    computed = [load for load in loads_in(value) if not all(isinstance(each, Index) for each in load.subscripts)]
    guards = [test for test in conjuncts(where) if any(test.free <= load.free for load in computed)]
    return Reduce("sum", tuple(indices), value, all_of(guards)) if guards else summed(value, indices, TRUE)[1]


def _covers(read: Scatter, definition: Definition) -> bool:
    whole = [
        s
        for s, extent in zip(read.subscripts, definition.shape, strict=True)
        if isinstance(s, Index) and s.extent is extent
    ]
    return len(set(whole)) == len(definition.indices) and all(index.extent.on_host for index in read.indices)


def _merge(arrivals: list[Only]) -> Only:
    by_condition: dict[Expr, Expr] = {}
    for where, value in arrivals:
        by_condition[where] = by_condition[where] + value if where in by_condition else value
    if len(by_condition) == 1:
        return Only(*next(iter(by_condition.items())))
    total = reduce(add, [select(where, value, _NOTHING) for where, value in by_condition.items()])
    return Only(simplify(reduce(or_, by_condition)), total)
