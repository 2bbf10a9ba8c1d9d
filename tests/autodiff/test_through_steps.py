"""The printed backwards, tangents, second derivatives and batches of recurrences and orders."""

import itertools
import re
import textwrap

import pytest
from spec_files import ROOT

import codegen
from codegen.autodiff.adjoint import derived_formula
from codegen.checker.gradients import written_against_derived
from codegen.checker.inputs import draw_inputs
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload, free_sizes
from codegen.ir.spec import Workload

BACKWARD = re.compile(r"(?m)^backward: \[.*\n")
FOUND = [path for folder in ("recurrences", "order") for path in sorted(ROOT.glob(f"tests/specs/{folder}/*.yaml"))]
PATHS = [path for path in FOUND if BACKWARD.search(path.read_text())]


def on_specs(*quick):
    marked = [pytest.param(p, id=p.stem, marks=() if p.stem in quick else pytest.mark.campaign) for p in PATHS]
    return pytest.mark.parametrize("path", marked)


def small_call(spec):
    sizes = dict(zip(free_sizes(spec, spec.op({})), itertools.cycle((3, 4))))
    return bind_workload(spec, Workload("small", sizes, dtype="float64"))


@on_specs("hmm", "knapsack", "rotation", "median")
def test_a_pasted_backward_gives_the_same_gradients(path, tmp_path):
    pasted = "backward: |\n" + textwrap.indent(derived_formula(read_spec(path).op({})), "  ") + "\n"
    (tmp_path / path.name).write_text(BACKWARD.sub(lambda _: pasted, path.read_text()))
    call = small_call(read_spec(tmp_path / path.name))
    assert call.op.written_backward
    found = written_against_derived(call, draw_inputs(call))
    assert found.status == "passed", found.detail


@on_specs("median")
def test_tangents_second_derivatives_and_batches(path):
    pytest.importorskip("torch")
    from transformed import Sample, check_batches, check_derivatives

    spec = read_spec(path)
    sample = Sample(codegen.load(spec), small_call(spec))
    check_derivatives(sample)
    check_batches(sample, [list(sample.inputs)])
