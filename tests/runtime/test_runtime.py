"""`codegen.load` on NumPy and CuPy arrays: calling, `backward`, targets and caches."""

import inspect
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from example_specs import write_spec
from running import ROOT

import codegen
from codegen import CallError
from codegen.host.call import bind
from codegen.runtime import passes
from codegen.runtime.arrays import views_of

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["numpy", "triton", "cuda"])
def load(request, tmp_path):
    return lambda name: codegen.load(write_spec(tmp_path, name), request.param, emulate=True)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_importing_and_running_on_numpy_needs_neither_torch_nor_triton():
    code = "import sys, numpy, codegen; codegen.load('softmax')(numpy.ones(3));"
    code += "print({'torch', 'triton', 'ml_dtypes'} & {*sys.modules})"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert run.stdout == "set()\n", run.stderr


def test_the_function_has_the_signature_and_the_doc_of_its_spec():
    op = codegen.load("conv2d")
    assert list(inspect.signature(op).parameters)[:4] == ["x", "weight", "bias", "stride"]
    assert op.__doc__.startswith("2-D convolution")


def test_any_strides_and_an_absent_input(load):
    x = normal(4, 3, 10).transpose(1, 0, 2)[::-1, :, 1::2]
    total, squares, best = load("moments")(x)
    assert_close(total, x.sum(-1))
    assert_close(squares, x * x)
    assert best.tolist() == x.argmax(-1).tolist()
    assert squares.strides == (20, 60, 4)


def test_backward_takes_wrt_and_reads_a_missing_upstream_gradient_as_zero(load):
    op, x, weight, upstream = load("moments"), normal(3, 4), normal(4), normal(3)
    gradients = op.backward(x, weight, d_total=upstream)
    assert_close(gradients["x"], np.outer(upstream, weight))
    assert_close(gradients["weight"], upstream @ x)
    assert list(op.backward(x, weight, d_total=upstream, wrt=["weight"])) == ["weight"]
    assert list(op.backward(x, d_total=upstream)) == ["x"]
    assert not load("gated").backward(x, gain=1)["x"].any()


def test_an_op_in_place_gives_its_input_back_and_backward_leaves_it_alone(load):
    op, total, x = load("accumulate"), normal(5), normal(5)
    before = total.copy()
    assert_close(op.backward(total, x, d_y=np.ones_like(x))["x"], before)
    assert op(total, x).new_total is total
    assert_close(total, before + x)


def test_bfloat16_and_scalars():
    x = normal(8).astype(ml_dtypes.bfloat16)
    op = codegen.load("mse_loss")
    assert op(x, x[::-1]).dtype == x.dtype
    assert op.backward(np.float32(3), np.float32(1), d_loss=np.float32(0.5)) == {"x": 2, "target": -2}


def test_bad_calls_name_their_cause(tmp_path):
    op, x = codegen.load("rms_norm"), normal(2, 4)
    in_place, frozen = codegen.load(write_spec(tmp_path, "accumulate")), normal(4)
    frozen.flags.writeable = False
    for message, call in {
        "x must be a PyTorch, CuPy or NumPy array, not list": lambda: op([1.0]),
        "params go by name": lambda: op(x, x[0], 1e-5),
        "x was given twice": lambda: op(x, x=x),
        "the input x is missing": lambda: op(weight=x[0]),
        "byte order": lambda: op(x.astype(">f4")),
        r"d_y is float32 of shape \(4,\), but must be float32 of shape \(2, 4\)": lambda: op.backward(x, d_y=x[0]),
        "no gradient for weight": lambda: op.backward(x, d_y=x, wrt=["weight"]),
        "has no gradients": lambda: codegen.load(write_spec(tmp_path, "reverse")).backward(x[0]),
        "needs arrays on a GPU": lambda: codegen.load("rms_norm", "cuda")(x),
        "target must be one of": lambda: codegen.load("rms_norm", "metal"),
        "must not share memory with x": lambda: in_place(x[0], x[0, ::-1]),
        "read-only": lambda: in_place(frozen, x[0]),
    }.items():
        with pytest.raises(CallError, match=message):
            call()


def test_a_new_batch_size_or_float_param_compiles_nothing():
    op = codegen.load("rms_norm", "cuda", emulate=True)
    op(normal(1000, 8))
    compiled = passes._compile.cache_info().misses
    x = normal(1001, 8)
    assert_close(op(x, eps=0.5), x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5))
    assert passes._compile.cache_info().misses == compiled


def test_threads_share_an_op():
    op, inputs = codegen.load("softmax"), [normal(rows % 7 + 1, 5) for rows in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(op, inputs), strict=True):
            assert_close(y, np.exp(x) / np.exp(x).sum(-1, keepdims=True))


@pytest.mark.parametrize("target", ["triton", "cuda"])
def test_one_pass_runs_by_the_general_route_into_the_callers_array(target):
    given = {"x": normal(3, 5), "y": np.zeros((5, 3), np.float32).T}
    call = bind(codegen.load("softmax").spec, views_of({"x": given["x"]}))
    forward = passes.pass_of(call, "forward", views_of(given))
    staged = forward.staged(forward.late_program(target))
    arrays = {name: np.empty(view.shape, view.dtype) for name, view in staged.workspace.items()} | given
    staged.load(target, None)([arrays[name].ctypes.data for name in staged.views], 0)
    assert_close(given["y"], np.exp(given["x"]) / np.exp(given["x"]).sum(-1, keepdims=True))


def test_cupy_arrays_take_the_cuda_target_on_their_device_and_stream(monkeypatch):
    """A stand-in for CuPy over host memory, with the emulator in place of GPU 3."""

    class Array:
        def __init__(self, host):
            self.host, self.device = host, types.SimpleNamespace(id=3)
            self.data = types.SimpleNamespace(ptr=host.ctypes.data)
            self.shape, self.strides, self.dtype = host.shape, host.strides, host.dtype
            self.size, self.itemsize = host.size, host.itemsize

    class Recorder:
        def prepare(self, calls):
            launchers = emulator.prepare(calls)
            return [lambda at, stream, each=each: (seen.append(stream), each(at, 0)) for each in launchers]

    seen, emulator = [], passes.executor("cuda", None)
    cuda = types.SimpleNamespace(
        Device=lambda number: np.errstate(), get_current_stream=lambda number: types.SimpleNamespace(ptr=70 + number)
    )
    cupy = types.SimpleNamespace(ndarray=Array, cuda=cuda, empty=lambda *args: Array(np.empty(*args)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(passes, "executor", lambda *args: seen.append(args) or Recorder())
    op, x = codegen.load("softmax", tuned=False), normal(2, 4)
    assert_close(op(Array(x)).host, op(x))
    assert seen == [("cuda", 3), 73]
    with pytest.raises(CallError, match="x is a CuPy array on GPU 3, but d_y is a NumPy array on the CPU"):
        op.backward(Array(x), d_y=x)


@pytest.mark.gpu
def test_cupy_on_a_gpu():
    cupy = pytest.importorskip("cupy")
    op, x, upstream = codegen.load("layer_norm"), normal(40, 33), normal(40, 33)
    with cupy.cuda.Stream():
        on_gpu = cupy.asarray(x.T.copy()).T
        assert_close(op(on_gpu).get(), op(x))
        assert_close(op.backward(on_gpu, d_y=cupy.asarray(upstream))["x"].get(), op.backward(x, d_y=upstream)["x"])


WITHOUT_PYTORCH = """
import sys
sys.modules["torch"] = sys.modules["triton"] = None  # importing either now fails
import codegen, cupy, numpy as np
op, (x, d_y) = codegen.load("layer_norm"), np.random.default_rng(0).standard_normal((2, 40, 64), np.float32)
found = op(cupy.asarray(x)), op.backward(cupy.asarray(x), d_y=cupy.asarray(d_y))["x"]
np.testing.assert_allclose([each.get() for each in found], [op(x), op.backward(x, d_y=d_y)["x"]], atol=1e-5)
"""


@pytest.mark.gpu
def test_cupy_needs_neither_pytorch_nor_triton():
    pytest.importorskip("cupy")
    run = subprocess.run([sys.executable, "-c", WITHOUT_PYTORCH], capture_output=True, text=True, cwd=ROOT)
    assert run.returncode == 0, run.stderr
