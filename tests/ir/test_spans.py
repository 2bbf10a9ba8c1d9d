"""The range of an index in which a test may hold, and that in which it must, against trying every value."""

import itertools

import pytest

from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import Const, Index, eq
from codegen.ir.simplify import simplify
from codegen.ir.spans import span_of
from codegen.ir.walk import substitute

i, j = Index("i", Const(9)), Index("j", Const(13))
TESTS = [j <= i, j > i - 3, 2 * j < i + 5, 7 - 3 * j <= i, (j <= i) | (j < 4), (j <= i) & (j > i - 2), eq(j, i + 2)]


@pytest.mark.parametrize("test", TESTS, ids=range(len(TESTS)))
def test_a_span_holds_all_that_pass_and_its_sure_part_no_other(test):
    span = span_of(simplify(test), j)
    for row, column in itertools.product(range(9), range(13)):
        at = {i: Const(row), j: Const(column)}
        passes, start, stop, sure_start, sure_stop = (evaluate(substitute(each, at), {}) for each in (test, *span))
        assert start <= column < stop or not passes
        assert passes or not sure_start <= column < sure_stop
