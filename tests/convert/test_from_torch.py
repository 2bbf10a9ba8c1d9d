"""PyTorch functions and modules become short specs that compute the same, or are refused at the user's line."""

import json
import math
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from spec_files import ROOT

import codegen
from codegen.checker.against import load_function
from codegen.cli import main

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn, randn  # noqa: E402
from torch_models import MODELS  # noqa: E402

from codegen.convert.comparing import differences  # noqa: E402
from codegen.convert.tracing import Example  # noqa: E402

SLOW_TO_TRACE = (
    *("CausalSelfAttention", "TrainingResidual", "UpBlock", "PatchEmbedding", "SqueezeExcite"),
    *("grouped_attention", "dice_loss", "contrastive_loss", "next_token_loss", "modulated_norm", "geglu"),
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def converted(function, *inputs, **keywords):
    """The spec's keys, once it is seen to agree with the function."""
    text = codegen.from_torch(function, *inputs, **keywords)
    assert differences(codegen.loads(text), Example(function, inputs, keywords)) == []
    return yaml.safe_load(text)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.campaign] * (n in SLOW_TO_TRACE)) for n in MODELS])
def test_a_model_gives_a_short_spec_for_other_sizes_and_params(name):
    model = MODELS[name]
    function = model.make()
    text = codegen.from_torch(function, *model.inputs(2, 5, 4), **model.keywords)
    op, keywords = codegen.loads(text), {key: 1.5 * value for key, value in model.keywords.items()}
    assert differences(op, Example(function, model.inputs(3, 7, 6), keywords)) == []
    statements = [line for line in yaml.safe_load(text)["forward"].splitlines() if line[0] not in " )"]
    assert len(statements) <= 2 * model.lines


@pytest.mark.campaign
@pytest.mark.parametrize("target", ["triton", "cuda"])
@pytest.mark.parametrize("name", MODELS)
def test_a_models_kernels_agree_with_it(name, target):
    model = MODELS[name]
    function = model.make()
    text = codegen.from_torch(function, *model.inputs(2, 5, 4), **model.keywords)
    op = codegen.loads(text, target=target, emulate=True)
    assert differences(op, Example(function, model.inputs(3, 7, 6), model.keywords)) == []


def test_the_page_shows_the_spec_that_its_example_gives():
    code, text = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/from-pytorch.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["text"] == text


def test_attention_is_plain_definitions():
    model = MODELS["grouped_attention"]
    spec = yaml.safe_load(codegen.from_torch(model.make(), *model.inputs(2, 5, 4)))
    assert (spec["require"], spec["sizes"]) == (["H % HK == 0"], {"G": "H // HK"})
    assert spec["forward"].splitlines() == [
        "score[b, h, t, s] = sum(q[b, h, t, d] * k[b, h // G, s, d] for d in D) / sqrt(D) if s <= t else -inf",
        "top[b, h, t] = detach(max(score[b, h, t, s] for s in S))",
        "total[b, h, t] = sum(exp(score[b, h, t, s] - top[b, h, t]) for s in S)",
        "share[b, h, t, s] = exp(score[b, h, t, s] - top[b, h, t]) / total[b, h, t]",
        "y[b, h, t, e] = sum(share[b, h, t, s] * v[b, h // G, s, e] for s in S)",
    ]


def test_attention_with_a_spelled_out_softmax_takes_one_pass(tmp_path):
    def function(q, k, v):
        scores = (q @ k.mT).float()
        weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
        return (weights / weights.sum(-1, keepdim=True)).to(v.dtype) @ v

    q = torch.empty(2, 12, 1024, 64, dtype=torch.bfloat16, device="meta")
    (path := tmp_path / "spelled.yaml").write_text(codegen.from_torch(function, q, q, q))
    kernels = CliRunner().invoke(main, ["show", str(path)], catch_exceptions=False).output.split("\nkernel ")
    assert "stores y[" in kernels[1]


def test_converted_attention_takes_one_pass_and_stores_no_scores(tmp_path):
    q, k = (torch.empty(2, heads, 1024, 64, dtype=torch.bfloat16, device="meta") for heads in (12, 4))
    mask = q.new_empty(2, 1, 1024, 1024)
    function = MODELS["eager_attention"].make()
    (path := tmp_path / "eager.yaml").write_text(
        codegen.from_torch(lambda q, k, v, mask: function(q, k, v, mask.detach(), 0.1), q, k, k, mask)
    )
    kernels = CliRunner().invoke(main, ["show", str(path)], catch_exceptions=False).output.split("\nkernel ")
    assert "stores y[" in kernels[1] and "stores d_k[" in kernels[-1]
    assert not [axes for axes in re.findall(r"stores \w+\[(.*?)\]", "".join(kernels)) if "T" in axes and "S" in axes]


def test_a_loss_for_each_row_keeps_its_axis():
    spec = converted(lambda x, label: F.cross_entropy(x, label, reduction="none"), randn(3, 5), torch.tensor([0, 4, 2]))
    assert spec["outputs"] == {"y": "float[N]"}


def test_the_example_gives_the_layout_and_the_gradients_to_tune_for():
    x = randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    op = codegen.loads(codegen.from_torch(lambda x, w: F.conv2d(x, w), x, randn(6, 3, 1, 1, requires_grad=True)))
    assert (op.spec.frozen, op.spec.workloads["example"].layout) == (("x",), "channels_last")
    assert op(x, randn(6, 3, 1, 1)).is_contiguous(memory_format=torch.channels_last)


def test_a_convolutions_bias_has_the_size_of_its_channels():
    keys = converted(nn.Conv2d(3, 4, 3), randn(2, 3, 8, 9))
    assert (keys["inputs"]["weight"], keys["inputs"]["bias"]) == ("float[O, C, KH, KW]", "float[O]")


def test_a_convolution_takes_any_batch_and_any_filter():
    op = codegen.loads(codegen.from_torch(F.conv1d, randn(2, 3, 8), randn(4, 3, 3)))
    assert differences(op, Example(F.conv1d, [randn(16, 3, 20), randn(4, 3, 17)], {})) == []


def test_reshapes_cancel():
    spec = converted(lambda x: x.view(-1, x.size(2)).softmax(1).view(x.shape), randn(2, 3, 4))
    assert "//" not in spec["forward"] and "%" not in spec["forward"]


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(4))
        self.register_buffer("gain", randn(4))
        self.layer, self.ramp = nn.Linear(4, 4), None

    def forward(self, x, *, labels):
        if self.ramp is None:
            self.ramp = torch.arange(x.size(1))
        self.average = 0.9 * self.average + 0.1 * x.mean(0).detach()
        return {"fitted": self.layer(x) * self.gain + self.ramp, "is_right": x.argmax(1) == labels}


def test_a_modules_tensors_follow_the_calls_and_the_module_is_left_as_it_was():
    module = Tracker()
    spec = converted(module, randn(3, 4), labels=torch.tensor([0, 1, 3]))
    assert list(spec["inputs"]) == ["x", "labels", "layer_weight", "layer_bias", "average", "gain"]
    assert list(spec["outputs"]) == ["fitted", "is_right", "new_average"]
    assert spec["inplace"] == {"new_average": "average"}
    assert (spec["backward"], spec["frozen"]) == (["x", "layer_weight", "layer_bias", "gain"], ["gain"])
    assert spec["workloads"] == {"example": {"N": 3, "D": 4, "dtype": "float32"}}
    assert module.ramp is None and not module.average.any()


def test_a_param_that_became_a_plain_number_keeps_its_value():
    def function(x, base, shift, delta, count):
        return F.huber_loss(x * math.log(base), x + torch.tensor(shift), delta=delta) * count

    spec = converted(function, randn(5), base=10.0, shift=0.5, delta=0.25, count=3)
    assert list(spec["params"]) == ["base", "shift", "delta"]
    assert set(spec["require"]) == {"base == 10.0", "shift == 0.5", "delta > 0"}


@pytest.mark.parametrize(
    "function",
    [lambda x: x * 2 if x.size(0) > 1 else x, lambda x: x * 2 if x.size(1) % 3 else x, lambda x: x.squeeze(0)],
    ids=["comparison", "remainder", "squeeze"],
)
def test_a_call_that_would_take_another_branch_is_refused(function):
    op = codegen.loads(codegen.from_torch(function, randn(3, 4)))
    assert torch.equal(op(torch.ones(2, 1)), function(torch.ones(2, 1)))
    with pytest.raises(codegen.CallError, match="breaks"):
        op(torch.ones(1, 3))


def test_writes_reach_every_view():
    def function(x):
        y = x.clone()
        row = y[0]
        y[y > 1] = 0
        y.t()[1::2] *= 2
        y.view(-1)[3] = 5
        with torch.no_grad():
            y.clamp_(min=-0.5)
        return y, row

    assert converted(function, randn(3, 4))["backward"] == ["x"]


def test_the_last_of_several_writes_counts():
    spec = converted(lambda x, i, y: x.index_put((i,), y), randn(4, 2), torch.tensor([3, 0, -1]), randn(3, 2))
    assert spec["backward"] == ["x", "y"]


def test_dtypes_are_those_of_pytorch():
    def function(x, n):
        return x.float().sum(), (x.float() * 3).to(x.dtype) + 1, n * 7, n / 2

    spec = converted(function, randn(4).bfloat16(), torch.tensor([100, 3], dtype=torch.uint8))
    assert [each.partition("[")[0] for each in spec["outputs"].values()] == ["float32", "float", "uint8", "float32"]
    assert "dtype(x)" in spec["forward"]


def test_a_quotient_by_another_sum_is_still_rounded():
    text = codegen.from_torch(lambda x: (x / x.sum()).half().float(), randn(3))
    assert codegen.loads(text)(torch.ones(3)).tolist() == [0.333251953125] * 3


TWICE = torch.tensor([0, 0])


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.index_add(0, TWICE, x), [244, 100]),
        (lambda x: x.index_put((TWICE,), x, accumulate=True), [244, 100]),
        (lambda x: x.scatter_reduce(0, TWICE, x, "mean"), [81, 100]),
        (lambda x: torch.arange(128 * x.size(0) + 2, dtype=torch.uint8)[255:], [255, 0, 1]),
        (lambda x: torch.where(x > 150, x, -1), [200, 255]),
        (lambda x: torch.maximum(x, torch.tensor(-100)), [200, 156]),
        (lambda x: x == -56, [True, False]),
        (lambda x: x.to(torch.int8).to(torch.int16), [-56, 100]),
    ],
)
def test_narrow_integers_wrap_round(function, expected):
    x = torch.tensor([200, 100], dtype=torch.uint8)
    assert codegen.loads(codegen.from_torch(function, x))(x).tolist() == function(x).tolist() == expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_number_is_rounded_before_it_is_compared_in_16_bits(dtype):
    def function(x, limit):
        return x == 0.1, x == limit, x == torch.tensor(0.1), x > 0.5

    x = torch.tensor([0.1, 0.7], dtype=dtype)
    text = codegen.from_torch(function, x, limit=0.7)
    found = [each.tolist() for each in codegen.loads(text)(x)]
    assert found == [each.tolist() for each in function(x, 0.7)] == [[True, False], [False, True]] * 2
    assert "x[n] > 0.5" in text


def test_an_index_out_of_range_reads_zero_and_writes_nothing():
    text = codegen.from_torch(lambda x, i: (x[i], x.index_put((i,), torch.tensor(9.0))), randn(3), TWICE)
    read, written = codegen.loads(text)(torch.tensor([1.0, 2, 3]), torch.tensor([3, -5, -1]))
    assert (read.tolist(), written.tolist()) == ([0, 0, 3], [1, 2, 9])


def test_a_list_may_start_from_an_empty_tensor():
    assert converted(lambda x: torch.cat([torch.tensor([]), x]), randn(3))["forward"] == "y[n] = x[n]\n"


def test_the_conditions_of_one_guard_come_in_a_fixed_order():
    spec = converted(lambda x: F.avg_pool3d(x, (6, 3, 4)), randn(1, 1, 7, 5, 9))
    assert spec["require"] == ["D >= 6", "H >= 3", "W >= 4"]


def test_names_that_the_language_needs_are_left_free():
    def function(N, d_N, inf, max, sum):
        return {"a: b": torch.maximum(N, max).sum() * sum + d_N + inf}

    spec = converted(function, *randn(4, 3), sum=2.0)
    assert (list(spec["inputs"]), list(spec["outputs"])) == (["N", "d_N2", "inf2", "max"], ["a_b"])


class Sign(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()


LARGE = torch.ones(100, 1, 1)


@pytest.mark.parametrize(
    ("function", "message", "line"),
    [
        (lambda x: x if x.sum() > 0 else -x, "turns data into a Python value", "x.sum() > 0"),
        (lambda x: x[x > 0], "aten.index.Tensor gives a shape that depends on data", "x[x > 0]"),
        (lambda x: torch.linalg.inv(x), "which aten.linalg_inv calls, has no formula", "linalg.inv(x)"),
        (lambda x: F.dropout(x), "draws random numbers", "F.dropout(x)"),
        (lambda x: x * 1j, "complex", "x * 1j"),
        (lambda x: torch.view_as_complex(x[:, :2].contiguous()), "gives complex numbers", "view_as_complex"),
        (lambda x: x.scatter_reduce(0, x.argsort(0), x, "amax"), "scatters can only add", "scatter_reduce"),
        (lambda x: F.embedding_bag(x.argsort(), x, scale_grad_by_freq=True), "by frequency", "F.embedding_bag"),
        (lambda x: x.to(torch.uint16), "converts to torch.uint16", "x.to(torch.uint16)"),
        (lambda x: x * LARGE, "reads a tensor that is no input", "x * LARGE"),
        (lambda x: x.numpy(), "PyTorch cannot trace this", "x.numpy()"),
        (lambda x: Sign.apply(x), "autograd.Function", "x.sign()"),
    ],
)
def test_a_refusal_names_the_reason_and_the_line(function, message, line):
    with pytest.raises(codegen.SpecError, match=message) as caught:
        codegen.from_torch(function, randn(3, 3))
    assert caught.value.where.file == __file__ and line in caught.value.where.text


@pytest.mark.parametrize(("inputs", "message"), [([2], "has no tensor"), ([torch.ones(0, 3)], "has no elements")])
def test_an_example_needs_elements(inputs, message):
    with pytest.raises(codegen.SpecError, match=message):
        codegen.from_torch(lambda x: x, *inputs)


@pytest.mark.parametrize(
    ("other", "wrong"),
    [
        (lambda x: x * 1.001, "y["),
        (lambda x: x + x / 1000 - x.detach() / 1000, "d_x["),
        (lambda x: x.double(), "y is torch.float32"),
        (lambda x: x * math.nan, "y["),
    ],
)
def test_the_comparison_sees_a_small_difference(other, wrong):
    op = codegen.loads(codegen.from_torch(lambda x: x, randn(5)))
    assert differences(op, Example(other, [randn(5)], {}))[0].startswith(wrong)


MODEL = """
import torch

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(4))

    def forward(self, x, shift=0.5):
        print("this must stay out of the JSON")
        return x * self.gain + shift

steps = []

def counting(x):
    steps.append(x)
    return x * len(steps)

def example():
    return torch.randn(3, 4)

def broken():
    return 1 / 0
"""


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("model.py").write_text(MODEL)
    load_function.cache_clear()

    def run(options, status):
        result = CliRunner().invoke(main, ["new", "mine", "--json", *options.split()], catch_exceptions=False)
        assert (result.exit_code, Path("mine.yaml").exists()) == (status, status == 0), result.output
        return json.loads(result.stdout)

    yield run
    load_function.cache_clear()  # other tests have a model.py too


def test_the_command_writes_a_modules_spec(new):
    assert new("--from model.py:Scale --inputs model.py:example", 0) == {"written": ["mine.yaml"]}
    assert codegen.load("mine.yaml")(np.ones((1, 2)), np.full(2, 3.0), shift=2).tolist() == [[5, 5]]


def test_the_command_writes_nothing_that_disagrees(new):
    assert "PyTorch's is" in new("--from model.py:counting --inputs model.py:example", 1)["differences"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--from model.py:Scale", "go together"),
        ("--from model.py --inputs model.py:example", "--from takes FILE.py:FUNCTION"),
        ("--from model.py:Scale --inputs model.py:broken", "model.py:broken raised ZeroDivisionError"),
    ],
)
def test_the_command_explains_bad_input(new, options, message):
    assert message in new(options, 2)["error"]


def test_without_pytorch_both_say_what_to_install(new, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install" in new("--from model.py:Scale --inputs model.py:example", 1)["error"]
    with pytest.raises(codegen.UnavailableError, match="pip install"):
        codegen.from_torch(abs, np.ones(3))
