"""A branch around the dear side of a select, for the tiles in which no lane takes that side."""

from collections import Counter
from collections.abc import Mapping, Sequence

from codegen.ir.nodes import FLOAT_ZERO, Expr, Type, args_of, select
from codegen.ir.walk import conjuncts, loads_in
from codegen.tiles.kernel import Branch, Declare, Let, Read, Statement, Update, Var, statements, variables_read
from codegen.tiles.tidy import nested

_DEAR = 200  # instructions for each element. Beside those, asking all lanes costs little where some do take it.


def may_skip(node: Expr) -> bool:
    """Whether it is a select by data. Autodiff's tests against 0 do not count, since they mostly pass."""
    tests = conjuncts(node.children[0]) if args_of(node, "select") and node.type == Type.FLOAT else []
    return any(loads_in(test) and FLOAT_ZERO not in args_of(test, "ne") for test in tests)


def with_guards(body: Sequence[Statement], selects: set[Var], costs: Mapping[Expr, int]) -> tuple[Statement, ...]:
    """`selects` are the variables that may get a branch, and `costs` has each variable's instructions."""
    uses = Counter(var for each in statements(body) for var in variables_read(each))

    def guarded(block: Sequence[Statement]) -> tuple[Statement, ...]:
        rest, done = list(block), list[Statement]()
        while rest:
            last = rest.pop()
            if isinstance(last, Let) and last.var in selects and (args := args_of(last.value, "select")):
                var, (test, value, other) = last.var, args
                own = _only_for(value, rest, uses)
                if sum(costs.get(each.var, 1) for each in own if each.var.axes == var.axes) >= _DEAR:
                    rest = [each for each in rest if each not in own]
                    then = (*own, Update(var, select(test, value, var)))
                    done += [Branch(test, then, ()), Declare(var, other)]
                    continue
            done.append(nested(last, guarded))
        return tuple(reversed(done))

    return guarded(body)


def _only_for(value: Expr, before: Sequence[Statement], uses: Mapping[Var, int]) -> list[Let | Read]:
    """Of the plain statements at the end of `before`, those that nothing needs but one use of the value."""
    own, inside = list[Let | Read](), Counter([value])
    for each in reversed(before):
        if not isinstance(each, Let | Read):
            break
        if inside[each.var] == uses[each.var]:
            own.insert(0, each)
            inside.update(variables_read(each))
    return own
