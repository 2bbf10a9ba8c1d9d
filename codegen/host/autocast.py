"""Which inputs take PyTorch's autocast type. The formula alone decides, so every call and every target agrees."""

from codegen.ir.dtypes import model_of
from codegen.ir.nodes import Expr, Index, Reduce, args_of
from codegen.ir.op import Op, Tensor, expressions_of
from codegen.ir.reductions import is_real_reduction
from codegen.ir.spec import Spec
from codegen.ir.walk import find, fresh, rewrite
from codegen.schedule.analysis.contraction import factors_of
from codegen.schedule.inlining.stages import stages_of
from codegen.schedule.variant import general_variant


def autocast_inputs(spec: Spec) -> tuple[str, ...]:
    """The `float` inputs of an op with a matrix product. As in PyTorch, an op in place runs as given."""
    op = spec.op({})
    alternatives = [spec.op({name: option}) for name, options in spec.choices.items() for option in options[1:]]
    if op.inplace or not any(map(_has_product, [op, *alternatives])):
        return ()
    return tuple(tensor.name for tensor in op.inputs if _is_free_float(op, tensor))


def widening_inputs(spec: Spec) -> tuple[str, ...]:
    """Where `autocast` widens the `float` outputs, the inputs whose dtype they would otherwise take."""
    op = spec.op({})
    return tuple(tensor.name for tensor in op.inputs if tensor.dtype == "float" and spec.autocast and not op.inplace)


def _is_free_float(op: Op, tensor: Tensor) -> bool:
    if model_of(tensor.dtype):
        return _is_free_float(op, op.tensors[model_of(tensor.dtype)])
    return tensor.dtype == "float"


def _has_product(op: Op) -> bool:
    reductions = find(Reduce, *expressions_of(op.definitions))
    if not any(len(node.free) > 1 and is_real_reduction(node) for node in reductions):
        return False  # which spares most ops the inlining below
    definitions = stages_of(op, general_variant(op)).definitions
    sums = [_within_groups(node) for node in find(Reduce, *expressions_of(definitions))]
    return any(factors_of(node, [*node.free]) for node in sums)


def _within_groups(node: Reduce) -> Expr:
    """The sum with each `index // size` as a new index, so that a grouped product is seen as a product too."""
    taken = {index.name for index in find(Index, node)}

    def group(part: Expr) -> Expr:
        match args_of(part, "floordiv"):
            case (Index() as index, size) if index in node.free and size.on_host:
                return Index(fresh(f"{index.name}_group", taken), index.extent)
        return part

    return rewrite(node, group)
