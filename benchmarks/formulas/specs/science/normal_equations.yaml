doc: The gradient of a least-squares fit.
inputs:
  a: float[M, N]
  x: float[N]
  b: float[M]
outputs:
  y: float[N]
forward: |
  r[m] = sum(a[m, n] * x[n] for n in N) - b[m]
  y[n] = sum(a[m, n] * r[m] for m in M)
backward: [x]
tests:
  tiny: {M: 5, N: 3}
workloads:
  model: {M: 32768, N: 2048, dtype: float32}
