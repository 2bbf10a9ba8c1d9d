doc: The gated GELU of a fused projection.
inputs:
  h: float[T, 2 * D]
outputs:
  y: float[T, D]
forward: |
  y[t, d] = gelu(h[t, d], approximate="tanh") * h[t, D + d]
backward: [h]
tests:
  tiny: {T: 3, D: 4}
workloads:
  model: {T: 8192, D: 8192, dtype: bfloat16}
