doc: A Gaussian process's Matern 5/2 kernel matrix, times a few vectors.
inputs:
  a: float[N, D]
  b: float[M, D]
  v: float[M, K]
outputs:
  y: float[N, K]
forward: |
  r[n, m] = sqrt(5 * sum((a[n, d] - b[m, d]) ** 2 for d in D))
  y[n, k] = sum((1 + r[n, m] + r[n, m] ** 2 / 3) * exp(-r[n, m]) * v[m, k] for m in M)
backward: [a, b, v]
draw:
  a: normal(0, 0.25)
  b: normal(0, 0.25)
tests:
  tiny: {N: 4, M: 5, D: 3, K: 2}
workloads:
  model: {N: 10000, M: 3000, D: 18, K: 11, dtype: float32}
