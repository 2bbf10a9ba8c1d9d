"""The emulators give a GPU's results and report what a GPU would punish; kernels compile with no GPU."""

import math
import os
import re
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from small_kernels import ROW_SUM, call_of, emulate, pointer, row_sum, source

from codegen.errors import UnavailableError
from codegen.runtime.executors import KernelFault, cache, compile_for, executor, support, triton_emulator

TARGETS = pytest.mark.parametrize("target", ["triton", "cuda"])
X = np.arange(150, dtype=np.float32)


def copying(text, x="float32", y="float32", **options):
    return source(text, [pointer("x", x), pointer("y", y, written=True)], **options)


def triton_copying(*lines, **options):
    return copying("\n    ".join(["@triton.jit\ndef kernel(x_ptr, y_ptr):", *lines]), **options)


def cuda_copying(body, **options):
    return copying(f"__global__ void kernel(const float* x, float* y) {{ {body} }}", **options)


@TARGETS
@pytest.mark.parametrize("real", ["float32", "float64"])
def test_every_kind_of_argument_arrives(target, real):
    y = np.zeros(1, real)
    emulate(target, row_sum(target), X, y, 150, 0.1, True, (2**33, -(2**33), 7), real=real)
    assert y[0] == np.dtype(real).type(X.sum()) * np.dtype(real).type(0.1) + 7


@TARGETS
def test_an_overrun_is_reported_and_the_next_launch_works(target):
    y = np.zeros(1, np.float32)
    with pytest.raises(KernelFault, match="a read of 4 bytes is out of bounds"):
        emulate(target, row_sum(target), X[:100], y, 101, 1.0, False, (1,))
    with pytest.raises(KernelFault, match="a write of 4 bytes is out of bounds"):
        emulate(target, row_sum(target), X, y[:0], 150, 1.0, False, (1,))
    assert y[0] == 0
    emulate(target, row_sum(target), X, y, 4, 1.0, False, (1,))
    assert y[0] == 6


@TARGETS
def test_negative_strides_and_shared_memory(target):
    kernel = {
        "triton": triton_copying("tl.store(y_ptr, 10.0)", "tl.store(y_ptr + 1, tl.load(x_ptr - 3) + tl.load(x_ptr))"),
        "cuda": cuda_copying("y[0] = 10; y[1] = x[-3] + x[0];", threads=1),
    }[target]
    data = np.arange(4, dtype=np.float32)
    emulate(target, kernel, data[::-1], data[:2])
    assert data.tolist() == [10, 13, 2, 3]


@TARGETS
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_types_convert_as_on_a_gpu(target, half):
    def convert(array, to):
        names = {"x": array.dtype.name, "y": np.dtype(to).name}
        x, y = ("T" if name != "float32" else "float" for name in names.values())
        text = f"template <class T> __global__ void kernel(const {x}* x, {y}* y) {{ int i = blockIdx.x * 64"
        text += " + threadIdx.x; for (; i < 65536; i += 4 * 64) y[i] = x[i]; }"
        lines = "i = tl.program_id(0) * 16384 + tl.arange(0, 16384)", "tl.store(y_ptr + i, tl.load(x_ptr + i))"
        template = np.dtype(half).name
        kernel = copying(text, template=template, **names) if target == "cuda" else triton_copying(*lines, **names)
        result = np.zeros(65536, to)
        emulate(target, kernel, array, result, programs=4)
        return result.astype(np.float32)

    with np.errstate(all="ignore"):
        every = np.arange(65536, dtype=np.uint16).view(half)
        wide = every.astype(np.float32)
        np.testing.assert_array_equal(convert(every, np.float32), wide)
        ties = wide / 2 + np.roll(wide, 1) / 2
        for values in (ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), wide * 3):
            np.testing.assert_array_equal(convert(values, half), values.astype(half).astype(np.float32))


def test_triton_has_libdevice_and_a_gpus_rules_for_nan():
    text = """
@triton.jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)

@triton.jit
def kernel(x_ptr, y_ptr):
    i = tl.arange(0, 2)
    x = tl.load(x_ptr + i[:, None] * 4 + tl.arange(0, 4)[None, :])
    tl.store(y_ptr + i, tl.reduce(x, 1, larger))
    tl.store(y_ptr + 2, tl.reduce(tl.maximum(x, 9.0), None, larger))
    tl.store(y_ptr + 3, libdevice.erfc(tl.load(x_ptr + 1)))
"""
    y = np.zeros(4, np.float32)
    emulate("triton", copying(text), np.array([1, 5, 2, 3, 4, np.nan, 0, 8], np.float32), y)
    np.testing.assert_array_equal(y, np.float32([5, np.nan, 9, math.erfc(5)]))


def test_a_file_of_triton_kernels_runs_on_cpu_tensors(tmp_path):
    torch = pytest.importorskip("torch")
    (tmp_path / "sums.py").write_text("import triton\nimport triton.language as tl\n" + ROW_SUM["triton"])
    kernel, y = triton_emulator.load_file(tmp_path / "sums.py").kernel, torch.zeros(1, dtype=torch.float64)
    import triton.language as tl

    kernel[(1,)](torch.ones(70, dtype=torch.bfloat16), y, 70, 0.1, True, (3, 4), REAL=tl.float64, num_warps=2)
    assert y.item() == 70 * 0.1 + 7


def test_the_interpreter_is_replaced_when_it_dies():
    y = np.zeros(1, np.float32)
    emulate("triton", row_sum("triton"), X, y, 3, 1.0, False, (1,))
    triton_emulator._worker(os.getpid())._process.kill()
    with pytest.raises(KernelFault, match="died"):
        emulate("triton", row_sum("triton"), X, y, 4, 1.0, False, (1,))
    emulate("triton", row_sum("triton"), X, y, 4, 1.0, False, (1,))
    assert y[0] == 6


def test_a_missing_barrier_shows_although_the_first_order_is_right():
    kernel = row_sum("cuda", ROW_SUM["cuda"].replace("__syncthreads();", ""))
    with pytest.raises(KernelFault, match="barrier is missing"):
        emulate("cuda", kernel, X, np.zeros(1, np.float32), 150, 1.0, False, (1,))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*reinterpret_cast<float4*>(y) = *reinterpret_cast<const float4*>(x + 1);", "misaligned"),
        ("y[0] = x[1ll << 40];", "read of 4 bytes is out of bounds"),
        ("const_cast<float*>(x)[0] = 1;", "write of 4 bytes is out of bounds"),
        ("memcpy(y, x + 149, 8);", "read of 8 bytes is out of bounds"),
        ("reinterpret_cast<__half*>(y)[8] = __float2half(1);", "write of 2 bytes is out of bounds"),
        ("__shared__ float parts[4]; parts[threadIdx.x] = 1;", "subscript is out of bounds, in thread 4"),
        ("y[0] = 1 / int(x[0]);", "divided by zero"),
        ("if (threadIdx.x % 2) __syncthreads(); else y[0] = __shfl_xor_sync(~0u, 1.f, 2);", "shuffle's mask"),
        ("y[0] = undeclared;", "undeclared"),
    ],
)
def test_cuda_faults_are_reported(body, message):
    with pytest.raises(KernelFault, match=message):
        emulate("cuda", cuda_copying(body), X, np.zeros(4, np.float32))


def test_a_block_smaller_than_a_warp_shuffles_and_adds_atomically():
    body = "float v = x[blockIdx.x * 4 + threadIdx.x]; for (int bit = 2; bit; bit /= 2)"
    body += " v += __shfl_xor_sync(15, v, bit); if (threadIdx.x == 0) atomicAdd(y, v);"
    y = np.ones(1, np.float32)
    emulate("cuda", cuda_copying(body, threads=4), X, y, programs=3)
    assert y[0] == 1 + X[:12].sum()


@pytest.mark.parametrize(("target", "card"), [("triton", "sm_90"), ("triton", "gfx942"), ("cuda", "sm_90")])
def test_kernels_compile_without_a_gpu(target, card):
    (compiled,) = compile_for(target, [call_of(row_sum(target), X, X, 150, 1.0, True, (2, 3))], card)
    assert compiled.binary.startswith(b"\x7fELF") and compiled.symbol in compiled.assembly
    assert 4 < compiled.registers < 100
    if card == "sm_90":
        assert 8 <= compiled.shared_bytes <= 16
        # Triton takes each axis alone, and two pointers of its own: `Parameters` counts on that.
        assert len(re.findall(r"^\s*\.param ", compiled.assembly, re.M)) == {"triton": 9, "cuda": 6}[target]


@pytest.mark.parametrize("aligned", [True, False])
def test_triton_is_told_what_is_aligned(aligned):
    text = triton_copying("i = tl.arange(0, 256)", "tl.store(y_ptr + i, tl.load(x_ptr + i))").text
    kernel = source(text, [pointer("x", "float32", aligned=aligned), pointer("y", "float32", True, aligned)])
    assert ("ld.global.v4" in compile_for("triton", [call_of(kernel, X, X)])[0].assembly) == aligned


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_nvrtc_finds_the_16_bit_headers(half):
    text = "template <class Half> __global__ void kernel(const Half* x, float* y) { y[0] = x[0]; }"
    (compiled,) = compile_for("cuda", [call_of(copying(text, half, template=half), X, X)])
    assert {"float16": "__half", "bfloat16": "__nv_bfloat16"}[half] in compiled.symbol


def test_local_memory_is_counted():
    kernel = cuda_copying("float a[100]; for (int i = 0; i < 100; ++i) a[i] = x[i]; y[0] = a[int(y[1])];")
    assert compile_for("cuda", [call_of(kernel, X, X)])[0].spilled_bytes == 400


@TARGETS
def test_text_that_does_not_compile_is_named(target):
    kernel = {"triton": triton_copying("tl.store(y_ptr, missing)"), "cuda": cuda_copying("y[0] = missing;")}[target]
    with pytest.raises(KernelFault, match=r"(?s)kernel does not compile.*missing"):
        compile_for(target, [call_of(kernel, X, X)])


def test_emulation_goes_on_when_the_cache_moves(tmp_path, monkeypatch):
    y = np.zeros(1, np.float32)
    (launch,) = executor("cuda", None).prepare([call_of(row_sum("cuda"), X, y, 4, 1.0, False, (1,))])
    monkeypatch.setenv("CODEGEN_CACHE_DIR", str(tmp_path))
    launch([X.ctypes.data, y.ctypes.data], 0)
    assert y[0] == 6


def test_a_cache_that_cannot_be_written_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CODEGEN_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert cache.text_file("text", ".txt").read_text() == "text"


@TARGETS
def test_what_is_missing_is_named(target):
    assert support(target)["compile"] is None and support(target)["emulate"] is None
    with pytest.raises(UnavailableError, match="GPU"):
        executor(target, 1000)


@pytest.mark.gpu
@TARGETS
def test_a_gpu_launch_follows_the_stream_into_a_graph_from_a_new_thread(target):
    torch = pytest.importorskip("torch")
    x, y = torch.from_numpy(X).cuda(), torch.zeros(1, device="cuda")
    call = call_of(row_sum(target), X, X[:1], 150, 0.5, True, (2, 3))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), ThreadPoolExecutor(1) as pool:
        (launch,) = executor(target, 0).prepare([call])
        pool.submit(launch, [x.data_ptr(), y.data_ptr()], torch.cuda.current_stream().cuda_stream).result()
    assert y.item() == 0
    graph.replay()
    assert y.item() == X.sum() / 2 + 5
