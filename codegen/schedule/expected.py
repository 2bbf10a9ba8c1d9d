"""The variant of a generated file: kernels that are right for any call, and shaped for the one that is likely."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from codegen.ir import facts
from codegen.ir.nodes import Expr, Index, Load, Reduce, Symbol
from codegen.ir.op import Op, Tensor, expressions_of, positions_of, written_out
from codegen.ir.polynomial import polynomial
from codegen.ir.simplify import simplify
from codegen.ir.walk import find, product
from codegen.schedule.variant import Variant, general_variant, static_names

# What a constant is typically worth, by its part in the formula.
_STEP, _TAPS, _RADIX, _LENGTH = 2, 3, 16, 256


def expected_variant(forward: Op, op: Op, layout: Mapping[str, Sequence[int]]) -> Variant:
    """`op` is one of the passes of `forward`. Tensors are expected to be dense, in the layout or else row-major."""
    strides: dict[str, Expr] = {}
    for tensor in op.tensors.values():
        order = _order(forward, tensor, layout)
        for at, axis in enumerate(order):
            is_group = op.group_of(tensor.shape[axis])
            stride = facts.group_stride(tensor.name, 0) if is_group else facts.stride(tensor.name, axis)
            strides[stride.name] = product(tensor.shape[inner] for inner in order[at + 1 :])
    general = general_variant(op)
    as_arithmetic = {name: "wide" for name, t in op.tensors.items() if t.dtype == "wide" and not op.always_double}
    return replace(
        general,
        dtypes={**general.dtypes, **as_arithmetic},
        constants=_typical_values(forward, static_names(op)),
        ranks=dict.fromkeys(sorted(op.groups), 1),
        strides=strides,
        lanes=8,
        aligned=frozenset(op.tensors),
        narrow=None,
    )


def _order(forward: Op, tensor: Tensor, layout: Mapping[str, Sequence[int]]) -> Sequence[int]:
    """The axes of a tensor, outermost first, as the host lays it out: a gradient like its tensor, and so on."""
    owner = tensor.like or (tensor.name.removeprefix("d_") if tensor.upstream else tensor.name)
    models = [owner]
    if not any(each.name == owner for each in forward.inputs):
        shape = [each.name if isinstance(each, Symbol) else each for each in tensor.order_of or tensor.shape]
        others = (*forward.outputs, *forward.inputs) if tensor.saved else forward.inputs
        models += [
            t.name for t in others if [each.name if isinstance(each, Symbol) else each for each in t.shape] == shape
        ]
    return next((layout[name] for name in models if name in layout), range(len(tensor.shape)))


def _typical_values(forward: Op, names: Sequence[str]) -> dict[str, int]:
    """A likely value for each constant, from the part that it plays: a stride, a count of taps or a length."""
    temporaries = positions_of(forward.definitions)
    roots = [written_out(root, temporaries) for root in expressions_of(forward.definitions)]
    extents = [extent for tensor in forward.tensors.values() for extent in tensor.shape]
    extents += [index.extent for index in find(Index, *roots)]
    found = dict.fromkeys((each.name for each in extents if isinstance(each, Symbol)), _LENGTH)
    reduced: set[Expr] = {index for node in find(Reduce, *roots) for index in node.indices}
    scatters = [scatter for each in forward.definitions for scatter in each.scatters]
    reduced |= {simplify(index) for scatter in scatters for index in scatter.indices}
    places = [at for each in find(Load, *roots) for at in each.subscripts]
    places += [at for each in scatters for at in each.subscripts]
    for subscript in (simplify(each) for each in places if len(each.free) > 1):
        # In `position * stride + tap` the reduced index is a window's. In `group * size + member` it is a digit.
        total = polynomial(subscript)
        slopes = {total.around(atom)[0].expression() for atom in total.atoms if atom.free}
        for index in (atom for atom in total.atoms if atom in reduced):
            if isinstance(index, Index) and isinstance(index.extent, Symbol):
                found[index.extent.name] = _RADIX if index.extent in slopes else _TAPS
    derived = {check.symbol.name for check in forward.derived_sizes}
    return {name: found.get(name, _RADIX if name in derived else _STEP) for name in names}
