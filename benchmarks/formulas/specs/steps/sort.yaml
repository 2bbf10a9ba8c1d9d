doc: Each row in rising order, and where each value stood.
inputs:
  x: float[N, V]
outputs:
  values: float[N, V]
  positions: int[N, V]
forward: |
  positions[n, k] = argsort(x[n, v] for v in V)[k]
  values[n, k] = x[n, positions[n, k]]
tests:
  tiny: {N: 3, V: 37}
workloads:
  model: {N: 64, V: 128256}
