"""How a value keeps the name that the formula gave it, through passes that rename and merge its indices."""

import zlib

from codegen.ir.nodes import ZERO, Apply, Expr, Index, Load, Reduce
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
    return zlib.crc32(repr((head, [structure_hash(child) for child in parts])).encode())
