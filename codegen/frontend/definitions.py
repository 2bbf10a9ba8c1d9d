"""The left side of a definition: its name, its indices and their extents."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace

from codegen.frontend import reads
from codegen.frontend.expressions import extent_of, number_of
from codegen.frontend.limits import MAX_AXES, TOO_MANY_AXES
from codegen.frontend.scope import UNKNOWN, Context, GroupIndex, Scope, Sighting
from codegen.frontend.syntax import error_at, source, subscripts_of
from codegen.ir.nodes import Expr, Index, size_symbol
from codegen.ir.op import Tensor
from codegen.ir.printer import format_expr


@dataclass(frozen=True)
class Axis:
    """One index on the left of a definition."""

    node: ast.expr
    name: str
    starred: bool
    extent: Expr | None
    step: Index | None = None  # the index of a loop around the definition


def target_of(node: ast.expr) -> tuple[str, list[ast.expr]]:
    match node:
        case ast.Name(id=name):
            return name, []
        case ast.Subscript(value=ast.Name(id=name)):
            return name, subscripts_of(node)
    hint = "only a call of a spec in `use` defines several names" if isinstance(node, ast.Tuple) else ""
    raise error_at(node, f"the left side is `name` or `name[indices]`, not {source(node)}", hint)


def axes_of(target: ast.expr, result: Tensor | None, context: Context) -> list[Axis]:
    """The indices on a left side. An extent is None unless it is stated there, or `result` declares the shape."""
    items = target_of(target)[1]
    axes = [_axis(item, context) for item in items]
    if len(axes) > MAX_AXES:
        raise error_at(items[MAX_AXES], TOO_MANY_AXES)
    for position, axis in enumerate(axes):
        if axis.name in (earlier.name for earlier in axes[:position]):
            hint = "for a diagonal, write `t[i, j] = ... if i == j else 0`"
            raise error_at(axis.node, f"the index `{axis.name}` is repeated on the left", hint)
    return axes if result is None else _declared(target, result, axes, context)


def _axis(node: ast.expr, context: Context) -> Axis:
    match node:
        case ast.Name(id=name):
            return Axis(node, name, False, None)
        case ast.Starred(value=ast.Name(id=name)):
            return Axis(node, name, True, None)
        case ast.Slice(lower=ast.Name(id=name), upper=ast.expr() as stated, step=None):
            extent = extent_of(stated, Scope(context))
            if not extent.on_host:
                raise error_at(stated, "the extent of a tensor depends on sizes and params alone")
            return Axis(node, name, context.is_group(extent), extent)
    hint = "a definition covers every element: select with `a if i == 0 else b`, or scatter with `+=`"
    raise error_at(node, f"the left side takes plain indices, not {source(node)}", hint)


def _declared(target: ast.expr, result: Tensor, axes: list[Axis], context: Context) -> list[Axis]:
    if [axis.starred for axis in axes] != [context.is_group(extent) for extent in result.shape]:
        message = f"`{result.name}` has the shape {reads.format_shape(result.shape, context)}"
        raise error_at(target, message, "give it one index for each axis, with a star for a group")
    for axis, extent in zip(axes, result.shape, strict=True):
        if axis.extent is not None and not context.checks.same(axis.extent, extent):
            raise error_at(axis.node, f"this axis of `{result.name}` is declared as `{format_expr(extent)}`")
    return [replace(axis, extent=extent) for axis, extent in zip(axes, result.shape, strict=True)]


def enter(axes: Sequence[Axis], scope: Scope) -> tuple[Scope, tuple[Index, ...]]:
    """Makes an index for each axis, and returns them with a scope in which their names are bound."""
    indices = []
    for axis in axes:
        index = axis.step
        if index is None:
            scope, index = scope.enter(axis.name, UNKNOWN if axis.extent is None else axis.extent)
            scope = scope.bind({axis.name: GroupIndex(index)}) if axis.starred else scope
        indices.append(index)
    return scope, tuple(indices)


def inferred(axes: list[Axis], value: ast.expr, scope: Scope) -> list[Axis]:
    """Fills in the missing extents from the tensor axes that each index subscripts in `value`.

    Helpers hide those reads from the syntax, so it evaluates `value` once and throws the result away.
    """
    if all(axis.extent is not None for axis in axes):
        return axes
    scope, indices = enter(axes, scope)
    context, nodes = scope.context, scope.context.nodes
    sightings = context.sightings = {index: [] for index in indices if index.extent is UNKNOWN}
    try:
        number_of(value, scope)
    finally:
        context.sightings, context.nodes = {}, nodes
    return [
        replace(axis, extent=_common_extent(axis, sightings[index], context)) if index in sightings else axis
        for axis, index in zip(axes, indices, strict=True)
    ]


def _common_extent(axis: Axis, sightings: list[Sighting], context: Context) -> Expr:
    hint = f"state its extent on the left, as in `t[{'*' * axis.starred}{axis.name}: N]`"
    sightings = [each for each in sightings if each.extent is not UNKNOWN]
    if not sightings and axis.starred and len(context.groups) == 1:
        return size_symbol(*context.groups)
    if not sightings:
        raise error_at(axis.node, f"`{axis.name}` subscripts no axis alone, so its extent is unknown", hint)
    (extent, first, _), *others = [each for each in sightings if not each.is_weak] or sightings
    for other, node, _ in others:
        if not context.checks.same(extent, other):
            runs = f"`{format_expr(extent)}` in {source(first)} but `{format_expr(other)}` in {source(node)}"
            raise error_at(node, f"the index `{axis.name}` runs over {runs}", hint)
    return extent
