"""Reverse-mode differentiation of an op's definitions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add, or_

from codegen.algebra.gather import gather, gather_by_search
from codegen.algebra.pairs import axes_of_pairs
from codegen.algebra.system import summed
from codegen.autodiff.reduction_rules import body_gradient
from codegen.autodiff.signs import Signs
from codegen.autodiff.usage import tests_at, tests_of_use, when_all_used, where_inside, where_used, within, without
from codegen.autodiff.written import Upstream, with_upstream
from codegen.ir.nodes import FLOAT_ZERO, TRUE, Apply, Const, Expr, Index, Load, Reduce, Symbol, Type, eq, ne, select
from codegen.ir.op import (
    Definition,
    Op,
    Scatter,
    Tensor,
    WrittenCall,
    blocks_of,
    in_rounds,
    needed_for,
    positions_of,
    renamed,
    written_out,
)
from codegen.ir.primitives import PRIMITIVES, Only, argument_gradients
from codegen.ir.printer import format_definitions, name_repeats
from codegen.ir.proofs import with_proved_reads
from codegen.ir.ranges import interval
from codegen.ir.recurrences import in_blocks, is_elementwise, is_taken, results_of_states
from codegen.ir.reductions import (
    Lifter,
    desugar,
    is_real_reduction,
    is_tiny,
    lift_reductions,
    multiplies_matrices,
    names_in,
    not_empty,
)
from codegen.ir.simplify import in_range, simplify
from codegen.ir.sorting import is_permuted, orders_in
from codegen.ir.spans import exists
from codegen.ir.walk import (
    all_of,
    allow_deep_recursion,
    conjuncts,
    fresh,
    loads_in,
    operands,
    postorder,
    substitute,
    tensors_read,
)
from codegen.ir.walk import replace as replace_nodes

_FEW_VALUES = 16


@allow_deep_recursion
def gradient(op: Op, derived: bool = False) -> Op:
    """The op from the inputs and `d_<output>` to `d_<input>`. It recomputes whatever it needs of the forward.

    `derived` sets every written backward aside, those of the specs that the op calls too.
    """
    forward = lift_reductions(op)
    forward = replace(forward, written_calls=()) if derived else forward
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
        written_calls=(),
        inplace={},
    )


def derived_formula(op: Op) -> str:
    """The derived backward, as text that can stand under `backward:`."""
    in_forward = {definition.name for definition in op.definitions}
    backward = gradient(replace(op, written_backward=()))
    own = [each for each in backward.definitions if each.name not in in_forward]
    own = list(needed_for([tensor.name for tensor in backward.outputs], own))
    own = list(renamed(with_proved_reads(op, own), results_of_states(op.definitions)))
    own = name_repeats(own, names_in(op) | names_in(backward))
    shapes = {tensor.name: tensor.shape for tensor in backward.inputs}
    shapes |= {definition.name: definition.shape for definition in (*backward.definitions, *own)}
    return format_definitions(own, op.groups, shapes=shapes)


def varying_with(op: Op, name: str) -> set[str]:
    """The input, and the definitions whose gradient would reach it."""
    return _Adjoint(replace(op, differentiable=(name,))).active


class _Adjoint:
    """Goes through the definitions backwards. The gradient of each is the sum of what its reads send back."""

    def __init__(self, op: Op) -> None:
        self.op = op
        self.lifter = Lifter(names_in(op))
        self.reads: dict[str, list[Scatter]] = defaultdict(list)  # what each read of a tensor sends back to it
        self.active = set(op.differentiable)
        self._carries: dict[Expr, bool] = {}
        self.positions = positions_of(op.definitions)
        self.signs = Signs(op.definitions)
        self.upstream: dict[str, Upstream] = {}  # the gradient of each definition, once it is complete
        self.stand_ins: dict[str, WrittenCall] = {}  # those that pass on a gradient
        self.uses: dict[str, list[Scatter]] = defaultdict(list)  # the reads, with all that is known to hold there
        self.hints: list[Expr] = []  # tests that pass wherever the current definition has a gradient other than 0
        self.product: Expr | None = None  # the current definition's value, if it may be a matrix product
        self.pairs: frozenset[Index] = frozenset()  # the axes of the pairwise value that it is or reduces
        self.carried: set[str] = set()  # the current recurrence's tensors, if it is elementwise
        self.turns: dict[str, tuple[Definition, Definition, bool]] = {}  # for `is_taken`, in a recurrence
        self.orders = orders_in(op.definitions)
        self._find_active()

    def _find_active(self) -> None:
        """Finds the definitions that depend on a differentiable input.

        Nothing is derived through the stand-ins of a call with a written backward. Its results are active on their
        behalf.
        """
        calls = {name: call for call in self.op.written_calls for name in call.gradients}
        for each in in_rounds(self.op.definitions):
            if each.loops:  # what it reads may have become active since the last round
                self._carries.clear()
            if any(map(self.carries_gradient, [each.value, *(scatter.value for scatter in each.scatters)])):
                if call := calls.get(each.name):
                    self.stand_ins[each.name] = call
                self.active.update(call.upstream if call else [each.name])
        self._carries.clear()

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
        for definition, *others in reversed(blocks_of(self.op.definitions)):
            if definition.loops:
                self._pull_back_steps([each for each in (definition, *others) if each.name in self.active])
                continue
            if call := self.stand_ins.get(definition.name):
                self._run_written(call, definition)
            if self.reads[definition.name] or (definition.name in self.active and definition.name in outputs):
                self._pull_back(definition, definition.name in outputs)
        for name in self.op.differentiable:
            indices = self._indices_for(self.op.tensors[name])
            self.lifter.definitions.append(self._collect(f"d_{name}", indices, self.reads[name], []))
        return in_blocks(self.lifter.definitions)

    def _run_written(self, call: WrittenCall, stand_in: Definition) -> None:
        """Puts in a call's written backward. By now every read of the call's results has been seen."""
        if not any(name in self.upstream for name in call.upstream):
            return
        if call.definitions[0].name not in {each.name for each in self.lifter.definitions}:
            given = {call.upstream[name]: self.upstream[name] for name in call.upstream if name in self.upstream}
            self.lifter.definitions += with_upstream(call, given)
        value = Load(call.gradients[stand_in.name], stand_in.indices, Type.FLOAT)
        read = Scatter(stand_in.indices, stand_in.indices, value, ne(value, 0))
        self.reads[stand_in.name] = self.uses[stand_in.name] = [read]

    def _pull_back(self, definition: Definition, is_output: bool) -> None:
        """Defines the gradient of a definition from its reads, and sends it on to what the definition reads."""
        name, indices, reads = definition.name, definition.indices, self.reads[definition.name]
        # An element that nothing used has a gradient of exactly 0, which must not meet an infinite slope.
        # Of several outputs, the caller may leave any unused.
        only_output = is_output and sum(tensor.type == Type.FLOAT for tensor in self.op.outputs) == 1
        used = TRUE if only_output else when_all_used(reads, definition)
        used = None if is_output and used is not TRUE else used
        # A pass over pairs has no room for a test of each gradient, so its conditions are those of whole rows.
        self.pairs = frozenset(indices) if name in self.op.pairwise else axes_of_pairs(definition.value, self.op)
        if used is None and self.op.pairwise and not is_output:
            used = where_used(reads, definition, is_pairwise=name in self.op.pairwise)
            used = used if used is not None and (not self.pairs or used.free <= self.pairs) else None
        is_of_call = any(name in call.upstream for call in self.op.written_calls)
        if used is not None and not is_of_call:  # the condition travels on with the gradient, and is tested once
            reads = [replace(read, where=without(read.where, tests_at(read, used, definition))) for read in reads]
        upstream = [Load(f"d_{name}", indices, Type.FLOAT)] if is_output else []
        total = self._collect(f"d_{name}", indices, reads, upstream)
        if total.scatters or not isinstance(total.value, Load):
            self.lifter.definitions.append(total := replace(total, name=self.lifter.names.take(total.name)))
            total = Definition(total.name, total.indices, total.element)
        self.upstream[name] = Upstream(total, used is TRUE)
        if used is None and (columns := tuple(index for index in indices if self.pairs and index not in self.pairs)):
            used = self.lifter.lift(exists(ne(total.value, 0), columns), f"d_{name}", indices)
        self.hints = tests_of_use(self.uses[name], definition) if used is None and not is_output else []
        self.product = definition.value if is_real_reduction(definition.value) else None

        def arriving(at: Sequence[Expr]) -> Only:
            value = substitute(total.value, dict(zip(total.indices, at, strict=True)))
            return Only(ne(value, 0) if used is None else used, value)

        result = None if definition.scatters else definition.element
        self._propagate(definition.value, arriving(indices), indices, name, result)
        self.hints = []
        for scatter in definition.scatters:
            arrives, value = arriving(scatter.subscripts)
            inside = all_of([scatter.where, *map(in_range, scatter.subscripts, definition.shape), arrives])
            self._propagate(scatter.value, Only(inside, value), scatter.indices, name)

    def _pull_back_steps(self, block: Sequence[Definition]) -> None:
        """The adjoint of a recurrence takes the same steps the other way."""
        if not any(self.reads[each.name] for each in block):
            return
        made, names = self.lifter.definitions, {each.name: self.lifter.names.take(f"d_{each.name}") for each in block}
        outside = {name: len(self.reads[name]) for name in names}
        starts = {each.name: self._collect("", each.indices, self.reads[each.name], []) for each in block}
        for name, start in starts.items():
            if start.scatters:
                made.append(start := replace(start, name=self.lifter.names.take(f"d_{name}_after")))
                starts[name] = replace(start, value=start.element)
        places, self.hints, self.product, self.pairs = {}, [], None, frozenset()
        self.carried = set(names) if is_elementwise(block) else set()
        for each in reversed(block):
            loops = tuple(replace(loop, name=f"d_{loop.name}", reverse=not loop.reverse) for loop in each.loops)
            places[each.name] = len(made)
            made.append(total := Definition(names[each.name], each.indices, FLOAT_ZERO, loops=loops))
            self.lifter.enter(total, names.values())
            used = TRUE if when_all_used(self.reads[each.name], each) is TRUE else ne(total.element, 0)
            self.turns = {other.name: (each, other, other in block[: block.index(each)]) for other in block}
            self._propagate(each.value, Only(used, total.element), each.indices, each.name, each.element)
        self.lifter.enter(None)
        self.carried, self.turns = set(), {}
        for name, start in starts.items():
            reads = map(self._with_known_subscripts, self.reads[name][outside[name] :])
            terms = [gather_by_search(read, start.indices, self.op.derived_sizes) for read in reads]
            value = simplify(reduce(add, terms, start.value))
            made[places[name]] = replace(made[places[name]], indices=start.indices, value=value)

    def _propagate(
        self, root: Expr, upstream: Only, domain: tuple[Index, ...], owner: str, result: Expr | None = None
    ) -> None:
        """The chain rule, from `root` down to its reads. `result` is a read of its value, if it is stored."""
        arrivals: dict[Expr, list[Only]] = defaultdict(list, {root: [upstream]})
        for node in reversed(list(postorder(root, enter=lambda node: isinstance(node, Apply)))):
            if not arrivals[node] or not self.carries_gradient(node):
                continue
            where, value = _merge(arrivals[node])
            known = result if node is root and result is not None else node
            if isinstance(node, Load):
                self._send(node, Scatter(domain, node.subscripts, value, within(domain, where)))
            elif lacked := self._shared_sum(node, domain, where):
                kept = tuple(index for index in domain if index not in lacked)
                total = self.lifter.lift(_summed_where_readable(value, lacked, where), f"d_{owner}", domain)
                self._propagate(node, Only(where & not_empty(lacked), total), kept, owner)
            elif isinstance(node, Apply):
                gradients = argument_gradients(node.function, value, known, node.args)
                if (first := gradients[0]) is not None:
                    gradients[0] = Only(all_of([first.where, self.signs.off_a_root(node)]), first.gradient)
                for arg, sent in zip(node.args, gradients, strict=True):
                    if sent is not None:
                        arrivals[arg].append(Only(all_of([where, sent.where]), sent.gradient))
            else:
                assert isinstance(node, Reduce)
                inner = (*domain, *node.indices)
                used, value = (self.lifter.lift(part, owner, inner) for part in body_gradient(node, value, known))
                self._propagate(node.body, Only(all_of([where, node.where, used]), value), inner, owner)

    def _send(self, load: Load, read: Scatter) -> None:
        """Records a read's gradient, with the tests that keep unused rows out of a matrix product."""
        read = self._summed_first(read, load.tensor) if self.pairs and load.tensor not in self.op.pairwise else read
        if load.tensor in self.turns:  # a lifted reduction has left the conditions behind that put its reads in order
            read = replace(read, where=all_of([is_taken(load, *self.turns[load.tensor]), read.where]))
        if load.tensor in self.carried and not _has_only_indices(load):
            # Worked out at the reader's own step, it shares all that the other gradients compute there.
            sent = self.lifter.define(
                f"d_{load.tensor}_sent", select(where_inside(read), read.value, 0.0), read.indices
            )
            read = Scatter(read.indices, read.subscripts, sent)
        read = replace(read, distinct=is_permuted(read, self.orders))
        hints = [test for test in self.hints if test.free <= set(read.indices)]
        self.uses[load.tensor].append(replace(read, where=all_of([*hints, read.where])))
        needed = self._for_other_factor(load, hints, read.indices, self.product) if self.product is not None else []
        self.reads[load.tensor].append(replace(read, where=all_of([*needed, read.where])))

    def _summed_first(self, read: Scatter, tensor: str) -> Scatter:
        """The gradient of a read through a table, or along a diagonal, is summed as the pairs lie, then moved."""
        is_crooked = [at for at in read.subscripts if loads_in(at) or len(at.free & self.pairs) > 1]
        if not is_crooked or not all(index.extent.on_host for index in read.indices):
            return read
        kept = tuple(index for index in read.indices if any(index in at.free for at in read.subscripts))
        test, value = summed(read.value, [index for index in read.indices if index not in kept], read.where)
        total = Definition(self.lifter.names.take(f"d_{tensor}_read"), kept, select(test, value, FLOAT_ZERO))
        self.lifter.definitions.append(total)
        return Scatter(kept, read.subscripts, total.element, test)

    def _for_other_factor(self, load: Load, hints: list[Expr], domain: Sequence[Index], product: Expr) -> list[Expr]:
        """The tests that keep unused rows of the load's gradient from the product's other factor.

        Tests of the load's own axes leave the sum, so what they rule out together with the rest is tested apart.
        """
        inside = [test for test in hints if test.on_host or not test.free <= load.free]
        lacked = load.free.difference(*(each.free for each in loads_in(product) if each is not load))
        joint = [test for test in hints if test.free & lacked]
        if len({test in inside for test in joint}) < 2:
            return inside
        test = all_of(joint)
        somewhere = desugar(Reduce("any", tuple(index for index in domain if index in lacked & test.free), test))
        return [*inside, self.lifter.lift(somewhere, "used", domain)]

    def _shared_sum(self, node: Expr, domain: tuple[Index, ...], where: Expr) -> list[Index]:
        """The axes that the node lacks, if one sum over them serves several of its reads.

        The weights of a weighted mean lack the axis of its values. That sum is a matrix product, which the gradient of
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
        is_a_factor = (
            isinstance(self.product, Reduce)
            and multiplies_matrices(self.product)
            and node in operands(self.product.body, "mul")
        )
        is_linear_factor = (
            is_a_factor and node.function in ("select", "add", "sub") and all(map(_has_only_indices, reads))
        )
        return lacked if is_covered and is_plain and (has_smaller or is_linear_factor) else []

    def _collect(
        self, name: str, indices: tuple[Index, ...], reads: list[Scatter], start: Sequence[Expr]
    ) -> Definition:
        """The definition that adds up the reads' gradients: as gathers where it can, and else as scatters."""
        indices = tuple(Index(index.name, simplify(index.extent)) for index in indices)
        gathered = [(read, self._gather(self._with_known_subscripts(read), indices)) for read in reads]
        terms = [*start, *(term for _, term in gathered if term is not None)]
        scatters = tuple(read.map(simplify) for read, term in gathered if term is None)
        return Definition(name, indices, simplify(reduce(add, terms, FLOAT_ZERO)), scatters)

    def _gather(self, read: Scatter, target: Sequence[Index]) -> Expr | None:
        """As `gather`. Data with few values, such as the position of a window's maximum, is tried at each."""
        if (found := gather(read, target, self.op.derived_sizes)) is not None:
            return found
        known = {each.name: interval(simplify(each.value)) for each in self.op.definitions if not each.scatters}
        data = [load for subscript in read.subscripts for load in loads_in(subscript)]
        if len(set(data)) != 1 or data[0].tensor not in known or not known[data[0].tensor].within(0, _FEW_VALUES - 1):
            return None
        tried = Index(fresh("tried", {index.name for index in read.indices}), Const(int(known[data[0].tensor].hi) + 1))
        each = read.map(lambda expr: replace_nodes(expr, {data[0]: tried}))
        each = replace(each, indices=(*each.indices, tried), where=all_of([eq(data[0], tried), each.where]))
        return gather(each, target, self.op.derived_sizes)

    def _with_known_subscripts(self, read: Scatter) -> Scatter:
        """Inlines the integer temporaries of a read's subscripts, so that those can be inverted too."""
        if tensors_read(*read.subscripts, *read.indices).isdisjoint(self.positions):
            return read
        return read.map(lambda expr: written_out(expr, self.positions))

    def _indices_for(self, tensor: Tensor) -> tuple[Index, ...]:
        """Indices for an input's gradient, named as the formula names them, or else after the sizes."""
        indices: list[Index] = []
        for axis, extent in enumerate(tensor.shape):
            subscripts = [read.subscripts[axis] for read in self.reads[tensor.name]]
            wishes = [each.name for each in subscripts if isinstance(each, Index)]
            of_size = extent.name.lower() if isinstance(extent, Symbol) and extent.name.isidentifier() else "i"
            wish = wishes[0] if wishes else fresh(of_size, self.lifter.names.taken)
            indices.append(Index(fresh(wish, [index.name for index in indices]), extent))
        return tuple(indices)


def _summed_where_readable(value: Expr, indices: Sequence[Index], where: Expr) -> Expr:
    """The sum keeps only the tests that may guard a subscript, since others would keep it off the tensor cores."""
    computed = [load for load in loads_in(value) if not _has_only_indices(load)]
    guards = [test for test in conjuncts(where) if any(test.free <= load.free for load in computed)]
    return Reduce("sum", tuple(indices), value, all_of(guards)) if guards else summed(value, indices, TRUE)[1]


def _merge(arrivals: list[Only]) -> Only:
    """One gradient for a node that several paths reach."""
    by_condition: dict[Expr, Expr] = {}
    for where, value in arrivals:
        by_condition[where] = by_condition[where] + value if where in by_condition else value
    if len(by_condition) == 1:
        return Only(*next(iter(by_condition.items())))
    total = reduce(add, [select(where, value, FLOAT_ZERO) for where, value in by_condition.items()])
    return Only(simplify(reduce(or_, by_condition)), total)


def _has_only_indices(load: Load) -> bool:
    return all(isinstance(each, Index) for each in load.subscripts)
