"""PyTorch's symbolic sizes and floats, and what they become in a spec."""

import functools
import sys
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import _get_current_dispatch_mode

from codegen.convert.integers import Greatest, Known, Least, Quotient, Remainder, Size, is_nonnegative
from codegen.convert.recorder import Recorder
from codegen.convert.source import is_users
from codegen.convert.tensors import Refused

_NUDGE = 2.0**-44
_INTEGER_FUNCTIONS = {"FloorDiv": Quotient, "CleanDiv": Quotient, "Mod": Remainder, "PythonMod": Remainder}
_ROUNDINGS = {"TruncToInt": "int", "FloorToInt": "floor", "CeilToInt": "ceil", "RoundToInt": "round"}


class Symbols(ShapeEnv):
    """Where PyTorch needs a plain float, as for an `eps`, it would freeze a param. Here it gets a float a little off
    the value instead, which is recognised when it reaches an operator. `salts` moves those of some params further.
    """

    def __init__(self, salts: Mapping[str, int]) -> None:
        super().__init__(duck_shape=False)
        self.params: dict[str, sympy.Symbol] = {}
        self.stand_ins: dict[float, sympy.Expr] = {}
        self._salts, self._known = salts, dict[sympy.Symbol, Size]()
        self._tested: list[sympy.Basic] = []

    def size(self, example: int) -> Any:
        """A size of 1 stays a number, since it may broadcast."""
        source = ConstantSource(f"size{len(self._known)}")
        if example == 1:
            return 1
        symbol = self.create_symbol(example, source, DimDynamic.DYNAMIC)
        self._known[symbol] = Known(example)
        return self.create_symintnode(symbol, hint=example, source=source)

    def param(self, name: str, example: float) -> Any:
        source = ConstantSource(name)
        symbol = self.params[name] = self.create_unspecified_symbol(example, source, DimDynamic.DYNAMIC)
        self._known[symbol] = Known(example)
        return self.create_symfloatnode(symbol, hint=example, source=source)

    def known(self, name: str) -> Any:
        return self._known[self.params[name]]

    def evaluate_sym_node(self, sym_node: Any, *args: Any, **kwargs: Any) -> Any:
        expression = sym_node._expr
        if sym_node.pytype is float and expression.free_symbols:
            salt = sum(self._salts.get(name, 0) for name, symbol in self.params.items() if expression.has(symbol))
            stand_in = sym_node.hint + (abs(sym_node.hint) or 1) * _NUDGE * (len(self.stand_ins) + salt + 1)
            self.stand_ins[stand_in] = expression
            return sympy.Float(stand_in)
        if sym_node.pytype is bool and (expression.has(*self.params.values()) or _is_a_branch()):
            # PyTorch would keep no guard for `if n > 1`, and would replace a param that is found equal to a number.
            self._tested.append(expression if sym_node.hint else sympy.Not(expression))
            if expression.has(*self.params.values()):
                return sympy.S(bool(sym_node.hint))
        return super().evaluate_sym_node(sym_node, *args, **kwargs)

    def conditions(self) -> list[sympy.Basic]:
        """What the trace took for granted, less the tests by which PyTorch picks a kernel or a memory order."""
        guards = [part for guard in self.guards for part in sympy.And.make_args(guard.expr) if _matters(part)]
        found = (_cancelled(self.resolved(condition)) for condition in (*self._tested, *guards))
        return [condition for condition in dict.fromkeys(found) if not _always_holds(condition)]

    def find_multiples(self) -> None:
        """After the trace, writes a size as `2 * D` if that settles an equation, as after a split into halves."""
        for symbol, known in self._known.items():
            for equation in (each for each in self.conditions() if isinstance(each, sympy.Eq)):
                if equation.free_symbols != {known}:
                    continue
                for factor in sorted({each.args[1] for each in equation.atoms(Quotient, Remainder)}, key=str):
                    if not factor.is_Integer or known.example % factor:
                        continue
                    multiple = factor * Known(known.example // int(factor))
                    if equation.xreplace({known: multiple}) is sympy.true:
                        self._known[symbol] = multiple

    def resolved(self, value: Any) -> Any:
        """A number of the finished trace, in the spec's own sizes and params. Other values stay as they are."""
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            value = value.node._expr
        elif isinstance(value, float):
            value = self.stand_ins.get(value, value)
        if not isinstance(value, sympy.Basic):
            return value
        result = self._translated(self.replace(value))
        return int(result) if result.is_Integer else float(result) if result.is_Float else result

    def _translated(self, value: Any) -> Any:
        if value.is_Symbol:
            if value not in self._known:
                raise Refused("needs a number that depends on data")
            return self._known[value]
        if value.is_Float and float(value) in self.stand_ins:
            return self._translated(self.replace(self.stand_ins[float(value)]))
        if not value.args:
            return value
        name, operands = type(value).__name__, [self._translated(each) for each in value.args]
        if name in _INTEGER_FUNCTIONS:
            return _INTEGER_FUNCTIONS[name](*operands)
        if name in _ROUNDINGS:
            return _rounded(_ROUNDINGS[name], operands[0])
        if name in ("Min", "Max"):
            exact = Least if name == "Min" else Greatest
            return functools.reduce(exact if value.is_integer else sympy.Function(name.lower(), real=True), operands)
        if name in ("ToFloat", "Identity"):
            return operands[0]
        if name in ("IntTrueDiv", "FloatTrueDiv"):
            return operands[0] / operands[1]
        if name in ("FloatPow", "PowByNatural"):
            return operands[0] ** operands[1]
        if name.startswith("OpaqueUnaryFn_") or name == "Abs":
            return sympy.Function(name.removeprefix("OpaqueUnaryFn_").lower(), real=True)(*operands)
        if isinstance(value, sympy.Add | sympy.Mul | sympy.Pow | sympy.Rel | sympy.And | sympy.Or | sympy.Not):
            return value.func(*operands)
        raise Refused(f"computes a size or a param with {name}, which has no formula")


def _rounded(function: str, value: Size) -> Size:
    """A size times a float such as 2.0 or 0.5 stays in integers."""
    exact = value.xreplace({each: sympy.S(Fraction(float(each))) for each in value.atoms(sympy.Float)})
    top, bottom = sympy.fraction(sympy.together(exact))
    is_short = bottom <= 1024 if bottom.is_Integer else bottom.is_integer
    if function != "round" and is_short and top.is_integer and top.is_nonnegative:
        return Quotient(top + (bottom - 1 if function == "ceil" else 0), bottom)
    return sympy.Function("int", integer=True)(value if function == "int" else sympy.Function(function)(value))


def _is_a_branch() -> bool:
    """Whether a size is being tested by the user's code, by a rule, or by a decomposition that is being recorded."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "__bool__" and not is_users(frame):
        frame = frame.f_back
    if frame.f_code.co_name != "__bool__" or not (tester := frame.f_back):
        return False
    module = tester.f_globals.get("__name__", "")
    is_recorded = module.startswith("torch._decomp") and isinstance(_get_current_dispatch_mode(), Recorder)
    return is_users(tester) or module.startswith("codegen.convert.operators") or is_recorded


def _matters(guard: sympy.Basic) -> bool:
    """PyTorch tests sizes against each other, 0 and 1 to find broadcasts and strides. A spec checks its own reads."""
    if isinstance(guard, sympy.Eq):
        return True
    if not isinstance(guard, sympy.Gt | sympy.Ge | sympy.Lt | sympy.Le):
        return False
    is_huge = any(abs(number) >= 2**31 - 1 for number in guard.atoms(sympy.Integer))
    is_of_strides = any(type(part).__name__ == "Max" and 1 in part.args for part in sympy.preorder_traversal(guard))
    return not (is_huge or is_of_strides or guard.lts in ((0, 1, 2) if "=" in guard.rel_op else (0, 1)))


def _always_holds(condition: Any) -> bool:
    """Also sees that a quotient is no more than its dividend."""
    if isinstance(condition, sympy.Ge | sympy.Le) and isinstance(condition.lts, Quotient):
        dividend = condition.lts.args[0]
        return is_nonnegative(dividend) and is_nonnegative(condition.gts - dividend)
    return condition is sympy.true


def _cancelled(condition: Any) -> Any:
    """Without the sizes that both sides have as factors."""
    if not condition.is_Relational:
        return condition
    left, right = (set(sympy.Mul.make_args(side)) for side in condition.args)
    common = sympy.Mul(*(factor for factor in left & right if factor.is_positive))
    return condition.func(*(side / common for side in condition.args))
