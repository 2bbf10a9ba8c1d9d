"""Finds the sums that tensor cores may compute, whose operands are then rounded before they are multiplied."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

from codegen.ir.dtypes import DTYPES, SHORT_FLOATS
from codegen.ir.facts import tensor_of_code
from codegen.ir.nodes import Const, Expr, Index, Load, Reduce, Symbol, Type, args_of
from codegen.ir.op import Op, Scatter, expressions_of, integers_of, written_out
from codegen.ir.reductions import distance_in
from codegen.ir.walk import find, loads_in, operands, postorder, product


def _factors(expr: Expr) -> list[Expr]:
    """The factors of a product, looking through signs and masks, which round nothing."""
    if args := args_of(expr, "mul") or args_of(expr, "neg"):
        return [factor for arg in args for factor in _factors(arg)]
    if args := args_of(expr, "div"):
        return [*_factors(args[0]), 1 / args[1]]
    if (args := args_of(expr, "select")) and any(isinstance(arg, Const) for arg in args[1:]):
        return _factors(args[2] if isinstance(args[1], Const) else args[1])
    return [expr]


def is_group_number(node: Expr) -> bool:
    """Whether it is `index // size`."""
    args = args_of(node, "floordiv")
    return bool(args) and isinstance(args[0], Index)


def _axes(factor: Expr, summed: tuple[Index, ...]) -> set[Index]:
    """The factor's indices, but for one that only picks a matrix, as `o` does in `o // OG` and in `kind[o]`."""

    def picks(node: Expr) -> bool:
        # A row may make several choices, if each is of a matrix that has another of the summed indices.
        is_of_matrices = node.free.isdisjoint(summed) or not (factor.free - node.free).isdisjoint(summed)
        return (isinstance(node, Load) and node.type == Type.INT and is_of_matrices) or is_group_number(node)

    return {node for node in postorder(factor, enter=lambda node: not picks(node)) if isinstance(node, Index)}


def _masked(node: Reduce) -> list[Expr]:
    """The factors with a mask on the summed indices. It gives them its axes, whatever is under it."""
    selects = (each for each in operands(node.body, "mul") if args_of(each, "select"))
    return [each for each in selects if not each.children[0].free.isdisjoint(node.indices)]


def _operands(node: Reduce) -> list[Expr]:
    under_masks = {factor for each in _masked(node) for factor in _factors(each) if loads_in(factor)}
    return [each for each in _factors(node.body) if each in under_masks or not each.free.isdisjoint(node.indices)]


def _splits(node: Reduce) -> bool:
    """Whether its factors fall into two groups, each missing an output axis that the other has."""
    factors = _operands(node)
    own, masks = ([set(each.free) for each in group] for group in (factors, _masked(node)))
    for axes in (own, own + masks, [_axes(factor, node.indices) for factor in factors]):
        pairs = itertools.combinations(node.free & set().union(*axes), 2)
        if any(not any(each.issuperset(pair) for each in axes) for pair in pairs):
            return True
    return False


def _terms(node: Reduce) -> list[Reduce]:
    """The products that it is the sum of, once its brackets are open. A factor may have a row for each distance."""
    factors = _factors(node.body)
    if _splits(node):
        return [node]
    for at, bracket in enumerate(factors):
        parts = args_of(bracket, "add") or args_of(bracket, "sub")
        terms = [_terms(replace(node, body=product([*factors[:at], part, *factors[at + 1 :]]))) for part in parts]
        if terms and all(terms):
            return [each for own in terms for each in own]
    return [node] * (distance_in(node) is not None)


def matrix_products(op: Op) -> list[Reduce]:
    sums = [each for each in find(Reduce, *expressions_of(op.definitions)) if each.kind in ("sum", "mean")]
    integers = integers_of(op.definitions)

    def is_product(node: Reduce) -> bool:
        """Through integer temporaries too, which may hide the number of a group."""
        return bool(_terms(node) or _terms(replace(node, body=written_out(node.body, integers))))

    return [node for node in sums if node.type == Type.FLOAT and is_product(node)]


def scattered_product(op: Op, scatter: Scatter) -> Reduce | None:
    """If it adds outer products to matrices that data chooses, the product that each of those gets."""
    if not (scatter.value.type == Type.FLOAT and any(map(loads_in, scatter.subscripts))):
        return None
    integers = integers_of(op.definitions)
    places = (written_out(at, integers) for at in scatter.subscripts)
    moving = set(postorder(*places, enter=lambda node: not is_group_number(node)))
    for kept in (scatter.subscripts, moving):
        rows = tuple(index for index in scatter.indices if index not in kept)
        if rows and _splits(node := Reduce("sum", rows, scatter.value)):
            return node
    return None


def rows_multiplied(op: Op, node: Reduce) -> list[Expr]:
    """What decides the type of a product's factors. Pairwise weights take that of the rows that they weigh."""
    weights = [load for load in loads_in(node) if load.tensor in op.pairwise and len(load.free) > 1]
    axes = {index for load in weights for index in load.free}
    return [factor for factor in _operands(node) if not factor.free <= axes] if axes else [node]


def squares_weighed(op: Op, node: Expr) -> Expr | None:
    """For a sum of pairwise weights times rows: the sum of those rows' squares."""
    if not isinstance(node, Reduce) or (rows := rows_multiplied(op, node)) in ([], [node]):
        return None
    return replace(node, body=product([*rows, *rows]))


def has_computed_operand(op: Op, node: Reduce) -> bool:
    """False if the product has just two factors and both are inputs, which their own type holds exactly."""
    definitions = {definition.name: definition for definition in op.definitions}

    def is_input(expr: Expr) -> bool:
        if not isinstance(expr, Load) or expr.tensor not in definitions:
            return isinstance(expr, Load)
        first, *others = _factors(definitions[expr.tensor].value)
        return not (others or definitions[expr.tensor].scatters or definitions[expr.tensor].loops) and is_input(first)

    return any(len(each) > 2 or not all(map(is_input, each)) for each in map(_operands, _terms(node) or [node]))


def types_behind(op: Op, node: Reduce, dtypes: Mapping[str, str], stop_at_casts: bool) -> set[str]:
    """The dtypes of the float inputs that a product's factors are computed from, or of the casts on the way.

    An upstream gradient counts only where it is a factor itself.
    """
    definitions, rows = {each.name: each for each in op.definitions}, rows_multiplied(op, node)
    direct = {each.tensor for each in _operands(node) if isinstance(each, Load)}
    pending, seen, found = list(rows), set[Expr](), set[str]()
    while pending:
        if (each := pending.pop()) in seen or each.type != Type.FLOAT:
            continue
        seen.add(each)
        if stop_at_casts and (short := _short_cast(each, dtypes)):
            found.add(short)
        elif not isinstance(each, Load):
            pending += each.children
        elif source := definitions.get(each.tensor):
            pending += [source.value, *(scatter.value for scatter in source.scatters)]
        elif each.tensor in dtypes and (each.tensor in direct or not op.tensors[each.tensor].upstream):
            found.add(dtypes[each.tensor])
    return found


def _short_cast(node: Expr, dtypes: Mapping[str, str]) -> str | None:
    code, _ = args_of(node, "cast") or (None, None)
    if isinstance(code, Symbol):
        dtype = dtypes.get(str(tensor_of_code(code)))
    else:
        dtype = DTYPES[int(code.value)] if isinstance(code, Const) else None
    return dtype if dtype in SHORT_FLOATS else None
