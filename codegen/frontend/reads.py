"""Reading an element of a tensor, a padded tensor or a list."""

import ast

from codegen.frontend import fractions
from codegen.frontend.checks import constant
from codegen.frontend.fractions import Scalar
from codegen.frontend.operators import call
from codegen.frontend.powers import Power
from codegen.frontend.scope import UNKNOWN, Array, Context, GroupIndex, Items, Padded, Sighting, Value, describe
from codegen.frontend.syntax import error_at, source
from codegen.ir.nodes import TRUE, Const, Expr, Index, Symbol, Type, convert, eq
from codegen.ir.printer import format_expr
from codegen.ir.walk import all_of

Subscripts = list[tuple[ast.expr, Value]]


def format_shape(shape: tuple[Expr, ...], context: Context) -> str:
    return f"[{', '.join('*' * context.is_group(extent) + format_expr(extent) for extent in shape)}]"


def positions(node: ast.expr, array: Array, subscripts: Subscripts, context: Context) -> tuple[Expr, ...]:
    if len(subscripts) != len(array.shape):
        shape = format_shape(array.shape, context)
        raise error_at(node, f"{source(node)} needs one subscript for each axis of the shape {shape}")
    return tuple(
        _position(at, value, extent, context) for (at, value), extent in zip(subscripts, array.shape, strict=True)
    )


def _position(node: ast.expr, value: Value, extent: Expr, context: Context) -> Expr:
    if context.is_group(extent):
        assert isinstance(extent, Symbol)
        if not isinstance(value, GroupIndex) or not (value.index.extent is extent or value.index in context.sightings):
            message = f"this axis is the group `*{extent.name}`, and {source(node)} is not an index over it"
            raise error_at(node, message, f"write `*b`, with `b` from the left side or from `for b in {extent.name}`")
        return value.index
    if isinstance(value, GroupIndex) and extent is UNKNOWN:
        return value.index
    if isinstance(value, Array) and not value.shape:
        value = value.element(())
    if isinstance(value, Power):
        return value.exact
    if isinstance(value, Expr) and value.type != Type.FLOAT:
        return convert(value, Type.INT)
    hint = "make it an integer with `int(...)`" if isinstance(value, Expr) else ""
    if isinstance(value, fractions.Fraction):
        hint = "divide with `//`, or take its `floor`, `ceil`, `round` or `int`"
    raise error_at(node, f"this subscript must be an integer, but {source(node)} is {describe(value)}", hint)


def refuse_counting_back(subscripts: Subscripts, array: Array) -> None:
    for (node, _), extent in zip(subscripts, array.shape, strict=True):
        match node:
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(back))) if back:
                hint = f"to count from the end, write `{format_expr(extent - back)}`"
                raise error_at(node, f"subscripts start at 0, so {source(node)} is outside", hint)


def read(node: ast.expr, array: Array, subscripts: Subscripts, context: Context) -> Scalar | Power:
    found = positions(node, array, subscripts, context)
    refuse_counting_back(subscripts, array)
    for position, extent in zip(found, array.shape, strict=True):
        context.sight(position, Sighting(extent, node))
    return array.element(found)


def read_padded(node: ast.expr, padded: Padded, subscripts: Subscripts, context: Context) -> Scalar:
    found = positions(node, padded.array, subscripts, context)
    tests = []
    for position, extent in zip(found, padded.array.shape, strict=True):
        context.sight(position, Sighting(extent, node, is_weak=not context.is_group(extent)))  # a group has no padding
        if not (context.is_group(extent) or (isinstance(position, Index) and position.extent is extent)):
            tests += [Const(0) <= position, position < extent]
    inside, element = all_of(tests), padded.array.load(found)
    if inside is TRUE:  # the fill still decides the type
        numerators, denominator = fractions.align([element, padded.fill])
        numerator = convert(numerators[0], max(each.type for each in numerators))
        return fractions.over(numerator, denominator, lambda: convert(fractions.inexact(element), Type.FLOAT))
    return fractions.choose(inside, element, padded.fill)


def read_item(node: ast.expr, items: Items, subscripts: Subscripts, context: Context) -> Value:
    count = len(items.values)
    position = subscripts[0][1] if len(subscripts) == 1 else None
    position = position.exact if isinstance(position, Power) else position
    if isinstance(position, Expr) and position.type != Type.FLOAT:
        known = constant(position)
        if known is not None and -count <= known.value < count:
            return items.values[int(known.value)]
        numbers = [value for value in items.values if isinstance(value, Scalar | Power)]
        if isinstance(position, Index) and len(numbers) == count > 0:
            context.sight(position, Sighting(Const(count), node))
            extent = position.extent
            if position in context.sightings or (isinstance(extent, Const) and extent.value <= count):
                context.spend(count, node)
                result = numbers[-1]
                for number in reversed(range(count - 1)):
                    result = call("select", eq(position, number), numbers[number], result)
                return result
    hint = f"subscript it with a literal below {count}, or with an index over {count}; pass a table as an input"
    raise error_at(node, f"{source(node)} is not an item of this list of {count}", hint)
