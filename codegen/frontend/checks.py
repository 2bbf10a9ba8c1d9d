"""What the host evaluates at each call, before any kernel: derived sizes, and requirements on sizes and params."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePath

from codegen.errors import Location, SpecError
from codegen.ir.evaluate import evaluate
from codegen.ir.inequalities import never_negative
from codegen.ir.nodes import TRUE, ZERO, Apply, Const, Expr, Symbol, Type, args_of, eq, maximum
from codegen.ir.op import Requirement, Size
from codegen.ir.simplify import simplify
from codegen.ir.walk import all_of, conjuncts, find, operands, rewrite


def constant(expr: Expr) -> Const | None:
    """The value of an expression of literals alone, and None for any other."""
    return Const(evaluate(expr, {})) if expr.on_host and not find(Symbol, expr) else None


class Checks:
    """Collects those steps in order. From the requirements it learns bounds on sizes, which spare later checks."""

    def __init__(self) -> None:
        self.steps: list[Size | Requirement] = []
        self.sizes: dict[Expr, Expr] = {}  # each derived size, in terms of the inputs' sizes and the params
        self._conditions: set[Expr] = set()
        self._least: dict[str, int] = {}
        self._most: dict[str, int] = {}
        self._guards: list[Expr] = []  # the conditions on sizes and params around the code that is being read

    def derive(self, name: str, value: Expr) -> Symbol:
        """Adds a derived size and returns its symbol, which may be negative until a requirement says otherwise."""
        symbol = Symbol(name)
        self.steps.append(Size(symbol, value))
        self.sizes[symbol] = self.expanded(value)
        return symbol

    def expanded(self, expr: Expr) -> Expr:
        """`expr` with each derived size replaced by its definition."""
        return rewrite(expr, lambda node: self.sizes.get(node, node))

    def add(self, requirement: Requirement) -> None:
        if requirement.condition is not TRUE and requirement.condition not in self._conditions:
            self.steps.append(requirement)
            self._conditions.add(requirement.condition)
            for part in conjuncts(requirement.condition):
                self._conditions.add(part)
                self._learn(part)

    def require(self, condition: Expr, message: str, where: Location) -> None:
        """Refuses the calls that break the condition and pass the guards. If every call would, it raises at once."""
        if self._guards:
            condition = ~all_of(self._guards) | condition
        known = constant(condition)
        if known is None:
            self.add(Requirement(condition, cite(where, message)))
        elif not known.value:
            raise SpecError(message, where)

    def at_least(self, value: Expr, least: int, message: str, where: Location) -> Expr:
        """Requires `value >= least`, and returns `value`.

        Under a guard the result is clamped, since the requirement lets through the calls that take the other branch.
        """
        if self.proves(value, least):
            return value
        self.require(value >= least, message, where)
        return maximum(value, least) if self._guards else value

    def equal(self, a: Expr, b: Expr, message: str, where: Location) -> None:
        if not self.same(a, b):
            self.require(eq(a, b), message, where)

    @property
    def is_guarded(self) -> bool:
        return bool(self._guards)

    @contextmanager
    def given(self, condition: Expr) -> Iterator[None]:
        """Guards the requirements that are made inside with those parts of `condition` that the host can evaluate."""
        outer = self._guards
        self._guards = outer + [part for part in conjuncts(condition) if part.on_host]
        try:
            yield
        finally:
            self._guards = outer

    def proves(self, value: Expr, least: int) -> bool:
        """Whether `value >= least` follows from the requirements so far."""
        if isinstance(value, Const):
            return value.value >= least
        return never_negative(simplify(self.tightened(value) - least))

    def same(self, a: Expr, b: Expr) -> bool:
        if a is b or eq(a, b) in self._conditions or eq(b, a) in self._conditions:
            return True
        return simplify(self.expanded(a - b)) is ZERO

    def tightened(self, expr: Expr) -> Expr:
        """`expr` with each symbol's bounds narrowed to what the requirements so far guarantee."""

        def tighten(node: Expr) -> Expr:
            if not isinstance(node, Symbol):
                return node
            least = max(node.least, self._least.get(node.name, node.least))
            return replace(node, least=least, most=max(min(node.most, self._most.get(node.name, node.most)), least))

        return rewrite(expr, tighten) if self._least or self._most else expr

    def _learn(self, condition: Expr) -> None:
        """Records the bound, if the condition compares a symbol with an integer literal."""
        if not isinstance(condition, Apply) or condition.function not in ("ge", "gt", "le", "lt"):
            return
        larger, smaller = condition.args if condition.function in ("ge", "gt") else reversed(condition.args)
        if isinstance(smaller, Const) and smaller.type == Type.INT:
            least = min(int(smaller.value) + (condition.function in ("gt", "lt")), 2**63 - 1)
            for part in operands(larger, "min"):
                if isinstance(part, Symbol):
                    self._least[part.name] = max(least, self._least.get(part.name, least))
        elif isinstance(larger, Const) and larger.type == Type.INT and isinstance(smaller, Symbol):
            most = int(larger.value) - (condition.function in ("gt", "lt"))
            self._most[smaller.name] = min(most, self._most.get(smaller.name, most))


def cite(where: Location, message: str) -> str:
    """Generated files hold these messages, so they name the file without its folder."""
    return f"{PurePath(where.file).name}:{where.line}: {message}"


def negation(condition: Expr) -> Expr:
    """`not condition`. It turns `not (a or b)` into `not a and not b`, so that each part can be a guard by itself."""
    if isinstance(condition, Const):
        return Const(not condition.value)
    return all_of(args[0] if (args := args_of(part, "not")) else ~part for part in operands(condition, "or"))
