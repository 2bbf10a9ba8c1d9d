"""What docs/python.md promises. New commands, options, targets and specs need no change here."""

import ast
import inspect
import re
from pathlib import Path

import click
import numpy as np
import pytest

import codegen
from codegen.build.files import render
from codegen.cli import main
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.runtime import planner
from codegen.runtime.arrays import TORCH
from codegen.runtime.passes import pass_of

SPEC = Path(__file__).parent / "promised/row_scale.yaml"
SIGNATURE = "x, weight=None, *, gain=1.0, shift=(0, 0), sign='plus'"
SIZES = "--workload --set --dtype --target --json"
OPTIONS = {
    "build": f"{SIZES} -o --output --card --check",
    "test": f"{SIZES} --device --against --case --seed",
    "tune": f"{SIZES} --budget --log --ray",
    "bench": f"{SIZES} --against --plot",
    "show": f"{SIZES} --stage --card",
    "new": "--json",
    "doctor": "--json",
}

pytestmark = pytest.mark.filterwarnings("error::codegen.schedule.tuned.TunedFileWarning")


@pytest.fixture(scope="module")
def built():
    return render(read_spec(SPEC), ["triton", "cuda"])


def test_the_package_exports_load_and_three_errors():
    assert codegen.__all__ == dir(codegen) == ["CallError", "SpecError", "UnavailableError", "load"]
    assert issubclass(codegen.CallError, ValueError) and issubclass(codegen.UnavailableError, RuntimeError)
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(codegen.load).parameters.values()]
    assert str(inspect.Signature(parameters)) == "(spec, target=None, *, emulate=False, tuned=True)"


@pytest.mark.parametrize("target", [None, "numpy", "triton", "cuda"])
def test_a_loaded_op_has_its_specs_signature(target):
    op = codegen.load(str(SPEC), target)
    assert (op.__name__, op.__doc__) == ("row_scale", "Rows, scaled to unit length.")
    assert str(inspect.signature(op)) == f"({SIGNATURE})"


def test_outputs_and_gradients_go_by_the_specs_names():
    op, x = codegen.load(SPEC), np.array([3.0, 4.0])
    assert op(x)._fields == ("y", "total")
    gradients = op.backward(x, d_total=np.float64(1), wrt=["x"])
    outputs, same = op.value_and_grad(x, d_total=np.float64(1), wrt=["x"])
    assert outputs.total == op(x).total and np.array_equal(same["x"], gradients["x"])
    assert {name: each.tolist() for name, each in gradients.items()} == {"x": [6, 8]}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_command_keeps_its_options(name):
    command = main.get_command(click.Context(main), name)
    assert {option for each in command.params for option in each.opts} >= set(OPTIONS[name].split())


def test_the_triton_file_exports_one_function(built):
    body = ast.parse(built["row_scale/row_scale_triton.py"]).body
    assert "__all__ = ['row_scale']" in map(ast.unparse, body)
    assert [ast.unparse(node.args) for node in body if getattr(node, "name", "") == "row_scale"] == [SIGNATURE]


def test_the_header_keeps_its_declarations_in_their_order(built):
    """No line may come between them, since a field or a constant there would move the others."""
    assert '#include "row_scale.h"' in built["row_scale/row_scale.cu"]
    code = re.sub(r"//.*|#(if|endif).*", "", built["row_scale/row_scale.h"])
    assert " ".join(SPEC.with_suffix(".declarations.txt").read_text().split()) in " ".join(code.split())


def test_a_tuned_file_of_format_1_takes_effect_in_a_build(built, tmp_path):
    (tmp_path / SPEC.name).write_bytes(SPEC.read_bytes())
    untuned = render(read_spec(tmp_path / SPEC.name), ["triton"])
    tuned_launch = r"row_scale_plus_(forward|backward)_small\w*, \(B \+ 31\) // 32,[^()]*num_warps=16"
    assert re.findall(tuned_launch, built["row_scale/row_scale_triton.py"]) == ["forward", "backward"]
    assert re.findall(tuned_launch, untuned["row_scale/row_scale_triton.py"]) == []


@pytest.mark.parametrize("stage", ["training", "backward"])
@pytest.mark.parametrize(("tuned", "expected"), [(True, ("cuda", True)), (False, ("triton", False))])
def test_a_tuned_file_of_format_1_gives_load_its_target_and_schedule(monkeypatch, stage, tuned, expected):
    monkeypatch.setattr(planner, "_card", lambda device: "Example card")
    monkeypatch.setattr(planner, "_can_run", lambda target: True)
    monkeypatch.setattr(planner, "_likely_faster", lambda *call: "triton")
    op = codegen.load(SPEC, tuned=tuned)
    target, program = op._planner._choose(pass_of(bind_workload(op.spec, op.spec.workloads["small"]), stage), TORCH, 0)
    assert (target, program.sources[0].threads == 16 * 32) == expected
