"""What docs/python.md promises. New commands, options, targets and specs need no change here."""

import ast
import inspect
import re
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pytest
from paper_card import PaperCard

import codegen
from codegen.build.files import render
from codegen.cli import main
from codegen.frontend import read_spec
from codegen.host.workloads import bind_workload
from codegen.runtime import planner
from codegen.runtime.arrays import TORCH
from codegen.runtime.passes import pass_of
from codegen.schedule.device import DEFAULT_CARD

SPEC = Path(__file__).parents[1] / "promised/row_scale.yaml"
SIGNATURE = "x, weight=None, *, gain=1.0, shift=(0, 0), sign='plus'"
SIZES = "--workload --set --dtype --target --json"
OPTIONS = {
    "build": f"{SIZES} -o --output --card --check",
    "test": f"{SIZES} --device --against --case --seed",
    "tune": f"{SIZES} --budget --log --ray",
    "bench": f"{SIZES} --against --plot",
    "show": f"{SIZES} --stage --card",
    "new": "--from --inputs --json",
    "doctor": "--json",
}

pytestmark = pytest.mark.filterwarnings("error::codegen.schedule.search.tuned.TunedFileWarning")


@pytest.fixture(scope="module")
def built():
    return render(read_spec(SPEC), ["triton", "cuda"])


def test_the_package_exports_three_functions_and_three_errors():
    assert (
        codegen.__all__ == dir(codegen) == ["CallError", "SpecError", "UnavailableError", "from_torch", "load", "loads"]
    )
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


@pytest.mark.parametrize("stage", ["training", "backward"])
@pytest.mark.parametrize(
    ("card", "rows", "dtype", "is_tuned"),
    [
        ("Example card", 512, "float32", True),
        ("Example card", 1500, "float32", True),
        ("Example card", 4096, "float32", False),
        ("Example card", 512, "bfloat16", False),
        ("Another card", 512, "float32", False),
    ],
)
def test_a_tuned_file_of_format_1_takes_effect_in_a_triton_file(stage, card, rows, dtype, is_tuned):
    spec = read_spec(SPEC)
    call = bind_workload(spec, replace(spec.workloads["small"], sizes={"B": (rows,), "D": 256}, dtype=dtype))
    with PaperCard(spec, replace(DEFAULT_CARD, name=card)) as paper:
        (launch,) = paper.plan(pass_of(call, stage))
    assert (launch.arguments["BLOCK_B"] == 32, launch.options["num_warps"] == 16) == (is_tuned, is_tuned)


def test_a_tuned_file_of_format_1_takes_effect_in_a_cuda_file(built, tmp_path):
    (tmp_path / SPEC.name).write_bytes(SPEC.read_bytes())
    untuned = render(read_spec(tmp_path / SPEC.name), ["cuda"])
    tuned_kernel = r"__launch_bounds__\(512\)\s+(?:void )?row_scale_plus_(forward|backward)_small"
    assert re.findall(tuned_kernel, built["row_scale/row_scale.cu"]) == ["forward", "backward"]
    assert re.findall(tuned_kernel, untuned["row_scale/row_scale.cu"]) == []


@pytest.mark.parametrize("stage", ["training", "backward"])
@pytest.mark.parametrize(("tuned", "expected"), [(True, ("cuda", True)), (False, ("triton", False))])
def test_a_tuned_file_of_format_1_gives_load_its_target_and_schedule(monkeypatch, stage, tuned, expected):
    monkeypatch.setattr(planner, "_can_run", lambda target: True)
    monkeypatch.setattr(planner, "_likely_faster", lambda *call: "triton")
    op = codegen.load(SPEC, tuned=tuned)
    one = pass_of(bind_workload(op.spec, op.spec.workloads["small"]), stage)
    target, program = op._planner._choose(one, TORCH, 0, replace(DEFAULT_CARD, name="Example card"))
    assert (target, one.staged(program).calls[0].source.threads == 16 * 32) == expected
