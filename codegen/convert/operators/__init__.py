"""The table from PyTorch's operators to formulas. It is the one part of the package that knows ops by name."""

from codegen.convert.operators import creation, indexing, losses, normalising, pointwise, products, reductions, windows

__all__ = ["creation", "indexing", "losses", "normalising", "pointwise", "products", "reductions", "windows"]
