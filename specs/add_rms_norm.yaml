doc: Adds to the residual stream, and normalises the sum as it is stored, so the result is that of two separate ops.
inputs:
  x: float[*B, D]
  residual: dtype(x)[*B, D]
  weight: float[D] = 1
params:
  eps: float = 1e-6
outputs:
  y: float[*B, D]
  stream: dtype(x)[*B, D]
use: [rms_norm]
forward: |
  stream[*b, d] = cast(x[*b, d] + residual[*b, d], dtype(x))
  y = rms_norm(stream, weight, eps=eps)
backward: [x, residual, weight]
workloads:
  llm: {B: [16384], D: 4096}
