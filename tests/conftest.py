"""The markers `gpu`, `webgpu` and `glslang`, which skip with a reason, and compile caches that last for one run."""

import contextlib
import ctypes
import functools
import gc
import importlib
import os
import shutil
import tempfile

import pytest

CACHES = ("CODEGEN_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")


@functools.cache
def why_no_gpu():
    """Asks the driver itself, so that a fault in the project's own probe cannot turn failures into skips."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "needs a GPU, and there is no NVIDIA driver"
    count = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return "needs a GPU, and the driver finds none"
    return None


@functools.cache
def why_no_adapter():
    with contextlib.suppress(ImportError):  # after Mesa has loaded, this would crash
        importlib.import_module("triton")
    try:
        import wgpu

        wgpu.gpu.request_adapter_sync(force_fallback_adapter=True)
    except ImportError:
        return "needs wgpu"
    except RuntimeError:
        return "needs WebGPU's software adapter, from Debian's mesa-vulkan-drivers"
    return None


def pytest_configure(config):
    config.addinivalue_line("markers", "campaign: takes too long for `make test`, and runs under `-m campaign`")
    config.addinivalue_line("markers", "webgpu: needs WebGPU's software adapter, and is skipped without one")
    config.addinivalue_line("markers", "glslang: needs GLSL's reference compiler, and is skipped without it")
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU, and is skipped without one")
    gc.set_threshold(200_000)  # compiling makes many small objects and little garbage
    if hasattr(config, "workerinput"):  # xdist's workers inherit the caches
        return
    root = tempfile.mkdtemp(prefix="codegen-tests-")
    config.add_cleanup(lambda: shutil.rmtree(root, ignore_errors=True))
    for name in CACHES:
        os.environ[name] = os.path.join(root, name.lower())
    if config.getoption("numprocesses", None):  # each core has a worker, so more threads would only spin
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays, so the collector need not walk it


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(reason)
    if item.get_closest_marker("webgpu") and (reason := why_no_adapter()):
        pytest.skip(reason)
    if item.get_closest_marker("glslang") and not shutil.which("glslangValidator"):
        pytest.skip("needs glslangValidator, from Debian's glslang-tools")
