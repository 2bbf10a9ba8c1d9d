"""Evaluates the syntax tree of an expression to IR nodes. Helpers are inlined, and nothing is simplified."""

import ast
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from codegen.frontend import fractions, operators, reads
from codegen.frontend.checks import negation
from codegen.frontend.fractions import Scalar
from codegen.frontend.limits import MAX_NESTING, TOO_DEEP
from codegen.frontend.names import FUNCTIONS, NUMBER_HINTS, as_integer, as_number, as_operand, look_up, not_a_function
from codegen.frontend.powers import Power
from codegen.frontend.reductions import REDUCTIONS, Loops, reduce, sort, with_even_ties
from codegen.frontend.scope import (
    Array,
    Choice,
    Group,
    GroupIndex,
    Helper,
    Items,
    Padded,
    Scope,
    Unsettled,
    Value,
    describe,
)
from codegen.frontend.syntax import bind_arguments, error_at, holds_return, location, source, subscripts_of
from codegen.ir import facts
from codegen.ir.dtypes import DTYPES, type_of
from codegen.ir.nodes import TRUE, ZERO, Const, Expr, Type, convert, maximum
from codegen.ir.primitives import PRIMITIVES, apply


def value_of(node: ast.expr, scope: Scope) -> Value:
    scope.context.spend(1, node)
    match node:
        case ast.Constant(value=str(text)):
            return Choice(text)
        case ast.Constant(value=int(number) | float(number)):
            return _literal(node, number)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number) | float(number))):
            return _literal(node, -number)
        case ast.Name():
            return look_up(node, scope)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return Items(tuple([value_of(item, scope) for item in items]))
        case ast.UnaryOp(op=ast.USub()):
            operand = operand_of(node.operand, scope)
            return Const(-math.inf) if operand is Const(math.inf) else operators.call("neg", operand)
        case ast.UnaryOp(op=ast.UAdd()):
            return operand_of(node.operand, scope)
        case ast.UnaryOp(op=ast.Not()):
            condition = condition_of(node.operand, scope)
            return negation(condition) if isinstance(condition, Const) else ~condition
        case ast.UnaryOp(op=ast.Invert()):
            return operators.inverted(node.operand, operand_of(node.operand, scope))
        case ast.BinOp():
            return operators.binary(node, operand_of(node.left, scope), operand_of(node.right, scope), scope.checks)
        case ast.BoolOp():
            return _logic(node, scope)
        case ast.Compare():
            return _comparison(node, scope)
        case ast.IfExp():
            return _branch(node.test, lambda: value_of(node.body, scope), lambda: value_of(node.orelse, scope), scope)
        case ast.Subscript():
            return _element(node, scope)
        case ast.Call():
            return _call(node, scope)
    hints = {
        ast.Attribute: "functions go by their bare names, as in exp(x[i]), and sizes by those in `inputs`",
        ast.Slice: "there are no slices: give each axis an index",
        ast.GeneratorExp: "put it in a reduction, such as sum(...)",
        ast.Starred: "pass a group's index to a helper without its star",
    }
    constants = {"`...`": "any number of axes is `*B`", "`None`": "an optional input or param has a number as default"}
    hint = hints.get(type(node)) or constants.get(source(node), "")
    raise error_at(node, f"{source(node)} is not part of the language", hint)


def number_of(node: ast.expr, scope: Scope) -> Scalar:
    return as_number(node, value_of(node, scope))


def operand_of(node: ast.expr, scope: Scope) -> Scalar | Power:
    """Like `number_of`, but a `Power` keeps both of its values."""
    return as_operand(node, value_of(node, scope))


def condition_of(node: ast.expr, scope: Scope) -> Expr:
    value = fractions.split(number_of(node, scope))[0]
    return Const(bool(value.value)) if isinstance(value, Const) else convert(value, Type.BOOL)


def settled(test: ast.expr, scope: Scope) -> bool:
    """The value of a test that must be known at compile time."""
    condition = condition_of(test, scope)
    if not isinstance(condition, Const):
        message = f"this branch is chosen at compile time, but {source(test)} is not known then"
        raise error_at(test, message, "test choice and bool params here; select values with `a if condition else b`")
    return bool(condition.value)


def integer_of(node: ast.expr, scope: Scope) -> Expr:
    return as_integer(node, value_of(node, scope))


def extent_of(node: ast.expr, scope: Scope) -> Expr:
    """The length of an axis, or a group's symbol."""
    if isinstance(node, ast.Name) and isinstance(group := scope.get(node.id), Group):
        return group.size
    extent = integer_of(node, scope)
    if scope.context.is_group(extent):
        return extent * 1  # `size(B)` is one plain axis, but the bare symbol would be taken for the group
    if not extent.on_host:
        return extent if scope.checks.proves(extent, 0) else maximum(extent, 0)
    return scope.checks.at_least(extent, 0, f"the extent {source(node)} is negative", location(node))


def subscripts(node: ast.Subscript, scope: Scope) -> reads.Subscripts:
    return _items(subscripts_of(node), scope)


def _items(nodes: Sequence[ast.expr], scope: Scope) -> reads.Subscripts:
    found = []
    for item in nodes:
        value = value_of(item.value if isinstance(item, ast.Starred) else item, scope)
        if isinstance(item, ast.Starred) and not isinstance(value, GroupIndex):
            raise error_at(item, f"only an index over a group takes a star, and this is {describe(value)}")
        found.append((item, value))
    return found


def enter_loop(target: ast.expr, over: ast.expr, loops: Loops, scope: Scope) -> tuple[Loops, Scope]:
    """Returns `loops` with the clause `for target in over` added, and a scope in which `target` is bound."""
    name = target.value if isinstance(target, ast.Starred) else target
    if not isinstance(name, ast.Name):
        raise error_at(target, "a `for` takes one index", "write `for i in N for j in M`")
    start: Expr = ZERO
    match over:
        case ast.Call(func=ast.Name(id="range")) if not isinstance(scope.get("range"), Helper):
            if over.keywords or len(over.args) not in (1, 2):
                raise error_at(over, "`range` takes an end, or a start and an end", "for a step, multiply the index")
            *first, end = [integer_of(arg, scope) for arg in over.args]
            start = first[0] if first else ZERO
            extent = end if start is ZERO else end - start
            if scope.context.is_group(extent) or not (start is ZERO and scope.checks.proves(extent, 0)):
                extent = maximum(extent, 0)
        case _:
            extent = extent_of(over, scope)
    scope, index = scope.enter(name.id, extent)
    if start is not ZERO:
        scope = scope.bind({name.id: start + index})
    return Loops((*loops.indices, index), loops.where, start), scope


def _literal(node: ast.expr, number: int | float) -> Const:
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise error_at(node, f"{source(node)} does not fit in 64 bits", "write it as a float")
    return Const(number)


def _logic(node: ast.BoolOp, scope: Scope) -> Expr:
    is_and = isinstance(node.op, ast.And)
    conditions = []
    with ExitStack() as guards:
        for operand in node.values:
            conditions.append(condition := condition_of(operand, scope))
            if condition is Const(not is_and):
                break
            guards.enter_context(scope.checks.given(condition if is_and else negation(condition)))
    return operators.join("and" if is_and else "or", conditions)


def _comparison(node: ast.Compare, scope: Scope) -> Expr:
    sides = [(side, value_of(side, scope)) for side in (node.left, *node.comparators)]
    results = []
    for operator, (left, a), (right, b) in zip(node.ops, sides, sides[1:], strict=False):
        function, others = operators.COMPARISONS.get(type(operator)), [b]
        if isinstance(operator, ast.In | ast.NotIn) and isinstance(b, Items):
            function, others = "eq" if isinstance(operator, ast.In) else "ne", list(b.values)
        elif function is None:
            raise error_at(node, f"{source(node)} is not part of the language", "compare with `==`, or `in (a, b)`")
        tests: list[Expr] = []
        for other in others:
            if isinstance(a, Choice) and isinstance(other, Choice) and function in ("eq", "ne"):
                tests.append(Const(operators.same_choice(right, a, other) == (function == "eq")))
            else:
                tests.append(operators.compare(function, as_number(left, a), as_number(right, other)))
        results.append(operators.join("or" if function == "eq" else "and", tests))
    return operators.join("and", results)


def _branch(test: ast.expr, then: Callable[[], Value], otherwise: Callable[[], Value], scope: Scope) -> Value:
    """Evaluates only one side if the test is known at compile time, and else selects between both."""
    condition = condition_of(test, scope)
    if isinstance(condition, Const):
        return then() if condition.value else otherwise()
    with scope.checks.given(condition):
        a = then()
    with scope.checks.given(negation(condition)):
        b = otherwise()
    return _select(test, condition, a, b, scope)


def _select(test: ast.expr, condition: Expr, a: Value, b: Value, scope: Scope) -> Value:
    scope.context.spend(1, test)
    if isinstance(a, Items) and isinstance(b, Items) and len(a.values) == len(b.values):
        return Items(tuple([_select(test, condition, *pair, scope) for pair in zip(a.values, b.values, strict=True)]))
    for value in (a, b):
        if not _is_number(value):
            message = f"{source(test)} is not known at compile time, so it selects numbers, not {describe(value)}"
            raise error_at(test, message, NUMBER_HINTS[type(value)])
    return operators.call("select", condition, as_operand(test, a), as_operand(test, b))


def _is_number(value: Value) -> bool:
    return isinstance(value, Scalar | Power) or (isinstance(value, Array) and not value.shape)


def _element(node: ast.Subscript, scope: Scope) -> Value:
    match node.value:
        case ast.Call(func=ast.Name(id="argsort"), args=[ast.GeneratorExp() | ast.ListComp() as elements, *_]):
            if not isinstance(scope.get("argsort"), Helper):
                return _place_in_order(node.value, elements, node.slice, scope)
    match value_of(node.value, scope):
        case Array() as array:
            return reads.read(node, array, subscripts(node, scope), scope.context)
        case Padded() as padded:
            return reads.read_padded(node, padded, subscripts(node, scope), scope.context)
        case Items() as items:
            return reads.read_item(node, items, subscripts(node, scope), scope.context)
        case other:
            raise error_at(node, f"{source(node.value)} is {describe(other)}, which takes no subscripts")


def _call(node: ast.Call, scope: Scope) -> Value:
    if not isinstance(node.func, ast.Name):
        raise error_at(node, f"{source(node.func)} is not a function", "functions go by their bare names, as in exp(x)")
    name, known = node.func.id, scope.get(node.func.id)
    if isinstance(known, Helper):
        return _inline(node, known.definition, scope)
    if name in scope.context.callees:
        raise error_at(node, f"a call of the spec `{name}` is a statement of its own", f"write `t = {name}(...)`")
    if name in REDUCTIONS and node.args and isinstance(node.args[0], ast.GeneratorExp | ast.ListComp):
        return _reduction(node, name, node.args[0], scope)
    if name == "random":
        return _random(node, scope)
    if name == "cast":
        return _cast(node, scope)
    if name == "gelu":
        return _gelu(node, scope)
    if name in FUNCTIONS:
        return _function(node, name, scope)
    if name == "pad":
        given = bind_arguments(node, ["x", "value"], required=2)
        if not isinstance(array := value_of(given["x"], scope), Array):
            raise error_at(node, f"`pad` takes a whole tensor, not {describe(array)}", "write pad(x, 0)[i]")
        return Padded(array, number_of(given["value"], scope))
    if name == "size":
        if not isinstance(group := value_of(bind_arguments(node, ["group"], required=1)["group"], scope), Group):
            raise error_at(node, f"`size` takes a group of axes, not {describe(group)}", "a plain size is its name")
        return group.size
    raise not_a_function(node, name, scope)


def _function(node: ast.Call, name: str, scope: Scope) -> Scalar | Power:
    arity, chains = PRIMITIVES[name].arity, name in ("min", "max")
    if node.keywords or len(node.args) < arity or (len(node.args) > arity and not chains):
        count = f"{arity} or more arguments" if chains else f"{arity} argument{'s' * (arity > 1)}"
        hint = f"to reduce an axis, write {name}(x[i] for i in N)" if chains else ""
        raise error_at(node, f"`{name}` takes {count}, by position", hint)
    args = [operand_of(arg, scope) for arg in node.args]
    result = operators.call(name, *args[:arity])
    for arg in args[arity:]:
        result = operators.call(name, result, arg)
    if len(args) > arity and isinstance(result, Expr) and result.type == Type.FLOAT and not result.on_host:
        return with_even_ties(result, [fractions.inexact(operators.usual(arg)) for arg in args])
    return result


def _gelu(node: ast.Call, scope: Scope) -> Scalar | Power:
    given = bind_arguments(node, ["x", "approximate"], required=1, positional=1)
    form = value_of(given["approximate"], scope) if "approximate" in given else Choice("none")
    if not isinstance(form, Choice) or form.value not in ("none", "tanh"):
        raise error_at(given["approximate"], '`approximate` is "none" or "tanh"')
    return operators.call("gelu_tanh" if form.value == "tanh" else "gelu", operand_of(given["x"], scope))


def _random(node: ast.Call, scope: Scope) -> Expr:
    if node.keywords or not node.args:
        raise error_at(node, "`random` takes a seed and indices, by position", "write random(seed, i, j)")
    numbers = [integer_of(node.args[0], scope)]
    for item, value in _items(node.args[1:], scope):
        numbers.append(value.index if isinstance(value, GroupIndex) else as_integer(item, value))
    return apply("random", *numbers)


def _cast(node: ast.Call, scope: Scope) -> Expr:
    given = bind_arguments(node, ["value", "dtype"], required=2)
    code: Expr
    match given["dtype"]:
        case ast.Name(id=name) if name in DTYPES:
            code, kind = Const(DTYPES.index(name)), type_of(name)
        case ast.Call(func=ast.Name(id="dtype"), args=[tensor], keywords=[]):
            if not (isinstance(array := value_of(tensor, scope), Array) and array.is_input):
                raise error_at(tensor, f"`dtype` takes an input, and {source(tensor)} is not one")
            code, kind = facts.dtype_code(array.name), array.type
        case other:
            raise error_at(other, f"{source(other)} is not a dtype", "write `dtype(x)`, or a name such as `float16`")
    operand = operand_of(given["value"], scope)
    if kind == Type.INT:
        operand = operators.call("int", operators.call("round", operand))
    value = operators.usual(operand)
    return fractions.truth(value) if kind == Type.BOOL else apply("cast", code, convert(fractions.inexact(value), kind))


def _reduction(node: ast.Call, kind: str, generator: ast.GeneratorExp | ast.ListComp, scope: Scope) -> Scalar:
    if len(node.args) > 1:
        raise error_at(node.args[1], f"`{kind}` takes one generator", "a value for no elements is `default=...`")
    given = bind_arguments(node, ["elements", "default", "ties"], required=1)
    loops, body = _elements(generator, scope)
    default = number_of(given["default"], scope) if "default" in given else None
    ties = value_of(given["ties"], scope) if "ties" in given else None
    return reduce(node, kind, loops, body, default, ties, scope.context)


def _place_in_order(node: ast.Call, generator: ast.GeneratorExp | ast.ListComp, at: ast.expr, scope: Scope) -> Expr:
    given = bind_arguments(node, ["elements", "descending", "default"], required=1, positional=1)
    descending = "descending" in given and settled(given["descending"], scope)
    default = integer_of(given["default"], scope) if "default" in given else None
    return sort(node, *_elements(generator, scope), integer_of(at, scope), descending, default, scope.context)


def _elements(generator: ast.GeneratorExp | ast.ListComp, scope: Scope) -> tuple[Loops, Scalar]:
    """A generator's `for` and `if` clauses, and the value of its element."""
    loops, inner = Loops(), scope
    with ExitStack() as guards:
        for clause in generator.generators:
            loops, inner = enter_loop(clause.target, clause.iter, loops, inner)
            for test in clause.ifs:
                condition = condition_of(test, inner)
                loops = replace(loops, where=operators.join("and", [loops.where, condition]))
                guards.enter_context(scope.checks.given(condition))
        return loops, number_of(generator.elt, inner)


def _inline(node: ast.Call, helper: ast.FunctionDef, scope: Scope) -> Value:
    if helper.name in scope.helpers:
        raise error_at(node, f"`{helper.name}` calls itself", "helpers are inlined, so they cannot recurse")
    if len(scope.helpers) >= MAX_NESTING:
        raise error_at(node, TOO_DEEP)
    names, defaults = [arg.arg for arg in helper.args.args], helper.args.defaults
    given = bind_arguments(node, names, required=len(names) - len(defaults))
    inner = replace(scope, local={}, helpers=(*scope.helpers, helper.name))
    values = {name: value_of(arg, scope) for name, arg in given.items()}
    for name, default in zip(reversed(names), reversed(defaults), strict=False):
        if name not in values:
            values[name] = value_of(default, inner)
    return _run(helper, helper.body, inner.bind(values))


def _run(helper: ast.FunctionDef, statements: list[ast.stmt], scope: Scope) -> Value:
    """The value that these statements of a helper return."""
    for position, statement in enumerate(statements):
        if isinstance(statement, ast.Return) and statement.value is not None:
            return value_of(statement.value, scope)
        if isinstance(statement, ast.If) and holds_return(statement):
            return _run_branches(helper, statement, statements[position + 1 :], scope)
        scope = assign_locals(statement, scope)
    raise error_at(helper, f"`{helper.name}` can reach its end without a `return`")


def _run_branches(helper: ast.FunctionDef, branch: ast.If, rest: list[ast.stmt], scope: Scope) -> Value:
    return _branch(
        branch.test,
        lambda: _run(helper, branch.body + rest, scope),
        lambda: _run(helper, branch.orelse + rest, scope),
        scope,
    )


def assign_locals(statement: ast.stmt, scope: Scope) -> Scope:
    """The scope after a statement that only assigns local names."""
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return scope.bind({name: value_of(statement.value, scope)})
        case ast.Assign(targets=[ast.Tuple(elts=targets)]):
            names = [target.id for target in targets if isinstance(target, ast.Name)]
            items = value_of(statement.value, scope)
            if isinstance(items, Items) and len(items.values) == len(names) == len(targets):
                return scope.bind(dict(zip(names, items.values, strict=True)))
            raise error_at(statement, "the two sides must list the same number of names and values")
        case ast.Expr(value=ast.Constant(value=str())):  # a docstring
            return scope
        case ast.If():
            return _assign_in_branches(statement, scope)
    hint = "it takes `name = ...`, `if` and `return ...`; define tensors outside it, and loop with a reduction"
    raise error_at(statement, "a helper cannot hold this statement", hint)


def _assign_in_branches(branch: ast.If, scope: Scope) -> Scope:
    def after(statements: list[ast.stmt], condition: Expr) -> Scope:
        inner = scope
        with scope.checks.given(condition):
            for statement in statements:
                inner = assign_locals(statement, inner)
        return inner

    condition = condition_of(branch.test, scope)
    if isinstance(condition, Const):
        return after(branch.body if condition.value else branch.orelse, TRUE)
    then, otherwise = after(branch.body, condition), after(branch.orelse, negation(condition))
    merged: dict[str, Value] = {}
    for name in {**then.local, **otherwise.local}:
        a, b = then.get(name), otherwise.get(name)
        # A branch that does not assign the name leaves it what it was outside, such as a param.
        in_both = name in then.local and name in otherwise.local
        if a is None or b is None or Unsettled() in (a, b) or not (in_both or (_is_number(a) and _is_number(b))):
            merged[name] = Unsettled()
        else:
            merged[name] = a if a is b else _select(branch.test, condition, a, b, scope)
    return scope.bind(merged)
