"""The type in which a product's factors are multiplied."""

from collections.abc import Collection, Sequence

from codegen.ir import facts
from codegen.ir.dtypes import FLOAT8S, HALVES
from codegen.ir.nodes import Apply, Const, Expr, Index, Load, Type, args_of, eq, select
from codegen.ir.ranges import interval
from codegen.ir.walk import postorder, tensors_read
from codegen.schedule.analysis.sources import rounded_to, sources_of
from codegen.schedule.late import both, either, equal
from codegen.schedule.memory import Memory, Operands

_PICKING = ("select", "neg", "abs", "relu", "min", "max")


def operands_of(factors: Collection[Expr], memory: Memory, others_fit: bool = True) -> Operands:
    """The type in which to multiply: the 16-bit type that the factors are made from, or else float32.

    A computed factor may not fit in float16, and then takes TF32, which has the same precision and float32's range.
    `others_fit` says whether the factors that have no say in the type would fit.
    """
    variant, is_allowed = memory.variant, memory.op.precision == "tf32"
    stored = [memory.buffers.get(each.tensor) for each in factors if isinstance(each, Load)]
    if len(factors) == 2 and (settled := [each.operands for each in stored if each and each.operands]):
        return settled[0]
    if all(_is_a_byte(each, memory) for each in factors):
        return Operands("float16", is_allowed, exact=True) if others_fit else Operands("float32", True)
    given = [name for name in variant.dtypes if not memory.op.tensors[name].saved]
    tensors, casts = sources_of(factors, memory)
    known = casts | {each for name in tensors if (each := variant.dtypes[name])}
    is_mixed = len(known) > 1 or not known <= set(HALVES)
    if is_mixed or not (tensors or casts) or not _has_only_small_integers(factors, given, memory):
        return Operands("float32", is_allowed)
    fits = others_fit and all(_fits_in_float16(each, given) for each in factors)
    if not (variant.is_late and tensors):
        return Operands(known.pop(), is_allowed) if fits or known != {"float16"} else Operands("float32", True)
    first, *others = sorted(tensors, key=lambda name: name in variant.optional)
    dtype = facts.dtype(first)
    alike = [
        either(name in variant.optional and ~facts.present(name), equal(facts.dtype(name), dtype)) for name in others
    ]
    alike += [equal(dtype, facts.named_dtype(name)) for name in casts]
    is_half = equal(facts.item_size(first), 2) if fits else equal(dtype, facts.named_dtype("bfloat16"))
    is_widened = not fits and both(equal(dtype, facts.named_dtype("float16")), *alike)
    return Operands(select(both(is_half, *alike), dtype, facts.named_dtype("float32")), either(is_allowed, is_widened))


def common_operands(found: Sequence[Operands]) -> Operands:
    """One type for two products that share a kernel."""
    first, last = found[0], found[-1]
    if first == last:
        return first
    mine, theirs = (facts.named_dtype(each) if isinstance(each, str) else each for each in (first.dtype, last.dtype))
    if isinstance(first.dtype, str) and isinstance(last.dtype, str):
        return Operands(first.dtype if mine is theirs else "float32", both(first.tf32, last.tf32))
    return Operands(select(eq(mine, theirs), mine, facts.named_dtype("float32")), both(first.tf32, last.tf32))


def _fits_in_float16(value: Expr, given: Collection[str]) -> bool:
    """Whether the value fits if the tensors are float16: it is an element, a small integer or a rounded value."""
    match value:
        case Load():
            return value.tensor in given
        case Const():
            return value.value == 0 or 2**-14 <= abs(value.value) <= 2**15
        case Apply(function="mul", args=(a, b)) if _is_sign(a) or _is_sign(b):
            return _fits_in_float16(b if _is_sign(a) else a, given)
        case Apply(function=function) if function in _PICKING:
            return all(_fits_in_float16(each, given) for each in value.args if each.type == Type.FLOAT)
        case Apply(function="float", args=(whole,)):
            return whole.type == Type.BOOL or interval(whole).within(-256, 256) or isinstance(whole, Load)
    return any(args_of(value, f"to_{dtype}") for dtype in ("float16", *FLOAT8S))


def _is_a_byte(value: Expr, memory: Memory) -> bool:
    """Whether the value is a float8, a small integer or a choice of such, which either 16-bit type holds exactly."""
    match value:
        case Load():
            return memory.dtype(value) in (*FLOAT8S, "int8", "uint8")
        case Const():
            return value.value in range(-256, 257)
        case Apply(function="float", args=(whole,)):
            return interval(whole).within(-256, 256) or _is_a_byte(whole, memory)
        case Apply(function=function) if function in _PICKING:
            return all(_is_a_byte(each, memory) for each in value.args if each.type != Type.BOOL)
    return any(args_of(value, f"to_{dtype}") for dtype in FLOAT8S)


def _is_sign(value: Expr) -> bool:
    """Whether the value is always -1, 0 or 1."""
    if arms := args_of(value, "select")[1:]:
        return all(map(_is_sign, arms))
    is_truth = any(each.type == Type.BOOL for each in args_of(value, "float"))
    return value.value in (-1, 0, 1) if isinstance(value, Const) else is_truth or bool(args_of(value, "sign"))


def _has_only_small_integers(factors: Collection[Expr], given: Collection[str], memory: Memory) -> bool:
    """Whether every integer that the factors read has one byte, so that 16 bits hold it."""
    parts = _multiplied(*factors)
    large = [args[0] for node in parts if (args := args_of(node, "float")) and not interval(args[0]).within(-256, 256)]
    # A count that only divides, as that of a maximum's ties does, makes nothing larger.
    divisors = {args[1] for node in parts if (args := args_of(node, "div"))}
    scaling = {child for node in parts for child in node.children[: 1 if args_of(node, "div") else None]} | {*factors}
    counts = {args[0] for node in divisors - scaling if (args := args_of(node, "float"))}
    large = [each for each in large if each not in counts or not tensors_read(each).isdisjoint(given)]
    reads = [node for node in _multiplied(*large) if isinstance(node, Load) and node.type == Type.INT]
    return set(map(memory.dtype, reads)) <= {"int8", "uint8"}


def _multiplied(*values: Expr) -> list[Expr]:
    """The values' nodes, without those of subscripts and conditions, and what lies behind a cast."""

    def is_open(node: Expr) -> bool:
        return not isinstance(node, Load | Index) and node.type != Type.BOOL and rounded_to(node) is None

    return [node for node in postorder(*values, enter=is_open) if node.type != Type.BOOL]
