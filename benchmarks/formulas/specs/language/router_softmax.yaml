doc: The probability of each expert.
inputs:
  x: float[T, D]
  w: float[E, D]
outputs:
  y: float[T, E]
forward: |
  z[t, e] = sum(x[t, d] * w[e, d] for d in D)
  total[t] = logsumexp(z[t, e] for e in E)
  y[t, e] = exp(z[t, e] - total[t])
backward: [x, w]
draw:
  w: normal(0, 0.02)
tests:
  tiny: {T: 3, D: 4, E: 5}
workloads:
  model: {T: 16384, D: 2048, E: 64, dtype: bfloat16}
