doc: A batch of matrix products.
inputs:
  a: float[B, M, K]
  b: float[B, K, N]
outputs:
  y: float[B, M, N]
forward: |
  y[i, m, n] = sum(a[i, m, k] * b[i, k, n] for k in K)
backward: [a, b]
tests:
  tiny: {B: 2, M: 3, K: 4, N: 5}
workloads:
  model: {B: 128, M: 512, K: 256, N: 512, dtype: bfloat16}
