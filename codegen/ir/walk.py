"""Visiting and rewriting expressions. Each node of the shared graph is handled once."""

import functools
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, KeysView, Mapping, Sequence
from typing import ParamSpec, TypeVar

from codegen.ir.nodes import ONE, TRUE, ZERO, Const, Expr, Index, Load, Operand, Reduce, Symbol, args_of, lift

Result = TypeVar("Result")
Node = TypeVar("Node", bound=Expr)
Arguments = ParamSpec("Arguments")

_FRAMES = 200_000  # a chain of 20,000 nodes, the most a spec may have, at several frames a node


class _RaisedLimit:
    """The limit is one for all threads, so the first to enter raises it and the last to leave puts it back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._before = threading.RLock(), 0, 0

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                self._before = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self._before, _FRAMES))

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside and sys.getrecursionlimit() == _FRAMES:  # else the program has set its own since
                sys.setrecursionlimit(self._before)


_RAISED_LIMIT = _RaisedLimit()


def allow_deep_recursion(entry: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Passes recurse along chains of nodes. Python-to-Python calls use no C stack, so only the limit is in the way."""

    @functools.wraps(entry)
    def deep(*args: Arguments.args, **named: Arguments.kwargs) -> Result:
        with _RAISED_LIMIT:
            return entry(*args, **named)

    return deep


def per_node(analysis: Callable[[Expr], Result]) -> Callable[[Expr], Result]:
    """Remembers a context-free analysis on the node itself."""

    @functools.wraps(analysis)
    def remembered(node: Expr) -> Result:
        memo: dict[object, Result] = node.memo
        if analysis not in memo:
            memo[analysis] = analysis(node)
        return memo[analysis]

    return remembered


def postorder(*roots: Expr, enter: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Every node once, children first. A node that `enter` refuses is visited, but not its children."""
    seen: set[Expr] = set()
    stack: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if (children := node.children) and (enter is None or enter(node)):
                    stack.append((node, iter(children)))
                    break
                yield node
        else:
            if (parent := stack.pop()[0]) is not None:
                yield parent


def find(kind: type[Node], *roots: Expr) -> list[Node]:
    return [node for node in postorder(*roots) if isinstance(node, kind)]


def _collector(kind: type[Node]) -> Callable[[Expr], KeysView[Node]]:
    """Makes a `find` that is remembered on each node, so that asking about every link of a chain costs one walk."""

    @per_node
    def collect(node: Expr) -> KeysView[Node]:
        first, *others = [collect(child) for child in node.children] or [{}.keys()]
        others += [{node: None}.keys()] if isinstance(node, kind) else []
        return first if all(each <= first for each in others) else dict.fromkeys(itertools.chain(first, *others)).keys()

    return collect


loads_in, reductions_in = _collector(Load), _collector(Reduce)


def is_plain(element: Load) -> bool:
    """Whether each subscript is an index or a literal, with no arithmetic."""
    return all(isinstance(subscript, Index | Const) for subscript in element.subscripts)


def tensors_read(*roots: Expr) -> set[str]:
    return {load.tensor for root in roots for load in loads_in(root)}


def rewrite(root: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Applies `rule` to every node, after its children."""
    return rewritten(root, rule)[root]


def rewritten(root: Expr, rule: Callable[[Expr], Expr]) -> dict[Expr, Expr]:
    """What `rewrite` makes of each node."""
    done: dict[Expr, Expr] = {}
    for node in postorder(root):
        done[node] = rule(_rebuilt(node, done))
    return done


def _rebuilt(node: Expr, done: Mapping[Expr, Expr]) -> Expr:
    children = tuple([done[child] for child in node.children])
    return node if children == node.children else node.with_children(children)


def replace(root: Expr, nodes: Mapping[Node, Expr]) -> Expr:
    """Swaps whole nodes, with no regard for scope."""
    done: dict[Expr, Expr] = dict(nodes.items())
    for node in postorder(root, enter=lambda node: node not in nodes):
        if node not in done:
            done[node] = _rebuilt(node, done)
    return done[root]


def outside_reductions(*roots: Expr) -> list[Expr]:
    """The nodes whose indices all mean what they do at the roots."""
    return list(postorder(*roots, enter=lambda node: not isinstance(node, Reduce)))


def replace_outside_reductions(root: Expr, nodes: Mapping[Expr, Expr]) -> Expr:
    """As `replace`, but leaves reductions alone: inside one, an index of the same name may be its own."""
    return replace(root, {**{node: node for node in reductions_in(root)}, **nodes})


def substitute(root: Expr, values: Mapping[Index, Expr]) -> Expr:
    """Puts values in place of free indices. A reduction's own index is renamed where it would capture one."""
    if all(index is value for index, value in values.items()) and not reductions_in(root):
        return root
    done: dict[Expr, Expr] = {}
    incoming = {index.name for value in values.values() for index in value.free}

    def visit(node: Expr) -> Expr:
        if not node.free:
            return node
        if node not in done:
            if isinstance(node, Index) and node in values:
                done[node] = values[node]
            elif isinstance(node, Reduce):
                done[node] = reduction(node) if _reaches(node, values) else node
            else:
                done[node] = node.with_children([visit(child) for child in node.children])
        return done[node]

    def reduction(node: Reduce) -> Expr:
        inner, own = dict(values), []
        taken = incoming | {index.name for index in (*node.free, *node.indices)}
        for index in node.indices:
            name = fresh(index.name, taken) if index.name in incoming else index.name
            taken.add(name)
            own.append(Index(name, substitute(index.extent, inner)))
            inner.pop(index, None)
            if own[-1] is not index:
                inner[index] = own[-1]
        children = [*own, *(substitute(e, inner) for e in (node.body, node.where))]
        return node.with_children(children if node.default is None else [*children, visit(node.default)])

    return visit(root) if values else root


def _reaches(node: Expr, indices: Collection[Index]) -> bool:
    return any(index in indices or _reaches(index.extent, indices) for index in node.free)


def bind_symbols(root: Expr, values: Mapping[str, Operand]) -> Expr:
    return rewrite(root, lambda node: lift(values.get(node.name, node)) if isinstance(node, Symbol) else node)


def rename_tensors(root: Expr, names: Mapping[str, str]) -> Expr:
    def read(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor in names:
            return Load(names[node.tensor], node.subscripts, node.type)
        return node

    return rewrite(root, read)


def _numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name}{'_' * name[-1].isdigit()}{number}"


def _first_free(name: str, taken: Collection[str], start: int) -> int:
    return next(number for number in itertools.count(start) if _numbered(name, number) not in taken)


def fresh(name: str, taken: Collection[str]) -> str:
    return _numbered(name, _first_free(name, taken, 1))


class Names:
    """Hands out fresh names. Each search goes on where the last one for that wish ended."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._numbers: dict[str, int] = {}

    def take(self, wish: str) -> str:
        self._numbers[wish] = _first_free(wish, self.taken, self._numbers.get(wish, 1))
        self.taken.add(name := _numbered(wish, self._numbers[wish]))
        return name


def operands(expr: Expr, function: str) -> list[Expr]:
    """The leaves of a tree of one associative function."""
    found, stack = [], [expr]
    while stack:
        node = stack.pop()
        if args := args_of(node, function):
            stack.extend(reversed(args))
        else:
            found.append(node)
    return found


def conjuncts(condition: Expr) -> list[Expr]:
    return [part for part in dict.fromkeys(operands(condition, "and")) if part is not TRUE]


def all_of(conditions: Iterable[Expr]) -> Expr:
    parts = list(dict.fromkeys(part for condition in conditions for part in conjuncts(condition)))
    return functools.reduce(operator.and_, parts) if parts else TRUE


def product(factors: Iterable[Expr]) -> Expr:
    parts = [factor for factor in factors if factor is not ONE]
    return functools.reduce(operator.mul, parts) if parts else ONE


def sum_of(*terms: Expr) -> Expr:
    parts = [term for term in terms if term is not ZERO]
    return functools.reduce(operator.add, parts) if parts else ZERO


def row_major(indices: Sequence[Index]) -> Expr:
    """The flat number of the point that the indices give, with the last one counting fastest."""
    number: Expr = indices[0] if indices else ZERO
    for index in indices[1:]:
        number = number * index.extent + index
    return number


def numbered(indices: Iterable[Index]) -> dict[Index, Expr]:
    """Stand-ins named by their places, so that values which differ only in their indices' names become one node."""
    return {index: Index(f"#{at}", index.extent) for at, index in enumerate(indices)}


def common_and_rest(options: Sequence[Sequence[Expr]]) -> tuple[list[Expr], Expr]:
    """For alternatives that are each a list of tests: those that all have, and the disjunction of what is left."""
    common = [test for test in options[0] if all(test in each for each in options)]
    return common, functools.reduce(
        operator.or_, [all_of(test for test in each if test not in common) for each in options]
    )
