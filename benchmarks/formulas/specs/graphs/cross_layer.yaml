doc: The low-rank cross layer of DCN-V2.
inputs:
  first: float[B, D]
  x: float[B, D]
  down: float[R, D]
  up: float[D, R]
  bias: float[D]
outputs:
  y: float[B, D]
forward: |
  low[b, r] = sum(x[b, d] * down[r, d] for d in D)
  y[b, d] = first[b, d] * (sum(low[b, r] * up[d, r] for r in R) + bias[d]) + x[b, d]
backward: [first, x, down, up, bias]
draw:
  down: normal(0, 0.02)
  up: normal(0, 0.04)
tests:
  tiny: {B: 3, D: 5, R: 2}
workloads:
  model: {B: 8192, D: 3456, R: 512, dtype: bfloat16}
