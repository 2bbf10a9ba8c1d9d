"""Limits on sizes and params under which a formula's positions fit 32 bits."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from codegen.ir.nodes import Apply, Const, Expr, Index, Load, Symbol, Type, args_of
from codegen.ir.op import Op, expressions_of, positions_of, written_out
from codegen.ir.polynomial import polynomial
from codegen.ir.ranges import interval
from codegen.ir.simplify import simplify
from codegen.ir.walk import bind_symbols, find, loads_in, postorder, reductions_in, rewrite

NARROW_SIZE = 2**30  # leaves room in 32 bits for a tile's overhang and for the sum of two indices
SMALL_PARAM = 2**8  # of a stride, a dilation or a padding that is not static
_SMALL_SIZES = (2**14, 2**10)  # for a product of two sizes, and for one of three


def limited(node: Expr, limits: Mapping[str, int]) -> Expr:
    """A size, or a param that has a limit, with the bounds that it has in a narrow variant."""
    if not isinstance(node, Symbol) or node.type != Type.INT or (node.least < 0 and node.name not in limits):
        return node
    limit = limits.get(node.name, NARROW_SIZE)
    return replace(node, least=max(node.least, -limit), most=min(node.most, limit))


@lru_cache(maxsize=256)
def window_limits(op: Op, static: tuple[tuple[str, int], ...]) -> dict[str, int]:
    """Under these, a subscript such as `position * stride + tap - padding` is narrow too."""
    limits: list[tuple[str, int]] = []
    extents = set(find(Symbol, *(extent for tensor in op.tensors.values() for extent in tensor.shape)))
    subscripts = {each for load in find(Load, *expressions_of(op.definitions)) for each in load.subscripts}
    for subscript in (bind_symbols(each, dict(static)) for each in subscripts if isinstance(each, Apply)):
        for factors, scale in polynomial(simplify(subscript)).terms.items():
            params = [each.name for each in factors if isinstance(each, Symbol) and each not in extents]
            sizes = [size for each in factors if isinstance(each, Index) and isinstance(size := each.extent, Symbol)]
            limits += [(name, SMALL_PARAM) for name in params]
            if abs(scale) > 1 or params:
                limits += [(size.name, NARROW_SIZE // (abs(scale) * SMALL_PARAM ** len(params))) for size in sizes]
    return {name: min(most for each, most in limits if each == name) for name, _ in sorted(limits)}


@lru_cache(maxsize=256)
def position_limits(op: Op, static: tuple[tuple[str, int], ...]) -> list[list[dict[str, int]]]:
    """For each position that may need 64 bits, as `o * H // OH` does: limits under which it does not, loosest first."""

    def is_narrow(position: Expr, limits: Mapping[str, int]) -> bool:
        known = rewrite(bind_symbols(position, dict(static)), lambda node: limited(node, limits))
        return interval(simplify(known)).within(-NARROW_SIZE * 1.5, NARROW_SIZE * 1.5)

    temporaries = positions_of(op.definitions)
    roots = [written_out(root, temporaries) for root in expressions_of(op.definitions)]
    extents = {index.extent for index in find(Index, *roots)}
    known, found = window_limits(op, static), []
    for node in find(Apply, *roots):
        is_position = node.type == Type.INT and (node.free or node in extents) and not loads_in(node)
        if is_position and _is_dear_when_wide(node) and not reductions_in(node) and not is_narrow(node, known):
            names = sorted({each.name for each in find(Symbol, node)} - dict(static).keys())
            choices = [dict.fromkeys(names, most) for most in _SMALL_SIZES]
            found.append([each for each in choices if is_narrow(node, each)])
    return found


def _is_dear_when_wide(position: Expr) -> bool:
    products = (
        args_of(node, "mul") or args_of(node, "floordiv") or args_of(node, "mod") for node in postorder(position)
    )
    return any(args and not any(isinstance(arg, Const) for arg in args) for args in products)
