"""Which values a call uses. The questions are put as formulas, which the reference then evaluates."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from codegen.ir.nodes import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Apply,
    Const,
    Expr,
    Index,
    Load,
    Reduce,
    Type,
    args_of,
    convert,
    select,
)
from codegen.ir.op import Definition, Op, Scatter, Tensor
from codegen.ir.primitives import apply
from codegen.ir.walk import all_of, postorder, rewrite, substitute
from codegen.reference import Array, run_op

_ALARMS = "alarms."
_MOST_PERIODS = 2**12  # further out, rounding an argument can move it by a whole period, which no estimate follows


class _Site(NamedTuple):
    """A space of indices, and for each node in it the condition under which its value is used."""

    indices: tuple[Index, ...]
    used: Mapping[Expr, Expr]


def _any_of(conditions: Iterable[Expr]) -> Expr:
    parts = [each for each in dict.fromkeys(conditions) if each is not FALSE]
    return functools.reduce(operator.or_, parts) if parts else FALSE


def _uses(name: str) -> str:
    return f"uses.{name}"


class _Usage:
    """Follows `results` back to the inputs, and counts the uses of each element in a definition of its own.

    Every step of a recurrence counts as used.
    """

    def __init__(self, op: Op, results: Collection[str]) -> None:
        self.op, self.sites, self.counts = op, list[_Site](), list[Definition]()
        self._reads: dict[str, list[Scatter]] = defaultdict(list)
        for each in reversed(op.definitions):
            self._count(each.name, each.indices, ONE if each.name in results or each.loops else ZERO)
            self._visit(each.indices, [(each.value, Load(_uses(each.name), each.indices, Type.INT) > 0)])
            for scatter in each.scatters:
                inside = [(at >= 0) & (at < size) for at, size in zip(scatter.subscripts, each.shape, strict=True)]
                lands = all_of([scatter.where, *inside, Load(_uses(each.name), scatter.subscripts, Type.INT) > 0])
                placing = [(part, TRUE) for part in (scatter.where, *scatter.subscripts)]
                self._loop((), scatter.indices, TRUE, [*placing, (scatter.value, lands)])
        for tensor in op.inputs:
            self._count(tensor.name, tuple(Index(f"i{axis}", size) for axis, size in enumerate(tensor.shape)), ZERO)

    def run(self, names: Collection[str], arrays: Mapping[str, Array], values: Mapping[str, Any]) -> dict[str, Array]:
        outputs = tuple(Tensor(each.name, "int64", each.shape, Type.INT) for each in self.counts)
        counting = replace(self.op, outputs=outputs, definitions=(*self.op.definitions, *self.counts))
        return run_op(counting, arrays, values, names)

    def _count(self, name: str, indices: tuple[Index, ...], start: Expr) -> None:
        self.counts.append(Definition(_uses(name), indices, start, tuple(self._reads[name])))

    def _visit(self, indices: tuple[Index, ...], roots: Sequence[tuple[Expr, Expr]]) -> None:
        reasons: dict[Expr, list[Expr]] = defaultdict(list)
        for root, when in roots:
            reasons[root].append(when)
        used: dict[Expr, Expr] = {}
        for node in reversed(list(postorder(*reasons, enter=lambda node: isinstance(node, Apply | Load)))):
            when = used[node] = _any_of(reasons[node])
            if isinstance(node, Reduce):
                self._reduction(indices, node, when)
            elif args := args_of(node, "select"):
                for child, condition in zip(args, (TRUE, args[0], ~args[0]), strict=True):
                    reasons[child].append(all_of([when, condition]))
            elif isinstance(node, Apply | Load):
                for child in node.children:
                    reasons[child].append(when)
            if isinstance(node, Load):
                self._reads[node.tensor].append(Scatter(indices, node.subscripts, ONE, when))
        self.sites.append(_Site(indices, used))

    def _reduction(self, outer: tuple[Index, ...], node: Reduce, when: Expr) -> None:
        own: dict[Index, Index] = {}  # renamed, since an outer index may have the same name
        for index in node.indices:
            own[index] = Index(f"{index.name}.{len(outer)}", substitute(index.extent, own))
        where, body = substitute(node.where, own), substitute(node.body, own)
        self._loop(outer, tuple(own.values()), when, [(where, when), (body, all_of([when, where]))])
        if node.default is not None:
            self._visit(outer, [(node.default, when)])

    def _loop(
        self, outer: tuple[Index, ...], own: tuple[Index, ...], when: Expr, roots: Sequence[tuple[Expr, Expr]]
    ) -> None:
        for position, index in enumerate(own):
            self._visit((*outer, *own[:position]), [(index.extent, when)])
        self._visit((*outer, *own), roots)


def unused_elements(op: Op, arrays: Mapping[str, Array], values: Mapping[str, Any]) -> dict[str, Array]:
    """For each float input in `arrays`, the elements that no term reads. A skipped term has a filter by now."""
    names = [tensor.name for tensor in op.inputs if tensor.type == Type.FLOAT and tensor.name in arrays]
    counts = _Usage(op, [tensor.name for tensor in op.outputs]).run([*map(_uses, names)], arrays, values)
    return {name: counts[_uses(name)].reshape(arrays[name].shape) == 0 for name in names}


def stays_in_range(
    op: Op, results: Collection[str], arrays: Mapping[str, Array], values: Mapping[str, Any], least: float, most: float
) -> bool:
    """Whether every integer behind `results` fits in 64 bits, and every computed float is 0 or between these sizes."""
    definitions = tuple(each.map(lambda root: rewrite(root, _as_sigmoid)) for each in op.definitions)
    usage = _Usage(replace(op, definitions=definitions), results)
    alarms = []
    for indices, used in usage.sites:
        tests = [when & test for node, when in used.items() if (test := _leaves_range(node, least, most)) is not FALSE]
        alarms += [Scatter(indices, (), ONE, _any_of(tests))] if tests else []
    usage.counts.append(Definition(_ALARMS, (), ZERO, tuple(alarms)))
    return not np.any(usage.run([_ALARMS], arrays, values)[_ALARMS])


def _as_sigmoid(node: Expr) -> Expr:
    """Its `exp` may overflow, since the result is then 0 either way."""
    match node:
        case Apply("div", (Const(1), Apply("add", (Const(1), Apply("exp", (power,)))))):
            return apply("sigmoid", -power)
    return node


def _leaves_range(node: Expr, least: float, most: float) -> Expr:
    def size(value: Expr) -> Expr:
        return apply("abs", convert(value, Type.FLOAT))

    most = most if node.type == Type.FLOAT else 2.0**63 - 2**12
    if isinstance(node, Reduce) and node.kind in ("sum", "mean", "prod"):  # in any order, so no term may cancel
        term = select(size(node.body) < math.inf, size(node.body), 1)
        return replace(node, kind="prod" if node.kind == "prod" else "sum", body=term, default=None) > most
    if not isinstance(node, Apply) or node.on_host or node.type == Type.BOOL or node.function == "select":
        return FALSE
    if node.type == Type.INT:
        wraps = node.function in ("add", "sub", "mul", "neg", "abs")
        return size(apply(node.function, *(convert(arg, Type.FLOAT) for arg in node.args))) > most if wraps else FALSE
    outside = (size(node) > most) | ((size(node) > 0) & (size(node) < least))
    if node.function in ("sin", "cos", "tan", "mod"):
        period = size(node.args[1]) if node.function == "mod" else Const(math.pi)
        outside |= size(node.args[0]) > _MOST_PERIODS * period
    return all_of([outside, *(size(arg) < math.inf for arg in node.args)])
