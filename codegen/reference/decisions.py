"""Comparisons and roundings as a float32 kernel makes them. There a last bit can change the result by any amount."""

from dataclasses import replace
from functools import lru_cache

from codegen.ir.casts import SINGLE
from codegen.ir.nodes import POSITIONS, Apply, Const, Expr, Load, Reduce, Rule, Type, args_of
from codegen.ir.op import Definition, Op, in_rounds
from codegen.ir.primitives import PRIMITIVES, apply
from codegen.ir.walk import allow_deep_recursion, tensors_read

_ROUNDINGS = ("floor", "ceil", "round", "trunc", "int", "floordiv", "mod", "sign", "cast")
_ROUND_NOTHING = ("neg", "abs", "min", "max", "clamp", "relu", "select", "detach", "floor", "ceil", "round", "cast")
_SINGLE = "single."


@lru_cache(maxsize=256)
@allow_deep_recursion
def deciding_in_float32(op: Op) -> Op:
    """What feeds a decision is computed again, and rounded at each step. Everything else stays in float64."""
    return replace(op, definitions=_Decisions(op).definitions())


class _Decisions:
    def __init__(self, op: Op) -> None:
        self.op = op
        self.known = {each.name: each for each in op.definitions}
        self.gradients = {tensor.name for tensor in op.inputs if tensor.upstream}  # and all that depends on them
        for each in in_rounds(op.definitions):
            if not self.gradients.isdisjoint(tensors_read(*each.expressions)):
                self.gradients.add(each.name)
        self._done: dict[tuple[Expr, bool], Expr] = {}

    def definitions(self) -> tuple[Definition, ...]:
        found = []
        for each in self.op.definitions:
            found.append(plain := each.map(lambda expr: self.changed(expr, False)))
            if self._has_a_twin(each):
                found.append(replace(plain, name=_SINGLE + each.name, value=self.changed(each.value, True)))
        return tuple(found)

    def _has_a_twin(self, definition: Definition) -> bool:
        """Whether it gets a copy that is computed in float32. A sum gets none: its last bits differ in each kernel."""
        value = definition.value
        return (
            value.type == Type.FLOAT
            and not definition.scatters
            and (is_extreme(value) or not isinstance(value, Reduce))
        )

    def changed(self, node: Expr, single: bool) -> Expr:
        """The node with float32 arguments to its decisions. If `single`, it is itself computed in float32."""
        key = node, single and node.type == Type.FLOAT
        if key not in self._done:
            self._done[key] = self._single(node) if key[1] else self._plain(node)
        return self._done[key]

    def _plain(self, node: Expr) -> Expr:
        decides = isinstance(node, Apply) and not node.on_host and self._decides(node)
        decides |= isinstance(node, Reduce) and node.kind in POSITIONS
        return node.with_children([self.changed(child, decides) for child in node.children])

    def _single(self, node: Expr) -> Expr:
        if isinstance(node, Apply) and not node.on_host:
            value = node.with_children([self.changed(arg, True) for arg in node.args])
            return value if node.function in _ROUND_NOTHING else apply("cast", SINGLE, value)
        if is_extreme(node):
            return node.with_children([self.changed(child, True) for child in node.children])
        value = self.changed(node, False)
        if isinstance(value, Load) and value.tensor not in self.known:
            return value
        if isinstance(value, Load) and self._has_a_twin(self.known[value.tensor]):
            return replace(value, tensor=_SINGLE + value.tensor)
        return apply("cast", SINGLE, value)

    def _decides(self, node: Apply) -> bool:
        if PRIMITIVES[node.function].rule != Rule.COMPARE:
            return node.function in _ROUNDINGS
        # A backward asks whether a gradient arrived at all, and looks for the element that a maximum came from.
        if args_of(node, "ne")[1:] == (Const(0.0),) and not self.gradients.isdisjoint(tensors_read(node)):
            return False
        sides = [self.known.get(side.tensor, side) if isinstance(side, Load) else side for side in node.args]
        seeks = any(is_extreme(side.value if isinstance(side, Definition) else side) for side in sides)
        return not (self.gradients and node.function == "eq" and seeks and not any(arg.on_host for arg in node.args))


def is_extreme(node: Expr) -> bool:
    return isinstance(node, Reduce) and node.kind in ("max", "min")
