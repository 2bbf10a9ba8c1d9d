"""Finding the sizes and params that decide a kernel's structure, in a spec that names no `static` ones."""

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
    positions, found = positions_of(op.definitions), list[Expr]()
    roots = [written_out(root, positions) for root in expressions_of(op.definitions)]
    spaces: list[tuple[tuple[Index, ...], list[Load], list[tuple[Expr, ...]]]]
    spaces = [(node.indices, find(Load, node), []) for node in find(Reduce, *roots)]
    spaces += [(s.indices, find(Load, s.value), [s.subscripts]) for each in op.definitions for s in each.scatters]
    lengths = {extent for tensor in op.outputs for extent in tensor.shape}
    for indices, loads, targets in spaces:
        for subscripts in (*(load.subscripts for load in loads), *targets):
            for subscript in (simplify(each) for each in subscripts if len(each.free) == 2 and not find(Load, each)):
                # The tap is the one of the two that a filter has, or else the one that no result has.
                filters = [
                    load for load in loads if load.tensor in op.tensors and _is_a_filter(load, subscript, subscripts)
                ]
                taps = [i for i in indices if simplify(i) in subscript.free and i.extent.on_host]
                taps = [
                    i
                    for i in taps
                    if any(i in load.subscripts for load in filters) or not (targets or i.extent in lengths)
                ]
                if len(taps) == 1 and (filters or not _is_a_digit(simplify(taps[0]), subscript)):
                    steps = [each for each in _symbols_outside_extents(subscript) if each not in _sizes(op)]
                    found += [
                        taps[0].extent,
                        *steps,
                        *(extent for load in filters for extent in op.tensors[load.tensor].shape),
                    ]
    return found


def _is_a_filter(load: Load, window: Expr, sliding: tuple[Expr, ...]) -> bool:
    """It has one index of the window, and lacks the first axis of the tensor that the window slides over."""
    own = [at for at in load.subscripts if isinstance(at, Index) and simplify(at) in window.free]
    return (
        len(own) == 1
        and len(load.free) == len(load.subscripts)
        and (sliding[0].free.isdisjoint(load.free) or len(sliding) == 1)
    )


def _is_a_digit(index: Expr, subscript: Expr) -> bool:
    """As in `group * size + member`, where the size may be anything up to a whole axis."""
    assert isinstance(index, Index)
    (other,) = subscript.free - {index}
    return polynomial(subscript).around(other)[0].expression() is index.extent and isinstance(index.extent, Symbol)


def _sizes(op: Op) -> set[Expr]:
    names = {symbol.name for tensor in op.inputs for symbol in find(Symbol, *tensor.shape)}
    return {symbol for symbol in find(Symbol, *expressions_of(op.definitions)) if symbol.name in names}


def _symbols_outside_extents(subscript: Expr) -> list[Symbol]:
    if isinstance(subscript, Index | Symbol):
        return [subscript] if isinstance(subscript, Symbol) else []
    return [symbol for child in subscript.children for symbol in _symbols_outside_extents(child)]
