"""How a value keeps the name that the formula gave it, through passes that rename and merge its indices."""

import zlib

from codegen.ir.nodes import ZERO, Apply, Const, Expr, Index, Load, Reduce, args_of
from codegen.ir.walk import per_node


@per_node
def structure_hash(node: Expr) -> int:
    """A hash of the expression's structure, which survives the renaming and the merging of indices."""
    if isinstance(node, Index) or node is ZERO:
        return 0
    if not node.children:
        return node.digest
    parts = node.children[len(node.indices) :] if isinstance(node, Reduce) else node.children
    head = node.function if isinstance(node, Apply) else node.tensor if isinstance(node, Load) else "reduce"
    hashes = [0 if isinstance(node, Load) and _is_regrouped(part) else structure_hash(part) for part in parts]
    return zlib.crc32(repr((head, hashes)).encode())


def _is_regrouped(subscript: Expr) -> bool:
    """Whether it only takes an index apart by a size, as `h // G` does, or puts one together."""
    match subscript:
        case Apply(function="floordiv" | "mod" | "quotient" | "remainder", args=(top, by)):
            return by.on_host and not isinstance(by, Const) and _is_regrouped(top)
        case Apply(function="add", args=(high, low)) if factors := args_of(high, "mul"):
            return any(map(_is_regrouped, factors)) and Const not in map(type, factors) and _is_regrouped(low)
    return isinstance(subscript, Index)
