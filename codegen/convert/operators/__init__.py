"""The table from PyTorch's operators to formulas. It is the one part of the package that knows ops by name."""

from codegen.convert.operators import (  # noqa: F401 (importing a module lists its rules)
    bags,
    creation,
    indexing,
    losses,
    normalising,
    ordering,
    pointwise,
    products,
    reductions,
    windows,
)
