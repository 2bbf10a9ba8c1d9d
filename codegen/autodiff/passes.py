"""The three ops that get compiled, and the choice of what the forward saves for the backward."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from codegen.algebra.folds import backward_in_folds, forward_in_folds
from codegen.algebra.nesting import with_nested_sums
from codegen.algebra.pairs import compares_with_a_total
from codegen.algebra.prefixes import with_linear_prefixes
from codegen.algebra.structure import structural_symbols, with_structure
from codegen.autodiff.adjoint import gradient
from codegen.autodiff.checkpoints import can_restart, checkpoint_of, period_of
from codegen.ir.dtypes import narrowest_integer
from codegen.ir.nodes import Apply, Expr, Index, Load, Rule, Type, args_of, maximum
from codegen.ir.op import Checkpoint, Definition, Op, Tensor, expressions_of, needed_for
from codegen.ir.primitives import PRIMITIVES
from codegen.ir.printer import format_expr
from codegen.ir.ranges import interval
from codegen.ir.recurrences import recurrences_in, states_of
from codegen.ir.reductions import is_real_reduction, joins_of_products, lift_reductions, names_in
from codegen.ir.simplify import simplify
from codegen.ir.walk import allow_deep_recursion, find, fresh, rewrite, substitute, tensors_read

_SAVED_DTYPES = {Type.FLOAT: "wide", Type.INT: "int64", Type.BOOL: "bool"}


class Passes(NamedTuple):
    forward: Op
    training: Op  # the forward, with the saved values as further outputs
    backward: Op | None


@lru_cache(maxsize=256)
@allow_deep_recursion
def passes(op: Op, derived: bool = False) -> Passes:
    """Pointwise values are recomputed. What took a reduction, a scatter or steps is saved, unless it is pairwise."""
    op = with_nested_sums(op)
    inference = forward_in_folds(with_linear_prefixes(op, for_gradients=False))
    names, stepwise = structural_symbols(op, inference), with_linear_prefixes(op, for_gradients=True)
    found = _with_saved_values(stepwise, inference if stepwise is op else forward_in_folds(stepwise), derived)
    found = found._replace(forward=inference) if op.differentiable else Passes(inference, inference, None)
    return Passes(*(each and with_structure(each, names) for each in found))  # type: ignore[arg-type]


def _with_saved_values(op: Op, forward: Op, derived: bool) -> Passes:
    inference = forward
    if not op.differentiable:
        return Passes(forward, forward, None)
    backward = gradient(forward if forward.pairwise else op, derived)
    if forward.pairwise and compares_with_a_total(backward.definitions, forward.pairwise):
        forward, backward = lift_reductions(op), gradient(op, derived)
    elif forward.pairwise:
        backward = backward_in_folds(backward, forward)
    gradients, made = [tensor.name for tensor in backward.outputs], list(forward.definitions)
    costly = {each.name: each for each in made if each.scatters or is_real_reduction(each.value)}
    costly = {name: each for name, each in costly.items() if name not in forward.pairwise}
    restarted = [
        (d, period_of(block, op)) for block in recurrences_in(made) if can_restart(block) for d in states_of(block)
    ]
    costly |= {each.name: each for block in recurrences_in(made) if not can_restart(block) for each in states_of(block)}
    for each in backward.definitions:
        in_forward = {*forward.tensors, *(known.name for known in made)}
        if each.name not in (*gradients, *backward.pairwise) and _follows_a_reduction(each, costly, in_forward):
            costly[each.name] = each
            made.append(each)
    for name, sources in joins_of_products(forward.definitions).items():
        others = [each for each in backward.definitions if each.name != name]
        if sources <= costly.keys() and name not in op.tensors and sources.isdisjoint(_read_by(others)):
            costly[name] = next(each for each in made if each.name == name)
    definitions = needed_for(gradients, [each for each in backward.definitions if each.name not in costly])
    for source in list(costly.values()):
        name = fresh(f"{source.name}_test", {*names_in(forward), *names_in(backward), *costly})
        test, rest = _through_one_test(source, name, definitions, {*forward.tensors, *(each.name for each in made)})
        if test is not None and source.name not in _read_by(needed := needed_for(gradients, rest)):
            costly[name], definitions = test, needed
            made.append(test)
    read = _read_by(definitions)
    kept = [each for each in costly.values() if each.name in read]
    checkpoints = {}
    for state, period in (each for each in restarted if each[0].name in read):
        name = fresh(f"{state.name}_checkpoint", {*names_in(forward), *names_in(backward), *costly})
        checkpoints[state.name] = Checkpoint(name, period)
        kept.append(checkpoint_of(state, name, period))
        made.append(kept[-1])
    # An output is rounded, and scattering it again could give other bits than those that a saved maximum came from.
    for output in [each for each in kept if each.name in op.tensors]:
        total = replace(output, name=fresh(f"{output.name}_total", {*names_in(forward), *names_in(backward), *costly}))
        copy, at = Definition(output.name, output.indices, total.element), made.index(output)
        made[at : at + 1], kept[kept.index(output)], definitions = (total, copy), total, (copy, *definitions)
    saved = tuple(
        Tensor(each.name, _saved_dtype(op, each), _saved_shape(op, each), each.value.type, saved=True) for each in kept
    )
    shapes = {checkpoints[state.name].tensor: state.shape for state, _ in restarted if state.name in checkpoints}
    shapes |= {each.name: model.shape for each in saved if each.name not in shapes and (model := _model(op, each))}
    saved = tuple(replace(each, order_of=shapes.get(each.name, ())) for each in saved)
    training = replace(forward, outputs=(*op.outputs, *saved), definitions=tuple(made)) if saved else forward
    backward = replace(backward, inputs=(*backward.inputs, *saved), definitions=definitions, checkpoints=checkpoints)
    return Passes(inference, training, backward)


@lru_cache(maxsize=256)
def seeks_saved_values(op: Op) -> bool:
    """Whether the backward computes floats again to find a saved one among them, as the gradient of a maximum does."""
    backward = passes(op).backward
    if backward is None:
        return False
    saved = {tensor.name for tensor in backward.inputs if tensor.saved and tensor.type == Type.FLOAT}
    for node in find(Apply, *expressions_of(backward.definitions)):
        sides = {side.tensor if isinstance(side, Load) else "" for side in args_of(node, "eq") if not side.on_host}
        if sides & saved and sides - backward.tensors.keys():
            return True
    return False


def _follows_a_reduction(step: Definition, costly: Mapping[str, Definition], in_forward: Set[str]) -> bool:
    """A step of the backward that needs no gradient, such as finding where a maximum was, can share its kernel."""
    read = _read_by([step])
    is_alike = any(costly[name].shape == step.shape for name in read & costly.keys())
    return (
        step.name not in in_forward
        and not step.loops
        and is_real_reduction(step.value)
        and read <= in_forward
        and is_alike
    )


def _model(op: Op, saved: Tensor) -> Tensor | None:
    """An output, unless one has its very shape."""
    shapes = {tuple(map(format_expr, each.shape)) for each in op.outputs}
    model = None if tuple(map(format_expr, saved.shape)) in shapes else op.model_for(saved.shape)
    return model if model in op.outputs else None


def _saved_shape(op: Op, definition: Definition) -> tuple[Expr, ...]:
    """A tensor has one group at most. Any other becomes a plain axis, whose extent is an expression of its size."""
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


def _through_one_test(
    source: Definition, name: str, backward: Sequence[Definition], in_forward: Collection[str]
) -> tuple[Definition | None, Sequence[Definition]]:
    """If the backward makes one comparison of a float, as after a ReLU: that bool, and the backward reading it."""
    carriers = {source.name}  # the source, and the forward's pointwise values of it
    for each in backward:
        if each.name in in_forward and each.shape == source.shape and not carriers.isdisjoint(_read_by([each])):
            carriers.add(each.name)
    tests: set[Expr] = set()

    def use_saved(node: Expr) -> Expr:
        if not (isinstance(node, Apply) and PRIMITIVES[node.function].rule == Rule.COMPARE):
            return node
        at = next((load.subscripts for load in find(Load, node) if load.tensor in carriers), ())
        indices = [
            index
            for index, extent in zip(at, source.shape, strict=False)
            if isinstance(index, Index) and index.extent is extent
        ]
        if (
            not at
            or len(set(indices)) != len(at)
            or node.free != set(indices)
            or not tensors_read(node) <= set(in_forward)
        ):
            return node
        tests.add(substitute(node, dict(zip(indices, source.indices, strict=True))))
        return Load(name, at, Type.BOOL)

    changed = [
        each.map(lambda expr: rewrite(expr, use_saved)) if carriers & _read_by([each]) else each for each in backward
    ]
    is_smaller = len(tests) == 1 and source.value.type == Type.FLOAT
    return (Definition(name, source.indices, tests.pop()), changed) if is_smaller else (None, backward)
