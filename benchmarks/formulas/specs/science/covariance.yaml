doc: The covariance of the columns.
inputs:
  x: float[N, D]
outputs:
  y: float[D, D]
forward: |
  m[d] = mean(x[n, d] for n in N)
  y[i, j] = sum((x[n, i] - m[i]) * (x[n, j] - m[j]) for n in N) / (N - 1)
backward: [x]
tests:
  tiny: {N: 5, D: 3}
workloads:
  model: {N: 65536, D: 512, dtype: float32}
