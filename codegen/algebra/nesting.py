"""Preparing products: a sum over a network of tensors, as `a[m, i] * b[i, j] * c[j, n]`, becomes one after another."""

from dataclasses import replace
from itertools import combinations

from codegen.ir.nodes import TRUE, Expr, Reduce, Type, convert, select
from codegen.ir.op import Op
from codegen.ir.reductions import is_product, is_tiny, multiplies_matrices
from codegen.ir.walk import all_of, conjuncts, loads_in, operands, product, reductions_in, rewrite


def with_nested_sums(op: Op) -> Op:
    def change(expr: Expr) -> Expr:
        return rewrite(expr, lambda node: _with_results_masked(_nested(node)))

    nested = tuple(each if each.loops else each.map(change) for each in op.definitions)
    return op if nested == op.definitions else replace(op, definitions=nested)


def _with_results_masked(node: Expr) -> Expr:
    """A product makes its filter zeros in a factor. Where that rules out a whole result, no NaN may meet them."""
    if not is_product(node) or node.default is not None:
        return node
    tests = [test for test in conjuncts(node.where) if test.free and test.free.isdisjoint(node.indices)]
    positional = [test for test in tests if not loads_in(test)]
    return select(all_of(positional), node, convert(0, node.type)) if positional else node


def _nested(node: Expr) -> Expr:
    """A rewrite that takes out the product with the smallest result first, and then goes on with the rest."""
    if not (isinstance(node, Reduce) and node.kind == "sum" and node.type == Type.FLOAT and node.where is TRUE):
        return node
    factors = operands(node.body, "mul")
    is_plain = all(index.extent.on_host and not is_tiny(index) for index in node.indices) and not node.in_order
    if len(factors) < 3 or not is_plain or node.default is not None:
        return node
    reads = [each.free for factor in factors for each in ([factor] if reductions_in(factor) else loads_in(factor))]
    if any(all(each <= a or each <= b for each in reads) for a, b in combinations(reads, 2)):
        return node  # it is one product as it stands
    choices = []
    for index in node.indices:
        inside = [each for each in factors if index in each.free]
        others = [each for each in factors if index not in each.free]
        own = tuple(each for each in node.indices if all(each not in other.free for other in others))
        inner = Reduce("sum", own, product(inside))
        if others and len(own) < len(node.indices) and multiplies_matrices(inner):
            rest = tuple(each for each in node.indices if each not in own)
            choices.append((len(inner.free), Reduce("sum", rest, product([*others, inner]))))
    return _nested(min(choices, key=lambda choice: choice[0])[1]) if choices else node
