doc: A fully connected layer that may use TF32.
inputs:
  x: float[M, K]
  weight: float[N, K]
outputs:
  y: float[M, N]
precision: tf32
forward: |
  y[m, n] = sum(x[m, k] * weight[n, k] for k in K)
tests:
  tiny: {M: 3, K: 4, N: 5}
workloads:
  model: {M: 8192, K: 4096, N: 4096, dtype: float32}
