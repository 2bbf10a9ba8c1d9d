"""Kernels written out in full, so that the executors are tested apart from the backends."""

from types import SimpleNamespace

import numpy as np

from codegen.backends.source import KernelSource
from codegen.ir.nodes import ZERO, Type
from codegen.runtime.executors import KernelCall, Memory, executor
from codegen.tiles.kernel import FLOAT, INDEX, REAL, VECTOR, Pointer, Scalar

# y[0] = scale * sum(x[:n]) + the sum of the axes, if `add`.
ROW_SUM = {
    "triton": """
@triton.jit
def kernel(x_ptr, y_ptr, n: tl.int32, scale: tl.float64, add: tl.int1, axes, REAL: tl.constexpr):
    total = tl.zeros([64], REAL)
    for start in range(0, n, 64):
        i = start.to(tl.int64) + tl.arange(0, 64)
        total += tl.load(x_ptr + i, mask=i < n, other=0).to(REAL)
    extra = tl.zeros([], tl.int64)
    for axis in tl.static_range(len(axes)):
        extra += axes[axis]
    tl.store(y_ptr, tl.sum(total) * scale.to(REAL) + tl.where(add, extra, 0).to(REAL))
""",
    "cuda": """
template <class Float, int kVector, class Index, class Real>
__global__ void kernel(const float* x, Data<Float> y, int n, double scale, bool add, Axes axes) {
  __shared__ Real parts[2];
  Real total = 0;
  for (int i = threadIdx.x; i < n; i += 64) total += __ldg(x + i);
  for (int bit = 16; bit; bit /= 2) total += __shfl_xor_sync(~0u, total, bit);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = total;
  __syncthreads();
  if (threadIdx.x != 63) return;
  long long extra = 0;
  for (int axis = 0; add && axis < axes.rank; ++axis) extra += axes.at[axis];
  total = (parts[0] + parts[1]) * Real(scale) + extra;
  if (y.dtype == 3) *reinterpret_cast<double*>(y.data) = total;
  else *reinterpret_cast<float*>(y.data) = total;
}
""",
}
INSTANCES = {"triton": [REAL], "cuda": [FLOAT, VECTOR, INDEX, REAL]}


def pointer(name, dtype, written=False, aligned=False):
    return Pointer(name, dtype, Type.FLOAT, written, aligned)


def source(text, parameters, threads=64, template=None, is_late=False):
    # All that an executor reads of a kernel.
    kernel = SimpleNamespace(parameters=tuple(parameters), is_late=is_late, matrices=None)
    return KernelSource(kernel, "kernel", text.strip() + "\n", threads, {"num_warps": 2}, template)


def row_sum(target, text=None):
    scalars = {"n": "int32", "scale": "float64", "add": "bool", "axes": "axes"}
    parameters = [pointer("x", "float32"), pointer("y", None, written=True)]
    parameters += [Scalar(name, dtype, ZERO, None) for name, dtype in scalars.items()]
    parameters += [Scalar(each.name, "type", ZERO, each, constant=True) for each in INSTANCES[target]]
    return source(text or ROW_SUM[target], parameters, is_late=True)


def call_of(kernel, *arguments, programs=1, real="float32"):
    def described(array):
        return Memory.of(array.dtype.name, array.shape, [stride // array.itemsize for stride in array.strides])

    values = tuple(described(each) if isinstance(each, np.ndarray) else each for each in arguments)
    instance = {FLOAT: "any", VECTOR: 1, INDEX: "int32", REAL: real}
    constants = tuple(instance[each.variable] for each in kernel.kernel.parameters[len(values) :])
    return KernelCall(kernel, programs, values + constants)


def emulate(target, kernel, *arguments, **options):
    (launch,) = executor(target, None).prepare([call_of(kernel, *arguments, **options)])
    launch([each.ctypes.data for each in arguments if isinstance(each, np.ndarray)], 0)
