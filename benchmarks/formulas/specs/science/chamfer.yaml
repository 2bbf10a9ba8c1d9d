doc: The mean squared distance to the other cloud's nearest point.
inputs:
  a: float[B, N, 3]
  b: float[B, M, 3]
outputs:
  y: float[B]
forward: |
  far[i, n, m] = sum((a[i, n, k] - b[i, m, k]) ** 2 for k in 3)
  y[i] = mean(min(far[i, n, m] for m in M) for n in N) + mean(min(far[i, n, m] for n in N) for m in M)
backward: [a, b]
tests:
  tiny: {B: 2, N: 4, M: 3}
workloads:
  model: {B: 8, N: 2048, M: 2048, dtype: float32}
