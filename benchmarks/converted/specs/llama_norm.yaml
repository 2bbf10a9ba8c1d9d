doc: The shipped RMSNorm.
use: [rms_norm]
inputs:
  x: float[*B, D]
  weight: float[D]
outputs:
  y: float[*B, D]
forward: |
  y = rms_norm(x, weight, eps=1e-6)
backward: [x, weight]
tests:
  tiny: {B: [2, 3], D: 8, dtype: bfloat16}
workloads:
  model: {B: [4, 4096], D: 4096, dtype: bfloat16}
