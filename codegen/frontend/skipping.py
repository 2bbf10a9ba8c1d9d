"""A term that a select makes 0 is skipped like a filtered one, so that nothing else in it can make the sum NaN."""

import math
from dataclasses import replace

from codegen.ir.nodes import FALSE, TRUE, Apply, Const, Expr, Load, Reduce, Type, args_of, select
from codegen.ir.op import Definition, Op, Scatter
from codegen.ir.printer import Shapes, format_expr
from codegen.ir.reductions import count_of
from codegen.ir.walk import all_of, conjuncts, loads_in, postorder, rewrite, substitute

_LARGEST_CONDITION = 1000  # nodes; along a chain of windows, a condition can grow with every link
_NEUTRAL = {"sum": 0.0, "mean": 0.0, "logsumexp": -math.inf, "max": -math.inf}
_KEEP_ALL = ("float", "detach", "cast")  # they map 0 and the infinities to themselves
_KEEP_ZERO = ("abs", "sqrt", "relu", "tanh", "silu", "gelu", "gelu_tanh")  # they map 0 to 0


def with_skipped_terms(op: Op) -> Op:
    """Adds to the filter of each reduction and scatter the tests under which its term is neutral."""
    skipper = _Skipper(op)

    def filtered(definitions: tuple[Definition, ...]) -> tuple[Definition, ...]:
        return tuple(map(skipper.define, definitions))

    return replace(
        op,
        definitions=filtered(op.definitions),
        written_backward=filtered(op.written_backward),
        written_calls=tuple(replace(call, definitions=filtered(call.definitions)) for call in op.written_calls),
    )


class _Skipper:
    def __init__(self, op: Op) -> None:
        self.shapes = {name: tensor.shape for name, tensor in op.tensors.items()}
        self.shapes |= {each.name: each.shape for each in op.all_definitions}
        self.definitions: dict[str, Definition] = {}
        self._known: dict[tuple[Expr, float, bool], Expr] = {}

    def define(self, definition: Definition) -> Definition:
        definition = definition.map(lambda expr: rewrite(expr, self._reduction))
        if definition.scatters:
            return replace(definition, scatters=tuple(map(self._scatter, definition.scatters)))
        # A literal is not looked into: it may be the placeholder for an upstream gradient of a written backward.
        if not (isinstance(definition.value, Const) or definition.loops):
            self.definitions[definition.name] = definition
        return definition

    def _scatter(self, scatter: Scatter) -> Scatter:
        return replace(scatter, where=self._filter(scatter.value, 0.0, scatter.where))

    def _reduction(self, node: Expr) -> Expr:
        if not isinstance(node, Reduce) or node.kind not in _NEUTRAL:
            return node
        # A logsumexp hides a sum of exponentials, in which no term is neutral beside a NaN.
        if (where := self._filter(node.body, _NEUTRAL[node.kind], node.where, node.kind == "logsumexp")) is node.where:
            return node
        # A skipped term still counts towards a mean, and still keeps a default away.
        result: Expr = replace(node, kind="sum" if node.kind == "mean" else node.kind, where=where, default=None)
        result = result / count_of(node) if node.kind == "mean" else result
        return result if node.default is None else select(count_of(node) > 0, result, node.default)

    def _filter(self, term: Expr, neutral: float, where: Expr, always: bool = False) -> Expr:
        """`where`, narrowed to skip the terms that selects make neutral, unless those are neutral even beside a NaN."""
        if term.type != Type.FLOAT:
            return where
        idle = {*conjuncts(where), *conjuncts(TRUE if always else self._may_differ(term, neutral, surely=True)), FALSE}
        tests = conjuncts(self._may_differ(term, neutral, surely=False))
        # An earlier test may guard the reads of a later one.
        return where if idle.issuperset(tests) else all_of([where, *tests])

    def _may_differ(self, node: Expr, value: float, surely: bool) -> Expr:
        """A condition that is false only where selects make `node` equal to `value`, which is 0 or an infinity.

        With `surely` they do so whatever the data is. Without, it is enough that they do for finite data: `0 * x`.
        """
        if (key := (node, value, surely)) not in self._known:
            self._known[key] = self._derive_test(node, value, surely)
        return self._known[key]

    def _derive_test(self, node: Expr, value: float, surely: bool) -> Expr:
        def differs(part: Expr, sought: float = value) -> Expr:
            return self._may_differ(part, sought, surely)

        if isinstance(node, Load) and (definition := self.definitions.get(node.tensor)):
            test = differs(definition.value)
            if len(list(postorder(test))) > _LARGEST_CONDITION:
                return TRUE
            return substitute(test, dict(zip(definition.indices, node.subscripts, strict=True)))
        if not isinstance(node, Apply):
            return TRUE
        function, first, last = node.function, node.args[0], node.args[-1]
        if function == "select":
            then, otherwise = (FALSE if _is(side, value) else differs(side) for side in node.args[1:])
            return _either(first, then, TRUE if _is_padding(node, self.shapes) and then is TRUE else otherwise)
        if function in _KEEP_ALL or (function in _KEEP_ZERO and not value):
            return differs(last)
        if function == "neg":
            return differs(first, -value)
        if function in ("add", "sub"):
            a, b = differs(first), differs(last, -value if function == "sub" else value)
            if not value:
                return a if a is b else TRUE if a is TRUE or b is TRUE else a | b
            return TRUE if surely else all_of([a, b])
        if surely:
            return TRUE
        if function in ("mul", "div"):
            pairs = [(first, last), (last, first)] if function == "mul" else [(first, last)]
            return all_of(_scaled(differs(part), by) if value else differs(part) for part, by in pairs)
        if function in ("exp", "exp2") and not value:
            return differs(first, -math.inf)
        return (
            differs(first) if function == "pow" and not value and isinstance(last, Const) and last.value > 0 else TRUE
        )


def _is(node: Expr, value: float) -> bool:
    return isinstance(node, Const) and node.value == value


def _either(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """A select between two conditions, as a conjunction where it can be one."""
    if then is otherwise:
        return then
    if otherwise is FALSE or then is FALSE:
        return all_of([condition, then] if otherwise is FALSE else [~condition, otherwise])
    return select(condition, then, otherwise)


def _scaled(test: Expr, by: Expr) -> Expr:
    """The test for `a * by`, given that for `a`. Only a positive factor leaves an infinity as it is."""
    if isinstance(by, Const):
        return test if by.value > 0 else TRUE
    return test if test is TRUE else test | ~(by > 0)


def _is_padding(node: Apply, shapes: Shapes) -> bool:
    """Whether the select is a `pad` whose subscripts come from no data. As in PyTorch, its fill skips no term."""
    condition, element, _ = node.args
    element = (args_of(element, "float") or (element,))[0]
    if not isinstance(element, Load) or loads_in(condition):
        return False
    # Compared as text, since a size's symbol carries other bounds in an input's shape than in the formula.
    axes = zip(element.subscripts, shapes.get(element.tensor, ()), strict=False)
    edges = {format_expr(test) for at, extent in axes for test in (Const(0) <= at, at < extent)}
    tests = conjuncts(condition)
    return len(tests) % 2 == 0 and edges.issuperset(map(format_expr, tests))
