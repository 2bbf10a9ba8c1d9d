doc: Two projections of one input, of which the first gates the second through SiLU.
inputs:
  x: float[*B, K]
  gate: float[N, K]
  up: float[N, K]
outputs:
  y: float[*B, N]
forward: |
  y[*b, n] = silu(sum(x[*b, k] * gate[n, k] for k in K)) * sum(x[*b, k] * up[n, k] for k in K)
backward: [x, gate, up]
draw:
  gate: normal(0, 0.02)
  up: normal(0, 0.02)
tests:
  tiny: {B: [2, 3], K: 4, N: 5}
workloads:
  model: {B: [8192], K: 4096, N: 11008, dtype: bfloat16}
