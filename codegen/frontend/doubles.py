"""An op that names float64, in a cast or as an output's dtype, computes in it throughout."""

from dataclasses import replace

from codegen.ir import facts
from codegen.ir.casts import DOUBLE, SINGLE
from codegen.ir.dtypes import model_of
from codegen.ir.nodes import Apply, Const, Expr, Load, Rule, Type, args_of, eq, select
from codegen.ir.op import Definition, Op, Tensor, expressions_of, written_out
from codegen.ir.primitives import PRIMITIVES, apply
from codegen.ir.walk import postorder, rewrite


def with_declared_doubles(op: Op) -> Op:
    """Sets `always_double` on such an op, and returns any other as it is."""

    def dtype_of(tensor: Tensor) -> str:
        source = op.tensors.get(model_of(tensor.dtype))
        return dtype_of(source) if source else tensor.dtype

    casts = [args[0] for node in postorder(*expressions_of(op.all_definitions)) if (args := args_of(node, "cast"))]
    if not any(code is DOUBLE for code in casts) and all(dtype_of(each) != "float64" for each in op.outputs):
        return op
    narrow = {tensor.name: dtype_of(tensor) for tensor in op.inputs if dtype_of(tensor) != "float64"}
    copies: dict[str, Definition] = {}  # the temporaries that only copy elements, perhaps with another sign
    for each in op.definitions:
        if not (each.scatters or each.loops) and isinstance(value := _bare(written_out(each.value, copies)), Load):
            copies[each.name] = replace(each, value=value)

    def as_in_float32(node: Expr) -> Expr:
        """A number that is compared with an input's element is still rounded first, or `x == 0.1` would never hold."""
        if not (isinstance(node, Apply) and PRIMITIVES[node.function].rule == Rule.COMPARE):
            return node
        number, data = sorted(node.args, key=lambda side: not side.on_host)
        element = _bare(written_out(data, copies))
        if not (isinstance(element, Load) and element.tensor in narrow and element.type == Type.FLOAT):
            return node
        if not number.on_host or number is Const(0.0):
            return node
        rounded = apply("cast", SINGLE, number)
        if narrow[element.tensor] in ("float", "any"):
            rounded = select(eq(facts.dtype_code(element.tensor), DOUBLE), number, rounded)
        return node.with_children([rounded if side is number else side for side in node.args])

    return replace(op.map(lambda expr: rewrite(expr, as_in_float32)), always_double=True)


def _bare(value: Expr) -> Expr:
    """`value` without the `abs`, `neg` and `detach` around it, none of which rounds."""
    args = args_of(value, "abs") or args_of(value, "neg") or args_of(value, "detach")
    return _bare(args[0]) if args else value
