"""What an op does to the program around it, and what that program may do with the op."""

import copy
import functools
import io
import itertools
import pickle
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import test_pytorch
from example_specs import write_spec
from test_pytorch import ON_GPU, assert_same, glue_of

import codegen
from codegen.build.files import render
from codegen.build.python_support import support_for
from codegen.frontend import read_spec
from codegen.host.call import settle
from codegen.host.dependence import device_params
from codegen.host.params import FLOAT_OUTPUTS
from codegen.host.views import View
from codegen.ir.walk import allow_deep_recursion
from codegen.schedule.search.tuned import problem_of
from codegen.schedule.shaping import packing

torch = pytest.importorskip("torch")

way, randn, compiled = test_pytorch.way, test_pytorch.randn, test_pytorch.compiled

ROOT = Path(__file__).parents[2]

OWN = {
    "weighted": """
        inputs:
          x: float[N]
          weight: float[N]
          limit: float[N]
        outputs:
          y: float[N]
          twice: float[N]
        forward: |
          y[n] = x[n] * weight[n] if x[n] > limit[n] else 0
          twice[n] = 2 * x[n]
        backward: [x]
    """,
    "blend": """
        inputs:
          x: float[N]
        params:
          beta: float = 0.9
          step: int
        outputs:
          y: float[N]
        forward: |
          kept = beta ** step
          y[n] = x[n] * (1 - kept) if beta > 0 else x[n]
    """,
    "stretch": """
        inputs:
          x: float[N]
        params:
          rate: float
          gain: float
        outputs:
          y: float[N]
        forward: |
          at[n] = n * rate + x[n]
          y[n] = pad(x, 0)[int(at[n])] * gain
    """,
    "fit": """
        inputs:
          x: float[M, K]
          weight: float[N, K]
        outputs:
          loss: float[M]
          scores: float[M, N]
        autocast: float32
        forward: |
          scores[m, n] = sum(x[m, k] * weight[n, k] for k in K)
          loss[m] = mean(scores[m, n] ** 2 for n in N)
        backward: [x, weight]
    """,
}


@pytest.fixture(scope="module")
def load(way, tmp_path_factory):
    return test_pytorch.loader(way, tmp_path_factory.mktemp("ops"), OWN)


def python(code, *arguments, cwd=ROOT):
    run = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, cwd=cwd)
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout.split()


def test_the_recursion_limit_is_left_as_it_was():
    code = (
        "import sys, numpy, codegen\n"
        "sys.setrecursionlimit(700)\n"
        "codegen.load('softmax').backward(numpy.ones(3), d_y=numpy.ones(3))\n"
        "try:\n"
        "    codegen.load('softmax')(numpy.ones(3, bool))\n"
        "except ValueError:\n"
        "    print(sys.getrecursionlimit())"
    )
    assert python(code) == ["700"]


def test_the_limit_stays_raised_until_the_last_thread_has_compiled():
    before, entered, leave = sys.getrecursionlimit(), threading.Event(), threading.Event()
    other = threading.Thread(target=allow_deep_recursion(lambda: (entered.set(), leave.wait())), daemon=True)
    allow_deep_recursion(lambda: (other.start(), entered.wait()))()
    during = sys.getrecursionlimit()
    leave.set()
    other.join()
    assert during > before == sys.getrecursionlimit()


def test_a_chain_longer_than_the_limit_still_compiles(tmp_path):
    steps = "".join(f"\n  t{at + 1}[n] = sin(t{at}[n])" for at in range(400))
    text = f"inputs:\n  t0: float[N]\noutputs:\n  y: float[N]\nforward: |{steps}\n  y[n] = t400[n]"
    expected = x = np.ones(2)
    for _ in range(400):
        expected = np.sin(expected)
    for arguments in ({}, {"target": "cuda", "emulate": True}):
        np.testing.assert_allclose(codegen.load(write_spec(tmp_path, "chain", text), **arguments)(x), expected)


def test_the_glue_in_a_file_is_short_and_uses_only_public_names():
    _, plain = support_for("TorchOp")
    assert plain[plain.index("PLAIN_TYPES =") :].count("\n") < 150
    _, whole = support_for("mixed(Autocast, InPlace, Unlisted, Repeats, SeveralOutputs, Atomics)")
    assert re.findall(r"\._[a-zA-Z]\w*", whole[whole.index("PLAIN_TYPES =") :]) == []


@pytest.mark.parametrize("whole", [False, True], ids=["eager", "compiled"])
def test_an_unlisted_input_that_requires_a_gradient_raises_in_the_backward(load, randn, compiled, whole):
    op = compiled(load("weighted")) if whole else load("weighted")
    x, weight, limit = (randn(5, requires_grad=True) for _ in range(3))
    for first in (x, x.detach()):
        y = op(first, weight, limit).y
        with pytest.raises(RuntimeError, match=r"weight requires a gradient.*`backward:`.*weight\.detach\(\)"):
            y.sum().backward()
    op(x, weight.detach(), limit).y.sum().backward()  # the results do not vary smoothly with the limit
    torch.testing.assert_close(x.grad, weight.detach() * (x > limit))


def test_an_output_that_no_unlisted_input_reaches_has_its_gradient(load, randn):
    x, weight = randn(5, requires_grad=True), randn(5, requires_grad=True)
    load("weighted")(x, weight, randn(5)).twice.sum().backward()
    assert x.grad.tolist() == [2] * 5


def test_an_op_with_no_backward_raises_there(load, randn):
    x = randn(5, requires_grad=True)
    with pytest.raises(RuntimeError, match="x requires a gradient"):
        (load("blend")(x, step=1) + x).sum().backward()


def test_the_tables_of_rope_get_their_gradients(load, randn):
    def rope(x, cos, sin):
        (a, b), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)

    assert_same(load("rope"), rope, *(randn(*shape, requires_grad=True) for shape in [(2, 3, 2, 8), (3, 4), (3, 4)]))


@pytest.mark.parametrize("whole", [False, True], ids=["eager", "compiled"])
def test_a_loss_is_float32_under_autocast(load, randn, compiled, whole):
    op = compiled(load("cross_entropy")) if whole else load("cross_entropy")
    logits = randn(3, 16).bfloat16().requires_grad_()
    label = torch.tensor([1, 0, 15], device=logits.device)
    with torch.autocast(logits.device.type, torch.bfloat16):
        loss = op(logits, label)
        assert op(logits.double(), label).dtype == torch.float64
    expected = torch.nn.functional.cross_entropy(logits.float(), label, reduction="none")
    torch.testing.assert_close(loss, expected)
    upstream = randn(3)
    torch.testing.assert_close(*(torch.autograd.grad(each, logits, upstream) for each in (loss, expected)))
    assert op(logits, label).dtype == torch.bfloat16


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_a_float32_loss_keeps_its_products_in_16_bits(tmp_path, monkeypatch, target):
    op, dtypes = codegen.load(write_spec(tmp_path, "fit", OWN["fit"]), target, emulate=True), []
    choose = packing.operands_of
    monkeypatch.setattr(packing, "operands_of", lambda *args: dtypes.append(choose(*args)) or dtypes[-1])
    torch.manual_seed(0)
    x, weight = (torch.randn(16, 16).bfloat16().float().requires_grad_() for _ in range(2))
    with torch.autocast("cpu", torch.bfloat16):
        loss, scores = op(x, weight)
    torch.testing.assert_close((loss, scores), ((x @ weight.T).square().mean(1), x @ weight.T))
    found = torch.autograd.grad(loss.sum() + scores.sum(), [x, weight])
    expected = torch.autograd.grad((x @ weight.T).square().mean(1).sum() + (x @ weight.T).sum(), [x, weight])
    torch.testing.assert_close(found, expected, rtol=2**-6, atol=2**-3)
    assert {each.dtype for each in dtypes} == {"bfloat16"}


def test_a_float32_loss_keeps_its_tuning():
    planner, views = codegen.load("mse_loss")._planner, {}
    for tensor in planner.spec.op({}).inputs:
        views[tensor.name] = View((64,), (1,), "bfloat16")
    settings = settle(planner.spec, {})
    found = [planner.find("training", views, settings | more, ())[0] for more in ({}, {FLOAT_OUTPUTS: "float32"})]
    assert found[0].results != found[1].results
    assert len({problem_of(planner.spec, each.call.choices, each.op, each.values) for each in found}) == 1


def test_new_values_of_a_float_param_compile_nothing(load, randn, way):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch.compiler.reset()
    norm, dropout = load("rms_norm"), load("dropout_add")  # `require` reads dropout's p
    counter = CompileCounterWithBackend("inductor" if way in ON_GPU else "aot_eager")
    x = randn(2, 8, requires_grad=True)
    seed = torch.tensor(3, device=x.device)

    def layer(x, value):
        return dropout(norm(x, eps=value), x, seed, p=value)

    function = torch.compile(layer, fullgraph=True, backend=counter)
    for value in np.linspace(0.1, 0.8, 12).tolist():
        assert_same(functools.partial(function, value=value), functools.partial(layer, value=value), x)
    assert counter.frame_count <= 2


@pytest.mark.parametrize("whole", [False, True], ids=["eager", "compiled"])
def test_a_float_param_may_be_a_tensor_on_the_cpu(load, randn, compiled, whole):
    op, x, eps = compiled(load("rms_norm")) if whole else load("rms_norm"), randn(2, 8), torch.tensor(3.0).double()
    for _ in range(2):
        peer = functools.partial(torch.nn.functional.rms_norm, normalized_shape=[8], eps=eps.item())
        assert_same(functools.partial(op, eps=eps), peer, x.requires_grad_())
        eps += 1e-3 if whole else 1


@pytest.mark.parametrize("kind", [np.array, functools.partial(torch.tensor, dtype=torch.float64)])
def test_arrays_that_print_alike_are_different_params(load, randn, kind):
    x = randn(4).double()
    for gain in (1.0, 1.0 + 1e-12):
        found = load("gated")(x[None], gain=kind(gain))
        assert torch.equal(found, load("gated")(x[None], gain=gain))


def test_bad_tensors_for_params_name_their_cause(load, randn):
    x, meta = randn(2, 8), torch.empty(2, 8, device="meta")
    seed = torch.tensor(3, device=x.device)
    dropout = functools.partial(load("dropout_add"), x, x, seed)
    assert torch.equal(dropout(p=torch.tensor(0.5)), dropout(p=0.5))
    for message, call in {
        "eps must be a number": lambda: load("rms_norm")(x, eps=torch.ones(1)),
        "eps must be a number, not True": lambda: load("rms_norm")(x, eps=torch.tensor(True)),
        "eps is a param, so it has no gradient": lambda: load("rms_norm")(x, eps=torch.ones((), requires_grad=True)),
        "p is read by `require`": lambda: load("dropout_add")(meta, meta, seed.to("meta"), p=meta[0, 0]),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_the_params_that_place_elements_stay_on_the_host(tmp_path):
    assert device_params(read_spec(write_spec(tmp_path, "stretch", OWN["stretch"]))) == ("gain",)


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_an_explicit_backward_takes_an_array_for_a_param(kind):
    op, x = codegen.load("rms_norm"), kind([[1.0, 2.0]])
    for eps in (3.0, 4.0):
        assert op.backward(x, d_y=x, eps=kind(eps))["x"].tolist() == op.backward(x, d_y=x, eps=eps)["x"].tolist()


@pytest.mark.parametrize("target", ["triton", "cuda"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_kernels_read_a_param_on_the_device_as_accurately_as_the_host(tmp_path, target, dtype):
    """With the CPU as the device: `run` takes whatever tensors it is given as being there."""
    op = codegen.load(write_spec(tmp_path, "blend", OWN["blend"]), target, emulate=True)
    x, beta = torch.randn(5), torch.tensor(0.99999, dtype=getattr(torch, dtype))
    for _ in range(2):
        _, (y, *_) = glue_of(op).run("forward", ("x", "beta"), [x, beta], {"beta": 0.0, "step": 3})
        assert torch.equal(y, op(x, beta=beta.item(), step=3))
        beta -= 1e-5


def test_both_passes_read_a_param_on_the_device():
    op, x, eps = codegen.load("rms_norm", "cuda", emulate=True), torch.randn(2, 8), torch.tensor(3.0)
    glue, peer = glue_of(op), functools.partial(op, eps=3.0)
    assert_same(lambda x: glue.apply(glue.run, (x, None, eps), {"eps": 0.0})[0], peer, x.requires_grad_())
    prepared, addresses = op._prepare({"x": x, "d_y": x, "eps": eps}, {"eps": 0.0}, (None, False))
    torch.testing.assert_close(prepared(addresses)["d_x"], op.backward(x, d_y=x, eps=3.0)["x"])


def test_a_param_on_the_gpu_changes_between_replays(load, randn, way):
    if way not in ON_GPU:
        pytest.skip("needs a GPU")
    op, x, beta, graph = load("blend"), randn(64), torch.tensor(0.9, device="cuda"), torch.cuda.CUDAGraph()
    op(x, beta=beta, step=3)
    with torch.cuda.graph(graph):
        y = op(x, beta=beta, step=3)
    beta.fill_(0.99999)
    graph.replay()
    torch.testing.assert_close(y, op(x, beta=beta.item(), step=3))


def saved_and_loaded(op):
    torch.save(op, stream := io.BytesIO())
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=False)


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda op: pickle.loads(pickle.dumps(op)), saved_and_loaded])
def test_a_copy_reads_no_file(tmp_path, twin_of):
    text = "inputs:\n  x: float[N]\noutputs:\n  y: float[N]\n{}forward: |\n  {}\n"
    inner = write_spec(tmp_path, "inner", text.format("", "y[n] = 2 * x[n]"))
    outer = write_spec(tmp_path, "outer", text.format("use: [inner]\n", "t = inner(x)\n  y[n] = t[n] + 1"))
    op = codegen.load(outer)
    inner.write_text(text.format("", "y[n] = 5 * x[n]"))
    assert twin_of(op)(np.ones(1)).tolist() == [3]
    inner.unlink()
    outer.unlink()
    assert twin_of(twin_of(op))(np.ones(1)).tolist() == [3]


# The children share the import of PyTorch, which takes most of the time.
GRAPHS = """
import os, sys, torch, torch._dynamo

for folder in sys.argv[1:]:
    if not os.fork():
        sys.path.insert(0, folder)
        import codegen

        assert codegen.__file__.startswith(folder)
        op = codegen.load("rms_norm")
        show = lambda graph, inputs: print("".join(graph.code.split()), flush=True) or graph
        torch.compile(lambda x: op(x), backend=show)(torch.randn(2, 8))
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_another_version_gives_compile_caches_another_graph_to_look_up(tmp_path):
    for version, folder in itertools.product(("same", "next"), ("codegen", "specs")):
        shutil.copytree(ROOT / folder, tmp_path / version / folder)
    with (tmp_path / "next/codegen/autodiff/passes.py").open("a") as file:
        file.write("# the next version may save other values\n")
    # Not in this process, where earlier compiles may have made sizes dynamic.
    ours, same, following = python(GRAPHS, ROOT, tmp_path / "same", tmp_path / "next")
    assert ours == same != following


def test_an_exported_program_outlives_tuning_and_options(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return op(x, eps=0.5)

    op = codegen.load("rms_norm", "cuda", emulate=True, tuned=False)
    program = torch.export.export(Model(), (torch.randn(2, 8),))
    torch.export.save(program, tmp_path / "whole.pt2")
    torch.export.save(program.run_decompositions(), tmp_path / "decomposed.pt2")
    (tmp_path / "rms_norm_triton.py").write_text(render(op.spec, ["triton"])["rms_norm/rms_norm_triton.py"])
    code = (
        "import sys, pathlib, torch, codegen\n"
        "from codegen.runtime.executors.triton_emulator import load_file\n"
        "folder, x = pathlib.Path(sys.argv[1]), torch.randn(2, 8)\n"
        "for define in (lambda: load_file(folder / 'rms_norm_triton.py'), lambda: codegen.load('rms_norm')):\n"
        "    define()\n"
        "    for path in folder.glob('*.pt2'):\n"
        "        torch.testing.assert_close(torch.export.load(path).module()(x), torch.rms_norm(x, [8], eps=0.5))"
    )
    python(code, tmp_path)


def test_ops_that_share_an_operator_keep_their_own_options():
    on_cpu, on_gpu = codegen.load("softmax", "numpy"), codegen.load("softmax", "cuda")
    assert glue_of(on_cpu).operator is glue_of(on_gpu).operator
    x = torch.randn(2, 3)
    torch.testing.assert_close(torch.compile(on_cpu, backend="aot_eager")(x), x.softmax(-1))


def test_tracers_and_fake_modes_see_the_op_on_real_tensors(load, randn):
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    op, x, other = load("softmax"), randn(2, 8), randn(2, 8)
    torch.testing.assert_close(make_fx(lambda x: op(x))(x)(other), other.softmax(-1))
    total, accumulate, step = randn(4), load("accumulate"), randn(4)
    before = total.clone()
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert op(x).shape == x.shape
        accumulate(total, step)
    assert torch.equal(total, before)
