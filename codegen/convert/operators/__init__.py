"""The table from PyTorch's operators to formulas. It is the one part of the package that knows ops by name."""

from codegen.convert.operators import indexing, losses, normalising, pointwise, products, reductions, windows
from codegen.convert.operators.creation import literal
from codegen.convert.operators.table import SHAPES, arguments_of, rule_for
from codegen.convert.operators.views import detach, overwritten, unseen

__all__ = [
    *("SHAPES", "arguments_of", "detach", "literal", "overwritten", "rule_for", "unseen"),
    *("indexing", "losses", "normalising", "pointwise", "products", "reductions", "windows"),
]
