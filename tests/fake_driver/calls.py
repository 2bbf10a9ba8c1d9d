"""`calls.py NAME` runs one of these ways of calling an op, and prints how many launches reached the driver."""

import ctypes
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import cupy

from codegen import load


def once():
    op = load("softmax", "cuda")
    print("ready", flush=True)
    sys.stdin.readline()
    op(cupy.ndarray((4, 8)))
    assert "torch" not in sys.modules


def with_warm_cache():
    """After `once`, with NVRTC kept from compiling."""
    from codegen.runtime.executors import cuda_compiler

    cuda_compiler._compile = None
    load("softmax", "cuda")(cupy.ndarray((4, 8)))


def from_threads():
    """They start together on an op that has compiled nothing, and share its launches."""
    op = load("softmax", "cuda")

    def work(handle):
        cupy.stream.handle = handle
        for step in range(250):
            op(cupy.ndarray((4 + step % 3, 8), address=handle))

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(4096, 9 * 4096, 4096)))


def with_changing_batch_sizes():
    """Prints the interpreter's live blocks after 400 sizes and after 800."""
    import torch

    from codegen.host.cache import Cache
    from codegen.runtime import pytorch

    Cache.__init__.__defaults__ = (100,)  # so that it is full sooner, since a new size costs as much as 100 calls
    # PyTorch has no CUDA here, and the driver reads no memory.
    pytorch.gpu_number, torch._C._cuda_getCurrentRawStream = lambda device: 0, lambda device: 0
    op, memory = load("softmax", "cuda"), torch.empty(10_800, 4)
    for sizes in (range(10_000, 10_400), range(10_400, 10_800)):
        for rows in sizes:
            x = memory[:rows]
            for _ in range(125):
                op(x)
        gc.collect()
        sys._clear_type_cache()  # it keeps a number of names that differs from run to run
        print(sys.getallocatedblocks())


globals()[sys.argv[1]]()
print(ctypes.CDLL("libcuda.so.1").launch_count())
