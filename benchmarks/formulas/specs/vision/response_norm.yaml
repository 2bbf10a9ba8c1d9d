doc: The global response norm of ConvNeXt V2.
inputs:
  x: float[N, P, C]
  gain: float[C]
outputs:
  y: float[N, P, C]
forward: |
  g[n, c] = sqrt(sum(x[n, p, c] ** 2 for p in P))
  m[n] = mean(g[n, c] for c in C)
  y[n, p, c] = gain[c] * x[n, p, c] * g[n, c] / (m[n] + 1e-6) + x[n, p, c]
backward: [x, gain]
tests:
  tiny: {N: 2, P: 3, C: 4}
workloads:
  model: {N: 64, P: 784, C: 768, dtype: bfloat16}
