"""Making two axes of one whose members share rows in groups, where that gives a sum its second side.

In `sum(q[h, d] * k[h // G, j, d] for d)`, both factors have `h`. With `h` as a group and a member, `k` lacks the
member, and so the sums are pairs of a member and a `j`.
"""

from dataclasses import replace

from codegen.algebra.pairs import sides_of
from codegen.ir.nodes import Apply, Expr, Index, Load, Reduce, args_of, ceildiv, maximum
from codegen.ir.op import Definition, Op
from codegen.ir.reductions import names_in
from codegen.ir.simplify import simplify
from codegen.ir.walk import Names, find, fresh, loads_in, rewrite, substitute
from codegen.ir.walk import replace as replace_nodes


def with_groups_apart(op: Op) -> Op:
    """For a lifted op. What reads such a sum along that axis gets the two axes too. Every name keeps its value."""
    names, definitions = Names(names_in(op)), list[Definition]()
    apart: dict[str, tuple[str, int, Expr]] = {}  # a tensor's form with two axes, their place, and a group's size
    for each in op.definitions:
        reads = [(load, *apart[load.tensor][1:]) for load in loads_in(each.value) if load.tensor in apart]
        options = [(load.subscripts[at], size) for load, at, size in reads] or _groups_in(each)
        index, size = options[0] if options else (None, None)
        # Members share a tile. Under filters of their own, one's NaN could reach the others.
        is_apart = each.scatters or any(index in node.where.free for node in find(Reduce, each.value))
        if isinstance(index, Index) and size is not None and index in each.indices and not is_apart:
            grouped = _apart(each, index, size, apart)
            if reads or sides_of(grouped.value):
                grouped, at = replace(grouped, name=names.take(f"{each.name}_grouped")), each.indices.index(index)
                apart[each.name] = grouped.name, at, size
                digits = dict(zip(grouped.indices[at:], (index // size, index % size), strict=False))
                definitions.append(grouped)
                each = replace(each, value=substitute(grouped.element, digits))
        definitions.append(each)
    return replace(op, definitions=tuple(definitions))


def _groups_in(definition: Definition) -> list[tuple[Expr, Expr]]:
    """If it is a sum without two sides: each index that it divides by a size, and that size."""
    root = definition.value
    divisions = [args_of(node, "floordiv") for node in find(Apply, root) if isinstance(root, Reduce)]
    return [] if sides_of(root) else [(args[0], args[1]) for args in divisions if args and args[1].on_host]


def _apart(definition: Definition, index: Index, size: Expr, apart: dict[str, tuple[str, int, Expr]]) -> Definition:
    taken = {each.name for each in find(Index, definition.value, *definition.indices)}
    count = simplify(ceildiv(index.extent, maximum(size, 1)))
    group, member = Index(fresh("group", taken), count), Index(fresh("member", taken), simplify(maximum(size, 0)))

    def read_apart(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.tensor not in apart:
            return node
        name, at, its_size = apart[node.tensor]
        subscripts = *node.subscripts[:at], group, member, *node.subscripts[at + 1 :]
        return Load(name, subscripts, node.type) if (node.subscripts[at], its_size) == (index, size) else node

    value = replace_nodes(rewrite(definition.value, read_apart), {index // size: group})
    at = definition.indices.index(index)
    indices = *definition.indices[:at], group, member, *definition.indices[at + 1 :]
    return replace(definition, indices=indices, value=substitute(value, {index: group * size + member}))
