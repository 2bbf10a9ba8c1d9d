"""Finding the sizes and params that decide a kernel's structure, in a spec that names no `static` ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from codegen.algebra.pairs import widths_of
from codegen.ir.nodes import Expr, Index, Load, Reduce, Symbol
from codegen.ir.op import Op, expressions_of, positions_of, written_out
from codegen.ir.polynomial import polynomial
from codegen.ir.simplify import simplify
from codegen.ir.walk import find


def structural_symbols(op: Op, folded: Op) -> frozenset[str]:
    """A window's taps and steps, its filter's shape, and the widths of pairwise values.

    These belong to a model's layers, so a program meets few values of them. A batch or a length is never among them.
    `folded` is the op as `forward_in_folds` gives it.
    """
    found = widths_of(folded) + ([] if op.static else _of_windows(op))
    derived = {size.symbol.name for size in op.derived_sizes}
    names = {symbol.name for symbol in find(Symbol, *found)}
    return frozenset(names - op.groups - op.static - derived)


def with_structure(op: Op, names: frozenset[str]) -> Op:
    return replace(op, static=op.static | names, structural=names) if names else op


def _of_windows(op: Op) -> list[Expr]:
    """Of each sliding window: the number of taps, the stride and its like, and the shape of the filter."""
    positions, found = positions_of(op.definitions), list[Expr]()
    roots = [written_out(root, positions) for root in expressions_of(op.definitions)]
    for node in find(Reduce, *roots):
        loads = find(Load, node)
        for load in loads:
            found += _of_one_access(op, load.subscripts, node.indices, loads, is_scatter=False)
    for scatter in (scatter for each in op.definitions for scatter in each.scatters):
        loads = find(Load, scatter.value)
        for subscripts in (*(load.subscripts for load in loads), scatter.subscripts):
            found += _of_one_access(op, subscripts, scatter.indices, loads, is_scatter=True)
    return found


def _of_one_access(
    op: Op, subscripts: tuple[Expr, ...], indices: Sequence[Index], loads: Sequence[Load], is_scatter: bool
) -> Iterator[Expr]:
    """`indices` and `loads` are those of the reduction or the scatter that the access is in."""
    lengths = {extent for tensor in op.outputs for extent in tensor.shape}
    shapes = {each.name: each.shape for each in op.definitions} | {each.name: each.shape for each in op.inputs}
    windows = (simplify(each) for each in subscripts if len(each.free) == 2 and not find(Load, each))
    for window in (each for each in windows if len(each.free) == 2):
        # Of its two indices, the tap is the one that a filter has, or else the one that no result has.
        filters = [load for load in loads if load.tensor in shapes and _is_a_filter(load, window, subscripts)]
        taps = [
            index
            for index in indices
            if simplify(index) in window.free and index.extent.on_host
            if any(index in load.subscripts for load in filters) or not (is_scatter or index.extent in lengths)
        ]
        if len(taps) == 1 and (filters or not _is_a_digit(simplify(taps[0]), window)):
            yield taps[0].extent
            yield from (each for each in _symbols_outside_extents(window) if each not in _sizes(op))
            yield from (extent for load in filters for extent in shapes[load.tensor])


def _is_a_filter(load: Load, window: Expr, sliding: tuple[Expr, ...]) -> bool:
    """Whether the read has one index of the window, and lacks the first axis of what the window slides over."""
    own = [at for at in load.subscripts if isinstance(at, Index) and simplify(at) in window.free]
    return (
        len(own) == 1
        and len(load.free) == len(load.subscripts)
        and (sliding[0].free.isdisjoint(load.free) or len(sliding) == 1)
    )


def _is_a_digit(index: Expr, subscript: Expr) -> bool:
    """Whether the index is the `member` of `group * size + member`, which is no tap: it may span a whole axis."""
    assert isinstance(index, Index)
    (other,) = subscript.free - {index}
    return polynomial(subscript).around(other)[0].expression() is index.extent and isinstance(index.extent, Symbol)


def _sizes(op: Op) -> set[Expr]:
    """Those that the inputs give. In `H * up`, only a param can stand beside a size."""
    shapes = [extent for tensor in op.inputs for extent in tensor.shape]
    names = {symbol.name for extent in shapes if len(symbols := find(Symbol, extent)) == 1 for symbol in symbols}
    return {symbol for symbol in find(Symbol, *expressions_of(op.definitions)) if symbol.name in names}


def _symbols_outside_extents(subscript: Expr) -> list[Symbol]:
    if isinstance(subscript, Index | Symbol):
        return [subscript] if isinstance(subscript, Symbol) else []
    return [symbol for child in subscript.children for symbol in _symbols_outside_extents(child)]
