doc: The entropy of each token's distribution.
inputs:
  x: float[T, V]
outputs:
  y: float[T]
forward: |
  z[t] = logsumexp(x[t, v] for v in V)
  y[t] = -sum(exp(x[t, v] - z[t]) * (x[t, v] - z[t]) for v in V)
backward: [x]
tests:
  tiny: {T: 3, V: 5}
workloads:
  model: {T: 2048, V: 50257, dtype: bfloat16}
