"""How CUDA writes each function and type."""

from codegen.backends.c_like import BITS, OPERATORS, SIGN
from codegen.backends.spelling import ATOM, Form, call, infix
from codegen.ir.casts import ROUNDINGS

C_TYPES = {
    "float32": "float",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float64": "double",
    "int32": "int",
    "int64": "long long",
    "int16": "short",
    "int8": "signed char",
    "uint8": "unsigned char",
    "bool": "bool",
    "float8_e4m3fn": "Float8<4>",
    "float8_e5m2": "Float8<5>",
    "wide": "real",
    "axes": "Axes",
    "index": "Index",
}

_UNARY = "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p floor ceil"
_UNARY += " sinh cosh tanh erf erfc erfinv sin cos tan asin acos atan"

# Each function's name in the C library, and its arity. In float32 the name takes the suffix f.
MATH = {
    **{name: (name, 1) for name in _UNARY.split()},
    "abs": ("fabs", 1),
    "round": ("rint", 1),
    "atan2": ("atan2", 2),
    "pow": ("pow", 2),
    "maybe_rough_exp2": ("exp2", 1),
    "maybe_rough_tanh": ("tanh", 1),
}

FORMS = {
    **OPERATORS,
    "exact_mul": call("exact_product", 2),
    "fast_div": call("fast_divide", 2),
    "sparse_div": call("sparse_divide", 2),
    "shared_div": call("shared_divide", 2),
    "param_pow": call("param_power", 2),
    "ratio": call("ratio", 2),
    "floordiv": call("float_floor_divide", 2),
    "mod": call("float_modulo", 2),
    "float": Form("{real}({0})"),
    "int": call("to_integer"),
    "small_int": call("to_small_integer"),
    "min": call("minimum", 2),
    "max": call("maximum", 2),
    **{name: call(name) for name in ("rough_exp", "rough_exp2", "rough_tanh", "rough_erfc")},
    **{name: call(name) for name in ("log1p_unit", "rough_log1p_unit")},
    **{name: call(f"rounded_to<{C_TYPES[dtype]}>") for name, dtype in ROUNDINGS.items()},
    "random": Form("{real}(random_unit({0}, {1}, {2}))"),
    "reseed": call("reseed", 3),
    "in_tile": Form("{0}.at({1}, {2})"),
    "to_fill": Form("{0}.to_fill({1}, {2})"),
    "left": call("tiles.left", 2),
    "total": call("tiles.total", 3),
    "right": call("tiles.right", 2),
    "divisor": Form("{{{0}, {1}}}"),
    "maybe_rough_exp": Form("maybe_rough_exp<Float>({0})"),
    "maybe_rough_erfc": Form("maybe_rough_erfc<Float>({0})"),
    "maybe_rough_log1p_unit": Form("maybe_rough_log1p_unit<Float>({0})"),
    **dict.fromkeys(("ordinal", "short_ordinal"), call("ordinal")),
    "lowest": Form("lowest<{real}>()"),
    "greatest_index": Form("greatest<Index>()"),
    "least_index": Form("~greatest<Index>()", SIGN),
    "lane": call("lane_of", 3),
    "unit_stride": Form("unit_stride<VECTOR>({0})"),
    "find": Form("find<Index>({0}, {1}, {2})"),
    "find_in_run": Form("(VECTOR > 1 ? {0} : find<Index>({0}, {1}, {2}))"),
}

# Where the arguments are integers or bools.
INTEGER_FORMS = {
    "abs": Form("maximum({0}, -{0})", ATOM, (ATOM,)),
    "floordiv": call("floor_divide", 2),
    "mod": call("floor_modulo", 2),
    "widen": Form("static_cast<long long>({0})"),
    "int": Form("int({0})"),
    **{
        f"wrapping_{name}": Form(f"static_cast<long long>(static_cast<unsigned long long>({{0}}) {sign} ({{1}}))")
        for name, sign in (("add", "+"), ("sub", "-"), ("mul", "*"))
    },
}

# Unlike `?:`, `&&` and `||`, these compute all of their operands.
EAGER_FORMS = {"select": call("choose", 3), "and": infix("&", BITS, SIGN), "or": infix("|", BITS, SIGN)}

COMBINERS = {"add": "Sum", "mul": "Product", "max": "Maximum", "min": "Minimum"}

KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq blockDim blockIdx gridDim threadIdx warpSize tiles real Half
    Float Index VECTOR main std assert
    errno i386 linux unix stdin stdout stderr offsetof major minor BUFSIZ DOMAIN EOF HUGE HUGE_VAL INFINITY NAN NULL
    OVERFLOW UNDERFLOW BIG_ENDIAN LITTLE_ENDIAN BYTE_ORDER CHAR_BIT INT_MAX INT_MIN RAND_MAX M_E M_PI M_LN2 NZERO
    MAXFLOAT
""".split()  # noqa: SIM905


def boolean(value: bool) -> str:
    return "true" if value else "false"
