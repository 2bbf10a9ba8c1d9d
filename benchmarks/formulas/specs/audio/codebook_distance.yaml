doc: The squared distance to the nearest code.
inputs:
  x: float[T, D]
  codes: float[K, D]
outputs:
  y: float[T]
forward: |
  y[t] = min(sum((x[t, d] - codes[k, d]) ** 2 for d in D) for k in K)
tests:
  tiny: {T: 4, D: 3, K: 5}
workloads:
  model: {T: 32768, D: 128, K: 1024, dtype: float32}
