doc: A linear layer on each point, then the maximum over the cloud.
inputs:
  x: float[B, P, K]
  w: float[N, K]
outputs:
  y: float[B, N]
forward: |
  z[b, p, n] = sum(x[b, p, k] * w[n, k] for k in K)
  y[b, n] = max(z[b, p, n] for p in P)
backward: [x, w]
tests:
  tiny: {B: 2, P: 5, K: 3, N: 4}
workloads:
  model: {B: 32, P: 1024, K: 128, N: 1024, dtype: float32}
