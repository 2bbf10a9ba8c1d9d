"""Choosing what the forward saves for the backward.

Pointwise and pairwise values are computed again. What took a reduction, a scatter or a recurrence is saved.
"""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import cached_property

from codegen.autodiff.checkpoints import can_restart, checkpoint_of, period_of
from codegen.ir.dtypes import narrowest_integer
from codegen.ir.nodes import Apply, Expr, Index, Load, Rule, Type, args_of, maximum
from codegen.ir.op import Checkpoint, Definition, Op, Tensor, expressions_of, needed_for
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.printer import format_expr
from codegen.ir.ranges import interval
from codegen.ir.recurrences import recurrences_in, states_of
from codegen.ir.reductions import is_real_reduction, joins_of_products, names_in
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, fresh, rewrite, substitute, tensors_read

_SAVED_DTYPES = {Type.FLOAT: "wide", Type.INT: "int64", Type.BOOL: "bool"}


def with_saved_values(op: Op, forward: Op, backward: Op) -> tuple[Op, Op]:
    """`forward` with the saved values as further outputs, and `backward` with them as inputs. Both come from `op`."""
    saver = _Saver(op, forward, backward)
    saver.take_searches_forward()
    saver.save_joined_products()
    saver.drop_saved_from_backward()
    saver.save_tests_in_place_of_floats()
    return saver.result()


class _Saver:
    def __init__(self, op: Op, forward: Op, backward: Op) -> None:
        self.op, self.forward, self.backward = op, forward, backward
        self.gradients = [tensor.name for tensor in backward.outputs]
        self.in_forward = list(forward.definitions)
        self.in_backward: Sequence[Definition] = backward.definitions
        self.candidates = {  # each is saved if the backward reads it
            each.name: each
            for each in forward.definitions
            if (each.scatters or is_real_reduction(each.value)) and each.name not in forward.pairwise
        }
        self.restarted: list[tuple[Definition, int]] = []  # the states that get checkpoints, with their periods
        sought = self._held_against_saved_values()
        for block in recurrences_in(forward.definitions):
            if can_restart(block) and sought.isdisjoint(each.name for each in block):
                self.restarted += [(state, period_of(block, op)) for state in states_of(block)]
            else:
                self.candidates |= {state.name: state for state in states_of(block)}

    def _held_against_saved_values(self) -> set[str]:
        """What the backward compares with a saved float, as with a maximum. Made again, it could differ in a bit."""
        tests = [args_of(node, "eq") for node in find(Apply, *expressions_of(self.in_backward))]
        read = [tensors_read(*sides) for sides in tests if sides and sides[0].type == Type.FLOAT]
        compared = {name for names in read if not names.isdisjoint(self.candidates) for name in names}
        return {
            each.name for each in needed_for(compared, [d for d in self.in_backward if d.name not in self.candidates])
        }

    def take_searches_forward(self) -> None:
        """A reduction of the backward that needs no gradient, such as where a maximum was, shares a forward kernel."""
        for each in self.backward.definitions:
            known, read = self._forward_names(), _read_by([each])
            is_own = each.name not in (*known, *self.gradients, *self.backward.pairwise)
            follows = any(self.candidates[name].shape == each.shape for name in read & self.candidates.keys())
            if is_own and follows and read <= known and not each.loops and is_real_reduction(each.value):
                self._add_to_forward(each)

    def save_joined_products(self) -> None:
        """If the backward reads several products only through one value of them, that one is saved instead."""
        for name, products in joins_of_products(self.forward.definitions).items():
            read = _read_by([each for each in self.backward.definitions if each.name != name])
            if products <= self.candidates.keys() and name not in self.op.tensors and products.isdisjoint(read):
                self.candidates[name] = next(each for each in self.in_forward if each.name == name)

    def drop_saved_from_backward(self) -> None:
        self.in_backward = needed_for(self.gradients, [d for d in self.in_backward if d.name not in self.candidates])

    def save_tests_in_place_of_floats(self) -> None:
        """If the backward only compares a float, as after a ReLU, the bool is saved."""
        for source in list(self.candidates.values()):
            name = self._fresh(f"{source.name}_test")
            if found := _through_one_test(source, name, self.in_backward, self._forward_names()):
                test, needed = found[0], needed_for(self.gradients, found[1])
                if source.name not in _read_by(needed):
                    self._add_to_forward(test)
                    self.in_backward = needed

    def result(self) -> tuple[Op, Op]:
        read = _read_by(self.in_backward)
        kept = [each for each in self.candidates.values() if each.name in read]
        saved = [self._tensor(self._unrounded(each) if each.name in self.op.tensors else each) for each in kept]
        checkpoints = {}
        for state, period in self.restarted:
            if state.name in read:
                checkpoint = checkpoint_of(state, self._fresh(f"{state.name}_checkpoint"), period)
                checkpoints[state.name] = Checkpoint(checkpoint.name, period)
                self.in_forward.append(checkpoint)
                saved.append(replace(self._tensor(checkpoint), order_of=state.shape))
        training = replace(self.forward, outputs=(*self.op.outputs, *saved), definitions=tuple(self.in_forward))
        inputs, definitions = (*self.backward.inputs, *saved), tuple(self.in_backward)
        backward = replace(self.backward, inputs=inputs, definitions=definitions, checkpoints=checkpoints)
        return training if saved else self.forward, backward

    def _unrounded(self, output: Definition) -> Definition:
        """An output is rounded, and scattering it again could give other bits. So its total is saved apart."""
        total = replace(output, name=self._fresh(f"{output.name}_total"))
        copy, at = Definition(output.name, output.indices, total.element), self.in_forward.index(output)
        self.in_forward[at : at + 1] = total, copy
        self.in_backward = (copy, *self.in_backward)
        return total

    def _tensor(self, saved: Definition) -> Tensor:
        op = self.op
        tensor = Tensor(saved.name, _saved_dtype(op, saved), _saved_shape(op, saved), saved.value.type, saved=True)
        return replace(tensor, order_of=model.shape) if (model := _model(op, tensor)) else tensor

    def _add_to_forward(self, definition: Definition) -> None:
        self.in_forward.append(definition)
        self.candidates[definition.name] = definition

    def _forward_names(self) -> set[str]:
        return {*self.forward.tensors, *(each.name for each in self.in_forward)}

    def _fresh(self, wish: str) -> str:
        return fresh(wish, {*self._taken, *self.candidates})

    @cached_property
    def _taken(self) -> set[str]:
        return names_in(self.forward) | names_in(self.backward)


def _through_one_test(
    source: Definition, name: str, backward: Sequence[Definition], in_forward: Set[str]
) -> tuple[Definition, list[Definition]] | None:
    """If the backward makes exactly one comparison of the float: that bool as `name`, and the backward reading it."""
    carriers = {source.name}  # the source, and the forward's pointwise values of it
    for each in backward:
        if each.name in in_forward and each.shape == source.shape and not carriers.isdisjoint(_read_by([each])):
            carriers.add(each.name)
    tests: set[Expr] = set()

    def use_saved(node: Expr) -> Expr:
        if not (isinstance(node, Apply) and PRIMITIVES[node.function].rule == Rule.COMPARE):
            return node
        at = next((load.subscripts for load in find(Load, node) if load.tensor in carriers), ())
        pairs = zip(at, source.shape, strict=False)
        indices = [index for index, extent in pairs if isinstance(index, Index) and index.extent is extent]
        is_elementwise = at and len(set(indices)) == len(at) and node.free == set(indices)
        if not is_elementwise or not tensors_read(node) <= in_forward:
            return node
        tests.add(substitute(node, dict(zip(indices, source.indices, strict=True))))
        return Load(name, at, Type.BOOL)

    changed = [
        each.map(lambda expr: rewrite(expr, use_saved)) if carriers & _read_by([each]) else each for each in backward
    ]
    if len(tests) != 1 or source.value.type != Type.FLOAT:
        return None
    return Definition(name, source.indices, tests.pop()), changed


def _model(op: Op, saved: Tensor) -> Tensor | None:
    """The output whose order in memory a saved image takes. None if one has its very shape, and so serves anyway."""
    shapes = {tuple(map(format_expr, each.shape)) for each in op.outputs}
    model = None if tuple(map(format_expr, saved.shape)) in shapes else op.model_for(saved.shape)
    return model if model in op.outputs else None


def _saved_shape(op: Op, definition: Definition) -> tuple[Expr, ...]:
    """A tensor has one group at most, so any further one becomes a plain axis."""
    later = [axis for axis, extent in enumerate(definition.shape) if op.group_of(extent)][1:]
    return tuple(maximum(extent, 0) if axis in later else extent for axis, extent in enumerate(definition.shape))


def _saved_dtype(op: Op, definition: Definition) -> str:
    if definition.value.type == Type.FLOAT and op.always_double:
        return "float64"
    if definition.value.type != Type.INT or definition.scatters:
        return _SAVED_DTYPES[definition.value.type]
    return narrowest_integer(*interval(simplify(definition.value)))


def _read_by(definitions: Sequence[Definition]) -> set[str]:
    return tensors_read(*expressions_of(definitions))
