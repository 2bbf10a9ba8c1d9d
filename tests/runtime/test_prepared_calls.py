"""What a repeated call skips, and `value_and_grad`."""

import numpy as np
import pytest
import torch
from example_specs import write_spec

import codegen
from codegen import CallError
from codegen.runtime.planner import Planner

X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)

CROP = """
    inputs:
      x: float[N]
    params:
      share: float
    sizes:
      M: int(N * share)
    require: [share <= 1]
    outputs:
      y: float[M]
    forward: |
      y[m] = pad(x, 0)[m] * share
"""


@pytest.fixture
def bindings(monkeypatch):
    stages, find = [], Planner.find
    monkeypatch.setattr(Planner, "find", lambda self, stage, *rest: stages.append(stage) or find(self, stage, *rest))
    return stages


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_value_and_grad_gives_the_outputs_and_changes_no_input(tmp_path, kind):
    total, x = kind(X[0]), kind(X[1])
    outputs, gradients = codegen.load(write_spec(tmp_path, "accumulate")).value_and_grad(total, x, d_y=kind(X[2]))
    found = [outputs.new_total, outputs.y, gradients["x"], total]
    assert [type(each) for each in found] == [type(x)] * 4
    assert [each.tolist() for each in found] == [
        each.tolist() for each in (X[0] + X[1], X[0] * X[1], X[0] * X[2], X[0])
    ]


def test_a_new_array_or_float_param_binds_nothing_and_is_still_used(bindings):
    op = codegen.load("rms_norm", "cuda", emulate=True)
    op._prepared.limit = 4
    for eps in [0.5, 0.5, *range(1, 9), 0.5]:
        x = torch.tensor(X + eps, requires_grad=True)
        y = torch.nn.functional.rms_norm(x, (4,), eps=eps)
        y.backward(torch.tensor(X))
        found, gradients = op.value_and_grad(X + eps, d_y=X, eps=eps)
        np.testing.assert_allclose([found, gradients["x"]], [y.detach(), x.grad], atol=1e-5)
    assert bindings == ["training", "backward"] and len(op._prepared) == 4


def test_a_float_param_that_sizes_and_requirements_read_is_bound_again(tmp_path):
    op = codegen.load(write_spec(tmp_path, "crop", CROP))
    assert [op(np.ones(4), share=share).tolist() for share in (0.5, 0.25)] == [[0.5, 0.5], [0.25]]
    with pytest.raises(CallError, match="share <= 1"):
        op(np.ones(4), share=1.5)


def test_a_remembered_backward_still_refuses_a_bad_call(tmp_path):
    op, x = codegen.load("rms_norm"), torch.tensor(X)
    op.backward(x, d_y=x)
    for message, bad in {
        "NumPy array": X,
        "not list": [1.0],
        "sparse": x.to_sparse(),
        "negated": x._neg_view(),
    }.items():
        with pytest.raises(CallError, match=message):
            op.backward(x, d_y=bad)


def test_a_zero_tensor_is_refused_by_an_explicit_backward():
    op, x = codegen.load("rms_norm"), torch.tensor(X, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    op.backward(x, d_y=torch.zeros(3, 4))
    with pytest.raises(CallError, match="have no memory"):
        op.backward(x, d_y=zeros)


def test_an_explicit_backward_with_atomics_obeys_deterministic_mode(tmp_path):
    op, table = codegen.load(write_spec(tmp_path, "lookup"), "cuda", emulate=True), torch.tensor(X)
    arguments = {"table": table, "index": torch.tensor([0, 0, 2]), "d_y": torch.ones(3, 4)}
    assert op.backward(**arguments)["table"][:, 0].tolist() == [2, 0, 1]
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="backward pass of lookup adds with atomics"):
            op.backward(**arguments)
    finally:
        torch.use_deterministic_algorithms(False)
