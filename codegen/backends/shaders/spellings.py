"""How both shading languages write each function. The `.wgsl` files define those that they lack or leave loose."""

from codegen.backends.c_like import COMPARE, OPERATORS, SIGN, SUM
from codegen.backends.spelling import ATOM, Form, call
from codegen.ir.bits import BITWISE
from codegen.ir.casts import ROUNDINGS
from codegen.ir.primitives import PRIMITIVES

_BUILT_IN = ("abs", "sqrt", "floor", "ceil")
_REPLACED = "exp exp2 expm1 log log2 log1p pow tanh erf erfc sin cos tan asin acos atan atan2".split()  # noqa: SIM905
_REPLACED += ["log10", "sinh", "cosh", "erfinv"]
_WIDE = "add sub mul neg abs min max lt le gt ge eq ne floordiv mod float".split()  # noqa: SIM905

FORMS = {
    **OPERATORS,
    **{name: call(name) for name in _BUILT_IN},
    **{name: call(f"float_{name}", PRIMITIVES[name].arity) for name in _REPLACED},
    "exact_mul": call("exact_product", 2),
    "fast_div": OPERATORS["div"],
    "sparse_div": OPERATORS["div"],
    "shared_div": OPERATORS["div"],
    "param_pow": call("float_pow", 2),
    "ratio": call("ratio", 2),
    "floordiv": call("float_floor_divide", 2),
    "mod": call("float_modulo", 2),
    "ne": Form(f"!({OPERATORS['eq'].text})", SIGN, (SUM, SUM)),  # some compilers make `!=` false for NaN
    "min": call("minimum", 2),
    "max": call("maximum", 2),
    "log1p_unit": call("float_log1p"),
    "int": call("to_integer"),
    "small_int": Form("narrow(to_integer({0}))"),
    **{name: call(name) for name in ROUNDINGS},
    "random": call("random_unit", 3),
    "reseed": call("reseed", 3),
    # What `words.py` makes of 64-bit integers.
    **{f"wide_{name}": call(f"wide_{name}", PRIMITIVES[name].arity) for name in _WIDE},
    "wide_quotient": call("wide_floordiv", 2),
    "wide_remainder": call("wide_mod", 2),
    "wide_shift": call("wide_shift", 2),
    "wide_low_bits": Form("({0} & {1})", ATOM, (SIGN, SIGN)),
    **{f"wide_{name}": OPERATORS[name] for name in BITWISE},
    "wide_shift_left": call("wide_shift_left", 2),
    "wide_shift_right": call("wide_shift", 2),
    "widen": call("widen"),
    "narrow": call("narrow"),
    "pair": call("pair", 2),
}

# Where the arguments are 32-bit integers or bools.
INTEGER_FORMS = {
    "ne": OPERATORS["ne"],
    "min": call("min", 2),
    "max": call("max", 2),
    "floordiv": call("floor_divide", 2),
    "mod": call("floor_modulo", 2),
}

# Where a float is compared with itself, which a compiler may take for granted.
NAN_TESTS = {"ne": call("is_nan"), "eq": Form("!is_nan({0})", SIGN)}

COMBINERS = {"add": "sum", "mul": "product", "max": "maximum", "min": "minimum"}

# `select(a < b, c > d, e)` would read as a template in WGSL, so comparisons get brackets there.
SELECT_CALL = Form("select({2}, {1}, {0})", ATOM, (0, COMPARE + 1, COMPARE + 1))
