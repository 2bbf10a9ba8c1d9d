"""The indices that scheduling makes up. Their names say what they are, and no spec can have such a name."""

from collections.abc import Sequence

from codegen.ir.nodes import ZERO, Expr, Index, Load, Symbol
from codegen.ir.simplify import in_range
from codegen.ir.walk import operands

_PART = "part."
MERGED = "*"  # joins the names of the indices that were merged into one


def is_part(index: Index) -> bool:
    return index.name == _PART


def part_index(cluster: str, least: int = 1, most: int = 2**16) -> Index:
    """The index that numbers the programs which share a cluster's reduction."""
    return Index(_PART, Symbol(f"{cluster} parts", least=least, most=most))


def is_merged(subscript: Expr) -> bool:
    return isinstance(subscript, Index) and MERGED in subscript.name


def parts_of(index: Index) -> list[str]:
    return index.name.split(MERGED)


def range_tests(element: Load, shape: Sequence[Expr]) -> list[Expr]:
    """The tests that the element lies in its tensor.

    A merged index subscripts its inner axis and runs on past the end of it, while the outer subscript is 0.
    """
    merged = [each for each in element.subscripts if isinstance(each, Index) and is_merged(each)]
    not_empty = [factor for index in merged for factor in operands(index.extent, "mul")]
    pairs = zip(element.subscripts, shape, strict=True)
    return [
        in_range(at, extent) for at, extent in pairs if at not in merged and not (at is ZERO and extent in not_empty)
    ]
