"""Integers are 64 bits wide by definition. They compute in 32 where their bounds prove that to be the same."""

from codegen.ir.bits import BITWISE
from codegen.ir.nodes import Apply, Const, Expr, Type, args_of, select
from codegen.ir.ranges import interval
from codegen.ir.walk import find, loads_in, per_node
from codegen.schedule.tilings.placement import is_power_of_two
from codegen.schedule.variant import NARROW_SIZE
from codegen.tiles.kernel import Var


def fits_32_bits(expr: Expr) -> bool:
    return interval(expr).within(1 - 2**31, 2**31 - 1)


def is_wide(expr: Expr) -> bool:
    """Whether a value in a kernel is held in 64 bits."""
    if expr.type != Type.INT:
        return False
    if isinstance(expr, Var):
        return expr.wide
    if isinstance(expr, Apply) and expr.function == "widen":
        return True
    adds_no_bits = isinstance(expr, Apply) and expr.function in (*BITWISE, "shift_right")
    return any(map(is_wide, expr.children)) or not (adds_no_bits or fits_32_bits(expr))


def is_cut(var: Var, value: Expr) -> bool:
    """Whether the variable is narrow though its value is computed wide, as a position from a count of tiles may be."""
    return not var.wide and is_wide(value) and any(each.wide for each in find(Var, value))


def is_field(value: Expr) -> bool:
    """Whether it masks or clamps a wide variable down to what 32 bits hold."""
    masked = args_of(value, "low_bits") or args_of(value, "bit_and") or args_of(value, "min")
    return any(isinstance(arg, Var) and arg.wide for arg in masked) and fits_32_bits(value)


def may_overflow(node: Apply) -> bool:
    """Whether it is arithmetic on data that can pass 64 bits, as in a hash. A small step hardly ever does."""
    is_long = node.function == "mul" or (node.function in ("add", "sub") and not any(map(fits_32_bits, node.args)))
    return is_long and node.type == Type.INT and bool(loads_in(node)) and not interval(node).within(-(2**63), 2**63 - 1)


def widen(value: Expr) -> Expr:
    return value if is_wide(value) and not isinstance(value, Const) else Apply("widen", (value,), Type.INT)


def is_narrow_division(value: Expr) -> bool:
    """Of 32-bit integers, by one that is positive wherever the result is used."""
    if not isinstance(value, Apply) or value.type != Type.INT or is_wide(value):
        return False
    is_plain = value.function in ("quotient", "remainder")
    return is_plain or (value.function in ("floordiv", "mod") and interval(value.args[1]).lo >= 1)


def inverse(size: Expr) -> Expr:
    """`top * inverse >> 62` is `top // size` for both under 2^31: the excess is less than `top / 2^62 < 1 / size`."""
    return Const(2**62) // size + 1


def varying_shift(node: Apply) -> Expr | None:
    """For a division by a power of two that is no literal, as in unpacking bits: the exponent."""
    by = node.args[-1]
    if node.function != "floordiv" or node.type != Type.INT or isinstance(by, Const):
        return None
    return _exponent(by) if interval(by).within(1, 2**62) else None


@per_node
def _exponent(power: Expr) -> Expr | None:
    if isinstance(power, Const):
        return (
            Const(int(power.value).bit_length() - 1) if power.value > 0 and is_power_of_two(int(power.value)) else None
        )
    choice = args_of(power, "select")
    parts = [found for arg in choice[1:] or args_of(power, "mul") if (found := _exponent(arg)) is not None]
    return None if len(parts) != 2 else select(choice[0], *parts) if choice else parts[0] + parts[1]


def spell_shift(function: str, value: Expr, count: Expr) -> Expr:
    """A shift of variables, written so that its count is less than its width, as the targets need."""
    node = Apply(function, (value, count), Type.INT)
    if not is_wide(node) and interval(count).within(0, 31):
        return node
    # A literal would stay narrow, and it is the left side that gives a shift its width.
    value = widen(value)
    if interval(count).within(0, 63):
        return node.with_children([value, count])
    is_inside = (count >= 0) & (count < 64)
    shifted = node.with_children([value, select(is_inside, count, 63)])
    return select(is_inside, shifted, 0) if node.function == "shift_left" else shifted


def choose(test: Expr, a: Expr, b: Expr) -> Expr:
    """A select between values of a kernel. A literal takes the width of the other arm, which so has to hold it."""
    node = select(test, a, b)
    return spell_integer(node, node)


def spell_integer(source: Expr, node: Expr, is_position: bool = False) -> Expr:
    """`node`, whose arguments are variables, with the widening and the kind of division that it needs."""
    assert isinstance(node, Apply)
    if node.args[-1].type != Type.INT or node.function in ("float", "locate", "random", "reseed"):
        return node
    args = node.args
    if not is_position and (is_wide(node) or any(map(is_wide, args))):
        literal = all(isinstance(arg, Const) for arg in args if arg.type == Type.INT)
        args = tuple(
            widen(arg) if arg.type == Type.INT and (literal or not isinstance(arg, Const)) else arg for arg in args
        )
    if node.function not in ("floordiv", "mod"):
        return Apply(node.function, args, node.type)
    (top, by), divides = args, node.function == "floordiv"
    plain = "quotient" if divides else "remainder"
    if isinstance(by, Const) and by.value > 0:
        period = int(by.value)
        if is_power_of_two(period):
            return (
                Apply("shift", (top, Const(period.bit_length() - 1)), Type.INT)
                if divides
                else Apply("low_bits", (top, Const(period - 1)), Type.INT)
            )
        turns = -int(interval(top).lo // period)
        if 0 < turns * period < NARROW_SIZE and fits_32_bits(top + turns * period):
            raised = Apply(plain, (top + turns * period, by), Type.INT)
            return raised - turns if divides else raised
    # Even a divisor made of sizes can be 0: under a select, or where it has taken the place of an index.
    is_plain = source.children[1].on_host and interval(by).lo >= 1 and interval(top).lo >= 0
    return Apply(plain if is_plain else node.function, args, Type.INT)
