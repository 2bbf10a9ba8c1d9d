doc: The largest difference to a point's neighbours.
inputs:
  x: float[N, D]
  near: int[N, K]
outputs:
  y: float[N, D]
forward: |
  y[n, d] = max(pad(x, 0)[near[n, k], d] - x[n, d] for k in K)
backward: [x]
draw:
  near: integers(0, N)
tests:
  tiny: {N: 5, D: 3, K: 2}
workloads:
  model: {N: 32768, D: 64, K: 20, dtype: float32}
