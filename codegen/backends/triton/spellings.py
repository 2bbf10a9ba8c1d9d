"""How Triton writes each function."""

from codegen.backends.spelling import ATOM, Form, call, infix
from codegen.ir.casts import ROUNDINGS
from codegen.ir.dtypes import FLOAT8S

COMPARE, OR, AND, SHIFT, SUM, PRODUCT, SIGN = range(1, 8)

_LIBDEVICE = "exp exp2 expm1 log log2 log10 log1p rsqrt sinh cosh tanh erf erfc erfinv sin cos tan asin acos atan"

FORMS = {
    **{name: call(f"libdevice.{name}") for name in _LIBDEVICE.split()},
    "atan2": call("libdevice.atan2", 2),
    "pow": call("libdevice.pow", 2),
    "add": infix("+", SUM),
    "sub": infix("-", SUM),
    "mul": infix("*", PRODUCT),
    "exact_mul": infix("*", PRODUCT),  # the kernel is compiled without fused multiply-adds
    "div": call("divide", 2),
    "fast_div": infix("/", PRODUCT),
    "sparse_div": call("sparse_divide", 2),
    "shared_div": call("shared_divide", 2),
    "param_pow": call("param_power", 2),
    "ratio": call("ratio", 2),
    "floordiv": call("float_floor_divide", 2),
    "mod": call("float_modulo", 2),
    "neg": Form("-{0}", SIGN, (ATOM,)),
    "lt": infix("<", COMPARE, SUM),
    "le": infix("<=", COMPARE, SUM),
    "gt": infix(">", COMPARE, SUM),
    "ge": infix(">=", COMPARE, SUM),
    "eq": infix("==", COMPARE, SUM),
    "ne": infix("!=", COMPARE, SUM),
    "and": infix("&", AND, AND),
    "or": infix("|", OR, SHIFT),
    "not": Form("~{0}", SIGN, (ATOM,)),
    "select": call("tl.where", 3),
    "float": Form("{0}.to({real})", ATOM, (ATOM,)),
    "int": call("truncate"),
    "small_int": call("truncate_small"),
    "abs": call("tl.abs"),
    "min": call("minimum", 2),
    "max": call("maximum", 2),
    "floor": call("tl.floor"),
    "ceil": call("tl.ceil"),
    "round": call("libdevice.nearbyint"),
    "sqrt": call("square_root"),
    "rough_exp": Form("tl.exp2({0} * 1.442695)", ATOM, (PRODUCT,)),
    "rough_exp2": call("tl.exp2"),
    "rough_tanh": call("rough_tanh"),
    "rough_erfc": call("rough_erfc"),
    "log1p_unit": call("log1p_unit"),
    "rough_log1p_unit": call("rough_log1p_unit"),
    **{
        name: Form(f"tl.cast({{0}}, tl.{dtype}).to({{real}})")
        for name, dtype in ROUNDINGS.items()
        if dtype not in FLOAT8S
    },
    **{f"to_{dtype}": Form(f"from_{dtype}({dtype}_bits(tl.cast({{0}}, {{real}}))).to({{real}})") for dtype in FLOAT8S},
    "random": Form("random_unit({0}, {1}, {2}).to({real})"),
    "reseed": call("reseed", 3),
    "item_of": Form("{0}[{1}]"),
    "scan_affine": call("scan_affine", 4),
    "repeated": call("repeated", 2),
    **dict.fromkeys(("ordinal", "short_ordinal"), call("ordinal")),
    "lowest": Form("lowest({real})"),
}

# Beside a tile, these give a literal that tile's type. They equal the forms above, and are told apart by identity.
PROMOTING = {"select": call("tl.where", 3), "min": call("minimum", 2), "max": call("maximum", 2)}

# Where the arguments are integers or bools.
INTEGER_FORMS = {
    "abs": call("magnitude"),
    "min": call("tl.minimum", 2),
    "max": call("tl.maximum", 2),
    "floordiv": call("floor_divide", 2),
    "mod": call("floor_modulo", 2),
    "cdiv": call("tl.cdiv", 2),
    "quotient": infix("//", PRODUCT),
    "remainder": infix("%", PRODUCT),
    "shift": infix(">>", SHIFT, SIGN),
    "low_bits": infix("&", AND, SIGN),
    "bit_and": infix("&", AND, SIGN),
    "bit_or": infix("|", OR, SIGN),
    "bit_xor": infix("^", OR, SIGN),
    "shift_left": infix("<<", SHIFT, SIGN),
    "shift_right": infix(">>", SHIFT, SIGN),
    "widen": Form("tl.cast({0}, tl.int64)"),
    "int": Form("{0}.to(tl.int32)", ATOM, (ATOM,)),
}
