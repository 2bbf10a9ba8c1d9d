doc: A frozen linear layer with a low-rank update.
inputs:
  x: float[T, K]
  w: float[N, K]
  down: float[R, K]
  up: float[N, R]
outputs:
  y: float[T, N]
forward: |
  low[t, r] = sum(x[t, k] * down[r, k] for k in K)
  y[t, n] = sum(x[t, k] * w[n, k] for k in K) + 2 * sum(low[t, r] * up[n, r] for r in R)
backward: [x, down, up]
tests:
  tiny: {T: 3, K: 4, N: 5, R: 2}
workloads:
  model: {T: 4096, K: 4096, N: 4096, R: 16, dtype: bfloat16}
