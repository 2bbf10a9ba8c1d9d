"""Keeping fractions right where their numerators pass 64 bits, as a time in nanoseconds times a rate does.

A numerator that may overflow is divided term by term, or compared and converted in floats once it is large. The range
proof needs the plain arithmetic, so this runs after it. Subscripts and extents that no data goes into are left as they
are, since the gradients invert them.
"""

from dataclasses import replace

from codegen.frontend.fractions import marked_numerator
from codegen.frontend.powers import LARGEST_INT
from codegen.ir.dtypes import DTYPES, integer_range
from codegen.ir.nodes import (
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Load,
    Rule,
    Symbol,
    Type,
    args_of,
    convert,
    maximum,
    select,
)
from codegen.ir.op import Op, Size, expressions_of
from codegen.ir.primitives import PRIMITIVES, apply
from codegen.ir.ranges import Interval, Named, interval
from codegen.ir.walk import (
    all_of,
    find,
    per_node,
    postorder,
    reductions_in,
    replace_outside_reductions,
    rewrite,
    substitute,
    tensors_read,
)

_SAFE = 2.0**62  # a float estimate below this leaves room for its own error
_LARGEST_SIZE = 2**31
_LARGE_LITERAL = 2**16
_DEEPEST = 4  # how many levels of temporaries are inlined into a numerator
_ARITHMETIC = ("add", "sub", "neg", "mul", "select")
_ORDERED = ("abs", "min", "max", "clamp", "relu")


def without_wrapping(op: Op) -> Op:
    change = _OverflowGuard(op).changed
    checks = (
        replace(each, value=change(each.value))
        if isinstance(each, Size)
        else replace(each, condition=change(each.condition))
        for each in op.checks
    )
    return replace(op.map(change), checks=tuple(checks))


class _OverflowGuard:
    def __init__(self, op: Op) -> None:
        self.op = op
        self._done: dict[Expr, Expr] = {}
        definitions = op.all_definitions
        pointwise = [
            each for each in definitions if not (each.scatters or each.loops) and not reductions_in(each.value)
        ]
        self.integers = {each.name: each for each in pointwise if each.value.type == Type.INT}
        self.data_free: set[str] = set()  # the temporaries that no data goes into
        for each in self.integers.values():
            if tensors_read(each.value) <= self.data_free:
                self.data_free.add(each.name)
        roots = expressions_of(definitions)
        extents = [index.extent for index in find(Index, *roots)]
        extents += [extent for tensor in op.tensors.values() for extent in tensor.shape]
        self.sizes = {symbol.name for symbol in find(Symbol, *extents)}
        places = [*extents, *(each for load in find(Load, *roots) for each in load.subscripts)]
        places += [each for definition in definitions for s in definition.scatters for each in s.subscripts]
        read = tensors_read(*places)
        for each in reversed(definitions):
            if each.name in read and each.name in self.data_free:
                places.append(each.value)
                read |= tensors_read(each.value)
        self.positions = set(postorder(*places))  # every node that goes into a subscript or an extent

    def changed(self, node: Expr) -> Expr:
        if node not in self._done:
            self._done[node] = self._rebuilt(node)
        return self._done[node]

    def _rebuilt(self, node: Expr) -> Expr:
        if isinstance(node, Apply) and (_is_test(node) or node.function in ("floordiv", "mod", "float")):
            numerator = marked_numerator(node.args[0])
            if numerator is not None:
                return self._guarded(node, numerator)
        return node.with_children([self.changed(child) for child in node.children])

    def _guarded(self, node: Apply, numerator: Expr) -> Expr:
        """A division, comparison or conversion of `numerator` that is right even if that overflows."""
        args = [self.changed(arg) for arg in (numerator, *node.args[1:])]
        plain, whole = node.with_children(args), [self._written_out(arg, _DEEPEST) for arg in args]
        is_position = node in self.positions and tensors_read(node) <= self.data_free
        if is_position or not any(map(self._may_wrap, whole if _is_test(node) else whole[:1])):
            return plain
        if node.function in ("floordiv", "mod"):
            quotient, rest = _divmod(whole[0], args[1])
            return quotient + rest // args[1] if node.function == "floordiv" else rest % args[1]
        rough = [_in_floats(arg) for arg in whole]
        fits = all_of(apply("abs", each) < _SAFE for each in rough)
        return select(fits, plain, apply(node.function, *rough))

    def _written_out(self, root: Expr, depth: int) -> Expr:
        """`root` with the integer temporaries that it reads inlined, `depth` levels deep."""
        values: dict[Expr, Expr] = {}
        for node in postorder(root, enter=_is_arithmetic) if depth else ():
            if isinstance(node, Load) and (known := self.integers.get(node.tensor)):
                known = known.map(self.changed)
                at = dict(zip(known.indices, node.subscripts, strict=True))
                values[node] = substitute(self._written_out(known.value, depth - 1), at)
        return replace_outside_reductions(root, values)

    def _may_wrap(self, numerator: Expr) -> bool:
        """Data and params may be anything. Of sizes and indices, only products with a large literal grow that far."""
        nodes = [node for node in postorder(numerator) if node.type == Type.INT]
        is_free = any(isinstance(node, Symbol) and node.name not in self.sizes for node in nodes)
        is_large = any(isinstance(node, Const) and abs(node.value) > _LARGE_LITERAL for node in nodes)
        if not (is_free or is_large) and tensors_read(numerator) <= self.data_free:
            return False

        def bounded(node: Expr) -> Expr:
            if node.type != Type.INT:
                return node
            if isinstance(node, Symbol) and node.name in self.sizes:
                return Named(node.name, Type.INT, Interval(0, _LARGEST_SIZE))
            if isinstance(node, Load) and (tensor := self.op.tensors.get(node.tensor)) and tensor in self.op.inputs:
                dtype = tensor.dtype if tensor.dtype in DTYPES else "int64"
                return Named(node.tensor, Type.INT, Interval(*integer_range(dtype)))
            return node

        return not interval(rewrite(numerator, bounded)).within(-LARGEST_INT - 1, LARGEST_INT)


def _is_test(node: Apply) -> bool:
    return PRIMITIVES[node.function].rule == Rule.COMPARE


def _is_arithmetic(node: Expr) -> bool:
    return isinstance(node, Apply) and node.type == Type.INT and node.function in _ARITHMETIC + _ORDERED


@per_node
def _in_floats(node: Expr) -> Expr:
    if isinstance(node, Apply) and _is_arithmetic(node):
        return apply(node.function, *(arg if arg.type == Type.BOOL else _in_floats(arg) for arg in node.args))
    return convert(node, Type.FLOAT)


def _divmod(node: Expr, by: Expr) -> tuple[Expr, Expr]:
    """`quotient` and `rest` with `node == quotient * by + rest`, found without computing `node` itself.

    The rest is not reduced: it may be negative, or a few times `by`.
    """
    if (key := (_divmod, by)) not in node.memo:
        node.memo[key] = _expand_divmod(node, by)
    found: tuple[Expr, Expr] = node.memo[key]
    return found


def _expand_divmod(node: Expr, by: Expr) -> tuple[Expr, Expr]:
    if not (isinstance(node, Apply) and _is_arithmetic(node)):
        is_small = (node < 0) & (node > -by)  # so that the rest is never larger than the number itself
        return select(is_small, 0, node // by), select(is_small, node, node % by)
    if node.function in _ORDERED:
        return _divmod(_as_select(node), by)
    if args := args_of(node, "select"):
        (a, b), (c, d) = _divmod(args[1], by), _divmod(args[2], by)
        return select(args[0], a, c), select(args[0], b, d)
    quotients, rests = zip(*(_divmod(arg, by) for arg in node.args), strict=True)
    if node.function != "mul":
        return apply(node.function, *quotients), apply(node.function, *rests)
    a, b = rests
    carry, rest = a * b // by, a * b % by
    if interval(by).hi > 2**30:  # `a * b` itself may overflow, and floats then give a result that is near
        fits = apply("abs", a) <= Const(LARGEST_INT) // maximum(apply("abs", b), 1)
        near = convert(apply("floor", a / by * b), Type.INT)
        carry, rest = select(fits, carry, near), select(fits, rest, 0)
    return quotients[0] * node.args[1] + a * quotients[1] + carry, rest


def _as_select(node: Apply) -> Expr:
    """`abs`, `min`, `max`, `clamp` or `relu` as a select whose test is right even if the operands overflow."""
    first, *others = node.args
    if node.function == "clamp":
        return apply("min", maximum(first, others[0]), others[1])
    other = others[0] if others else -first if node.function == "abs" else ZERO
    is_less = select(apply("abs", _in_floats(first - other)) < _SAFE, first - other < 0, _in_floats(first - other) < 0)
    return select(is_less, first, other) if node.function == "min" else select(is_less, other, first)
