doc: |
  Bias, dropout and a residual, as they follow a transformer's projection. No mask is stored: the backward draws it again.
  The seed is a tensor, so that a CUDA graph can advance it.
inputs:
  x: float[*B, D]
  residual: float[*B, D]
  seed: int[]
  bias: float[D] = 0
params:
  p: float = 0.1
require:
  - 0 <= p < 1
outputs:
  y: float[*B, D]
forward: |
  kept[*b, d: D] = random(seed, *b, d) >= p
  y[*b, d] = residual[*b, d] + ((x[*b, d] + bias[d]) * (1 / (1 - p)) if kept[*b, d] else 0)
backward: [x, residual, bias]
workloads:
  llm: {B: [16384], D: 4096}
