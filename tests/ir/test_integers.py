"""What the compiler claims about integer expressions, held against trying every value."""

import itertools
import operator
import random

import numpy as np
import pytest

from codegen.algebra.gather import gather
from codegen.algebra.monotone import first_reaching
from codegen.errors import SpecError
from codegen.ir.bits import BITWISE
from codegen.ir.evaluate import evaluate
from codegen.ir.inequalities import never_negative
from codegen.ir.nodes import (
    TRUE,
    Apply,
    Const,
    Index,
    Load,
    Symbol,
    Type,
    eq,
    maximum,
    minimum,
    ne,
    select,
    size_symbol,
)
from codegen.ir.op import Definition, Op, Scatter, Tensor
from codegen.ir.primitives import PRIMITIVES, apply
from codegen.ir.printer import format_expr
from codegen.ir.proofs import prove_reads
from codegen.ir.ranges import divisor, interval
from codegen.ir.simplify import simplify
from codegen.reference import run_op

N, M, STRIDE, SHIFT = size_symbol("N"), Symbol("M", least=0, step=2), Symbol("stride", least=1), Symbol("shift")
RANGES = {"N": range(6), "M": range(0, 7, 2), "stride": range(1, 4), "shift": range(-3, 4)}
CALLS = [dict(zip(RANGES, numbers, strict=True)) for numbers in itertools.product(*RANGES.values())]
ROW, COLUMN, TAP = Index("i", N), Index("j", M), Index("t", Const(3))
BELOW = Index("b", ROW)
DATA = Load("k", (), Type.INT)
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, eq, ne)
OPERATORS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, minimum, maximum)


def table(ranges, indices):
    """A column for each name, with a row for every combination in which the indices are in range."""
    grids = np.meshgrid(*ranges.values(), *[range(7)] * len(indices), indexing="ij")
    columns = dict(zip([*ranges, *(index.name for index in indices)], map(np.ravel, grids), strict=True))
    real = np.all([value_of(index < index.extent, columns) for index in indices], axis=0)
    return {name: column[real] for name, column in columns.items()}


def value_of(expr, columns):
    if isinstance(expr, Apply):
        with np.errstate(all="ignore"):
            return PRIMITIVES[expr.function].numpy(*(value_of(arg, columns) for arg in expr.args))
    if isinstance(expr, Const):
        return np.full(len(columns["N"]), expr.value)
    return columns[expr.tensor if isinstance(expr, Load) else expr.name]


def integer(chance, leaves, depth):
    if depth <= 0 or chance.random() < 0.1:
        return chance.choice(leaves) if chance.random() < 0.75 else Const(chance.randint(-3, 4))
    a, b = integer(chance, leaves, depth - 1), integer(chance, leaves, depth - chance.randint(1, 3))
    if chance.random() < 0.1:
        return select(condition(chance, leaves, depth - 1), a, b)
    if chance.random() < 0.1:
        return apply(chance.choice(["abs", "neg", "sign", "relu"]), a)
    if chance.random() < 0.15:
        return apply(chance.choice([*BITWISE, "shift_right"]), a, b) if depth % 2 else apply("shift_left", a, b % 4)
    return chance.choice((operator.add, operator.sub, *OPERATORS))(a, b)


def condition(chance, leaves, depth):
    if depth > 0 and chance.random() < 0.4:
        a, b = condition(chance, leaves, depth - 1), condition(chance, leaves, depth - 1)
        return chance.choice([a & b, a | b, ~(a & b), ~(a | b)])
    return chance.choice(COMPARISONS)(integer(chance, leaves, depth), integer(chance, leaves, depth - 1))


@pytest.fixture(scope="module")
def expressions():
    chance, leaves = random.Random(0), [N, M, STRIDE, SHIFT, ROW, ROW, COLUMN, TAP, BELOW, DATA]
    columns = table({**RANGES, "shift": (-3, 0, 2), "k": (-2, 0, 5)}, [ROW, COLUMN, TAP, BELOW])
    made = [make(chance, chance.sample(leaves, 3), 3) for make in [integer, integer, condition] * 500]
    return [(expr, value_of(expr, columns)) for expr in made], columns


def test_simplifying_keeps_every_value(expressions):
    made, columns = expressions
    for expr, values in made:
        assert np.array_equal(value_of(simplify(expr), columns), values), format_expr(expr)
    assert sum(simplify(expr) is not expr for expr, _ in made) > len(made) / 2


def test_bounds_divisors_and_signs_hold_for_every_value(expressions):
    made = [(expr, values) for expr, values in expressions[0] if expr.type == Type.INT]
    for written, values in made:
        for expr in (written, simplify(written)):
            assert interval(expr).lo <= int(values.min()) <= int(values.max()) <= interval(expr).hi, format_expr(expr)
            assert not np.any(values % divisor(expr) if divisor(expr) else values), format_expr(expr)
            assert values.min() >= 0 or not never_negative(expr), format_expr(expr)
    assert sum(never_negative(expr) for expr, _ in made) > len(made) / 5


def test_a_call_that_the_range_proof_accepts_reads_inside():
    chance, accepted = random.Random(0), 0
    columns = table({**RANGES, "k": (-9, 0, 9)}, [ROW, TAP])
    for _ in range(400):
        leaves = [ROW, ROW, *chance.sample([N, M, STRIDE, SHIFT, TAP, DATA], 2)]
        subscript, extent = integer(chance, leaves, 2), chance.choice([N, N, M, N + 2])
        guard = chance.choice([TRUE, condition(chance, [subscript, subscript, extent, *leaves], 1)])
        value = select(guard, Load("x", (subscript,), Type.FLOAT), 0)
        inputs = (Tensor("x", "float", (extent,), Type.FLOAT), Tensor("k", "int", (), Type.INT))
        try:
            checks = prove_reads(Op("read", inputs, (), (Definition("y", (ROW, TAP), value),))).checks
        except SpecError:
            continue
        reads = np.all([value_of(each, columns) for each in (guard, *(check.condition for check in checks))], axis=0)
        inside = value_of((subscript >= 0) & (subscript < extent), columns)
        assert inside[reads].all(), format_expr(value)
        accepted += reads.any()
    assert accepted > 200


def rising(chance, index, depth):
    """A map that never decreases."""
    if depth == 0:
        return index
    inner, number = rising(chance, index, depth - 1), chance.choice([Const(2), Const(3), STRIDE, M])
    step = chance.choice([SHIFT, number, -number])
    return chance.choice(
        [inner + step, inner * number, inner // maximum(number, 1), minimum(inner, step), maximum(step, inner)]
    )


def test_the_first_index_that_reaches_a_target():
    chance, target, solved = random.Random(0), Symbol("target"), 0
    columns = table({**RANGES, "target": range(-4, 12)}, [Index("once", Const(1))])
    for _ in range(200):
        f = rising(chance, ROW, chance.randint(1, 4)) if chance.random() < 0.8 else integer(chance, [ROW, STRIDE], 2)
        if (found := first_reaching(simplify(f), ROW, target)) is not None:
            short = [value_of((ROW < N) & (f < target), {**columns, "i": at}) for at in RANGES["N"]]
            assert np.array_equal(value_of(found, columns), np.sum(short, axis=0)), format_expr(f)
            solved += 1
    assert solved > 120


def subscript_of(chance, indices):
    i, j = chance.choices(indices, k=2)
    factor = chance.choice([Const(1), Const(-1), Const(2), Const(-3), STRIDE, j.extent])
    affine = [i, i * factor + SHIFT, i * factor + j, i * STRIDE - 2 * j + 1, i // STRIDE, i // 2 * 3 + j, Const(1)]
    monotone = [rising(chance, i, 3), maximum(minimum(rising(chance, i, 2) + TAP, N - 1), 0)]
    wraps = [(i + SHIFT) % maximum(M, 1), (i - j) % 3, i // STRIDE * 2 + j, i // 2 % 2 + i % 2 * 2, i * SHIFT + j]
    pieces = [apply("abs", i - SHIFT), select(i < M, i, 2 * M - 1 - i), rising(chance, indices[0], 2) + indices[1]]
    return chance.choice([*affine, *monotone, *monotone, *wraps, *pieces, integer(chance, indices, 2)])


def test_a_gather_adds_up_what_its_scatter_does():
    chance, solved, data = random.Random(0), 0, np.random.default_rng(0)
    for _ in range(400):
        indices = chance.choice([(ROW, TAP), (ROW, COLUMN, TAP), (ROW, BELOW, TAP)])
        target = (Index("p", N + 1), Index("q", M + 3))[: chance.randint(1, 2)]
        where = chance.choice([TRUE, condition(chance, indices, 0)])
        value = Load("g", indices, Type.FLOAT) * Load("g", (indices[0],) * len(indices), Type.FLOAT)
        scatter = Scatter(indices, tuple(subscript_of(chance, indices) for _ in target), value, where)
        if (gathered := gather(scatter, target)) is None:
            continue
        solved += 1
        source = Tensor("g", "float", (Const(7),) * len(indices), Type.FLOAT)
        both = (Definition("scattered", target, Const(0.0), (scatter,)), Definition("gathered", target, gathered))
        op = Op("both", (source,), tuple(Tensor(each.name, "float", each.shape, Type.FLOAT) for each in both), both)
        for call in chance.sample(CALLS, 4):
            g = data.integers(1, 100, [evaluate(extent, call) for extent in source.shape]).astype(float)
            found = run_op(op, {"g": g}, call)
            assert np.array_equal(*found.values()), ([*map(format_expr, (*scatter.subscripts, where))], call)
    assert solved > 250
