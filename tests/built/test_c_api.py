"""The generated .cu and .h: their host code agrees with Python's, refuses bad calls, and builds and links with nvcc."""

import ctypes
import functools
import itertools
import math
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from codegen.build.cuda import host_helpers, print_cuda
from codegen.build.cuda.text import Printer, literal
from codegen.build.routes import route_spec
from codegen.errors import CallError
from codegen.frontend import read_spec
from codegen.host.call import bind
from codegen.host.views import View
from codegen.ir.evaluate import evaluate
from codegen.ir.nodes import Rule, Symbol, Type
from codegen.ir.primitives import PRIMITIVES, apply
from codegen.pipeline import passes
from codegen.runtime.executors import KernelFault, cuda_emulator, driver
from codegen.runtime.executors.c_api import CLibrary

ROOT = Path(__file__).parents[2]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

# Every name is taken in C, in C++ or in the file's own host code, and the doc tries to leave its comment.
AWKWARD = """
doc: |
  */ int evil = ; /* {{ 1 + }} %s %n \\
  #error out ??/
  "caf\u00e9"
inputs:
  union: float[*plan, linux]
  restrict: dtype(union)[2 * launch] = 1
  workspace: float[*plan, linux] = 0
params:
  class_: float = 0.5
  new: float = class_
  call: int[2] = 1
  static: int
  switch: case | default
sizes:
  Tensor: linux + call[1]
require:
  - static % 3 == 0
outputs:
  saved: float[*plan, linux]
  params: float[*plan]
layouts:
  rows_last: {union: [linux, plan], saved: [linux, plan]}
forward: |
  saved[*i, j] = union[*i, j] * new + workspace[*i, j] + Tensor  # \\
  params[*i] = sum(union[*i, j] for j in linux) * (static if switch == "case" else -1) + pad(restrict, 0)[0]
backward: [union, workspace]
"""
STEP = """
inputs: {x: "float[N]", y: "float[N]"}
outputs: {z: "float[N]"}
inplace: {z: x}
forward: z[n] = x[n] + y[n]
"""


def files_of(spec):
    return print_cuda(route_spec(spec, "cuda", workloads=[]), ["Made for a test \\"])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c_api")
    (folder / "awkward.yaml").write_text(AWKWARD, encoding="utf-8")
    (folder / "step.yaml").write_text(STEP)

    @functools.cache
    def build(name):
        spec = read_spec(
            ROOT / f"specs/{name}.yaml" if (ROOT / f"specs/{name}.yaml").exists() else folder / f"{name}.yaml"
        )
        files = files_of(spec)
        return spec, files, CLibrary(spec, files, None)

    return build


def views_of(**arrays):
    return {
        name: View(a.shape, tuple(stride // a.itemsize for stride in a.strides), a.dtype.name, a.ctypes.data)
        for name, a in arrays.items()
    }


class Heap(list):
    def __call__(self, size):
        self.append(np.full(size, 255, np.uint8))
        return self[-1].ctypes.data


def scrambled(rng, shape, dtype):
    """Random values, with axes in any order, and some of them reversed or with gaps."""
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 2, -1], len(shape))
    whole = rng.normal(size=[shape[axis] * abs(steps[axis]) for axis in order]).astype(dtype)
    return whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


def test_any_strides_and_params_give_pythons_layouts_and_the_right_values(built):
    spec, _, library = built("awkward")
    rng = np.random.default_rng(0)
    for turn in range(60):
        shape = tuple(int(n) for n in rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 8], rng.integers(1, 5)))
        dtype, switch = ["float32", "float64"][turn % 2], ["case", "default"][turn // 2 % 2]
        x, other, y, dy, dx = (scrambled(rng, shape, dtype) for _ in range(5))
        other = np.broadcast_to(other[:1], shape) if turn % 5 == 0 and shape[0] else other
        sums, first = np.zeros(shape[:-1], dtype), np.array([3, 4], dtype)
        inputs = views_of(union=x, restrict=first, **({"workspace": other} if turn % 3 else {}))
        call = bind(spec, inputs, {"class_": 2.5, "static": 6, "call": (1, 7), "switch": switch})

        described = library.describe(call)
        assert {name: described[name] for name in call.outputs} == call.outputs
        assert described["d_union"] == call.views(passes(call.op).backward)["d_union"]

        views, heap = inputs | views_of(saved=y, params=sums, d_saved=dy, d_union=dx), Heap()
        library.backward(call, views, library.forward(call, views, heap), heap)
        np.testing.assert_allclose(y, x * 2.5 + (other if turn % 3 else 0) + shape[-1] + 7, atol=1e-4)
        np.testing.assert_allclose(sums, x.sum(-1) * (6 if switch == "case" else -1) + 3, atol=1e-4)
        np.testing.assert_allclose(dx, dy * 2.5, rtol=1e-6)


def test_params_take_their_defaults_or_are_asked_for(built):
    _, _, library = built("awkward")
    x, y, sums = np.ones(4, np.float32), np.zeros(4, np.float32), np.zeros((), np.float32)
    views, unset = views_of(union=x, restrict=x, saved=y, params=sums), -(2**63)
    with pytest.raises(CallError, match="the param static is missing"):
        library.invoke("describe", library.arguments({}, views))
    params = {"class_": 3.0, "new": unset, "call": (1, unset), "static": 4, "switch": unset}
    with pytest.raises(CallError, match=r"static % 3 == 0.*\(static = 4\)"):
        library.invoke("describe", library.arguments(params, views))
    with pytest.raises(CallError, match="switch must be AWKWARD_CASE or AWKWARD_DEFAULT, not 9"):
        library.invoke("describe", library.arguments(params | {"switch": 9}, views))
    with pytest.raises(CallError, match=r"restrict must have shape \[2 \* launch\], with 2 for axis 0, but has \(3\)"):
        library.invoke("describe", library.arguments(params | {"static": 3}, views | views_of(restrict=x[:3])))
    call = bind(built("awkward")[0], views_of(union=x, restrict=x), {"static": 3})
    call.params.update(params, static=3)
    library.forward(call, views, Heap())
    assert y.tolist() == [3 + 4 + 1] * 4 and sums == 4 * 3 + 1


X = np.zeros((3, 8), np.float32)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"target": None}, "the input target is missing"),
        ({"loss": None}, "the output loss is missing"),
        (views_of(target=X[:, :7]), r"N is \(8\) in pred, but \(7\) in target"),
        (views_of(pred=X[0]), r"pred must have rank 2, as in \[C, N\], but has shape \(8\)"),
        (views_of(pred=X.view(np.int32)), "pred is int32, but must be float32 or float16 or bfloat16 or float64"),
        (views_of(loss=X[0, :4]), r"loss must have shape \(8\), but has \(4\)"),
        (views_of(loss=X[0].view(np.float16)[:8]), "loss is float16, but must be float32"),
        (views_of(loss=X[1]), "loss is written, so it must not share memory with"),
        (views_of(loss=np.broadcast_to(X[0, 0], 8)), "loss is written, so its elements must not share memory"),
        ({"pred": View((3, 8), (8, 1), "float32", 0)}, "pred has elements, but its data is NULL"),
        ({"pred": View((3, 8), (8, 1), "float32", 4098)}, "pred must start on a multiple of its element's size"),
        ({"pred": View((3, -8), (8, 1), "float32")}, r"pred cannot have shape \(3, -8\)"),
        ({"pred": View((3, 8), (-(2**63), 1), "float32")}, "pred is too large"),
    ],
)
def test_a_bad_call_names_its_cause_and_writes_nothing(built, changed, message):
    library, loss = built("yolo_bce")[2], np.full(8, 7, np.float32)
    with pytest.raises(CallError, match=message):
        library.invoke("forward", library.arguments({}, views_of(pred=X, target=X, loss=loss) | changed), None)
    assert (loss == 7).all() and not X.any()


@pytest.mark.parametrize(("field", "value"), [("rank", 17), ("rank", -1), ("dtype", 12), ("dtype", -1)])
def test_a_tensor_that_was_never_filled_in_is_refused(built, field, value):
    library = built("yolo_bce")[2]
    arguments = library.arguments({}, views_of(pred=X, target=X))
    setattr(arguments.pred.contents, field, value)
    with pytest.raises(CallError, match=f"pred has .*{field}.* {value}"):
        library.invoke("describe", arguments)


def test_a_workspace_that_is_too_small_is_refused(built):
    library, x, loss = built("mse_loss")[2], np.ones(100_000, np.float32), np.zeros((), np.float32)
    spec = built("mse_loss")[0]
    names = [tensor.name for tensor in spec.op({}).inputs]
    arguments, size = library.arguments({}, views_of(**dict.fromkeys(names, x), loss=loss)), ctypes.c_size_t()
    library.invoke("forward_workspace", arguments, ctypes.byref(size))
    arguments.workspace, arguments.workspace_bytes = 4096, size.value - 1
    with pytest.raises(CallError, match=f"workspace must hold {size.value} bytes, but holds {size.value - 1}"):
        library.invoke("forward", arguments, None)


def test_an_input_of_any_dtype_refuses_a_float8(tmp_path):
    (path := tmp_path / "count.yaml").write_text("inputs:\n  x: any[]\noutputs:\n  y: float[]\nforward: y = x\n")
    spec = read_spec(path)
    library = CLibrary(spec, files_of(spec), None)
    views = views_of(x=np.zeros((), bool), y=np.zeros((), np.float32))
    call = bind(spec, {"x": views["x"]})
    with pytest.raises(CallError, match="x is float8_e5m2, but must be float32 or"):
        library.forward(call, views | {"x": views["x"]._replace(dtype="float8_e5m2")}, Heap())


def test_in_place_takes_two_columns_of_one_matrix_but_not_a_shifted_copy(built):
    spec, _, library = built("step")
    matrix = np.arange(8, dtype=np.float32).reshape(4, 2)
    views = views_of(x=matrix[:, 0], y=matrix[:, 1])
    library.forward(bind(spec, views), views, Heap())
    assert matrix.tolist() == [[1, 1], [5, 3], [9, 5], [13, 7]]
    views = views_of(x=matrix[1:, 0], y=matrix[:-1, 0])
    with pytest.raises(CallError, match="x is written, so it must not share memory with y"):
        library.forward(bind(spec, views), views, Heap())


def test_host_expressions_mean_what_they_mean_in_python():
    numbers = {Type.INT: [0, 1, -1, 7, -7, 2**31], Type.FLOAT: [0.0, 0.1, -2.5, 1.0, 1e300, -math.inf, math.nan]}
    numbers[Type.BOOL], rng = [False, True], random.Random(0)
    kinds = {Rule.LOGIC: [Type.BOOL], Rule.REAL: [Type.FLOAT, Type.INT]}
    cases = []
    for name, primitive in PRIMITIVES.items():
        for kind in kinds.get(primitive.rule, [Type.INT, Type.FLOAT]):
            symbols = [Symbol(letter, kind) for letter in "abc"[: primitive.arity]]
            every = list(itertools.product(numbers[kind], repeat=primitive.arity))
            for values in rng.sample(every, min(len(every), 25)):
                cases.append((apply(name, *symbols), dict(zip("abc", values, strict=False))))
    cases = [(expr, values) for expr, values in cases if expr.on_host]
    a, b = Symbol("a"), Symbol("b")
    nested = [
        a - (b - 1),
        apply("neg", -a),
        a * (b // 2) % 3,
        ((a < 0) | (b < 0)) & ~(a < b),
        apply("select", a < b, 65536, 1) * 65536,
    ]
    cases += [(expr, {"a": -3, "b": 5}) for expr in nested]

    lines = []
    for at, (expr, values) in enumerate(cases):
        types = {bool: "bool", int: "int64_t", float: "double"}
        given = "".join(f"{types[type(value)]} {name} = {literal(value)}; " for name, value in values.items())
        lines.append(f"{{ {given}found[{at}] = {Printer(str, str).text(expr)}; }}")
    body = "\n".join(lines)
    text = f'{host_helpers(body)}\nextern "C" __attribute__((visibility("default"))) void run(double* found) {{{body}}}'
    found = np.zeros(len(cases))
    cuda_emulator.build(text).run(ctypes.c_void_p(found.ctypes.data))
    np.testing.assert_allclose(found, [float(evaluate(*case)) for case in cases], rtol=1e-14)


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def test_the_same_spec_gives_the_same_bytes_and_its_doc_stays_a_comment(built, tmp_path):
    spec, files, _ = built("awkward")
    assert files == files_of(read_spec(spec.path))
    assert "// */ int evil = ; /* {{ 1 + }} %s %n \\ //\n" in files["awkward.h"]
    write(tmp_path, files)
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only"]
    for language in (["-xc", "-std=c99"], ["-xc", "-std=gnu2x"], ["-xc++", "-std=gnu++20"]):
        subprocess.run(["gcc", *language, *strict, tmp_path / "awkward.h"], check=True)


@needs_nvcc
def test_a_launch_that_cuda_refuses_has_its_own_status(built):
    if driver.device_count():
        pytest.skip("needs a machine without a GPU")
    spec, files, _ = built("step")
    views = views_of(x=X[0], y=X[1])
    with pytest.raises(KernelFault, match=r"a kernel could not be launched: .*CUDA"):
        CLibrary(spec, files, "sm_90").forward(bind(spec, views), views, Heap())


@pytest.fixture(scope="module")
def example(built, tmp_path_factory):
    """With a second op linked in."""
    folder = tmp_path_factory.mktemp("example")
    write(folder, built("awkward")[1] | print_cuda(route_spec(built("yolo_bce")[0], "cuda"), []))
    sources = [ROOT / "examples/cpp/yolo_bce.cpp", folder / "yolo_bce.cu", folder / "awkward.cu"]
    done = subprocess.run(["nvcc", "-I", folder, *sources, "-o", folder / "example"], capture_output=True, text=True)
    return folder / "example", done


@needs_nvcc
def test_two_ops_and_the_example_build_without_a_warning(example):
    _, done = example
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@needs_nvcc
@pytest.mark.gpu
def test_the_example_gets_the_right_loss_and_gradient(example):
    done = subprocess.run([example[0]], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "0 wrong losses, 0 wrong gradients\n"), done.stderr
