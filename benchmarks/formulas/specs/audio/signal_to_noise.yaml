doc: The scale-invariant signal-to-noise ratio.
inputs:
  x: float[N, T]
  clean: float[N, T]
outputs:
  y: float[N]
forward: |
  a[n] = sum(x[n, t] * clean[n, t] for t in T) / sum(clean[n, t] ** 2 for t in T)
  noise[n] = sum((x[n, t] - a[n] * clean[n, t]) ** 2 for t in T)
  y[n] = 10 * log10(sum((a[n] * clean[n, t]) ** 2 for t in T) / noise[n])
backward: [x]
draw:
  x: normal(1, 1)
  clean: normal(1, 1)
tests:
  tiny: {N: 2, T: 6}
workloads:
  model: {N: 64, T: 160000, dtype: float32}
