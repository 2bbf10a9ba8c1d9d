"""How far a kernel's value may lie from the reference's, and how pointwise functions pass that on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from codegen.ir.nodes import Apply, Expr, Rule, Type, args_of
from codegen.ir.primitives import GATED, PRIMITIVES

Array: TypeAlias = NDArray[Any]

MARGIN = 16  # a result passes within this many errors of the reference
# A unit is the relative error of one operation.
FAST_UNIT = 2.0**-18  # of the fast forms of special functions
OPERAND_UNITS = {"bfloat16": 2.0**-10, "float16": 2.0**-13, "tf32": 2.0**-13}  # of a term on tensor cores
OPERAND_UNITS["float8"] = 2.0**-13  # the terms are exact, but some hundreds at a time are added with so few bits
DENORMAL_UNIT = 2.0**-27  # of a float16 weight below the normal range, as the unit above is of its spacing
LONGEST_RUN = 4096  # no kernel adds more terms than this one after another

_EXACT = frozenset({"neg", "abs", "sign", "min", "max", "clamp", "relu", "detach", "random"})
_EXACT |= {"floor", "ceil", "round", "trunc"}
_CORRECTLY_ROUNDED = frozenset({"add", "sub", "mul", "float"})
_NEARLY_ROUNDED = frozenset({"div", "floordiv", "mod", "sqrt"})
_ORDINARY = _EXACT | _CORRECTLY_ROUNDED | _NEARLY_ROUNDED


class Value(NamedTuple):
    """An array with its uncertainty. `error` and `doubt` broadcast against `value`."""

    value: Any
    error: Any = 0.0  # the typical size of a kernel's rounding error; finite
    doubt: Any = False  # the value hangs on a near-tie, so a correct kernel may give another

    def map(self, change: Callable[[Any], Any]) -> "Value":
        """Rearranges the elements. An error or a doubt that is one number holds for all of them."""
        return Value(change(self.value), *(change(part) if np.ndim(part) else part for part in self[1:]))

    def at(self, index: tuple[Any, ...]) -> "Value":
        value, error, doubt = self
        return Value(
            value[index], error[index] if _has_axes(error) else error, doubt[index] if _has_axes(doubt) else doubt
        )

    @property
    def negligible(self) -> Any:
        """Whether it cannot be told from 0."""
        return np.abs(self.value) <= 2 * MARGIN * self.error


def _has_axes(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.ndim > 0


def some(part: Any) -> bool:
    """As `np.any`, which takes many times as long on the small arrays of a recurrence's step."""
    if isinstance(part, np.ndarray):
        return bool(part.size and (part.item(0) or np.count_nonzero(part)))
    return bool(part)


def either(*doubts: Any) -> Any:
    found: Any = np.False_
    for doubt in doubts:
        if doubt is not False and doubt is not np.False_ and some(doubt):
            found = np.logical_or(found, doubt)
    return found


def finite(array: Any) -> Any:
    is_finite = np.isfinite(array)
    return array if np.count_nonzero(is_finite) == is_finite.size else np.where(is_finite, array, 0.0)


def _hypot(a: Any, b: Any) -> Any:
    """`np.hypot` is slow, and is needed only where a square leaves the range."""
    if getattr(a, "size", 1) < 1024 and getattr(b, "size", 1) < 1024:
        return np.hypot(a, b)
    root = np.sqrt(a * a + b * b)
    return np.hypot(a, b, out=root, where=~((root > 1e-150) & (root < 1e150)))


def near_tie(a: Value, b: Value) -> Any:
    """Where a kernel may order the two differently."""
    reach = MARGIN * (a.error + b.error)
    return some(reach) and (np.abs(a.value - b.value) <= reach) & ~are_twins(a, b)


def are_twins(a: Value, b: Value) -> Any:
    """Equal values with like errors are equal in a kernel too."""
    return (a.value == b.value) & (a.error <= 2 * b.error) & (b.error <= 2 * a.error)


def choose(condition: Value, then: Value, otherwise: Value) -> Value:
    """`np.where` for values. A doubtful condition does no harm where both branches agree."""
    value, error, doubt = np.where(condition.value, then.value, otherwise.value), then.error, then.doubt
    if some(error) or some(otherwise.error):
        error = np.where(condition.value, error, otherwise.error)
    if some(doubt) or some(otherwise.doubt):
        doubt = np.where(condition.value, doubt, otherwise.doubt)
    if not some(condition.doubt):
        return Value(value, error, doubt)
    gap = Value(np.subtract(then.value, otherwise.value, dtype=np.float64), then.error + otherwise.error)
    disagree = either(~gap.negligible, then.doubt, otherwise.doubt)
    return Value(value, np.where(condition.doubt, 2 * gap.error, error), doubt | (condition.doubt & disagree))


@dataclass(frozen=True)
class Rounding:
    real: np.dtype[Any]  # the type of the kernel's arithmetic
    coarse: Collection[Expr]  # the nodes that feed 16-bit outputs alone
    operand_units: Mapping[Expr, float]  # for the sums whose operands are rounded before they are multiplied
    weighed: Mapping[Expr, Expr]  # for the sums with float16 weights: the sum of the squares of what those weigh

    @cached_property
    def unit(self) -> float:
        return float(np.finfo(self.real).eps) / 2

    @cached_property
    def _least(self) -> float:
        return float(np.finfo(self.real).smallest_normal)

    def once(self, value: Any, unit: float | None = None) -> Any:
        """The error of rounding a value. One below the normal range may be flushed to 0."""
        size = finite(np.abs(value))
        error, is_flushed = (self.unit if unit is None else unit) * size, size < self._least
        return np.where(is_flushed, size, error) if some(is_flushed) else error

    def of_host(self, value: Any) -> Value:
        return Value(value, np.where(self._representable(value), 0.0, self.once(value)))

    def of_sum(self, total: Any, squares: Any, count: Any, node: Expr | None = None) -> Any:
        """What adding `count` terms in any order costs, given the sum of their squares."""
        adding = self.unit / 2 * np.sqrt(np.minimum(count, LONGEST_RUN) * (total * total + squares))
        return finite(adding + (0 if node is None else self.operand_units.get(node, 0)) * np.sqrt(squares))

    def _representable(self, value: Any) -> Any:
        # A float64 reference has already rounded, so it cannot tell whether a float64 kernel has to.
        return np.asarray(value).astype(np.float32) == value

    def apply(self, node: Apply, args: Sequence[Value], value: Any) -> Value:
        """The error and doubt of a pointwise function's value."""
        doubt = either(*[arg.doubt for arg in args])
        rule = PRIMITIVES[node.function].rule
        if rule == Rule.LOGIC and node.function != "not" and some(doubt):
            decisive = node.function == "or"
            settled = either(*((arg.value == decisive) & np.logical_not(arg.doubt) for arg in args))
            return Value(value, 0.0, doubt & ~settled)
        if rule == Rule.COMPARE:
            return Value(value, 0.0, either(doubt, near_tie(*args)))
        if rule == Rule.CAST:
            # Near half way, a kernel may round to the other neighbour. Twice that keeps it clear of the margin's edge.
            return Value(value, 2 * _propagate(node.function, args, value)[0], doubt)
        special = node.function not in _ORDINARY and node.type == Type.FLOAT
        inherited, unstable = _propagate(node.function, args, value)
        if node.type != Type.FLOAT or node.function in _EXACT:
            return Value(value, inherited, either(doubt, unstable))
        own = self.once(value, FAST_UNIT if node in self.coarse and special else None)
        if special:  # they reduce their argument first, which rounds it
            scaled = [Value(arg.value, self.unit * finite(np.abs(arg.value))) for arg in args]
            own = _hypot(own, _propagate(node.function, scaled, value)[0])
            if node.function in GATED:  # the step may be flushed to 0 before x multiplies it
                own = _hypot(own, finite(self.once(value / args[0].value, 0.0) * args[0].value))
        elif node.function in _CORRECTLY_ROUNDED and some(is_exact := inherited == 0):
            own = np.where(is_exact & self._representable(value), 0.0, own)
        if node.function == "div" and args_of(node.args[1], "float") and some(args[1].doubt):
            # The gradient of a maximum that the formula cancels is nothing, however many near-ties share it.
            nothing = args[0].negligible & args[1].doubt & (args[1].value >= 1)
            own, doubt = np.where(nothing, args[0].error, own), np.where(nothing, args[0].doubt, doubt)
        return Value(value, _hypot(inherited, own), either(doubt, unstable))


def _propagate(function: str, args: Sequence[Value], value: Any) -> tuple[Any, Any]:
    """The error that the arguments' errors cause, and where they reach a jump, a pole or the edge of the domain."""
    a, b = args[0], args[-1]
    if not (some(a.error) or any(some(arg.error) for arg in args[1:])):
        return 0.0, False
    if function in ("neg", "detach"):
        return a.error, False
    if function in ("add", "sub"):
        return _hypot(a.error, b.error), False
    if function == "mul":
        return finite(_hypot(a.error * b.value, b.error * a.value) + MARGIN * a.error * b.error), False
    if function == "div":
        pole = (b.error > 0) & (np.abs(b.value) <= MARGIN * b.error)
        return finite(_hypot(a.error, b.error * value) / np.abs(b.value)), pole
    # Moving each argument across its whole range needs no derivative, and is right at kinks.
    primitive = PRIMITIVES[function]
    error: Any = 0.0
    unstable: Any = False
    for position, arg in enumerate(args):
        if not some(arg.error):
            continue
        moved = [each.value for each in args]
        change: Any = 0.0
        for sign in (-1, 1):
            moved[position] = arg.value + sign * MARGIN * arg.error
            result = primitive.numpy(*moved)
            change = np.maximum(change, np.abs(np.subtract(result, value, dtype=np.float64)))
        if primitive.derivative is None:
            unstable = unstable | (change > 0)
        else:
            unstable = unstable | (np.isfinite(value) & ~np.isfinite(change))
            error = _hypot(error, finite(change) / MARGIN)
    return error, unstable
