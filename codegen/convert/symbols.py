"""PyTorch's symbolic sizes and floats, and what they become in a spec."""

import functools
import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import _get_current_dispatch_mode

from codegen.convert.integers import Greatest, Known, Least, Quotient, Remainder, Size, is_nonnegative
from codegen.convert.recorder import Recorder
from codegen.convert.source import frames, is_users
from codegen.convert.tensors import Refused

_NUDGE = 2.0**-44
_INTEGER_FUNCTIONS = {"FloorDiv": Quotient, "CleanDiv": Quotient, "Mod": Remainder, "PythonMod": Remainder}
_ROUNDINGS = {"TruncToInt": "int", "FloorToInt": "floor", "CeilToInt": "ceil", "RoundToInt": "round"}


class Symbols(ShapeEnv):
    """The symbolic sizes and params of one trace, and the conditions on them.

    Where PyTorch needs a plain float, as for an `eps`, it would freeze a param at its value. Here it gets a stand-in: a
    unique float very near that value, which `restored` turns back into the symbol when it reaches an operator. The
    stand-ins of the param `moved` are about 3% off instead, so that a second trace shows whether one became a literal.
    """

    def __init__(self, moved: str = "") -> None:
        super().__init__(duck_shape=False)
        self.params: dict[str, sympy.Symbol] = {}
        self._stand_ins: dict[float, torch.SymFloat] = {}
        self._moved = moved
        self._known: dict[sympy.Symbol, Size] = {}  # each of PyTorch's symbols, in the spec's sizes and params
        self._tested: list[sympy.Basic] = []  # the conditions of the branches that the example took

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

    def has_stand_in(self, name: str) -> bool:
        return any(each.node._expr.has(self.params[name]) for each in self._stand_ins.values())

    def restored(self, value: Any) -> Any:
        """What a stand-in stands for. Other values stay as they are."""
        return self._stand_ins.get(value, value) if isinstance(value, float) else value

    def evaluate_sym_node(self, sym_node: Any, *args: Any, **kwargs: Any) -> Any:
        expression = sym_node._expr
        if sym_node.pytype is float and expression.free_symbols:
            is_moved = self.params.get(self._moved) in expression.free_symbols
            stand_in = sym_node.hint + (abs(sym_node.hint) or 1) * (_NUDGE * (len(self._stand_ins) + 1) + is_moved / 32)
            self._stand_ins[stand_in] = torch.SymFloat(sym_node)
            return sympy.Float(stand_in)
        if sym_node.pytype is bool and (expression.has(*self.params.values()) or _is_a_branch()):
            # PyTorch would keep no guard for `if n > 1`, and would replace a param that is found equal to a number.
            self._tested.append(expression if sym_node.hint else sympy.Not(expression))
            if expression.has(*self.params.values()):
                return sympy.S(bool(sym_node.hint))
        return super().evaluate_sym_node(sym_node, *args, **kwargs)

    def conditions(self) -> list[sympy.Basic]:
        """What the trace took for granted, less the tests by which PyTorch picks a kernel or a memory order."""
        guards = [part for guard in self.guards for part in self._conjuncts(guard.expr) if _matters(part)]
        found = [_cancelled(self.resolved(condition)) for condition in (*self._tested, *guards)]
        if any(condition is sympy.false for condition in found):
            raise Refused("tests a param in a way that `require` cannot")
        return [condition for condition in dict.fromkeys(found) if not _always_holds(condition)]

    def _conjuncts(self, guard: sympy.Basic) -> list[sympy.Basic]:
        """In the order of the sizes that they test. SymPy keeps them in a set, whose order changes from run to run."""
        parts = sympy.And.make_args(guard)
        return sorted(parts, key=lambda part: ([not part.has(symbol) for symbol in self._known], str(part)))

    def settle_equations(self) -> None:
        """After the trace, rewrites the sizes in an equation if that makes it hold, so that the spec needs none."""
        for position in itertools.count():
            equations = [each for each in self.conditions() if isinstance(each, sympy.Eq)]
            if position >= len(equations):
                return
            for values in _guesses(equations[position], list(self._known.values())):
                if equations[position].xreplace(values) is sympy.true:
                    self._known = {symbol: known.xreplace(values) for symbol, known in self._known.items()}
                    return self.settle_equations()

    def resolved(self, value: Any) -> Any:
        """A number of the finished trace, in the spec's own sizes and params. Other values stay as they are."""
        if isinstance(value := self.restored(value), torch.SymInt | torch.SymFloat | torch.SymBool):
            value = value.node._expr
        if not isinstance(value, sympy.Basic):
            return value
        result = self._translated(self.replace(value))
        return int(result) if result.is_Integer else float(result) if result.is_Float else result

    def _translated(self, value: Any) -> Any:
        if value.is_Symbol:
            if value not in self._known:
                raise Refused("needs a number that depends on data")
            return self._known[value]
        if value.is_Float and float(value) in self._stand_ins:
            return sympy.S(self.resolved(float(value)))
        if not value.args:
            return value
        name, operands = type(value).__name__, [self._translated(each) for each in value.args]
        if name in _INTEGER_FUNCTIONS and all(each.is_integer for each in operands):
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


def _guesses(equation: sympy.Eq, order: list[Size]) -> Iterator[dict[Known, Size]]:
    """Substitutions that may make the equation hold.

    A lone size may be a multiple, as before a split into halves. Sizes that are equal in the example may be one size.
    """
    sizes = [each for each in order if each in equation.free_symbols and each.is_integer]
    if len(sizes) == 1:
        (size,) = sizes
        factors = {each.args[1] for each in equation.atoms(Quotient, Remainder) if each.args[1].is_Integer}
        yield from ({size: n * Known(size.example // int(n))} for n in sorted(factors) if size.example % n == 0)
    yield {size: next(each for each in sizes if each.example == size.example) for size in sizes}


def _rounded(function: str, value: Size) -> Size:
    """`value` rounded to an integer. A size times a float such as 2.0 or 0.5 becomes an integer division."""
    exact = value.xreplace({each: sympy.S(Fraction(float(each))) for each in value.atoms(sympy.Float)})
    top, bottom = sympy.fraction(sympy.together(exact))
    is_short = bottom <= 1024 if bottom.is_Integer else bottom.is_integer
    if function != "round" and is_short and top.is_integer and top.is_nonnegative:
        return Quotient(top + (bottom - 1 if function == "ceil" else 0), bottom)
    return sympy.Function("int", integer=True)(value if function == "int" else sympy.Function(function)(value))


def _is_a_branch() -> bool:
    """Whether a size is being tested by the user's code, by a rule, or by a decomposition that is being recorded."""
    callers = itertools.dropwhile(lambda frame: frame.f_code.co_name != "__bool__" and not is_users(frame), frames())
    first, tester = next(callers, None), next((each for each in callers if each.f_code.co_name != "__bool__"), None)
    if first is None or first.f_code.co_name != "__bool__" or tester is None:
        return False
    module = tester.f_globals.get("__name__", "")
    is_recorded = module.startswith("torch._decomp") and isinstance(_get_current_dispatch_mode(), Recorder)
    return is_users(tester) or module.startswith("codegen.convert.operators") or is_recorded


def _matters(guard: sympy.Basic) -> bool:
    """Whether the spec must require one of PyTorch's guards.

    Most only served to find broadcasts and strides, by comparing sizes with each other, 0 and 1, or to keep a read in
    range, which a spec checks for itself.
    """
    if isinstance(guard, sympy.Eq):
        return True
    if not isinstance(guard, sympy.Gt | sympy.Ge | sympy.Lt | sympy.Le):
        return False
    is_huge = any(abs(number) >= 2**31 - 1 for number in guard.atoms(sympy.Integer))
    is_of_strides = any(type(part).__name__ == "Max" and 1 in part.args for part in sympy.preorder_traversal(guard))
    return not (is_huge or is_of_strides or guard.lts in ((0, 1, 2) if "=" in guard.rel_op else (0, 1)))


def _always_holds(condition: Any) -> bool:
    """Whether SymPy has found the condition true, or it holds because a quotient is no more than its dividend."""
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
